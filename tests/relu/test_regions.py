import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from hkjax import Box, relu

BOX = Box([-1.0, -0.5], [1.0, 2.0])
RIDGE = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]


def cross(a, b):
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def assert_tiles_and_matches(regions, box, f):
    points = box.lower + box.width * np.random.default_rng(0).random((400, 2))
    owners, area = np.zeros(len(points)), 0.0
    for region in regions:
        corners, following = region.vertices, np.roll(region.vertices, -1, axis=0)
        assert region.volume > 1e-14
        assert region.volume == pytest.approx(cross(corners, following).sum() / 2, abs=1e-12)
        owners += (cross(following - corners, points[:, None] - corners) > 0).all(axis=1)
        area += region.volume
        probes = np.vstack([corners, corners.mean(axis=0)])
        np.testing.assert_allclose(probes @ region.kernel + region.bias, f(probes), atol=1e-10)
    assert (owners == 1).all()
    assert area == pytest.approx(box.width.prod(), rel=1e-12)


@pytest.mark.parametrize("slope", [0.0, 0.25])
@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_regions_tile_the_box_and_their_maps_equal_the_net(random_net, forward, seed, integer, slope):
    net = random_net(seed, [2, 7, 6, 5, 2], integer=integer)
    activation = functools.partial(jax.nn.leaky_relu, negative_slope=slope) if slope else None
    regions = relu.linear_regions(net, BOX, activation=activation)
    assert_tiles_and_matches(regions, BOX, lambda x: forward(net, x, slope))


def test_each_pattern_has_one_region(random_net):
    net = random_net(0, [2, 8, 8, 1])
    regions = relu.linear_regions(net, BOX)
    patterns = {np.concatenate(region.pattern).tobytes() for region in regions}
    assert len(patterns) == len(regions) > 20
    for x in BOX.lower + BOX.width * np.random.default_rng(1).random((50, 2)):
        assert np.concatenate(relu.activation_pattern(net, x)).tobytes() in patterns


def test_lines_in_general_position_give_the_arrangement_count():
    angles = np.pi * np.arange(70) / 70
    hidden = (np.stack([np.cos(angles), np.sin(angles)]), np.random.default_rng(0).uniform(-1, 1, 70))
    regions = relu.linear_regions([hidden, (np.ones((70, 1)), None)], Box([-99, -99], [99, 99]))
    assert len(regions) == 1 + 70 + 70 * 69 // 2


def test_a_deep_sawtooth_has_exponentially_many_intervals_in_order():
    # Thirds keep every kink off the binary fractions.
    fold = [(np.array([[1.0, 1.0]]), np.array([0.0, -1 / 6]))]
    fold += [(np.array([[2.0, 2.0], [-4.0, -4.0]]), np.array([0.0, -1 / 6]))] * 9
    regions = relu.linear_regions([*fold, (np.array([[2.0], [-4.0]]), None)], Box([0.0], [1 / 3]))
    ends = np.array([region.vertices[:, 0] for region in regions])
    np.testing.assert_allclose(ends[:, 0], np.arange(1024) / 3072, atol=1e-14)
    np.testing.assert_array_equal(ends[1:, 0], ends[:-1, 1])
    assert regions.lipschitz_constant() == 1024
    assert regions.hardy_krause().value == pytest.approx(1024 / 3)


@pytest.mark.parametrize(
    ("kernel", "bias", "count"),
    [
        ([[1, 0, 0], [1, 0, 0]], [-5, 0, 1], 1),  # dead and constant units
        ([[1, 1, -0.3], [1, 1, -0.3]], [-0.7, -0.7, 0.21], 2),  # one kink three times
        ([[1, 1, 2], [-1, -2, -1]], [0, 0, 0], 4),  # zero biases: a fan from a corner
        ([[1, 1, 1], [1, 1, -1]], [0, -2, 1], 1),  # kinks that only touch corners
        ([[1, 0, 1], [0, 1, 0]], [0, 0, -1], 1),  # kinks along the sides
        ([[1, 0, 1], [0, 1, 1]], [-0.1, -0.2, -0.3], 6),  # three kinks through a point
    ],
)
def test_degenerate_units_leave_no_slivers(forward, kernel, bias, count):
    net = [(kernel, bias), (np.eye(3), np.zeros(3)), ([[1.0], [-2.0], [0.5]], [0.0])]
    regions = relu.linear_regions(net, 2)
    assert len(regions) == count
    assert_tiles_and_matches(regions, Box([0, 0], [1, 1]), lambda x: forward(net, x))


