"""Cutting the unit square along the kinks of a net, one unit at a time.

Neighbouring faces share their vertices and edges, and a unit's sign is decided once per vertex.
So the faces always tile the square and meet edge to edge, whatever rounding does. That is what
lets the variation add the jump across each edge once, even where several units kink along it.

Tables of values here have a row for each unit and a column for each vertex.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._errors import TooLargeError
from hkjax._relu.mesh import OUTSIDE, Mesh
from hkjax._relu.net import Stage
from hkjax._types import Array

# A pre-activation this small, relative to the terms that add up to it, counts as zero.
_RELATIVE_ZERO = 1e-12
# Units evaluated together. It bounds the memory that a very wide layer takes before a refusal.
_BLOCK = 64


class _Crossings(NamedTuple):
    """New vertices, numbered from `first`, each a fraction of the way between two earlier ones."""

    first: int
    start: np.ndarray
    end: np.ndarray
    fraction: np.ndarray

    @property
    def stop(self) -> int:
        return self.first + len(self.start)

    def fill(self, values: np.ndarray) -> None:
        """Interpolating, unlike running the net again, keeps a vertex exactly on its kinks."""
        at_start = values[:, self.start]
        rise = values[:, self.end] - at_start
        values[:, self.first : self.stop] = at_start + self.fraction * rise


class _Cutter:
    """The edges of a mesh in the making. A cut changes few of them, so they are updated in place."""

    def __init__(self, max_faces: int) -> None:
        # The rows are tail, head, left and right, as in `Mesh`.
        self._table = np.array([[0, 1, 2, 3], [1, 2, 3, 0], [0] * 4, [OUTSIDE] * 4])
        self._max_faces = max_faces
        self.num_edges = 4
        self.num_vertices = 4
        self.num_faces = 1

    @property
    def edges(self) -> np.ndarray:
        return self._table[:, : self.num_edges]

    def cut(self, values: np.ndarray, tolerance: float) -> _Crossings:
        """Cut along the zeros of a function that is affine on each face, given at the vertices."""
        while True:
            signs = (values > tolerance).astype(np.int8) - (values < -tolerance)
            tail_signs, head_signs = signs.take(self.edges[0]), signs.take(self.edges[1])
            touching = np.flatnonzero(tail_signs != head_signs)
            face, tail, _ = self._sides(touching)
            # A walk round a face leaves each of its positive parts once.
            positive_parts = np.bincount(face[signs[tail] > 0])
            if positive_parts.max(initial=0) <= 1:
                break
            # Rounding right at the tolerance gave a face two positive parts, which no line explains.
            tolerance *= 2
        num_old = self.num_edges
        crossings = self._split_edges(touching, values, signs)
        # The new vertices lie on the cut.
        signs = np.append(signs, np.zeros(len(crossings.start), np.int8))
        new_edges = np.arange(num_old, self.num_edges)
        self._split_faces(np.append(touching, new_edges), signs)
        if self.num_faces > self._max_faces:
            raise TooLargeError(
                f"network has more than max_regions={self._max_faces:,} linear regions on this domain. "
                "Take a smaller box or a line through it, or raise max_regions."
            )
        return crossings

    def _sides(self, chosen: np.ndarray) -> np.ndarray:
        """The rows (face, tail, head) for the chosen edges, running anticlockwise round each face."""
        edges = self.edges[:, chosen]
        is_inner = edges[3] != OUTSIDE
        of_left_faces = edges[[2, 0, 1]]
        of_right_faces = edges[[3, 1, 0]][:, is_inner]  # an edge runs clockwise round its right face
        return np.concatenate([of_left_faces, of_right_faces], axis=1)

    def _split_edges(self, touching: np.ndarray, values: np.ndarray, signs: np.ndarray) -> _Crossings:
        """Put a new vertex on each edge whose ends have opposite signs."""
        # The ends of these edges differ in sign, so they are opposite unless one is zero.
        end_signs = signs[self.edges[:2, touching]]
        crossed = touching[end_signs.all(axis=0)]
        tail, head, left, right = self.edges[:, crossed]
        # Always from the negative end, so that opposite sides of the square round alike.
        start, end = np.where(signs[tail] < 0, (tail, head), (head, tail))
        fraction = values[start] / (values[start] - values[end])
        crossings = _Crossings(self.num_vertices, start, end, fraction)
        middle = np.arange(crossings.first, crossings.stop)
        # The old edge now ends at the new vertex, and a new edge goes on from there.
        self.edges[1, crossed] = middle
        self._append(middle, head, left, right)
        self.num_vertices = crossings.stop
        return crossings

    def _split_faces(self, touching: np.ndarray, signs: np.ndarray) -> None:
        """Give each face of both signs a new edge, and its positive part a new index."""
        sides = self._sides(touching)
        face, tail, _ = sides
        split = np.intersect1d(face[signs[tail] > 0], face[signs[tail] < 0])
        # The spare last entry is where OUTSIDE looks itself up.
        is_split = np.zeros(self.num_faces + 1, bool)
        is_split[split] = True
        for faces in self.edges[2:]:  # the left faces, then the right ones
            around = np.flatnonzero(is_split.take(faces))
            end_signs = signs[self.edges[:2, around]]
            positive = around[end_signs.sum(axis=0) > 0]
            faces[positive] = self.num_faces + np.searchsorted(split, faces[positive])
        sides = sides[:, is_split[face]]
        _, tail, head = sides[:, np.argsort(sides[0])]
        new_faces = self.num_faces + np.arange(len(split))
        # From where the walk leaves the positive part to where it enters, so that part is on the left.
        exits, entries = head[signs[tail] > 0], tail[signs[head] > 0]
        self._append(exits, entries, new_faces, split)
        self.num_faces += len(split)

    def _append(self, *rows: np.ndarray) -> None:
        stop = self.num_edges + len(rows[0])
        self._table = _with_room(self._table, stop)
        self._table[:, self.num_edges : stop] = rows
        self.num_edges = stop


def cut_square(stages: Sequence[Stage], max_faces: int) -> Mesh:
    """The faces of the unit square on which every unit of a net with two inputs keeps its sign."""
    cutter = _Cutter(max_faces)
    sizes = np.ones(2)  # the largest magnitude of each of a layer's inputs, or of their pre-activations
    points = inputs = np.array([[0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, 1.0]])
    last_kinked = max((depth for depth, stage in enumerate(stages) if stage.has_kink), default=-1)
    for depth, stage in enumerate(stages[: last_kinked + 1]):
        tolerances = _RELATIVE_ZERO * (sizes @ np.abs(stage.kernel) + np.abs(stage.bias))
        history = _cut_by_layer(cutter, inputs, stage, tolerances) if stage.has_kink else []
        points = _extend(points, history)
        if depth < last_kinked:
            at_old_vertices = stage.kernel.T @ inputs + stage.bias[:, None]
            values = _extend(at_old_vertices, history).T  # (vertices, units)
            values[np.abs(values) <= tolerances] = 0
            sizes = np.abs(values).max(axis=0)
            inputs = (values * stage.slopes_at(values)).T
    tail, head, left, right = cutter.edges.copy()
    return Mesh(points.T, tail, head, left, right, cutter.num_faces)


def _cut_by_layer(
    cutter: _Cutter, inputs: np.ndarray, stage: Stage, tolerances: np.ndarray
) -> list[_Crossings]:
    """Cut along each unit of a layer that changes sign, and return the new vertices cut by cut."""
    history: list[_Crossings] = []
    for first in range(0, len(tolerances), _BLOCK):
        block = slice(first, first + _BLOCK)
        at_old_vertices = stage.kernel[:, block].T @ inputs + stage.bias[block, None]
        pending = _extend(at_old_vertices, history)
        for tolerance in tolerances[block]:
            values = pending[0, : cutter.num_vertices]
            pending = pending[1:]
            if values.max() > tolerance and values.min() < -tolerance:
                history.append(cutter.cut(values, tolerance))
                pending = _with_room(pending, cutter.num_vertices)
                history[-1].fill(pending)
    return history


def _extend(at_old_vertices: Array, history: Sequence[_Crossings]) -> np.ndarray:
    """Carry values from the old vertices to the new."""
    values = np.asarray(at_old_vertices)
    if not history:
        return values
    values = _with_room(values, history[-1].stop)
    for crossings in history:
        crossings.fill(values)
    return values[:, : history[-1].stop]


def _with_room(table: np.ndarray, num_columns: int) -> np.ndarray:
    if num_columns <= table.shape[1]:
        return table
    # Growing by half keeps the copying linear in the final size.
    capacity = max(num_columns, table.shape[1] * 3 // 2)
    grown = np.empty((len(table), capacity), table.dtype)
    grown[:, : table.shape[1]] = table
    return grown
