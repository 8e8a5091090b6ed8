"""Argument validation. Every error names the argument, the cause and the fix."""

import math
import operator
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_concrete(*values: Any) -> bool:
    """Whether the values can be read now, rather than being traced by a transformation."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_key(key: Any) -> jax.Array:
    """One typed key from a typed key, an old-style `PRNGKey`, or None (a fixed default)."""
    if key is None:
        return jax.random.key(0)
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if key.shape != ():
            raise ValueError(f"key holds {key.shape} keys. Pass one, or map over them with jax.vmap.")
        return key
    if dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    raise TypeError(f"key is not a JAX random key: got {key!r}. Pass jax.random.key(seed).")


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """A Python integer of at least `minimum`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        count = operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} must be an integer known before tracing, got {value!r}. Pass a Python int."
        ) from None
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {count}.")
    return count


def as_positive(name: str, value: Any) -> float:
    """A finite Python float above zero."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number known before tracing, got {value!r}. Pass a Python float."
        ) from None
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {number}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the named options."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def as_real_array(name: str, value: Any) -> Any:
    """A non-empty array of float32 or better, checked to be finite where it can be read.

    Concrete input becomes a NumPy array, so float64 survives whatever JAX's x64 setting.
    Traced input stays traced.
    """
    array: Any
    if is_concrete(value):
        array = _to_numpy(name, value)
    else:
        array = jnp.asarray(value)
        if jnp.iscomplexobj(array):
            raise TypeError(f"{name} is complex. Pass its real and imaginary parts as real numbers.")
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(np.float32 if jnp.issubdtype(array.dtype, jnp.floating) else float)
    if array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}). Pass at least one value.")
    return array


def _to_numpy(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        if np.iscomplexobj(array) or array.dtype.kind in "USMm" or value is None:
            raise TypeError(f"got {array.dtype} values")
        is_narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
        array = array.astype(np.float32 if is_narrow else np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} is not a rectangular array of real numbers ({error}). Encode or drop what is not."
        ) from None
    if not np.isfinite(array).all():
        first = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(f"{name} has NaN or infinite values, first at index {first}. Drop or fill them.")
    return array
