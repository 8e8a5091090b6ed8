"""Unanchored variations of every order, whose subsets share their points."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax._derivatives import partials as engine

W = np.array([0.5, -1.0, 1.5, 0.8, -2.0], np.float32)


@pytest.fixture(autouse=True)
def _no_other_sampler(monkeypatch):
    monkeypatch.setattr("hkjax._variation.sampling.Sampler.extend", None)


def terms(w, lower, upper):
    """Those of exp(w·x): the change along each coordinate of u, times the mean along the others."""
    change = np.exp(w * upper) - np.exp(w * lower)
    means, axes = change / (w * (upper - lower)), range(len(w))
    subsets = [u for k in axes for u in itertools.combinations(axes, k + 1)]
    return {u: math.prod(abs(change[j]) if j in u else means[j] for j in axes) for u in subsets}


@pytest.mark.parametrize("sampler", ["sobol", "halton"])
def test_every_term_on_a_random_box_with_weights_and_two_outputs(sampler):
    lower, upper = np.sort(np.random.default_rng(0).uniform(-1, 1, (2, 5)), axis=0)
    by_input, by_order = np.arange(1, 6) / 2, {2: 3.0, 3: 1.0, 4: 2.0, 5: 0.5}
    v = hkjax.hardy_krause(
        lambda x: jnp.array([1.0, -2.0]) * jnp.exp(x.ravel() @ W),
        hkjax.Box(lower[:, None], upper[:, None]),
        anchor=None,
        orders=by_order,
        num_samples=4096,
        order_weights=by_order,
        input_weights=by_input[:, None],
        sampler=sampler,
    )
    plain = terms(W, lower, upper)
    truth = {u: 3 * by_order[len(u)] * by_input[list(u)].prod() * plain[u] for u in plain if len(u) > 1}
    assert v.by_subset == pytest.approx(truth, rel=0.01)
    assert (v.num_samples, v.kind) == (4096, "lower_bound")


def test_error_bars_allow_for_the_terms_moving_together():
    keys = jax.random.split(jax.random.key(0), 200)
    v = jax.lax.map(
        lambda key: hkjax.hardy_krause(lambda x: jnp.exp(x @ W[:4]), 4, key, None, None, 256), keys
    )
    (low, high), truth = v.interval(), sum(terms(W[:4], 0, 1).values())
    assert ((low < truth) & (truth < high)).mean() >= 0.9
    assert np.mean(v.stderr) == pytest.approx(float(v.value.std()), rel=0.2)
    assert np.mean(v.stderr_by_order[2]) == pytest.approx(float(v.by_order[2].std()), rel=0.2)


def test_the_l2_gradient_under_strict_promotion(x64):
    def squared(w):
        return hkjax.hardy_krause(lambda x: jnp.exp(x @ w), 4, None, None, None, 8192, norm="l2").value ** 2

    def truth(w):
        return (jnp.expm1(2 * w) / (2 * w)).prod() * ((1 + w**2).prod() - 1)

    w = W[:4].astype(float) / 2
    with jax.numpy_dtype_promotion("strict"):
        found = jax.jit(jax.grad(squared))(w)
    np.testing.assert_allclose(found, jax.grad(truth)(w), rtol=0.01)


def test_neither_chunks_nor_a_mesh_change_the_result(monkeypatch):
    results = []
    for chunk, mesh in ((4, None), (4096, None), (32, jax.make_mesh((jax.device_count(),), ("rows",)))):
        monkeypatch.setattr(engine, "points_per_chunk", lambda *_, chunk=chunk: chunk)
        # A literal of its own gives each run its own compiled program.
        v = hkjax.hardy_krause(lambda x, c=chunk: jnp.sin(x.prod()) + c, 4, None, None, None, 128, mesh=mesh)
        results.append([v.value, v.stderr])
    np.testing.assert_allclose(results[1:], results[:1] * 2, rtol=1e-3)


def test_one_replicate_has_no_error_bar_and_nan_shows():
    options = {"anchor": None, "num_samples": 64, "num_replicates": 1}
    assert hkjax.hardy_krause(jnp.prod, 4, **options).stderr == np.inf
    assert np.isnan(hkjax.hardy_krause(lambda x: jnp.log((x[0] - 0.5) ** 2 - 0.1), 4, **options).value)
