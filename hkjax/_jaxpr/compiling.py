"""`jax.jit` for functions of a `Program`, which keeps compiled code for the latest graphs alone."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program

P = ParamSpec("P")
R = TypeVar("R")
GRAPHS_KEPT = 16  # for each function


def jit_by_graph(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """`jax.jit(function, **options)`, whose own cache would grow with each new graph among the arguments."""

    @functools.lru_cache(maxsize=GRAPHS_KEPT)
    def compiled_for(graphs: tuple[Graph, ...]) -> Callable[P, R]:
        # JAX frees what it has cached for a function when that dies, so each entry has its own.
        @functools.wraps(function)
        def copy(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(*args, **kwargs)

        return jax.jit(copy, **options)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves = jax.tree.leaves((args, kwargs), is_leaf=lambda x: isinstance(x, Program))
        return compiled_for(tuple(x.graph for x in leaves if isinstance(x, Program)))(*args, **kwargs)

    return call
