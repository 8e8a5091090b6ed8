"""A traced function as a flat list of steps that compares by value, with its weights held apart.

Two models of one architecture give equal graphs, so `jax.jit` reuses its compiled code for both.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._cost import PRODUCTS_PER_OPERATION

Values = dict[int, Any]

_ASSUMED_ITERATIONS = 16  # of a while loop, whose count shows only when it runs
_CALLBACK_WORK = 100_000


class Slot(NamedTuple):
    """The type of one value in a graph, which refers to it by its position."""

    shape: tuple[int, ...]
    dtype: Any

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
    """One primitive. `signature` stands for the parameters when steps are compared."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    signature: Hashable
    bodies: tuple["Block", ...]
    params: Mapping[str, Any] = dataclasses.field(compare=False)
    bind: Callable[..., list[Any]] = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Block:
    """Steps in order. A nested block may read the slots of the blocks around it."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def run(self, outer: Values, operands: Sequence[Any], apply: Callable[[Step, Values], Any]) -> list[Any]:
        """Interpret the block, with `apply` giving the meaning of one step."""
        values = outer | dict(zip(self.inputs, operands, strict=True))
        for step in self.steps:
            values.update(zip(step.outputs, apply(step, values), strict=True))
        return [values[slot] for slot in self.outputs]

    def all_steps(self) -> list[Step]:
        """The steps of this block and of every block inside it."""
        inner = [nested for step in self.steps for body in step.bodies for nested in body.all_steps()]
        return [*self.steps, *inner]


@dataclasses.dataclass(frozen=True)
class Graph:
    """A function of one array. Literals are stored as bytes, so that NaN equals NaN."""

    main: Block
    slots: tuple[Slot, ...]
    weights: tuple[int, ...]
    literal_bytes: tuple[tuple[int, bytes], ...]
    is_widened: bool  # whether the function itself computes in half precision

    @functools.cached_property
    def literals(self) -> dict[int, np.ndarray]:
        return {
            slot: np.ndarray(self.slots[slot].shape, self.slots[slot].dtype, data)
            for slot, data in self.literal_bytes
        }

    @functools.cached_property
    def varying(self) -> frozenset[int]:
        """The slots that may depend on the input; inside loops this errs towards yes."""
        found = set(self.main.inputs)

        def visit(block: Block) -> None:
            for step in block.steps:
                if not found.isdisjoint(step.inputs):
                    found.update(step.outputs)
                    for body in step.bodies:
                        found.update(body.inputs)
                        visit(body)

        visit(self.main)
        return frozenset(found)

    @functools.cached_property
    def width(self) -> int:
        """The size of the largest value that depends on the input, which sets memory per example."""
        return max(self.slots[slot].size for slot in self.varying)

    @functools.cached_property
    def work(self) -> int:
        """The operations that one evaluation takes. What does not depend on the input is done once."""
        return self.input.size + self._work_of(self.main)

    def _work_of(self, block: Block) -> int:
        return sum(self._work_of_step(step) for step in block.steps if self.varying.intersection(step.inputs))

    def _work_of_step(self, step: Step) -> int:
        values = sum(self.slots[slot].size for slot in step.outputs)
        inner = [self._work_of(body) for body in step.bodies]
        if step.name == "dot_general":
            (contracted, _), _ = step.params["dimension_numbers"]
            products = math.prod(self.slots[step.inputs[0]].shape[axis] for axis in contracted)
            return values + values * products // PRODUCTS_PER_OPERATION
        if step.name == "conv_general_dilated":
            kernel = self.slots[step.inputs[1]]
            products = kernel.size // kernel.shape[step.params["dimension_numbers"].rhs_spec[0]]
            return values + values * products // PRODUCTS_PER_OPERATION
        if step.name in ("pure_callback", "io_callback"):
            return _CALLBACK_WORK
        if step.name == "scan":
            return values + step.params["length"] * inner[0]
        if step.name == "while":
            return values + _ASSUMED_ITERATIONS * sum(inner)
        # A batch may take every branch of a cond. Of other bodies, only the first gives the value.
        return values + sum(inner if step.name == "cond" else inner[:1])

    @property
    def input(self) -> Slot:
        return self.slots[self.main.inputs[0]]

    @property
    def output(self) -> Slot:
        return self.slots[self.main.outputs[0]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Program:
    """A graph with its weights: a pytree that can be called like the function it came from."""

    weights: tuple[Any, ...]
    graph: Graph = jax.tree.static()

    def constants(self) -> Values:
        return self.graph.literals | dict(zip(self.graph.weights, self.weights, strict=True))

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.graph.main.run(self.constants(), [x], evaluate)[0])

    def on_batch(self, inputs: jax.Array) -> jax.Array:
        """The function at each of the inputs along the first axis."""
        try:
            return jax.vmap(self)(inputs)
        except NotImplementedError:  # a callback or a primitive that has no batching rule
            return lax.map(self, inputs)


def evaluate(step: Step, values: Values) -> list[Any]:
    """Apply one step to ordinary arrays."""
    operands = [values[slot] for slot in step.inputs]
    if step.name == "cond":
        branches = [functools.partial(body.run, values, (), evaluate) for body in step.bodies]
        return lax.switch(operands[0], branches)
    if step.name == "scan":
        carry, xs = scan_operands(step, operands)

        def iterate(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
            results = step.bodies[0].run(values, [*carry, *x], evaluate)
            return results[: len(carry)], results[len(carry) :]

        carry, ys = lax.scan(iterate, carry, xs, step.params["length"], step.params["reverse"])
        return [*carry, *ys]
    return step.bind(*operands)


def scan_operands(step: Step, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """A scan's first carry and its scanned arrays. Its body reads the constants from outside."""
    start = step.params["num_consts"]
    stop = start + step.params["num_carry"]
    return list(operands[start:stop]), list(operands[stop:])


def replace_at(operands: Sequence[Any], positions: Sequence[int], new: Sequence[Any]) -> list[Any]:
    """The operands, with new ones at these positions."""
    return list((dict(enumerate(operands)) | dict(zip(positions, new, strict=True))).values())
