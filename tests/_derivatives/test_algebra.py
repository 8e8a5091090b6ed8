"""Each rule of the subset algebra against nested forward mode, in values and in gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from scipy import special

import hkjax
from hkjax._derivatives import algebra, sums, tables
from hkjax._jaxpr import towers
from hkjax._jaxpr.registry import PRIMITIVES
from hkjax._jaxpr.tracing import trace

RNG = np.random.default_rng(0)
X, W = RNG.uniform(0.2, 0.8, 3), RNG.normal(size=(3, 4)) / 2


@jax.custom_jvp
def custom(z):
    return jnp.sin(z)


custom.defjvp(lambda primals, tangents: (custom(*primals), 2 * jnp.cos(*primals) * tangents[0]))


def recurrent(z):
    def cell(state, x):
        count, h = state
        return (count + 1, jnp.tanh(h * x + z[count])), h * z[0]

    (_, h), history = lax.scan(cell, (0, 0.5), z[:3], reverse=True)
    return h + history


def attention(z):
    tokens = z.reshape(2, 2)
    return jax.nn.softmax(tokens @ tokens.T) @ tokens


RULES = {
    "products": lambda z: z * z[0] * z[::-1] - z / (2 + z[1] ** 2) + 1 / (3 + z),
    "powers": lambda z: z**3 + (z + 4) ** -2 + (z + 4) ** 1.7 + lax.rsqrt(z + 4) + 2.0**z,
    "activations": lambda z: jax.nn.silu(z) + jax.nn.gelu(z) + jax.nn.softplus(z),
    "logaddexp": lambda z: jnp.logaddexp(z, z[0]) + jnp.logaddexp(0.3, z),
    "gates": lambda z: (lambda gate: gate * z + gate + gate * z[::-1])(jax.nn.sigmoid(z)),
    "a gradient of silu": jax.grad(lambda z: jax.nn.silu(z).prod()),
    "mapped logaddexp": lambda z: jax.vmap(jnp.logaddexp, (0, None))(z, z[:2]),
    "convolution": lambda z: jnp.tanh(jnp.convolve(z, W[0, :2])) * jnp.convolve(z, z[:2]),
    "normalisation": jax.nn.standardize,
    "attention": attention,
    "loss": lambda z: optax.softmax_cross_entropy_with_integer_labels(z, jnp.array(1)),
    "indexing": lambda z: jnp.concatenate(
        [jnp.pad(z[np.array([2, 0])], 1, constant_values=2), z.at[1].set(3)]
    ),
    "sums": lambda z: jnp.cumsum(jnp.where(W[0] > 0, z, 1.0)).at[np.array([0, 0])].add(z[:2]),
    "piecewise": lambda z: jax.nn.relu(z) * jnp.abs(z) + jnp.sort(z) * z[z.argmax()] + jax.nn.elu(z),
    "scan": recurrent,
    "branches": lambda z: (
        lax.cond(W[0, 0] > 0, jnp.sin, jnp.cos, z) * lax.cond(z[0] > 0, jnp.exp, jnp.sin, z)
    ),
    "arrays of exponents": lambda z: (z + 2) ** np.array([0.0, 1.0, 2.5, 3.0]),
    "roots": lambda z: jnp.sqrt(z + 2) * jnp.arcsin(z / 2) + jnp.cbrt(z + 3),
    "fallback": lambda z: jnp.arctan(z) + jax.checkpoint(custom)(z) + z.prod(),
}


def by_algebra(f, x, subset):
    points = jnp.stack([x + 0.05, x])
    directions = jnp.broadcast_to(
        jnp.eye(len(x), dtype=x.dtype)[np.array(subset), None], (len(subset), *points.shape)
    )
    return algebra.partials(trace(f, x, origin="x"), points, directions, (0, 2 ** len(subset) - 1))[1, 1]


def compiled(function, *args):
    return jax.jit(function)(*args)


def by_nested_jvp(f, x, subset):
    if not subset:
        return f(x)
    return jax.jvp(
        lambda y: by_nested_jvp(f, y, subset[1:]), (x,), (jnp.zeros_like(x).at[subset[0]].set(1),)
    )[1]


@pytest.mark.parametrize("name", RULES)
def test_rule_values_at_the_first_order_that_uses_the_algebra(x64, name):
    def f(x):
        return RULES[name](jnp.sin(x @ W))

    subset = (0, 1, 2, 0, 1)
    ours = compiled(hkjax.mixed_partial(f, subset), X)
    # Unrolled five times, the reference would take far longer to compile than to run step by step.
    reference = by_nested_jvp(f, jnp.asarray(X), subset)
    assert np.abs(reference).max() > 1e-4
    np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", RULES)
def test_rule_gradients_at_that_order(x64, name):
    def loss(w):
        return jnp.sin(
            by_algebra(lambda x: RULES[name](jnp.sin(x @ w)), jnp.asarray(X), (2, 0, 1, 0, 2))
        ).sum()

    # The values are checked above, so their central difference is independent of the backward rules.
    direction, step = np.random.default_rng(1).normal(size=W.shape), 1e-6
    evaluate = jax.jit(jax.value_and_grad(loss))
    difference = evaluate(W + step * direction)[0] - evaluate(W - step * direction)[0]
    assert (evaluate(W)[1] * direction).sum() == pytest.approx(float(difference) / (2 * step), rel=1e-6)


TOWERS = {name: record.tower for name, record in PRIMITIVES.items() if record.tower}
TOWERS |= {"softplus": towers.softplus, "silu": towers.silu}


def complex_form(name):
    own = {
        "logistic": lambda z: 1 / (1 + np.exp(-z)),
        "rsqrt": lambda z: z**-0.5,
        "silu": lambda z: z / (1 + np.exp(-z)),
        "softplus": lambda z: np.log1p(np.exp(z)),
    }
    return own.get(name) or getattr(np, name, None) or getattr(special, name)


@pytest.mark.parametrize("name", TOWERS)
def test_towers_match_cauchys_formula(x64, name):
    x, radius, count = 1.3, 1.0, 14
    circle = complex_form(name)(x + radius * np.exp(2j * np.pi * np.arange(256) / 256))
    factorials = np.cumprod([1, *range(1, count)])
    tower = TOWERS[name]
    derivatives, scale = compiled(lambda x: tower(x, count), np.array(x))
    taylor = np.asarray(derivatives) / factorials / float(1 if scale is None else scale) ** np.arange(count)
    np.testing.assert_allclose(taylor, np.fft.fft(circle).real[:count] / 256, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("is_recurrence", [False, True])
@jax.default_device("cpu")
def test_accelerator_code_equals_cpu_code(is_recurrence):
    masks = tuple(range(32))
    table = (
        tables.composition_table(masks, masks, 5)
        if is_recurrence
        else tables.product_table(masks, masks, (0, 5, 31))
    )[0]
    for each in [table] if is_recurrence else [table, *table.transposes]:
        left, right = (
            RNG.normal(size=(rows, 3)).astype(np.float32) for rows in (each.num_left, each.num_right)
        )
        loop, gathers = compiled(
            lambda a, b, t=each: [f(a, b, table=t) for f in (sums._by_loop, sums._by_gathers)], left, right
        )
        np.testing.assert_allclose(loop, gathers, rtol=1e-4, atol=1e-4)


def test_program_size_does_not_double_with_the_order():
    def operations(order):
        derivative = hkjax.mixed_partial(
            lambda x: jnp.tanh(jnp.tanh(x @ np.ones((10, 4)))).sum(), range(order)
        )
        return jax.jit(derivative).lower(jnp.ones(10)).as_text().count("stablehlo.")

    # Nested forward mode would be over 32 times as long. Accelerators take a stage for each direction.
    assert operations(10) < (1.5 if jax.default_backend() == "cpu" else 4) * operations(5)


def test_float32_is_accurate_at_order_eight_with_one_sensitive_input():
    rng = np.random.default_rng(1)
    kernels = [
        (rng.normal(size=(a, b)) / a**0.5).astype(np.float32) for a, b in ((8, 64), (64, 64), (64, 64))
    ]
    kernels[0][0] *= 30
    points = rng.uniform(size=(16, 8)).astype(np.float32)

    def net(x):
        for kernel in kernels:
            x = jnp.tanh(x @ kernel.astype(x.dtype))
        return x.mean()

    single = np.asarray(jax.vmap(hkjax.mixed_partial(net, range(8)))(points))
    with jax.enable_x64(True):
        double = np.asarray(jax.vmap(hkjax.mixed_partial(net, range(8)))(points.astype(float)))
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert np.linalg.norm(single - double) < 1e-4 * np.linalg.norm(double)


def test_high_powers_of_a_small_number_do_not_overflow():
    value = hkjax.mixed_partial(lambda x: jnp.log(1e-9 * jnp.square(x.sum())), range(8))(jnp.full(8, 0.125))
    np.testing.assert_allclose(value, -2 * 5040, rtol=1e-3)
