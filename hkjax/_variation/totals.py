"""The variation as a reduction: the terms, sampled or summed on grids, added up in total and by order."""

import dataclasses
import functools
import math
from typing import Literal

import jax
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._claims import Kind
from hkjax._cost import seconds_for
from hkjax._derivatives.kinks import autodiff_order
from hkjax._grids.layouts import MAX_FACE_VALUES, GridPlan, lay_out, plan_grids
from hkjax._grids.sums import grid_sums
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.linear import without_offsets
from hkjax._terms.doubts import as_bits
from hkjax._terms.estimates import Estimates, error_in_units_of_f, in_units_of_f, sums_of
from hkjax._terms.estimator import estimate_each
from hkjax._terms.groups import Rules
from hkjax._terms.jumps import with_gradient_of
from hkjax._terms.plan import Options, Plan, plan_each
from hkjax._terms.problem import Problem
from hkjax._terms.subsets import Subsets
from hkjax._types import Array
from hkjax._variation.result import Variation, grid_kind


def by_sampling(problem: Problem, rules: Rules, subsets: Subsets, options: Options) -> Variation:
    plan = plan_each(problem, rules, subsets, options)
    # Under jit even a constant that goes to a device is traced.
    if not is_concrete(problem, jax.device_put(0)):
        return _sampled_in_one_program(problem, plan)
    # In NumPy, NaN and infinity have their meanings too.
    with np.errstate(all="ignore"):
        return jax.device_put(_sampled(problem.on_host(), plan, is_traced=False))


def _sampled(problem: Problem, plan: Plan, is_traced: bool = True) -> Variation:
    found = estimate_each(problem, plan, is_traced)
    if is_traced and autodiff_order(problem.program.graph) == plan.subsets.top:
        by_differences = functools.partial(_by_differences, plan)
        sums = with_gradient_of(by_differences, (found.values, found.by_input), problem, plan.subsets.top)
        found = found._replace(values=sums[0], by_input=sums[1])
    if plan.subsets.orders[0] == 1:
        # Sampling can miss a pole on the boundary. One in a single input leaves the higher orders finite.
        poles = array_library(found).where(plan.subsets.term_orders == 1, found.poles, 0)
        found = found._replace(values=found.values + poles.astype(found.values.dtype))
    return _added_up(problem, plan.subsets, found, "autodiff", len(plan.counts))


def _by_differences(plan: Plan, problem: Problem) -> tuple[Array, Array]:
    splits_pairs = plan.rules.num_gradients is not None and not problem.is_anchored
    rules = dataclasses.replace(plan.rules, autodiff_order=plan.subsets.top - 1, splits_pairs=splits_pairs)
    options = dataclasses.replace(plan.options, num_samples=plan.num_samples)
    found = estimate_each(problem, plan_each(problem, rules, plan.subsets, options), is_traced=True)
    return found.values, found.by_input


_sampled_in_one_program = jit_by_graph(_sampled, static_argnums=1)


def by_grids(problem: Problem, subsets: Subsets, options: Options, size: int | None) -> Variation:
    """Outside jit, `rtol` doubles the top order's grid until the sums settle, diverge, or reach a limit."""
    problem = dataclasses.replace(problem, function=without_offsets(problem.program))
    result = _on_grids(problem, plan_grids(problem, subsets, options, size))
    if not (options.rtol and is_concrete(result)):
        return result
    affordable = options.budget / seconds_for(problem.footprint.work, options.platform)
    most_points = min(MAX_FACE_VALUES / problem.program.graph.output.size, affordable)
    while not (result.reliable or result.diverges or math.isnan(result.value)):
        plan = lay_out(problem, subsets, options, 2 * max(result.grid_sums[subsets.top]))
        if plan.num_points > most_points:
            break
        coarser, result = result, _on_grids(problem, plan)
        if result.value < coarser.value:  # rounding hides the finer cells
            return coarser
    return result


@functools.partial(jit_by_graph, static_argnums=1)
def _on_grids(problem: Problem, plan: GridPlan) -> Variation:
    found, diverges, by_order = grid_sums(problem, plan)
    result = _added_up(problem, plan.subsets, found, "grid", plan.num_replicates)
    sums = jax.tree.map(functools.partial(in_units_of_f, problem.reduction), by_order)
    kind = grid_kind(plan.subsets.listed, plan.subsets.orders, problem.is_anchored)
    return dataclasses.replace(result, kind=kind, diverges=diverges, _grid_sums=sums)


def _added_up(
    problem: Problem,
    subsets: Subsets,
    found: Estimates,
    method: Literal["autodiff", "grid"],
    num_replicates: int,
) -> Variation:
    xp, reduction, orders = array_library(found), problem.reduction, subsets.term_orders
    # A row for each order, and a last one for the total.
    parts = np.vstack([np.array(subsets.orders)[:, None] == orders, np.ones(len(orders), bool)])
    sums = sums_of(found.values, parts)
    errors = found.errors.of_sums(parts) + sums_of(found.errors.rounding, parts)
    errors = error_in_units_of_f(reduction, sums, errors)
    term_errors = error_in_units_of_f(reduction, found.values, found.errors.of_each())
    sums, terms, by_input = (in_units_of_f(reduction, each) for each in (sums, found.values, found.by_input))
    doubts, num_listed = as_bits(found.doubts), len(subsets.listed)
    return Variation(
        value=sums[-1],
        stderr=errors[-1],
        by_input=xp.asarray(by_input.reshape(problem.program.graph.input.shape)),
        num_samples=xp.asarray(found.num_samples).astype(np.int32),
        diverges=xp.asarray(False),
        reliable=xp.isfinite(sums[-1]) & (doubts == 0),
        _order_values=xp.asarray(sums[:-1]),
        _order_errors=xp.asarray(errors[:-1]),
        _subset_values=xp.asarray(terms[:num_listed]),
        _subset_errors=xp.asarray(term_errors[:num_listed]),
        _finds={k: (finds.subsets, terms[subsets.terms_of(k)[:-1]]) for k, finds in found.finds.items()},
        _grid_sums={},
        kind=Kind.ESTIMATE,
        method=method,
        notes=(),
        num_replicates=num_replicates,
        _orders=subsets.orders,
        _subsets=subsets.listed,
        _doubts=doubts,
    )
