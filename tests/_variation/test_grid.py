import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax


def ramp(x):
    return jax.nn.relu(x[0] + x[1] - 1)


def net(d, activation, offset=0.0):
    rng = np.random.default_rng(0)
    shapes = ((d, 16), (16,), (16, 16), (16,))
    first, bias, second, last = (rng.normal(size=s).astype(np.float32) / s[0] ** 0.5 for s in shapes)
    return lambda x: (activation(activation(x @ first + bias) @ second) @ last + offset) - offset


def test_the_ramp_that_autodiff_misses():
    assert hkjax.vitali(ramp, 2).value == pytest.approx(1, rel=1e-4)
    forced = hkjax.hardy_krause(ramp, 2, method="autodiff")
    assert (float(forced), forced.kind) == (pytest.approx(2), "lower_estimate")
    assert "autodiff leaves out" in repr(forced)


@pytest.mark.parametrize(("f", "d"), [(net(3, jax.nn.relu), 3), (lambda x: x[0] + x[1] > 0.9, 2)])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_infinite_variation_is_called_divergent(f, d):
    v = hkjax.vitali(f, d)
    assert (v.kind, bool(v.diverges), bool(v.reliable)) == ("lower_bound", True, False)
    assert "diverge" in repr(v)
    *_, coarse, fine = v.grid_sums[d].values()
    assert fine / coarse == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("offset", [0.0, 100.0])
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_rounding_is_not_mistaken_for_divergence(offset):
    truth = hkjax.vitali(net(4, jnp.tanh), 4, num_samples=4096).value
    v = hkjax.vitali(net(4, jnp.tanh, offset), 4, method="grid", grid_size=32)
    assert not v.diverges
    assert 0.4 * truth < v.value < truth


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_sums_equal_numpys_on_any_grid_size():
    knots = np.stack(np.meshgrid(*[np.linspace(0, 1, 4)] * 2, indexing="ij"), axis=-1)
    values = np.abs(knots @ [1.0, 2.0] - 1.3) + 3 * knots.sum(-1)
    v = hkjax.vitali(lambda x: jnp.abs(x[0] + 2 * x[1] - 1.3) + 3 * x.sum(), 2, grid_size=3)
    assert v.value == pytest.approx(np.abs(np.diff(np.diff(values, axis=0), axis=1)).sum(), rel=1e-5)


def test_rtol_refines_a_coarse_grid():
    def teeth(x):
        return jnp.abs(jnp.sin(5 * (x[0] + x[1])))

    v = hkjax.vitali(teeth, 2, grid_size=4, rtol=0.03)
    *_, coarse, fine = v.grid_sums[2].values()
    assert max(v.grid_sums[2]) > 16
    assert v.reliable
    assert fine - coarse <= 0.03 * fine


def test_unanchored_l2_with_weights():
    v = hkjax.hardy_krause(
        lambda x: jnp.abs(x[0] - 0.5) * x[1],
        2,
        anchor=None,
        norm="l2",
        input_weights=[2, 3],
        num_replicates=64,
        grid_size=8,
    )
    assert abs(v.value - (2 / 3 + 3 / 12 + 6) ** 0.5) < 4 * v.stderr < 0.1


def test_drawn_subsets_in_high_dimension():
    v = hkjax.hardy_krause(
        lambda x: jnp.abs(x.sum() + 1) ** 2, 100, anchor="lower", orders=(1, 2), grid_size=2
    )
    np.testing.assert_allclose(
        [v.by_order[1], v.by_order[2], v.by_input.sum()], [300, 9900, 20100], rtol=1e-3
    )


def test_gradient_under_jit_and_vmap():
    def variation(c):
        return hkjax.hardy_krause(lambda x: jax.nn.relu(x.sum() - c), 2, grid_size=8).value

    np.testing.assert_allclose(
        jax.jit(jax.vmap(jax.grad(variation)))(jnp.array([0.3, 1.3])), [1, -3], rtol=1e-4
    )


def test_custom_vjp_goes_to_the_grid_or_is_named():
    sin = jax.custom_vjp(jnp.sin)
    sin.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))
    assert hkjax.vitali(lambda x: sin(x[0]) * x[1], 2).value == pytest.approx(np.sin(1), rel=1e-4)
    with pytest.raises(TypeError, match=r'custom_vjp.*method="grid"'):
        hkjax.vitali(lambda x: sin(x[0]) * x[1], 2, method="autodiff")


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_nan_is_not_hidden():
    v = hkjax.vitali(lambda x: jnp.log(jnp.abs(x[0] - 0.5) - 0.1), 1)
    assert np.isnan(v.value)
    assert not v.reliable


def test_random_faces_make_an_accurate_estimate_that_is_printed_as_one():
    v = hkjax.hardy_krause(lambda x: jax.nn.relu(x.sum() - 2), 3, anchor=None, orders=(1, 2))
    for subset, value in v.by_subset.items():
        assert abs(value - (1 / 6, 1 / 2)[len(subset) - 1]) < 5 * v.stderr_by_subset[subset] < 0.01
    assert "≥" not in repr(v)
    assert "≥" in repr(hkjax.hardy_krause(ramp, 2, grid_size=4))


@pytest.mark.parametrize("options", [{}, {"anchor": 0.3, "norm": "l2"}, {"anchor": None}])
def test_many_high_orders_on_one_grid(options):
    # A product of |x - 1/2| + c changes by 1 along each axis, with slope 1.
    offsets = np.linspace(0.1, 0.8, 8, dtype=np.float32)
    outside = offsets + {"upper": 0.5, 0.3: 0.2, None: 0.25}[options.get("anchor", "upper")]
    v = hkjax.hardy_krause(lambda x: (jnp.abs(x - 0.5) + offsets).prod(), 8, orders=range(4, 9), **options)
    for subset, value in v.by_subset.items():
        truth = np.delete(outside, subset).prod()
        assert abs(value - truth) < 6 * v.stderr_by_subset[subset] + 1e-3 * truth
    assert v.stderr < 0.2 * v.value


def test_the_program_of_a_kinked_net_stops_growing_with_its_inputs():
    def operations(d):
        return (
            jax.jit(lambda: hkjax.hardy_krause(net(d, jax.nn.relu), d)).lower().as_text().count("stablehlo.")
        )

    assert operations(12) < operations(6)


def solved(x):
    term = diffrax.ODETerm(lambda t, y, _: -x[1] * y)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 1.0, 0.1, x[0]).ys[0]


def by_callback(x):
    return jax.pure_callback(lambda x: x[0] * np.exp(-x[1]), jax.ShapeDtypeStruct((), x.dtype), x)


@jax.custom_jvp
def without_derivative(x):
    return x[0] * jnp.exp(-x[1])


@without_derivative.defjvp
def refuse(primals, tangents):
    raise RuntimeError("no derivative")


@pytest.mark.parametrize("f", [solved, by_callback, without_derivative])
@pytest.mark.usefixtures("standard_promotion")
def test_whatever_jax_can_evaluate_the_grid_can(f):
    v = hkjax.hardy_krause(f, 2, grid_size=8)
    assert (v.method, float(v)) == ("grid", pytest.approx(2 - np.exp(-1), rel=1e-4))
    with pytest.raises(TypeError, match='method="grid"'):
        hkjax.hardy_krause(f, 2, method="autodiff")
