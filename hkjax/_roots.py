"""Roots and norms whose gradient is zero, rather than NaN, at zero."""

import functools

import jax
import jax.numpy as jnp

from hkjax._arrays import array_library, stop_gradient
from hkjax._types import Array


def safe_power(x: Array, exponent: float) -> jax.Array:
    """`x ** exponent` for x >= 0, with gradient zero instead of NaN at zero."""
    is_zero = x == 0
    return jnp.where(is_zero, 0, jnp.where(is_zero, 1, x) ** exponent)


@functools.partial(jax.jit, static_argnames="axis")
def safe_norm(x: Array, axis: int | None = None) -> jax.Array:
    """The Euclidean norm, with gradient zero at zero."""
    return safe_power(jnp.sum(jnp.square(x), axis=axis), 0.5)


def root_sum_of_squares(x: Array, axis: int = -1) -> Array:
    """The Euclidean norm of numbers whose squares may overflow or vanish. It has no gradient."""
    xp, x = array_library(x), stop_gradient(x)
    largest = xp.abs(x).max(axis=axis, keepdims=True)
    unit = xp.where((largest > 0) & xp.isfinite(largest), largest, 1)
    return unit.squeeze(axis) * xp.sqrt(xp.square(x / unit).sum(axis=axis))
