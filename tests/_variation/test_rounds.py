"""However the work is cut up, and whichever engine or library does it, the result is the same."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax import _cost
from hkjax._benchmark.nets import draw_layers, net
from hkjax._terms import plan
from hkjax._terms.tally import Tally

W = np.array([0.5, -1.0, 1.5, 0.8, -2.0], np.float32)
CASES = {
    "all orders": (5, {"num_samples": 256}),
    "unanchored, three replicates": (
        5,
        {"orders": (1, 4), "anchor": None, "num_samples": 48, "num_replicates": 3},
    ),
    "one order": (5, {"orders": 2, "num_samples": 256, "norm": "l2"}),
    "pairs": (20, {"orders": (1, 2), "anchor": None, "num_samples": 1024}),
    "pairs, then drawn subsets": (40, {"orders": (2, 4), "anchor": None, "num_samples": 16}),
    "refined": (5, {"num_samples": 64, "rtol": 2e-3}),
}


def leaves(v):
    return np.concatenate([np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(v)])


@pytest.mark.parametrize("name", CASES)
def test_small_rounds_and_jit_change_nothing(monkeypatch, name):
    dim, options = CASES[name]
    w = np.resize(W, dim) * (5 / dim)

    def variation(key):
        return hkjax.hardy_krause(lambda x: jnp.exp(x @ w.astype(x.dtype)), dim, key, **options)

    key = jax.random.key(1)
    direct, traced = variation(key), jax.jit(variation)(key)
    assert jax.tree.structure(direct) == jax.tree.structure(traced)
    assert jax.tree.map(jax.typeof, direct).__dict__ == jax.tree.map(jax.typeof, traced).__dict__
    np.testing.assert_allclose(leaves(traced), leaves(direct), rtol=1e-3, atol=1e-6)
    monkeypatch.setattr(_cost, "values_per_round", lambda _: 2**16 if "drawn" in name else 2**8)
    for small in (variation(key), jax.jit(lambda key: variation(key))(key)):
        np.testing.assert_allclose([small.value, small.stderr], [direct.value, direct.stderr], rtol=1e-3)
        np.testing.assert_allclose(small.by_input, direct.by_input, rtol=1e-3)


@pytest.mark.parametrize("shares_programs", [True, False])
def test_every_term_of_five_inputs_and_the_gradient(monkeypatch, shares_programs):
    monkeypatch.setattr(plan, "_SPARE_SHARE", 10 if shares_programs else 0)
    monkeypatch.setattr(plan, "_SPARE_SECONDS", 0)

    def variation(w):
        v = hkjax.hardy_krause(lambda x: jnp.exp(x @ w), 5, anchor="lower", num_samples=8192)
        return v.value, v

    gradient, v = jax.jit(jax.grad(variation, has_aux=True))(np.abs(W) / 2)
    changes = np.expm1(np.abs(W) / 2)
    subsets = [u for k in range(1, 6) for u in itertools.combinations(range(5), k)]
    assert v.by_subset == pytest.approx({u: math.prod(changes[list(u)]) for u in subsets}, rel=2e-3)
    np.testing.assert_allclose(gradient, np.full(5, np.exp(np.abs(W).sum() / 2)), rtol=2e-3)


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_nan_shows_through_the_algebra():
    assert np.isnan(hkjax.hardy_krause(lambda x: jnp.log((x[0] - 0.5) ** 2 - 0.1), 5, num_samples=64).value)


def test_a_constant_integrand_is_within_its_error_however_many_samples_are_added():
    v = hkjax.vitali(lambda x: 0.1 * x[0], 1, num_samples=2**20)
    assert abs(v.value - 0.1) <= v.stderr < 1e-6


@pytest.mark.parametrize("scale", [1e-25, 1e-10, 1.0, 1e6, 1e7, 1e20, 1e35])
def test_squares_are_right_at_any_scale(scale):
    samples = np.random.default_rng(0).uniform(size=(2, 128, 3))
    tally = jax.device_get(Tally.of(True, jnp.asarray(scale * samples, np.float32)))
    peaks, squares = tally.squares_in_peaks(axis=0)
    np.testing.assert_allclose(peaks, scale * samples.max(axis=(0, 1)), rtol=1e-6)
    np.testing.assert_allclose(
        squares, (samples**2).sum(axis=(0, 1)) / samples.max(axis=(0, 1)) ** 2, rtol=1e-5
    )


@pytest.mark.parametrize("name", ["all orders", "pairs", "refined"])
def test_an_accelerators_plan_gives_the_same_within_its_error(monkeypatch, name):
    dim, options = CASES[name]
    w = np.resize(W, dim) * (5 / dim)
    here = hkjax.hardy_krause(lambda x: jnp.exp(x @ w), dim, **options)
    monkeypatch.setattr("hkjax._devices.platform_of", lambda _: "gpu")
    there = hkjax.hardy_krause(lambda x: jnp.exp(x @ w), dim, **options)
    assert abs(here.value - there.value) < 5 * here.stderr


@pytest.mark.parametrize(("dim", "options"), [(6, {}), (3, {}), (784, {"anchor": None, "orders": 2})])
def test_memory_is_flat_in_the_samples(dim, options):
    def scratch(num_samples):
        def variation(weights):
            return hkjax.hardy_krause(net(weights), dim, num_samples=num_samples, budget=math.inf, **options)

        return (
            jax.jit(variation)
            .lower(draw_layers(0, (dim, 64, 64, 64, 1)))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(2**24) < 1.1 * scratch(2**21) < 2**31
