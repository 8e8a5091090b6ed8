"""A model's values on the grid, and the predictor that they make."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _cost
from hkjax._arrays import is_concrete, take_rows
from hkjax._bins.bins import (
    Bins,
    check_no_missing_codes,
    locate,
    read_rows,
    reference_of,
    representatives_of,
    schema_of,
)
from hkjax._checks import is_too_fine
from hkjax._data.tables import Table, read_table
from hkjax._data.variables import read_variables
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import trace
from hkjax._losses.bounded import check_scores
from hkjax._networks.adapters import as_function
from hkjax._networks.calling import call_with
from hkjax._networks.fitted import Fitted
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._terms.black_box import MOST_TRIED, BlackBox
from hkjax._terms.levels import check_gaps, check_look_ups
from hkjax._terms.problem import Evaluable
from hkjax._types import Array, Model, PyTree, Shape
from hkjax.bounds._binned.cells import Grid, Subgrid

_VALUES_AT_ONCE = 2**20
_NUM_TRIED = 256  # typical rows, whose predictions show what precision they need


@stored
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BinnedModel:
    """The predictor that `variation_risk` certifies: a sum of look-ups, which needs the model no more.

    Call it on one row or several, as they went to `Bins`. It works under `jit`, and pickles.

    Attributes:
        bins: where it is constant.
        order: the most inputs that one of its tables has.
        is_truncated: false if it equals `f(bins.snap(x))`; true if it keeps only the terms up to `order`.

    Examples:
        >>> import hkjax
        >>> bins = hkjax.Bins.from_box(1, 2)
        >>> bound = hkjax.bounds.variation_risk(lambda x: 4 * x[0] - 2, [[0.1], [0.9]], [0, 1], bins)
        >>> bound.predictor([[0.3], [0.7]]).tolist()
        [-1.0, 1.0]
    """

    bins: Bins
    order: int
    is_truncated: bool
    _values: np.ndarray  # the subgrids' tables end to end, (entry, *output)
    _starts: np.ndarray  # (subgrid,)
    _columns: np.ndarray  # (subgrid, order)
    _strides: np.ndarray  # (subgrid, order)

    @standard_promotion()
    def __call__(self, x: PyTree) -> Array:
        rows = read_rows("x", x, self.bins)
        located = locate(self.bins, rows)
        if is_concrete(located):
            return look_up(self, np.asarray(located))
        _check_precision(self)
        entries = self._starts + (located[..., self._columns] * self._strides).sum(axis=-1, dtype=np.int32)
        total = take_rows(self._values, entries).sum(axis=entries.ndim - 1)
        is_missing = jnp.isnan(rows).any(axis=-1).reshape(rows.shape[:-1] + (1,) * (self._values.ndim - 1))
        return jnp.where(is_missing, np.nan, total)

    def __repr__(self) -> str:
        return f"BinnedModel({'truncated to' if self.is_truncated else 'whole, of'} order {self.order})"


def look_up(model: BinnedModel, located: np.ndarray) -> np.ndarray:
    """The predictions for rows' bins, a subgrid at a time so that memory stays flat."""
    total = np.zeros(located.shape[:-1] + model._values.shape[1:])
    for start, columns, strides in zip(model._starts, model._columns, model._strides, strict=True):
        total += model._values[start + located[..., columns] @ strides]
    return total


def _check_precision(model: BinnedModel) -> None:
    """Refuse to add up the tables in a precision that would make them another predictor."""
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(float))
    if is_too_fine(look_up(model, reference_of(model.bins)[:_NUM_TRIED].astype(np.int32)), dtype):
        raise ValueError(
            f"The predictor's values are too large for their spread to be held in {dtype}. Call it outside "
            "jit, or use x64 mode."
        )


def from_tables(grid: Grid, tables: list[np.ndarray], output: Shape) -> BinnedModel:
    """The predictor with f's values in each subgrid."""
    subgrids = list(grid.subgrids())
    parts = [
        subgrid.own_part(table).reshape(-1, *output) for subgrid, table in zip(subgrids, tables, strict=True)
    ]
    starts = np.cumsum([0, *map(len, parts[:-1])], dtype=np.int32)
    columns = np.array([subgrid.columns for subgrid in subgrids], np.int32)
    strides = np.array(
        [[math.prod(each.shape[k + 1 :]) for k in range(grid.order)] for each in subgrids], np.int32
    )
    return BinnedModel(
        grid.bins, grid.order, grid.is_truncated, np.concatenate(parts), starts, columns, strides
    )


