"""All the terms of an unanchored variation from one set of points.

Without an anchor every subset is integrated over the whole box, and one jet along all d axes holds each
subset's partial. That is one program and 2^d rows a point, against one program an order and 3^d rows.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._derivatives import algebra
from hkjax._derivatives import partials as engine
from hkjax._variation import devices
from hkjax._variation.integrand import Problem, magnitude
from hkjax._variation.subsets import padded
from hkjax._variation.tally import Tally
from hkjax._variation.terms import Plan


def sample(problem: Problem, plan: Plan) -> Tally:
    """The terms' sums, with blocks of one point."""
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
        return samples.T.reshape(-1, replicates, block, 1)

    def add(tally: Tally, start: Any) -> tuple[Tally, None]:
        return tally.add(on_chunk(start), slice(None)), None

    count = len(group.listed)
    empty = Tally.empty(problem, count, replicates, 1)
    tally, _ = lax.scan(add, empty, np.arange(0, length, block, dtype=np.int32))
    return tally._replace(blocks=np.full(count, length, np.int32))


def _integrands(plan: Plan, problem: Problem, fractions: jax.Array) -> jax.Array:
    """Each subset's weighted magnitude, shaped (point, term)."""
    (group,), faces = plan.groups, problem.faces
    points = problem.as_inputs(faces.place_inside(_sequences.to_unit(fractions, faces.dtype)))
    axes = np.tile(np.arange(faces.dim, dtype=np.int32), (len(points), 1))
    masks = [sum(1 << j for j in subset) for subset in group.listed]
    directions = problem.as_inputs(faces.directions(axes))
    partials = algebra.partials(problem.program, points, directions, (0, *sorted(masks)))
    partials = engine.where_defined(partials[:1], partials).reshape(len(partials), len(points), -1)
    sizes = magnitude(partials, plan.norm).sum(axis=2)[1 + np.argsort(np.argsort(masks))]
    return problem.weigh(sizes.T, padded(group.listed, faces.dim, faces.dim)[None])
