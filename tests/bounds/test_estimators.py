import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import optimize, special, stats

from hkjax import bounds

X = np.random.default_rng(0).normal(size=(8, 3))
SIGNS = np.array(list(itertools.product([-1, 1], repeat=8)))


def test_empirical_rademacher_is_unbiased_with_an_honest_error():
    truth = (SIGNS @ (X + 5)).max(1).mean() / 8
    keys = jax.random.split(jax.random.key(0), 400)
    estimate = jax.jit(jax.vmap(lambda key: bounds.empirical_rademacher(X.T + 5, key, num_samples=64)))(keys)
    assert estimate.value.mean() == pytest.approx(truth, rel=0.02)
    assert estimate.value.std() == pytest.approx(float(estimate.stderr.mean()), rel=0.15)


def test_fitting_signs_approaches_the_complexity_of_a_ball_from_below():
    model = nnx.Linear(3, 1, use_bias=False, rngs=nnx.Rngs(0))
    before = model.kernel[...]
    options = {
        "project": optax.projections.projection_l2_ball,
        "optimizer": optax.sgd(1.0),
        "num_samples": 512,
    }
    short, long = (
        bounds.fitted_rademacher(lambda m, x: m(x), model, X, num_steps=steps, **options)
        for steps in (1, 100)
    )
    truth = np.linalg.norm(SIGNS @ X, axis=1).mean() / 8
    assert short.value < truth - 3 * short.stderr
    assert abs(long.value - truth) < 3 * long.stderr
    assert (model.kernel[...] == before).all()
    bound = bounds.rademacher(8, long, loss_range=1)
    assert not bound.rigorous
    assert "estimate of an upper bound" in repr(bound)


@pytest.mark.parametrize("risk", [0, 1e-6, 0.02, 0.5, 0.99, 1])
@pytest.mark.parametrize("n", [10, 10**4, 10**8])
def test_the_kl_inverse_equals_a_root_finders(risk, n):
    budget = (3 + np.log(2 * n**0.5 / 0.05)) / n

    def excess(p):
        return special.rel_entr([risk, 1 - risk], [p, 1 - p]).sum() - budget

    truth = 1 if excess(1 - 1e-15) < 0 or risk == 1 else optimize.brentq(excess, risk, 1 - 1e-15, xtol=1e-18)
    assert float(bounds.pac_bayes_kl(n, 3, risk, loss_range=1)) == pytest.approx(
        truth - risk, rel=1e-6, abs=1e-12
    )


def test_the_kl_inverse_has_the_right_derivatives():
    def gap(kl, risk):
        return bounds.pac_bayes_kl(1000, kl, risk, loss_range=1).value

    slopes = jax.jit(jax.grad(gap, (0, 1)))
    by_kl, by_risk = slopes(20.0, 0.1)
    assert by_kl == pytest.approx((gap(20.001, 0.1) - gap(19.999, 0.1)) / 0.002, rel=1e-4)
    assert by_risk == pytest.approx((gap(20, 0.1001) - gap(20, 0.0999)) / 0.0002, rel=1e-4)
    assert np.isfinite([slopes(20.0, 0.0), slopes(20.0, 1.0), slopes(1e9, 0.5)]).all()


def test_gaussian_kl_equals_quadrature():
    posterior, prior = {"a": X[0], "b": [X[1, 0]]}, {"a": X[2], "b": [X[3, 0]]}
    std = {"a": np.array([0.5, 1, 2]), "b": [0.3]}
    t = np.linspace(-25, 25, 20_001)[:, None]
    q, p = stats.norm([*X[0], X[1, 0]], [0.5, 1, 2, 0.3]), stats.norm([*X[2], X[3, 0]], 0.7)
    truth = np.trapezoid(q.pdf(t) * (q.logpdf(t) - p.logpdf(t)), t, axis=0).sum()
    assert bounds.gaussian_kl(posterior, prior, std, 0.7) == pytest.approx(truth, rel=1e-5)
    assert bounds.gaussian_kl(posterior, posterior, 0.1, 0.1) == 0


def test_gaussian_kl_counts_only_a_modules_parameters():
    posterior, prior = (nnx.BatchNorm(3, rngs=nnx.Rngs(0)) for _ in range(2))
    posterior.mean[...] += 100
    prior.mean[...] += 100
    posterior.bias[...] += 2
    assert bounds.gaussian_kl(posterior, prior, 1.0, 1.0) == 6
    # Each of the six parameters adds σ − 1/σ.
    assert jax.grad(lambda std: bounds.gaussian_kl(posterior, prior, std, 1.0))(2.0) == pytest.approx(9)


def test_gibbs_risk_equals_its_closed_form_and_has_its_gradient():
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))

    def risk(std):
        return bounds.gibbs_risk(
            lambda m, data: m(data["x"]) ** 2, model, {"x": X}, std, num_samples=4000
        ).value

    value, slope = jax.jit(jax.value_and_grad(risk))(0.5)
    spread = np.mean(np.sum(X**2, axis=1) + 1)
    assert value == pytest.approx(np.mean((X @ np.asarray(model.kernel[...])) ** 2) + 0.25 * spread, rel=0.05)
    assert slope == pytest.approx(spread, rel=0.08)


