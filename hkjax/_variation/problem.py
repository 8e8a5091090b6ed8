"""A traced function on a box with its anchor: the arrays that every estimator works from."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import Box, as_anchor, like_one_input, working_dtype
from hkjax._checks import as_weights, is_concrete
from hkjax._derivatives.graph import Program


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Faces:
    """The box and the anchor as vectors. Derivatives are taken in unit-cube coordinates."""

    lower: Any
    upper: Any
    anchor: Any

    @property
    def dim(self) -> int:
        return len(self.lower)

    @property
    def dtype(self) -> np.dtype:
        return self.lower.dtype

    def spacing(self) -> jax.Array:
        """About the distance between floating-point numbers on each side, as a share of its width."""
        width, size = self.upper - self.lower, jnp.maximum(jnp.abs(self.lower), jnp.abs(self.upper))
        return float(jnp.finfo(self.dtype).eps) * size / jnp.where(width > 0, width, jnp.inf)

    def place(self, unit: Any) -> jax.Array:
        """The points at these unit-cube coordinates; 0 and 1 land exactly on the sides."""
        return jnp.clip(self.lower * (1 - unit) + self.upper * unit, self.lower, self.upper)

    def on_face(self, subsets: jax.Array, unit: jax.Array, background: Any) -> jax.Array:
        """Points whose coordinates `subsets` are at `unit`, and whose others are at `background`."""
        coordinates = np.arange(self.dim, dtype=np.int32)
        spread: Any = -1  # outside the unit interval: not in the subset
        for j in range(unit.shape[-1]):
            spread = jnp.where(subsets[..., j, None] == coordinates, unit[..., j, None], spread)
        return jnp.where(spread < 0, background, self.place(spread))

    def directions(self, subsets: Any) -> jax.Array:
        """The box's edges along the coordinates (point, order), shaped (order, point, dim)."""
        return jnp.where(
            subsets.T[..., None] == np.arange(self.dim, dtype=np.int32), self.upper - self.lower, 0
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """`order_weights` is indexed by order. Either kind of weight may be None."""

    program: Program
    faces: Faces
    key: jax.Array
    order_weights: Any = None
    input_weights: Any = None

    @property
    def sum_dtype(self) -> np.dtype:
        """The precision in which samples are added up."""
        return jnp.promote_types(self.program.graph.output.dtype, self.faces.dtype)

    def as_inputs(self, vectors: jax.Array) -> jax.Array:
        return vectors.reshape(*vectors.shape[:-1], *self.program.graph.input.shape)

    def values(self, points: jax.Array) -> jax.Array:
        """f at points shaped (point, dim), shaped (point, output)."""
        return jax.vmap(self.program)(self.as_inputs(points)).reshape(len(points), -1)

    def weigh(self, terms: jax.Array, subsets: Any) -> jax.Array:
        """Multiply each term by the weight of its subset, a row of coordinates padded with `dim`."""
        if self.order_weights is not None:
            terms = terms * self.order_weights[(subsets < self.faces.dim).sum(axis=-1)].astype(terms.dtype)
        if self.input_weights is not None:
            terms = terms * jnp.append(self.input_weights, 1).astype(terms.dtype)[subsets].prod(axis=-1)
        return terms


def magnitude(x: jax.Array, norm: str = "l1") -> jax.Array:
    """|x|, whose gradient is zero at zero, or x² for the L2 norm."""
    return x * (jax.lax.stop_gradient(jnp.sign(x)) if norm == "l1" else x)


def as_faces(box: Box, anchor: Any) -> Faces:
    """Check the anchor, and flatten it and the box."""
    anchor, dtype = as_anchor(anchor, box), working_dtype(box)
    _check_resolved(box, dtype)
    return Faces(
        *(None if x is None else x.reshape(-1).astype(dtype) for x in (box.lower, box.upper, anchor))
    )


def _check_resolved(box: Box, dtype: np.dtype) -> None:
    """Refuse a side that rounding to the working precision would shrink or stretch."""
    if not is_concrete(box) or box.lower.dtype == dtype:
        return
    lower, upper = np.asarray(box.lower), np.asarray(box.upper)
    is_lost = np.abs(upper.astype(dtype) - lower.astype(dtype) - (upper - lower)) > 0.01 * (upper - lower)
    if is_lost.any():
        raise ValueError(
            f"domain is too narrow for {dtype} at coordinate {is_lost.argmax()}, so far from zero. "
            "Centre that input, or turn on JAX's x64 mode."
        )


def as_input_weights(weights: Any, box: Box) -> Any:
    """One non-negative weight for each coordinate, as a vector."""
    if weights is None:
        return None
    return like_one_input("input_weights", as_weights("input_weights", weights), box).reshape(-1)


def as_order_weights(weights: Any, orders: tuple[int, ...]) -> Any:
    """An array indexed by order, from a mapping {order: weight}."""
    if weights is None:
        return None
    if not isinstance(weights, Mapping):
        raise TypeError(
            f"order_weights must map orders to weights, as in {{1: 1.0, 2: 0.5}}; got {weights!r}."
        )
    if missing := [order for order in orders if order not in weights]:
        raise ValueError(f"order_weights has no weight for order {missing[0]}. Add one, or narrow orders.")
    weights = as_weights("order_weights", [weights[k] for k in orders])
    if weights.ndim != 1:
        raise ValueError("order_weights holds arrays. Give one number for each order.")
    return weights[np.searchsorted(orders, np.arange(orders[-1] + 1))]
