"""The masses of cells under a product measure, with bounds on their errors.

On each axis a rising map takes the unit interval to the marginal's support. A cell holds its upper side, and
the first cell holds its lower side too.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from hkjax._box import Box, flat_corners
from hkjax._discrepancy import marginals
from hkjax._discrepancy.measures import Product, marginal_cdf
from hkjax._jaxpr.affine import EPS
from hkjax._jaxpr.interpreter import Program
from hkjax._promotion import standard_promotion

MASS_ERROR = 2.0**-40  # relative, for a distribution function; the tests measure SciPy's against mpmath
_TINY = float(np.finfo(np.float64).tiny)
_FARTHEST = 1e300
_LEVELS = (np.arange(256) + 0.5) / 256  # at which a plain CDF is searched for atoms


class Weighed(NamedTuple):
    """Cells' corners, between which their mass lies. The error is zero only for a cell without mass."""

    lows: np.ndarray
    highs: np.ndarray
    mass: np.ndarray
    error: np.ndarray


class Masses:
    """`box` holds all the mass. It is wider than the measure's own domain if that cuts off a tail."""

    def __init__(self, measure: Product) -> None:
        if measure.domain is None:
            raise ValueError("domain is unbounded. Truncate its marginals, so that a box holds them.")
        lower, upper = flat_corners(measure.domain)
        self._axes = [_axis(measure, axis, *ends) for axis, ends in enumerate(zip(lower, upper, strict=True))]
        first, last = np.transpose([axis.ends for axis in self._axes])
        self.box = Box(first.reshape(measure.domain.shape), last.reshape(measure.domain.shape))
        self.notes = tuple(
            f"marginal {axis} has mass outside the domain, so f counts on [{first[axis]:.4g}, "
            f"{last[axis]:.4g}]; truncate the marginal to leave that out"
            for axis in np.flatnonzero((first < lower) | (last > upper))
        )

    def match_constants(self, program: Program) -> None:
        """A float32 function finds an atom at 0.7 equal to its own float32 0.7, so the atom moves there."""
        arrays = [*program.graph.literals.values(), *program.weights]
        floats = [
            np.ravel(each) for each in jax.device_get(arrays) if each is not None and each.dtype == float
        ]
        constants = np.concatenate([np.zeros(0), *floats])
        for axis in self._axes:
            if isinstance(axis, _Atoms) and not jax.enable_x64.value:
                rounded = axis.places.astype(np.float32)
                is_moved = np.isin(rounded, constants) & ~np.isin(axis.places, constants)
                axis.places = np.where(is_moved & np.diff(rounded).all(), rounded, axis.places)

    def of(self, centers: np.ndarray, halves: np.ndarray) -> Weighed:
        """For cells in unit-cube coordinates, where a side without width stands for its whole axis."""
        starts, stops = np.where(halves > 0, centers - halves, 0), np.where(halves > 0, centers + halves, 1)
        sides = [axis.of(*ends) for axis, *ends in zip(self._axes, starts.T, stops.T, strict=True)]
        mass, error = np.ones(len(centers)), np.zeros(len(centers))
        for side in sides:
            mass, error = mass * side.mass, error * (side.mass + side.error) + mass * side.error + _TINY
        lows, highs, _, errors = (np.stack(each, axis=1) for each in zip(*sides, strict=True))
        return Weighed(lows, highs, mass, np.where(errors.all(axis=1), error, 0))


def _axis(measure: Product, axis: int, lower: float, upper: float) -> "_Atoms | _Tails":
    marginal = measure.marginals[axis]
    if hasattr(marginal, "support") and (listed := marginals.atoms(marginal, *marginals.support(marginal))):
        return _Atoms(*listed)
    tails = _Tails(measure, axis, lower, upper)
    listed = marginals.atoms(marginal, *tails.ends)
    return tails if listed is None else _Atoms(*listed)


class _Atoms:
    """Each atom has an equal part of the unit interval, and a cell shrinks to the atoms that it holds."""

    def __init__(self, places: np.ndarray, masses: np.ndarray) -> None:
        # Neighbours of the atoms with mass are kept if theirs may have underflowed.
        is_kept = (masses > 0) | (masses[masses > 0].min() < 2**64 * _TINY)
        self.places, self.masses = np.asarray(places[is_kept], np.float64), masses[is_kept]
        self.ends = self.places[0], self.places[-1]
        self.below = np.append(0, np.cumsum(self.masses))
        self.above = np.append(np.cumsum(self.masses[::-1])[::-1], 0)

    def of(self, starts: np.ndarray, stops: np.ndarray) -> Weighed:
        count = len(self.places)
        first, after = np.floor(np.stack([starts, stops]) * count).astype(int)
        is_early = self.below[after] <= self.above[first]
        larger = np.where(is_early, self.below[after], self.above[first])
        smaller = np.where(is_early, self.below[first], self.above[after])
        mass = np.where(after == first + 1, self.masses[first], larger - smaller)
        summing = np.where(after == first + 1, 0, count * EPS * larger)
        error = np.where(after > first, MASS_ERROR * mass + summing + count * _TINY, 0)
        return Weighed(self.places[first], self.places[np.maximum(after - 1, first)], mass, error)


