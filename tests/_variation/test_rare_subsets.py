"""Among too many subsets to list, a few strong ones are found, or the result is not reliable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hkjax
from hkjax._terms import draws

KEYS = jax.random.split(jax.random.key(0), 20)


@pytest.mark.parametrize("anchor", [None, "upper"])
def test_one_pair_among_784_inputs(anchor):
    v = hkjax.hardy_krause(lambda x: 5 * x[3] * x[7], 784, anchor=anchor, orders=(2,), num_samples=64)
    assert v.reliable
    assert v.value == pytest.approx(5, rel=1e-5)
    assert {u: term for u, term in v.strongest().items() if term} == {(3, 7): pytest.approx(5)}
    assert np.flatnonzero(v.by_input).tolist() == [3, 7]


@pytest.mark.parametrize(
    ("f", "dim", "options", "truth"),
    [
        (lambda x: 2 * x[1500], 2000, {"orders": 1}, 2),
        (lambda x: x[3] * x[7] * x[90] + x.sum() ** 2, 100, {"orders": 3, "anchor": "lower"}, 1),
        (lambda x: x[:4].prod(), 60, {"orders": 4, "anchor": None, "norm": "l2"}, 1),
        (lambda x: jnp.sin(np.pi * x[3]) * jnp.sin(np.pi * x[7]), 200, {"orders": 2}, 4),
        (lambda x: (x[:8] * x[100:108] * np.arange(1.0, 9)).sum(), 200, {"orders": 2}, 36),
        (lambda x: jax.nn.relu(x[3] + x[7] - 1), 200, {"orders": 2, "anchor": None, "grid_size": 4}, 1),
        (lambda x: jnp.abs(x[3] - x[7]), 50, {"orders": 2, "grid_size": 4}, 2),
    ],
    ids=["input", "triple", "quadruple", "zero on the sides", "several", "random faces", "grid"],
)
def test_strong_subsets_are_found_for_every_key(f, dim, options, truth):
    v = jax.lax.map(lambda key: hkjax.hardy_krause(f, dim, key, num_samples=16, **options), KEYS[:8])
    assert v.reliable.all()
    assert (np.abs(v.value - truth) < 5 * v.stderr + 1e-4).all()
    assert np.mean(v.stderr) < 0.25 * truth


def test_a_strong_subset_beside_many_weak_ones_keeps_the_estimate_unbiased():
    w = np.random.default_rng(0).normal(size=150).astype(np.float32) / 30
    truth = 50 + (np.abs(w).sum() ** 3 - 3 * np.abs(w).sum() * (w**2).sum() + 2 * (np.abs(w) ** 3).sum())

    def f(x):
        return (x @ w) ** 3 + 50 * x[1] * x[2] * x[3]

    v = jax.lax.map(lambda key: hkjax.hardy_krause(f, 150, key, None, 3, 16), KEYS)
    assert v.reliable.all()
    assert abs(v.value.mean() - truth) < 4 * v.value.std() / len(KEYS) ** 0.5 < 0.01 * truth


def test_more_strong_subsets_than_the_search_holds_are_flagged():
    with pytest.warns(UserWarning, match="strong ones may have been missed"):
        v = hkjax.hardy_krause(lambda x: (x[:-2] * x[1:-1] * x[2:]).sum(), 784, None, None, 3, 16)
    low, high = v.interval()
    assert low < 782 < high


def test_an_order_too_high_to_search_is_flagged():
    with pytest.warns(UserWarning, match="too many subsets"):
        assert not hkjax.hardy_krause(lambda x: x[:5].prod(), 100, orders=5, num_samples=2).reliable


def test_draws_are_uniform_over_the_subsets_that_were_not_found():
    found = jnp.array([[1, 0], [2, 4], [5, 5]])  # the last row is padding
    chosen = np.sort(draws.draw_others(jax.random.bits(KEYS[0], (20_000, 2)), 5, found), axis=1)
    pairs, counts = np.unique(chosen, axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 2], [0, 3], [0, 4], [1, 2], [1, 3], [1, 4], [2, 3], [3, 4]]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_gradient_passes_the_search():
    def variation(c):
        return hkjax.hardy_krause(lambda x: c**2 * x[3] * x[7], 60, orders=2, num_samples=16).value

    assert jax.grad(variation)(3.0) == pytest.approx(6)
