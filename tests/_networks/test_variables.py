"""Linen variables are taken only as far as they settle the answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import hkjax
from hkjax import bounds, complexity, relu, spectral

pytestmark = pytest.mark.usefixtures("standard_promotion")
X = np.random.default_rng(0).random((20, 2))
Y = X[:, 0] > 0.5
QUICK = {"forms": (), "num_samples": 64, "progress": False}


class Net(linen.Module):
    body: object

    @linen.compact
    def __call__(self, x):
        return self.body(x)


def made(body):
    module = Net(body)
    return module, module.init(jax.random.key(0), jnp.ones(2))


def tanh_net(x):
    return linen.Dense(1)(jnp.tanh(linen.Dense(3)(x)))


@pytest.mark.parametrize(
    "call",
    [
        lambda net: hkjax.report(net, X, Y, **QUICK),
        lambda net: hkjax.report(jnp.sum, X, X[:, 0], teacher=net, **QUICK),
        lambda net: hkjax.koksma_hlawka(net, X, 2),
        lambda net: hkjax.koksma_hlawka(jnp.sum, X, 2, teacher=net, loss="absolute"),
        complexity.lipschitz_bound,
        lambda net: complexity.margins(net, X, Y),
        lambda net: complexity.fisher_rao(net, X, Y, "logistic"),
        lambda net: bounds.spectral_margin(net, X, Y, 1.0),
        lambda net: relu.linear_regions(net, 2),
        lambda net: relu.local_affine(net, X[0]),
        lambda net: spectral.spectrum(net, 2, [[1.0, 0.0]]),
        lambda net: spectral.snapshot(net, 2, [[1.0, 0.0]]),
    ],
)
def test_no_call_guesses_the_activation(call):
    _, variables = made(tanh_net)
    for held in (variables, variables["params"]):
        with pytest.raises(ValueError, match=r"do not say what the net computes.*module\.bind"):
            call(held)


def test_the_state_of_an_nnx_module_is_variables_too():
    with pytest.raises(ValueError, match="do not say what the net computes"):
        complexity.lipschitz_bound(nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(0))))


def test_a_tanh_net_that_is_zero_has_no_variation_in_a_report():
    module, variables = made(lambda x: linen.Dense(1)(jnp.tanh(linen.Dense(4)(x))))
    first, last = np.tile([[1.0, -1.0], [1.0, -1.0]], 2), np.ones((4, 1))
    variables["params"]["Dense_1"]["kernel"], variables["params"]["Dense_0"]["kernel"] = first, last
    for net, activation in ((module.bind(variables), None), (variables, "tanh")):
        found = hkjax.report(net, X, X[:, 0], activation=activation, **QUICK).to_dict()
        assert found["variation"]["total"]["value"] == pytest.approx(0, abs=1e-5)
        assert found["complexity"]["path norm"]["value"] == 8


def test_nested_layers_of_one_shape_have_a_path_norm_only_with_their_module():
    module, variables = made(lambda x: linen.Dense(2)(linen.relu(linen.Dense(2)(x))))
    variables["params"]["Dense_1"]["kernel"] = np.array([[0, 3.0], [0, 0]])
    variables["params"]["Dense_0"]["kernel"] = np.array([[0, 0], [0, 5.0]])
    assert complexity.path_norm(module.bind(variables)) == 225
    for measure in (complexity.path_norm, complexity.spectral_norms):
        with pytest.raises(ValueError, match="in what order"):
            measure(variables)
    assert complexity.frobenius_norm(variables) == 34


def test_a_skip_connection_cannot_hide_among_variables():
    def residual(x):
        h = linen.Dense(3)(x)
        h += linen.relu(linen.Dense(3)(h))
        return linen.Dense(1)(h)

    _, variables = made(residual)
    for measure in (complexity.path_norm, complexity.spectral_complexity):
        with pytest.raises(ValueError, match="skip connection"):
            measure(variables)
    kernels = [variables["params"][f"Dense_{index}"]["kernel"] for index in range(3)]
    expected = [np.linalg.norm(kernel, 2) for kernel in kernels]
    np.testing.assert_allclose(complexity.spectral_norms(variables), expected, rtol=1e-5)


def test_statistics_beside_the_dense_layers_are_not_ignored():
    def normalised(x):
        return linen.Dense(1)(linen.BatchNorm(True, use_bias=False, use_scale=False)(x))

    with pytest.raises(ValueError, match=r"batch_stats.*not part of a Dense layer"):
        complexity.lipschitz_bound(made(normalised)[1], activation="relu")


def test_what_variables_settle_is_what_the_module_gives():
    module, variables = made(tanh_net)
    bound, halved = module.bind(variables), jax.tree.map(lambda each: each / 2, variables)
    for measure in (
        complexity.path_norm,
        complexity.spectral_norms,
        complexity.ranks,
        complexity.kernel_dimensions,
        lambda net: complexity.spectral_complexity(net, reference=halved),
        lambda net: complexity.distance_to_init(net, halved),
    ):
        np.testing.assert_allclose(measure(variables), measure(bound), rtol=1e-5)
    declared = complexity.margins(variables, X, Y, activation="tanh")
    np.testing.assert_allclose(declared, complexity.margins(bound, X, Y), atol=1e-6)
