"""One long scramble, and points moved between the terms: more accurate, and as honest."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hkjax

KEYS = jax.random.split(jax.random.key(0), 200)


def waves(dim):
    """A product of cosines, the size of each factor's mean slope, and those of its mean and its end."""
    rates = np.linspace(2, 3, dim, dtype=np.float32)
    return (
        lambda x: jnp.prod(jnp.cos(rates * x)),
        1 - np.cos(rates),
        (2 - np.sin(rates)) / rates,
        -np.cos(rates),
    )


def over_keys(f, dim, **options):
    return lax.map(lambda key: hkjax.hardy_krause(f, dim, key, num_samples=256, **options), KEYS)


def check_honest(found, truth):
    spread = np.std(found.value)
    assert abs(np.mean(found.value) - truth) < 3.5 * spread / len(KEYS) ** 0.5
    assert np.mean(np.abs(found.value - truth) <= 1.96 * found.stderr) >= 0.92
    assert np.mean(found.stderr) < 4 * spread


def test_all_orders():
    f, slopes, _, ends = waves(4)
    found = over_keys(f, 4)
    check_honest(found, np.prod(slopes + ends) - np.prod(ends))
    assert np.std(found.value) < 0.6 * np.std(over_keys(f, 4, num_replicates=8).value)


@pytest.mark.parametrize("dim", [9, 10])
def test_pairs_from_bands_of_the_hessian(dim):
    f, slopes, means, _ = waves(dim)
    subsets = [subset for order in (1, 2) for subset in itertools.combinations(range(dim), order)]
    terms = [np.prod(means) * np.prod((slopes / means)[list(subset)]) for subset in subsets]
    found = over_keys(f, dim, anchor=None, orders=(1, 2))
    check_honest(found, sum(terms))
    np.testing.assert_allclose([np.mean(found.by_subset[subset]) for subset in subsets], terms, rtol=0.05)


def test_bands_keep_each_pairs_weights_and_every_output():
    coefficients = np.triu(np.random.default_rng(0).normal(size=(2, 11, 11)), 1).astype(np.float32)
    weights, widths = np.linspace(1, 2, 11), np.linspace(3, 1, 11)
    box = hkjax.Box(np.zeros(11), widths)
    found = hkjax.hardy_krause(lambda x: coefficients @ x @ x, box, None, None, 2, 256, input_weights=weights)
    expected = np.abs(coefficients).sum(axis=0) * np.outer(weights * widths, weights * widths)
    assert found.by_subset == pytest.approx({pair: expected[pair] for pair in found.by_subset}, rel=1e-5)
    assert len(found.by_subset) == 55
