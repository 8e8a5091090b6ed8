"""The variation of any function from below: sums of corner differences on nested grids."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._derivatives import engine
from hkjax._derivatives.graph import Graph
from hkjax._variation import devices, subsets
from hkjax._variation.noise import measure_noise
from hkjax._variation.problem import Problem, magnitude
from hkjax._variation.result import Doubt
from hkjax._variation.subsets import Group
from hkjax._variation.terms import Plan, Terms, mean_and_variance, unit_for

MAX_FACE_VALUES = 2**26
_NUM_DRAWN = 256  # faces of an order whose subsets are too many to list
_PROFILE_POINTS = 2**12
_STRIDES = (32, 16, 8, 4, 2, 1)
_FALLBACK_STRIDES = (2048, 256)  # not reported; they count where rounding hides all the finer cells


class _OrderSums(NamedTuple):
    values: jax.Array  # (term,)
    variances: jax.Array  # (term,), in the square of `_unit`
    by_input: Any
    by_size: dict[int, jax.Array]
    gain: jax.Array  # of the last refinement that rounding did not hide


def num_faces(group: Group, is_anchored: bool, num_replicates: int) -> int:
    """How many faces get a grid. Unanchored faces lie at random, so each subset has several."""
    return len(group.listed) * (1 if is_anchored else num_replicates) or _NUM_DRAWN


def default_size(graph: Graph, order: int, faces: int) -> int:
    """The most cells per axis, a power of two, that about a second of work allows."""
    budget = min(max(2**30 // graph.size, 2**16), 2**24 // math.prod(graph.output.shape))
    size = 8 if order <= 3 else 1
    while size < _PROFILE_POINTS and max(faces, 4) * (2 * size + 1) ** order <= budget:
        size *= 2
    return size


def estimate(problem: Problem, plan: Plan) -> Terms:
    """Every term's largest grid sum, and whether the sums settle or diverge."""
    noise, spread = measure_noise(problem)
    is_anchored = problem.faces.anchor is not None
    counts = [num_faces(group, is_anchored, plan.num_replicates) for group in plan.groups]
    sizes = [
        plan.grid_size or default_size(problem.program.graph, group.order, count)
        for group, count in zip(plan.groups, counts, strict=True)
    ]
    turns = _turning_points(problem, plan, noise) if problem.faces.dim <= engine.MAX_ORDER else None
    sums = [
        _order_sums(problem, plan, group, _knots(problem, size, turns), noise)
        for group, size in zip(plan.groups, sizes, strict=True)
    ]
    values = jnp.concatenate([part.values for part in sums])
    diverges = jnp.stack([_diverges(jnp.stack(list(part.by_size.values()))) for part in sums]).any()
    is_settled = ~diverges & (sum(part.gain for part in sums) <= (plan.rtol or 0.05) * values.sum())
    points = sum(
        n * (size + 1) ** group.order for n, size, group in zip(counts, sizes, plan.groups, strict=True)
    )
    return Terms(
        values,
        jnp.concatenate([part.variances for part in sums]),
        _unit(noise, plan.norm),
        sum(part.by_input for part in sums),
        num_samples=points // sum(len(group.listed) or _NUM_DRAWN for group in plan.groups),
        doubts={
            Doubt.UNSETTLED: ~is_settled,
            Doubt.NOISY: (spread.sum() > 0) & (50 * noise.sum() > spread.sum()),
        },
        diverges=diverges,
        grid_sums={group.order: part.by_size for group, part in zip(plan.groups, sums, strict=True)},
    )


def _unit(noise: jax.Array, norm: str) -> jax.Array:
    """About the size of f, or of its square for the L2 norm."""
    return unit_for(magnitude(noise / jnp.finfo(noise.dtype).eps, norm))


