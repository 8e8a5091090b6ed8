"""Finding the level or the missing value that a function has no entry for."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import checkify

from hkjax._arrays import is_concrete
from hkjax._data.tables import Table
from hkjax._data.variables import Variables
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import Role, role_of
from hkjax._terms.black_box import BlackBox

_MOST_ROWS_TRIED, _MOST_LEVELS_TRIED, _MOST_FIRST_ROWS = 64, 256, 1024


def check_look_ups(name: str, program: Program, table: Table, variables: Variables) -> None:
    """Refuse a code past the end of a table or an embedding, which JAX would clamp or turn into NaN."""
    graph, columns = program.graph, np.flatnonzero(variables.discrete_columns)
    look_ups = (step for step in graph.main.all_steps() if role_of(step) in (Role.LOOK_UP, Role.WINDOW))
    is_indexed = any(graph.varying.intersection(step.inputs[1:]) for step in look_ups)
    if not (is_indexed and len(columns) and is_concrete(table.rows)):
        return
    is_whole = is_concrete(program)
    # A table's length does not depend on the weights, so any serve in place of those being trained.
    program = jax.tree.map(lambda x: x if is_concrete(x) else np.zeros(x.shape, x.dtype), program)
    rows = np.asarray(table.rows, graph.input.dtype)

    def fails(some: np.ndarray) -> bool:
        with jax.core.eval_context():
            return any(_checked(program, row).get() is not None for row in some)

    extremes = np.concatenate([rows[:, columns].argmin(axis=0), rows[:, columns].argmax(axis=0)])
    if fails(rows[np.unique(extremes)]):
        _blame_level(name, table, variables, lambda some: fails(some.astype(rows.dtype)))
        if is_whole:
            raise ValueError(
                f"f reads past the end of an array on the rows of {name}. Check its codes against f's tables."
            )


def check_accepted(name: str, function: BlackBox, table: Table, variables: Variables) -> None:
    """Refuse a level on which a black box raises an error, as a fitted encoder does on a new one."""

    def fails(rows: np.ndarray) -> bool:
        try:
            function.values(rows)
        except (ValueError, LookupError):
            return True
        return False

    rows = np.asarray(table.rows, np.float64)
    firsts = [np.unique(column, return_index=True)[1] for column in rows.T[variables.discrete_columns]]
    if firsts and fails(rows[np.unique(np.concatenate(firsts))[:_MOST_FIRST_ROWS]]):
        _blame_level(name, Table(rows, table.schema), variables, fails)


def check_gaps(name: str, values_at: Callable[[np.ndarray], np.ndarray], table: Table) -> None:
    """Refuse a missing value on which f raises an error, or gives no number."""
    rows = np.asarray(table.rows, np.float64)
    is_missing = np.isnan(rows)
    if not len(columns := np.flatnonzero(is_missing.any(axis=0))):
        return

    def fails(some: np.ndarray) -> bool:
        try:
            return not np.isfinite(values_at(some)).all()
        except (ValueError, TypeError, LookupError):
            return True

    whole = rows[is_missing.argmin(axis=0), np.arange(rows.shape[1])]
    gaps = np.where(columns[:, None] == np.arange(len(whole)), np.nan, whole)
    if not fails(gaps):
        return
    for column, gap in zip(columns.tolist(), gaps, strict=True):
        if fails(gap[None]) and (is_missing[:, column].all() or not fails(whole[None])):
            raise ValueError(
                f"{name}'s column {table.schema.titles[column]!r} has a missing value (NaN or null), "
                f"first in row {is_missing[:, column].argmax()}, which f does not accept. "
                "Drop or fill them."
            )


@jit_by_graph
def _checked(program: Program, row: jax.Array) -> checkify.Error:
    return checkify.checkify(program.__call__, checkify.index_checks)(row)[0]


def _blame_level(name: str, table: Table, variables: Variables, fails: Callable[[np.ndarray], bool]) -> None:
    """Raise an error that names a level on which alone f fails, if there is one."""
    rows = np.asarray(table.rows)
    sound = next((row for row in rows[:_MOST_ROWS_TRIED] if not fails(row[None])), None)
    if sound is None:
        return
    for column in np.flatnonzero(variables.discrete_columns).tolist():
        levels = np.unique(rows[:, column])[::-1]
        for level in [*levels[:_MOST_LEVELS_TRIED].tolist(), float(levels[-1])]:
            if fails(np.where(np.arange(rows.shape[1]) == column, level, sound)[None]):
                title = table.schema.titles[column]
                raise ValueError(
                    f"{name}'s column {title!r} has the level {table.schema.level(column, level)!r}, which f "
                    "has no entry for. Use the levels that f was trained on, in the same order."
                )
