"""Bounds on a graph's values, enough to prove that a `max` or an `abs` never switches branch."""

import functools
import math
from collections.abc import Sequence

import jax
import numpy as np

from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Body, Loop, VisitingDomain, interpret
from hkjax._jaxpr.intervals import Range
from hkjax._jaxpr.patterns import is_variance
from hkjax._jaxpr.registry import known
from hkjax._types import Array


@functools.lru_cache(maxsize=64)
def operand_ranges(graph: Graph, is_non_negative: bool = False) -> dict[int, Range]:
    """For each slot that a step reads, a range that holds whatever the weights and the input are.

    `is_non_negative` says that no element of the input is negative.
    """
    domain = _Ranges(graph)
    interpret(graph, domain, Range(0) if is_non_negative else Range())
    return domain.by_slot


class _Ranges(VisitingDomain[Range]):
    """Bodies are run for the ranges inside them. Nothing is claimed of what they return."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_slot: dict[int, Range] = {}

    def constant(self, slot: int, array: Array | None) -> Range:
        if array is None or np.iscomplexobj(array) or array.dtype == jax.dtypes.float0:
            return Range()
        numbers = np.asarray(array, float).ravel()
        numbers = numbers[~np.isnan(numbers)]
        return Range(float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf)))

    def apply(self, step: Step, operands: list[Range]) -> list[Range]:
        self.by_slot.update(zip(step.inputs, operands, strict=True))
        if any(self.graph.slots[slot].is_complex for slot in step.outputs):
            return _unknown(step.outputs)
        result = Range(0) if is_variance(step, self.graph) else known(step.name).range(step, operands)
        if not self.graph.slots[step.outputs[0]].is_float:  # a quotient of integers is rounded
            result = Range(float(np.floor(result.low)), float(np.ceil(result.high)))
        return [result] * len(step.outputs)

    def loop(self, step: Step, operands: list[Range], loop: Loop[Range]) -> list[Range]:
        # An unknown state holds every iteration's.
        loop.iterate(_unknown(loop.carry), _unknown(loop.xs))
        if loop.test:
            loop.test(_unknown(loop.carry))
        return self.apply(step, operands)

    def call(
        self, step: Step, operands: list[Range], function: Body[Range], rule: Body[Range] | None
    ) -> list[Range]:
        for body in filter(None, (function, rule)):
            body(operands)
        return self.apply(step, operands)


def _unknown(values: Sequence[object]) -> list[Range]:
    return [Range()] * len(values)
