"""Cutting the unit square along the kinks of a net, one unit at a time.

Neighbouring faces share their vertices and edges, and a unit's sign is decided once per vertex.
So the faces always tile the square and meet edge to edge, whatever rounding does. That is what
lets the variation add the jump across each edge once, even where several units kink along it.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._relu.net import Stage

OUTSIDE = -1
# A pre-activation this small, relative to the terms that add up to it, counts as zero.
_RELATIVE_ZERO = 1e-12
# Units evaluated together. It bounds the memory that a very wide layer takes before a refusal.
_BLOCK = 64


@dataclasses.dataclass(frozen=True)
class Mesh:
    """Convex faces on the unit square. Edge i runs from `tail[i]` to `head[i]`, between two faces."""

    points: np.ndarray
    tail: np.ndarray
    head: np.ndarray
    left: np.ndarray
    right: np.ndarray  # OUTSIDE on the square's boundary
    num_faces: int

    def half_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (face, tail, head) of each side of each face, running anticlockwise round the face."""
        inner = self.right != OUTSIDE
        return (
            np.concatenate([self.left, self.right[inner]]),
            np.concatenate([self.tail, self.head[inner]]),
            np.concatenate([self.head, self.tail[inner]]),
        )

    def centres(self) -> np.ndarray:
        """The mean of each face's vertices, which lies inside it."""
        face, tail, _ = self.half_edges()
        sums = [np.bincount(face, coordinate) for coordinate in self.points[tail].T]
        return np.stack(sums, axis=1) / np.bincount(face)[:, None]

    def triangles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (face, corners, area) of the triangles that join each face's centre to its sides."""
        face, tail, head = self.half_edges()
        corners = np.stack([self.centres()[face], self.points[tail], self.points[head]], axis=1)
        a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        return face, corners, (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2

    def areas(self) -> np.ndarray:
        """The area of each face."""
        face, _, area = self.triangles()
        return np.bincount(face, area)


class _Crossings(NamedTuple):
    """New vertices, each a fraction of the way from one earlier vertex to another."""

    start: np.ndarray
    end: np.ndarray
    fraction: np.ndarray

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        first = values[self.start]
        return first + self.fraction[:, None] * (values[self.end] - first)


def cut_square(stages: Sequence[Stage], max_faces: int) -> Mesh:
    """The faces of the unit square on which every unit of a net with two inputs keeps its sign."""
    corners = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
    index = np.arange(4)
    mesh = Mesh(corners, index, (index + 1) % 4, np.zeros(4, int), np.full(4, OUTSIDE), 1)
    inputs, sizes = corners, np.ones(2)
    last_kinked = max((i for i, stage in enumerate(stages) if stage.has_kink), default=-1)
    for depth, stage in enumerate(stages[: last_kinked + 1]):
        tolerances = _RELATIVE_ZERO * (sizes @ np.abs(stage.kernel) + np.abs(stage.bias))
        history: list[_Crossings] = []
        if stage.has_kink:
            mesh, history = _cut_by_layer(mesh, inputs, stage, tolerances, max_faces)
        if depth < last_kinked:
            values = _extend(inputs @ stage.kernel + stage.bias, history)
            values[np.abs(values) <= tolerances] = 0
            sizes = np.abs(values).max(axis=0)
            inputs = values * stage.slopes_at(values)
    return mesh


def _cut_by_layer(
    mesh: Mesh, inputs: np.ndarray, stage: Stage, tolerances: np.ndarray, max_faces: int
) -> tuple[Mesh, list[_Crossings]]:
    history: list[_Crossings] = []
    for first in range(0, len(tolerances), _BLOCK):
        block = slice(first, first + _BLOCK)
        values = _extend(inputs @ stage.kernel[:, block] + stage.bias[block], history)
        for unit, tolerance in enumerate(tolerances[block]):
            column = np.ascontiguousarray(values[: len(mesh.points), unit])
            if column.max() <= tolerance or column.min() >= -tolerance:
                continue
            mesh, crossings = _cut(mesh, column, tolerance)
            if mesh.num_faces > max_faces:
                raise ValueError(
                    f"network has more than max_regions={max_faces:,} linear regions on this domain. "
                    "Take a smaller box or a line through it, or raise max_regions."
                )
            history.append(crossings)
            if len(mesh.points) > len(values):
                values = _with_rows(values, len(mesh.points) * 3 // 2)
            values[len(column) : len(mesh.points)] = crossings.interpolate(values)
    return mesh, history


def _with_rows(values: np.ndarray, count: int) -> np.ndarray:
    grown = np.empty((count, values.shape[1]))
    grown[: len(values)] = values
    return grown


def _extend(values: np.ndarray, history: Sequence[_Crossings]) -> np.ndarray:
    """Carry values from the old vertices to the new, which keeps a zero on its kink exactly."""
    count = len(values)
    values = _with_rows(values, count + sum(len(crossings.start) for crossings in history))
    for crossings in history:
        values[count : count + len(crossings.start)] = crossings.interpolate(values)
        count += len(crossings.start)
    return values


def _cut(mesh: Mesh, values: np.ndarray, tolerance: float) -> tuple[Mesh, _Crossings]:
    """Cut along the zeros of a function that is affine on each face, given at the vertices."""
    while True:
        signs = (values > tolerance).astype(np.int8) - (values < -tolerance)
        finer, crossings = _split_edges(mesh, values, signs)
        result = _split_faces(finer, np.concatenate([signs, np.zeros(len(crossings.start), np.int8)]))
        if result is not None:
            return result, crossings
        # Rounding right at the tolerance gave a face signs that no line explains.
        tolerance *= 2


def _split_edges(mesh: Mesh, values: np.ndarray, signs: np.ndarray) -> tuple[Mesh, _Crossings]:
    crossed = np.flatnonzero(signs[mesh.tail] * signs[mesh.head] < 0)
    tail, head = mesh.tail[crossed], mesh.head[crossed]
    # Always from the negative end, so that opposite sides of the square round alike.
    start, end = np.where(signs[tail] < 0, (tail, head), (head, tail))
    crossings = _Crossings(start, end, values[start] / (values[start] - values[end]))
    middle = len(mesh.points) + np.arange(len(crossed))
    heads = np.concatenate([mesh.head, head])
    heads[crossed] = middle
    finer = Mesh(
        np.concatenate([mesh.points, crossings.interpolate(mesh.points)]),
        np.concatenate([mesh.tail, middle]),
        heads,
        np.concatenate([mesh.left, mesh.left[crossed]]),
        np.concatenate([mesh.right, mesh.right[crossed]]),
        mesh.num_faces,
    )
    return finer, crossings


def _split_faces(mesh: Mesh, signs: np.ndarray) -> Mesh | None:
    """Give each face of both signs a new edge, and its positive part a new index.

    No edge joins opposite signs. The result is None if a face has two separate positive parts.
    """
    tail_sign, head_sign = signs[mesh.tail], signs[mesh.head]
    touching = np.flatnonzero(tail_sign != head_sign)
    inner = touching[mesh.right[touching] != OUTSIDE]
    face = np.concatenate([mesh.left[touching], mesh.right[inner]])
    tail = np.concatenate([mesh.tail[touching], mesh.head[inner]])
    head = np.concatenate([mesh.head[touching], mesh.tail[inner]])
    split = np.intersect1d(face[signs[tail] > 0], face[signs[tail] < 0])
    is_split = np.isin(face, split)
    leaving, entering = is_split & (signs[tail] > 0), is_split & (signs[head] > 0)
    if leaving.sum() != len(split):
        return None
    new_faces = mesh.num_faces + np.arange(len(split))
    # The spare last entry is where OUTSIDE looks itself up.
    renamed = np.append(np.arange(mesh.num_faces), OUTSIDE)
    renamed[split] = new_faces
    is_positive = tail_sign + head_sign > 0
    return Mesh(
        mesh.points,
        np.concatenate([mesh.tail, head[leaving][np.argsort(face[leaving])]]),
        np.concatenate([mesh.head, tail[entering][np.argsort(face[entering])]]),
        np.concatenate([np.where(is_positive, renamed[mesh.left], mesh.left), new_faces]),
        np.concatenate([np.where(is_positive, renamed[mesh.right], mesh.right), split]),
        mesh.num_faces + len(split),
    )
