"""A product measure as a source: each column is drawn from a marginal of its own."""

import numpy as np

from hkjax._differences import Ends
from hkjax._discrepancy import marginals
from hkjax._discrepancy.measures import Product
from hkjax._sequences import to_unit
from hkjax._terms.sources import Draws, HostSource, cells_around, with_cells
from hkjax._terms.tempering import Frequencies
from hkjax._types import Array

# A side is thin if so small a share of the mass lies over a far larger share of the scale.
_TAIL, _THIN = 1e-6, 1e-4
_REACH = 0.25  # of a cell, as a share of the way to a thin side


class Marginals(HostSource):
    """`is_discrete` says which columns take two independent draws for their ends."""

    def __init__(
        self, measure: Product, is_discrete: np.ndarray, dtype: np.dtype, step: float, power: int
    ) -> None:
        self._marginals, self._is_discrete, self.step, self.power = (
            measure.marginals,
            is_discrete,
            step,
            power,
        )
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
        points = self._inside(self._quantiles(unit[:, :dim]))
        if not has_cells:
            return Draws(points)
        ends, weights = self._cells(points), np.ones(points.shape)
        columns = np.flatnonzero(self._is_discrete).tolist()
        for end, shares in zip(ends, np.split(unit[:, dim:], 2, axis=1), strict=True):
            for column, own in zip(columns, shares.T, strict=True):
                end[:, column], weight = self._ends_of(self._marginals[column], own, count)
                weights[:, column] *= weight
        draws = with_cells(points, ends, self.scales, self._is_discrete)
        return draws._replace(factors=draws.factors * (weights ** (1 / self.power)).astype(points.dtype))

    def _cells(self, points: np.ndarray) -> Ends:
        """Inside the support. They shrink towards a side with hardly any mass, where f is often singular."""
        low, high = cells_around(points, self.lower, self.upper, self.step * self.scales)
        tails = self._quantiles(np.array([[_TAIL], [1 - _TAIL]]).repeat(len(self.lower), axis=1))
        sides = np.stack([self.lower, self.upper])
        distances = np.abs(points[None] - sides[:, None])
        is_thin = np.abs(tails - sides) > _THIN * self.scales
        reach = _REACH * np.where(is_thin[:, None], distances, np.inf).min(axis=0)
        return Ends(
            self._inside(np.maximum(low, points - reach)), self._inside(np.minimum(high, points + reach))
        )

    @staticmethod
    def _ends_of(
        marginal: marginals.Marginal, shares: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws and their weights. A marginal in a group may be continuous."""
        first, last = marginals.quantile(marginal, np.array([_TAIL**2, 1 - _TAIL**2]))
        if (atoms := marginals.atoms(marginal, first, last)) is None:
            return marginals.quantile(marginal, shares), np.ones(len(shares))
        places, masses = atoms
        chosen, weights = Frequencies(masses).draw(shares, count)
        return places[chosen], weights

    def _quantiles(self, unit: np.ndarray) -> np.ndarray:
        drawn = [marginals.quantile(each, own) for each, own in zip(self._marginals, unit.T, strict=True)]
        return np.transpose(drawn)

    def _inside(self, points: np.ndarray) -> np.ndarray:
        """Rounding must not put a continuous column on a side, where f may be singular."""
        points, lower, upper = (np.asarray(x, self.scales.dtype) for x in (points, self.lower, self.upper))
        inside = np.clip(points, np.nextafter(lower, upper), np.nextafter(upper, lower))
        return np.where(self._is_discrete, points, inside)
