"""The arrays that a function uses as matrices, however they are stored: stacked, flat, tied or computed."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._jaxpr.graph import Graph, Step, replace_at
from hkjax._jaxpr.interpreter import Body, Loop, Program, VisitingDomain, interpret
from hkjax._jaxpr.patterns import is_square
from hkjax._jaxpr.registry import Form, Role, known
from hkjax._types import Array

_MOST_ITERATIONS = 256  # of a loop; one that is longer is no stack of layers


class Matrix(NamedTuple):
    """An array that multiplies, or is looked up by, something that depends on the input.

    Attributes:
        inputs: for a first layer, what it multiplies on each of the rows; NaN where that has passed a matrix.
        spread: maps a number for each of one row's `inputs` to their mean for each entry of the matrix.
        is_activated: whether an activation takes its product as it is, and not normalised or rescaled.
    """

    array: Array
    inputs: Array | None = None
    spread: Callable[[Array], Array] | None = None
    is_activated: bool = False


def find_matrices(program: Program, rows: Array) -> list[Matrix]:
    """Each once, however often it is used."""
    finder = _Finder(program.graph)
    interpret(program, finder, _Shallow(lambda: rows.reshape(-1, *program.graph.input.shape)))
    return list(finder.matrices.values())


class _Fixed(NamedTuple):
    """A value that does not depend on the input. Those with one `name` hold the same numbers."""

    compute: Callable[[], Array]
    name: int


class _Shallow(NamedTuple):
    """One that depends on the input, in part without passing a matrix. It has a first axis for the rows."""

    compute: Callable[[], Array]


_Value = _Fixed | _Shallow | None  # None has passed a matrix


class _Finder(VisitingDomain[_Value]):
    """Nothing is computed until a matrix needs it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.matrices: dict[int, Matrix] = {}
        self._names: dict[Hashable, int] = {}

    def _name(self, *description: Hashable) -> int:
        return self._names.setdefault(description, len(self._names))

    def constant(self, slot: int, array: Array | None) -> _Value:
        literal = self.graph.literals.get(slot)
        name = self._name(slot if literal is None else literal.tobytes())
        return None if array is None else _Fixed(lambda: array, name)

    def apply(self, step: Step, operands: list[_Value]) -> list[_Value]:
        fixed = [x for x in operands if isinstance(x, _Fixed)]
        if len(fixed) == len(operands):
            return self._fixed_results(step, fixed)
        if (position := self._matrix_among(step, operands)) is not None:
            self._add(step, operands, position)
        elif not step.bodies and any(isinstance(x, _Shallow) for x in operands):
            results = functools.cache(lambda: self._on_rows(step, operands))
            return [_Shallow(_picking(results, i)) for i in range(len(step.outputs))]
        return [None] * len(step.outputs)

    def _fixed_results(self, step: Step, operands: Sequence[_Fixed]) -> list[_Value]:
        results = functools.cache(lambda: step.bind(*(x.compute() for x in operands)))
        sizes = {self.graph.slots[slot].size for slot in (*step.inputs, *step.outputs)}
        if known(step.name).copies_elements and len(operands) == len(step.outputs) == len(sizes) == 1:
            return [_Fixed(_picking(results, 0), operands[0].name)]
        description = step.name, step.signature, step.bodies, *(x.name for x in operands)
        return [_Fixed(_picking(results, i), self._name(*description, i)) for i in range(len(step.outputs))]

    def _matrix_among(self, step: Step, operands: Sequence[_Value]) -> int | None:
        record, slots = known(step.name), [self.graph.slots[slot] for slot in step.inputs]
        position = next((i for i, x in enumerate(operands) if isinstance(x, _Fixed)), None)
        if position is None or not slots[position].is_float:
            return None
        if record.role in (Role.LOOK_UP, Role.WINDOW):
            return 0 if position == 0 else None
        # A scale has one entry for each of its inputs. A product that is summed by hand has more.
        is_outer = record.form is Form.BILINEAR and slots[position].size > slots[1 - position].size
        return position if record.products or is_outer else None

    def _add(self, step: Step, operands: Sequence[_Value], position: int) -> None:
        fixed, other = operands[position], operands[1 - position]
        assert isinstance(fixed, _Fixed)
        if fixed.name in self.matrices:
            return
        matrix = Matrix(fixed.compute())
        if isinstance(other, _Shallow) and known(step.name).form is Form.BILINEAR:
            spread = functools.partial(_spread, step, position, matrix.array)
            matrix = Matrix(matrix.array, other.compute(), spread, _is_activated(step, self.graph))
        self.matrices[fixed.name] = matrix

    def _on_rows(self, step: Step, operands: Sequence[_Value]) -> list[jax.Array]:
        slots = (self.graph.slots[slot] for slot in step.inputs)
        arrays = [
            np.full(slot.shape, np.nan if slot.is_float else 0, slot.dtype) if x is None else x.compute()
            for x, slot in zip(operands, slots, strict=True)
        ]
        return jax.vmap(step.bind, [0 if isinstance(x, _Shallow) else None for x in operands])(*arrays)

    def call(
        self, step: Step, operands: list[_Value], function: Body[_Value], rule: Body[_Value] | None
    ) -> list[_Value]:
        return function(operands)

    def loop(self, step: Step, operands: list[_Value], loop: Loop[_Value]) -> list[_Value]:
        carry = loop.carry
        for number in range(1 if loop.length is None else min(loop.length, _MOST_ITERATIONS)):
            carry, _ = loop.iterate(carry, [self._slice(x, number) for x in loop.xs])
        return self.apply(step, operands)

    def _slice(self, x: _Value, number: int) -> _Value:
        if isinstance(x, _Fixed):
            return _Fixed(lambda: x.compute()[number], self._name("slice", x.name, number))
        return None if x is None else _Shallow(lambda: x.compute()[:, number])


def _picking(results: Callable[[], Sequence[Array]], number: int) -> Callable[[], Array]:
    return lambda: results()[number]


def _is_activated(product: Step, graph: Graph) -> bool:
    reached = set(product.outputs)
    for step in graph.main.all_steps():
        if reached.isdisjoint(step.inputs):
            continue
        record = known(step.name)
        if record.role in (Role.ADD, Role.SUBTRACT) or record.copies_elements:
            reached.update(step.outputs)
        elif step.is_call or (record.is_elementwise and not _is_scaling(step)):
            return True
    return False


def _is_scaling(step: Step) -> bool:
    """Whether it is one of a normalisation's steps: a square, a product or a quotient."""
    return is_square(step) or known(step.name).role in (Role.MULTIPLY, Role.DIVIDE)


def _spread(step: Step, position: int, matrix: Array, by_input: Array) -> Array:
    def summed_over_uses(by_input: Array) -> jax.Array:
        def total(matrix: Array) -> jax.Array:
            return step.bind(*replace_at([by_input] * 2, [position], [matrix]))[0].sum()

        return jax.grad(total)(jnp.zeros_like(matrix))

    return summed_over_uses(by_input) / jnp.maximum(summed_over_uses(jnp.ones_like(by_input)), 1)
