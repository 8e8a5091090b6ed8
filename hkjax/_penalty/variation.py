"""The variation as a training penalty: a cheap, unbiased, differentiable estimate."""

import dataclasses
import functools
import math
import numbers
import warnings
from typing import Literal, get_args

import jax
import numpy as np

from hkjax._box import Box, Domain, as_box, check_columns, check_inside, columns_of
from hkjax._checks import (
    as_count,
    as_key,
    as_non_negative,
    as_positive,
    as_real_array,
    check_choice,
    replicated,
)
from hkjax._data.columns import column_names
from hkjax._data.tables import check_codes, read_table
from hkjax._data.variables import Columns, Groups, read_variables
from hkjax._derivatives.kinks import autodiff_order, check_forward_mode, find_kinks
from hkjax._devices import trace_inside_shard_map
from hkjax._discrepancy.measures import as_rows
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.precision import with_full_precision
from hkjax._networks.batch_norm import BATCH
from hkjax._penalty.saturation import Saturated
from hkjax._sequences import key_words
from hkjax._terms import levels
from hkjax._terms.estimator import estimate_sum
from hkjax._terms.faces import DEVIATIONS_PER_SIDE, Faces, NearRows, as_faces
from hkjax._terms.groups import Rules
from hkjax._terms.jumps import with_gradient_of
from hkjax._terms.plan import Options, plan_sum
from hkjax._terms.posing import pose_on_box, read_reduction, rules_for, trace_on_rows
from hkjax._terms.problem import Problem
from hkjax._terms.reductions import Reduction
from hkjax._terms.rows import DrawnRows
from hkjax._terms.subsets import Orders, as_orders
from hkjax._types import Anchor, ArrayLike, KeyLike, Method, Model, PyTree, Weights

_STEP_ON_A_BOX = DEVIATIONS_PER_SIDE / 2  # small cells see mostly rounding and single kinks
_ON_KINKS = {
    "auto": 'so the penalty uses corner differences. Smooth activations do better; method="grid" is silent',
    "autodiff": "whose share autodiff cannot see: the penalty is too small, and may be zero",
}


def variation_penalty(
    f: Model,
    domain: Domain | PyTree,
    key: KeyLike,
    orders: Orders = (1, 2, 3),
    anchor: Anchor = None,
    num_samples: int = 16,
    reduction: Literal["mean", "sum"] = "mean",
    *,
    saturation: float | None = None,
    around: PyTree = None,
    radius: float = 0.0,
    categorical: Columns = (),
    groups: Groups | None = None,
    method: Method = "auto",
    order_weights: Weights | None = None,
    input_weights: Weights | None = None,
    budget: float = 60.0,
) -> jax.Array:
    """A scalar to add to a loss: an unbiased estimate of the mean of ∫ |∂_u f| over subsets u.

    With `anchor="upper"`, `orders=None` and `reduction="sum"` it estimates the Hardy–Krause variation.
    The default is unanchored, because a net can flatten on the anchor's faces and stay rough inside.
    If the input passes through a kink, as in a ReLU net, it warns and samples corner differences over
    cells half as wide as the box; their expectation is a lower bound on the variation.

    Args:
        f: maps one example to a scalar, or to an array whose entries' penalties are added.
            An NNX or Equinox module may be passed as it is, and runs in evaluation mode.
        domain: a `Box`, an integer d for the unit cube, or rows or a measure as `interactions` takes them.
            On those, each subset's term is the value that `interactions` gives it.
        key: a JAX random key. Use a new one at each step.
        orders: the subset sizes; those above the dimension are skipped, and None is all.
        anchor: None, "upper", "lower" or a point, as in `hardy_krause`.
        num_samples: the least number of (subset, point) pairs for each order. Unanchored orders up to 4
            share half as many points, and each point serves about as many subsets as there are inputs.
        reduction: "mean" or "sum" over the subsets of all the chosen orders.
        saturation: a size s past which terms count less: each |∂_u f| becomes s log(1 + |∂_u f| / s),
            in unit-cube coordinates. This spares real interactions, and the result is below the variation.
        around: a batch of examples to sample at, instead of the whole domain, which still gives the scales.
        radius: how far samples stray from `around`, as a fraction of each side.
        categorical, groups: for rows, as in `interactions`.
        method: "autodiff", "grid" (corner differences, with no warning) or "auto".
        order_weights: a term is multiplied by the weight of its order.
        input_weights: a term is multiplied by the weights of its coordinates. Either kind is one number,
            one for each, or a mapping from orders, coordinates or column names.
        budget: the most work for one step, roughly in seconds, judged from f's operations. More is refused.

    Examples:
        >>> import hkjax, jax
        >>> penalty = hkjax.variation_penalty(lambda x: 3 * x[0] * x[1], 2, jax.random.key(0), orders=(2,))
        >>> round(float(penalty), 3)
        3.0
    """
    options = Options(as_count("num_samples", num_samples), budget)
    check_choice("reduction", reduction, ("mean", "sum"))
    check_choice("method", method, get_args(Method))
    radius = as_non_negative("radius", radius)
    if isinstance(domain, Box | numbers.Integral):
        if groups is not None or np.size(np.array(categorical, object)):
            raise ValueError("categorical and groups need rows to draw from. Pass the rows as domain.")
        box = as_box(domain)
        orders = as_orders(orders, box.dim)
        sizes = read_reduction("l1", order_weights, input_weights, orders, box.shape, columns_of(box))
        faces = _near(around, radius, box, as_faces(box, anchor, _STEP_ON_A_BOX))
        problem = pose_on_box(f, box, faces, _saturated(sizes, saturation, orders), key, full_precision=False)
        numeric_part = problem.program.graph
    else:
        if anchor is not None or radius:
            raise ValueError(
                "anchor and radius need a box. Leave them out, or pass Box.from_data(rows) as domain."
            )
        problem, numeric_part = pose_on_rows(f, domain, key, categorical, groups, around=around)
        orders, names = as_orders(orders, problem.dim), problem.variables.names
        sizes = read_reduction("l1", order_weights, input_weights, orders, (problem.dim,), names)
        problem = dataclasses.replace(problem, reduction=_saturated(sizes, saturation, orders))
    kinks = () if method == "grid" else find_kinks(numeric_part, orders[-1])
    if kinks and method == "autodiff":
        check_forward_mode(numeric_part, 'pass method="grid"')
    takes_differences = method == "grid" or (method == "auto" and bool(kinks))
    total = sum_of_terms(
        problem, orders, None if takes_differences else autodiff_order(numeric_part), options
    )
    if kinks:
        warnings.warn(f"f passes its input through {', '.join(kinks)}, {_ON_KINKS[method]}.", stacklevel=2)
    return total / float(sum(math.comb(problem.dim, order) for order in orders) if reduction == "mean" else 1)


