"""`data_penalty`: its value by formula, how it scales, and what it does to a fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import hkjax

pytestmark = pytest.mark.usefixtures("standard_promotion")
RNG, KEY = np.random.default_rng(0), jax.random.key(0)
X = RNG.normal(size=(100, 2)).astype(np.float32)


def saturated(size, saturation):
    return saturation * np.log1p(size / saturation)


@pytest.mark.parametrize("loss", [0.3, 0.8])
def test_it_has_the_documented_formula(loss):
    kernel, level, spreads = jnp.array([[3.0], [-1.0]]), loss + 0.01, X.std(axis=0)
    singles = 8 * level**0.5 * saturated(np.abs(kernel[:, 0]) * spreads, 5 * level).sum()
    found = hkjax.data_penalty(lambda x: x @ kernel + jnp.ones(1), X, KEY, loss)
    assert found == pytest.approx((float(singles) + 1.8 * level**0.7 * 10) / 100, 1e-4)

    keys = jax.random.split(KEY, 500)
    mean = jax.vmap(lambda key: hkjax.data_penalty(jnp.prod, X, key, loss))(keys).mean()
    singles = 8 * level**0.5 * saturated(np.abs(X[:, ::-1]) * spreads, 5 * level).sum(axis=1).mean()
    pair = 28 * level**0.5 * saturated(spreads.prod(), 0.03 * level**0.3)
    assert mean == pytest.approx((singles + pair) / 100, 0.01)


def wave(x):
    return jnp.sin(x[0] * x[1])


def test_it_ignores_the_columns_units_and_averages_over_outputs():
    expected = float(hkjax.data_penalty(wave, X, KEY, 0.5))
    units = np.array([1e3, 1e-2], np.float32)
    assert hkjax.data_penalty(lambda x: wave(x / units), X * units, KEY, 0.5) == pytest.approx(expected, 1e-4)
    assert hkjax.data_penalty(lambda x: jnp.full(3, wave(x)), X, KEY, 0.5) == pytest.approx(expected, 1e-4)


def test_a_traced_batch_counts_as_n_rows_and_the_loss_gets_no_gradient():
    def penalty(loss, x, n):
        return hkjax.data_penalty(wave, x, KEY, loss, n=n)

    value, slope = jax.jit(jax.value_and_grad(penalty))(0.5, X, 1000)
    assert value == pytest.approx(float(hkjax.data_penalty(wave, X, KEY, 0.5)) / 10, 1e-4)
    assert slope == 0


def test_a_classifier_with_an_embedding_and_kinks_gets_gradients_everywhere():
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.embed, self.first = nnx.Embed(4, 8, rngs=rngs), nnx.Linear(2, 8, rngs=rngs)
            self.last = nnx.Linear(8, 3, use_bias=False, rngs=rngs)

        def __call__(self, numbers, code):
            return self.last(nnx.relu(self.first(numbers) + self.embed(code)))

    rows = X, RNG.integers(0, 4, len(X))
    gradient = nnx.jit(nnx.grad(lambda model: hkjax.data_penalty(model, rows, KEY, 0.7)))(Net(nnx.Rngs(0)))
    assert [0 < np.abs(leaf).max() < 1 for leaf in jax.tree.leaves(gradient)] == [True] * 4


def test_it_helps_a_sparse_function_and_lets_an_oblique_one_be_fitted():
    x = np.random.default_rng(1).uniform(-1.7, 1.7, (1128, 8)).astype(np.float32)
    net, optimizer = (
        linen.Sequential([linen.Dense(24), linen.silu, linen.Dense(24), linen.silu, linen.Dense(1)]),
        optax.adam(0.02),
    )

    @jax.jit
    def test_error(y, strength):
        def objective(params, key):
            loss = jnp.mean((net.apply(params, x[:128])[:, 0] - y[:128]) ** 2)
            return loss + strength * hkjax.data_penalty(hkjax.from_flax(net, params), x[:128], key, loss)

        def step(carry, key):
            updates, state = optimizer.update(jax.grad(objective)(carry[0], key), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        params = net.init(KEY, x)
        (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(KEY, 600))
        return jnp.mean((net.apply(params, x[128:])[:, 0] - y[128:]) ** 2)

    noise = 0.05 * np.random.default_rng(2).normal(size=len(x))
    sparse = np.sin(x[:, 0] * x[:, 1]) + 0.7 * x[:, 2] + noise
    assert test_error(sparse, 1.0) < test_error(sparse, 0.0) * 0.7
    assert test_error(1.4 * np.sin(x.sum(axis=1) / 2) + noise, 1.0) < 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": np.ones(100)}, "loss has shape"),
        ({"loss": np.nan}, "loss has NaN"),
        ({"n": 32}, "n is 32, below the 100 rows"),
        ({"n": [1, 2]}, "n has shape"),
        ({"categorical": ["site"]}, "categorical names 'site'"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        hkjax.data_penalty(**{"f": wave, "x": X, "key": KEY, "loss": 0.1} | changes)
