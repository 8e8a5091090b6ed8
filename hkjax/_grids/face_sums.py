"""Sums of corner differences on the grids of a layout, at several levels of refinement."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _devices, _sequences
from hkjax._arrays import take_rows
from hkjax._derivatives.partials import points_per_chunk
from hkjax._differences import cell_sums, sides_of_cells
from hkjax._grids.layouts import Layout
from hkjax._jaxpr.rounding import rounding_errors
from hkjax._roots import root_sum_of_squares
from hkjax._terms.draws import DRAWN, resolve_draws
from hkjax._terms.plan import Options
from hkjax._terms.problem import Problem, values_at
from hkjax._terms.reductions import magnitude, members_of
from hkjax._terms.search import AllFinds, table_of
from hkjax._types import Array, Norm

# Each level takes every so-manyth knot.
STRIDES = (2048, 256, 32, 16, 8, 4, 2, 1)
_VALUES_AT_ONCE = 2**22
# In typical rounding errors: what may explain one of very many cells, and what is taken off one sum.
_IN_A_CELL, _IN_A_SUM = 5, 3
_ORDINARY = 4  # the rounding of a function that does not cancel, in eps times its largest value


class FaceSums(NamedTuple):
    """A row for each face of each term in turn, weighted so that it estimates its term."""

    by_level: jax.Array  # (face, level); 0 where the grid has no such level
    rounding: jax.Array  # (face,)
    worst_noise: jax.Array  # (output,): the largest rounding error of a value
    drawn_by_input: jax.Array | int = 0  # (dim,), over all the faces


def on_separate_faces(
    problem: Problem, options: Options, finds: AllFinds, layout: Layout, knots: jax.Array, noise: jax.Array
) -> FaceSums:
    """The sums for one order, with a grid on each face. `knots` has a row for each coordinate."""
    faces, counts, norm = problem.faces, layout.faces_per_term, problem.reduction.norm
    table = jnp.asarray(table_of(layout.subsets, finds))
    given = chosen = take_rows(table, np.repeat(np.arange(len(counts)), counts))
    weights = jnp.ones(len(given), problem.sum_dtype)
    backgrounds, fractions = _draw_faces(problem, options, layout, counts)
    if layout.subsets.drawn:
        chosen, weights = resolve_draws(given, fractions, faces.dim, table)

    def on_faces(index: jax.Array) -> tuple[jax.Array, Array, jax.Array]:
        own = take_rows(chosen, index)
        axes = knots.at[own].get(mode="clip", wrap_negative_indices=False)
        values, errors = _face_values(problem, options, own, axes, _rows_or_only(backgrounds, index))
        floored = jnp.maximum(errors, noise.reshape(1, -1, *[1] * axes.shape[1]))
        levels = [_grid_sum(values, errors, floored, axes, stride, norm) for stride in _strides(layout)]
        sums = _on_all_levels(jnp.stack([total for total, _ in levels], axis=1), layout)
        return sums, levels[-1][1], floored.max(axis=range(2, errors.ndim))

    sums, rounding, worst = _devices.map_in_chunks(on_faces, len(given), _grids_at_once(problem, layout))
    weights = problem.reduction.weigh(weights.astype(problem.sum_dtype), *members_of(chosen, faces.dim))
    sums, rounding = sums.astype(weights.dtype), rounding.astype(weights.dtype)
    found = FaceSums(weights[:, None] * sums, weights * rounding, worst.max(axis=0))
    if not layout.subsets.drawn:
        return found
    shares = jnp.where(given == DRAWN, found.by_level.max(axis=1, keepdims=True) / int(counts[-1]), 0)
    return found._replace(
        drawn_by_input=jnp.asarray(problem.zeros(faces.dim)).at[chosen].add(shares, mode="drop")
    )


def on_joint_grid(
    problem: Problem, options: Options, layout: Layout, knots: jax.Array, noise: jax.Array
) -> FaceSums:
    """The sums for many orders from one grid over the box, whose axes have the background as a further knot.

    Along each axis, slot 0 keeps the value at the background and the other slots become differences. An
    entry is then a corner difference of the subset on whose axes it is not in slot 0.
    """
    faces, listed, num_slots = problem.faces, layout.subsets.listed, layout.size + 2
    backgrounds, _ = _draw_faces(problem, options, layout, layout.faces_per_term[:1])
    powers = num_slots ** np.arange(faces.dim, dtype=np.int32)[::-1]
    positions = np.array([powers[list(subset)].sum() for subset in listed])
    entry = jnp.arange(layout.points_per_grid, dtype=np.int32)
    orders = (_digits(entry, num_slots, faces.dim) > 0).sum(axis=1).astype(problem.sum_dtype)

    def at(shared: tuple[Problem, jax.Array], entry: jax.Array) -> tuple[Array, Array]:
        problem, slots = shared
        rows = _digits(entry, num_slots, faces.dim) * faces.dim + np.arange(faces.dim, dtype=np.int32)[None]
        return _with_rounding(problem, take_rows(slots.ravel(), rows))

    def on_grid(background: jax.Array) -> tuple[jax.Array, jax.Array]:
        slots = jnp.concatenate([background[None], faces.place(knots.T)])
        most = points_per_chunk(problem.program.graph, 0, options.platform)
        values, errors = _devices.map_rows(at, (problem, slots), entry, most, options.mesh)
        # Most cells of so coarse a grid touch any given knot.
        worst = jnp.maximum(noise, errors.max(axis=0))
        cell_noise = worst.astype(orders.dtype)[:, None] * 2 ** (orders[None] / 2)

        def on_level(difference: jax.Array) -> jax.Array:
            # Slot 1 collects the cells, each over its width in the L2 norm. Empty slots have no width.
            widths = jnp.matmul(knots.astype(orders.dtype), difference[1:, 1:].T, precision="highest")
            shares = 1 / jnp.where((widths > 0) & (problem.reduction.norm == "l2"), widths, 1)

            def by_term(tables: jax.Array, shares: jax.Array | int) -> jax.Array:
                collect = jnp.zeros((faces.dim, num_slots, num_slots), orders.dtype).at[:, 0, 0].set(1)
                collected = _along_each_axis(tables.sum(axis=0)[None], collect.at[:, 1, 1:].set(shares))
                return collected[0, positions]

            def sums_of(values: jax.Array) -> jax.Array:
                cells = _along_each_axis(values, jnp.stack([difference] * faces.dim))
                return by_term(_above_noise(cells, cell_noise, problem.reduction.norm), shares)

            sums, moves, alike = _with_moves(
                sums_of, values.T.astype(orders.dtype), errors.T.astype(orders.dtype)
            )
            return jnp.stack([sums, by_term(jnp.square(moves), 1), by_term(alike, 1)])

        differences = np.stack([_difference_matrix(layout.size, stride) for stride in _strides(layout)])
        return lax.map(on_level, differences.astype(orders.dtype)), worst

    found, worst = lax.map(jax.checkpoint(on_grid, prevent_cse=False), backgrounds)  # (face, level, 3, term)
    found = found.transpose(2, 3, 0, 1).reshape(3, -1, found.shape[1])
    chosen = jnp.repeat(listed.table(faces.dim), len(backgrounds), axis=0)
    weights = problem.reduction.weigh(jnp.ones(len(chosen), found.dtype), *members_of(chosen, faces.dim))
    rounding = jnp.sqrt(lax.stop_gradient(found[1]))
    sums = _on_all_levels(_less_rounding(found[0], rounding + found[2] / _IN_A_SUM), layout)
    return FaceSums(weights[:, None] * sums, weights * rounding[:, -1], worst.max(axis=0))


def _difference_matrix(size: int, stride: int) -> np.ndarray:
    """From the background and the knots, to the background and the steps between every `stride`-th knot."""
    identity = np.eye(size + 2)
    rows = np.concatenate([identity[:1], cell_sums(identity[1:], [0], stride)])
    return np.pad(rows, ((0, size + 2 - len(rows)), (0, 0)))


def _along_each_axis(tables: jax.Array, matrices: jax.Array) -> jax.Array:
    """Apply a square matrix along each axis of the flattened tables, which are the rows."""

    def apply(tables: jax.Array, matrix: jax.Array) -> tuple[jax.Array, None]:
        # The axis moves to the end, so that all of them take their turn and end up in order.
        leading = tables.reshape(len(tables), len(matrix), -1)
        return jnp.einsum("ij,tjr->tri", matrix, leading, precision="highest").reshape(tables.shape), None

    return lax.scan(apply, tables, matrices)[0]


def _strides(layout: Layout) -> list[int]:
    return [stride for stride in STRIDES if layout.size % stride == 0]


def _on_all_levels(sums: jax.Array, layout: Layout) -> jax.Array:
    """The levels that a grid has are the finest ones, since each stride divides those before it."""
    return jnp.pad(sums, ((0, 0), (len(STRIDES) - len(_strides(layout)), 0)))


def _grids_at_once(problem: Problem, layout: Layout) -> int:
    most = _VALUES_AT_ONCE // (layout.points_per_grid * problem.program.graph.output.size)
    return _devices.chunk_size(layout.num_grids, most, None)


def _rows_or_only(array: Array, index: jax.Array) -> Array:
    return take_rows(array, index) if len(array) > 1 else array


def _digits(numbers: jax.Array, base: int, count: int) -> jax.Array:
    """The last digits of each number, shaped (number, digit)."""
    return lax.rem(
        lax.div(numbers[:, None], base ** np.arange(count, dtype=np.int32)[None, ::-1]), np.int32(base)
    )


def _draw_faces(
    problem: Problem, options: Options, layout: Layout, counts: np.ndarray
) -> tuple[Array, Array]:
    """For terms with so many faces each: the backgrounds, or one for all, and fractions for subsets."""
    faces, order = problem.faces, layout.subsets.top
    lengths = np.repeat(np.maximum(counts // layout.num_replicates, 1), counts)
    place = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    # Each replicate of each term has a sequence of its own.
    stream = np.repeat(np.arange(len(counts)), counts) * layout.num_replicates + place // lengths
    seed, index = _sequences.seeds(problem.key, stream, order), jnp.asarray(place % lengths)
    num_drawn = order if layout.subsets.drawn else 0
    if not layout.faces_per_replicate:
        fractions = _sequences.words(options.sampler, seed, index, order, int(lengths.max()))
        return jnp.asarray(faces.lower if faces.anchor is None else faces.anchor)[None], fractions
    fractions = _sequences.words(options.sampler, seed, index, num_drawn + faces.dim, int(lengths.max()))
    unit = _sequences.to_unit(fractions[:, num_drawn:], faces.dtype)
    return faces.place_inside(unit), fractions[:, :num_drawn]


def _with_rounding(problem: Problem, points: jax.Array) -> tuple[Array, Array]:
    """f's values, and their typical rounding errors."""
    points = lax.optimization_barrier(points)
    return values_at(problem.program, points), rounding_errors(problem.program, points)


