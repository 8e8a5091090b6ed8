"""Inverting the KL divergence between two coins."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import is_concrete

_HALVINGS = 60


def kl_inverse_gap(q: Any, budget: Any) -> Any:
    """The largest g with kl(q, q + g) <= budget, approached from above."""
    if not is_concrete(q, budget):
        return _traced_gap(*jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in (q, budget))))
    bracket = _first_bracket(np, q, budget)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return functools.reduce(lambda ends, _: _halve(np, q, budget, ends), range(_HALVINGS), bracket)[1][()]


def _first_bracket(xp: Any, q: Any, budget: Any) -> tuple[Any, Any]:
    # Pinsker's inequality gives the upper end.
    high = xp.minimum(xp.maximum(1 - q, 0), xp.sqrt(budget / 2))
    return xp.zeros_like(high), high


def _halve(xp: Any, q: Any, budget: Any, bracket: tuple[Any, Any]) -> tuple[Any, Any]:
    low, high = bracket
    gap = (low + high) / 2
    # In terms of the gap, so that a small one is not lost to cancellation.
    divergence = -q * xp.log1p(gap / xp.maximum(q, 1e-30)) - (1 - q) * xp.log1p(-gap / (1 - q))
    is_within = divergence <= budget
    return xp.where(is_within, gap, low), xp.where(is_within, high, gap)


@jax.custom_jvp
def _traced_gap(q: jax.Array, budget: jax.Array) -> jax.Array:
    bracket = _first_bracket(jnp, q, budget)
    return jax.lax.fori_loop(0, _HALVINGS, lambda _, ends: _halve(jnp, q, budget, ends), bracket)[1]


@_traced_gap.defjvp
def _implicit_derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (q, budget), (q_dot, budget_dot) = primals, tangents
    gap = _traced_gap(q, budget)
    # The slope in q is infinite at q = 0, where a large finite one serves an optimiser better.
    tiny = 1e-30
    p, rest = q + gap, jnp.maximum(1 - q - gap, tiny)
    p_per_budget = p * rest / jnp.maximum(gap, jnp.sqrt(tiny))
    budget_per_q = jnp.log1p(gap / jnp.maximum(q, tiny)) + jnp.log1p(gap / rest)
    return gap, p_per_budget * (budget_dot + budget_per_q * q_dot) - q_dot
