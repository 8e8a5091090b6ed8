"""Covering a box with cells on which partials have their signs, or finding one on which a sign fails."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hkjax._certify.singularities import SMALLEST_HALF
from hkjax._certify.splitting import shares_of_axes
from hkjax._data.signs import Sign
from hkjax._differences import Ends, corner_sum, corners_of
from hkjax._enclosures.cells import Enclosure
from hkjax._jaxpr.affine import EPS

_FEWEST_SPLIT, _MOST_SPLIT, _MOST_VALUES = 240, 2**15, 2**25  # cells in a round; numbers that are kept
_NUM_SUSPECTS = 32
# Probing a cell costs as much as enclosing it once for each axis. So deeper ones mostly inherit their shares.
_DEPTH_PROBED, _MOST_PROBED = 14, 512
_BOOKKEEPING = 150  # operations for each cell that is kept, in each round
_TINY = 2.0**-12  # a cell around a suspect point, as a share of the cell that it lies in


class Claim(NamedTuple):
    """A sign, with what is known of it beforehand.

    Attributes:
        is_zero: whether f's form shows its corner sums to vanish.
        is_signed: whether the partial's form shows its sign.
        is_rough: whether the partial proves nothing on a cell that may hold a kink or a jump.
    """

    sign: Sign
    is_zero: bool
    is_signed: bool
    is_rough: bool


class Breach(NamedTuple):
    """A cell, in unit-cube coordinates, whose corner sum has the wrong sign for this claim."""

    claim: int
    center: np.ndarray
    half: np.ndarray


class State(NamedTuple):
    """`settled` is a share of the box, and `worst` has a bound on each claim's wrong-signed partial."""

    is_covered: bool
    settled: float
    worst: np.ndarray
    breach: Breach | None = None


