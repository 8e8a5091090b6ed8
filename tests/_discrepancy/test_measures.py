import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from hkjax import Box, local_discrepancy, star_discrepancy
from hkjax.measures import Empirical, HeldOut, Product, Unknown


@pytest.mark.parametrize(
    "marginal",
    [
        stats.norm(),
        stats.Normal(),
        stats.norm.cdf,
        lambda t: (1 + math.erf(t / math.sqrt(2))) / 2,
        jax.scipy.stats.norm.cdf,
    ],
)
def test_every_way_to_give_a_marginal(marginal):
    points = np.random.default_rng(0).normal(size=(25, 2))
    expected = star_discrepancy(stats.norm.cdf(points)).upper
    assert star_discrepancy(points, Product([marginal] * 2)).upper == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("anchor", ["lower", "upper"])
def test_a_sample_that_equals_a_discrete_measure_has_no_discrepancy(anchor):
    coin = Product([stats.binom(2, 0.5, loc=-1)])
    assert star_discrepancy([-1, 0, 0, 1], coin, anchor=anchor).upper == pytest.approx(0, abs=1e-15)
    at_zero = Product([lambda t: jnp.where(t >= 0, 1.0, 0.0)])
    assert star_discrepancy([0], at_zero, anchor=anchor).upper == 0


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")
def test_scipys_newer_discrete_distributions_are_step_functions():
    values = local_discrepancy([0.0], [0.5, 1.0, 1.5], Product([stats.Binomial(n=2, p=0.5)]))
    np.testing.assert_allclose(values, [0.75, 0.25, 0.25])


def test_a_cdf_need_only_be_right_on_its_domain():
    s = star_discrepancy([0.0, 0.5, 1.0], Product([lambda t: t**2], 1))
    assert s.upper == pytest.approx(2 / 3 - 1 / 4)


def test_local_discrepancy_shapes_anchors_and_faces():
    points = [[0.5, 0.5], [1.0, 0.25]]
    assert local_discrepancy(points, [0.5, 0.5]) == 0.25
    assert local_discrepancy(points, [0.5, 0.5], closed=False) == -0.25
    assert local_discrepancy(points, [0.5, 0.25], anchor="upper") == 1 - 0.5 * 0.75
    assert local_discrepancy(points, [math.inf, 0.3], closed=False) == pytest.approx(0.2)
    assert local_discrepancy(points, np.zeros((3, 4, 2))).shape == (3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Product(stats.norm()), TypeError, "marginals must be a list"),
        (lambda: Product([stats.norm()], 1), ValueError, "domain holds only 0.34"),
        (lambda: Product([stats.uniform()], 2), ValueError, "domain has 2 coordinates"),
        (lambda: star_discrepancy([0, 1], Product([stats.norm.pdf])), ValueError, "not a CDF"),
        (lambda: star_discrepancy([0, 1], Product([stats.norm(scale=-1)])), ValueError, "not a CDF"),
        (lambda: star_discrepancy([2], Product([stats.uniform()])), ValueError, "points lies outside"),
        (lambda: Empirical([[0, math.inf]]), ValueError, "points has NaN or infinite"),
        (lambda: HeldOut([2.0], Box(0, 1)), ValueError, "points lies outside"),
        (lambda: Unknown("cube"), TypeError, "domain must be"),
        (lambda: local_discrepancy([[0, 0]], [0, 0], Unknown()), ValueError, "only star_discrepancy"),
        (lambda: local_discrepancy([[0, 0]], [0, 0, 0]), ValueError, "corners has shape"),
        (lambda: local_discrepancy([[0, 0]], [0, math.nan]), ValueError, "corners has NaN"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def exact_against_atoms(points, atoms, masses):
    """D* in one dimension, by trying both sides of every atom and point."""
    ends = np.union1d(points, atoms)[:, None]
    gaps = [
        compare(points, ends).mean(axis=1) - compare(atoms, ends) @ masses
        for compare in (np.less, np.less_equal)
    ]
    return np.abs(gaps).max()


@pytest.mark.parametrize(
    ("law", "shift"),
    [
        (lambda **loc: stats.binom(3, 0.5, **loc), 0.3),
        (lambda loc: stats.poisson(2.0, loc), -1.1),
        (lambda **loc: stats.yulesimon(alpha=11, **loc), 0),
        (lambda **loc: stats.hypergeom(20, 7, 12, **loc), 0.7),
        (lambda **loc: stats.rv_discrete(values=([0, 2, 5], [0.2, 0.5, 0.3]))(**loc), 0.1),
    ],
)
def test_discrete_laws_are_steps_at_their_shifted_atoms(law, shift):
    whole = np.arange(-1, 200)
    atoms, masses, measure = whole + shift, law(loc=0).pmf(whole), Product([law(loc=shift)])
    quantiles = law(loc=shift).ppf((np.arange(8) + 0.5) / 8)
    between = np.append(quantiles[:-1] + 0.4, quantiles[0])[np.append(quantiles[:-1] < quantiles[-1], True)]
    for points in (quantiles, between):
        truth = exact_against_atoms(points, atoms, masses)
        assert star_discrepancy(points, measure).upper == pytest.approx(truth, abs=1e-9)
    in_float32 = star_discrepancy(quantiles.astype(np.float32), measure).upper
    assert in_float32 == pytest.approx(exact_against_atoms(quantiles, atoms, masses), abs=1e-9)


@pytest.mark.parametrize(
    "law",
    [
        stats.truncate(stats.Normal(), -1, 1),
        2 * stats.Uniform(a=0, b=1) + 1,
        stats.Mixture([stats.Normal(mu=-1), stats.Normal(mu=2)]),
    ],
)
def test_a_continuous_law_with_a_pmf_method(law):
    points = law.icdf((np.arange(8) + 0.5) / 8)
    assert star_discrepancy(points, Product([law])).upper == pytest.approx(1 / 16)


def test_a_plain_cdf_need_not_exist_below_its_domain():
    assert star_discrepancy([0.0, 0.25], Product([np.sqrt], domain=1)).upper == 0.5
