"""Known variations on the unit cube, at the default settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax

relu = jax.nn.relu
W, A, U = np.array([0.7, -1.3, 2.0]), np.array([2.0, 3.0, 1.5]), np.array([0.3, 0.55, 0.8])


def separable(factor):
    """A product of factors that each rise to a peak at U and then fall."""
    start, peak, end = (np.asarray(factor(x), float) for x in (0 * U, U, 0 * U + 1))
    total = 2 * peak - start - end
    return lambda x: factor(x).prod(), 3, *((side + total).prod() - side.prod() for side in (end, start))


def waves(n):
    variation = 2 / np.pi * ((1 + 2 * np.pi * np.abs(n)).prod() - 1)
    return lambda x: jnp.cos(2 * np.pi * (x @ np.array(n, float)) + 0.4), len(n), variation, variation


def ramp(c):
    crease = min(c, 2 - c)
    return lambda x: relu(x.sum() - c), 2, 2 * min(1, 2 - c) + crease, 2 * max(0, 1 - c) + crease


def corner_peak():
    """Its partials keep their signs, so each term at the lower anchor is one alternating sum of corners."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    lower = sum((-1) ** c.sum() * (1 + c @ U) ** -4 for u in corners[1:] for c in corners if (c <= u).all())
    return lambda x: (1 + x @ U) ** -4, 3, 1 - (1 + U.sum()) ** -4, lower


E_W = np.exp(W)
SMOOTH = {
    "product peak": separable(lambda x: 1 / (A**-2 + (x - U) ** 2)),
    "Gaussian": separable(lambda x: jnp.exp(-((A * (x - U)) ** 2))),
    "product": (jnp.prod, 5, 31, 1),
    "squared sum": (lambda x: x.sum() ** 2, 3, 21, 9),
    "exponential": (
        lambda x: jnp.exp(x @ W),
        3,
        (E_W + abs(E_W - 1)).prod() - E_W.prod(),
        (1 + abs(E_W - 1)).prod() - 1,
    ),
    "cosine": waves([1, -3, 2]),
    "corner peak": corner_peak(),
}
KINKED = {
    "Genz C0": separable(lambda x: jnp.exp(-A * jnp.abs(x - U))),
    "min": (jnp.min, 3, 7, 1),
    "max": (jnp.max, 3, 1, 7),
    "corner indicator": (lambda x: (x <= U).all(), 3, 1, 7),
    "box indicator": (lambda x: (jnp.abs(x - 0.45) < 0.2).all(), 3, 8, 8),
    "low ramp": ramp(0.37),
    "high ramp": ramp(1.41),
    "absolute difference": (lambda x: jnp.abs(x[0] - x[1]), 2, 4, 4),
    "sawtooth": (lambda x: jnp.abs(x.sum() - 2 / 7 * jnp.round(x.sum() * 7 / 2)), 2, 16, 16),
    "squared error": (lambda x: (relu(x.sum() - 1) - 0.3) ** 2, 2, 2 * (0.09 + 0.49) + 1.6, 1.6),
    "squared ramp": (lambda x: relu(x.sum() - 1.5) ** 2, 3, 12.75, 2.25),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_within_one_percent(name):
    f, d, *truths = SMOOTH[name]
    for anchor, truth in zip(("upper", "lower"), truths, strict=True):
        v = hkjax.hardy_krause(f, d, anchor=anchor)
        assert (v.kind, v.method, bool(v.reliable)) == ("estimate", "autodiff", True)
        assert abs(v.value - truth) < min(0.01 * truth, 5 * v.stderr + 1e-5 * truth)


@pytest.mark.parametrize("name", KINKED)
def test_kinked_within_three_percent_from_below(name):
    f, d, *truths = KINKED[name]
    for anchor, truth in zip(("upper", "lower"), truths, strict=True):
        v = hkjax.hardy_krause(f, d, anchor=anchor)
        assert (v.kind, v.method, bool(v.diverges)) == ("lower_bound", "grid", False)
        assert 0.97 * truth < v.value < 1.0002 * truth
