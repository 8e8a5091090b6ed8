"""The star discrepancy as two maximisations over a grid of integer corners.

On each axis, let v_1 < ... < v_m be the points' distinct coordinates. The index k in 0..m stands for
the closed interval up to v_k when boxes with too many points are sought, and for the open interval
up to v_(k+1) when boxes with too few are. Either way it holds the points of rank at most k, and the
objective is a difference of two functions that rise with k. Ties and atoms need no further care.

Where sorting the points would take most of the budget, the v_k are even steps instead. The two maxima are
then lower bounds, and those of `Grid.enclosing` upper bounds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._budget import Budget
from hkjax._checks import flat_examples
from hkjax._discrepancy.measures import Empirical, HeldOut, Measure, Unknown, marginal_cdf

_COARSE_LEVELS = 2**12
_EXACT_COST, _COARSE_COST = 150, 25  # operations for each coordinate of each point


class Counts(NamedTuple):
    """k ↦ the share of points whose ranks are all at most k."""

    ranks: np.ndarray  # (d, n)

    def at(self, corner: np.ndarray) -> float:
        return float((self.ranks <= corner[:, None]).all(axis=0).mean())

    def sampled(self, indices: Sequence[np.ndarray]) -> "Counts":
        """The same function, on the given rising indices of each axis only."""
        old_ranks = np.arange(self.ranks.max() + 1)
        # A point's new rank is the place of the first kept index that holds it.
        tables = [np.searchsorted(kept, old_ranks).astype(np.int32) for kept in indices]
        return Counts(np.stack([table[ranks] for table, ranks in zip(tables, self.ranks, strict=True)]))


class Masses(NamedTuple):
    """k ↦ Π_j cdf[j, k_j]."""

    cdf: np.ndarray  # (d, largest m + 1), padded on the right

    def at(self, corner: np.ndarray) -> float:
        return float(self.cdf[np.arange(len(corner)), corner].prod())

    def sampled(self, indices: Sequence[np.ndarray]) -> "Masses":
        """The same function, on the given rising indices of each axis only."""
        return Masses(_stack_padded([row[kept] for row, kept in zip(self.cdf, indices, strict=True)]))


Side = Counts | Masses


class CornerProblem(NamedTuple):
    """Maximise plus(k) − minus(k) over the integer corners 0 ≤ k ≤ top."""

    plus: Side
    minus: Side
    top: np.ndarray  # (d,)

    def at(self, corner: np.ndarray) -> float:
        return self.plus.at(corner) - self.minus.at(corner)

    def relaxed(self, levels: int) -> "CornerProblem":
        """A problem with at most `levels` indices an axis, whose maximum is no smaller."""
        edges = [np.unique(np.arange(levels + 1) * (top + 1) // levels) for top in self.top.tolist()]
        # Both terms rise, so `plus` is read at the end of each run of indices and `minus` at its start.
        return CornerProblem(
            self.plus.sampled([each[1:] - 1 for each in edges]),
            self.minus.sampled([each[:-1] for each in edges]),
            np.array([len(each) - 2 for each in edges]),
        )

    @property
    def num_points(self) -> int:
        return sum(term.ranks.shape[1] for term in (self.plus, self.minus) if isinstance(term, Counts))


class Found(NamedTuple):
    """A corner and the objective there."""

    value: float
    corner: np.ndarray


def better(first: Found, second: Found) -> Found:
    """The one with the larger value; the first on a tie."""
    return second if second.value > first.value else first


class Grid(NamedTuple):
    """The two problems, and the coordinates that their indices stand for."""

    too_many: CornerProblem
    too_few: CornerProblem
    ends: list[np.ndarray]  # for each axis: −inf, v_1, ..., v_m, +inf, in reflected coordinates
    is_coarse: bool  # whether the v_k are even steps, with points between them

    @property
    def enclosing(self) -> list[CornerProblem]:
        """Problems whose maxima no box exceeds: each term is read at its worse end of the step."""
        many, few = self.too_many, self.too_few
        return [CornerProblem(few.minus, many.minus, many.top), CornerProblem(few.plus, many.plus, few.top)]

    def coordinates(self, corner: np.ndarray, closed: bool) -> np.ndarray:
        """The corner that the indices stand for: v_k if the box is closed, and v_(k+1) if it is open."""
        shift = 0 if closed else 1
        return np.array([ends[k + shift] for ends, k in zip(self.ends, corner, strict=True)])


def build_grid(points: np.ndarray, measure: Measure, sign: int, axes: Sequence[int], budget: Budget) -> Grid:
    """The grid of the (n, d) points projected on `axes`. A sign of −1 reflects, to swap the anchor."""
    entries = len(points) * len(axes)
    is_coarse = len(points) > 16 * _COARSE_LEVELS and entries * _EXACT_COST > budget.left / 2
    budget.spend(entries * (_COARSE_COST if is_coarse else _EXACT_COST))
    rank = _rank_coarsely if is_coarse else _rank_exactly
    ranked = [rank(sign * points[:, axis]) for axis in axes]
    values, closed_ranks, open_ranks = zip(*ranked, strict=True)
    ends = [np.concatenate([[-np.inf], each, [np.inf]]) for each in values]
    top = np.array([len(each) for each in values])
    in_closed = Counts(np.stack(closed_ranks))
    in_open = Counts(np.stack(open_ranks)) if is_coarse else in_closed
    closed_mass = _measure_term(measure, sign, axes, [each[:-1] for each in ends], closed=True)
    open_mass = _measure_term(measure, sign, axes, [each[1:] for each in ends], closed=False)
    too_many = CornerProblem(in_closed, closed_mass, top)
    too_few = CornerProblem(open_mass, in_open, top)
    return Grid(too_many, too_few, ends, is_coarse)


def _rank_exactly(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The v_k, and the first index whose closed interval holds each point, and whose open one does."""
    values, inverse = np.unique(column, return_inverse=True)
    ranks = inverse.astype(np.int32) + 1
    return values, ranks, ranks


