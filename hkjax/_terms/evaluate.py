"""The signed terms at one round's points, by autodiff or by differences, and their reduction's totals."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from hkjax import _devices
from hkjax._arrays import array_library, segment_sum, take_rows
from hkjax._differences import corner_sum, corners_of
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._terms import echo
from hkjax._terms.black_box import BlackBox
from hkjax._terms.draws import DRAWN, draw_from, resolve_draws
from hkjax._terms.problem import Evaluable
from hkjax._terms.reductions import Reduction, Terms, magnitude, signed_total
from hkjax._terms.sources import Draws, TracedSource
from hkjax._terms.stencils import At, Axes, Partials, Stencil
from hkjax._terms.tally import Kept, Tally
from hkjax._types import Array


class Recipe(NamedTuple):
    """What selects the compiled program, beside the function and the arrays' shapes."""

    stencil: Stencil
    kept: Kept
    items_at_once: int
    platform: str
    mesh: Mesh | None


class Pools(NamedTuple):
    """What a `DRAWN` slot is drawn from: inputs to difference, and others to differentiate along."""

    moved: Array
    along: Array
    excluded: Array | None = None  # subsets that are terms of their own


class Work(NamedTuple):
    """The arrays that all of a round's items share.

    Attributes:
        sequences: fractions for the source to draw from, or what a `HostSource` drew; (sequence, point, ...).
        pools: None if no slot is drawn.
    """

    function: Evaluable
    axes: Axes
    reduction: Reduction
    source: TracedSource | None
    sequences: Array | Draws
    pools: Pools | None


class Items(NamedTuple):
    """An item is one slot at the points of one sequence. One that is not real is an echo or padding."""

    sequences: Array
    slots: Array
    is_real: Array
    is_echo: Array | None  # None if there is no echo


class Totals(NamedTuple):
    tally: Tally
    drawn_by_input: Array | None  # (input,), where the terms of drawn subsets are kept by input


def evaluate(work: Work, items: Items, recipe: Recipe, shape: tuple[int, int]) -> Totals:
    """The totals over each item's points. The items' terms are laid end to end, after axes of this shape."""
    if not isinstance(work.function, BlackBox):
        return _evaluate_traced(work, items, recipe, shape)
    parts = (slice(i, i + recipe.items_at_once) for i in range(0, len(items.slots), recipe.items_at_once))
    chunks = (jax.tree.map(operator.itemgetter(part), items) for part in parts)
    tallies = [_on_items(recipe, work, chunk)[0] for chunk in chunks]
    return Totals(jax.tree.map(lambda *parts: np.concatenate(parts).reshape(*shape, -1), *tallies), None)


@functools.partial(jit_by_graph, static_argnums=(2, 3))
def _evaluate_traced(work: Work, items: Items, recipe: Recipe, shape: tuple[int, int]) -> Totals:
    kept = jax.tree.structure(Tally.empty(np.zeros(0), recipe.kept))

    def on_items(work: Work, items: Items) -> tuple[jax.Array, tuple[Array, Array] | None]:
        tally, drawn = _on_items(recipe, work, items)
        # Each array that leaves a loop takes several kernels to compile.
        return jnp.stack(jax.tree.leaves(tally), axis=1), drawn

    stacked, drawn = _devices.map_rows(on_items, work, items, recipe.items_at_once, recipe.mesh)
    tally = jax.tree.unflatten(kept, [totals.reshape(*shape, -1) for totals in jnp.unstack(stacked, axis=1)])
    if drawn is None:
        return Totals(tally, None)
    chosen, samples = drawn
    counted = jnp.where(items.is_real[:, None, None] & (items.slots == DRAWN)[:, None], samples, 0)
    return Totals(tally, segment_sum(counted.ravel(), chosen.ravel(), work.axes.num_inputs))


