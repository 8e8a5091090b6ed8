"""An effect and its share of f's variance, from f's corner sums in the rows' own cells."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._differences import Ends
from hkjax._effects import axes
from hkjax._effects.accumulation import Located, accumulate, interpolate, variance
from hkjax._effects.axes import Axis
from hkjax._errors import NotApplicableError, TooLargeError
from hkjax._sequences import host_generator
from hkjax._terms.at_points import differences_at, draw_some, values_on_host
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.sources import Draws
from hkjax._terms.subject import Subject
from hkjax._types import Subset

_ROWS_PER_CELL = 8
_FEWEST_BINS, _MOST_BINS = 4, {1: 64, 2: 32}  # the most by order
_MOST_ORDERED_LEVELS = 64  # errors add up along them
_MOST_CELLS = 2**22
_NUM_FOLDS = 16


class Evaluated(NamedTuple):
    """Rows with their masses and f's values, and the numbers of those that come from a table."""

    rows: np.ndarray
    masses: np.ndarray
    values: np.ndarray
    numbers: np.ndarray


class Measured(NamedTuple):
    located: list[Located]
    terms: np.ndarray
    rounding: np.ndarray
    table: np.ndarray
    share: float


def take_sample(subject: Subject, count: int) -> Evaluated:
    """So many points, or all the rows of a shorter table."""
    source = subject.problem.source
    if isinstance(source, DealtRows):
        numbers, masses = source.choose(count)
        rows = source.table[numbers]
    else:
        rows = np.asarray(draw_some(source, subject.inputs.key, count, has_cells=False).points, np.float64)
        numbers, masses = np.arange(count), np.ones(count)
    return Evaluated(rows, masses, values_on_host(subject.problem, rows), numbers)


def axes_of(
    subject: Subject,
    subset: Subset,
    rows: np.ndarray,
    masses: np.ndarray,
    count: int,
    num_bins: int | None = None,
) -> list[Axis]:
    """Cut at these rows. By default there are as many bins as `count` rows fill."""
    variables, found = subject.problem.variables, {}
    for j in (j for j in subset if variables.is_discrete[j]):
        columns = tuple(np.flatnonzero(np.equal(variables.of_column, j)).tolist())
        values = rows[:, columns]
        is_ordered = len(columns) == 1 and columns[0] not in subject.inputs.unordered
        is_ordered = is_ordered and len(np.unique(values)) <= _MOST_ORDERED_LEVELS
        found[j] = axes.of_levels(variables.names[j], columns, values, masses, is_ordered)
        if len(found[j].knots) > max(len(rows) / 2, _MOST_ORDERED_LEVELS):
            raise NotApplicableError(
                f"The input {variables.names[j]!r} has {len(found[j].knots):,} levels in {len(rows):,} rows, "
                "too few for an average in each. Merge the rare ones, or pass more rows."
            )
    numeric = [j for j in subset if j not in found]
    across_levels = math.prod(max(axis.num_cells, 1) for axis in found.values())
    cells = count / _ROWS_PER_CELL / across_levels
    usual = min(max(int(cells ** (1 / max(len(numeric), 1))), _FEWEST_BINS), _MOST_BINS[len(subset)])
    # A tail's bin needs rows at each level, while cells along a numeric input can borrow from neighbours.
    fewest_rows = _ROWS_PER_CELL * max(len(subset), across_levels)
    least_share = 1 if num_bins else fewest_rows / count
    for j in numeric:
        column = int(variables.first_columns[j])
        found[j] = axes.of_numbers(
            variables.names[j], column, rows[:, column], masses, num_bins or usual, least_share
        )
    if (size := math.prod(len(axis.knots) for axis in found.values())) > _MOST_CELLS:
        raise TooLargeError(
            f"subset has {size:,} cells, above the limit of 2^22. Lower num_bins, or merge levels."
        )
    return [found[j] for j in subset]


def measure(subject: Subject, sample: Evaluated, subset: Subset, cut: Sequence[Axis]) -> Measured:
    """No row leaves its own cell, so correlated inputs do not lead f far from the data."""
    rows, rng, located = sample.rows, host_generator(subject.inputs.key, 2), []
    ends = Ends(rows.copy(), rows.copy())
    for axis in cut:
        places = axis.place(rows[:, axis.columns])
        located.append(Located(axis, places, cells := axis.cells(places, rng)))
        if axis.num_cells:
            ends.low[:, axis.columns], ends.high[:, axis.columns] = (
                axis.knots[axis.parents[cells]],
                axis.knots[cells + 1],
            )
    if not all(axis.num_cells for axis in cut):  # a constant input
        none, shape = np.zeros_like(sample.values), [len(axis.knots) for axis in cut]
        return Measured(located, none, none, np.zeros([*shape, len(sample.values[0])]), 0.0)
    moved = np.tile(subset, (len(rows), 1))
    terms, rounding = differences_at(subject.problem, Draws(rows, ends), np.arange(len(rows)), moved)
    table, at_rows = accumulate(located, terms, sample.masses)
    return Measured(located, terms, rounding, table, _share(at_rows, sample.values, sample.masses))


def error_of_share(sample: Evaluated, measured: Measured) -> float:
    """By the jackknife over folds of the rows, with its bias and with that of the bins."""
    if not measured.terms.any():
        return 0.0
    count, shares = min(_NUM_FOLDS, len(sample.rows)), []
    for fold in range(count):
        masses = np.where(np.arange(len(sample.rows)) % count == fold, 0, sample.masses)
        shares.append(_share(accumulate(measured.located, measured.terms, masses)[1], sample.values, masses))
    spread, bias = (count - 1) ** 0.5 * np.std(shares), (count - 1) * (np.mean(shares) - measured.share)
    coarser, kept = zip(*(each.axis.coarser() for each in measured.located), strict=True)
    places = [axis.place(sample.rows[:, axis.columns]) for axis in coarser]
    coarse_share = _share(interpolate(measured.table[np.ix_(*kept)], places), sample.values, sample.masses)
    # Straight lines between the knots err by the square of the bins' width.
    return math.hypot(spread, bias, (coarse_share - measured.share) / 3)


def _share(effect: np.ndarray, values: np.ndarray, masses: np.ndarray) -> float:
    own, whole = variance(effect, masses), variance(values.astype(np.float64), masses)
    return own / whole if whole else 0.0 if own == 0 else math.nan
