"""Each elementary function's Taylor polynomial of degree 2, with a bound on the rest over a complex disc.

A function with poles p of residue 1 has the Taylor coefficients -Σ_p (p - c)^-(j+1), which gives bounds
right up to the nearest pole. A disc that may hold a pole or a branch point gets an infinite bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special

from hkjax._types import Array

_LONGEST_PRODUCT = 8


class Expansion(NamedTuple):
    """f(c + w) is within `cubic` |w|³ of `value + slope w + curve w²`, for complex |w| up to the reach."""

    value: jax.Array
    slope: jax.Array
    curve: jax.Array
    cubic: jax.Array


Expand = Callable[[jax.Array, jax.Array], Expansion]  # from a real centre and a reach


def _inverse_gap(distance: jax.Array, reach: jax.Array) -> jax.Array:
    """1 / (distance - reach), for a distance to a singularity that is rounded a few times."""
    gap = distance * (1 - 2**-46) - reach
    return jnp.where(gap > 0, 1 / gap, jnp.inf)


def exp(c: jax.Array, reach: jax.Array) -> Expansion:
    value = jnp.exp(c)
    return Expansion(value, value, value / 2, jnp.exp(c + reach) / 6)


def expm1(c: jax.Array, reach: jax.Array) -> Expansion:
    return exp(c, reach)._replace(value=jnp.expm1(c))


def log(c: jax.Array, reach: jax.Array) -> Expansion:
    slope = 1 / c
    return Expansion(jnp.log(c), slope, -(slope**2) / 2, slope**2 * _inverse_gap(c, reach) / 3)


def log1p(c: jax.Array, reach: jax.Array) -> Expansion:
    return log(1 + c, reach)._replace(value=_log1p(c))


def _log1p(c: jax.Array) -> jax.Array:
    """Away from zero the sum loses nothing, and XLA's own function errs by up to 120 ε in JAX 0.10."""
    return jnp.where(jnp.abs(c) < 0.25, jnp.log1p(c), jnp.log(1 + c))


def power(exponent: Array | float) -> Expand:
    """x ** exponent. A whole one has no branch point, and no pole either unless it is negative."""
    p = exponent

    def term(factor: Array | float, base: jax.Array, order: int) -> jax.Array:
        # A whole power is a chain of products, whose error grows with the exponent.
        is_long = isinstance(p, int) and abs(p) > _LONGEST_PRODUCT
        return jnp.where(factor == 0, 0, factor * base ** (float(p - order) if is_long else p - order))

    def expand(c: jax.Array, reach: jax.Array) -> Expansion:
        third = abs(p * (p - 1) * (p - 2) / 6)
        farthest = term(third, jnp.abs(c) + reach, 3)
        nearest = term(third, 1 / _inverse_gap(jnp.abs(c), reach), 3)
        is_clear = jnp.isfinite(_inverse_gap(jnp.abs(c), reach))
        off_zero = jnp.where(is_clear, jnp.maximum(nearest, farthest), jnp.inf)
        cubic = jnp.where((p >= 0) & (p % 1 == 0), farthest, off_zero)
        return Expansion(term(1.0, c, 0), term(p, c, 1), term(p * (p - 1) / 2, c, 2), cubic)

    return expand


def cbrt(c: jax.Array, reach: jax.Array) -> Expansion:
    # XLA's own root errs by 50 ε on large numbers, which a step of Newton's method mends.
    rough = jnp.cbrt(c)
    value = jnp.where(c == 0, 0, rough + (c / rough**2 - rough) / 3)
    cubic = 5 / 81 * _inverse_gap(jnp.abs(c), reach) ** (8 / 3)
    return Expansion(value, value / (3 * c), -value / (9 * c**2), cubic)


def _wave(value: jax.Array, slope: jax.Array, sign: int, reach: jax.Array) -> Expansion:
    """A solution of f'' = ±f: its odd part follows the slope, and its even part the value."""
    cubic = (jnp.abs(slope) + jnp.abs(value) * reach / 4) * jnp.cosh(reach) / 6
    return Expansion(value, slope, sign * value / 2, cubic)


