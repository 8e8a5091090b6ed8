"""Partials do not depend on the units of what is divided by, although its high powers leave float32."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax._derivatives.partials import leading, partials
from hkjax._jaxpr.tracing import trace


def falling(power, order):
    return math.prod(power - j for j in range(order))


own_log = jax.custom_jvp(lambda x: jnp.log(x))
own_log.defjvps(lambda tangent, _, x: tangent / x)

log_and_count = jax.custom_jvp(lambda x: (jnp.log(x), jnp.int32(3)))
log_and_count.defjvp(lambda x, t: (log_and_count(*x), (t[0] / x[0], np.zeros((), jax.dtypes.float0))))

# Each is a function of s in the unit c. Its derivative is a factor times that of this power of s.
FUNCTIONS = {
    "quotient": (lambda s, c: c * (s + 1) / (c * s), -1, -2),
    "inverse square": (lambda s, c: c * (c * (c * s) ** -2), -2, -3),
    "log": (lambda s, c: jnp.log(c * s), 1, -1),
    "log2": (lambda s, c: jnp.log2(c * s), 1 / math.log(2), -1),
    "log1p": (lambda s, c: jnp.log1p(c * s - 1), 1, -1),
    "a custom rule": (lambda s, c: own_log(c * s), 1, -1),
    "a rule with an integer result": (lambda s, c: log_and_count(c * s)[0], 1, -1),
    "xlogy": (lambda s, c: jax.scipy.special.xlogy(2 * c, c * s) / c, 2, -1),
    "sqrt": (lambda s, c: jnp.sqrt(c * s) / c**0.5, 1 / 2, -1 / 2),
    "rsqrt": (lambda s, c: jax.lax.rsqrt(c * s) * c**0.5, -1 / 2, -3 / 2),
    "cbrt": (lambda s, c: jnp.cbrt(c * s) / c ** (1 / 3), 1 / 3, -2 / 3),
    "power": (lambda s, c: (c * s) ** 0.8 / c**0.8, 0.8, -0.2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("order", "has_gradient"), [(4, False), (3, True), (6, False)])
def test_a_partial_is_the_same_in_large_and_small_units(name, order, has_gradient):
    function, factor, power = FUNCTIONS[name]
    x, axes = np.full((1, 2), 0.75, np.float32), [np.array([[1, 0]], np.float32)] * order
    cotangents = np.ones((1, 1, 1), np.float32) if has_gradient else None
    run = jax.jit(lambda program: partials(program, x, axes, leading([order]), cotangents)[0])
    further = order + has_gradient - 1
    truth = factor * falling(power, further) * 1.5 ** (power - further)
    for unit in (1, 1e3, 1e12, *[1e-12] * (name in ("quotient", "log", "log2", "rsqrt"))):
        c = np.array([unit], np.float32)
        program = trace(lambda x, c=c: function(x.sum(), c), x[0], origin="x")
        np.testing.assert_allclose(run(program), truth, rtol=2e-4, err_msg=f"unit {unit}")


@pytest.mark.parametrize("function", [jnp.arcsinh, jnp.arccosh])
@pytest.mark.parametrize("order", [5, 6])
def test_a_function_that_becomes_a_logarithm_has_its_partials(function, order):
    found = hkjax.mixed_partial(lambda x: function(1e7 * x.sum()), range(order))(
        np.full(order, 2 / order, "f")
    )
    assert float(found) == pytest.approx(falling(-1, order - 1) / 2**order, rel=1e-4)


@pytest.mark.parametrize("order", [3, 5])
def test_an_angle_has_its_partials_far_from_the_origin(order):
    found = hkjax.mixed_partial(lambda x: jnp.arctan2(1e10 * x.sum(), 1e10), range(order))
    # The angle is the imaginary part of log(1 + i s).
    truth = (falling(-1, order - 1) * (1j / (1 + 2j)) ** order).imag
    assert float(found(np.full(order, 2 / order, "f"))) == pytest.approx(truth, rel=1e-4)


def test_a_rule_that_does_not_call_its_function_is_followed_as_jax_does():
    surrogate = jax.custom_jvp(lambda x: jnp.log(x))
    surrogate.defjvp(lambda x, t: (jnp.log(x[0]), 2 * t[0] / x[0]))

    def f(x):
        return surrogate(1 + x.sum() + x.prod()) ** 2

    x = np.float32([0.3, 0.6])
    truth = float(jax.jacfwd(jax.jacfwd(f))(x)[0, 1])
    assert float(hkjax.mixed_partial(f, (0, 1))(x)) == pytest.approx(truth, rel=1e-5)


def test_the_change_of_units_adds_no_rounding():
    def f(s):
        return 1000 * s / (1 + 1000 * s)

    # The partial keeps its sign, so its integral is the corner sum.
    truth = abs(sum((-1) ** k * math.comb(4, k) * f(2.0**k) for k in range(5)))
    v = hkjax.vitali(lambda x: f((1 + x).prod()), 4, num_samples=2**14)
    assert v.value == pytest.approx(truth, rel=5e-4)


def test_a_softplus_by_hand_has_no_high_terms_where_it_is_linear():
    v = hkjax.hardy_krause(lambda x: jnp.log(1 + jnp.exp(30 + x.sum())), 4, anchor=None, num_samples=64)
    assert v.value == pytest.approx(4, rel=1e-4)


def test_the_gradient_of_a_weight_in_a_large_divisor_is_right():
    def variation(w):
        return hkjax.vitali(lambda x: 1e12 / (w * 1e12 * (1 + x.sum())), 3, num_samples=64).value

    value, slope = map(float, jax.value_and_grad(variation)(2.0))
    assert value == pytest.approx(1 / 8, rel=0.05)  # half of 1 - 3/2 + 3/3 - 1/4
    assert slope == pytest.approx(-value / 2, rel=1e-4)
