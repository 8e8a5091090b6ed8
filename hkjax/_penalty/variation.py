"""The variation as a training penalty: a cheap, unbiased, differentiable estimate."""

import dataclasses
import math
import numbers
import warnings
from typing import Literal, cast, get_args

import jax
import numpy as np

from hkjax._box import Box, Domain, as_box, check_columns, check_inside, columns_of
from hkjax._checks import (
    as_count,
    as_non_negative,
    as_positive,
    as_real_array,
    check_choice,
    replicated,
)
from hkjax._data.columns import column_names
from hkjax._data.signs import SignsLike, read_signs
from hkjax._data.variables import Columns, Groups
from hkjax._derivatives.kinks import autodiff_order, check_forward_mode, find_kinks
from hkjax._penalty.rows import pose_on_rows
from hkjax._penalty.saturation import Saturated
from hkjax._penalty.signs import BoxOfRows, WrongSigned, read_signs_of_rows, subsets_of
from hkjax._penalty.sums import all_of, sum_of_terms
from hkjax._terms.faces import DEVIATIONS_PER_SIDE, Faces, NearRows, as_faces
from hkjax._terms.plan import Options
from hkjax._terms.posing import pose_on_box, read_reduction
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
    signs: SignsLike | None = None,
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
        signs: maps an input, or a tuple of inputs, to +1, -1 or 0, as in `certify.signs`. These subsets then
            take the place of `orders`, and each counts only with its part of the wrong sign, which for 0 is
            all of it. Rows stand for their whole box, and derivatives are in its unit-cube coordinates.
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
    if signs is not None and (anchor is not None or saturation is not None or around is not None):
        raise ValueError(
            "signs hold over the whole box, at any size. Leave out anchor, around and saturation."
        )
    if isinstance(domain, Box | numbers.Integral):
        if groups is not None or np.size(np.array(categorical, object)):
            raise ValueError("categorical and groups need rows to draw from. Pass the rows as domain.")
        box = as_box(domain)
        faces = _near(around, radius, box, as_faces(box, anchor, _STEP_ON_A_BOX))
        problem = pose_on_box(f, box, faces, Reduction(), key, full_precision=False)
        numeric_part, shape, names = problem.program.graph, box.shape, columns_of(box)
        asked = () if signs is None else read_signs(signs, names or tuple(range(box.dim)))
    else:
        if anchor is not None or radius:
            raise ValueError(
                "anchor and radius need a box. Leave them out, or pass Box.from_data(rows) as domain."
            )
        problem, numeric_part, schema = pose_on_rows(f, domain, key, categorical, groups, around=around)
        shape, names = (problem.dim,), problem.variables.names
        asked = () if signs is None else read_signs_of_rows(signs, schema, problem.variables, categorical)
        if asked:
            source = BoxOfRows.around(cast(DrawnRows, problem.source), asked, None, seeks_breaches=False)
            problem = dataclasses.replace(problem, source=source)

    subsets = subsets_of(asked, problem.dim) if asked else all_of(as_orders(orders, problem.dim), problem.dim)
    sizes = read_reduction("l1", order_weights, input_weights, subsets.orders, shape, names)
    if asked:
        sizes = WrongSigned(sizes.order_weights, sizes.input_weights, signs=asked, num_inputs=problem.dim)
    problem = dataclasses.replace(problem, reduction=_saturated(sizes, saturation, subsets.orders))

    # A kink spoils no first derivative, and a breach of a sign may be too narrow for differences to see.
    is_served = bool(asked) and autodiff_order(numeric_part) >= subsets.top
    kinks = () if method == "grid" or is_served else find_kinks(numeric_part, subsets.top)
    if kinks and method == "autodiff":
        check_forward_mode(numeric_part, 'pass method="grid"')
    takes_differences = method == "grid" or (method == "auto" and bool(kinks))
    smoothness = None if takes_differences else autodiff_order(numeric_part)
    total = sum_of_terms(problem, subsets, smoothness, options)
    if kinks:
        warnings.warn(f"f passes its input through {', '.join(kinks)}, {_ON_KINKS[method]}.", stacklevel=2)
    count = len(asked) or sum(math.comb(problem.dim, order) for order in subsets.orders)
    return total / float(count if reduction == "mean" else 1)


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
