"""`partials`, through which every mixed partial is taken. It chooses among the three engines."""

import jax
import jax.numpy as jnp

from hkjax._derivatives import algebra, stacked
from hkjax._derivatives.kinks import may_have_infinite_slope
from hkjax._derivatives.nested import nested_partials
from hkjax._derivatives.tables import Masks
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program

MAX_ORDER = 12
# Nested forward mode runs faster than the algebra, but its program doubles with each order.
MAX_NESTED_ORDER = 4


def leading(orders: tuple[int, ...]) -> Masks:
    """For each j in `orders`, the subset of the first j directions."""
    return tuple(2**j - 1 for j in orders)


def partials(
    program: Program,
    points: jax.Array,
    directions: jax.Array,
    masks: Masks,
    cotangents: jax.Array | None = None,
) -> jax.Array:
    """The partials along subsets of the directions, shaped (mask, point, *output); NaN where f is not finite.

    Args:
        points: shaped (point, *input).
        directions: shaped (direction, point, *input).
        masks: the subsets as ascending bit masks.
        cotangents: shaped (point, *output). If given, the partials are those of the gradient of
            cotangent · f, shaped (mask, point, *input): one more order along every axis, by reverse mode.
    """
    if cotangents is not None:
        return stacked.of_gradients(program, points, directions, masks, cotangents)
    if _needs_algebra(program.graph, len(directions), masks):
        rows = algebra.partials(program, points, directions, (0, *masks))
        value, results = rows[0], rows[1:]
    else:
        chain = jax.vmap(lambda x, v: nested_partials(program, x, v), (0, 1))(points, directions)
        value, results = chain[0], jnp.stack([chain[mask.bit_length()] for mask in masks])
    # log(x) has a derivative at x < 0, but no value.
    return jnp.where(jnp.isfinite(value)[None], results, jnp.nan)


def points_per_chunk(graph: Graph, order: int, platform: str, masks: Masks = ()) -> int:
    """How many points to give `partials` at once, for so many directions and these subsets of them."""
    return footprint(graph).points_per_chunk(order, platform, _needs_algebra(graph, order, masks))


def _needs_algebra(graph: Graph, order: int, masks: Masks) -> bool:
    # Nested forward mode gives only the leading subsets.
    if order > MAX_NESTED_ORDER or any(mask & (mask + 1) for mask in masks):
        return True
    # On a face where a root's argument stays at zero, it also multiplies ∞ by 0.
    return order > 0 and may_have_infinite_slope(graph)
