"""Bounds on the objective over a batch of cells lo ≤ k ≤ hi. The same code runs in NumPy and in XLA.

Monotonicity gives plus(hi) − minus(lo), whose error is of first order in the cell's width. Here each
term is also enclosed by a sum of functions of one axis, with an error of second order. The maximum
of such a sum is the sum of its maxima, so cutting each axis in P parts examines P^d subcells at the
price of P·d, and tells which parts can be dropped.

Arrays are laid out (part, axis, cell, word), less the axes that they do not need. An index is a row
of a table, and `at` is the end of each part at which the term is read.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._discrepancy.grid import Counts, Term

_LOG2_PARTS = 4
PARTS = 2**_LOG2_PARTS
WORD = 64
# These pick about so many of a word's points, in no pattern that a digital net shares.
_HALF = np.uint64(0x9E3779B97F4A7C15)
_THREE_QUARTERS = _HALF | np.uint64(0x5555555555555555)
_TINY = 1e-200
_RULED_OUT = -1e9
_SMALLEST_MASS = 1e-20  # keeps logarithms finite, and is far below rounding


class Envelope(NamedTuple):
    """A term at the cells' corners, and the sum `constant + Σ_j parts[p_j, j]` that bounds it."""

    at_lo: Any
    at_hi: Any
    constant: Any
    parts: Any


class BitSets(NamedTuple):
    """Counts as bit sets: row (j, k) marks the points of rank at most k on axis j."""

    rows: Any  # (d · levels, words)
    weight: Any

    def above(self, xp: Any, lo: Any, hi: Any, at: Any, needed: Any) -> Envelope:
        """Charge each point that is in doubt to just one of the axes that could exclude it."""
        certain, possible = self._ends(xp, lo, hi)

        def step(common: Any, each: Any) -> tuple[Any, Any]:
            return common & each, common

        inside, before = _scan(xp, step, possible, certain)
        _, after = _scan(xp, step, possible, certain, reverse=True)
        # The first such axis for some points and the last for the rest, which balances the axes' slopes.
        charged = (before & _HALF) | (after & ~_HALF)
        at_hi = _count(xp, possible)
        return self._weighed(_count(xp, inside), at_hi, at_hi, self._losses(xp, charged, at))

    def below(self, xp: Any, lo: Any, hi: Any, at: Any) -> Envelope:
        """Charge a point to every axis that excludes it. So only points in doubt on few axes are counted."""
        certain, possible = self._ends(xp, lo, hi)

        def step(within: Any, each: Any) -> tuple[Any, None]:
            none, one, two = within  # the points in doubt on at most so many of the axes so far
            return (none & each, one & each | none, two & each | one), None

        (none, one, two), _ = _scan(xp, step, (possible,) * 3, certain)
        counted = one | (two & _THREE_QUARTERS)
        ends = _count(xp, none), _count(xp, possible)
        return self._weighed(*ends, _count(xp, counted), self._losses(xp, counted, at))

    def _ends(self, xp: Any, lo: Any, hi: Any) -> tuple[Any, Any]:
        """The points that each axis admits throughout the cell, and those inside its largest box."""
        return _take(xp, self.rows, lo), xp.bitwise_and.reduce(_take(xp, self.rows, hi), axis=0)

    def _losses(self, xp: Any, points: Any, at: Any) -> Any:
        return _count(xp, points & _take(xp, self.rows, at)) - _count(xp, points)

    def _weighed(self, *counts: Any) -> Envelope:
        return Envelope(*(count * self.weight for count in counts))


class LogMasses(NamedTuple):
    """Masses as exp(Σ_j log F_j), a convex function of a sum over the axes."""

    logs: Any  # (d · levels,)

    def above(self, xp: Any, lo: Any, hi: Any, at: Any, needed: Any) -> Envelope:
        """The exponential's chord. Parts in which the mass stays below `needed` are ruled out."""
        low, high, _, at_lo, at_hi, slope = self._chord(xp, lo, hi)
        logs = _take(xp, self.logs, at)
        reaches = logs >= high + xp.log(xp.clip(needed, _TINY, at_hi) / at_hi) - 1e-12
        return Envelope(at_lo, at_hi, at_lo, xp.where(reaches, slope * (logs - low), _RULED_OUT))

    def below(self, xp: Any, lo: Any, hi: Any, at: Any) -> Envelope:
        """The tangent that is parallel to the chord."""
        low, _, rise, at_lo, at_hi, slope = self._chord(xp, lo, hi)
        constant = slope * (1 - rise - xp.log(slope / at_hi))
        return Envelope(at_lo, at_hi, constant, slope * (_take(xp, self.logs, at) - low))

    def _chord(self, xp: Any, lo: Any, hi: Any) -> tuple[Any, ...]:
        low, high = _take(xp, self.logs, lo), _take(xp, self.logs, hi)
        rise = xp.maximum((high - low).sum(axis=0), _TINY)
        at_lo, at_hi = xp.exp(low.sum(axis=0)), xp.maximum(xp.exp(high.sum(axis=0)), _TINY)
        return low, high, rise, at_lo, at_hi, at_hi * (-xp.expm1(-rise) / rise)


