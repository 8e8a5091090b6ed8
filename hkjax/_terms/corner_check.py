"""A check on sampled partials that uses no derivative: f's own differences across the box.

On any face, ∫ ∂_u f is the alternating sum of f over the 2^k corners. Samples that disagree have missed a
steep step, a singularity, or a kink that no primitive gave away.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from hkjax import _devices, _sequences
from hkjax._arrays import array_library, on_host, stop_gradient, take_rows
from hkjax._derivatives.kinks import find_kinks
from hkjax._derivatives.partials import points_per_chunk
from hkjax._differences import corner_sum
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.linear import without_offsets
from hkjax._jaxpr.rounding import rounding_errors
from hkjax._terms.faces import Faces
from hkjax._terms.groups import evaluations_of
from hkjax._terms.plan import Plan
from hkjax._terms.problem import Problem, values_at
from hkjax._terms.reductions import Terms, members_of, signed_total
from hkjax._terms.samples import Samples
from hkjax._terms.subsets import Listed
from hkjax._types import Array, Subset

_MAX_CORNERS = 2**12
# Without an anchor, the corners are those of random faces. These take a share of the sampling's work.
_MAX_RANDOM_CORNERS, _MOST_FACES, _SHARE_OF_WORK = 2**10, 16, 1 / 16
_CHUNKS_AT_ONCE = 2
_NUM_ENDS = 4  # the box's lower and upper corner, and a point just inside each
_FALSE_ALARM = 1e-5  # for each term
# How far one face's mean partial may lie above the samples' mean, in units of their peak's distance from it.
_REACH_OF_A_FACE = 2.5
_ROUNDING_OF_CORNERS = 16  # in units of their typical rounding error
# The typical error is far too large where errors cancel, as in a softmax of large logits. So it is cut off
# at that of a few steps on numbers of this size, or of f's own.
_MOST_ROUNDING, _LEAST_SIZE = 64, 2**-4
_ROUNDING_OF_PARTIALS = 2**10  # in units of eps times the range of f; generous, since they may cancel inside


class Corners(NamedTuple):
    """The corner sums of the first few terms, which are those of the lowest orders."""

    subsets: Array  # (term, order), padded with dim
    sums: Array  # (term, face), of the outputs' `signed_total`
    rounding: Array  # (term, face)
    poles: Array  # NaN or infinite if f is so at the box's lower or upper corner, and else 0
    has_pole: Array  # at any of the corners
    negligible: Array  # a partial so small is as good as 0 beside f, even if it is all rounding


class _Checked(NamedTuple):
    subsets: tuple[Subset, ...]
    num_faces: int

    def table(self, dim: int) -> np.ndarray:
        return Listed(dim, given=self.subsets).table(max(map(len, self.subsets), default=1))


def measure(problem: Problem, plan: Plan) -> Corners | None:
    """Evaluate f at the first subsets' corners, if the terms are integrals of its partials over a box."""
    if not isinstance(problem.source, Faces) or any(group.stencil.num_moved for group in plan.groups):
        return None
    # Where autodiff is forced onto a kink, the result already says that it leaves something out.
    is_kinked = find_kinks(problem.program.graph, plan.subsets.top)
    work = plan.max_growth * plan.num_samples * evaluations_of(plan.groups)
    checked = _choose(() if is_kinked else plan.subsets.listed, problem.is_anchored, work)
    found = _values(
        without_offsets(problem.program), problem.faces, problem.key, checked, plan.options.platform
    )
    totals, sizes, errors = on_host(found)

    xp, orders = array_library(totals), np.array([len(subset) for subset in checked.subsets], int)
    counts = 2 ** orders[None]
    # A column for each term. With zeros for the corners that it does not have, at most its sign changes.
    corner = np.arange(counts.max(initial=1))[:, None]
    rows = (counts.cumsum(axis=1) - counts + corner * (corner < counts)).astype(np.int32)

    def by_corner(array: Array) -> Array:
        own = take_rows(array[_NUM_ENDS:].reshape(-1, checked.num_faces), rows)
        return xp.where((corner < counts)[..., None], own, 0)

    signs = ((-1.0) ** (orders.max(initial=0) - orders)).astype(totals.dtype)
    is_finite = xp.isfinite(totals)
    span = totals.max(initial=-np.inf, where=is_finite) - totals.min(initial=np.inf, where=is_finite)
    eps = float(np.finfo(totals.dtype).eps)
    errors = xp.minimum(errors, _MOST_ROUNDING * eps * xp.maximum(sizes, _LEAST_SIZE))
    of_one = _ROUNDING_OF_CORNERS * by_corner(errors).max(axis=0) + _ROUNDING_OF_PARTIALS * eps * span
    rounding = np.sqrt(counts.T).astype(totals.dtype) * of_one
    # NaN at an end alone, as in x log x at 0, stands for the limit there.
    ends = xp.where(xp.isnan(sizes[:2]), sizes[2:_NUM_ENDS], sizes[:2])
    poles = xp.where(xp.isfinite(ends), 0, ends).sum()
    sums = signs[:, None] * corner_sum(by_corner(totals))
    negligible = _ROUNDING_OF_PARTIALS * eps * sizes.max(initial=0, where=xp.isfinite(sizes))
    return Corners(checked.table(problem.dim), sums, rounding, poles, xp.isinf(sizes).any(), negligible)


