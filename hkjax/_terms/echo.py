"""A measure of the rounding in autodiff's partials.

The partials of a quotient are differences of terms that grow with each order. Where they cancel, as in a
saturated softmax, rounding is all that is left, and more samples only pin it down. So a run gets one more
replicate, the echo. It takes half of the first one's points twice, the second time along stretched
directions, and on a box a few floats away. The true partials are all but the same, and round otherwise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._arrays import array_library, stop_gradient, take_rows
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.quotients import may_cancel
from hkjax._terms.problem import Problem
from hkjax._terms.tally import Tally
from hkjax._types import Array

_STRETCH = 1.2345
_NUDGE = np.uint32(2**12)  # of a fraction's 2^32 steps
_PLAIN = 64  # times eps; by this share any two samples may differ
_MARGIN = 3  # since two roundings may happen to agree


def is_needed(problem: Problem) -> bool:
    return isinstance(problem.function, Program) and may_cancel(problem.function.graph)


def take_halves(sequences: Array, numbers: Array, is_echo: Array) -> Array:
    """Of an array shaped (sequence, point, ...), each item's two halves. An echo takes the first twice."""
    halves = sequences.reshape(2 * len(sequences), sequences.shape[1] // 2, *sequences.shape[2:])
    return take_rows(halves, jnp.stack([2 * numbers, jnp.where(is_echo, 0, 1) + 2 * numbers], axis=1).ravel())


def stretched_points(is_echo: Array, count: int) -> jax.Array:
    """For each of the `count` points of every item in turn, whether it is stretched."""
    return jnp.logical_and(is_echo[:, None], np.arange(count)[None] >= count // 2).ravel()


def nudged(fractions: Array, is_stretched: Array) -> jax.Array:
    """The marked points' fractions, moved up or down so that f's intermediate values round otherwise too."""
    return jnp.where(is_stretched[:, None], fractions ^ _NUDGE, fractions)


def stretched(array: Array, is_stretched: Array | None, power: int | np.ndarray) -> Array:
    """Along the first axis, the marked entries times this power of the stretch."""
    if is_stretched is None:
        return array
    factors = np.asarray(_STRETCH**power, array.dtype)
    factors = factors.reshape((1,) * (array.ndim - factors.ndim) + factors.shape)
    return jnp.where(_along_first(is_stretched, array), factors, 1) * array


def compared(samples: Array, rounding: Array, is_echo: Array) -> tuple[jax.Array, jax.Array]:
    """The two arrays, shaped (item, point, ...), with an echo's changes in place of its own entries.

    The samples get the changes themselves, whose sum is a steady error. Other errors average out, except that
    one which rivals its sample lifts the mean size. That goes to the rounding.
    """
    halves = samples.reshape(len(samples), 2, -1, *samples.shape[2:])
    first, second = jnp.split(lax.stop_gradient(halves), 2, axis=1)
    change, larger = second - first, jnp.maximum(first, second)
    lift = change * (change / jnp.where(larger > 0, larger, 1))
    is_echo = _along_first(is_echo, halves)
    changes = jnp.where(is_echo, change, halves)
    lifts = jnp.where(is_echo, lift, rounding.reshape(halves.shape))
    return changes.reshape(samples.shape), lifts.reshape(samples.shape)


def as_rounding(tally: Tally) -> Tally:
    """A tally shaped (site, replicate, term) without its echo, and with the rounding that this shows."""
    own: Tally = jax.tree.map(lambda totals: totals[:, :-1], tally)
    heard: Tally = jax.tree.map(lambda totals: totals[:, -1:], stop_gradient(tally))
    assert own.rounding is not None
    assert heard.rounding is not None
    xp, sums = array_library(tally), stop_gradient(own.sums)
    errors = xp.abs(heard.sums) + heard.rounding - _PLAIN * float(np.finfo(sums.dtype).eps) * sums[:, :1]
    # Rounding can add no more than the whole.
    return own._replace(rounding=own.rounding + xp.where(errors > 0, xp.minimum(_MARGIN * errors, sums), 0))


def _along_first(flags: Array, like: Array) -> Array:
    return flags.reshape(-1, *[1] * (like.ndim - 1))
