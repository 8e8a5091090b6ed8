"""A model's values on the grid, and the predictor that they make."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _cost
from hkjax._arrays import is_concrete, take_rows
from hkjax._bins.bins import Bins, locate, read_rows, reference_of, representatives_of, schema_of
from hkjax._checks import is_too_fine
from hkjax._data.tables import Table
from hkjax._data.variables import read_variables
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import trace
from hkjax._losses.bounded import check_scores
from hkjax._networks.adapters import as_function
from hkjax._networks.calling import call_with
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._terms.levels import check_look_ups
from hkjax._types import Array, Model, PyTree, Shape
from hkjax.bounds._binned.cells import Block, Grid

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
    _values: np.ndarray  # the blocks' tables end to end, (entry, *output)
    _starts: np.ndarray  # (block,)
    _columns: np.ndarray  # (block, order)
    _strides: np.ndarray  # (block, order)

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
    """The predictions for rows' bins, a block at a time so that memory stays flat."""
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
    """The predictor with f's values in each block."""
    blocks = list(grid.blocks())
    parts = [block.own_part(table).reshape(-1, *output) for block, table in zip(blocks, tables, strict=True)]
    starts = np.cumsum([0, *map(len, parts[:-1])], dtype=np.int32)
    columns = np.array([block.columns for block in blocks], np.int32)
    strides = np.array(
        [[math.prod(each.shape[k + 1 :]) for k in range(grid.order)] for each in blocks], np.int32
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
    check_look_ups("bins", program, Table(rows, schema), read_variables(schema, (), None))
    return program


def tabulate(program: Program, grid: Grid) -> list[np.ndarray]:
    """f's values in each block, in float64, with the outputs along a last axis."""
    blocks = list(grid.blocks())
    size = _chunk_size(program, grid.num_values)
    # Blocks are packed into chunks of one size, so that f compiles once.
    chunks, pending = [], np.zeros((0, len(grid.anchors)), np.int32)
    for block in blocks:
        for start in range(0, count := math.prod(block.shape), size):
            pending = np.concatenate(
                [pending, _cells(grid, block, np.arange(start, min(start + size, count)))]
            )
            if len(pending) >= size:
                chunks.append(evaluate(program, representatives_of(grid.bins, pending[:size]), size))
                pending = pending[size:]
    if len(pending):
        chunks.append(evaluate(program, representatives_of(grid.bins, pending), size))
    ends = np.cumsum([math.prod(block.shape) for block in blocks])
    parts = np.split(np.concatenate(chunks), ends[:-1])
    return [part.reshape(*block.shape, -1) for block, part in zip(blocks, parts, strict=True)]


def evaluate(program: Program, rows: Array, size: int | None = None) -> np.ndarray:
    """f's finite values at the rows, (row, output)."""
    size = size or _chunk_size(program, len(rows))
    padded = np.pad(rows, [(0, -len(rows) % size), (0, 0)], mode="edge")
    chunks = [np.asarray(_on_batch(program, chunk)) for chunk in np.split(padded, len(padded) // size)]
    values = np.concatenate(chunks, dtype=np.float64)[: len(rows)].reshape(len(rows), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        shown = np.array2string(np.asarray(rows[is_finite.argmin()]), threshold=20)
        raise ValueError(
            f"f is NaN or infinite at {shown}. It has to be finite at every combination of the bins' "
            "representatives, even those that no row has."
        )
    return values


def _cells(grid: Grid, block: Block, entries: np.ndarray) -> np.ndarray:
    located = np.tile(grid.anchors, (len(entries), 1))
    if block.columns:
        located[:, block.columns] = np.transpose(np.unravel_index(entries, block.shape))
    return located


def _chunk_size(program: Program, count: int) -> int:
    width = max(footprint(program.graph).width, program.graph.input.size)
    return _cost.power_of_two_below(min(_VALUES_AT_ONCE // width, 2 * count - 1))


_on_batch = jit_by_graph(Program.on_batch)
