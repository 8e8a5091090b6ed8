"""A measure of the rounding in autodiff's partials.

The partials of a quotient are differences of terms that grow with each order. Where they cancel, as in a
saturated softmax, rounding is all that is left, and more samples only pin it down. So the first replicate is
evaluated once more, along stretched directions. This echo has the same true partials, but rounds otherwise.
"""

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, stop_gradient
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.quotients import has_quotient
from hkjax._terms.problem import Problem
from hkjax._terms.tally import Tally
from hkjax._types import Array

_STRETCH = 1.2345
_PLAIN = 64  # times eps; by this share any two sums may differ
_MARGIN = 4  # since one echo is a rough measure


def is_needed(problem: Problem) -> bool:
    return isinstance(problem.function, Program) and has_quotient(problem.function.graph)


def stretched(array: Array, is_echo: Array | None, power: int | np.ndarray) -> Array:
    """Along the first axis, the echo's entries times this power of the stretch."""
    if is_echo is None:
        return array
    factors = np.asarray(_STRETCH**power, array.dtype)
    factors = factors.reshape((1,) * (array.ndim - factors.ndim) + factors.shape)
    return jnp.where(is_echo.reshape(-1, *[1] * (array.ndim - 1)), factors, 1) * array


def as_rounding(tally: Tally, lengths: Array) -> Tally:
    """The tally without its last replicate, the echo, and with the rounding that this shows.

    It is shaped (site, replicate, term), and `lengths` holds the points of one replicate at each site.
    """
    own: Tally = jax.tree.map(lambda totals: totals[:, :-1], tally)
    xp, sums = array_library(tally, lengths), stop_gradient(tally.sums)
    first, echo = sums[:, :1], sums[:, -1:]
    gap = xp.abs(echo - first) - _PLAIN * float(np.finfo(sums.dtype).eps) * first
    # Errors of either sign add up to the root of their number, but each may add its whole size to a term.
    sizes = _MARGIN * xp.sqrt(lengths.astype(sums.dtype))[:, None, None] * gap
    rounding = xp.minimum(xp.where(sizes > 0, sizes, 0), sums[:, :-1])
    return own._replace(rounding=rounding if own.rounding is None else own.rounding + rounding)
