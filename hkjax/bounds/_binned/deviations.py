"""The two inequalities: one for the Rademacher complexity R, and Bousquet's for the risk."""

import math

import numpy as np
import scipy

from hkjax._types import Array

_LEVEL_RATIO = 1.05
_RADIUS_RATIO = 1.02
_SMALLEST_RADIUS = 0.01
_ITERATIONS = 32


def mass_bounds(counts: Array, n: float, nats: float) -> Array:
    """Upper bounds on boxes' masses from their counts of n rows. Each fails with probability e^(−nats)."""
    return (((counts + nats / 2) ** 0.5 + math.sqrt(nats / 2)) ** 2 / n).clip(max=1)


def rademacher_bound(n: int, masses: np.ndarray, weights: np.ndarray, repeats: np.ndarray) -> float:
    """At least R = E max_t |Σ_i σ_i 1[x_i in O_t]| / (n w_t), for `repeats` boxes of each mass and weight."""
    expected = n * masses

    def above(threshold: float) -> float:
        """The threshold τ, plus Chernoff's bound on each box's mean excess over it."""
        rates = np.arcsinh(weights * threshold / expected)
        exponents = expected * 2 * np.sinh(rates / 2) ** 2 - rates * weights * threshold - 1
        return threshold + float(repeats @ (2 * np.exp(exponents) / (rates * weights)))

    # Any threshold is valid. The best is a few times the largest standard deviation of one box.
    spread = float((np.sqrt(expected) / weights).max())
    best = scipy.optimize.minimize_scalar(
        above, bounds=(spread / 2, 64 * spread), options={"xatol": spread / 100}
    )
    return float(best.fun) / n


def rounded_radius(radius: np.ndarray, n: int) -> tuple[np.ndarray, float]:
    """The radius rounded up to a preset grid, or infinite past its end, and the nats that the grid costs."""
    # R is seldom below 0.1/√n, so a radius past the end would say nothing.
    count = math.ceil(math.log(10 * math.sqrt(n) / _SMALLEST_RADIUS, _RADIUS_RATIO)) + 1
    grid = _SMALLEST_RADIUS * _RADIUS_RATIO ** np.arange(count)
    return np.append(grid, np.inf)[np.searchsorted(grid, radius)], math.log(count)


def risk_bound(train_loss: np.ndarray, capacity: np.ndarray, nats: np.ndarray, n: int) -> np.ndarray:
    """The largest risk that Bousquet's inequality allows a loss in [0, 1], with probability 1 − e^(−nats).

    `capacity` bounds the mean of the largest gap in the class. The result may exceed 1.
    """
    # The levels are the powers of their ratio, from 1 down to the first at or below 1/n.
    nats = nats + math.log(math.ceil(math.log(n, _LEVEL_RATIO)) + 1)
    # The right side grows with the risk, so from 1 every iterate is a bound.
    risk = np.ones(np.broadcast_shapes(train_loss.shape, capacity.shape, nats.shape))
    for _ in range(_ITERATIONS):
        level = np.clip(_LEVEL_RATIO * risk, 1 / n, 1)
        variance = np.minimum(level, 0.5) * (1 - np.minimum(level, 0.5))
        spread = np.sqrt(2 * (variance + 2 * level * capacity) * nats / n)
        risk = train_loss + capacity + spread + level * nats / (3 * n)
    return risk
