"""All the derivatives of a scalar function at once, in closed form.

A tower maps x and a count n to (derivatives, scale), where derivatives[j] = g⁽ʲ⁾(x) · scale^j for
j < n. Powers and logarithms use scale = x, so that x⁻ⁿ never overflows on its own; the rest use None.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import Polynomial, hermite

Derivatives = tuple[jax.Array, jax.Array | None]
Tower = Callable[[jax.Array, int], Derivatives]


def _column(values: Sequence[float] | np.ndarray, x: jax.Array) -> np.ndarray:
    """One constant for each derivative, shaped to broadcast against x."""
    array = np.asarray(values)
    return array.astype(bool if array.dtype == bool else x.dtype).reshape(-1, *[1] * x.ndim)


def _starting_with(value: jax.Array, derivatives: jax.Array, position: int = 0) -> jax.Array:
    return jnp.where(_column(np.arange(len(derivatives)) == position, value), value, derivatives)


def _factored(t: jax.Array, factors: Sequence[tuple[float, np.ndarray]]) -> jax.Array:
    """Odd or even polynomials from their leading coefficients and real roots.

    Multiplying out the factors loses no digits, whereas the coefficients alternate and cancel.
    """
    squares = [np.sort(roots)[(len(roots) + 1) // 2 :] ** 2 for _, roots in factors]
    is_odd = _column([len(roots) % 2 == 1 for _, roots in factors], t)
    result = _column([leading for leading, _ in factors], t) * jnp.where(is_odd, t[None], 1)
    for i in range(max(map(len, squares))):
        present = _column([float(i < len(row)) for row in squares], t)
        result *= present * (t * t)[None] - _column([row[i] if i < len(row) else -1 for row in squares], t)
    return result


@functools.cache
def _tanh_factors(j: int) -> tuple[float, np.ndarray]:
    """The polynomial q with tanh⁽ʲ⁾ = (1 - t²) q(t), for j ≥ 1."""
    q = Polynomial([1.0])
    for _ in range(j - 1):
        q = (Polynomial([1, 0, -1]) * q).deriv()
    return q.coef[-1], q.roots().real


def tanh(x: jax.Array, count: int) -> Derivatives:
    """Each derivative is a polynomial in tanh x."""
    t = jnp.tanh(x)
    slope = (1 - t) * (1 + t)
    return _starting_with(t, slope[None] * _factored(t, [_tanh_factors(j) for j in range(count)])), None


def logistic(x: jax.Array, count: int, start: int = 0) -> Derivatives:
    """σ(x) = (1 + tanh(x/2)) / 2, from its derivative of order `start` on."""
    orders = range(start, start + count)
    slope = lax.logistic(x) * lax.logistic(-x)  # accurate in both tails
    shape = _factored(jnp.tanh(x / 2), [_tanh_factors(j) for j in orders])
    return _starting_with(
        lax.logistic(x), slope[None] * _column([2.0 ** (1 - j) for j in orders], x) * shape, -start
    ), None


def softplus(x: jax.Array, count: int) -> Derivatives:
    """log(1 + exp(x))."""
    return _starting_with(jax.nn.softplus(x), logistic(x, count, start=-1)[0]), None


def silu(x: jax.Array, count: int) -> Derivatives:
    """x σ(x), whose j-th derivative is x σ⁽ʲ⁾ + j σ⁽ʲ⁻¹⁾."""
    sigmoid = logistic(x, count + 1, start=-1)[0]
    return x[None] * sigmoid[1:] + _column(np.arange(count), x) * sigmoid[:-1], None


def _error_function(value: Callable[[jax.Array], jax.Array], sign: int) -> Tower:
    def tower(x: jax.Array, count: int) -> Derivatives:
        degrees = [max(j - 1, 0) for j in range(count)]
        factors = [(sign * (-2.0) ** n, hermite.hermroots([0] * n + [1])) for n in degrees]
        near = jnp.clip(x, -40, 40)  # beyond this the Gaussian is zero, and the polynomial may overflow
        gaussian = 2 / math.sqrt(math.pi) * jnp.exp(-near * near)
        return _starting_with(value(x), gaussian[None] * _factored(near, factors)), None

    return tower


def _exponential(value: Callable[[jax.Array], jax.Array], rate: float = 1.0) -> Tower:
    def tower(x: jax.Array, count: int) -> Derivatives:
        return _starting_with(value(x), _column(rate ** np.arange(count), x) * jnp.exp(rate * x)[None]), None

    return tower


def _logarithm(value: Callable[[jax.Array], jax.Array], offset: float, base: float = math.e) -> Tower:
    def tower(x: jax.Array, count: int) -> Derivatives:
        factors = [(-1.0) ** (j - 1) * math.factorial(max(j - 1, 0)) / math.log(base) for j in range(count)]
        return _starting_with(value(x), _column(factors, x) * jnp.ones_like(x)[None]), x + offset

    return tower


def _cycle(even: Callable[..., jax.Array], odd: Callable[..., jax.Array], signs: Sequence[int]) -> Tower:
    def tower(x: jax.Array, count: int) -> Derivatives:
        j = np.arange(count)
        return _column(np.array(signs)[j % 4], x) * jnp.where(_column(j % 2 == 0, x), even(x), odd(x)), None

    return tower


@functools.cache
def power(exponent: float) -> Tower:
    """x raised to a fixed exponent."""

    def tower(x: jax.Array, count: int) -> Derivatives:
        falling = np.cumprod([1.0, *(exponent - np.arange(count - 1))])
        if float(exponent).is_integer() and exponent >= 0:
            whole = int(exponent)
            return jnp.stack([float(falling[j]) * x ** max(whole - j, 0) for j in range(count)]), None
        value = x ** int(exponent) if float(exponent).is_integer() else x**exponent
        at_zero = _column([0.0 if exponent > j else math.inf for j in range(count)], x)
        return _column(falling, x) * jnp.where(x == 0, at_zero, value), jnp.where(x == 0, 1, x)

    return tower


exp = _exponential(jnp.exp)
expm1 = _exponential(jnp.expm1)
exp2 = _exponential(jnp.exp2, math.log(2))
log = _logarithm(jnp.log, 0.0)
log1p = _logarithm(jnp.log1p, 1.0)
log2 = _logarithm(jnp.log2, 0.0, base=2)
sin = _cycle(jnp.sin, jnp.cos, (1, 1, -1, -1))
cos = _cycle(jnp.cos, jnp.sin, (1, -1, -1, 1))
sinh = _cycle(jnp.sinh, jnp.cosh, (1, 1, 1, 1))
cosh = _cycle(jnp.cosh, jnp.sinh, (1, 1, 1, 1))
erf = _error_function(lax.erf, 1)
erfc = _error_function(lax.erfc, -1)
