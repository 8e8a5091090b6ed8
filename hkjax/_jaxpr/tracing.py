"""From a Python function to a `Program`: trace it, inline its calls, and widen half precision."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from hkjax._errors import TrainingModeError
from hkjax._jaxpr import compat, library
from hkjax._jaxpr.program import Block, Graph, Program, Slot, Step, replace_at

# JAX's own custom rules. The first kind only saves work; the second has rules here by name.
_SAFE_TO_INLINE = {"_softmax", "_logsumexp_impl"}
_NAMED_FUNCTIONS: dict[str, Callable[..., Any]] = {"logaddexp": jnp.logaddexp, "relu": jax.nn.relu}
_HALF_PRECISION = (np.dtype(jnp.bfloat16), np.dtype(np.float16))


class _OutputError(Exception):
    """The traced function ran, but returned something unusable."""


def trace(
    f: Callable[[Any], Any], example: Any, *, origin: str, name: str = "f", full_precision: bool = True
) -> Program:
    """Trace the argument called `name` on inputs like `example`, whose shape the argument `origin` gave."""

    # A new function each time: JAX caches traces by identity, and would return stale weights.
    def as_real_output(x: jax.Array) -> jax.Array:
        result = f(x)
        if not isinstance(result, jax.Array | np.ndarray | np.generic | int | float):
            raise _OutputError(
                f"{name} returned a {type(result).__name__}. Make it return a scalar or one array; for a "
                "module, pick it as in lambda x: hkjax.from_flax(module)(x)[0]."
            )
        result = jnp.asarray(result)
        if jnp.iscomplexobj(result) or result.size == 0:
            raise _OutputError(f"{name} returned {result.dtype}{list(result.shape)}. Return real numbers.")
        return result if jnp.issubdtype(result.dtype, jnp.floating) else result.astype(x.dtype)

    with jax.default_matmul_precision("highest") if full_precision else contextlib.nullcontext():
        try:
            jaxpr = jax.make_jaxpr(as_real_output)(example)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"{name} cannot be traced by JAX: it uses NumPy or Python control flow on its input. "
                "Write it with jax.numpy, and branch with jnp.where or lax.cond."
            ) from error
        except _OutputError as error:
            raise TypeError(str(error)) from None
        except TrainingModeError:
            raise
        except Exception as error:
            raise ValueError(_explain(error, name, example.shape, origin)) from error
        return as_program(jaxpr)


def as_program(jaxpr: Any) -> Program:
    """The jaxpr of a function of one array as a program."""
    builder = _Builder()
    main = builder.block(jaxpr)
    graph = Graph(
        main, tuple(builder.slots), tuple(builder.weights), tuple(builder.literals), builder.is_widened
    )
    return Program(tuple(builder.weights.values()), graph)


def _explain(error: Exception, name: str, shape: tuple[int, ...], origin: str) -> str:
    wrapper = "Call a Flax module through hkjax.from_flax(module)"
    # By name, since this package does not import Flax.
    if type(error).__name__ in ("TraceContextError", "InvalidRngError", "ModifyScopeVariableError"):
        return (
            f"{name} runs a module in training mode, which draws random numbers or updates statistics. "
            f"{wrapper}, which evaluates it and leaves it unchanged."
        )
    return (
        f"{name} failed on one example of shape {shape}, the shape that {origin} gives: "
        f"{str(error).rstrip('.')}. Check that {origin} has the input width that {name} expects. "
        f"{wrapper} if it needs a batch."
    )


def precision_notes(graph: Graph) -> tuple[str, ...]:
    """What a result has to say if the graph does not round as the function does."""
    return ("half-precision arithmetic is widened, so its rounding is not covered",) * graph.is_widened


def _widen_dtype(value: Any) -> Any:
    return np.dtype(np.float32) if isinstance(value, np.dtype) and value in _HALF_PRECISION else value


def _cast(value: Any, dtype: Any) -> Any:
    return value if value.dtype == dtype else value.astype(dtype)


def _fingerprint(value: Any) -> Hashable:
    """A hashable stand-in for a parameter. Nested jaxprs are compared as blocks instead."""
    if compat.is_jaxpr(value):
        return None
    if isinstance(value, tuple | list):
        return tuple(map(_fingerprint, value))
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    try:
        hash(value)
    except TypeError:
        return object()
    return value


class _Builder:
    """Numbers the values of a jaxpr and of all the jaxprs inside it."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.weights: dict[int, Any] = {}
        self.literals: list[tuple[int, bytes]] = []
        self.inside_rule = self.is_widened = False

    def block(self, jaxpr: Any, shared: Sequence[int] = ()) -> Block:
        """The jaxpr as a block whose leading inputs are the existing slots `shared`."""
        inputs = tuple(self._slot(var.aval) for var in compat.open_jaxpr(jaxpr)[0].invars[len(shared) :])
        steps: list[Step] = []
        outputs = self._inline(jaxpr, (*shared, *inputs), steps)
        return Block(inputs, _needed_steps(steps, outputs), outputs)

    def _slot(self, aval: Any) -> int:
        self.slots.append(Slot(tuple(aval.shape), _widen_dtype(aval.dtype)))
        return len(self.slots) - 1

    def _inline(self, jaxpr: Any, inputs: Sequence[int], steps: list[Step]) -> tuple[int, ...]:
        jaxpr, consts = compat.open_jaxpr(jaxpr)
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, const in zip(jaxpr.constvars, consts, strict=True):
            names[var] = slot = self._slot(var.aval)
            weight = const if isinstance(const, jax.Array) else np.asarray(const)
            self.weights[slot] = _cast(weight, self.slots[slot].dtype)

        def read(atom: Any) -> int:
            if not isinstance(atom, core.Literal):
                return names[atom]
            slot = self._slot(atom.aval)
            self.literals.append((slot, np.asarray(atom.val).astype(self.slots[slot].dtype).tobytes()))
            return slot

        for eqn in jaxpr.eqns:
            names.update(zip(eqn.outvars, self._add(eqn, tuple(map(read, eqn.invars)), steps), strict=True))
        return tuple(map(read, jaxpr.outvars))

    def _add(self, eqn: Any, inputs: tuple[int, ...], steps: list[Step]) -> tuple[int, ...]:
        name, params = eqn.primitive.name, eqn.params
        called = compat.library_function(params) if name in ("custom_jvp_call", "jit") else None
        function = called if name == "custom_jvp_call" else None
        smooth = library.SMOOTH_FUNCTIONS.get(called or "")
        is_replaced = smooth is not None and _is_call_of(smooth, eqn)
        if smooth and is_replaced and not smooth.has_branches:
            return self._inline(jax.make_jaxpr(smooth.plain)(*_examples(eqn)), inputs, steps)
        if (name in compat.CALLS and not smooth) or function in _SAFE_TO_INLINE:
            return self._inline(compat.called_jaxpr(params), inputs, steps)
        outputs = tuple(self._slot(var.aval) for var in eqn.outvars)
        self.is_widened |= any(var.aval.dtype in _HALF_PRECISION for var in eqn.outvars)
        bodies: tuple[Block, ...] = ()
        if smooth and is_replaced:
            name, params, bind = "smooth_function", {"name": called}, _as_list(smooth.plain)
        elif smooth:
            name = "smooth_function"
            params, bodies, bind = self._opaque(eqn, list(core.jaxprs_in_params(params)))
        elif function in _NAMED_FUNCTIONS and not _is_plain_call(eqn):
            name = f"mapped_{function}"
            params, bodies, bind = self._opaque(eqn, list(core.jaxprs_in_params(params)))
        elif function in _NAMED_FUNCTIONS:
            name, params, bind = function, {}, _as_list(_NAMED_FUNCTIONS[function])
        elif name == "cond":
            bodies = tuple(self.block(branch, inputs[1:]) for branch in params["branches"])
            params, bind = {}, compat.binder(eqn.primitive, params)
        elif name == "scan":
            consts, carry = compat.scan_counts(params)
            bodies, bind = (
                (self.block(params["jaxpr"], inputs[:consts]),),
                compat.binder(eqn.primitive, params),
            )
            params = {key: params[key] for key in ("length", "reverse")}
            params |= {"num_consts": consts, "num_carry": carry}
        elif nested := list(core.jaxprs_in_params(params)):
            params, bodies, bind = self._opaque(eqn, nested)
            name = "failing_custom_jvp" if params.get("rule_fails") else name
        elif name == "pow" and not self.slots[outputs[0]].is_complex:
            params, bind = {}, _as_list(library.power)
        else:
            params = {key: _widen_dtype(value) for key, value in params.items()}
            bind = compat.binder(eqn.primitive, params)
            if name == "gather" and _has_fill(params["fill_value"], self.slots[outputs[0]]):
                name = "gather_or_fill"  # not linear: the constant is in the value, but in no partial
        steps.append(Step(name, inputs, outputs, _fingerprint(sorted(params.items())), bodies, params, bind))
        return outputs

    def _opaque(self, eqn: Any, nested: list[Any]) -> tuple[Mapping[str, Any], tuple[Block, ...], Any]:
        """A step that runs its nested jaxprs as they are; its blocks serve analysis and comparison."""
        original = compat.binder(eqn.primitive, eqn.params)
        dtypes = [var.aval.dtype for var in eqn.invars]

        def bind(*operands: Any) -> list[Any]:
            results = original(*map(_cast, operands, dtypes))
            return [_cast(result, _widen_dtype(result.dtype)) for result in results]

        params = dict(eqn.params)
        nested = [value for value in params.values() if compat.is_jaxpr(value)] or nested
        if eqn.primitive.name == "while":
            nested = [params["cond_jaxpr"], params["body_jaxpr"]]
        outside, known = self.inside_rule, len(self.weights)
        if eqn.primitive.name == "custom_jvp_call":
            params = {"source": compat.rule_source(eqn.params)}
            # A rule usually calls its own function, so only the outermost one is traced.
            try:
                nested += [] if outside else [_trace_rule(original, eqn)]
            except Exception:  # A rule is the user's code, and may refuse derivatives in any way.
                params["rule_fails"] = True
            self.inside_rule = True
        bodies = tuple(self.block(jaxpr) for jaxpr in nested)
        self.inside_rule = outside
        # `bind` has these arrays built in, so other values must give another graph.
        built_in = list(self.weights)[known:]
        params["built_in"] = _fingerprint([self.weights[slot] for slot in built_in])
        self.weights |= dict.fromkeys(built_in)
        return params, bodies, bind


