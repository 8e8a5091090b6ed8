"""Fourier analysis of functions on a box, behind `hkjax.spectral`."""
