"""The integrals of a product measure's marginals that the L2 discrepancies need."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hkjax._types import Array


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
