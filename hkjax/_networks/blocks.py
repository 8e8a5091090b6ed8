"""A function's computation, cut into blocks that each take one array and give one array."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from hkjax._checks import is_concrete
from hkjax._errors import NotApplicableError
from hkjax._jaxpr import compat

# Layers are read from what a function computes, so its custom derivative rules play no part.
_CALLS = compat.CALLS | {"custom_jvp_call", "custom_vjp_call"}
_COPIES = {"copy", "copy_p", "stop_gradient", "name", "sharding_constraint"}
_RESHAPES = {"reshape", "squeeze", "broadcast_in_dim"}


class UnsupportedArchitectureError(NotApplicableError):
    """The network is not a chain of layers."""


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """An operand that does not depend on the input. An array of one known number is kept as that number."""

    value: Any
    aval: Any
    is_in_code: bool  # whether it comes from numbers in the model's code, and from no array that it holds

    @property
    def number(self) -> float | None:
        """The number in every entry, if it is known before tracing."""
        return self.value if isinstance(self.value, int | float) else None

    @property
    def array(self) -> Any:
        """The operand itself."""
        return self.value if self.number is None else np.full(self.aval.shape, self.value, self.aval.dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A value that depends on the input, with the operation that makes it."""

    aval: Any
    primitive: Any = None
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    operands: tuple["Node | Constant", ...] = ()

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.primitive.name

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.aval.shape)

    @property
    def parents(self) -> list["Node"]:
        """The operands that depend on the input."""
        return [operand for operand in self.operands if isinstance(operand, Node)]

    @property
    def is_identity(self) -> bool:
        """Whether the flattened value equals its operand's, up to rounding."""
        if self.name == "convert_element_type":
            return all(jnp.issubdtype(node.aval.dtype, jnp.floating) for node in (self, *self.parents))
        if self.name in _RESHAPES:
            return self.size == self.parents[0].size and not self._reorders_axes
        return self.name in _COPIES

    @property
    def _reorders_axes(self) -> bool:
        if self.name == "broadcast_in_dim":
            return list(self.params["broadcast_dimensions"]) != sorted(self.params["broadcast_dimensions"])
        return self.name == "reshape" and self.params["dimensions"] is not None


@dataclasses.dataclass(frozen=True)
class Block:
    """The operations between two values through which all of the dependence on the input passes."""

    source: Node
    nodes: tuple[Node, ...]

    @property
    def is_fixed(self) -> bool:
        """Whether the block holds no array of real numbers, which training could have changed."""
        constants = [x for node in self.nodes for x in node.operands if isinstance(x, Constant)]
        return all(x.is_in_code or not jnp.issubdtype(x.aval.dtype, jnp.inexact) for x in constants)

    def __call__(self, flat: jax.Array) -> jax.Array:
        """Run the block on a flattened value."""
        values = {self.source: flat.reshape(self.source.aval.shape).astype(self.source.aval.dtype)}
        for node in self.nodes:
            operands = [values[x] if isinstance(x, Node) else x.array for x in node.operands]
            # Linear maps are read off by differentiating blocks, which a stopped gradient would falsify.
            is_stop = node.name == "stop_gradient"
            (values[node],) = operands if is_stop else compat.binder(node.primitive, node.params)(*operands)
        return values[self.nodes[-1]].ravel().astype(flat.dtype)


def trace_blocks(f: Callable[[Any], Any], input_shape: Sequence[int]) -> list[Block]:
    """The blocks of `f`, in the order in which they run, less those that only reshape."""
    example = jax.ShapeDtypeStruct(tuple(input_shape), jnp.result_type(float))
    # A fresh callable, since tracing caches on identity and would return stale weights.
    closed = jax.make_jaxpr(lambda x: f(x))(example)
    source = Node(example)
    nodes: list[Node] = []
    outputs = _inline(closed, [source], nodes)
    if len(outputs) != 1 or not isinstance(outputs[0], Node):
        raise UnsupportedArchitectureError(
            "network must return one array that depends on its input. Wrap it in a function that does."
        )
    blocks = _cut(source, _ancestors(outputs[0], nodes))
    return [block for block in blocks if not all(node.is_identity for node in block.nodes)]


def _inline(closed: Any, arguments: Sequence[Any], nodes: list[Node]) -> list[Any]:
    """Evaluate what is constant, append the rest to `nodes`, and return the outputs."""
    jaxpr, consts = compat.open_jaxpr(closed)
    env: dict[Any, Any] = {
        v: _constant(c, v.aval, False) for v, c in zip(jaxpr.constvars, consts, strict=True)
    }
    env.update(zip(jaxpr.invars, arguments, strict=True))

    def read(var: Any) -> Any:
        return _constant(var.val, var.aval, True) if isinstance(var, Literal) else env[var]

    for eqn in jaxpr.eqns:
        env.update(zip(eqn.outvars, _apply(eqn, [read(v) for v in eqn.invars], nodes), strict=True))
    return [read(var) for var in jaxpr.outvars]


def _apply(eqn: Any, operands: list[Any], nodes: list[Node]) -> list[Any]:
    name = eqn.primitive.name
    if name in _CALLS:
        return _inline(compat.called_jaxpr(eqn.params), operands, nodes)
    if any(isinstance(operand, Node) for operand in operands):
        made = [Node(var.aval, eqn.primitive, eqn.params, tuple(operands)) for var in eqn.outvars]
        nodes.extend(made)
        return made
    is_in_code = all(operand.is_in_code for operand in operands)
    if name in {*_COPIES, *_RESHAPES, "convert_element_type"} and operands[0].number is not None:
        aval = eqn.outvars[0].aval
        return [Constant(np.asarray(operands[0].number).astype(aval.dtype).item(), aval, is_in_code)]
    results = compat.binder(eqn.primitive, eqn.params)(*(operand.array for operand in operands))
    return [_constant(result, var.aval, is_in_code) for result, var in zip(results, eqn.outvars, strict=True)]


def _constant(value: Any, aval: Any, is_in_code: bool) -> Constant:
    is_number = aval.shape == () and jnp.issubdtype(aval.dtype, jnp.number) and is_concrete(value)
    return Constant(np.asarray(value).item() if is_number else value, aval, is_in_code)


def _ancestors(output: Node, nodes: list[Node]) -> list[Node]:
    needed = {output}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.parents)
    return [node for node in nodes if node in needed]


def _cut(source: Node, nodes: list[Node]) -> list[Block]:
    last_use = {parent: index for index, node in enumerate(nodes) for parent in node.parents}
    blocks, start, needed_until = [], 0, last_use.get(source, 0)
    for index, node in enumerate(nodes):
        if needed_until <= index:
            blocks.append(Block(source, tuple(nodes[start : index + 1])))
            source, start = node, index + 1
        needed_until = max(needed_until, last_use.get(node, 0))
    return blocks
