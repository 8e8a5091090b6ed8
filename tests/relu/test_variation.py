import jax
import numpy as np
import pytest

import hkjax
from hkjax import Box, relu

BOX = Box([-1.0, -0.5], [1.0, 2.0])
UNIT = Box([0, 0], [1, 1])


def ridge(offset, dim=2):
    return [(np.ones((dim, 1)), [-offset]), ([[1.0]], [0.0])]


def variation(net, domain=2, anchor="upper", **options):
    return float(relu.linear_regions(net, domain, **options).hardy_krause(anchor))


@pytest.mark.parametrize("c", [0.3, 1.0, 1.6])
def test_a_ridge_matches_its_closed_form(c):
    assert variation(ridge(c)) == pytest.approx(2 * min(1, 2 - c) + min(c, 2 - c))
    assert variation(ridge(c), anchor="lower") == pytest.approx(2 * max(0, 1 - c) + min(c, 2 - c))


@pytest.mark.parametrize(
    ("kernel", "bias", "readout", "upper", "lower"),
    [
        ([[1, -1], [-1, 1]], [0, 0], [1, 1], 4, 4),  # |x0 - x1|
        ([[1, 1], [0, -1]], [0, 0], [1, -1], 3, 1),  # min
        ([[0, 1], [1, -1]], [0, 0], [1, 1], 1, 3),  # max
        ([[-1], [-1]], [1], [1], 1, 3),  # all of it is missed by autodiff at the upper anchor
        ([[1, 0], [0, 1]], [-0.25, -0.5], [1, 1], 1.25, 1.25),  # kinks parallel to the axes
        ([[1, 0.1], [1, 0.1]], [-0.7, -0.07], [1, -10], 0, 0),  # duplicates that cancel
        ([[1, -1], [1, -1]], [-0.7, 0.7], [1, -1], 2, 2),  # relu(z) - relu(-z) has no kink
    ],
)
def test_shallow_nets_match_their_closed_forms(kernel, bias, readout, upper, lower):
    net = [(kernel, bias), (np.array(readout)[:, None], None)]
    assert variation(net) == pytest.approx(upper, abs=1e-12)
    assert variation(net, anchor="lower") == pytest.approx(lower, abs=1e-12)


def test_kinks_cancel_across_layers():
    # The first unit kinks in layer one; the second passes z + 5 on, to kink on the same line in layer two.
    net = [([[0.3, 0.3], [0.7, 0.7]], [-0.4, 4.6]), (np.eye(2), [0.0, -5.0]), ([[1.0], [-1.0]], None)]
    assert variation(net) == pytest.approx(0, abs=1e-12)


def test_abs_as_the_activation():
    assert variation([([[1.0], [-1.0]], None), ([[1.0]], None)], activation=abs) == pytest.approx(4)


@pytest.mark.parametrize("teeth", [1, 7, 50])
def test_the_lipschitz_constant_does_not_bound_the_variation(sawtooth, teeth):
    regions = relu.linear_regions(sawtooth(teeth), 2)
    assert regions.lipschitz_constant() == pytest.approx(np.sqrt(2))
    for anchor in ("upper", "lower"):
        assert regions.hardy_krause(anchor).value == pytest.approx(2 + 2 * teeth)


@pytest.mark.parametrize(("seed", "integer"), [(0, False), (1, False), (2, True), (3, True)])
def test_grid_sums_approach_it_from_below(random_net, grid_sum, seed, integer):
    net = random_net(seed, [2, 6, 5, 2], integer=integer)
    sums = np.array([grid_sum(net, BOX, cells) for cells in (8, 64, 512)])
    exact = variation(net, BOX)
    assert (np.diff([*sums, exact]) > -1e-9).all()
    assert sums[-1] == pytest.approx(exact, rel=0.02)


def test_a_point_anchor_and_no_anchor(random_net, grid_values):
    net = random_net(0, [2, 6, 5, 2])
    regions, values = relu.linear_regions(net, BOX), grid_values(net, BOX, 500)
    anchored = regions.hardy_krause(BOX.lower + BOX.width * [0.2, 0.7]).by_subset
    unanchored = regions.hardy_krause(None).by_subset
    for axis, line in enumerate([350, 100]):
        along_lines = np.abs(np.diff(values, axis=axis)).sum(axis=(axis, 2))
        assert anchored[axis,] == pytest.approx(along_lines[line], rel=3e-3)
        assert unanchored[axis,] == pytest.approx(along_lines.mean(), rel=3e-3)
    assert anchored[0, 1] == unanchored[0, 1] == regions.hardy_krause().by_order[2]


