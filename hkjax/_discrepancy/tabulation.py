"""A product measure's marginals as piecewise linear tables, with a bound on what the tables miss."""

from typing import NamedTuple

import numpy as np

from hkjax._box import flat_corners
from hkjax._discrepancy.grid import interval_mass
from hkjax._discrepancy.measures import Product
from hkjax._discrepancy.tails import Tails

CDF_ERROR = 1e-12  # what a marginal's own values are taken to be right to
USUAL_CELL_MASS = 2.0**-13
_FIRST_CELLS = 2**13
_MOST_CELLS = 2**18  # that are split at once
_NARROWEST = 2.0**-70  # as a share of the side. Near zero, floats are far closer than matters.
# Off centre, since a cut at an atom's rounding to float32 would be taken for the atom.
_CUT = 0.4921


class Tabulated(NamedTuple):
    """The tables, and for each axis upper bounds on the L2 norms of their error and of either tail."""

    tails: Tails
    errors: np.ndarray
    sizes: np.ndarray


def tabulate(measure: Product, sign: int, cell_mass: float = USUAL_CELL_MASS) -> Tabulated:
    """Every atom is a step of the table, and no cell between two knots holds more than `cell_mass`."""
    tables = [_Axis(measure, axis, sign).table(cell_mass) for axis in range(len(measure.marginals))]
    # A few lengths serve all measures, which saves compiling.
    length = 1 << max(table.shape[1] for table in tables).bit_length()
    padded = [np.pad(table, ((0, 0), (0, length - table.shape[1])), "edge") for table in tables]
    knots, values = np.stack(padded, axis=1)
    widths = np.diff(knots)
    # A tail that falls by p across a cell is furthest from the line if it does so at one end.
    errors = np.sqrt((widths * np.diff(values) ** 2).sum(axis=1) / 3)
    sizes = np.sqrt((widths * values[:, :-1] ** 2).sum(axis=1))
    return Tabulated(Tails(knots, values), errors + CDF_ERROR, sizes + CDF_ERROR)


class _Axis:
    """One marginal, reflected so that the anchor is the near end.

    Cells are shaped (end, place or mass up to it, cell). They are open, so an atom at a knot is in none.
    """

    def __init__(self, measure: Product, axis: int, sign: int) -> None:
        assert measure.domain is not None
        self.measure, self.axis, self.sign = measure, axis, sign
        self.near, self.far = sorted(sign * corner[axis] for corner in flat_corners(measure.domain))
        self.knots = [np.array([[self.near, self.far], [0.0, 1.0]])]

    def table(self, cell_mass: float) -> np.ndarray:
        """Rising distances from the far face as shares of the side, and the mass at least so far from it."""
        if self.near == self.far:
            return np.array([[0.0, 1.0], [1.0, 1.0]])
        before, after = self._cut(np.unique(np.linspace(self.near, self.far, _FIRST_CELLS)))
        cells = self._split(np.stack([after[:, :-1], before[:, 1:]]), cell_mass)
        if self._has_only_atoms(cells):
            cells = self._split(cells, 0.0)
        places, masses = np.unique(np.concatenate([*self.knots, *cells], axis=1), axis=1)[:, ::-1]
        return np.stack([(self.far - places) / (self.far - self.near), masses])

    def _mass(self, at: np.ndarray, closed: bool) -> np.ndarray:
        return interval_mass(self.measure, self.axis, self.sign, at, closed)

    def _cut(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places with the mass before them, and with the mass up to them. Atoms become knots."""
        before, after = (np.stack([at, self._mass(at, closed)]) for closed in (False, True))
        is_atom = before[1] != after[1]
        self.knots += [before[:, is_atom], after[:, is_atom]]
        return before, after

    def _split(self, cells: np.ndarray, cell_mass: float) -> np.ndarray:
        """The cells that hold any mass, each split until it holds no more than this."""
        done = []
        while cells.size:
            (start, first), (end, last) = cells
            cuts = start + _CUT * (end - start)
            has_room = (start < cuts) & (cuts < end) & (end - start > _NARROWEST * (self.far - self.near))
            is_split = has_room & (last - first > cell_mass)
            is_split &= is_split.sum() <= _MOST_CELLS
            done.append(cells[..., ~is_split & (last != first)])
            before, after = self._cut(cuts[is_split])
            starts, ends = cells[..., is_split]
            cells = np.stack([np.hstack([starts, after]), np.hstack([before, ends])])
        return np.concatenate(done, axis=2)

    def _has_only_atoms(self, cells: np.ndarray) -> bool:
        """Whether nearly all of the cells' mass is in cells that are flat around a place inside them."""
        (start, first), (end, last) = cells
        probes = [self._mass(start + share * (end - start), True) for share in (_CUT, _CUT + 1e-3)]
        return bool((last - first) @ (probes[0] == probes[1]) > 0.9 * (last - first).sum())
