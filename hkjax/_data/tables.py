"""Rows as people hold them, read into one matrix, with the way back to what their function takes."""

import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import as_examples, replicated
from hkjax._columns import Column, is_frame, read_columns
from hkjax._data.columns import Names
from hkjax._data.frames import Frame, Header, check_distinct, read_frame
from hkjax._errors import NotApplicableError
from hkjax._stored import stored
from hkjax._times import Time
from hkjax._types import Array, PyTree, Shape

_LARGEST_CODE = 2**24  # float32 holds every integer up to here


@stored
class _Leaf(NamedTuple):
    """One array or table of the rows."""

    shape: Shape  # of one example
    dtype: np.dtype | None  # for integers and booleans; floats take the precision of the matrix
    header: Header | None = None
    frame: Frame | None = None
    floats: np.dtype | None = None  # of an array of them, which a black box gets back

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """The columns of the matrix, which are those of the leaves in turn. `names` is empty if none has one."""

    names: Names
    is_discrete: tuple[bool, ...]
    leaves: tuple[_Leaf, ...]
    nesting: PyTree = 0  # the rows' containers around placeholders; unlike a PyTreeDef, plain data to pickle

    @classmethod
    def of_array(cls, shape: Shape, names: Names = (), is_discrete: tuple[bool, ...] = ()) -> "Schema":
        """That of examples of this shape, in floats."""
        return cls(names, is_discrete or (False,) * math.prod(shape), (_Leaf(shape, None),))

    @property
    def structure(self) -> jax.tree_util.PyTreeDef:
        return jax.tree.structure(self.nesting)

    @property
    def titles(self) -> Names:
        """The columns' names, or else their positions."""
        return self.names or tuple(range(len(self.is_discrete)))

    def without_frames(self) -> "Schema":
        """The same, holding none of the caller's rows. Its levels count as declared from here on."""
        return dataclasses.replace(self, leaves=tuple(leaf._replace(frame=None) for leaf in self.leaves))

    def in_floats(self, only: int | None = None) -> "Schema":
        """The same, with examples that hold no integers, or none in the leaf with this number."""
        leaves = (
            leaf._replace(dtype=None) if only in (None, i) else leaf for i, leaf in enumerate(self.leaves)
        )
        return dataclasses.replace(self, leaves=tuple(leaves))

    @property
    def is_whole(self) -> np.ndarray:
        """Whether each column reaches a JAX function as integers or booleans."""
        return np.array([leaf.dtype is not None for leaf in self.leaves for _ in range(leaf.size)])

    @property
    def library(self) -> str | None:
        """That of the first DataFrame."""
        return next((leaf.frame.library for leaf in self.leaves if leaf.frame and leaf.frame.library), None)

    def check_declared(self) -> None:
        """Refuse text whose codes nothing declares, before a function reads them."""
        for frame in (leaf.frame for leaf in self.leaves if leaf.frame):
            frame.check_declared()

    def check_plain(self) -> None:
        """Refuse all that a function of arrays would misread."""
        self.check_declared()
        for frame in (leaf.frame for leaf in self.leaves if leaf.frame):
            frame.check_plain()

    def named_columns(self) -> dict[int, Column]:
        """The columns of its DataFrames, by their places in the matrix."""
        return {
            start + j: column
            for leaf, start in zip(self.leaves, self._edges, strict=False)
            for j, column in enumerate(leaf.frame.columns if leaf.frame else ())
        }

    def example(self, row: Array) -> PyTree:
        """A row of the matrix as a JAX function takes it, keeping any leading axes."""
        self.check_declared()
        leaves = []
        for leaf, part in self._parts(row):
            dtype = row.dtype if leaf.dtype is None else jax.dtypes.canonicalize_dtype(leaf.dtype)
            leaves.append(part.reshape(row.shape[:-1] + leaf.shape).astype(dtype))
        return jax.tree.unflatten(self.structure, leaves)

    def batch(self, rows: np.ndarray, as_frames: bool) -> PyTree:
        """Rows of the matrix in NumPy arrays, or in the DataFrames that they came in."""
        leaves = []
        for leaf, part in self._parts(rows):
            if as_frames and leaf.frame:
                leaves.append(leaf.frame.with_numbers(np.asarray(part)))
            else:
                leaves.append(part.reshape(-1, *leaf.shape).astype(leaf.dtype or leaf.floats or rows.dtype))
        return jax.tree.unflatten(self.structure, leaves)

    def header_of(self, column: int) -> Header:
        """That of one column alone, under its title."""
        title, number = self.titles[column], int(np.searchsorted(self._edges, column, side="right")) - 1
        if (header := self.leaves[number].header) is None:
            return Header((title,), {})
        name = header.names[column - self._edges[number]]
        levels = {title: header.levels[name]} if name in header.levels else {}
        return Header((title,), levels, tuple((title, time) for own, time in header.times if own == name))

    def time_of(self, column: int) -> Time | None:
        return next((time for _, time in self.header_of(column).times), None)

    def level(self, column: int, value: float) -> Hashable:
        """What the caller knows a discrete column's value as; None if it is missing."""
        if math.isnan(value):
            return None
        levels = self.header_of(column).levels.get(self.titles[column])
        return levels[int(value)] if levels else int(value) if value.is_integer() else value

    @property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *(leaf.size for leaf in self.leaves)]).tolist()

    def _parts(self, rows: Array) -> list[tuple[_Leaf, Array]]:
        edges = self._edges
        return [(leaf, rows[..., a:b]) for leaf, a, b in zip(self.leaves, edges, edges[1:], strict=False)]