def sin(c: jax.Array, reach: jax.Array) -> Expansion:
    return _wave(jnp.sin(c), jnp.cos(c), -1, reach)


def cos(c: jax.Array, reach: jax.Array) -> Expansion:
    return _wave(jnp.cos(c), -jnp.sin(c), -1, reach)


def tan(c: jax.Array, reach: jax.Array) -> Expansion:
    value = jnp.tan(c)
    slope = 1 + value**2  # also Σ_p |p - c|^-2
    distance = jnp.arctan(1 / jnp.abs(value))
    return Expansion(value, slope, value * slope, slope / distance * _inverse_gap(distance, reach))


def _logistic_poles(c: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The distance to ±πi, and a bound on Σ_p |p - c|^-2 = tanh(c/2) / 2c over the odd multiples p of πi."""
    return jnp.sqrt(c**2 + math.pi**2), 0.5 / jnp.maximum(jnp.abs(c), 2)


def logistic(c: jax.Array, reach: jax.Array) -> Expansion:
    small = jnp.exp(-jnp.abs(c))
    share = 1 / (1 + small)
    slope = small * share**2
    curve = -jnp.sign(c) * (1 - small) * share * slope / 2
    distance, total = _logistic_poles(c)
    cubic = total / distance * _inverse_gap(distance, reach)
    return Expansion(jnp.where(c > 0, share, small * share), slope, curve, cubic)


def tanh(c: jax.Array, reach: jax.Array) -> Expansion:
    doubled = logistic(2 * c, 2 * reach)
    return Expansion(jnp.tanh(c), 4 * doubled.slope, 8 * doubled.curve, 16 * doubled.cubic)


def softplus(c: jax.Array, reach: jax.Array) -> Expansion:
    derivative = logistic(c, reach)
    distance, total = _logistic_poles(c)
    cubic = total * _inverse_gap(distance, reach) / 3
    return Expansion(jnp.logaddexp(c, 0), derivative.value, derivative.slope / 2, cubic)


def erf(c: jax.Array, reach: jax.Array) -> Expansion:
    factor, size = 2 / math.sqrt(math.pi), jnp.abs(c)
    slope = factor * jnp.exp(-(c**2))
    # The largest real part of -z² on the disc.
    peak = jnp.where(2 * reach < size, -((size - reach) ** 2), reach**2 - c**2 / 2)
    cubic = factor * (4 * (size + reach) ** 2 + 2) * jnp.exp(peak) / 6
    return Expansion(special.erf(c), slope, -c * slope, cubic)


def atan(c: jax.Array, reach: jax.Array) -> Expansion:
    """It is half the difference of two logarithms, about ±i."""
    slope = 1 / (1 + c**2)
    return Expansion(jnp.arctan(c), slope, -c * slope**2, slope * _inverse_gap(jnp.hypot(1, c), reach) / 3)


def _arc(
    value: jax.Array, slope: jax.Array, curve: jax.Array, distance: jax.Array, reach: jax.Array
) -> Expansion:
    """A function whose slope is the inverse root of a quadratic, whose nearer zero is at this distance."""
    return Expansion(value, slope, curve, jnp.abs(slope) / distance * _inverse_gap(distance, reach) / 3)


def asin(c: jax.Array, reach: jax.Array) -> Expansion:
    slope = 1 / jnp.sqrt((1 - c) * (1 + c))
    return _arc(jnp.arcsin(c), slope, c * slope**3 / 2, 1 - jnp.abs(c), reach)


def acosh(c: jax.Array, reach: jax.Array) -> Expansion:
    slope = 1 / (jnp.sqrt(c - 1) * jnp.sqrt(c + 1))
    return _arc(jnp.arccosh(c), slope, -c * slope**3 / 2, c - 1, reach)


def asinh(c: jax.Array, reach: jax.Array) -> Expansion:
    distance = jnp.hypot(1, c)
    return _arc(jnp.arcsinh(c), 1 / distance, -c / distance**3 / 2, distance, reach)
