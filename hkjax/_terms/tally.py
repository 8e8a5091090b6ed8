"""The running totals of the sampled integrands, from which the values and the checks on them follow."""

import math
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._arrays import array_library, stop_gradient
from hkjax._types import Array

_LONGEST_RUN = 32  # of samples that are added one by one, which rounds more than a tree does
_HEADROOM = 30  # bits, for the number of squares in a sum


class _Scales(NamedTuple):
    """Squares span twice a float's range. So they are summed at two scales, as in Blue's norm."""

    small: float
    large: float
    lowest: float  # the small scale serves peaks from here
    middle: float  # to here

    @classmethod
    def of(cls, dtype: np.dtype) -> Self:
        top = int(np.finfo(dtype).maxexp)
        scaled_top = (top - _HEADROOM) // 2
        span = scaled_top + top // 2 - 5
        middle = top - span
        return cls(*(2.0**power for power in (scaled_top - middle, scaled_top - top, middle - span, middle)))


class Kept(NamedTuple):
    """What is totalled beside the samples themselves. The `echo` is one more replicate; see `echo.py`."""

    spread: bool = False
    signs: bool = False
    rounding: bool = False
    echo: bool = False


class Tally(NamedTuple):
    """Totals over points, in arrays of one shape. All but the sums may be None, and have no gradient.

    Attributes:
        signed: of the terms with their signs, where an anchor lets corners check them.
        rounding: of what it may add to corner sums.
    """

    sums: Array
    peaks: Array | None = None
    small_squares: Array | None = None
    large_squares: Array | None = None
    signed: Array | None = None
    rounding: Array | None = None

    @classmethod
    def empty(cls, zeros: Array, kept: Kept) -> Self:
        spread = zeros if kept.spread else None
        return cls(
            zeros, spread, spread, spread, zeros if kept.signs else None, zeros if kept.rounding else None
        )

    @classmethod
    def of(
        cls,
        has_spread: bool,
        samples: Array,
        signed: Array | None = None,
        rounding: Array | None = None,
    ) -> "Tally":
        """The totals over the second axis."""
        if not has_spread:
            return cls(samples.sum(axis=1))
        if array_library(samples) is np:
            totals = jax.tree.map(lambda each: each.sum(axis=1), _summands(samples, signed, rounding))
            return totals._replace(peaks=samples.max(axis=1))
        num_rows, count, *shape = samples.shape
        run = math.gcd(count, _LONGEST_RUN)
        runs = jax.tree.map(lambda each: each.reshape(-1, run, *shape), (samples, signed, rounding))
        by_run = jax.tree.map(lambda totals: totals.reshape(num_rows, -1, *shape), _totals(*runs))
        totals = jax.tree.map(lambda each: each.sum(axis=1), by_run)
        return totals._replace(peaks=lax.stop_gradient(by_run.peaks).max(axis=1))

    def plus(self, other: Self, rows: Array | None = None) -> "Tally":
        """The totals over the points of both. The other's go to `rows`, or nowhere if out of range."""
        return (_plus if isinstance(other.sums, np.ndarray) else _plus_compiled)(self, other, rows)

    def with_pooled_spread(self) -> "Tally":
        """The same, with the peaks and the squares taken over the first axis."""
        peaks = jax.tree.map(lambda each: each.max(axis=0, keepdims=True), stop_gradient(self.peaks))
        squares = self.small_squares, self.large_squares
        small, large = jax.tree.map(lambda each: each.sum(axis=0, keepdims=True), squares)
        return self._replace(peaks=peaks, small_squares=small, large_squares=large)

    def squares_in_peaks(self, axis: int) -> tuple[Array, Array]:
        """Over this axis, the peaks, and the sums of squares with each peak as the unit."""
        xp, scales = array_library(self), _Scales.of(self.sums.dtype)
        peaks, small, large = (
            cast(Array, each) for each in (self.peaks, self.small_squares, self.large_squares)
        )
        peaks = peaks.max(axis=axis)
        is_large = peaks > scales.middle
        squares = xp.where(is_large, large.sum(axis=axis), small.sum(axis=axis))
        unit = peaks * xp.where(is_large, scales.large, scales.small).astype(peaks.dtype)
        # Below both scales, the plain sum bounds the squares.
        bound = self.sums.sum(axis=axis) / xp.maximum(peaks, np.finfo(peaks.dtype).tiny)
        return peaks, xp.where(peaks < scales.lowest, bound, squares / xp.square(unit))


def _plus(first: Tally, second: Tally, rows: Array | None) -> Tally:
    def add(totals: Array, more: Array) -> Array:
        if rows is None:
            return totals + more
        return jnp.asarray(totals).at[rows].add(more, mode="drop", wrap_negative_indices=False)

    def larger(peaks: Array, more: Array) -> Array:
        if rows is None:
            return array_library(peaks, more).maximum(peaks, more)
        return jnp.asarray(peaks).at[rows].max(more, mode="drop", wrap_negative_indices=False)

    peaks = jax.tree.map(larger, *stop_gradient((first.peaks, second.peaks)))
    return jax.tree.map(add, first, second)._replace(peaks=peaks)


_plus_compiled = jax.jit(_plus)


def _summands(samples: Array, signed: Array | None, rounding: Array | None) -> Tally:
    scales = _Scales.of(samples.dtype)
    small, large = samples * scales.small, samples * scales.large
    return Tally(samples, samples, small * small, large * large, signed, rounding)


@jax.custom_jvp
def _totals(samples: jax.Array, signed: jax.Array | None, rounding: jax.Array | None) -> Tally:
    """In one pass, which XLA fuses with whatever makes the samples."""

    def combine(a: Tally, b: Tally) -> Tally:
        peaks = jax.tree.map(lambda x, y: lax.select(x > y, x, y), a.peaks, b.peaks)  # faster than max
        return jax.tree.map(lax.add, a, b)._replace(peaks=peaks)  # a NaN shows in the sums

    summands = _summands(samples, signed, rounding)
    return lax.reduce(summands, jax.tree.map(lambda each: np.zeros((), each.dtype), summands), combine, (1,))


@_totals.defjvp
def _totals_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[Tally, Tally]:
    totals = _totals(*primals)
    return totals, jax.tree.map(jnp.zeros_like, totals)._replace(sums=tangents[0].sum(axis=1))
