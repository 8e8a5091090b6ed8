"""From a column of the matrix back to a column as the caller holds it, with its library and its dtype."""

from __future__ import annotations

import datetime
import functools
from typing import TYPE_CHECKING

import numpy as np

from hkjax import _times
from hkjax._columns import LARGEST_EXACT, Column, Levels

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw


class Rebuilder:
    """`numbers` stand for the column's own entries. They are codes if it has `levels`."""

    def __init__(self, column: Column, numbers: np.ndarray, levels: Levels | None) -> None:
        self.column, self.numbers, self.levels = column, numbers, levels

    def array(self, wanted: np.ndarray) -> np.ndarray:
        """For a column that came as an array or a list."""
        column = self.column
        if (rows := self._rows_with(wanted)) is not None:
            return (column.values if column.exact is None else column.exact)[rows]
        if column.time and column.exact is not None:
            return _times.from_seconds(wanted, column.time).astype(column.exact.dtype)
        return np.array([self._entry(number) for number in wanted.tolist()], object)

    def series(self, wanted: np.ndarray) -> nw.Series:
        import narwhals.stable.v2 as nw

        source = self.column.source
        assert source is not None
        if self._is_plain:
            values = wanted.astype(self.column.values.dtype)
            return nw.new_series(source.name, values, backend=source.implementation)
        # Taking the source's own entries keeps every digit, and any dtype.
        if (rows := self._rows_with(wanted)) is None:
            distinct, rows = np.unique(wanted, return_inverse=True)
            source = _series_like(source, [self._entry(number) for number in distinct.tolist()])
        return nw.maybe_reset_index(source[rows])

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether the column is stored as NumPy would store it, and float64 holds its values."""
        column = self.column
        assert column.source is not None
        if not column.is_numeric or column.exact is not None or column.categories is not None:
            return False
        is_pandas = column.source.implementation.is_pandas_like()
        if is_pandas and not isinstance(column.source.to_native().dtype, np.dtype):
            return False
        return column.values.dtype.kind == "f" or bool(np.abs(self.numbers).max() < LARGEST_EXACT)

    @functools.cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.numbers, return_index=True)

    def _rows_with(self, wanted: np.ndarray) -> np.ndarray | None:
        """A row for each of the numbers, unless the column lacks one."""
        distinct, rows = self._distinct
        places = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
        return rows[places] if np.array_equal(distinct[places], wanted, equal_nan=True) else None

    def _entry(self, number: float) -> object:
        column = self.column
        if np.isnan(number):
            return None
        if self.levels is not None:
            return self.levels[int(number)]
        if column.categories is not None:  # which are numbers, and may have been rounded to float32
            return column.categories[int(np.abs(np.array(column.categories, float) - number).argmin())]
        row = int(column.is_missing.argmin())
        own = (
            column.values[row].item() if column.source is None else column.source[row : row + 1].to_list()[0]
        )
        if column.time:
            return own + datetime.timedelta(seconds=number - float(self.numbers[row]))
        return number if column.is_missing[row] else type(own)(number)


def _series_like(source: nw.Series, entries: list[object]) -> nw.Series:
    """narwhals' own dtypes forget a category's levels, and whether integers may be missing."""
    import narwhals.stable.v2 as nw

    library, native = nw.get_native_namespace(source), source.to_native()
    if source.implementation.is_pyarrow():
        made = library.chunked_array([library.array(entries, native.type)])
    else:
        made = library.Series(entries, dtype=native.dtype)
    return nw.from_native(made, series_only=True).alias(source.name)
