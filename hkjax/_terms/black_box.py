"""A function that JAX cannot trace. It runs on the host, and its terms are all differences."""

import jax
import numpy as np

from hkjax import _cost
from hkjax._data.frames import check_same_columns
from hkjax._data.tables import Schema
from hkjax._networks.calling import call_with
from hkjax._types import Function

_VALUES_PER_CALL = 2**21  # of the rows that it is given at once
_ROW_OF_A_BATCH = 2**12  # operations; its own cost cannot be read


class BlackBox:
    """Calls any Python function with a batch of rows, or with one at a time."""

    def __init__(self, function: Function, schema: Schema, is_batched: bool) -> None:
        if not callable(function):
            raise TypeError(
                f"f is a {type(function).__name__}, which cannot be called. Pass its predict method."
            )
        self.function, self.schema, self.is_batched = function, schema, is_batched
        self.footprint = _cost.Footprint(
            _ROW_OF_A_BATCH if is_batched else _cost.CALLBACK, len(schema.titles)
        )
        self.rows_at_once = _VALUES_PER_CALL // len(schema.titles)
        # scikit-learn's estimators record the columns that they were fitted to.
        fitted = getattr(getattr(function, "__self__", None), "feature_names_in_", None)
        if fitted is not None and schema.names:
            check_same_columns("x", schema.names, "the fitted model", tuple(fitted.tolist()))

    def values(self, rows: np.ndarray) -> np.ndarray:
        """f at each row, shaped (row, output)."""
        batch = self.schema.batch(rows, as_frames=self.is_batched)
        if self.is_batched:
            found = call_with(self.function, batch)
            # With several targets, scikit-learn's predict_proba gives a list with a table for each.
            is_by_target = isinstance(found, list) and len(found) != len(rows) and np.ndim(found[0]) == 2
            results = np.hstack(found) if is_by_target else np.asarray(found)
        else:
            examples = (jax.tree.map(lambda x, i=i: x[i], batch) for i in range(len(rows)))
            results = np.array([call_with(self.function, example) for example in examples])
        if results.dtype.kind not in "fiub":
            raise TypeError(
                f"f returned {results.dtype} values, and not numbers. For a classifier pass predict_proba or "
                "decision_function."
            )
        if results.shape[:1] != rows.shape[:1]:
            raise ValueError(
                f"f returned shape {results.shape} for a batch of {len(rows)} rows. Return a result for each "
                'row, or pass black_box="example" if f takes one at a time.'
            )
        return results.reshape(len(rows), -1).astype(
            np.float32 if results.dtype == np.float32 else np.float64
        )
