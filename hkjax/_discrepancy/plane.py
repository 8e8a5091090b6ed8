"""The direct method in the plane: upper envelopes of lines, merged in pairs.

Call the indices of the first axis rows, and those of the second columns. Down one column the objective is
`height + slope · x[row]`, where x is the first axis's CDF and the height steps at each point. So the maximum
over a group of columns is piecewise linear in x. Counting only the group's own points, it has about two
pieces for each, and it follows from the envelopes of the group's two halves in one pass over their pieces.
Nothing is pruned, so it does not matter how many boxes are nearly the worst.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hkjax._budget import Budget
from hkjax._discrepancy.grid import CornerProblem, Counts, Found, Masses

_ROW_BITS = 32
_ROW_MASK = 2**_ROW_BITS - 1
# A pass over the rows for each of about so many strips costs less than merging the strips' envelopes.
_STRIPS = 32
_MIN_WIDTH = 2**11
# Operations for each merge, each piece in a merge, each row of a strip, and each point.
_MERGE_COST, _PIECE_COST, _ROW_COST, _POINT_COST = 1e5, 60, 8, 150


class _Objective(NamedTuple):
    """(row, column) ↦ (the weight of the points up to both + slopes[column] · x[row]) / scale."""

    rows: np.ndarray  # of the points, which are sorted by column
    columns: np.ndarray
    weights: np.ndarray  # whole numbers, so that their sums are exact
    x: np.ndarray
    slopes: np.ndarray
    scale: float

    def along(self, row: int) -> np.ndarray:
        """The values in one row."""
        inside = self.rows <= row
        steps = np.bincount(self.columns[inside], self.weights[inside], len(self.slopes))
        return (steps.cumsum() + self.slopes * self.x[row]) / self.scale


class _Pieces(NamedTuple):
    """The envelopes of several groups of columns. Each starts at row 0, and a piece ends at the next."""

    keys: np.ndarray  # rising: the group in the high bits, and the piece's first row in the low ones
    height: np.ndarray
    slope: np.ndarray
    total: np.ndarray  # the weight of all the group's points up to these rows

    def take(self, indices: np.ndarray) -> "_Pieces":
        return _Pieces(*(each.take(indices) for each in self))


def plane_cost(problem: CornerProblem) -> float:
    """About the operations that `sweep_plane` needs; infinite outside the plane."""
    if len(problem.top) != 2:
        return math.inf
    rows, columns = (problem.top + 1).tolist()
    width = _strip_width(columns)
    strips = -(-columns // width)
    has_slopes = isinstance(problem.plus, Masses) or isinstance(problem.minus, Masses)
    pieces = problem.num_points * (2 if has_slopes else 1)
    merge = strips * _MERGE_COST + pieces * _PIECE_COST
    return problem.num_points * _POINT_COST + strips * rows * _ROW_COST + math.log2(width) * merge


def sweep_plane(problem: CornerProblem, budget: Budget) -> Found:
    """The exact maximum, a strip of columns at a time."""
    objective = _read(problem)
    budget.spend(problem.num_points * _POINT_COST)
    x = objective.x
    earlier = np.zeros(len(x))  # in each row, the weight of the points in the strips so far
    best, best_row = -math.inf, 0
    for start, width in _strips(objective):
        pieces = _single_columns(objective, start, width)
        while width > 1:
            budget.spend(_MERGE_COST + len(pieces.keys) * _PIECE_COST)
            width //= 2
            pieces = _merge(pieces, width, x)
        lengths = np.diff(pieces.keys, append=len(x))
        values = pieces.slope.repeat(lengths)
        values *= x
        values += pieces.height.repeat(lengths)
        values += earlier
        earlier += pieces.total.repeat(lengths)
        row = int(values.argmax())
        if values[row] > best:
            best, best_row = values[row], row
        budget.spend(len(x) * _ROW_COST)
    values = objective.along(best_row)
    column = values.argmax()
    return Found(float(values[column]), np.array([best_row, column]))


def _read(problem: CornerProblem) -> _Objective:
    """Both terms as one sum. Between two samples no line has a slope."""
    num_rows, num_columns = problem.top + 1
    terms = ((1, problem.plus), (-1, problem.minus))
    scale = float(math.prod(term.ranks.shape[1] for _, term in terms if isinstance(term, Counts)))
    x, slopes = np.zeros(num_rows), np.zeros(num_columns)
    ranks, weights = [], []
    for sign, term in terms:
        if isinstance(term, Counts):
            on_grid = (term.ranks <= problem.top[:, None]).all(axis=0)
            ranks.append(term.ranks[:, on_grid])
            weights.append(np.full(on_grid.sum(), sign * scale / term.ranks.shape[1]))
        else:
            x = term.cdf[0, :num_rows]
            slopes = sign * scale * term.cdf[1, :num_columns]
    rows, columns = np.concatenate(ranks, axis=1, dtype=np.int64)
    order = columns.argsort()
    return _Objective(rows[order], columns[order], np.concatenate(weights)[order], x, slopes, scale)


def _strip_width(columns: int) -> int:
    """A power of two."""
    wanted = max(columns // _STRIPS, min(columns, _MIN_WIDTH))
    return 1 << (wanted - 1).bit_length()


def _strips(objective: _Objective) -> Iterator[tuple[int, int]]:
    """The first column and the width of each strip. A crowded one is narrowed, to bound the memory."""
    columns = len(objective.slopes)
    widest = _strip_width(columns)
    most_points = 4 * widest * max(len(objective.columns) / columns, 1)
    start = 0
    while start < columns:
        width = widest
        while width > 1:
            first, last = objective.columns.searchsorted([start, start + width])
            if last - first <= most_points and start + width // 2 < columns:
                break
            width //= 2
        yield start, width
        start += width


def _single_columns(objective: _Objective, start: int, width: int) -> _Pieces:
    """Each column of a strip as a group of its own."""
    # Numbered by reversed bits, the groups g and g + half their number are neighbours at every merge.
    reversal = np.zeros(1, np.int64)
    while len(reversal) < width:
        reversal = np.concatenate([2 * reversal, 2 * reversal + 1])
    inside = slice(*objective.columns.searchsorted([start, start + width]))
    at_points = reversal[objective.columns[inside] - start] << _ROW_BITS | objective.rows[inside]
    at_row_zero = np.arange(width, dtype=np.int64) << _ROW_BITS
    keys, piece = np.unique(np.concatenate([at_row_zero, at_points]), return_inverse=True)
    steps = np.bincount(piece[width:], objective.weights[inside], len(keys))
    running = steps.cumsum(dtype=float)
    group = keys >> _ROW_BITS
    before_group = (running - steps)[piece[:width]]
    total = running - before_group[group]
    # Columns beyond the grid repeat its last one.
    slope = objective.slopes.take(start + reversal[group], mode="clip")
    return _Pieces(keys, total, slope, total)


def _merge(pieces: _Pieces, groups: int, x: np.ndarray) -> _Pieces:
    """The envelope of each group g < `groups` together with its right neighbour, g + `groups`."""
    keys, left, right = _overlay(pieces.keys, groups)
    left_total = pieces.total.take(left)
    total = left_total + pieces.total.take(right)
    # The left group's points count in every column of the right one.
    left_height, right_height = pieces.height.take(left), pieces.height.take(right) + left_total
    left_slope, right_slope = pieces.slope.take(left), pieces.slope.take(right)
    lead, gain = right_height - left_height, right_slope - left_slope

    first = keys & _ROW_MASK
    last = np.roll(first, -1) - 1  # −1 at a group's end, which is the last row too
    right_starts = lead + gain * x.take(first) > 0
    right_ends = lead + gain * x.take(last) > 0
    # Two lines cross at most once, so the same winner at both ends wins throughout.
    crossed = np.flatnonzero(right_starts != right_ends)
    crossing = x.searchsorted(-lead[crossed] / gain[crossed])
    crossing = crossing.clip(first[crossed] + 1, last[crossed] % len(x))

    # A stretch with a crossing gives two pieces. `source` is each piece's stretch.
    copies = np.ones(len(keys), np.intp)
    copies[crossed] = 2
    source = np.arange(len(keys)).repeat(copies)
    seconds = crossed + np.arange(1, len(crossed) + 1)
    new_keys = keys.take(source)
    new_keys[seconds] += crossing - first[crossed]
    winner = source + len(keys) * right_starts.take(source)
    winner[seconds] = crossed + len(keys) * right_ends[crossed]
    height = np.concatenate([left_height, right_height]).take(winner)
    slope = np.concatenate([left_slope, right_slope]).take(winner)
    return _joined(_Pieces(new_keys, height, slope, total.take(source)))


def _overlay(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys at which either neighbour starts a piece, and the piece that each of the two is then in."""
    offset = groups << _ROW_BITS
    split = keys.searchsorted(offset)
    # The lowest bit marks the right neighbour. A stable sort merges two sorted runs in linear time.
    marked = 2 * keys
    marked[split:] += 1 - 2 * offset
    marked.sort(kind="stable")
    rights_so_far = (marked & 1).cumsum()
    merged = marked >> 1
    # Where both start a piece, only the later entry has seen both.
    kept = np.flatnonzero(np.append(merged[:-1] != merged[1:], True))
    rights = rights_so_far.take(kept)
    return merged.take(kept), kept - rights, split - 1 + rights


def _joined(pieces: _Pieces) -> _Pieces:
    """Without the pieces that only continue the one before, as those do at which the loser changed."""
    is_new = pieces.keys & _ROW_MASK == 0
    for each in (pieces.height, pieces.slope, pieces.total):
        is_new[1:] |= each[1:] != each[:-1]
    return pieces.take(np.flatnonzero(is_new))
