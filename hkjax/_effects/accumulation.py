"""From each row's signed term to the effect's table (Apley and Zhu, 2020). Outputs lie along a last axis."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from hkjax._effects.axes import Axis, Places

_MOST_GROWTH = 4  # of a filled cell's term; about what a tail's cells grow by from one to the next


class Located(NamedTuple):
    """Rows along one axis."""

    axis: Axis
    places: Places
    cells: np.ndarray


def accumulate(
    located: Sequence[Located], terms: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The effect at the knots, and at the rows."""
    table = _mean_by_cell(located, terms, masses)
    for number, each in enumerate(located):
        table = each.axis.accumulated(table.swapaxes(0, number)).swapaxes(0, number)
    if len(located) == 2:
        first, second = located
        table = (
            table
            - _own_effect(table, first, second, masses)[:, None]
            - _own_effect(table.swapaxes(0, 1), second, first, masses)
        )
    at_rows = interpolate(table, [each.places for each in located])
    mean = masses @ at_rows / masses.sum()
    return table - mean, at_rows - mean


def interpolate(table: np.ndarray, places: Sequence[Places]) -> np.ndarray:
    """The table's values at each row."""
    total = np.zeros((len(places[0].fraction), table.shape[-1]))
    sides = [((each.below, 1 - each.fraction), (each.above, each.fraction)) for each in places]
    for corner in itertools.product(*sides):
        knots, shares = zip(*corner, strict=True)
        total += np.prod(shares, axis=0)[:, None] * table[knots]
    return total


def variance(values: np.ndarray, masses: np.ndarray) -> float:
    """Over the rows, added over the outputs."""
    shares, shifted = masses / masses.sum(), values - values[0]
    return float((shares @ np.square(shifted - shares @ shifted)).sum())


def _own_effect(table: np.ndarray, along: Located, other: Located, masses: np.ndarray) -> np.ndarray:
    """The first-order effect that a pair's table has along its first axis."""
    steps, (below, above, fraction) = table[1:] - table[along.axis.parents], other.places
    low, high = steps[along.cells, below], steps[along.cells, above]
    return along.axis.accumulated(_mean_by_cell([along], low + fraction[:, None] * (high - low), masses))


def _mean_by_cell(located: Sequence[Located], terms: np.ndarray, masses: np.ndarray) -> np.ndarray:
    shape = [each.axis.num_cells for each in located]
    cells, count = np.ravel_multi_index([each.cells for each in located], shape), math.prod(shape)
    totals = np.bincount(cells, masses, count)
    sums = np.stack([np.bincount(cells, masses * output, count) for output in terms.T], axis=1)
    means = sums / np.where(totals > 0, totals, 1)[:, None]
    if not totals.all():
        _fill(means, totals == 0, [each.axis for each in located])
    return means.reshape(*shape, -1)


def _fill(means: np.ndarray, is_empty: np.ndarray, axes: Sequence[Axis]) -> None:
    """The sums run through cells without rows. Each takes after the nearest cell of its own levels."""
    areas = functools.reduce(np.multiply.outer, [axis.widths for axis in axes]).reshape(-1, 1)
    positions = np.stack(np.meshgrid(*(axis.positions for axis in axes), indexing="ij"), -1).reshape(
        len(means), -1
    )
    distances, nearest = scipy.spatial.KDTree(positions[~is_empty]).query(positions[is_empty])
    # A narrow cell's mean may be one jump, which must not be blown up to the size of a far wider one.
    scales = np.minimum(areas[is_empty] / areas[~is_empty][nearest], _MOST_GROWTH)
    means[is_empty] = np.where(distances[:, None] < len(axes), scales * means[~is_empty][nearest], 0)
