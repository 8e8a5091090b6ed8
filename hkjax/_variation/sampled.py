"""The variation of a smooth function: its mixed partials, integrated by randomised QMC."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._derivatives.kinks import find_kinks
from hkjax._roots import root_sum_of_squares
from hkjax._variation import corners, shared_points
from hkjax._variation.corners import Corners
from hkjax._variation.integrand import Problem
from hkjax._variation.result import Doubt
from hkjax._variation.sampling import Sampler
from hkjax._variation.tally import Tally
from hkjax._variation.terms import AllFinds, Plan, Terms, standard_error, unseen_by_term

_NOTICEABLE = 0.01  # as a share of the variation
_NEGLIGIBLE = 64  # times eps, as a share of the variation
# A term is in doubt if it rests on fewer samples than this, and on less than this share of its samples.
_FEWEST_CARRIERS, _SMALLEST_SHARE = 12, 1 / 20
_FEWEST_FOR_OUTLIER, _OUTLIER_SHARE = 256, 0.85


class _Estimates(NamedTuple):
    replicates: jax.Array  # (term, replicate)
    errors: jax.Array  # without the spread of terms that share their points
    counts: jax.Array  # each term's samples
    unexplained: jax.Array  # what f's corners show and the samples do not; it is in the errors too
    unseen: jax.Array  # what rare subsets may hold; it is in the errors too

    @property
    def values(self) -> jax.Array:
        return self.replicates.mean(axis=1)


def estimate(problem: Problem, plan: Plan, finds: AllFinds) -> Terms:
    """Every term's integral, with its standard error over the replicates."""
    sampler, at_corners = Sampler(problem, plan, finds), corners.measure(problem, plan)
    if plan.shares_points:
        tally = shared_points.sample(problem, plan)
    elif plan.rtol:
        tally = _refine(problem, finds, at_corners, plan)
    else:
        tally = sampler.extend(sampler.empty(), sampler.first_blocks)
    found = _estimates(sampler, tally, at_corners)
    drawn = [number for number, group in enumerate(plan.groups) if not group.listed]
    by_input = sum(tally.by_input[number] / found.counts[plan.last_terms[number]] for number in drawn)
    # Sampling can miss a pole on the boundary altogether, so the box's two ends are tried too. A pole in
    # one input leaves the higher orders as they are.
    poles = jnp.where(jnp.isfinite(at_corners.ends), 0, at_corners.ends).sum().astype(found.values.dtype)
    noticeable = (_NOTICEABLE if plan.norm == "l1" else _NOTICEABLE**2) * found.values.sum()
    return Terms(
        found.values + jnp.where(plan.term_orders == 1, poles, 0),
        found.errors,
        by_input,
        num_samples=(found.counts.sum() / sum(group.num_sampled for group in plan.groups)).round(),
        doubts={
            Doubt.SINGULAR: _is_dominated(plan, tally, found.counts) | at_corners.has_pole,
            Doubt.SPARSE: _is_sparse(plan, tally, found),
            Doubt.CONTRADICTED: found.unexplained.sum() > noticeable,
            Doubt.RTOL: ~_is_accurate(plan, found) if plan.rtol else False,
        },
        unseen=found.unseen,
        correlated=found.replicates if plan.shares_points else None,
    )


def _estimates(sampler: Sampler, tally: Tally, at_corners: Corners) -> _Estimates:
    problem, plan = sampler.problem, sampler.plan
    lengths = jnp.asarray(tally.blocks * (1 if plan.shares_points else sampler.block), tally.sums.dtype)
    counts, means = lengths * plan.num_replicates, tally.sums / lengths[:, None, None]
    replicates, unexplained = means[..., 0], jnp.zeros_like(lengths)
    # Where autodiff is forced onto a kink, the result already says that it leaves something out.
    if not find_kinks(problem.program.graph, plan.groups[-1].order):
        unexplained = corners.unexplained(at_corners, problem, plan, lax.stop_gradient(means))
    unseen = unseen_by_term(problem, plan, sampler.finds, replicates.mean(axis=1), counts)
    spread = 0 if plan.shares_points else standard_error(replicates)
    return _Estimates(replicates, jnp.hypot(spread, unexplained + unseen), counts, unexplained, unseen)


