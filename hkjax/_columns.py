"""The one reader of columns: what each holds, whatever its library and its storage type.

Numbers are their values, even as categories. Any other level has a code only if its place was declared.
"""

from __future__ import annotations

import dataclasses
import decimal
import numbers
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from hkjax import _times
from hkjax._types import ArrayLike

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

Levels = list[Hashable]

_NUMBERS = numbers.Real, decimal.Decimal, np.bool_
LARGEST_EXACT = 2**53  # float64 holds every integer up to here


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, or a whole array. `where` is what errors call it.

    `values` holds booleans, integers or floats, with NaN if missing; or else levels as objects, with None.
    A column of a `time` holds seconds.
    """

    where: str
    values: np.ndarray
    is_missing: np.ndarray
    categories: Levels | None = None  # as the caller declared them
    is_ordered: bool = False
    source: nw.Series | None = None
    exact: np.ndarray | None = None  # the objects that `values` was converted from
    time: _times.Time | None = None

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype != object

    @property
    def is_discrete(self) -> bool:
        return self.values.dtype.kind in "Oiub" or self.categories is not None

    @property
    def is_undeclared(self) -> bool:
        """Whether it is text, for whose levels nothing gives codes."""
        return not self.is_numeric and self.categories is None

    def filled(self, allows_gaps: bool = False) -> np.ndarray:
        """The values, of which none may be infinite, and none missing unless it `allows_gaps`."""
        is_bad = ~np.isfinite(self.values) if self.is_numeric else self.is_missing
        if (is_bad := is_bad & ~self.is_missing if allows_gaps else is_bad).any():
            first = np.argwhere(is_bad)[0].tolist()
            place = f"in row {first[0]}" if len(first) == 1 else f"at index {tuple(first)}"
            is_null = self.source is not None and self.is_missing[tuple(first)]
            what = "a missing value (NaN or null)" if is_null else "NaN or infinite values, or missing ones"
            raise ValueError(f"{self.where} has {what}, first {place}. Drop or fill them.")
        return self.values

    def numbers(self) -> np.ndarray:
        """The values if they are numbers, and else their declared codes."""
        if self.is_numeric:
            return self.filled()
        if self.values.ndim != 1:
            raise _unreadable(self.where, "text")
        if self.categories is None:
            raise self.undeclared_error()
        self.filled()
        return self.codes(self.categories)

    def codes(self, levels: Sequence[Hashable], origin: str = "its categories") -> np.ndarray:
        """Each value's place among the levels, which `origin` gave. A missing one is NaN."""
        code_of: dict[Hashable, float] = {level: code for code, level in enumerate(levels)}
        entries = np.where(self.is_missing, np.array(None), self.values).tolist()
        try:
            return np.array([np.nan if entry is None else code_of[entry] for entry in entries])
        except KeyError as error:
            raise ValueError(
                f"{self.where} has the level {error.args[0]!r}, which is not in {origin}. Declare every "
                "category there, or drop those rows."
            ) from None

    def check_timeless(self) -> None:
        if self.time:
            raise _unreadable(self.where, "dates or times")

    def undeclared_error(self) -> TypeError:
        shown = sorted(set(self.values[~self.is_missing].tolist()))
        listed = f"[{', '.join(map(repr, shown[:4]))}, ...]"
        return TypeError(
            f"{self.where} holds text, and nothing declares its codes: these rows may lack a level. List "
            f"all the levels in the order of their codes, as in pd.Categorical(column, {listed}) or "
            f"column.cast(pl.Enum({listed})), or encode it as numbers."
        )


def is_frame(value: object) -> bool:
    """Whether the value is a DataFrame, or one column of a library of those."""
    # On the type, since a lazy frame works to answer and some objects answer to any name.
    return any(hasattr(type(value), name) for name in ("columns", "to_frame", "isna", "to_pylist"))


