"""The shares of f's variance that the strongest inputs and pairs hold, within a part of the call's work."""

import contextlib
import math

import numpy as np

from hkjax._effects import measuring
from hkjax._effects.function import NUM_POINTS
from hkjax._errors import NotApplicableError
from hkjax._terms.black_box import BlackBox
from hkjax._terms.subject import Subject

_FEWEST, _MOST = 5, 10  # subsets of each order
_FEWEST_ROWS, _FEWEST_IN_A_BUDGET = 256, 64
_SHARE_OF_WORK, _SHARE_OF_BUDGET = 0.2, 0.25
# A formula gets this many in any case, and so does a black box, whose calls have a cost of their own.
_FREE_EVALUATIONS, _CHEAP = 2**18, 128  # the second in operations


def find_shares(
    subject: Subject, subsets: np.ndarray, values: np.ndarray, evaluations: float, budget: float
) -> tuple[np.ndarray, int]:
    """Each subset's share or NaN, and the rows that they rest on. The values took so many evaluations."""
    problem, orders = subject.problem, (subsets < subject.problem.dim).sum(axis=1)
    available = NUM_POINTS if subject.inputs.table is None else len(subject.inputs.table.rows)
    is_cheap = isinstance(problem.function, BlackBox) or problem.footprint.work < _CHEAP
    allowed = max(_SHARE_OF_WORK * evaluations, _FREE_EVALUATIONS * is_cheap)
    ranked = [np.flatnonzero((orders == order) & np.isfinite(values)) for order in (1, 2)]
    ranked = [each[np.argsort(-values[each], kind="stable")] for each in ranked]
    chosen = np.concatenate([each[:_FEWEST] for each in ranked])
    more = np.concatenate([each[:_MOST] for each in ranked])
    if available * (2 ** orders[more]).sum() <= allowed:
        chosen = more
    cost = 1 + (2 ** orders[chosen]).sum()
    count = min(max(allowed // cost // _FEWEST_ROWS, 1) * _FEWEST_ROWS, available)
    if problem.measured_seconds:
        count = min(count, _SHARE_OF_BUDGET * budget / problem.measured_seconds / cost)
    shares = np.full(len(values), math.nan)
    if not len(chosen) or count < min(_FEWEST_IN_A_BUDGET, available):
        return shares, 0
    sample = measuring.take_sample(subject, int(count))
    for term in chosen:
        subset = tuple(subsets[term, : orders[term]].tolist())
        # An input with nearly as many levels as rows has no share.
        with contextlib.suppress(NotApplicableError), np.errstate(all="ignore"):
            axes = measuring.axes_of(subject, subset, sample.rows, sample.masses, len(sample.rows))
            shares[term] = measuring.measure(subject, sample, subset, axes).share
    return shares, len(sample.rows)
