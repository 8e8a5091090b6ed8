"""Everything that depends on the JAX version or on the names of JAX's own functions."""

import functools
import inspect
import os
from collections.abc import Sequence
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend import core
from jax.scipy import special

from hkjax._jaxpr.graph import Bind, Params
from hkjax._types import Array

AnyJaxpr: TypeAlias = core.Jaxpr | core.ClosedJaxpr
Atom: TypeAlias = core.Var | core.Literal

# Primitives that only run the jaxpr that they hold.
CALLS = frozenset({"jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint"})
_JAX_DIRECTORY = os.path.dirname(jax.__file__) + os.sep
_LIBRARIES = (_JAX_DIRECTORY, os.path.dirname(optax.__file__) + os.sep)


def is_jaxpr(value: object) -> bool:
    """Whether a primitive's parameter is a nested program."""
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def called_jaxpr(params: Params) -> AnyJaxpr:
    """The program that a call runs, whatever its parameter is named."""
    return next(filter(is_jaxpr, params.values()))


def nested_jaxprs(params: Params) -> list[AnyJaxpr]:
    """The programs among a primitive's parameters, with their constants, which `jaxprs_in_params` drops."""
    values = (each for value in params.values() for each in (value if isinstance(value, tuple) else [value]))
    return list(filter(is_jaxpr, values))


def open_jaxpr(jaxpr: AnyJaxpr) -> tuple[core.Jaxpr, list[Array | None]]:
    """A jaxpr and its constants, with None for those that it is given when it runs, as in Lineax's solvers.

    Before JAX 0.11 a jaxpr with constants and one without came as two classes.
    """
    opened, consts = (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else (jaxpr, [])
    return opened, list(consts) or [None] * len(opened.constvars)


def type_of(atom: Atom) -> jax.core.ShapedArray:
    """The shape and dtype of a jaxpr's value."""
    return cast(jax.core.ShapedArray, atom.aval)


def scan_counts(params: Params) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def binder(primitive: core.Primitive, params: Params) -> Bind:
    """A function that applies the primitive and returns a list of results."""

    if primitive.name == "broadcast_in_dim" and not _is_sorted(params["broadcast_dimensions"]):
        # JAX evaluates such a broadcast as a transpose, but its derivative rules do not know that.
        targets = params["broadcast_dimensions"]
        in_order = binder(primitive, {**params, "broadcast_dimensions": tuple(sorted(targets))})
        return lambda x: in_order(jax.lax.transpose(x, np.argsort(targets).tolist()))

    def bind(*operands: Array) -> list[jax.Array]:
        results = primitive.bind(*operands, **primitive.get_bind_params(dict(params)))
        return list(results) if primitive.multiple_results else [results]

    return bind


def _is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def rule_source(params: Params) -> str:
    """Where the function behind a call is defined, as "name at file:line"."""
    return open_jaxpr(called_jaxpr(params))[0].debug_info.func_src_info


def library_function(params: Params) -> str | None:
    """The name of a called function if it is JAX's own; a user's namesake gives None."""
    name, _, location = rule_source(params).partition(" at ")
    return name if location.startswith(_JAX_DIRECTORY) else None


def written_as(eqn: core.JaxprEqn) -> str | None:
    """The public function of JAX or Optax that the user's code called to make this equation, if any."""
    name = None
    if eqn.primitive.name in ("jit", "custom_jvp_call"):
        name = library_function(eqn.params)
        name = name if name in _public_functions().values() else None
    # The frames run outwards, up to the user's own.
    for frame in getattr(eqn.source_info.traceback, "frames", ()):
        if not frame.file_name.startswith(_LIBRARIES):
            break
        name = _public_functions().get((frame.file_name, frame.function_name), name)
    return name


@functools.cache
def _public_functions() -> dict[tuple[str, str], str]:
    """Their names, by the file and the name of their code."""
    modules = (jnp, jnp.linalg, jax.nn, special, optax.losses)
    functions = [
        inspect.unwrap(each) for module in modules for each in vars(module).values() if callable(each)
    ]
    codes = [each.__code__ for each in functions if inspect.isfunction(each)]
    return {(code.co_filename, code.co_name): code.co_name for code in codes if code.co_name.isidentifier()}
