"""The variation of a smooth function: its mixed partials, integrated by randomised QMC."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._variation import subsets
from hkjax._variation.problem import Problem
from hkjax._variation.sampling import Sampler, Tally
from hkjax._variation.terms import Plan, Terms, mean_and_variance, unit_for

_MAX_REFINED_WORK = 2**10  # times the first pass


class _Estimates(NamedTuple):
    values: jax.Array
    variances: jax.Array
    unit: jax.Array
    lengths: Any  # the points in one sequence


def estimate(problem: Problem, plan: Plan) -> Terms:
    """Every term's integral, with its standard error over the replicates."""
    sampler = Sampler(problem, plan)
    tally = _refine(problem, plan) if plan.rtol else sampler.extend(sampler.empty(), sampler.first_blocks)
    estimates = values, variances, unit, lengths = _estimates(sampler, tally)
    by_input = sum(
        tally.by_input[i] / (lengths[sampler.last_terms[i]] * plan.num_replicates)
        for i, group in enumerate(plan.groups)
        if not group.listed
    )
    num_subsets = sum(len(group.listed) or subsets.MAX_LISTED for group in plan.groups)
    # Sampling can miss a pole on the boundary altogether, so the corners are tried too.
    corners = lax.stop_gradient(problem.values(jnp.stack([problem.faces.lower, problem.faces.upper])))
    values += jnp.where(jnp.isfinite(corners), 0, jnp.abs(corners)).sum().astype(values.dtype)
    # One sample holds much of the sum of squares when the variance is infinite.
    peak, squares = (tally.peaks / lengths).max(), (tally.squares / lengths**2).sum()
    is_dominated = jnp.square(peak) > squares * max(0.25, 256 / plan.num_samples)
    return Terms(
        values,
        variances,
        unit,
        by_input,
        num_samples=(lengths.sum() * plan.num_replicates / num_subsets).round(),
        reliable=(_is_accurate(plan, estimates) if plan.rtol else True) & ~is_dominated,
    )


def _estimates(sampler: Sampler, tally: Tally) -> _Estimates:
    lengths = (tally.blocks * sampler.block).astype(tally.sums.dtype)
    unit = unit_for(tally.peaks)
    return _Estimates(*mean_and_variance(tally.sums / lengths[:, None], unit), unit, lengths)


def _is_accurate(plan: Plan, estimates: _Estimates) -> jax.Array:
    # The L2 norm's terms are squares, and a root halves the relative error.
    tolerance = (plan.rtol or math.inf) * (2 if plan.norm == "l2" else 1)
    return ~(estimates.unit * jnp.sqrt(estimates.variances.sum()) > tolerance * estimates.values.sum())


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refine(problem: Problem, plan: Plan) -> Tally:
    """Double the points of the terms that cut the error most for their cost, until it is small enough."""
    sampler = Sampler(problem, plan)
    cost = sampler.per_term([2.0**group.order for group in plan.groups])
    most_work = _MAX_REFINED_WORK * sampler.block * float(sampler.first_blocks @ cost)

    def advance(state: tuple[Tally, jax.Array]) -> tuple[Tally, jax.Array]:
        tally = sampler.extend(*state)
        estimates = _, variances, _, lengths = _estimates(sampler, tally)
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
