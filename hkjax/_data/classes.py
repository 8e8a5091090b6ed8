"""Class labels other than indices from 0: text, categories, and numbers from 1 to K."""

import dataclasses
from collections.abc import Hashable

import numpy as np
from scipy import optimize

from hkjax._checks import is_concrete
from hkjax._types import Array, ArrayLike

_SAY_THE_ORDER = "Pass class indices, or a pandas Categorical whose categories are in the outputs' order."
# A model contradicts the alphabetical order if another gives it this accuracy, and this much more.
_GOOD_ACCURACY, _CLEAR_GAIN = 0.75, 0.25


@dataclasses.dataclass(frozen=True)
class Classes:
    """The label of each of a model's classes, in the order of its outputs."""

    names: tuple[Hashable, ...]
    is_sorted_text: bool = False  # so the order is a convention, which the model may not follow

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(each, str | bytes) for each in self.names)

    def indices(self, name: str, y: ArrayLike) -> np.ndarray:
        """Each label's place among the classes."""
        places = {label: place for place, label in enumerate(self.names)}
        labels = np.asarray(y, object).ravel().tolist()
        if unknown := [label for label in labels if label not in places]:
            raise ValueError(
                f"{name} has the label {unknown[0]!r}, which is none of the classes {list(self.names)}. "
                "Drop or fill those rows."
            )
        return np.array([places[label] for label in labels])

    def check_order(self, name: str, indices: np.ndarray, scores: Array) -> None:
        """Refuse the alphabetical order if the model's scores, a row for each example, show another."""
        if not (self.is_sorted_text and is_concrete(scores)):
            return
        scores = np.asarray(scores).reshape(len(indices), -1)
        is_probability = scores.min() >= 0 and scores.max() <= 1
        predicted = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > is_probability / 2
        shares = np.zeros((len(self.names),) * 2)
        np.add.at(shares, (predicted.astype(int), indices), 1 / len(indices))
        outputs, classes = optimize.linear_sum_assignment(shares, maximize=True)
        if shares[outputs, classes].sum() >= max(_GOOD_ACCURACY, np.trace(shares) + _CLEAR_GAIN):
            raise ValueError(
                f"The order of the classes in {name} is ambiguous: sorted they are {list(self.names)}, but "
                f"the model's outputs fit {[self.names[j] for j in classes]}. {_SAY_THE_ORDER}"
            )


def read_classes(name: str, y: ArrayLike, num_outputs: int) -> Classes | None:
    """The classes that labels name; None if the labels need no translation, or are no classes."""
    if not is_concrete(y) or np.ma.is_masked(y):
        return None
    labels, count = np.asarray(y, object), max(num_outputs, 2)
    if labels.ndim == 0 or labels.size != len(labels):
        return None
    seen = set(labels.ravel().tolist())
    text = {label for label in seen if isinstance(label, str | bytes)}
    categories = _categories(y)
    # A slice of a table keeps the categories that it has no rows of.
    for names in (categories, tuple(each for each in categories if each in seen)):
        if len(names) == count and not _are_indices(set(names), count):
            return Classes(names)
    if not text and _are_indices(seen, count):
        return None
    if not text and count in seen and seen <= set(range(1, count + 1)):
        return Classes(tuple(range(1, count + 1)))
    if text and len(text) != count:
        raise ValueError(
            f"{name} has {len(text)} classes but the model tells {count} apart, so their order is "
            f"ambiguous. {_SAY_THE_ORDER}"
        )
    return Classes(tuple(sorted(text)), is_sorted_text=True) if text else None


def _are_indices(labels: set[Hashable], count: int) -> bool:
    return labels <= set(range(count)) or labels <= {-1, 1}


def _categories(y: object) -> tuple[Hashable, ...]:
    """Those of a pandas Categorical, or of a Series or a one-column DataFrame that holds one."""
    dtypes = getattr(y, "dtypes", ()) if hasattr(y, "columns") else [getattr(y, "dtype", None)]
    return tuple(getattr(next(iter(dtypes), None), "categories", ()))


def as_class_indices(name: str, y: ArrayLike, scores: Array) -> ArrayLike:
    """Labels as indices if they are classes under another convention, and otherwise as they are."""
    if (classes := read_classes(name, y, scores[0].size)) is None:
        return y
    indices = classes.indices(name, y)
    if len(indices) == len(scores):  # Otherwise the caller refuses them.
        classes.check_order(name, indices, scores)
    return indices


def is_text(y: ArrayLike) -> bool:
    """Whether any label is text."""
    return is_concrete(y) and any(isinstance(label, str | bytes) for label in np.asarray(y, object).flat)
