"""Where points come from. A source turns the sampler's fractions into points, and into cells around them."""

import abc
import copy
import math
from typing import NamedTuple, Self

import numpy as np

from hkjax._arrays import array_library
from hkjax._differences import Ends
from hkjax._types import Array

DEFAULT_STEP = 1.0  # standard deviations


class Draws(NamedTuple):
    """Arrays shaped (point, column).

    Attributes:
        ends: each point's cell; None where no input is differenced.
        factors: what a column's difference is multiplied by: its scale over its step, or 1 if it is discrete.
        weights: shaped (point,), with a mean of 1, and 0 where a point only fills its run; None if all are 1.
    """

    points: Array
    ends: Ends | None = None
    factors: Array | None = None
    weights: Array | None = None


class Source(abc.ABC):
    """A distribution of flat rows.

    Attributes:
        lower, upper: each column's range.
        step: the width of a numeric column's cell, in standard deviations.
    """

    lower: Array
    upper: Array
    step: float

    @property
    @abc.abstractmethod
    def scales(self) -> Array:
        """What each column's derivative is multiplied by. Its dtype is that of the points."""

    @abc.abstractmethod
    def num_coordinates(self, order: int, has_cells: bool) -> int:
        """How many fractions one draw takes, for a subset of this order."""

    @property
    def fills_a_box(self) -> bool:
        """Whether points may fall anywhere in a bounded region, so that f can hide a peak between them."""
        return False

    def counts(self, asked: int, num_replicates: int) -> np.ndarray:
        """The points of each replicate, for at least so many in all."""
        # Sobol points are balanced in runs of a power of two.
        return np.full(num_replicates, 1 << (math.ceil(asked / num_replicates) - 1).bit_length())

    def with_step(self, step: float) -> Self:
        """The same points, with other cells."""
        other = copy.copy(self)
        vars(other)["step"] = step
        return other

    def spacing(self) -> Array:
        """About the distance between floating-point numbers in each column, as a share of its scale."""
        xp, scales = array_library(self.lower, self.upper, self.scales), self.scales
        distance = xp.maximum(xp.maximum(self.lower, -self.upper), 0).astype(scales.dtype)
        return float(np.finfo(scales.dtype).eps) * (distance + scales) / xp.where(scales > 0, scales, np.inf)


class TracedSource(Source):
    """A pytree that draws inside the compiled program, so that it works under `jit` and `grad`."""

    @abc.abstractmethod
    def draw(self, fractions: Array, subsets: Array, has_cells: bool) -> Draws:
        """From fractions shaped (point, coordinate), for each point's subset of the inputs."""


class HostSource(Source):
    """One that needs NumPy or SciPy. It draws ahead of the program, the same points for every subset.

    The reduction raises a term to `power`, so a weight that is put among its factors is that root.
    """

    power: int

    @abc.abstractmethod
    def draw(self, fractions: np.ndarray, places: np.ndarray, count: int, has_cells: bool) -> Draws:
        """`places` holds each point's replicate and its index there. There are `count` points in all."""


def cells_around(points: Array, lower: Array, upper: Array, widths: Array) -> Ends:
    """Cells centred on the points, and slid back where they would leave the range."""
    xp = array_library(points, lower, upper, widths)
    low = xp.maximum(xp.minimum(points - widths[None] / 2, (upper - widths)[None]), lower[None])
    return Ends(low, xp.minimum(low + widths[None], upper[None]))


def with_cells(points: Array, ends: Ends, scales: Array, is_discrete: Array | bool = False) -> Draws:
    """The draws in the precision of the scales. The steps are those between the rounded ends."""
    xp = array_library(points, ends, scales)
    low, high = (end.astype(scales.dtype) for end in ends)
    has_width = high > low
    slopes = xp.where(has_width, scales[None] / xp.where(has_width, high - low, 1), 0)
    factors = xp.where(xp.reshape(is_discrete, (1, -1)), 1, slopes)
    return Draws(points.astype(scales.dtype), Ends(low, high), factors)
