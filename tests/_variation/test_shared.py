"""Unanchored variations, whose subsets share their points."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax._terms import stencils

W = np.array([0.5, -1.0, 1.5, 0.8, -2.0], np.float32)


@pytest.fixture(autouse=True)
def _no_other_sampler(monkeypatch):
    monkeypatch.setattr(stencils.OneSubset, "tables", None)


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
    assert (v.num_samples, v.kind) == (4096, "estimate")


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
        monkeypatch.setattr(stencils.AllSubsets, "points_at_once", lambda *_, chunk=chunk: chunk)
        v = hkjax.hardy_krause(lambda x: jnp.sin(x.prod()), 4, None, None, None, 128, mesh=mesh)
        results.append([v.value, v.stderr])
    np.testing.assert_allclose(results[1:], results[:1] * 2, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_one_replicate_has_no_error_bar_and_nan_shows():
    options = {"anchor": None, "num_samples": 64, "num_replicates": 1}
    assert hkjax.hardy_krause(jnp.prod, 4, **options).stderr == np.inf
    assert np.isnan(hkjax.hardy_krause(lambda x: jnp.log((x[0] - 0.5) ** 2 - 0.1), 4, **options).value)


@pytest.mark.parametrize(
    ("dim", "orders"), [(9, 1), (8, 2), (7, (1, 2)), (8, 3), (9, (1, 2, 3)), (7, (1, 3))]
)
def test_every_low_order_term_with_weights_and_two_outputs(dim, orders):
    rng = np.random.default_rng(dim)
    w, by_input = rng.uniform(-1, 1, dim).astype(np.float32), rng.uniform(0.5, 2, dim)
    lower, upper = np.sort(rng.uniform(-1, 1, (2, dim)), axis=0)
    v = hkjax.hardy_krause(
        lambda x: jnp.array([1.0, -2.0]) * jnp.exp(x @ w),
        hkjax.Box(lower, upper),
        anchor=None,
        orders=orders,
        num_samples=4096,
        input_weights=by_input,
    )
    plain = terms(w, lower, upper)
    truth = {u: 3 * by_input[list(u)].prod() * plain[u] for u in plain if np.isin(len(u), orders)}
    assert list(v.by_subset) == list(truth)
    assert v.by_subset == pytest.approx(truth, rel=3e-3)
    assert all(abs(v.by_subset[u] - truth[u]) < 6 * error for u, error in v.stderr_by_subset.items())


def test_every_pair_of_784_inputs_has_its_value_and_error():
    w = np.random.default_rng(0).uniform(-0.02, 0.02, 784).astype(np.float32)
    v = hkjax.hardy_krause(lambda x: jnp.exp(x @ w), 784, None, None, 2, 64)
    mean = (np.expm1(w.astype(float)) / w).prod()
    truth = mean * np.abs(np.outer(w, w))[np.triu_indices(784, 1)]
    values, errors = (np.array(list(each.values())) for each in (v.by_subset, v.stderr_by_subset))
    assert (np.abs(values - truth) < 4 * errors).all()
    assert (errors < 0.03 * truth).all()
    assert list(v.strongest(1)) == [tuple(sorted(np.argsort(-np.abs(w))[:2].tolist()))]


def test_a_wide_function_takes_a_few_directions_at_a_time(monkeypatch):
    results = []
    for most in (5, 10**6):
        monkeypatch.setattr("hkjax._cost.Footprint.gradients_in_memory", lambda *_, most=most: most)
        for orders in (2, (1, 2, 3)):
            v = hkjax.hardy_krause(lambda x: jnp.sin(x @ x), 9, None, None, orders, 16)
            results += v.by_subset.values()
    np.testing.assert_allclose(*np.reshape(results, (2, -1)), rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_rtol_refines_the_shared_points_and_their_error_covers(transform):
    w = np.linspace(-2, 2, 8, dtype=np.float32)
    truth = sum(term for u, term in terms(w, 0, 1).items() if len(u) == 2)
    variation = transform(
        lambda key: hkjax.hardy_krause(lambda x: jnp.exp(x @ w), 8, key, None, 2, 64, rtol=3e-3)
    )
    results = [variation(jax.random.key(seed)) for seed in range(8)]
    assert all(v.num_samples > 64 and abs(v.value - truth) < 4 * v.stderr <= 0.012 * v.value for v in results)


def test_the_gradient_of_the_pairs(x64):
    w = np.linspace(0.2, 1, 7)

    def truth(w):
        return (jnp.expm1(w) / w).prod() * (w.sum() ** 2 - w @ w) / 2

    found = jax.grad(lambda w: hkjax.hardy_krause(lambda x: jnp.exp(x @ w), 7, None, None, 2, 4096).value)(w)
    np.testing.assert_allclose(found, jax.grad(truth)(w), rtol=2e-3)


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_nan_shows_in_the_pairs_and_a_hidden_step_is_flagged():
    assert np.isnan(
        hkjax.hardy_krause(lambda x: jnp.log(x[0] - 0.5) + x[1] * x[2], 30, None, None, 2, 64).value
    )

    def f(x):
        return jnp.sin(x.sum() / 10) + x[5] * jnp.tanh(1e7 * (x[2] - 0.3))

    with pytest.warns(UserWarning, match="contradict"):
        hkjax.hardy_krause(f, 30, None, None, 2, 256)


@pytest.mark.parametrize("scale", [0.5, 2])
def test_nets_raise_no_false_alarm_among_many_pairs(scale):
    def variation(key):
        first, last = (jax.random.normal(k, (30, 16)) for k in jax.random.split(key))
        return hkjax.hardy_krause(
            lambda x: last[0] @ jnp.tanh(scale * (x - 0.5) @ first / 30**0.5), 30, key, None, 2, 256
        )

    assert jax.lax.map(variation, jax.random.split(jax.random.key(0), 40)).reliable.all()
