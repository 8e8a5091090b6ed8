import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hkjax
from hkjax._terms import draws, faces, stencils

KEY = jax.random.key(0)
W = np.array([0.5, -1.0, 1.5], np.float32)


def exponential(w=W):
    return lambda x: jnp.exp(x.ravel() @ w)


def exponential_terms(inside, outside):
    return {
        u: math.prod(inside[j] if j in u else outside[j] for j in range(len(inside)))
        for k in range(1, len(inside) + 1)
        for u in itertools.combinations(range(len(inside)), k)
    }


def wave(x):
    return jnp.cos(2 * np.pi * x.sum() + 0.3)


def wave_variation(d):
    return 2 / np.pi * ((1 + 2 * np.pi) ** d - 1)


@pytest.mark.parametrize("seed", range(4))
def test_every_part_on_random_boxes_with_a_point_anchor(seed):
    lower, anchor, upper = np.sort(np.random.default_rng(seed).uniform(-1, 1, (3, 3)), axis=0)
    terms = exponential_terms(np.abs(np.exp(W * upper) - np.exp(W * lower)), np.exp(W * anchor))
    v = hkjax.hardy_krause(exponential(), hkjax.Box(lower, upper), KEY, anchor, num_samples=2048)
    assert v.by_subset == pytest.approx(terms, rel=2e-3)
    for k in (1, 2, 3):
        assert v.by_order[k] == pytest.approx(sum(t for u, t in terms.items() if len(u) == k), rel=2e-3)
    np.testing.assert_allclose(
        v.by_input, [sum(t for u, t in terms.items() if j in u) for j in range(3)], rtol=2e-3
    )
    assert list(v.strongest(1)) == [max((u for u in terms if len(u) > 1), key=terms.get)]


def test_unanchored_l2_with_weights_array_outputs_and_a_shaped_input():
    mean_square, by_input, by_order = np.expm1(2 * W) / (2 * W), np.array([1, 2, 0.5]), {1: 2.0, 3: 0.25}
    terms = exponential_terms(by_input * W**2 * mean_square, mean_square)
    truth = math.sqrt(5 * sum(by_order.get(len(u), 0) * term for u, term in terms.items()))
    v = hkjax.hardy_krause(
        lambda x: jnp.array([1.0, -2.0]) * exponential()(x),
        hkjax.Box(0, np.ones((3, 1))),
        anchor=None,
        orders=[3, 1],
        norm="l2",
        order_weights=by_order,
        input_weights=by_input[:, None],
    )
    assert abs(v.value - truth) < 5 * v.stderr < 1e-3 * truth
    assert (v.kind, v.by_input.shape) == ("estimate", (3, 1))
    assert "only orders 1, 3" in repr(v)


def test_vitali_of_one_subset():
    v = hkjax.vitali(exponential(), 3, subset=(2, 0), anchor="lower", sampler="halton")
    assert (v.kind, float(v)) == ("estimate", pytest.approx(np.expm1(W[0]) * np.expm1(W[2]), rel=1e-3))


@pytest.mark.parametrize(
    ("d", "options"), [(1, {"num_samples": 256}), (3, {"num_samples": 256}), (3, {"rtol": 0.004})]
)
def test_error_bars_cover_the_truth(d, options):
    v = jax.vmap(lambda key: hkjax.hardy_krause(wave, d, key, **options))(jax.random.split(KEY, 600))
    covered = np.abs(v.value - wave_variation(d)) <= 1.96 * v.stderr
    low, high = v.interval()
    assert 0.9 <= covered.mean() <= ((low <= wave_variation(d)) & (wave_variation(d) <= high)).mean()
    assert np.mean(v.stderr) < 1.3 * np.std(v.value)
    assert (v.stderr <= 1.001 * options.get("rtol", 1) * v.value).all()


def test_sobol_beats_monte_carlo():
    sobol, plain = (hkjax.vitali(exponential(), 3, num_samples=4096, sampler=s) for s in ("sobol", "uniform"))
    assert sobol.stderr < plain.stderr / 10


def test_rtol_spends_points_where_they_help_and_has_no_gradient():
    v = hkjax.hardy_krause(lambda x: x[0] + jnp.sin(30 * x[1] * x[2]), 3, rtol=3e-3)
    assert v.stderr_by_order[2] / v.by_order[2] < 4e-3
    evenly = hkjax.hardy_krause(lambda x: x[0] + jnp.sin(30 * x[1] * x[2]), 3, num_samples=int(v.num_samples))
    assert v.stderr < evenly.stderr
    with pytest.raises(ValueError, match=r"rtol .* no gradient"):
        jax.grad(lambda w: hkjax.vitali(exponential(w), 3, rtol=0.1).value)(W)


def test_an_unreachable_rtol_warns():
    with pytest.warns(UserWarning, match="rtol was not reached"):
        assert not hkjax.vitali(wave, 2, rtol=1e-9).reliable


@pytest.mark.parametrize("anchor", ["lower", None])
def test_low_orders_in_784_dimensions(anchor):
    w = np.random.default_rng(0).uniform(-0.01, 0.01, 784).astype(np.float32)
    outside = np.ones(784) if anchor else np.expm1(w.astype(float)) / w
    ratios = np.abs(np.expm1(w)) / outside
    truths = outside.prod() * np.abs(np.poly(ratios)[1:4])
    v = hkjax.hardy_krause(exponential(w), 784, anchor=anchor, orders=(1, 2, 3), num_samples=16)
    for k, truth in enumerate(truths, start=1):
        assert abs(v.by_order[k] - truth) < 5 * v.stderr_by_order[k] + 1e-4 * truth < 0.1 * truth
    assert v.by_input.sum() == pytest.approx(sum(k * float(v.by_order[k]) for k in (1, 2, 3)), rel=1e-3)
    assert "random sample" in repr(v)


