"""Bounds on the objective over a batch of cells lo ≤ k ≤ hi. The same code runs in NumPy and in XLA.

Monotonicity gives plus(hi) − minus(lo), whose error is of first order in the cell's width. Here each
term is also enclosed by a sum of functions of one axis, with an error of second order. The maximum
of such a sum is the sum of its maxima, so cutting each axis in P parts examines P^d subcells at the
price of P·d, and tells which parts can be dropped.

Arrays are laid out (part, axis, cell, word), less the axes that they do not need. An index is a row
of a table, and `at` is the end of each part at which the term is read.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._arrays import array_library
from hkjax._discrepancy.grid import Counts, Side
from hkjax._types import Array, Numeric

_LOG2_PARTS = 4
PARTS = 2**_LOG2_PARTS
WORD = 64
# This picks about half of a word's points, in no pattern that a digital net shares.
_HALF = np.uint64(0x9E3779B97F4A7C15)
_TINY = 1e-200
_RULED_OUT = -1e9
_SMALLEST_MASS = 1e-20  # keeps logarithms finite, and is far below rounding

_Carry = TypeVar("_Carry")
_Output = TypeVar("_Output", bound=Array | None)
# The points in doubt on no axis, on at most one, and on at most two.
_InDoubt = tuple[Array, Array, Array]


class Envelope(NamedTuple):
    """A term at the cells' corners, and the sum `constant + Σ_j parts[p_j, j]` that bounds it."""

    at_lo: Array  # (cells,)
    at_hi: Array
    constant: Array
    parts: Array  # (PARTS, d, cells)


