import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hkjax import Box, relu, spectral

TAU = 2 * np.pi
BOX = Box([-1.0, 0.5], [1.0, 2.0])
NET = [
    ([[1.0, -0.5, 0.3], [0.7, 1.0, -1.2]], [-0.8, -1.0, 1.5]),
    ([[1.0, 0.5], [-2.0, 0.0], [0.7, 1.0]], [0.1, -0.2]),
]


def waves(x):
    return 0.5 + 3 * jnp.sin(TAU * 5 * x[0] + 1) + 0.25 * jnp.cos(TAU * 50 * x[0])


def test_waves_have_their_amplitudes():
    result = spectral.spectrum(waves, 1, TAU * np.array([0, 5, 6, -50]))
    np.testing.assert_allclose(result.amplitudes, [0.5, 3, 0, 0.25], atol=2e-5)
    assert result.transform[1] == pytest.approx(1.5 * np.exp(1j) / 1j, abs=2e-5)
    assert result.kind == "estimate"


def test_it_converges_to_the_exact_transform_of_a_net_at_second_order(x64):
    k = np.array([[0.0, 0.0], [3.0, 0.0], [-4.0, 7.5]])
    exact = relu.linear_regions(NET, BOX).fourier_transform(k)
    coarse, fine = (
        np.abs(spectral.spectrum(NET, BOX, k, grid_size=m).transform - exact).max() for m in (40, 160)
    )
    assert fine < min(coarse / 12, 1e-4)


@pytest.mark.parametrize("cells", [6, 7])
def test_the_whole_grid_agrees_with_chosen_frequencies(cells):
    whole = spectral.spectrum(NET, BOX, grid_size=cells)
    chosen = spectral.spectrum(NET, BOX, whole.k, grid_size=cells)
    assert whole.k.shape == {6: (5, 3, 2), 7: (7, 4, 2)}[cells]
    np.testing.assert_allclose(whole.transform, chosen.transform, atol=1e-5)
    np.testing.assert_allclose(whole.amplitudes, chosen.amplitudes, atol=1e-5)


def test_along_a_direction_in_a_large_input():
    direction = np.zeros((8, 8))
    direction[2, 3] = 5

    def f(x):
        return x[0, 0] * jnp.sin(TAU * x[2, 3])

    result = spectral.spectrum(f, 1, TAU * np.array([1, 5]), origin=np.full((8, 8), 2), directions=direction)
    np.testing.assert_allclose(result.amplitudes, [0, 2], atol=1e-5)


def test_the_grid_grows_with_the_frequency_and_aliases_are_refused():
    assert spectral.spectrum(waves, 1, TAU * 1029).amplitudes < 1e-3  # 5 cycles, on 1,024 cells
    with pytest.raises(ValueError, match="grid_size above 200"):
        spectral.spectrum(waves, 1, TAU * 100, grid_size=200)
    traced = jax.jit(lambda k: spectral.spectrum(waves, 1, k, grid_size=200).amplitudes)
    np.testing.assert_allclose(traced(TAU * jnp.array([5.0, 195])), [3, np.nan], rtol=1e-5)


def test_it_composes_with_jit_vmap_and_grad():
    def amplitude(scale, upper):
        return spectral.spectrum(lambda x: scale * waves(x), Box([0.0], upper), TAU * 5).amplitudes

    slopes = jax.jit(jax.vmap(jax.grad(amplitude)))(jnp.array([2.0, -1.0]), jnp.array([[1.0], [2.0]]))
    np.testing.assert_allclose(slopes, [3, -3], rtol=1e-4)


@pytest.mark.parametrize(
    ("f", "domain", "k", "message"),
    [
        (jnp.sum, 784, None, "line or a plane"),
        (jnp.sum, 2, [1.0, 2.0, 3.0], "last axis"),
        (jnp.sum, 1, [np.nan], "k has NaN"),
        (lambda x: jnp.log(x - 0.5), 1, [1.0], "f gives NaN"),
    ],
)
def test_bad_arguments_are_refused(f, domain, k, message):
    with pytest.raises(ValueError, match=message):
        spectral.spectrum(f, domain, k)


@pytest.mark.parametrize(
    ("cycles", "asked"),
    [
        ([1021], [3]),
        ([1027], [3]),
        ([2045], [3]),
        ([1024], [0]),
        ([178, 2], [-3, 2]),
        ([33, 31, 1], [1, -1, 1]),
    ],
)
def test_a_folded_wave_is_refined_away_or_not_reliable(cycles, asked):
    def f(x):
        return 5 + jnp.cos(TAU * x @ np.float32(cycles)) + jnp.cos(TAU * x[-1] * 7)

    def found():
        return spectral.spectrum(f, len(cycles), TAU * np.array([asked]))

    traced, refined = jax.jit(found)(), found()
    truth = 5 * (asked == [0])
    assert abs(traced.amplitudes - truth) > 0.9
    assert not traced.reliable
    assert "not reliable" in repr(traced)
    assert refined.reliable
    np.testing.assert_allclose(refined.amplitudes, truth, atol=2e-3)


def test_folding_shows_on_a_given_grid_on_the_whole_grid_and_in_a_snapshot():
    assert not spectral.spectrum(waves, 1, TAU * 2, grid_size=48).reliable
    assert not spectral.spectrum(waves, 1, grid_size=48).reliable
    net = [([[TAU * 45]], None), ([[1.0]], None)]
    assert not spectral.snapshot(net, 1, TAU * 3, grid_size=48, activation=jnp.sin).reliable
    assert spectral.snapshot(net, 1, TAU * 3, activation=jnp.sin).reliable


@pytest.mark.parametrize(
    ("f", "domain"),
    [
        (waves, 1),
        (lambda x: x > 0.3, 1),
        (lambda x: 1e4 + x, 1),
        (lambda x: 2.0, 1),
        (NET, BOX),
        (jnp.prod, 3),
    ],
)
def test_what_the_grid_resolves_is_reliable(f, domain):
    assert spectral.spectrum(f, domain).reliable
