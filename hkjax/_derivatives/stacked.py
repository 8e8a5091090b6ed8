"""Forward mode over a gradient, with a value and its partials going through each matrix product together.

A penalty's batch is a few points, so its time goes on launching kernels rather than on arithmetic.
"""

import jax
import jax.numpy as jnp

from hkjax._derivatives.nested import all_partials
from hkjax._derivatives.tables import Masks
from hkjax._jaxpr.graph import Step
from hkjax._jaxpr.interpreter import Arrays, Domain, Interpreter, Program, interpret
from hkjax._jaxpr.registry import known
from hkjax._jaxpr.tracing import trace
from hkjax._types import Array, Function


class _Rows(tuple[jax.Array, ...]):
    """A value's partials along every subset of the directions, indexed by the subset's bit mask."""


Value = _Rows | Array  # rows if it has partials


def of_gradients(
    program: Program, points: jax.Array, directions: jax.Array, masks: Masks, cotangents: jax.Array
) -> jax.Array:
    """The partials of the gradient of cotangent · f at each point, shaped (mask, point, *input)."""

    def gradients(points: jax.Array) -> jax.Array:
        values, pull_back = jax.vjp(program.on_batch, points)
        return pull_back(jnp.where(jnp.isfinite(values), cotangents, jnp.nan))[0]

    rows = partials_of(gradients, points, directions)
    return jnp.stack([rows[mask] for mask in masks])


def partials_of(f: Function, x: jax.Array, directions: jax.Array) -> list[jax.Array]:
    """The partials of f at x along each subset of the directions, indexed by its bit mask."""
    if len(directions) == 0:
        return [f(x)]
    program = trace(f, x, origin="domain", full_precision=False)
    given = {0: x} | {1 << j: direction for j, direction in enumerate(directions)}
    rows = _Rows(given.get(mask, jnp.zeros_like(x)) for mask in range(2 ** len(directions)))
    (result,) = interpret(program, _Stacked(program), rows)
    if isinstance(result, _Rows):
        return list(result)
    return [jnp.asarray(result), *[jnp.zeros_like(result)] * (len(rows) - 1)]


class _Stacked(Domain[Value]):
    def __init__(self, program: Program) -> None:
        self.graph = program.graph
        self.plain = Interpreter(program, Arrays())

    def constant(self, slot: int, array: Array | None) -> Value:
        return self.plain.constants[slot]

    def apply(self, step: Step, operands: list[Value]) -> list[Value]:
        moving = [x for x in operands if isinstance(x, _Rows)]

        def call(*moved: Array) -> list[Array]:
            supply = iter(moved)
            return self.plain.run_step(step, [next(supply) if isinstance(x, _Rows) else x for x in operands])

        is_float = [self.graph.slots[slot].is_float for slot in step.outputs]
        if not moving or not any(is_float) or step.name == "stop_gradient":
            return list(call(*(rows[0] for rows in moving)))
        if known(step.name).products and len(moving) == 1:
            (rows,) = moving
            if _keeps_first_axis(step, operands[0]):  # a further axis would cost transposes in the gradient
                return [_Rows(jnp.split(call(jnp.concatenate(rows))[0], len(rows)))]
            return [_Rows(jnp.unstack(jax.vmap(call)(jnp.stack(rows))[0]))]
        results = all_partials(call, moving)
        return [_Rows(rows) if moves else rows[0] for rows, moves in zip(results, is_float, strict=True)]


def _keeps_first_axis(step: Step, first: Value) -> bool:
    """Whether a product treats the first axis of its moving operand as a batch, as a dense layer does."""
    if step.name != "dot_general" or not isinstance(first, _Rows):
        return False
    (contracted, _), (batched, _) = step.params["dimension_numbers"]
    return first[0].ndim > 0 and 0 not in contracted and not batched
