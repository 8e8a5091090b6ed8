"""The mean and the maximum of any function with enclosures, by splitting the cells most in doubt."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from hkjax._certify.masses import Masses
from hkjax._certify.result import Bracket
from hkjax._certify.singularities import SMALLEST_HALF, find_singularity
from hkjax._enclosures.cells import Enclosure
from hkjax._jaxpr.affine import EPS

_MOST_VALUES = 2**20  # cells × inputs that are kept; past that, a cell is cut anew at each visit
_FEWEST_SPLIT, _MOST_PROBED, _MOST_PIECES = 32, 1024, 2**19  # in one round
_PIECES_AT_ONCE = 2**15
_BOOKKEEPING = 100  # operations for each cell that is kept, in each round
_ROUNDING_FLOOR = 2**-40


@dataclasses.dataclass
class _Cells:
    """A cell is enclosed as 2^level pieces on each axis. `shares` is each axis's part in its doubt."""

    center: np.ndarray
    half: np.ndarray
    levels: np.ndarray
    shares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: np.ndarray) -> "_Cells":
        return _Cells(*(array[rows] for array in vars(self).values()))

    def __add__(self, other: "_Cells") -> "_Cells":
        return _Cells(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def piece_half(self) -> np.ndarray:
        return np.ldexp(self.half, -self.levels)

    @property
    def num_pieces(self) -> np.ndarray:
        return 1 << self.levels.sum(axis=1, dtype=np.int64)

    def pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The pieces' cells, centres and half-widths, a batch at a time."""
        starts, half = np.cumsum([0, *self.num_pieces]), self.piece_half
        shifts, first = np.cumsum(self.levels, axis=1) - self.levels, self.center - self.half + half
        size = min(_PIECES_AT_ONCE, max(_MOST_VALUES // half.shape[1], 1))
        for start in range(0, starts[-1], size):
            index = np.arange(start, min(start + size, starts[-1]))
            owner = np.searchsorted(starts, index, "right") - 1
            digits = ((index - starts[owner])[:, None] >> shifts[owner]) & ((1 << self.levels[owner]) - 1)
            yield owner, first[owner] + 2 * digits * half[owner], half[owner]


class _Search:
    """A cell's `low` and `high` are the ends of its part of the mean, or of its own maximum."""

    def __init__(self, enclosure: Enclosure, is_mean: bool, masses: Masses | None) -> None:
        self.enclosure, self.is_mean, self.masses = enclosure, is_mean, masses

    def run(self) -> Iterator[Bracket]:
        half = np.where(self.enclosure.width > 0, 0.5, 0)[None]
        cells = self._enclose(
            _Cells(half.copy(), half, np.zeros(half.shape, np.int32), half, *np.zeros((2, 1)))
        )
        if not np.isfinite(cells.high).all() and (
            cause := find_singularity(self.enclosure, half[0], half[0], False)
        ):
            yield Bracket(-math.inf if self.is_mean else self._best_value(), math.inf, notes=(cause,))
            return
        budget, narrowest = self.enclosure.budget, math.inf
        while True:
            bracket, doubts = self._total(cells)
            yield bracket
            if not self.is_mean:
                cells, doubts = cells[doubts >= 0], doubts[doubts >= 0]
            sizes = np.abs(cells.high[np.isfinite(cells.high)])
            floor = _ROUNDING_FLOOR * (sizes.sum() if self.is_mean else sizes.max(initial=0))
            doubts = np.where(cells.piece_half.max(axis=1) > SMALLEST_HALF, doubts, 0)
            if not budget.left or bracket.upper - bracket.lower <= floor + 1e-290 or not doubts.any():
                return
            # Each cut adds the error of a distribution function, so finer cells may do worse.
            narrowest = min(narrowest, bracket.upper - bracket.lower)
            if self.masses and 16 * narrowest < bracket.upper - bracket.lower < math.inf:
                return
            is_chosen = self._choose(cells, doubts)
            has_room = (len(cells) + is_chosen.sum()) * half.size <= _MOST_VALUES
            cells = cells[~is_chosen] + self._enclose(self._refine(cells[is_chosen], has_room))
            budget.spend(_BOOKKEEPING * len(cells))

    def _total(self, cells: _Cells) -> tuple[Bracket, np.ndarray]:
        """The bracket, and how much of its width is due to each cell."""
        if not self.is_mean:
            return Bracket(float(cells.low.max()), float(cells.high.max())), cells.high - cells.low.max()
        lower, upper = (
            float(ends.sum() + sign * len(cells) * EPS * np.abs(ends).sum())
            for sign, ends in ((-1, cells.low), (1, cells.high))
        )
        return Bracket(lower, upper), cells.high - cells.low

    def _choose(self, cells: _Cells, doubts: np.ndarray) -> np.ndarray:
        """The cells that hold half of the doubt, as far as one round affords."""
        pieces = cells.num_pieces
        order = np.argsort(-(doubts / pieces if self.is_mean else doubts))
        ranked = doubts[order]
        is_needed = np.cumsum(ranked) <= ranked.sum() / 2 if self.is_mean else ranked >= ranked[0] / 2
        count = is_needed.sum() if math.isfinite(ranked[0]) else np.isinf(ranked).sum()
        most = min(self.enclosure.budget.left / self.enclosure.cost(2 * _MOST_PIECES), 1) * _MOST_PIECES
        count = min(max(count, _FEWEST_SPLIT), np.searchsorted(np.cumsum(pieces[order]), most) + 1)
        is_chosen = np.zeros(len(cells), bool)
        is_chosen[order[:count]] = True
        return is_chosen & (doubts > 0)

    def _refine(self, cells: _Cells, has_room: bool) -> _Cells:
        """Halve each cell, or else its pieces, along the axis that causes most of its doubt."""
        if len(cells) <= _MOST_PROBED:
            cells.shares = self._shares(cells)
        scores = np.where(cells.piece_half > SMALLEST_HALF, cells.shares, -1)
        is_axis = np.arange(cells.half.shape[1]) == scores.argmax(axis=1)[:, None]
        cells.shares = np.where(is_axis, cells.shares / 2, cells.shares)
        if not has_room:
            return dataclasses.replace(cells, levels=cells.levels + is_axis)
        step = np.where(is_axis, cells.half / 2, 0)
        below, above = (
            dataclasses.replace(cells, center=cells.center + each, half=cells.half - step)
            for each in (-step, step)
        )
        return below + above

    def _shares(self, cells: _Cells) -> np.ndarray:
        half, copies = cells.piece_half, self.enclosure.dim + 1

        def doubts(is_kept: np.ndarray) -> np.ndarray:
            if self.masses is None:
                centers, halves = np.repeat([cells.center, half], copies, axis=1)
                return self.enclosure.on_cells(centers, halves * is_kept).radius
            lows, highs = np.repeat(self.masses.of(cells.center, half)[:2], copies, axis=1)
            return self.enclosure.between(*np.where(is_kept, (lows, highs), lows / 2 + highs / 2)).reach

        return shares_of_axes(half, doubts)

    def _enclose(self, cells: _Cells) -> _Cells:
        low, high = np.full((2, len(cells)), 0.0 if self.is_mean else -np.inf)
        rounding = (cells.num_pieces + cells.half.shape[1] + 4) * EPS
        for owner, centers, halves in cells.pieces():
            if not self.is_mean:
                value, spread, radius = (each[:, 0] for each in self.enclosure.on_cells(centers, halves))
                np.maximum.at(low, owner, value + spread - radius)
                np.maximum.at(high, owner, value + spread + radius)
                continue
            part, radius = self._parts(centers, halves)
            radius = radius + rounding[owner] * (np.abs(part) + radius)
            low += np.bincount(owner, part - radius, len(cells))
            high += np.bincount(owner, part + radius, len(cells))
        return dataclasses.replace(cells, low=low, high=high)

    def _parts(self, centers: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's part of the mean, and how far off that may be."""
        if self.masses is None:
            # Under a uniform measure the linear part has mean zero.
            found = self.enclosure.on_cells(centers, halves)
            volume = np.where(halves > 0, 2 * halves, 1).prod(axis=1)
            return volume * found.center[:, 0], volume * found.radius[:, 0]
        lows, highs, mass, error = self.masses.of(centers, halves)
        found = self.enclosure.between(lows, highs)
        value, reach = found.center[:, 0], found.reach[:, 0]
        return mass * value, np.where(error > 0, (mass + error) * reach + error * np.abs(value), 0)

    def _best_value(self) -> float:
        """A lower end for the maximum, from a few points."""
        found = self.enclosure.at_points(np.random.default_rng(0).random((_MOST_PROBED, self.enclosure.dim)))
        return float((found.center - found.radius).max())


def shares_of_axes(half: np.ndarray, doubts: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """How much of each cell's doubt goes when one axis is flattened. Longer sides break the ties.

    `doubts` is told which axes keep their width, in dim + 1 copies of each cell in turn.
    """
    count, dim = half.shape
    ties = 1e-3 * half / half.max(axis=1, keepdims=True)
    if count * dim**2 > _MOST_VALUES:
        return ties
    found = doubts(np.tile(~np.eye(dim + 1, dim, dtype=bool), (count, 1))).reshape(count, dim + 1)
    return np.nan_to_num(1 - found[:, :-1] / found[:, -1:]).clip(0, 1) + ties


def narrow_mean(enclosure: Enclosure, masses: Masses | None) -> Iterator[Bracket]:
    """Ever finer brackets on the mean under these masses, or under the uniform measure."""
    return _Search(enclosure, True, masses).run()


def narrow_maximum(enclosure: Enclosure) -> Iterator[Bracket]:
    return _Search(enclosure, False, None).run()
