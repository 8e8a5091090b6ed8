"""Which subsets are taken where an order has very many: all of them, random ones, or a screened few."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from hkjax import _cost
from hkjax._terms.groups import LEAST_SAVING, Rules, arrange, evaluations_of
from hkjax._terms.low_orders import MAX_TABLE_ORDER
from hkjax._terms.plan import FEWEST_SAMPLES, MANY_REPLICATES, SECONDS_FOR_AN_ORDER, Options
from hkjax._terms.problem import Problem
from hkjax._terms.subsets import MAX_LISTED, Listed, Subsets, num_searches
from hkjax._types import Subset

MAX_TERMS = 2**20
_MAX_TOTALS = 2**24  # over the terms and the replicates
# A value for every subset is worth this much more work than a total from random ones.
_WORTH_OF_LISTING = 8
_MOST_WHOLE = 2**18  # subsets of an order above 2
_FEWEST_SCREENED, _MOST_SCREENED = 256, 4096
_SECONDS_FOR_CORNERS = 1.0  # past this, a kinked function's pairs are differences of its gradient


def listed_or_drawn(dim: int, orders: tuple[int, ...], whole: tuple[int, ...] = ()) -> Subsets:
    """The terms of a total over these orders. Those with few subsets are listed, and so are the `whole`."""
    listed = tuple(order for order in orders if math.comb(dim, order) <= MAX_LISTED or order in whole)
    return Subsets(Listed(dim, listed), tuple(order for order in orders if order not in listed))


def cheap_by_gradients(rules: Rules, orders: tuple[int, ...], options: Options) -> tuple[int, ...]:
    """The low orders whose every subset the gradients give for less than drawing some would cost."""
    dim, low = len(rules.variables), tuple(order for order in orders if order <= MAX_TABLE_ORDER)
    most = min(MAX_TERMS, _MAX_TOTALS // (options.num_replicates or MANY_REPLICATES))
    while low and (stencil := rules.low_orders(0, low)):
        apart = sum(_slots_apart(dim, order) * _cost.evaluations_for(order) for order in low)
        if stencil.width <= most and LEAST_SAVING * stencil.evaluations <= apart:
            return low
        low = low[:-1]
    return ()


def _slots_apart(dim: int, order: int) -> int:
    count = math.comb(dim, order)
    return count if count <= MAX_LISTED else _WORTH_OF_LISTING * (MAX_LISTED + num_searches(order))


def with_cheap_pairs(problem: Problem, rules: Rules) -> Rules:
    """The rules, with differences of the gradient if the corners of all the pairs would take long."""
    num_numeric = problem.dim - sum(rules.variables.is_discrete)
    is_slow = _seconds(problem, 4 * math.comb(num_numeric, 2)) > _SECONDS_FOR_CORNERS
    splits_pairs = is_slow and rules.autodiff_order == 1 and rules.num_gradients is not None
    return dataclasses.replace(rules, splits_pairs=splits_pairs)


def is_affordable(problem: Problem, rules: Rules, order: int) -> bool:
    """Whether to list every subset of this order rather than screen them. Inputs and pairs always are."""
    count = math.comb(problem.dim, order)
    if order <= 2 or count <= _FEWEST_SCREENED:
        return True
    if count > _MOST_WHOLE:
        return False
    groups = arrange(rules, Subsets(Listed(problem.dim, (order,))))
    return _seconds(problem, evaluations_of(groups)) <= SECONDS_FOR_AN_ORDER


def screen(
    problem: Problem, pairs: np.ndarray, strengths: np.ndarray, order: int
) -> tuple[list[Subset], float]:
    """The subsets whose weakest pair is strongest, and the most that any other's weakest pair holds.

    A mixed partial is zero wherever that of one of its pairs vanishes identically. `pairs` are the others.
    """
    affordable = SECONDS_FOR_AN_ORDER / _seconds(problem, _cost.evaluations_for(order))
    most = int(min(max(affordable, _FEWEST_SCREENED), _MOST_SCREENED))
    is_linked = np.zeros((problem.dim, problem.dim), bool)
    found: list[Subset] = []
    for position in np.argsort(-strengths, kind="stable"):
        i, j = pairs[position].tolist()
        # Each subset that this pair completes has it as its weakest.
        others = _cliques(is_linked, np.flatnonzero(is_linked[i] & is_linked[j]), order - 2)
        found += [tuple(sorted((i, j, *rest))) for rest in itertools.islice(others, most + 1 - len(found))]
        if len(found) > most:
            return sorted(found[:most]), float(strengths[position])
        is_linked[i, j] = is_linked[j, i] = True
    return sorted(found), 0.0


def _cliques(is_linked: np.ndarray, members: np.ndarray, size: int) -> Iterator[Subset]:
    """The sets of so many members that are all linked to each other."""
    if size == 0:
        yield ()
        return
    for position, member in enumerate(members[: max(len(members) - size + 1, 0)].tolist()):
        later = members[position + 1 :]
        for rest in _cliques(is_linked, later[is_linked[member, later]], size - 1):
            yield member, *rest


def _seconds(problem: Problem, evaluations: float) -> float:
    """On one core at the fewest samples. Choices rest on this, so no device changes them."""
    return _cost.seconds_for(evaluations * FEWEST_SAMPLES * problem.footprint.work, "cpu")
