"""The low-order engine: nested forward mode, over a function or over its gradient.

It serves any function, and runs faster than the algebra. But its program doubles with each direction.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from hkjax._jaxpr.interpreter import Program, interpret
from hkjax._jaxpr.quotients import InOwnUnits
from hkjax._types import Array, Function, PyTree


def partials(
    program: Program, x: Array, directions: Sequence[Array], cotangents: Array | None
) -> tuple[jax.Array, list[jax.Array]]:
    """At one flat point, f's outputs, and their partials along none of the directions, the first, and so on.

    With `cotangents`, shaped (row, output), the partials are those of the gradient of each row · f.
    """

    def outputs(x: Array) -> jax.Array:
        (result,) = interpret(program, InOwnUnits(program.graph), x.reshape(program.graph.input.shape))
        return jnp.ravel(result)

    def with_gradients(x: Array) -> tuple[jax.Array, jax.Array]:
        values, pull_back = jax.vjp(outputs, x)
        assert cotangents is not None
        # Inside shard_map, the zeros make them vary over the same devices as the outputs.
        return values, jax.vmap(pull_back)(cotangents + jnp.zeros_like(values)[None])[0]

    if cotangents is None:
        chain = nested_partials(outputs, x, directions)
        return chain[0], chain
    values, gradients = zip(*nested_partials(with_gradients, x, directions), strict=True)
    return values[0], list(gradients)


def nested_partials(f: Function, x: Array, directions: Sequence[Array]) -> list[PyTree]:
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