def _is_dominated(plan: Plan, tally: Tally, counts: jax.Array) -> jax.Array:
    """Whether one sample holds much of the sum of squares, as it does when the variance is infinite."""
    peaks = tally.peaks / counts
    whole = root_sum_of_squares(peaks * jnp.sqrt(tally.squares))
    # Among 256 samples or fewer, one stands out by chance for many a smooth net.
    shares = jnp.maximum(0.25, 256 / counts)
    return (peaks > jnp.sqrt(shares) * whole).any()


def _is_sparse(plan: Plan, tally: Tally, found: _Estimates) -> jax.Array:
    """Whether a few samples carry a term. They may then lie on the rim of a narrow peak, however low."""
    floor = _NEGLIGIBLE * float(jnp.finfo(tally.peaks.dtype).eps)
    is_rounding = tally.peaks <= (floor if plan.norm == "l1" else floor**2) * found.values.sum()
    means = lax.stop_gradient(found.values) / jnp.where(is_rounding, 1, tally.peaks)  # in peaks
    carriers = jnp.square(found.counts * means) / tally.squares  # Kish's effective sample size
    share = _SMALLEST_SHARE if plan.norm == "l1" else _SMALLEST_SHARE / 3  # squares are more uneven
    is_carried = carriers < jnp.minimum(_FEWEST_CARRIERS, share * found.counts)
    # On a level background the rim shows as one sample that holds nearly all of the variance.
    variances = jnp.maximum(tally.squares - found.counts * jnp.square(means), floor * tally.squares)
    has_outlier = (found.counts >= _FEWEST_FOR_OUTLIER) & (jnp.square(1 - means) > _OUTLIER_SHARE * variances)
    return (~is_rounding & (is_carried | has_outlier)).any()


def _is_accurate(plan: Plan, estimates: _Estimates) -> jax.Array:
    # The L2 norm's terms are squares, and a root halves the relative error.
    tolerance = (plan.rtol or math.inf) * (2 if plan.norm == "l2" else 1)
    return ~(root_sum_of_squares(estimates.errors) > tolerance * estimates.values.sum())


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _refine(problem: Problem, finds: AllFinds, at_corners: Corners, plan: Plan) -> Tally:
    """Double the points of the terms that cut the error most for their cost, until it is small enough."""
    sampler = Sampler(problem, plan, finds)
    cost = plan.per_term([2.0**group.order for group in plan.groups])
    most_work = plan.max_growth * plan.num_replicates * sampler.block * float(sampler.first_blocks @ cost)

    def advance(state: tuple[Tally, jax.Array]) -> tuple[Tally, jax.Array]:
        tally = sampler.extend(*state)
        estimates = _estimates(sampler, tally, at_corners)
        work = estimates.counts * cost.astype(estimates.counts.dtype)
        # The root of the variance for each unit of work, since the variance itself may overflow.
        gain = estimates.errors / jnp.sqrt(work)
        # A sparse term's error means little, so it gets more points whatever that is.
        is_sparse = _is_sparse(plan, tally, estimates)
        gain = jnp.where(2 * tally.blocks * sampler.block <= sampler.max_length, gain, -1)
        is_chosen = (gain > 0) & (is_sparse | (gain >= gain.max() / 2))
        goes_on = (is_sparse | ~_is_accurate(plan, estimates)) & (work.sum() < most_work)
        return tally, jnp.where(goes_on & is_chosen, tally.blocks, 0)

    empty = sampler.empty()
    blocks = problem.zeros(len(cost), np.dtype(np.int32))
    start = empty._replace(blocks=blocks), blocks + sampler.first_blocks
    return lax.while_loop(lambda state: state[1].any(), advance, start)[0]


@_refine.defjvp
def _refuse_gradient(plan: Plan, primals: object, tangents: object) -> tuple[Tally, Tally]:
    raise ValueError(
        "rtol makes the work depend on the values, which has no gradient. Use num_samples instead."
    )
