"""Bins on every column, on which any model is a finite table."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete, take_rows
from hkjax._bins import overlap
from hkjax._bins.cuts import Cut, cut_by_level, cut_by_mass, cut_evenly
from hkjax._box import Box, Domain, as_box, columns_of, flat_corners, working_dtype
from hkjax._checks import as_count, check_concrete, is_too_fine, require
from hkjax._columns import is_frame, is_series
from hkjax._data.columns import Names, check_same_order
from hkjax._data.discreteness import unordered_columns
from hkjax._data.tables import Schema, Table, check_codes, is_pytree, read_table
from hkjax._data.variables import Columns, positions
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Array, PyTree, Shape

_MOST_REFERENCE_ROWS = 4096
_MOST_BINS = 4096
_NO_LEVEL = -(2.0**31)


@stored
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bins:
    """Bins on each input, from `Bins.from_data` or `Bins.from_box`. The outer ones have no end.

    `bounds.variation_risk` certifies a model on them. They are constants to `jit`, even as an argument.

    Examples:
        >>> import hkjax
        >>> bins = hkjax.Bins.from_data([[1.0], [2.0], [3.0], [7.0], [8.0], [9.0]], 2)
        >>> bins.snap([[0.0], [4.5], [5.5]]).tolist()
        [[2.0], [2.0], [8.0]]
    """

    _cuts: tuple[Cut, ...]
    _schema: Schema
    _reference: np.ndarray  # the bins of typical rows, (row, column), which give the cells their weights
    _fingerprints: np.ndarray  # of the rows that were cut

    @classmethod
    def from_data(cls, x: PyTree, num_bins: int | Iterable[int] = 16, *, categorical: Columns = ()) -> Self:
        """Bins of about equal mass, each represented by its median.

        Equal values share a bin, so a column may get fewer than `num_bins`, and a constant one gets one.
        Missing values get a further bin. Dates and durations are cut as seconds.

        Args:
            x: rows that the bound will not be computed on: an array, a DataFrame, or a tuple or mapping
                of those. Two thousand are plenty. They need no labels.
            num_bins: the most bins of a column: one number, or one for each.
            categorical: columns of numbers whose levels have no order. They, text and unordered
                categories get a bin for each level. Integers and ordered categories count as numbers.
        """
        check_concrete("x", x)
        rows, schema = read_table("x", x, as_is=True)
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(rows.dtype))
        marked = positions("categorical", categorical, schema.titles)
        # Other integers are quantities, which may be rounded like floats.
        is_code = schema.is_whole | np.isin(np.arange(rows.shape[1]), [*marked, *unordered_columns(schema)])
        check_codes("x", Table(rows, schema.without_frames()), dtype, is_code)
        if len(rows) < 2:
            raise ValueError("x has one row, which gives nothing to cut. Put the rows along the first axis.")
        is_missing = np.isnan(rows)
        if is_missing.all(axis=0).any():
            title = schema.titles[is_missing.all(axis=0).argmax()]
            raise ValueError(f"x's column {title!r} is missing in every row. Drop it, or pass other rows.")
        if np.nanmax(np.abs(rows)) > np.finfo(dtype).max:
            raise ValueError(f"x has values beyond the range of {dtype}. Rescale it, or use x64 mode.")
        for title, values in zip(schema.titles, np.asarray(rows).T, strict=True):
            if values.dtype != dtype and is_too_fine(values[~np.isnan(values)], dtype):
                warnings.warn(
                    f"x's column {title!r} varies too little for its size to be cut in {dtype}. Subtract a "
                    "typical value from it, or use x64 mode.",
                    stacklevel=2,
                )
        rows = np.asarray(rows, dtype)
        levels = _unordered_levels(rows, schema, marked)
        for column, own in levels.items():
            if len(own) > _MOST_BINS:
                raise ValueError(
                    f"x's column {schema.titles[column]!r} has {len(own):,} levels, above the limit of "
                    f"{_MOST_BINS:,}. Merge the rare ones, or drop the column."
                )
        present = [values[~np.isnan(values)] for values in rows.T]
        cuts = tuple(
            cut_by_level(present[j], levels[j]) if j in levels else cut_by_mass(present[j], most)
            for j, most in enumerate(_as_counts(num_bins, rows.shape[1]))
        )
        cuts = tuple(cut.with_gaps() if is_missing[:, j].any() else cut for j, cut in enumerate(cuts))
        reference = np.asarray(_locate(cuts, _spread_out(rows)), np.int16)
        return cls(cuts, schema.without_frames(), reference, overlap.fingerprints(rows))

    @classmethod
    def from_box(cls, domain: Domain, num_bins: int | Iterable[int] = 16) -> Self:
        """Bins of equal width, represented by their centres. They suit rows that fill the box evenly.

        Args:
            domain: a `Box` that was not fitted to the rows, or d for the unit cube.
            num_bins: the bins of a side: one number, or one for each.
        """
        box = as_box(domain)
        sides = zip(*flat_corners(box), _as_counts(num_bins, box.dim), strict=True)
        cuts = tuple(cut_evenly(lower, upper, count, working_dtype(box)) for lower, upper, count in sides)
        # A Latin hypercube of bins stands in for rows.
        evenly = np.arange(_MOST_REFERENCE_ROWS)[:, None] % [len(cut) for cut in cuts]
        reference = np.random.default_rng(0).permuted(evenly.astype(np.int16), axis=0)
        return cls(cuts, Schema.of_array(box.shape, columns_of(box)), reference, np.zeros(0, np.uint64))

    @property
    def shape(self) -> Shape:
        """The number of bins of each column."""
        return tuple(map(len, self._cuts))

    @property
    def names(self) -> Names:
        """The columns' names, or else their positions."""
        return self._schema.titles

    @property
    def edges(self) -> tuple[np.ndarray, ...]:
        """Each column's inner edges. A value on an edge belongs to the bin below."""
        return tuple(cut.edges.copy() for cut in self._cuts)

    @standard_promotion()
    def snap(self, x: PyTree) -> PyTree:
        """One row or several, each value moved to its bin's representative. It works under `jit`.

        A DataFrame becomes a matrix, with its text as codes. Under `jit`, a level that the bins lack gives
        NaN: in the row's floats if it is an integer, and rows of integers alone then come back as floats.
        """
        rows = read_rows("x", x, self)
        snapped = representatives_of(self, locate(self, rows))
        if is_concrete(rows):
            check_no_missing_codes("x", Table(snapped, self._schema))
            return self._schema.example(snapped)
        return _as_traced_example(jnp.where(jnp.isnan(rows), np.nan, snapped), x, self)

    @standard_promotion()
    def ranks(self, x: PyTree) -> Array:
        """Each value's bin as a number from −1 to 1, a vector for each row: good inputs for a net.

        The bin of missing values is the last. Under `jit` they give NaN.
        """
        rows = read_rows("x", x, self)
        last = np.array(self.shape, rows.dtype) - 1
        ranks = (2 * locate(self, rows).astype(rows.dtype) - last) / np.maximum(last, 1)
        return ranks if is_concrete(rows) else jnp.where(jnp.isnan(rows), np.nan, ranks)

    def __repr__(self) -> str:
        shown = [f"{name}: {count}" for name, count in zip(self.names[:12], self.shape, strict=False)]
        return f"Bins({', '.join(shown)}{', …' * (len(self.shape) > 12)})"


