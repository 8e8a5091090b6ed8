"""Plots of a point set's discrepancy, and of bounds on the gap."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from hkjax._box import flat_corners
from hkjax._checks import flat_examples
from hkjax._discrepancy.local import anchor_sign, as_known_measure, local_discrepancy
from hkjax._discrepancy.measures import Measure, read_points, stated_domain
from hkjax._discrepancy.star import DEFAULT_BUDGET, star_discrepancy
from hkjax._plots import canvas
from hkjax._types import ArrayLike, Corner, Numeric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"rigorous": "C0", "from an estimate": "C1", "": "C7"}


class BoundResult(Protocol):
    """A result of `koksma_hlawka` or of `hkjax.bounds`."""

    @property
    def value(self) -> Numeric: ...

    @property
    def rigorous(self) -> bool: ...


def worst_box(
    points: ArrayLike,
    measure: Measure | int | None = None,
    *,
    anchor: Corner = "lower",
    coordinates: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A point set, and the box on which its share of the points differs most from the measure.

    The box is the worst in all the coordinates. With more than two, the plot is a projection, so some
    points in the box's shadow are outside it; those inside are coloured.

    Args:
        points, measure, anchor, budget, progress: as for `star_discrepancy`. The measure must be known,
            so neither `HeldOut` nor `Unknown`.
        coordinates: the two to show; by default the first two.
        names: one for each coordinate.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> from hkjax import plot
        >>> print(plot.worst_box([[0.25, 0.25], [0.75, 0.75]]).get_title().splitlines()[0])
        D* = 0.4375, exact
    """
    points = read_points(points, measure)
    measure = as_known_measure(measure, points)
    flat = flat_examples(points)
    dim = flat.shape[1]
    sign = anchor_sign(anchor)
    shown = list(canvas.as_coordinates(range(min(dim, 2)) if coordinates is None else coordinates, dim))
    labels = canvas.as_names(names, dim)

    star = star_discrepancy(points, measure, anchor=anchor, budget=budget, progress=progress)
    corner = np.ravel(np.asarray(star.corner))
    # The sign mirrors a box at the upper corner into one at the lower.
    is_below = np.less_equal if star.closed else np.less
    inside = is_below(sign * flat, sign * corner).all(axis=1)
    share = inside.mean()
    # The local discrepancy is the box's share of the points less its mass.
    mass = share - local_discrepancy(
        points, np.asarray(star.corner), measure, anchor=anchor, closed=star.closed
    )
    lower, upper = _view(flat, corner, measure)
    start = lower if anchor == "lower" else upper
    end = np.clip(corner, lower, upper)

    ax = canvas.as_axes(ax)
    _draw_box(ax, flat[:, shown], inside, start[shown], end[shown], star.closed)
    size = f"= {star.upper:.4g}, exact" if star.exact else f"in [{star.lower:.3g}, {star.upper:.3g}]"
    ax.set_title(f"D* {size}\nbox: {share:.1%} of the points, {abs(mass):.1%} of the mass", fontsize=10)
    ax.set(xlabel=labels[shown[0]], xlim=(lower[shown[0]], upper[shown[0]]))
    if dim == 1:
        ax.set(yticks=[], ylim=(0, 1))
    else:
        ax.set(ylabel=labels[shown[1]], ylim=(lower[shown[1]], upper[shown[1]]), box_aspect=1)
    return ax


