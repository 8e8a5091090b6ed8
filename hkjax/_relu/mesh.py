"""A tiling of the unit square by convex faces that meet edge to edge."""

import dataclasses

import numpy as np

from hkjax._stored import stored

OUTSIDE = -1


@stored
@dataclasses.dataclass(frozen=True)
class Mesh:
    """Convex faces on the unit square. Edge i runs from `tail[i]` to `head[i]`, between two faces."""

    points: np.ndarray  # (vertices, 2)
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
        cross_product = a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]
        return face, corners, cross_product / 2

    def areas(self) -> np.ndarray:
        """The area of each face."""
        face, _, area = self.triangles()
        return np.bincount(face, area)
