"""`variation_complexity`: the bound's term 2·C·R, estimated from a few cells."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._arrays import take_rows
from hkjax._bins.bins import Bins, as_bins, cuts_of, dtype_of, reference_of, representatives_of
from hkjax._checks import as_count, as_key, as_non_negative
from hkjax._devices import trace_inside_shard_map
from hkjax._errors import TooLargeError
from hkjax._jaxpr.interpreter import Program
from hkjax._promotion import standard_promotion
from hkjax._terms.reductions import magnitude
from hkjax._types import Array, KeyLike, Model
from hkjax.bounds._binned.cells import Grid, as_grid
from hkjax.bounds._binned.predictor import trace_on_bins
from hkjax.bounds._binned.scores import contraction, without_common_part
from hkjax.bounds._binned.weights import typical_rademacher, weights_of

_HIGHEST_ORDER = 12
_MOST_SAMPLES = 2**16
_NUM_DEALS = 1024

_Values: TypeAlias = Callable[[jax.Array], jax.Array]  # from (row, column) to (row, output)


@standard_promotion()
def variation_complexity(
    f: Model,
    bins: Bins,
    n: int,
    key: KeyLike,
    *,
    orders: int | Iterable[int] | None = None,
    num_samples: int = 128,
    truncation_weight: float = 1.0,
) -> jax.Array:
    """The term 2·C·R of `variation_risk`, to add to a training loss: an unbiased, differentiable estimate.

    Add it to a loss whose slope in the prediction is at most 1, such as the absolute error or half the
    hinge. A half or a quarter of it gives a closer fit, and may give a smaller bound; trying several costs
    no confidence, except in `unbinned`. C leaves out the constant term, and R is that of n typical rows.

    If the bound keeps only the low orders, a net would hide its fit in the higher ones, which cost nothing
    and which the certified predictor drops. So there the result also holds a sampled size of those terms.

    Args:
        f: a JAX function of one example, or a Flax model. Several outputs are class scores.
        bins: those that the bound will use.
        n: the number of training rows, not of the batch.
        key: a JAX random key. Use a new one at each step.
        orders: as in `variation_risk`.
        num_samples: about how many times f is evaluated. A cell of order k takes 2^k, and each order
            gets at least one cell.
        truncation_weight: multiplies the size of the dropped terms. With 0 the result is 2·C·R alone.

    Examples:
        >>> import hkjax, jax
        >>> bins = hkjax.Bins.from_box(2, 8)
        >>> term = hkjax.bounds.variation_complexity(lambda x: x[0], bins, 10_000, jax.random.key(0))
        >>> round(float(term), 2)
        0.03
    """
    grid = as_grid(as_bins(bins), orders)
    n, num_samples = as_count("n", n), as_count("num_samples", num_samples)
    truncation_weight = as_non_negative("truncation_weight", truncation_weight)
    if num_samples > _MOST_SAMPLES:
        raise ValueError(f"num_samples is {num_samples}, above the limit of 2^16. Use fewer at each step.")
    if grid.order > _HIGHEST_ORDER:
        raise TooLargeError(
            f"orders goes up to {grid.order}, where one cell takes 2^{grid.order} evaluations of f. Stay at "
            f"or below {_HIGHEST_ORDER}."
        )
    words = _sequences.key_words(as_key(key))
    traced = functools.partial(trace_on_bins, f, bins)
    dtype = dtype_of(bins)
    program, zero = trace_inside_shard_map(traced, (len(bins.shape),), dtype, np.zeros((), dtype), words)
    return _estimate(program, words, zero, grid, n, num_samples, truncation_weight)


class _Strata(NamedTuple):
    """Runs of cells of one order, from each of which a step draws one. Cells are numbered by subset."""

    starts: np.ndarray
    sizes: np.ndarray
    orders: np.ndarray


class _Cells(NamedTuple):
    """Drawn cells, each with a place for every input up to the grid's order."""

    columns: Array  # the number of columns in a place that is not used
    entries: Array  # of the bins, with all columns' bins end to end; the last one for an unused place


