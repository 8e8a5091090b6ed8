"""All the terms of an unanchored variation from one set of points.

Without an anchor every subset is integrated over the whole box, and one jet along all d axes holds each
subset's partial. That is one program and 2^d rows a point, against one program an order and 3^d rows.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._derivatives import algebra, engine
from hkjax._variation import devices
from hkjax._variation.problem import Problem, magnitude
from hkjax._variation.sampling import Tally
from hkjax._variation.terms import Plan


def sample(problem: Problem, plan: Plan) -> Tally:
    """The terms' sums, with blocks of one point. The squares and the peak are those of their total."""
    (group,), faces, replicates = plan.groups, problem.faces, plan.num_replicates
    length = plan.num_samples // replicates
    most = engine.points_per_chunk(problem.program.graph, faces.dim, plan.platform, is_algebra=True)
    room = max(most * devices.count_devices(plan.mesh) // replicates, 1)
    block = min(length, 1 << (room.bit_length() - 1))
    seed = _sequences.seeds(problem.key, np.arange(replicates)[:, None])

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def on_chunk(start: jax.Array) -> jax.Array:
        index = start + np.arange(block, dtype=np.int32)
        fractions = _sequences.words(plan.sampler, seed, index[None], faces.dim, length)
        # The barrier keeps XLA from scrambling again in each kernel that reads the points.
        rows = lax.optimization_barrier(fractions.reshape(-1, faces.dim))
        samples = devices.map_rows(functools.partial(_integrands, plan), problem, rows, most, plan.mesh)
        return samples.reshape(replicates, block, -1)

    def add(totals: Any, start: Any) -> tuple[Any, None]:
        (sums, squares, peak), samples = totals, on_chunk(start).astype(dtype)
        whole = lax.stop_gradient(samples).sum(axis=2)
        return (
            sums + samples.sum(axis=1),
            squares + jnp.square(whole).sum(),
            jnp.maximum(peak, whole.max()),
        ), None

    dtype, count = problem.sum_dtype, len(group.listed)
    empty: Any = np.zeros((replicates, count), dtype), np.zeros((), dtype), np.zeros((), dtype)
    (sums, squares, peak), _ = lax.scan(add, empty, np.arange(0, length, block, dtype=np.int32))
    return Tally(sums.T[..., None], squares[None], peak[None], None, np.full(count, length, np.int32))


def _integrands(plan: Plan, problem: Problem, fractions: jax.Array) -> jax.Array:
    """Each subset's weighted magnitude, shaped (point, term)."""
    (group,), faces = plan.groups, problem.faces
    points = problem.as_inputs(faces.place(_sequences.to_unit(fractions, faces.dtype)))
    axes = np.tile(np.arange(faces.dim, dtype=np.int32), (len(points), 1))
    masks = [sum(1 << j for j in subset) for subset in group.listed]
    directions = problem.as_inputs(faces.directions(axes))
    partials = algebra.partials(problem.program, points, directions, (0, *sorted(masks)))
    partials = engine.where_defined(partials[:1], partials).reshape(len(partials), len(points), -1)
    sizes = magnitude(partials, plan.norm).sum(axis=2)[1 + np.argsort(np.argsort(masks))]
    return problem.weigh(sizes.T, group.table(faces.dim, faces.dim)[None])