def as_bins(bins: object) -> Bins:
    if not isinstance(bins, Bins):
        source = "from_box(box)" if isinstance(bins, Box) else "from_data(other_rows)"
        raise TypeError(f"bins must be a hkjax.Bins, got {type(bins).__name__}. Pass hkjax.Bins.{source}.")
    return bins


def cuts_of(bins: Bins) -> tuple[Cut, ...]:
    return bins._cuts


def schema_of(bins: Bins) -> Schema:
    return bins._schema


def reference_of(bins: Bins) -> np.ndarray:
    """The bins of typical rows, which are independent of any sample that `check_independent` passes."""
    return bins._reference


def dtype_of(bins: Bins) -> np.dtype:
    """The precision in which values are compared with the edges, in NumPy and in JAX alike."""
    own = bins._cuts[0].edges.dtype
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(own))
    if dtype != own and any(
        is_too_fine(cut.representatives[: len(cut) - cut.has_gaps], dtype) for cut in bins._cuts
    ):
        raise ValueError(f"bins were made in {own}, and {dtype} cannot tell them apart. Use x64 mode.")
    return dtype


def check_no_missing_codes(name: str, table: Table) -> None:
    """Refuse a gap in a column that a JAX function would read as integers or as codes."""
    rows, schema = table
    for column in np.flatnonzero(np.isnan(rows).reshape(-1, rows.shape[-1]).any(axis=0)).tolist():
        if schema.is_whole[column] or schema.header_of(column).levels:
            raise ValueError(
                f"{name}'s column {schema.titles[column]!r} has missing values, for which a JAX function "
                "has no code. Make them a level of their own."
            )


