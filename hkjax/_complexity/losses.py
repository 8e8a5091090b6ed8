"""The usual losses, each with bounds on its slopes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from hkjax._checks import check_choice


@dataclasses.dataclass(frozen=True)
class Ranges:
    """Bounds, one for each output, on the prediction p and the label y. Infinite where none is known."""

    prediction: Any  # on |p|
    label_low: Any
    label_high: Any
    residual: Any  # on |p - y|

    @property
    def label(self) -> Any:
        """The bound on |y|."""
        return jnp.maximum(-self.label_low, self.label_high)


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss of one prediction and one label, both flat.

    Attributes:
        value: the loss, summed over the outputs.
        slopes: bounds on each entry of its gradient in the prediction, and in the label.
        labels: the range of a label that is fixed but not given.
    """

    value: Callable[[Any, Any], Any]
    slopes: Callable[[Ranges], tuple[Any, Any]]
    labels: tuple[float, float] = (-jnp.inf, jnp.inf)


def _cross_entropy(p: Any, y: Any) -> Any:
    return jax.nn.logsumexp(p) - jnp.sum(y * p)


def _probability_slopes(r: Ranges) -> tuple[Any, Any]:
    # The gradient in p is a probability less the label.
    return jnp.maximum(r.label_high, 1 - r.label_low), r.prediction


LOSSES = {
    "squared": Loss(lambda p, y: jnp.sum((p - y) ** 2), lambda r: (2 * r.residual,) * 2),
    "absolute": Loss(lambda p, y: jnp.sum(jnp.abs(p - y)), lambda r: (jnp.ones_like(r.residual),) * 2),
    "huber": Loss(lambda p, y: jnp.sum(optax.huber_loss(p, y)), lambda r: (jnp.minimum(r.residual, 1),) * 2),
    "hinge": Loss(lambda p, y: jnp.sum(jax.nn.relu(1 - y * p)), lambda r: (r.label, r.prediction), (-1, 1)),
    "logistic": Loss(lambda p, y: jnp.sum(jax.nn.softplus(p) - y * p), _probability_slopes, (0, 1)),
    "cross_entropy": Loss(_cross_entropy, _probability_slopes, (0, 1)),
}


def as_loss(loss: Any) -> Loss:
    """The loss of that name."""
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]
