"""Needles, poles, kinks, models, measures, interruptions and refusals."""

import contextlib
import math
import pickle
import re
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats

import hkjax
from hkjax import Box, certify
from hkjax._budget import Budget
from hkjax.measures import Product


def needle(x):
    return jnp.exp(-jnp.sum(((x - 0.3137) / 0.001) ** 2))


@pytest.mark.parametrize("budget", [0.001, 0.05, 5])
def test_a_needle_is_found_or_leaves_the_bracket_wide(budget):
    for call, truth in ((certify.variation, 4), (certify.mean, math.pi * 1e-6), (certify.maximum, 1)):
        found = call(lambda x: 1e-3 + needle(x), 2, budget=budget)
        assert found.lower <= truth + 1e-3 * (call != certify.variation) <= found.upper
        assert bool(found.notes) != found.converged
        if budget == 5:
            assert found.converged


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: 1 / (x[0] + x[1] - 0.7), "div may have a pole"),
        (lambda x: jnp.log(x[0] * x[1]), "log may have a pole or a branch point"),
        (lambda x: jnp.tan(3 * x[0]) * x[1], r"tan may have a pole.*near \(0.5236"),
        (lambda x: jax.nn.relu(x[0] + x[1] - 1), "relu may have a kink"),
        (lambda x: jnp.where(x[0] > x[1], 1.0, 0.0), "the comparison > may have a kink or a jump"),
        (lambda x: 1e-9 * jnp.abs(x[0] - 0.3137) + x[1], r"abs may have a kink or a jump near \(0.3137"),
    ],
)
def test_a_singularity_gives_an_infinite_upper_end_and_its_cause(f, cause):
    found = certify.variation(f, 2)
    assert (found.upper, found.converged) == (math.inf, False)
    assert 0 < found.lower < math.inf
    assert re.search(cause, str(found))


def test_a_pole_leaves_the_mean_and_the_maximum_unbounded():
    mean, maximum = (call(lambda x: 1 / (x[0] - 0.3), 1) for call in (certify.mean, certify.maximum))
    assert (mean.lower, mean.upper, maximum.upper) == (-math.inf, math.inf, math.inf)
    assert "pole" in mean.notes[0]
    assert maximum.lower > 10


def test_a_kink_outside_the_box_does_no_harm():
    found = certify.variation(lambda x: jax.nn.relu(x.prod() + 0.5) + jax.nn.relu(-x[0] - 1), 2)
    assert found.lower <= 3 <= found.upper < 1.01 * found.lower


def test_a_root_may_reach_zero_in_a_mean():
    found = certify.mean(lambda x: jnp.sqrt(x[0]) + jnp.sqrt((x[1] - 0.5) ** 2), 2)
    assert found.lower <= 2 / 3 + 1 / 4 <= found.upper < 1.01 * found.lower


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: jax.scipy.special.gammaln(x[0] + 1), "lgamma"),
        (lambda x: jnp.sort(x)[0], "sort"),
        (lambda x: x.astype(jnp.float8_e4m3fn).astype(x.dtype)[0], "8 bits"),
        (lambda x: (x > 0.5).sum(), "Count with floats"),
        (lambda x: jnp.arange(3.0)[(2 * x[0]).astype(int)], "a cast to integers"),
        (lambda x: jax.lax.while_loop(lambda y: y < 2, lambda y: y + 1, x[0]), "while"),
    ],
)
def test_a_primitive_without_a_rule_is_refused_by_name(f, name):
    for call in (certify.variation, certify.mean, certify.maximum):
        with pytest.raises(hkjax.NotApplicableError, match=name):
            call(f, 2)


def test_a_scatter_that_applies_a_function_is_not_taken_for_linear():
    with pytest.raises(hkjax.NotApplicableError, match=re.escape(".at[].apply")):
        certify.mean(lambda x: (6 * x).at[0].apply(jnp.sin)[0], 1)


def test_a_scatter_adds_in_float64():
    found = certify.variation(lambda x: x.astype(jnp.float32).at[0].add(1.0)[0], Box([0.0], [2**-27]))
    assert 0.99 * 2**-27 < found.lower <= 2**-27 <= found.upper


def test_a_constant_that_follows_the_dtype_keeps_the_callers_value():
    found = certify.maximum(lambda x: -jnp.log(x[0] ** 2 + jnp.finfo(x.dtype).eps), 1)
    assert found.lower <= 23 * math.log(2) <= found.upper < 17


def test_the_normal_distribution_function_is_enclosed():
    found = certify.mean(lambda x: jax.scipy.special.ndtr(x[0]), Box([-2.0], [2.0]))
    assert 0.49 < found.lower <= 0.5 <= found.upper < 0.51


@pytest.mark.usefixtures("x64")
def test_extreme_scales_give_no_false_bracket():
    def switch(x):
        return jnp.tanh(jnp.where(jnp.exp(-1000 * x[0]) < 1e-200, -5.0, 0.01))

    share = 0.2 * math.log(10)
    for found, truth in (
        (certify.maximum(lambda x: 1e90 / x[0], Box([1e90], [2e90]), budget=1), 1),
        (certify.variation(lambda x: 2e-170 * x[0], 1, norm="l2", budget=1), 2e-170),
        (certify.mean(switch, 1, budget=1), share * math.tanh(0.01) - (1 - share) * math.tanh(5)),
    ):
        assert found.lower <= truth <= found.upper < math.inf


