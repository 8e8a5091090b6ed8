"""The public mixed partial of a function."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import as_real_array, is_concrete
from hkjax._derivatives import partials as engine
from hkjax._derivatives.kinks import check_forward_mode, find_kinks
from hkjax._jaxpr.program import Program
from hkjax._jaxpr.tracing import trace


def differentiate(f: Callable[..., Any], subset: Any) -> Callable[..., jax.Array]:
    """`hkjax.mixed_partial` for a plain function."""
    indices = as_indices(subset)

    def derivative(x: Any, *args: Any, **kwargs: Any) -> jax.Array:
        x = jnp.asarray(as_real_array("x", x))
        check_in_range(indices, x.size)
        program = trace(lambda x: f(x, *args, **kwargs), x, origin="x")
        check_forward_mode(find_kinks(program.graph), "differentiate it with jax.grad")
        return _at_point(program, x, indices) if indices.size else program(x)

    return derivative


def as_indices(subset: Any) -> Any:
    """Coordinates as a vector of integers, which may be traced."""
    indices: Any
    if is_concrete(subset):
        indices = np.atleast_1d(sorted(subset) if isinstance(subset, set | frozenset) else subset)
    else:
        indices = jnp.atleast_1d(jnp.asarray(subset))
    if indices.ndim != 1 or (indices.size and not jnp.issubdtype(indices.dtype, jnp.integer)):
        raise TypeError(f"subset must be a sequence of integer coordinates, such as (0, 2); got {subset!r}.")
    if indices.size > engine.MAX_ORDER:
        raise ValueError(
            f"subset has {indices.size} coordinates, above the limit of {engine.MAX_ORDER}: each one "
            "triples the work. Choose fewer."
        )
    return indices


def check_in_range(indices: Any, dim: int) -> None:
    """Refuse coordinates that the input does not have."""
    if is_concrete(indices) and ((indices < -dim) | (indices >= dim)).any():
        raise ValueError(
            f"subset {tuple(indices.tolist())} is out of range for an input of {dim} coordinates. "
            f"Use indices from 0 to {dim - 1} into the flattened input."
        )


@jax.jit
def _at_point(program: Program, x: jax.Array, indices: jax.Array) -> jax.Array:
    dim = math.prod(x.shape)
    directions = jax.nn.one_hot(indices % dim, dim, dtype=x.dtype).reshape(-1, 1, *x.shape)
    result = engine.partials(program, x[None], directions, (len(indices),))[0, 0]
    return jnp.where(((indices < -dim) | (indices >= dim)).any(), jnp.nan, result)
