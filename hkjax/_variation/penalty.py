"""The variation as a training penalty: a cheap, unbiased, differentiable estimate."""

import warnings

import jax

from hkjax import _cost, _sequences
from hkjax._box import Box, Domain, as_box, check_columns, check_inside
from hkjax._checks import as_count, as_non_negative, as_positive, as_real_array, check_choice, replicated
from hkjax._data.columns import column_names
from hkjax._derivatives.kinks import check_forward_mode, find_kinks
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._types import Anchor, Array, ArrayLike, KeyLike, Model, Weights
from hkjax._variation import subsets
from hkjax._variation.integrand import pose, read_weights
from hkjax._variation.penalty_terms import Settings, estimate
from hkjax._variation.subsets import Orders


def variation_penalty(
    f: Model,
    domain: Domain,
    key: KeyLike,
    orders: Orders = (1, 2, 3),
    anchor: Anchor = None,
    num_samples: int = 16,
    reduction: str = "mean",
    *,
    saturation: float | None = None,
    around: ArrayLike | None = None,
    radius: float = 0.0,
    method: str = "auto",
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
        domain: a `Box`, or an integer d for the unit cube.
        key: a JAX random key. Use a new one at each step.
        orders: the subset sizes; those above the dimension are skipped, and None is all.
        anchor: None, "upper", "lower" or a point, as in `hardy_krause`.
        num_samples: the least number of (subset, point) pairs for each order. Unanchored orders up to 4
            share half as many points, and each point serves about as many subsets as there are inputs.
        reduction: "mean" or "sum" over the subsets of all the chosen orders.
        saturation: a size s past which terms count less: each |∂_u f| becomes s log(1 + |∂_u f| / s),
            in unit-cube coordinates. This spares real interactions, and the result is below the variation.
        around: a batch of examples in the box to sample at, instead of the whole box.
        radius: how far samples stray from `around`, as a fraction of each side.
        method: "autodiff", "grid" (corner differences, with no warning) or "auto".
        order_weights: a term is multiplied by the weight of its order.
        input_weights: a term is multiplied by the weights of its coordinates. Either kind is one number,
            one for each, or a mapping from orders, coordinates or column names.
        budget: the most work for one step, roughly in seconds, judged from f's operations. More is refused.

    Example:
        >>> import hkjax, jax
        >>> penalty = hkjax.variation_penalty(lambda x: 3 * x[0] * x[1], 2, jax.random.key(0), orders=(2,))
        >>> round(float(penalty), 3)
        3.0
    """
    box = as_box(domain)
    orders, num_samples = subsets.as_orders(orders, box.dim), as_count("num_samples", num_samples)
    if num_samples > _sequences.MAX_POINTS:
        raise ValueError(f"num_samples is {num_samples}, above the limit of 2^24. Use fewer at each step.")
    check_choice("reduction", reduction, ("mean", "sum"))
    check_choice("method", method, ("auto", "autodiff", "grid"))
    radius = as_non_negative("radius", radius)
    saturation = None if saturation is None else as_positive("saturation", saturation)
    batch, budget = _as_batch(around, radius, box), _cost.as_budget(budget)
    weights = read_weights(order_weights, input_weights, orders, box)
    problem = pose(f, box, anchor, key, weights, batch=batch, full_precision=False)
    graph = problem.program.graph
    # Each order takes 2^order evaluations at a point, and the training step's gradient twice as many again.
    operations = 3 * num_samples * sum(map(_cost.evaluations_for, orders)) * footprint(graph).work
    seconds = _cost.seconds_for(operations, jax.default_backend())
    _cost.check_budget(seconds, budget, f"One step with num_samples={num_samples}", "Lower num_samples")
    method = _choose_method(method, graph, orders[-1])
    return estimate(problem, batch, Settings(orders, num_samples, reduction, method, radius, saturation))


def _as_batch(around: ArrayLike | None, radius: float, box: Box) -> Array | None:
    if around is None:
        if radius:
            raise ValueError(
                "radius has no effect without around. Pass the batch to sample near as around=x."
            )
        return None
    check_columns("around", column_names(around), box)
    batch = as_real_array("around", around)
    if batch.ndim == 0 or batch.shape[1:] != box.shape:
        raise ValueError(
            f"around has shape {batch.shape}. Pass a batch of inputs, each of shape {box.shape}."
        )
    check_inside("around", batch, box)
    return replicated(batch).reshape(len(batch), -1)


def _choose_method(method: str, graph: Graph, order: int) -> str:
    kinks = find_kinks(graph, order)
    if method == "grid" or not kinks:
        return "grid" if method == "grid" else "autodiff"
    if method == "autodiff":
        check_forward_mode(graph, 'pass method="grid"')
        remark = "whose share autodiff cannot see: the penalty is too small, and may be zero"
    else:
        remark = (
            'so the penalty uses corner differences. Smooth activations do better; method="grid" is silent'
        )
    warnings.warn(f"f passes its input through {', '.join(kinks)}, {remark}.", stacklevel=3)
    return "grid" if method == "auto" else method
