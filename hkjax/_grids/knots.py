"""Where a grid's knots go: evenly spaced, but moved onto nearby peaks, which a grid would else cut off."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _devices
from hkjax._derivatives.partials import MAX_ORDER, points_per_chunk
from hkjax._terms.faces import Faces
from hkjax._terms.problem import Problem, values_at
from hkjax._types import Array

PROFILE_POINTS = 2**12


def turning_points(problem: Problem, platform: str, noise: jax.Array) -> jax.Array | None:
    """How sharply f turns round at many points along each axis, through the middle; None for many axes."""
    faces, count = problem.faces, PROFILE_POINTS + 1
    if faces.dim > MAX_ORDER:
        return None

    def along_axes(index: jax.Array) -> Array:
        unit = (index % count).astype(faces.dtype) / PROFILE_POINTS
        points = faces.on_face((index // count)[:, None], unit[:, None], faces.place(0.5))
        return values_at(problem.program, points)

    most = points_per_chunk(problem.program.graph, 0, platform)
    per_chunk = _devices.chunk_size(faces.dim * count, most, None)
    values = _devices.map_in_chunks(along_axes, faces.dim * count, per_chunk)
    slopes = jnp.diff(lax.stop_gradient(values).reshape(faces.dim, count, -1), axis=1)
    before, after = slopes[:, :-1], slopes[:, 1:]
    sharpness = jnp.where(jnp.sign(before) * jnp.sign(after) <= 0, jnp.abs(after - before), 0)
    is_real = sharpness > 16 * noise[None, None]
    return jnp.pad(jnp.where(is_real, sharpness, 0).sum(axis=-1), ((0, 0), (1, 1)))


def choose(faces: Faces, size: int, turns: jax.Array | None) -> jax.Array:
    """Each axis's knots for `size` cells, in unit-cube coordinates and shaped (dim, knot)."""
    even = np.linspace(0, 1, size + 1, dtype=faces.dtype)
    if turns is None or size == 1 or 2 * size > PROFILE_POINTS:
        return jnp.broadcast_to(even, (faces.dim, size + 1))
    window = PROFILE_POINTS // size
    candidates = np.arange(1, size)[:, None] * PROFILE_POINTS // size + np.arange(window) - window // 2
    sharpness = turns[:, candidates]
    peaks = candidates[None, :, 0].astype(even.dtype) + sharpness.argmax(axis=-1).astype(even.dtype)
    inner = jnp.where(sharpness.max(axis=-1) > 0, peaks / PROFILE_POINTS, even[None, 1:-1])
    return jnp.pad(inner, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))