def _face_values(
    problem: Problem,
    options: Options,
    chosen: jax.Array,
    axes: jax.Array,
    backgrounds: Array,
) -> tuple[jax.Array, jax.Array]:
    """f and its rounding on each face's grid, shaped (face, output, knot, ..., knot).

    One background may serve all the faces.
    """
    count, order, num_knots = axes.shape

    def at(shared: tuple[Problem, jax.Array, jax.Array, jax.Array], index: jax.Array) -> tuple[Array, Array]:
        problem, chosen, axes, backgrounds = shared
        # An index is a face's number, followed by one digit for each axis's knot.
        face = lax.div(index, np.int32(num_knots**order))
        first_knots = (face[:, None] * order + np.arange(order, dtype=np.int32)[None]) * num_knots
        unit = take_rows(axes.ravel(), first_knots + _digits(index, num_knots, order))
        points = problem.faces.on_face(take_rows(chosen, face), unit, _rows_or_only(backgrounds, face))
        return _with_rounding(problem, points)

    def by_face(by_point: jax.Array) -> jax.Array:
        return jnp.moveaxis(by_point.reshape(count, *[num_knots] * order, -1), -1, 1)

    index = jnp.arange(count * num_knots**order, dtype=np.int32)
    most = points_per_chunk(problem.program.graph, 0, options.platform)
    values, errors = _devices.map_rows(at, (problem, chosen, axes, backgrounds), index, most, options.mesh)
    return by_face(values), by_face(errors)


