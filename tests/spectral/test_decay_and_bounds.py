import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from hkjax import Box, complexity, relu, spectral

SIZES = np.geomspace(50, 5000, 1500)
# relu(1 - |x0| - |x1|), which vanishes on the boundary of [-2, 2]².
PYRAMID = [([[1, -1, 0, 0], [0, 0, 1, -1]], None), (-np.ones((4, 1)), [1.0]), ([[1.0]], None)]


@pytest.mark.parametrize(
    ("direction", "half_width", "rate"),
    [([1, 1], 2, 2), ([1, 0.37], 2, 3), ([1, 0], 0.4, 1)],
    ids=["orthogonal to an edge", "generic", "cut off by the box"],
)
def test_the_rate_depends_on_the_faces_orthogonal_to_the_direction(direction, half_width, rate):
    k = np.outer(SIZES, direction)
    transform = relu.linear_regions(PYRAMID, Box(-half_width, [half_width] * 2)).fourier_transform(k)
    assert float(spectral.decay_rate(k, transform)) == pytest.approx(rate, abs=0.1)


def test_the_rate_of_a_sampled_function():
    result = spectral.spectrum(lambda x: jnp.abs(x - 0.5), 1, 2 * np.pi * np.arange(60))
    assert spectral.decay_rate(result.k, result.amplitudes).rate == pytest.approx(2, abs=0.02)


def test_a_decay_that_is_no_power_law_has_a_large_error():
    assert spectral.decay_rate(SIZES, np.exp(-SIZES / 200)).stderr > 0.5


def test_the_rate_is_no_bound():
    # Two regions with Lipschitz constant 1, and a large constant: the boundary term dominates.
    net, k = [([[1.0]], [-0.5]), ([[1.0]], [100.0])], 21 * np.pi
    size = abs(relu.linear_regions(net, 1).fourier_transform(k))
    assert (
        2 * 1 / k**2
        < 0.99 * spectral.transform_bound(net, 1, k)
        < size
        <= spectral.transform_bound(net, 1, k)
    )


@pytest.mark.parametrize(
    ("k", "amplitudes", "message"),
    [([1, 2], [1, 1], "needs 3"), ([1, 2, 4], [0, 0, 0], "only 0"), ([1, 2, 4], [1, 1], "one amplitude for")],
)
def test_a_fit_without_enough_data_is_refused(k, amplitudes, message):
    with pytest.raises(ValueError, match=message):
        spectral.decay_rate(k, amplitudes)


@pytest.mark.parametrize("dim", [1, 2])
def test_the_bound_holds_for_random_nets(dim):
    rng, box = np.random.default_rng(dim), Box([-1.0, 0.5][:dim], [1.0, 0.8][:dim])
    for _ in range(10):
        net = [(rng.normal(size=s), rng.normal(size=s[1])) for s in itertools.pairwise([dim, 5, 5, 2])]
        k, regions = 10 * rng.normal(size=(50, dim)).squeeze(), relu.linear_regions(net, box)
        sizes = np.linalg.norm(regions.fourier_transform(k), axis=-1)
        tight = spectral.transform_bound(net, box, k, lipschitz=regions.lipschitz_constant())
        assert (sizes <= tight).all()
        assert (tight <= spectral.transform_bound(net, box, k)).all()


def test_the_boundary_integral_is_bounded_closely_from_above():
    # For x0 x1 x2 on [0,1] × [0,2] × [0,3], the three upper faces give 9 + 4.5 + 3.
    bound = spectral.transform_bound(jnp.prod, Box(0, [1, 2, 3]), [[0, 3, 4], [0, 0, 0]], lipschitz=7.0)
    assert 7 * 6 + 16.5 < 5 * bound[0] < 1.1 * (7 * 6 + 16.5)
    assert bound[1] == np.inf


def test_on_a_line_the_constant_grows_with_the_direction():
    bound = spectral.transform_bound([([[0.6], [0.8]], None)], 1, 2.0, origin=[0, 0], directions=[3, 4])
    assert bound == pytest.approx((5 + 5) / 2)


def test_a_function_that_is_no_network_needs_its_constant():
    with pytest.raises(ValueError, match="pass lipschitz"):
        spectral.transform_bound(jnp.exp, 1, 1.0)


def test_the_architecture_bound_is_attained_by_equal_weights():
    net = [(np.full(shape, 0.5), None) for shape in itertools.pairwise([2, 6, 6, 1])]
    bound = spectral.architecture_lipschitz_bound(3, 6, 2, 0.5)
    assert relu.linear_regions(net, 2).lipschitz_constant() == pytest.approx(bound)
    assert complexity.lipschitz_bound(net) == pytest.approx(bound)