class Table(NamedTuple):
    rows: Array  # (row, column), of floats
    schema: Schema


def read_table(
    name: str, x: PyTree, like: Schema | None = None, origin: str = "domain", *, as_is: bool = False
) -> Table:
    """An array, a DataFrame, or a tuple or mapping of those, `like` any that the argument `origin` gave.

    In a table that is taken `as_is`, a missing value is NaN, and dates and durations are seconds.
    """
    is_tree = is_pytree(x)
    paths, structure = jax.tree.flatten_with_path(x, lambda node: not is_tree or isinstance(node, list))
    if not paths:
        raise ValueError(f"{name} holds no arrays. Pass the rows, along the first axis.")
    if like is not None and structure != like.structure:
        raise ValueError(
            f"{name} is nested as {structure}, but {origin} as {like.structure}. Nest them alike."
        )
    parts: list[Array] = []
    leaves, names = [], []
    for number, (path, value) in enumerate(paths):
        label = name + jax.tree_util.keystr(path)
        expected = None if like is None else like.leaves[number]
        part, leaf = _read_leaf(label, value, is_tree, expected.header if expected else None, origin, as_is)
        if expected and leaf.shape != expected.shape:
            raise ValueError(
                f"{label} has examples of shape {leaf.shape}. Shape them as in {origin}: {expected.shape}."
            )
        if expected and leaf.frame:
            leaf.frame.check_declared()
        if parts and len(part) != len(parts[0]):
            raise ValueError(
                f"{label} has {len(part)} rows, but the first array of {name} has {len(parts[0])}. "
                "Put the examples along the first axis of each."
            )
        parts.append(part)
        leaves.append(leaf)
        names += _names(path, leaf)
    is_discrete = [flag for leaf in leaves for flag in _discrete_columns(leaf)]
    has_names = any(each is not None for each in names)
    filled = tuple(column if each is None else each for column, each in enumerate(names)) if has_names else ()
    nesting = jax.tree.unflatten(structure, range(len(leaves)))
    return Table(_join(parts, leaves), Schema(filled, tuple(is_discrete), tuple(leaves), nesting))


def check_codes(name: str, table: Table, dtype: np.dtype, is_code: np.ndarray | bool = True) -> None:
    """Refuse codes that a function must not get: undeclared ones, and those that `dtype` would round."""
    table.schema.check_declared()
    if dtype == np.float64 or not is_concrete(table.rows):
        return
    is_lost = (np.abs(table.rows).max(axis=0) > _LARGEST_CODE) & table.schema.is_discrete & is_code
    if is_lost.any():
        column = int(is_lost.argmax())
        raise NotApplicableError(
            f"{name}'s column {table.schema.titles[column]!r} has integers "
            "above 2^24, which float32 would round. Make it floats if it is a quantity, or use x64 mode."
        )


