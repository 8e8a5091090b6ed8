"""Sketches of a table: its largest coefficients, rounded, and the nats that it takes to name them.

A coefficient in the sketch costs a few nats however large it is, and one outside it costs its size.
"""

from typing import NamedTuple

import numpy as np
import scipy

# A sketch's step is a power of this, in units in which the loss is 1-Lipschitz and at most 1.
STEP_RATIO = 2**0.25
_POWERS_TRIED = range(-56, 33, 2)
_THRESHOLDS_TRIED = (0.5, 1.0, 1.5, 2.5, 4.0)  # in steps
_MOST_CANDIDATES = 2**14


class Sketches(NamedTuple):
    """Several, each an entry of these arrays. The first is empty."""

    powers: np.ndarray  # of the step
    sizes: np.ndarray  # how many coefficients it has
    nats: np.ndarray  # for all but its step
    radii: np.ndarray  # C of what it leaves


def try_sketches(sizes: np.ndarray, orders: np.ndarray, cells_by_order: np.ndarray) -> Sketches:
    """Sketches of the coefficients whose sizes w_t |c_t| and orders these are."""
    largest = np.argpartition(-sizes, min(_MOST_CANDIDATES, len(sizes) - 1))[:_MOST_CANDIDATES]
    candidates, groups = sizes[largest], orders[largest]
    others = np.delete(sizes, largest).sum()
    tried = [(0, np.inf), *((power, each) for power in _POWERS_TRIED for each in _THRESHOLDS_TRIED)]
    rows = []
    for power, threshold in tried:
        multiples = _multiples(candidates, power, threshold)
        counts = np.bincount(groups, multiples > 0, len(cells_by_order))
        totals = np.bincount(groups, multiples, len(cells_by_order))
        radius = others + remainders(candidates, power, threshold).sum()
        rows.append((power, counts.sum(), code_length(cells_by_order, counts, totals).sum(), radius))
    return Sketches(*np.array(rows).T)


def remainders(sizes: np.ndarray, power: float, threshold: float) -> np.ndarray:
    """What a sketch leaves of each size."""
    return np.abs(sizes - _multiples(sizes, power, threshold) * STEP_RATIO**power)


def code_length(cells: np.ndarray, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """−ln of a prior on integer vectors: of so many cells, so many non-zero, with this sum of magnitudes."""
    surplus = totals - counts
    places = _log_binomial(cells, counts)
    signs = counts * np.log(2)
    magnitudes = natural_number_nats(surplus) + _log_binomial(surplus + counts - 1, counts - 1)
    return natural_number_nats(counts) + np.where(counts > 0, places + signs + magnitudes, 0)


def natural_number_nats(k: np.ndarray) -> np.ndarray:
    """−ln of the prior 1 / ((k + 1)(k + 2)), which adds up to 1 over k ≥ 0."""
    return np.log(k + 1.0) + np.log(k + 2.0)


def integer_nats(k: np.ndarray) -> np.ndarray:
    """−ln of a prior on all integers: the same for |k|, which then adds up to 3/2."""
    return natural_number_nats(np.abs(k)) + np.log(1.5)


def _multiples(sizes: np.ndarray, power: float, threshold: float) -> np.ndarray:
    steps = sizes / STEP_RATIO**power
    return np.where(steps > threshold, np.round(steps), 0)


def _log_binomial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    # By the beta function, which does not cancel when n is huge.
    n, k = np.maximum(n, 0), np.maximum(k, 0)
    return -np.log1p(n) - scipy.special.betaln(n - k + 1, k + 1)