def _on_items(recipe: Recipe, work: Work, items: Items) -> tuple[Tally, tuple[Array, Array] | None]:
    """The tally, and where it is kept by input, each point's subset and its sample."""
    stencil, kept = recipe.stencil, recipe.kept
    shape = len(items.slots), jax.tree.leaves(work.sequences)[0].shape[1]

    def by_point(array: Array) -> Array:
        if items.is_echo is None:
            own = take_rows(array, items.sequences)
        else:
            own = echo.take_halves(array, items.sequences, items.is_echo)
        return own.reshape(math.prod(shape), *array.shape[2:])

    def by_item(array: Array) -> Array:
        return array.reshape(*shape, *array.shape[1:])

    slots, given = items.slots.repeat(shape[1], axis=0), jax.tree.map(by_point, work.sequences)
    is_stretched = None if items.is_echo is None else echo.stretched_points(items.is_echo, shape[1])
    slots, counts, fractions, draws = _draw(stencil, work, slots, given, is_stretched)
    moved, along = slots[:, : stencil.num_moved], slots[:, stencil.num_moved :]
    corners, factors = cells_of(work.axes, draws, moved)
    run = shape[1]
    if is_stretched is not None:
        run, is_stretched = run // 2, jnp.tile(is_stretched, len(corners))
    run = run if work.pools is None else 1
    at = At(work.function, work.axes, corners, along, fractions, recipe.platform, run, is_stretched)
    tables = stencil.tables(at)

    tallies = []
    for table, terms, rounding in _signed_terms(tables, moved, factors, draws.points.dtype):
        samples = _counted(work.reduction(terms), table.counts, counts, draws.weights)
        signed = signed_total(terms.values.swapaxes(-1, -2)) if kept.signs else None
        noise = _counted(work.reduction.of_rounding(rounding), draws.weights) if kept.rounding else None
        sizes, signed, noise = jax.tree.map(by_item, (samples, signed, noise))
        if items.is_echo is not None:
            sizes, noise = echo.compared(sizes, noise, items.is_echo)
        tally = Tally.of(kept.spread, sizes, signed, noise)
        # Flattening the table any earlier would keep XLA from vectorising the totals.
        tallies.append(jax.tree.map(functools.partial(_picked, table.picks), tally))
    joined = jax.tree.map(lambda *parts: array_library(parts).concatenate(parts, axis=1), *tallies)
    is_by_input = counts is not None and kept.spread
    return joined, (by_item(slots), by_item(samples[:, 0])) if is_by_input else None


def _draw(
    stencil: Stencil, work: Work, slots: Array, given: Array | Draws, is_stretched: Array | None
) -> tuple[Array, Array | None, Array, Draws]:
    """Each point's slot, how many slots that stands for, the stencil's own fractions, and the point."""
    if isinstance(given, Draws):
        return slots, None, np.zeros((len(slots), 0), np.uint32), given
    assert work.source is not None
    counts = None
    if work.pools is not None:
        width = slots.shape[1]
        slots, counts = _resolve(stencil, work.pools, slots, given[:, :width])
        given = given[:, width:]
    fractions, given = given[:, : stencil.num_fractions], given[:, stencil.num_fractions :]
    if is_stretched is not None:
        # The point alone moves. Other fractions make choices, and another subset would pass for rounding.
        given = echo.nudged(given, is_stretched)
    return slots, counts, fractions, work.source.draw(given, slots, stencil.num_moved > 0)


def _resolve(stencil: Stencil, pools: Pools, slots: Array, fractions: Array) -> tuple[Array, Array]:
    if pools.excluded is not None:
        return resolve_draws(slots, fractions, len(pools.along), pools.excluded)
    moved = draw_from(pools.moved, fractions[:, : stencil.num_moved])
    along = draw_from(pools.along, fractions[:, stencil.num_moved :])
    count = math.comb(len(pools.moved), stencil.num_moved) * stencil.choices_among(len(pools.along))
    return jnp.concatenate([moved, along], axis=1), np.full(1, float(count))


def cells_of(axes: Axes, draws: Draws, moved: Array) -> tuple[Array, Array | None]:
    """The corners of the differenced inputs, and what each point's corner sum is multiplied by."""
    if draws.ends is None:
        return draws.points[None], None
    xp, moves = array_library(draws, moved), [axes.selects(inputs) for inputs in moved.T]
    factors = xp.where(functools.reduce(xp.logical_or, moves), draws.factors, 1).prod(axis=1)
    return corners_of(draws.points, draws.ends, moves), factors


def _signed_terms(
    tables: list[Partials], moved: Array, factors: Array | None, dtype: np.dtype
) -> Iterator[tuple[Partials, Terms, Terms]]:
    """For each table its terms, and what rounding may add to them in the corner sums."""
    members = [inputs[:, None, None] for inputs in moved.T]
    for table in tables:
        at_corners = table.partials.reshape(-1, len(moved), *table.partials.shape[1:])
        eps = float(np.finfo(at_corners.dtype).eps)
        at_corners = at_corners.astype(np.promote_types(at_corners.dtype, dtype))
        values, rounding = corner_sum(at_corners), array_library(at_corners).zeros_like(at_corners[0])
        if factors is not None:
            scale = factors.astype(values.dtype)[:, None, None, None]
            values, rounding = scale * values, eps * scale * corner_sum(magnitude(at_corners), operator.add)
        orders = np.full((1, 1, 1), len(members), np.int32) + table.orders
        terms = Terms(values, [*members, *table.inputs], orders)
        yield table, terms, terms._replace(values=rounding)


def _counted(samples: Array, *all_counts: Array | None) -> Array:
    """The samples times what each stands for. One that stands for none is 0, even if it is NaN."""
    for counts in all_counts:
        if counts is not None:
            counts = counts.reshape(counts.shape + (1,) * (samples.ndim - counts.ndim)).astype(samples.dtype)
            samples = array_library(samples, counts).where(counts > 0, counts * samples, 0)
    return samples


def _picked(picks: np.ndarray | None, totals: Array) -> Array:
    flat = totals.reshape(len(totals), -1)
    return flat if picks is None else take_rows(flat.T, picks.astype(np.int32)).T
