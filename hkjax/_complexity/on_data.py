"""Measures of a network on labelled examples."""

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import as_examples, as_labels, is_too_fine, require_finite
from hkjax._columns import as_numbers
from hkjax._data.classes import as_class_indices, is_text
from hkjax._derivatives.kinks import check_forward_mode
from hkjax._errors import NotApplicableError, UnsuitableFunctionError
from hkjax._jaxpr.builder import as_program
from hkjax._losses.margins import margins_of, one_hot_of
from hkjax._losses.named import as_loss
from hkjax._networks.layers import network_function, shape_errors
from hkjax._networks.parameters import is_weights_only, read_pairs, split_parameters
from hkjax._promotion import standard_promotion
from hkjax._types import ActivationLike, Array, ArrayLike, LossLike, Network


@standard_promotion()
def margins(network: Network, x: ArrayLike, y: ArrayLike, *, activation: ActivationLike = None) -> jax.Array:
    """Each example's margin: the true class's output less the largest other one. Positive if correct.

    With one output f it is f for the label 1, and −f for the label 0 or −1. Any architecture is covered.

    Args:
        network: see `hkjax.complexity`, also for `activation`.
        x: examples along the first axis.
        y: their classes: indices, numbers from 1 to K, declared categories, or text in sorted order.

    Examples:
        >>> from hkjax import complexity
        >>> complexity.margins([([[1, 0, 0], [0, 1, 0]], None)], [[3, 1], [3, 1]], [0, 1]).tolist()
        [2.0, -2.0]
    """
    x = as_examples("x", x)
    outputs = _predict(network, x, activation).reshape(len(x), -1)
    found = margins_of(outputs, as_labels("y", as_class_indices("y", y, outputs), len(x)))
    return jnp.asarray(require_finite("x", found, x.reshape(len(x), -1), axis=1))


@standard_promotion()
def fisher_rao(
    network: Network, x: ArrayLike, y: ArrayLike, loss: LossLike, *, activation: ActivationLike = None
) -> jax.Array:
    """The mean over the examples of ⟨θ, ∇_θ loss_i⟩², with θ all parameters, biases included. Exact.

    It costs one forward-mode pass, and covers any architecture whose parameters can be read.

    Args:
        network: see `hkjax.complexity`, also for `activation`. A plain function hides its parameters.
        x: examples along the first axis.
        y: their labels. Classes are as in `margins`; "cross_entropy" also takes rows of probabilities.
        loss: a name that `lipschitz_bound` lists, or a function of one prediction and one label.

    Examples:
        >>> from hkjax import complexity
        >>> float(complexity.fisher_rao([([[2]], None)], [[1]], [0], "squared"))
        64.0
    """
    inputs = as_examples("x", x)
    outputs = _predict(network, inputs, activation)
    # Numbers from 1 to K are classes only for a loss that takes classes.
    if (not callable(loss) and as_loss(loss).is_for_classes) or is_text(y):
        y = as_class_indices("y", y, outputs)
    labels = as_labels("y", y, len(inputs))
    given = labels
    if callable(loss):
        # A loss of the caller's may index by integer labels.
        given = _held_by_jax(as_numbers("y", y)) if is_concrete(y) else jnp.asarray(y)
    model = read_pairs(network) if is_weights_only(network) else network
    parameters, rebuild = split_parameters(model)
    if not jax.tree.leaves(parameters):
        raise UnsuitableFunctionError(
            "network hides its parameters. Pass the module (for Linen, module.bind(variables))."
        )

    def losses(scale: jax.Array) -> jax.Array:
        scaled = jax.tree.map(lambda p: scale * p, parameters)
        predictions = _predict(rebuild(scaled), inputs, activation)
        return _losses(loss, predictions, given)

    # The derivative along the ray through θ is ⟨θ, ∇ loss⟩. Its precision also widens bfloat16.
    one = jnp.ones((), jnp.result_type(float))
    graph = as_program(jax.make_jaxpr(losses)(one)).graph
    check_forward_mode(graph, "use another measure", "network")
    _, slopes = jax.jvp(losses, (one,), (one,))
    norm = require_finite("x", jnp.mean(slopes**2), inputs)
    return jnp.asarray(require_finite("y", norm, labels))


def _held_by_jax(labels: np.ndarray) -> jax.Array:
    dtype = jax.dtypes.canonicalize_dtype(labels.dtype)
    narrow = jax.dtypes.canonicalize_dtype(float)
    is_wrapped = labels.dtype.kind in "iu" and (labels.astype(dtype) != labels).any()
    if is_wrapped or is_too_fine(labels.astype(float), narrow):
        raise NotApplicableError(
            f"y is too large for its spread to reach a custom loss in {narrow}. Subtract a typical value "
            "from it and from the predictions, or use x64 mode."
        )
    return jnp.asarray(labels)


def _predict(network: Network, x: Array, activation: ActivationLike) -> jax.Array:
    f = network_function(network, activation)
    try:
        with jax.default_matmul_precision("highest"):
            outputs = jax.vmap(f)(jnp.asarray(x))
    except shape_errors() as error:
        raise ValueError(f"network fails on x's examples of shape {x.shape[1:]} ({error}).") from error
    return outputs.astype(np.float64 if outputs.dtype == np.float64 else np.float32)


def _losses(loss: LossLike, predictions: jax.Array, labels: Array) -> jax.Array:
    if callable(loss):
        # A loss that counts errors has no derivative unless it is a real number.
        return jax.vmap(lambda p, y: jnp.sum(loss(p, y), dtype=p.dtype))(predictions, labels)
    predictions = predictions.reshape(len(labels), -1)
    labels = labels.reshape(len(labels), -1)
    rule = as_loss(loss)
    are_class_indices = labels.shape[1] == 1 and predictions.shape[1] > 1
    if loss == "cross_entropy" and are_class_indices:
        labels = one_hot_of(labels[:, 0], predictions.shape[1])
    else:
        rule = rule.for_labels("y", labels)
    if labels.shape != predictions.shape:
        raise ValueError(
            f"y has {labels.shape[1]} values for each example but network has {predictions.shape[1]} "
            "outputs. Make them equal."
        )
    targets = labels.astype(predictions.dtype)
    if not rule.is_for_classes:
        # These losses read only the residual, so the digits that rounding takes from a label can still
        # count. The barrier keeps XLA from adding the label's two parts up again.
        predictions = jax.lax.optimization_barrier(predictions - targets)
        targets = (labels - targets).astype(predictions.dtype)
    values = jax.vmap(rule.value)(predictions, jnp.asarray(targets))
    # A hinge's slope would lose the NaN that marks a bad traced label.
    return jnp.asarray(require_finite("y", values, labels))
