"""Recognising squared distances such as d·d, d·Sd and Σ w d², whose roots have a kink where they vanish."""

from hkjax._jaxpr.program import Graph, Step
from hkjax._jaxpr.registry import BILINEAR, MOVES

_RESHAPES = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose"})
_MAPS = BILINEAR | {"div", "reduce_sum"}
_MAX_DEPTH = 12  # a distance is a short expression, and an unbounded search could take exponential time


def is_quadratic_form(slot: int, graph: Graph, producers: dict[int, Step], depth: int = _MAX_DEPTH) -> bool:
    """Whether the slot holds a weighted sum of products of a value with itself, and no constant term."""
    slot = _sources(slot, MOVES | _MAPS | {"gather_or_fill"}, graph, producers)[-1]
    if (step := producers.get(slot)) is None or depth == 0 or slot not in graph.varying:
        return False
    if step.name == "square" or (step.name == "integer_pow" and step.params["y"] % 2 == 0):
        return step.params.get("y", 2) > 0
    if step.name in ("add", "add_any"):
        return all(is_quadratic_form(each, graph, producers, depth - 1) for each in step.inputs)
    if step.name not in BILINEAR:
        return False
    # One factor may be a linear map of the other. Two different maps, as in (a·x)(b·x), change sign instead.
    return any(
        _is_same(_sources(plain, _RESHAPES, graph, producers)[-1], source, graph, producers, depth)
        for plain, mapped in (step.inputs, step.inputs[::-1])
        for source in _sources(mapped, _RESHAPES | _MAPS, graph, producers)
    )


def _sources(slot: int, names: frozenset[str], graph: Graph, producers: dict[int, Step]) -> list[int]:
    """The slot, then those of which it is a fixed linear map by such steps, the earliest last."""
    chain = [slot]
    while (step := producers.get(chain[-1])) is not None and step.name in names:
        moving = [each for each in step.inputs if each in graph.varying]
        if len(moving) != 1 or (step.name == "div" and moving[0] != step.inputs[0]):
            break
        chain += moving
    return chain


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
