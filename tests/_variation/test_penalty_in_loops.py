"""`data_penalty` in any units, on any net and batch, and the penalties' gradients where a partial jumps."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState
from jax import lax

import hkjax
from benchmarks.loops.training import Loop, Rows, draw, errors
from hkjax._benchmark.nets import draw_layers, forward, net

pytestmark = pytest.mark.usefixtures("standard_promotion")
KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
LAYERS = draw_layers(0, (3, 4, 4, 4, 1), bias=1.0)
SQUARES = sum(np.sum(kernel**2) for kernel, _ in LAYERS)


def squares_in(f, x=X):
    """At this loss the decay's factor is 1.8 over the rows."""
    return float(hkjax.data_penalty(f, x, KEY, 0.99, n=100, parts=True).decay) * 100 / 1.8


def stacked(x, is_indexed=False):
    kernels, biases = (jnp.stack(each) for each in zip(*LAYERS[1:3], strict=True))
    hidden = jnp.tanh(forward(LAYERS[:1], x))
    if is_indexed:
        hidden = lax.fori_loop(0, 2, lambda i, h: jnp.tanh(h @ kernels[i] + biases[i]), hidden)
    else:
        hidden, _ = lax.scan(
            lambda h, layer: (jnp.tanh(forward([layer], h)), None), hidden, (kernels, biases)
        )
    return forward(LAYERS[3:], hidden)


def flat(x):
    vector, unravel = jax.flatten_util.ravel_pytree(LAYERS)
    return forward(unravel(vector), x)


def by_hand(x):
    for kernel, bias in LAYERS:
        x = jnp.tanh((x[:, None] * kernel).sum(axis=0) + bias) if kernel.shape[1] > 1 else x @ kernel[:, 0]
    return x


STORED = {
    "in a list": net(LAYERS),
    "stacked": stacked,
    "stacked and indexed": lambda x: stacked(x, is_indexed=True),
    "in one vector": flat,
    "multiplied by hand": by_hand,
    "used twice": lambda x: net(LAYERS)(x) * net(LAYERS)(-x),
    "beside a scale of two axes": lambda x: (net(LAYERS)(x) * np.ones((1, 1), np.float32)).sum(),
}


@pytest.mark.parametrize("name", STORED)
def test_the_matrices_are_decayed_once_however_they_are_stored(name):
    assert squares_in(STORED[name]) == pytest.approx(SQUARES, rel=1e-5)


def test_an_embedding_is_decayed():
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    found = squares_in(lambda x, code: net(LAYERS)(x + jnp.asarray(table)[code]), (X, np.arange(64) % 4))
    assert found == pytest.approx(SQUARES + np.sum(table**2), rel=1e-5)


def test_the_decay_follows_the_units_that_the_first_matrix_sees():
    assert squares_in(lambda x: net(LAYERS)(100 * x), X / 100) == pytest.approx(SQUARES, rel=1e-5)
    variances = (X / 100).var(axis=0)
    first = np.sum(LAYERS[0][0] ** 2, axis=1)
    expected = variances @ first + variances.mean() * (SQUARES - first.sum())
    assert squares_in(net(LAYERS), X / 100) == pytest.approx(expected, rel=1e-2)


# Rows come in pairs, so that the odd and the even ones have the same spread.
STANDARD = np.repeat(X[:32] / X[:32].std(axis=0), 2, axis=0)


def two_layers(between, units=1):
    return lambda x: between(x @ (LAYERS[0][0] / units) + LAYERS[0][1]) @ LAYERS[3][0]


@pytest.mark.parametrize("activation", [jnp.tanh, nnx.relu, nnx.silu, nnx.gelu, nnx.softplus, nnx.elu])
def test_a_first_layer_is_decayed_alike_in_large_units(activation):
    units = np.float32([30, 1, 20])
    found = squares_in(two_layers(activation, units[:, None]), STANDARD * units)
    assert found == pytest.approx(squares_in(two_layers(activation), STANDARD), rel=3e-3)


RESCALING = {
    "LayerNorm": lambda: nnx.LayerNorm(4, rngs=nnx.Rngs(0)),
    "RMSNorm": lambda: nnx.RMSNorm(4, rngs=nnx.Rngs(0)),
    "BatchNorm": lambda: nnx.BatchNorm(4, rngs=nnx.Rngs(0)),
    "standardize": lambda: jax.nn.standardize,
    "a constant": lambda: lambda hidden: hidden / 1000,
}


@pytest.mark.parametrize("name", RESCALING)
def test_large_units_that_the_net_undoes_add_no_decay(name):
    model = nnx.Sequential(nnx.Linear(3, 4, rngs=nnx.Rngs(0)), RESCALING[name](), jnp.tanh)
    assert squares_in(model, 1000 * STANDARD) == pytest.approx(squares_in(model, STANDARD), rel=1e-5)


