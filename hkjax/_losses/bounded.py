"""The bounded losses that a model is certified under. Outputs are shaped (row, output)."""

import abc
import dataclasses
import math
from collections.abc import Iterator
from typing import ClassVar, Literal, TypeAlias, get_args

import jax
import numpy as np
import scipy

from hkjax._arrays import array_library
from hkjax._checks import as_positive, check_choice
from hkjax._losses.margins import margins_of
from hkjax._types import Array, Shape

BoundedLossName: TypeAlias = Literal["zero_one", "absolute", "squared"]


class BoundedLoss(abc.ABC):
    """A loss from 0 to `cap`."""

    cap: float
    is_for_classes: ClassVar[bool]

    @abc.abstractmethod
    def scaled(self, outputs: Array, labels: Array) -> Array:
        """Each row's loss over the cap."""

    @abc.abstractmethod
    def smooth(self, outputs: Array, labels: Array) -> Array:
        """Near `scaled`, with a gradient."""

    @abc.abstractmethod
    def convex(self, outputs: Array, labels: Array) -> Array:
        """A loss to train on from afar, which never levels off."""

    @abc.abstractmethod
    def slope(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """A Lipschitz constant that suits these rows."""

    @abc.abstractmethod
    def lipschitz_risks(self, outputs: np.ndarray, labels: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """For each slope, the mean of its 1-Lipschitz stand-in at `slope * outputs`; ∞ if it has none."""

    @abc.abstractmethod
    def best_constant(self, labels: np.ndarray) -> float:
        """The risk, on these labels, of the best predictor that ignores its input."""

    @abc.abstractmethod
    def differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """At each row, the most that `scaled` of the first outputs exceeds the second's, for any label."""

    def notes(self, outputs: np.ndarray) -> Iterator[str]:
        return iter(())


class ZeroOne(BoundedLoss):
    """The error rate, with ties as errors."""

    cap = 1.0
    is_for_classes = True

    def scaled(self, outputs: Array, labels: Array) -> Array:
        return 1.0 - (margins_of(outputs, labels) > 0)

    def smooth(self, outputs: Array, labels: Array) -> Array:
        return jax.nn.sigmoid(-margins_of(outputs, labels))

    def convex(self, outputs: Array, labels: Array) -> Array:
        return jax.nn.softplus(-margins_of(outputs, labels))

    def slope(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return 1 / (float(np.abs(margins_of(outputs, labels)).mean()) or 1)

    def lipschitz_risks(self, outputs: np.ndarray, labels: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        margins = margins_of(outputs, labels)
        return np.array([np.clip(1 - slope * margins, 0, 1).mean() for slope in slopes])

    def best_constant(self, labels: np.ndarray) -> float:
        return 1 - np.unique(labels, return_counts=True)[1].max() / len(labels)

    def differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        # Only the label that the second predicts can cost the first more.
        predicted = second[:, 0] > 0 if second.shape[1] == 1 else second.argmax(axis=1)
        return np.maximum(self.scaled(first, predicted * 1.0) - self.scaled(second, predicted * 1.0), 0)

    def notes(self, outputs: np.ndarray) -> Iterator[str]:
        if outputs.shape[1] == 1 and 0 <= outputs.min() < 0.5 < outputs.max() <= 1:
            yield "the sign of f gives the class, and f is never negative; for a probability, pass f − 0.5"


@dataclasses.dataclass(frozen=True)
class Capped(BoundedLoss):
    """min(|output − label|^power, cap)."""

    power: int
    cap: float
    is_for_classes = False

    @property
    def reach(self) -> float:
        """The residual at which the cap begins."""
        return math.pow(self.cap, 1 / self.power)

    def scaled(self, outputs: Array, labels: Array) -> Array:
        losses = self.convex(outputs, labels)
        return array_library(losses).where(losses < 1, losses, 1)

    def smooth(self, outputs: Array, labels: Array) -> Array:
        return self.scaled(outputs, labels)

    def convex(self, outputs: Array, labels: Array) -> Array:
        if labels.size != len(outputs):
            raise ValueError(f"y has shape {labels.shape}. Pass one number for each row.")
        residuals = outputs[:, 0] - labels.ravel()
        return (array_library(residuals).abs(residuals) / self.reach) ** self.power

    def slope(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return self.power / self.reach

    def lipschitz_risks(self, outputs: np.ndarray, labels: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        # It has one slope. Claiming a steeper one would be a choice that δ has not paid for.
        return np.where(slopes == self.slope(outputs, labels), self.scaled(outputs, labels).mean(), np.inf)

    def best_constant(self, labels: np.ndarray) -> float:
        def risk(constant: float) -> float:
            return self.cap * float(self.scaled(np.full((len(labels), 1), constant), labels).mean())

        # The cap makes the risk non-convex, so the best of many quantiles is refined between its neighbours.
        tried = np.quantile(labels, np.linspace(0, 1, 129), method="nearest")
        best = int(np.argmin([risk(constant) for constant in tried]))
        ends = tried[max(best - 1, 0)], tried[min(best + 1, len(tried) - 1)]
        return min(risk(tried[best]), float(scipy.optimize.minimize_scalar(risk, bounds=ends).fun))

    def differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        # The loss is convex up to its cap, so it rises most over the last stretch before that.
        distances = np.minimum(np.abs(first - second)[:, 0] / self.reach, 1)
        return 1 - (1 - distances) ** self.power


def as_bounded_loss(loss: BoundedLossName, loss_range: float | None) -> BoundedLoss:
    check_choice("loss", loss, get_args(BoundedLossName))
    if loss == "zero_one":
        if loss_range is not None and as_positive("loss_range", loss_range) != 1:
            raise ValueError('loss_range caps a regression loss. Leave it out, or pass loss="absolute".')
        return ZeroOne()
    if loss_range is None:
        raise ValueError(
            f"loss_range is missing, and no bound holds for an unbounded loss. Pass the cap B of the {loss} "
            "loss, chosen without the sample: min(loss, B) is what gets bounded."
        )
    if np.shape(loss_range) == (2,) and np.asarray(loss_range)[0] == 0:  # as the classical bounds take it
        loss_range = np.asarray(loss_range)[1]
    return Capped(1 if loss == "absolute" else 2, as_positive("loss_range", loss_range))


def check_scores(name: str, shape: Shape, loss: BoundedLoss | None = None) -> None:
    """Refuse a model's output unless it is one number, or class scores."""
    if math.prod(shape) != max(shape, default=1):
        raise ValueError(f"{name} returns the shape {shape}. Return one number, or a vector of class scores.")
    if loss and not loss.is_for_classes and math.prod(shape) > 1:
        raise ValueError(
            f"{name} has {math.prod(shape)} outputs, but the loss takes one. Bound each by itself."
        )
