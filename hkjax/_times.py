"""Dates and durations as seconds, which is how a table's matrix holds them."""

import datetime
from typing import Literal, TypeAlias

import numpy as np

Time: TypeAlias = Literal["dates", "durations"]

DATES = datetime.date, np.datetime64
DURATIONS = datetime.timedelta, np.timedelta64
_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")


def to_seconds(times: np.ndarray) -> np.ndarray:
    """Of NumPy's dates since 1970, or of its durations. A missing one is NaN."""
    return (times - _EPOCH if times.dtype.kind == "M" else times) / _SECOND


def from_seconds(seconds: np.ndarray, time: Time) -> np.ndarray:
    """NumPy's dates or durations, to the microsecond."""
    durations = np.round(seconds * 1e6).astype("timedelta64[us]")
    return _EPOCH + durations if time == "dates" else durations


def from_objects(entries: np.ndarray, is_missing: np.ndarray, time: Time) -> np.ndarray:
    """Python's dates or durations as NumPy's. Those with a time zone are taken in UTC."""
    naive = [
        each.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each
        for each in np.where(is_missing, np.array(None), entries).flat
    ]
    return np.array(naive, "datetime64[us]" if time == "dates" else "timedelta64[us]").reshape(entries.shape)
