import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from hkjax import Box, relu, spectral

K = 2 * np.pi * np.array([1.0, 3.0])
BOX = Box([-0.5], [0.5])
X = jnp.linspace(-0.5, 0.5, 32)[:, None]


def test_a_scan_and_a_plain_loop_record_the_same_training():
    rngs = nnx.Rngs(0)
    first = nnx.Linear(1, 8, bias_init=nnx.initializers.normal(0.3), rngs=rngs)
    model = nnx.Sequential(first, nnx.relu, nnx.Linear(8, 1, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.sgd(0.3), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda m: jnp.mean((m(X) - jnp.sin(K[0] * X)) ** 2))(model))

    graph, start = nnx.split(nnx.clone((model, optimizer)))

    def scanned(state, _):
        model, optimizer = nnx.merge(graph, state)
        step(model, optimizer)
        return nnx.state((model, optimizer)), spectral.snapshot(model, BOX, K)

    _, history = jax.lax.scan(scanned, start, length=3)
    for index in range(3):
        step(model, optimizer)
        record = spectral.snapshot(model, BOX, K)
        np.testing.assert_allclose(history.amplitudes[index], record.amplitudes, atol=1e-5)
        np.testing.assert_allclose(history.layer_norms[index], record.layer_norms, rtol=1e-5)
        assert history.variation.value[index] == pytest.approx(float(record.variation.value), rel=1e-4)
    regions = relu.linear_regions(model, BOX)
    np.testing.assert_allclose(record.amplitudes, 2 * np.abs(regions.fourier_transform(K)), atol=1e-5)
    assert record.variation.value == pytest.approx(regions.hardy_krause().value, rel=0.01)
    assert np.ptp(history.amplitudes[:, 0]) > 0.01


def test_layer_norms_match_the_svd_even_with_ties_zeros_and_extreme_scales():
    rng = np.random.default_rng(0)
    kernels = [1e-25 * rng.normal(size=(20, 40)), 1e25 * np.eye(40), np.zeros((40, 40)), np.ones((40, 1))]
    net = [(kernel, None) for kernel in kernels]
    record = jax.jit(lambda net: spectral.snapshot(net, 1, K, origin=np.zeros(20), directions=np.ones(20)))(
        net
    )
    np.testing.assert_allclose(
        record.layer_norms, [np.linalg.norm(kernel, 2) for kernel in kernels], rtol=1e-5
    )


class Residual(nnx.Module):
    def __init__(self, rngs):
        self.a, self.b = nnx.Linear(1, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)

    def __call__(self, x):
        return x + self.b(jnp.tanh(self.a(x)))


def test_a_net_with_a_skip_connection_has_the_norms_of_its_matrices():
    model = Residual(nnx.Rngs(0))
    norms = nnx.jit(lambda model: spectral.snapshot(model, BOX, K).layer_norms)(model)
    np.testing.assert_allclose(
        norms, [np.linalg.norm(layer.kernel[...]) for layer in (model.a, model.b)], 1e-5
    )
