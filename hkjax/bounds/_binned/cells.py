"""The cells of the grid up to some order, and a table's coefficients on them.

A cell's order is the number of columns in which it is off the anchor. Those up to order K lie in subgrids:
the full grids on K columns, with the others at their anchors. Where K is every column there is one subgrid.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from hkjax._bins.bins import Bins, cuts_of, reference_of
from hkjax._bins.cuts import Cut
from hkjax._checks import as_count
from hkjax._errors import TooLargeError
from hkjax._types import Subset

MOST_VALUES = 2**24
_MOST_SUBGRIDS = 2**15
# What `orders=None` takes.
_DEFAULT_VALUES, _DEFAULT_SUBGRIDS = 2**22, 2**9
_DEFAULT_ORDER = 12


@dataclasses.dataclass(frozen=True)
class Subgrid:
    """The full grid on some columns. Its arrays have an axis for each, and then any others."""

    columns: Subset
    cuts: tuple[Cut, ...]
    # Subgrids overlap. A cell is the own of the first subgrid that holds it, in which it can be at the anchor
    # only in the subgrid's leading columns, as far as they are the grid's leading columns.
    num_leading: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.cuts))

    def own(self, array: np.ndarray) -> np.ndarray:
        """The entries of the subgrid's own cells, along one axis."""
        for axis in range(self.num_leading, len(self.cuts)):
            array = np.delete(array, self.cuts[axis].anchor, axis)
        return array.reshape(-1, *array.shape[len(self.cuts) :])

    def is_off_anchor(self, axis: int) -> np.ndarray:
        """For each own cell, whether it is off the anchor in the column of that axis."""
        flags = np.arange(self.shape[axis]) != self.cuts[axis].anchor
        flags = flags.reshape(-1, *[1] * (len(self.cuts) - axis - 1))
        return self.own(np.broadcast_to(flags, self.shape))

    def orders(self) -> np.ndarray:
        return sum((self.is_off_anchor(axis) for axis in range(len(self.cuts))), np.zeros(1, np.int8))

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """c_t for the own cells: the table's differences away from the anchor, along each axis in turn."""
        for axis, cut in enumerate(self.cuts):
            inner = np.take(values, cut.parents, axis)
            np.moveaxis(inner, axis, 0)[cut.anchor] = 0
            values = values - inner
        return self.own(values)

    def own_part(self, values: np.ndarray) -> np.ndarray:
        """The table of Σ c_t 1[x in O_t] over the own cells."""
        for axis in range(self.num_leading, len(self.cuts)):
            values = values - np.take(values, [self.cuts[axis].anchor], axis)
        return values

    def counts(self, located: np.ndarray) -> np.ndarray:
        """How many of the rows lie in the box O_t of each own cell."""
        flat = np.zeros(len(located), np.intp)
        for column, size in zip(self.columns, self.shape, strict=True):
            flat = flat * size + located[:, column]
        counts = np.bincount(flat, minlength=math.prod(self.shape)).reshape(self.shape)
        for axis, cut in enumerate(self.cuts):
            counts = cut.totals_beyond(counts, axis)
        return self.own(counts)


@dataclasses.dataclass(frozen=True)
class Grid:
    """The cells of the bins up to `order`."""

    bins: Bins
    order: int

    @property
    def columns(self) -> Subset:
        """Those with several bins."""
        return _varying(self.bins)

    @property
    def is_truncated(self) -> bool:
        return self.order < len(self.columns)

    @property
    def anchors(self) -> np.ndarray:
        return np.array([cut.anchor for cut in cuts_of(self.bins)], np.int32)

    @property
    def num_subgrids(self) -> int:
        return math.comb(len(self.columns), self.order)

    @functools.cached_property
    def num_values(self) -> int:
        """The entries of all the subgrids' tables."""
        return _sums_of_products([self.bins.shape[j] for j in self.columns], self.order)[-1]

    @functools.cached_property
    def cells_by_order(self) -> np.ndarray:
        """The number of cells of each order, from 0."""
        return np.array(_sums_of_products([size - 1 for size in self.bins.shape], self.order))

    @functools.cached_property
    def orders(self) -> np.ndarray:
        """The order of every cell, subgrid by subgrid."""
        return np.concatenate([subgrid.orders() for subgrid in self.subgrids()])

    @functools.cached_property
    def reference_counts(self) -> np.ndarray:
        return self.counts(reference_of(self.bins))

    def counts(self, located: np.ndarray) -> np.ndarray:
        """How many of the rows lie in the box O_t of every cell."""
        by_column = np.asfortranarray(located)
        return np.concatenate([subgrid.counts(by_column) for subgrid in self.subgrids()])

    def subgrids(self) -> Iterator[Subgrid]:
        cuts, varying = cuts_of(self.bins), self.columns
        for columns in itertools.combinations(varying, self.order):
            num_leading = sum(own == first for own, first in zip(columns, varying, strict=False))
            yield Subgrid(columns, tuple(cuts[j] for j in columns), num_leading)


def as_grid(bins: Bins, orders: int | Iterable[int] | None) -> Grid:
    """The grid that `orders` asks for. The default depends on the bins alone, so it costs no share of δ."""
    dim = len(_varying(bins))
    grid = _default_grid(bins, dim) if orders is None else Grid(bins, min(_highest(orders), dim))
    if not _fits(grid):
        highest = next(order for order in itertools.count() if not _fits(Grid(bins, order + 1)))
        way_out = f"Pass orders={tuple(range(1, highest + 1))}" if highest else "Use fewer columns"
        raise TooLargeError(
            f"The grid of bins up to order {grid.order} is too large: the limits are {MOST_VALUES:,} values "
            f"of f, in {_MOST_SUBGRIDS:,} subsets of the columns. {way_out}, or use fewer bins."
        )
    return grid


def _fits(grid: Grid) -> bool:
    # The order comes first, since counting the values of a huge grid would itself take long.
    return grid.order <= 24 and grid.num_subgrids <= _MOST_SUBGRIDS and grid.num_values <= MOST_VALUES


def _default_grid(bins: Bins, dim: int) -> Grid:
    """The whole grid if it is small, and otherwise the most orders that are."""
    if dim <= _DEFAULT_ORDER and math.prod(bins.shape) <= _DEFAULT_VALUES:
        return Grid(bins, dim)
    grid = Grid(bins, 1)
    while grid.order < dim:
        larger = Grid(bins, grid.order + 1)
        if larger.num_subgrids > _DEFAULT_SUBGRIDS or larger.num_values > _DEFAULT_VALUES:
            break
        grid = larger
    return grid


def _highest(orders: int | Iterable[int]) -> int:
    given = orders if isinstance(orders, Iterable) else [orders]
    asked = sorted({as_count("orders", order) for order in given})
    if not asked or len(asked) != asked[-1]:
        complete = tuple(range(1, min(max(asked, default=2), 12) + 1))
        raise ValueError(
            f"orders is {orders}, but a truncation keeps every lower order. Pass, say, {complete}."
        )
    return asked[-1]


def _varying(bins: Bins) -> Subset:
    return tuple(j for j, size in enumerate(bins.shape) if size > 1)


def _sums_of_products(sizes: list[int], most: int) -> list[int]:
    """For k up to `most`, the sum of the products of every k of the sizes."""
    sums = [1] + [0] * most
    for size in sizes:
        sums = [1] + [higher + size * lower for lower, higher in itertools.pairwise(sums)]
    return sums
