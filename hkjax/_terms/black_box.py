"""A function that JAX cannot trace. It runs on the host, and its terms are all differences."""

import time

import jax
import numpy as np

from hkjax import _cost
from hkjax._data.tables import Schema
from hkjax._errors import NotApplicableError
from hkjax._networks.calling import call_with
from hkjax._types import Function

_VALUES_PER_CALL = 2**21  # of the rows that it is given at once
_ROW_OF_A_BATCH = 2**12  # operations; its own cost cannot be read
MOST_TRIED, _GROWTH = 1024, 8  # rows of a trial, and their factor from one trial to the next
_SECONDS_TO_TRY = 0.25
_MOST_NOISE, _ROUNDING = 1e-4, 16  # as a share of f's range, and in units of its last place


class BlackBox:
    """Calls any Python function with a batch of rows, or with one at a time."""

    def __init__(self, function: Function, schema: Schema, is_batched: bool) -> None:
        if not callable(function):
            raise TypeError(f"f is a {type(function).__name__}. Pass a function, or a fitted model.")
        self.function, self.schema, self.is_batched = function, schema, is_batched
        self.footprint = _cost.Footprint(
            _ROW_OF_A_BATCH if is_batched else _cost.CALLBACK, len(schema.titles)
        )
        self.rows_at_once = max(_VALUES_PER_CALL // len(schema.titles), 1)
        self.seconds_per_row = 0.0

    def values(self, rows: np.ndarray) -> np.ndarray:
        """f at each row, shaped (row, output)."""
        starts = range(0, len(rows), self.rows_at_once)
        return np.concatenate([self._in_one_call(rows[i : i + self.rows_at_once]) for i in starts])

    def _in_one_call(self, rows: np.ndarray) -> np.ndarray:
        """Each result is copied at once, since f may reuse its array."""
        batch = self.schema.batch(rows, as_frames=self.is_batched)
        if self.is_batched:
            found = call_with(self.function, batch)
            # With several targets, scikit-learn's predict_proba gives a list with a table for each.
            is_by_target = isinstance(found, list) and np.shape(found[0])[:-1] == (len(rows),)
            results = np.hstack(found) if is_by_target else np.asarray(found)
        else:
            examples = (jax.tree.map(lambda x, i=i: x[i], batch) for i in range(len(rows)))
            results = np.array([np.array(call_with(self.function, example)) for example in examples])
        if results.dtype.kind not in "fiub":
            raise TypeError(
                f"f returned {results.dtype} values, and not numbers. For a classifier pass the model itself."
            )
        if results.shape[:1] != rows.shape[:1]:
            raise ValueError(
                f"f returned shape {results.shape} for a batch of {len(rows)} rows. Return a result for each "
                'row, or pass black_box="example" if f takes one at a time.'
            )
        dtype = np.float32 if results.dtype == np.float32 else np.float64
        return results.reshape(len(rows), -1).astype(dtype, copy=True)

    def try_out(self, rows: np.ndarray, budget: float) -> None:
        """Run f twice on more and more of these rows, to time it and to refuse it if it is noisy."""
        count, began = 2, time.perf_counter()
        last_count, last_seconds, trials = 0, np.inf if self.is_batched else 0.0, []
        grew_before = not self.is_batched
        while True:
            some = rows[:count]
            (forward, first), (backward, second) = self._timed(some), self._timed(some[::-1])
            trials += [forward, backward[::-1]]
            seconds = min(first, second)
            # A batch has a cost for each call too, which does not grow with the rows.
            per_call = last_seconds if last_seconds <= seconds else 0
            self.seconds_per_row = (seconds - per_call) / (len(some) - last_count * bool(per_call))
            # One slow batch may have met a busy machine, so the time has to grow with the rows twice.
            grew = seconds > 2 * last_seconds
            is_timed = grew and grew_before and 2 * _GROWTH * seconds > _SECONDS_TO_TRY
            is_costly = grew and _GROWTH * (time.perf_counter() - began) > budget
            if count >= len(rows) or is_timed or is_costly or 4 * seconds > budget:
                return _check_repeatable(trials)
            count, last_count, last_seconds = _GROWTH * count, count, seconds
            grew_before = grew

    def _timed(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        began = time.perf_counter()
        return self.values(rows), time.perf_counter() - began


def _check_repeatable(trials: list[np.ndarray]) -> None:
    """Each trial has f's values at the first few rows of the last."""
    last = trials[-1][:, np.isfinite(trials[-1]).any(axis=0)]
    if not last.size:
        return
    finite = last[np.isfinite(last)]
    with np.errstate(all="ignore"):
        noise = max(
            np.fmax.reduce(np.abs(each - trials[-1][: len(each)]), None, initial=0) for each in trials
        )
        precision = np.float32 if (finite == finite.astype(np.float32)).all() else np.float64
    if noise > _MOST_NOISE * np.ptp(finite) + _ROUNDING * np.finfo(precision).eps * np.abs(finite).max():
        raise NotApplicableError(
            f"f is noisy: two calls at one point differ by up to {noise:.2g}, which would pass for "
            "effects of its inputs. Give it the same random numbers at every point, or fit a model to it and "
            "pass that."
        )