def _grid_sum(
    values: jax.Array, errors: jax.Array, noise: jax.Array, axes: jax.Array, stride: int, norm: Norm
) -> tuple[jax.Array, Array]:
    """Each face's sum over the cells of every `stride`-th knot, and that sum's rounding error.

    `errors` are those of the values, and `noise` also has what was measured throughout the box.
    """
    order, volume = axes.shape[1], jnp.ones((), values.dtype)
    for j in range(order):
        noise = _unfused(jnp.maximum(*sides_of_cells(noise, 2 + j, stride)), j)
        if norm == "l2":
            widths = cell_sums(axes[:, j], [1], stride).astype(values.dtype)
            volume = volume * jnp.expand_dims(widths, [1 + i for i in range(order + 1) if i != j + 1])

    def sums_of(cells: jax.Array) -> jax.Array:
        for j in range(order):
            cells = _unfused(cell_sums(cells, [2 + j], stride), j)
        terms = _above_noise(cells, noise * 2 ** (order / 2), norm) / volume
        return terms.sum(tuple(range(1, cells.ndim)))

    sums, moves, alike = _with_moves(sums_of, values, errors)
    rounding = root_sum_of_squares(moves.reshape(len(moves), -1))
    return _less_rounding(sums, rounding + alike.reshape(len(sums), -1).sum(axis=1) / _IN_A_SUM), rounding


