"""A traced function on a box with its anchor: the arrays that every estimator works from."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import Box, as_anchor, columns_of, working_dtype
from hkjax._checks import as_key, is_concrete
from hkjax._derivatives import partials
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import trace
from hkjax._networks.adapters import as_function
from hkjax._types import Array, Weights
from hkjax._weights import as_input_weights, as_order_weights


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
        lower, upper = self._corners_like(unit)
        return jnp.clip(lower * (1 - unit) + upper * unit, lower, upper)

    def place_inside(self, unit: Any) -> jax.Array:
        """Like `place`, but never on a side. Sides have no weight, and f may be singular there."""
        lower, upper = self._corners_like(unit)
        eps, half_width = float(jnp.finfo(self.dtype).eps), (upper - lower) / 2
        lowest = lower + jnp.minimum(eps * jnp.maximum(jnp.abs(lower), eps * half_width), half_width)
        highest = upper - jnp.minimum(eps * jnp.maximum(jnp.abs(upper), eps * half_width), half_width)
        return jnp.clip(lower * (1 - unit) + upper * unit, lowest, highest)

    def on_face(
        self, subsets: jax.Array, unit: jax.Array, background: Any, inside: bool = False
    ) -> jax.Array:
        """Points whose coordinates `subsets` are at `unit`, and whose others are at `background`."""
        coordinates = _leading_ones(np.arange(self.dim, dtype=np.int32), unit.ndim)
        spread: Any = -1  # outside the unit interval: not in the subset
        for j in range(unit.shape[-1]):
            spread = jnp.where(subsets[..., j, None] == coordinates, unit[..., j, None], spread)
        moved = self.place_inside(spread) if inside else self.place(spread)
        return jnp.where(spread < 0, _leading_ones(background, unit.ndim), moved)

    def directions(self, subsets: Any) -> jax.Array:
        """The box's edges along the coordinates (point, order), shaped (order, point, dim)."""
        is_chosen = subsets.T[..., None] == np.arange(self.dim, dtype=np.int32)[None, None]
        return jnp.where(is_chosen, (self.upper - self.lower)[None, None], 0)

    def _corners_like(self, unit: Any) -> tuple[jax.Array, jax.Array]:
        return _leading_ones(self.lower, np.ndim(unit)), _leading_ones(self.upper, np.ndim(unit))


def _leading_ones(array: Any, rank: int) -> Any:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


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
        return np.promote_types(self.program.graph.output.dtype, self.faces.dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: np.dtype | None = None) -> jax.Array:
        """Zeros to start a loop from. Inside shard_map they vary over the same devices as the points."""
        zero = jnp.zeros_like(self.faces.lower[0], self.sum_dtype if dtype is None else dtype)
        return jnp.broadcast_to(zero, shape)

    def points_per_chunk(self, order: int, platform: str, masks: tuple[int, ...] = ()) -> int:
        """How many points to take at once, for derivatives of this order."""
        return partials.points_per_chunk(self.program.graph, order, platform, masks)

    def as_inputs(self, vectors: jax.Array) -> jax.Array:
        return vectors.reshape(*vectors.shape[:-1], *self.program.graph.input.shape)

    def values(self, points: jax.Array) -> jax.Array:
        """f at points shaped (point, dim), shaped (point, output)."""
        return self.program.on_batch(self.as_inputs(points)).reshape(len(points), -1)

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


def pose(
    f: Any,
    box: Box,
    anchor: Any,
    key: Any,
    weights: tuple[Any, Any],
    *,
    batch: Any = None,
    full_precision: bool = True,
) -> Problem:
    """Check the anchor and the key, and trace f. `batch` holds any rows that points will be made from."""
    faces, key, function = _as_faces(box, anchor), as_key(key), as_function(f)
    traced = functools.partial(trace, function, origin="domain", full_precision=full_precision)

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return Problem(traced(jax.ShapeDtypeStruct(box.shape, faces.dtype)), faces, key, *weights)
    # Inside shard_map, f is traced on points that vary over every device that anything here varies over.
    # Only a first trace shows f's weights.
    zero = _common_zero((jax.random.key_data(key), faces, batch, weights), faces.dtype)
    zero = _common_zero((zero, traced(jnp.broadcast_to(zero, box.shape))), faces.dtype)
    return Problem(
        traced(jnp.broadcast_to(zero, box.shape)), jax.tree.map(lambda x: x + zero, faces), key, *weights
    )


def _common_zero(arrays: Any, dtype: np.dtype) -> jax.Array:
    leaves = [leaf for leaf in jax.tree.leaves(arrays) if not is_concrete(leaf)]
    return sum((jnp.zeros_like(leaf, dtype).sum() for leaf in leaves), jnp.zeros((), dtype))


def _as_faces(box: Box, anchor: Any) -> Faces:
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
        raise NotApplicableError(
            f"domain is too narrow for {dtype} at coordinate {is_lost.argmax()}, so far from zero. "
            "Centre that input, or turn on JAX's x64 mode."
        )


def read_weights(
    order_weights: Weights | None, input_weights: Weights | None, orders: tuple[int, ...], box: Box
) -> tuple[Array | None, Array | None]:
    """The weights by order and by input, as `Problem` holds them."""
    by_order = None if order_weights is None else as_order_weights(order_weights, orders)
    by_input = None if input_weights is None else as_input_weights(input_weights, box.shape, columns_of(box))
    return by_order, by_input