def is_series(value: object) -> bool:
    """Whether the value is one column of a library of DataFrames."""
    return is_frame(value) and not hasattr(type(value), "columns")


def read_columns(name: str, value: ArrayLike, allows_times: bool = False) -> list[Column]:
    """A DataFrame's columns. A Series, an array or a list counts as one."""
    columns = _read_columns(name, value)
    for column in () if allows_times else columns:
        column.check_timeless()
    return columns


def _read_columns(name: str, value: ArrayLike) -> list[Column]:
    if not is_frame(value):
        return [_read_array(name, value)]
    if is_series(value):
        return [_read_series(name, _as_series(name, value)[0])]
    columns = [_read_series(f"{name}'s column {each.name!r}", each) for each in _as_series(name, value)]
    if nested := [column for column in columns if column.values.ndim > 1]:
        raise TypeError(f"{nested[0].where} holds arrays. Give each of their entries a column of its own.")
    return columns


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    """Finite numbers, with declared categories as codes. Integers and booleans stay what they are."""
    parts = [column.numbers() for column in read_columns(name, value)]
    if not is_frame(value) or is_series(value):
        return parts[0]
    return np.stack(parts, axis=1) if parts else np.zeros((0, 0))


def rounding_of_integers(column: Column) -> int:
    """The most that float64 changes the whole part of one of the column's numbers."""
    exact = column.values if column.exact is None else column.exact
    if exact.dtype.kind == "f":
        return 0
    sizes = np.abs(column.values.astype(float))
    large = exact[(sizes >= LARGEST_EXACT) & (sizes < np.inf)].tolist()
    return max((abs(int(float(each)) - int(each)) for each in large), default=0)


def unmasked(value: ArrayLike) -> ArrayLike:
    """The value with NaN for each masked entry, which is missing whatever number lies beneath it."""
    if isinstance(value, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in value):
        return np.array([unmasked(row) for row in value])
    if not (isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)):
        return value
    return np.where(value.mask, np.nan, value.astype(object) if value.dtype.kind in "UST" else value)


def _as_series(name: str, native: object) -> list[nw.Series]:
    import narwhals.stable.v2 as nw
    from narwhals import dependencies

    if dependencies.is_pandas_like_dataframe(native):
        # One at a time, since their names may repeat.
        return [nw.from_native(column, series_only=True) for _, column in native.items()]  # type: ignore[attr-defined]
    if is_series(native) and not dependencies.is_into_series(native):
        # The arrays beneath a Series, such as a bare Categorical.
        if hasattr(native, "isna"):
            native = dependencies.get_pandas().Series(native)
        elif hasattr(native, "to_pylist"):
            native = dependencies.get_pyarrow().chunked_array([native])
    try:
        source = nw.from_native(native, eager_only=True, allow_series=True)  # type: ignore[call-overload]
    except (TypeError, nw.exceptions.DuplicateError) as error:
        raise TypeError(
            f"{name} cannot be read as a table ({str(error).strip()}). Pass a DataFrame that is in memory, "
            "with a name of its own for each column."
        ) from None
    return [source] if isinstance(source, nw.Series) else list(source.iter_columns())


def _read_series(where: str, series: nw.Series) -> Column:
    import narwhals.stable.v2 as nw

    dtype, is_null = series.dtype, series.is_null().to_numpy()
    is_plain = dtype in (nw.Boolean, nw.Array) or dtype.is_float() or dtype.is_integer()
    is_plain = is_plain and dtype not in (nw.Int128, nw.UInt128) and not is_null.any()
    is_pandas = series.implementation.is_pandas_like()
    if is_plain or (
        is_pandas and isinstance(native := series.to_native().dtype, np.dtype) and native.kind in "fMm"
    ):
        values = series.to_numpy()
    else:
        # Python's objects are the one form in which all the libraries agree.
        values = np.fromiter(series.to_list(), object, len(series))
        values[is_null] = None
    categories, is_ordered = _declared(series)
    if categories and not all(isinstance(each, _NUMBERS) for each in categories):
        return Column(where, values, is_null, categories, is_ordered, series)
    column = _read_array(where, values)
    return dataclasses.replace(column, categories=categories, is_ordered=is_ordered, source=series)


