"""A box as a source: uniform points in it or on its faces, or points near some rows in it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete, take_rows
from hkjax._box import Box, as_anchor, working_dtype
from hkjax._differences import Ends
from hkjax._errors import NotApplicableError
from hkjax._sequences import to_unit
from hkjax._terms.draws import to_index
from hkjax._terms.sources import DEFAULT_STEP, Draws, TracedSource, cells_around, with_cells
from hkjax._types import Anchor, Array

DEVIATIONS_PER_SIDE = math.sqrt(12)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Faces(TracedSource):
    """The box and the anchor as vectors. With an anchor, a subset's points lie on its own face.

    The columns that are `is_grouped` have no cells: their two ends are independent draws.
    """

    lower: Array
    upper: Array
    anchor: Array | None
    step: float = jax.tree.static(default=DEFAULT_STEP)
    is_grouped: Array | None = None

    @property
    def dim(self) -> int:
        return len(self.lower)

    @property
    def dtype(self) -> np.dtype:
        return self.lower.dtype

    @property
    def scales(self) -> Array:
        """The sides, so that derivatives are in unit-cube coordinates."""
        return self.upper - self.lower

    @property
    def fills_a_box(self) -> bool:
        return True

    @property
    def cell_widths(self) -> Array:
        return self.step / DEVIATIONS_PER_SIDE * self.scales

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return (self.dim if self.anchor is None else order) * (2 if has_cells else 1)

    def draw(self, fractions: Array, subsets: Array, has_cells: bool) -> Draws:
        """A point's cell is that of a randomly shifted grid, so the mean is a grid sum: a lower bound."""
        xp, count = array_library(self, fractions), self.num_coordinates(subsets.shape[-1], False)
        unit = to_unit(fractions, self.dtype)
        positions, shifts = unit[:, :count], unit[:, count:]
        if self.anchor is None:
            points = self.place_inside(positions)
        else:
            points = self.on_face(subsets, positions, self.anchor, inside=True)
        if not has_cells:
            return Draws(points)
        widths = self.cell_widths[None]
        low = points - widths * (shifts if self.anchor is None else self._by_column(subsets, shifts))
        ends = Ends(xp.maximum(low, self.lower[None]), xp.minimum(low + widths, self.upper[None]))
        if self.is_grouped is None:
            return with_cells(points, ends, self.scales)
        drawn = points, self.place_inside(shifts)
        ends = Ends(*(xp.where(self.is_grouped[None], *pair) for pair in zip(drawn, ends, strict=True)))
        return with_cells(points, ends, self.scales, self.is_grouped)

    def place(self, unit: Array | float) -> Array:
        """The points at these unit-cube coordinates; 0 and 1 land exactly on the sides."""
        lower, upper = self._corners_like(unit)
        return array_library(self, unit).clip(lower * (1 - unit) + upper * unit, lower, upper)

    def place_inside(self, unit: Array | float) -> Array:
        """Like `place`, but never on a side. Sides have no weight, and f may be singular there."""
        xp, (lower, upper) = array_library(self, unit), self._corners_like(unit)
        eps, half_width = float(jnp.finfo(self.dtype).eps), (upper - lower) / 2
        lowest = lower + xp.minimum(eps * xp.maximum(xp.abs(lower), eps * half_width), half_width)
        highest = upper - xp.minimum(eps * xp.maximum(xp.abs(upper), eps * half_width), half_width)
        return xp.clip(lower * (1 - unit) + upper * unit, lowest, highest)

    def on_face(self, subsets: Array, unit: Array, background: Array, inside: bool = False) -> jax.Array:
        """Points whose coordinates `subsets` are at `unit`, and whose others are at `background`."""
        spread = self._by_column(subsets, unit)
        moved = self.place_inside(spread) if inside else self.place(spread)
        return jnp.where(spread < 0, _leading_ones(background, unit.ndim), moved)

    def _by_column(self, subsets: Array, unit: Array) -> jax.Array:
        """Each number in its coordinate's column, and -1 in the others."""
        coordinates = _leading_ones(np.arange(self.dim, dtype=np.int32), unit.ndim)
        spread = jnp.asarray(-1, unit.dtype)
        for j in range(unit.shape[-1]):
            spread = jnp.where(subsets[..., j, None] == coordinates, unit[..., j, None], spread)
        return spread

    def _corners_like(self, unit: Array | float) -> tuple[Array, Array]:
        return _leading_ones(self.lower, np.ndim(unit)), _leading_ones(self.upper, np.ndim(unit))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class NearRows(Faces):
    """Points that stray from some rows by at most `radius`, as a share of each side."""

    rows: Array
    radius: float = jax.tree.static()

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return 1 + self.dim

    def draw(self, fractions: Array, subsets: Array, has_cells: bool) -> Draws:
        rows = take_rows(self.rows, to_index(fractions[:, 0], len(self.rows))).astype(self.dtype)
        centres = (rows - self.lower[None]) / jnp.where(self.scales > 0, self.scales, 1)[None]
        unit = jnp.clip(centres + self.radius * (2 * to_unit(fractions[:, 1:], self.dtype) - 1), 0, 1)
        if self.anchor is None:
            points = self.place_inside(unit)
        else:
            points = self.on_face(subsets, jnp.take_along_axis(unit, subsets, 1), self.anchor, inside=True)
        if not has_cells:
            return Draws(points)
        return with_cells(points, cells_around(points, self.lower, self.upper, self.cell_widths), self.scales)


def _leading_ones(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def as_faces(box: Box, anchor: Anchor, step: float = DEFAULT_STEP, dtype: np.dtype | None = None) -> Faces:
    """Check the anchor, and flatten it and the box. The precision is by default the one that JAX allows."""
    point, dtype = as_anchor(anchor, box), dtype or working_dtype(box)
    _check_resolved(box, dtype)
    lower, upper = (corner.reshape(-1).astype(dtype) for corner in (box.lower, box.upper))
    return Faces(lower, upper, None if point is None else point.reshape(-1).astype(dtype), step)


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
