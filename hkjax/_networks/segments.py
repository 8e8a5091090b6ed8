"""A function's computation, cut into segments that each take one array and give one array."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.builder import as_program
from hkjax._jaxpr.graph import Params, Slot, Step
from hkjax._jaxpr.interpreter import Arrays, Body, Domain, Interpreter, Program, interpret
from hkjax._jaxpr.patterns import reorders_axes
from hkjax._jaxpr.registry import Form, Primitive, Role, known, role_of
from hkjax._types import Array, Function


class UnsupportedArchitectureError(NotApplicableError):
    """The network is not a chain of layers."""


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """An operand that does not depend on the input. An array of one known number is kept as that number."""

    value: Array | float
    slot: Slot
    is_in_code: bool  # whether it comes from numbers in the model's code, and from no array that it holds

    @property
    def number(self) -> float | None:
        """The number in every entry, if it is known before tracing."""
        return self.value if isinstance(self.value, int | float) else None

    @property
    def array(self) -> Array:
        """The operand itself."""
        return (
            np.full(self.slot.shape, self.value, self.slot.dtype)
            if isinstance(self.value, int | float)
            else self.value
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Varying:
    """A value that depends on the input."""

    slot: Slot

    @property
    def size(self) -> int:
        return self.slot.size


@dataclasses.dataclass(frozen=True, eq=False)
class Node(Varying):
    """Such a value with the step that makes it, of whose results it is number `position`."""

    step: Step
    position: int
    operands: tuple[Varying | Constant, ...]

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def params(self) -> Params:
        return self.step.params

    @property
    def record(self) -> Primitive:
        return known(self.name)

    @property
    def parents(self) -> list[Varying]:
        """The operands that depend on the input."""
        return [operand for operand in self.operands if isinstance(operand, Varying)]

    @property
    def is_identity(self) -> bool:
        """Whether the flattened value equals its operand's, up to rounding."""
        if self.record.form is Form.RESHAPE:
            return self.size == self.parents[0].size and not reorders_axes(self.step)
        return self.record.form is Form.COPY and self.slot.is_float == self.parents[0].slot.is_float


@dataclasses.dataclass(frozen=True)
class Segment:
    """The operations between two values through which all of the dependence on the input passes."""

    source: Varying
    nodes: tuple[Node, ...]

    @property
    def is_fixed(self) -> bool:
        """Whether the segment holds no array, which training could have changed. Indices and masks count."""
        return all(x.is_in_code for node in self.nodes for x in node.operands if isinstance(x, Constant))

    def __call__(self, flat: Array) -> jax.Array:
        """Run the segment on a flattened value."""
        values = {
            self.source: jnp.asarray(flat).reshape(self.source.slot.shape).astype(self.source.slot.dtype)
        }
        for node in self.nodes:
            operands = [values[x] if isinstance(x, Varying) else x.array for x in node.operands]
            values[node] = node.step.bind(*operands)[node.position]
        return values[self.nodes[-1]].ravel().astype(jax.dtypes.canonicalize_dtype(flat.dtype))


Value = Varying | Constant


class _Expressions(Domain[Value]):
    """Evaluates what is constant, and makes a node of everything else."""

    def __init__(self, program: Program) -> None:
        self.graph = program.graph
        self.plain = Interpreter(program, Arrays())
        self.nodes: list[Node] = []

    def constant(self, slot: int, array: Array | None) -> Value:
        is_number_in_code = slot in self.graph.literals and self.graph.slots[slot].size == 1
        return _constant(self.plain.constants[slot], self.graph.slots[slot], is_number_in_code)

    def apply(self, step: Step, operands: list[Value]) -> list[Value]:
        # Layers are read from what a function computes, so what it tells autodiff plays no part.
        if role_of(step) is Role.STOP_GRADIENT:
            return operands
        slots = [self.graph.slots[slot] for slot in step.outputs]
        constants = [operand for operand in operands if isinstance(operand, Constant)]
        if len(constants) < len(operands):
            made = [Node(slot, step, position, tuple(operands)) for position, slot in enumerate(slots)]
            self.nodes += made
            return list(made)
        is_in_code = all(constant.is_in_code for constant in constants)
        if known(step.name).form in (Form.COPY, Form.RESHAPE) and constants[0].number is not None:
            return [
                Constant(np.asarray(constants[0].number).astype(slots[0].dtype).item(), slots[0], is_in_code)
            ]
        results = self.plain.run_step(step, [constant.array for constant in constants])
        return [_constant(result, slot, is_in_code) for result, slot in zip(results, slots, strict=True)]

    def call(
        self, step: Step, operands: list[Value], function: Body[Value], rule: Body[Value] | None
    ) -> list[Value]:
        return function(operands)


def _constant(value: Array | None, slot: Slot, is_in_code: bool) -> Constant:
    if value is None:  # an array of a custom rule's, which is never read
        return Constant(np.nan, slot, is_in_code)
    is_number = slot.shape == () and jnp.issubdtype(slot.dtype, jnp.number) and not slot.is_complex
    return Constant(np.asarray(value).item() if is_number and is_concrete(value) else value, slot, is_in_code)


def trace_segments(f: Function, input_shape: Sequence[int]) -> list[Segment]:
    """The segments of `f`, in the order in which they run, less those that only reshape."""
    example = jax.ShapeDtypeStruct(tuple(input_shape), jnp.result_type(float))
    # A fresh callable, since tracing caches on identity and would return stale weights.
    program = as_program(jax.make_jaxpr(lambda x: f(x))(example))
    source, expressions = Varying(program.graph.input), _Expressions(program)
    outputs = interpret(program, expressions, source)
    if len(outputs) != 1 or not isinstance(outputs[0], Varying):
        raise UnsupportedArchitectureError(
            "network must return one array that depends on its input. Wrap it in a function that does."
        )
    if any(node.slot.is_complex for node in expressions.nodes):
        raise UnsupportedArchitectureError(
            "network computes with complex numbers, and layers are read as real."
        )
    segments = _cut(source, _ancestors(outputs[0], expressions.nodes))
    return [segment for segment in segments if not all(node.is_identity for node in segment.nodes)]


def _ancestors(output: Varying, nodes: list[Node]) -> list[Node]:
    """The nodes that the output depends on. A step that is needed may have results that are not."""
    needed = {output}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.parents)
    return [node for node in nodes if node in needed]


def _cut(source: Varying, nodes: list[Node]) -> list[Segment]:
    """A segment ends wherever no later node reads anything made before its last one."""
    last_use = {parent: index for index, node in enumerate(nodes) for parent in node.parents}
    segments = []
    start, needed_until = 0, last_use.get(source, 0)
    for index, node in enumerate(nodes):
        if needed_until <= index:
            segments.append(Segment(source, tuple(nodes[start : index + 1])))
            source, start = node, index + 1
        needed_until = max(needed_until, last_use.get(node, 0))
    return segments
