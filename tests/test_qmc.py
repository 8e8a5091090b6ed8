import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from hkjax import _sequences, qmc

KEY = jax.random.key(0)


def many(sampler, n, d, count=200):
    return np.asarray(jax.vmap(lambda key: sampler(key, n, d))(jax.random.split(KEY, count)), float)


def shared_digits(x):
    """How many leading binary digits each pair of numbers has in common."""
    cells = (x * 2**12).astype(int)
    return np.frexp(cells[:, None] ^ cells[None])[1]


def test_sobol_is_a_nested_scramble_of_scipys_points():
    index = np.arange(64)
    plain = np.empty((64, 5))
    plain[index ^ (index >> 1)] = stats.qmc.Sobol(5, scramble=False).random(64)
    points = np.asarray(qmc.sobol(KEY, 64, 5))
    for ours, theirs in zip(points.T, plain.T, strict=True):
        np.testing.assert_array_equal(shared_digits(ours), shared_digits(theirs))
        # A digital shift would flip the same digits in every point.
        assert len(set((ours * 64).astype(int) ^ (theirs * 64).astype(int))) > 8


def test_sobol_has_the_variance_of_owens_scramble():
    # In one dimension a nested scramble is jittered sampling, with variance 1 / (12 n³) for the mean.
    variance = many(qmc.sobol, 64, 3, 4000).mean(axis=1).var(axis=0)
    np.testing.assert_allclose(variance, 1 / (12 * 64**3), rtol=0.2)


@pytest.mark.parametrize("sampler", [qmc.sobol, qmc.halton, qmc.uniform])
def test_each_point_is_uniform_with_independent_coordinates(sampler):
    points = many(sampler, 5, 4, 4000)[:, 3]
    assert min(stats.kstest(column, "uniform").pvalue for column in points.T) > 1e-3
    assert np.abs(np.corrcoef(points.T) - np.eye(4)).max() < 0.06


@pytest.mark.parametrize("sampler", [qmc.sobol, qmc.halton])
def test_error_falls_faster_than_monte_carlos(sampler):
    def errors(sampler):
        values = np.exp(many(sampler, 1024, 3).sum(axis=2))
        return [np.sqrt(np.mean((values[:, :n].mean(axis=1) - (np.e - 1) ** 3) ** 2)) for n in (16, 1024)]

    (coarse, fine), (plain_coarse, plain_fine) = errors(sampler), errors(qmc.uniform)
    assert 6 < plain_coarse / plain_fine < 11
    assert coarse / fine > 40
    assert fine < plain_fine / 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_words_stay_inside_the_interval(x64, dtype):
    low, high = _sequences.to_unit(jnp.array([0, 2**32 - 1], np.uint32), np.dtype(dtype))
    assert 0 < low < high < 1


def test_old_style_keys_give_the_same_points():
    np.testing.assert_array_equal(qmc.sobol(jax.random.PRNGKey(0), 64, 5), qmc.sobol(KEY, 64, 5))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0, 4, 2), TypeError, "key is not a JAX random key"),
        ((KEY, 0, 2), ValueError, "n must be at least 1"),
        ((KEY, 2**25, 2), ValueError, "above the limit"),
        ((KEY, 4, 2.5), TypeError, "d must be an integer"),
        ((KEY, 4, 30000), ValueError, "Sobol's limit"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        qmc.sobol(*arguments)


@pytest.mark.parametrize("sampler", [qmc.sobol, qmc.halton, qmc.uniform])
def test_the_first_points_do_not_depend_on_how_many_follow(sampler):
    key = jax.random.key(3)
    longest = sampler(key, 5000, 40)
    for n, d in ((1, 40), (4, 3), (5, 3), (64, 40), (1025, 7)):
        np.testing.assert_array_equal(sampler(key, n, d), longest[:n, :d])


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
@pytest.mark.parametrize("sampler", [qmc.sobol, qmc.halton, qmc.uniform])
def test_keys_of_other_generators(sampler, generator):
    with jax.default_prng_impl(generator):
        keys = [None, jax.random.PRNGKey(1), *jax.random.split(jax.random.key(2))]
        sets = np.stack([sampler(key, 256, 2) for key in keys])
    assert len(np.unique(sets[:, 0, 0])) == len(keys)
    np.testing.assert_allclose(sets.mean(axis=1), 0.5, atol=0.08)
