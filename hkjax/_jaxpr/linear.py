"""The end of a graph that is affine: the steps after which the input meets nothing but fixed linear maps."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import Form, known
from hkjax._types import Array


@functools.lru_cache(maxsize=64)
def linear_tail(graph: Graph) -> frozenset[int]:
    """The slots that affine steps alone lead from to the output."""
    needed_whole: set[int] = set()
    for step in reversed(graph.main.steps):
        if not is_affine(step, graph) or not needed_whole.isdisjoint(step.outputs):
            needed_whole.update(step.inputs)
    return frozenset(slot for step in graph.main.steps for slot in step.outputs) - needed_whole


def is_affine(step: Step, graph: Graph) -> bool:
    """Whether the step is one fixed affine map of those of its operands that depend on the input."""
    record, varies = known(step.name), [slot in graph.varying for slot in step.inputs]
    if any(slot in graph.varying and not graph.slots[slot].is_float for slot in step.inputs):
        return False
    is_product = record.form is Form.BILINEAR and not all(varies)
    is_quotient = step.name == "div" and not varies[1]
    return record.is_linear or is_product or is_quotient


def without_offsets(program: Program) -> Program:
    """The program less the constants that it adds last. They are in no difference, but round them all."""
    return Program(program.weights, _without_offsets(program.graph))


@functools.lru_cache(maxsize=64)
def _without_offsets(graph: Graph) -> Graph:
    slots, steps = list(graph.slots), []
    for step in graph.main.steps:
        inputs = list(step.inputs)
        for position in _offsets_of(step, graph):
            steps.append(
                Step("zeros_like", (inputs[position],), (len(slots),), (), (), False, None, {}, _zeros)
            )
            slots.append(slots[inputs[position]])
            inputs[position] = len(slots) - 1
        steps.append(dataclasses.replace(step, inputs=tuple(inputs)))
    main = dataclasses.replace(graph.main, steps=tuple(steps))
    return dataclasses.replace(graph, main=main, slots=tuple(slots))


def _offsets_of(step: Step, graph: Graph) -> list[int]:
    """The positions of the constants that a step of the linear tail adds."""
    is_last = linear_tail(graph).issuperset(step.outputs) and is_affine(step, graph)
    if not (is_last and known(step.name).is_linear) or graph.varying.isdisjoint(step.inputs):
        return []
    return [
        i for i, slot in enumerate(step.inputs) if graph.slots[slot].is_float and slot not in graph.varying
    ]


def _zeros(x: Array) -> list[jax.Array]:
    return [jnp.zeros_like(x)]
