"""Members of a kernel's function space, and the least-squares one."""

import dataclasses
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import as_labels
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
from hkjax._stored import stored
from hkjax._types import Array, ArrayLike

# A rounding error worth a warning, as a share of the largest target.
_NOTICEABLE = 0.01
_MUCH_OF_THE_FIT = 0.1  # as a share of the targets' norm


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class KernelFunction:
    """The function f(x) = Σ_i α_i K(x_i, x) of one example; a pytree.

    Attributes:
        kernel: K.
        centres: the x_i, along the first axis.
        coefficients: the α_i, along the first axis. Further axes are those of the output.

    Examples:
        >>> from hkjax import kernels
        >>> f = kernels.least_squares(kernels.polynomial(1), [0.0, 1.0], [3.0, 7.0])  # 3 + 4x
        >>> print(f"{f(0.5):.3f} {f.norm():.3f}")
        5.000 5.000
    """

    kernel: Kernel
    centres: Array
    coefficients: Array

    def __call__(self, x: ArrayLike) -> jax.Array:
        """The value at one example."""
        x = jnp.asarray(x)
        centres = jnp.asarray(self.centres)
        if x.size != math.prod(centres.shape[1:]):
            raise ValueError(
                f"x has shape {x.shape} but one example has shape {centres.shape[1:]}. "
                "Pass one example, and use jax.vmap for a batch."
            )
        row = kernel_row(self.kernel, centres, x.reshape(centres.shape[1:]))
        return jnp.tensordot(row, jnp.asarray(self.coefficients), axes=1, precision="highest")

    def norm(self) -> Array:
        """The norm in the kernel's space, sqrt(αᵀKα)."""
        with best_precision(self.kernel, self.centres, self.coefficients):
            coefficients = jnp.asarray(fresh(self.coefficients), float).reshape(len(self.centres), -1)
            return to_host(norm_of(kernel_matrix(self.kernel, self.centres), coefficients))

    def __repr__(self) -> str:
        return f"KernelFunction({self.kernel!r}, centres of shape {jnp.shape(self.centres)})"


def least_squares(kernel: Kernel, x: ArrayLike, y: ArrayLike) -> KernelFunction:
    """The limit of gradient descent: the function of least norm among the best fits, α = K⁺y.

    A smooth kernel on close points would give coefficients too large to add up in JAX's working precision.
    So the parts of y that need them are damped, as far as makes the computed values fit best, with a
    warning if that costs much of the fit.

    Examples:
        >>> from hkjax import kernels
        >>> f = kernels.least_squares(kernels.polynomial(2), [0.0, 1.0, 2.0], [0.0, 1.0, 4.0])
        >>> print(f"{f(3.0):.3f}")
        9.000
    """
    kernel = as_kernel(kernel)
    x = as_centres(x)
    y = as_labels("y", y, len(x))
    dtype = jax.dtypes.canonicalize_dtype(float)
    with best_precision(kernel, x, y):
        eigenvalues, vectors = eigenpairs(kernel_matrix(kernel, x))
        # Rounding adds about ridge · ‖α‖² to the squared error, so the best α is that of ridge regression.
        largest = eigenvalues[-1] + (eigenvalues[-1] == 0)
        shares = eigenvalues / largest
        ridge = float(np.finfo(dtype).eps) ** 2 * (shares**2).sum() / len(x)
        inverse = shares / (shares**2 + ridge + (shares == 0))
        parts = vectors.T @ y.reshape(len(x), -1)
        coefficients = (vectors * inverse / largest) @ parts
    if is_concrete(coefficients):
        lost = np.linalg.norm(((shares > 0) - shares * inverse)[:, None] * parts)
        if lost > _MUCH_OF_THE_FIT * np.linalg.norm(y):
            warnings.warn(
                f"The best fit needs coefficients too large for {dtype}, so this one is off it by "
                f"{lost / math.sqrt(len(x)):.1g} in root mean square. Use a narrower kernel, "
                "or jax.enable_x64.",
                stacklevel=2,
            )
    return KernelFunction(kernel, x, coefficients.reshape(y.shape))


def warn_of_cancellation(matrix: Array, coefficients: Array, y: Array) -> None:
    """Warn if JAX's working precision cannot add up the terms α_i K(x_i, x) to a useful value."""
    if not is_concrete(matrix, coefficients, y):
        return
    dtype = jax.dtypes.canonicalize_dtype(float)
    # A sum's rounding error scales with the sum of its terms' magnitudes, however much they cancel.
    magnitudes = np.abs(np.asarray(matrix)) @ np.abs(np.asarray(coefficients))
    rounding = np.finfo(dtype).eps * magnitudes.max()
    if rounding > _NOTICEABLE * np.abs(y).max():
        warnings.warn(
            f"The coefficients are so large that the values may be off by {rounding:.1g} in {dtype}. "
            "Use a narrower kernel, fewer steps of gradient_descent, or jax.enable_x64.",
            stacklevel=3,
        )


@jax.jit
def norm_of(matrix: jax.Array, coefficients: jax.Array) -> jax.Array:
    """sqrt(αᵀKα), for coefficients shaped (examples, outputs)."""
    square = jnp.sum(coefficients * (matrix @ coefficients))
    return safe_power(jnp.maximum(square, 0), 0.5)