def test_units_do_not_matter(random_net):
    (kernel, bias), *rest = net = random_net(0, [2, 8, 8, 1])
    scale = np.array([1e-6, 1e6])
    rescaled = [(kernel / scale[:, None], bias), *rest]
    expected = variation(net, BOX)
    assert variation(rescaled, Box(BOX.lower * scale, BOX.upper * scale)) == pytest.approx(
        expected, rel=1e-12
    )


def test_a_side_of_zero_width_adds_nothing():
    regions = relu.linear_regions(ridge(1.0), Box([0, 0.25], [1, 0.25]))
    assert regions.hardy_krause().by_subset == pytest.approx({(0,): 0.25, (1,): 0, (0, 1): 0})
    assert regions.lipschitz_constant() == pytest.approx(1)


@pytest.mark.parametrize(
    ("anchor", "message"), [("top", "anchor must be"), ([2, 0], "outside"), ([0.5], "shape")]
)
def test_bad_anchors_are_refused(anchor, message):
    with pytest.raises(ValueError, match=message):
        variation(ridge(1.0), anchor=anchor)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", abs])
@pytest.mark.parametrize("sizes", [[1, 6, 6, 3], [2, 1, 1], [2, 9, 2], [2, 3]])
def test_the_bound_from_the_weights_holds(random_net, sizes, activation):
    box = Box(BOX.lower[: sizes[0]], BOX.upper[: sizes[0]])
    for seed in range(5):
        net = random_net(seed, sizes)
        bound = relu.variation_bound(net, box, activation=activation)
        for anchor in ("upper", "lower", None):
            assert variation(net, box, anchor, activation=activation) <= bound * (1 + 1e-12)


def test_in_three_dimensions_only_grid_sums_are_bounded(grid_sum):
    net, box = ridge(1.5, dim=3), Box(0, np.ones(3))
    coarse, fine = (grid_sum(net, box, cells) for cells in (16, 64))
    assert 3 * coarse < fine <= relu.variation_bound(net, box, grid_size=64)
    with pytest.raises(ValueError, match="grid_size"):
        relu.variation_bound(net, box)
    with pytest.raises(ValueError, match="sawtooth"):
        relu.lipschitz_variation_bound(1.0, 2)


def test_the_grid_bound_is_nearly_attained_by_a_checkerboard(sawtooth, grid_sum):
    # On 8 cells an axis this sawtooth alternates between 0 and 1/8, as fast as slope 1 along an axis allows.
    assert grid_sum(sawtooth(8), UNIT, 8) == pytest.approx(relu.lipschitz_variation_bound(1, 2, grid_size=8))


def test_the_grid_bound_scales_each_subset_by_its_shortest_side():
    bound = relu.lipschitz_variation_bound(1.0, Box(0, [3, 0, 5, 2]), grid_size=2)
    assert bound == (3 + 5 + 2) + 4 * (3 + 2 + 2) + 16 * 2


def test_the_polynomial_bound_is_attained_when_every_coefficient_is_largest():
    box, x = Box(-2, [1, 1]), np.array([2.0, 2.0])
    powers = [(a, b) for a in range(4) for b in range(4 - a)]
    for cross_terms in (True, False):
        kept = np.array([p for p in powers if cross_terms or 0 in p])
        gradient = 0.5 * (kept * np.prod(x**kept, axis=1, keepdims=True) / x).sum(axis=0)
        bound = relu.polynomial_lipschitz_bound(3, box, 0.5, cross_terms=cross_terms)
        assert bound == pytest.approx(np.linalg.norm(gradient))


def test_standardising_a_large_input_loses_no_digits():
    def net(x):
        return jax.nn.relu(((x - 1.7e9) / 60)[np.array([0])]) @ np.ones((1, 1), np.float32)

    assert variation(net, Box([1.7e9 - 60], [1.7e9 + 60])) == pytest.approx(1, rel=1e-6)


def test_random_numbers_drawn_inside_the_net_stay_the_same():
    def draw():
        return jax.random.normal(jax.random.key(0), (2, 5)), jax.random.normal(jax.random.key(1), (5, 1))

    def net(x):
        first, last = draw()
        return jax.nn.relu(x @ first) @ last

    listed = [(kernel, None) for kernel in draw()]
    assert variation(net) == pytest.approx(variation(listed), rel=1e-6)
    bounds = [hkjax.koksma_hlawka(g, [[0.5, 0.5]], 2, form="lipschitz", grid_size=4) for g in (net, listed)]
    assert bounds[0].variation == pytest.approx(bounds[1].variation, rel=1e-4)