def _rank_coarsely(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for even steps, which need no sorting."""
    low, high = column.min(), column.max()
    # The guess below needs steps that are far above rounding.
    if not high - low > 1e-6 * max(abs(low), abs(high)):
        return _rank_exactly(column)
    values = np.linspace(low, high, _COARSE_LEVELS)
    nearest = np.rint((column - low) * ((_COARSE_LEVELS - 1) / (high - low))).astype(np.int16)
    knots = values[nearest]
    closed_ranks = nearest + (column > knots) + 1
    open_ranks = nearest + (column >= knots)
    return values, closed_ranks, open_ranks


def interval_mass(measure: Measure, axis: int, sign: int, ends: np.ndarray, closed: bool) -> np.ndarray:
    """P(sign · X_axis ≤ ends) under a product measure, with < if not closed."""
    assert not isinstance(measure, Empirical | HeldOut | Unknown)
    if sign > 0:
        return marginal_cdf(measure, axis, ends, closed)
    # P(−X ≤ t) = 1 − P(X < −t), so reflecting swaps closed and open.
    return 1 - marginal_cdf(measure, axis, -ends, not closed)


def _measure_term(
    measure: Measure, sign: int, axes: Sequence[int], ends: list[np.ndarray], closed: bool
) -> Side:
    pairs = list(zip(axes, ends, strict=True))
    if isinstance(measure, Empirical | HeldOut):
        reference = sign * flat_examples(measure.points)
        ranks = [np.searchsorted(at, reference[:, axis], "left" if closed else "right") for axis, at in pairs]
        return Counts(np.stack(ranks))
    masses = _stack_padded([interval_mass(measure, axis, sign, at, closed) for axis, at in pairs])
    return Masses(np.maximum.accumulate(masses, axis=1))  # monotone despite rounding


def _stack_padded(rows: list[np.ndarray]) -> np.ndarray:
    stacked = np.empty((len(rows), max(map(len, rows))))
    for target, row in zip(stacked, rows, strict=True):
        target[: len(row)] = row
        target[len(row) :] = row[-1]
    return stacked
