"""Compiled enclosures of one function on batches of cells, which are given in unit-cube coordinates."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _cost
from hkjax._budget import Budget
from hkjax._devices import in_float64
from hkjax._enclosures.forms import Facts, Forms
from hkjax._jaxpr import affine
from hkjax._jaxpr.affine import EPS, Affine
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Step
from hkjax._jaxpr.interpreter import Program, interpret
from hkjax._promotion import standard_promotion
from hkjax._types import Array

_VALUES_AT_ONCE, _MOST_CELLS, _MOST_POINTS = 2**17, 2**9, 2**12  # in a batch
_OVERHEAD = 16  # operations, to make a point and to use its value
_FOR_A_CELL, _FOR_A_POINT = 3, 3  # evaluations; a cell takes one more for each input
_CALL = 2**17  # operations, to start a batch and read its results


class Enclosed(NamedTuple):
    """For each cell and output: the values are `center`, a linear part up to `spread`, and `radius` more.

    The linear part has mean zero, and reaches ±`spread` at two corners. An unknown radius is infinite.
    """

    center: np.ndarray
    spread: np.ndarray
    radius: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        return self.spread + self.radius

    @property
    def is_finite(self) -> np.ndarray:
        """For each cell."""
        return np.isfinite(self.radius).all(axis=1)


class _OnBox(NamedTuple):
    program: Program
    lower: np.ndarray
    width: np.ndarray
    rounding: np.ndarray  # of each coordinate, relatively


class Enclosure:
    """A program in float64 on a box. Its work is charged to `budget`."""

    def __init__(
        self, program: Program, lower: np.ndarray, upper: np.ndarray, is_smooth: bool, budget: Budget
    ) -> None:
        self.program, self.graph, self.lower, self.width = program, program.graph, lower, upper - lower
        self.upper = upper
        self.facts = Facts(bool((lower >= 0).all()), is_smooth)
        self.dim, self.num_outputs = len(lower), program.graph.output.size
        # This also covers a few roundings of the unit-cube coordinates.
        rounding = np.where(self.width > 0, 4 * EPS, 0)
        with in_float64():
            self._on_box = jax.device_put(_OnBox(program, self.lower, self.width, rounding))
        self._footprint = footprint(program.graph)
        self.budget = budget

    def with_program(self, program: Program) -> "Enclosure":
        """One of this function's derivatives, on the same box and budget."""
        # A custom rule may vouch for code whose maxima do not cancel, and a derivative opens that code.
        is_smooth = self.facts.is_smooth and not any(step.is_call for step in self.graph.main.all_steps())
        return Enclosure(program, self.lower, self.upper, is_smooth, self.budget)

    def cost(self, count: float, has_width: bool = True) -> float:
        """The operations for so many cells, or points. Batches have one size, to compile once."""
        each = (self._footprint.work + _OVERHEAD) * (_FOR_A_CELL + self.dim if has_width else _FOR_A_POINT)
        size = self._batch_size(has_width)
        return max(count / size, 1) * (size * each + _CALL)

    def _batch_size(self, has_width: bool) -> int:
        copies, most = (self.dim + 2, _MOST_CELLS) if has_width else (2, _MOST_POINTS)
        return min(_cost.power_of_two_below(_VALUES_AT_ONCE // (self._footprint.width * copies)), most)

    def on_cells(self, centers: np.ndarray, halves: np.ndarray, is_disc: bool = False) -> Enclosed:
        """On real cells of these half-widths, or on complex polydiscs of these radii."""
        return self._in_batches(self._on_box, centers, np.broadcast_to(halves, centers.shape), is_disc)

    def between(self, lows: np.ndarray, highs: np.ndarray) -> Enclosed:
        """On cells with these corners, in the box's own coordinates. A side without width is exact."""
        halves = np.where(lows < highs, (highs - lows) / 2 + 2 * EPS * (np.abs(lows) + np.abs(highs)), 0)
        zeros = np.zeros(self.dim)
        with in_float64():
            as_given = _OnBox(self._on_box.program, *jax.device_put((zeros, zeros + 1, zeros)))
        return self._in_batches(as_given, lows + (highs - lows) / 2, halves, False)

    def at_points(self, points: np.ndarray) -> Enclosed:
        """The values, with their rounding as the radius."""
        return self._in_batches(self._on_box, points, None, False)

    def culprit(self, center: np.ndarray, half: np.ndarray, is_disc: bool) -> Step | None:
        """The step at which a cell's enclosure stops being finite."""
        with in_float64():
            is_lost = jax.device_get(_lost_slots(self._on_box, center, half, self.facts, is_disc))
        step, slots = None, self.graph.main.outputs
        while lost := [slot for slot in slots if is_lost.get(slot)]:
            step = self.graph.producers[lost[0]]
            slots = step.bodies[0].outputs + step.inputs if step.is_call else step.inputs
        return step

    def _in_batches(
        self, on_box: _OnBox, centers: np.ndarray, halves: np.ndarray | None, is_disc: bool
    ) -> Enclosed:
        size = self._batch_size(halves is not None)
        parts = []
        with in_float64():
            for start in range(0, len(centers), size):
                rows = slice(start, start + size)
                batch = _filled(centers[rows], size), None if halves is None else _filled(halves[rows], size)
                parts.append(_enclose(on_box, *batch, self.facts, is_disc))
        self.budget.spend(len(parts) * self.cost(size, halves is not None))
        return Enclosed(*np.concatenate([np.asarray(part) for part in parts], axis=1)[:, : len(centers)])


def _filled(rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) == size else np.concatenate([rows, np.zeros((size - len(rows), rows.shape[1]))])


def _run(
    on_box: _OnBox, facts: Facts, is_disc: bool, center: Array, half: Array | None
) -> tuple[Affine, Forms]:
    program, lower, width, rounding = on_box
    shape = program.graph.input.shape
    slopes = jnp.zeros((0, len(width))) if half is None else jnp.diag(width * half)
    size = jnp.abs(lower) + width * (jnp.abs(center) + (0 if half is None else half))
    radius = rounding * size
    x = Affine(
        (lower + width * center).reshape(shape), slopes.reshape(len(slopes), *shape), radius.reshape(shape)
    )
    domain = Forms(program.graph, facts, len(slopes), is_disc)
    return affine.lift(interpret(program, domain, x)[0], len(slopes)), domain


@functools.partial(jit_by_graph, static_argnums=(3, 4))
@standard_promotion()
def _enclose(on_box: _OnBox, centers: Array, halves: Array | None, facts: Facts, is_disc: bool) -> jax.Array:
    def on_cell(center: Array, half: Array | None) -> jax.Array:
        result, _ = _run(on_box, facts, is_disc, center, half)
        # The spread is rounded up, and callers add the three, so the radius allows for both.
        radius = result.radius + (len(result.slopes) + 4) * EPS * result.size
        parts = [jnp.where(result.is_finite, each, 0) for each in (result.center, result.spread)]
        return jnp.stack([*parts, jnp.where(result.is_finite, radius, jnp.inf)]).reshape(3, -1)

    return jax.vmap(on_cell, out_axes=1)(centers, halves)


@functools.partial(jit_by_graph, static_argnums=(3, 4))
@standard_promotion()
def _lost_slots(
    on_box: _OnBox, center: Array, half: Array, facts: Facts, is_disc: bool
) -> dict[int, jax.Array]:
    _, domain = _run(on_box, facts, is_disc, center, half)
    return {slot: ~x.is_finite.all() for slot, x in domain.results.items() if isinstance(x, Affine)}