def test_it_works_in_float64_and_leaves_the_setting():
    found = certify.variation(lambda x: (1e6 + x[0] * x[1]) - 1e6, 2, rtol=1e-3)
    assert found.lower <= 3 <= found.upper <= 1.001 * found.lower
    assert jnp.ones(1).dtype == np.float32


def test_cancellation_past_float64_widens_the_bracket():
    found = certify.mean(lambda x: (1e17 + x[0]) - 1e17, 1, budget=0.1)
    assert found.lower <= 0.5 <= found.upper
    assert not found.converged


class Classifier(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first, self.norm, self.last = (
            nnx.Linear(2, 8, rngs=rngs, bias_init=nnx.initializers.normal(1)),
            nnx.LayerNorm(8, rngs=rngs),
            nnx.Linear(8, 3, rngs=rngs),
        )

    def __call__(self, x):
        return nnx.softmax(self.last(nnx.gelu(self.norm(self.first(x)))))


def test_a_classifier_with_layer_norm_agrees_with_the_estimate():
    found = certify.variation(Classifier(), 2)
    estimate = hkjax.hardy_krause(Classifier(), 2, jax.random.key(0), num_samples=4096)
    assert found.converged
    assert found.lower - 4 * estimate.stderr <= estimate.value <= found.upper + 4 * estimate.stderr


def test_orders_flat_sides_and_constants():
    found = certify.variation(jnp.prod, Box([0, 0, 2], [1, 1, 2]), orders=1)
    assert found.lower <= 4 <= found.upper < 4.04
    assert found.by_subset[(2,)] == (0, 0)
    assert "only the orders 1 of 1 to 3" in found.notes[0]
    constant = certify.variation(lambda x: 3.0, 2)
    assert constant.lower == 0 <= constant.upper < 1e-9


def test_the_mean_under_a_product_with_atoms():
    measure = Product([stats.beta(2, 5), stats.binom(3, 0.25)])
    found = certify.mean(lambda x: x[0] * x[1] ** 2, measure)
    assert found.lower <= 2 / 7 * (9 / 16 + 9 / 16) <= found.upper < 1.01 * found.lower


@pytest.mark.parametrize("num_steps", [1, 8, 40])
def test_an_interruption_returns_the_bracket_so_far(monkeypatch, num_steps):
    spend, steps = Budget.spend, iter(range(num_steps))

    def spend_until_interrupted(budget, operations):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        spend(budget, operations)

    monkeypatch.setattr(Budget, "spend", spend_until_interrupted)
    found = certify.variation(lambda x: jnp.sin(9 * x).prod(), 3, "lower", rtol=1e-4)
    assert found.lower <= (6 - math.sin(9)) ** 3 <= found.upper
    assert found.notes == ("interrupted",)


def swallowed():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def renamed():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as error:
        raise RuntimeError("a compiler's own error") from error


@pytest.fixture
def default_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("default_ctrl_c")
@pytest.mark.parametrize("call", [certify.variation, certify.mean, certify.maximum])
@pytest.mark.parametrize("press", [lambda: signal.raise_signal(signal.SIGINT), swallowed, renamed])
def test_ctrl_c_while_f_is_traced_returns_a_bracket(call, press):
    found = call(lambda x: press() or x[0], 1)
    assert (found.upper, found.notes) == (math.inf, ("interrupted",))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not jax.enable_x64.value


@pytest.mark.parametrize("dim", [8, 12])
def test_a_request_that_cannot_finish_is_refused_with_its_cost(dim):
    kernel = np.random.default_rng(0).normal(size=(dim, 32))
    with pytest.raises(hkjax.NotApplicableError, match=r"roughly [\d,]+ s or more.*budget=60"):
        certify.variation(lambda x: jnp.tanh(x @ kernel).sum(), dim)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: certify.variation(jnp.sum, 2, rtol=0), "rtol"),
        (lambda: certify.variation(jnp.sum, 2, norm="max"), "norm"),
        (lambda: certify.mean(jnp.sum, 2, budget=-1), "budget"),
        (lambda: certify.mean(jnp.sin, 2), "one number"),
        (lambda: certify.mean(jnp.sum, Product([stats.norm()])), "unbounded"),
        (lambda: certify.variation(jnp.sum, 30), "orders"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_it_is_refused_inside_jit():
    with pytest.raises(TypeError, match="jit"):
        jax.jit(lambda a: certify.mean(lambda x: a * x[0], 1).upper)(1.0)


def test_the_printed_ends_hold_the_bracket():
    found = certify.mean(lambda x: x[0] ** 2, 1)
    lower, upper = map(float, re.search(r"≥ (.+) and ≤ (.+),", str(found)).groups())
    assert lower <= found.lower <= 1 / 3 <= found.upper <= upper
    assert found.rigorous
    assert pickle.loads(pickle.dumps(found)).upper == float(found)
