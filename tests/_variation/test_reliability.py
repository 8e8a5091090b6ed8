"""Where samples or rounding give a wrong value, the result says so; where they do not, it stays quiet."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hkjax

KEYS = jax.random.split(jax.random.key(0), 40)


@jax.custom_jvp
def straight_through(x):
    return jnp.clip(x, -127, 127)


straight_through.defjvps(lambda tangent, *_: tangent)

# Each has the true Vitali variation, and none has a primitive that gives it away.
MISSED = {
    "a steep step": (lambda x: x[0] + jnp.tanh(1e7 * (x[0] - 0.3)), 1, 3),
    "a jump": (lambda x: (x[0] - 0.3) * lax.rsqrt((x[0] - 0.3) ** 2), 1, 2),
    "a barely rounded kink": (lambda x: jnp.sqrt((x[0] - x[1]) ** 2 + 1e-16), 2, 2),
    "a rule that is wrong far out": (lambda x: straight_through(x[0]), hkjax.Box([-500], [500]), 254),
}


@pytest.mark.parametrize("name", MISSED)
def test_the_corners_contradict_the_samples_and_widen_the_error(name):
    f, domain, truth = MISSED[name]
    with pytest.warns(UserWarning, match="contradict"):
        v = hkjax.vitali(f, domain, num_samples=256)
    low, high = v.interval()
    assert not v.reliable
    assert abs(v.value - truth) > 0.4 * truth
    assert low < truth < high


def test_a_jump_with_the_same_net_change_is_found_by_its_sign():
    with pytest.warns(UserWarning, match="contradict"):
        hkjax.hardy_krause(lambda x: jnp.arctan(1 / x[0]), hkjax.Box([-1], [1]), num_samples=256)


@pytest.mark.parametrize(("anchor", "norm"), [(None, "l1"), (None, "l2"), ([0.2, 0.9], "l2")])
def test_the_check_serves_every_anchor_norm_and_a_softmax(anchor, norm):
    def f(x):
        return jax.nn.softmax(jnp.stack([9 * jnp.tanh(1e7 * (x[0] - 0.3)), x[1]]))

    with pytest.warns(UserWarning, match="contradict"):
        hkjax.hardy_krause(f, 2, anchor=anchor, num_samples=256, norm=norm, input_weights=[2, 1])


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_a_step_that_rounding_hides_from_the_corners_is_still_flagged(norm):
    def f(x):
        return jax.nn.softmax(jnp.stack([1e7 * (x[0] - 0.3), x[1]]))

    with pytest.warns(hkjax.UnreliableWarning):
        assert not hkjax.hardy_krause(f, 2, anchor=None, num_samples=256, norm=norm).reliable


@pytest.mark.parametrize("anchor", ["upper", None])
def test_smooth_nets_raise_no_false_alarm(anchor):
    def variation(key):
        first, last = (jax.random.normal(k, (4, 16)) for k in jax.random.split(key))
        return hkjax.hardy_krause(
            lambda x: last @ jnp.tanh((x - 0.5) @ first) + 100, 4, key, anchor, None, 256
        )

    assert lax.map(variation, KEYS).reliable.all()


def test_rtol_goes_on_until_it_finds_a_narrow_step():
    def f(x):
        return x[0] + jax.nn.sigmoid(5000 * (x[0] - 0.3))

    v = lax.map(lambda key: hkjax.hardy_krause(f, 1, key, num_samples=128, rtol=0.02), KEYS)
    np.testing.assert_allclose(v.value, 2, rtol=0.1)


def test_a_pole_in_any_corner_is_flagged_from_few_samples():
    with pytest.warns(UserWarning, match="singular"):
        assert not hkjax.hardy_krause(lambda x: jnp.log(x[0] + (1 - x[1])), 2, num_samples=16).reliable


def test_an_inner_pole_is_flagged_once_rtol_has_added_samples():
    with pytest.warns(UserWarning, match="singular"):
        hkjax.hardy_krause(lambda x: 1 / (x[0] - 0.3), 1, num_samples=128, rtol=0.01)


def test_a_side_of_few_floats_is_flagged_only_if_f_varies_along_it():
    hour = hkjax.Box([1.7e9, 0], [1.7e9 + 3584, 1])
    with pytest.warns(UserWarning, match="few floating-point numbers"):
        hkjax.hardy_krause(lambda x: jnp.exp(-(((x[0] - 1.7e9 - 1800) / 60) ** 2)), hour, num_samples=256)
    assert hkjax.hardy_krause(lambda x: x[1], hour, num_samples=256).reliable


def ramp_at(start):
    box = hkjax.Box(np.full(2, start), start + 1)
    return hkjax.hardy_krause(lambda x: jax.nn.relu(0.9 * x[0] + 1.1 * x[1] - (2 * start + 1.5)), box)


@pytest.mark.parametrize(("start", "least"), [(0.0, 1.45), (47.0, 1.45), (1e4, 1.4), (1e5, 1.2)])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_a_mostly_flat_ramps_rounding_does_not_lift_its_lower_bound(start, least):
    assert least < ramp_at(start).value < 1.5 * (1 + 1e-4)


def test_a_ramp_is_flagged_only_far_from_zero():
    assert ramp_at(0.0).reliable
    assert ramp_at(47.0).reliable
    with pytest.warns(hkjax.UnreliableWarning):
        assert not ramp_at(1e5).reliable


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_sums_that_rounding_hides_are_not_called_settled():
    v = hkjax.hardy_krause(lambda x: jnp.abs(1e5 + jax.nn.relu(x.sum() - 1.5)), 3)
    assert 2.9 < v.by_order[1] <= 3
    assert not v.reliable


@pytest.mark.parametrize(
    ("anchor", "words"),
    [("upper", "upper corner"), ("lower", "lower"), (0.5, "a point"), (None, "unanchored")],
)
def test_the_repr_names_the_anchor_under_jit_too(anchor, words):
    assert words in repr(jax.jit(lambda: hkjax.hardy_krause(jnp.prod, 2, anchor=anchor, num_samples=16))())
    assert "anchored" not in repr(hkjax.vitali(jnp.prod, 2, anchor=anchor, num_samples=16))


def test_half_precision_arithmetic_is_noted():
    def f(x):
        return (x[0].astype(jnp.bfloat16) + 100).astype(x.dtype)

    assert "half-precision" in repr(hkjax.hardy_krause(f, 1, num_samples=16))
    assert "half-precision" in repr(hkjax.koksma_hlawka(f, [[0.5]], 1, lipschitz=1.0))


@pytest.mark.parametrize("fill", [2.0, 0.0])
def test_a_gathers_fill_value_is_in_no_partial(fill):
    def f(x):
        return jnp.exp(0.3 * jnp.take(x, jnp.array([0, 1, 2, 3, 4, 9]), fill_value=fill).sum())

    truth = np.exp(0.3 * fill) * np.expm1(0.3) ** 5
    assert hkjax.vitali(f, 5, num_samples=256).value == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize(
    "f",
    [lambda x: 1 - jax.nn.sigmoid(14 + x.sum()), lambda x: jax.nn.log_softmax(x + np.array([14.0, 0]))[0]],
)
def test_cancellation_inside_f_raises_no_false_alarm(f):
    assert hkjax.hardy_krause(f, 2, num_samples=256).reliable


def test_the_checks_memory_does_not_grow_with_the_corners_times_the_outputs():
    def variation(w):
        return hkjax.hardy_krause(lambda x: jnp.tanh(x @ w), 16, None, None, (1, 2), 8).value

    compiled = jax.jit(variation).lower(np.zeros((16, 50_000), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 50_000 * 8192 / 2


def test_a_steep_step_is_not_taken_for_noise():
    def f(x):
        return jnp.clip(3000 * (x[0] - 0.5), 0, 1) + 0.1 * (jnp.floor(20.5 * x[0]) % 2)

    v = lax.map(lambda key: hkjax.hardy_krause(f, 1, key), jax.vmap(jax.random.key)(np.arange(100)))
    np.testing.assert_allclose(v.value, 3, rtol=1e-3)


@pytest.mark.parametrize(("start", "frequency"), [(2e3, 1000), (2e4, 200), (1e5, 200)])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_fast_waves_far_from_zero_are_flagged(start, frequency):
    v = hkjax.hardy_krause(
        lambda x: jnp.abs(jnp.sin(frequency * (x[0] - start))), hkjax.Box([start], start + 1)
    )
    truth = 2 * frequency / np.pi
    assert v.value <= truth
    assert not v.reliable