def test_one_wild_row_is_not_taken_for_large_units():
    rows = STANDARD.copy()
    rows[3, 0] = 1000
    assert squares_in(net(LAYERS), rows) == pytest.approx(SQUARES, rel=1e-5)


@pytest.mark.parametrize("is_centred", [False, True])
def test_indicators_of_rare_levels_are_not_taken_for_small_units(is_centred):
    indicators = (np.arange(64)[:, None] == np.array([3, 5, 99])).astype(np.float32)
    rows = indicators - is_centred * np.float32([0.02, 0.3, 0.01])
    assert squares_in(net(LAYERS), rows) == pytest.approx(SQUARES, rel=1e-5)


def test_a_small_target_scales_the_penalty_as_it_does_the_loss():
    def variation(scale):
        return hkjax.data_penalty(
            lambda x: scale * net(LAYERS)(x), X, KEY, 0.1 * scale**2, parts=True
        ).variation

    assert variation(1e-4) / 1e-8 == pytest.approx(float(variation(1e-2)) / 1e-4, rel=1e-2)


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        hidden = linen.BatchNorm(use_running_average=not train, epsilon=1e-9)(linen.Dense(4, name="first")(x))
        return linen.Dense(1, name="last")(jnp.tanh(hidden))


def normalised_in_nnx(first, last, **options):
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(3, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)
    layers[0].kernel[...], layers[1].kernel[...] = first, last
    norm = nnx.BatchNorm(4, epsilon=1e-9, rngs=rngs, **options)
    return nnx.Sequential(layers[0], norm, nnx.Dropout(0.5, rngs=rngs), jnp.tanh, layers[1])


def normalised_in_linen(first, last):
    variables = Normalised().init(KEY, X)
    variables["params"]["first"]["kernel"], variables["params"]["last"]["kernel"] = first, last
    f = hkjax.from_flax(Normalised(), jax.tree.map(jnp.asarray, variables))
    return lambda x: f(x)[0]


@pytest.mark.parametrize("build", [normalised_in_nnx, normalised_in_linen])
def test_batch_norm_takes_the_batchs_statistics_with_their_gradient(build):
    def written_out(first, last):
        hidden = X @ first
        return lambda x: jnp.tanh((x @ first - hidden.mean(axis=0)) / hidden.std(axis=0)) @ last

    def found(build):
        def variation(first):
            return hkjax.data_penalty(build(first, LAYERS[3][0]), X, KEY, 0.5, parts=True).variation

        return jax.jit(jax.value_and_grad(variation))(LAYERS[0][0])

    for ours, expected in zip(found(build), found(written_out), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=1e-5)


def test_a_frozen_norm_keeps_its_running_statistics_and_no_state_changes():
    first, last = LAYERS[0][0], LAYERS[3][0]
    frozen = normalised_in_nnx(first, last, use_running_average=True)
    expected = hkjax.data_penalty(lambda x: jnp.tanh(x @ first) @ last, X, KEY, 0.5)
    assert hkjax.data_penalty(frozen, X, KEY, 0.5) == pytest.approx(float(expected), rel=1e-4)
    model = normalised_in_nnx(first, last)
    before = jax.tree.leaves(nnx.state(model))
    nnx.jit(nnx.grad(lambda model: hkjax.data_penalty(model, X, KEY, 0.5)))(model)
    assert all((old == new).all() for old, new in zip(before, jax.tree.leaves(nnx.state(model)), strict=True))


def test_a_norm_inside_a_scan_is_refused():
    f = hkjax.from_flax(normalised_in_nnx(LAYERS[0][0], LAYERS[3][0]))
    with pytest.raises(ValueError, match="BatchNorm inside a scan"):
        hkjax.data_penalty(lambda x: lax.map(f, jnp.stack([x, -x])).sum(), X, KEY, 0.5)


def test_traced_rows_need_n_and_too_small_a_traced_n_is_nan():
    penalty = jax.jit(lambda x, n: hkjax.data_penalty(net(LAYERS), x, KEY, 0.5, n=n))
    with pytest.raises(ValueError, match=r"n=len\(x_train\)"):
        penalty(X, None)
    assert np.isnan(penalty(X, 32))


@pytest.mark.parametrize(("rows", "loss"), [(X[:1], 0.5), (X, -3.0), (X[:1], 0.0)])
def test_one_row_or_a_negative_loss_gives_a_finite_gradient(rows, loss):
    gradient = jax.jit(jax.grad(lambda layers, x, loss: hkjax.data_penalty(net(layers), x, KEY, loss, n=64)))
    assert np.isfinite(jax.flatten_util.ravel_pytree(gradient(LAYERS, rows, loss))[0]).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["grad", "grad of jit"])
