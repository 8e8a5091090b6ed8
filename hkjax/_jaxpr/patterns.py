"""Expressions of several steps that say more than their primitives do one by one."""

import math
from collections.abc import Callable, Container, Hashable, Iterator

import numpy as np

from hkjax._jaxpr.graph import Block, Graph, Step
from hkjax._jaxpr.registry import Form, known

_MAX_DEPTH = 12  # a distance is a short expression, and an unbounded search could take exponential time


def silu_input(step: Step, graph: Graph) -> int | None:
    """If the step is x · logistic(x), which of its operands is x."""
    if step.name != "mul" or graph.slots[step.outputs[0]].is_complex:
        return None
    for position, (x, gate) in enumerate((step.inputs, step.inputs[::-1])):
        producer = graph.producers.get(gate)
        if producer is not None and producer.name == "logistic" and producer.inputs == (x,):
            return position
    return None


def reorders_axes(step: Step) -> bool:
    """Whether a step of the form `RESHAPE` also transposes."""
    if step.name == "broadcast_in_dim":
        return list(step.params["broadcast_dimensions"]) != sorted(step.params["broadcast_dimensions"])
    return step.name == "reshape" and step.params["dimensions"] is not None


def piecewise_regions(graph: Graph, numbers: Container[int]) -> Iterator[tuple[Block, int, list[Step]]]:
    """Each slot on which a step switches, with the steps that are elementwise functions of it and numbers."""
    for block in graph.main.all_blocks():
        done: set[int] = set()
        for switch in block.steps:
            sources = graph.varying.intersection(switch.inputs)
            if not (known(switch.name).switches and len(sources) == 1 and done.isdisjoint(switch.outputs)):
                continue
            slots, steps = set(sources), []
            for step in block.steps:
                if slots.isdisjoint(step.inputs) or not known(step.name).is_elementwise:
                    continue
                is_closed = all(slot in slots or slot in numbers for slot in step.inputs)
                if is_closed and not graph.slots[step.outputs[0]].is_complex:
                    steps.append(step)
                    slots.update(step.outputs)
            done |= slots
            yield block, min(sources), steps


def is_variance(step: Step, graph: Graph) -> bool:
    """Whether the step is mean(x²) - mean(x)², which normalisation layers clip at zero."""
    if step.name != "sub":
        return False
    mean_of_squares = _averaged(step.inputs[0], graph)
    mean = _averaged(_squared(step.inputs[1], graph), graph)
    if mean is None or mean_of_squares is None:
        return False
    squares, layout = mean_of_squares
    return (_squared(squares, graph), layout) == mean


def is_square(step: Step) -> bool:
    return (
        step.name == "square"
        or (step.name == "integer_pow" and step.params["y"] == 2)
        or (step.name == "mul" and step.inputs[0] == step.inputs[1])
    )


def _squared(slot: int, graph: Graph) -> int | None:
    """The slot whose square this one is."""
    step = graph.producers.get(slot)
    return step.inputs[0] if step is not None and is_square(step) else None


def is_mean(step: Step, graph: Graph) -> bool:
    """Whether the step divides a sum by the number of its terms."""
    return step.name == "div" and _averaged(step.outputs[0], graph) is not None


def _averaged(slot: int | None, graph: Graph) -> tuple[int, Hashable] | None:
    """The slot whose mean this one is, and how the mean is taken and laid out."""
    division = None if slot is None else graph.producers.get(slot)
    if division is None or division.name != "div" or division.inputs[1] not in graph.literals:
        return None
    layout = None
    total = graph.producers.get(division.inputs[0])
    if total is not None and total.name == "broadcast_in_dim":
        layout = total.signature
        total = graph.producers.get(total.inputs[0])
    if total is None or total.name != "reduce_sum":
        return None
    count = math.prod(graph.slots[total.inputs[0]].shape[axis] for axis in total.params["axes"])
    is_count = np.all(graph.literals[division.inputs[1]] == count)
    return (total.inputs[0], (total.params["axes"], layout)) if is_count else None


def is_quadratic_form(slot: int, graph: Graph, depth: int = _MAX_DEPTH) -> bool:
    """Whether the slot holds a squared distance such as d·d, d·Sd or Σ w d², whose root has a kink at 0."""
    slot = _sources(slot, _is_linear_map, graph)[-1]
    step = graph.producers.get(slot)
    if step is None or depth == 0 or slot not in graph.varying:
        return False
    if step.name == "square" or (step.name == "integer_pow" and step.params["y"] % 2 == 0):
        return step.params.get("y", 2) > 0
    if step.name in ("add", "add_any"):
        return all(is_quadratic_form(each, graph, depth - 1) for each in step.inputs)
    if known(step.name).form is not Form.BILINEAR:
        return False
    # One factor may be a linear map of the other. Two different maps, as in (a·x)(b·x), change sign instead.
    return any(
        _is_same(_sources(plain, _rearranges, graph)[-1], source, graph, depth)
        for plain, mapped in (step.inputs, step.inputs[::-1])
        for source in _sources(mapped, _mixes_or_rearranges, graph)
    )


def _rearranges(step: Step) -> bool:
    return known(step.name).form is Form.RESHAPE or step.name == "transpose"


def _mixes_or_rearranges(step: Step) -> bool:
    return _rearranges(step) or known(step.name).form is Form.BILINEAR or step.name in ("div", "reduce_sum")


def _is_linear_map(step: Step) -> bool:
    return _mixes_or_rearranges(step) or known(step.name).copies_elements or step.name == "gather_or_fill"


def _sources(slot: int, is_allowed: Callable[[Step], bool], graph: Graph) -> list[int]:
    """The slot, then those of which it is a fixed linear map by such steps, the earliest last."""
    chain = [slot]
    while (step := graph.producers.get(chain[-1])) is not None and is_allowed(step):
        moving = [each for each in step.inputs if each in graph.varying]
        if len(moving) != 1 or (step.name == "div" and moving[0] != step.inputs[0]):
            break
        chain += moving
    return chain


def _is_same(a: int, b: int, graph: Graph, depth: int) -> bool:
    """Whether two slots are computed alike, as x - y is when it is written twice."""
    if a == b:
        return True
    if a in graph.literals and b in graph.literals:
        return graph.literals[a].tobytes() == graph.literals[b].tobytes()
    first, second = graph.producers.get(a), graph.producers.get(b)
    if first is None or second is None or depth == 0 or len(first.inputs) != len(second.inputs):
        return False
    is_same_primitive = first.name == second.name and first.signature == second.signature
    if not is_same_primitive or first.outputs.index(a) != second.outputs.index(b):
        return False
    return all(_is_same(x, y, graph, depth - 1) for x, y in zip(first.inputs, second.inputs, strict=True))
