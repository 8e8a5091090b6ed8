"""Recognising squared distances such as d·d, d·Sd and Σ w d², whose roots have a kink where they vanish."""

from hkjax._derivatives.graph import Graph, Step
from hkjax._derivatives.primitives import BILINEAR, MOVES

_MAX_DEPTH = 12  # a distance is a short expression, and an unbounded search could take exponential time


def is_quadratic_form(slot: int, graph: Graph, producers: dict[int, Step], depth: int = _MAX_DEPTH) -> bool:
    """Whether the slot holds a weighted sum of products of a value with itself, and no constant term."""
    slot = _before_scaling(slot, graph, producers)
    if (step := producers.get(slot)) is None or depth == 0 or slot not in graph.varying:
        return False
    if step.name == "square" or (step.name == "integer_pow" and step.params["y"] % 2 == 0):
        return step.params.get("y", 2) > 0
    if step.name in ("add", "add_any"):
        return all(is_quadratic_form(each, graph, producers, depth - 1) for each in step.inputs)
    if step.name in BILINEAR:
        left, right = (_before_scaling(each, graph, producers, whole=True) for each in step.inputs)
        return _is_same(left, right, graph, producers, depth)
    return False


def _before_scaling(slot: int, graph: Graph, producers: dict[int, Step], whole: bool = False) -> int:
    """The slot of which this one is a fixed linear map. With `whole`, picking entries does not count."""
    while (step := producers.get(slot)) is not None:
        moving = [each for each in step.inputs if each in graph.varying]
        is_scaling = step.name in BILINEAR or (step.name == "div" and moving == [step.inputs[0]])
        is_move = step.name in ({"broadcast_in_dim", "reshape", "squeeze", "transpose"} if whole else MOVES)
        if len(moving) != 1 or not (is_scaling or is_move or step.name == "reduce_sum"):
            break
        (slot,) = moving
    return slot


def _is_same(a: int, b: int, graph: Graph, producers: dict[int, Step], depth: int) -> bool:
    """Whether two slots are computed alike, as x - y is when it is written twice."""
    if a == b:
        return True
    if a in graph.literals and b in graph.literals:
        return graph.literals[a].tobytes() == graph.literals[b].tobytes()
    first, second = producers.get(a), producers.get(b)
    if first is None or second is None or depth == 0 or len(first.inputs) != len(second.inputs):
        return False
    if (first.name, first.signature, first.outputs.index(a)) != (
        second.name,
        second.signature,
        second.outputs.index(b),
    ):
        return False
    pairs = zip(first.inputs, second.inputs, strict=True)
    return all(_is_same(x, y, graph, producers, depth - 1) for x, y in pairs)
