import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from jax import lax

import hkjax
from hkjax._derivatives.kinks import find_kinks
from hkjax._jaxpr.tracing import trace

W = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)


def with_rule(function, slope):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: (wrapped(*primals), slope(*primals) * tangents[0]))
    return wrapped


def linen_layer(layer, shape=(4,)):
    return lambda z: layer.init_with_output(jax.random.key(0), z.reshape(shape))[0]


def logaddexp(z):
    return jnp.abs(z)


SMOOTH = {
    "softplus": jax.nn.softplus,
    "gelu": lambda z: jax.nn.gelu(z) + jax.nn.gelu(z, approximate=False),
    "silu and mish": lambda z: jax.nn.silu(z) + jax.nn.mish(z) + jax.nn.glu(z).sum(),
    "softmax": lambda z: jax.nn.softmax(z.reshape(2, 2), axis=0),
    "masked softmax": lambda z: jax.nn.softmax(z, where=np.array([True, True, False, True])),
    "log softmax": lambda z: jax.nn.log_softmax(z.reshape(2, 2))[:, 0],
    "logsumexp": lambda z: jax.nn.logsumexp(z.reshape(2, 2), axis=1) + jax.nn.logsumexp(z),
    "own softmax": lambda z: (lambda e: e / e.sum())(jnp.exp(z - z.max())),
    "cross-entropy": lambda z: optax.softmax_cross_entropy(z, jnp.eye(4)[1]),
    "integer labels": lambda z: optax.softmax_cross_entropy_with_integer_labels(z[None], jnp.array([2])),
    "binary cross-entropy": lambda z: optax.sigmoid_binary_cross_entropy(z, 1.0),
    "standardize": jax.nn.standardize,
    "NNX LayerNorm": lambda z: nnx.LayerNorm(4, rngs=nnx.Rngs(0))(z[None]),
    "Linen LayerNorm": linen_layer(linen.LayerNorm()),
    "GroupNorm": linen_layer(linen.GroupNorm(2), (1, 4)),
    "RMSNorm": linen_layer(linen.RMSNorm()),
    "Equinox LayerNorm": lambda z: eqx.nn.LayerNorm(4)(z),
    "attention": linen_layer(linen.MultiHeadDotProductAttention(2), (2, 2)),
    "average pooling": lambda z: linen.avg_pool(z.reshape(1, 4, 1), (2,)),
    "kink in the weights": lambda z: z @ jax.nn.relu(W) * jnp.abs(W).max(),
    "unused kink": lambda z: (jax.nn.relu(z), z)[1],
    "abs of a positive": lambda z: jnp.abs(jnp.exp(z)) + jnp.maximum(z**2, 0),
    "counter in a loop": lambda z: lax.fori_loop(0, 3, lambda i, h: jnp.tanh(h) * (i % 2 + 1), z),
    "fixed branch": lambda z: lax.cond(jnp.sum(W) > 0, jnp.sin, jnp.cos, z),
    "linear solve": lambda z: jnp.linalg.solve(z.reshape(2, 2) + 9 * jnp.eye(2), z[:2]),
    "roots of sums with a constant": lambda z: jnp.sqrt(z @ z + 1) + jnp.sqrt(z**2 + z + 3),
    "a root of a product of two inputs": lambda z: jnp.sqrt(z[0] * z[1]) + jnp.sqrt(z),
    "a root of two linear forms": lambda z: jnp.sqrt((z @ W[0]) * (z @ W[1])),
    "a complex exponential": lambda z: (jnp.exp(1j * z) + 2.0 ** (1j * z)).real,
    "own stable softplus": with_rule(
        lambda z: jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-abs(z))), jax.nn.sigmoid
    ),
}

