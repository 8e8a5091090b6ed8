"""What `effect` returns."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from hkjax import _times
from hkjax._checks import check_concrete
from hkjax._claims import Kind, Number, Statement, show
from hkjax._columns import is_frame, is_series, read_columns
from hkjax._data.columns import Names, check_same_order, column_names, label
from hkjax._data.frames import as_frame
from hkjax._data.tables import Schema, read_table
from hkjax._effects.accumulation import interpolate
from hkjax._effects.axes import Axis
from hkjax._stored import stored
from hkjax._types import PyTree

_ORIGIN = "the effect's x"


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Effect(Number):
    """The accumulated local effect of one input or a pair, in the units of f. Its mean over the rows is 0.

    Call it on rows like x, or on a DataFrame that has its inputs. It is linear between its knots, and level
    beyond them. Dates with a time zone are shown in UTC.

    Attributes:
        inputs: their names.
        share: the effect's variance over the rows, divided by that of f; `float()` gives it too. With
            correlated inputs, shares need not add up to 1.
        stderr: the share's standard error. It treats the rows as a sample, and allows for the bins.
        num_samples: the rows that it was found from.
        reliable: false if f is not finite, rounding is large, or a few wild cells hold most of f's variance.
        notes: the reasons for that, and how f was read.
        score: for a fitted model, which of its outputs f is.

    Examples:
        >>> import hkjax
        >>> hkjax.effect(lambda x: 2 * x[0], 2, 0)([[0.25, 0.5], [0.75, 0.5]]).round(2).tolist()
        [-0.5, 0.5]
    """

    inputs: Names
    share: float
    stderr: float
    num_samples: int
    reliable: bool
    notes: tuple[str, ...]
    score: str | None
    _axes: tuple[Axis, ...]
    _table: np.ndarray  # (knot of each axis..., output)
    _counts: np.ndarray  # the rows at each knot's level, or in the bin below it
    _where: str
    _schema: Schema
    _library: str | None

    kind = Kind.ESTIMATE

    def __call__(self, rows: PyTree) -> np.ndarray:
        """The effect at each row, shaped (row,), or (row, output) if f has several."""
        check_concrete("rows", rows)
        places = []
        for axis, values in zip(self._axes, self._read(rows), strict=True):
            places.append(axis.place(values))
            if len(unknown := values[places[-1].above < 0]):
                level = self._schema.level(axis.columns[0], float(unknown[0, 0]))
                what = "a missing value" if level is None else f"the level {level!r}"
                raise ValueError(
                    f"rows' input {axis.name!r} has {what}, which {_ORIGIN} lacks. Drop those rows."
                )
        values = interpolate(self._table, places)
        return values[:, 0] if values.shape[1] == 1 else values

    def to_frame(self) -> PyTree:
        """A row for each knot or pair of knots: the inputs' values, "effect" and "rows".

        "rows" counts those at that level, or in the bin that ends at that value. Where it is 0, the effect is
        filled in from nearby cells. With several outputs there is an "effect 0", an "effect 1" and so on.
        """
        knots, outputs = np.indices(self._counts.shape).reshape(len(self._axes), -1), self._table.shape[-1]
        columns: dict[str, object] = {}
        for axis, own in zip(self._axes, knots, strict=True):
            labels = labels_of(self, axis)
            columns[str(axis.name)] = labels[own].tolist() if labels.dtype == object else labels[own]
        titles = ["effect"] if outputs == 1 else [f"effect {k}" for k in range(outputs)]
        added = dict(zip(titles, self._table.reshape(-1, outputs).T, strict=True)) | {
            "rows": self._counts.ravel()
        }
        # An input keeps its name, even if that is one of these.
        return as_frame(
            columns | {title + "_" * (title in columns): each for title, each in added.items()}, self._library
        )

    def _read(self, rows: PyTree) -> list[np.ndarray]:
        """Each input's columns."""
        titles, wanted = self._schema.titles, [j for axis in self._axes for j in axis.columns]
        names = (
            (getattr(rows, "name", None),)
            if is_series(rows)
            else column_names(rows)
            if is_frame(rows)
            else ()
        )
        if self._schema.names and all(names.count(titles[j]) == 1 for j in wanted):
            given, by_place = dict(zip(names, read_columns("rows", rows, allows_times=True), strict=True)), {}
            for j in wanted:
                given[titles[j]].filled(allows_gaps=True)
                by_place[j] = self._schema.header_of(j).numbers_of(titles[j], given[titles[j]], _ORIGIN)
        else:
            table = read_table("rows", rows, self._schema, _ORIGIN, as_is=True)
            check_same_order("rows", table.schema.names, _ORIGIN, self._schema.names)
            by_place = {j: np.asarray(table.rows[:, j]) for j in wanted}
        return [
            np.stack([by_place[j] for j in axis.columns], axis=1, dtype=np.float64) for axis in self._axes
        ]

    def _statement(self) -> Statement:
        return Statement(Kind.ESTIMATE, self.share, self.stderr)

    def _headline(self) -> str:
        return (
            f"{label(self.inputs)} has {self._statement().number(3)} of f's variance {self._where}, estimate"
        )

    def _details(self) -> list[str]:
        return [extremes_of(self), *(f"note: {note}" for note in self.notes)]


