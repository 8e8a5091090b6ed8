"""The arguments that the classical bounds share.

Values that can be read are checked, and computed on in float64 with NumPy. Traced values cannot raise,
so one that is out of range becomes NaN.
"""

from collections.abc import Callable
from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_real_array, require
from hkjax._types import Array, ArrayLike, Numeric, PyTree
from hkjax.bounds._result import Estimate

IID = "an iid sample"
_Value = TypeVar("_Value", bound=Numeric)

# An argument that may have been sampled, in which case the bound is not rigorous.
Quantity: TypeAlias = ArrayLike | Estimate
# A checked argument: a float64 scalar or array where it can be read, and JAX's where it is traced.
Checked: TypeAlias = Array | np.floating
# B for a loss in [0, B], or (low, high). None is refused where the theorem needs a range.
LossRange: TypeAlias = ArrayLike | None
# `losses(model, data)` gives one loss for each example.
Losses: TypeAlias = Callable[[PyTree, PyTree], ArrayLike]


def checked(name: str, value: Quantity, is_valid: Callable[[Array], Array], requirement: str) -> Checked:
    """A number or array for which `is_valid` holds."""
    array = as_real_array(name, value.value if isinstance(value, Estimate) else value)
    array = array.astype(np.float64) if is_concrete(array) else array
    valid = is_valid(array) & array_library(array).isfinite(array)

    def refusal() -> str:
        first_invalid = np.broadcast_to(array, valid.shape)[~valid][0]
        return f"{name} must be {requirement}, got {first_invalid:g}."

    return require(array, valid, refusal)[()]  # a scalar, if the array has no axes


def unless_refused(value: _Value, *arguments: PyTree) -> _Value:
    """The value, or NaN if a traced argument that it may not depend on is NaN or infinite anywhere."""
    traced = [leaf for leaf in jax.tree.leaves(arguments) if not is_concrete(leaf)]
    if not traced:
        return value
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in traced]).all()
    return cast(_Value, require(jnp.asarray(value), is_finite, lambda: "An argument is NaN or infinite."))


def at_least(name: str, value: Quantity, minimum: float = 0) -> Checked:
    """A number or array of at least `minimum`."""
    return checked(name, value, lambda x: x >= minimum, f"at least {minimum}")


def positive(name: str, value: Quantity) -> Checked:
    """A number or array above zero."""
    return checked(name, value, lambda x: x > 0, "positive")


def as_delta(delta: ArrayLike) -> Checked:
    """The probability with which a bound may fail."""
    return checked("delta", delta, lambda x: (x > 0) & (x < 1), "strictly between 0 and 1 (0.05 for 95%)")


def as_loss_range(loss_range: LossRange) -> tuple[Numeric, Checked]:
    """The lowest loss and the width of the range, from a width B (for [0, B]) or a (low, high) pair."""
    if loss_range is None:
        raise ValueError(
            "loss_range is missing, and the bound is false for an unbounded loss. "
            "Pass B for a loss in [0, B] (1.0 for the 0-1 loss), or (low, high). Clip an unbounded loss."
        )
    ends = as_real_array("loss_range", loss_range)
    if ends.shape not in ((), (2,)):
        raise ValueError(f"loss_range has shape {ends.shape}. Pass a width or a (low, high) pair.")
    low, high = (0.0, ends) if ends.ndim == 0 else ends
    return low, checked("loss_range", high - low, lambda x: x > 0, "of positive width")


def bounded_loss(loss_range: LossRange) -> tuple[Checked, tuple[str, ...]]:
    """The width of the loss's range, and the assumptions that come with it."""
    _, width = as_loss_range(loss_range)
    return width, (IID, "a loss within loss_range")


def is_exact(*values: object) -> bool:
    """Whether none of the values is an estimate."""
    return not any(isinstance(value, Estimate) for value in values)


def log(x: Numeric) -> Checked:
    """The logarithm, in float64 where the argument can be read."""
    return np.log(x) if is_concrete(x) else jnp.log(x)


def deviation(n: Numeric, log_inverse_delta: Numeric) -> Numeric:
    """How far above its expectation a mean of n values in [0, 1] can lie: sqrt(ln(1/δ) / (2n))."""
    return (log_inverse_delta / (2 * n)) ** 0.5


def count_examples(name: str, data: PyTree) -> int:
    """The shared length of the first axes of an array or a pytree of arrays."""
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(data)}
    has_scalar_or_empty_leaf = () in lengths or (0,) in lengths
    if len(lengths) != 1 or has_scalar_or_empty_leaf:
        raise ValueError(
            f"{name} must be an array, or a tuple or dict of arrays, with the same examples along axis 0; "
            f"got first axes {sorted(lengths)}."
        )
    return lengths.pop()[0]


def as_data(name: str, data: PyTree) -> PyTree:
    """Examples as a pytree of finite arrays, with their dtypes kept. A list of numbers is one array."""

    def is_table(node: object) -> bool:
        return isinstance(node, list) and not any(hasattr(leaf, "shape") for leaf in jax.tree.leaves(node))

    def convert(leaf: ArrayLike) -> Array:
        as_real_array(name, leaf)  # only to check it: the result would turn integer labels into floats
        return np.asarray(leaf) if is_concrete(leaf) else jnp.asarray(leaf)

    return jax.tree.map(convert, data, is_leaf=is_table)


def per_example(name: str, values: ArrayLike, n: int) -> Array:
    """What a caller's function returned, as one number for each of n examples."""
    if np.shape(values) not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must return one value for each of {n} examples, got shape {np.shape(values)}."
        )
    return as_real_array(f"What {name} returns", values).reshape(n)
