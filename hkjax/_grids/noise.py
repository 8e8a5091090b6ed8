"""The rounding that f's values show throughout the box, even that of callbacks, which cannot be read."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._terms.faces import Faces
from hkjax._terms.problem import Problem, values_at
from hkjax._types import Array

_NUM_PROBES = 256
_FEWEST_MOVING = 8  # fewer probes may all sit on one steep step


class Noise(NamedTuple):
    """For each output, the typical rounding error, and the range of the values that showed it."""

    size: jax.Array
    spread: jax.Array


def measure_noise(problem: Problem) -> Noise:
    """From third differences over very short steps."""
    eps = max(
        float(jnp.finfo(dtype).eps) for dtype in (problem.faces.dtype, problem.program.graph.output.dtype)
    )
    points = _probes(lax.stop_gradient(problem.faces), problem.key, eps**0.6)
    values = lax.stop_gradient(values_at(problem.program, points.reshape(4 * _NUM_PROBES, -1)))
    values = values.reshape(4, _NUM_PROBES, -1)
    third = jnp.abs(jnp.diff(values, 3, axis=0)[0])
    # A flat stretch has no noise, and would hide that of the rest.
    moves = (jnp.diff(values, axis=0) != 0).all(axis=0)
    moves &= moves.sum(axis=0, keepdims=True) >= _FEWEST_MOVING
    quartiles = [_upper_quartile(third, counted) for counted in (moves, jnp.ones_like(moves))]
    # The upper quartile ignores the few steps that cross a kink; 1.15 · √20 makes it a standard deviation.
    measured = jnp.maximum(*quartiles) / (1.15 * 20**0.5)
    return Noise(
        jnp.maximum(measured, eps / 4 * jnp.abs(values).max(axis=(0, 1))), jnp.ptp(values, axis=(0, 1))
    )


def _probes(faces: Faces, key: Array, step: float) -> Array:
    """Runs of four evenly spaced points, shaped (4, probe, dim). `step` is a share of each side."""
    seed, index = _sequences.seeds(key, 0), jnp.arange(_NUM_PROBES)
    unit = _sequences.to_unit(_sequences.words("uniform", seed, index, faces.dim, _NUM_PROBES), faces.dtype)
    # Half of the probes close in on the box's two ends, the only places where some functions are not flat.
    shrinking = np.geomspace(1, 0.01, _NUM_PROBES // 4)
    scales = np.concatenate([np.ones(_NUM_PROBES // 2), shrinking, -shrinking]).astype(faces.dtype)[:, None]
    starts = (scales < 0).astype(faces.dtype) + scales * unit
    # Far from zero a step must span a few floats to meet any rounding. Fast changes of f may then count as
    # noise, which weakens the lower bound, whereas too little noise would falsify it.
    steps = jnp.clip(2.5 * faces.spacing(), step, 0.1)[None, None]
    return faces.place(
        starts[None] * (1 - 3 * steps) + np.arange(4, dtype=faces.dtype)[:, None, None] * steps
    )


def _upper_quartile(sizes: jax.Array, counted: jax.Array) -> jax.Array:
    rank = len(sizes) - 1 - counted.sum(axis=0, keepdims=True) // 4
    return jnp.take_along_axis(jnp.sort(jnp.where(counted, sizes, 0), axis=0), rank, axis=0)[0]
