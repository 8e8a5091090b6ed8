"""Kernel matrices and their eigenvalues, in float64 wherever the data can be read."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_examples, require
from hkjax._devices import in_float64
from hkjax._kernels.families import Gaussian, Kernel, Polynomial, as_kernel
from hkjax._promotion import standard_promotion
from hkjax._types import Array, ArrayLike, PyTree

MAX_EXAMPLES = 10_000
_ROWS_AT_ONCE = 128
# Loose enough for a kernel that computes in float32 inside, relative to the largest eigenvalue.
_ROUNDING = 1e-5
_MOST_ROUNDINGS = 8  # of the largest eigenvalue, in the error of any other


def gram(kernel: Kernel, x: ArrayLike) -> Array:
    """The matrix K(x_i, x_j) of the examples along the first axis of `x`.

    Examples:
        >>> from hkjax import kernels
        >>> kernels.gram(kernels.polynomial(2), [0.0, 1.0])
        array([[1., 1.],
               [1., 4.]])
    """
    kernel = as_kernel(kernel)
    x = as_centres(x)
    with best_precision(kernel, x):
        return to_host(kernel_matrix(kernel, x))


def mercer_eigenvalues(kernel: Kernel, x: ArrayLike) -> Array:
    """The eigenvalues of K/n, largest first: estimates of Mercer's, for the distribution of `x`.

    A step of size η multiplies the residual along the i-th eigenvector by 1 − 2ηλ_i.

    Examples:
        >>> from hkjax import kernels
        >>> kernels.mercer_eigenvalues(kernels.polynomial(1, offset=2.0), [-1.0, 1.0]).round(6)
        array([2., 1.])
    """
    kernel = as_kernel(kernel)
    x = as_centres(x)
    with best_precision(kernel, x):
        eigenvalues = require_positive(to_host(jnp.linalg.eigvalsh(kernel_matrix(kernel, x))))
        return eigenvalues[::-1].clip(0) / len(x)


def as_centres(x: ArrayLike) -> Array:
    """Examples along the first axis, few enough for their kernel matrix to be factorised."""
    examples = as_examples("x", x)
    if len(examples) > MAX_EXAMPLES:
        raise ValueError(
            f"x has {len(examples):,} examples, and the n×n kernel matrix is limited to "
            f"n = {MAX_EXAMPLES:,}. Pass a subsample."
        )
    return examples


@contextlib.contextmanager
def best_precision(kernel: Kernel, x: Array, *others: object) -> Iterator[None]:
    """Compute in float64 unless something is traced. Kernel matrices are very ill-conditioned."""
    is_eager = is_concrete(x, others) and _is_eager(kernel, x[0])
    with (
        in_float64() if is_eager else contextlib.nullcontext(),
        jax.default_matmul_precision("highest"),
        standard_promotion(),
    ):
        yield


def _is_eager(kernel: Kernel, example: Array) -> bool:
    # Tracing the kernel exposes what it closes over. Under jit, even a new constant is traced.
    new_constant = jnp.zeros(())
    closed_over = jax.make_jaxpr(lambda a: kernel(a, a))(example).consts
    return is_concrete(new_constant, closed_over)


def fresh(tree: PyTree) -> PyTree:
    """Copies on the host. JAX remembers the float32 version of an array that it has seen."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, to_host(tree))


def to_host(tree: PyTree) -> PyTree:
    """NumPy arrays where the values can be read, so that float64 outlives `best_precision`."""
    return jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) and is_concrete(a) else a, tree)


def kernel_matrix(kernel: Kernel, x: Array) -> jax.Array:
    """K(x_i, x_j), which has to be finite and symmetric."""
    kernel, x = fresh((kernel, x))
    # A user's kernel is traced afresh, since a cache would miss a change to what it closes over.
    is_built_in = isinstance(kernel, Gaussian | Polynomial)
    matrix = _cached_rows(kernel, x) if is_built_in else jax.jit(lambda x: _rows(kernel, x))(x)
    xp = array_library(matrix)
    entries = xp.asarray(matrix)
    matrix = require(
        matrix,
        xp.isfinite(entries).all(),
        lambda: "kernel gives NaN or infinite values on x. Rescale x, or change the kernel.",
    )
    return jnp.asarray(
        require(
            matrix,
            abs(entries - entries.T).max() <= _ROUNDING * abs(entries).max(),
            lambda: "kernel is not symmetric on x. Pass a function with K(a, b) = K(b, a).",
        )
    )


def _rows(kernel: Kernel, x: jax.Array) -> jax.Array:
    x = x.astype(float)
    return jax.lax.map(lambda row: kernel_row(kernel, x, row), x, batch_size=_ROWS_AT_ONCE).astype(float)


_cached_rows = jax.jit(_rows)


def kernel_row(kernel: Kernel, centres: Array, x: Array) -> jax.Array:
    """K(centre, x) for each centre."""
    row = jax.vmap(lambda centre: jnp.asarray(kernel(centre, x)))(centres)
    if row.size != len(centres):
        raise ValueError(f"kernel must map two examples to one number, but returns shape {row.shape[1:]}.")
    return row.reshape(-1)


def eigenpairs(matrix: jax.Array) -> tuple[Array, Array]:
    """The ascending eigenvalues, with those at rounding level set to 0, and the eigenvectors."""
    eigenvalues, vectors = to_host(jnp.linalg.eigh(matrix))
    eigenvalues = require_positive(eigenvalues)
    noise = min(len(matrix), _MOST_ROUNDINGS) * np.finfo(matrix.dtype).eps * eigenvalues[-1]
    # A negative eigenvalue is pure rounding, so it shows how much of that the positive ones hold.
    is_noise = (eigenvalues <= noise) | (eigenvalues <= -4 * eigenvalues[0])
    return array_library(eigenvalues).where(is_noise, 0, eigenvalues), vectors


def require_positive(eigenvalues: Array) -> Array:
    """A kernel matrix's ascending eigenvalues, none of which may be negative beyond rounding."""
    return require(
        eigenvalues,
        eigenvalues[0] >= -_ROUNDING * array_library(eigenvalues).abs(eigenvalues).max(),
        lambda: (
            f"kernel is not positive semi-definite on x (it has the eigenvalue {eigenvalues[0]}), "
            "so it defines no function space. Pass a positive semi-definite kernel."
        ),
    )
