"""Where the partials of a quotient cancel to rounding, the error bar says so. Elsewhere it is as it was."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax

W = 10 * np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def logits(x):
    """The first leads by over 30 throughout the box, so a softmax of them has a variation below 1e-6."""
    return (x - 0.5) @ W + np.array([60, 0, 0], np.float32)


SATURATED = {
    "by hand": lambda x: jnp.exp(logits(x) - 50) / jnp.exp(logits(x) - 50).sum(),
    "a logarithm": lambda x: jnp.log(jnp.exp(logits(x) - 50).sum()) - logits(x)[0] + 50,
    "a product": lambda x: jnp.cosh(12 + 13 * x.sum()) * jnp.exp(-12 - 13 * x.sum()),
}
CALLS = {
    "all subsets": lambda f: hkjax.hardy_krause(f, 5, anchor=None, num_samples=256),
    "anchored": lambda f: hkjax.hardy_krause(f, 5, orders=4, num_samples=256),
    "squares": lambda f: hkjax.vitali(f, 5, num_samples=256, norm="l2"),
    "rtol": lambda f: hkjax.vitali(f, 5, rtol=0.2),
    "under jit": lambda f: jax.jit(lambda: hkjax.vitali(f, 5, num_samples=256))(),
}


@pytest.mark.parametrize(
    ("function", "call"),
    [*(("a product", call) for call in CALLS), ("by hand", "all subsets"), ("a logarithm", "all subsets")],
)
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_rounding_is_not_passed_off_as_variation(function, call):
    v = CALLS[call](SATURATED[function])
    assert v.interval(0.999)[0] < 1e-6
    assert not v.reliable
    assert "rounding is large" in repr(v)


@pytest.mark.parametrize("call", ["all subsets", "anchored"])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_the_error_of_jaxs_softmax_covers_the_truth(call):
    """How much of it is rounding depends on the version of JAX."""
    assert CALLS[call](lambda x: jax.nn.softmax(logits(x))).interval(0.999)[0] < 1e-6


@pytest.mark.parametrize("slope", [9.1, 10.4, 11.7])
def test_the_rounding_of_intermediate_values_counts_too(slope):
    def f(x):
        return jnp.cosh(12 + slope * x.sum()) * jnp.exp(-12 - slope * x.sum())

    with pytest.warns(hkjax.UnreliableWarning, match="rounding is large"):
        assert hkjax.vitali(f, 5, num_samples=256).interval()[0] < 1e-6


@pytest.mark.parametrize("orders", [3, 4])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_the_errors_of_interactions_allow_for_it(orders):
    rows = np.random.default_rng(1).random((512, 5), np.float32)
    found = hkjax.interactions(SATURATED["by hand"], rows, orders=orders).to_frame()
    assert found["value"].sum() < 2 * found["stderr"].sum()


@pytest.mark.parametrize(("anchor", "orders"), [("upper", None), (None, None), (None, 2), (None, 3)])
def test_a_sound_quotient_keeps_its_small_error(anchor, orders):
    v = hkjax.hardy_krause(lambda x: 1 / (1 + x).prod(), 4, anchor=anchor, orders=orders, num_samples=2**12)
    # A factor falls by 1/2, ends at 1/2, and has the mean log 2.
    other = 0.5 if anchor else np.log(2)
    terms = {
        k: count * 0.5**k * other ** (4 - k) for k, count in zip((1, 2, 3, 4), (4, 6, 4, 1), strict=True)
    }
    truth = terms[orders] if orders else sum(terms.values())
    assert abs(v.value - truth) < 5 * v.stderr < 0.005 * truth
    assert v.reliable


def test_the_echo_draws_the_same_subsets():
    """A search finds the strong triples of 20 inputs. The others are drawn, and differ greatly in size."""
    rates = np.arange(1, 21, dtype=np.float32) ** -2
    truth = sum(map(math.prod, itertools.combinations(-np.expm1(-rates), 3)))
    v = hkjax.hardy_krause(lambda x: jnp.exp((x - 1) @ rates), 20, orders=(3,), num_samples=64)
    assert abs(v.value - truth) < 4 * v.stderr < 0.04 * truth
    assert v.reliable


def nearly_sure(x):
    return jax.nn.softmax((x - 0.5) @ (W / 5) + np.array([12, 0, 0], np.float32))


def test_a_little_rounding_widens_the_error_a_little():
    v = hkjax.vitali(nearly_sure, 5, num_samples=2**14)
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        truth = float(hkjax.vitali(nearly_sure, hkjax.Box(np.zeros(5), np.ones(5)), num_samples=2**14).value)
    assert abs(v.value - truth) < 3 * v.stderr < 0.2 * truth
    assert v.reliable


def test_rtol_is_not_reached_while_rounding_is_above_it():
    with pytest.warns(hkjax.UnreliableWarning, match="rtol"):
        v = hkjax.vitali(lambda x: jnp.log((1 + x).prod()), 3, rtol=0.1)
    assert v.stderr > 0.1 * v.value


def test_a_partial_that_is_zero_but_for_a_trace_of_rounding_is_reliable():
    v = hkjax.vitali(lambda x: jnp.log((1 + x).prod()), 3, num_samples=1024)
    assert v.interval(0.999)[0] <= 0 <= v.value < 1e-6
    assert v.reliable


def test_the_echo_is_in_no_gradient():
    def variation(w):
        return hkjax.hardy_krause(lambda x: w / (1 + x).prod(), 3, anchor=None, num_samples=64).value

    value, slope = map(float, jax.jit(jax.value_and_grad(variation))(2.0))
    assert slope == pytest.approx(value / 2, rel=1e-5)
