"""Random subsets from the sampler's 32-bit fractions, which keeps their stratification."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._arrays import array_library, take_rows
from hkjax._types import Array

DRAWN = -1  # in place of a subset's inputs: each point draws its own


def to_index(fractions: Array, count: int) -> Array:
    """floor(fraction · count)."""
    quotients = fractions // np.uint32(min(2**32 // count, 2**32 - 1))
    return array_library(fractions).minimum(quotients, count - 1).astype(np.int32)


def draw(fractions: Array, dim: int) -> jax.Array:
    """Distinct inputs, uniformly at random, from fractions shaped (..., order)."""
    chosen: list[Array] = []
    ascending: list[Array] = []
    for j in range(fractions.shape[-1]):
        index = to_index(fractions[..., j], dim - j)
        for taken in ascending:
            index = jnp.where(index >= taken, index + 1, index)
        chosen.append(index)
        for i, taken in enumerate(ascending):
            ascending[i], index = jnp.minimum(taken, index), jnp.maximum(taken, index)
        ascending.append(index)
    return jnp.stack(chosen, axis=-1)


def draw_from(pool: Array, fractions: Array) -> Array:
    """At each point, as many distinct inputs of the pool as it has fractions."""
    if fractions.shape[1] == 0:
        return np.zeros(fractions.shape, np.int32)
    return take_rows(pool, draw(fractions, len(pool)))


def fingerprint(chosen: Array) -> Array:
    """A 32-bit name for each row of inputs, whatever their order."""
    return _sequences.scatter_bits(chosen).sum(axis=-1, dtype=np.uint32)


def draw_others(fractions: Array, dim: int, excluded: Array) -> jax.Array:
    """Like `draw` for rows of fractions, but uniform over the subsets that are not rows of `excluded`."""
    names = fingerprint(excluded)

    def draw_again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        fractions, _ = state
        is_excluded = (fingerprint(draw(fractions, dim))[:, None] == names[None]).any(axis=1)
        return jnp.where(
            is_excluded[:, None], _sequences.scatter_bits(fractions), fractions
        ), is_excluded.any()

    # Inside shard_map, the loop's state has to vary over the same devices as the names from the start.
    fractions = fractions + jnp.zeros_like(names[0])
    start: tuple[Array, Array] = fractions, jnp.ones_like(fractions[0, 0], bool)
    return draw(lax.while_loop(lambda state: state[1], draw_again, start)[0], dim)


def resolve_draws(given: Array, fractions: Array, dim: int, found: Array) -> tuple[jax.Array, jax.Array]:
    """The subsets with a random one in each `DRAWN` row, and how many subsets each row stands for.

    A subset that was `found` has a term of its own, so it is never drawn.
    """
    is_drawn, drawn = given[:, 0] == DRAWN, draw_others(fractions, dim, found)
    num_found = ((found[:, 0] != DRAWN) & (found[:, 0] < dim)).sum().astype(float)
    num_others = float(math.comb(dim, given.shape[1])) - num_found
    return jnp.where(is_drawn[:, None], drawn, given), jnp.where(is_drawn, num_others, 1)
