"""The ways to compute all the terms of a net's variation on the unit cube, anchored at its upper corner."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet
from scipy.stats import qmc

Weights = list[tuple[jax.Array, jax.Array]]
Function = Callable[[jax.Array], jax.Array]


def draw_weights(d: int, width: int, seed: int = 0) -> Weights:
    """A net with three hidden layers, at LeCun's initialisation with small biases."""
    rng, sizes = np.random.default_rng(seed), [d, width, width, width, 1]
    layers = [
        (rng.normal(size=(a, b)) / a**0.5, 0.1 * rng.normal(size=b)) for a, b in itertools.pairwise(sizes)
    ]
    return jax.device_put(jax.tree.map(lambda x: x.astype(np.float32), layers))


def net(weights: Weights) -> Function:
    def f(x: jax.Array) -> jax.Array:
        for kernel, bias in weights[:-1]:
            x = jnp.tanh(x @ kernel + bias)
        return (x @ weights[-1][0] + weights[-1][1])[0]

    return f


def subsets_of(d: int, order: int) -> list[tuple[int, ...]]:
    return list(itertools.combinations(range(d), order))


def face_points(d: int, samples: int, seed: int) -> list[jax.Array]:
    """For each order, points shaped (subset, sample, d), with a scramble of its own for each subset."""
    rng, by_order = np.random.default_rng(seed), []
    for order in range(1, d + 1):
        points = np.ones((math.comb(d, order), samples, d), np.float32)
        for face, subset in zip(points, subsets_of(d, order), strict=True):
            face[:, subset] = qmc.Sobol(order, rng=rng).random(samples)
        by_order.append(points)
    return jax.device_put(by_order)


def per_subset_jacfwd(weights: Weights, points: list[jax.Array]) -> jax.Array:
    """The baseline: one nested `jacfwd` for each subset, each level along a single coordinate."""

    def along(f: Function, j: int) -> Function:
        return lambda x: jax.jacfwd(lambda t: f(x.at[j].set(t)))(x[j])

    terms = []
    for order, faces in enumerate(points, start=1):
        for subset, face in zip(subsets_of(len(points), order), faces, strict=True):
            partial = net(weights)
            for j in subset:
                partial = along(partial, j)
            terms.append(jnp.abs(jax.vmap(partial)(face)).mean())
    return jnp.stack(terms).sum()


def _by_order(partial: Callable[[jax.Array, jax.Array], jax.Array], points: list[jax.Array]) -> jax.Array:
    """One program for each order, with the subsets as one-hot directions."""
    terms, on_face = [], jax.vmap(partial, (0, None))
    for order, faces in enumerate(points, start=1):
        directions = np.eye(len(points), dtype=np.float32)[np.array(subsets_of(len(points), order))]
        if jax.default_backend() == "cpu":  # one face at a time stays in cache
            values = jax.lax.map(lambda pair: on_face(*pair), (faces, directions))
        else:
            values = jax.vmap(on_face)(faces, directions)
        terms.append(jnp.abs(values).mean(axis=1).sum())
    return jnp.stack(terms).sum()


def batched_jvp(weights: Weights, points: list[jax.Array]) -> jax.Array:
    def partial(x: jax.Array, directions: jax.Array) -> jax.Array:
        if len(directions) == 0:
            return net(weights)(x)
        return jax.jvp(lambda y: partial(y, directions[1:]), (x,), (directions[0],))[1]

    return _by_order(partial, points)


def polarised_jet(weights: Weights, points: list[jax.Array]) -> jax.Array:
    """Taylor series along signed sums of the directions, which cancel to the mixed partial."""

    def partial(x: jax.Array, directions: jax.Array) -> jax.Array:
        order = len(directions)
        signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=order - 1)], np.float32)

        def top(v: jax.Array) -> Any:
            return jet.jet(net(weights), (x,), ([v, *[jnp.zeros_like(v)] * (order - 1)],))[1][-1]

        return (signs.prod(axis=1) * jax.vmap(top)(signs @ directions)).mean() / math.factorial(order)

    return _by_order(partial, points)


def matrix_products(weights: Weights, rows: jax.Array, count: int) -> jax.Array:
    """The floor: the two hidden layers' products on `count` batches of rows, with nothing between."""
    return jax.lax.fori_loop(0, count, lambda _, x: x @ weights[1][0] @ weights[2][0], rows)[0, 0]
