"""The one number that a penalty takes from the estimator, with a gradient that is true."""

import dataclasses
import math

import jax

from hkjax._jaxpr.precision import with_full_precision
from hkjax._terms.estimator import estimate_sum
from hkjax._terms.groups import Rules
from hkjax._terms.jumps import with_gradient_of
from hkjax._terms.plan import Options, plan_sum
from hkjax._terms.posing import rules_for
from hkjax._terms.problem import Problem
from hkjax._terms.subsets import Listed, Subsets


def all_of(orders: tuple[int, ...], dim: int) -> Subsets:
    """Every subset of these orders, of which each point draws some."""
    return Subsets(Listed(dim), orders)


def sum_of_terms(
    problem: Problem, subsets: Subsets, smoothness: float | None, options: Options, is_rough: bool = False
) -> jax.Array:
    """An unbiased estimate of the sum of these subsets' terms.

    `smoothness` is the highest order that autodiff gets right, or None to take differences. An estimate that
    `is_rough` may take a pair as a difference of the gradient.
    """
    rules = rules_for(problem, 0 if smoothness is None else math.inf, trusts_gradients=True)
    if is_rough and smoothness is not None and rules.num_gradients:
        return _sum(problem, dataclasses.replace(rules, splits_pairs=True), subsets, options)
    total = _sum(problem, rules, subsets, options)
    if smoothness != subsets.top:
        return total

    def by_differences(problem: Problem) -> jax.Array:
        differencing = dataclasses.replace(rules, autodiff_order=subsets.top - 1)
        if len(subsets.drawn) < 2:
            return _sum(problem, differencing, subsets, options)
        lower, top = (all_of(orders, subsets.dim) for orders in (subsets.drawn[:-1], subsets.drawn[-1:]))
        return _sum(problem, rules, lower, options) + _sum(problem, differencing, top, options)

    return with_gradient_of(by_differences, total, problem, subsets.top)


def _sum(problem: Problem, rules: Rules, subsets: Subsets, options: Options) -> jax.Array:
    # A difference of rounded values is biased away from zero. A derivative is only as rough as f itself.
    if rules.autodiff_order == 0 or rules.splits_pairs or any(problem.variables.is_discrete):
        problem = dataclasses.replace(problem, function=with_full_precision(problem.program))
    return estimate_sum(problem, plan_sum(problem, rules, subsets, options))