def _diverges(sums: jax.Array) -> jax.Array:
    """Whether each refinement adds more than the one before."""
    if len(sums) < 3:
        return jnp.asarray(False)
    gains = jnp.diff(lax.stop_gradient(sums))[-3:]
    # Gains double or more when the variation is infinite, and halve when it is finite.
    return (gains[1:] > 1.4 * gains[:-1]).all() & (gains[0] > 0) & (gains[-1] > 0.02 * sums[-1])


def _last_gain(sums: jax.Array, best: jax.Array) -> jax.Array:
    """What the last visible refinement added. A sum that falls below an earlier one is lost in rounding."""
    levels = np.arange(len(sums), dtype=np.int32)
    last = jnp.where(sums >= 0.9 * best, levels, 0).max()
    return lax.stop_gradient(jnp.diff(best, prepend=jnp.zeros(1, best.dtype)))[last]


def _turning_points(problem: Problem, plan: Plan, noise: jax.Array) -> jax.Array:
    """How sharply f turns round at each of many points along each axis, through the box's middle."""
    faces, count = problem.faces, _PROFILE_POINTS + 1

    def along_axes(index: jax.Array) -> jax.Array:
        unit = (index % count).astype(faces.dtype) / _PROFILE_POINTS
        return problem.values(faces.on_face((index // count)[:, None], unit[:, None], faces.place(0.5)))

    most = engine.points_per_chunk(problem.program.graph, 0, plan.platform)
    values = devices.map_in_chunks(
        along_axes, faces.dim * count, devices.chunk_size(faces.dim * count, most, None)
    )
    slopes = jnp.diff(lax.stop_gradient(values).reshape(faces.dim, count, -1), axis=1)
    before, after = slopes[:, :-1], slopes[:, 1:]
    sharpness = jnp.where(jnp.sign(before) * jnp.sign(after) <= 0, jnp.abs(after - before), 0)
    return jnp.pad(jnp.where(sharpness > 16 * noise, sharpness, 0).sum(axis=-1), ((0, 0), (1, 1)))


def _knots(problem: Problem, size: int, turns: jax.Array | None) -> jax.Array:
    """Each axis's knots: evenly spaced, but moved onto a nearby peak, which a grid would else cut off."""
    even = np.linspace(0, 1, size + 1, dtype=problem.faces.dtype)
    if turns is None or size == 1 or 2 * size > _PROFILE_POINTS:
        return jnp.broadcast_to(even, (problem.faces.dim, size + 1))
    window = _PROFILE_POINTS // size
    candidates = np.arange(1, size)[:, None] * _PROFILE_POINTS // size + np.arange(window) - window // 2
    sharpness = turns[:, candidates]
    moved = (candidates[:, 0] + sharpness.argmax(axis=-1)).astype(even.dtype) / _PROFILE_POINTS
    inner = jnp.where(sharpness.max(axis=-1) > 0, moved, even[1:-1])
    return jnp.pad(inner, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))


def _order_sums(problem: Problem, plan: Plan, group: Group, knots: jax.Array, noise: jax.Array) -> _OrderSums:
    faces, order, size = problem.faces, group.order, knots.shape[1] - 1
    count = num_faces(group, faces.anchor is not None, plan.num_replicates)
    strides = [stride for stride in _FALLBACK_STRIDES + _STRIDES if size % stride == 0]
    seed = _sequences.seeds(problem.key, np.arange(count), order)
    fractions = _sequences.words("uniform", seed, jnp.zeros(count, int), order + faces.dim, 1)
    if group.listed:
        chosen = jnp.asarray(np.repeat(group.table(faces.dim, order), count // len(group.listed), axis=0))
    else:
        chosen = subsets.draw(fractions[:, :order], faces.dim)

    def on_faces(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        background = faces.anchor
        if background is None:
            background = faces.place(_sequences.to_unit(fractions[index, order:], faces.dtype))
        axes = knots[chosen[index]]
        values = _face_values(problem, plan, chosen[index], axes, background)
        levels = [_grid_sum(values, axes, stride, noise, plan.norm) for stride in strides]
        return jnp.stack([total for total, _ in levels], axis=1), levels[-1][1]

    face_values = (size + 1) ** order * math.prod(problem.program.graph.output.shape)
    sums, rounding = devices.map_in_chunks(
        on_faces, count, devices.chunk_size(count, 2**22 // face_values, None)
    )
    scale = 1.0 if group.listed else float(math.comb(faces.dim, order))
    # Every level is a lower bound, and a coarse one can be larger where rounding hides the fine cells.
    own, sums = (scale * problem.weigh(each.T, chosen) for each in (sums, lax.cummax(sums, axis=1)))
    rounding = scale * problem.weigh(rounding, chosen).reshape(len(group.term_orders), -1)
    unit = _unit(noise, plan.norm)
    values, sampling = mean_and_variance(sums[-1].reshape(rounding.shape), unit)
    is_random = faces.anchor is None or not group.listed
    variances = jnp.square(rounding.mean(axis=1) / unit) + (sampling if is_random else 0)
    by_input = (
        0 if group.listed else jnp.zeros(faces.dim, sums.dtype).at[chosen].add(sums[-1, :, None] / count)
    )
    totals = sums.sum(axis=1) / rounding.shape[1]
    by_size = {size // stride: totals[i] for i, stride in enumerate(strides) if stride in _STRIDES}
    gain = _last_gain(own.sum(axis=1) / rounding.shape[1], totals)
    return _OrderSums(values, variances, by_input, by_size, gain)


def _face_values(
    problem: Problem, plan: Plan, chosen: jax.Array, axes: jax.Array, background: Any
) -> jax.Array:
    """f on each face's grid, shaped (face, output, knot, ..., knot)."""
    count, order, num_knots = axes.shape

    def at(shared: Any, index: jax.Array) -> jax.Array:
        problem, chosen, axes, background = shared
        face = index // num_knots**order
        knot = index[:, None] // (num_knots ** np.arange(order, dtype=np.int32)[::-1]) % num_knots
        unit = axes[face[:, None], np.arange(order, dtype=np.int32), knot]
        points = problem.faces.on_face(
            chosen[face], unit, background[face] if background.ndim > 1 else background
        )
        return problem.values(lax.optimization_barrier(points))

    index = jnp.arange(count * num_knots**order, dtype=np.int32)
    most = engine.points_per_chunk(problem.program.graph, 0, plan.platform)
    values = devices.map_rows(at, (problem, chosen, axes, background), index, most, plan.mesh)
    return jnp.moveaxis(values.reshape(count, *[num_knots] * order, -1), -1, 1)


def _grid_sum(values: jax.Array, axes: jax.Array, stride: int, noise: jax.Array, norm: str) -> Any:
    """Each face's sum over the cells of every `stride`-th knot, and that sum's rounding error."""
    order = axes.shape[1]
    cells = lax.slice(values, (0,) * values.ndim, values.shape, (1, 1) + (stride,) * order)
    volume: Any = 1.0
    for j in range(order):
        cells = jnp.diff(cells, axis=2 + j)
        if j % 3 == 2:  # fusing all the differences would read 2^order corners for each cell
            cells = lax.optimization_barrier(cells)
        widths = jnp.diff(axes[:, j, ::stride]).astype(cells.dtype)
        volume = volume * jnp.expand_dims(widths, [1 + i for i in range(order + 1) if i != j + 1])
    # Differences that rounding could explain are left out: they would add up and look like divergence.
    cell_noise = noise.reshape(-1, *[1] * order).astype(cells.dtype) * 2 ** (order / 2)
    is_noise = jnp.abs(cells) <= 5 * cell_noise
    terms = jnp.where(is_noise, 0, magnitude(cells, norm))
    errors = jnp.where(is_noise, 0, cell_noise)
    if norm == "l2":
        terms, errors = terms / volume, 2 * errors * jnp.abs(cells) / volume
    others = tuple(range(1, cells.ndim))
    return terms.sum(others), jnp.sqrt(jnp.square(lax.stop_gradient(errors)).sum(others))
