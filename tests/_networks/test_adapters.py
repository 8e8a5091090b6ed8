import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import hkjax

KEY = jax.random.key(0)
X = jax.random.normal(KEY, (8, 3))


class Regularised(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.layers = nnx.Sequential(
            nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.tanh
        )

    def __call__(self, x):
        return self.layers(x.reshape(x.shape[0], -1))


class LinenWithFlag(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        x = linen.BatchNorm(use_running_average=not train)(linen.Dense(4)(x))
        return linen.Dropout(0.5)(x, not train)


class LinenAlwaysTraining(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5)(linen.BatchNorm(use_running_average=False)(linen.Dense(4)(x)), False)


def snapshot(model):
    def plain(x):
        return np.array(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x)

    return [plain(x) for x in jax.tree.leaves(nnx.state(model))]


def test_nnx_runs_in_evaluation_mode_and_is_left_as_it_was():
    model = Regularised()
    model(X)
    before, evaluated = snapshot(model), nnx.clone(model)
    evaluated.eval()
    expected = jax.jacfwd(lambda x: evaluated(x[None])[0])(X[0])[:, 1]
    for _ in range(2):
        np.testing.assert_allclose(hkjax.mixed_partial(model, (1,))(X[0]), expected, rtol=1e-4)
        assert hkjax.variation_penalty(model, 3, KEY) > 0
    np.testing.assert_equal(snapshot(model), before)
    assert not model.layers.layers[1].use_running_average
    assert not model.layers.layers[2].deterministic


@pytest.mark.parametrize("module", [LinenWithFlag(), LinenAlwaysTraining()])
def test_linen_runs_in_evaluation_mode(module):
    variables = module.init({"params": KEY, "dropout": KEY}, X)
    kernel = variables["params"]["Dense_0"]["kernel"]
    for _ in range(2):
        slope = hkjax.mixed_partial(hkjax.from_flax(module, variables), (2,))(X[0])
        np.testing.assert_allclose(slope, kernel[2], rtol=1e-4)


def test_linen_takes_bare_parameters_and_has_a_gradient():
    module = linen.Dense(1)
    params = module.init(KEY, X)["params"]
    gradient = jax.grad(lambda p: hkjax.variation_penalty(hkjax.from_flax(module, p), 3, KEY, orders=1))(
        params
    )
    np.testing.assert_allclose(gradient["kernel"], np.sign(params["kernel"]) / 3, rtol=1e-5)


def test_the_same_module_gives_new_values_after_an_update():
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    f, optimizer = hkjax.from_flax(model), nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
    for _ in range(2):
        for each in (model, f):
            value = hkjax.hardy_krause(each, 3, orders=1, num_samples=16).value
            np.testing.assert_allclose(value, np.abs(model.kernel[...]).sum(), rtol=1e-5)
        optimizer.update(model, nnx.grad(lambda model: model(X + 1).sum())(model))


def test_a_convolutional_net_on_images():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Conv(1, 2, (3, 3), rngs=rngs),
        nnx.silu,
        lambda x: x.reshape(x.shape[0], -1),
        nnx.Linear(128, 2, rngs=rngs),
    )
    box = hkjax.Box(0, np.ones((8, 8, 1)))
    v = hkjax.hardy_krause(model, box, anchor=None, orders=1, num_samples=512)
    images = jax.random.uniform(KEY, (512, 8, 8, 1))
    slopes = jax.jit(jax.vmap(jax.jacrev(lambda x: model(x[None])[0])))(images)
    np.testing.assert_allclose(v.by_input, np.abs(slopes).sum(axis=1).mean(axis=0), rtol=0.1)
    gradients = nnx.jit(nnx.grad(lambda model: hkjax.variation_penalty(model, box, KEY)))(model)
    assert 0 < optax.tree.norm(gradients) < np.inf


def test_a_module_written_for_one_example():
    class Product(nnx.Module):
        def __call__(self, x):
            return x[0] * x[1]

    assert hkjax.from_flax(Product())(jnp.array([2.0, 3.0])) == 6


def test_equinox_modules_run_in_inference_mode():
    linear = eqx.nn.Linear(3, 1, key=KEY)
    penalty = hkjax.variation_penalty(eqx.nn.Sequential([linear, eqx.nn.Dropout()]), 3, KEY, orders=1)
    np.testing.assert_allclose(penalty, np.abs(linear.weight).mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hkjax.from_flax(jnp.sin), TypeError, "module must be a Flax"),
        (lambda: hkjax.from_flax(linen.Dense(1)), TypeError, "variables must hold"),
        (lambda: hkjax.from_flax(Regularised(), {}), ValueError, "variables is for Linen"),
        (lambda: hkjax.hardy_krause(linen.Dense(1), 2), TypeError, "from_flax"),
        (lambda: hkjax.hardy_krause(Regularised(), 2), ValueError, "domain has the input width"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_errors_lead_from_a_dict_of_outputs_to_a_call_that_works():
    model = nnx.Sequential(Regularised(), lambda y: {"y": y})
    with pytest.raises(TypeError, match=r"returned a dict.*from_flax"):
        hkjax.mixed_partial(model, 0)(X[0])
    with pytest.raises(ValueError, match=r"training mode.*from_flax"):
        hkjax.mixed_partial(lambda x: model(x[None])["y"], 0)(X[0])
    found = hkjax.mixed_partial(lambda x: hkjax.from_flax(model)(x)["y"], 0)(X[0])
    np.testing.assert_allclose(found, jax.jacfwd(hkjax.from_flax(model))(X[0])["y"][:, 0], atol=1e-3)


def test_rngs_in_place_of_a_key_is_named():
    with pytest.raises(TypeError, match=r"got a Rngs.*rngs\(\)"):
        hkjax.variation_penalty(Regularised(), 3, nnx.Rngs(0))
