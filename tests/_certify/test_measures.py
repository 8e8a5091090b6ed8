"""Means under product measures: far tails, tails that a domain cuts off, and atoms."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from hkjax import Box, certify
from hkjax._certify.masses import MASS_ERROR
from hkjax._discrepancy import marginals
from hkjax.measures import Product

TABLE = stats.rv_discrete(values=([0, 0.7, 1], [0.2, 0.5, 0.3]))


def mean(f, marginal, *domain, **options):
    measure = Product([marginal], Box(*np.array(domain, float)[:, None]) if domain else None)
    return certify.mean(lambda x: f(x[0]), measure, progress=False, **{"budget": 1} | options)


def tilted(rate):
    rate = np.array([rate], float)
    return lambda x: jnp.exp(rate[0:1] * x[None])[0]


@pytest.mark.parametrize(
    ("rate", "marginal", "domain", "truth"),
    [
        (10, stats.truncnorm(-20, 20), (), math.exp(50)),
        (-10, stats.truncnorm(-20, 20), (), math.exp(50)),
        (20, stats.truncnorm(-20, 20, loc=-3, scale=0.5), (), math.exp(-10)),
        (10, stats.truncate(stats.Normal(), -20, 20), (), math.exp(50)),
        (0.99, stats.truncexpon(100), (), -100 * math.expm1(-1)),
        (400, stats.beta(2, 200), (), float(mpmath.hyp1f1(2, 202, 400))),
        (math.log(2), stats.binom(1000, 0.1), (), 1.1**1000),
        (math.log(2), stats.binom(1000, 0.001), (), 1.001**1000),
        (-math.log(2), stats.binom(1000, 0.9, loc=-1000.5), (), 1.1**1000 * 2**0.5),
        (math.log(2), stats.Binomial(n=1000, p=0.1), (), 1.1**1000),
        (1, stats.betabinom(100, 1, 100), (), float(mpmath.hyp2f1(-100, 1, 101, 1 - mpmath.e))),
        (50, stats.rv_discrete(values=([0, 1], [1, 1e-20])), (), 1 + 1e-20 * math.exp(50)),
        (1e-7, stats.randint(0, 10**7), (), math.expm1(1) / math.expm1(1e-7) / 1e7),
        # The domain cuts these tails off.
        (10, stats.norm(), (-8, 8), math.exp(50)),
        (-10, stats.Normal(), (-8, 8), math.exp(50)),
        (1, stats.norm(), (-8, 8), math.exp(0.5)),
        (2, stats.poisson(5), (0, 35), math.exp(5 * math.expm1(2))),
        (2, stats.skellam(3, 3), (-25, 25), math.exp(6 * math.cosh(2) - 6)),
        (math.log(2), stats.binom(1000, 0.1), (20, 180), 1.1**1000),
        (-10, special.ndtr, (-20, 20), math.exp(50)),
        (1, special.ndtr, (-9, 9), math.exp(0.5)),
    ],
)
def test_a_mean_that_a_tail_decides(rate, marginal, domain, truth):
    found = mean(tilted(rate), marginal, *domain)
    assert found.lower <= truth <= found.upper
    assert found.converged


def test_a_power_under_a_binomial():
    found = mean(lambda x: 2.0**x, stats.binom(1000, 0.1))
    assert found.lower <= 1.1**1000 <= found.upper < 1.01 * found.lower


@pytest.mark.parametrize(
    ("rate", "marginal", "domain", "truth"),
    [
        (10, special.ndtr, (-20, 20), math.exp(50)),
        (-10, lambda x: (1 + math.erf(x / 2**0.5)) / 2, (-20, 20), math.exp(50)),
        (300, stats.argus(1), (), None),
        (2, stats.expon(), (0, 30), math.inf),
    ],
)
def test_a_tail_without_digits_widens_the_bracket(rate, marginal, domain, truth):
    truth = truth or marginal.expect(lambda x: math.exp(rate * x), points=[0.9, 0.99])
    found = mean(tilted(rate), marginal, *domain, budget=0.2)
    assert found.lower <= truth <= found.upper


def test_a_tail_outside_the_domain_is_named_where_it_spoils_the_mean():
    found = mean(jnp.log, stats.norm(10, 1), 2, 18)
    assert found.upper == math.inf
    assert "marginal 0 has mass outside the domain" in found.notes[-1]
    with pytest.raises(ValueError, match="too heavy to follow"):
        mean(jnp.log, stats.zipf(8), 1, 1000)
    found = mean(jnp.square, stats.t(10), -100, 100)
    assert found.lower <= 1.25 <= found.upper < 1.01 * found.lower


def with_atoms(x):
    return 0.2 * (x >= 0) + 0.5 * (x >= 0.7) + 0.3 * x


@pytest.mark.parametrize("is_x64", [False, True])
@pytest.mark.parametrize(
    ("marginal", "domain", "edge", "below", "on"),
    [
        (TABLE, (), 0.7, 0.2, 0.5),
        (TABLE, (-1, 1), 0.0, 0, 0.2),
        (TABLE(loc=0.25), (), 1.25, 0.7, 0.3),
        (stats.binom(4, 0.5), (), 2, 5 / 16, 6 / 16),
        (stats.Binomial(n=4, p=0.5), (0, 16), 1, 1 / 16, 4 / 16),
        (stats.poisson(1, loc=0.5), (0, 40), 1.5, 1 / math.e, 1 / math.e),
        (with_atoms, (0, 1), 0.7, 0.41, 0.5),
        (with_atoms, (0, 1), 0.0, 0, 0.2),
    ],
)
def test_an_atom_on_a_jump_is_on_the_side_that_f_gives_it(marginal, domain, edge, below, on, is_x64):
    edge = np.array([edge], float)

    def f(x):
        return 1 + (x[None] < edge).astype(x.dtype)[0] + 4 * (x[None] <= edge).astype(x.dtype)[0]

    with jax.enable_x64(is_x64):
        found = mean(f, marginal, *domain, rtol=1e-4)
    assert found.lower <= 1 + 5 * below + 4 * on <= found.upper
    assert found.converged


def test_an_atom_and_its_float32_rounding():
    found = mean(lambda x: (x >= 0.7).astype(x.dtype), TABLE)
    assert 0.799 < found.lower <= 0.8 <= found.upper < 0.801
    level = jnp.array(0.7)
    found = mean(lambda x: (x <= level).astype(x.dtype), TABLE)
    assert 0.699 < found.lower <= 0.7 <= found.upper < 0.701


def test_a_point_mass_beside_other_marginals():
    measure = Product([stats.rv_discrete(values=([3], [1])), stats.uniform(1e6, 1e-3), TABLE])
    found = certify.mean(lambda x: x[0] * (x[1] - 1e6) + x[2], measure, rtol=1e-3)
    assert found.lower <= 1.5e-3 + 0.65 <= found.upper < 1.001 * found.lower


def _gamma(x):
    return mpmath.gammainc(3.5, x, regularized=True)


@pytest.mark.parametrize(
    ("marginal", "at", "survival"),
    [
        (stats.norm(), np.linspace(-30, 30, 41), lambda x: mpmath.ncdf(-x)),
        (
            stats.truncnorm(-20, 20),
            np.linspace(-19, 19, 39),
            lambda x: (mpmath.ncdf(-x) - mpmath.ncdf(-20)) / (1 - 2 * mpmath.ncdf(-20)),
        ),
        (stats.gamma(3.5), np.geomspace(1e-9, 600, 40), _gamma),
        (
            stats.beta(2.5, 80),
            np.linspace(0.001, 0.99, 40),
            lambda x: mpmath.betainc(80, 2.5, 0, 1 - x, True),
        ),
        (
            stats.binom(1000, 0.1),
            np.arange(0.0, 500, 25),
            lambda k: mpmath.betainc(k + 1, 1000 - k, 0, 0.1, True),
        ),
    ],
)
def test_scipys_tails_are_within_their_allowance(marginal, at, survival):
    with mpmath.workprec(1000):
        for x, below, above in zip(at, *marginals.tails(marginal, at), strict=True):
            truth = survival(mpmath.mpf(x))
            assert abs(above - truth) <= MASS_ERROR / 2 * truth
            assert abs(below - (1 - truth)) <= MASS_ERROR / 2 * (1 - truth)
