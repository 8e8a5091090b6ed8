"""From a jaxpr to a graph: inline its calls, drop dead code, and widen half precision."""

import contextlib
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from hkjax._arrays import ArrayT, is_concrete, on_host
from hkjax._jaxpr import compat, library
from hkjax._jaxpr.compat import AnyJaxpr
from hkjax._jaxpr.graph import Bind, Block, Graph, Params, Slot, Step, replace_at
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import SMOOTH, known
from hkjax._types import Array, Function

T = TypeVar("T")
_HALF_PRECISION = (np.dtype(jnp.bfloat16), np.dtype(np.float16))
_SCATTERS = {
    **dict.fromkeys(("scatter-add", "scatter_add"), jax.lax.scatter_add),
    **dict.fromkeys(("scatter-sub", "scatter_sub"), jax.lax.scatter_sub),
}
_SCATTER_OPTIONS = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")


def as_program(jaxpr: AnyJaxpr, is_float64: bool = False) -> Program:
    """The jaxpr of a function of one array as a program, with float32 widened too if asked."""
    builder = _Builder(is_float64)
    with jax.enable_x64(True) if is_float64 else contextlib.nullcontext():
        main = builder.block(jaxpr)
    slots, literals = tuple(builder.slots), tuple(builder.literals)
    graph = Graph(main, slots, tuple(builder.weights), literals, builder.is_widened)
    return Program(tuple(builder.weights.values()), graph)


class _Operation(NamedTuple):
    """A step, less its slots."""

    name: str
    params: Params
    bind: Bind
    bodies: tuple[Block, ...] = ()
    is_call: bool = False