KINKED = {
    "relu": (jax.nn.relu, "relu"),
    "leaky relu": (jax.nn.leaky_relu, "leaky_relu"),
    "elu": (jax.nn.elu, "elu"),
    "abs": (jnp.abs, "abs"),
    "clip": (lambda z: jnp.clip(z, 0, 1), "clip"),
    "maximum": (jnp.max, "max"),
    "max-pooling": (lambda z: linen.max_pool(z.reshape(1, 4, 1), (2,)), "max-pooling"),
    "Huber": (optax.huber_loss, "huber_loss"),
    "NaN replaced": (lambda z: jnp.nan_to_num(jnp.sqrt(z) + 1), "nan_to_num"),
    "floor": (jnp.floor, "floor"),
    "integer cast": (lambda z: z.astype(int), "a cast to integers"),
    "lookup": (lambda z: jnp.asarray(W)[z.argmax()], "argmax"),
    "sort": (jnp.sort, "sort"),
    "indicator": (lambda z: (z < 0.5).all(), "the comparison <"),
    "root of a square": (lambda z: jnp.sqrt(z**2), "sqrt"),
    "root of a dot product": (lambda z: jnp.sqrt(z @ z), "sqrt"),
    "Mahalanobis distance": (lambda z: jnp.sqrt(z @ (W @ W.T) @ z), "sqrt"),
    "weighted distance": (lambda z: (W[0] ** 2 * z**2).mean() ** 0.5, "pow"),
    "a difference written twice": (lambda z: jnp.sqrt((z[0] - z[1]) * (z[0] - z[1]) + z[2] ** 2), "sqrt"),
    "a root through a filled gather": (
        lambda z: jnp.sqrt(jnp.take(z**2, np.array([0, 9]), fill_value=0.0)),
        "sqrt",
    ),
    "a complex modulus": (lambda z: jnp.abs(jnp.exp(1j * z[0]) + jnp.exp(1j * z[1])), "abs"),
    "a branch cut": (lambda z: jnp.log(jnp.exp(1j * z)).imag, "log"),
    "shift left in": (lambda z: jnp.exp(z - z.max()), "max"),
    "shift on the wrong axis": (
        lambda z: (lambda e: e / e.sum(0, keepdims=True))(
            jnp.exp(z.reshape(2, 2) - z.reshape(2, 2).max(1, keepdims=True))
        ),
        "max",
    ),
    "relu before softmax": (lambda z: jax.nn.softmax(jax.nn.relu(z)), "relu"),
    "not a variance": (lambda z: jnp.maximum(0, (z**2).mean() - (2 * z).mean() ** 2), "maximum"),
    "in jit and remat": (jax.jit(jax.checkpoint(jnp.abs)), "abs"),
    "in scan": (
        lambda z: lax.scan(lambda h, _: ((h[1], abs(h[0])), None), (0.0, z[0]), length=3)[0][0],
        "abs",
    ),
    "in a branch": (lambda z: lax.cond(jnp.sum(W) > 0, jnp.sin, jnp.abs, z), "abs"),
    "as a branch": (lambda z: lax.cond(z[0] > 0, jnp.sin, jnp.cos, z), "the comparison >"),
    "as a loop's test": (
        lambda z: lax.while_loop(lambda h: h < 9, lambda h: h + 1, z[0]),
        "the comparison <",
    ),
    "in a custom rule": (with_rule(lambda z: jnp.abs(z), jnp.sign), "sign"),
    "a namesake of JAX's rule": (with_rule(logaddexp, jnp.sign), "abs"),
    "straight-through rounding": (with_rule(lambda z: jnp.round(z), jnp.ones_like), "round"),
    "straight-through clip": (with_rule(lambda z: jnp.clip(z, -1, 1), jnp.ones_like), "custom_jvp"),
    "reversed gradient": (with_rule(lambda z: z, lambda z: -jnp.ones_like(z)), "custom_jvp"),
    "stopped gradient": (lambda z: z * lax.stop_gradient(z), "stop_gradient"),
}


def kinks_of(function):
    return find_kinks(trace(lambda x: function(x @ W), jnp.ones(4), origin="x").graph)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.usefixtures("standard_promotion")
def test_smooth_functions_pass(name):
    assert kinks_of(SMOOTH[name]) == ()


@pytest.mark.parametrize("name", KINKED)
@pytest.mark.usefixtures("standard_promotion")
def test_kinks_are_found(name):
    function, cause = KINKED[name]
    assert cause in kinks_of(function)


def test_a_custom_rule_is_checked_under_jit_too():
    found = []
    jax.make_jaxpr(lambda: found.extend(kinks_of(with_rule(lambda z: 2 * z, jnp.ones_like))))()
    assert found == ["custom_jvp"]


# Each with the highest order that autodiff gets right.
JOINED = {
    "elu": (jax.nn.elu, 2),
    "two layers of elu": (lambda z: jax.nn.elu(jax.nn.elu(z) @ W), 2),
    "own elu": (lambda z: jnp.where(z > 0, z, jnp.exp(z) - 1), 2),
    "celu": (lambda z: jax.nn.celu(z, 0.5), 2),
    "softsign": (jax.nn.soft_sign, 2),
    "Huber": (lambda z: optax.huber_loss(z, delta=0.3), 2),
    "sparse plus": (jax.nn.sparse_plus, 2),
    "squared relu": (lambda z: jax.nn.relu(z) ** 2, 2),
    "cubed relu": (lambda z: jnp.maximum(z - 1, 0) ** 3, 3),
    "elu in a scan": (lambda z: lax.scan(lambda h, _: (jax.nn.elu(h @ W), None), z, length=2)[0], 2),
    "elu with another slope": (lambda z: jax.nn.elu(z, 1.001), 1),
    "elu with a learned slope": (lambda z: jax.nn.elu(z, np.ones(4, np.float32)), 1),
    "selu": (jax.nn.selu, 1),
    "elu after relu": (lambda z: jax.nn.elu(jax.nn.relu(z) @ W), 1),
    "relu after elu": (lambda z: jax.nn.relu(jax.nn.elu(z) - 0.5), 1),
    "a piece that is read on its own": (lambda z: (lambda r: jnp.stack([r**2, r]))(jax.nn.relu(z)), 1),
    "a small jump on a large value": (lambda z: 1e7 + jnp.where(z > 0, z, jnp.expm1(z) + 1), 1),
    "one smooth join of two": (lambda z: jnp.where(z > 1, 1.0, jax.nn.elu(z)), 1),
}


@pytest.mark.parametrize("name", JOINED)
def test_a_kink_counts_only_past_the_order_to_which_it_is_smooth(name):
    function, smoothness = JOINED[name]
    graph = trace(lambda x: function(x @ W), jnp.ones(4), origin="x").graph
    assert find_kinks(graph, smoothness + 1)
    assert bool(find_kinks(graph, smoothness)) == (smoothness == 1)


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_elu_keeps_autodiff_to_order_two():
    def f(x):
        return jax.nn.elu(x.sum() - 1)

    # The mixed partial is exp(x0 + x1 - 1) below the diagonal, and 0 above it.
    v = hkjax.vitali(f, 2)
    assert (v.method, v.kind, v.notes) == ("autodiff", "estimate", ())
    assert v.value == pytest.approx(np.exp(-1), rel=2e-3)
    assert hkjax.variation_penalty(f, 2, None, orders=2, num_samples=4096) == pytest.approx(
        np.exp(-1), rel=0.02
    )
    assert "passes through elu, so corner" in repr(hkjax.vitali(f, 3, grid_size=4))
