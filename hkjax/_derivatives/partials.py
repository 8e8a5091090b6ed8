"""`partials`, through which every mixed partial is taken. It chooses between the two engines."""

import functools
from collections.abc import Iterable, Sequence
from typing import cast

import jax
import jax.numpy as jnp

from hkjax._derivatives import algebra, forward
from hkjax._derivatives.kinks import may_have_infinite_slope
from hkjax._derivatives.tables import Masks
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import known
from hkjax._types import Array

MAX_ORDER = 12
MAX_FORWARD_ORDER = 5


def leading(orders: Iterable[int]) -> Masks:
    """For each j in `orders`, the subset of the first j directions."""
    return tuple(2**j - 1 for j in orders)


def partials(
    program: Program,
    points: Array,
    directions: Sequence[Array],
    masks: Masks,
    cotangents: Array | None = None,
) -> Sequence[jax.Array]:
    """For each subset of the directions, the partials shaped (point, output); NaN where f is not finite.

    Args:
        points: shaped (point, column), with the input flattened.
        directions: each shaped (run, column). A run is an equal stretch of the points, or a single one.
            What depends on the directions alone, such as a first layer's slopes, is computed once for it.
        masks: the subsets as ascending bit masks.
        cotangents: shaped (point, row, output). If given, the partials are those of the gradient of each
            row · f, shaped (point, row, column): one more order along every axis, by reverse mode. The
            masks must then be `leading` ones.
    """
    shape = program.graph.input.shape
    run = len(points) // len(directions[0]) if len(directions) else 1
    if cotangents is None and _needs_algebra(program.graph, len(directions), masks):
        stacked = jnp.stack(list(directions)).repeat(run, axis=1).reshape(len(directions), -1, *shape)
        rows = algebra.partials(
            program, jnp.reshape(points, (-1, *shape)), stacked, (0, *filter(None, masks))
        )
        rows = rows.reshape(len(rows), len(points), -1)
        # log(x) has a derivative at x < 0, but no value.
        return cast(Sequence[jax.Array], jnp.where(jnp.isfinite(rows[:1]), rows[-len(masks) :], jnp.nan))
    on_run = jax.vmap(functools.partial(forward.partials, program), (0, None, 0))
    by_run = jax.tree.map(lambda each: each.reshape(-1, run, *each.shape[1:]), (points, cotangents))
    found = jax.vmap(on_run)(by_run[0], list(directions), by_run[1])
    values, chain = jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), found)
    is_finite = (
        jnp.isfinite(values) if cotangents is None else jnp.isfinite(values).all(axis=1)[:, None, None]
    )
    return [jnp.where(is_finite, chain[mask.bit_length()], jnp.nan) for mask in masks]


@functools.lru_cache(maxsize=64)
def has_gradient(graph: Graph) -> bool:
    """Whether reverse mode can pass through the graph, so that `partials` takes cotangents."""
    reached = [step for step in graph.main.all_steps() if graph.varying.intersection(step.inputs)]
    return all(known(step.name).has_reverse_mode for step in reached)


def points_per_chunk(graph: Graph, order: int, platform: str, has_all_subsets: bool = False) -> int:
    """How many points to give `partials` at once, along so many directions."""
    is_algebra = has_all_subsets or _needs_algebra(graph, order, ())
    return footprint(graph).points_per_chunk(order, platform, is_algebra)


def _needs_algebra(graph: Graph, order: int, masks: Masks) -> bool:
    # Forward mode gives only the leading subsets.
    if order > MAX_FORWARD_ORDER or any(mask & (mask + 1) for mask in masks):
        return True
    # On a face where a root's argument stays at zero, it also multiplies ∞ by 0.
    return order > 0 and may_have_infinite_slope(graph)