def _choose(candidates: Iterable[Subset], is_anchored: bool, work: float) -> _Checked:
    subsets: list[Subset] = []
    num_corners, most = 0, _MAX_CORNERS if is_anchored else _MAX_RANDOM_CORNERS
    for subset in candidates:
        if subsets and num_corners + 2 ** len(subset) > most:
            break
        subsets.append(subset)
        num_corners += 2 ** len(subset)
    if is_anchored or not subsets:
        return _Checked(tuple(subsets), 1)
    affordable = max(int(_SHARE_OF_WORK * work), _MAX_RANDOM_CORNERS) // num_corners
    return _Checked(tuple(subsets), min(max(affordable, 1), _MOST_FACES))


@functools.partial(jit_by_graph, static_argnums=(3, 4))
def _values(
    program: Program, faces: Faces, key: Array, checked: _Checked, platform: str
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The totals of f, of |f| and of its rounding: at the box's ends, just inside them, and at corners."""
    (program, faces), num_faces = lax.stop_gradient((program, faces)), checked.num_faces
    subsets = checked.table(faces.dim)
    term = np.repeat(np.arange(len(subsets)), 2 ** (subsets < faces.dim).sum(axis=1))
    number = np.arange(len(term)) - np.searchsorted(term, term)
    bits = (number[:, None] >> np.arange(subsets.shape[1]) & 1).astype(faces.dtype)
    if faces.anchor is None:
        seed, index = _sequences.seeds(key, 0, label=1), np.arange(num_faces)
        fractions = _sequences.words("uniform", seed, index, faces.dim, num_faces)
        backgrounds = faces.place_inside(_sequences.to_unit(fractions, faces.dtype))
    else:
        backgrounds = jnp.asarray(faces.anchor)[None]
    ends = np.array([[0], [1]], faces.dtype)
    backgrounds = jnp.concatenate([faces.place(ends), faces.place_inside(ends), backgrounds])
    face = np.append(range(_NUM_ENDS), np.tile(_NUM_ENDS + np.arange(num_faces), len(term))).astype(np.int32)
    before = ((_NUM_ENDS, 0), (0, 0))
    chosen = np.pad(np.repeat(subsets[term], num_faces, axis=0), before, constant_values=faces.dim)
    bits = np.pad(np.repeat(bits, num_faces, axis=0), before)

    def at(_: None, rows: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[Array, Array, Array]:
        points = faces.on_face(rows[0], rows[1], take_rows(backgrounds, rows[2]))
        values, errors = values_at(program, points), rounding_errors(program, points)
        return signed_total(values), signed_total(jnp.abs(values)), signed_total(errors)

    rows = jax.tree.map(jnp.asarray, (chosen, bits, face))
    # A loop takes longer to compile than the cache saves on so few points.
    most = _CHUNKS_AT_ONCE * points_per_chunk(program.graph, 0, platform)
    return _devices.map_rows(at, None, rows, most, None)


def unexplained(corners: Corners | None, problem: Problem, samples: Samples) -> Array:
    """For each term, the size that the corners show and that sampling error cannot account for."""
    means, num_terms = samples.replicates, len(samples.values)
    if corners is None or len(corners.sums) == 0 or len(means) == 1:
        return np.zeros(num_terms, means.dtype)
    (count, num_faces), xp = corners.sums.shape, array_library(corners, means)
    sums, rounding = corners.sums.astype(means.dtype), corners.rounding.astype(means.dtype)

    def reduced(totals: Array) -> Array:
        """The least that terms count for, whose outputs have these totals, shaped (term, face)."""
        # A total's square is at most the outputs' count times the sum of their squares.
        share = problem.program.graph.output.size ** (1 / problem.reduction.power - 1)
        inputs, orders = members_of(corners.subsets[None, :, None], problem.dim)
        return problem.reduction(Terms(share * totals[None, :, None], inputs, orders))[0].mean(axis=1)

    if samples.signed is None:
        # These faces are not the sampled ones, so only |∫ ∂_u f| ≤ ∫ |∂_u f| can be checked. The faces'
        # own integrals spread less than the samples do.
        floor = reduced(xp.sign(sums) * xp.maximum(xp.abs(sums) - rounding, 0))
        value, error = _mean_and_reach(means[:, :count])
        reach = _REACH_OF_A_FACE / math.sqrt(num_faces) * (samples.peaks[:count] - value)
        missing = xp.where(floor > value + error + reach, floor - value, 0)
    else:
        integral, error = _mean_and_reach(samples.signed[:, :count])
        gap = sums - integral[:, None]
        missing = reduced(xp.where(xp.abs(gap) > error[:, None] + rounding, gap, 0))
    return xp.pad(stop_gradient(xp.where(xp.isfinite(missing), missing, 0)), (0, num_terms - count))


def _mean_and_reach(draws: Array) -> tuple[Array, Array]:
    """The mean over the first axis, and a distance from its expectation that it hardly ever exceeds."""
    count, mean = len(draws), draws.mean(axis=0)
    quantile = float(scipy.special.stdtrit(count - 1, 1 - _FALSE_ALARM / 2))
    # The mean absolute deviation cannot overflow, and √(π/2) makes it a standard deviation.
    deviation = math.sqrt(math.pi / 2) * array_library(draws).abs(draws - mean[None]).mean(axis=0)
    return mean, quantile * deviation / math.sqrt(count - 1)
