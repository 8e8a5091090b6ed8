"""The star discrepancy as two maximisations over a grid of integer corners.

On each axis, let v_1 < ... < v_m be the points' distinct coordinates. The index k in 0..m stands for
the closed interval up to v_k when boxes with too many points are sought, and for the open interval
up to v_(k+1) when boxes with too few are. Either way it holds the points of rank at most k, and the
objective is a difference of two functions that rise with k. Ties and atoms need no further care.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._checks import flat_examples
from hkjax._discrepancy.measures import Empirical, HeldOut, Measure, Unknown, marginal_cdf


class Counts(NamedTuple):
    """k ↦ the share of points whose ranks are all at most k."""

    ranks: np.ndarray  # (d, n)

    def at(self, corner: np.ndarray) -> float:
        return float((self.ranks <= corner[:, None]).all(axis=0).mean())

    def sampled(self, indices: Sequence[np.ndarray]) -> "Counts":
        """The same function, on the given rising indices of each axis only."""
        return Counts(np.stack([np.searchsorted(*pair) for pair in zip(indices, self.ranks, strict=True)]))


class Masses(NamedTuple):
    """k ↦ Π_j cdf[j, k_j]."""

    cdf: np.ndarray  # (d, largest m + 1), padded on the right

    def at(self, corner: np.ndarray) -> float:
        return float(self.cdf[np.arange(len(corner)), corner].prod())

    def sampled(self, indices: Sequence[np.ndarray]) -> "Masses":
        """The same function, on the given rising indices of each axis only."""
        return Masses(_stack_padded([row[kept] for row, kept in zip(self.cdf, indices, strict=True)]))


Term = Counts | Masses


class Problem(NamedTuple):
    """Maximise plus(k) − minus(k) over the integer corners 0 ≤ k ≤ top."""

    plus: Term
    minus: Term
    top: np.ndarray  # (d,)

    def at(self, corner: np.ndarray) -> float:
        return self.plus.at(corner) - self.minus.at(corner)

    def relaxed(self, levels: int) -> "Problem":
        """A problem with at most `levels` indices an axis, whose maximum is no smaller."""
        edges = [np.unique(np.arange(levels + 1) * (top + 1) // levels) for top in self.top.tolist()]
        return Problem(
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

    too_many: Problem
    too_few: Problem
    ends: list[np.ndarray]  # for each axis: −inf, v_1, ..., v_m, +inf, in reflected coordinates

    def coordinates(self, corner: np.ndarray, closed: bool) -> np.ndarray:
        return np.array([ends[k + (not closed)] for ends, k in zip(self.ends, corner, strict=True)])


def build_grid(points: np.ndarray, measure: Measure, sign: int, axes: Sequence[int]) -> Grid:
    """The grid of the (n, d) points projected on `axes`. A sign of −1 reflects, to swap the anchor."""
    distinct = [np.unique(sign * points[:, axis], return_inverse=True) for axis in axes]
    ends = [np.concatenate([[-np.inf], values, [np.inf]]) for values, _ in distinct]
    counts = Counts(np.stack([inverse + 1 for _, inverse in distinct]))
    top = counts.ranks.max(axis=1)
    closed = _measure_term(measure, sign, axes, [each[:-1] for each in ends], True)
    opened = _measure_term(measure, sign, axes, [each[1:] for each in ends], False)
    return Grid(Problem(counts, closed, top), Problem(opened, counts, top), ends)


def interval_mass(measure: Measure, axis: int, sign: int, ends: np.ndarray, closed: bool) -> np.ndarray:
    """P(sign · X_axis ≤ ends) under a product measure, with < if not closed."""
    assert not isinstance(measure, Empirical | HeldOut | Unknown)
    if sign > 0:
        return marginal_cdf(measure, axis, ends, closed)
    return 1 - marginal_cdf(measure, axis, -ends, not closed)


def _measure_term(
    measure: Measure, sign: int, axes: Sequence[int], ends: list[np.ndarray], closed: bool
) -> Term:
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
        target[: len(row)], target[len(row) :] = row, row[-1]
    return stacked
