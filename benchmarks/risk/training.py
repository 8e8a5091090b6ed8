"""A net of two SiLU layers on the bins' ranks, trained with any extra term."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from benchmarks.risk.tables import Data
from hkjax import Bins, bounds
from hkjax._benchmark.nets import Layers, Stepper, draw_layers, forward

BATCH = 512
_LEARNING_RATE, _BASE_WIDTH = 0.01, 32

Term: TypeAlias = Callable[[Layers, jax.Array], jax.Array]  # of the weights and a key


def initialise(data: Data, width: int, seed: int) -> Layers:
    return jax.device_put(draw_layers(seed, (len(data.bins.shape), width, width, 1)))


def net(layers: Layers, ranks: jax.Array) -> jax.Array:
    return jnp.asarray(forward(layers, ranks, jax.nn.silu))[..., 0]


def on_rows(layers: Layers, bins: Bins) -> Partial:
    return Partial(lambda layers, x: net(layers, bins.ranks(x)), layers)


def variation_term(data: Data, strength: float, **options: int) -> Term:
    def term(layers: Layers, key: jax.Array) -> jax.Array:
        f, n = on_rows(layers, data.bins), len(data.y)
        return strength * bounds.variation_complexity(
            f, data.bins, n, key, truncation_weight=1 / strength, **options
        )

    return term


def lasso_term(strength: float) -> Term:
    return lambda layers, _: strength * sum(jnp.abs(each).sum() for each in jax.tree.leaves(layers))


def fit(data: Data, layers: Layers, steps: int, term: Term | None = None, seed: int = 0) -> Layers:
    """Adam on half the hinge, or on the absolute error."""
    ranks, labels = jnp.asarray(data.bins.ranks(data.x)), jnp.asarray(data.y)
    rate = _LEARNING_RATE * (_BASE_WIDTH / len(layers[-1][0])) ** 0.5
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def loss(layers: Layers, key: jax.Array) -> jax.Array:
        for_rows, for_term = jax.random.split(key)
        rows = jax.random.randint(for_rows, (BATCH,), 0, len(labels))
        outputs, y = net(layers, ranks[rows]), labels[rows]
        losses = optax.hinge_loss(outputs, 2 * y - 1) / 2 if data.is_classification else jnp.abs(outputs - y)
        return losses.mean() + (term(layers, for_term) if term else 0)

    return Stepper(loss, optimizer).fit(layers, jax.random.split(jax.random.key(seed), steps))
