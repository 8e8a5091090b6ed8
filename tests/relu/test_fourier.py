import numpy as np
import pytest
from scipy import integrate

from hkjax import Box, relu


def test_the_boundary_term_is_included():
    regions = relu.linear_regions([([[1.0]], [-0.5]), ([[1.0]], None)], 1)
    assert regions.fourier_transform(20 * np.pi) == pytest.approx(0.5j / (20 * np.pi), abs=1e-15)


def test_with_compact_support_only_the_slope_jumps_remain():
    knots, jumps = np.array([0.2, 0.5, 0.6]), np.array([1.0, -4.0, 3.0])
    regions = relu.linear_regions([(np.ones((1, 3)), -knots), (jumps[:, None], None)], 1)
    k = np.array([0.4, -7.0, 300.0, 1e5])
    expected = -np.exp(-1j * np.outer(k, knots)) @ jumps / k**2
    np.testing.assert_allclose(regions.fourier_transform(k), expected, rtol=1e-8)


@pytest.mark.parametrize("k", [0.0, 1e-9, 0.16, 0.17, -3.0, 40.0])
def test_one_dimension_matches_adaptive_quadrature(random_net, forward, k):
    net = random_net(1, [1, 6, 6, 1])
    regions = relu.linear_regions(net, Box([-1.0], [2.0]))
    expected, _ = integrate.quad(
        lambda x: forward(net, np.array([x]))[0] * np.exp(-1j * k * x),
        -1,
        2,
        points=[region.vertices[0, 0] for region in regions],
        complex_func=True,
        limit=200,
    )
    assert regions.fourier_transform(k) == pytest.approx(expected, abs=1e-11)


def test_two_dimensions_match_the_trapezoidal_rule(random_net, grid_values):
    net, box, cells = random_net(0, [2, 6, 5, 2]), Box([-1.0, 0.5], [1.0, 2.0]), 800
    k = np.array([[0, 0], [1e-8, 0], [0.1, -0.2], [0.3, 0.2], [0, 5], [-6, 0], [4, -9]])
    values, (x0, x1) = grid_values(net, box, cells), np.linspace(box.lower, box.upper, cells + 1).T
    inner = [np.trapezoid(values * np.exp(-1j * b * x1)[:, None], x1, axis=1) for b in k[:, 1]]
    expected = np.trapezoid(inner * np.exp(-1j * np.outer(k[:, 0], x0))[..., None], x0, axis=1)
    np.testing.assert_allclose(relu.linear_regions(net, box).fourier_transform(k), expected, atol=1e-5)


def test_the_two_formulas_agree_where_they_meet(random_net):
    regions = relu.linear_regions(random_net(0, [2, 16, 16, 1]), 2)
    below, above = regions.fourier_transform(np.outer([1 - 1e-13, 1 + 1e-13], [0.3, 0.4]))
    assert below == pytest.approx(above, rel=1e-11)


def test_frequencies_keep_their_shape():
    regions = relu.linear_regions([([[1.0], [1.0]], None)], 2)
    assert regions.fourier_transform(np.ones((4, 3, 2))).shape == (4, 3)
    with pytest.raises(ValueError, match="last axis"):
        regions.fourier_transform([1.0, 2.0, 3.0])
