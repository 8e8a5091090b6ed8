"""A module is measured in evaluation mode, or refused for what it computes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.training import train_state

import hkjax
from hkjax import bounds, complexity
from tests.nets import flax_mlp

X = np.random.default_rng(0).random((12, 3)).astype(np.float32)
Y = np.arange(12) % 2
KEY = jax.random.key(0)


class Block(nnx.Module):
    def __init__(self, layer, call):
        self.linear, self.layer, self.call = nnx.Linear(3, 4, rngs=nnx.Rngs(0)), layer, call

    def __call__(self, x, train=True):
        return jnp.tanh(self.call(self.layer, self.linear(x), train))


def nested(layer, call):
    return nnx.Sequential(Block(layer, call), nnx.Linear(4, 2, rngs=nnx.Rngs(1)))


def centred(_, h, train):
    return h - h.mean(axis=0, keepdims=True) if train else h


def noisy(rngs, h, train):
    return h + rngs.normal(h.shape) if train else h


@pytest.mark.parametrize(
    ("layer", "call"),
    [
        (nnx.BatchNorm(4, rngs=nnx.Rngs(0)), lambda bn, h, train: bn(h, use_running_average=not train)),
        (nnx.BatchNorm(4, rngs=nnx.Rngs(0)), lambda bn, h, train: bn(h, not train)),
        (nnx.Dropout(0.5, rngs=nnx.Rngs(0)), lambda drop, h, train: drop(h, deterministic=not train)),
    ],
    ids=["BatchNorm", "positional", "Dropout"],
)
def test_a_nested_flag_cannot_keep_a_flax_layer_training(layer, call):
    model = nested(layer, call)
    model(X)  # moves the statistics
    before = jax.tree.leaves(nnx.state(model))

    def evaluated(x):
        return model.layers[1](model.layers[0](x[None], train=False))[0]

    ours, truth = (hkjax.hardy_krause(f, 3, num_samples=64).value for f in (model, evaluated))
    assert ours == pytest.approx(float(truth), rel=1e-5)
    slopes = nnx.jit(nnx.grad(lambda model: hkjax.variation_penalty(model, 3, KEY)))(model)
    assert np.abs(slopes["layers"][1]["kernel"][...]).max() > 0.01
    assert type(model.layers[0].layer) is type(layer)
    assert all((old == new).all() for old, new in zip(before, jax.tree.leaves(nnx.state(model)), strict=True))


@pytest.mark.parametrize(
    ("model", "symptom"),
    [(nested(None, centred), "statistics across its batch"), (nested(nnx.Rngs(0), noisy), "random numbers")],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda model: hkjax.hardy_krause(model, 3),
        lambda model: nnx.jit(lambda model: hkjax.variation_penalty(model, 3, KEY))(model),
        lambda model: hkjax.report(model, X, Y),
        lambda model: complexity.margins(model, X, Y),
        complexity.path_norm,
    ],
)
def test_a_users_own_training_behaviour_is_refused_and_its_flag_named(model, symptom, call):
    with pytest.raises(ValueError, match=rf"{symptom}.*train=True of Block"):
        call(model)


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: h * (h[:, :1] - h[:, 0].mean()),
        lambda h: h - jnp.ones((1, len(h))) @ h,
        lambda h: h[::-1],
        lambda h: jnp.cumsum(h, axis=0),
        lambda h: h * h[:1],
    ],
)
def test_any_mixing_along_the_first_axis_is_refused(mix):
    with pytest.raises(ValueError, match=r"mixes its examples.*written for one example"):
        hkjax.from_flax(nested(None, lambda _, h, train: mix(h)))(X[0])


def test_an_apply_fn_may_take_the_parameters_alone():
    module = linen.Dense(2)
    variables = module.init(KEY, X)
    state = train_state.TrainState.create(
        apply_fn=lambda params, x: module.apply({"params": params}, x), tx=optax.sgd(1.0), **variables
    )
    np.testing.assert_allclose(hkjax.from_flax(state)(X[0]), module.apply(variables, X[0]), rtol=1e-6)


def test_linen_statistics_across_the_batch_are_refused_whatever_the_flag_is_called():
    class Centre(linen.Module):
        def __call__(self, x, fitting=True):
            return centred(None, x, fitting)

    with pytest.raises(ValueError, match="fitting=True of Centre"):
        hkjax.from_flax(Centre(), {})(X[0])
    np.testing.assert_array_equal(hkjax.from_flax(Centre(), {}, fitting=False)(X[0]), X[0])


@pytest.mark.parametrize(
    "harmless",
    [
        lambda _, h, train: jax.nn.softmax(h) + h / jnp.abs(h).max(),
        lambda rngs, h, train: (rngs.normal(()), h)[1],
        lambda _, h, train: h + jax.random.normal(KEY, (1, 4)),
        lambda _, h, train: jnp.cumsum(h[:, ::-1], axis=1) + jax.lax.map(jnp.sort, h),
    ],
    ids=["statistics within an example", "an unused draw", "a fixed key", "along each row"],
)
def test_what_only_looks_like_training_passes(harmless):
    model = nested(nnx.Rngs(0), harmless)
    np.testing.assert_allclose(hkjax.from_flax(model)(X[0]), model(X[:1])[0], rtol=1e-5)


class NeedsRngs(nnx.Module):
    def __init__(self):
        self.first, self.last = (nnx.Linear(*sizes, rngs=nnx.Rngs(0)) for sizes in ((3, 4), (4, 2)))
        self.dropout = nnx.Dropout(0.5)

    def __call__(self, x, rngs):
        return self.last(self.dropout(jnp.tanh(self.first(x)), rngs=rngs))


@pytest.mark.parametrize("wrap", [lambda model: model, nnx.Sequential])
def test_a_module_that_requires_rngs(wrap):
    model = NeedsRngs()
    plain = nnx.Sequential(model.first, jnp.tanh, model.last)
    for measure in (
        lambda net: hkjax.hardy_krause(net, 3, num_samples=64).value,
        lambda net: complexity.fisher_rao(net, X, Y, "cross_entropy"),
        complexity.spectral_complexity,
    ):
        assert measure(wrap(model)) == pytest.approx(float(measure(plain)), rel=1e-5)


def test_a_callers_rngs_give_one_fixed_draw_and_are_not_advanced():
    class Noisy(nnx.Module):
        def __call__(self, x, rngs):
            return noisy(rngs, x, True)

    rngs = nnx.Rngs(3)
    f = hkjax.from_flax(Noisy(), rngs=rngs)
    np.testing.assert_array_equal(jax.jit(f)(X[0]), f(X[0]))
    assert rngs.default.count[...] == 0


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        x = linen.BatchNorm(use_running_average=not train)(linen.Dense(4)(x))
        return linen.Dense(2)(linen.relu(x))


class WithStatistics(train_state.TrainState):
    batch_stats: dict


def train_states():
    module, optimiser = Normalised(), optax.adam(0.1)
    variables = jax.tree.map(lambda x: x + 0.1, module.init(KEY, X))
    yield WithStatistics.create(apply_fn=module.apply, tx=optimiser, **variables), module.bind(variables)

    def apply_fn(variables, x):
        return module.apply(variables, x)

    yield WithStatistics.create(apply_fn=apply_fn, tx=optimiser, **variables), module.bind(variables)
    model = flax_mlp((3, 4, 2), nnx.relu)
    graph, parameters = nnx.split(model, nnx.Param)
    yield nnx.TrainState.create(graph, params=parameters, tx=optimiser), model
    yield train_state.TrainState.create(apply_fn=graph.apply, params=parameters, tx=optimiser), model


@pytest.mark.parametrize(
    ("state", "model"), list(train_states()), ids=["Linen", "function", "NNX", "NNX in Linen's"]
)
def test_a_train_state_stands_for_its_model(state, model):
    for measure in (
        lambda net: hkjax.from_flax(net)(X[0])[0],
        lambda net: hkjax.variation_penalty(net, 3, KEY, method="grid"),
        lambda net: complexity.fisher_rao(net, X, Y, "cross_entropy"),
        lambda net: bounds.gaussian_kl(net, net, 0.1, 0.2),
        lambda net: bounds.spectral_margin(net, X, Y, 1.0).value,
        complexity.frobenius_norm,
        complexity.path_norm,
    ):
        assert measure(state) == pytest.approx(float(measure(model)), rel=1e-5)


def test_a_report_counts_a_train_states_weights_without_its_optimiser():
    state, model = next(train_states())
    reports = [hkjax.report(net, X, Y, orders=1, forms=(), progress=False) for net in (state, model)]
    assert reports[0].to_dict() == reports[1].to_dict()