def test_a_sampled_gibbs_risk_is_paid_for():
    # The loss is one coin flip a draw, so 20 draws say little, however many examples there are.
    def trial(key):
        risk = bounds.gibbs_risk(lambda w, x: x * w < 0, 0.0, jnp.ones(2), 1.0, key, num_samples=20)
        return [bounds.pac_bayes_kl(10**6, 0, given, 0.1, 1) for given in (risk, risk.value)]

    paid, unpaid = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 1000))
    assert paid.rigorous
    assert 0 < np.mean(paid.terms["risk_bound"] < 0.5) <= 0.1 < np.mean(unpaid.terms["risk_bound"] < 0.5)


def test_leave_one_out_equals_the_closed_form_for_least_squares():
    y, fresh = np.arange(8.0), X[::-1] + 1

    def losses(w, data):
        return (data[0] @ w - data[1]) ** 2

    def train(data):
        return np.linalg.lstsq(*data)[0]

    inverse, w = np.linalg.inv(X.T @ X), train((X, y))
    residuals = (y - X @ w) / (1 - np.einsum("ij,jk,ik->i", X, inverse, X))
    changes = np.abs(
        [losses(v, (fresh, y)) - losses(w, (fresh, y)) for v in w - residuals[:, None] * X @ inverse]
    )
    result = bounds.leave_one_out_stability(train, losses, (X, y), (fresh, y))
    assert float(result.leave_one_out_risk) == pytest.approx(np.mean(residuals**2))
    assert float(result.pointwise) == pytest.approx(np.mean(residuals**2 - (y - X @ w) ** 2))
    assert float(result.hypothesis) == pytest.approx(changes.mean())
    assert float(result.uniform) >= changes.max() * (1 - 1e-9)
    assert not bounds.uniform_stability(8, result.uniform, loss_range=1).rigorous
    some = bounds.leave_one_out_stability(train, losses, (X, y), (fresh, y), num_samples=3)
    assert some.hypothesis.num_samples == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.empirical_rademacher(X[0]), "models, examples"),
        (lambda: bounds.empirical_rademacher(X, num_samples=1), "at least 2"),
        (lambda: bounds.gaussian_kl([X], [X, X], 1, 1), "prior_mean is not shaped"),
        (lambda: bounds.gaussian_kl([X], [X.T], 1, 1), "prior_mean is not shaped"),
        (lambda: bounds.gaussian_kl([X], [X], 0, 1), "posterior_std must be positive"),
        (lambda: bounds.gibbs_risk(lambda w, x: (x @ w).mean(), X[0], X, 1), "one value for each"),
        (lambda: bounds.gibbs_risk(lambda w, x: x, X[0], (X, X[1:]), 1), "same examples"),
        (lambda: bounds.leave_one_out_stability(len, lambda m, z: z, [1], [1]), "at least two"),
        (lambda: bounds.leave_one_out_stability(len, lambda m, z: z * np.nan, [1, 2], [1]), "NaN"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_state_that_differs_from_the_priors_is_refused():
    prior = nnx.Sequential(nnx.Linear(3, 3, rngs=nnx.Rngs(0)), nnx.BatchNorm(3, rngs=nnx.Rngs(0)))
    fitted = nnx.clone(prior)
    fitted(jnp.asarray(X))
    variables = {"params": {"w": np.ones(2)}, "batch_stats": {"mean": np.array([0.3, 0.0])}}
    states = nnx.state(fitted), nnx.state(prior)
    for posterior, other in ((fitted, prior), (fitted, 0.0), states, (variables, variables["params"])):
        with pytest.raises(ValueError, match=r"state .*mean.*differs from prior_mean's"):
            bounds.gaussian_kl(posterior, other, 0.1, 0.1)
    assert np.isnan(nnx.jit(lambda *models: bounds.gaussian_kl(*models, 0.1, 0.1))(fitted, prior))
    assert bounds.gaussian_kl(fitted, nnx.clone(fitted), 0.1, 0.1) == 0
    assert bounds.gaussian_kl(prior, 0.0, 0.1, 0.1) > 0


def test_gibbs_risk_takes_no_statistics_from_the_sample():
    model = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
    risk = bounds.gibbs_risk(lambda m, x: m(x)[:, 0], model, X + 10, std=1e-6)
    assert risk.value == pytest.approx(X[:, 0].mean() + 10, rel=1e-3)


def test_fitted_rademacher_takes_an_optimiser_with_a_line_search():
    def losses(w, x):
        return jnp.tanh(x @ w)

    found = bounds.fitted_rademacher(losses, jnp.zeros(4), jnp.eye(4), optimizer=optax.lbfgs(), num_steps=20)
    assert found.value == pytest.approx(1, abs=1e-3)
    with pytest.raises(TypeError, match="optimizer must be"):
        bounds.fitted_rademacher(losses, jnp.zeros(4), jnp.eye(4), optimizer=optax.adam)
