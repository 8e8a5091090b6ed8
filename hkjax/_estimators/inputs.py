"""From a raw table to the net's inputs, by scikit-learn's transformers."""

import fractions
import warnings
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from sklearn import compose, impute, pipeline, preprocessing

from hkjax._columns import Column, Levels, is_frame, read_columns
from hkjax._data.columns import column_names
from hkjax._data.oddities import wild_cells
from hkjax._types import PyTree

# A category keeps this many levels, or fewer if their indicators would hold more numbers than this.
_FEWEST_LEVELS, _MOST_LEVELS, _MOST_INDICATORS = 32, 1024, 2**25
_LEAST_OFFSET = 2**40
_ROOM_FOR_WILD = 0.5  # beyond the usual values, as a share of their range
# A power transform of a column that is already symmetric would only bend it by chance.
_LEAST_SKEW = 0.5


def read(x: PyTree) -> list[Column]:
    columns = read_columns("X", x if is_frame(x) else pd.DataFrame(x))
    if not (columns and columns[0].values.size):
        raise ValueError("X is empty. Pass at least one row and one column.")
    return columns


def find_offsets(columns: list[Column]) -> dict[int, int]:
    """A value of each column that lies far from zero, such as nanoseconds, whose spread floats would lose."""
    offsets = {}
    for j, column in enumerate(columns):
        is_number = column.is_numeric and column.categories is None
        present = column.values[~column.is_missing].astype(float) if is_number else ()
        if len(present) and _LEAST_OFFSET < np.abs(present).min() < np.inf:
            offsets[j] = int(present[np.abs(present).argmin()])
    return offsets


def as_pandas(x: PyTree, ranked: Mapping[int, Levels], offsets: Mapping[int, int]) -> pd.DataFrame:
    """A matrix or any library's frame, with its columns numbered, and each of floats or of objects.

    The categories at the positions that are `ranked` become their places among those levels.
    """
    series = (
        _as_ranks(each, ranked[j]) if j in ranked else _as_series(each, offsets.get(j, 0))
        for j, each in enumerate(read(x))
    )
    return pd.DataFrame(dict(enumerate(series)))


def _as_ranks(column: Column, levels: Levels) -> pd.Series:
    return pd.Series(column.codes(levels, "the categories that fit saw"), dtype=float)


def _as_series(column: Column, offset: int) -> pd.Series:
    """Categories become indicators, even if they are numbers."""
    if not column.is_numeric or column.categories is not None:
        return pd.Series(np.where(column.is_missing, np.nan, column.values.astype(object)), dtype=object)
    if np.isinf(column.values).any():
        raise ValueError(f"{column.where} has infinite values. Replace them, by NaN if they are missing.")
    if not offset:
        return pd.Series(column.values, dtype=float)
    entries = zip(
        (column.values if column.exact is None else column.exact).tolist(), column.is_missing, strict=True
    )
    return pd.Series(
        [np.nan if is_gap else float(fractions.Fraction(each) - offset) for each, is_gap in entries]
    )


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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")  # as below, without the name
        x = fitted.transform(frame)
    for position in sorted(categorical_columns(fitted)):
        (known,) = fitted.named_transformers_[f"levels of {position}"][0].categories_
        if (is_new := ~frame[position].isin(known).to_numpy()).any():
            x[is_new, fitted.output_indices_[f"levels of {position}"]] = 0  # The indicators are centred.
            warnings.warn(
                f"X's column {names[position]!r} has the level {frame[position][is_new].iloc[0]!r}, "
                "which fit did not see. It counts as unknown: the mean of the levels that fit saw.",
                stacklevel=2,
            )
    return x


def transformer_for(frame: pd.DataFrame) -> compose.ColumnTransformer:
    """Numbers are clipped and standardised. Categories become indicators, and so does being missing."""
    numbers = frame.select_dtypes("number")
    usual = numbers.mask(wild_cells(numbers.to_numpy(float)))
    room = _ROOM_FOR_WILD * (usual.max() - usual.min())
    lower, upper = usual.min() - room, usual.max() + room
    # Rounding alone would be blown up, and a later change would meet weights that were never trained.
    varies = numbers.max() - numbers.min() > 1e-12 * numbers.abs().max()
    is_skewed = varies & (usual.skew().abs() > _LEAST_SKEW) & (numbers.nunique() > 2)
    has_gaps = numbers.isna().any() & numbers.notna().any()
    most = min(max(_MOST_INDICATORS // len(frame), _FEWEST_LEVELS), _MOST_LEVELS)
    # Each category has its own encoder, so that its indicators can be found again.
    encoders = [
        (f"levels of {j}", _encoder(most, frame[j].nunique()), [j])
        for j in frame.columns.difference(numbers.columns)
    ]
    symmetric, skewed = (numbers.columns[chosen].tolist() for chosen in (varies & ~is_skewed, is_skewed))
    steps = [
        ("symmetric", _scaler(lower[symmetric], upper[symmetric]), symmetric),
        ("skewed", _scaler(lower[skewed], upper[skewed], preprocessing.PowerTransformer()), skewed),
        ("constant", preprocessing.FunctionTransformer(np.zeros_like), numbers.columns[~varies].tolist()),
        *encoders,
        ("gaps", impute.MissingIndicator(features="all"), numbers.columns[has_gaps].tolist()),
    ]
    return compose.ColumnTransformer(steps)


def categorical_columns(fitted: compose.ColumnTransformer) -> set[int]:
    return {columns[0] for name, _, columns in fitted.transformers_ if name.startswith("levels")}


def levels_of(fitted: compose.ColumnTransformer, x: np.ndarray) -> dict[int, np.ndarray]:
    """For each category, its inputs in these training rows, and those of an unknown level."""
    inputs, found = outputs_of(fitted), {}
    for column in categorical_columns(fitted):
        found[column] = np.unique(np.vstack([x[:, inputs[column]], np.zeros(len(inputs[column]))]), axis=0)
    return found


def outputs_of(fitted: compose.ColumnTransformer) -> dict[int, list[int]]:
    """For each column in turn, the net's inputs that it becomes. A number's second marks its gaps."""
    found: dict[int, list[int]] = {}
    levels = categorical_columns(fitted)
    for name, _, columns in fitted.transformers_:
        own = list(range(fitted.output_indices_[name].start, fitted.output_indices_[name].stop))
        for k, column in enumerate(columns):
            found.setdefault(column, []).extend(own if column in levels else [own[k]])
    return dict(sorted(found.items()))


def _scaler(lower: pd.Series, upper: pd.Series, *last: preprocessing.PowerTransformer) -> pipeline.Pipeline:
    filler = impute.SimpleImputer(strategy="median", keep_empty_features=True)
    # A wild cell stays apart from the others, without squeezing them together.
    tamer = preprocessing.FunctionTransformer(
        np.clip, kw_args={"a_min": lower.to_numpy(), "a_max": upper.to_numpy()}
    )
    return pipeline.make_pipeline(
        filler, tamer, preprocessing.MinMaxScaler(clip=True), preprocessing.StandardScaler(), *last
    )


def _encoder(most: int, num_levels: int) -> pipeline.Pipeline:
    indicators = preprocessing.OneHotEncoder(
        drop="if_binary",
        handle_unknown="infrequent_if_exist",
        min_frequency=2 if num_levels > _FEWEST_LEVELS else None,
        max_categories=most,
        sparse_output=False,
    )
    # Centred but not scaled, or a rare level would get a huge input.
    return pipeline.make_pipeline(indicators, preprocessing.StandardScaler(with_std=False))
