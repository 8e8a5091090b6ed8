"""The interactions as a reduction: each term by itself, for all the subsets of an order or a screened few."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from hkjax._errors import TooLargeError
from hkjax._interactions import notes
from hkjax._interactions.result import Interactions
from hkjax._interactions.shares import find_shares
from hkjax._terms import blur, row_checks, selection
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.doubts import Doubt
from hkjax._terms.estimates import Estimates, error_in_units_of_f, in_units_of_f
from hkjax._terms.estimator import estimate_each
from hkjax._terms.groups import Rules, evaluations_of
from hkjax._terms.plan import Options, Plan, plan_each
from hkjax._terms.posing import rules_for
from hkjax._terms.subject import Subject
from hkjax._terms.subsets import Listed, Subsets
from hkjax._types import Subset

_NARROWER = 16  # the step, where the first one blurs f
_NOTICEABLE = 0.01  # as a share of the largest value of an order


class _Examined(NamedTuple):
    subject: Subject  # with the step that was taken
    plan: Plan
    found: Estimates


def of_listed(subject: Subject, listed: Listed, options: Options) -> Interactions:
    rules = rules_for(subject.problem, subject.autodiff_order, trusts_gradients=True)
    examined = _examine(subject, rules, listed, options)
    return _gather([examined], examined.plan.subsets.orders, ["only the listed subsets were examined"])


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
        examined.append(
            _examine(examined[0].subject, rules, Listed(problem.dim, given=tuple(chosen)), options)
        )
    return _gather(examined, orders, remarks)


def _examine(subject: Subject, rules: Rules, listed: Listed, options: Options) -> _Examined:
    problem, plan = subject.problem, plan_each(subject.problem, rules, Subsets(listed), options)
    found = estimate_each(problem, plan)
    found.doubts[Doubt.BLURRED] = is_blurred = blur.is_blurred(problem, plan, found)
    if is_blurred.any() and problem.source.step == subject.inputs.step:
        finer = dataclasses.replace(problem, source=problem.source.with_step(problem.source.step / _NARROWER))
        note = f"a step of {problem.source.step:g} would blur f's slopes, so a shorter one was taken"
        return _examine(subject._replace(problem=finer, notes=(*subject.notes, note)), rules, listed, options)
    wary = rules_for(subject.problem, subject.autodiff_order)
    if np.isnan(found.values).any() and wary.num_gradients != rules.num_gradients:
        # An infinite slope may have spoilt the gradients. One subset at a time keeps the others apart.
        return _examine(subject, dataclasses.replace(rules, num_gradients=None), listed, options)
    return _Examined(subject, plan, found)


def _pairs_present(examined: _Examined) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that do not vanish, and their strengths. NaN counts, so that larger subsets show it."""
    subsets, found = examined.plan.subsets, examined.found
    is_present = ~(found.values <= found.errors.rounding) | np.isinf(found.values)
    chosen = is_present & (subsets.term_orders == 2)
    strengths = np.nan_to_num(found.values[chosen], nan=np.inf, posinf=np.inf)
    return subsets.listed.table(subsets.top)[chosen, :2], strengths


def _gather(examined: list[_Examined], orders: tuple[int, ...], remarks: list[str]) -> Interactions:
    """The terms of these orders, by ascending order."""
    subject = examined[-1].subject
    problem, plans = subject.problem, [each.plan for each in examined]
    names, width = problem.variables.names, max(plan.subsets.top for plan in plans)
    columns = []
    doubts: list[str] = []
    for _, plan, found in examined:
        subsets, is_shown = plan.subsets.listed.table(width), np.isin(plan.subsets.term_orders, orders)
        doubts += notes.on_doubts(names, subsets, found.doubts, is_shown)
        with np.errstate(all="ignore"):
            errors = error_in_units_of_f(problem.reduction, found.values, found.errors.of_each())
        values = in_units_of_f(problem.reduction, found.values)
        columns.append([each[is_shown] for each in (plan.subsets.term_orders, subsets, values, errors)])
    sizes, subsets, values, errors = map(np.concatenate, zip(*columns, strict=True))
    if isinstance(problem.source, DealtRows):
        # The scales come from the same rows, so their errors may all point the way of the mean's.
        errors = errors + values * np.append(problem.source.scale_errors(), 0)[subsets].sum(axis=1)
    is_noticeable = _is_noticeable(sizes, values)
    wild = [each for each in row_checks.wild_inputs(subject) if (subsets[is_noticeable] == each.input).any()]
    doubts = [f"unreliable: {each.doubt}" for each in wild] + doubts
    evaluations = sum(plan.num_samples * evaluations_of(plan.groups) for plan in plans)
    shares, num_rows = find_shares(subject, subsets, values, evaluations, plans[0].options.budget)
    collinear, by_order = row_checks.collinear_inputs(subject), np.argsort(sizes, kind="stable")
    remarks = [
        *subject.notes,
        *map(row_checks.on_collinear, collinear),
        *notes.on_method(problem.source, plans, subject.why),
        *remarks,
    ]
    return Interactions(
        names,
        num_samples=min(plan.num_samples for plan in plans),
        reliable=not doubts,
        notes=(*doubts, *remarks),
        _where=subject.inputs.where,
        _library=subject.inputs.schema.library,
        _subsets=subsets[by_order],
        _values=values[by_order].astype(np.float64),
        _errors=errors[by_order].astype(np.float64),
        score=subject.score,
        collinear=collinear,
        _shares=shares[by_order],
        _num_for_shares=num_rows,
    )


def _is_noticeable(sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
    largest = np.zeros(sizes.max(initial=0) + 1)
    np.fmax.at(largest, sizes, values)
    return values > _NOTICEABLE * largest[sizes]
