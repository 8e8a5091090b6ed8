"""Functions of JAX's own that are smooth, although their code branches to save digits.

The branches change between JAX releases, so these functions are known by name and not by their code.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy import special

_LARGEST_EXPANDED = 6  # a determinant of n rows expands into n · 2^(n-1) products
_SINC_TERMS = 24  # enough for twelve derivatives in float64


@dataclasses.dataclass(frozen=True)
class SmoothFunction:
    """A function of JAX's, and the same function written so that its high derivatives are right.

    Attributes:
        public: what users call.
        plain: the same values from smooth primitives.
        has_branches: whether `plain` has to branch too, so that it is run and not read.
        largest_side: `plain` serves operands with at most this many columns.
    """

    public: Callable[..., jax.Array]
    plain: Callable[..., jax.Array]
    has_branches: bool = False
    largest_side: float = math.inf


def _logit(p: jax.Array) -> jax.Array:
    return jnp.log(p) - jnp.log1p(-p)


def _squareplus(x: jax.Array, b: jax.Array | int = 4) -> jax.Array:
    return (x + jnp.sqrt(jnp.square(x) + b)) / 2


def _logaddexp2(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.logaddexp(math.log(2) * a, math.log(2) * b) / math.log(2)


def _determinant(matrix: jax.Array) -> jax.Array:
    """By expansion in minors. Unlike elimination it never divides, so it serves singular matrices too."""
    size = matrix.shape[-1]
    minors = matrix[..., 0, :]
    for row in range(1, size):
        smaller = list(itertools.combinations(range(size), row))
        columns = list(itertools.combinations(range(size), row + 1))
        others = [[smaller.index(each[:j] + each[j + 1 :]) for j in range(row + 1)] for each in columns]
        terms = matrix[..., row, np.array(columns)] * minors[..., np.array(others)]
        is_positive = (row + np.arange(row + 1)) % 2 == 0
        minors = jnp.where(np.broadcast_to(is_positive, terms.shape), terms, -terms).sum(axis=-1)
    return minors[..., 0]


def _sinc(x: jax.Array) -> jax.Array:
    """Near zero, the derivatives of sin(t)/t cancel to noise, and those of its series do not."""
    is_near = jnp.abs(x) < 1
    square = jnp.square(math.pi * jnp.where(is_near, x, 0))
    series = jnp.ones_like(x)
    for n in range(_SINC_TERMS, 0, -1):
        series = 1 - square * series / (2 * n * (2 * n + 1))
    angle = math.pi * jnp.where(is_near, 1, x)
    return jnp.where(is_near, series, jnp.sin(angle) / angle)


SMOOTH_FUNCTIONS = {
    "logit": SmoothFunction(special.logit, _logit),
    "squareplus": SmoothFunction(jax.nn.squareplus, _squareplus),
    "logaddexp2": SmoothFunction(jnp.logaddexp2, _logaddexp2),
    "det": SmoothFunction(jnp.linalg.det, _determinant, largest_side=_LARGEST_EXPANDED),
    "sinc": SmoothFunction(jnp.sinc, _sinc, has_branches=True),
}


def power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """`lax.pow`, whose own derivatives of x² at x = 0 run on to 0 · x⁻¹, which is NaN."""
    base, exponent = jnp.broadcast_arrays(base, jnp.asarray(exponent).astype(base.dtype))
    return _scaled_power(jnp.ones_like(exponent), base, exponent)


@jax.custom_jvp
def _scaled_power(factor: jax.Array, base: jax.Array, exponent: jax.Array) -> jax.Array:
    return jnp.where(factor == 0, 0, factor * jax.lax.pow(base, exponent))


def _scaled_power_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array | SymbolicZero, ...]
) -> tuple[jax.Array, jax.Array]:
    factor, base, exponent = primals
    value = _scaled_power(factor, base, exponent)
    slopes = (
        lambda: _scaled_power(jnp.ones_like(factor), base, exponent),
        lambda: _scaled_power(factor * exponent, base, exponent - 1),
        lambda: jnp.log(jnp.where(base == 0, 1, base)) * value,
    )
    # A slope that is not needed may be NaN, as the logarithm is for a negative base.
    terms = [
        slope() * t for slope, t in zip(slopes, tangents, strict=True) if not isinstance(t, SymbolicZero)
    ]
    return value, sum(terms, jnp.zeros_like(value))


_scaled_power.defjvp(_scaled_power_jvp, symbolic_zeros=True)
