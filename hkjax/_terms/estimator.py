"""The estimator's two entries: a value of each term with its error and its checks, or a cheap sum of all."""

import functools
import math
import operator
from typing import NamedTuple

import jax
import numpy as np

from hkjax import _arrays
from hkjax._arrays import array_library, on_host
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._roots import root_sum_of_squares
from hkjax._terms import corner_check, doubts, loop, search
from hkjax._terms.corner_check import Corners
from hkjax._terms.doubts import Doubt
from hkjax._terms.estimates import Errors, Estimates, by_input_of
from hkjax._terms.plan import Plan
from hkjax._terms.problem import Problem
from hkjax._terms.samples import Done, Samples, read_samples, standard_error
from hkjax._terms.search import AllFinds
from hkjax._types import Array


class _Found(NamedTuple):
    samples: Samples
    errors: Errors
    unexplained: Array  # what f's corners show and the samples do not; it is in the errors too
    unseen: Array  # what rare subsets may hold; it is in the errors too


@np.errstate(all="ignore")  # Values that are not finite become doubts.
def estimate_each(problem: Problem, plan: Plan, is_traced: bool = False) -> Estimates:
    """Every term's mean, for a plan from `plan_each`.

    Unless it `is_traced`, only what holds f is compiled. NumPy does the rest, on arrays that are on the host.
    """
    finds = search.find_all(problem, plan.subsets, plan.options.platform)
    corners = corner_check.measure(problem, plan)
    if plan.options.rtol:
        done = (_refine_traced if is_traced else _refine)(problem, finds, corners, plan, is_traced)
    else:
        totals = [loop.first_pass(problem, plan, rounds, finds, is_traced) for rounds in plan.rounds]
        done = on_host(Done(totals, [rounds.first_runs for rounds in plan.rounds]))
    found = _read(problem, plan, finds, corners, done)
    values, counts = found.samples.values, found.samples.counts

    by_group = zip(plan.groups, done.totals, strict=True)
    searched = [(group, each.drawn_by_input) for group, each in by_group if each.drawn_by_input is not None]
    drawn = sum(
        (by_input / counts[group.terms[-1]] for group, by_input in searched), np.zeros(1, values.dtype)
    )
    by_input = by_input_of(plan.subsets, finds, values, drawn)
    num_draws = plan.num_samples * int(plan.groups[-1].multiples[-1])
    flags = doubts.of_values(problem, plan.subsets, values, by_input, found.unseen, num_draws)
    flags |= doubts.of_samples(problem, plan, found.samples, found.unexplained)
    if plan.options.rtol:
        flags[Doubt.RTOL] = ~_is_accurate(problem, plan, found, found.samples.rounding.sum())
    if corners is not None:
        flags[Doubt.SINGULAR] |= corners.has_pole
        flags[Doubt.NOISY] = doubts.is_noise(problem, found.samples, corners.negligible)
    num_samples = (counts.sum() / plan.subsets.num_sampled).round() if plan.options.rtol else plan.num_samples
    poles = 0 if corners is None else corners.poles
    return Estimates(values, found.errors, by_input, num_samples, finds, flags, poles)


@functools.partial(jit_by_graph, static_argnums=1)
def estimate_sum(problem: Problem, plan: Plan) -> jax.Array:
    """The sum of all the terms' means, for a plan from `plan_sum`. It has no error and no checks."""
    totals = (loop.first_pass(problem, plan, rounds, {}, True).tally.sums for rounds in plan.rounds)
    means = [sums.sum() / rounds.lengths[0] for sums, rounds in zip(totals, plan.rounds, strict=True)]
    return functools.reduce(operator.add, means).astype(problem.program.graph.output.dtype)


def _read(problem: Problem, plan: Plan, finds: AllFinds, corners: Corners | None, done: Done) -> _Found:
    samples = read_samples(plan, done)
    unexplained = corner_check.unexplained(corners, problem, samples)
    unseen = search.unseen_by_term(plan.subsets, finds, samples.values, samples.counts)
    is_correlated = plan.per_term([group.is_correlated for group in plan.groups])
    errors = Errors.of(samples.values, samples.replicates, is_correlated, unexplained + unseen)
    return _Found(samples, errors._replace(rounding=errors.rounding + samples.rounding), unexplained, unseen)