@functools.partial(jax.jit, static_argnames=("grid", "n", "num_samples", "truncation_weight"))
def _estimate(
    program: Program,
    words: Array,
    zero: Array | None,
    grid: Grid,
    n: int,
    num_samples: int,
    truncation_weight: float,
) -> jax.Array:
    def values_at(rows: jax.Array) -> jax.Array:
        return program.on_batch(rows if zero is None else rows + zero).reshape(len(rows), -1)

    if not grid.order:
        return jnp.zeros((), program.graph.output.dtype)
    if not (grid.is_truncated and truncation_weight):
        return _complexity(values_at, words, grid, n, num_samples)
    dropped = _dropped_terms(values_at, words, grid, num_samples // 4)
    return _complexity(values_at, words, grid, n, num_samples) + truncation_weight * dropped


def _complexity(values_at: _Values, words: Array, grid: Grid, n: int, num_samples: int) -> jax.Array:
    strata = _stratify(grid, num_samples)
    cells = _draw(grid, strata, words)
    # Each cell's corners, as masks of the places at which they lie on its inner side.
    owners = np.repeat(np.arange(len(strata.orders), dtype=np.int32), 2**strata.orders)
    masks = np.concatenate([np.arange(2**order) for order in strata.orders])
    is_inner = (masks[:, None] >> np.arange(grid.order)) % 2 == 1
    values = values_at(_corners(grid, _Cells(*(take_rows(each, owners) for each in cells)), is_inner))
    signed = _signs(masks, values.dtype)[:, None] * values
    coefficients = jax.ops.segment_sum(signed, owners, len(strata.orders), indices_are_sorted=True)

    weights = weights_of(grid, _count_reference_rows(grid, cells).astype(values.dtype), strata.orders, n)
    sizes = magnitude(without_common_part(coefficients)).sum(axis=1)
    variation = contraction(values.shape[1]) * (strata.sizes * weights * sizes).sum()
    return 2 * typical_rademacher(grid, n, values.shape[1]) * variation.astype(values.dtype)


def _dropped_terms(values_at: _Values, words: Array, grid: Grid, num_samples: int) -> jax.Array:
    """About the mean of |f − its truncation| on the reference rows, and zero if they are equal.

    The inputs are dealt into one group more than the order, and each group moves from the anchor to a row.
    The mixed difference over the groups is the sum of the terms that have an input in every one.
    """
    num_groups, reference = grid.order + 1, reference_of(grid.bins)
    masks = np.arange(2**num_groups, dtype=np.int32)
    count, dim = max(num_samples // len(masks), 1), len(grid.columns)
    # Deals made beforehand: a shuffle in every step would take as long as the rest.
    deals = np.zeros((_NUM_DEALS, len(grid.anchors)), np.int8)
    in_turn = np.tile(np.arange(dim) % num_groups, (_NUM_DEALS, 1))
    deals[:, grid.columns] = np.random.default_rng(0).permuted(in_turn, axis=1)

    def drawn_from(table: Array, label: int) -> Array:
        return take_rows(
            table, (_sequences.seeds(words, np.arange(count), label) % len(table)).astype(np.int32)
        )

    rows, groups = drawn_from(representatives_of(grid.bins, reference), 1), drawn_from(deals, 2)
    has_moved = (masks[:, None, None] >> groups) % 2 == 1
    corners = jnp.where(has_moved, rows, representatives_of(grid.bins, grid.anchors))
    values = values_at(corners.reshape(-1, len(grid.anchors))).reshape(len(masks), count, -1)
    differences = (_signs(masks, values.dtype)[:, None, None] * values).sum(axis=0)
    # The chance that a term of the lowest dropped order has an input in every group.
    chance = math.prod(np.bincount(in_turn[0]).tolist()) / math.comb(dim, num_groups)
    return magnitude(without_common_part(differences)).sum(axis=1).mean() / chance


def _signs(masks: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Of corners in a mixed difference."""
    return np.where(np.bitwise_count(masks) % 2, -1, 1).astype(dtype)


def _stratify(grid: Grid, num_samples: int) -> _Strata:
    """Every order gets as many evaluations, and passes those that it has no cells for on to the next."""
    edges, orders = [np.zeros(1, np.int32)], []
    for order, size in enumerate(grid.cells_by_order[1:].tolist(), start=1):
        share = num_samples // (grid.order - order + 1)
        count = min(max(share // 2**order, 1), size)
        num_samples -= count * 2**order
        edges.append(edges[-1][-1] + np.arange(1, count + 1) * size // count)
        orders += [order] * count
    bounds = np.concatenate(edges).astype(np.int32)
    return _Strata(bounds[:-1], np.diff(bounds), np.array(orders))


def _draw(grid: Grid, strata: _Strata, words: Array) -> _Cells:
    """One cell from each stratum, uniformly."""
    shape, dim = grid.bins.shape, len(grid.bins.shape)
    subsets = [
        each for order in range(1, grid.order + 1) for each in itertools.combinations(grid.columns, order)
    ]
    columns = np.array([subset + (dim,) * (grid.order - len(subset)) for subset in subsets], np.int32)
    # An unused place is a further column, with one bin off its anchor.
    radices = np.array([*shape, 2], np.int32)[columns] - 1
    strides = radices.cumprod(axis=1, dtype=np.int32) // radices
    firsts = np.cumsum([0, *radices.prod(axis=1)[:-1]], dtype=np.int32)

    bits = _sequences.seeds(words, np.arange(len(strata.sizes)))
    numbers = strata.starts + (bits % strata.sizes.astype(np.uint32)).astype(np.int32)
    drawn = jnp.searchsorted(firsts, numbers, side="right", method="compare_all") - 1
    within = (numbers - take_rows(firsts, drawn))[:, None]
    digits = lax.rem(lax.div(within, take_rows(strides, drawn)), take_rows(radices, drawn))
    used = take_rows(columns, drawn)
    is_past_anchor = digits >= take_rows(np.append(grid.anchors, np.int32(1)), used)
    return _Cells(used, take_rows(np.cumsum([0, *shape], dtype=np.int32), used) + digits + is_past_anchor)


def _corners(grid: Grid, cells: _Cells, is_inner: np.ndarray) -> jax.Array:
    """Rows at the anchor, but for the cells' own bins, or the next ones towards it."""
    cuts, dtype = cuts_of(grid.bins), dtype_of(grid.bins)
    outer = np.concatenate([*(cut.representatives for cut in cuts), [0]]).astype(dtype)
    inner = np.concatenate([*(cut.representatives[cut.parents] for cut in cuts), [0]]).astype(dtype)
    values = jnp.where(is_inner, take_rows(inner, cells.entries), take_rows(outer, cells.entries))
    rows = jnp.asarray(representatives_of(grid.bins, grid.anchors))[None]
    for place in range(grid.order):
        rows = jnp.where(cells.columns[:, place, None] == np.arange(len(cuts)), values[:, place, None], rows)
    return rows


def _count_reference_rows(grid: Grid, cells: _Cells) -> jax.Array:
    """How many lie in each cell's box: those that are at or beyond its bin in every place."""
    reference = reference_of(grid.bins)
    members = [
        cut.totals_beyond(np.arange(len(cut))[:, None] == reference[:, j], axis=0)
        for j, cut in enumerate(cuts_of(grid.bins))
    ]
    every_row = np.ones((1, len(reference)), bool)
    padded = np.pad(np.concatenate([*members, every_row]), [(0, 0), (0, -len(reference) % 32)])
    bitsets = np.packbits(padded, axis=1).view(np.uint32)
    shared = functools.reduce(operator.and_, (take_rows(bitsets, each) for each in cells.entries.T))
    return lax.population_count(shared).sum(axis=1)
