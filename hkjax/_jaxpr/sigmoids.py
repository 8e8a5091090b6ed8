"""A derivative of the sigmoid or of SiLU as one step, which is enclosed far more tightly than its factors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from numpy.polynomial import Polynomial

from hkjax._types import Array

NAME = "hkjax_sigmoid_derivative"
_ROUNDING = 2**-36
_SAMPLES, _REACH = 2**14, 32  # of the grid on which a derivative's largest size is found

_derivative_p = Primitive(NAME)


def derivative(x: Array, *, order: int, is_silu: bool) -> jax.Array:
    """That of this order, of σ(x) or of x σ(x)."""
    return _derivative_p.bind(x, order=order, is_silu=is_silu)


def _derivatives(x: jax.Array, order: int, count: int, is_silu: bool) -> list[jax.Array]:
    """So many, from this order on."""
    sigmoid, slope = lax.logistic(x), lax.logistic(x) * lax.logistic(-x)

    def of_sigmoid(n: int) -> jax.Array:
        return slope * jnp.polyval(_factor(n).coef[::-1], 2 * sigmoid - 1, unroll=16) if n else sigmoid

    orders = range(order, order + count)
    if not is_silu:
        return list(map(of_sigmoid, orders))
    return [x * of_sigmoid(n) + (n * of_sigmoid(n - 1) if n else 0) for n in orders]


@functools.cache
def _factor(order: int) -> Polynomial:
    """The polynomial q with σ⁽ⁿ⁾ = σ′ q(2σ - 1). Its coefficients are exact."""
    return Polynomial([1.0]) if order == 1 else (Polynomial([1, 0, -1]) * _factor(order - 1)).deriv() / 2


def _size(order: int) -> float:
    """A bound on |q|, and on the terms that it is added up from."""
    return float(np.abs(_factor(max(order, 1)).coef).sum())


def _envelope(distance: jax.Array, order: int, is_silu: bool) -> jax.Array:
    """A bound on the size of a derivative of order 2 or more, at least this far from zero."""
    # σ′ falls, and so does (|x| + n) σ′ from 1 on.
    slope = lax.logistic(distance) * lax.logistic(-distance)
    return slope * (_size(order) * (jnp.maximum(distance, 1) + order) if is_silu else _size(order))


@functools.cache
def _largest(order: int, is_silu: bool) -> float:
    """A bound on its size anywhere: the most on a grid, and what the next one can add between the points."""
    x = np.linspace(0, _REACH, _SAMPLES)
    t = np.tanh(x / 2)
    of_sigmoid, lower = ((1 - t * t) / 4 * _factor(n)(t) for n in (order, order - 1))
    sizes = np.abs(x * of_sigmoid + order * lower if is_silu else of_sigmoid)
    return float(sizes.max() + x[1] * _size(order + 1) * (order + 2))


def nearest_line(c: jax.Array, reach: jax.Array, order: int, is_silu: bool) -> tuple[jax.Array, ...]:
    """A line's value at c and its slope, and how far the derivative is from it at any point within reach."""
    value, slope, second, third = _derivatives(c, order, 4, is_silu)
    nearest = jnp.maximum(jnp.abs(c) - reach, 0)
    fourth = jnp.minimum(_envelope(nearest, order + 4, is_silu), _largest(order + 4, is_silu))
    # On [-1, 1], w² is within 1/2 of 1/2, and w³ within 1/4 of 3w/4.
    bend, twist = second * reach**2 / 4, third * reach**2 / 24
    error = jnp.abs(bend) + jnp.abs(twist) * reach + fourth * reach**4 / 24
    # Each coefficient is a sum that may cancel, so its rounding goes by the size of its terms.
    terms = jnp.abs(value) + _envelope(jnp.abs(c), order + 3, is_silu) * (1 + reach) ** 3
    return value + bend, slope + 3 * twist, error + _ROUNDING * (terms + error)


def _value(x: jax.Array, *, order: int, is_silu: bool) -> jax.Array:
    return _derivatives(x, order, 1, is_silu)[0]


_derivative_p.def_impl(_value)
_derivative_p.def_abstract_eval(lambda x, **_: x)
batching.defvectorized(_derivative_p)
ad.defjvp(
    _derivative_p,
    lambda tangent, x, order, is_silu: tangent * derivative(x, order=order + 1, is_silu=is_silu),
)
mlir.register_lowering(_derivative_p, mlir.lower_fun(_value, multiple_results=False))