def is_pytree(x: object) -> bool:
    """Whether the value holds several arrays. A list, or a tuple of plain numbers, is one array."""
    return isinstance(x, Mapping) or (isinstance(x, tuple) and not _is_plain(x))


def _is_plain(value: object) -> bool:
    """Whether the value is a number, or a row of them in a list or a tuple."""
    return np.isscalar(value) or (isinstance(value, list | tuple) and all(map(_is_plain, value)))


def _read_leaf(
    label: str, value: PyTree, is_in_tree: bool, like: Header | None, origin: str, as_is: bool
) -> tuple[Array, _Leaf]:
    if isinstance(value, list) and len({getattr(each, "shape", None) for each in value}) > 1:
        raise ValueError(f"{label} is a list of arrays that differ in shape. Pass several inputs as a tuple.")
    column = read_columns(label, value, as_is)[0] if is_concrete(value) and not is_frame(value) else None
    if is_frame(value) or (column and (column.time or (not column.is_numeric and column.values.ndim == 1))):
        frame = read_frame(label, value, like, origin, as_is)
        check_distinct(label, frame.names)
        shape: Shape = () if frame.is_series and is_in_tree else (len(frame.names),)
        # Alone, a table's row is a float vector. Beside others, one of codes goes to an embedding as it is.
        return frame.numbers, _Leaf(shape, _whole_dtype(frame) if is_in_tree else None, frame.header, frame)
    array = jnp.asarray(value) if column is None else column.values
    examples: Array
    if as_is and column and column.is_numeric and column.is_missing.any():
        examples = np.where(
            column.is_missing, np.nan, as_examples(label, np.where(column.is_missing, 0, array))
        )
    else:
        examples = replicated(as_examples(label, array))
    given = np.dtype(array.dtype)
    # Alone, a vector of rows is one column.
    shape = examples.shape[1:] or (() if is_in_tree else (1,))
    leaf = _Leaf(shape, given) if given.kind in "iub" else _Leaf(shape, None, floats=given)
    return examples.reshape(len(examples), -1), leaf


def _whole_dtype(frame: Frame) -> np.dtype | None:
    kinds = {column.values.dtype.kind for column in frame.columns}
    if "f" in kinds:
        return None
    return np.dtype(bool if frame.is_series and kinds == {"b"} else np.int64)


def _discrete_columns(leaf: _Leaf) -> tuple[bool, ...]:
    return leaf.frame.is_discrete if leaf.frame else (leaf.dtype is not None,) * leaf.size


def _names(path: jax.tree_util.KeyPath, leaf: _Leaf) -> list[Hashable | None]:
    """A table's own names, or else those that a mapping's keys give."""
    is_keyed = any(not isinstance(key, jax.tree_util.SequenceKey) for key in path)
    if leaf.frame and not (leaf.frame.is_series and is_keyed):
        return list(leaf.frame.names)
    if not is_keyed:
        return [None] * leaf.size
    stem = jax.tree_util.keystr(path, simple=True, separator=".")
    return [stem + (f"[{', '.join(map(str, index))}]" if index else "") for index in np.ndindex(leaf.shape)]


def _join(parts: list[Array], leaves: list[_Leaf]) -> Array:
    """Integers take the precision of the floats beside them, unless that would round them."""
    floats = [part.dtype for part, leaf in zip(parts, leaves, strict=True) if leaf.dtype is None]
    dtype = np.result_type(*floats or [np.dtype(np.float64)])
    if is_concrete(parts):
        whole = (part for part, leaf in zip(parts, leaves, strict=True) if leaf.dtype is not None)
        is_rounded = any(np.abs(part).max() > _LARGEST_CODE for part in whole)
        return np.concatenate(parts, axis=1, dtype=np.float64 if is_rounded else dtype)
    return jnp.concatenate([part.astype(jax.dtypes.canonicalize_dtype(dtype)) for part in parts], axis=1)
