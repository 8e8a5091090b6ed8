"""The usual losses, each with bounds on its slopes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hkjax._checks import check_choice, is_concrete

CLASS_LOSSES = ("cross_entropy", "logistic", "hinge")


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
        name: as the caller gives it.
        value: the loss, summed over the outputs.
        slopes: bounds on each entry of its gradient in the prediction, and in the label.
        labels: the range of a label that is fixed but not given. For classes, the negative and the
            positive label.
    """

    name: str
    value: Callable[[Any, Any], Any]
    slopes: Callable[[Ranges], tuple[Any, Any]]
    labels: tuple[Any, Any] = (-math.inf, math.inf)

    @property
    def is_for_classes(self) -> bool:
        return self.name in CLASS_LOSSES

    def reading(self, negative: Any, positive: Any = 1) -> "Loss":
        """The same loss for two other labels. The map between them is affine, and so smooth."""
        if is_concrete(negative):
            negative, positive = float(negative), float(positive)
        scale = (self.labels[1] - self.labels[0]) / (positive - negative)

        def own(y: Any) -> Any:
            return self.labels[0] + scale * (y - negative)

        def slopes(r: Ranges) -> tuple[Any, Any]:
            in_prediction, in_label = self.slopes(
                Ranges(r.prediction, own(r.label_low), own(r.label_high), r.residual)
            )
            return in_prediction, scale * in_label

        return Loss(self.name, lambda p, y: self.value(p, own(y)), slopes, (negative, positive))

    def for_labels(self, name: str, y: Any) -> "Loss":
        """The loss that reads these labels rightly, whether they are 0/1 or ±1."""
        if not self.is_for_classes:
            return self
        has_negative, has_zero = (y < 0).any(), (y == 0).any()
        if not is_concrete(y):
            return self.reading(jnp.where(has_negative, -1.0, jnp.where(has_zero, 0.0, self.labels[0])))
        if (has_negative and has_zero) or (np.abs(y).max() > 1 and self.name != "cross_entropy"):
            raise ValueError(
                f"{name} runs from {y.min():g} to {y.max():g}, but the {self.name} loss takes two classes. "
                "Pass labels 0 and 1, or −1 and 1."
            )
        return self.reading(-1 if has_negative else 0) if has_negative or has_zero else self


def _cross_entropy(p: Any, y: Any) -> Any:
    return jax.nn.logsumexp(p) - jnp.sum(y * p)


def _probability_slopes(r: Ranges) -> tuple[Any, Any]:
    # The gradient in p is a probability less the label.
    return jnp.maximum(r.label_high, 1 - r.label_low), r.prediction


def _ones(r: Ranges) -> tuple[Any, Any]:
    return (jnp.ones_like(r.residual),) * 2


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", lambda p, y: jnp.sum((p - y) ** 2), lambda r: (2 * r.residual,) * 2),
        Loss("absolute", lambda p, y: jnp.sum(jnp.abs(p - y)), _ones),
        Loss(
            "huber", lambda p, y: jnp.sum(optax.huber_loss(p, y)), lambda r: (jnp.minimum(r.residual, 1),) * 2
        ),
        Loss(
            "hinge", lambda p, y: jnp.sum(jax.nn.relu(1 - y * p)), lambda r: (r.label, r.prediction), (-1, 1)
        ),
        Loss("logistic", lambda p, y: jnp.sum(jax.nn.softplus(p) - y * p), _probability_slopes, (0, 1)),
        Loss("cross_entropy", _cross_entropy, _probability_slopes, (0, 1)),
    )
}


def as_loss(loss: Any) -> Loss:
    """The loss of that name, or a `Loss` as it is."""
    if isinstance(loss, Loss):
        return loss
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]
