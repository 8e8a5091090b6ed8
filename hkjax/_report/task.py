"""Telling a classifier from a regressor, and putting labels in the form that the loss takes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._data.classes import Classes
from hkjax._devices import in_float64
from hkjax._losses.margins import margins_of
from hkjax._losses.named import CLASS_LOSSES, as_loss
from hkjax._types import Function, LossLike, LossName

_NOT_SCORES = (
    " The outputs look like probabilities, but this loss reads them as logits; pass the model's logits."
)
_READ_AS_LOGITS = (
    ' The outputs are read as logits; pass loss="squared" if they were fitted to the labels themselves.'
)


@dataclasses.dataclass(frozen=True)
class Task:
    """With one output, the first class has the label `negative` and is predicted up to `threshold`."""

    loss: LossLike
    num_outputs: int
    is_classifier: bool
    negative: int = 0
    threshold: float = 0.0
    caveat: str = ""  # a sentence on a reading that may not be what the caller meant
    class_names: Classes | None = None

    @property
    def loss_name(self) -> str:
        return "custom loss" if callable(self.loss) else f"{self.loss.replace('_', '-')} loss"

    def describe(self) -> str:
        if not self.is_classifier:
            return f"A regressor under the {self.loss_name}"
        if self.num_outputs > 1:
            return f"A classifier of {self.num_outputs} classes under the {self.loss_name}"
        return f"A binary classifier (positive above {self.threshold:g}) under the {self.loss_name}"

    def class_order(self) -> str:
        """A sentence on which class each output is taken for, if the labels are no indices."""
        if self.class_names is None:
            return ""
        return f" The classes are taken in the order {', '.join(map(repr, self.class_names.names))}."

    def classes(self, name: str, y: np.ndarray) -> np.ndarray:
        """Each example's class index."""
        if (classes := _as_classes(y, self.num_outputs)) is None:
            raise ValueError(
                f"{name} does not hold classes for a model with {self.num_outputs} outputs. Pass indices "
                f"from 0 to {max(self.num_outputs - 1, 1)}, or one-hot rows."
            )
        return classes

    def targets(self, name: str, y: np.ndarray) -> np.ndarray:
        """A row for each example, with one entry for each output."""
        if self.is_classifier and self.num_outputs > 1:
            one_hot = self.classes(name, y)[:, None] == np.arange(self.num_outputs)
            return one_hot.astype(np.float64)
        if self.is_classifier:
            return np.where(self.classes(name, y) == 1, 1.0, self.negative)[:, None]
        if y[0].size != self.num_outputs:
            raise ValueError(
                f"{name} has {y[0].size} values for each example but model has {self.num_outputs} outputs. "
                f"Pass one target for each output, or class indices from 0 to {max(self.num_outputs - 1, 1)}."
            )
        return y.reshape(len(y), -1)

    def margins(self, outputs: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Positive where an example is classified correctly."""
        centred = outputs.astype(np.float64) - self.threshold
        return np.asarray(margins_of(centred, classes))

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each example's loss, in float64 so that the labels keep their digits."""
        loss = self.loss if callable(self.loss) else as_loss(self.loss).for_labels("y", targets).value
        try:
            with in_float64():
                found = jax.jit(jax.vmap(loss))(outputs.astype(np.float64), targets.astype(np.float64))
                values = np.asarray(found, np.float64)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"loss failed on one example ({error}). It gets two vectors of {self.num_outputs} floats, "
                "the outputs and the targets, with classes one-hot."
            ) from error
        if values.size != len(outputs) or not np.isfinite(values).all():
            raise ValueError(
                "loss must give one finite number for each example. Sum it, and clip its logarithms."
            )
        return values.ravel()


def infer_task(outputs: np.ndarray, y: np.ndarray, loss: LossLike | None) -> Task:
    """Labels that can be classes are taken as classes."""
    if callable(loss):
        loss = _on_vectors(loss)
    elif loss is not None:
        as_loss(loss)
    count = outputs.shape[1]
    # The labels keep their own convention, in which a caller's measure has them too.
    negative = -1 if y.min() < 0 and count == 1 else 0
    if loss in CLASS_LOSSES:
        if (loss == "cross_entropy") != (count > 1):
            raise ValueError(
                f"loss={loss!r} does not suit a model with {count} outputs. Use 'cross_entropy' for one "
                "output for each class, and 'logistic' or 'hinge' for a single output."
            )
        caveat = _NOT_SCORES if are_probabilities(outputs) else ""
        return Task(loss, count, True, negative, caveat=caveat)
    classes = _as_classes(y, count)
    if classes is None or (count == 1 and np.ptp(classes) == 0):
        return Task(loss or "squared", count, False)
    are_scores = negative or not are_probabilities(outputs)
    if loss is None and are_scores:
        default: LossName = "cross_entropy" if count > 1 else "logistic"
        return Task(default, count, True, negative, caveat=_READ_AS_LOGITS)
    is_centred = count > 1 or negative or (callable(loss) and are_scores)
    threshold = 0.0 if is_centred else 0.5
    return Task(loss or "squared", count, True, negative, threshold)


def _on_vectors(loss: Function) -> Function:
    return lambda outputs, targets: loss(jnp.ravel(outputs), jnp.ravel(targets))


def _as_classes(y: np.ndarray, num_outputs: int) -> np.ndarray | None:
    """Class indices from one-hot rows, from signs or from indices; None for any other labels."""
    rows = y.reshape(len(y), -1)
    if rows.shape[1] > 1:
        is_one_hot = rows.shape[1] == num_outputs and np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()
        return rows.argmax(axis=1) if is_one_hot else None
    if num_outputs <= 2 and np.isin(rows, (-1, 1)).all():
        return (rows[:, 0] > 0).astype(int)
    num_classes = max(num_outputs, 2)
    are_indices = np.isin(rows, np.arange(num_classes)).all()
    return rows[:, 0].astype(int) if are_indices else None


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether the model seems to end in a sigmoid or a softmax, so that its outputs are no logits."""
    adds_to_one = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return bool(adds_to_one and outputs.min() >= 0 and outputs.max() <= 1)
