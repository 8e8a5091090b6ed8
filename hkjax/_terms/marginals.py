"""A product measure as a source: each column is drawn from a marginal of its own."""

from collections.abc import Iterable

import numpy as np

from hkjax._differences import Ends
from hkjax._discrepancy import marginals
from hkjax._discrepancy.measures import Product
from hkjax._sequences import to_unit
from hkjax._terms.sources import Draws, HostSource, cells_around, with_cells
from hkjax._types import Array


class Marginals(HostSource):
    """`is_discrete` says which columns take two independent draws for their ends."""

    def __init__(self, measure: Product, is_discrete: np.ndarray, dtype: np.dtype, step: float) -> None:
        self._marginals, self._is_discrete, self.step = measure.marginals, is_discrete, step
        self.lower, self.upper = np.transpose([marginals.support(each) for each in self._marginals])
        deviations = np.array([marginals.deviation(each) for each in self._marginals])
        if len(unscaled := np.flatnonzero(~np.isfinite(deviations) & ~is_discrete)):
            raise ValueError(
                f"x's marginal {unscaled[0]} has no finite standard deviation to scale its derivative by. "
                "Truncate it."
            )
        self._scales = np.where(is_discrete, 0, deviations).astype(dtype)

    @property
    def scales(self) -> Array:
        return self._scales

    @property
    def fills_a_box(self) -> bool:
        return bool(np.isfinite(self.upper - self.lower).all() and not self._is_discrete.any())

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return len(self._marginals) + has_cells * 2 * int(self._is_discrete.sum())

    def draw(self, fractions: np.ndarray, places: np.ndarray, count: int, has_cells: bool) -> Draws:
        dim, unit = len(self._marginals), np.asarray(to_unit(fractions, np.dtype(np.float64)))
        points = self._inside(self._quantiles(unit[:, :dim], range(dim)))
        if not has_cells:
            return Draws(points)
        low, high = map(np.array, cells_around(points, self.lower, self.upper, self.step * self.scales))
        columns = np.flatnonzero(self._is_discrete)
        for end, own in zip((low, high), np.split(unit[:, dim:], 2, axis=1), strict=True):
            end[:, columns] = self._quantiles(own, columns)
        return with_cells(points, Ends(low, high), self.scales, self._is_discrete)

    def _quantiles(self, unit: np.ndarray, columns: Iterable[int]) -> np.ndarray:
        drawn = [marginals.quantile(self._marginals[j], own) for j, own in zip(columns, unit.T, strict=True)]
        return np.reshape(drawn, unit.shape[::-1]).T

    def _inside(self, points: np.ndarray) -> np.ndarray:
        """Rounding must not put a continuous column on a side, where f may be singular."""
        points, lower, upper = (np.asarray(x, self.scales.dtype) for x in (points, self.lower, self.upper))
        inside = np.clip(points, np.nextafter(lower, upper), np.nextafter(upper, lower))
        return np.where(self._is_discrete, points, inside)
