"""Affine forms: arrays known up to a linear function of a cell's coordinates, and a remainder.

The coordinates range over [-1, 1], or over the complex unit disc. The centre and the slopes are real either
way, so only the remainder's rules differ. Every operation adds its own rounding to the radius.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._types import Array, Shape

EPS = float(np.finfo(np.float64).eps)  # twice the relative error of one arithmetic operation
FUNCTION_ERROR = 32 * EPS  # relative, for an elementary function; the tests measure each against mpmath
UNDERFLOW = 1e-300  # covers what is flushed to zero
_MOST_UNROLLED = 8


class Affine(NamedTuple):
    """The values `center + Σ_j slopes[j] t_j + e` with |e| ≤ `radius`. A non-finite one says nothing."""

    center: jax.Array
    slopes: jax.Array  # (coordinate, *shape)
    radius: jax.Array

    @property
    def spread(self) -> jax.Array:
        """How far the linear part reaches."""
        sizes = jnp.abs(self.slopes)
        # XLA fuses a few additions, and not a reduction.
        total = sum(sizes, jnp.zeros_like(self.radius)) if len(sizes) <= _MOST_UNROLLED else sizes.sum(axis=0)
        return total * (1 + len(sizes) * EPS)

    @property
    def reach(self) -> jax.Array:
        """The largest distance from the centre."""
        return (self.spread + self.radius) * (1 + 4 * EPS)

    @property
    def size(self) -> jax.Array:
        return jnp.abs(self.center) + self.reach

    @property
    def ends(self) -> tuple[jax.Array, jax.Array]:
        """The least and the greatest real value. Those of an exact number, even ±∞, are that number."""
        reach = self.reach
        reach = jnp.where(reach == 0, 0, reach + EPS * jnp.abs(self.center))
        return self.center - reach, self.center + reach

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.size)

    def broadcast_to(self, shape: Shape) -> "Affine":
        padded = self.slopes.reshape(
            len(self.slopes), *(1,) * (len(shape) - self.center.ndim), *self.center.shape
        )
        slopes = jnp.broadcast_to(padded, (len(self.slopes), *shape))
        return Affine(jnp.broadcast_to(self.center, shape), slopes, jnp.broadcast_to(self.radius, shape))

    def widened(self, by: Array) -> "Affine":
        return self._replace(radius=self.radius + by)


Value = Affine | Array  # a plain array does not depend on the cell's coordinates


def lift(value: Value, num_slopes: int) -> Affine:
    if isinstance(value, Affine):
        return value
    center = jnp.asarray(value).astype(np.float64)
    return Affine(center, jnp.zeros((num_slopes, *center.shape)), jnp.zeros_like(center))


def between(low: jax.Array, high: jax.Array, num_slopes: int) -> Affine:
    """Anything from low to high, which is exact where they are equal."""
    radius = jnp.where(low == high, 0, jnp.abs(high - low) / 2 + 2 * EPS * (jnp.abs(low) + jnp.abs(high)))
    return lift(low / 2 + high / 2, num_slopes).widened(radius)


def where(condition: jax.Array, a: Affine, b: Affine) -> Affine:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), a, b)


def negate(x: Affine) -> Affine:
    return Affine(-x.center, -x.slopes, x.radius)


def add(a: Affine, b: Affine) -> Affine:
    rounding = 2 * EPS * (a.size + b.size) + UNDERFLOW
    return Affine(a.center + b.center, a.slopes + b.slopes, a.radius + b.radius + rounding)


def subtract(a: Affine, b: Affine) -> Affine:
    return add(a, negate(b))


def shift(x: Affine, by: Array | float) -> Affine:
    return Affine(x.center + by, x.slopes, x.radius + 2 * EPS * (x.size + jnp.abs(by)) + UNDERFLOW)


def scale(x: Affine, by: Array | float) -> Affine:
    """The factor may itself be rounded once."""
    return Affine(x.center * by, x.slopes * by, jnp.abs(by) * (x.radius + 4 * EPS * x.size) + UNDERFLOW)


def hull(a: Affine, b: Affine) -> Affine:
    """Holds both on a real cell: their mean slopes, and a band that holds what is left of each."""
    slopes = a.slopes / 2 + b.slopes / 2
    rests = (x._replace(slopes=x.slopes - slopes) for x in (a, b))
    (a_low, a_high), (b_low, b_high) = (rest.ends for rest in rests)
    band = between(jnp.minimum(a_low, b_low), jnp.maximum(a_high, b_high), 0)
    return Affine(band.center, slopes, band.radius + UNDERFLOW)
