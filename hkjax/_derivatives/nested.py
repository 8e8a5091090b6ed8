"""Plain nested forward mode. It serves any function, but its program doubles with each direction."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from hkjax._types import Array, Function


def nested_partials(
    f: Function, x: jax.Array, directions: jax.Array | Sequence[jax.Array]
) -> list[jax.Array]:
    """f(x), then its partials along the first direction, the first two, and so on."""
    if len(directions) == 0:
        return [f(x)]
    chain, tangents = jax.jvp(lambda y: nested_partials(f, y, directions[:-1]), (x,), (directions[-1],))
    return [*chain, tangents[-1]]


def all_partials(
    call: Callable[..., list[Array]], operands: Sequence[Sequence[jax.Array]]
) -> list[list[jax.Array]]:
    """Each result's 2^k partials from each operand's, both indexed by the bit mask of the directions."""
    half = len(operands[0]) // 2
    if half == 0:
        return [[jnp.asarray(result)] for result in call(*(rows[0] for rows in operands))]
    lower, upper = jax.jvp(
        functools.partial(all_partials, call),
        ([list(rows[:half]) for rows in operands],),
        ([list(rows[half:]) for rows in operands],),
    )
    return [first + second for first, second in zip(lower, upper, strict=True)]
