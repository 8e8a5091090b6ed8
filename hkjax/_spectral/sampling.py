"""A function's values at the centres of a regular grid's cells."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library
from hkjax._box import working_dtype
from hkjax._chart import Chart
from hkjax._checks import require
from hkjax._networks.layers import network_function
from hkjax._promotion import standard_promotion
from hkjax._types import ActivationLike, Array, Network

_POINTS_AT_ONCE = 2**15


def on_chart(
    f: Network, chart: Chart, activation: ActivationLike, name: str = "f"
) -> Callable[[jax.Array], jax.Array]:
    """A function or network as a map from the chart's coordinates to flat outputs of float32 or better."""
    function = network_function(f, activation, name)

    def restricted(coordinates: jax.Array) -> jax.Array:
        x = chart.input_at(jnp.ravel(coordinates))
        value = jnp.ravel(jnp.asarray(function(x)))
        if jnp.iscomplexobj(value):
            raise TypeError(f"{name} returns complex values. Return the real and imaginary parts instead.")
        is_double = np.float64 in (value.dtype, coordinates.dtype)
        return value.astype(np.float64 if is_double else np.float32)

    return restricted


def sample(function: Callable[[jax.Array], jax.Array], chart: Chart, unit_points: Array) -> jax.Array:
    """The values at points given in the unit cube, which have to be finite."""
    dtype = working_dtype(chart.box)
    lower = chart.box.lower.reshape(1, -1).astype(dtype)
    width = chart.box.width.reshape(1, -1).astype(dtype)
    points = lower + width * jnp.asarray(unit_points, dtype)
    with jax.default_matmul_precision("highest"):
        # A single batch needs no loop, and so no compilation outside jit.
        if len(points) <= _POINTS_AT_ONCE:
            values = jax.vmap(function)(points)
        else:
            values = jax.lax.map(function, points, batch_size=_POINTS_AT_ONCE)
    is_finite = array_library(values).isfinite(values).all()
    refusal = "f gives NaN or infinite values on domain. Take a box on which it is finite."
    return require_chart(require(values, is_finite, lambda: refusal), chart)


@standard_promotion()
def require_chart(values: Array, chart: Chart) -> jax.Array:
    """The values, unless the box, the origin or the directions are traced and would have been refused."""
    xp = array_library(chart.box, chart.origin, chart.directions)
    is_valid = ((chart.box.width >= 0) & (chart.box.width < np.inf)).all()
    if chart.origin is not None and chart.directions is not None:
        is_valid &= xp.isfinite(chart.origin).all() & xp.isfinite(chart.directions).all()
        is_valid &= (chart.directions != 0).any(axis=1).all()
    refusal = "domain, origin and directions must be finite, and no direction may be zero."
    return jnp.asarray(require(values, is_valid, lambda: refusal))


@functools.partial(jax.jit, static_argnames=("cells", "dim"))
def cell_centres(cells: int, dim: int) -> jax.Array:
    """The centres of the unit cube's cells^dim cells, in row-major order."""
    if cells == 1 or dim == 0:
        return jnp.full((1, dim), 0.5)
    indices = jnp.indices((cells,) * dim, float).reshape(dim, -1).T  # (cells^dim, dim)
    return (indices + 0.5) / cells
