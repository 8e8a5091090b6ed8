"""The integrals of a product measure's marginals that the L2 discrepancies need."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import flat_corners
from hkjax._discrepancy.grid import interval_mass
from hkjax._discrepancy.measures import Product
from hkjax._types import Array

_EVEN_CELLS = 2**13
_QUANTILES = 2**12
_BISECTIONS = 30


class Tails(NamedTuple):
    """For each axis, the piecewise linear G(s): the mass at least s from the far face, in unit coordinates.

    Both integrals are exact for G, so the result is the discrepancy from a measure very close to the
    true one, and cancellation between its terms does not magnify the difference.
    """

    knots: Array  # (d, cells + 1)
    values: Array

    def integral(self, x: jax.Array) -> jax.Array:
        """∫_0^x G for each coordinate of the (n, d) points."""
        return jax.vmap(_integral, in_axes=(0, 0, 1), out_axes=1)(self.knots, self.values, x)

    def square_integral(self) -> jax.Array:
        """∫_0^1 G² for each axis."""
        left, right = self.values[:, :-1], self.values[:, 1:]
        # On a cell of width h, a line from a to b has the square integral h (a² + ab + b²) / 3.
        return (jnp.diff(self.knots) * (left**2 + left * right + right**2)).sum(axis=1) / 3


def _integral(knots: Array, values: Array, x: jax.Array) -> jax.Array:
    """∫_0^x G on one axis: the trapezoids of the whole cells before x, and that of the rest."""
    trapezoids = jnp.diff(knots) * (values[1:] + values[:-1]) / 2
    areas = jnp.cumulative_sum(trapezoids, include_initial=True)
    cell = jnp.clip(jnp.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)
    return areas[cell] + (x - knots[cell]) * (values[cell] + jnp.interp(x, knots, values)) / 2


def tabulate_tails(measure: Product, sign: int) -> Tails:
    """Tabulate each marginal on even cells, and tightly around its quantiles, which finds its atoms."""
    tables = [_tabulate_axis(measure, axis, sign) for axis in range(len(measure.marginals))]
    knots, values = zip(*tables, strict=True)
    return Tails(np.stack(knots), np.stack(values))


def _tabulate_axis(measure: Product, axis: int, sign: int) -> tuple[np.ndarray, np.ndarray]:
    assert measure.domain is not None
    near, far = sorted(sign * corner[axis] for corner in flat_corners(measure.domain))

    def tail(distance: np.ndarray) -> np.ndarray:
        ends = np.maximum(far - distance * (far - near), near)
        return interval_mass(measure, axis, sign, ends, closed=True)

    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    left, right = np.zeros(_QUANTILES), np.ones(_QUANTILES)
    # The tail falls with the distance, so bisection brackets the place where it passes each level.
    for _ in range(_BISECTIONS):
        middle = (left + right) / 2
        above = tail(middle) >= levels
        left, right = np.where(above, middle, left), np.where(above, right, middle)
    knots = np.sort(np.concatenate([left, right, np.linspace(0, 1, _EVEN_CELLS + 1)]))
    return knots, tail(knots)