class _Tails:
    """A marginal that is known by its distribution functions. Each cell is weighed by the smaller tail."""

    def __init__(self, measure: Product, axis: int, lower: float, upper: float) -> None:
        self.measure, self.axis, self.marginal = measure, axis, measure.marginals[axis]
        # A plain CDF is read on the domain alone.
        self.is_plain = not hasattr(self.marginal, "support")
        if self.is_plain:
            self.knots = self._around_atoms(lower, upper)
        else:
            first, last = marginals.support(self.marginal)
            lower, upper = np.clip([lower, upper], first, last)
            width = upper - lower or 1.0
            self.knots = np.array(self._beyond(lower, first, -width)[::-1] + self._beyond(upper, last, width))
        self.ends = self.knots[0], self.knots[-1]

    def of(self, starts: np.ndarray, stops: np.ndarray) -> Weighed:
        units, where = np.unique([starts, stops], return_inverse=True)
        edges = np.maximum.accumulate(np.interp(units, np.linspace(0, 1, len(self.knots)), self.knots))
        below, above = self._tails(edges)
        if not (np.diff([below, -above]) > -(2**-30)).all():
            raise ValueError(
                f"marginals[{self.axis}] is not a CDF on [{edges[0]:.4g}, {edges[-1]:.4g}]: it must rise "
                "from 0 to 1, without NaN. Check its parameters, or truncate it."
            )
        errors = [MASS_ERROR * tail + floor for tail, floor in zip((below, above), self._floors, strict=True)]
        below[units == 0], above[units == 0], below[units == 1], above[units == 1] = 0, 1, 1, 0
        start, stop = where.reshape(2, -1)
        from_below, from_above = (each[start] + each[stop] for each in errors)
        mass = np.where(from_below <= from_above, below[stop] - below[start], above[start] - above[stop])
        error = np.minimum(from_below, from_above) + np.maximum(-mass, 0)
        lows, highs = edges[start], edges[stop]
        error = np.where((lows < highs) | (starts == 0) | (stops == 1), error, 0)
        if self.is_plain:
            # It has no mass between two neighbouring floats, so such a cell is an atom.
            lows = np.where(np.nextafter(lows, np.inf) == highs, np.where(starts == 0, lows, highs), lows)
        else:
            # SciPy rounds as it takes off the location and the scale.
            shift = 4 * EPS * (np.maximum(np.abs(lows), np.abs(highs)) + self._location)
            lows, highs = np.clip([lows - shift, highs + shift], *self.ends)
        return Weighed(lows, highs, np.maximum(mass, 0), error)

    def _tails(self, at: np.ndarray) -> np.ndarray:
        """P(X ≤ at) and P(X > at)."""
        if self.is_plain:
            below = marginal_cdf(self.measure, self.axis, at, closed=True)
            return np.stack([below, 1 - below])
        with jax.enable_x64(True), standard_promotion(), np.errstate(all="ignore"):
            return np.clip(marginals.tails(self.marginal, at), 0.0, 1.0)

    @functools.cached_property
    def _location(self) -> float:
        """Stands for the distribution's `loc`, which lies among or beside its bulk."""
        return float(np.abs(marginals.quantile(self.marginal, np.array([0.25, 0.75]))).max())

    @functools.cached_property
    def _floors(self) -> list[float]:
        """Each tail's absolute error, by its least positive value: 1 − F has none below 2⁻⁵³."""
        return [max(MASS_ERROR * min(self._least(side) * 2**53, 1), _TINY) for side in (0, 1)]

    def _least(self, side: int) -> float:
        outer, inner = np.array(self.ends[::-1] if side else self.ends)[:, None]
        values = self._tails(_bisect(lambda at: self._tails(at)[side] > 0, outer, inner, 64).ravel())[side]
        return values.min(where=values > 0, initial=1)

    def _beyond(self, start: float, end: float, step: float) -> list[float]:
        """Ever further points from the domain's side on, until the support ends or the tail underflows."""
        # SciPy may add up a discrete tail atom by atom.
        farthest = 2**10 * abs(step) if marginals.is_discrete(self.marginal) else _FARTHEST
        points = [start]

        def has_ended(at: np.ndarray) -> np.ndarray:
            return np.array([math.isinf(end) and not marginals.mass_around(self.marginal, at[0]) > _TINY])

        while points[-1] != end:
            if has_ended(np.array(points[-1:])):
                # f may overflow where there is no mass, so the last step goes no further than it has to.
                return [
                    *points[:-1],
                    _bisect(has_ended, np.array(points[-2:][:1]), np.array(points[-1:]), 6)[1, 0],
                ]
            if abs(step) > farthest and math.isinf(end):
                raise ValueError(
                    f"marginals[{self.axis}] has mass outside the domain, in a tail too heavy to follow. "
                    "Truncate it, or pass its cdf, which is read on the domain alone."
                )
            points.append((min if step > 0 else max)(start + step, end))
            step *= 2
        return points

    def _around_atoms(self, lower: float, upper: float) -> np.ndarray:
        """The ends, and the floats on either side of each large jump. An atom at `lower` doubles it."""
        ends = np.full((2, len(_LEVELS)), [[lower], [upper]])
        pairs = _bisect(lambda at: self._tails(at)[0] >= _LEVELS, ends[0], ends[1], 64)
        jumps = np.diff(self._tails(pairs.ravel())[0].reshape(2, -1), axis=0)[0]
        knots = np.unique([lower, *pairs[:, jumps > 2**-20].ravel(), upper])
        return np.append([lower] * (len(knots) == 1 or bool(self._tails(knots[:1])[0, 0])), knots)


def _bisect(
    is_past: Callable[[np.ndarray], np.ndarray], before: np.ndarray, after: np.ndarray, steps: int
) -> np.ndarray:
    """Where a condition turns true. Each step halves the number of floats, so 64 leave two neighbours."""

    def in_order(bits: np.ndarray) -> np.ndarray:
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    first, last = in_order(np.array([before, after], np.float64).view(np.int64))
    for _ in range(steps):
        middle = (first >> 1) + (last >> 1) + (first & last & 1)
        has_passed = is_past(in_order(middle).view(np.float64))
        first, last = np.where(has_passed, first, middle), np.where(has_passed, middle, last)
    return in_order(np.stack([first, last])).view(np.float64)
