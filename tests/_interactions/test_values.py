"""The numbers that `interactions` gives, against closed forms and sums written out by hand."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from hkjax import Box, interactions, measures

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(512, 4)) * [1, 2, 0.5, 3]


def assert_within_errors(found, truth, widest):
    for subset, value in truth.items():
        error = found.stderr_by_subset[subset]
        assert abs(found.by_subset[subset] - value) <= 4.5 * error + 1e-4, subset
        assert error <= widest, subset


def smooth(x):
    return jnp.tanh(x[0] * x[1] - x[2]) * jnp.sin(x[3] + x[0])


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_rows_give_the_mean_of_nested_jacfwd_times_the_deviations(norm):
    found = interactions(smooth, ROWS, orders=None, norm=norm)
    power, derivative, truth = int(norm[1]), smooth, {}
    for order in range(1, 5):
        derivative = jax.jacfwd(derivative)
        tensors = np.asarray(jax.jit(jax.vmap(derivative))(ROWS), np.float64)
        for u in itertools.combinations(range(4), order):
            terms = np.abs(tensors[(slice(None), *u)]) * ROWS.std(axis=0)[list(u)].prod()
            truth[u] = np.mean(terms**power) ** (1 / power)
    assert found.by_subset == pytest.approx(truth, rel=1e-3)
    assert (found.num_samples, found.rigorous) == (512, False)


@pytest.mark.parametrize(
    ("f", "truth"), [(lambda x: x[0] * x[1], 1), (lambda x: x[0] ** 2 * x[1], (8 / np.pi) ** 0.5)]
)
def test_the_error_on_rows_allows_for_the_scales(f, truth):
    runs = [interactions(f, np.random.default_rng(seed).normal(size=(200, 2))) for seed in range(30)]
    scores = np.abs([(run.by_subset[0, 1] - truth) / run.stderr_by_subset[0, 1] for run in runs])
    assert np.mean(scores < 2) >= 0.9
    assert np.median(scores) > 0.25


def test_units_do_not_matter():
    units = np.array([1e3, 1, 1e-3, 7], np.float32)
    rescaled = interactions(lambda x: smooth(x / units), ROWS * units)
    assert rescaled.by_subset == pytest.approx(interactions(smooth, ROWS).by_subset, rel=1e-4)


def test_correlated_rows_rank_by_where_the_data_lie():
    def f(x):
        return (x[0] - x[1]) ** 4 + x[2] * x[3]

    x = np.random.default_rng(1).normal(size=(1000, 4))
    x[:, 1] = x[:, 0] + 0.02 * x[:, 1]
    assert list(interactions(f, Box.from_data(x)).strongest(1)) == [(0, 1)]
    on_rows = interactions(f, x).strongest(2)
    assert list(on_rows) == [(2, 3), (0, 1)]
    assert list(on_rows.values()) == pytest.approx([1, 0.005], rel=0.15)


def test_a_box_gives_the_terms_of_the_unanchored_variation():
    box = Box([0, -1, 1], [2, 1, 4])
    found = interactions(lambda x: x[0] ** 2 * x[1] + jnp.exp(x[2]), box, orders=None)
    truth = {(0,): 2, (1,): 8 / 3, (2,): np.e**4 - np.e, (0, 1): 8, (0, 2): 0, (1, 2): 0, (0, 1, 2): 0}
    assert_within_errors(found, truth, 0.01)


def test_a_step_too_steep_to_sample_is_caught_at_the_corners():
    with pytest.warns(UserWarning, match="in doubt"):
        found = interactions(lambda x: jnp.tanh(1e7 * (x[0] - 0.4)) * x[1], 2, num_samples=256)
    assert not found.reliable


def test_ishigami_has_its_published_sensitivity_measures():
    def ishigami(x):
        return jnp.sin(x[0]) + 7 * jnp.sin(x[1]) ** 2 + 0.1 * x[2] ** 4 * jnp.sin(x[0])

    marginal = stats.uniform(-np.pi, 2 * np.pi)
    found = interactions(ishigami, measures.Product([marginal] * 3), orders=1, norm="l2")
    unscaled = [(value / marginal.std()) ** 2 for value in found.by_subset.values()]
    assert unscaled == pytest.approx([7.7196, 24.5, 10.9873], rel=2e-3)


def test_a_product_measure_may_be_unbounded_or_discrete():
    measure = measures.Product([stats.norm(0, 2), stats.expon(scale=3), stats.bernoulli(0.25)])
    found = interactions(lambda x: x[0] * x[1] + x[1] * x[2], measure)
    truth = {(0,): 6, (0, 1): 6, (1, 2): 3 * 2 * 0.25 * 0.75, (0, 2): 0, (2,): 3 * 0.375}
    assert_within_errors(found, truth, 0.02)


def test_a_marginal_without_a_deviation_is_refused():
    with pytest.raises(ValueError, match="marginal 1 has no finite standard deviation"):
        interactions(jnp.prod, measures.Product([stats.norm(), stats.cauchy()]))


def test_several_outputs_add_up():
    found = interactions(lambda x: jnp.stack([x[0] * x[1], -2 * x[0] * x[1]]), 2)
    assert found.by_subset[0, 1] == pytest.approx(3, rel=1e-5)


def test_a_constant_column_has_no_effect():
    x = np.column_stack([ROWS[:, :2], np.full(512, 0.1)])
    for f in (jnp.prod, lambda x: jax.nn.relu(x.sum())):
        found = interactions(f, x).by_subset
        assert found[(2,)] == found[0, 2] == found[1, 2] == 0 < found[0, 1]


def test_a_kink_that_the_hessian_misses_takes_differences_with_the_step_stated():
    def ridge(x):
        return jax.nn.relu(x[0] + x[1]) + jnp.abs(x[2])

    found = interactions(ridge, measures.Product([stats.norm()] * 3), step=0.125)
    # The mixed partial is a unit mass on the line, where the sum's density is 1 / sqrt(4π).
    assert_within_errors(found, {(0,): 0.5, (0, 1): (4 * np.pi) ** -0.5, (0, 2): 0}, 0.02)
    assert "step of 0.125 standard deviations" in " ".join(found.notes)
    blind = interactions(ridge, ROWS, method="autodiff")
    assert blind.by_subset[0, 1] == 0
    assert "leaves out" in " ".join(blind.notes)


def test_differences_of_the_gradient_find_the_pairs_of_a_wide_relu_net():
    weights = np.zeros((120, 256), np.float32)
    weights[[3, 70], 0], weights[[10, 11], 1], weights[20, 2:] = 1, 2, 0.01
    x = np.random.default_rng(2).normal(size=(1024, 120))
    found = interactions(lambda x: jax.nn.relu(x @ weights).sum(), x)
    assert "differenced along one input" in " ".join(found.notes)
    assert list(found.strongest(2)) == [(10, 11), (3, 70)]
    assert_within_errors(found, {(3, 70): (4 * np.pi) ** -0.5, (10, 11): np.pi**-0.5, (3, 10): 0}, 0.08)


@pytest.mark.parametrize("seed", range(4))
def test_differences_and_autodiff_agree_on_a_random_multilinear_function(seed):
    rng = np.random.default_rng(seed)
    tensor = rng.normal(size=(2, 2, 2)).astype(np.float32)

    def f(x):
        pairs = jnp.stack([jnp.ones(3), x], axis=1)
        return (tensor * pairs[0, :, None, None] * pairs[1, None, :, None] * pairs[2, None, None]).sum()

    x = rng.normal(size=(64, 3))
    by_differences = interactions(f, x, orders=None, method="differences").by_subset
    assert by_differences == pytest.approx(interactions(f, x, orders=None).by_subset, rel=2e-3)


def test_the_errors_cover_the_truth_over_many_keys():
    def f(x):
        return jnp.sin(3 * x[0]) * x[1] ** 2

    truth = 2 - np.sin(3)
    runs = [interactions(f, 2, jax.random.key(seed), 2, num_samples=256) for seed in range(40)]
    scores = np.abs([(run.by_subset[0, 1] - truth) / run.stderr_by_subset[0, 1] for run in runs])
    assert np.mean(scores < 2.5) >= 0.85
    assert np.median(scores) > 0.2


def test_an_infinite_slope_is_shown():
    x = np.maximum(ROWS, 0)
    with pytest.warns(UserWarning, match="NaN or infinite"):
        found = interactions(lambda x: jnp.sqrt(x[0]) * x[1] + x[2] * x[3], x)
    assert not found.reliable
    assert not np.isfinite(found.by_subset[0, 1])
    assert found.by_subset[2, 3] == pytest.approx(x[:, 2].std() * x[:, 3].std(), rel=1e-4)


def test_every_pair_of_784_inputs():
    x = np.random.default_rng(3).random((32, 784))
    found = interactions(lambda x: x[5] * x[700] + jnp.sin(x).sum(), x, orders=2)
    assert len(found.by_subset) == 784 * 783 // 2
    assert found.strongest(2) == pytest.approx({(5, 700): x[:, 5].std() * x[:, 700].std(), (0, 1): 0})


def test_triples_of_many_inputs_are_screened_by_their_pairs():
    def f(x):
        # The second triangle has strong pairs and no triple.
        return x[7] * x[150] * x[299] + 5 * (x[1] * x[2] + x[2] * x[3] + x[1] * x[3])

    found = interactions(f, 300, orders=3, num_samples=64)
    assert found.by_subset == pytest.approx({(7, 150, 299): 1, (1, 2, 3): 0}, abs=1e-5)
    assert "4,455,098 of the 4,455,100 subsets of order 3 were not examined" in " ".join(found.notes)


def test_screening_keeps_the_strongest_where_no_pair_vanishes():
    found = interactions(lambda x: x[7] * x[50] * x[199] + 1e-3 * x.sum() ** 2, 200, orders=3, num_samples=16)
    assert found.strongest(1) == pytest.approx({(7, 50, 199): 1}, rel=1e-4)
    assert "each has a pair of at most 0.002" in " ".join(found.notes)


def test_listed_subsets_are_the_only_ones_examined():
    found = interactions(lambda x: x[:5].prod(), 500, subsets=[(4, 0, 1, 2, 3), [9], (1, 0)])
    assert list(found.by_subset) == [(9,), (0, 1), (0, 1, 2, 3, 4)]
    assert_within_errors(found, {(9,): 0, (0, 1): 1 / 8, (0, 1, 2, 3, 4): 1}, 1e-3)
    assert "only the listed subsets were examined" in found.notes


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (2000, {}, ValueError, "pairs are above the limit"),
        (50, {"num_samples": 2**24, "budget": 1}, ValueError, "budget"),
        (3, {"norm": "max"}, ValueError, "norm"),
        (3, {"step": 0}, ValueError, "step"),
        (3, {"subsets": (0, 1)}, TypeError, "Nest the names"),
        (3, {"subsets": [(0, 0)]}, ValueError, "once each"),
        (3, {"subsets": [(0, 3)]}, ValueError, "subsets"),
        (3, {"subsets": []}, ValueError, "subsets is empty"),
        (3, {"black_box": "batch", "method": "autodiff"}, ValueError, "black_box"),
        (ROWS[:1], {}, ValueError, "one row"),
    ],
)
def test_bad_arguments_are_refused_by_name(x, options, error, message):
    with pytest.raises(error, match=message):
        interactions(jnp.sum, x, **options)


def test_tracing_the_call_points_to_the_penalty():
    with pytest.raises(TypeError, match="variation_penalty"):
        jax.jit(lambda key: interactions(jnp.prod, 2, key).num_samples)(jax.random.key(0))
