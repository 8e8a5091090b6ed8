"""Bounds on a graph's values, enough to prove that a `max` or an `abs` never switches branch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from hkjax._jaxpr.program import Graph, Step
from hkjax._jaxpr.registry import MOVES

_POSITIVE = 1e-150  # stands for a lower bound that is open at zero


class Range(NamedTuple):
    """Bounds on every element of an array. NaN has the empty range."""

    low: float = -math.inf
    high: float = math.inf


_FIXED = {
    "exp": Range(_POSITIVE),
    "logistic": Range(_POSITIVE, 1),
    "tanh": Range(-1 + 1e-16, 1 - 1e-16),
    "sin": Range(-1, 1),
    "cos": Range(-1, 1),
    "sinpi": Range(-1, 1),
    "cospi": Range(-1, 1),
    "cosh": Range(1),
    **dict.fromkeys(("abs", "square", "relu"), Range(0)),
}


def literal_range(value: np.ndarray) -> Range:
    """The range of a constant."""
    if np.iscomplexobj(value) or value.dtype == jax.dtypes.float0:
        return Range()
    numbers = value.astype(float).ravel()
    numbers = numbers[~np.isnan(numbers)]
    return Range(float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf)))


def step_range(step: Step, ranges: Sequence[Range], graph: Graph, producers: dict[int, Step]) -> Range:
    """A range that holds all of the step's results."""
    name = step.name
    if any(graph.slots[slot].is_complex for slot in step.outputs):
        return Range()
    if name in _FIXED:
        return _FIXED[name]
    if not ranges or not step.outputs:
        return Range()
    first, last = ranges[0], ranges[-1]
    if _squared(step) is not None or (name == "integer_pow" and step.params["y"] % 2 == 0):
        return Range(0)
    if name == "convert_element_type" and not graph.slots[step.outputs[0]].is_float:
        return Range() if graph.slots[step.inputs[0]].is_float else first
    if name == "gather_or_fill":
        fill = float(step.params["fill_value"])
        return Range(min(first.low, fill), max(first.high, fill))
    if name in MOVES:
        return first
    if name == "sub" and _is_variance(step, graph, producers):
        return Range(0)
    if name in ("add", "sub"):
        low, high = last if name == "add" else (-last.high, -last.low)
        return _or_unknown(first.low + low, first.high + high)
    if name in ("mul", "div") and first.low >= 0 and (last.low > 0 or (name == "mul" and last.low == 0)):
        low, high = last if name == "mul" else (1 / last.high, 1 / last.low)
        return _or_unknown(first.low * low, first.high * high)
    if name in ("max", "min", "logaddexp"):
        pick = min if name == "min" else max
        if name == "logaddexp":
            return Range(pick(first.low, last.low) + _POSITIVE)
        return Range(pick(first.low, last.low), pick(first.high, last.high))
    if name in ("reduce_sum", "sqrt") and first.low >= 0:
        return Range(min(first.low, 1))
    if name == "lt" and first.low >= last.high:
        return Range(0, 0)
    if name == "select_n":
        cases = ranges[1:2] if first == (0, 0) else ranges[1:]
        return Range(min(case.low for case in cases), max(case.high for case in cases))
    return Range()


def _or_unknown(low: float, high: float) -> Range:
    return Range(-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)


def _squared(step: Step | None) -> int | None:
    """The slot that the step squares, if it does."""
    if step is None:
        return None
    is_square = (
        step.name == "square"
        or (step.name == "integer_pow" and step.params["y"] == 2)
        or (step.name == "mul" and step.inputs[0] == step.inputs[1])
    )
    return step.inputs[0] if is_square else None


def _averaged(slot: int | None, graph: Graph, producers: dict[int, Step]) -> tuple[int, object] | None:
    """The slot whose mean this one is, and how the mean is taken and laid out."""
    division = producers.get(slot) if slot is not None else None
    if division is None or division.name != "div" or division.inputs[1] not in graph.literals:
        return None
    total, layout = producers.get(division.inputs[0]), None
    if total is not None and total.name == "broadcast_in_dim":
        layout, total = total.signature, producers.get(total.inputs[0])
    if total is None or total.name != "reduce_sum":
        return None
    count = math.prod(graph.slots[total.inputs[0]].shape[axis] for axis in total.params["axes"])
    is_mean = np.all(graph.literals[division.inputs[1]] == count)
    return (total.inputs[0], (total.params["axes"], layout)) if is_mean else None


def _is_variance(step: Step, graph: Graph, producers: dict[int, Step]) -> bool:
    """Whether the step is mean(x²) - mean(x)², which normalisation layers clip at zero."""
    second = _averaged(step.inputs[0], graph, producers)
    first = _averaged(_squared(producers.get(step.inputs[1])), graph, producers)
    if first is None or second is None:
        return False
    return (_squared(producers.get(second[0])), second[1]) == first
