"""What the rows themselves put in doubt, in the inputs' names."""

from typing import NamedTuple

import numpy as np

from hkjax._data import oddities
from hkjax._data.columns import Names, some_of
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.subject import Subject


class Wild(NamedTuple):
    input: int
    is_wild: np.ndarray  # by row
    doubt: str


def wild_inputs(subject: Subject) -> list[Wild]:
    """The numeric inputs whose scale rests on a few cells far from the rest."""
    source, variables, numbers = subject.problem.source, subject.problem.variables, subject.inputs.row_numbers
    if not isinstance(source, DealtRows):
        return []
    found, is_wild = [], oddities.wild_cells(source.table)
    for column in np.flatnonzero(is_wild.any(axis=0) & ~variables.discrete_columns).tolist():
        rows, name = np.flatnonzero(is_wild[:, column]), variables.names[variables.of_column[column]]
        value = "a value" if subject.inputs.schema.time_of(column) else f"{source.table[rows[0], column]:g}"
        others = f" and {len(rows) - 1:,} more such cells" * (len(rows) > 1)
        row = rows[0] if numbers is None else numbers[rows[0]]
        doubt = (
            f"the column {name!r} has {value} in row {row}{others}, far from all the others; if that is a "
            "code for a missing value, replace it by NaN"
        )
        found.append(Wild(variables.of_column[column], is_wild[:, column], doubt))
    return found


def collinear_inputs(subject: Subject) -> tuple[Names, ...]:
    """Sets of single columns that the rows cannot tell apart."""
    source, variables = subject.problem.source, subject.problem.variables
    if not isinstance(source, DealtRows):
        return ()
    alone = np.flatnonzero(np.bincount(variables.of_column) == 1)
    sets = oddities.collinear_columns(source.table, variables.first_columns[alone])
    return tuple(tuple(variables.names[alone[j]] for j in each) for each in sets)


def on_collinear(names: Names) -> str:
    return (
        f"the rows cannot tell {some_of(names)} apart, since they are nearly collinear; a model that fits as "
        "well may share their effects out otherwise, so join them with groups or drop some"
    )
