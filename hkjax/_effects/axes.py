"""One input of an effect: its knots, and the cells between them."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hkjax._bins.cuts import capped
from hkjax._data.discreteness import find_levels
from hkjax._stored import stored

_APART = 100.0  # between the positions of cells that have no order
_WIDE = 2  # times the next bin's width


class Places(NamedTuple):
    """Each value lies this `fraction` of the way from the knot `below` it to the next."""

    below: np.ndarray
    above: np.ndarray
    fraction: np.ndarray


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """The first `length` knots ascend, and each later one hangs from the `anchor` among them.

    So levels without an order hang from the commonest, and a missing value from the median. Cell k joins
    knot k + 1 to its parent.

    Attributes:
        columns: of the table; several for a group.
        knots: shaped (knot, column).
        has_levels: whether nothing lies between the knots.
    """

    name: Hashable
    columns: tuple[int, ...]
    knots: np.ndarray
    length: int
    anchor: int
    has_levels: bool

    @property
    def num_cells(self) -> int:
        return len(self.knots) - 1

    @property
    def parents(self) -> np.ndarray:
        cells = np.arange(self.num_cells)
        return np.where(cells < self.length - 1, cells, self.anchor)

    @property
    def widths(self) -> np.ndarray:
        widths = np.ones(self.num_cells)
        if not self.has_levels:
            widths[: self.length - 1] = np.diff(self.knots[: self.length, 0])
        return widths

    @property
    def positions(self) -> np.ndarray:
        """Of the cells, such that those in order lie within 1 of each other, and the rest far apart."""
        cells = np.arange(self.num_cells)
        return np.where(cells < self.length - 1, cells / self.length, _APART * (1 + cells))

    def place(self, values: np.ndarray) -> Places:
        """For values shaped (row, column). One past the ends counts as on them; an unknown level is at −1."""
        if self.has_levels:
            own = self._match(values, np.float64)
            if (own < 0).any():  # The levels or the values may have passed through JAX's float32.
                own = np.where(own < 0, self._match(values, np.float32), own)
            return Places(own, own, np.zeros(len(own)))
        ascending, numbers = self.knots[: self.length, 0], values[:, 0]
        above = np.searchsorted(ascending, numbers).clip(min(1, self.length - 1), self.length - 1)
        below = np.maximum(above - 1, 0)
        width = np.where(above > below, ascending[above] - ascending[below], np.inf)
        fraction = np.nan_to_num((numbers - ascending[below]) / width).clip(0, 1)
        is_missing, gap = np.isnan(numbers), self.length if self.length < len(self.knots) else -1
        return Places(np.where(is_missing, gap, below), np.where(is_missing, gap, above), fraction)

    def _match(self, values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
        _, places = find_levels(np.concatenate([self.knots, values]).astype(dtype))
        knots = np.full(places.max() + 1, -1)
        knots[places[: len(self.knots)]] = np.arange(len(self.knots))
        return knots[places[len(self.knots) :]]

    def cells(self, places: Places, rng: np.random.Generator) -> np.ndarray:
        """Each row's cell. Rows on a lone anchor go to the levels in the proportions of the other rows."""
        cells = places.above - 1
        others = cells[cells >= 0]
        if self.length == 1 and 0 < len(others) < len(cells):
            cells[cells < 0] = rng.choice(others, len(cells) - len(others))
        return np.maximum(cells, 0)

    def accumulated(self, by_cell: np.ndarray) -> np.ndarray:
        """From differences along the first axis to values at the knots."""
        chain = np.concatenate([np.zeros_like(by_cell[:1]), by_cell[: self.length - 1].cumsum(axis=0)])
        return np.concatenate([chain, chain[self.anchor] + by_cell[self.length - 1 :]])

    def coarser(self) -> "tuple[Axis, np.ndarray]":
        """With every second of the knots between which it interpolates, and which knots it keeps."""
        if self.has_levels:
            return self, np.arange(len(self.knots))
        chain = np.union1d(np.arange(0, self.length, 2), [self.length - 1])
        kept = np.append(chain, np.arange(self.length, len(self.knots)))
        return dataclasses.replace(self, knots=self.knots[kept], length=len(chain), anchor=0), kept


def of_levels(
    name: Hashable, columns: tuple[int, ...], values: np.ndarray, masses: np.ndarray, is_ordered: bool
) -> Axis:
    """A knot for each level of values shaped (row, column), whose rows have these masses."""
    levels, of_row = find_levels(values)
    totals = np.bincount(of_row, masses)
    if not is_ordered:
        return Axis(name, columns, levels[np.argsort(-totals, kind="stable")], 1, 0, has_levels=True)
    order, length = np.argsort(levels[:, 0]), max(int((~np.isnan(levels)).sum()), 1)
    return Axis(name, columns, levels[order], length, _median(totals[order][:length]), has_levels=True)


def of_numbers(
    name: Hashable, column: int, values: np.ndarray, masses: np.ndarray, num_bins: int, least_share: float
) -> Axis:
    """Knots at the quantiles, which are values that the column takes.

    A long tail gets more, down to bins with the `least_share` of the masses.
    """
    is_present = ~np.isnan(values)
    if not is_present.any():
        return Axis(name, (column,), np.full((1, 1), np.nan), 1, 0, has_levels=True)
    distinct, of_row = np.unique(values[is_present], return_inverse=True)
    totals = np.bincount(of_row, masses[is_present])
    counted, _ = capped(totals, num_bins)
    shares = counted.cumsum() / counted.sum()
    chosen = np.union1d([0], np.searchsorted(shares, np.arange(1, num_bins + 1) / num_bins - 1e-9))
    chosen = np.union1d(chosen, [len(distinct) - 1])
    last, fewest = len(distinct) - 1, least_share * totals.sum()
    lower = _in_the_tail(distinct, totals, chosen, fewest)
    upper = last - _in_the_tail(-distinct[::-1], totals[::-1], last - chosen[::-1], fewest)
    chosen = np.union1d(chosen, np.append(lower, upper))
    knots = np.append(distinct[chosen], [np.nan] * (not is_present.all()))
    anchor = int(np.searchsorted(chosen, _median(totals)))
    return Axis(name, (column,), knots[:, None], len(chosen), anchor, has_levels=False)


def _in_the_tail(ascending: np.ndarray, masses: np.ndarray, knots: np.ndarray, fewest: float) -> np.ndarray:
    """Further knots that halve the first bin's mass, while that bin is far wider than the next.

    More rows put the least value further out, and a straight line to it then misses the others.
    """
    found, totals = knots[1:3].tolist(), masses.cumsum()
    while len(found) > 1 and totals[found[0]] >= 2 * fewest:
        own, neighbour = np.diff(ascending[[0, *found[:2]]])
        middle = max(int(np.searchsorted(totals, totals[found[0]] / 2)), 1)
        if own <= _WIDE * neighbour or middle >= found[0]:
            break
        found.insert(0, middle)
    return np.array(found, int)


def _median(masses: np.ndarray) -> int:
    return int(np.searchsorted(masses.cumsum(), masses.sum() / 2))
