"""Members of a kernel's function space, and the least-squares one."""

import dataclasses
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import as_labels, is_concrete
from hkjax._kernels.families import Kernel, as_kernel
from hkjax._kernels.gram import (
    as_centres,
    best_precision,
    eigenpairs,
    fresh,
    kernel_matrix,
    kernel_row,
    to_host,
)
from hkjax._roots import safe_power

# A rounding error worth a warning, as a share of the largest target.
_NOTICEABLE = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class KernelFunction:
    """The function f(x) = Σ_i α_i K(x_i, x) of one example; a pytree.

    Attributes:
        kernel: K.
        centres: the x_i, along the first axis.
        coefficients: the α_i, along the first axis. Further axes are those of the output.

    Example:
        >>> from hkjax import kernels
        >>> f = kernels.least_squares(kernels.polynomial(1), [0.0, 1.0], [3.0, 7.0])  # 3 + 4x
        >>> print(f"{f(0.5):.3f} {f.norm():.3f}")
        5.000 5.000
    """

    kernel: Kernel
    centres: Any
    coefficients: Any

    def __call__(self, x: Any) -> jax.Array:
        """The value at one example."""
        x, centres = jnp.asarray(x), jnp.asarray(self.centres)
        if x.size != math.prod(centres.shape[1:]):
            raise ValueError(
                f"x has shape {x.shape} but one example has shape {centres.shape[1:]}. "
                "Pass one example, and use jax.vmap for a batch."
            )
        row = kernel_row(self.kernel, centres, x.reshape(centres.shape[1:]))
        return jnp.tensordot(row, jnp.asarray(self.coefficients), axes=1, precision="highest")

    def norm(self) -> Any:
        """The norm in the kernel's space, sqrt(αᵀKα)."""
        with best_precision(self.kernel, self.centres, self.coefficients):
            coefficients = jnp.asarray(fresh(self.coefficients), float).reshape(len(self.centres), -1)
            return to_host(norm_of(kernel_matrix(self.kernel, self.centres), coefficients))

    def __repr__(self) -> str:
        return f"KernelFunction({self.kernel!r}, centres of shape {jnp.shape(self.centres)})"


def least_squares(kernel: Kernel, x: Any, y: Any) -> KernelFunction:
    """The limit of gradient descent: the function of least norm among the best fits, α = K⁺y.

    Eigenvalues of K at rounding level count as zero. A smooth kernel on close, noisy data gives
    huge coefficients, and a warning if JAX's working precision cannot evaluate the function.

    Example:
        >>> from hkjax import kernels
        >>> f = kernels.least_squares(kernels.polynomial(2), [0.0, 1.0, 2.0], [0.0, 1.0, 4.0])
        >>> print(f"{f(3.0):.3f}")
        9.000
    """
    kernel, x = as_kernel(kernel), as_centres(x)
    y = as_labels("y", y, len(x))
    with best_precision(kernel, x, y):
        matrix = kernel_matrix(kernel, x)
        eigenvalues, vectors = eigenpairs(matrix)
        inverse = (eigenvalues > 0) / (eigenvalues + (eigenvalues == 0))
        coefficients = (vectors * inverse) @ (vectors.T @ y.reshape(len(x), -1))
    warn_of_cancellation(matrix, coefficients, y)
    return KernelFunction(kernel, x, coefficients.reshape(y.shape))


def warn_of_cancellation(matrix: Any, coefficients: Any, y: Any) -> None:
    """Warn if JAX's working precision cannot add up the terms α_i K(x_i, x) to a useful value."""
    if not is_concrete(matrix, coefficients, y):
        return
    dtype = jax.dtypes.canonicalize_dtype(float)
    rounding = np.finfo(dtype).eps * (np.abs(np.asarray(matrix)) @ np.abs(np.asarray(coefficients))).max()
    if rounding > _NOTICEABLE * np.abs(y).max():
        warnings.warn(
            f"The coefficients are so large that the values may be off by {rounding:.1g} in {dtype}. "
            "Use a narrower kernel, fewer steps of gradient_descent, or jax.enable_x64.",
            stacklevel=3,
        )


@jax.jit
def norm_of(matrix: jax.Array, coefficients: jax.Array) -> jax.Array:
    """sqrt(αᵀKα), for coefficients shaped (examples, outputs)."""
    return safe_power(jnp.maximum(jnp.sum(coefficients * (matrix @ coefficients)), 0), 0.5)
