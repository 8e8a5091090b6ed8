"""The Fourier transform of a function that is affine on each face of a mesh."""

import numpy as np
from scipy import special

from hkjax._relu.mesh import OUTSIDE, Mesh

# The closed form divides by |k|², and cancels below this |k|. There the wave is a polynomial to
# float64 accuracy, of a degree that the Gauss rule integrates exactly.
_LOW_FREQUENCY = 0.5
_GAUSS_NODES = 7
_CHUNK_ENTRIES = 2**20


def transform_on_square(mesh: Mesh, values: np.ndarray, gradients: np.ndarray, k: np.ndarray) -> np.ndarray:
    """∫ f exp(−i k·x) over the unit square, shaped (frequencies, outputs).

    Args:
        mesh: the faces.
        values: f at the vertices, shaped (vertices, outputs).
        gradients: its gradient on the faces, shaped (faces, 2, outputs).
        k: the frequencies, shaped (frequencies, 2).
    """
    result = np.empty((len(k), values.shape[1]), complex)
    is_low = np.linalg.norm(k, axis=1) < _LOW_FREQUENCY
    if is_low.any():
        result[is_low] = _by_gauss_rule(mesh, values, gradients, k[is_low])
    high = np.flatnonzero(~is_low)
    chunk = max(1, _CHUNK_ENTRIES // len(mesh.tail))
    for first in range(0, len(high), chunk):
        rows = high[first : first + chunk]
        result[rows] = _by_edges(mesh, values, gradients, k[rows])
    return result


def _by_edges(mesh: Mesh, values: np.ndarray, gradients: np.ndarray, k: np.ndarray) -> np.ndarray:
    """The divergence theorem twice: gradient jumps along the edges, and f along the boundary."""
    tail, head = mesh.points[mesh.tail], mesh.points[mesh.head]
    step = head - tail
    half_angle = k @ step.T / 2
    squared_norm = np.sum(k**2, axis=1, keepdims=True)
    flux = k @ np.stack([step[:, 1], -step[:, 0]]) * np.exp(-0.5j * (k @ (tail + head).T)) / squared_norm
    mean_wave = flux * np.sinc(half_angle / np.pi)

    outer = mesh.right == OUTSIDE
    jumps = gradients[mesh.left] - np.where(outer[:, None, None], 0, gradients[mesh.right])
    kinks = np.einsum("kj,kjo->ko", k / squared_norm, np.tensordot(mean_wave, jumps, axes=1))

    first, last, angle = values[mesh.tail[outer]], values[mesh.head[outer]], half_angle[:, outer]
    tilt = flux[:, outer] * np.sign(angle) * special.spherical_jn(1, np.abs(angle))
    return kinks + 0.5j * mean_wave[:, outer] @ (first + last) + 0.5 * tilt @ (last - first)


def _by_gauss_rule(mesh: Mesh, values: np.ndarray, gradients: np.ndarray, k: np.ndarray) -> np.ndarray:
    face, corners, area = mesh.triangles()
    _, tail, _ = mesh.half_edges()
    outward, sideways = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    nodes, weights = special.roots_sh_legendre(_GAUSS_NODES)
    result = np.zeros((len(k), values.shape[1]), complex)
    for radius, weight in zip(nodes, weights, strict=True):
        offsets = (radius - 1) * outward + radius * nodes[:, None, None] * sideways
        f = values[tail] + np.einsum("ntj,tjo->nto", offsets, gradients[face])
        masses = (2 * weight * radius * weights[:, None] * area)[..., None] * f
        points = corners[:, 1] + offsets
        for row, frequency in enumerate(k):
            result[row] += np.tensordot(np.exp(-1j * (points @ frequency)), masses, axes=2)
    return result
