"""Every check that can make an estimate unreliable, and what each says to the user."""

import enum
import functools
import math
import operator
from typing import TypeAlias

import numpy as np

from hkjax._arrays import array_library, stop_gradient
from hkjax._roots import root_sum_of_squares
from hkjax._terms.plan import Plan
from hkjax._terms.problem import Problem
from hkjax._terms.samples import Samples
from hkjax._terms.subsets import Subsets, num_searches
from hkjax._types import Array, Flag

_NEGLIGIBLE = 64  # times eps, as a share of the total
# A term is in doubt if it rests on fewer samples than this, and on less than this share of its samples.
_FEWEST_CARRIERS, _SMALLEST_SHARE = 12, 1 / 20
_FEWEST_FOR_OUTLIER, _OUTLIER_SHARE = 256, 0.85
_STRONG = 0.1  # as a share of the largest value of its order
_NOTICEABLE = 0.01  # as a share of the total
_FEWEST_FLOATS = 2**8  # along one scale of an input
_MOST_UNSEEN = 0.1  # as a share of an order's value
_MOST_GAIN = 0.05  # of a grid's last refinement, as a share of the total
_MOST_NOISE = 0.02  # as a share of the range of f
_MOST_ROUNDING = 0.1  # as a share of the total
_FEWEST_DRAWS = 8  # of each subset, on average; one in 3,000 is then never drawn


class Doubt(enum.IntFlag):
    """Why a value is not reliable. Stored results hold these bits, so a new one comes last."""

    COARSE = enum.auto()
    SINGULAR = enum.auto()
    CONTRADICTED = enum.auto()
    RTOL = enum.auto()
    UNSETTLED = enum.auto()
    NOISY = enum.auto()
    SPARSE = enum.auto()
    RARE = enum.auto()
    NOT_FINITE = enum.auto()
    MISLED = enum.auto()
    BLURRED = enum.auto()


# Whether each holds: for each term, or for all of them together.
Doubts: TypeAlias = dict[Doubt, Flag]

EXPLANATIONS = {
    Doubt.COARSE: "an input's range holds few floating-point numbers; centre that input, or use x64",
    Doubt.SINGULAR: "one sample dominates or a corner is infinite, so f may be singular",
    Doubt.CONTRADICTED: (
        "the sampled partials contradict f's differences across the box, so they miss a steep step, a "
        "singularity or a hidden kink; raise num_samples, or choose the method that takes no derivatives"
    ),
    Doubt.RTOL: "rtol was not reached",
    Doubt.UNSETTLED: "the grid sums have not settled, so the variation may be much larger",
    Doubt.NOISY: "rounding is large beside what was measured, and may hide or inflate it; use x64",
    Doubt.SPARSE: "a few samples carry a term, so f may have a peak that they miss; use more samples",
    Doubt.RARE: (
        "an order has too many subsets to try, and strong ones may have been missed; raise num_samples, "
        "choose lower orders, or measure single subsets with vitali"
    ),
    Doubt.NOT_FINITE: "f or a derivative of it is NaN or infinite at some points",
    Doubt.MISLED: "autodiff was forced on a function whose derivative rules are not its own",
    Doubt.BLURRED: "f's slopes are far larger than its differences, which blur them; lower step",
}


def as_bits(doubts: Doubts) -> Array:
    """The bits of those that hold for any term."""
    xp = array_library(doubts)
    bits = [xp.where(xp.any(holds), np.int32(doubt), np.int32(0)) for doubt, holds in doubts.items()]
    return functools.reduce(operator.or_, bits)


def of_values(
    problem: Problem, subsets: Subsets, values: Array, by_input: Array, unseen: Array, num_draws: int
) -> Doubts:
    """The checks that any estimator can make. `num_draws` is the number of an order's drawn subsets."""
    xp = array_library(values)
    # Between a few hundred floats f can hide detail, if it varies along that input at all.
    is_coarse = problem.source.spacing()[problem.variables.first_columns] > 1 / _FEWEST_FLOATS
    is_coarse &= ~np.array(problem.variables.is_discrete)
    is_rare: Flag = False
    for order in subsets.drawn:
        terms = subsets.terms_of(order)
        is_untried = not num_searches(order) and num_draws < _FEWEST_DRAWS * math.comb(subsets.dim, order)
        is_rare |= is_untried | (unseen[terms[-1]] > _MOST_UNSEEN * values[terms].sum())
    return {
        Doubt.NOT_FINITE: ~xp.isfinite(values),
        Doubt.COARSE: (is_coarse & (by_input > _NOTICEABLE * _total(values))).any(),
        Doubt.RARE: is_rare,
    }


