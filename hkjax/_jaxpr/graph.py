"""A traced function as a flat list of steps that compares by value, with its weights held apart.

Two models of one architecture give equal graphs, so `jax.jit` reuses its compiled code for both.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._types import Shape

T = TypeVar("T")
Params = Mapping[str, Any]  # a primitive's parameters, whose types differ from one primitive to the next
Bind = Callable[..., list[jax.Array]]


class Slot(NamedTuple):
    """The type of one value in a graph, which refers to it by its position."""

    shape: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(jnp.issubdtype(self.dtype, jnp.inexact))

    @property
    def is_complex(self) -> bool:
        return bool(jnp.issubdtype(self.dtype, jnp.complexfloating))


@dataclasses.dataclass(frozen=True)
class Step:
    """One primitive.

    Attributes:
        signature: stands for the parameters when steps are compared.
        bodies: the blocks that the step runs, which only the interpreter opens.
        is_call: whether the first body is a function of the operands, and any second one its custom rule.
        written_as: the library function that the step is a part of, for a step that may have a kink.
        bind: applies the step to arrays. For control flow, the interpreter supplies it.
    """

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    signature: Hashable
    bodies: tuple["Block", ...]
    is_call: bool
    written_as: str | None
    params: Params = dataclasses.field(compare=False)
    bind: Bind = dataclasses.field(compare=False)

    @property
    def is_control_flow(self) -> bool:
        """Whether the step is run through its bodies, which read the program's weights."""
        return self.name in ("cond", "scan", "while")


@dataclasses.dataclass(frozen=True)
class Block:
    """Steps in order. A nested block may also read the operands of the step that holds it."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def all_blocks(self) -> list["Block"]:
        """This block, and every block inside it."""
        inner = [block for step in self.steps for body in step.bodies for block in body.all_blocks()]
        return [self, *inner]

    def all_steps(self) -> list[Step]:
        """The steps of this block and of every block inside it."""
        return [step for block in self.all_blocks() for step in block.steps]


@dataclasses.dataclass(frozen=True)
class Graph:
    """A function of one array. Literals are stored as bytes, so that NaN equals NaN."""

    main: Block
    slots: tuple[Slot, ...]
    weights: tuple[int, ...]
    literal_bytes: tuple[tuple[int, bytes], ...]
    is_widened: bool  # whether the function itself computes in half precision

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """Every cache that a graph is a key of asks for it."""
        return hash((self.main, self.weights, self.literal_bytes))

    @functools.cached_property
    def literals(self) -> dict[int, np.ndarray]:
        """The numbers in the function's code that have not become weights, by slot."""
        return {slot: np.ndarray(*self.slots[slot], data) for slot, data in self.literal_bytes}

    @functools.cached_property
    def producers(self) -> dict[int, Step]:
        """The step that makes each slot."""
        return {slot: step for step in self.main.all_steps() for slot in step.outputs}

    @functools.cached_property
    def varying(self) -> frozenset[int]:
        """The slots that may depend on the input; inside loops this errs towards yes."""
        found = set(self.main.inputs)
        # A block comes after the one that holds it, so its inputs are settled before its steps are read.
        for step in self.main.all_steps():
            if not found.isdisjoint(step.inputs):
                found.update(step.outputs)
                found.update(slot for body in step.bodies for slot in body.inputs)
        return frozenset(found)

    @property
    def input(self) -> Slot:
        return self.slots[self.main.inputs[0]]

    @property
    def output(self) -> Slot:
        return self.slots[self.main.outputs[0]]


def replace_at(operands: Sequence[T], positions: Sequence[int], new: Sequence[T]) -> list[T]:
    """The operands, with new ones at these positions."""
    replacements = dict(zip(positions, new, strict=True))
    return [replacements.get(position, old) for position, old in enumerate(operands)]