def sum_of_terms(
    problem: Problem,
    orders: tuple[int, ...],
    smoothness: float | None,
    options: Options,
    is_rough: bool = False,
) -> jax.Array:
    """An unbiased estimate of the sum of the terms of all the subsets of these orders.

    `smoothness` is the highest order that autodiff gets right, or None to take differences. An estimate that
    `is_rough` may take a pair as a difference of the gradient.
    """
    rules = rules_for(problem, 0 if smoothness is None else math.inf, trusts_gradients=True)
    if is_rough and smoothness is not None and rules.num_gradients:
        return _sum(problem, dataclasses.replace(rules, splits_pairs=True), orders, options)
    total = _sum(problem, rules, orders, options)
    if smoothness != orders[-1]:
        return total

    def by_differences(problem: Problem) -> jax.Array:
        top = _sum(problem, dataclasses.replace(rules, autodiff_order=0), orders[-1:], options)
        return top + _sum(problem, rules, orders[:-1], options) if orders[:-1] else top

    return with_gradient_of(by_differences, total, problem, orders[-1])


def _sum(problem: Problem, rules: Rules, orders: tuple[int, ...], options: Options) -> jax.Array:
    # A difference of rounded values is biased away from zero. A derivative is only as rough as f itself.
    if rules.autodiff_order == 0 or rules.splits_pairs or any(problem.variables.is_discrete):
        problem = dataclasses.replace(problem, function=with_full_precision(problem.program))
    return estimate_sum(problem, plan_sum(problem, rules, orders, options))


def pose_on_rows(
    f: Model,
    rows: PyTree,
    key: KeyLike,
    categorical: Columns,
    groups: Groups | None,
    *,
    around: PyTree = None,
    name: str = "domain",
    is_batch: bool = False,
) -> tuple[Problem, Graph]:
    """Check the rows, which are the argument `name`, and trace f. The graph is what numeric inputs reach.

    A batch may be one row, and BatchNorm's statistics are marked for it to fill in.
    """
    table = as_rows(rows, name) or read_table(name, rows)
    sampled = table if around is None else read_table("around", around, like=table.schema)
    variables = read_variables(table.schema, categorical, groups)
    if len(table.rows) < 2 and not is_batch:
        raise ValueError(f"{name} has one row, which gives its columns no spread. Pass the training rows.")
    words, dtype = key_words(as_key(key)), np.dtype(jax.dtypes.canonicalize_dtype(table.rows.dtype))
    check_codes(name, table, dtype)
    trace = functools.partial(
        trace_on_rows,
        f,
        table.schema,
        variables,
        rows=table.rows,
        origin=name,
        full_precision=False,
        axis=BATCH if is_batch else None,
    )
    traced, arrays = trace_inside_shard_map(
        trace, table.rows.shape[1:], dtype, (table.rows, sampled.rows), words
    )
    levels.check_look_ups(name, traced.program, table, traced.variables)
    if around is not None:
        levels.check_look_ups("around", traced.program, sampled, traced.variables)
    source = DrawnRows.of(*arrays, traced.variables, dtype)
    return Problem(traced.program, source, Reduction(), words, traced.variables), traced.numeric_part


def _saturated(sizes: Reduction, saturation: float | None, orders: tuple[int, ...]) -> Reduction:
    if saturation is None:
        return sizes
    saturations = np.full(orders[-1] + 1, as_positive("saturation", saturation))
    return Saturated(sizes.order_weights, sizes.input_weights, saturations=saturations)


def _near(around: ArrayLike | None, radius: float, box: Box, faces: Faces) -> Faces:
    if around is None:
        if radius:
            raise ValueError(
                "radius has no effect without around. Pass the batch to sample near as around=x."
            )
        return faces
    check_columns("around", column_names(around), box)
    batch = as_real_array("around", around)
    if batch.ndim == 0 or batch.shape[1:] != box.shape:
        raise ValueError(
            f"around has shape {batch.shape}. Pass a batch of inputs, each of shape {box.shape}."
        )
    check_inside("around", batch, box)
    rows = replicated(batch).reshape(len(batch), -1)
    return NearRows(faces.lower, faces.upper, faces.anchor, faces.step, rows=rows, radius=radius)
