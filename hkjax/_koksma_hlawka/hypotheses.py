"""What the inequality assumes of the points and the measure, as far as they can show it."""

import dataclasses
import math

import numpy as np

from hkjax._box import flat_corners
from hkjax._checks import flat_examples
from hkjax._claims import Kind
from hkjax._discrepancy.measures import Empirical, HeldOut, Unknown
from hkjax._koksma_hlawka.forms import Factors, Sample
from hkjax._koksma_hlawka.integrand import Integrand

_IN_BOX = "the box holds the whole measure"
_OF_SAMPLE = ("the points are independent draws from the measure", _IN_BOX)
_OF_HELD_OUT = ("the held-out rows are independent draws, on which the points do not depend", _IN_BOX)


def moved_into_box(integrand: Integrand, sample: Sample) -> tuple[Sample, float]:
    """The sample with any point that rounding left outside the box on its face, and what the gap may lose."""
    points, change = _clipped(integrand, sample.points)
    measure = sample.measure
    if isinstance(measure, Empirical | HeldOut):
        reference, other_change = _clipped(integrand, flat_examples(measure.points))
        measure, change = type(measure)(reference, integrand.box), change + other_change
    return dataclasses.replace(sample, points=points, measure=measure), change


def _clipped(integrand: Integrand, points: np.ndarray) -> tuple[np.ndarray, float]:
    inside = np.clip(points, *flat_corners(integrand.box))
    is_moved = (inside != points).any(axis=1)
    if not is_moved.any():
        return points, 0.0
    with np.errstate(invalid="ignore"):
        total = float(np.abs(integrand.values(points[is_moved]) - integrand.values(inside[is_moved])).sum())
    return inside, total / len(points) if math.isfinite(total) else math.inf


def with_allowance(factors: Factors, change: float) -> Factors:
    """The factors, with what `moved_into_box` may have cost."""
    if not change:
        return factors
    note = "rounding leaves points just outside the box, and the remainder allows for g's values there"
    return dataclasses.replace(factors, remainder=factors.remainder + change, notes=(*factors.notes, note))


def with_assumptions(factors: Factors, integrand: Integrand, sample: Sample) -> Factors:
    """The factors, with what a bound from a sample assumes. If the sample refutes it they are estimates."""
    measure = sample.measure
    if not isinstance(measure, HeldOut | Unknown) or math.isinf(factors.value):
        return factors
    draws = sample.points if isinstance(measure, Unknown) else flat_examples(measure.points)
    sides = zip(draws.T, *flat_corners(integrand.box), strict=True)
    fitted = next((axis for axis, side in enumerate(sides) if _is_fitted(*side)), None)
    if fitted is None:
        return dataclasses.replace(
            factors, assumptions=_OF_SAMPLE if isinstance(measure, Unknown) else _OF_HELD_OUT
        )
    note = (
        f"no guarantee, since coordinate {fitted} of the box ends at one of the draws, as if fitted to them; "
        "pass a box that is known to hold the whole measure"
    )
    return dataclasses.replace(factors, kind=Kind.ESTIMATE, notes=(*factors.notes, note))


def _is_fitted(column: np.ndarray, lower: float, upper: float) -> bool:
    """A continuous column reaches a fixed face never, or often if it is clipped there."""
    counts = [np.count_nonzero(column == face) for face in (lower, upper)]
    return lower < upper and 1 in counts and 2 * len(np.unique(column)) > len(column)
