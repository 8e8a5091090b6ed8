"""Compile time follows the size of the lowered program, so that is held here. Times are in the benchmark."""

import jax
import jax.numpy as jnp
import pytest

import hkjax
from hkjax._benchmark.nets import draw_layers, net

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators have other engines")


def draw_weights(dim, width=64):
    return draw_layers(0, (dim, width, width, width, 1), bias=0.1)


def size(function, dim):
    lowered = jax.jit(lambda weights, key: function(net(weights), key)).lower(
        draw_weights(dim), jax.random.key(0)
    )
    return lowered.as_text().count("stablehlo.")


def variation(dim, **options):
    return lambda f, key: hkjax.hardy_krause(f, dim, key, num_samples=256, **options)


@pytest.mark.parametrize(
    ("dim", "options", "most"),
    [
        (30, {"anchor": None, "orders": 2}, 1900),
        (784, {"anchor": None, "orders": 2}, 2050),
        (18, {"anchor": None, "orders": (1, 2, 3)}, 2500),
        (6, {}, 7000),
        (10, {}, 10500),
    ],
)
def test_the_variation_of_a_net(dim, options, most):
    assert size(variation(dim, **options), dim) < most


def test_a_plain_product_is_hardly_larger_than_a_net():
    assert size(lambda _, key: variation(8)(jnp.prod, key), 8) < 1.2 * size(variation(8), 8)


@pytest.mark.parametrize(
    ("quantity", "most"),
    [
        (lambda f, key: variation(6)(f, key).value, 11500),
        (lambda f, key: hkjax.variation_penalty(f, 6, key), 1300),
    ],
    ids=["variation", "penalty"],
)
def test_gradients(quantity, most):
    gradient = jax.jit(jax.grad(lambda weights, key: quantity(net(weights), key)))
    assert gradient.lower(draw_weights(6), jax.random.key(0)).as_text().count("stablehlo.") < most


@pytest.mark.parametrize(
    "options", [{"anchor": None, "orders": 2}, {"orders": 5}, {"orders": 2, "rtol": 0.001}]
)
def test_outside_jit_only_the_partials_and_the_corners_compile_for_a_new_function(caplog, options):
    weights, key = draw_weights(7, width=8 + len(options)), jax.random.key(0)
    variation(7, **options)(net(weights), key)
    with jax.log_compiles():
        variation(7, **options)(lambda x: jnp.sin(net(weights)(x)), key)
    assert sum("Compiling" in message for message in caplog.messages) == 2
