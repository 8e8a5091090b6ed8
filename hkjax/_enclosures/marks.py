"""What a program's form shows without any arithmetic: which inputs never meet, and values that keep a sign.

Each element carries marks, which a linear map takes wherever it has a coefficient that is not zero. Both
analyses are exact where enclosures are not, at zero.
"""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._jaxpr import enclosing
from hkjax._jaxpr.graph import Graph, Step, replace_at
from hkjax._jaxpr.interpreter import Body, Domain, Program, interpret
from hkjax._jaxpr.intervals import Range
from hkjax._jaxpr.linear import is_affine
from hkjax._jaxpr.registry import Form, Role, known, role_of
from hkjax._types import Array, Subset


class _Marked(NamedTuple):
    marks: jax.Array  # (mark, *shape), of truth values


_Value = _Marked | Array  # a plain array does not depend on the input


def may_interact(program: Program, subset: Subset) -> jax.Array:
    """False only if f is a sum of functions that each lack one of these inputs, whatever its kinks."""
    graph = program.graph
    masks = np.zeros(graph.input.size, int)
    masks[list(subset)] = 1 << np.arange(len(subset))
    marks = np.arange(2 ** len(subset))[:, None] == masks[None]
    x = _Marked(jnp.asarray(marks.reshape(-1, *graph.input.shape)))
    (result,) = interpret(program, _Summands(graph, len(subset)), x)
    return result.marks[-1].any() if isinstance(result, _Marked) else jnp.asarray(False)


def possible_signs(program: Program, lower: np.ndarray, upper: np.ndarray) -> jax.Array:
    """Whether each output may be positive on the box, and whether it may be negative."""
    x = _Marked(jnp.asarray(np.stack([upper > 0, lower < 0]).reshape(2, *program.graph.input.shape)))
    return _signs_of(interpret(program, _Signs(program.graph), x)[0]).reshape(2, -1)


class _Marking(Domain[_Value]):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def constant(self, slot: int, array: Array | None) -> _Value:
        return array  # type: ignore[return-value]  # None is never read outside a custom rule

    def apply(self, step: Step, operands: list[_Value]) -> list[_Value]:
        plain = [x for x in operands if not isinstance(x, _Marked)]
        if len(plain) == len(operands):
            return list(step.bind(*plain))
        return [
            _Marked(self._shaped(marks, slot))
            for marks, slot in zip(self.marks(step, operands), step.outputs, strict=True)
        ]

    def call(
        self, step: Step, operands: list[_Value], function: Body[_Value], rule: Body[_Value] | None
    ) -> list[_Value]:
        return function(operands)

    @abc.abstractmethod
    def marks(self, step: Step, operands: list[_Value]) -> list[jax.Array]:
        """Those of each result of a step that has a marked operand. They may have no axes but the first."""

    def _shaped(self, marks: jax.Array, slot: int) -> jax.Array:
        shape = self.graph.slots[slot].shape
        padded = marks.reshape(marks.shape + (1,) * (1 + len(shape) - marks.ndim))
        return jnp.broadcast_to(padded, (len(marks), *shape))

    def _adds_up(self, step: Step) -> bool:
        """Whether the step moves or adds up its floats, with no minus sign, at fixed indices."""
        is_sum = known(step.name).enclosure is enclosing.of_weighted_sum
        return is_sum and is_affine(step, self.graph)

    def _through(self, step: Step, operands: Sequence[_Value], marks: dict[int, Array]) -> list[jax.Array]:
        """The step on these marks in place of the operands at their positions, one mark at a time."""

        def on_one(*each: Array) -> list[jax.Array]:
            numbers = [
                x.astype(self.graph.slots[step.inputs[i]].dtype) for i, x in zip(marks, each, strict=True)
            ]
            return [result != 0 for result in step.bind(*replace_at(operands, list(marks), numbers))]

        return jax.vmap(on_one)(*marks.values())

    def _floats(self, step: Step) -> list[int]:
        return [i for i, slot in enumerate(step.inputs) if self.graph.slots[slot].is_float]


class _Summands(_Marking):
    """A value is a sum of functions. Mark T says that one of them may depend on just the inputs in mask T."""

    def __init__(self, graph: Graph, order: int) -> None:
        super().__init__(graph)
        self.order = order

    def marks(self, step: Step, operands: list[_Value]) -> list[jax.Array]:
        record, marked = known(step.name), [x.marks for x in operands if isinstance(x, _Marked)]
        are_floats = all(self.graph.slots[slot].is_float for slot in step.outputs)
        is_fixed_map = is_affine(step, self.graph) and are_floats
        if is_fixed_map and (self._adds_up(step) or record.form is Form.BILINEAR):
            return self._through(
                step, operands, {i: self._as_marks(operands[i], record.form) for i in self._floats(step)}
            )
        if not record.is_elementwise:
            return [self._of_function(_union([x.reshape(len(x), -1).any(axis=1) for x in marked]))] * len(
                step.outputs
            )
        union = _union([self._shaped(x, step.outputs[0]) for x in marked])
        return [union if is_fixed_map else self._of_function(union)]

    def _as_marks(self, x: _Value, form: Form) -> Array:
        if isinstance(x, _Marked):
            return x.marks
        # A constant passes marks on where it is a factor, and adds none where it is a term.
        return jnp.broadcast_to((x != 0) & (form is Form.BILINEAR), (2**self.order, *x.shape))

    def _of_function(self, marks: jax.Array) -> jax.Array:
        """Any function of the summands depends on all their inputs at once."""
        masks = np.arange(len(marks), dtype=np.int32).reshape(-1, *[1] * (marks.ndim - 1))
        return masks == jnp.bitwise_or.reduce(jnp.where(marks, masks, 0), axis=0, keepdims=True)


class _Signs(_Marking):
    """The two marks say that an element may be positive, and that it may be negative."""

    def marks(self, step: Step, operands: list[_Value]) -> list[jax.Array]:
        record, role, signs = known(step.name), role_of(step), list(map(_signs_of, operands))
        if self._adds_up(step):
            return self._through(step, operands, {i: signs[i] for i in self._floats(step)})
        if record.is_elementwise:
            signs = [self._shaped(each, step.outputs[0]) for each in signs]
        if record.form is Form.BILINEAR or role is Role.DIVIDE:
            if step.inputs[0] == step.inputs[1] and role is Role.MULTIPLY:
                return [jnp.array([True, False])]
            first, second = signs[0][np.array([0, 1, 0, 1])], signs[1][np.array([0, 1, 1, 0])]
            products = (
                first & second
                if record.is_elementwise
                else self._through(step, operands, {0: first, 1: second})[0]
            )
            return [products.reshape(2, 2, *products.shape[1:]).any(axis=1)]
        if role in (Role.ADD, Role.SUBTRACT, Role.NEGATE):
            return [_union([*signs[:-1], signs[-1] if role is Role.ADD else signs[-1][::-1]])]
        if record.enclosure is enclosing.of_selection:
            return [_union(signs[1:])]
        if record.form is Form.COPY and self._floats(step) and self.graph.slots[step.outputs[0]].is_float:
            return signs[:1]
        ends = record.range(step, [Range()] * len(operands))
        return [jnp.array([ends.high > 0, ends.low < 0])] * len(step.outputs)


def _signs_of(x: _Value) -> jax.Array:
    """NaN counts as either sign."""
    if isinstance(x, _Marked):
        return x.marks
    zero = jnp.zeros_like(x)
    return jnp.stack([~(x <= zero), ~(x >= zero)])


def _union(marks: Sequence[jax.Array]) -> jax.Array:
    return jnp.stack(marks).any(axis=0)
