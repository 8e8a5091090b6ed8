import itertools
import math
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import hkjax
from tests.nets import flax_mlp

KEY = jax.random.key(0)
W = np.array([0.5, -1.0, 0.8, 0.3], np.float32)


def exponential(x):
    return jnp.exp(x @ W)


def exponential_terms(outside):
    """Each subset's term for exp(W·x), given each coordinate's factor when it is not differentiated."""
    inside = np.abs(np.expm1(W))
    return {
        u: math.prod(inside[j] if j in u else outside[j] for j in range(4))
        for k in range(1, 5)
        for u in itertools.combinations(range(4), k)
    }


def assert_unbiased(penalty, truth):
    draws = np.asarray(jax.jit(jax.vmap(penalty))(jax.random.split(KEY, 1000)))
    stderr = draws.std() / len(draws) ** 0.5
    assert stderr < 0.02 * truth
    assert abs(draws.mean() - truth) < 4 * stderr + 1e-5 * truth


def mlp(weights, x, activation=jnp.tanh):
    return activation(x @ weights[0] + 0.1) @ weights[1]


def draw_weights(d=3, outputs=1):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.normal(size=shape)) for shape in ((d, 5), (5, outputs))]


def test_anchored_sum_is_unbiased_for_hardy_krause():
    truth = sum(exponential_terms(np.exp(W)).values())
    assert_unbiased(lambda key: hkjax.variation_penalty(exponential, 4, key, None, "upper", 5, "sum"), truth)


def test_default_is_the_mean_over_subsets_of_orders_one_to_three():
    terms = [term for u, term in exponential_terms(np.expm1(W) / W).items() if len(u) <= 3]
    assert_unbiased(lambda key: hkjax.variation_penalty(exponential, 4, key), np.mean(terms))


@pytest.mark.parametrize("anchor", [None, "lower"])
def test_outputs_add_and_weights_multiply(anchor):
    by_input, by_order = np.array([1, 2, 0.5, 3]), {1: 2.0, 3: 0.5}
    terms = exponential_terms(np.ones(4) if anchor else np.expm1(W) / W)
    truth = 3 * sum(by_order.get(len(u), 0) * by_input[list(u)].prod() * term for u, term in terms.items())

    def penalty(key):
        f = lambda x: jnp.array([1.0, -2.0]) * exponential(x)  # noqa: E731
        weights = {"order_weights": by_order, "input_weights": by_input}
        return hkjax.variation_penalty(f, 4, key, (1, 3), anchor, reduction="sum", **weights)

    assert_unbiased(penalty, truth)


def test_corner_differences_see_a_kink_that_autodiff_misses():
    def penalty(key):
        return hkjax.variation_penalty(lambda x: jax.nn.relu(x.sum() - 1), 2, key, None, "upper", 16, "sum")

    with pytest.warns(UserWarning, match="relu.*corner differences"):
        assert_unbiased(penalty, 3.0)


def test_forced_autodiff_on_a_kink_is_not_a_silent_zero():
    with pytest.warns(UserWarning, match="may be zero"):
        assert hkjax.variation_penalty(lambda x: jnp.abs(x[0] - x[1]), 2, KEY, (2,), method="autodiff") == 0


def test_a_training_loop_warns_once():
    loop = (
        "import jax, hkjax\n"
        "for seed in range(3):\n"
        "    hkjax.variation_penalty(lambda x: jax.nn.relu(x.sum() - 1), 2, jax.random.key(seed), orders=2)"
    )
    output = subprocess.run([sys.executable, "-c", loop], capture_output=True, text=True, check=True)
    assert output.stderr.count("UserWarning") == 1


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        (jnp.tanh, {}),
        (jax.nn.softplus, {"anchor": "upper", "orders": (2, 5)}),
        (jax.nn.relu, {"method": "grid"}),
    ],
)
def test_gradient_matches_finite_differences(x64, activation, options):
    weights = draw_weights(5, 2)
    direction = [jnp.cos(w * 7) for w in weights]

    @jax.jit
    @jax.value_and_grad
    def along(step):
        moved = [w + step * v for w, v in zip(weights, direction, strict=True)]
        return hkjax.variation_penalty(lambda x: mlp(moved, x, activation), 5, KEY, **options)

    np.testing.assert_allclose(along(0.0)[1], (along(1e-7)[0] - along(-1e-7)[0]) / 2e-7, rtol=1e-6)


def test_gradients_are_finite_for_flat_functions():
    def penalties(weights):
        zero_last_layer = [weights[0], 0 * weights[1]]
        functions = [lambda x: mlp(zero_last_layer, x), lambda x: x @ weights[0], lambda x: weights[1].sum()]
        return sum(hkjax.variation_penalty(f, 3, KEY) for f in functions)

    gradients = jax.jit(jax.grad(penalties))(draw_weights())
    assert all(np.isfinite(g).all() for g in gradients)
    assert np.abs(gradients[0]).max() > 0


def test_samples_at_and_near_a_batch():
    box, batch = hkjax.Box(0.0, [2.0]), np.array([[1.0]])

    def penalty(key, radius):
        return hkjax.variation_penalty(lambda x: x[0] ** 3, box, key, around=batch, radius=radius)

    np.testing.assert_allclose(penalty(KEY, 0.0), 2 * 3, rtol=1e-6)
    assert_unbiased(lambda key: penalty(key, 0.25), 2 * (1.5**3 - 0.5**3))


def test_nan_is_not_hidden():
    assert np.isnan(hkjax.variation_penalty(lambda x: jnp.log(x[0] - 2), 1, KEY))


@pytest.mark.usefixtures("standard_promotion")
def test_training_lowers_the_penalty_and_traces_once():
    model = flax_mlp((3, 8, 1), nnx.gelu)
    optimizer, traces = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param), []

    @nnx.jit
    def step(model, optimizer, key):
        traces.append(None)
        value, gradients = nnx.value_and_grad(lambda model: hkjax.variation_penalty(model, 3, key))(model)
        optimizer.update(model, gradients)
        return value

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        values = [step(model, optimizer, key) for key in jax.random.split(KEY, 60)]
    assert len(traces) == 1
    assert values[-1] < 0.2 * values[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "max"}, "reduction must be"),
        ({"num_samples": 0}, "num_samples must be"),
        ({"orders": (4,)}, "orders .* selects no subset"),
        ({"around": np.ones((2, 2))}, "around has shape"),
        ({"around": np.full((2, 3), 2.0)}, "around lies outside"),
        ({"radius": 0.1}, "radius has no effect"),
        ({"saturation": 0}, "saturation must be positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        hkjax.variation_penalty(jnp.prod, 3, KEY, **options)


@pytest.mark.parametrize("options", [{}, {"anchor": "upper"}, {"method": "grid", "around": [[0.3, 0.9]]}])
def test_saturation_acts_on_each_partial_in_unit_coordinates_before_the_weights(options):
    f = lambda x: 3 * x[0] * x[1]  # noqa: E731
    box, weights = hkjax.Box(0.0, [2.0, 1.0]), [5.0, 1.0]
    value = hkjax.variation_penalty(f, box, KEY, 2, saturation=0.5, input_weights=weights, **options)
    np.testing.assert_allclose(value, 5 * 0.5 * math.log(1 + 6 / 0.5), rtol=1e-5)


def test_saturation_is_unbiased_for_its_own_integral():
    # The mean of log(1 + t) over [0, 1], for each of the two first partials of x0 x1.
    truth = 2 * math.log(2) - 1
    assert_unbiased(
        lambda key: hkjax.variation_penalty(jnp.prod, 2, key, 1, num_samples=2, saturation=1), truth
    )
