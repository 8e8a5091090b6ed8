"""BatchNorm with a batch's statistics, which are constant in one example's input but not in the weights.

With its running statistics, a net could shrink a penalty by shrinking the weights before the norm, although
training sees the same function. So a trace can ask for the statistics to be marked, to fill them in later.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from hkjax._jaxpr.builder import needed_steps
from hkjax._jaxpr.graph import Step
from hkjax._jaxpr.interpreter import Arrays, Program, interpret
from hkjax._types import Array

# A trace asks by binding this axis. It also names the values whose mean over a batch is meant.
BATCH = "hkjax_batch"


def is_asked_for() -> bool:
    try:
        return lax.axis_size(BATCH) > 0
    except NameError:
        return False


def renormalised(
    x: Array, axis: int | Sequence[int], mean: Array, variance: Array, epsilon: float
) -> jax.Array:
    """The input on which a layer with these running statistics gives what the batch's own would."""
    features = np.atleast_1d(axis).tolist()
    last = list(range(-len(features), 0))
    moved = jnp.moveaxis(x, features, last)
    flat = moved.reshape(-1, math.prod(moved.shape[last[0] :])).astype(jnp.promote_types(x.dtype, mean.dtype))
    centred = flat - checkpoint_name(flat, BATCH)
    ratio = (checkpoint_name(centred**2, BATCH) + epsilon) / (variance.reshape(1, -1) + epsilon)
    result = centred * lax.rsqrt(ratio) + mean.reshape(1, -1)
    return jnp.moveaxis(result.reshape(moved.shape), last, features)


def has_statistics(program: Program) -> bool:
    return any(map(_is_marked, program.graph.main.all_steps()))


def with_statistics_of(rows: Array, program: Program) -> Program:
    """The program with each marked statistic as a weight, which the rows give."""
    graph = program.graph
    marked = tuple(step.outputs[0] for step in graph.main.steps if _is_marked(step))
    if len(marked) < sum(map(_is_marked, graph.main.all_steps())):
        raise ValueError(
            "f has a BatchNorm inside a scan or a cond, where the penalty cannot take the batch's "
            "statistics. Call those layers in a Python loop, or use LayerNorm."
        )
    collecting = dataclasses.replace(graph, main=dataclasses.replace(graph.main, outputs=marked))

    def statistics(row: Array) -> list[Array]:
        return interpret(Program(program.weights, collecting), _OverRows(), row.reshape(graph.input.shape))

    found = jax.vmap(statistics, out_axes=None, axis_name=BATCH)(rows)
    steps = needed_steps([step for step in graph.main.steps if not _is_marked(step)], graph.main.outputs)
    main = dataclasses.replace(graph.main, steps=steps)
    return Program(
        (*program.weights, *found), dataclasses.replace(graph, main=main, weights=graph.weights + marked)
    )


def _is_marked(step: Step) -> bool:
    return step.params.get("name") == BATCH


class _OverRows(Arrays):
    def apply(self, step: Step, operands: list[Array]) -> list[Array]:
        if not _is_marked(step):
            return super().apply(step, operands)
        mean = lax.pmean(operands[0].mean(axis=0, keepdims=True), BATCH)
        return [jnp.broadcast_to(mean, operands[0].shape)]