def test_kinks_that_nearly_coincide_still_tile(forward):
    rng = np.random.default_rng(0)
    for _ in range(20):
        kernel = np.repeat(rng.normal(size=(2, 3)), 8, axis=1) + 2e-12 * rng.normal(size=(2, 24))
        net = [(kernel, -0.5 * kernel.sum(axis=0) + 2e-12 * rng.normal(size=24))]
        net += [(rng.normal(size=(24, 6)), np.zeros(6)), (rng.normal(size=(6, 1)), np.zeros(1))]
        regions = list(relu.linear_regions(net, 2))
        assert sum(region.volume for region in regions) == pytest.approx(1, abs=1e-12)
        for region in regions:
            values = region.vertices @ region.kernel + region.bias
            np.testing.assert_allclose(values, forward(net, region.vertices), atol=1e-8)


def test_a_plane_and_a_line_through_a_larger_input(random_net, forward):
    net, rng = random_net(0, [12, 9, 9, 1]), np.random.default_rng(0)
    origin, directions = rng.normal(size=12), rng.normal(size=(2, 12))
    plane = relu.linear_regions(net, BOX, origin=origin, directions=directions)
    assert_tiles_and_matches(plane, BOX, lambda t: forward(net, origin + t @ directions))
    line = relu.linear_regions(net, Box(-2, 2), origin=origin, directions=directions[0])
    assert len(line) > 3
    for region in line:
        expected = forward(net, origin + region.vertices * directions[0])
        np.testing.assert_allclose(region.vertices @ region.kernel + region.bias, expected, atol=1e-12)


def test_the_lipschitz_constant_is_the_largest_slope(random_net, forward):
    net = random_net(3, [2, 5, 4, 3])
    x = BOX.lower + BOX.width * np.random.default_rng(0).random((20_000, 2))
    jacobians = np.stack([forward(net, x + 1e-7 * e) - forward(net, x) for e in np.eye(2)], axis=1) / 1e-7
    sampled = np.linalg.norm(jacobians, 2, axis=(1, 2)).max()
    assert relu.linear_regions(net, BOX).lipschitz_constant() == pytest.approx(sampled, rel=1e-6)


class LeakyMLP(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.leaky_relu(linen.Dense(6)(x - 0.2), 0.3))


@pytest.mark.usefixtures("full_precision")
def test_flax_models_are_read_with_their_own_activations():
    rngs = nnx.Rngs(0)
    norm = nnx.BatchNorm(6, rngs=rngs)
    norm.mean[...] = jnp.linspace(-0.5, 0.5, 6)
    model = nnx.Sequential(nnx.Linear(2, 6, rngs=rngs), norm, nnx.relu, nnx.Linear(6, 1, rngs=rngs), nnx.relu)
    bound = LeakyMLP().bind(LeakyMLP().init(jax.random.key(0), jnp.zeros(2)))
    for network, f in [(model, nnx.view(model, use_running_average=True)), (bound, bound)]:
        regions = relu.linear_regions(network, BOX)
        corners = np.concatenate([region.vertices for region in regions])
        values = np.concatenate([region.vertices @ region.kernel + region.bias for region in regions])
        assert len(regions) > 6
        np.testing.assert_allclose(values, f(corners), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domain": 3}, "line or a plane"),
        ({"domain": 1}, "takes 2 inputs"),
        ({"activation": "tanh"}, "is tanh"),
        ({"max_regions": 1}, "more than max_regions=1 "),
        ({"origin": [0, 0]}, "Pass both"),
        ({"origin": [0, 0], "directions": [1, 0]}, r"needs \(2, 2\)"),
        ({"origin": [0, 0], "directions": [[1, 0], [0, 0]]}, "zero vector"),
        ({"network": [([[np.nan], [1.0]], None)]}, "NaN"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        relu.linear_regions(**({"network": RIDGE, "domain": 2} | arguments))


def test_traced_weights_are_refused():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda kernel: len(relu.linear_regions([(kernel, None)], 2)))(jnp.ones((2, 1)))


def test_a_steep_ramp_is_resolved_or_refused():
    def ramp(slope):
        return [([[slope, slope]], [-0.3 * slope, -0.3 * slope - 1]), ([[1.0], [-1.0]], None)]

    assert relu.linear_regions(ramp(1e9), 1).hardy_krause().value == pytest.approx(1, rel=1e-6)
    with pytest.raises(ValueError, match="closer together than float64"):
        relu.linear_regions(ramp(1e13), 1)
