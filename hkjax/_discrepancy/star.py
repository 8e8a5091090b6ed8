"""The star discrepancy in the supremum norm."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hkjax._bins import overlap
from hkjax._box import flat_corners
from hkjax._budget import Budget
from hkjax._checks import as_probability, flat_examples
from hkjax._claims import Kind, Number, Statement
from hkjax._cost import as_budget
from hkjax._discrepancy.grid import build_grid
from hkjax._discrepancy.local import anchor_sign, signed_discrepancies
from hkjax._discrepancy.measures import (
    HeldOut,
    Measure,
    MeasureLike,
    Unknown,
    as_measure,
    read_points,
    stated_domain,
)
from hkjax._discrepancy.solve import solve
from hkjax._stored import stored
from hkjax._types import ArrayLike, Corner

DEFAULT_BUDGET = 5.0


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StarDiscrepancy(Number):
    """Bounds on a star discrepancy, true up to float64 rounding. `float()` gives the upper one.

    Attributes:
        lower: a lower bound. It is 0 when the measure is `HeldOut` or `Unknown`.
        upper: an upper bound, equal to `lower` when the value is exact.
        confidence: the probability that `upper` holds; 1 unless the measure is `HeldOut` or `Unknown`.
        anchor: the corner that all the boxes share.
        corner: the opposite corner of the worst box found, shaped like one point; None for `Unknown`.
            An infinite entry leaves that coordinate unrestricted.
        closed: True if that box includes its faces at `corner` and holds too many points; False if it
            leaves them out and holds too few.

    Examples:
        >>> import hkjax
        >>> s = hkjax.star_discrepancy([[0.5, 0.25]])
        >>> s.exact, s.corner, s.closed
        (True, array([0.5 , 0.25]), True)
    """

    lower: float
    upper: float
    confidence: float
    anchor: Corner
    corner: np.ndarray | None
    closed: bool

    @property
    def exact(self) -> bool:
        """Whether the two bounds meet."""
        return self.lower == self.upper

    @property
    def kind(self) -> Kind:
        """It is "exact" or "bracket" for a known measure, and otherwise "upper_bound"."""
        if self.confidence < 1:
            return Kind.UPPER_BOUND
        return Kind.EXACT if self.exact else Kind.BRACKET

    def _statement(self) -> Statement:
        return Statement(self.kind, self.upper, lower=self.lower, confidence=self.confidence)


def star_discrepancy(
    points: ArrayLike,
    measure: MeasureLike = None,
    *,
    anchor: Corner = "lower",
    delta: float = 0.05,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
) -> StarDiscrepancy:
    """The star discrepancy D* = sup_t |P_S([a, t]) − μ([a, t])|: exact, or bracketed when the budget ends.

    It is computed in float64 whatever JAX's x64 setting, and cannot be traced or differentiated.

    Args:
        points: the sample S, examples along the first axis.
        measure: μ. A `Box` or an integer dimension means uniform on it, and None uniform on the unit
            cube. `hkjax.measures` has the others.
        anchor: the corner that the boxes share: "lower" for [a, t], "upper" for [t, b]. A variation
            anchored at one corner pairs with the boxes anchored at the other.
        delta: the probability that `upper` fails, when the measure is `HeldOut` or `Unknown`.
        budget: the work allowed, roughly in seconds of one core. Operations are counted, not timed, so
            the result does not depend on the machine's speed. `math.inf` removes the limit. A few passes
            over the points are made in any case.
        progress: whether runs longer than two seconds show a progress bar.

    Examples:
        >>> import hkjax
        >>> hkjax.star_discrepancy([[0.25, 0.25], [0.75, 0.75]])
        StarDiscrepancy(0.4375, exact)
    """
    points = read_points(points, measure)
    measure = as_measure(measure, points)
    check_held_out(points, measure)
    axes = range(points[0].size)
    delta = as_probability("delta", delta, 0.05)
    result = projected_discrepancy(points, measure, axes, anchor, delta, as_budget(budget), progress)
    if result.corner is None:
        return result
    corner = _prefer_finite(result, flat_examples(points), measure)
    return dataclasses.replace(result, corner=corner.reshape(points.shape[1:]))


def check_held_out(points: np.ndarray, measure: Measure) -> None:
    """Refuse a held-out sample that shares more rows with the points than chance explains."""
    if not isinstance(measure, HeldOut):
        return
    if count := overlap.count_reused(flat_examples(points), flat_examples(measure.points)):
        raise ValueError(
            f"measure is not held out: {count} of the points are among its rows. Leave them out of it, or "
            "pass hkjax.measures.Unknown if the points are a random sample, or Empirical for a population."
        )


def projected_discrepancy(
    points: np.ndarray,
    measure: Measure,
    axes: Sequence[int],
    anchor: Corner,
    delta: float,
    units: float,
    progress: bool,
) -> StarDiscrepancy:
    """The star discrepancy of the projection on `axes`, from checked arguments."""
    sign = anchor_sign(anchor)
    if isinstance(measure, Unknown):
        upper = iid_bound(len(points), len(axes), delta)
        return StarDiscrepancy(0.0, upper, 1 - delta, anchor, None, True)
    with contextlib.closing(Budget(units, progress)) as budget:
        grid = build_grid(flat_examples(points), measure, sign, axes, budget)
        lower, upper, corner, closed = solve(grid, budget)
    if isinstance(measure, HeldOut):
        # The worst box depends on S and μ alone, so one-sided Hoeffding covers it without a union bound.
        deviation = math.sqrt(math.log(1 / delta) / (2 * len(measure.points)))
        upper = min(upper + deviation, 1.0)
        return StarDiscrepancy(0.0, upper, 1 - delta, anchor, sign * corner, closed)
    return StarDiscrepancy(lower, upper, 1.0, anchor, sign * corner, closed)


def iid_bound(n: int, dim: int, delta: float) -> float:
    """A bound on D* for n iid points of any measure: m brackets on all axes but one, and DKW on that one."""
    brackets = np.unique(np.geomspace(1, 100 * dim * math.sqrt(n), 4000).round())
    deviation = np.sqrt(((dim - 1) * np.log(brackets) + math.log(2 / delta)) / (2 * n))
    # The best m depends on n, d and δ alone, so taking the least needs no union bound.
    bounds = (dim - 1) / brackets + deviation
    return min(float(bounds.min()), 1.0)


def _prefer_finite(result: StarDiscrepancy, points: np.ndarray, measure: Measure) -> np.ndarray:
    """The corner moved from infinity to the domain's faces, unless something lies on them."""
    assert result.corner is not None
    if (domain := stated_domain(measure)) is None:
        return result.corner
    clipped = np.clip(result.corner, *flat_corners(domain))
    corners = np.stack([result.corner, clipped])
    values = signed_discrepancies(points, corners, measure, anchor_sign(result.anchor), result.closed)
    return clipped if values[0] == values[1] else result.corner