def test_the_outer_train_state_is_refused(wrap):
    module = linen.Dense(1)
    state = TrainState.create(apply_fn=module.apply, params=module.init(KEY, X)["params"], tx=optax.sgd(0.1))

    def gradient(model_of):
        def objective(params):
            loss = jnp.mean(module.apply({"params": params}, X) ** 2)
            return hkjax.data_penalty(model_of(params), X, KEY, loss)

        return jax.grad(wrap(objective))(state.params)

    with pytest.raises(ValueError, match=r"no gradient.*state.replace"):
        gradient(lambda _: state)
    assert np.abs(gradient(lambda params: state.replace(params=params))["kernel"]).min() > 0


@pytest.mark.parametrize(
    ("model", "inputs", "target", "most"),
    [("MLP", 1 / 30, 1 / 30, 1.1), ("MLP", 8, 1, 0.1), ("MLP with BatchNorm", 1, 1, 0.1)],
)
def test_training_gains_in_other_units_and_with_batch_norm(model, inputs, target, most):
    loop = Loop(model)
    data = [Rows(x * inputs, y * target) for x, y in draw(loop, "Friedman", 0)]
    plain, penalised = (errors(loop, has_penalty, data, 0.0, KEY)[1] for has_penalty in (False, True))
    assert penalised < most * plain


@pytest.mark.parametrize("sharding", [None, "shard_map"])
def test_training_gains_with_a_train_state(sharding):
    loop = Loop(style="TrainState", sharding=sharding)
    data = draw(loop, "Friedman", 0)
    plain, penalised = (errors(loop, has_penalty, data, 0.0, KEY)[1] for has_penalty in (False, True))
    assert penalised < 0.1 * plain


JUMPING = {
    "penalty": lambda f, key: hkjax.variation_penalty(f, 2, key, (2,), num_samples=256),
    "anchored penalty": lambda f, key: hkjax.variation_penalty(f, 2, key, (2,), "upper", 256),
    "vitali": lambda f, key: hkjax.vitali(f, 2, key, num_samples=256).value,
    "one order": lambda f, key: hkjax.hardy_krause(f, 2, key, None, None, 256).by_order[2],
}
# The term and its slope in b, for s = x0 + x1 + b at b = -1. The squared ReLU's is twice the area of s > 0.
TRUTHS = {
    "elu": (jax.nn.elu, np.exp(-1), np.exp(-1) - 1),
    "squared relu": (lambda s: jax.nn.relu(s) ** 2, 1, 2),
}


@pytest.mark.parametrize("activation", TRUTHS)
@pytest.mark.parametrize("name", JUMPING)
def test_the_gradient_sees_a_jump_move(name, activation):
    function, value, slope = TRUTHS[activation]
    at_key = jax.value_and_grad(lambda b, key: JUMPING[name](lambda x: function(x.sum() + b), key))
    found = jax.jit(jax.vmap(at_key, (None, 0)))(-1.0, jax.random.split(KEY, 200))
    assert [each.mean() for each in found] == pytest.approx([value, slope], rel=0.04)


def test_data_penaltys_gradient_is_the_slope_of_its_mean_on_an_elu():
    def mean(b):
        def variation(key):
            return hkjax.data_penalty(lambda x: jax.nn.elu(x.sum() + b), rows, key, 0.5, parts=True).variation

        return jax.vmap(variation)(jax.random.split(KEY, 2000)).mean()

    rows = np.random.default_rng(0).normal(size=(4000, 2)).astype(np.float32)
    above, below = jax.vmap(mean)(jnp.array([0.1, -0.1]))
    assert jax.grad(mean)(0.0) == pytest.approx(float(above - below) / 0.2, rel=0.15)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_tiny_batch_gets_about_the_penalty_of_a_large_one(size):
    rng = np.random.default_rng(0)
    first, last = rng.normal(size=(2, 6, 6)).astype(np.float32) / 2

    def parts(batch, key):
        found = hkjax.data_penalty(lambda x: jnp.tanh(x @ first) @ last, batch, key, 0.1, n=200, parts=True)
        return jnp.stack(found[:2])

    keys = jax.random.split(jax.random.key(0), 64)
    tiny, large = (
        jax.jit(jax.vmap(parts))(rng.normal(size=(64, count, 6)), keys).mean(axis=0) for count in (size, 32)
    )
    np.testing.assert_allclose(tiny, large, rtol=0.3)
