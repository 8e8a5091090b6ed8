"""Everything that depends on the JAX version or on the names of JAX's own functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

# Primitives that only run the jaxpr that they hold.
CALLS = frozenset({"jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint"})
_JAX_DIRECTORY = os.path.dirname(jax.__file__) + os.sep


def is_jaxpr(value: Any) -> bool:
    """Whether a primitive's parameter is a nested program."""
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def called_jaxpr(params: Mapping[str, Any]) -> Any:
    """The program that a call runs, whatever its parameter is named."""
    return next(filter(is_jaxpr, params.values()))


def open_jaxpr(jaxpr: Any) -> tuple[Any, list[Any]]:
    """A jaxpr and its constants. Before JAX 0.11 these came as two classes."""
    return (jaxpr.jaxpr, list(jaxpr.consts)) if hasattr(jaxpr, "consts") else (jaxpr, [])


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def binder(primitive: Any, params: Mapping[str, Any]) -> Callable[..., list[Any]]:
    """A function that applies the primitive and returns a list of results."""

    if primitive.name == "broadcast_in_dim" and not _is_sorted(params["broadcast_dimensions"]):
        # JAX evaluates such a broadcast as a transpose, but its derivative rules do not know that.
        targets = params["broadcast_dimensions"]
        in_order = binder(primitive, {**params, "broadcast_dimensions": tuple(sorted(targets))})
        return lambda x: in_order(jax.lax.transpose(x, np.argsort(targets).tolist()))

    def bind(*operands: Any) -> list[Any]:
        results = primitive.bind(*operands, **primitive.get_bind_params(dict(params)))
        return list(results) if primitive.multiple_results else [results]

    return bind


def _is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def rule_source(params: Mapping[str, Any]) -> str:
    """Where the function behind a call is defined, as "name at file:line"."""
    return open_jaxpr(called_jaxpr(params))[0].debug_info.func_src_info


def library_function(params: Mapping[str, Any]) -> str | None:
    """The name of a called function if it is JAX's own; a user's namesake gives None."""
    name, _, location = rule_source(params).partition(" at ")
    return name if location.startswith(_JAX_DIRECTORY) else None
