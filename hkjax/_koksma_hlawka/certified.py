"""What enclosures guarantee of the integrand: its variation, the error of its interpolant, and its mean."""

import dataclasses
import math

import numpy as np

from hkjax._box import Box
from hkjax._certify import functions
from hkjax._certify.narrowing import INTERRUPTED
from hkjax._certify.result import Bracket
from hkjax._claims import Kind
from hkjax._discrepancy.measures import Empirical, Product
from hkjax._enclosures.cells import Enclosure
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.affine import EPS
from hkjax._koksma_hlawka.forms import Factors, Sample, no_variation
from hkjax._koksma_hlawka.integrand import Integrand
from hkjax._types import Norm

_SHARE_FOR_THE_RISK = 0.125
_CELLS_AT_ONCE = 2**15


@dataclasses.dataclass(frozen=True)
class Certifier:
    """`budget` is that of one variation, or of all the grids."""

    integrand: Integrand
    sample: Sample
    budget: float

    def variation(self, norm: Norm, input_weights: np.ndarray | None = None) -> Factors:
        """The upper end of a bracket."""
        found = functions.variation(
            self.integrand.function,
            self.integrand.box,
            self.sample.variation_anchor,
            norm=norm,
            input_weights=input_weights,
            budget=self.budget,
            progress=self.sample.progress,
        )
        if INTERRUPTED in found.notes:
            raise KeyboardInterrupt
        if math.isinf(found.upper):
            return no_variation(f"the variation has no finite upper end: {found.notes[0]}")
        loose = (
            f"the variation is only known to exceed {found.lower:.3g}; a larger budget may lower the bound"
        )
        terms = {subset: upper for subset, (_, upper) in (found.by_subset or {}).items()}
        return Factors(found.upper, Kind.UPPER_BOUND, terms=terms, notes=() if found.converged else (loose,))

    def remainders(self) -> "Remainders":
        """Raises a NotApplicableError that names any primitive without a rule."""
        enclosure = self._enclosure()
        half = (enclosure.width > 0) / 2
        return Remainders(enclosure, self.sample, 2 * enclosure.on_cells(half[None], half).reach.item())

    def risk(self) -> Bracket | None:
        """The mean under a known measure."""
        measure = self.sample.measure
        try:
            if isinstance(measure, Empirical):
                return _mean_at(self._enclosure(), measure.points)
            if not isinstance(measure, Box | Product):
                return None
            return functions.mean(
                self.integrand.function,
                measure if isinstance(measure, Product) else self.integrand.box,
                budget=_SHARE_FOR_THE_RISK * self.budget,
                progress=self.sample.progress,
            )
        except NotApplicableError:  # a variation that the caller gave needs no enclosure
            return None

    def _enclosure(self) -> Enclosure:
        return functions.enclose(self.integrand.function, self.integrand.box, "grids", self.budget, False)


@dataclasses.dataclass(frozen=True)
class Remainders:
    """Bounds on the gap of g less its multilinear interpolant.

    On a cell, g is within r of an affine function, which the interpolant reproduces. So the two differ by at
    most 2r.
    """

    enclosure: Enclosure
    sample: Sample
    of_constant: float

    def __call__(self, size: int) -> float:
        """For `size` cells an axis, or at 0 for a constant. It is infinite once the budget is spent."""
        if not size:
            return self.of_constant
        has_width = self.enclosure.width > 0
        shape = (size,) * int(has_width.sum())
        count = math.prod(shape)
        if self.enclosure.cost(count) > self.enclosure.budget.left:
            return math.inf
        radii = np.empty(count)
        for start in range(0, count, _CELLS_AT_ONCE):
            index = np.arange(start, min(start + _CELLS_AT_ONCE, count))
            cells = np.zeros((len(index), len(has_width)))
            cells[:, has_width] = np.transpose(np.unravel_index(index, shape or (1,)))[:, : len(shape)]
            radii[index] = self._radii(cells, size)
        holders = np.minimum(np.floor(_in_unit_cube(self.enclosure, self.sample.points) * size), size - 1)
        at_points = self._radii(holders, size)
        under_measure = radii.mean() if isinstance(self.sample.measure, Box) else radii.max()
        return 2 * float(at_points.mean() + under_measure)

    def _radii(self, cells: np.ndarray, size: int) -> np.ndarray:
        halves = (self.enclosure.width > 0) / (2 * size)
        return self.enclosure.on_cells((2 * cells + 1) * halves, halves).radius[:, 0]


def _in_unit_cube(enclosure: Enclosure, points: np.ndarray) -> np.ndarray:
    flat = np.asarray(points, np.float64).reshape(len(points), -1)
    return (flat - enclosure.lower) / np.where(enclosure.width > 0, enclosure.width, 1)


def _mean_at(enclosure: Enclosure, points: np.ndarray) -> Bracket:
    found = enclosure.at_points(_in_unit_cube(enclosure, points))
    center = float(found.center.mean())
    radius = float(found.radius.mean() + len(points) * EPS * np.abs(found.center).mean())
    return Bracket(
        center - radius, center + radius, converged=radius <= functions.DEFAULT_RTOL / 4 * abs(center)
    )
