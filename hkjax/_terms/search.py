"""Finding the few subsets that matter among too many to list, which random draws would miss.

Split the coordinates at random into k groups, and move each group as a whole between two points. The
alternating sum of f over the 2^k corners is zero unless some interaction has a coordinate in every group.
Halving the groups in turn, and following the half with the larger sum, ends at one such subset.

The subsets found become terms of their own, and the random draws cover the rest. So the search decides
only how accurate the estimate is: the estimate is unbiased whatever it finds.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _devices, _sequences
from hkjax._arrays import array_library, on_host, stop_gradient
from hkjax._derivatives.partials import points_per_chunk
from hkjax._differences import Ends, corner_sum, corners_of
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._terms.draws import DRAWN, fingerprint
from hkjax._terms.problem import Problem, values_at
from hkjax._terms.subsets import Subsets, num_searches
from hkjax._types import Array

_LABEL = 100  # keeps these random numbers apart from the samplers'


class Finds(NamedTuple):
    """One row for each search."""

    subsets: jax.Array  # (search, order); a row of `dim` if the search found nothing new
    is_single: jax.Array  # (search,): whether no other search found that subset


AllFinds: TypeAlias = dict[int, Finds]  # by order


class _Start(NamedTuple):
    """What a search draws at random, with a row for each search."""

    places: jax.Array  # each coordinate's place in a random order; a group is a run of places
    ends: Ends


def find_all(problem: Problem, subsets: Subsets, platform: str) -> AllFinds:
    """The finds of each order that is drawn, and low enough to search."""
    orders = filter(num_searches, subsets.drawn)
    return on_host({order: _find_strong(problem, order, platform) for order in orders})


def num_evaluations(subsets: Subsets) -> int:
    """How often `find_all` evaluates f."""
    return sum(num_searches(k) * _num_halvings(subsets.dim, k) * 2 ** (k + 1) for k in subsets.drawn)


def slots_of(finds: AllFinds, order: int) -> Array:
    """A row for each term of a drawn order: the finds, and then `DRAWN` for all the other subsets."""
    found = finds[order].subsets if order in finds else np.zeros((0, order), np.int32)
    return array_library(found).concatenate([found, np.full((1, order), DRAWN, np.int32)])


def table_of(subsets: Subsets, finds: AllFinds) -> Array:
    """A row for each term: its subset, filled up with the number of inputs, or `DRAWN`."""
    xp, tables = array_library(finds), [subsets.listed.table(subsets.top)]
    for order in subsets.drawn:
        filling = (0, 0), (0, subsets.top - order)
        tables.append(xp.pad(slots_of(finds, order), filling, constant_values=subsets.dim))
    return xp.concatenate(tables)


def _num_halvings(dim: int, order: int) -> int:
    return order * math.ceil(math.log2(-(-dim // order)))


@functools.partial(jit_by_graph, static_argnums=(1, 2))
def _find_strong(problem: Problem, order: int, platform: str) -> Finds:
    """Subsets of this order, each found with a chance that grows with its term."""
    problem, dim, count = lax.stop_gradient(problem), problem.dim, num_searches(order)
    seed = _sequences.seeds(problem.key, np.arange(count), _LABEL + order)
    most = max(points_per_chunk(problem.program.graph, 0, platform) >> (order + 1), 1)
    found, sums = _devices.map_rows(
        lambda problem, seed: _descend(problem, seed, order), problem, seed, most, None
    )
    # NaN counts as a find, so that the subset's term shows it.
    is_real = sums != 0
    names = fingerprint(found)
    is_same = (names[:, None] == names[None]) & is_real[None]
    is_new = is_real & ~jnp.tril(is_same, -1).any(axis=1)
    is_single = is_new & (is_same.sum(axis=1) == 1)
    return Finds(jnp.where(is_new[:, None], found, dim), is_single)


def _descend(problem: Problem, seed: jax.Array, order: int) -> tuple[jax.Array, jax.Array]:
    """For each seed, the subset at which its search ends, and the size of its corner sum."""
    dim, num_halvings = problem.dim, _num_halvings(problem.dim, order)
    fractions = _sequences.words("uniform", seed, jnp.zeros(1, np.int32), 3 * dim + num_halvings, 1)
    shuffled = jnp.argsort(fractions[:, :dim], axis=1).astype(np.int32)
    unit = _sequences.to_unit(fractions[:, dim:], problem.faces.dtype)
    start = _Start(jnp.argsort(shuffled, axis=1).astype(np.int32), _two_points(problem, unit[:, : 2 * dim]))

    def halve(runs: jax.Array, turn: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        group, chance = turn
        first, stop = runs
        middle = jnp.where(np.arange(order, dtype=np.int32)[None] == group, (first + stop) // 2, -1)
        lower_half = jnp.stack([first, jnp.where(middle < 0, stop, middle)])
        upper_half = jnp.stack([jnp.maximum(first, middle), stop])
        lower, upper = _corner_sums(problem, start, jnp.stack([lower_half, upper_half]))
        # A run of one place has an empty lower half, which must not be taken.
        is_lower = (chance.astype(lower.dtype) * (lower + upper) < lower) & (middle != first).all(axis=1)
        return jnp.where(is_lower[None, :, None], lower_half, upper_half), jnp.where(is_lower, lower, upper)

    edges = np.arange(order + 1, dtype=np.int32) * dim // order
    zeros = jnp.asarray(problem.zeros((1, len(seed), 1), np.dtype(np.int32)))
    runs = zeros + np.stack([edges[:-1], edges[1:]])[:, None]
    turns = jnp.asarray(np.arange(num_halvings, dtype=np.int32) % order), jnp.transpose(unit[:, 2 * dim :])
    runs, sums = lax.scan(halve, runs, turns)
    return jnp.take_along_axis(shuffled, runs[0], axis=1), sums[-1]


def _two_points(problem: Problem, unit: Array) -> Ends:
    """The anchor or a random point, and where each coordinate moves to from there."""
    faces = problem.faces
    first, second = jnp.split(unit, 2, axis=1)
    before = (
        faces.place_inside(first) if faces.anchor is None else jnp.broadcast_to(faces.anchor, first.shape)
    )
    # Half of the coordinates go to the far side, which shows a monotone term at its full size. The
    # others go anywhere, since a term may also rise and fall back.
    far_side = (2 * before < (faces.lower + faces.upper)[None]).astype(faces.dtype)
    after = faces.place_inside(jnp.where(second < 0.5, far_side, 2 * second - 1))
    weights = problem.reduction.input_weights
    return Ends(before, after if weights is None else jnp.where(weights[None] > 0, after, before))


def _corner_sums(problem: Problem, start: _Start, halves: jax.Array) -> jax.Array:
    """The alternating sums' sizes, shaped (half, search), for runs shaped (half, end, search, group)."""
    places, ends = start.places[None], Ends(*(end[None] for end in start.ends))
    runs = jnp.unstack(halves[..., None], axis=-2)
    corners = corners_of(ends.low, ends, [(run[:, 0] <= places) & (places < run[:, 1]) for run in runs])
    values = values_at(problem.program, corners.reshape(-1, problem.dim))
    return jnp.abs(corner_sum(values.reshape(*corners.shape[:3], -1))).sum(axis=-1)


