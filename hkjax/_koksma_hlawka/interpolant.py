"""The multilinear interpolant of a function on an even grid, whose variation is exactly the grid sum."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hkjax._differences import cell_sums
from hkjax._jaxpr.footprint import footprint
from hkjax._koksma_hlawka.integrand import Integrand, Terms
from hkjax._types import Corner

_MAX_VALUES = 2**21
_TOLERANCE = 1e-4  # on a caller's claims, for rounding


class Interpolant(NamedTuple):
    """What is known of the interpolant on `size` cells an axis. Size 0 stands for a constant."""

    size: int
    variation: float
    steepest: float  # the largest slope between neighbouring knots
    reach: float  # twice its largest error is at most this many Lipschitz constants

    def check_claim(self, name: str, claimed: float, observed: float) -> None:
        """Refuse an upper bound that the grid contradicts."""
        if observed > claimed * (1 + _TOLERANCE) + _TOLERANCE**2:
            raise ValueError(
                f"{name} is {claimed:.6g}, but a grid of {self.size} cells an axis already shows "
                f"{observed:.6g}. Pass an upper bound for this function, box and anchor, or leave it out."
            )


def constant_interpolant(integrand: Integrand) -> Interpolant:
    """The value at the box's centre, which needs no grid and so serves in any dimension."""
    return Interpolant(0, 0.0, 0.0, float(np.linalg.norm(integrand.box.width)))


def affordable_sizes(integrand: Integrand, most_values: int = _MAX_VALUES) -> Iterator[int]:
    """1, 2, 3, 4, 6, 8, 12, ... cells an axis, while a grid takes about a second."""
    most_values = min(most_values, max(footprint(integrand.program.graph).evaluations_in(0.5), 2**14))
    size = 1
    while _num_values(integrand, size) <= most_values and size <= most_values:
        yield size
        size += 1 << max(size.bit_length() - 2, 0)


def interpolate(integrand: Integrand, size: int, anchor: Corner) -> Interpolant:
    """The interpolant on a grid of `size` cells an axis, with its variation at the anchor."""
    values = _on_grid(integrand, size)
    if not np.isfinite(values).all():
        return Interpolant(size, math.inf, math.inf, 0.0)
    steps = integrand.box.width[integrand.box.width > 0] / size
    slopes = [np.abs(cell_sums(values, [axis])).max() / step for axis, step in enumerate(steps)]
    variation = float(_differences(values, anchor).sum())
    steepest = float(max(slopes, default=0))
    cell_diagonal = float(np.linalg.norm(steps))
    return Interpolant(size, variation, steepest, cell_diagonal)


def grid_terms(integrand: Integrand, size: int, anchor: Corner) -> Terms:
    """The interpolant's variation by subset. Each term is at most the function's own."""
    sums = _differences(_on_grid(integrand, size), anchor)
    for axis in range(sums.ndim):
        sums = np.add.reduceat(sums, [0, 1], axis=axis)  # at the anchor, and along the axis
    wide = np.flatnonzero(integrand.box.width > 0)
    terms = {
        tuple(wide[np.flatnonzero(index)].tolist()): float(value) for index, value in np.ndenumerate(sums)
    }
    del terms[()]
    return terms


def _on_grid(integrand: Integrand, size: int) -> np.ndarray:
    """The function at the knots, with an axis for each coordinate that has a width."""
    if (count := _num_values(integrand, size)) > 2**24:
        raise ValueError(
            f"grid_size={size} needs 2^{math.log2(count):.0f} values, above the limit of 2^24. "
            "Lower it or leave it out."
        )
    box = integrand.box
    wide = np.flatnonzero(box.width > 0)
    knots = size + 1  # on each axis that has a width
    steps = box.width[wide] / size
    strides = knots ** np.arange(len(wide))[::-1]
    chunks = []
    for start in range(0, count, 2**16):
        indices = np.arange(start, min(start + 2**16, count))
        points = np.tile(box.lower, (len(indices), 1))
        digits = indices[:, None] // strides % knots  # each point's knot on each axis
        points[:, wide] += digits * steps
        chunks.append(integrand.values(np.minimum(points, box.upper)))
    return np.concatenate(chunks).reshape((knots,) * len(wide))


def _differences(values: np.ndarray, anchor: Corner) -> np.ndarray:
    """The sizes of the cells' differences on all faces through the anchor, which comes to index 0."""
    values = values if anchor == "lower" else np.flip(values)
    # Zeros in front keep each axis's first slice.
    padded = np.pad(values, (1, 0)) if values.ndim else values
    sizes = np.array(np.abs(cell_sums(padded, range(values.ndim))))
    sizes.flat[0] = 0  # The value at the anchor itself is no variation.
    return sizes


def _num_values(integrand: Integrand, size: int) -> int:
    return (size + 1) ** int(np.count_nonzero(integrand.box.width))
