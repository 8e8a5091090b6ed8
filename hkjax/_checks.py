"""Argument validation. Every error names the argument, the cause and the fix."""

import math
import operator
from collections.abc import Callable, Collection
from typing import SupportsFloat, SupportsIndex, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._columns import as_numbers, read_columns, rounding_of_integers
from hkjax._types import Array, ArrayLike, Flag, KeyLike, Shape

_GENERATORS: dict[Shape, str] = {(2,): "threefry2x32", (4,): "rbg"}  # by the shape of an old-style key


def check_concrete(name: str, *values: object) -> None:
    """Refuse traced values where the numbers themselves are needed."""
    if not is_concrete(values):
        raise TypeError(f"{name} is traced, but its values are needed. Call this outside jit, grad and vmap.")


def require(value: Array, is_valid: Flag, refusal: Callable[[], str]) -> Array:
    """The value, if `is_valid` holds throughout. Traced code cannot raise, so there it is NaN where not.

    `refusal` gives the error's message. The caller must let the NaN reach its result: a comparison, a
    clip or a look-up would lose it, so after those require the result instead of the argument.
    """
    if not is_concrete(is_valid):
        # A factor, unlike a selection, carries the NaN into gradients too.
        return value * jnp.where(is_valid, 1.0, jnp.nan)
    if not np.all(is_valid):
        raise ValueError(refusal())
    return value


def require_finite(name: str, value: Array, given: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The value, if the argument that `name` gave is finite all along the axis."""
    is_finite = array_library(given).isfinite(given).all(axis=axis)
    return require(value, is_finite, lambda: f"{name} has NaN or infinite values. Drop or fill them.")


def as_key(key: KeyLike) -> jax.Array:
    """One typed key from a typed key, an old-style `PRNGKey`, or None (a fixed default)."""
    if key is None:
        return jax.random.key(0)
    # An nnx.Rngs answers to any attribute, `dtype` included, so the type is checked first.
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.shape != ():
            raise ValueError(f"key holds {key.shape} keys. Pass one, or map over them with jax.vmap.")
        return key
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32:
        # Such a key does not name its generator, which is the default one if that fits.
        is_default = key.shape == jax.eval_shape(lambda: jax.random.PRNGKey(0)).shape
        if is_default or key.shape in _GENERATORS:
            impl = None if is_default else _GENERATORS[key.shape]
            return jax.random.wrap_key_data(jnp.asarray(key), impl=impl)
    shown = repr(key) if isinstance(key, int | float | str) else f"a {type(key).__name__}"
    raise TypeError(f"key is not a JAX random key: got {shown}. Pass jax.random.key(seed), or rngs().")


def as_count(name: str, value: object, minimum: int = 1) -> int:
    """A Python integer of at least `minimum`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        count = operator.index(cast(SupportsIndex, value))
    except TypeError:
        raise TypeError(
            f"{name} must be an integer known before tracing, got {value!r}. Pass a Python int."
        ) from None
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {count}.")
    return count


def as_positive(name: str, value: object) -> float:
    """A finite Python float above zero."""
    try:
        number = float(cast(SupportsFloat, value))
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number known before tracing, got {value!r}. Pass a Python float."
        ) from None
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {number}.")
    return number


def as_non_negative(name: str, value: object) -> float:
    """A finite Python float of at least zero."""
    is_zero = is_concrete(value) and np.ndim(cast(ArrayLike, value)) == 0 and value == 0
    return 0.0 if is_zero else as_positive(name, value)


def as_probability(name: str, value: object, usual: float) -> float:
    """A Python float strictly between 0 and 1. `usual` is the value that means 95% confidence."""
    number = as_positive(name, value)
    if number >= 1:
        raise ValueError(f"{name} must lie in (0, 1), got {number}. For 95% confidence pass {usual}.")
    return number


def as_constant(name: str, value: ArrayLike) -> Array:
    """One number of at least zero, which may be traced."""
    constant = as_real_array(name, value)
    is_valid = not constant.ndim and (constant >= 0) & (constant < math.inf)
    return require(constant, is_valid, lambda: f"{name} must be one number of at least 0, got {constant}.")


def as_weights(name: str, value: ArrayLike) -> Array:
    """An array without negative entries, which may be traced."""
    weights = as_real_array(name, value)
    return require(
        weights,
        ((weights >= 0) & (weights < math.inf)).all(),
        lambda: f"{name} has a negative entry, which would cancel other terms. Use weights ≥ 0.",
    )


def as_row_weights(value: ArrayLike, count: int) -> np.ndarray:
    """The argument `sample_weight`, for so many rows."""
    check_concrete("sample_weight", value)
    weights = np.asarray(as_real_array("sample_weight", value), np.float64)
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Pass one weight for each of the {count:,} rows."
        )
    if (weights < 0).any():
        raise ValueError("sample_weight has a negative entry. Use weights ≥ 0.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some rows a positive weight.")
    return weights


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the named options."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def as_real_array(name: str, value: ArrayLike) -> Array:
    """A non-empty array of float32 or better, checked to be finite where it can be read.

    Concrete input becomes a NumPy array, so float64 survives whatever JAX's x64 setting.
    A table's declared categories become codes. Traced input stays traced.
    """
    array: Array
    if is_concrete(value):
        array = as_numbers(name, value)
        array = array.astype(np.float32 if array.dtype == np.float32 else np.float64)
    else:
        array = jnp.asarray(value)
        if jnp.iscomplexobj(array):
            raise TypeError(f"{name} is complex. Pass its real and imaginary parts as real numbers.")
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(np.float32 if jnp.issubdtype(array.dtype, jnp.floating) else float)
    if array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}). Pass at least one value.")
    return array


def as_examples(name: str, value: ArrayLike, *, concrete: bool = False) -> Array:
    """A real array with examples along its first axis."""
    if concrete:
        check_concrete(name, value)
    examples = as_real_array(name, value)
    if examples.ndim == 0:
        raise ValueError(f"{name} is a single number. Pass examples along the first axis.")
    return examples if is_concrete(examples) else require_finite(name, examples, examples, axis=())


def as_labels(name: str, value: ArrayLike, count: int, *, inputs: str = "x", concrete: bool = False) -> Array:
    """A label for each of the `count` examples of the argument called `inputs`."""
    for column in read_columns(name, value) if is_concrete(value) else ():
        if not column.is_numeric:
            raise TypeError(
                f"{column.where} holds text or categories, where numbers are needed. Encode them, or "
                "choose a loss for classes."
            )
        if rounding := rounding_of_integers(column):
            raise ValueError(
                f"{column.where} has integers that float64 would round by up to {rounding}. Subtract a "
                "typical value from them and from the predictions, or pass floats."
            )
    labels = as_examples(name, value, concrete=concrete)
    if len(labels) != count:
        raise ValueError(
            f"{name} has {len(labels)} examples but {inputs} has {count}. Pass one label for each."
        )
    return labels


def replicated(array: Array) -> Array:
    """The array whole on every device, if its type says that it is sharded, so that any row can be read."""
    if is_concrete(array) or not any((sharding := jax.typeof(array).sharding).spec):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=jax.P()))


def flat_examples(examples: Array) -> np.ndarray:
    """Concrete examples as a float64 matrix, one a row."""
    return np.asarray(examples, np.float64).reshape(len(examples), -1)


def is_too_fine(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether rounding to that precision would move the values by a noticeable share of their range."""
    return bool(np.abs(values - values.astype(dtype)).max() > np.ptp(values.astype(float)) / 1024 > 0)