def read_rows(name: str, x: PyTree, bins: Bins) -> Array:
    """One example, or examples along any leading axes, with the columns along the last axis."""
    schema = bins._schema
    first: PyTree = next(iter(jax.tree.leaves(x, _is_not_container)), ())
    shape, own = np.shape(first) if is_concrete(first) else jnp.shape(first), schema.leaves[0].shape
    if is_series(first) and math.prod(own) > 1:
        raise TypeError(f"{name} is a Series, which counts as one column. Pass a row as frame.iloc[[i]].")
    if is_frame(first) or (len(shape) == 1 and own == (1,) and shape != own):
        leading = shape[:1]
    else:
        leading = shape[: max(len(shape) - len(own), 0)]
        x = jax.tree.map(
            functools.partial(_with_one_leading_axis, len(leading)), x, is_leaf=_is_not_container
        )
    rows, given = read_table(name, x, like=schema, origin="bins", as_is=True)
    check_same_order(name, given.names, "bins", schema.names)
    with np.errstate(over="ignore"):  # An infinite value is in an outer bin too.
        rows = rows.astype(dtype_of(bins))
    has_no_bin = np.array([[not cut.has_gaps for cut in bins._cuts]])
    if is_concrete(rows) and len(gaps := np.argwhere(np.isnan(rows) & has_no_bin)):
        raise ValueError(
            f"{name}'s column {bins.names[gaps[0, 1]]!r} has a missing value (NaN or null), first in row "
            f"{gaps[0, 0]}, and bins have none for it. Fit them to rows that have one, or drop those rows."
        )
    return _with_known_levels(name, rows, bins).reshape(*leading, -1)


def locate(bins: Bins, rows: Array) -> Array:
    """The bin of each value of what `read_rows` gave."""
    return _locate(bins._cuts, rows)


def representatives_of(bins: Bins, located: Array) -> Array:
    values = np.concatenate([cut.representatives for cut in bins._cuts]).astype(dtype_of(bins))
    return take_rows(values, located + np.cumsum([0, *bins.shape[:-1]], dtype=np.int32))


def check_independent(name: str, rows: np.ndarray, bins: Bins) -> None:
    """Refuse rows that the bins were evidently fitted to."""
    if not len(bins._fingerprints):
        return
    count = overlap.count_shared(bins._fingerprints, overlap.fingerprints(rows))
    # Comparing bins catches the same rows when they come snapped, or have few distinct values.
    for end in overlap.ends(rows, len(bins._fingerprints)):
        if not count and overlap.are_same_sequence(
            np.asarray(locate(bins, _spread_out(end))), bins._reference
        ):
            count = len(end)
    if count:
        raise ValueError(
            f"bins were fitted to {count:,} rows that are also in {name}, which voids the bound. Set some "
            f"rows aside for Bins.from_data and leave them out of {name}, or use Bins.from_box."
        )


