"""Inverting the KL divergence between two coins."""

from types import ModuleType
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._types import Array, Numeric

_HALVINGS = 60

# A gap that is within the budget, and one that is at least the largest such gap.
_Bracket: TypeAlias = tuple[Array, Array]


def kl_inverse_gap(q: Numeric, budget: Numeric) -> Numeric:
    """The largest g with kl(q, q + g) <= budget, approached from above."""
    if not is_concrete(q, budget):
        q, budget = jnp.broadcast_arrays(jnp.asarray(q, float), jnp.asarray(budget, float))
        return _traced_gap(q, budget)
    bracket = _first_bracket(np, q, budget)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for _ in range(_HALVINGS):
            bracket = _halve(np, q, budget, bracket)
    _, high = bracket
    return high[()]


def _first_bracket(xp: ModuleType, q: Numeric, budget: Numeric) -> _Bracket:
    # Pinsker's inequality gives the upper end.
    high = xp.minimum(xp.maximum(1 - q, 0), xp.sqrt(budget / 2))
    return xp.zeros_like(high), high


def _halve(xp: ModuleType, q: Numeric, budget: Numeric, bracket: _Bracket) -> _Bracket:
    low, high = bracket
    gap = (low + high) / 2
    # In terms of the gap, so that a small one is not lost to cancellation.
    divergence = -q * xp.log1p(gap / xp.maximum(q, 1e-30)) - (1 - q) * xp.log1p(-gap / (1 - q))
    is_within = divergence <= budget
    return xp.where(is_within, gap, low), xp.where(is_within, high, gap)


@jax.custom_jvp
def _traced_gap(q: jax.Array, budget: jax.Array) -> jax.Array:
    bracket = _first_bracket(jnp, q, budget)
    _, high = jax.lax.fori_loop(0, _HALVINGS, lambda _, ends: _halve(jnp, q, budget, ends), bracket)
    return high


@_traced_gap.defjvp
def _implicit_derivative(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Differentiate kl(q, p) = budget at p = q + gap, rather than the bisection that solves it."""
    q, budget = primals
    q_dot, budget_dot = tangents
    gap = _traced_gap(q, budget)
    # The slope in q is infinite at q = 0, where a large finite one serves an optimiser better.
    tiny = 1e-30
    p = q + gap
    rest = jnp.maximum(1 - q - gap, tiny)  # 1 − p
    # ∂kl/∂p = gap / (p (1 − p)), and −∂kl/∂q = ln(p / q) + ln((1 − q) / (1 − p)).
    p_per_budget = p * rest / jnp.maximum(gap, jnp.sqrt(tiny))
    budget_per_q = jnp.log1p(gap / jnp.maximum(q, tiny)) + jnp.log1p(gap / rest)
    p_dot = p_per_budget * (budget_dot + budget_per_q * q_dot)
    return gap, p_dot - q_dot
