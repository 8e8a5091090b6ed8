"""What a GPU or a TPU would get wrong, tested without one."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hkjax
from hkjax import _devices, certify, kernels
from hkjax._jaxpr import compat

KEY = jax.random.key(0)
WEIGHTS = np.array([[0.7, -0.3], [0.4, 0.9], [-0.6, 0.5]], np.float32)
ROWS = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)


@pytest.fixture
def rounded_products(monkeypatch):
    """As on a TPU, a product rounds its factors to bfloat16 unless it asks for the highest precision."""
    binder, numbers = compat.binder, itertools.count()

    def rounding_binder(primitive, params):
        bind = binder(primitive, params)
        if primitive.name != "dot_general" or params["precision"] == (lax.Precision.HIGHEST,) * 2:
            return bind
        next(numbers)
        return lambda *factors: bind(*(lax.reduce_precision(each, 8, 7) for each in factors))

    monkeypatch.setattr(compat, "binder", rounding_binder)
    yield
    assert next(numbers) > 0


def additive(x, precision=None):
    """It has a kink and no interaction, so all that differences find of its pairs is rounding."""
    return jnp.abs(x[0]) + jnp.matmul(
        jnp.matmul(x, WEIGHTS, precision=precision), WEIGHTS[0], precision=precision
    )


DIFFERENCES = {
    "penalty on a box": lambda f: hkjax.variation_penalty(f, 3, KEY, 2, method="grid"),
    "penalty on rows": lambda f: hkjax.variation_penalty(f, ROWS, KEY, 2, method="grid"),
    "grid": lambda f: hkjax.hardy_krause(lambda x: f(x, "bfloat16"), 3, orders=2, grid_size=8).value,
    "interactions": lambda f: hkjax.interactions(lambda x: f(x, "bfloat16"), ROWS, orders=2).by_subset[1, 2],
}


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
@pytest.mark.parametrize("name", DIFFERENCES)
def test_differences_are_taken_in_full_precision(name, rounded_products):
    assert DIFFERENCES[name](additive) < 1e-5


@pytest.mark.filterwarnings("ignore:f passes its input through relu")
def test_a_penalty_of_derivatives_keeps_the_faster_products():
    def products(activation):
        penalty = jax.jit(lambda w: hkjax.variation_penalty(lambda x: activation(x @ w).sum(), ROWS, KEY))
        code = jax.export.export(penalty, platforms=["cuda", "tpu"])(WEIGHTS).mlir_module()
        return {"HIGHEST" in line for line in code.splitlines() if "stablehlo.dot_general" in line}

    assert (products(jnp.tanh), products(jax.nn.relu)) == ({False}, {True})


def test_the_default_device_chooses_the_platform(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert _devices.platform_of() == "gpu"
    for device in ("cpu", jax.devices("cpu")[0]):
        with jax.default_device(device):
            assert _devices.platform_of() == "cpu"


@pytest.fixture
def on_a_tpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


IN_FLOAT64 = {
    "certify": (lambda: certify.mean(lambda x: jnp.cos(x[0] / 3) * x[1], 2).upper, 1.5 * np.sin(1 / 3)),
    "Gram matrix": (
        lambda: kernels.gram(lambda a, b: jnp.exp(-((a - b) ** 2)), [0.0, 1.0])[0, 1],
        np.exp(-1),
    ),
    "L2 discrepancy": (lambda: hkjax.l2_discrepancy([[0.5]]), 12**-0.5),
}


@pytest.mark.parametrize("name", IN_FLOAT64)
def test_float64_goes_to_the_host_where_the_device_lacks_it(name, on_a_tpu, monkeypatch):
    call, truth = IN_FLOAT64[name]
    chosen, default_device = [], jax.default_device

    class Watched:
        value = property(lambda _: default_device.value)

        def __call__(self, device):
            chosen.append(device)
            return default_device(device)

    monkeypatch.setattr(jax, "default_device", Watched())
    assert call() == pytest.approx(truth, rel=0.01)
    assert set(chosen) == {"cpu"}


def test_a_traced_l2_discrepancy_leaves_no_float64_on_such_a_device(on_a_tpu):
    function = jax.jit(jax.value_and_grad(lambda x: hkjax.l2_discrepancy(x.reshape(1, 1))))
    assert "f64" not in function.lower(np.float32(0.25)).as_text()
    value = (1 / 12 + 1 / 16) ** 0.5
    assert function(np.float32(0.25)) == pytest.approx((value, -0.25 / value), rel=1e-5)
