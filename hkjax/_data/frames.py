"""A table's columns as one matrix of numbers, and back again."""

import collections
import dataclasses
import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hkjax._columns import Column, Levels, is_frame, is_series, read_columns
from hkjax._data.columns import Names, column_names
from hkjax._data.rebuilding import Rebuilder
from hkjax._stored import stored
from hkjax._times import Time
from hkjax._types import ArrayLike, PyTree

_NO_NAME = (None,), (0,), ("",)  # what the libraries call a lone column that was given none


@stored
class Header(NamedTuple):
    """What a second table has to share with a first: the names, the levels behind codes, and the times."""

    names: Names
    levels: dict[Hashable, Levels]
    times: tuple[tuple[Hashable, Time], ...] = ()

    def numbers_of(self, title: Hashable, column: Column, origin: str) -> np.ndarray:
        """A second table's column, as the first one's of this title was read."""
        time = dict(self.times).get(title)
        if column.time != time and not column.is_missing.all():
            held, expected = column.time or "no dates or durations", time or "neither"
            raise TypeError(
                f"{column.where} holds {held}, but in {origin} it has {expected}. Encode both alike."
            )
        if title in self.levels:
            return column.codes(self.levels[title], origin)
        if not column.is_numeric:
            raise TypeError(f"{column.where} holds text, but numbers in {origin}. Encode both alike.")
        return column.values


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """A table as numbers. Levels that are no numbers are held as codes, which index their `levels`."""

    names: Names
    columns: list[Column]
    numbers: np.ndarray  # (row, column)
    levels: dict[Hashable, Levels]
    undeclared: list[Column]  # those whose codes come from these rows, so that no function may read them
    is_series: bool

    @property
    def header(self) -> Header:
        named = zip(self.names, self.columns, strict=True)
        return Header(self.names, self.levels, tuple((name, each.time) for name, each in named if each.time))

    @property
    def is_discrete(self) -> tuple[bool, ...]:
        return tuple(column.is_discrete for column in self.columns)

    @property
    def library(self) -> str | None:
        source = self.columns[0].source
        return None if source is None else source.implementation.value

    def known_levels(self, position: int) -> np.ndarray | None:
        """The ascending numbers that stand for the levels of a column of text or categories."""
        if self.names[position] in self.levels:
            return np.arange(len(self.levels[self.names[position]]))
        categories = self.columns[position].categories
        return None if categories is None else np.sort(np.array(categories, float))

    def check_declared(self) -> None:
        """Refuse to show a function codes that other rows would have changed."""
        if self.undeclared:
            raise self.undeclared[0].undeclared_error()

    def check_plain(self) -> None:
        """Refuse what a function of arrays would take for numbers: times, and gaps among codes."""
        for name, column in zip(self.names, self.columns, strict=True):
            column.check_timeless()
            column.filled(allows_gaps=name not in self.levels)

    def with_numbers(self, numbers: np.ndarray) -> object:
        """A table like the source, with these rows."""
        import narwhals.stable.v2 as nw

        if self.columns[0].source is None:
            return self._rebuilders[0].array(numbers[:, 0])
        series = [each.series(own) for each, own in zip(self._rebuilders, numbers.T, strict=True)]
        by_name = dict(zip(self.names, series, strict=True))
        return (series[0] if self.is_series else nw.from_dict(by_name)).to_native()  # type: ignore[arg-type]

    @functools.cached_property
    def _rebuilders(self) -> list[Rebuilder]:
        parts = zip(self.names, self.columns, self.numbers.T, strict=True)
        return [Rebuilder(column, numbers, self.levels.get(name)) for name, column, numbers in parts]


def read_frame(
    name: str, native: ArrayLike, like: Header | None = None, origin: str = "domain", as_is: bool = False
) -> Frame:
    """A DataFrame or one column, coded `like` any table that the argument `origin` gave.

    A table that is taken `as_is` may have missing values, dates and durations.
    """
    columns, is_lone = read_columns(name, native, as_is), is_series(native) or not is_frame(native)
    names = (getattr(native, "name", None) or None,) if is_lone else column_names(native)
    if like is not None:
        is_nameless = is_lone and len(like.names) == 1 and (names in _NO_NAME or like.names in _NO_NAME)
        names = like.names if is_nameless else names
        check_same_columns(name, names, origin, like.names)
    if not (columns and columns[0].values.size):
        raise ValueError(f"{name} is empty. Pass at least one row and one column.")
    parts, undeclared, levels = [], [], {} if like is None else like.levels
    for title, column in zip(names, columns, strict=True):
        values = column.filled(allows_gaps=as_is)
        if values.ndim != 1:
            raise TypeError(f"{column.where} holds arrays. Pass its to_numpy(), with a row for each.")
        if like is not None:
            values = like.numbers_of(title, column, origin)
        elif not column.is_numeric:
            levels[title] = column.categories or sorted(set(values[~column.is_missing].tolist()))
            undeclared += [column] * column.is_undeclared
            values = column.codes(levels[title])
        parts.append(values)
    check_distinct(name, tuple(title for title in names if title in levels))
    dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64
    return Frame(names, columns, np.stack(parts, axis=1, dtype=dtype), levels, undeclared, is_lone)


def as_frame(columns: dict[str, object], library: str | None) -> PyTree:
    """A DataFrame of the library that the caller's rows came in, or else of pandas."""
    import narwhals.stable.v2 as nw

    return nw.from_dict(columns, backend=library or "pandas").to_native()  # type: ignore[arg-type]


def check_distinct(name: str, names: Names) -> None:
    """Refuse columns that share a name."""
    if repeated := [title for title, count in collections.Counter(names).items() if count > 1]:
        raise TypeError(f"{name} has several columns called {repeated[0]!r}. Give each a name of its own.")


def check_same_columns(name: str, names: Names, other: str, expected: Names) -> None:
    """Refuse columns that are not exactly the other's, in its order."""
    if names == expected:
        return
    if missing := [each for each in expected if each not in names]:
        cause = f"lacks the column {missing[0]!r}, which {other} has"
    elif extra := [each for each in names if each not in expected]:
        cause = f"has the column {extra[0]!r}, which {other} lacks"
    else:
        moved = next(own for own, others in zip(names, expected, strict=True) if own != others)
        cause = (
            f"has the column {moved!r} at {names.index(moved)}, but {other} has it at {expected.index(moved)}"
        )
    raise ValueError(f"{name} {cause}. Select the same columns in the same order.")