def _unfused(table: jax.Array, axis: int) -> jax.Array:
    """Fusing all the axes' differences would read 2^order corners for each cell."""
    return lax.optimization_barrier(table) if axis % 3 == 2 else table


def _with_moves(
    sums_of: Callable[[jax.Array], jax.Array], values: jax.Array, errors: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The sums, how far each value's error moves its own, and the part of that which f's cancellation causes.

    Between cells of one sign an error cancels. Those from cancellation are alike at many knots, and add up.
    """
    sums, pull_back = jax.vjp(sums_of, values)
    weights = jnp.abs(pull_back(jnp.ones_like(sums))[0])
    ordinary = _ORDINARY * float(jnp.finfo(values.dtype).eps) * jnp.abs(values).max()
    moves, alike = (
        jnp.where(weights == 0, 0, weights * each) for each in (errors, jax.nn.relu(errors - ordinary))
    )
    return sums, *lax.stop_gradient((moves, alike))


def _less_rounding(sums: jax.Array, rounding: Array) -> jax.Array:
    """The sums without what the rounding of their cells, and of adding those up, may have put into them."""
    allowance = _IN_A_SUM * (rounding + float(jnp.finfo(sums.dtype).eps) * sums)
    return sums - lax.stop_gradient(jnp.where(jnp.isfinite(allowance), jnp.minimum(allowance, sums), 0))


def _above_noise(cells: jax.Array, noise: jax.Array, norm: Norm) -> jax.Array:
    """What each corner difference adds to the sum."""
    # Differences that rounding could explain are left out: they would add up and look like divergence.
    return jnp.where(jnp.abs(cells) <= _IN_A_CELL * noise, 0, magnitude(cells, norm))
