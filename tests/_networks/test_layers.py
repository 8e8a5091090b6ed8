import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import hkjax
from hkjax._networks.layers import read_layers


def assert_rebuilds(layers, f, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    y = x.ravel()
    for layer in layers:
        y = layer.activation.apply(jnp.asarray(y @ layer.kernel + layer.bias))
    np.testing.assert_allclose(y, np.ravel(f(x)), rtol=2e-4, atol=1e-5)


class Backwards(nnx.Module):
    """Its attributes are created, and sorted, in the opposite order to their use."""

    def __init__(self, activation=jax.nn.relu):
        rngs = nnx.Rngs(0)
        self.a, self.b, self.c = (nnx.Linear(4, 4, bias_init=nnx.initializers.ones, rngs=rngs) for _ in "abc")
        self.activation = activation

    def __call__(self, x):
        return self.a(self.activation(self.b(self.activation(self.c(x)))))


class Deep(linen.Module):
    @linen.compact
    def __call__(self, x):
        for _ in range(11):
            x = linen.relu(linen.Dense(4)(x))
        return linen.Dense(4)(x)


def test_order_comes_from_the_computation():
    model = Backwards()
    for layer, linear in zip(read_layers(model), [model.c, model.b, model.a], strict=True):
        np.testing.assert_array_equal(layer.kernel, linear.kernel[...])
        np.testing.assert_array_equal(layer.bias, linear.bias[...])


def test_a_bound_module_gives_the_order_that_its_variables_do_not():
    variables = Deep().init(jax.random.key(0), jnp.ones(4))
    for index, layer in enumerate(read_layers(Deep().bind(variables))):
        np.testing.assert_array_equal(layer.kernel, variables["params"][f"Dense_{index}"]["kernel"])
    with pytest.raises(ValueError, match=r"in what order.*module\.bind"):
        read_layers(variables, activation="relu")


def test_variables_are_ordered_by_size_or_refused():
    def variables(**shapes):
        return {name: {"kernel": np.ones(shape)} for name, shape in shapes.items()}

    layers = read_layers(variables(head=(5, 1), middle=(5, 5), stem=(3, 5)), activation="relu")
    assert [layer.sizes for layer in layers] == [(3, 5), (5, 5), (5, 1)]
    for ambiguous in (variables(a=(4, 4), b=(4, 4)), variables(decoder=(2, 4), encoder=(4, 2))):
        with pytest.raises(ValueError, match=r"module\.bind"):
            read_layers(ambiguous, activation="relu")


@pytest.mark.parametrize(
    ("activation", "name", "slope"),
    [
        (jax.nn.relu, "relu", 0),
        (lambda x: jnp.maximum(0, x), "relu", 0),
        (lambda x: jnp.where(x > 0, x, 0), "relu", 0),
        (jax.nn.leaky_relu, "leaky_relu", 0.01),
        (lambda x: jax.nn.leaky_relu(x, 3.0), "leaky_relu", 3),
        (lambda x: jnp.maximum(0.2 * x, x), "leaky_relu", 0.2),
        (jnp.abs, "abs", -1),
        (lambda x: x * jax.nn.sigmoid(x), "silu", None),
        (jax.nn.relu6, "relu+clip", None),
        (lambda x: jax.nn.relu(x) + 100 * jax.nn.relu(x - 1e4), "unknown", None),
        (jnp.square, "unknown", None),
    ],
)
def test_activations_are_read_from_the_computation(activation, name, slope):
    model = Backwards(activation)
    layers = read_layers(model)
    assert [layer.activation.name for layer in layers] == [name, name, "identity"]
    assert layers[0].activation.negative_slope == pytest.approx(slope)
    assert_rebuilds(layers, model, (4,))


@pytest.mark.parametrize(
    "activation",
    [
        *"relu relu6 leaky_relu tanh sigmoid softplus soft_sign silu gelu mish elu celu selu".split(),  # noqa: SIM905
        *["hard_tanh", "hard_sigmoid", "hard_silu", "log_sigmoid"],
        lambda x: jax.nn.gelu(x, approximate=False),
        lambda x: jax.nn.elu(x, 2.0),
        lambda x: jnp.sin(30 * x),
        jax.lax.erf,
    ],
)
def test_activation_constants_are_tight_upper_bounds(activation, x64):
    pair = (np.ones((1, 1)), None)
    read = read_layers([pair, pair], activation=activation)[0].activation
    x = np.linspace(-8, 8, 400_001)
    steepest = np.abs(np.diff(jax.jit(read.apply)(x)) / np.diff(x)).max()
    assert steepest <= read.lipschitz * (1 + 1e-9) <= steepest * 1.001


class Standardised(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first, self.last = nnx.Linear(3, 4, rngs=rngs), nnx.Linear(4, 2, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.norm.mean[...], self.norm.var[...] = jnp.arange(4.0), jnp.arange(1.0, 5)
        self.prelu = nnx.PReLU(0.25)

    def __call__(self, x):
        x = self.norm(self.first((1 - x) / jnp.array([[1.0, 2.0, 3.0]])))
        return 5 * self.last(self.dropout(self.prelu(x)))[..., 1] + 2


def test_rescalings_are_folded_into_the_layers():
    layers = read_layers(model := Standardised())
    assert [layer.sizes for layer in layers] == [(3, 4), (4, 1)]
    assert layers[0].activation.negative_slope == 0.25
    assert_rebuilds(layers, hkjax.from_flax(model), (3,))


def test_equinox_and_plain_functions():
    mlp = eqx.nn.MLP(3, "scalar", 4, 2, key=jax.random.key(0))
    assert_rebuilds(read_layers(mlp), mlp, (3,))

    def f(x):
        return 2 * jnp.tanh(jax.checkpoint(lambda h: mlp(h))(jnp.sin(x)))

    assert_rebuilds(read_layers(f, input_shape=3), f, (3,))
    with pytest.raises(ValueError, match="input_shape"):
        read_layers(f)


def test_updated_weights_are_read():
    model = Backwards()
    before = read_layers(model)[0].kernel
    model.c.kernel[...] *= 2
    np.testing.assert_array_equal(read_layers(model)[0].kernel, 2 * before)


def test_lists_keep_float64():
    kernel = np.full((2, 2), 1 / 3)
    (layer,) = read_layers([(kernel, kernel[0])])
    assert layer.kernel[0, 0] == layer.bias[0] == 1 / 3


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x, w: x + jax.nn.relu(x @ w), "skip connection"),
        (lambda x, w: jnp.concatenate([x, x @ w]), "skip connection"),
        (lambda x, w: (x @ w) * jnp.tanh(x @ w.T), "parallel branches"),
        (lambda x, w: jax.nn.standardize(x @ w), "LayerNorm"),
        (lambda x, w: jax.nn.softmax(x @ w), "logits"),
        (lambda x, w: jax.lax.fori_loop(0, 2, lambda _, h: h @ w, x), "control flow"),
        (lambda x, w: jnp.sort(x @ w), "sort"),
        (lambda x, w: (x @ w, x), "one array"),
    ],
)
def test_other_architectures_are_refused_with_the_reason(f, reason):
    with pytest.raises(ValueError, match=reason):
        read_layers(lambda x: f(x, jnp.ones((3, 3))), input_shape=3)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ([], {}, "no layers"),
        ([np.ones((2, 2))], {}, "pair"),
        ([(np.ones((2, 3)), None), (np.ones((2, 1)), None)], {}, "3 outputs"),
        ([(np.ones((2, 3)), np.ones(2))], {}, "bias has shape"),
        ([([[np.nan]], None)], {}, "NaN"),
        ([([[1.0]], None)], {"input_shape": 2}, "takes 1 inputs"),
        ([([[1.0]], None)], {"activation": "rleu"}, "activation"),
        ({"Conv_0": {"kernel": np.ones((3, 3, 1, 1))}}, {}, "strides"),
        ({"LayerNorm_0": {"scale": np.ones(3)}}, {}, "not part of a Dense layer"),
        (Deep(), {}, "without weights"),
        (jnp.sin, {"activation": "relu"}, "has its own"),
        ("mlp", {}, "NNX module"),
        (linen.Dense(1).bind({"params": {"kernel": np.ones((3, 1))}}), {"input_shape": 2}, r"shape \(2,\)"),
    ],
)
def test_bad_networks(network, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_layers(network, **options)


def test_nested_linen_calls_number_their_layers_backwards():
    class Nested(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(1)(linen.relu(linen.Dense(16)(x)))

    variables = Nested().init(jax.random.key(0), jnp.ones(1))
    with pytest.raises(ValueError, match=r"in what order.*module\.bind"):
        read_layers(variables, activation="relu")
    assert [layer.sizes for layer in read_layers(Nested().bind(variables))] == [(1, 16), (16, 1)]
    # With another input width the shapes settle it.
    assert read_layers(Nested().init(jax.random.key(0), jnp.ones(2)), activation="relu")[0].sizes == (2, 16)


def test_a_broadcast_that_transposes():
    kernel = np.arange(6, dtype=np.float32)[:, None]

    def network(x):
        return jax.lax.broadcast_in_dim(x, (3, 2), (1, 0)).ravel() @ kernel

    x = jnp.arange(6.0).reshape(2, 3)
    (layer,) = read_layers(network, input_shape=(2, 3))
    assert x.ravel() @ layer.kernel == network(x) != x.ravel() @ kernel


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda h: jnp.tile(h, 2)[1:7],
        lambda h: jnp.concatenate([jnp.split(h, 2)[i] for i in (1, 0, 0)]),
        lambda h: jnp.stack(jnp.unstack(h.reshape(2, 2)) * 2).ravel()[:6],
    ],
    ids=["tile", "split", "unstack"],
)
def test_every_move_that_the_registry_knows_is_part_of_a_layer(rearrange):
    first, last = (
        np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((3, 4), (6, 2))
    )

    def network(x):
        return rearrange(jnp.tan(x @ first / 9)) @ last

    layers = read_layers(network, input_shape=3)
    assert_rebuilds(layers, network, (3,))
    matrix = jax.jacfwd(lambda h: rearrange(h) @ last)(jnp.zeros(4))
    norms = hkjax.complexity.spectral_norms(network, input_shape=3)
    assert norms[1] == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-5)
