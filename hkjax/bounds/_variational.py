"""Training a Gaussian over a model's parameters: first as a prior, then against the PAC-Bayes bound."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from hkjax._losses.bounded import BoundedLoss
from hkjax._types import Array, ArrayLike, PyTree
from hkjax.bounds._pac_bayes import gaussian_kl

_BATCH = 256
_SIZE_OF_ZEROS = 0.3
# The prior starts this narrow, and is held this lightly: its own divergence is no part of the bound.
_FIRST_SPREAD, _PRIOR_KL_WEIGHT = 0.1, 0.003

Outputs: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]  # from parameters and rows to (row, output)


class Schedule(NamedTuple):
    steps: int
    learning_rate: float


class Gaussian(NamedTuple):
    """Over the parameters, laid end to end."""

    mean: jax.Array
    std: jax.Array


class Rows(NamedTuple):
    x: jax.Array
    y: jax.Array

    def take(self, indices: jax.Array) -> "Rows":
        return Rows(self.x[indices], self.y[indices])


def around(parameters: PyTree) -> Gaussian:
    """Centred on the parameters, and as wide as each of their arrays is large."""
    sizes, _ = ravel_pytree(jax.tree.map(_size, parameters))
    return Gaussian(ravel_pytree(parameters)[0].astype(sizes.dtype), sizes)


def learn_prior(
    outputs: Outputs, loss: BoundedLoss, start: Gaussian, rows: Rows, schedule: Schedule, key: jax.Array
) -> Gaussian:
    def objective(flat: jax.Array, batch: Rows, kl: jax.Array) -> Array:
        return loss.convex(outputs(flat, batch.x), batch.y).mean() + _PRIOR_KL_WEIGHT * kl / len(rows.x)

    return _minimise(objective, start, _FIRST_SPREAD, rows, schedule, key) if len(rows.x) else start


def learn_posterior(
    outputs: Outputs,
    loss: BoundedLoss,
    prior: Gaussian,
    rows: Rows,
    delta: float,
    schedule: Schedule,
    key: jax.Array,
) -> Gaussian:
    def objective(flat: jax.Array, batch: Rows, kl: jax.Array) -> Array:
        # The kl bound relaxed to a closed form, which is near it while the risk is small.
        cost = (kl + math.log(4 * math.sqrt(len(rows.x)) / delta)) / (2 * len(rows.x))
        risk = loss.smooth(outputs(flat, batch.x), batch.y).mean()
        return ((risk + cost) ** 0.5 + cost**0.5) ** 2

    return _minimise(objective, prior, 1.0, rows, schedule, key)


def _size(parameter: ArrayLike) -> jax.Array:
    """The array's root mean square, at each of its entries."""
    widened = jnp.asarray(parameter, jnp.promote_types(jnp.result_type(parameter), np.float32))
    size = jnp.sqrt(jnp.mean(widened**2))
    return jnp.full_like(widened, jnp.where(size > 0, size, _SIZE_OF_ZEROS))


def _minimise(
    objective: Callable[[jax.Array, Rows, jax.Array], Array],
    prior: Gaussian,
    first_spread: float,
    rows: Rows,
    schedule: Schedule,
    key: jax.Array,
) -> Gaussian:
    """The Gaussian that minimises the mean of `objective(draw, batch, divergence from the prior)`."""
    optimizer = optax.adam(optax.cosine_decay_schedule(schedule.learning_rate, schedule.steps))

    def gaussian(state: jax.Array) -> Gaussian:
        # In the prior's units, so that one learning rate suits every layer.
        shift, log_spread = state
        return Gaussian(prior.mean + prior.std * shift, prior.std * jnp.exp(log_spread))

    def sampled(state: jax.Array, key: jax.Array) -> Array:
        (mean, std), (for_noise, for_rows) = gaussian(state), jax.random.split(key)
        draw = mean + std * jax.random.normal(for_noise, mean.shape, mean.dtype)
        batch = rows.take(jax.random.randint(for_rows, (_BATCH,), 0, len(rows.x)))
        return objective(draw, batch, gaussian_kl(mean, prior.mean, std, prior.std))

    def step(carry: tuple[jax.Array, PyTree], key: jax.Array) -> tuple[tuple[jax.Array, PyTree], None]:
        state, moments = carry
        updates, moments = optimizer.update(jax.grad(sampled)(state, key), moments)
        return (state + updates, moments), None

    first = jnp.stack([jnp.zeros_like(prior.mean), jnp.full_like(prior.mean, math.log(first_spread))])
    (last, _), _ = jax.lax.scan(step, (first, optimizer.init(first)), jax.random.split(key, schedule.steps))
    if not jnp.isfinite(last).all():
        raise ValueError("Training model gave NaN. Rescale x and y by constants, or lower learning_rate.")
    return gaussian(last)