def _declared(series: nw.Series) -> tuple[Levels | None, bool]:
    """The categories, and whether they are ordered."""
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if isinstance(dtype, nw.Enum):
        return list(dtype.categories), True
    # Polars' Categorical and Arrow's unordered dictionary only compress, in order of first appearance.
    if dtype != nw.Categorical or series.implementation.is_polars():
        return None, False
    if hasattr(native_dtype := getattr(series.to_native(), "dtype", None), "categories"):
        return native_dtype.categories.tolist(), False  # type: ignore[union-attr]
    encoded = series.to_arrow()
    encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
    return (encoded.dictionary.to_pylist(), True) if encoded.type.ordered else (None, False)


def _read_array(where: str, value: ArrayLike) -> Column:
    if value is None:
        raise TypeError(f"{where} is None. Pass an array of real numbers.")
    try:
        values = np.asarray(unmasked(value))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{where} is not a rectangular array of real numbers ({error}). Encode or drop what is not."
        ) from None
    if values.dtype.kind in "UST":
        # From the value itself, since NumPy spells out the numbers and the NaN that it finds among text.
        values = np.asarray(value, object)
    if values.dtype.kind == "c":
        raise _unreadable(where, "complex numbers")
    if values.dtype.kind in "Mm":
        time: _times.Time = "dates" if values.dtype.kind == "M" else "durations"
        return Column(where, _times.to_seconds(values), np.isnat(values), exact=values, time=time)
    if values.dtype == object:
        return _read_objects(where, values)
    if values.dtype.kind not in "iub":
        is_narrow = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize <= 4
        values = _as_floats(where, values, np.float32 if is_narrow else np.float64)
    return Column(where, values, np.isnan(values))


def _read_objects(where: str, values: np.ndarray) -> Column:
    is_missing = np.fromiter(map(_is_missing, values.flat), bool, values.size).reshape(values.shape)
    kinds = set(map(type, values[~is_missing]))

    def are_all(*bases: type) -> bool:
        return bool(kinds) and all(issubclass(kind, bases) for kind in kinds)

    if are_all(str) or are_all(bytes):
        return Column(where, np.where(is_missing, np.array(None), values), is_missing)
    if are_all(*_times.DATES) or are_all(*_times.DURATIONS):
        times = _times.from_objects(values, is_missing, "dates" if are_all(*_times.DATES) else "durations")
        return dataclasses.replace(_read_array(where, times), exact=values)
    for kind in kinds:
        if issubclass(kind, (*_times.DATES, *_times.DURATIONS)):
            raise _unreadable(where, "dates or times among other values")
        if issubclass(kind, str | bytes):
            raise _unreadable(where, "mixed text and other values")
        if issubclass(kind, complex | np.complexfloating):
            raise _unreadable(where, "complex numbers")
    floats = _as_floats(where, np.where(is_missing, np.nan, values), np.float64)
    if is_missing.any() or not are_all(numbers.Integral, np.bool_) or np.abs(floats).max() >= 2.0**63:
        return Column(where, floats, np.isnan(floats), exact=values)
    return Column(where, values.astype(bool if are_all(bool, np.bool_) else np.int64), is_missing)


def _is_missing(entry: object) -> bool:
    if isinstance(entry, float | np.floating | decimal.Decimal):
        return bool(entry != entry)
    return entry is None or type(entry).__name__ in ("NAType", "NaTType")


def _as_floats(where: str, values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    try:
        return values.astype(dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise _unreadable(where, f"values that are not real numbers ({error})") from None


def _unreadable(where: str, what: str) -> TypeError:
    return TypeError(f"{where} holds {what}. Encode that as real numbers or categories, or drop it.")
