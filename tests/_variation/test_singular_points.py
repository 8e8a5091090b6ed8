"""Singular points: those on the boundary have no weight, and those inside never pass for reliable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax

CENTRED = hkjax.Box(np.full(4, -0.5), 0.5)


def own_sinc(x):
    return jnp.sin(np.pi * x.sum()) / (np.pi * x.sum())


def bump(x, width=0.02):
    return jnp.exp(-jnp.sum(((x[:2] - 0.37) / width) ** 2))


@pytest.mark.parametrize("scale", [1.0, 1e-25, 1e15])
def test_derivatives_that_cancel_to_noise_are_flagged_at_any_scale(scale):
    with pytest.warns(UserWarning, match="unreliable"):
        v = hkjax.hardy_krause(lambda x: scale * own_sinc(x), CENTRED, anchor=None)
    # The noise of the highest order must not hide the error of the others.
    assert abs(v.by_order[2] / scale - 12.04) < 3 * v.stderr_by_order[2] / scale
    assert v.by_order[1] / scale == pytest.approx(3.503, rel=0.01)


def test_jaxs_own_sinc_gives_the_right_value():
    v = hkjax.hardy_krause(lambda x: jnp.sinc(x.sum()), CENTRED, anchor=None, num_samples=8192)
    assert v.reliable
    assert (v.value, v.by_order[2]) == pytest.approx((46.41, 12.04), rel=0.01)


@pytest.mark.parametrize(
    ("f", "dim", "truth"),
    [
        (lambda x: x[0] + bump(x), 2, 5),
        (lambda x: x[1] * x[2] + bump(x), 3, 7),
        (lambda x: x[0] * x[1] + bump(x), 2, 7),
        (lambda x: x[0] + bump(x, 0.1), 2, 5),
    ],
)
def test_a_peak_that_few_samples_meet_is_covered_or_flagged(f, dim, truth):
    keys = jax.random.split(jax.random.key(0), 200)
    v = jax.lax.map(lambda key: hkjax.hardy_krause(f, dim, key, num_samples=256), keys)
    low, high = v.interval()
    assert np.mean(((low < truth) & (truth < high)) | ~v.reliable) > 0.9


def test_rtol_goes_on_until_enough_samples_carry_a_peak():
    v = hkjax.hardy_krause(lambda x: x[0] + bump(x), 2, num_samples=256, rtol=0.02)
    assert v.reliable
    assert v.value == pytest.approx(5, rel=0.08)


def test_points_never_land_on_a_side():
    box = hkjax.Box(np.full(10, 0.6), 1)
    v = hkjax.hardy_krause(lambda x: jnp.arcsin(x[0]) + x[1:].sum(), box, anchor=None, orders=(2,))
    assert (v.value, v.reliable) == (0, True)


def test_the_penalty_is_finite_at_rows_on_a_singular_side():
    options = {"around": np.array([[0.0, 1.0]]), "orders": 2}
    assert hkjax.variation_penalty(lambda x: jnp.sqrt(x[0]) + jnp.arccos(x[1]), 2, None, **options) == 0


@pytest.mark.filterwarnings("ignore:.*unreliable")
@pytest.mark.parametrize(
    ("f", "anchor", "truth"),
    [
        (lambda x: jnp.arcsin(x[0]) + x[1], "upper", np.pi / 2 + 1),
        (lambda x: jnp.sqrt(x[0]) + x[1], "lower", 2),
        (lambda x: jnp.sqrt(x[0] * x[1]), "lower", 1),
        (lambda x: x[0] ** 0.75 * (1 + x[1]), "lower", 2),
        (lambda x: x[0] * jnp.log(x[0]) + x[1], "upper", 2 / np.e + 1),
    ],
)
def test_an_infinite_slope_on_the_anchors_side_spoils_no_other_term(f, anchor, truth):
    assert hkjax.hardy_krause(f, 2, anchor=anchor).value == pytest.approx(truth, rel=0.03)


def test_a_pole_in_one_input_leaves_the_pairs_finite_and_flagged():
    with pytest.warns(UserWarning, match="singular"):
        v = hkjax.hardy_krause(lambda x: jnp.log(x[0]) + x[1] * x[2], 3, None, None, 2, 64)
    assert v.value == pytest.approx(1)


@pytest.mark.parametrize(("dim", "exponents"), [(3, [1.0, 2, 3, 4]), (5, [0.0, 1, 2]), (2, [1, 2])])
def test_whole_powers_of_zero(dim, exponents):
    v = hkjax.hardy_krause(
        lambda x: jnp.power(x.prod(), jnp.array(exponents, float)).sum(), dim, anchor="lower"
    )
    assert v.value == pytest.approx(np.count_nonzero(exponents), rel=0.01)


def test_a_learned_exponent_has_its_gradient():
    def variation(exponent):
        return hkjax.vitali(lambda x: (1 + x[0]) ** exponent, 1, num_samples=1024).value

    assert jax.grad(variation)(2.0) == pytest.approx(4 * np.log(2), rel=1e-3)
