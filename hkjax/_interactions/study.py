"""The interactions as a reduction: each term by itself, for all the subsets of an order or a screened few."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from hkjax._errors import TooLargeError
from hkjax._interactions import notes
from hkjax._interactions.result import Interactions
from hkjax._interactions.subject import Subject
from hkjax._terms import selection
from hkjax._terms.estimates import Estimates, error_in_units_of_f, in_units_of_f
from hkjax._terms.estimator import estimate_each
from hkjax._terms.groups import Rules
from hkjax._terms.plan import Options, Plan, plan_each
from hkjax._terms.posing import rules_for
from hkjax._terms.subsets import Listed, Subsets
from hkjax._types import Subset


class _Examined(NamedTuple):
    plan: Plan
    found: Estimates


def of_listed(subject: Subject, listed: Listed, options: Options) -> Interactions:
    rules = rules_for(subject.problem, subject.autodiff_order, trusts_gradients=True)
    examined = _examine(subject, rules, listed, options)
    return _gather(
        subject, [examined], examined.plan.subsets.orders, ["only the listed subsets were examined"]
    )


def of_orders(
    subject: Subject, orders: tuple[int, ...], options: Options, may_split_pairs: bool
) -> Interactions:
    """An order with too many subsets is screened by its pairs."""
    problem = subject.problem
    rules = rules_for(problem, subject.autodiff_order, trusts_gradients=True)
    rules = selection.with_cheap_pairs(problem, rules) if may_split_pairs else rules
    screened = [order for order in orders if not selection.is_affordable(problem, rules, order)]
    whole = {*orders, *[2] * bool(screened)}.difference(screened)
    if 2 in whole and (count := math.comb(problem.dim, 2)) > selection.MAX_TERMS:
        raise TooLargeError(
            f"x has {problem.dim:,} inputs, whose {count:,} pairs are above the limit of 2^20. Join columns "
            "with groups, list subsets, or pass orders=1."
        )
    examined = [_examine(subject, rules, Listed(problem.dim, tuple(sorted(whole))), options)]
    chosen: list[Subset] = []
    remarks = []
    for order in screened:
        subsets, strongest = selection.screen(problem, *_pairs_present(examined[0]), order)
        bound = float(in_units_of_f(problem.reduction, np.asarray(strongest)))
        remarks.append(notes.on_screening(problem.dim, order, len(subsets), bound))
        chosen += subsets
    if chosen:
        examined.append(_examine(subject, rules, Listed(problem.dim, given=tuple(chosen)), options))
    return _gather(subject, examined, orders, remarks)


def _examine(subject: Subject, rules: Rules, listed: Listed, options: Options) -> _Examined:
    plan = plan_each(subject.problem, rules, Subsets(listed), options)
    with np.errstate(all="ignore"):
        found = estimate_each(subject.problem, plan)
    wary = rules_for(subject.problem, subject.autodiff_order)
    if np.isnan(found.values).any() and wary.num_gradients != rules.num_gradients:
        # An infinite slope may have spoilt the gradients. One subset at a time keeps the others apart.
        return _examine(subject, dataclasses.replace(rules, num_gradients=None), listed, options)
    return _Examined(plan, found)


def _pairs_present(examined: _Examined) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that do not vanish, and their strengths. NaN counts, so that larger subsets show it."""
    subsets, found = examined.plan.subsets, examined.found
    is_present = ~(found.values <= found.errors.rounding) | np.isinf(found.values)
    chosen = is_present & (subsets.term_orders == 2)
    strengths = np.nan_to_num(found.values[chosen], nan=np.inf, posinf=np.inf)
    return subsets.listed.table(subsets.top)[chosen, :2], strengths


def _gather(
    subject: Subject, examined: list[_Examined], orders: tuple[int, ...], remarks: list[str]
) -> Interactions:
    """The terms of these orders, by ascending order."""
    problem, plans = subject.problem, [each.plan for each in examined]
    names, width = problem.variables.names, max(plan.subsets.top for plan in plans)
    columns = []
    doubts: list[str] = []
    for plan, found in examined:
        subsets, is_shown = plan.subsets.listed.table(width), np.isin(plan.subsets.term_orders, orders)
        doubts += notes.on_doubts(names, subsets, found.doubts, is_shown)
        with np.errstate(all="ignore"):
            errors = error_in_units_of_f(problem.reduction, found.values, found.errors.of_each())
        values = in_units_of_f(problem.reduction, found.values)
        columns.append([each[is_shown] for each in (plan.subsets.term_orders, subsets, values, errors)])
    sizes, subsets, values, errors = map(np.concatenate, zip(*columns, strict=True))
    by_order = np.argsort(sizes, kind="stable")
    return Interactions(
        names,
        num_samples=min(plan.num_samples for plan in plans),
        reliable=not doubts,
        notes=(*doubts, *notes.on_method(problem.source, plans, subject.why), *subject.notes, *remarks),
        _where=subject.inputs.where,
        _library=subject.inputs.schema.library,
        _subsets=subsets[by_order],
        _values=values[by_order].astype(np.float64),
        _errors=errors[by_order].astype(np.float64),
    )
