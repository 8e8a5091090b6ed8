"""All the terms of an unanchored variation from one set of points.

Without an anchor every subset is integrated over the whole box, and one jet along all d axes holds each
subset's partial. That is one program and 2^d rows a point, against one program an order and 3^d rows.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._cost import power_of_two_below
from hkjax._derivatives.partials import partials
from hkjax._types import Array
from hkjax._variation import devices
from hkjax._variation.integrand import Problem, magnitude
from hkjax._variation.subsets import Group, padded
from hkjax._variation.tally import Tally
from hkjax._variation.terms import Plan


def sample(problem: Problem, plan: Plan) -> Tally:
    """The terms' sums, with blocks of one point."""
    (group,), faces, replicates = plan.groups, problem.faces, plan.num_replicates
    length = plan.num_samples // replicates
    most = problem.points_per_chunk(faces.dim, plan.platform, tuple(_masks(group)))
    block = min(length, power_of_two_below(most * devices.count_devices(plan.mesh) // replicates))
    seed = _sequences.seeds(problem.key, np.arange(replicates)[:, None])

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def on_chunk(start: Array) -> jax.Array:
        index = start + np.arange(block, dtype=np.int32)
        fractions = _sequences.words(plan.sampler, seed, jnp.asarray(index)[None], faces.dim, length)
        # The barrier keeps XLA from scrambling again in each kernel that reads the points.
        rows = lax.optimization_barrier(fractions.reshape(-1, faces.dim))
        samples = devices.map_rows(functools.partial(_integrands, plan), problem, rows, most, plan.mesh)
        return samples.T.reshape(-1, replicates, block, 1)

    def add(tally: Tally, start: Array) -> tuple[Tally, None]:
        return tally.add(on_chunk(start), slice(None)), None

    count = len(group.listed)
    empty = Tally.empty(problem, plan, num_parts=1)
    tally, _ = lax.scan(add, empty, np.arange(0, length, block, dtype=np.int32))
    return tally._replace(blocks=np.full(count, length, np.int32))


def _masks(group: Group) -> list[int]:
    return [sum(1 << j for j in subset) for subset in group.listed]


def _integrands(plan: Plan, problem: Problem, fractions: jax.Array) -> jax.Array:
    """Each subset's weighted magnitude, shaped (point, term)."""
    (group,), faces = plan.groups, problem.faces
    points = problem.as_inputs(faces.place_inside(_sequences.to_unit(fractions, faces.dtype)))
    axes = np.tile(np.arange(faces.dim, dtype=np.int32), (len(points), 1))
    masks = _masks(group)
    directions = problem.as_inputs(faces.directions(axes))
    by_mask = partials(problem.program, points, directions, tuple(sorted(masks)))
    sizes = magnitude(by_mask.reshape(len(masks), len(points), -1), plan.norm).sum(axis=2)
    sizes = sizes[np.argsort(np.argsort(masks))]  # from the order of the masks to that of the terms
    return problem.weigh(sizes.T, padded(group.listed, faces.dim, faces.dim)[None])
