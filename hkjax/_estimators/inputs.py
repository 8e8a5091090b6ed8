"""From a raw table to the net's inputs, by scikit-learn's transformers."""

import dataclasses
import warnings
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from sklearn import compose, impute, pipeline, preprocessing

from hkjax._columns import Column, Levels, is_frame, read_columns
from hkjax._data.columns import column_names
from hkjax._types import PyTree

_MOST_LEVELS = 32
# A power transform of a column that is already symmetric would only bend it by chance.
_LEAST_SKEW = 0.5


def read(x: PyTree) -> list[Column]:
    columns = read_columns("X", x if is_frame(x) else pd.DataFrame(x))
    if not (columns and columns[0].values.size):
        raise ValueError("X is empty. Pass at least one row and one column.")
    return columns


def as_pandas(x: PyTree, ranked: Mapping[int, Levels] | None = None) -> pd.DataFrame:
    """A matrix or any library's frame, with its columns numbered, and each of floats or of objects.

    The categories at the positions that are `ranked` become their places among those levels.
    """
    columns, ranked = read(x), ranked or {}
    series = (
        _as_ranks(each, ranked[j]) if j in ranked else _as_series(each) for j, each in enumerate(columns)
    )
    return pd.DataFrame(dict(enumerate(series)))


def _as_ranks(column: Column, levels: Levels) -> pd.Series:
    ranks, is_present = np.full(len(column.values), np.nan), ~column.is_missing
    present = dataclasses.replace(
        column, values=column.values[is_present], is_missing=column.is_missing[is_present]
    )
    ranks[is_present] = present.codes(levels, "the categories that fit saw")
    return pd.Series(ranks)


def _as_series(column: Column) -> pd.Series:
    """Categories become indicators, even if they are numbers."""
    if not column.is_numeric or column.categories is not None:
        return pd.Series(np.where(column.is_missing, np.nan, column.values.astype(object)), dtype=object)
    if np.isinf(column.values).any():
        raise ValueError(f"{column.where} has infinite values. Replace them, by NaN if they are missing.")
    return pd.Series(column.values, dtype=float)


def as_targets(y: PyTree) -> PyTree:
    """A table's labels as the array that scikit-learn takes. It checks any other array itself."""
    if not is_frame(y) and np.asarray(y).dtype.kind not in "OUSMm":
        return y
    columns = read_columns("y", y)
    if any(column.is_missing.any() for column in columns):
        raise ValueError("y contains NaN or other missing labels. Drop those rows.")
    if not is_frame(y) and np.asarray(y).dtype != object:
        return y
    values = [column.values for column in columns]
    return np.stack(values, axis=1) if column_names(y) else values[0]


def _like_training(
    frame: pd.DataFrame, fitted: compose.ColumnTransformer, names: list[Hashable]
) -> pd.DataFrame:
    """The frame with the types that the transformer was fitted to, which a few rows may not show."""
    levels = categorical_columns(fitted)
    for position in frame.columns:
        if position not in levels and not read_columns("X", frame[position])[0].is_numeric:
            raise ValueError(f"X's column {names[position]!r} held numbers in fit, but has text. Encode it.")
        frame[position] = frame[position].astype(object if position in levels else float)
    return frame


def transform(fitted: compose.ColumnTransformer, frame: pd.DataFrame, names: list[Hashable]) -> np.ndarray:
    """The net's inputs, with a warning that names any level that is new."""
    frame = _like_training(frame, fitted, names)
    for position in sorted(categorical_columns(fitted)):
        (known,) = fitted.named_transformers_[f"levels of {position}"][0].categories_
        if len(new := frame[position][~frame[position].isin(known)]):
            warnings.warn(
                f"X's column {names[position]!r} has the level {new.iloc[0]!r}, which fit did not see. "
                "It is encoded as a rare level, or with every indicator off.",
                stacklevel=2,
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")  # the same, without the name
        return fitted.transform(frame)


def transformer_for(frame: pd.DataFrame) -> compose.ColumnTransformer:
    """Numbers are filled in, clipped to their range and standardised; categories become indicators."""
    numbers = frame.select_dtypes("number")
    # Rounding alone would be blown up, and a later change would meet weights that were never trained.
    varies = numbers.max() - numbers.min() > 1e-12 * numbers.abs().max()
    is_skewed = varies & (numbers.skew().abs() > _LEAST_SKEW) & (numbers.nunique() > 2)
    # Each category has its own encoder, so that its indicators can be found again.
    encoders = [(f"levels of {j}", _encoder(), [j]) for j in frame.columns.difference(numbers.columns)]
    steps = [
        ("symmetric", _scaler(), numbers.columns[varies & ~is_skewed].tolist()),
        ("skewed", _scaler(preprocessing.PowerTransformer()), numbers.columns[is_skewed].tolist()),
        ("constant", preprocessing.FunctionTransformer(np.zeros_like), numbers.columns[~varies].tolist()),
        *encoders,
    ]
    return compose.ColumnTransformer(steps)


def categorical_columns(fitted: compose.ColumnTransformer) -> set[int]:
    return {columns[0] for name, _, columns in fitted.transformers_ if name.startswith("levels")}


def levels_of(fitted: compose.ColumnTransformer, x: np.ndarray) -> dict[int, np.ndarray]:
    """For each category, its inputs in these training rows, and those of a new level that turns none on."""
    inputs, found = outputs_of(fitted), {}
    for column in categorical_columns(fitted):
        none_on = -fitted.named_transformers_[f"levels of {column}"][1].mean_
        found[column] = np.unique(np.vstack([x[:, inputs[column]], none_on]), axis=0)
    return found


def outputs_of(fitted: compose.ColumnTransformer) -> dict[int, list[int]]:
    """For each column in turn, the net's inputs that it becomes."""
    found: dict[int, list[int]] = {}
    levels = categorical_columns(fitted)
    for name, _, columns in fitted.transformers_:
        own = list(range(fitted.output_indices_[name].start, fitted.output_indices_[name].stop))
        found |= {column: own if column in levels else [own[k]] for k, column in enumerate(columns)}
    return dict(sorted(found.items()))


def _scaler(*last: preprocessing.PowerTransformer) -> pipeline.Pipeline:
    filler = impute.SimpleImputer(strategy="median", keep_empty_features=True)
    return pipeline.make_pipeline(
        filler, preprocessing.MinMaxScaler(clip=True), preprocessing.StandardScaler(), *last
    )


def _encoder() -> pipeline.Pipeline:
    indicators = preprocessing.OneHotEncoder(
        drop="if_binary",
        handle_unknown="infrequent_if_exist",
        max_categories=_MOST_LEVELS,
        sparse_output=False,
    )
    # Centred but not scaled, or a rare level would get a huge input.
    return pipeline.make_pipeline(indicators, preprocessing.StandardScaler(with_std=False))
