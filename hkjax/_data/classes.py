"""Class labels other than indices from 0: text, categories, and numbers from 1 to K."""

import dataclasses
from collections.abc import Hashable
from numbers import Real

import jax.numpy as jnp
import numpy as np
import optax
import scipy

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import require
from hkjax._columns import Column, read_columns
from hkjax._promotion import standard_promotion
from hkjax._types import Array, ArrayLike

_SAY_THE_ORDER = "Pass class indices, or a pandas Categorical or a Polars Enum in the outputs' order."
# A model contradicts the alphabetical order if another gives it this accuracy, and this much more.
_GOOD_ACCURACY, _CLEAR_GAIN = 0.75, 0.25


@dataclasses.dataclass(frozen=True)
class Classes:
    """The label of each of a model's classes, in the order of its outputs."""

    names: tuple[Hashable, ...]
    is_sorted_text: bool = False  # so the order is a convention, which the model may not follow

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(each, Real) for each in self.names)

    def indices(self, name: str, y: ArrayLike) -> np.ndarray:
        """Each label's place among the classes."""
        places = {label: place for place, label in enumerate(self.names)}
        labels = np.column_stack([column.values for column in read_columns(name, y)]).ravel().tolist()
        if unknown := [label for label in labels if label not in places]:
            raise ValueError(
                f"{name} has the label {unknown[0]!r}, which is none of the classes {list(self.names)}. "
                "Use those labels, or drop such rows."
            )
        return np.array([places[label] for label in labels])

    @standard_promotion()
    def check_order(self, name: str, indices: np.ndarray, scores: Array) -> Array:
        """The indices, unless their order is alphabetical and the model's rows of scores show another."""
        if not self.is_sorted_text:
            return indices
        xp, count = array_library(scores), len(self.names)
        scores = xp.asarray(scores).reshape(len(indices), -1)
        is_probability = (scores.min() >= 0) & (scores.max() <= 1)
        predicted = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > is_probability / 2
        cells = predicted * count + indices
        tally = np.bincount(cells, minlength=count**2) if xp is np else jnp.bincount(cells, length=count**2)
        shares = tally.reshape(count, count) / len(indices)
        assign = scipy.optimize.linear_sum_assignment if xp is np else optax.assignment.hungarian_algorithm
        outputs, classes = assign(-shares)
        return require(
            indices,
            shares[outputs, classes].sum() < xp.maximum(_GOOD_ACCURACY, xp.trace(shares) + _CLEAR_GAIN),
            lambda: (
                f"The order of the classes in {name} is ambiguous: sorted they are {list(self.names)}, but "
                f"the model's outputs fit {[self.names[j] for j in classes]}. {_SAY_THE_ORDER}"
            ),
        )


def read_classes(name: str, y: ArrayLike, num_outputs: int) -> Classes | None:
    """The classes that labels name; None if the labels need no translation, or are no classes."""
    if (column := _one_label_each(name, y)) is None:
        return None
    count, categories = max(num_outputs, 2), tuple(column.categories or ())
    seen = set(column.filled().ravel().tolist())
    text = set() if column.is_numeric else seen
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


def _one_label_each(name: str, y: ArrayLike) -> Column | None:
    columns = read_columns(name, y) if is_concrete(y) else []
    if len(columns) != 1 or columns[0].values.shape[:1] != (columns[0].values.size,):
        return None
    return columns[0]


def as_class_indices(name: str, y: ArrayLike, scores: Array) -> ArrayLike:
    """Labels as indices if they are classes under another convention, and otherwise as they are."""
    if (classes := read_classes(name, y, scores[0].size)) is None:
        return y
    indices = classes.indices(name, y)
    # The caller refuses another number of labels.
    return classes.check_order(name, indices, scores) if len(indices) == len(scores) else indices


def is_text(y: ArrayLike) -> bool:
    """Whether the labels are no numbers."""
    return is_concrete(y) and not all(column.is_numeric for column in read_columns("y", y))
