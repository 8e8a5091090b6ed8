"""A table as a source. A discrete input's two ends are the levels of two random rows."""

import dataclasses
import functools

import jax
import numpy as np

from hkjax._arrays import array_library, stop_gradient, take_rows
from hkjax._data.variables import Variables
from hkjax._differences import Ends
from hkjax._terms.draws import to_index
from hkjax._terms.sources import DEFAULT_STEP, Draws, HostSource, TracedSource, cells_around, with_cells
from hkjax._types import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DrawnRows(TracedSource):
    """Rows drawn at random, which suits a few points at each training step.

    Attributes:
        rows: those that the points are drawn from.
        levels: the discrete columns of the table.
    """

    rows: Array
    levels: Array
    lower: Array
    upper: Array
    deviations: Array
    variables: Variables = jax.tree.static()
    step: float = jax.tree.static(default=DEFAULT_STEP)

    @classmethod
    def of(cls, table: Array, rows: Array, variables: Variables, dtype: np.dtype) -> "DrawnRows":
        """The table gives the scales and the levels, and takes no gradient."""
        table = stop_gradient(table)
        arrays = rows, table[:, np.flatnonzero(variables.discrete_columns)], *_spread_of(table)
        rows, levels, lower, upper, deviations = (array.astype(dtype) for array in arrays)
        return cls(rows, levels, lower, upper, deviations, variables)

    @property
    def scales(self) -> Array:
        return self.deviations

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return 1 + has_cells * 2 * sum(self.variables.is_discrete)

    def draw(self, fractions: Array, subsets: Array, has_cells: bool) -> Draws:
        points = take_rows(self.rows, to_index(fractions[:, 0], len(self.rows)))
        if not has_cells:
            return Draws(points)
        cells = cells_around(points, self.lower, self.upper, self.step * self.deviations)
        ends = _with_levels(cells, self.levels, fractions[:, 1:], self.variables)
        return with_cells(points, ends, self.scales, self.variables.discrete_columns)


class DealtRows(HostSource):
    """Rows shuffled and dealt out to the replicates, so that none is used more often than another."""

    def __init__(
        self, table: np.ndarray, variables: Variables, dtype: np.dtype, step: float, seed: np.ndarray
    ) -> None:
        self.table, self.variables, self.step = np.asarray(table, np.float64), variables, step
        self.lower, self.upper, self._deviations = _spread_of(self.table)
        self._scales = self._deviations.astype(dtype)
        self._order = np.random.default_rng(seed).permutation(len(table))

    @property
    def scales(self) -> Array:
        return self._scales

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return max(has_cells * 2 * sum(self.variables.is_discrete), 1)

    def counts(self, asked: int, num_replicates: int) -> np.ndarray:
        num_rows = min(max(asked, 2), len(self.table))
        # Only the levels of discrete inputs differ from one use of a row to the next.
        uses = -(-asked // num_rows) if any(self.variables.is_discrete) else 1
        return np.bincount(np.arange(num_rows) % num_replicates) << (uses - 1).bit_length()

    def draw(self, fractions: np.ndarray, places: np.ndarray, count: int, has_cells: bool) -> Draws:
        replicate, index = places
        uses = max(count // len(self.table), 1)
        turn = index // uses * (replicate.max() + 1) + replicate
        points = self.table[self._order.take(turn, mode="wrap")]
        if not has_cells:
            return Draws(points.astype(self.scales.dtype))
        ends = _with_levels(self._cells(points), self._levels, fractions, self.variables)
        return with_cells(points, ends, self.scales, self.variables.discrete_columns)

    def _cells(self, points: np.ndarray) -> Ends:
        """Widened to values that the column takes, since a tree is flat between those of a 0/1 column."""
        low, high = map(np.array, cells_around(points, self.lower, self.upper, self.step * self._deviations))
        for j, values in enumerate(self._ascending):
            low[:, j] = values[np.searchsorted(values, low[:, j], "right") - 1]
            high[:, j] = values[np.searchsorted(values, high[:, j])]
        return Ends(low, high)

    @functools.cached_property
    def _ascending(self) -> np.ndarray:
        return np.sort(self.table.T)

    @functools.cached_property
    def _levels(self) -> np.ndarray:
        """Equal levels side by side, which stratifies the draws, in an order that no relabelling changes."""
        levels, owners = self.table[:, self.variables.discrete_columns], _owners(self.variables)
        for owner in np.unique(owners):
            own = levels[:, owners == owner]
            _, firsts, codes = np.unique(own, axis=0, return_index=True, return_inverse=True)
            levels[:, owners == owner] = own[np.argsort(firsts[codes.ravel()], kind="stable")]
        return levels


def _spread_of(table: Array) -> tuple[Array, Array, Array]:
    """Each column's least and greatest value, and its standard deviation."""
    lower, upper = table.min(axis=0), table.max(axis=0)
    return lower, upper, array_library(table).where(upper > lower, table.std(axis=0), 0)


def _owners(variables: Variables) -> np.ndarray:
    """For each discrete column, the number of its input among the discrete ones."""
    return np.unique(np.array(variables.of_column)[variables.discrete_columns], return_inverse=True)[1]


def _with_levels(cells: Ends, levels: Array, fractions: Array, variables: Variables) -> Ends:
    """The cells, with drawn levels in the discrete columns. The columns of a group come from one row."""
    is_discrete = variables.discrete_columns
    if not is_discrete.any():
        return cells
    xp, position = array_library(cells, levels, fractions), np.maximum(np.cumsum(is_discrete) - 1, 0)
    ends = []
    for end, donors in zip(cells, xp.split(to_index(fractions, len(levels)), 2, axis=1), strict=True):
        drawn = xp.take_along_axis(levels, donors[:, _owners(variables)], axis=0)
        ends.append(xp.where(is_discrete[None], drawn[:, position], end))
    return Ends(*ends)
