import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hkjax import from_flax, relu
from tests.nets import flax_mlp


def test_the_map_equals_the_net_nearby_and_is_flat_along_its_invariant_directions(random_net, forward):
    net, x = random_net(0, [30, 20, 20, 3]), np.random.default_rng(0).normal(size=30)
    affine = relu.local_affine(net, x)
    nearby = x + 1e-4 * np.random.default_rng(1).normal(size=30)
    np.testing.assert_allclose(affine(nearby), forward(net, nearby), atol=1e-12)
    directions = affine.invariant_directions()
    np.testing.assert_allclose(directions @ directions.T, np.eye(27), atol=1e-12)
    np.testing.assert_allclose(forward(net, x + 1e-4 * directions) - forward(net, x), 0, atol=1e-13)


def test_inactive_units_add_invariant_directions():
    net = [(np.eye(3), None), (np.eye(3), None)]
    counts = [
        len(relu.local_affine(net, x).invariant_directions()) for x in ([1, 1, 1], [1, -1, 1], [-1] * 3)
    ]
    assert counts == [0, 1, 3]


@pytest.mark.usefixtures("full_precision")
def test_under_jit_and_vmap_it_matches_autodiff():
    model = flax_mlp((5, 8, 2), nnx.leaky_relu)
    x = jax.random.normal(jax.random.key(0), (6, 5))

    @nnx.jit
    def inspect(model):
        return jax.vmap(lambda x: (relu.local_affine(model, x), relu.activation_pattern(model, x)))(x)

    affine, (active,) = inspect(model)
    np.testing.assert_allclose(affine.kernel.mT, jax.vmap(jax.jacfwd(from_flax(model)))(x), atol=1e-6)
    np.testing.assert_array_equal(active, model.layers[0](x) > 0)


def test_a_small_convolutional_net():
    rngs = nnx.Rngs(0)
    conv, dense = nnx.Conv(1, 2, (3, 3), rngs=rngs), nnx.Linear(32, 1, rngs=rngs)
    model = nnx.Sequential(conv, nnx.relu, lambda x: x.reshape(x.shape[0], -1), dense)
    x = jax.random.normal(jax.random.key(0), (4, 4, 1))
    gradient = jax.grad(lambda x: jnp.sum(model(x[None])))(x)
    np.testing.assert_allclose(relu.local_affine(model, x).kernel[:, 0], gradient.ravel(), atol=1e-6)


def test_a_batch_is_refused(random_net):
    with pytest.raises(ValueError, match="takes 3 inputs"):
        relu.activation_pattern(random_net(0, [3, 4, 1]), np.ones((5, 3)))