def _needed_steps(steps: Sequence[Step], outputs: Sequence[int]) -> tuple[Step, ...]:
    """The steps that the outputs depend on."""
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def _examples(eqn: Any) -> list[Any]:
    return [var.aval for var in eqn.invars]


def _is_call_of(function: library.SmoothFunction, eqn: Any) -> bool:
    """Whether the call is the function itself. Mapped or differentiated, it keeps its name."""
    if any(side > function.largest_side for side in eqn.invars[0].aval.shape[-1:]):
        return False
    try:
        direct = jax.make_jaxpr(function.public)(*_examples(eqn)).eqns[-1]
    except (TypeError, ValueError):  # These are not the function's own operands.
        return False
    return str(compat.called_jaxpr(direct.params)) == str(compat.called_jaxpr(eqn.params))


def _is_plain_call(eqn: Any) -> bool:
    """Whether the operands line up elementwise. Under vmap a call keeps its name when they do not."""

    def transposes(jaxpr: Any) -> bool:
        return any(
            each.primitive.name == "transpose" or any(map(transposes, core.jaxprs_in_params(each.params)))
            for each in compat.open_jaxpr(jaxpr)[0].eqns
        )

    rank = eqn.outvars[0].aval.ndim
    return all(var.aval.ndim in (0, rank) for var in eqn.invars) and not transposes(
        compat.called_jaxpr(eqn.params)
    )


def _has_fill(value: Any, result: Slot) -> bool:
    # The default, NaN, marks an index that is not meant to occur.
    return result.is_float and value is not None and not np.isnan(value)


def _as_list(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *operands: [function(*operands)]


def _trace_rule(bind: Callable[..., list[Any]], eqn: Any) -> Any:
    """The jaxpr of a custom rule's tangents, as a function of the call's operands."""
    operands = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
    first = eqn.params["num_consts"]
    moving = [i for i, x in enumerate(operands) if i >= first and jnp.issubdtype(x.dtype, jnp.inexact)]

    def tangents(*operands: Any) -> list[Any]:
        def call(*moved: Any) -> list[Any]:
            results = bind(*replace_at(operands, moving, moved))
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        primals = [operands[i] for i in moving]
        return jax.jvp(call, primals, [jnp.ones_like(x) for x in primals])[1]

    return jax.make_jaxpr(tangents)(*operands)
