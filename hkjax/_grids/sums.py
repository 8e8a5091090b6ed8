"""The variation of any function from below: sums of corner differences on nested grids."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._grids import face_sums, knots
from hkjax._grids.face_sums import STRIDES, FaceSums
from hkjax._grids.layouts import NUM_DRAWN, GridPlan
from hkjax._grids.noise import measure_noise
from hkjax._terms import doubts, search
from hkjax._terms.estimates import Errors, Estimates, by_input_of
from hkjax._terms.problem import Problem
from hkjax._terms.search import AllFinds
from hkjax._terms.subsets import MAX_LISTED

# The coarsest levels are not reported. They count where rounding hides all the finer cells.
_NUM_HIDDEN_LEVELS = 2


class GridSums(NamedTuple):
    """`by_order` holds each order's sum by the cells an axis."""

    estimates: Estimates
    diverges: jax.Array
    by_order: dict[int, dict[int, jax.Array]]


def grid_sums(problem: Problem, plan: GridPlan) -> GridSums:
    """Every term's largest grid sum, and whether the sums settle or diverge."""
    subsets, layouts = plan.subsets, plan.layouts
    finds = search.find_all(problem, subsets, plan.options.platform)
    noise, spread = measure_noise(problem)
    parts = _sums_on_faces(problem, plan, finds, noise)
    # From here on the orders are handled together, which keeps the program small.
    own = jnp.concatenate([part.by_level for part in parts])
    rounding = jnp.concatenate([part.rounding for part in parts])
    counts = np.concatenate([layout.faces_per_term for layout in layouts])
    # Every level is a lower bound, and a coarse one can be larger where rounding hides the fine cells.
    best = lax.cummax(own, axis=1)
    replicates = _replicate_means(jnp.concatenate([own, best, rounding[:, None]], axis=1), counts, plan)
    means = replicates.mean(axis=1)
    values, finest = means[:, -2], replicates[..., -2]
    unseen = search.unseen_by_term(subsets, finds, values, jnp.asarray(counts, values.dtype))
    # The terms of a joint grid share their random faces, so their errors move together.
    is_correlated = np.full(len(counts), layouts[-1].is_joint and not problem.is_anchored)
    errors = Errors.of(values, finest.T, is_correlated, jnp.hypot(means[:, -1], unseen))

    sizes = {order: layout.size for layout in layouts for order in layout.subsets.orders}
    is_of_order = np.array([subsets.term_orders == order for order in sizes])
    by_order = jnp.where(is_of_order[..., None], means[None, :, :-1], 0).sum(axis=1)
    own_sums, best_sums = jnp.split(by_order, 2, axis=1)
    has_level = np.array([[size % stride == 0 for stride in STRIDES] for size in sizes.values()])
    diverges = _diverges(lax.stop_gradient(best_sums), has_level).any()
    gain = _last_gains(*lax.stop_gradient((own_sums, best_sums))).sum()

    by_input = by_input_of(subsets, finds, values, sum(part.drawn_by_input for part in parts))
    worst_noise = jnp.stack([part.worst_noise for part in parts]).max(axis=0)
    flags = doubts.of_values(problem, subsets, values, by_input, unseen, NUM_DRAWN)
    flags |= doubts.of_grids(values, gain, diverges, worst_noise, spread, plan.options.rtol)
    num_subsets = subsets.num_sampled - len(subsets.drawn) * (MAX_LISTED - NUM_DRAWN)
    reported = {
        order: {
            size // STRIDES[level]: best_sums[row, level]
            for level in range(_NUM_HIDDEN_LEVELS, len(STRIDES))
            if has_level[row, level]
        }
        for row, (order, size) in enumerate(sizes.items())
    }
    estimates = Estimates(values, errors, by_input, plan.num_points // num_subsets, finds, flags)
    return GridSums(estimates, diverges, reported)


def _sums_on_faces(problem: Problem, plan: GridPlan, finds: AllFinds, noise: jax.Array) -> list[FaceSums]:
    options, turns = plan.options, knots.turning_points(problem, plan.options.platform, noise)
    axes = {size: knots.choose(problem.faces, size, turns) for size in {each.size for each in plan.layouts}}
    return [
        face_sums.on_joint_grid(problem, options, layout, axes[layout.size], noise)
        if layout.is_joint
        else face_sums.on_separate_faces(problem, options, finds, layout, axes[layout.size], noise)
        for layout in plan.layouts
    ]


def _replicate_means(by_face: jax.Array, counts: np.ndarray, plan: GridPlan) -> jax.Array:
    """Rows for each term's `counts` faces, averaged into (term, replicate, column)."""
    if (counts == 1).all():
        return jnp.broadcast_to(by_face[:, None], (len(counts), 2, by_face.shape[1]))
    lengths = np.repeat(np.maximum(counts // plan.num_replicates, 1), plan.num_replicates)
    cell = np.repeat(np.arange(len(lengths)), lengths)
    # A term with one face repeats it in each replicate.
    uses = np.repeat(np.where(counts == 1, plan.num_replicates, 1), counts)
    rows = np.repeat(np.arange(counts.sum()), uses)
    totals = jax.ops.segment_sum(by_face[rows], cell, len(lengths), indices_are_sorted=True)
    return (totals / lengths[:, None].astype(totals.dtype)).reshape(len(counts), plan.num_replicates, -1)


def _diverges(sums: jax.Array, has_level: np.ndarray) -> jax.Array:
    """For each order's row of sums, whether each refinement adds more than the one before."""
    gains = jnp.diff(sums[:, -4:], axis=1)
    # Gains double or more when the variation is infinite, and halve when it is finite.
    grows = (gains[:, 1:] > 1.4 * gains[:, :-1]) & (gains[:, :-1] > 0)
    # With three levels there is one such comparison, and with fewer none.
    keeps_growing = grows[:, 1] & (grows[:, 0] | ~has_level[:, -4]) & has_level[:, -3]
    return keeps_growing & (gains[:, -1] > 0.02 * sums[:, -1])


def _last_gains(own: jax.Array, best: jax.Array) -> jax.Array:
    """What the last visible refinement added. A sum that falls below an earlier one is lost in rounding."""
    levels = np.arange(own.shape[1], dtype=np.int32)[None]
    last = jnp.where(own >= 0.9 * best, levels, 0).max(axis=1, keepdims=True)
    return jnp.where(levels == last, jnp.diff(jnp.pad(best, ((0, 0), (1, 0))), axis=1), 0).sum(axis=1)
