"""From a function and its training rows to the problem that a penalty estimates."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from hkjax._checks import (
    as_key,
)
from hkjax._data.tables import Schema, check_codes, read_table
from hkjax._data.variables import Columns, Groups, read_variables
from hkjax._devices import trace_inside_shard_map
from hkjax._discrepancy.measures import as_rows
from hkjax._jaxpr.graph import Graph
from hkjax._networks.batch_norm import BATCH
from hkjax._sequences import key_words
from hkjax._terms import levels
from hkjax._terms.posing import trace_on_rows
from hkjax._terms.problem import Problem
from hkjax._terms.reductions import Reduction
from hkjax._terms.rows import DrawnRows
from hkjax._types import KeyLike, Model, PyTree


class Posed(NamedTuple):
    problem: Problem
    numeric_part: Graph  # what the numeric inputs reach
    schema: Schema


def pose_on_rows(
    f: Model,
    rows: PyTree,
    key: KeyLike,
    categorical: Columns,
    groups: Groups | None,
    *,
    around: PyTree = None,
    name: str = "domain",
    is_batch: bool = False,
) -> Posed:
    """Check the rows, which are the argument `name`, and trace f.

    A batch may be one row, and BatchNorm's statistics are marked for it to fill in.
    """
    table = as_rows(rows, name) or read_table(name, rows)
    sampled = table if around is None else read_table("around", around, like=table.schema)
    variables = read_variables(table.schema, categorical, groups)
    if len(table.rows) < 2 and not is_batch:
        raise ValueError(f"{name} has one row, which gives its columns no spread. Pass the training rows.")
    words, dtype = key_words(as_key(key)), np.dtype(jax.dtypes.canonicalize_dtype(table.rows.dtype))
    check_codes(name, table, dtype)
    trace = functools.partial(
        trace_on_rows,
        f,
        table.schema,
        variables,
        rows=table.rows,
        origin=name,
        full_precision=False,
        axis=BATCH if is_batch else None,
    )
    traced, arrays = trace_inside_shard_map(
        trace, table.rows.shape[1:], dtype, (table.rows, sampled.rows), words
    )
    levels.check_look_ups(name, traced.program, table, traced.variables)
    if around is not None:
        levels.check_look_ups("around", traced.program, sampled, traced.variables)
    source = DrawnRows.of(*arrays, traced.variables, dtype)
    problem = Problem(traced.program, source, Reduction(), words, traced.variables)
    return Posed(problem, traced.numeric_part, table.schema)
