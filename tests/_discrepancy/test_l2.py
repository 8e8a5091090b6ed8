import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from hkjax import Box, l2_discrepancy, weighted_l2_discrepancy
from hkjax._discrepancy.l2 import weighted_l2_upper_bound
from hkjax.measures import Empirical, Product, Unknown

DESIGN = (2 * np.array([(1, 3), (2, 6), (3, 2), (4, 5), (5, 1), (6, 4)]) - 1) / 12
POINTS = np.random.default_rng(0).random((6, 2))


def scipy_value(points):
    return qmc.discrepancy(np.asarray(points, np.float64), method="L2-star")


def test_equals_scipy_and_is_rooted():
    assert l2_discrepancy(DESIGN) == pytest.approx(scipy_value(DESIGN), rel=1e-12)
    assert l2_discrepancy(POINTS, anchor="upper") == pytest.approx(scipy_value(1 - POINTS), rel=1e-12)
    assert l2_discrepancy(POINTS * [1e-6, 1e6] - [0, 5], Box([0, -5], [1e-6, 1e6 - 5])) == pytest.approx(
        scipy_value(POINTS)
    )


def test_weighted_is_the_sum_over_projections():
    parts = 0.5 * scipy_value(POINTS[:, :1]) ** 2 + 3 * scipy_value(POINTS[:, 1:]) ** 2
    expected = math.sqrt(parts + 1.5 * scipy_value(POINTS) ** 2)
    assert weighted_l2_discrepancy(POINTS, input_weights=[0.5, 3]) == pytest.approx(expected, rel=1e-12)
    assert weighted_l2_discrepancy(POINTS, input_weights=[0, 0]) == 0


def test_a_constant_column_changes_nothing():
    points = np.c_[POINTS[:, 0], np.full(6, 7.0)]
    assert l2_discrepancy(points, Box([0, 7], [1, 7])) == pytest.approx(scipy_value(POINTS[:, :1]))


def test_thousands_of_good_float32_points_are_accurate_under_jit():
    n = 4096
    midpoints = (jnp.arange(n, dtype=float) + 0.5) / n
    assert jax.jit(l2_discrepancy)(midpoints) == pytest.approx(1 / (n * math.sqrt(12)), rel=1e-5)
    sobol = qmc.Sobol(2, rng=0).random(n).astype(np.float32)
    assert jax.jit(l2_discrepancy)(sobol) == pytest.approx(scipy_value(sobol), rel=1e-5)


def test_high_dimensions_neither_underflow_nor_overflow():
    d = 800  # every term of Warnock's formula is below the smallest float64
    square = Fraction(1, 3) ** d - 2 * Fraction(7, 32) ** d + Fraction(1, 4) ** d
    log_expected = (math.log(square.numerator) - math.log(square.denominator)) / 2
    point = np.full((1, d), 0.75)
    assert math.log(l2_discrepancy(point)) == pytest.approx(log_expected)
    assert math.log(weighted_l2_discrepancy(point, input_weights=6.0)) == pytest.approx(d * math.log(3) / 2)


@pytest.mark.parametrize("anchor", ["lower", "upper"])
def test_other_measures_match_the_integral_of_the_local_discrepancy(anchor):
    points = np.random.default_rng(1).integers(0, 5, (6, 2)) / 4
    reference = np.random.default_rng(2).integers(0, 5, (9, 2)) / 4
    nodes, weights = np.polynomial.legendre.leggauss(4)
    nodes, weights = ((nodes + 1) / 8 + np.arange(4)[:, None] / 4).ravel(), np.tile(weights / 8, 4)
    corners = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=-1)
    compare = np.less_equal if anchor == "lower" else np.greater_equal

    def share(sample):
        return compare(sample, corners[:, :, None]).all(axis=-1).mean(axis=-1)

    cdfs = nodes**2, np.where(nodes > 0.25, 0.6, 0.2)
    product = np.outer(*(cdf if anchor == "lower" else 1 - cdf for cdf in cdfs))
    marginals = [stats.beta(2, 1), lambda t: (t >= 0) * (0.2 + 0.4 * (t >= 0.25) + 0.4 * (t >= 1))]
    for measure, mass in ((Empirical(reference, 2), share(reference)), (Product(marginals, 2), product)):
        expected = math.sqrt(weights @ (share(points) - mass) ** 2 @ weights)
        assert l2_discrepancy(points, measure, anchor=anchor) == pytest.approx(expected, rel=1e-7)


def test_gradient_matches_finite_differences_through_jit_and_vmap():
    steps = 1e-6 * np.eye(12).reshape(12, 6, 2)
    expected = [(scipy_value(POINTS + step) - scipy_value(POINTS - step)) / 2e-6 for step in steps]
    with jax.numpy_dtype_promotion("strict"):
        gradients = jax.vmap(jax.grad(jax.jit(l2_discrepancy)))(jnp.stack([jnp.asarray(POINTS)] * 2))
    assert gradients.dtype == jnp.float32
    np.testing.assert_allclose(gradients[1].ravel(), expected, atol=1e-6)


def test_value_and_gradient_are_finite_at_zero_distance_ties_and_faces():
    points = jnp.array([[0.0, 1.0], [0.0, 1.0], [1.0, 1.0], [0.5, 0.0]])
    for measure in (Empirical(points, 2), None):
        value, gradient = jax.value_and_grad(l2_discrepancy)(points, measure)
        assert jnp.isfinite(gradient).all()
        assert value == pytest.approx(scipy_value(points) if measure is None else 0, abs=1e-7)