class BitSets(NamedTuple):
    """Counts as bit sets: row (j, k) marks the points of rank at most k on axis j."""

    rows: Array  # (d · levels, words)
    weight: Numeric  # of one point

    def above(self, xp: ModuleType, lo: Array, hi: Array, at: Array, needed: Array) -> Envelope:
        """Charge each point that is in doubt to just one of the axes that could exclude it."""
        certain, possible = self._ends(xp, lo, hi)

        def step(common: Array, admitted: Array) -> tuple[Array, Array]:
            return common & admitted, common

        # Row j of `before` and `after` marks the points that all earlier, or all later, axes admit.
        inside, before = _scan(xp, step, possible, certain)
        _, after = _scan(xp, step, possible, certain, reverse=True)
        # The first such axis for some points and the last for the rest, which balances the axes' slopes.
        charged = (before & _HALF) | (after & ~_HALF)
        at_lo, at_hi = _count(xp, inside), _count(xp, possible)
        return self._weighed(at_lo, at_hi, at_hi, self._losses(xp, charged, at))

    def below(self, xp: ModuleType, lo: Array, hi: Array, at: Array) -> Envelope:
        """Charge a point to every axis that excludes it. So only points in doubt on few axes are counted."""
        certain, possible = self._ends(xp, lo, hi)
        none, one, two = _in_doubt(xp, possible, certain)
        # Any choice is valid. A point that two axes exclude far into the cell would be charged twice there.
        _, soon_one, _ = _in_doubt(xp, possible, _take(xp, self.rows, at[PARTS // 3]))
        counted = one | (two & soon_one)
        at_lo, at_hi = _count(xp, none), _count(xp, possible)
        return self._weighed(at_lo, at_hi, _count(xp, counted), self._losses(xp, counted, at))

    def _ends(self, xp: ModuleType, lo: Array, hi: Array) -> tuple[Array, Array]:
        """The points that each axis admits throughout the cell, and those inside its largest box."""
        certain = _take(xp, self.rows, lo)  # (d, cells, words)
        possible = xp.bitwise_and.reduce(_take(xp, self.rows, hi), axis=0)  # (cells, words)
        return certain, possible

    def _losses(self, xp: ModuleType, points: Array, at: Array) -> Array:
        """Minus the number of the points that each axis excludes at each part's end."""
        admitted = _take(xp, self.rows, at)
        admitted &= points  # in place in NumPy, where a second array of this size costs page faults
        return _count(xp, admitted) - _count(xp, points)

    def _weighed(self, *counts: Array) -> Envelope:
        return Envelope(*(count * self.weight for count in counts))


class _Chord(NamedTuple):
    """The chord of the exponential between the logarithms of the masses at each cell's two corners."""

    low: Array  # (d, cells): log F_j at lo
    high: Array
    rise: Array  # (cells,): Σ_j (high − low)
    at_lo: Array
    at_hi: Array
    slope: Array


class LogMasses(NamedTuple):
    """Masses as exp(Σ_j log F_j), a convex function of a sum over the axes."""

    logs: Array  # (d · levels,)

    def above(self, xp: ModuleType, lo: Array, hi: Array, at: Array, needed: Array) -> Envelope:
        """The exponential's chord. Parts in which the mass stays below `needed` are ruled out."""
        chord = self._chord(xp, lo, hi)
        logs = _take(xp, self.logs, at)
        # With every other axis at hi, the mass is at_hi · exp(logs − high).
        log_share_needed = xp.log(xp.clip(needed, _TINY, chord.at_hi) / chord.at_hi)
        reaches = logs >= chord.high + log_share_needed - 1e-12
        parts = xp.where(reaches, chord.slope * (logs - chord.low), _RULED_OUT)
        return Envelope(chord.at_lo, chord.at_hi, chord.at_lo, parts)

    def below(self, xp: ModuleType, lo: Array, hi: Array, at: Array) -> Envelope:
        """The tangent that is parallel to the chord."""
        chord = self._chord(xp, lo, hi)
        # By convexity exp(s) ≥ slope · (1 + s − log slope), and at lo, s = log at_hi − rise.
        constant = chord.slope * (1 - chord.rise - xp.log(chord.slope / chord.at_hi))
        parts = chord.slope * (_take(xp, self.logs, at) - chord.low)
        return Envelope(chord.at_lo, chord.at_hi, constant, parts)

    def _chord(self, xp: ModuleType, lo: Array, hi: Array) -> _Chord:
        low, high = _take(xp, self.logs, lo), _take(xp, self.logs, hi)
        rise = xp.maximum((high - low).sum(axis=0), _TINY)
        at_lo = xp.exp(low.sum(axis=0))
        at_hi = xp.maximum(xp.exp(high.sum(axis=0)), _TINY)
        slope = at_hi * (-xp.expm1(-rise) / rise)  # (at_hi − at_lo) / rise, without the cancellation
        return _Chord(low, high, rise, at_lo, at_hi, slope)


Table = BitSets | LogMasses


def tabulate(term: Side, levels: int) -> Table:
    """The term as a table with `levels` rows for each axis."""
    if not isinstance(term, Counts):
        cdf = np.pad(term.cdf, ((0, 0), (0, levels - term.cdf.shape[1])), mode="edge")
        return LogMasses(np.log(np.maximum(cdf, _SMALLEST_MASS)).ravel())
    dim, size = term.ranks.shape
    rows = np.zeros((dim, levels, -(-size // WORD)), np.uint64)
    axis, point = np.nonzero(term.ranks < levels)
    bits = np.uint64(1) << (point % WORD).astype(np.uint64)
    # Each point is marked in the row of its own rank, and from there in all later rows.
    np.bitwise_or.at(rows, (axis, term.ranks[axis, point], point // WORD), bits)
    np.bitwise_or.accumulate(rows, axis=1, out=rows)
    return BitSets(rows.reshape(dim * levels, -1), np.float64(1 / size))


class Verdict(NamedTuple):
    """What is learnt of each cell."""

    bound: Array  # no corner of the cell is above both this and the threshold
    at_lo: Array
    at_hi: Array
    first: Array  # for each axis, the first and last part that can exceed the threshold
    last: Array


def part_ends(xp: ModuleType, lo: Array, hi: Array, part: Array) -> tuple[Array, Array]:
    """The first and last index of a part of lo..hi. Parts repeat when there are too few indices."""
    width = hi - lo + 1
    start = lo + (part * width >> _LOG2_PARTS)
    end = lo - 1 + ((part + 1) * width >> _LOG2_PARTS)
    return start, xp.maximum(end, start)


def examine(plus: Table, minus: Table, lo: Array, hi: Array, threshold: Numeric) -> Verdict:
    """Bound plus − minus on each cell, and find where it may exceed the threshold."""
    xp = array_library(lo)
    part = xp.arange(PARTS, dtype=np.int32)[:, None, None]
    start, end = part_ends(xp, lo, hi, part)
    # Both terms rise, so within a part `minus` is least at the start and `plus` greatest at the end.
    lower = minus.below(xp, lo, hi, start)
    upper = plus.above(xp, lo, hi, end, needed=threshold + lower.at_lo)
    gains = upper.parts - lower.parts
    best_gain = gains.max(axis=0)
    bound = upper.constant - lower.constant + best_gain.sum(axis=0)
    # A part is viable if its sum reaches the threshold with the best part of every other axis.
    viable = gains >= best_gain - (bound - threshold)
    monotone_bound = upper.at_hi - lower.at_lo
    return Verdict(
        bound=xp.minimum(bound, monotone_bound),
        at_lo=upper.at_lo - lower.at_lo,
        at_hi=upper.at_hi - lower.at_hi,
        first=PARTS - 1 - (viable * (PARTS - 1 - part).astype(np.int8)).max(axis=0),
        last=(viable * part.astype(np.int8)).max(axis=0),
    )


def _in_doubt(xp: ModuleType, points: Array, admitted_by_axis: Array) -> _InDoubt:
    """The points by how many axes fail to admit them."""

    def step(so_far: _InDoubt, admitted: Array) -> tuple[_InDoubt, None]:
        none, one, two = so_far
        # A point stays in its set if this axis admits it, or if it had a doubt to spare.
        return (none & admitted, (one & admitted) | none, (two & admitted) | one), None

    sets, _ = _scan(xp, step, (points, points, points), admitted_by_axis)
    return sets


def _scan(
    xp: ModuleType,
    step: Callable[[_Carry, Array], tuple[_Carry, _Output]],
    carry: _Carry,
    sets: Array,
    reverse: bool = False,
) -> tuple[_Carry, _Output]:
    """A loop over the axes. Unrolled, XLA would recompute it inside every fusion that reads its results."""
    if xp is jnp:
        return lax.scan(step, carry, sets, reverse=reverse)
    outputs: list[_Output | None] = [None] * len(sets)
    axes = range(len(sets))
    for axis in reversed(axes) if reverse else axes:
        carry, outputs[axis] = step(carry, sets[axis])
    return carry, cast(_Output, np.array(outputs))


def _take(xp: ModuleType, table: Array, rows: Array) -> Array:
    return xp.take(table, rows, axis=0, mode="clip")


def _count(xp: ModuleType, sets: Array) -> Array:
    """The number of points in each bit set, whose words lie along the last axis."""
    bits = xp.bitwise_count(sets)
    if xp is np and sets.shape[-1] <= 32:  # NumPy reduces a short last axis slowly
        by_word = bits.reshape(-1, bits.shape[-1]).T.copy()
        return by_word.sum(axis=0, dtype=np.int16).reshape(bits.shape[:-1])
    return bits.sum(axis=-1, dtype=np.int32)
