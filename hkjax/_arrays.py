"""Steps that NumPy takes on values that can be read, and JAX on traced ones.

Code that is written with these and `array_library` needs no compiling when it is called outside jit.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._types import Array, Flag

T = TypeVar("T")
ArrayT = TypeVar("ArrayT", bound=Array)


def is_concrete(*values: object) -> bool:
    """Whether the values can be read now, rather than being traced by a transformation."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def array_library(*values: object) -> ModuleType:
    """NumPy for values that can be read, so that float64 survives, and `jax.numpy` for traced ones."""
    return np if is_concrete(values) else jnp


def on_host(tree: T) -> T:
    """The arrays as NumPy's, unless one of them is traced."""
    return jax.device_get(tree) if is_concrete(tree) else tree


def stop_gradient(tree: T) -> T:
    return tree if is_concrete(tree) else lax.stop_gradient(tree)


def take_rows(array: ArrayT, rows: Array) -> ArrayT:
    """`array[rows]` for rows that are known to be in range."""
    if isinstance(array, np.ndarray) and isinstance(rows, np.ndarray):
        return cast(ArrayT, array[rows])
    return cast(
        ArrayT, jnp.asarray(array).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def segment_sum(values: Array, segments: Array, count: int) -> Array:
    """The sum of the values in each segment. Those of segments outside 0 to count - 1 are dropped."""
    if not is_concrete(values, segments):
        return jax.ops.segment_sum(values, segments, count)
    return np.bincount(segments + 1, values, count + 1)[1 : count + 1].astype(values.dtype)


def while_loop(goes_on: Callable[[T], Flag], advance: Callable[[T], T], state: T, is_traced: bool) -> T:
    if is_traced:
        return lax.while_loop(goes_on, advance, state)
    while goes_on(state):
        state = advance(state)
    return state


def fori_loop(count: Array | int, advance: Callable[[Array | int, T], T], state: T, is_traced: bool) -> T:
    """A traced loop has a gradient if `count` is a Python integer."""
    if is_traced and not (isinstance(count, int) and count == 1):
        return lax.fori_loop(np.int32(0), count, advance, state)
    for number in range(count):
        # Waiting keeps one iteration's arrays in memory at a time, and lets Ctrl-C through.
        state = advance(number, state if is_traced else jax.block_until_ready(state))
    return state
