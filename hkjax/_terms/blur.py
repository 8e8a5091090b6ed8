"""A second, far shorter step, which shows where differences blur the slopes of a smooth f.

A jump or a kink gives a short cell a huge term, and leaves its neighbour none. So only what two neighbouring
cells agree on counts as a slope, and trees and ReLU nets keep their step.
"""

import numpy as np

from hkjax._differences import Ends
from hkjax._terms.at_points import differences_at, draw_some
from hkjax._terms.estimates import Estimates
from hkjax._terms.groups import evaluations_of
from hkjax._terms.plan import Plan
from hkjax._terms.problem import Problem
from hkjax._terms.sources import Draws, with_cells

_NUM_POINTS = 32
_SHORTER = {"float32": 64, "float64": 256}  # than the step, as far as rounding allows
_SHARE_OF_WORK = 0.25
_AGREEMENT = 0.6  # the smaller of two neighbouring terms, over the larger
_LEAST_EXCESS = 1.25  # of the slopes over the differences
_STRONG = 0.1  # as a share of the largest value of its order


@np.errstate(all="ignore")
def is_blurred(problem: Problem, plan: Plan, found: Estimates) -> np.ndarray:
    """For each term, whether f's slopes clearly exceed it. If there are many, the strongest are tried."""
    values, flags = np.nan_to_num(found.values), np.zeros(len(found.values), bool)
    if not plan.rules.takes_steps(plan.subsets.listed):
        return flags
    orders, table = plan.subsets.term_orders, plan.subsets.listed.table(plan.subsets.top)
    halves = _halves(problem)
    work = (
        _SHARE_OF_WORK * max(plan.num_samples, 2 * _NUM_POINTS / _SHARE_OF_WORK) * evaluations_of(plan.groups)
    )
    ceilings = values + 2 * found.errors.of_each()
    for order in np.unique(orders).tolist():
        terms = np.flatnonzero(orders == order)
        floor = _STRONG**problem.reduction.power * values[terms].max()
        terms = terms[plan.rules.count_numeric(table[terms, :order]) > plan.rules.autodiff_order]
        terms = terms[np.argsort(-values[terms])[: int(work) // (2 * _NUM_POINTS << order)]]
        if len(terms):
            slopes = _least_slopes(problem, halves, table[terms, :order])
            flags[terms] = slopes > np.maximum(
                _LEAST_EXCESS**problem.reduction.power * ceilings[terms], floor
            )
    return flags


def _halves(problem: Problem) -> list[Draws]:
    """The parts of a short cell below and above each point. Drawn levels are the same in both."""
    source = problem.source.with_step(problem.source.step / _SHORTER[problem.source.scales.dtype.name])
    whole = draw_some(source, np.asarray(problem.key), _NUM_POINTS, has_cells=True)
    assert whole.ends is not None
    assert whole.factors is not None
    points, (low, high) = whole.points, whole.ends
    is_cut = ~problem.variables.discrete_columns & (low <= points) & (points <= high) & (low < high)
    halves = []
    for ends in Ends(low, np.where(is_cut, points, high)), Ends(np.where(is_cut, points, low), high):
        slopes = with_cells(points, ends, source.scales).factors
        assert slopes is not None
        halves.append(whole._replace(ends=ends, factors=np.where(is_cut, slopes, whole.factors)))
    return halves


def _least_slopes(problem: Problem, halves: list[Draws], subsets: np.ndarray) -> np.ndarray:
    """For each subset, a low estimate of its term's smooth part."""
    count = len(halves[0].points)
    which, moved = np.tile(np.arange(count), len(subsets)), subsets.repeat(count, axis=0)
    (below, rounding), (above, _) = (differences_at(problem, half, which, moved) for half in halves)
    smaller, larger = np.sort(np.abs([below, above]), axis=0)
    agree = (below * above > 0) & (smaller > _AGREEMENT * larger) & (smaller > rounding)
    sizes = (np.where(agree, smaller, 0) ** problem.reduction.power).sum(axis=1).reshape(-1, count)
    sizes *= 1 if halves[0].weights is None else halves[0].weights
    # Among a step function's terms, some agree by chance.
    num_agreeing, num_seen = (
        each.reshape(len(subsets), -1).sum(axis=1) for each in (agree, larger > rounding)
    )
    least = sizes.mean(axis=1) - 2 * sizes.std(axis=1) / count**0.5
    return np.where(2 * num_agreeing > num_seen, least, 0)
