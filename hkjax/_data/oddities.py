"""What may mislead in a table: cells far from all the others, and columns that repeat each other."""

import numpy as np

# Wild cells are a minority, this many times farther from the median than any other, and inflate the spread.
_MOST_WILD, _LEAST_GAP, _LEAST_INFLATION = 0.2, 5, 1.25
_FEWEST_USUAL_VALUES = 8
_FEWEST_ROWS, _MOST_ROWS, _ROWS_PER_COLUMN = 16, 512, 4
_LEAST_EXPLAINED = 0.95  # of a column's variance, by the others
_LEAST_LINK = 0.5  # a partial correlation
_RIDGE = 1e-6


def wild_cells(rows: np.ndarray) -> np.ndarray:
    """Whether each cell is far from the rest of its column, as a code such as −9999 for "unknown" is."""
    is_wild, counts = np.zeros(rows.shape, bool), (~np.isnan(rows)).sum(axis=0)
    medians = np.take_along_axis(np.sort(rows.T), counts[:, None] // 2, axis=1)
    distances = np.abs(rows.T - medians)
    ascending = np.sort(distances)
    is_outer = np.arange(1, len(rows)) >= (1 - _MOST_WILD) * counts[:, None]
    is_gap = is_outer & (ascending[:, 1:] > _LEAST_GAP * ascending[:, :-1])
    for column, place in np.argwhere(is_gap)[::-1].tolist():
        values, reach = rows[:, column], ascending[column, place]
        usual = values[distances[column] <= reach]
        if (
            len(np.unique(usual)) >= _FEWEST_USUAL_VALUES
            and np.nanstd(values) > _LEAST_INFLATION * usual.std()
        ):
            is_wild[:, column] = distances[column] > reach
    return is_wild


def collinear_columns(rows: np.ndarray, columns: np.ndarray) -> list[tuple[int, ...]]:
    """Sets of places among these columns that nearly fix each other, linearly in values or in ranks."""
    some = rows[:: max(len(rows) // max(_MOST_ROWS, _ROWS_PER_COLUMN * len(columns)), 1), columns]
    if len(some) < _FEWEST_ROWS or len(columns) < 2:
        return []
    order = np.argsort(some, axis=0)
    ascending, ranks = np.take_along_axis(some, order, axis=0), np.empty(some.shape)
    # Equal values share a rank, or the order of the rows would link any two columns with ties.
    steps = np.diff(ascending, axis=0, prepend=ascending[:1]) > 0
    np.put_along_axis(ranks, order, steps.cumsum(axis=0), axis=0)
    is_linked = _links(some) | _links(np.where(np.isnan(some), np.nan, ranks))
    sets: list[set[int]] = []
    for column in np.flatnonzero(is_linked.any(axis=1)).tolist():
        own = {column, *np.flatnonzero(is_linked[column]).tolist()}
        sets = [each for each in sets if not each & own] + [own.union(*(each for each in sets if each & own))]
    return sorted(tuple(sorted(each)) for each in sets)


def _links(rows: np.ndarray) -> np.ndarray:
    """For each column that the others fix, those that it most depends on."""
    count, dim = rows.shape
    is_present = ~np.isnan(rows)
    means = np.where(is_present, rows, 0).sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    centred = np.where(is_present, rows - means, 0)
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(norms > 1e-12 * np.abs(means) * count**0.5, norms, np.inf)
    is_other = ~np.eye(dim, dtype=bool)
    correlations = np.where(is_other, unit.T @ unit, 1 + _RIDGE)
    if count < _ROWS_PER_COLUMN * dim:  # Many columns fit any other by chance, so only pairs are judged.
        return is_other & (correlations**2 > _LEAST_EXPLAINED)
    inverse = np.linalg.inv(correlations)
    inflations = np.diag(inverse)
    partial = np.where(is_other, np.abs(inverse) / np.sqrt(np.outer(inflations, inflations)), 0)
    is_fixed = inflations > 1 / (1 - _LEAST_EXPLAINED)
    return is_fixed[:, None] & (partial >= _LEAST_LINK * partial.max(axis=1, keepdims=True))
