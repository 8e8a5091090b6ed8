"""The bracket is for the caller's own function: its constants, its clocks and its pieces."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hkjax import Box, certify
from hkjax._derivatives.kinks import find_kinks
from hkjax._jaxpr.tracing import trace


def closes_on(found, truth):
    return found.converged and found.lower <= truth <= found.upper


def stepped(rate, tick, length, wrap=lambda step: step):
    """A sum of x0 times a rate that depends on a float clock."""

    def f(x):
        def step(state, _):
            return (state[0] + tick, state[1] + x[0] * rate(state[0])), None

        return lax.scan(wrap(step), (0.0, 0.0), length=length)[0][1]

    return f


def schedule(t):
    return 0.25 * jnp.max(jnp.where(t >= jnp.array([0, 0.5]), jnp.array([0.0, 1.0]), 0))


def late(t):
    """Ten ticks of 0.1 pass 1 in float32, and fall short of it in float64."""
    return jnp.where(t >= 1, 1.0, 0.0)


@jax.custom_jvp
def scaled(x, c):
    return x * ((c + 1) - c + 2)


scaled.defjvp(lambda primals, tangents: (scaled(*primals), 2 * tangents[0]))
WEIGHTS = jnp.array([1.003, 0.3])
LINEAR = {
    "a schedule": stepped(schedule, 0.25, 4),
    "a clock": stepped(late, 0.1, 11),
    "a clock under jit": stepped(late, 0.1, 11, jax.jit),
    "a clock under checkpoint": stepped(late, 0.1, 11, jax.checkpoint),
    "a clock as an index": stepped(lambda t: jnp.arange(4.0)[t.astype(int)], 0.1, 11),
    "a loop in a loop": lambda x: lax.fori_loop(0, 2, lambda _, y: y + stepped(late, 0.1, 11)(x), 0.0),
    "a clock in a branch": lambda x: lax.cond(WEIGHTS[0] > 1, stepped(late, 0.1, 11), jnp.sum, x),
    "a lost unit": lambda x: x[0] * (jnp.asarray(1e8) + 1 - 1e8 + 0.5),
    "a lost unit in a custom rule": lambda x: scaled(x[0], jnp.asarray(1e8)),
    "rounded weights": lambda x: x[0] * WEIGHTS.astype(jnp.bfloat16).astype(x.dtype)[0],
    "a floor": lambda x: x[0] * jnp.floor(jnp.asarray(0.7) * 10),
    "a large angle": lambda x: x[0] * jnp.abs(jnp.sin(jnp.asarray(1e4) ** 2 / 3)),
    "a random draw": lambda x: x[0] * jax.random.uniform(jax.random.key(0)),
    "a large integer": lambda x: x[0] * (jnp.asarray(2**24 + 1).astype(x.dtype) - 2**24 + 1),
}


@pytest.mark.parametrize("name", LINEAR)
def test_what_does_not_depend_on_x_is_as_f_computes_it(name):
    f = LINEAR[name]
    assert closes_on(certify.maximum(f, 1, rtol=1e-9), float(f(jnp.ones(1))))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["a schedule", "a clock", "a lost unit"])
def test_so_it_is_in_float64(name):
    def f(x):
        return x[0] + LINEAR[name](x)

    assert closes_on(certify.variation(f, 1), float(f(jnp.ones(1))))


def test_a_written_number_keeps_its_digits_beside_a_computed_one():
    def f(x):
        return 0.1 * x[0] + jnp.sqrt(2.0) * x[1]

    assert closes_on(certify.maximum(f, 2, rtol=1e-12), 0.1 + float(np.sqrt(np.float32(2))))


def test_numpy_weights_keep_their_digits_and_are_read_at_each_call():
    weights = np.array([0.1])

    def f(x):
        return (x * weights)[0] + jnp.log(1.0)

    for value in (0.1, 0.7):
        weights[0] = value
        assert closes_on(certify.maximum(f, 1, rtol=1e-12), value)
        assert f(jnp.ones(1)).dtype == jax.jit(lambda x: f(x))(jnp.ones(1)).dtype == np.float32


@pytest.mark.parametrize(("f", "truth"), [(jnp.log2, math.log2(100)), (jnp.log10, 2), (jnp.exp2, 2.0**100)])
def test_a_base_in_jaxs_own_code_is_not_rounded(f, truth):
    assert closes_on(certify.maximum(lambda x: f(x[0]), Box([100], [100]), rtol=1e-9), truth)


def in_context(x):
    with jax.default_matmul_precision("BF16_BF16_F32"):
        return x @ jnp.ones(2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.dot(x, jnp.ones(2), precision="BF16_BF16_F32"),
        lambda x: jnp.linalg.multi_dot([x, jnp.eye(2), jnp.ones(2)], precision="BF16_BF16_F32"),
        lambda x: jnp.einsum("i,i", x, jnp.ones(2), precision="F32_F32_F32"),
        lambda x: lax.dot(x, jnp.ones(2, x.dtype), preferred_element_type=jnp.float32),
        lambda x: jnp.convolve(x, jnp.ones(2), "valid", precision="bfloat16")[0],
        in_context,
    ],
)
def test_the_precision_of_a_product_does_not_reach_the_bracket(f):
    with jax.default_matmul_precision("bfloat16"):
        found = certify.variation(f, Box([1.001] * 2, [1.003] * 2))
    assert closes_on(found, 2 * (1.003 - 1.001))


@pytest.mark.parametrize(
    ("f", "truth"),
    [
        (lambda x: jax.grad(jax.nn.elu)(x[0]), 1),
        (lambda x: jax.grad(jax.nn.selu)(x[0]), 1.0507009873554805 * 1.6732632423543772),
        (lambda x: jax.grad(jax.nn.leaky_relu)(x[0] - 0.3), 1),
        (lambda x: jax.vmap(jax.grad(jax.nn.elu))(x + jnp.array([0.2, 0.7])[:1]).sum(), 1),
        (lambda x: jnp.where(x[0] > 0, 1.0, 0.0) + jnp.where(x[0] <= 0, jnp.cos(x[0]), 0.0), 1),
        (lambda x: 2 - jnp.where(x[0] > 0, 1.0, 0.0) - jnp.where(x[0] < 0, 1.0, 0.0), None),
    ],
)
def test_pieces_that_share_a_break_are_taken_together(f, truth):
    found = certify.maximum(f, Box([-1], [1]), budget=1)
    assert closes_on(found, truth) if truth else found.upper >= 2


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.maximum(1 - jnp.tanh(x), 1e-17),
        lambda x: jnp.maximum(jnp.exp(x), 1e-200),
        lambda x: jnp.maximum(1e200 * jax.nn.sigmoid(x), 1.0),
        lambda x: jnp.minimum(1 / jnp.exp(x), 1e200),
        lambda x: jnp.minimum(jnp.sin(x) + 1e-17, 1.0),
    ],
)
def test_a_range_is_never_rounded_inwards(f):
    assert find_kinks(trace(f, jnp.ones(()), origin="x").graph)


def test_an_end_that_is_never_reached_is_no_kink():
    def f(x):
        return jnp.arcsin(jnp.tanh(x)) + jnp.sqrt(1 + jnp.tanh(x)) + jnp.sqrt(2 * jnp.exp(x) / jnp.cosh(x))

    assert not find_kinks(trace(f, jnp.ones(()), origin="x").graph)


def test_a_long_power_of_an_exact_number():
    found = certify.maximum(lambda x: x[0] ** 100_000, Box([1.0009765625], [1.0009765625]))
    assert found.lower <= math.pow(1.0009765625, 100_000) <= found.upper < math.inf