@dataclasses.dataclass
class _Cells:
    """`doubts` bounds each claim's wrong-signed partial, and is 0 once that is settled on the cell."""

    center: np.ndarray
    half: np.ndarray
    depth: np.ndarray
    shares: np.ndarray  # each axis's part in the doubt
    doubts: np.ndarray
    likely: np.ndarray  # for each claim, a guess at the most that the partial has of the wrong sign

    def __getitem__(self, rows: np.ndarray) -> "_Cells":
        return _Cells(*(array[rows] for array in vars(self).values()))

    def __add__(self, other: "_Cells") -> "_Cells":
        return _Cells(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


class SignSearch:
    """`partials` encloses f, and then each claim's partial."""

    def __init__(self, function: Enclosure, partials: Enclosure, claims: Sequence[Claim]) -> None:
        self.function, self.partials, self.claims = function, partials, claims
        self.signs = np.array([claim.sign.value for claim in claims])
        self.is_zero, self.is_signed, self.is_rough = np.array([claim[1:] for claim in claims]).T

    def run(self) -> Iterator[State]:
        """The state after each round, until the box is covered, a sign fails or the budget ends."""
        unknown = np.full((1, len(self.claims)), np.inf)
        half = np.where(self.function.width > 0, 0.5, 0)[None]
        new = _Cells(half, half, np.zeros(1, int), half, unknown, unknown)
        cells, budget = new[np.zeros(0, int)], self.partials.budget
        while True:
            new = self._enclosed(new)
            new = new[np.flatnonzero((new.doubts > 0).any(axis=1))]
            cells, breach = cells + new, self._breach_among(new)
            open_share = np.ldexp(1.0, -cells.depth).sum()
            yield State(not len(cells.depth), 1 - open_share, cells.doubts.max(axis=0, initial=0), breach)
            is_chosen = self._choose(cells)
            if breach is not None or not (budget.left and is_chosen.any()):
                return
            cells, new = cells[~is_chosen], self._halved(cells[is_chosen])
            budget.spend(_BOOKKEEPING * len(cells.depth))

    def _enclosed(self, cells: _Cells) -> _Cells:
        found = self.partials.on_cells(cells.center, cells.half)
        center, spread, radius = (each[:, 1:] for each in found)
        likely = np.where(self.signs == 0, np.abs(center), -self.signs * center) + spread
        doubts = np.where(self.is_signed, 0, np.maximum(likely + radius, 0))
        if self.is_rough.any():
            is_analytic = self.function.on_cells(cells.center, cells.half, is_disc=True).is_finite
            doubts = np.where(self.is_rough & ~is_analytic[:, None], np.inf, doubts)
        # Across a pole, f may fall although its slope is positive on both sides.
        doubts = np.where(np.isfinite(found.radius[:, :1]), np.where(self.is_zero, 0, doubts), np.inf)
        doubts = np.minimum(doubts, cells.doubts)
        return dataclasses.replace(cells, doubts=doubts, likely=np.where(doubts > 0, likely, -np.inf))

    def _choose(self, cells: _Cells) -> np.ndarray:
        """The largest cells, which settle most, and those that look worst, which find a breach."""
        can_split = cells.half.max(axis=1) > SMALLEST_HALF
        count = int(np.clip(len(cells.depth) // 4, _FEWEST_SPLIT, _MOST_SPLIT))
        if sum(array.size for array in vars(cells).values()) > _MOST_VALUES:
            return can_split & _among_lowest(-cells.depth * can_split, count)
        by_size = _among_lowest(np.where(can_split, cells.depth, np.inf), count - count // 4)
        by_look = _among_lowest(np.where(can_split, -cells.likely.max(axis=1), np.inf), count // 4)
        return can_split & (by_size | by_look)

    def _halved(self, cells: _Cells) -> _Cells:
        is_probed = (cells.depth < _DEPTH_PROBED) | (len(cells.depth) <= _MOST_PROBED)
        if is_probed.any():
            cells.shares[is_probed] = self._shares(cells[is_probed])
        scores = np.where(cells.half > SMALLEST_HALF, cells.shares, -1)
        is_axis = np.arange(self.function.dim) == scores.argmax(axis=1)[:, None]
        step, shares = np.where(is_axis, cells.half / 2, 0), np.where(is_axis, cells.shares / 2, cells.shares)
        halves = dataclasses.replace(cells, half=cells.half - step, depth=cells.depth + 1, shares=shares)
        below, above = (dataclasses.replace(halves, center=cells.center + each) for each in (-step, step))
        return below + above

    def _shares(self, cells: _Cells) -> np.ndarray:
        # A jump shows in f, and not in its partials.
        is_open = np.column_stack(
            [np.isinf(cells.doubts).any(axis=1), np.isfinite(cells.doubts) & (cells.doubts > 0)]
        )

        def doubts(is_kept: np.ndarray) -> np.ndarray:
            center, half, counts = (
                x.repeat(self.function.dim + 1, 0) for x in (cells.center, cells.half, is_open)
            )
            return np.where(counts, self.partials.on_cells(center, half * is_kept).radius, 0).sum(axis=1)

        return shares_of_axes(cells.half, doubts)

    def _breach_among(self, cells: _Cells) -> Breach | None:
        """Test the most suspect cells: by the partial at their centres, or else by their corner sums."""
        if not len(cells.depth):
            return None
        suspects = cells[np.argsort(-cells.likely.max(axis=1))[:_NUM_SUSPECTS]]
        halves = _TINY * suspects.half
        found = self.partials.on_cells(suspects.center, halves)
        wrong = np.where(self.signs == 0, np.abs(found.center[:, 1:]), -self.signs * found.center[:, 1:])
        is_wrong = (wrong > found.reach[:, 1:]) & found.is_finite[:, None] & ~self.is_zero
        if (is_wrong & self.is_rough).any():
            is_wrong &= (
                ~self.is_rough | self.function.on_cells(suspects.center, halves, True).is_finite[:, None]
            )
        if is_wrong.any():
            cell, claim = divmod(int(np.where(is_wrong, wrong, 0).argmax()), len(self.claims))
            return Breach(claim, suspects.center[cell], halves[cell])
        # A pole, like a jump, is in no partial.
        for claim in np.flatnonzero(~self.is_zero & np.isinf(cells.doubts).any(axis=0)).tolist():
            if breach := self._by_corners(claim, cells[np.isinf(cells.doubts[:, claim])]):
                return breach
        return None

    def _by_corners(self, claim: int, cells: _Cells) -> Breach | None:
        subset, sign = self.claims[claim].sign
        cells = cells[np.argsort(-cells.depth)[: _NUM_SUSPECTS * 8]]
        # Wider and uneven, so that a jump on a side or on a diagonal misses the corners.
        reach = cells.half * np.linspace(1.1, 1.3, self.function.dim)
        ends = Ends(np.maximum(cells.center - reach, 0), np.minimum(cells.center + reach, 1))
        moves = [np.arange(self.function.dim)[None] == j for j in subset]
        corners = np.asarray(corners_of(cells.center, ends, moves))
        found = self.function.at_points(corners.reshape(-1, self.function.dim))
        values, radii = (each.reshape(corners.shape[:2]) for each in (found.center, found.reach))
        sums, errors = corner_sum(values), (radii + len(values) * EPS * np.abs(values)).sum(axis=0)
        excess = (np.abs(sums) if sign == 0 else -sign * sums) - 2 * errors
        if not (excess > 0).any():
            return None
        low, high = corners[[0, -1], np.nan_to_num(excess, nan=-1).argmax()]
        return Breach(claim, (low + high) / 2, (high - low) / 2)


def _among_lowest(keys: np.ndarray, count: int) -> np.ndarray:
    is_chosen = np.zeros(len(keys), bool)
    is_chosen[np.argpartition(keys, count)[:count] if count < len(keys) else ...] = True
    return is_chosen