def of_samples(problem: Problem, plan: Plan, samples: Samples, unexplained: Array) -> Doubts:
    """The checks on sampled terms. `unexplained` is from the corner check."""
    noticeable = _NOTICEABLE**problem.reduction.power * _total(samples.values)
    return {
        Doubt.SINGULAR: _is_dominated(samples) & _may_hide_a_peak(problem, plan),
        Doubt.SPARSE: is_sparse(problem, plan, samples),
        Doubt.CONTRADICTED: (unexplained > 0) & (unexplained.sum() > noticeable),
    }


def is_noise(problem: Problem, samples: Samples, negligible: Array) -> Array:
    """Whether rounding may be much of the total, unless the total is then `negligible`."""
    rounding = samples.rounding.sum()
    is_much = rounding > _MOST_ROUNDING * _total(samples.values)
    return is_much & (rounding > negligible**problem.reduction.power)


def of_grids(
    values: Array, gain: Array, diverges: Array, noise: Array, spread: Array, rtol: float | None
) -> Doubts:
    """The checks on grid sums, whose last refinement added `gain`. `noise` and `spread` are by output."""
    return {
        Doubt.UNSETTLED: diverges | ~(gain <= (rtol or _MOST_GAIN) * values.sum()),
        Doubt.NOISY: (spread.sum() > 0) & (noise.sum() > _MOST_NOISE * spread.sum()),
    }


def is_sparse(problem: Problem, plan: Plan, samples: Samples) -> Array:
    """Whether a few samples carry a term: a strong one, or any that may be the rim of a narrow peak."""
    xp, values, counts = array_library(samples), stop_gradient(samples.values), samples.counts
    floor = _NEGLIGIBLE * float(np.finfo(values.dtype).eps)
    is_rounding = samples.peaks <= floor**problem.reduction.power * _total(values)
    is_rounding |= values <= samples.rounding
    means = values / xp.where(is_rounding, 1, samples.peaks)  # in peaks
    carriers = xp.square(counts * means) / samples.squares  # Kish's effective sample size
    share = _SMALLEST_SHARE if problem.reduction.norm == "l1" else _SMALLEST_SHARE / 3  # squares are uneven
    is_carried = (carriers < _FEWEST_CARRIERS) & (carriers < share * counts)
    # On a level background the rim shows as one sample that holds nearly all of the variance.
    variances = xp.maximum(samples.squares - counts * xp.square(means), floor * samples.squares)
    has_outlier = (counts >= _FEWEST_FOR_OUTLIER) & (xp.square(1 - means) > _OUTLIER_SHARE * variances)
    may_be_rim = _may_hide_a_peak(problem, plan)
    if may_be_rim.all():
        return ~is_rounding & (is_carried | has_outlier)
    is_strong = _is_strong(values, plan.subsets.term_orders)
    return ~is_rounding & xp.where(may_be_rim, is_carried | has_outlier, is_carried & is_strong)


def _may_hide_a_peak(problem: Problem, plan: Plan) -> np.ndarray:
    """Rows have nothing between them, and a difference holds all that lies in its cell."""
    return plan.per_term(
        [problem.source.fills_a_box and not group.stencil.num_moved for group in plan.groups]
    )


def _is_dominated(samples: Samples) -> Array:
    """Whether one sample holds much of the sum of squares, as it does when the variance is infinite."""
    xp, peaks = array_library(samples), samples.peaks / samples.counts
    whole = root_sum_of_squares(peaks * xp.sqrt(samples.squares))
    # Among 256 samples or fewer, one stands out by chance for many a smooth net.
    shares = (256 / samples.counts).clip(0.25)
    return peaks > shares**0.5 * whole


def _is_strong(values: Array, orders: np.ndarray) -> Array:
    xp = array_library(values)
    finite, largest = xp.where(xp.isfinite(values), values, 0), xp.zeros_like(values)
    for order in np.unique(orders):
        largest = xp.where(orders == order, finite[orders == order].max(), largest)
    return values > _STRONG * largest


def _total(values: Array) -> Array:
    xp = array_library(values)
    return xp.where(xp.isfinite(values), stop_gradient(values), 0).sum()
