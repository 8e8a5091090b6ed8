import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen, nnx
from jax.flatten_util import ravel_pytree

from hkjax import complexity

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
Y = np.array([0, 1, 2, 2, 1, 0])
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


class Residual(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(3, bias_init=linen.initializers.normal(1))(x + linen.tanh(linen.Dense(3)(x)))


@pytest.fixture(scope="module")
def variables():
    return jax.jit(Residual().init)(jax.random.key(0), X)


@pytest.mark.usefixtures("full_precision")
def test_fisher_rao_is_the_mean_square_of_per_example_products(variables):
    theta, unravel = ravel_pytree(variables)
    gradients = jax.jit(jax.jacrev(lambda t: cross_entropy(Residual().apply(unravel(t), X), Y)))(theta)
    products = np.asarray(gradients) @ np.asarray(theta)
    assert products.min() < 0  # Without the square, it would not be a norm.
    for loss, labels in [("cross_entropy", Y), ("cross_entropy", np.eye(3)[Y]), (cross_entropy, Y.tolist())]:
        value = jax.jit(lambda v, loss=loss, y=labels: complexity.fisher_rao(Residual().bind(v), X, y, loss))(
            variables
        )
        assert value == pytest.approx(np.mean(products**2), rel=1e-5)


def test_fisher_rao_of_a_relu_net_has_its_closed_form_and_gradient():
    linears = [nnx.Linear(3, size, use_bias=False, rngs=nnx.Rngs(size)) for size in (3, 1)]
    model = nnx.Sequential(linears[0], nnx.Dropout(0.5, rngs=nnx.Rngs(0)), nnx.relu, linears[1])

    def closed_form(pairs):
        # The net is homogeneous of degree 2 in its weights.
        f = (nnx.relu(X @ pairs[0][0]) @ pairs[1][0])[:, 0]
        return jnp.mean((2 * (f - Y.astype(f.dtype)) * 2 * f) ** 2)

    pairs = [(linear.kernel[...], None) for linear in linears]
    truth, slope = jax.jit(jax.value_and_grad(closed_form))(pairs)
    value, gradient = nnx.jit(nnx.value_and_grad(lambda m: complexity.fisher_rao(m, X, Y, "squared")))(model)
    assert value == pytest.approx(float(truth), rel=1e-5)
    assert complexity.fisher_rao(pairs, pd.DataFrame(X), Y, "squared") == pytest.approx(
        float(truth), rel=1e-5
    )
    np.testing.assert_allclose(gradient["layers"][0]["kernel"][...], slope[0][0], rtol=1e-4, atol=1e-5)


def test_margins_equal_a_loop(variables):
    logits = np.asarray(jax.jit(Residual().apply)(variables, X))
    truth = [row[label] - np.delete(row, label).max() for row, label in zip(logits, Y, strict=True)]
    margins = jax.jit(lambda y: complexity.margins(Residual().bind(variables), X, y))
    np.testing.assert_allclose(margins(Y), truth, atol=1e-6)
    assert np.isnan(margins(Y + 1)).all()


@pytest.mark.parametrize("negative", [0, -1])
def test_margins_of_one_output(negative):
    assert complexity.margins([([[2]], None)], [[1], [3]], [negative, 1]).tolist() == [-2, 6]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y + 2, "from 0 to 2"),
        (X, Y / 2, "whole numbers"),
        (X, np.eye(3)[Y], "one-hot"),
        (X, Y[1:], "one label for each"),
        (X[:, :2], Y, "takes 3 inputs"),
        (X * np.nan, Y, "x has NaN"),
    ],
)
def test_bad_data(x, y, message):
    with pytest.raises(ValueError, match=message):
        complexity.margins([(np.eye(3), None)], x, y)


def test_fisher_rao_needs_parameters_and_matching_labels():
    with pytest.raises(TypeError, match="hides its parameters"):
        complexity.fisher_rao(jnp.sin, X, X, "squared")
    with pytest.raises(ValueError, match="3 outputs"):
        complexity.fisher_rao([(np.eye(3), None)], X, Y, "squared")