def unseen_by_term(subsets: Subsets, finds: AllFinds, values: Array, counts: Array) -> Array:
    """For each term of drawn subsets, what rare strong ones may add to it. `counts` are the terms' draws."""
    allowances = np.zeros(len(values), values.dtype)
    for order, found in finds.items():
        terms = subsets.terms_of(order)
        draws_per_subset = counts[terms[-1]] / float(math.comb(subsets.dim, order))
        allowance = _unseen(found, values[terms[:-1]], draws_per_subset)
        allowances = array_library(values).where(np.arange(len(values)) == terms[-1], allowance, allowances)
    return allowances


def _unseen(finds: Finds, values: Array, draws_per_subset: Array) -> Array:
    """How much may lie in subsets that were neither found nor drawn. `values` are the finds' terms."""
    xp = array_library(finds, values)
    singles = xp.where(finds.is_single & xp.isfinite(values), stop_gradient(values), 0)
    largest = singles.max()
    shares = singles / xp.where(largest > 0, largest, 1)
    # Weighting by size leaves out the finds that were only rounding.
    count = shares.sum() ** 2 / xp.maximum(xp.square(shares).sum(), 1)
    typical = singles.sum() / xp.maximum(count, 1)
    # Subsets that were found once suggest others like them, count²/2 by Chao's estimate. Many more than
    # 1/draws_per_subset of those would have shown among the draws.
    return typical * xp.minimum(count**2 / 2, 1 / draws_per_subset)
