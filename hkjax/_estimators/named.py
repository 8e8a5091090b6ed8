"""The nets' inputs as a table with the caller's columns, for `interactions`."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn import compose

from hkjax._estimators import inputs
from hkjax._types import Function


def by_columns(
    fitted: compose.ColumnTransformer, rows: np.ndarray, names: list[Hashable]
) -> tuple[pd.DataFrame, dict[Hashable, list[Hashable]], Function]:
    """The table, with NaN where a number is missing; each category's columns; and the way back from a row."""
    columns: dict[Hashable, np.ndarray] = {}
    groups: dict[Hashable, list[Hashable]] = {}
    origins, is_flag = np.zeros(rows.shape[1], np.int32), np.zeros(rows.shape[1], bool)
    when_missing = rows[0].astype(np.float32)
    for column, own in inputs.outputs_of(fitted).items():
        name = names[column]
        if column in inputs.categorical_columns(fitted):
            origins[own] = len(columns) + np.arange(len(own))
            groups[name] = [f"{name}: level {k}" for k in range(len(own))]
            columns |= zip(groups[name], rows[:, own].T, strict=True)
        else:
            origins[own], is_flag[own[1:]] = len(columns), True
            is_missing = rows[:, own[1:]].any(axis=1)
            columns[name] = np.where(is_missing, np.nan, rows[:, own[0]])
            when_missing[own] = rows[is_missing.argmax(), own]
    has_gaps = rows[:, is_flag].any()

    def to_inputs(row: jax.Array) -> jax.Array:
        present = jnp.where(is_flag, 0, row[origins])
        # The test is a jump, which would rule out autodiff.
        return (
            jnp.where(jnp.isnan(row[origins]), when_missing.astype(row.dtype), present)
            if has_gaps
            else present
        )

    return pd.DataFrame(columns), groups, to_inputs
