"""Signs that something which a theorem needs fixed was computed from the sample."""

import numpy as np

from hkjax._box import Box, flat_corners
from hkjax._checks import flat_examples

# In standard errors. Chance brings a column's mean and spread both this near about twice in a million.
_NEAR = 1e-3
_FEWEST_LEVELS = 8
_MOSTLY_DISTINCT = 0.9


def count_standardised(examples: np.ndarray) -> int:
    """How many columns have the mean 0 and the standard deviation 1 on just these examples."""
    rows = flat_examples(examples)
    if len(rows) < _FEWEST_LEVELS:
        return 0
    tolerance = _NEAR / len(rows) ** 0.5
    off_one = np.minimum(np.abs(rows.std(axis=0) - 1), np.abs(rows.std(axis=0, ddof=1) - 1))
    suspects = rows[:, (np.abs(rows.mean(axis=0)) < tolerance) & (off_one < tolerance)]
    # Signs that happen to balance are standard by chance.
    return sum(len(np.unique(column)) >= _FEWEST_LEVELS for column in suspects.T)


def scaling_notes(**arguments: np.ndarray) -> tuple[str, ...]:
    """For each argument that was standardised by the sample, why the bound is then not rigorous."""
    return tuple(
        f"not rigorous: {name} was standardised by these very rows; take its mean and spread from others"
        for name, examples in arguments.items()
        if count_standardised(examples)
    )


def is_fitted(box: Box, examples: np.ndarray) -> bool:
    """Whether the box is evidently the examples' own range, or they were rescaled to fill it."""
    with np.errstate(over="ignore"):
        rows = flat_examples(examples).astype(np.float32)
        on_lower, on_upper = ((rows == side.astype(np.float32)[None]).sum(0) for side in flat_corners(box))
    on_sides = np.minimum(on_lower, on_upper)
    # A side that was fixed beforehand holds no row, or many if values gather on it. Counts may do either.
    is_suspect = (on_sides == 1) & (rows != rows.round()).any(axis=0)
    if on_sides.all():
        return bool(is_suspect.any())
    return any(len(np.unique(column)) >= _MOSTLY_DISTINCT * len(rows) for column in rows[:, is_suspect].T)
