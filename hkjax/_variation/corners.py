"""A check on sampled partials that uses no derivative: f's own differences across the box.

On any face, ∫ ∂_u f is the alternating sum of f over the 2^k corners. Samples that disagree have missed a
steep step, a singularity, or a kink that no primitive gave away.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from hkjax import _sequences
from hkjax._variation import devices
from hkjax._variation.integrand import Problem, magnitude
from hkjax._variation.subsets import padded
from hkjax._variation.terms import Plan

_MAX_CORNERS = 2**12
_RANDOM_FACES = 16  # of each subset, when there is no anchor
_FALSE_ALARM = 1e-5  # for each term
_ROUNDING = 2**10  # in units of eps · max|f|; generous, since f may cancel inside
_SMALLEST_SIZE = 2**-4  # a tiny f is often a difference of numbers near 1, as 1 - sigmoid(x) is


class Corners(NamedTuple):
    """The corner sums of the first few terms, which are those of the lowest orders."""

    subsets: jax.Array  # (term, order), padded with dim
    sums: jax.Array  # (term, face), of the outputs' `signed_total`
    rounding: jax.Array  # (term, 1)
    ends: jax.Array  # the size of f at the box's lower and upper corner
    has_pole: jax.Array


def signed_total(outputs: jax.Array) -> jax.Array:
    """One number from the last axis. The weights differ, since a softmax's outputs add up to a constant."""
    weights = np.linspace(1, 0.5, outputs.shape[-1]).astype(outputs.dtype)
    return (outputs * weights.reshape(*[1] * (outputs.ndim - 1), -1)).sum(axis=-1)


def measure(problem: Problem, plan: Plan) -> Corners:
    """Evaluate f at the corners, in one batch or loop."""
    program, faces = lax.stop_gradient((problem.program, problem.faces))
    problem = dataclasses.replace(problem, program=program, faces=faces)
    num_faces = _RANDOM_FACES if faces.anchor is None else 1
    subsets = _checked_subsets(plan, faces.dim, _MAX_CORNERS // min(num_faces, 4))
    orders = (subsets < faces.dim).sum(axis=1)
    term = np.repeat(np.arange(len(subsets), dtype=np.int32), 2**orders)
    number = np.arange(len(term)) - np.searchsorted(term, term)
    bits = number[:, None] >> np.arange(subsets.shape[1]) & 1
    signs = (-1.0) ** (orders[term] - bits.sum(axis=1))
    totals, sizes = _values(problem, plan, subsets[term], bits.astype(faces.dtype), num_faces)
    signed = totals[4:].reshape(-1, num_faces) * signs.astype(totals.dtype)[:, None]
    size = jnp.where(jnp.isnan(sizes), 0, sizes).max(initial=_SMALLEST_SIZE)
    spread = (_ROUNDING * float(jnp.finfo(size.dtype).eps) * 2.0 ** (orders / 2)).astype(size.dtype)
    sums = jax.ops.segment_sum(signed, term, len(subsets))
    # NaN at an end alone, as in x log x at 0, stands for the limit there.
    ends = jnp.where(jnp.isnan(sizes[:2]), sizes[2:4], sizes[:2])
    return Corners(jnp.asarray(subsets), sums, spread[:, None] * size, ends, jnp.isinf(size))


def _checked_subsets(plan: Plan, dim: int, most_corners: int) -> np.ndarray:
    rows: list[tuple[int, ...]] = []
    for subset in (subset for group in plan.groups for subset in group.listed or [()]):
        most_corners -= 2 ** len(subset)
        if not subset or (rows and most_corners < 0):
            break
        rows.append(subset)
    return padded(rows, dim, max(map(len, rows), default=1))


def _values(
    problem: Problem, plan: Plan, chosen: np.ndarray, bits: np.ndarray, num_faces: int
) -> tuple[jax.Array, jax.Array]:
    """The totals of f and of |f|: at the box's two ends, just inside them, then at the faces' corners."""
    faces = problem.faces
    if faces.anchor is None:
        seed, index = _sequences.seeds(problem.key, 0, label=1), jnp.arange(num_faces)
        fractions = _sequences.words("uniform", seed, index, faces.dim, num_faces)
        backgrounds = faces.place_inside(_sequences.to_unit(fractions, faces.dtype))
    else:
        backgrounds = jnp.asarray(faces.anchor)[None]
    ends = np.array([[0], [1]], faces.dtype)
    backgrounds = jnp.concatenate([faces.place(ends), faces.place_inside(ends), backgrounds])
    face = np.append(range(4), np.tile(4 + np.arange(num_faces), len(chosen))).astype(np.int32)
    chosen = np.pad(np.repeat(chosen, num_faces, axis=0), ((4, 0), (0, 0)), constant_values=faces.dim)
    bits = np.pad(np.repeat(bits, num_faces, axis=0), ((4, 0), (0, 0)))

    def at(_: None, rows: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values = problem.values(faces.on_face(rows[0], rows[1], backgrounds[rows[2]]))
        return signed_total(values), signed_total(jnp.abs(values))

    rows = jax.tree.map(jnp.asarray, (chosen, bits, face))
    return devices.map_rows(at, None, rows, problem.points_per_chunk(0, plan.platform), None)


def unexplained(corners: Corners, problem: Problem, plan: Plan, means: jax.Array) -> jax.Array:
    """For each term, the variation that the corners show and that sampling error cannot account for.

    `means` is shaped (term, replicate, 2), with the estimates of the term and, if anchored, of its ∫ ∂_u f.
    """
    count, num_terms = len(corners.sums), len(means)
    if count == 0 or plan.num_replicates == 1:
        return jnp.zeros(num_terms, means.dtype)
    sums, rounding = corners.sums.astype(means.dtype), corners.rounding.astype(means.dtype)
    # A total's square is at most the outputs' count times the sum of their squares.
    share = 1 if plan.norm == "l1" else 1 / math.prod(problem.program.graph.output.shape)
    if problem.faces.anchor is None:
        # These faces are not the sampled ones, so only |∫ ∂_u f| ≤ ∫ |∂_u f| can be checked.
        floors = share * magnitude(jnp.maximum(jnp.abs(sums) - rounding, 0), plan.norm)
        floor, floor_error = _mean_and_reach(problem.weigh(floors.T, corners.subsets[None]).T)
        value, error = _mean_and_reach(means[:count, :, 0])
        missing = jnp.where(floor - floor_error > value + error, floor - value, 0)
    else:
        integral, error = _mean_and_reach(means[:count, :, 1])
        gap = jnp.abs(sums[:, 0] - integral)
        missing = jnp.where(gap > error + rounding[:, 0], gap, 0)
        missing = problem.weigh(share * magnitude(missing, plan.norm), corners.subsets)
    return jnp.pad(lax.stop_gradient(jnp.where(jnp.isfinite(missing), missing, 0)), (0, num_terms - count))


def _mean_and_reach(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean over the last axis, and a distance from its expectation that it hardly ever exceeds."""
    count, mean = draws.shape[-1], draws.mean(axis=-1)
    quantile = float(special.stdtrit(count - 1, 1 - _FALSE_ALARM / 2))
    # The mean absolute deviation cannot overflow, and √(π/2) makes it a standard deviation.
    return mean, quantile * math.sqrt(math.pi / 2 / (count - 1)) * jnp.abs(draws - mean[:, None]).mean(
        axis=-1
    )
