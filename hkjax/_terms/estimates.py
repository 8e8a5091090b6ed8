"""What an estimator finds of each term, and how the values and their errors add up."""

from typing import NamedTuple

import numpy as np

from hkjax._arrays import array_library, segment_sum, stop_gradient
from hkjax._roots import root_sum_of_squares, safe_power
from hkjax._terms.doubts import Doubts
from hkjax._terms.reductions import Reduction
from hkjax._terms.samples import standard_error
from hkjax._terms.search import AllFinds, table_of
from hkjax._terms.subsets import Subsets
from hkjax._types import Array

_ROUNDING = 8  # times eps, as a share of a value


class Errors(NamedTuple):
    """The parts of each term's standard error, by how they add up over several terms.

    Attributes:
        independent: these add in squares.
        correlated: the replicates of the terms that share their points, and 0 for others. None if none do.
        rounding: these add as they are.
    """

    independent: Array
    correlated: Array | None
    rounding: Array

    @classmethod
    def of(cls, values: Array, replicates: Array, shares_points: np.ndarray, allowances: Array) -> "Errors":
        """From replicates shaped (replicate, term), and what else may be amiss with each term."""
        xp, rounding = array_library(values), _ROUNDING * float(np.finfo(values.dtype).eps) * values
        if shares_points.all():
            return stop_gradient(cls(allowances, replicates, rounding))
        spread = xp.where(shares_points, 0, standard_error(replicates))
        correlated = xp.where(shares_points[None], replicates, 0) if shares_points.any() else None
        return stop_gradient(cls(xp.hypot(spread, allowances), correlated, rounding))

    def of_each(self) -> Array:
        """Each term's standard error."""
        if self.correlated is None:
            return self.independent + self.rounding
        return array_library(self).hypot(self.independent, standard_error(self.correlated)) + self.rounding

    def of_sums(self, parts: np.ndarray) -> Array:
        """The standard errors of `sums_of`, without the rounding."""
        xp = array_library(self)
        errors = root_sum_of_squares(xp.where(parts, self.independent[None], 0))
        if self.correlated is None:
            return errors
        return xp.hypot(errors, standard_error(sums_of(self.correlated, parts)))


class Estimates(NamedTuple):
    """With the L2 norm these are still squares.

    Attributes:
        values: one for each term.
        by_input: for each input, the terms whose subset holds it.
        num_samples: the points of a subset, on average.
        poles: NaN or infinite if f is so at the box's lower or upper corner, and else 0.
    """

    values: Array
    errors: Errors
    by_input: Array
    num_samples: Array | int
    finds: AllFinds
    doubts: Doubts
    poles: Array | int = 0


def sums_of(by_term: Array, parts: np.ndarray) -> Array:
    """Along the last axis, the sum of the terms that each row of `parts` marks."""
    marks = parts.reshape((1,) * (by_term.ndim - 1) + parts.shape)
    return array_library(by_term).where(marks, by_term[..., None, :], 0).sum(axis=-1)


def by_input_of(subsets: Subsets, finds: AllFinds, values: Array, drawn: Array | int) -> Array:
    """`drawn` is what the drawn subsets add, whose terms do not show their inputs."""
    table = table_of(subsets, finds)
    # Filling and `DRAWN` are out of range, and are dropped.
    return segment_sum(values.repeat(table.shape[1]), table.ravel(), subsets.dim) + drawn


def in_units_of_f(reduction: Reduction, values: Array) -> Array:
    """The values, or with the L2 norm their roots."""
    if reduction.norm == "l1":
        return values
    return np.sqrt(values) if array_library(values) is np else safe_power(values, 0.5)


def error_in_units_of_f(reduction: Reduction, values: Array, errors: Array) -> Array:
    """With the L2 norm, how far one standard error moves a root. That stays finite at zero."""
    if reduction.norm == "l1":
        return errors
    xp, values = array_library(values, errors), stop_gradient(values)
    is_plain = (errors > 0) & xp.isfinite(errors)
    return xp.where(is_plain, errors / (xp.sqrt(values + errors) + xp.sqrt(values)), errors)
