"""What the theorems need of the sample, and that a refusal is not lost under `jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import stats

from hkjax import Bins, bounds, complexity
from tests.bounds.test_conventions import each_bound

pytestmark = pytest.mark.usefixtures("standard_promotion")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
QUICK = {"steps": 20, "num_samples": 64}
LINEAR = Partial(jnp.dot, np.zeros(2, np.float32))
NET = [(np.array([[1.0, -1.0], [0.5, 2.0]]), None), (np.array([[1.0], [2.0]]), None)]


def standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def test_a_prior_on_rows_that_the_sample_standardised_is_not_rigorous():
    bound = bounds.train_pac_bayes(LINEAR, standardised(X), X[:, 0] > 0, **QUICK)
    assert not bound.rigorous
    assert "x was standardised by these very rows" in repr(bound)
    assert "≤" not in repr(bound)


def test_the_prior_sees_nothing_of_the_rows_that_certify(monkeypatch):
    priors, unseen_rows = [], []

    def stay(outputs, loss, prior, rows, *_):
        priors.append(np.stack(prior))
        unseen_rows.append(np.isin(X[:, 0].astype(np.float32), rows.x[:, 0]))
        return prior

    monkeypatch.setattr("hkjax.bounds._posterior.learn_posterior", stay)
    options = {"loss": "absolute", "loss_range": 2, **QUICK}
    bounds.train_pac_bayes(LINEAR, X, X[:, 0], **options)
    other = np.where(unseen_rows[0][:, None], 100 * X + 7, X)
    bounds.train_pac_bayes(LINEAR, other, other[:, 0], **options)
    assert unseen_rows[0].sum() == 100
    np.testing.assert_array_equal(*priors)


def test_labels_that_the_sample_standardised_put_the_cap_in_its_units():
    options = {"bins": Bins.from_box(2, 2), "loss": "absolute", "loss_range": 2, "unlabelled": X[100:]}
    for y, is_fixed in ((X[:100, 0], True), (standardised(X[:100, 0]), False)):
        bound = bounds.variation_risk(jnp.sum, X[:100], y, **options)
        assert bound.rigorous == bound.unbinned.rigorous == is_fixed
    # The fresh rows vouch for one f, so the least of several such bounds is none.
    assert "for the least of m such bounds, divide delta by m" in repr(bound)


def test_variation_risk_keeps_the_digits_of_large_labels():
    x, y = RNG.random((2000, 1)), 1.7e9 + 20 * RNG.normal(size=2000)
    bound = bounds.variation_risk(lambda x: 1.7e9, x, y, Bins.from_box(1, 2), "absolute", loss_range=200)
    assert bound.terms["train_risk"] == pytest.approx(np.abs(y - 1.7e9).mean())


def absolute(w, data):
    return jnp.minimum(jnp.abs(w + data[0] - data[1]), 200)


@pytest.mark.parametrize("spread", [0, 1e6])
def test_a_gibbs_risk_refuses_labels_whose_loss_float32_would_change(spread):
    signal = np.float32(1.7e9 + spread * RNG.normal(size=200))
    data = signal, signal + 20 * RNG.normal(size=200)
    with pytest.raises(ValueError, match="Subtract a typical value"):
        bounds.gibbs_risk(absolute, 0.0, data, 1.0)
    assert np.isnan(jax.jit(lambda w: bounds.gibbs_risk(absolute, w, data, 1.0).value)(0.0))
    with jax.enable_x64(True):
        assert float(bounds.gibbs_risk(absolute, 0.0, data, 1.0)) == pytest.approx(16, abs=3)


def test_a_gibbs_risk_takes_large_values_that_float32_serves():
    prices = 3e5 + 1e4 * X[:, 0]
    assert float(bounds.gibbs_risk(absolute, 0.0, (prices, prices + 50), 1.0)) == pytest.approx(50, abs=0.5)
    with pytest.raises(ValueError, match="Subtract a typical value"):
        bounds.gibbs_risk(absolute, 0.0, (np.zeros(5), np.full(5, 2**32)), 1.0)


@each_bound
def test_no_refused_argument_gives_a_number_under_jit(bound, arguments, quantity, truth):
    names = [name for name in arguments if name != "two_sided"]

    def value(numbers):
        return bound(**arguments | numbers).value

    good, traced = {name: np.array(arguments[name], np.float32) for name in names}, jax.jit(value)
    for name in names:
        for bad in (-1, np.inf, np.nan):
            assert np.isnan(traced(good | {name: np.full_like(good[name], bad)})), (name, bad)


def errors(w, x):
    return x @ w < 0


def with_entry(value):
    return [(jnp.asarray(NET[0][0]).at[0, 0].set(value), None), NET[1]]


LABELS = (X[:, 0] > 0) * 1.0
REFUSED = {
    "depth": (lambda v: bounds.contracted_information(9, 1, 1, contraction=1, depth=v).value, 0.0),
    "contraction": (lambda v: bounds.contracted_information(9, 1, 1, contraction=v, depth=1).value, 2.0),
    "range of SGD": (lambda v: bounds.sgd_stability(9, [0.1], v, lipschitz=1, smoothness=1).value, -1.0),
    "std": (lambda v: bounds.gibbs_risk(errors, jnp.ones(2), X, v).value, -1.0),
    "mean": (lambda v: bounds.gibbs_risk(errors, v * jnp.ones(2), X, 1.0).value, np.nan),
    "data": (lambda v: bounds.gibbs_risk(errors, jnp.ones(2), v * X, 1.0).value, np.inf),
    "signs": (lambda v: bounds.fitted_rademacher(errors, jnp.ones(2), v * X, num_steps=1).value, np.nan),
    "class": (lambda v: bounds.spectral_margin(NET, X, v * LABELS, 1.0).value, 3.0),
    "x": (lambda v: bounds.linear_class(v * X, 1, 0.05, 1, lipschitz=1).value, np.inf),
    "prior": (lambda v: bounds.gaussian_kl(jnp.ones(2), v, 1.0, 1.0), np.inf),
    "hinge": (lambda v: complexity.fisher_rao(NET, X, v * LABELS, "hinge"), 3.0),
    "teacher": (
        lambda v: complexity.lipschitz_bound(NET, loss="absolute", teacher=jnp.sum, teacher_lipschitz=v),
        -1.0,
    ),
    "path norm": (lambda v: complexity.path_norm(with_entry(v)), np.nan),
    "Lipschitz": (lambda v: complexity.lipschitz_bound(with_entry(v)), np.nan),
    "spectral": (lambda v: complexity.spectral_complexity(with_entry(v)), np.nan),
    "power": (lambda v: complexity.spectral_norms(with_entry(v), method="power")[0], np.nan),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_refused_outside_jit_is_nan_inside(name):
    call, bad = REFUSED[name]
    with pytest.raises(ValueError, match=r"must|NaN|two classes"):
        call(bad)
    assert np.isnan(jax.jit(call)(bad))


def test_ranks_of_nan_weights_are_negative_under_jit():
    for measure in (complexity.ranks, complexity.kernel_dimensions):
        assert jax.jit(lambda v, measure=measure: measure(with_entry(v)))(np.nan).tolist() == [-1, 1]


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_keys_of_other_implementations(impl):
    key, x = jax.random.key(0, impl=impl), np.linspace(-1, 3, 50)
    risk = bounds.gibbs_risk(lambda w, x: w > x, jnp.zeros(()), x, 1.0, key, num_samples=4096, batch_size=3)
    assert abs(risk.value - stats.norm.sf(x).mean()) < 4 * risk.stderr < 0.03
    size = bounds.empirical_rademacher([[1.0, 1.0], [-1.0, -1.0]], key)
    assert abs(size.value - 0.5) < 4 * size.stderr
    exact = complexity.spectral_norms(NET)
    np.testing.assert_allclose(complexity.spectral_norms(NET, key, method="power"), exact, rtol=1e-4)
    term = bounds.variation_complexity(lambda x: x[0], Bins.from_box(2, 8), 10_000, key)
    assert float(term) == pytest.approx(0.03, abs=0.005)