def trace_on_bins(f: Model, bins: Bins, example: Array | jax.ShapeDtypeStruct) -> Program:
    """f as a program of one flat row. Differences of its values need full precision in matrix products."""
    function, schema = as_function(f), schema_of(bins)
    program = trace(lambda row: call_with(function, schema.example(row)), example, origin="bins")
    check_scores("f", program.graph.output.shape)
    every_bin = np.minimum(np.arange(max(bins.shape))[:, None], np.array(bins.shape) - 1)
    rows = representatives_of(bins, np.concatenate([reference_of(bins)[:1], every_bin]))
    check_no_missing_codes("bins", Table(rows, schema))
    check_look_ups("bins", program, Table(rows, schema), read_variables(schema, (), None))
    return program


def fitted_on_bins(fitted: Fitted, x: PyTree, bins: Bins, is_for_classes: bool, budget: float) -> BlackBox:
    """A scikit-learn model as a function of the bins' flat rows, which it gets in tables like x."""
    if is_for_classes != (fitted.classes is not None):
        model, way_out = (
            ("regressor", '"absolute" or "squared"') if is_for_classes else ("classifier", '"zero_one"')
        )
        raise ValueError(f"f is a {model}, which this loss does not suit. Pass loss={way_out}.")
    table = read_table("x", x, schema_of(bins), "bins", as_is=True)
    centre = 0.5 * (fitted.is_probability and len(fitted.classes or ()) == 2)  # The sign gives the class.
    function = BlackBox(lambda rows: fitted.function(rows) - centre, table.schema, is_batched=True)
    check_gaps("x", function.values, table)
    function.try_out(np.asarray(table.rows[:MOST_TRIED]), budget)
    return function


def output_shape(function: Evaluable, rows: np.ndarray) -> Shape:
    """That of f's result for one of these rows."""
    if isinstance(function, Program):
        return function.graph.output.shape
    count = function.values(rows[:2]).shape[1]
    return (count,) * (count > 1)


def tabulate(function: Evaluable, grid: Grid) -> list[np.ndarray]:
    """f's values in each subgrid, in float64, with the outputs along a last axis."""
    subgrids = list(grid.subgrids())
    size = _chunk_size(function, grid.num_values)
    # Subgrids are packed into chunks of one size, so that f compiles once.
    chunks, pending = [], np.zeros((0, len(grid.anchors)), np.int32)
    for subgrid in subgrids:
        for start in range(0, count := math.prod(subgrid.shape), size):
            pending = np.concatenate(
                [pending, _cells(grid, subgrid, np.arange(start, min(start + size, count)))]
            )
            if len(pending) >= size:
                chunks.append(evaluate(function, representatives_of(grid.bins, pending[:size]), size))
                pending = pending[size:]
    if len(pending):
        chunks.append(evaluate(function, representatives_of(grid.bins, pending), size))
    ends = np.cumsum([math.prod(subgrid.shape) for subgrid in subgrids])
    parts = np.split(np.concatenate(chunks), ends[:-1])
    return [part.reshape(*subgrid.shape, -1) for subgrid, part in zip(subgrids, parts, strict=True)]


def evaluate(function: Evaluable, rows: Array, size: int | None = None) -> np.ndarray:
    """f's finite values at the rows, (row, output)."""
    if isinstance(function, BlackBox):
        values = function.values(np.asarray(rows, np.float64)).astype(np.float64)
    else:
        size = size or _chunk_size(function, len(rows))
        padded = np.pad(rows, [(0, -len(rows) % size), (0, 0)], mode="edge")
        chunks = [np.asarray(_on_batch(function, chunk)) for chunk in np.split(padded, len(padded) // size)]
        values = np.concatenate(chunks, dtype=np.float64)[: len(rows)].reshape(len(rows), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        shown = np.array2string(np.asarray(rows[is_finite.argmin()]), threshold=20)
        raise ValueError(
            f"f is NaN or infinite at {shown}. It has to be finite at every combination of the bins' "
            "representatives, even those that no row has."
        )
    return values


def _cells(grid: Grid, subgrid: Subgrid, entries: np.ndarray) -> np.ndarray:
    located = np.tile(grid.anchors, (len(entries), 1))
    if subgrid.columns:
        located[:, subgrid.columns] = np.transpose(np.unravel_index(entries, subgrid.shape))
    return located


def _chunk_size(function: Evaluable, count: int) -> int:
    if isinstance(function, BlackBox):
        return function.rows_at_once
    width = max(footprint(function.graph).width, function.graph.input.size)
    return _cost.power_of_two_below(min(_VALUES_AT_ONCE // width, 2 * count - 1))


_on_batch = jit_by_graph(Program.on_batch)
