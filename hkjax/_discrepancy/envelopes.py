"""Bounds on the objective over a batch of cells lo ≤ k ≤ hi. The same code runs in NumPy and in XLA.

Monotonicity gives plus(hi) − minus(lo), whose error is of first order in the cell's width. Here each
term is also enclosed by a sum of functions of one axis, with an error of second order. The maximum
of such a sum is the sum of its maxima, so cutting each axis in P parts examines P^d subcells at the
price of P·d, and tells which parts can be dropped.

Arrays are laid out (part, axis, cell, word), less the axes that they do not need.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._discrepancy.grid import Counts, Term

_LOG2_PARTS = 4
PARTS = 2**_LOG2_PARTS
WORD = 64
# Picks half of a word's points, in no pattern that a digital net shares.
_HALF = np.uint64(0x9E3779B97F4A7C15)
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

    def envelope(self, xp: Any, lo: Any, hi: Any, at: Any, above: bool) -> Envelope:
        """Bound the counts from above or below. The indices are rows of the table."""
        certain = xp.take(self.rows, lo, axis=0, mode="clip")
        possible = xp.bitwise_and.reduce(xp.take(self.rows, hi, axis=0, mode="clip"), axis=0)
        before, inside = _running_and(xp, possible, certain, reverse=False)
        after, _ = _running_and(xp, possible, certain, reverse=True)
        at_lo, at_hi = _count(xp, inside), _count(xp, possible)
        if above:
            # A point in doubt on several axes is charged to just one: the first for half of the points
            # and the last for the rest, which balances the axes' slopes.
            charged = (before & _HALF) | (after & ~_HALF)
            constant, baseline = at_hi, _count(xp, charged)
        else:
            # Only the points in doubt on a single axis are credited.
            charged = before & after
            constant, baseline = at_lo, at_lo
        parts = _count(xp, charged & xp.take(self.rows, at, axis=0, mode="clip")) - baseline
        return Envelope(*(each * self.weight for each in (at_lo, at_hi, constant, parts)))


class LogMasses(NamedTuple):
    """Masses as exp(Σ_j log F_j), a convex function of a sum over the axes."""

    logs: Any  # (d · levels,)

    def envelope(self, xp: Any, lo: Any, hi: Any, at: Any, above: bool) -> Envelope:
        """Bound the exponential from above by its chord, or from below by the parallel tangent."""
        low = xp.take(self.logs, lo, mode="clip")
        rise = xp.maximum((xp.take(self.logs, hi, mode="clip") - low).sum(axis=0), 1e-300)
        log_lo = low.sum(axis=0)
        at_lo, at_hi = xp.exp(log_lo), xp.exp(log_lo + rise)
        shrink = -xp.expm1(-rise) / rise
        slope = at_hi * shrink
        constant = at_lo if above else slope * (1 - rise - xp.log(shrink))
        return Envelope(at_lo, at_hi, constant, slope * (xp.take(self.logs, at, mode="clip") - low))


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

    bound: Any  # no corner of the cell is above this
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
    upper = plus.envelope(xp, lo, hi, end, above=True)
    lower = minus.envelope(xp, lo, hi, start, above=False)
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


def _running_and(xp: Any, start: Any, sets: Any, reverse: bool) -> tuple[Any, Any]:
    """The intersection of `start` with the sets before each one, and with all of them."""
    if xp is jnp:
        # A scan keeps XLA from recomputing each intersection inside every fusion that reads it.
        total, partial = lax.scan(lambda common, each: (common & each, common), start, sets, reverse=reverse)
        return partial, total
    partial = np.empty_like(sets)
    for axis in range(len(sets))[:: -1 if reverse else 1]:
        partial[axis], start = start, start & sets[axis]
    return partial, start


def _count(xp: Any, sets: Any) -> Any:
    bits = xp.bitwise_count(sets)
    if xp is np and sets.shape[-1] <= 16:  # NumPy reduces a short last axis slowly
        return sum((bits[..., word] for word in range(1, sets.shape[-1])), bits[..., 0].astype(np.int16))
    return bits.sum(axis=-1, dtype=np.int32)
