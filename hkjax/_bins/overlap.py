"""Telling whether two tables share rows, beyond the repeats that independent samples have by chance."""

import hashlib

import jax.numpy as jnp
import numpy as np
import scipy

_CHANCE_OF_FALSE_ALARM = 1e-6
_NARROW_TYPES = jnp.bfloat16, np.float16, np.float32  # from the fewest digits
_ROWS_AT_ONCE, _FEWEST_CONTINUOUS = 4096, 16
_FEW_REPEATS = 1 / 4  # within the tables, for each shared row; chance gives at least about one
_TILTS = np.geomspace(1e-3, 1e3, 48)


def fingerprints(rows: np.ndarray, dtype: str = "<f4") -> np.ndarray:
    """A 64-bit hash of each row, which is the same for its copy in that precision."""
    with np.errstate(over="ignore"):
        parts = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
        narrow = (np.ascontiguousarray(part, dtype) + np.float32(0) for part in parts)  # +0 turns -0 into 0.
        narrow = (np.where(np.isnan(part), np.nan, part) for part in narrow)  # NaN has many spellings.
        hashes = (hashlib.blake2b(bytes(row), digest_size=8) for part in narrow for row in part)
        digests = b"".join(each.digest() for each in hashes)
    return np.frombuffer(digests, "<u8")


def count_reused(
    rows: np.ndarray, others: np.ndarray, labels: tuple[np.ndarray, np.ndarray] | None = None
) -> int:
    """How many of the rows are among the others, in any order and precision; 0 if chance explains them.

    The `labels` of both tell apart rows that repeat anyway.
    """
    first, second = _rounded_alike(rows, others)
    own, other = fingerprints(first, "<f8"), fingerprints(second, "<f8")
    count = int(np.isin(own, other).sum())
    if not count:
        return 0
    num_repeats = sum(len(each) - len(np.unique(each)) for each in (own, other))
    seldom_repeat = num_repeats < _FEW_REPEATS * count
    if (seldom_repeat and _are_too_varied(first, second, count)) or _is_suspect(own, other):
        return count
    if labels is None:
        return 0
    # Times an odd number, so that equal inputs and labels do not cancel.
    own_labels, other_labels = (3 * fingerprints(each, "<f8") for each in _rounded_alike(*labels))
    own, other = own ^ own_labels, other ^ other_labels
    return int(np.isin(own, other).sum()) if _is_suspect(own, other) else 0


def count_shared(first: np.ndarray, second: np.ndarray) -> int:
    """How many of the first fingerprints are among the second; 0 if chance explains them."""
    return int(np.isin(first, second).sum()) if _is_split_too_evenly(first, second) else 0


def are_same_sequence(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two tables are equal row for row, and vary too much for that to be chance."""
    if not np.array_equal(first, second, equal_nan=True):
        return False
    _, counts = np.unique(np.nan_to_num(first, nan=np.inf), axis=0, return_counts=True)
    log_orderings = scipy.special.gammaln(len(first) + 1) - scipy.special.gammaln(counts + 1).sum()
    return bool(log_orderings > -np.log(_CHANCE_OF_FALSE_ALARM))


def ends(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last so many rows, which are the likeliest to have been used twice."""
    return rows[:count], rows[-count:]


def _is_suspect(first: np.ndarray, second: np.ndarray) -> bool:
    shorter, longer = sorted((first, second), key=len)
    is_an_end = any(are_same_sequence(shorter, end) for end in ends(longer, len(shorter)))
    return is_an_end or _is_split_too_evenly(first, second)


def _is_split_too_evenly(first: np.ndarray, second: np.ndarray) -> bool:
    """Independent samples are a random split of the pooled rows. Copies part equal rows more often."""
    _, places, sizes = np.unique(np.concatenate([first, second]), return_inverse=True, return_counts=True)
    in_first, share = np.bincount(places[: len(first)], minlength=len(sizes)), len(first) / len(places)
    # Common rows could drown out a few copies of rare ones, so the twins are also judged alone.
    log_chances = [_log_chance(sizes[own], in_first[own], share) for own in (sizes == 2, sizes > 1)]
    return bool(min(log_chances) < np.log(_CHANCE_OF_FALSE_ALARM))


def _log_chance(sizes: np.ndarray, in_first: np.ndarray, share: float) -> float:
    """Chernoff's bound on the chance that coins part these groups of equal rows so evenly."""

    def clustering(size: np.ndarray, count: np.ndarray) -> np.ndarray:
        """The sum over a group's pairs of the product of their centred coins, scaled to a variance near 2."""
        squares = count * (1 - share) ** 2 + (size - count) * share**2
        return ((count - size * share) ** 2 - squares) / (size * share * (1 - share))

    log_bounds = _TILTS * clustering(sizes, in_first).sum()
    for size, num_groups in zip(*np.unique(sizes, return_counts=True), strict=True):
        # Counts further from the mean are too rare and too uneven to matter.
        reach = 8 * (size * share * (1 - share)) ** 0.5 + 8
        counts = np.arange(max(int(size * share - reach), 0), min(int(size * share + reach), size) + 1)
        log_masses, scores = scipy.stats.binom.logpmf(counts, size, share), clustering(size, counts)
        log_bounds += num_groups * scipy.special.logsumexp(log_masses - _TILTS[:, None] * scores, axis=1)
    return float(log_bounds.min())


def _are_too_varied(first: np.ndarray, second: np.ndarray, count: int) -> bool:
    """Whether the continuous columns repeat too seldom for even a few whole rows to be equal by chance."""
    some = np.unique(np.concatenate([first[:_ROWS_AT_ONCE], second[:_ROWS_AT_ONCE]]), axis=0)
    num_pairs = len(some) * (len(some) - 1)
    expected = float(len(first) * len(second))
    for column in some.T:
        _, sizes = np.unique(column, return_counts=True)
        # Columns of few levels often depend on each other, so that their rates do not multiply.
        if len(sizes) > max(len(some) / 2, _FEWEST_CONTINUOUS):
            # One pair more than was seen, since a column without repeats may yet have some.
            expected *= (int(sizes @ (sizes - 1)) + 2) / num_pairs
    return bool(scipy.special.pdtrc(count - 1, expected) < _CHANCE_OF_FALSE_ALARM)


def _rounded_alike(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both tables, with each column in the narrowest precision that one of them came in."""
    tables = [np.asarray(first, np.float64), np.asarray(second, np.float64)]
    with np.errstate(over="ignore"):
        for dtype in _NARROW_TYPES:
            heads = (table[:_ROWS_AT_ONCE] for table in tables)
            are_held = [(head == head.astype(dtype).astype(float)).all(axis=0) for head in heads]
            if (is_narrow := are_held[0] != are_held[1]).any():
                tables = [np.where(is_narrow, table.astype(dtype).astype(float), table) for table in tables]
    return tables[0], tables[1]
