import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hkjax
from hkjax import complexity
from hkjax._networks import layers

SHAPE = (6, 6, 2)


def dense_matrix(f, shape):
    """The (in, out) matrix of an affine function of batches, from its values on a basis."""
    size = np.prod(shape)
    values = np.asarray(jax.jit(f)(np.eye(size + 1, size, dtype=np.float32).reshape(-1, *shape)), np.float64)
    return (values[:-1] - values[-1]).reshape(size, -1)


@pytest.mark.parametrize(
    ("options", "slack"),
    [
        ({}, 1.25),
        ({"strides": 2, "padding": "VALID"}, 1.25),
        ({"strides": (1, 3), "kernel_dilation": 2, "feature_group_count": 2}, 1.5),
        ({"input_dilation": 2, "padding": 1}, 2.5),
        ({"padding": "CIRCULAR"}, 2.5),
        ({"padding": "REFLECT"}, 4.5),
    ],
)
def test_convolutions_get_their_operators_norm_or_a_bound(options, slack, monkeypatch):
    conv = nnx.Conv(2, 4, (3, 3), rngs=nnx.Rngs(0), **options)
    matrix = dense_matrix(lambda x: conv(x), SHAPE)
    truth, unit_sum = np.linalg.norm(matrix, 2), np.linalg.norm(matrix, axis=0).sum()

    def measure(method):
        def both(conv):
            norm = complexity.spectral_norms(conv, method=method, input_shape=SHAPE)[0]
            return norm, complexity.spectral_complexity(conv, input_shape=SHAPE)

        return np.array(nnx.jit(both)(conv))

    np.testing.assert_allclose(measure("exact"), [truth, unit_sum], rtol=1e-5)
    monkeypatch.setattr(layers, "MATRIX_LIMIT", 0)
    bound, sum_bound = measure("upper_bound")
    assert truth <= bound <= slack * truth
    assert unit_sum * (1 - 1e-5) <= sum_bound <= slack * unit_sum


class Cnn(nnx.Module):
    def __init__(self, pool):
        rngs = nnx.Rngs(0)
        self.head, self.conv, self.pool = (
            nnx.Linear(12, 2, rngs=rngs),
            nnx.Conv(2, 3, (3, 3), rngs=rngs),
            pool,
        )

    def __call__(self, x):
        return self.head(self.pool(nnx.relu(self.conv(x)), (4, 4), (2, 2)).reshape(x.shape[0], -1))


@pytest.mark.parametrize(("pool", "weight", "constant"), [(nnx.avg_pool, 1 / 16, 0.5), (nnx.max_pool, 1, 2)])
@pytest.mark.usefixtures("standard_promotion")
def test_a_small_cnn(pool, weight, constant):
    model = Cnn(pool)
    conv, head = dense_matrix(lambda x: model.conv(x), SHAPE), np.asarray(model.head.kernel[...])
    windows = dense_matrix(lambda x: 16 * nnx.avg_pool(x, (4, 4), (2, 2)), (6, 6, 3))

    @nnx.jit
    def measures(model):
        options = {"input_shape": SHAPE}
        norms = complexity.spectral_norms(model, method="power", num_steps=300, **options)
        return complexity.path_norm(model, **options), complexity.lipschitz_bound(model, **options), norms

    paths, lipschitz, norms = measures(model)
    truth = np.array([np.linalg.norm(conv, 2), np.linalg.norm(head, 2)])
    assert paths == pytest.approx((conv**2 @ (weight * windows) ** 2 @ head**2).sum(), rel=1e-5)
    assert lipschitz == pytest.approx(constant * truth.prod(), rel=1e-5)
    np.testing.assert_allclose(norms, truth, rtol=1e-3)
    jacobian = jax.jit(jax.jacrev(hkjax.from_flax(model)))(jnp.ones(SHAPE))
    assert np.linalg.norm(np.reshape(jacobian, (2, -1)), 2) <= lipschitz


def test_a_dense_layer_shared_between_positions():
    linear = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    assert complexity.ranks(linear, input_shape=(5, 2)).tolist() == [10]


def test_what_a_convolution_needs_is_asked_for():
    conv = nnx.Conv(2, 4, (3, 3), rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="Pass input_shape"):
        complexity.path_norm(conv)
    with pytest.raises(ValueError, match="upper_bound"):
        complexity.spectral_norms(conv, input_shape=(64, 64, 2))