def test_drawn_subsets_are_uniform():
    chosen = np.sort(draws.draw(jax.random.bits(KEY, (20000, 3)), 6), axis=1)
    found, counts = np.unique(chosen, axis=0, return_counts=True)
    assert found.tolist() == [list(u) for u in itertools.combinations(range(6), 3)]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_composes_with_scan_vmap_and_grad_under_strict_promotion(x64):
    def variation(w):
        return hkjax.hardy_krause(exponential(w), 3, anchor="lower", num_samples=4096).value

    weights = np.abs([[W, 0.5 * W]], dtype=float)
    with jax.numpy_dtype_promotion("strict"):
        values, gradients = jax.jit(lambda ws: jax.lax.map(jax.vmap(jax.value_and_grad(variation)), ws))(
            weights
        )
    assert values.dtype == np.float64
    np.testing.assert_allclose(values, np.expm1(weights.sum(-1)), rtol=1e-3)
    np.testing.assert_allclose(gradients, np.exp(weights.sum(-1, keepdims=True)) * np.ones(3), rtol=2e-3)


def test_new_weights_do_not_recompile():
    hkjax.vitali(exponential(), 3, num_samples=32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stencils, "partials", None)
        patch.setattr(faces.Faces, "on_face", None)
        v = hkjax.vitali(exponential(W / 2), 3, jax.random.key(1), num_samples=32)
    assert v.value == pytest.approx(np.abs(np.expm1(W / 2)).prod(), rel=0.1)


def test_chunk_size_does_not_change_the_result(monkeypatch):
    results = []
    for chunk in (4, 4096):
        monkeypatch.setattr(stencils, "points_per_chunk", lambda *_, chunk=chunk: chunk)
        results.append(hkjax.hardy_krause(wave, 2, num_samples=256))
    np.testing.assert_allclose(*([v.value, v.stderr] for v in results), rtol=1e-4)


def test_units_and_constant_columns_do_not_matter():
    scale = np.array([1e-6, 1e6, 1.0])
    box = hkjax.Box.from_data(np.array([[0, 0, 2.0], [1, 1, 2.0]]) * scale)
    v = hkjax.hardy_krause(lambda x: (x / scale).prod(), box, num_samples=16)
    np.testing.assert_allclose([v.value, *v.by_input], [6, 4, 4, 0], rtol=1e-5)


def test_sample_counts_are_reported_and_errors_are_never_a_false_zero():
    v = hkjax.vitali(wave, 1, num_samples=100)
    assert (v.num_samples, v.num_replicates) == (128, 16)
    assert hkjax.vitali(wave, 1, num_samples=1).stderr > 0
    assert hkjax.vitali(wave, 1, num_replicates=1).stderr == np.inf
    with pytest.raises(dataclasses.FrozenInstanceError):
        v.value = 0


@pytest.mark.parametrize("f", [lambda x: jnp.log(x[0]), lambda x: jnp.log((x[0] - 0.5) ** 2 - 0.1)])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_poles_and_nans_give_no_finite_number(f):
    v = hkjax.hardy_krause(f, 1)
    assert not np.isfinite(v.value)
    assert "NaN or infinite" in repr(v)


def test_an_inner_pole_warns():
    with pytest.warns(UserWarning, match="singular"):
        assert not hkjax.hardy_krause(lambda x: 1 / (x[0] - 0.31), 1).reliable


@pytest.mark.filterwarnings("ignore:.*singular")
def test_an_integrable_singularity_is_right():
    assert hkjax.hardy_krause(lambda x: jnp.sqrt(x[0]), 1).value == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("d", [20, 784])
def test_all_orders_in_high_dimension_are_refused_before_tracing(d):
    with pytest.raises(ValueError, match=rf"3\^{d}.*orders=\(1, 2, 3\)"):
        hkjax.hardy_krause(pytest.fail, d)
    with pytest.raises(ValueError, match="smaller subset"):
        hkjax.vitali(pytest.fail, d)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"domain": (0, 1)}, TypeError, "domain must be"),
        ({"f": lambda x: x[3]}, ValueError, "reads index 3"),
        ({"f": lambda x: (x, x)}, TypeError, "one array"),
        ({"f": lambda x: np.sin(x)}, TypeError, "jax.numpy"),
        ({"anchor": "top"}, ValueError, "anchor must be"),
        ({"anchor": [0.5, 2.0]}, ValueError, "anchor lies outside"),
        ({"orders": (0, 1)}, ValueError, "orders must be at least 1"),
        ({"num_samples": 1e3}, TypeError, "num_samples must be an integer"),
        ({"domain": 12, "num_samples": 2**24}, ValueError, "above the limit"),
        ({"method": "grid", "grid_size": 10**5}, ValueError, "grid_size=100000"),
        ({"rtol": -1}, ValueError, "rtol must be positive"),
        ({"input_weights": [1, -1]}, ValueError, "input_weights has a negative"),
        ({"order_weights": {1: 1.0}}, ValueError, "no weight for order 2"),
        ({"order_weights": [1, 2, 3]}, ValueError, "order_weights has shape"),
        ({"domain": hkjax.Box([0, 1e9], [1, 1e9 + 1])}, ValueError, "too narrow for float32 at coordinate 1"),
        ({"mesh": 8}, TypeError, "mesh must be"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        hkjax.hardy_krause(**{"f": jnp.prod, "domain": 2} | options)