def labels_of(effect: Effect, axis: Axis) -> np.ndarray:
    """The knots as the caller knows them: numbers, dates, durations, or levels as objects."""
    schema, (first, *others) = effect._schema, axis.columns
    if others:
        return np.array([_of_group(schema, axis.columns, knot) for knot in axis.knots], object)
    if time := schema.time_of(first):
        return _times.from_seconds(axis.knots[:, 0], time)
    if not schema.header_of(first).levels:
        return axis.knots[:, 0]
    return np.fromiter((schema.level(first, value) for value in axis.knots[:, 0].tolist()), object)


def label_in_words(value: object) -> str:
    """One of `labels_of`."""
    if value is None or value != value:
        return "missing"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value.astype("datetime64[s]"), "auto"))
    return (
        str(value.item())
        if isinstance(value, np.timedelta64)
        else show(value, 4)
        if isinstance(value, float)
        else str(value)
    )


def main_output(effect: Effect) -> int:
    """The one that the effect moves most."""
    return int((effect._counts.ravel() @ np.square(effect._table.reshape(effect._counts.size, -1))).argmax())


def extremes_of(effect: Effect) -> str:
    """Where it is least and where it is greatest, among the knots that have rows."""
    output, parts = main_output(effect), []
    has_rows = effect._counts > 0
    for number, axis in enumerate(effect._axes):
        if not axis.has_levels and axis.length > 1:  # The first bin's rows lie at its lower knot too.
            has_rows.swapaxes(0, number)[0] = has_rows.swapaxes(0, number)[1]
    values = np.where(has_rows, effect._table[..., output], np.nan)
    if not np.isfinite(values).any():
        return "it has no finite value"
    for flat in np.nanargmin(values), np.nanargmax(values):
        knots = zip(effect._axes, np.unravel_index(flat, values.shape), strict=True)
        place = ", ".join(f"{axis.name} = {label_in_words(labels_of(effect, axis)[k])}" for axis, k in knots)
        parts.append(f"{values.flat[flat]:+.3g} at {place}")
    which = f"on output {output}, " * (effect._table.shape[-1] > 1)
    return f"{which}it runs from {parts[0]} to {parts[1]}"


def _of_group(schema: Schema, columns: tuple[int, ...], knot: np.ndarray) -> Hashable:
    """A one-hot block's level is the name of the column that is on."""
    if np.isin(knot, (0, 1)).all() and knot.sum() <= 1:
        return str(schema.titles[columns[knot.argmax()]]) if knot.any() else "none"
    return ", ".join(str(schema.level(j, value)) for j, value in zip(columns, knot.tolist(), strict=True))