def test_gradient_descent_improves_random_points():
    def step(x, _):
        return jnp.clip(x - 0.3 * jax.grad(weighted_l2_discrepancy)(x), 0, 1), None

    better, _ = jax.lax.scan(step, jnp.asarray(POINTS), length=100)
    assert weighted_l2_discrepancy(better) < 0.6 * weighted_l2_discrepancy(POINTS)


def test_a_point_that_rounding_leaves_outside_is_on_the_face():
    point = jnp.array([0.1])  # above 0.1 in float32
    assert jax.jit(lambda x: l2_discrepancy(x, Box(0, 0.1)))(point) == pytest.approx(3**-0.5)


@pytest.mark.parametrize("weight", [1e-8, 1e-16, 1e-200])
@pytest.mark.parametrize("d", [2, 30])
def test_small_weights_do_not_cancel(weight, d):
    points = np.random.default_rng(0).random((6, d))
    first_order = sum(scipy_value(column[:, None]) ** 2 for column in points.T)
    found = weighted_l2_discrepancy(points, input_weights=weight)
    assert found / math.sqrt(weight * first_order) == pytest.approx(1, rel=1e-6)


def steps(atoms):
    return lambda t: np.searchsorted(atoms, t, side="right") / len(atoms)


SCATTERED = np.sort(np.random.default_rng(0).random(20_000))


@pytest.mark.parametrize("anchor", ["lower", "upper"])
@pytest.mark.parametrize(
    ("atoms", "measure"),
    [
        (np.arange(8193.0), Product([stats.randint(0, 8193)])),
        (1.7e9 + np.arange(100), Product([stats.randint(0, 100, loc=1.7e9)])),
        (np.arange(7) + 0.3, Product([stats.randint(0, 7, loc=0.3)])),
        (SCATTERED, Product([steps(SCATTERED)], 1)),
    ],
    ids=["many", "far", "shifted", "plain"],
)
def test_a_marginal_is_at_no_distance_from_its_own_atoms(atoms, measure, anchor):
    assert weighted_l2_discrepancy(atoms[:, None], measure, anchor=anchor) < 1e-7


@pytest.mark.parametrize("n", [1, 1000])
def test_the_upper_bound_covers_the_table_of_a_marginal_and_is_tight(n):
    # With F(t) = t², the integral of Δ² between two points is that of a polynomial.
    points = np.sqrt((np.arange(n) + 0.5) / n)
    ends = [Fraction(each) for each in (0, *points, 1)]
    square = sum(
        Fraction(i, n) ** 2 * (b - a) - 2 * Fraction(i, n) * (b**3 - a**3) / 3 + (b**5 - a**5) / 5
        for i, (a, b) in enumerate(itertools.pairwise(ends))
    )
    measure = Product([stats.beta(2, 1)])
    upper = weighted_l2_upper_bound(points[:, None], measure, "lower", np.ones(1), 600, False)
    assert math.sqrt(square) <= upper <= 1.03 * math.sqrt(square)


def test_the_upper_bound_covers_a_distance_that_rounding_hides():
    point, near = np.array([[1e-20]]), Empirical([[2e-20]], 1)
    assert 1e-10 <= weighted_l2_upper_bound(point, near, "lower", np.ones(1), 600, False) < 1e-6


def test_memory_is_linear_for_the_gradient_too():
    points = jax.ShapeDtypeStruct((20_000, 3), jnp.float32)
    compiled = jax.jit(jax.grad(l2_discrepancy)).lower(points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50e6  # all the pairs would take 3.2 GB


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": Unknown(2)}, "only star_discrepancy"),
        ({"measure": Product([stats.norm()] * 2)}, "measure has no domain"),
        ({"measure": Box([0, 0], [0.1, 1])}, "points lies outside"),
        ({"input_weights": [1, -1]}, "input_weights has a negative"),
        ({"input_weights": [1, 1, 1]}, "input_weights has shape"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        weighted_l2_discrepancy(POINTS, **options)


@pytest.mark.parametrize("function", [l2_discrepancy, weighted_l2_discrepancy])
def test_too_many_pairs_are_refused(function):
    points = np.zeros((10**7, 1), np.float32)
    for call in (function, lambda x: jax.eval_shape(function, x), lambda x: function(x[:2], Empirical(x))):
        with pytest.raises(ValueError, match=r"1.0e\+14 pairs.*raise budget"):
            call(points)


def test_long_work_goes_in_steps_that_can_be_interrupted(monkeypatch):
    rng = np.random.default_rng(0)
    points, measure = rng.random((300, 3)), Empirical(rng.random((200, 3)))
    at_once = weighted_l2_discrepancy(points, measure)
    monkeypatch.setattr(
        "hkjax._discrepancy.l2._SECONDS_AT_ONCE", 1e-6 if jax.default_backend() != "cpu" else 1e-4
    )
    steps = []
    monkeypatch.setattr("hkjax._discrepancy.l2.ProgressBar.advance", lambda bar, pairs: steps.append(pairs))
    assert weighted_l2_discrepancy(points, measure) == pytest.approx(at_once, rel=1e-10)
    assert len(steps) > 5
    assert sum(steps) == 300**2 + 300 * 200 + 200**2
