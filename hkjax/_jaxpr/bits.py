"""The length of a program in a prefix code: all that it computes, so all that it can have memorised.

Only the lengths are needed, so nothing is encoded. Every part either has a fixed length or begins with its
own, which makes the sum of 2^(−length) over all programs at most 1.
"""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._errors import NotApplicableError
from hkjax._jaxpr.graph import Block, Step
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import PRIMITIVES, known, label
from hkjax._types import Array

_PRIMITIVE, _PARAMETER_NAME, _KIND_OF_VALUE = 10, 5, 3
# One of JAX's few dtypes, settings or library functions. Shardings and derivative rules change no value.
_CHOICE = 8


def count_bits(program: Program, name: str) -> int:
    """The bits of its steps, their wiring and parameters, and every number that they read."""
    graph = program.graph
    constants = dict(zip(graph.weights, program.weights, strict=True)) | graph.literals
    blocks = list(_blocks_that_run(graph.main))
    steps = [step for block in blocks for step in block.steps]
    for step in steps:
        _check_is_visible(step, name)
    wires = [
        *(step.inputs + step.outputs for step in steps),
        *(each.inputs + each.outputs for each in blocks),
    ]
    read = {slot for slots in wires for slot in slots}
    # Each list of slots has its length, and where its inputs end. Each slot says if it is a constant.
    wiring = sum(2 * _count(len(slots)) + len(slots) * (1 + len(read).bit_length()) for slots in wires)
    layout = _count(len(read)) + sum(_count(len(block.steps)) for block in blocks)
    types = sum(_CHOICE + _value(graph.slots[slot].shape) for block in blocks for slot in block.inputs)
    numbers = sum(_array(array) for slot in read if (array := constants.get(slot)) is not None)
    return layout + wiring + types + sum(map(_operation, steps)) + numbers


def _blocks_that_run(block: Block) -> Iterator[Block]:
    yield block
    for step in block.steps:
        for body in step.bodies[:1] if step.is_call else step.bodies:
            yield from _blocks_that_run(body)


def _check_is_visible(step: Step, name: str) -> None:
    is_public = any(hasattr(module, f"{step.name}_p") for module in (jax.lax, jax.lax.linalg))
    if known(step.name).is_callback or not (is_public or step.name in PRIMITIVES):
        raise NotApplicableError(f"{name} calls {label(step.name)}, whose code and data cannot be counted.")


def _operation(step: Step) -> int:
    parameters = sum(_PARAMETER_NAME + _value(value) for value in step.params.values())
    return _PRIMITIVE + _count(len(step.bodies)) + _count(len(step.params)) + parameters


def _count(number: int) -> int:
    """Elias's gamma code, of a number from 0."""
    return 2 * (number + 1).bit_length() - 1


def _value(value: object) -> int:
    if value is None:
        own = 0
    elif isinstance(value, int | np.integer):
        own = 1 + _count(abs(int(value)))
    elif isinstance(value, tuple | list | frozenset):
        own = _count(len(value)) + sum(map(_value, value))
    elif isinstance(value, str | bytes):
        text = value.encode() if isinstance(value, str) else value
        own = _count(len(text)) + 8 * len(text)
    elif isinstance(value, float | complex | np.generic | np.ndarray | jax.Array):
        own = _array(np.asarray(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        own = sum(_value(getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        own = _CHOICE
    return _KIND_OF_VALUE + own


def _array(array: Array) -> int:
    """Its dtype, its shape, and its entries in the narrowest type that holds them all."""
    own = np.asarray(array)
    narrower = (np.float16, jnp.bfloat16, np.float32) if own.dtype.kind == "f" else ()
    with np.errstate(over="ignore"):
        exact = [each for each in narrower if np.array_equal(own.astype(each).astype(own.dtype), own)]
    width = min(np.dtype(each).itemsize for each in (own.dtype, *exact))
    return _CHOICE + _value(own.shape) + 8 * width * own.size
