"""The discrepancy of single boxes."""

import numpy as np

from hkjax._checks import as_real_array, check_choice, check_concrete, flat_examples
from hkjax._columns import unmasked
from hkjax._data.columns import check_same_order, column_names, entry_names
from hkjax._discrepancy.grid import interval_mass
from hkjax._discrepancy.measures import (
    Empirical,
    HeldOut,
    Measure,
    MeasureLike,
    Unknown,
    as_measure,
    read_points,
)
from hkjax._types import Array, ArrayLike, Corner

_PAIRS_PER_CHUNK = 2**20


def local_discrepancy(
    points: ArrayLike,
    corners: ArrayLike,
    measure: MeasureLike = None,
    *,
    anchor: Corner = "lower",
    closed: bool = True,
) -> np.ndarray:
    """The signed discrepancy Δ(t) = P_S([a, t]) − μ([a, t]) of given boxes, exactly and in float64.

    Args:
        points: the sample S, examples along the first axis.
        corners: t, shaped like one point, with any leading axes. Infinite entries are allowed.
        measure: as for `star_discrepancy`, but neither `HeldOut` nor `Unknown`.
        anchor: the corner that the boxes share: "lower" for [a, t], "upper" for [t, b].
        closed: whether a box includes its faces at t.

    Returns:
        A NumPy array with the leading axes of `corners`; positive where a box holds too many points.

    Examples:
        >>> import hkjax
        >>> hkjax.local_discrepancy([[0.25, 0.25], [0.75, 0.75]], [[0.5, 0.5], [0.5, 1.0]])
        array([0.25, 0.  ])
    """
    corner_names = column_names(corners) or entry_names(corners)
    check_same_order("corners", corner_names, "points", column_names(points))
    points = read_points(points, measure)
    measure = as_known_measure(measure, points)
    corners = _as_corners(corners)
    point_ndim = points.ndim - 1
    leading = corners.shape[: max(corners.ndim - point_ndim, 0)]
    if corners.shape != leading + points.shape[1:]:
        raise ValueError(
            f"corners has shape {corners.shape}, which must end in one point's shape, {points.shape[1:]}."
        )
    flat = corners.reshape(-1, points[0].size)
    values = signed_discrepancies(flat_examples(points), flat, measure, anchor_sign(anchor), closed)
    return values.reshape(leading)[()]


def anchor_sign(anchor: object) -> int:
    """The reflection that moves the anchor to the lower corner."""
    check_choice("anchor", anchor, ("lower", "upper"))
    return 1 if anchor == "lower" else -1


def as_known_measure(measure: object, points: Array) -> Measure:
    """A measure whose boxes' masses can be computed."""
    measure = as_measure(measure, points)
    if isinstance(measure, HeldOut | Unknown):
        raise ValueError(
            f"measure is {type(measure).__name__}, which only star_discrepancy can bound. "
            "For the distance to a reference sample itself, pass hkjax.measures.Empirical."
        )
    return measure


def signed_discrepancies(
    points: np.ndarray, corners: np.ndarray, measure: Measure, sign: int, closed: bool
) -> np.ndarray:
    """Δ at each row of `corners`, from checked and flattened arguments."""
    corners = sign * corners
    if isinstance(measure, Empirical | HeldOut):
        masses = _share_inside(sign * flat_examples(measure.points), corners, closed)
    else:
        factors = [interval_mass(measure, axis, sign, ends, closed) for axis, ends in enumerate(corners.T)]
        masses = np.prod(factors, axis=0)
    return _share_inside(sign * points, corners, closed) - masses


def _share_inside(points: np.ndarray, corners: np.ndarray, closed: bool) -> np.ndarray:
    below = np.less_equal if closed else np.less
    columns = np.ascontiguousarray(points.T) if len(corners) > 2 else points.T
    rows = max(_PAIRS_PER_CHUNK // len(points), 1)
    shares = []
    for chunk in np.split(corners, range(rows, len(corners), rows)):
        inside = np.ones((len(chunk), len(points)), bool)
        for column, ends in zip(columns, chunk.T, strict=True):
            inside &= below(column, ends[:, None])
        shares.append(np.count_nonzero(inside, axis=1) / len(points))
    return np.concatenate(shares)


def _as_corners(corners: ArrayLike) -> np.ndarray:
    """The corners in float64, checked as any array is, except that they may be infinite."""
    check_concrete("corners", corners)
    finite: ArrayLike
    try:
        finite = np.nan_to_num(np.asarray(unmasked(corners)), nan=np.nan)
    except ValueError:  # ragged, which the check reports
        finite = corners
    as_real_array("corners", finite)
    return np.asarray(corners, np.float64)