class _Builder:
    """Numbers the values of a jaxpr and of all the jaxprs inside it."""

    def __init__(self, is_float64: bool) -> None:
        self.narrowest = np.dtype(np.float64 if is_float64 else np.float32)
        self.slots: list[Slot] = []
        self.weights: dict[int, Array | None] = {}
        self.literals: list[tuple[int, bytes]] = []
        self.is_widened = False
        self.is_inside_rule = False
        self.enclosing: str | None = None  # the outermost library function that is being read

    def block(self, jaxpr: AnyJaxpr, shared: Sequence[int] = ()) -> Block:
        """The jaxpr as a block whose leading inputs are the existing slots `shared`."""
        inputs = tuple(map(self._slot, compat.open_jaxpr(jaxpr)[0].invars[len(shared) :]))
        steps: list[Step] = []
        outputs = self._inline(jaxpr, (*shared, *inputs), steps)
        return Block(inputs, needed_steps(steps, outputs), outputs)

    def _slot(self, atom: compat.Atom) -> int:
        aval = compat.type_of(atom)
        self.slots.append(Slot(tuple(aval.shape), self._widened(aval.dtype)))
        return len(self.slots) - 1

    def _widened(self, value: T) -> T | np.dtype:
        is_narrow = isinstance(value, np.dtype) and value in (*_HALF_PRECISION, np.float32)
        return self.narrowest if is_narrow else value

    def _inline(self, jaxpr: AnyJaxpr, inputs: Sequence[int], steps: list[Step]) -> tuple[int, ...]:
        """Append the jaxpr's steps, and return the slots of its results."""
        opened, consts = compat.open_jaxpr(jaxpr)
        names = dict(zip(opened.invars, inputs, strict=True))
        for var, const in zip(opened.constvars, consts, strict=True):
            names[var] = slot = self._slot(var)
            weight = const if isinstance(const, jax.Array | None) else np.asarray(const)
            if self.narrowest == np.float64 and weight is not None and self.slots[slot].is_float:
                weight = on_host(weight)  # its device may have no float64
            self.weights[slot] = None if weight is None else _cast(weight, self.slots[slot].dtype)

        def read(atom: compat.Atom) -> int:
            if not isinstance(atom, core.Literal):
                return names[atom]
            slot = self._slot(atom)
            self.literals.append((slot, np.asarray(atom.val).astype(self.slots[slot].dtype).tobytes()))
            return slot

        for eqn in opened.eqns:
            outside = self.enclosing
            if outside is None and known(eqn.primitive.name).smoothness != SMOOTH:
                self.enclosing = compat.written_as(eqn)
            names.update(zip(eqn.outvars, self._add(eqn, tuple(map(read, eqn.invars)), steps), strict=True))
            self.enclosing = outside
        return tuple(map(read, opened.outvars))

    def _add(self, eqn: core.JaxprEqn, inputs: tuple[int, ...], steps: list[Step]) -> tuple[int, ...]:
        if (inner := library.inlined(eqn)) is not None:
            return self._inline(inner, inputs, steps)
        outputs = tuple(map(self._slot, eqn.outvars))
        self.is_widened |= any(compat.type_of(var).dtype in _HALF_PRECISION for var in eqn.outvars)
        name, params, bind, bodies, is_call = self._operation(eqn, inputs, outputs)
        signature = _fingerprint(sorted(params.items()))
        steps.append(Step(name, inputs, outputs, signature, bodies, is_call, self.enclosing, params, bind))
        return outputs

    def _operation(self, eqn: core.JaxprEqn, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> _Operation:
        name = eqn.primitive.name
        if recognised := library.recognised(eqn):
            own_name, function = recognised
            if function is None:
                return self._whole(eqn)._replace(name=own_name, is_call=True)
            return _Operation(own_name, {"function": function}, _as_bind(function))
        if name == "cond":
            bodies = tuple(self.block(branch, inputs[1:]) for branch in eqn.params["branches"])
            return _Operation(name, {}, _through_bodies, bodies)
        if name == "scan":
            consts, carry = compat.scan_counts(eqn.params)
            params = {key: eqn.params[key] for key in ("length", "reverse")}
            params |= {"num_consts": consts, "num_carry": carry}
            body = self.block(eqn.params["jaxpr"], inputs[:consts])
            return _Operation(name, params, _through_bodies, (body,))
        if name == "while":
            params = {key: eqn.params[key] for key in ("cond_nconsts", "body_nconsts")}
            bodies = self.block(eqn.params["cond_jaxpr"]), self.block(eqn.params["body_jaxpr"])
            return _Operation(name, params, _through_bodies, bodies)
        if name in _SCATTERS:
            # Their nested jaxprs have one dtype, so widened operands need new ones.
            params = {key: eqn.params[key] for key in _SCATTER_OPTIONS}
            return _Operation(name, params, _as_bind(functools.partial(_SCATTERS[name], **params)))
        if name == "scatter" and eqn.params["update_jaxpr"] is not None:
            return self._whole(eqn)._replace(name="scatter_apply")
        # The same bits mean another number in a wider type.
        if compat.nested_jaxprs(eqn.params) or name == "bitcast_convert_type":
            return self._whole(eqn)
        return self._primitive(eqn, [self.slots[slot] for slot in inputs], [self.slots[s] for s in outputs])

    def _primitive(self, eqn: core.JaxprEqn, operands: list[Slot], results: list[Slot]) -> _Operation:
        """A step without bodies. Where parameters change what a primitive is, it gets another name."""
        name = eqn.primitive.name
        params = {key: self._widened(value) for key, value in eqn.params.items()}
        if name == "pow" and not results[0].is_complex:
            return _Operation(name, {}, _as_bind(library.power))
        # The default fill, NaN, marks an index that is not meant to occur.
        fill = eqn.params.get("fill_value") if name == "gather" and results[0].is_float else None
        if fill is not None and not np.isnan(fill):
            name = "gather_or_fill"
        if name == "convert_element_type" and operands[0].is_float:
            if not results[0].is_float:
                name = "to_integer"
            elif results[0].dtype.itemsize == 1:
                name = "to_float8"
        return _Operation(name, params, compat.binder(eqn.primitive, params))

    def _whole(self, eqn: core.JaxprEqn) -> _Operation:
        """A step that runs as it is, with any nested jaxprs; its blocks serve analysis and comparison."""
        name, params = eqn.primitive.name, dict(eqn.params)
        original = compat.binder(eqn.primitive, eqn.params)
        dtypes = [compat.type_of(var).dtype for var in eqn.invars]
        widened = [self._widened(compat.type_of(var).dtype) for var in eqn.outvars]

        def bind(*operands: Array) -> list[jax.Array]:
            results = original(*map(_cast, operands, dtypes))
            return [_cast(result, dtype) for result, dtype in zip(results, widened, strict=True)]

        num_known, was_inside_rule = len(self.weights), self.is_inside_rule
        self.is_inside_rule |= name == "custom_jvp_call"
        bodies = [self.block(jaxpr) for jaxpr in compat.nested_jaxprs(eqn.params)]
        num_usable = len(self.weights)
        if name == "custom_jvp_call":
            params = {"source": compat.rule_source(eqn.params)}
            # A rule usually calls its own function, so only the outermost one is traced.
            if not was_inside_rule:
                rule = _trace_rule(original, eqn)
                name = "failing_custom_jvp" if rule is None else name
                bodies += [] if rule is None else [self.block(rule)]
        self.is_inside_rule = was_inside_rule
        # `bind` has these arrays built in, so other values must give another graph.
        params["built_in"] = _fingerprint(list(self.weights.values())[num_known:])
        is_call = eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        # Only a call's function is ever run as a block. The others may hold tracers that have leaked.
        unread = list(self.weights)[num_usable if is_call else num_known :]
        self.weights |= {slot: None for slot in unread if is_call or not is_concrete(self.weights[slot])}
        return _Operation(name, params, bind, tuple(bodies), is_call)


def _trace_rule(bind: Bind, eqn: core.JaxprEqn) -> AnyJaxpr | None:
    """The jaxpr of a custom rule's tangents, as a function of the call's operands; None if it raises."""
    avals = [compat.type_of(var) for var in eqn.invars]
    first = eqn.params["num_consts"]
    moving = [i for i, x in enumerate(avals) if i >= first and jnp.issubdtype(x.dtype, jnp.inexact)]

    def tangents(*operands: jax.Array) -> list[jax.Array]:
        def call(*moved: jax.Array) -> list[jax.Array]:
            results = bind(*replace_at(operands, moving, moved))
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        primals = [operands[i] for i in moving]
        return jax.jvp(call, primals, [jnp.ones_like(x) for x in primals])[1]

    try:
        return jax.make_jaxpr(tangents)(*avals)
    except Exception:  # A rule is the user's code, and may refuse derivatives in any way.
        return None


def needed_steps(steps: Sequence[Step], outputs: Sequence[int]) -> tuple[Step, ...]:
    """The steps that the outputs depend on."""
    needed = set(outputs)
    kept = []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def _cast(value: ArrayT, dtype: np.dtype) -> ArrayT:
    return value if value.dtype == dtype else cast(ArrayT, value.astype(dtype))


def _through_bodies(*operands: Array) -> list[jax.Array]:
    raise NotImplementedError("Control flow reads the program's weights, so only an interpreter can run it.")


def _as_bind(function: Function) -> Bind:
    return lambda *operands: [function(*operands)]


def _fingerprint(value: object) -> Hashable:
    """A hashable stand-in for a parameter. Nested jaxprs are compared as blocks instead."""
    if compat.is_jaxpr(value):
        return None
    if isinstance(value, tuple | list):
        return tuple(map(_fingerprint, value))
    if isinstance(value, jax.core.Tracer):
        return object()  # equal to nothing, so that no compiled code is reused
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _fingerprint(jax.random.key_data(value))
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    try:
        hash(value)
    except TypeError:
        return object()
    return value