def _view(points: np.ndarray, corner: np.ndarray, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The measure's domain, or else a little more than the points and the corner need."""
    domain = stated_domain(measure)
    if domain is None:
        seen = np.vstack([points, np.where(np.isfinite(corner), corner, points[0])])
        lower, upper = seen.min(axis=0), seen.max(axis=0)
        margin = 0.05
    else:
        lower, upper = flat_corners(domain)
        margin = 0
    padding = np.where(upper > lower, margin * (upper - lower), 0.5)
    return lower - padding, upper + padding


def _draw_box(
    ax: Axes, points: np.ndarray, inside: np.ndarray, start: np.ndarray, end: np.ndarray, closed: bool
) -> None:
    from matplotlib.patches import Rectangle

    if points.shape[1] == 1:
        # One coordinate is drawn halfway up a strip of height 1.
        points = np.insert(points, 1, 0.5, axis=1)
        start, end = np.append(start, 0), np.append(end, 1)
    width, height = end - start
    linestyle = "-" if closed else "--"
    ax.add_patch(
        Rectangle(tuple(start), width, height, edgecolor="C1", facecolor=("C1", 0.15), linestyle=linestyle)
    )
    size = np.clip(3000 / len(points), 1, 20)
    for chosen, colour in ((~inside, "0.35"), (inside, "C1")):
        x, y = points[chosen].T
        ax.scatter(x, y, s=size, color=colour, linewidths=0, clip_on=False, zorder=3)


def bound_against_gap(
    bounds: BoundResult | Numeric | Mapping[str, BoundResult | Numeric], gap: float, *, ax: Axes | None = None
) -> Axes:
    """Bounds on a log axis, each joined to the measured gap, and marked as rigorous, estimated or vacuous.

    Args:
        bounds: {label: bound}, or one bound. Each is a result of `koksma_hlawka` or of `hkjax.bounds`,
            or a plain number, of which nothing is claimed.
        gap: the measured gap, test risk less training risk. Its magnitude is drawn.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> from hkjax import bounds, plot
        >>> ax = plot.bound_against_gap({"Hoeffding": bounds.hoeffding(1000, loss_range=1.0)}, gap=0.01)
        >>> ax.texts[0].get_text()
        '0.0429, rigorous, probability 0.95'
    """
    labelled: dict[str, BoundResult | Numeric] = canvas.as_labelled("bounds", bounds)
    numbers = [bound.value if hasattr(bound, "value") else bound for bound in labelled.values()]
    values = [_as_number("bounds", number) for number in numbers]
    size = abs(_as_number("gap", gap))
    if not math.isfinite(size) or not all(value >= 0 for value in values):
        raise ValueError(f"gap must be finite and bounds at least 0, got {size} and {values}.")
    # A log axis has no place for 0 or infinity, so they are drawn at its ends.
    drawable = [value for value in (size, *values) if 0 < value < math.inf] or [1.0]
    left, right = min(drawable) / 3, max(drawable) * 3
    gap_position = max(size, left)
    ax = canvas.as_axes(ax)
    for row, (bound, value) in enumerate(zip(labelled.values(), values, strict=True)):
        _draw_bound(ax, row, bound, value, gap_position, float(np.clip(value, left, right)))
    ax.axvline(gap_position, **canvas.REFERENCE_LINE)
    ax.set_yticks(range(len(values)), list(labelled))
    ax.set(xscale="log", xlim=(left, right), ylim=(len(values) - 0.6, -0.7))
    ax.set_xlabel(f"bound (dashed: the measured |gap|, {size:.3g})")
    return ax


def _draw_bound(
    ax: Axes, row: int, bound: BoundResult | Numeric, value: float, start: float, end: float
) -> None:
    kind = ""
    if hasattr(bound, "rigorous") and value < math.inf:
        kind = "rigorous" if bound.rigorous else "from an estimate"
    is_vacuous = bool(getattr(bound, "vacuous", False))
    ax.plot(
        [start, end],
        [row, row],
        color=_COLOURS[kind],
        marker=_marker(value),
        markevery=[1],
        markerfacecolor="white" if is_vacuous else _COLOURS[kind],
        clip_on=False,
    )
    text = canvas.join(f"{value:.3g}", kind, _chance(bound), "vacuous" if is_vacuous else "")
    ax.annotate(text, (start, row), (5, 6), textcoords="offset points", fontsize="small")


def _marker(value: float) -> str:
    """An arrow for a value that lies off the log axis."""
    if value == math.inf:
        return ">"
    return "<" if value == 0 else "o"


def _chance(bound: BoundResult | Numeric) -> str:
    """In what sense the bound holds; nothing if it always does."""
    confidence = getattr(bound, "confidence", 1)
    if confidence is None:
        return "in expectation"
    return f"probability {confidence:g}" if confidence < 1 else ""


def _as_number(name: str, value: ArrayLike) -> float:
    array = canvas.as_numbers(name, value)
    if array.ndim:
        raise ValueError(f"{name} has a value of shape {array.shape}. Pass single numbers.")
    return float(array)
