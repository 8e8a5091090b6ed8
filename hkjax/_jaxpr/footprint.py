"""What one evaluation of a graph takes in time and memory, as the cost model needs it."""

import functools
from collections.abc import Callable

from hkjax import _cost
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Body, Domain, Loop, interpret
from hkjax._jaxpr.registry import known
from hkjax._types import Array


@functools.lru_cache(maxsize=64)
def footprint(graph: Graph) -> _cost.Footprint:
    """What does not depend on the input is computed once, and so costs nothing."""
    meter = _Meter(graph)
    interpret(graph, meter, None)
    width = max(graph.slots[slot].size for slot in graph.varying)
    return _cost.Footprint(graph.input.size + meter.work, width, meter.has_varying_factors)


class _Meter(Domain[None]):
    """Adds up the work of the steps that it is shown."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.work = 0
        self.has_varying_factors = False

    def constant(self, slot: int, array: Array | None) -> None:
        return None

    def apply(self, step: Step, operands: list[None]) -> list[None]:
        record = known(step.name)
        if self.graph.varying.intersection(step.inputs):
            values = sum(self.graph.slots[slot].size for slot in step.outputs)
            products = values * record.products(step, self.graph) if record.products else 0
            self.work += _cost.CALLBACK if record.is_callback else _cost.operations(values, products)
        self.has_varying_factors |= bool(record.products) and self.graph.varying.issuperset(step.inputs)
        return [None] * len(step.outputs)

    def branch(
        self, step: Step, operands: list[None], branches: list[Callable[[], list[None]]]
    ) -> list[None]:
        for branch in branches:  # A batch may take them all.
            branch()
        return self.apply(step, operands)

    def loop(self, step: Step, operands: list[None], loop: Loop[None]) -> list[None]:
        before = self.work
        loop.iterate(loop.carry, loop.xs)
        iterations = _cost.ASSUMED_ITERATIONS if loop.length is None else loop.length
        self.work = before + iterations * (self.work - before)
        return self.apply(step, operands)

    def call(
        self, step: Step, operands: list[None], function: Body[None], rule: Body[None] | None
    ) -> list[None]:
        return function(operands)
