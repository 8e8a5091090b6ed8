"""Gradient descent in a kernel's function space, with the variation followed through training.

A kernel is any symmetric, positive semi-definite JAX function of two examples.
"""

from hkjax._kernels.descent import Descent, gradient_descent
from hkjax._kernels.families import gaussian, polynomial
from hkjax._kernels.function import KernelFunction, least_squares
from hkjax._kernels.gram import gram, mercer_eigenvalues

__all__ = [
    "Descent",
    "KernelFunction",
    "gaussian",
    "gradient_descent",
    "gram",
    "least_squares",
    "mercer_eigenvalues",
    "polynomial",
]
