"""The Fourier transform of a function that is affine on each face of a mesh."""

import numpy as np
import scipy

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
    normals = np.stack([step[:, 1], -step[:, 0]])  # out of the left face, and as long as the edge
    squared_norm = np.sum(k**2, axis=1, keepdims=True)
    # These four are shaped (frequencies, edges).
    half_angle = k @ step.T / 2
    wave_at_middle = np.exp(-0.5j * (k @ (tail + head).T))
    flux = k @ normals * wave_at_middle / squared_norm
    mean_wave = flux * np.sinc(half_angle / np.pi)

    outer = mesh.right == OUTSIDE
    right_gradients = np.where(outer[:, None, None], 0, gradients[mesh.right])
    jumps = gradients[mesh.left] - right_gradients
    summed_jumps = np.tensordot(mean_wave, jumps, axes=1)  # (frequencies, 2, outputs)
    kinks = np.einsum("kj,kjo->ko", k / squared_norm, summed_jumps)

    # Along a boundary edge f is its mean plus an odd linear part. Against the wave the first
    # integrates to a sinc, and the second to the spherical Bessel function j1, which is odd.
    first, last = values[mesh.tail[outer]], values[mesh.head[outer]]
    angle = half_angle[:, outer]
    tilt = flux[:, outer] * np.sign(angle) * scipy.special.spherical_jn(1, np.abs(angle))
    from_means = 0.5j * mean_wave[:, outer] @ (first + last)
    from_slopes = 0.5 * tilt @ (last - first)
    return kinks + from_means + from_slopes


def _by_gauss_rule(mesh: Mesh, values: np.ndarray, gradients: np.ndarray, k: np.ndarray) -> np.ndarray:
    """A product rule on each triangle, which is a square with one side shrunk to the face's centre."""
    face, corners, area = mesh.triangles()
    _, tail, _ = mesh.half_edges()
    outward = corners[:, 1] - corners[:, 0]  # from the centre to the tail
    sideways = corners[:, 2] - corners[:, 1]  # from the tail to the head
    nodes, weights = scipy.special.roots_sh_legendre(_GAUSS_NODES)
    result = np.zeros((len(k), values.shape[1]), complex)
    for radius, weight in zip(nodes, weights, strict=True):
        # From the tail, where f is known; shaped (nodes, triangles, 2).
        offsets = (radius - 1) * outward + radius * nodes[:, None, None] * sideways
        f = values[tail] + np.einsum("ntj,tjo->nto", offsets, gradients[face])
        # The map from the square has the Jacobian 2 × radius × area.
        node_areas = 2 * weight * radius * weights[:, None] * area
        masses = node_areas[..., None] * f
        points = corners[:, 1] + offsets
        for row, frequency in enumerate(k):
            wave = np.exp(-1j * (points @ frequency))
            result[row] += np.tensordot(wave, masses, axes=2)
    return result
