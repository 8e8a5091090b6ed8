"""The variation of a smooth function: its mixed partials, integrated by randomised QMC."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._derivatives.kinks import find_kinks
from hkjax._variation import corners, shared, subsets
from hkjax._variation.corners import Corners
from hkjax._variation.problem import Problem
from hkjax._variation.result import Doubt
from hkjax._variation.sampling import Sampler, Tally
from hkjax._variation.terms import Plan, Terms, mean_and_variance, unit_for

_MAX_REFINED_WORK = 2**10  # times the first pass
_NOTICEABLE = 0.01  # as a share of the variation


class _Estimates(NamedTuple):
    replicates: jax.Array  # (term, replicate)
    values: jax.Array
    variances: jax.Array  # without the spread of terms that share their points
    unit: jax.Array
    lengths: Any  # the points in one sequence
    unexplained: jax.Array  # what f's corners show and the samples do not; it is in the variances too


def estimate(problem: Problem, plan: Plan) -> Terms:
    """Every term's integral, with its standard error over the replicates."""
    sampler, at_corners = Sampler(problem, plan), corners.measure(problem, plan)
    if plan.shares_points:
        tally = shared.sample(problem, plan)
    elif plan.rtol:
        tally = _refine(problem, at_corners, plan)
    else:
        tally = sampler.extend(sampler.empty(), sampler.first_blocks)
    found = _estimates(sampler, tally, at_corners)
    by_input = sum(
        tally.by_input[i] / (found.lengths[sampler.last_terms[i]] * plan.num_replicates)
        for i, group in enumerate(plan.groups)
        if not group.listed
    )
    num_subsets = sum(len(group.listed) or subsets.MAX_LISTED for group in plan.groups)
    # Sampling can miss a pole on the boundary altogether, so the box's two ends are tried too.
    poles = jnp.where(jnp.isfinite(at_corners.ends), 0, at_corners.ends).sum()
    noticeable = (_NOTICEABLE if plan.norm == "l1" else _NOTICEABLE**2) * found.values.sum()
    return Terms(
        found.values + poles.astype(found.values.dtype),
        found.variances,
        found.unit,
        by_input,
        num_samples=(found.lengths.sum() * plan.num_replicates / num_subsets).round(),
        doubts={
            Doubt.SINGULAR: _is_dominated(plan, tally, found.lengths) | at_corners.has_pole,
            Doubt.CONTRADICTED: found.unexplained.sum() > noticeable,
            Doubt.RTOL: ~_is_accurate(plan, found) if plan.rtol else False,
        },
        correlated=found.replicates if plan.shares_points else None,
    )


def _estimates(sampler: Sampler, tally: Tally, at_corners: Corners) -> _Estimates:
    problem, plan = sampler.problem, sampler.plan
    lengths = (tally.blocks * (1 if plan.shares_points else sampler.block)).astype(tally.sums.dtype)
    means = tally.sums / lengths[:, None, None]
    unexplained = jnp.zeros(len(lengths), lengths.dtype)
    # Where autodiff is forced onto a kink, the result already says that it leaves something out.
    if not find_kinks(problem.program.graph):
        unexplained = corners.unexplained(at_corners, problem, plan, lax.stop_gradient(means))
    unit = unit_for(jnp.maximum(tally.peaks, unexplained))
    values, spread = mean_and_variance(means[..., 0], unit)
    variances = jnp.square(unexplained / unit) + (0 if plan.shares_points else spread)
    return _Estimates(means[..., 0], values, variances, unit, lengths, unexplained)


def _is_dominated(plan: Plan, tally: Tally, lengths: Any) -> jax.Array:
    """Whether one sample holds much of the sum of squares, as it does when the variance is infinite."""
    lengths = lengths[: len(tally.peaks)]  # terms that share their points have one peak between them
    peaks, squares = tally.peaks / lengths, (tally.squares / lengths**2).sum()
    # Among 256 samples or fewer, one stands out by chance for many a smooth net.
    shares = jnp.maximum(0.25, 256 / (lengths * plan.num_replicates))
    return (jnp.square(peaks) > shares * squares).any()


def _is_accurate(plan: Plan, estimates: _Estimates) -> jax.Array:
    # The L2 norm's terms are squares, and a root halves the relative error.
    tolerance = (plan.rtol or math.inf) * (2 if plan.norm == "l2" else 1)
    return ~(estimates.unit * jnp.sqrt(estimates.variances.sum()) > tolerance * estimates.values.sum())


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _refine(problem: Problem, at_corners: Corners, plan: Plan) -> Tally:
    """Double the points of the terms that cut the error most for their cost, until it is small enough."""
    sampler = Sampler(problem, plan)
    cost = sampler.per_term([2.0**group.order for group in plan.groups])
    most_work = _MAX_REFINED_WORK * sampler.block * float(sampler.first_blocks @ cost)

    def advance(state: tuple[Tally, jax.Array]) -> tuple[Tally, jax.Array]:
        tally = sampler.extend(*state)
        estimates = _estimates(sampler, tally, at_corners)
        variances, lengths = estimates.variances, estimates.lengths
        work = lengths * cost.astype(lengths.dtype)
        gain = jnp.where(2 * lengths <= sampler.max_length, variances / work, 0)
        goes_on = ~_is_accurate(plan, estimates) & (work.sum() < most_work)
        return tally, jnp.where(goes_on & (gain > 0) & (gain >= gain.max() / 4), tally.blocks, 0)

    start = sampler.empty(), jnp.asarray(sampler.first_blocks)
    return lax.while_loop(lambda state: state[1].any(), advance, start)[0]


@_refine.defjvp
def _refuse_gradient(plan: Plan, primals: Any, tangents: Any) -> Any:
    raise ValueError(
        "rtol makes the work depend on the values, which has no gradient. Use num_samples instead."
    )
