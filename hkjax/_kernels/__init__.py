"""Kernels and gradient descent in their function spaces, behind `hkjax.kernels`."""
