"""One NNX loop under `lax.scan`, with the choices in which people's loops differ."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import lax
from sklearn import datasets

import hkjax
from benchmarks.loops.models import MODELS

_NUM_CHECKS, _NUM_VALIDATION, _NUM_TEST = 30, 128, 1024


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Loop:
    """`accumulated` batches make one update. The rows' scales are data, and need no loop of their own."""

    model: str = "MLP"
    loss: Literal["mean", "sum", "likelihood", "cross-entropy"] = "mean"
    rows: int = 128
    batch: int = 128
    accumulated: int = 1
    steps: int = 1500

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


@functools.partial(jax.jit, static_argnums=(0, 1))
def errors(loop: Loop, has_penalty: bool, data: list[Rows], decay: float, key: jax.Array) -> jax.Array:
    """The validation and the test error of the checkpoint that is best on validation."""
    train, start_key, step_key = data[0], *jax.random.split(key)
    model = MODELS[loop.model](train.x.shape[1], loop.num_outputs, nnx.Rngs(start_key))
    adam = optax.adam(optax.cosine_decay_schedule(0.01, loop.steps // loop.accumulated))
    optimiser = optax.MultiSteps(adam, loop.accumulated) if loop.accumulated > 1 else adam
    graph, start = nnx.split((model, nnx.Optimizer(model, optimiser, wrt=nnx.Param)))

    def objective(model: nnx.Module, x: jax.Array, y: jax.Array, key: jax.Array) -> jax.Array:
        loss = _training_loss(loop, model(x), y)
        if has_penalty:
            return loss + hkjax.data_penalty(model, x, key, loss, n=loop.rows)
        kernels = (each for each in jax.tree.leaves(nnx.state(model, nnx.Param)) if each.size > 64)
        return loss + decay * sum(jnp.sum(each**2) for each in kernels)

    def step(state: nnx.State, key: jax.Array) -> tuple[nnx.State, None]:
        model, optimizer = nnx.merge(graph, state)
        batch = train
        if loop.batch < loop.rows:
            chosen = jax.random.randint(jax.random.fold_in(key, 1), (loop.batch,), 0, loop.rows)
            batch = Rows(train.x[chosen], train.y[chosen])
        optimizer.update(model, nnx.grad(objective)(model, *batch, key))
        return nnx.state((model, optimizer)), None

    def stretch(state: nnx.State, keys: jax.Array) -> tuple[nnx.State, jax.Array]:
        state, _ = lax.scan(step, state, keys)
        model, _ = nnx.merge(graph, state)
        model.eval()
        return state, jnp.stack([_error(loop, model(rows.x), rows.y) for rows in data[1:]])

    _, history = lax.scan(
        stretch, start, jax.random.split(step_key, (_NUM_CHECKS, loop.steps // _NUM_CHECKS))
    )
    return history[jnp.nanargmin(history[:, 0])]
