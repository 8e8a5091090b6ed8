"""Which columns hold levels, judged by their values so that a dtype does not decide what is measured."""

import dataclasses

import numpy as np

from hkjax._data.tables import Schema, Table

MOST_LEVELS = 12  # of a column of numbers
_FIRST_ROWS = 64


def by_values(table: Table, keeps_floats: bool) -> Schema:
    """The schema in which a column of numbers is discrete just if it has few values.

    Where it `keeps_floats`, a column of floats is never discrete.
    """
    rows, schema = np.asarray(table.rows), table.schema
    is_integer = integer_columns(schema)
    is_declared = np.array(schema.is_discrete) & ~is_integer
    first = np.sort(np.nan_to_num(rows[:_FIRST_ROWS], nan=np.inf), axis=0)
    may_be_few = ((first[1:] != first[:-1]).sum(axis=0) < MOST_LEVELS) & (is_integer | (not keeps_floats))
    is_discrete = is_declared.copy()
    for column in np.flatnonzero(may_be_few & ~is_declared):
        is_discrete[column] = _has_few_values(rows[:, column])
    return dataclasses.replace(schema, is_discrete=tuple(is_discrete.tolist()))


def integer_columns(schema: Schema) -> np.ndarray:
    """Those that are stored as integers, and are no declared categories."""
    flags = []
    for leaf in schema.leaves:
        if leaf.frame:
            flags += [
                each.values.dtype.kind in "iu" and each.categories is None for each in leaf.frame.columns
            ]
        else:
            flags += [leaf.header is None and leaf.dtype is not None and leaf.dtype.kind in "iu"] * leaf.size
    return np.array(flags)


def unordered_columns(schema: Schema) -> set[int]:
    """Those of text or categories for which the table declares no order."""
    return {
        j
        for j, column in schema.named_columns().items()
        if not column.is_ordered and (column.categories is not None or not column.is_numeric)
    }


def find_levels(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order of appearance, which no relabelling changes, and each row's place there."""
    comparable = np.where(np.isnan(columns), np.inf, columns)
    axis = None if columns.shape[1] == 1 else 0  # far faster
    _, firsts, places = np.unique(comparable, axis=axis, return_index=True, return_inverse=True)
    return columns[np.sort(firsts)], np.argsort(np.argsort(firsts))[places.ravel()]


def _has_few_values(values: np.ndarray) -> bool:
    _, counts = np.unique(values, return_counts=True)
    # Values that occur once suggest further ones that these rows lack.
    return 1 < len(counts) <= MOST_LEVELS and (counts == 1).sum() <= max(len(counts) / 3, 1)
