"""Nested forward mode that sends a value and its partials through each matrix product together.

A penalty's batch is a few points, so its time goes on launching kernels rather than on arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hkjax._derivatives.nested import all_partials
from hkjax._jaxpr.program import Graph, Step, Values, evaluate
from hkjax._jaxpr.tracing import trace

_MATRIX_PRODUCTS = ("dot_general", "conv_general_dilated")


class _Rows(tuple[jax.Array, ...]):
    """A value's partials along every subset of the directions, indexed by the subset's bit mask."""


def chain_of_partials(f: Callable[[jax.Array], jax.Array], x: jax.Array, directions: Any) -> list[jax.Array]:
    """f(x), then its partials along the first direction, the first two, and so on."""
    if len(directions) == 0:
        return [f(x)]
    program = trace(f, x, origin="domain", full_precision=False)
    given = {0: x} | {1 << j: direction for j, direction in enumerate(directions)}
    rows = _Rows(given.get(mask, jnp.zeros_like(x)) for mask in range(2 ** len(directions)))
    (result,) = program.graph.main.run(program.constants(), [rows], functools.partial(_apply, program.graph))
    if not isinstance(result, _Rows):
        return [jnp.asarray(result), *[jnp.zeros_like(result)] * len(directions)]
    return [result[2**j - 1] for j in range(len(directions) + 1)]


def _apply(graph: Graph, step: Step, values: Values) -> list[Any]:
    moving = {slot: values[slot] for slot in step.inputs if isinstance(values[slot], _Rows)}

    def call(*operands: jax.Array) -> list[Any]:
        return evaluate(step, values | dict(zip(moving, operands, strict=True)))

    is_float = [graph.slots[slot].is_float for slot in step.outputs]
    if not moving or not any(is_float) or step.name == "stop_gradient":
        return call(*(rows[0] for rows in moving.values()))
    if step.name in _MATRIX_PRODUCTS and sum(slot in moving for slot in step.inputs) == 1:
        (rows,) = moving.values()
        if _keeps_first_axis(step, moving):  # a further axis would cost transposes in the gradient
            return [_Rows(jnp.split(call(jnp.concatenate(rows))[0], len(rows)))]
        return [_Rows(jnp.unstack(jax.vmap(call)(jnp.stack(rows))[0]))]
    results = all_partials(call, list(moving.values()))
    return [_Rows(rows) if moves else rows[0] for rows, moves in zip(results, is_float, strict=True)]


def _keeps_first_axis(step: Step, moving: Values) -> bool:
    """Whether a product treats the first axis of its moving operand as a batch, as a dense layer does."""
    if step.name != "dot_general" or step.inputs[0] not in moving:
        return False
    (contracted, _), (batched, _) = step.params["dimension_numbers"]
    return moving[step.inputs[0]][0].ndim > 0 and 0 not in contracted and not batched
