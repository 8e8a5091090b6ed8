"""One loop under `lax.scan`, with the choices in which people's loops differ."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.training.train_state import TrainState
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sklearn import datasets

import hkjax
from benchmarks.loops.models import MODELS, linen_mlp
from hkjax._types import Function, PyTree

_NUM_CHECKS, _NUM_VALIDATION, _NUM_TEST = 30, 128, 1024


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Loop:
    """The rows' scales are data, and need no loop of their own.

    Attributes:
        accumulated: so many batches make one update.
        style: how the net and its optimiser are kept. A `TrainState` holds the MLP, in Linen.
        sharding: what spreads a batch over all the devices. `shard_map` needs a `TrainState`.
        passes_squared_error: whether the penalty gets that in place of a likelihood, and is rescaled.
    """

    model: str = "MLP"
    loss: Literal["mean", "sum", "likelihood", "cross-entropy"] = "mean"
    rows: int = 128
    batch: int = 128
    accumulated: int = 1
    steps: int = 1500
    style: Literal["NNX", "TrainState"] = "NNX"
    sharding: Literal["jit", "shard_map"] | None = None
    passes_squared_error: bool = False

    @property
    def is_on_digits(self) -> bool:
        return self.model.startswith("CNN")

    @property
    def num_outputs(self) -> int:
        return 10 if self.is_on_digits else 2 if self.loss in ("likelihood", "cross-entropy") else 1


def draw(loop: Loop, problem: str, seed: int) -> list[Rows]:
    """Standardised rows for training, validation and testing. Only the test targets are free of noise."""
    rng, seen = np.random.default_rng(seed), loop.rows + _NUM_VALIDATION
    if loop.is_on_digits:
        x, y = datasets.load_digits(return_X_y=True)
        order = rng.permutation(len(x))
        x, y = (x[order] - x.mean()) / x.std() + 0.5 * rng.normal(size=x.shape), y[order]
    else:
        x = rng.random((seen + _NUM_TEST, 10))
        if problem == "Friedman":
            y = (
                10 * np.sin(np.pi * x[:, 0] * x[:, 1])
                + 20 * (x[:, 2] - 0.5) ** 2
                + 10 * x[:, 3]
                + 5 * x[:, 4]
            )
        else:
            first, second = rng.normal(size=(2, 10)) @ (x - 0.5).T
            y = np.sin(first) + np.tanh(second)
        x, y = (x - 0.5) * 12**0.5, (y - y.mean()) / y.std()
        y[:seen] += 0.05 * rng.normal(size=seen)
        y = (y > 0).astype(int) if loop.loss == "cross-entropy" else y.astype(np.float32)
    parts = (np.split(each, [loop.rows, seen]) for each in (x.astype(np.float32), y))
    return [Rows(*pair) for pair in zip(*parts, strict=True)]


def _training_loss(loop: Loop, outputs: jax.Array, y: jax.Array) -> jax.Array:
    if loop.loss == "cross-entropy":
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()
    squares = (outputs[:, 0] - y) ** 2
    if loop.loss == "likelihood":  # Gaussian, with the log of the deviation as a second output
        return jnp.mean(squares / 2 * jnp.exp(-2 * outputs[:, 1]) + outputs[:, 1])
    return squares.sum() if loop.loss == "sum" else squares.mean()


def _error(loop: Loop, outputs: jax.Array, y: jax.Array) -> jax.Array:
    if loop.loss == "cross-entropy":
        return jnp.mean(outputs.argmax(axis=1) != y)
    return jnp.mean((outputs[:, 0] - y) ** 2) / y.var()


class _Learner(NamedTuple):
    """A state that a scan can carry, and pure functions of it."""

    start: PyTree
    update: Callable[[PyTree, Rows, jax.Array], PyTree]
    predict: Callable[[PyTree, jax.Array], jax.Array]


_Objective = Callable[[Function, PyTree, Rows, jax.Array], jax.Array]  # of a model and its parameters


def _in_nnx(
    loop: Loop, objective: _Objective, optimiser: optax.GradientTransformation, x: jax.Array, key: jax.Array
) -> _Learner:
    model = MODELS[loop.model](x.shape[1], loop.num_outputs, nnx.Rngs(key))
    graph, start = nnx.split((model, nnx.Optimizer(model, optimiser, wrt=nnx.Param)))

    def update(state: nnx.State, batch: Rows, key: jax.Array) -> nnx.State:
        model, optimizer = nnx.merge(graph, state)
        gradient = nnx.grad(lambda model: objective(model, nnx.state(model, nnx.Param), batch, key))
        optimizer.update(model, gradient(model))
        return nnx.state((model, optimizer))

    def predict(state: nnx.State, x: jax.Array) -> jax.Array:
        model, _ = nnx.merge(graph, state)
        model.eval()
        return model(x)

    return _Learner(start, update, predict)


def _in_train_state(
    loop: Loop, objective: _Objective, optimiser: optax.GradientTransformation, x: jax.Array, key: jax.Array
) -> _Learner:
    module = linen_mlp(loop.num_outputs)
    start = TrainState.create(apply_fn=module.apply, params=module.init(key, x), tx=optimiser)

    def loss(params: PyTree, batch: Rows, key: jax.Array) -> jax.Array:
        return objective(functools.partial(module.apply, params), params, batch, key)

    def loss_of_shards(params: PyTree, shard: Rows, key: jax.Array) -> jax.Array:
        return lax.pmean(loss(params, shard, jax.random.fold_in(key, lax.axis_index("rows"))), "rows")

    specs = PartitionSpec(), PartitionSpec("rows"), PartitionSpec()
    sharded = jax.shard_map(loss_of_shards, mesh=_mesh(), in_specs=specs, out_specs=PartitionSpec())
    gradient = jax.grad(sharded if loop.sharding == "shard_map" else loss)
    return _Learner(
        start,
        lambda state, batch, key: state.apply_gradients(grads=gradient(state.params, batch, key)),
        lambda state, x: state.apply_fn(state.params, x),
    )


def _mesh() -> jax.sharding.Mesh:
    return jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Auto,))


@functools.partial(jax.jit, static_argnums=(0, 1))
def errors(loop: Loop, has_penalty: bool, data: list[Rows], decay: float, key: jax.Array) -> jax.Array:
    """The validation and the test error of the checkpoint that is best on validation."""

    def objective(model: Function, params: PyTree, batch: Rows, key: jax.Array) -> jax.Array:
        outputs = model(batch.x)
        loss = _training_loss(loop, outputs, batch.y)
        if has_penalty and loop.passes_squared_error:
            error = lax.stop_gradient(jnp.mean((outputs[:, 0] - batch.y) ** 2))
            return loss + hkjax.data_penalty(model, batch.x, key, error, n=loop.rows) / (2 * error)
        if has_penalty:
            return loss + hkjax.data_penalty(model, batch.x, key, loss, n=loop.rows)
        return loss + decay * sum(jnp.sum(each**2) for each in jax.tree.leaves(params) if each.size > 64)

    train, start_key, step_key = data[0], *jax.random.split(key)
    adam = optax.adam(optax.cosine_decay_schedule(0.01, loop.steps // loop.accumulated))
    optimiser = optax.MultiSteps(adam, loop.accumulated) if loop.accumulated > 1 else adam
    make = _in_nnx if loop.style == "NNX" else _in_train_state
    learner = make(loop, objective, optimiser, train.x, start_key)

    def step(state: PyTree, key: jax.Array) -> tuple[PyTree, None]:
        batch = train
        if loop.batch < loop.rows:
            chosen = jax.random.randint(jax.random.fold_in(key, 1), (loop.batch,), 0, loop.rows)
            batch = Rows(train.x[chosen], train.y[chosen])
        if loop.sharding == "jit":
            batch = lax.with_sharding_constraint(batch, NamedSharding(_mesh(), PartitionSpec("rows")))
        return learner.update(state, batch, key), None

    def stretch(state: PyTree, keys: jax.Array) -> tuple[PyTree, jax.Array]:
        state, _ = lax.scan(step, state, keys)
        return state, jnp.stack([_error(loop, learner.predict(state, rows.x), rows.y) for rows in data[1:]])

    keys = jax.random.split(step_key, (_NUM_CHECKS, loop.steps // _NUM_CHECKS))
    _, history = lax.scan(stretch, learner.start, keys)
    return history[jnp.nanargmin(history[:, 0])]
