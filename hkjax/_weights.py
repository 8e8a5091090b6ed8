"""`order_weights` and `input_weights`, which take the same forms in every call.

Each is one number for all, one number for each in turn, or a mapping to each one's number.
"""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from hkjax._arrays import array_library
from hkjax._box import like_one_input
from hkjax._checks import as_weights
from hkjax._data.columns import Names
from hkjax._types import Array, Shape, Weights


def as_input_weights(weights: Weights, shape: Shape, columns: Names = ()) -> Array:
    """A vector with a weight for each coordinate of an input of this shape, whose columns may have names."""
    if isinstance(weights, Mapping):
        is_by_name = bool(columns) and any(name in weights for name in columns)
        keys = columns if is_by_name else range(math.prod(shape))
        return _look_up("input_weights", weights, keys, "input")
    return as_weights("input_weights", like_one_input("input_weights", weights, shape, columns)).reshape(-1)


def as_order_weights(weights: Weights, orders: tuple[int, ...]) -> Array:
    """An array indexed by order, from 0 to the highest of the ascending `orders`."""
    if isinstance(weights, Mapping):
        own = _look_up("order_weights", weights, orders, "order")
    else:
        own = as_weights("order_weights", weights)
        own = own if own.ndim else array_library(own).broadcast_to(own, (len(orders),))
    if own.shape != (len(orders),):
        raise ValueError(
            f"order_weights has shape {own.shape}, but the orders are {orders}. Give one number for each, "
            "or a mapping such as {1: 1.0, 2: 0.5}."
        )
    # Orders that are left out get a neighbour's weight, which is never used.
    return own[np.searchsorted(orders, np.arange(orders[-1] + 1))]


def _look_up(name: str, weights: Mapping, keys: Sequence[Hashable], noun: str) -> Array:
    if missing := [key for key in keys if key not in weights]:
        raise ValueError(f"{name} has no weight for {noun} {missing[0]!r}. Give one for each {noun} in use.")
    found = as_weights(name, [weights[key] for key in keys])
    if found.ndim != 1:
        raise ValueError(f"{name} holds arrays. Give one number for each {noun}.")
    return found
