"""By how much a classifier's score for the right class leads."""

import numpy as np

from hkjax._arrays import array_library
from hkjax._checks import require
from hkjax._types import Array


def margins_of(outputs: Array, y: Array) -> Array:
    """The margins of outputs shaped (example, output), given class indices. NumPy's stay NumPy's."""
    if y.size != len(outputs):
        raise ValueError(f"y has shape {y.shape}. Pass one class index for each example, not one-hot rows.")
    xp = array_library(outputs, y)
    if outputs.shape[1] == 1:
        signs = 2 * xp.maximum(_checked_labels(y.ravel(), -1, 1), 0) - 1
        return outputs[:, 0] * signs.astype(outputs.dtype)
    one_hot = one_hot_of(y.ravel(), outputs.shape[1]).astype(outputs.dtype)
    own = xp.sum(one_hot * outputs, axis=1)
    best_other = xp.where(one_hot == 1, -np.inf, outputs).max(axis=1)
    return own - best_other


def one_hot_of(y: Array, num_classes: int) -> Array:
    lowest = -1 if num_classes == 2 else 0  # two classes may be labelled −1 and 1
    column = _checked_labels(y, lowest, num_classes - 1)[:, None]
    is_class = column.clip(0) == np.arange(num_classes, dtype=column.dtype)[None]
    # Subtracting the labels from themselves carries the NaN that marks a bad traced one.
    return is_class.astype(column.dtype) + (column - column)


def _checked_labels(y: Array, lowest: int, highest: int) -> Array:
    is_label = (y >= lowest) & (y <= highest) & (y == y.round())
    # One bad label spoils all, since the others may then follow another convention, such as 1 to K.
    checked = require(
        y,
        is_label.all(),
        lambda: f"y must hold whole numbers from {lowest} to {highest}, got {y[~is_label][0]}.",
    )
    return require(
        checked,
        ~((y == -1).any() & (y == 0).any()),
        lambda: "y has both −1 and 0 as labels of two classes. Pass 0 and 1, or −1 and 1.",
    )
