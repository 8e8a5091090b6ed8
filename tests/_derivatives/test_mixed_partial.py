import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax

W = np.linspace(0.5, 1.5, 6, dtype=np.float32)
X = np.linspace(-0.3, 0.4, 6, dtype=np.float32)


def exponential(x, w=W):
    return jnp.exp(x @ w)


@pytest.mark.parametrize("subset", [(), (1,), (0, 2), (2, 2, -1), (0, 1, 2, 3, 4, 5), (1,) * 7])
def test_matches_the_closed_form(subset):
    expected = W[list(subset)].prod() * np.exp(X @ W)
    np.testing.assert_allclose(hkjax.mixed_partial(exponential, subset)(X), expected, rtol=1e-5)


def test_any_input_shape_array_outputs_and_integer_input():
    result = hkjax.mixed_partial(lambda x: x[0] * x[1, 1] ** 2, (0, 3))([[1, 2], [3, 4]])
    np.testing.assert_allclose(result, [8, 0])


def test_subsets_are_data():
    traces = []

    def f(x):
        traces.append(None)
        return exponential(x)

    subsets = np.array([[0, 1], [2, 5], [3, 9]])
    values = jax.vmap(lambda subset: hkjax.mixed_partial(f, subset)(X))(subsets)
    np.testing.assert_allclose(values[:2], W[subsets[:2]].prod(axis=1) * np.exp(X @ W), rtol=1e-5)
    assert np.isnan(values[2])
    assert len(traces) == 1


def test_high_orders_can_be_differentiated_again_in_both_modes():
    derivative = hkjax.mixed_partial(lambda x, w: jnp.exp(jnp.log1p(exponential(x, w))), range(5))
    expected = W[:5].prod() * np.exp(X @ W) * np.outer(W, W)
    np.testing.assert_allclose(jax.jit(jax.hessian(derivative))(X, W), expected, rtol=2e-3)


@pytest.mark.parametrize(("order", "expected"), [(1, 0.5), (2, 0.25), (6, 0.25)])
def test_softplus_keeps_its_custom_rule_at_zero(order, expected):
    np.testing.assert_allclose(hkjax.mixed_partial(jax.nn.softplus, (0,) * order)(0.0), expected, rtol=1e-5)


def test_custom_vjp_is_named():
    sin = jax.custom_vjp(jnp.sin)
    sin.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))
    with pytest.raises(TypeError, match=r"custom_vjp.*custom_jvp"):
        hkjax.mixed_partial(lambda x: sin(x[0]) * x[1], (0, 1))(X)


@pytest.mark.parametrize(
    ("subset", "error", "message"),
    [
        ((0, 6), ValueError, "out of range"),
        ((0.5,), TypeError, "integer"),
        (range(13), ValueError, "limit of 12"),
    ],
)
def test_bad_subset(subset, error, message):
    with pytest.raises(error, match=f"subset .*{message}"):
        hkjax.mixed_partial(exponential, subset)(X)
