"""The usual losses, each with bounds on its slopes."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hkjax._arrays import is_concrete
from hkjax._checks import check_choice, require
from hkjax._types import Array, LossName, Numeric

CLASS_LOSSES = ("cross_entropy", "logistic", "hinge")

# Bounds on each entry of a loss's gradient: in the prediction, and in the label.
Slopes: TypeAlias = tuple[Array, Array]


@dataclasses.dataclass(frozen=True)
class Ranges:
    """Bounds, one for each output, on the prediction p and the label y. Infinite where none is known."""

    prediction: Array  # on |p|
    label_low: Array
    label_high: Array
    residual: Array  # on |p - y|

    @property
    def label(self) -> jax.Array:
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
    value: Callable[[Array, Array], jax.Array]
    slopes: Callable[[Ranges], Slopes]
    labels: tuple[Numeric, Numeric] = (-math.inf, math.inf)

    @property
    def is_for_classes(self) -> bool:
        return self.name in CLASS_LOSSES

    def reading(self, negative: Numeric, positive: Numeric = 1) -> "Loss":
        """The same loss for two other labels. The map between them is affine, and so smooth."""
        if is_concrete(negative):
            negative, positive = float(negative), float(positive)
        scale = (self.labels[1] - self.labels[0]) / (positive - negative)

        def own(y: Array) -> Array:
            """The label as this loss reads it."""
            return self.labels[0] + scale * (y - negative)

        def slopes(r: Ranges) -> Slopes:
            own_ranges = Ranges(r.prediction, own(r.label_low), own(r.label_high), r.residual)
            in_prediction, in_label = self.slopes(own_ranges)
            return in_prediction, scale * in_label  # the chain rule through `own`

        return Loss(self.name, lambda p, y: self.value(p, own(y)), slopes, (negative, positive))

    def for_labels(self, name: str, y: Array) -> "Loss":
        """The loss that reads these labels rightly, whether they are 0/1 or ±1."""
        if not self.is_for_classes:
            return self
        has_negative = (y < 0).any()
        has_zero = (y == 0).any()
        is_too_large = ((y < -1) | (y > 1)).any() & (self.name != "cross_entropy")
        factor = require(
            np.ones((), np.float32),
            ~((has_negative & has_zero) | is_too_large),
            lambda: (
                f"{name} runs from {y.min():g} to {y.max():g}, but the {self.name} loss takes two classes. "
                "Pass labels 0 and 1, or −1 and 1."
            ),
        )
        if not is_concrete(y):
            read = self.reading(jnp.where(has_negative, -1.0, jnp.where(has_zero, 0.0, self.labels[0])))
            return dataclasses.replace(read, value=lambda p, y: jnp.multiply(factor, read.value(p, y)))
        if has_negative:
            return self.reading(-1)
        if has_zero:
            return self.reading(0)
        return self


def _squared(p: Array, y: Array) -> jax.Array:
    return jnp.sum(optax.squared_error(p - y))


def _squared_slopes(r: Ranges) -> Slopes:
    slope = 2 * r.residual
    return slope, slope


def _absolute(p: Array, y: Array) -> jax.Array:
    return jnp.sum(jnp.abs(p - y))


def _absolute_slopes(r: Ranges) -> Slopes:
    slope = jnp.ones_like(r.residual)
    return slope, slope


def _huber(p: Array, y: Array) -> jax.Array:
    return jnp.sum(optax.huber_loss(p, y))


def _huber_slopes(r: Ranges) -> Slopes:
    slope = jnp.minimum(r.residual, 1)
    return slope, slope


def _hinge(p: Array, y: Array) -> jax.Array:
    return jnp.sum(optax.hinge_loss(p, y))


def _hinge_slopes(r: Ranges) -> Slopes:
    # Where the loss is not flat, its gradient is −y in p and −p in y.
    return r.label, r.prediction


def _logistic(p: Array, y: Array) -> jax.Array:
    return jnp.sum(optax.sigmoid_binary_cross_entropy(p, y))


def _cross_entropy(p: Array, y: Array) -> jax.Array:
    """Optax's is the same for labels that add up to 1. Elsewhere on the labels' box this one is flatter."""
    return jax.nn.logsumexp(p) - jnp.sum(y * p)


def _probability_slopes(r: Ranges) -> Slopes:
    # The gradient in p is a probability less the label, and that in y is −p.
    return jnp.maximum(r.label_high, 1 - r.label_low), r.prediction


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", _squared, _squared_slopes),
        Loss("absolute", _absolute, _absolute_slopes),
        Loss("huber", _huber, _huber_slopes),
        Loss("hinge", _hinge, _hinge_slopes, labels=(-1, 1)),
        Loss("logistic", _logistic, _probability_slopes, labels=(0, 1)),
        Loss("cross_entropy", _cross_entropy, _probability_slopes, labels=(0, 1)),
    )
}


def as_loss(loss: LossName | Loss) -> Loss:
    """The loss of that name, or a `Loss` as it is."""
    if isinstance(loss, Loss):
        return loss
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]
