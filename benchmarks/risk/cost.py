"""The time of a training step with `variation_complexity`, over that of a plain step."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx

import hkjax
from benchmarks.risk.tables import Data
from benchmarks.risk.training import BATCH
from hkjax._benchmark.nets import Stepper
from hkjax._benchmark.timing import timed

_STEPS, _REPEATS = 200, 7


def ratio(data: Data, width: int, library: str) -> float:
    """Steps run inside one scan, so that Python's overhead does not flatter the ratio."""
    ranks, y = jnp.asarray(data.bins.ranks(data.x[:BATCH])), jnp.asarray(data.y[:BATCH])
    parameters, as_model = (_nnx if library == "NNX" else _linen)(ranks.shape[1], width)
    optimizer = optax.adam(1e-3)

    def loss(parameters: object, key: jax.Array, has_term: bool) -> jax.Array:
        model = as_model(parameters)
        error = jnp.abs(model(ranks)[:, 0] - y).mean()
        if not has_term:
            return error
        f = hkjax.from_flax(model)
        return error + hkjax.bounds.variation_complexity(
            lambda x: f(data.bins.ranks(x)), data.bins, len(data.y), key
        )

    @functools.partial(jax.jit, static_argnums=1)
    def train(parameters: object, has_term: bool) -> object:
        descent = Stepper(functools.partial(loss, has_term=has_term), optimizer)
        return descent.fit(parameters, jax.random.split(jax.random.key(0), _STEPS))

    def seconds(has_term: bool) -> float:
        return timed(train, parameters, has_term)[0]

    # The two alternate, so that a busy spell on the machine slows both. The first pair compiles.
    return float(np.median([seconds(True) / seconds(False) for _ in range(1 + _REPEATS)][1:]))


def _nnx(dim: int, width: int) -> tuple[object, Callable]:
    dense = functools.partial(nnx.Linear, rngs=nnx.Rngs(0))
    model = nnx.Sequential(dense(dim, width), nnx.silu, dense(width, width), nnx.silu, dense(width, 1))
    graph, parameters = nnx.split(model)
    return parameters, functools.partial(nnx.merge, graph)


def _linen(dim: int, width: int) -> tuple[object, Callable]:
    module = linen.Sequential(
        [linen.Dense(width), linen.silu, linen.Dense(width), linen.silu, linen.Dense(1)]
    )
    return module.init(jax.random.key(0), jnp.zeros(dim)), module.bind
