"""How smoothly the pieces of a function such as ELU join, which its primitives do not show.

ELU is written with a comparison, which jumps. But all of it is a function of one value z and of numbers in
the code, and its pieces meet at a known z. There the derivatives from the two sides can be compared.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._derivatives.forward import nested_partials
from hkjax._devices import in_float64
from hkjax._enclosures.ranges import operand_ranges
from hkjax._jaxpr.graph import Bind, Block, Graph, Step
from hkjax._jaxpr.patterns import piecewise_regions
from hkjax._jaxpr.registry import SMOOTH, Form, Role, known, role_of
from hkjax._promotion import standard_promotion

# Pieces that join more smoothly than this only guard rounding, in ways that change between JAX releases.
_MOST_SMOOTHNESS = 4
_OFFSET = 1e-9  # from a join, as a share of its size


class Piecewise(NamedTuple):
    """A slot that is a piecewise function of `source`, and the highest order that autodiff gets right."""

    source: int
    smoothness: int


@functools.lru_cache(maxsize=64)
def smooth_joins(graph: Graph) -> dict[int, Piecewise]:
    """The slots whose pieces join with a continuous slope at least."""
    numbers = {slot: each.low for slot, each in operand_ranges(graph).items() if each.low == each.high}
    found: dict[int, Piecewise] = {}
    for block, source, steps in piecewise_regions(graph, numbers):
        found |= _Region(graph, block, source, steps, numbers).smooth_results()
    return found


class _Region:
    """The steps of a block that are elementwise functions of one slot and of known numbers."""

    def __init__(
        self, graph: Graph, block: Block, source: int, steps: list[Step], numbers: dict[int, float]
    ) -> None:
        self.graph, self.block, self.source, self.steps = graph, block, source, steps
        self.slots = {source, *(slot for step in steps for slot in step.outputs)}
        others = (slot for step in steps for slot in step.inputs if slot not in self.slots)
        self.numbers = {slot: numbers[slot] for slot in others}

    def smooth_results(self) -> dict[int, Piecewise]:
        # One step alone is as smooth as its record says.
        if len(self.steps) < 2 or not self.graph.slots[self.source].is_float or not (joins := self._joins()):
            return {}
        outside = [step for step in self.block.steps if self.slots.isdisjoint(step.outputs)]
        read = {*self.block.outputs, *(slot for step in outside for slot in step.inputs)}
        results = sorted(
            slot for slot in read & self.slots - {self.source} if self.graph.slots[slot].is_float
        )
        orders = _smoothness(self._expression(results), tuple(joins)) if results else ()
        pairs = zip(results, orders, strict=True)
        return {
            slot: Piecewise(self.source, order) for slot, order in pairs if 2 <= order <= _MOST_SMOOTHNESS
        }

    def _joins(self) -> list[float] | None:
        """The values of the source at which any piece ends, or None if they are not all known."""
        on_source = (step for step in self.steps if self.source in step.inputs)
        sizes = {step.outputs[0] for step in on_source if role_of(step) is Role.SIZE}
        joins = set()
        for step in self.steps:
            record = known(step.name)
            moving = [slot for slot in step.inputs if slot in self.slots]
            is_smooth = record.smoothness == SMOOTH and record.is_smooth_on is None
            # A step on truth values switches only where they do.
            if is_smooth or not any(self.graph.slots[slot].is_float for slot in moving):
                continue
            if not record.switches or len(moving) > 1 or moving[0] not in {self.source, *sizes}:
                return None
            level = next((self.numbers[slot] for slot in step.inputs if slot not in self.slots), 0.0)
            joins |= {level, -level} if moving[0] in sizes else {level}
        return sorted(filter(math.isfinite, joins))

    def _expression(self, results: list[int]) -> "_Expression":
        """The region with its slots numbered from 0, so that every layer's copy is equal."""
        made = [slot for step in self.steps for slot in step.outputs]
        number = {slot: i for i, slot in enumerate([self.source, *self.numbers, *made])}
        numbers = tuple((value, self._wide(slot)) for slot, value in self.numbers.items())
        operations = [
            _Operation(
                step.name,
                step.signature,
                tuple(map(number.__getitem__, step.inputs)),
                self._wide(*step.outputs),
                step.bind,
            )
            for step in self.steps
        ]
        return _Expression(numbers, tuple(operations), tuple(number[slot] for slot in results))

    def _wide(self, slot: int) -> np.dtype:
        own = self.graph.slots[slot]
        return np.dtype(np.float64) if own.is_float else own.dtype


@dataclasses.dataclass(frozen=True)
class _Operation:
    name: str
    signature: Hashable
    inputs: tuple[int, ...]
    dtype: np.dtype
    bind: Bind = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class _Expression:
    """A region as a function of one float64 number."""

    numbers: tuple[tuple[float, np.dtype], ...]
    operations: tuple[_Operation, ...]
    results: tuple[int, ...]

    def __call__(self, z: jax.Array) -> jax.Array:
        values = [z, *(jnp.asarray(value).astype(dtype) for value, dtype in self.numbers)]
        for operation in self.operations:
            operands = [values[i] for i in operation.inputs]
            is_cast = known(operation.name).form is Form.COPY  # It would round to the traced precision.
            values += [operands[0].astype(operation.dtype)] if is_cast else operation.bind(*operands)
        return jnp.stack([values[i] for i in self.results])


@functools.lru_cache(maxsize=64)
def _smoothness(expression: _Expression, joins: tuple[float, ...]) -> tuple[int, ...]:
    """For each result, the order of the first derivative that jumps at any of the joins."""
    offsets = _OFFSET * np.maximum(np.abs(joins), 1)
    sides = np.stack([joins - offsets, joins + offsets])

    def derivatives(z: jax.Array) -> jax.Array:
        return jnp.stack(nested_partials(expression, z, [jnp.ones_like(z)] * (_MOST_SMOOTHNESS + 1)))

    with jax.core.eval_context(), in_float64(), standard_promotion():
        below, above = np.asarray(jax.jit(jax.vmap(jax.vmap(derivatives)))(sides))  # (join, order, result)
    sizes = np.maximum(np.abs(below), np.abs(above))
    # Between the two sides, a continuous derivative changes by about their distance times the next one.
    allowed = 8 * offsets[:, None, None] * sizes[:, 1:] + 1e-13 * sizes[:, :-1]
    is_continuous = (np.abs(above - below)[:, :-1] <= allowed).all(axis=0)
    return tuple(np.cumprod(is_continuous, axis=0).sum(axis=0).tolist())