Table = BitSets | LogMasses


def tabulate(term: Term, levels: int) -> Table:
    """The term as a table with `levels` rows for each axis."""
    if not isinstance(term, Counts):
        cdf = np.pad(term.cdf, ((0, 0), (0, levels - term.cdf.shape[1])), mode="edge")
        return LogMasses(np.log(np.maximum(cdf, _SMALLEST_MASS)).ravel())
    dim, size = term.ranks.shape
    rows = np.zeros((dim, levels, -(-size // WORD)), np.uint64)
    axis, point = np.nonzero(term.ranks < levels)
    bits = np.uint64(1) << (point % WORD).astype(np.uint64)
    np.bitwise_or.at(rows, (axis, term.ranks[axis, point], point // WORD), bits)
    np.bitwise_or.accumulate(rows, axis=1, out=rows)
    return BitSets(rows.reshape(dim * levels, -1), np.float64(1 / size))


class Verdict(NamedTuple):
    """What is learnt of each cell."""

    bound: Any  # no corner of the cell is above both this and the threshold
    at_lo: Any
    at_hi: Any
    first: Any  # for each axis, the first and last part that can exceed the threshold
    last: Any


def part_ends(xp: Any, lo: Any, hi: Any, part: Any) -> tuple[Any, Any]:
    """The first and last index of a part of lo..hi. Parts repeat when there are too few indices."""
    width = hi - lo + 1
    start = lo + (part * width >> _LOG2_PARTS)
    return start, xp.maximum(lo - 1 + ((part + 1) * width >> _LOG2_PARTS), start)


def examine(plus: Table, minus: Table, lo: Any, hi: Any, threshold: Any) -> Verdict:
    """Bound plus − minus on each cell, and find where it may exceed the threshold."""
    xp: Any = np if isinstance(lo, np.ndarray) else jnp
    part = xp.arange(PARTS, dtype=np.int32)[:, None, None]
    start, end = part_ends(xp, lo, hi, part)
    lower = minus.below(xp, lo, hi, start)
    upper = plus.above(xp, lo, hi, end, needed=threshold + lower.at_lo)
    gains = upper.parts - lower.parts
    best_gain = gains.max(axis=0)
    bound = upper.constant - lower.constant + best_gain.sum(axis=0)
    viable = gains >= best_gain - (bound - threshold)
    return Verdict(
        xp.minimum(bound, upper.at_hi - lower.at_lo),
        upper.at_lo - lower.at_lo,
        upper.at_hi - lower.at_hi,
        PARTS - 1 - (viable * (PARTS - 1 - part).astype(np.int8)).max(axis=0),
        (viable * part.astype(np.int8)).max(axis=0),
    )


def _scan(xp: Any, step: Any, carry: Any, sets: Any, reverse: bool = False) -> tuple[Any, Any]:
    """A loop over the axes. Unrolled, XLA would recompute it inside every fusion that reads its results."""
    if xp is jnp:
        return lax.scan(step, carry, sets, reverse=reverse)
    outputs: list[Any] = [None] * len(sets)
    for axis in range(len(sets))[:: -1 if reverse else 1]:
        carry, outputs[axis] = step(carry, sets[axis])
    return carry, np.array(outputs)


def _take(xp: Any, table: Any, rows: Any) -> Any:
    return xp.take(table, rows, axis=0, mode="clip")


def _count(xp: Any, sets: Any) -> Any:
    bits = xp.bitwise_count(sets)
    if xp is np and sets.shape[-1] <= 16:  # NumPy reduces a short last axis slowly
        return sum((bits[..., word] for word in range(1, sets.shape[-1])), bits[..., 0].astype(np.int16))
    return bits.sum(axis=-1, dtype=np.int32)
