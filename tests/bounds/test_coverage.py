"""Each bound in a seeded simulation whose true risk is known, and the false variants beside it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

from hkjax import bounds
from tests.bounds import simulations

TRIALS, DELTA = 4000, 0.1


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def failure_rate(gaps, bound):
    assert not np.any(bound.vacuous)
    return np.mean(gaps > bound.value)


def coin_gaps(rng, n, coins, risk=0.5):
    """The gaps of models with independent 0-1 losses, shaped (trials, coins)."""
    return risk - rng.binomial(n, risk, (TRIALS, coins)) / n


def test_hoeffding_needs_the_range_and_a_fixed_model(rng):
    gaps = np.abs(coin_gaps(rng, 200, 100))
    assert 0 < failure_rate(10 * gaps[:, 0], bounds.hoeffding(200, DELTA, 10)) <= DELTA
    assert failure_rate(10 * gaps[:, 0], bounds.hoeffding(200, DELTA, 1)) > 0.5
    assert failure_rate(gaps.max(1), bounds.hoeffding(200, DELTA, 1)) > 0.5
    assert 0 < failure_rate(gaps.max(1), bounds.finite_class(200, 100, DELTA, 1)) <= DELTA


@pytest.mark.parametrize("n", [1, 17, 400])
def test_clopper_pearson_fails_with_exactly_delta_at_its_own_values_and_less_elsewhere(n):
    errors = np.arange(n + 1)
    values = bounds.clopper_pearson(n, errors, DELTA).value
    assert stats.binom.cdf(errors[:-1], n, values[:-1]) == pytest.approx(DELTA)
    assert values[-1] == 1
    for risk in np.linspace(0.001, 0.999, 50):
        assert stats.binom.pmf(errors, n, risk) @ (values < risk) <= DELTA


def test_clopper_pearson_takes_counts_that_can_be_read():
    for n, errors in [(400, 0.01), (400, 401), (400, -1)]:
        with pytest.raises(ValueError, match="num_errors must be a count"):
            bounds.clopper_pearson(n, errors)
    with pytest.raises(TypeError, match="Pass its sum"):
        bounds.clopper_pearson(2, [True, False])
    with pytest.raises(TypeError, match="num_errors is traced"):
        jax.jit(lambda errors: bounds.clopper_pearson(400, errors))(4)


def test_vc_on_thresholds(rng):
    # The worst gap over thresholds is the Kolmogorov–Smirnov statistic.
    excess = np.arange(1, 201) / 200 - np.sort(rng.uniform(size=(TRIALS, 200)))
    above, below = excess.max(1), (1 / 200 - excess).max(1)
    assert failure_rate(below, bounds.vc(200, 1, DELTA)) <= DELTA
    assert failure_rate(np.maximum(above, below), bounds.vc(200, 1, DELTA, two_sided=True)) <= DELTA


def test_rademacher_on_a_finite_class(rng):
    losses = rng.integers(0, 2, (100, 30, 300))
    sizes = np.array([float(bounds.empirical_rademacher(table, num_samples=64)) for table in losses])
    gaps = 0.5 - losses.mean(2)
    assert failure_rate(gaps.max(1), bounds.rademacher(300, sizes, DELTA, 1)) <= DELTA
    assert failure_rate(np.abs(gaps).max(1), bounds.rademacher(300, sizes, DELTA, 1, two_sided=True)) <= DELTA


def test_rademacher_needs_the_range(rng):
    # One model has complexity zero, whatever its loss: here the hinge loss of a prediction of ±9.
    gaps = 10 * coin_gaps(rng, 200, 1)
    assert failure_rate(gaps, bounds.rademacher(200, 0, DELTA, 10)) <= DELTA
    assert failure_rate(gaps, bounds.rademacher(200, 0, DELTA, 1)) > 1.5 * DELTA


def test_linear_class(rng):
    # For the loss w·x with ‖w‖ <= 2 and x uniform on a sphere, the worst gap is 2 ‖mean x‖.
    x = rng.normal(size=(200, 100, 5))
    x /= np.linalg.norm(x, axis=2, keepdims=True)
    bound = bounds.linear_class(x[0], 2, DELTA, (-2, 2), lipschitz=1)
    assert failure_rate(2 * np.linalg.norm(x.mean(1), axis=1), bound) <= DELTA
    truth = 2 * np.linalg.norm(rng.choice([-1, 1], (TRIALS, 100)) @ x[0] / 100, axis=1).mean()
    assert truth <= bound.terms["rademacher_complexity"] <= 1.1 * truth


@pytest.mark.parametrize("risk", [0.05, 0.5])
@pytest.mark.parametrize("sharpness", [0, 30, 1e4])
def test_pac_bayes_for_gibbs_posteriors(rng, risk, sharpness):
    gaps = coin_gaps(rng, 200, 50, risk)
    posterior = special.softmax(sharpness * gaps, axis=1)
    gap, kl = (posterior * gaps).sum(1), special.rel_entr(posterior, 1 / 50).sum(1).clip(0)
    assert failure_rate(gap, bounds.mcallester(200, kl, DELTA, 1)) <= DELTA
    assert failure_rate(gap, bounds.pac_bayes_kl(200, kl, risk - gap, DELTA, 1)) <= DELTA


def test_the_constant_of_the_kl_form():
    # E exp(n kl(train, true)) is largest for coin flips, where it is this sum whatever their bias.
    for n in [*range(1, 200), 10**3, 10**5]:
        k = np.arange(n + 1)
        assert np.sqrt(n) <= stats.binom.pmf(k, n, k / n).sum() <= 2 * np.sqrt(n)


def test_stability_of_the_sample_mean(rng):
    # On fair coin flips with the squared loss, leaving one out moves the loss by at most 2 / (n - 1).
    n = 2000
    mean = rng.binomial(n, 0.5, TRIALS) / n
    true, train, beta = 0.25 + (mean - 0.5) ** 2, mean * (1 - mean), 2 / (n - 1)
    left_out = train * (n / (n - 1)) ** 2
    assert failure_rate(true - left_out, bounds.hypothesis_stability(n, beta, DELTA, 1)) <= DELTA
    assert failure_rate(true - train, bounds.pointwise_stability(n, beta, beta, DELTA, 1)) <= DELTA
    assert failure_rate(true - train, bounds.uniform_stability(n, beta, DELTA, 1)) <= DELTA


def test_a_perfectly_stable_algorithm_leaves_only_sampling_error(rng):
    gaps = coin_gaps(rng, 200, 1)
    assert 0 < failure_rate(gaps, bounds.uniform_stability(200, 0, DELTA, 1)) <= DELTA
    assert failure_rate(gaps, bounds.hypothesis_stability(200, 0, DELTA, 1)) <= DELTA


def test_one_stability_alone_does_not_bound_the_gap(rng):
    n = 100
    data, fresh = rng.uniform(size=n), rng.uniform(size=50)
    # A memoriser has gap 1, and leaving an example out changes nothing on fresh ones.
    stability = bounds.leave_one_out_stability(lambda s: s, lambda s, z: ~np.isin(z, s), data, fresh)
    assert (float(stability.hypothesis), float(stability.pointwise)) == (0, 1)
    assert float(bounds.pointwise_stability(n, stability.hypothesis, 0, DELTA, 1)) < 1
    assert float(bounds.pointwise_stability(n, stability.hypothesis, stability.pointwise, DELTA, 1)) > 1
    # One that errs on fresh examples only when given exactly n also has gap 1, and no change on its own.
    stability = bounds.leave_one_out_stability(
        lambda s: s, lambda s, z: ~np.isin(z, s) * (len(s) == n), data, fresh
    )
    assert (float(stability.hypothesis), float(stability.pointwise)) == (1, 0)
    assert float(bounds.pointwise_stability(n, 0, stability.pointwise, DELTA, 1)) < 1


def sgd_gap(rng, n, step_sizes, shape, slope):
    """The expected gap for the loss shape(w) z, with z = ±1 fair, whose true risk is zero."""
    z, w = rng.choice([-1.0, 1.0], (5 * TRIALS, n)), np.zeros(5 * TRIALS)
    for size in step_sizes:
        w -= size * slope(w) * z[np.arange(len(z)), rng.integers(n, size=len(z))]
    return -np.mean(shape(w) * z.mean(1))


def test_convex_sgd_is_within_a_factor_two_on_a_linear_loss(rng):
    steps = np.full(100, 0.01)
    gap = sgd_gap(rng, 20, steps, lambda w: w, np.ones_like)
    assert gap == pytest.approx(
        float(bounds.sgd_stability(20, steps, lipschitz=1, smoothness=0)) / 2, rel=0.05
    )


def test_nonconvex_sgd(rng):
    gap = sgd_gap(rng, 100, 1 / np.arange(1, 101), np.sin, np.cos)
    bound = bounds.nonconvex_sgd_stability(100, 100, (-1, 1), first_step_size=1, lipschitz=1, smoothness=1)
    assert 0 < gap < float(bound) < 0.5


@pytest.mark.parametrize(
    ("c", "lipschitz", "smoothness"), [(1, 1, 1), (0.01, 3, 2), (0.5, 0.1, 9), (2, 5, 0.1)]
)
@pytest.mark.parametrize("num_steps", [1, 30, 3000])
def test_the_constant_of_nonconvex_sgd(c, lipschitz, smoothness, num_steps):
    # Two runs on samples that differ in one example drift apart by this recursion, unless the example
    # is drawn in the first t0 steps, which costs t0 B / n. The bound must cover the best whole t0.
    n, width, t = 50, 2.0, np.arange(1, num_steps + 1)
    growth = np.append(np.cumsum(np.log1p(smoothness * c / t)[::-1])[::-1][1:], 0)
    drift = np.append(np.cumsum((2 * c * lipschitz / (t * n) * np.exp(growth))[::-1])[::-1], 0)
    best = np.min(np.arange(num_steps + 1) * width / n + lipschitz * drift)
    constants = {"first_step_size": c, "lipschitz": lipschitz, "smoothness": smoothness}
    assert best <= float(bounds.nonconvex_sgd_stability(n, num_steps, width, **constants))


@pytest.mark.usefixtures("standard_promotion")
def test_the_convex_bound_fails_for_adam(rng):
    # Adam's steps do not shrink with the gradient. The loss is 0.01 w z, whose true risk is zero.
    z, steps = rng.choice([-1.0, 1.0], (TRIALS, 20)), np.full(100, 0.01)
    adam, w = optax.adam(steps[0]), jnp.zeros(TRIALS)

    def step(carry, gradient):
        update, state = adam.update(gradient, carry[1])
        return (carry[0] + update, state), None

    (w, _), _ = jax.lax.scan(step, (w, adam.init(w)), 0.01 * z.T[rng.integers(20, size=100)])
    bound = bounds.sgd_stability(20, steps, lipschitz=0.01, smoothness=0)
    assert -np.mean(0.01 * w * z.mean(1)) > 10 * float(bound)
    assert all(word in repr(bound) for word in ("Adam", "no neural net"))


def test_mutual_information_and_its_contraction(rng):
    # The best of 64 coins holds at most ln 64 nats. A layer that erases the choice half the time halves that.
    gaps = coin_gaps(rng, 100, 64)
    best, bound = gaps.max(1), float(bounds.mutual_information(100, np.log(64), 1))
    assert 0.75 * bound < best.mean() < bound
    contracted = float(bounds.contracted_information(100, np.log(64), 1, contraction=0.5, depth=3))
    assert np.where(rng.uniform(size=TRIALS) < 0.25, best, gaps[:, 0]).mean() < contracted
    # Layers that lose rank need not contract: projecting the choice onto one coordinate keeps all of it.
    assert best.mean() > contracted
    assert float(bounds.contracted_information(100, np.log(64), 1, contraction=1, depth=3)) == bound


def test_risk_decomposition(rng):
    risks = np.linspace(0.3, 0.5, 40)
    train = rng.binomial(1000, risks, (TRIALS, 40)) / 1000
    second = np.argsort(train)[:, 1]
    slack = train[np.arange(TRIALS), second] - train.min(1)
    gap = bounds.finite_class(1000, 40, DELTA, 1)
    bound = bounds.risk_decomposition(gap, optimization_error=slack, model_error=0.1)
    assert failure_rate(risks[second] - 0.2, bound) <= DELTA


# A number of samples, and a delta so small that their failures can be too many.
QUICK_SLICE = {
    simulations.formulas: (200, DELTA),
    simulations.given_posterior: (20, 0.002),
    simulations.on_bins: (40, 0.002),
    simulations.table_report: (10, 0.001),
    simulations.linear_report: (2, 0.002),
    simulations.relu_report: (2, 0.002),
    simulations.trained_posterior: (1, 5e-5),
}


@pytest.mark.parametrize("experiment", QUICK_SLICE)
@pytest.mark.usefixtures("standard_promotion")
def test_learners_that_try_to_memorise(experiment):
    count, delta = QUICK_SLICE[experiment]
    tallies = simulations.simulate(experiment, count, delta)
    assert {name: tally for name, tally in tallies.items() if not tally.holds} == {}
    # The margin bound is vacuous on samples of this size.
    assert {name for name, tally in tallies.items() if not tally.informative} <= {"report, spectral margin"}


# For each bound: its experiment, and a part to replace with one that is wrong.
RISK, POSTERIOR = "hkjax.bounds._binned.risk", "hkjax.bounds._posterior"
BROKEN = {
    "vc": (simulations.formulas, "hkjax.bounds.vc", lambda n, _, delta: bounds.hoeffding(n, delta, 1)),
    "variation_risk": (simulations.on_bins, f"{RISK}.sketches.code_length", lambda cells, *_: 0.0 * cells),
    "variation_risk, unbinned": (simulations.on_bins, f"{RISK}._distance", lambda *_: 0),
    "report, finite class": (simulations.table_report, "hkjax._report.classical.count_bits", lambda *_: 32),
    "train_pac_bayes": (simulations.trained_posterior, f"{POSTERIOR}._split", lambda rows, *_: (rows, rows)),
}


@pytest.mark.parametrize("name", BROKEN)
@pytest.mark.usefixtures("standard_promotion")
def test_the_same_samples_catch_a_broken_bound(monkeypatch, name):
    experiment, target, replacement = BROKEN[name]
    count, delta = QUICK_SLICE[experiment]
    monkeypatch.setattr(target, replacement)
    assert not simulations.simulate(experiment, count, delta)[name].holds
