"""A table as a source inside a training step. A discrete input's ends are two random rows' levels."""

import dataclasses

import jax
import numpy as np

from hkjax._arrays import array_library, stop_gradient, take_rows
from hkjax._data.variables import Variables
from hkjax._differences import Ends
from hkjax._terms.draws import to_index
from hkjax._terms.sources import DEFAULT_STEP, Draws, TracedSource, cells_around, with_cells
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
