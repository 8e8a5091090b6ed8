import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hkjax import Box, complexity
from hkjax._benchmark import nets

LOSSES = {
    "squared": lambda p, y: jnp.sum((p - y) ** 2),
    "absolute": lambda p, y: jnp.sum(jnp.abs(p - y)),
    "huber": lambda p, y: optax.huber_loss(p, y).sum(),
    "hinge": lambda p, y: optax.hinge_loss(p, y).sum(),
    "logistic": lambda p, y: optax.sigmoid_binary_cross_entropy(p, y).sum(),
    "cross_entropy": lambda p, y: jax.nn.logsumexp(p) - y @ p,
}
INPUTS, JOINT = Box([-1, 0], [1, 3]), Box([-1, 0, -2, 0], [1, 3, 1, 1])


def random_networks(rng, count=100):
    first = rng.normal(size=(count, 2, 2)) * rng.lognormal(size=(count, 1, 1))
    return [(kernel, rng.normal(size=(count, 2))) for kernel in (first, rng.normal(size=(count, 2, 2)))]


forward = functools.partial(nets.forward, activation=jax.nn.silu)


def steepest(g, box):
    """The largest gradient norm found, for each output of g."""
    points = box.lower + box.width * np.random.default_rng(0).uniform(size=(300, box.dim))
    return jnp.linalg.norm(jax.vmap(jax.jacfwd(g))(jnp.asarray(points)), axis=2).max(0)


def all_losses(p, y):
    return jnp.stack([loss(p, y) for loss in LOSSES.values()])


@pytest.mark.parametrize("has_teacher", [True, False])
def test_no_gradient_of_a_loss_exceeds_the_bound(has_teacher):
    def ratios(network, teacher):
        if has_teacher:
            truth = steepest(lambda x: all_losses(forward(network, x), forward(teacher, x)), INPUTS)
        else:
            truth = steepest(lambda z: all_losses(forward(network, z[:2]), z[2:]), JOINT)
        options = {"teacher": teacher, "domain": INPUTS} if has_teacher else {"domain": JOINT}
        bounds = [
            complexity.lipschitz_bound(network, loss=loss, activation="silu", **options) for loss in LOSSES
        ]
        return truth / jnp.stack(bounds)

    rng = np.random.default_rng(0)
    closest = np.max(
        np.asarray(jax.jit(jax.vmap(ratios))(random_networks(rng), random_networks(rng))), axis=0
    )
    assert closest.min() > 0.5
    assert closest.max() <= 1 + 1e-5


@pytest.mark.parametrize(
    ("loss", "kernel", "label"),
    [
        ("absolute", [[3.0]], [0.0]),
        ("huber", [[3.0]], [0.0]),
        ("hinge", [[3.0]], [-1.0]),
        ("logistic", [[3.0]], [0.0]),
        ("cross_entropy", [[3.0, -3.0, 0.0]], [0.0, 1.0, 0.0]),
    ],
)
def test_the_bound_for_a_fixed_label_is_attained(loss, kernel, label):
    slope = jax.jit(jax.grad(lambda x: LOSSES[loss](x * jnp.array(kernel[0]), jnp.array(label))))(10.0)
    assert complexity.lipschitz_bound([(kernel, None)], loss=loss) == pytest.approx(float(slope), rel=1e-5)


def test_a_teacher_may_be_any_function_with_a_given_constant():
    bound = complexity.lipschitz_bound(
        [([[2.0]], None)], loss="squared", domain=1, teacher=lambda x: -(x[0] ** 2) / 2, teacher_lipschitz=1.0
    )
    assert 15 <= bound <= 15.01  # The derivative of (2x + x²/2)² at 1.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "squared"}, "domain of 2 coordinates"),
        ({"loss": "squared", "teacher": [([[1.0]], None)]}, "Pass domain"),
        ({"loss": "squared", "domain": 3}, "domain has 3 coordinates"),
        ({"loss": "mse"}, "loss must be one of"),
        ({"teacher": [([[1.0]], None)]}, "without a loss"),
        ({"teacher_lipschitz": 1.0}, "without a teacher"),
        ({"loss": "absolute", "teacher": jnp.sin, "teacher_lipschitz": -1}, "at least 0"),
        ({"loss": "absolute", "teacher": [([[1.0, 1.0]], None)]}, "teacher has 2 outputs"),
        ({"activation": jnp.exp}, "no known Lipschitz constant"),
    ],
)
def test_missing_information_is_asked_for(options, message):
    with pytest.raises(ValueError, match=message):
        complexity.lipschitz_bound([([[2.0]], None)] * 2, **options)


def test_a_stopped_gradient_does_not_hide_a_slope():
    def doubled_sum(x):
        return jnp.concatenate([x, jax.lax.stop_gradient(x)]) @ jnp.ones((8, 1))

    assert complexity.lipschitz_bound(doubled_sum, input_shape=4) == pytest.approx(4)


def test_an_activation_is_read_at_its_layers_width():
    network = [(np.eye(16), None), (np.eye(16)[:, :1], None)]
    bound = complexity.lipschitz_bound(network, activation=lambda x: jax.nn.relu(x) * x.shape[-1] ** 0.5)
    assert bound == pytest.approx(4)
