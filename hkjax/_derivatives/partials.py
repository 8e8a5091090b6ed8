"""Chooses between nested forward mode and the subset algebra, and sizes their batches."""

import jax
import jax.numpy as jnp

from hkjax._derivatives import algebra
from hkjax._derivatives.kinks import may_have_infinite_slope
from hkjax._derivatives.nested import nested_partials
from hkjax._jaxpr.program import Graph, Program

MAX_ORDER = 12
# Nested forward mode runs faster, but its program doubles with each order.
_MAX_NESTED_ORDER = 4


def partials(
    program: Program, points: jax.Array, directions: jax.Array, orders: tuple[int, ...]
) -> jax.Array:
    """For each j in `orders`, the partial along the first j directions, shaped (order, point, *output).

    `points` is shaped (point, *input) and `directions` (direction, point, *input).
    """
    if _needs_algebra(program.graph, len(directions)):
        value, *results = algebra.partials(program, points, directions, (0, *(2**j - 1 for j in orders)))
    else:
        chain = jax.vmap(lambda x, v: nested_partials(program, x, v), (0, 1))(points, directions)
        value, results = chain[0], [chain[j] for j in orders]
    return where_defined(value, jnp.stack(results))


def _needs_algebra(graph: Graph, order: int) -> bool:
    # On a face where a root's argument stays at zero, nested forward mode multiplies ∞ by 0.
    return order > _MAX_NESTED_ORDER or (order > 0 and may_have_infinite_slope(graph))


def where_defined(value: jax.Array, partials: jax.Array) -> jax.Array:
    """The partials, or NaN where the value is not finite: log(x) has a derivative at x < 0, but no value."""
    return jnp.where(jnp.isfinite(value), partials, jnp.nan)


def points_per_chunk(graph: Graph, order: int, platform: str, *, is_algebra: bool = False) -> int:
    """How many points to differentiate at once, a power of two."""
    is_algebra |= _needs_algebra(graph, order)
    copies = 3**order if is_algebra and algebra.contracts_jets(graph) else 2**order
    if platform != "cpu":
        points = min(2**26 // copies, 2**30 // 3**order) // graph.width
    else:
        # Long rows let XLA use several cores. The algebra has 2^order of them, and from order 7 on it
        # gains more by staying in cache.
        row = 2**17 if not is_algebra else 2**13 if order < 7 else 2**11
        points = min(max(row // graph.width, 16), 2**22 // (graph.width * copies))
    return 1 << (max(points, 1).bit_length() - 1)