def _is_accurate(problem: Problem, plan: Plan, found: _Found, rounding: Array | int = 0) -> Array:
    """More samples do not lessen the `rounding`, so refining leaves it out."""
    # The L2 norm's terms are squares, and a root halves the relative error.
    tolerance = (plan.options.rtol or math.inf) * problem.reduction.power
    (error,) = found.errors.of_sums(np.ones((1, len(found.samples.values)), bool))
    return ~(error + rounding > tolerance * found.samples.values.sum())


def _refine(problem: Problem, finds: AllFinds, corners: Corners | None, plan: Plan, is_traced: bool) -> Done:
    """Double the points of the sites that cut the error most for their cost, until it is small enough."""
    first, num_sites = (
        [rounds.first_runs for rounds in plan.rounds],
        [group.num_sites for group in plan.groups],
    )
    # For each site, the evaluations of f in one run, and the most runs that may still be doubled.
    costs = np.repeat([float(r.group.site_cost * r.sequences.run) for r in plan.rounds], num_sites)
    limits = np.repeat([r.sequences.max_length // (2 * r.sequences.run) for r in plan.rounds], num_sites)
    most_work = plan.max_growth * float(np.concatenate(first) @ costs)

    def advance(state: tuple[Done, list[Array]]) -> tuple[Done, list[Array]]:
        (totals, before), wanted = state
        totals = [
            loop.extend(problem, plan, rounds, finds, so_far, runs, more, is_traced)
            for rounds, so_far, runs, more in zip(plan.rounds, totals, before, wanted, strict=True)
        ]
        done = on_host(Done(totals, jax.tree.map(operator.add, before, wanted)))
        found = _read(problem, plan, finds, corners, done)
        xp, dtype = array_library(found), found.samples.values.dtype
        runs = xp.concatenate(done.runs)
        work = runs.astype(dtype) * costs.astype(dtype)
        # The root of the variance for each unit of work, since the variance itself may overflow.
        gain = xp.where(runs <= limits.astype(np.int32), _errors_by_site(plan, found) / xp.sqrt(work), -1)
        # A sparse term's error means little, so it gets more points whatever that is.
        is_sparse = doubts.is_sparse(problem, plan, found.samples).any()
        is_chosen = (gain > 0) & (is_sparse | (gain >= gain.max() / 2))
        goes_on = (is_sparse | ~_is_accurate(problem, plan, found)) & (work.sum() < most_work)
        return done, xp.split(xp.where(goes_on & is_chosen, runs, 0), np.cumsum(num_sites)[:-1])

    def wants_more(state: tuple[Done, list[Array]]) -> Array:
        return array_library(state[1]).concatenate(state[1]).any()

    none = [problem.zeros(count, np.dtype(np.int32)) for count in num_sites]
    empty = Done([loop.nothing(problem, rounds) for rounds in plan.rounds], none)
    start = empty, [zeros + runs for zeros, runs in zip(none, first, strict=True)]
    return _arrays.while_loop(wants_more, advance, start, is_traced)[0]


def _errors_by_site(plan: Plan, found: _Found) -> Array:
    xp, (independent, correlated, _) = array_library(found), found.errors
    by_group = []
    for group in plan.groups:
        errors = independent[group.terms]
        if correlated is not None and group.shares_points:
            spread = standard_error(correlated[:, group.terms].sum(axis=1))
            errors = xp.hypot(spread, root_sum_of_squares(errors))[None]
        by_group.append(errors)
    return xp.concatenate(by_group)


_refine_traced = jax.custom_jvp(_refine, nondiff_argnums=(3, 4))


@_refine_traced.defjvp
def _refuse_gradient(*_: object) -> tuple[Done, Done]:
    raise ValueError(
        "rtol makes the work depend on the values, which has no gradient. Use num_samples instead."
    )
