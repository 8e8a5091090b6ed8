"""The part of a graph that some of its input's elements reach, with the rest held still."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Domain, Program, interpret
from hkjax._jaxpr.registry import Form, known
from hkjax._types import Array


def reached_by(program: Program, moves: np.ndarray) -> Graph:
    """The graph in which whatever does not depend on these elements of the input is a weight.

    It is for analysis alone, since it has no values for those weights.
    """
    graph, domain = program.graph, _Reach(program.graph)
    if moves.all():
        return graph
    with jax.core.eval_context():
        interpret(program, domain, _Elements(moves.reshape(graph.input.shape)))
    steps = tuple(step for step in graph.main.steps if not domain.still.issuperset(step.outputs))
    made = {slot for step in steps for slot in step.outputs}
    weights = (*graph.weights, *sorted(domain.still - made))
    return dataclasses.replace(graph, main=dataclasses.replace(graph.main, steps=steps), weights=weights)


class _Elements(NamedTuple):
    moves: np.ndarray  # for each element, or one for all
    value: Callable[[], Array] | None = None  # computes it, if it is a known constant such as an index


class _Reach(Domain[_Elements]):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.still: set[int] = set()

    def constant(self, slot: int, array: Array | None) -> _Elements:
        return _Elements(
            np.array(False), (lambda: array) if array is not None and is_concrete(array) else None
        )

    def apply(self, step: Step, operands: list[_Elements]) -> list[_Elements]:
        moves = self._moves(step, operands)
        self.still.update(slot for slot, each in zip(step.outputs, moves, strict=True) if not each.any())
        values = [x.value for x in operands if x.value]
        if len(values) < len(operands):
            return list(map(_Elements, moves))
        results = functools.cache(lambda: step.bind(*(value() for value in values)))
        return [_Elements(each, functools.partial(lambda i: results()[i], i)) for i, each in enumerate(moves)]

    def _moves(self, step: Step, operands: list[_Elements]) -> list[np.ndarray]:
        record, slots = known(step.name), [self.graph.slots[slot] for slot in step.inputs]
        any_moves = np.array(any(x.moves.any() for x in operands))
        if not any_moves or all(x.moves.all() for x in operands):
            return [any_moves] * len(step.outputs)
        if record.is_elementwise:
            return [functools.reduce(np.logical_or, [x.moves for x in operands])]
        has_fixed_indices = all(slot.is_float or x.value for slot, x in zip(slots, operands, strict=True))
        copies = record.copies_elements or record.form is Form.JOIN or step.name == "gather_or_fill"
        if not (copies and has_fixed_indices):
            return [any_moves] * len(step.outputs)
        # A step that only copies elements takes the marks to where it would take the numbers.
        marks = [
            np.broadcast_to(x.moves, slot.shape).astype(slot.dtype)
            if slot.is_float or not x.value
            else x.value()
            for slot, x in zip(slots, operands, strict=True)
        ]
        return [np.asarray(result) != 0 for result in step.bind(*marks)]
