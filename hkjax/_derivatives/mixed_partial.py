"""The public mixed partial of a function."""

import math
from collections.abc import Callable, Set

import jax
import jax.numpy as jnp

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_real_array
from hkjax._derivatives.kinks import check_forward_mode
from hkjax._derivatives.partials import MAX_ORDER, leading, partials
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import trace
from hkjax._types import Array, ArrayLike, Function

Indices = ArrayLike | Set[int]


def differentiate(f: Function, subset: Indices) -> Callable[..., jax.Array]:
    """`hkjax.mixed_partial` for a plain function."""
    indices = as_indices(subset)

    def derivative(x: ArrayLike, *args: object, **kwargs: object) -> jax.Array:
        point = jnp.asarray(as_real_array("x", x))
        check_in_range(indices, point.size)
        program = trace(lambda x: f(x, *args, **kwargs), point, origin="x")
        check_forward_mode(program.graph, "differentiate it with jax.grad")
        return _at_point(program, point, indices) if indices.size else program(point)

    return derivative


def as_indices(subset: Indices) -> Array:
    """Coordinates as a vector of integers, which may be traced."""
    xp = array_library(subset)
    indices = xp.atleast_1d(xp.asarray(sorted(subset) if isinstance(subset, Set) else subset))
    if indices.ndim != 1 or (indices.size and not jnp.issubdtype(indices.dtype, jnp.integer)):
        raise TypeError(f"subset must be a sequence of integer coordinates, such as (0, 2); got {subset!r}.")
    if indices.size > MAX_ORDER:
        raise ValueError(
            f"subset has {indices.size} coordinates, above the limit of {MAX_ORDER}: each one "
            "triples the work. Choose fewer."
        )
    return indices


def check_in_range(indices: Array, dim: int) -> None:
    """Refuse coordinates that the input does not have."""
    if is_concrete(indices) and ((indices < -dim) | (indices >= dim)).any():
        raise ValueError(
            f"subset {tuple(indices.tolist())} is out of range for an input of {dim} coordinates. "
            f"Use indices from 0 to {dim - 1} into the flattened input."
        )


@jit_by_graph
def _at_point(program: Program, x: jax.Array, indices: Array) -> jax.Array:
    dim = math.prod(x.shape)
    directions = jax.nn.one_hot(indices % dim, dim, dtype=x.dtype)[:, None]
    # Inside shard_map, the zeros make them vary over the same devices as the point.
    directions += jnp.zeros_like(x).reshape(1, 1, dim)
    result = partials(program, x.reshape(1, dim), list(directions), leading((len(indices),)))[0]
    result = result.reshape(program.graph.output.shape)
    return jnp.where(((indices < -dim) | (indices >= dim)).any(), jnp.nan, result)
