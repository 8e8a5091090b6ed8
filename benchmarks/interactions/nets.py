"""MLPs, and their training with an L1 penalty whose strength is chosen on validation loss."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from benchmarks.interactions.suite import NUM_INPUTS, Problem
from hkjax._benchmark.nets import Layers, Stepper, draw_layers, net

_WIDTHS = (NUM_INPUTS, 140, 100, 60, 20, 1)
_NUM_ROWS, _BATCH_SIZE, _LEARNING_RATE = 10_000, 100, 5e-3


class Data(NamedTuple):
    """Standardised by the training rows."""

    x: np.ndarray
    y: np.ndarray
    validation_x: np.ndarray
    validation_y: np.ndarray


class Fit(NamedTuple):
    network: Layers
    strength: float
    validation_loss: float


def _apply(activation: str, network: Layers, x: jax.Array) -> jax.Array:
    return net(network, getattr(jax.nn, activation))(x)


_FORWARD = {activation: functools.partial(_apply, activation) for activation in ("silu", "relu")}


def as_function(network: Layers, activation: str) -> Partial:
    """The net as a pytree that can be called, so that nets of one shape share compiled programs."""
    return Partial(_FORWARD[activation], network)


def make_data(problem: Problem, rng: np.random.Generator) -> Data:
    x = problem.draw(rng, 2 * _NUM_ROWS)
    y = np.asarray(jax.vmap(problem.function)(x))
    x, y = ((each - each[:_NUM_ROWS].mean(axis=0)) / each[:_NUM_ROWS].std(axis=0) for each in (x, y))
    return Data(x[:_NUM_ROWS], y[:_NUM_ROWS], x[_NUM_ROWS:], y[_NUM_ROWS:])


def fit(
    data: Data, activation: str, strengths: Sequence[float], epochs: int, rng: np.random.Generator
) -> Fit:
    """The net with the least validation loss. All the strengths share a start and an order of batches."""
    start = draw_layers(rng, _WIDTHS)
    batches = np.concatenate([rng.permutation(_NUM_ROWS) for _ in range(epochs)]).reshape(-1, _BATCH_SIZE)
    fits = []
    for strength in strengths:
        network, loss = _train(activation, start, data, batches, strength)
        fits.append(Fit(network, strength, float(loss)))
    return min(fits, key=lambda each: np.nan_to_num(each.validation_loss, nan=np.inf))


@functools.partial(jax.jit, static_argnums=0)
def _train(
    activation: str, start: Layers, data: Data, batches: jax.Array, strength: float
) -> tuple[Layers, jax.Array]:
    # The rate falls to zero so that unused weights settle there, which NID relies on.
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, len(batches)))

    def error(network: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.mean((_apply(activation, network, x) - y) ** 2)

    def objective(network: Layers, rows: jax.Array) -> jax.Array:
        penalty = sum(abs(kernel).sum() for kernel, _ in network)
        return error(network, data.x[rows], data.y[rows]) + strength * penalty

    network = Stepper(objective, optimiser).fit(start, batches)
    return network, error(network, data.validation_x, data.validation_y)
