"""Turns the numbers in a function's code into weights, so that new ones give the same graph.

A number stays in the graph if an analysis would learn something from it. An analysis of a graph holds
whatever the weights are, so none can go stale.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hkjax._jaxpr import patterns
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Body, Loop, Program, VisitingDomain, interpret
from hkjax._jaxpr.intervals import Range
from hkjax._jaxpr.registry import Form, known
from hkjax._types import Array


def with_literals_as_weights(program: Program, may_be_non_negative: bool = False) -> Program:
    """The same function. `may_be_non_negative` also keeps what analyses learn on non-negative inputs."""
    graph = program.graph
    free = _free_literals(graph, may_be_non_negative)
    kept = tuple((slot, data) for slot, data in graph.literal_bytes if slot not in free)
    slots = sorted(free)
    weights = (*program.weights, *(graph.literals[slot] for slot in slots))
    return Program(weights, dataclasses.replace(graph, weights=(*graph.weights, *slots), literal_bytes=kept))


@functools.lru_cache(maxsize=16)
def _free_literals(graph: Graph, may_be_non_negative: bool) -> frozenset[int]:
    reader = _Reader(graph)
    interpret(graph, reader, _Known(Range(0) if may_be_non_negative else Range()))
    reader.read_joins()
    steps = graph.main.all_steps()
    # Integers are indices and counters, unless they only become floats.
    casts = (step for step in steps if step.name == "convert_element_type")
    counts = {step.inputs[0] for step in casts if graph.slots[step.outputs[0]].is_float}
    numbers = {
        slot
        for slot, value in graph.literals.items()
        if (graph.slots[slot].is_float or slot in counts) and np.isfinite(value).all()
    }
    # The `bind` of a step that runs whole has its numbers built in.
    whole = [body for step in steps if not step.is_control_flow for body in step.bodies]
    blocks = [block for body in whole for block in body.all_blocks()]
    # A solver that can raise an error has a new callback in each trace, so its graph is new in any case.
    if any(known(step.name).is_callback for block in blocks for step in block.steps):
        return frozenset()
    built_in = {slot for block in blocks for step in block.steps for slot in step.inputs}
    built_in.update(slot for block in blocks for slot in block.outputs)
    return frozenset(numbers - built_in - reader.needed)


class _Known(NamedTuple):
    """A value's range, and the literals that it rests on."""

    range: Range = Range()
    sources: frozenset[int] = frozenset()


class _Reader(VisitingDomain[_Known]):
    """Follows ranges as the analyses do, and notes the literals on which their verdicts rest."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_slot: dict[int, _Known] = {}
        self.needed: set[int] = set()

    def constant(self, slot: int, array: Array | None) -> _Known:
        if array is None or array.dtype.kind not in "biuf" or not array.size:
            return _Known()
        return _Known(Range(float(array.min()), float(array.max())), frozenset({slot}))

    def apply(self, step: Step, operands: list[_Known]) -> list[_Known]:
        self.by_slot.update(zip(step.inputs, operands, strict=True))
        if not self.graph.varying.isdisjoint(step.inputs):
            self._read(step, operands)
        if patterns.is_variance(step, self.graph):
            return [_Known(Range(0))]
        rule = known(step.name).range
        result = rule(step, [each.range for each in operands])
        is_free = result == rule(step, [Range()] * len(operands))
        sources = frozenset().union(*(each.sources for each in operands if not is_free))
        return [_Known(result, sources)] * len(step.outputs)

    def _read(self, step: Step, operands: list[_Known]) -> None:
        record, ranges = known(step.name), [each.range for each in operands]
        if record.has_steep_end or (record.is_smooth_on and record.is_smooth_on(ranges)):
            self._need(operands)
        # A zero lets a maximum cancel, as it does in a masked softmax.
        self._need(each for each in operands if each.range == (0, 0))
        if patterns.is_mean(step, self.graph):
            self._need(operands[1:])
        # In (x - c)·(x - c) the two numbers have to be known to be equal.
        if record.has_steep_end and patterns.is_quadratic_form(step.inputs[0], self.graph):
            uses = collections.Counter(data for _, data in self.graph.literal_bytes)
            self.needed.update(slot for slot, data in self.graph.literal_bytes if uses[data] > 1)

    def read_joins(self) -> None:
        """Note the numbers that may make the pieces of a function such as ELU join smoothly."""
        numbers = {slot for slot, each in self.by_slot.items() if each.range.low == each.range.high}
        for _, _, steps in patterns.piecewise_regions(self.graph, numbers):
            # Straight pieces meet in a kink whatever the numbers are.
            if not any(_is_curved(step, numbers) for step in steps):
                continue
            # Nor does it matter how the result is scaled and shifted.
            feeding: set[int] = set()
            for step in reversed(steps):
                is_merge = sum(slot not in numbers for slot in step.inputs) > 1
                if is_merge or _is_curved(step, numbers) or not feeding.isdisjoint(step.outputs):
                    feeding.update(step.inputs)
            self._need(self.by_slot[slot] for slot in feeding & numbers)

    def _need(self, values: Iterable[_Known]) -> None:
        self.needed.update(slot for each in values for slot in each.sources)

    def loop(self, step: Step, operands: list[_Known], loop: Loop[_Known]) -> list[_Known]:
        carry = [_Known()] * len(loop.carry)
        loop.iterate(carry, [_Known()] * len(loop.xs))
        if loop.test:
            loop.test(carry)
        return self.apply(step, operands)

    def call(
        self, step: Step, operands: list[_Known], function: Body[_Known], rule: Body[_Known] | None
    ) -> list[_Known]:
        for body in filter(None, (function, rule)):
            body(operands)
        return self.apply(step, operands)


def _is_curved(step: Step, numbers: set[int]) -> bool:
    record = known(step.name)
    if record.form is Form.BILINEAR:
        return numbers.isdisjoint(step.inputs)
    if step.name == "div":
        return step.inputs[1] not in numbers
    return not (record.is_linear or record.is_piecewise_linear or record.switches) and record.smoothness > 0