def _locate(cuts: tuple[Cut, ...], rows: Array) -> Array:
    if is_concrete(rows):
        columns = [np.searchsorted(cut.edges.astype(rows.dtype), rows[..., j]) for j, cut in enumerate(cuts)]
        return np.stack(columns, axis=-1).astype(np.int32)
    edges = np.full((max(map(len, cuts)), len(cuts)), np.inf, rows.dtype)
    for j, cut in enumerate(cuts):
        edges[: len(cut) - 1, j] = cut.edges
    with standard_promotion():
        return (rows[..., None, :] > edges).sum(axis=-2, dtype=np.int32)


def _spread_out(rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(len(rows) / _MOST_REFERENCE_ROWS)]


def _is_not_container(node: object) -> bool:
    return not is_pytree(node)


def _with_one_leading_axis(num_leading: int, leaf: PyTree) -> PyTree:
    if num_leading == 1:
        return leaf
    array = np.asanyarray(leaf) if is_concrete(leaf) else jnp.asarray(leaf)
    return array.reshape(math.prod(array.shape[:num_leading]), *array.shape[num_leading:])


def _as_counts(num_bins: int | Iterable[int], dim: int) -> list[int]:
    is_listed = isinstance(num_bins, Iterable) and getattr(num_bins, "ndim", 1) > 0
    counts = [as_count("num_bins", each) for each in (num_bins if is_listed else [num_bins] * dim)]  # type: ignore[union-attr]
    if len(counts) != dim:
        raise ValueError(f"num_bins has {len(counts)} entries for {dim} columns. Pass one, or one for each.")
    if max(counts) > _MOST_BINS:
        raise ValueError(f"num_bins is {max(counts):,}, above the limit of {_MOST_BINS:,}. Try 16.")
    return counts


def _unordered_levels(rows: np.ndarray, schema: Schema, marked: list[int]) -> dict[int, np.ndarray]:
    """The levels of each column that has them in no order, by its table's word or by the caller's."""
    levels, start = {j: np.unique(rows[~np.isnan(rows[:, j]), j]) for j in marked}, 0
    for leaf in schema.leaves:
        if frame := leaf.frame:
            for j, column in enumerate(frame.columns):
                known = frame.known_levels(j)
                if known is not None and (start + j in marked or not column.is_ordered):
                    levels[start + j] = np.unique(known.astype(rows.dtype))
        start += leaf.size
    return levels


def _with_known_levels(name: str, rows: Array, bins: Bins) -> Array:
    """The rows, in which an unordered column may hold only the levels that have bins."""
    if all(cut.is_ordered for cut in bins._cuts):
        return rows
    is_ordered = np.array([[cut.is_ordered for cut in bins._cuts]])
    is_known = (
        is_ordered | array_library(rows).isnan(rows) | (rows == representatives_of(bins, locate(bins, rows)))
    )

    def refusal() -> str:
        row, column = np.argwhere(~np.asarray(is_known))[0]
        return (
            f"{name}'s column {bins.names[column]!r} has the level {rows[row, column]:g}, which bins lack. "
            "Fit them to rows that have every level, or to a DataFrame whose categories list them all."
        )

    return require(rows, is_known, refusal)


def _as_traced_example(snapped: Array, x: PyTree, bins: Bins) -> PyTree:
    """Integers cannot be NaN, so a row's floats stand in for them. Without any, they become floats."""
    schema = bins._schema
    is_whole = schema.is_whole
    if is_whole.all():
        has_floats = any(jnp.issubdtype(jnp.result_type(leaf), jnp.floating) for leaf in jax.tree.leaves(x))
        may_fail = has_floats or not all(cut.is_ordered for cut in bins._cuts)
        return (schema.in_floats() if may_fail else schema).example(snapped)
    is_lost = (jnp.isnan(snapped) & is_whole).any(axis=-1, keepdims=True)
    return schema.example(jnp.where(is_lost, jnp.where(is_whole, _NO_LEVEL, np.nan), snapped))
