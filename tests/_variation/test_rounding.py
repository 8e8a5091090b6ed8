"""Rounding inside f neither lifts a lower bound, nor hides what the corners would show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hkjax
from hkjax._jaxpr.linear import without_offsets
from hkjax._jaxpr.rounding import rounding_errors
from hkjax._jaxpr.tracing import trace

pytestmark = pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")


def cancels(s):
    """Zero, but for a rounding error that grows as exp(s)."""
    return jnp.log(1 - jax.nn.sigmoid(s)) + jax.nn.softplus(s)


def in_a_while_loop(s):
    return lax.while_loop(lambda state: state[0] < 1, lambda state: (1, cancels(state[1])), (0, s))[1]


def with_a_rule(s):
    function = jax.custom_vjp(cancels)
    function.defvjp(lambda s: (cancels(s), None), lambda _, cotangent: (0 * cotangent,))
    return function(s)


def by_a_matrix(x):
    ridge = 1e5 * jax.nn.relu(x[0] + x[1] - 1.7)
    return jnp.stack([ridge, ridge, ridge]) @ np.array([0.25, 0.75, -1], np.float32)


def narrow(x):
    return 14 - 3e3 * ((x[0] - 0.37) ** 2 + (x[1] - 0.61) ** 2)


ZEROS = {
    "at one end": lambda x: cancels(7 * x.sum()),
    "in a narrow spot": lambda x: cancels(narrow(x)),
    "in a branch": lambda x: lax.cond(x[0] > -1, cancels, jnp.zeros_like, 7 * x.sum()),
    "in a scan": lambda x: lax.map(cancels, x.sum() * np.array([1, 7], np.float32)).sum(),
    "in a while loop": lambda x: in_a_while_loop(7 * x.sum()),
    "behind a custom rule": lambda x: with_a_rule(7 * x.sum()),
    "behind stop_gradient": lambda x: lax.stop_gradient(cancels(7 * x.sum())),
    "in a matrix product": by_a_matrix,
    "of large terms": lambda x: jnp.exp(6 * x.sum()) - jnp.exp(6 * x[0]) * jnp.exp(6 * x[1]),
}


@pytest.mark.parametrize("name", ZEROS)
def test_rounding_inside_f_does_not_lift_a_lower_bound(name):
    v = hkjax.hardy_krause(lambda x: jnp.abs(x[0]) + ZEROS[name](x), 2, grid_size=256)
    assert v.rigorous
    assert 0.5 < v.value <= 1


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_nor_does_it_at_any_scale(scale):
    v = hkjax.hardy_krause(lambda x: scale * (jnp.abs(x[0]) + cancels(7 * x.sum())), 2, grid_size=256)
    assert 0.5 < v.value / scale <= 1


def test_nor_on_a_joint_grid():
    v = hkjax.hardy_krause(lambda x: jnp.abs(x[0]) + cancels(1.9 * x.sum()), 8, orders=range(4, 9))
    assert v.value == 0


def test_an_infinite_slope_at_a_knot_is_not_taken_for_noise():
    v = hkjax.hardy_krause(lambda x: jnp.sqrt(1 - x[0] ** 2), 1, method="grid", grid_size=16)
    assert 0.998 < v.value <= 1


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.relu, jax.nn.silu, jax.nn.softplus])
def test_the_errors_are_of_the_size_that_float64_shows(activation):
    rng = np.random.default_rng(0)
    first, middle, last = (rng.normal(size=(n, m)) / n**0.5 for n, m in ((3, 32), (32, 32), (32, 1)))
    weights = [each.astype(np.float32) for each in (first, middle, last)]

    def net(x):
        first, middle, last = (each.astype(x.dtype) for each in weights)
        return activation(activation(x @ first + 0.5) @ middle) @ last

    x = rng.normal(size=(512, 3)).astype(np.float32)
    program = trace(net, x[0], origin="x")
    with jax.enable_x64(True):
        truth = np.asarray(jax.vmap(net)(x.astype(np.float64)))
    scores = (np.asarray(program.on_batch(x)) - truth) / np.asarray(rounding_errors(program, x))
    assert 0.2 < np.sqrt(np.mean(scores**2)) < 1.5


def test_only_the_constants_that_are_added_last_are_left_out():
    def f(x):
        return 2 * (jnp.where(x[0] > 0, x[0], jnp.exp(x[0]) - 1) + 1e6) - jnp.sin(x[1] + 3) + 7

    x = np.array([[-1, 0.5], [2, 0.25]], np.float32)
    program = without_offsets(trace(f, x[0], origin="x"))
    np.testing.assert_allclose(
        program.on_batch(x), 2 * np.array([np.expm1(-1), 2]) - np.sin(x[:, 1] + 3), rtol=1e-6
    )
    assert (rounding_errors(program, x) < 1e-6).all()


@pytest.mark.parametrize(("offset", "scale"), [(1e5, 1), (-1e9, 1), (0, 1e-9), (1, 1e-9)])
def test_no_offset_or_scale_hides_a_jump_from_the_corners(offset, scale):
    def f(x):
        return offset + scale * (jnp.arctan(1 / (x[0] - 0.371)) + x[1])

    with pytest.warns(hkjax.UnreliableWarning, match="contradict"):
        v = hkjax.hardy_krause(f, 2, num_samples=256)
    low, high = v.interval()
    assert low < 5.06 * scale < high


@pytest.mark.parametrize("offset", [1e5, 1e9])
def test_an_offset_casts_no_doubt_on_a_smooth_function(offset):
    assert hkjax.hardy_krause(lambda x: offset + jnp.arctan(x[0] - 0.371) + x[1], 2, num_samples=256).reliable


@pytest.mark.parametrize("offset", [1e5, 1e9])
def test_an_offset_costs_a_grid_no_accuracy(offset):
    v = hkjax.hardy_krause(lambda x: offset + jax.nn.relu(x[0] + x[1] - 1), 2, grid_size=16)
    assert 3 - 1e-4 < v.value <= 3
