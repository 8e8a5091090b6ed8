"""Ways to score every pair of inputs. Each gives a vector in the order of `itertools.combinations`."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import hkjax
from hkjax._benchmark.nets import Layers


def hkjax_pairs(f: Partial, rows: np.ndarray, **options: Any) -> np.ndarray:
    result = hkjax.interactions(f, rows, progress=False, **options)
    values = result.by_subset
    return np.array([values[pair] for pair in itertools.combinations(result.names, 2)])


@jax.jit
def mean_absolute_hessian(f: Partial, rows: jax.Array) -> jax.Array:
    """Each entry is multiplied by its two columns' standard deviations, as hkjax's is."""
    deviations = rows.std(axis=0)
    matrix = abs(jax.vmap(jax.hessian(f))(rows)).mean(axis=0) * jnp.outer(deviations, deviations)
    return matrix[np.triu_indices(len(matrix), 1)]


def nid(network: Layers) -> np.ndarray:
    """Tsang et al.'s rule: over the first layer's units, the smaller of two weights times the influence."""
    incoming, *later = (np.abs(np.asarray(kernel, np.float64)) for kernel, _ in network)
    influence = np.ones(later[-1].shape[1])
    for kernel in reversed(later):
        influence = kernel @ influence
    first, second = np.triu_indices(len(incoming), 1)
    return np.minimum(incoming[first], incoming[second]) @ influence


@jax.jit
def friedman_h(f: Partial, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Friedman and Popescu's H, and its unnormalised form, the root mean square of its numerator.

    Each partial dependence is taken at every row and averaged over every row, so the cost is quadratic.
    """
    dim = rows.shape[1]
    first, second = np.triu_indices(dim, 1)
    single = np.eye(dim, dtype=bool)

    def dependence(is_kept: jax.Array) -> jax.Array:
        # A few points at a time keep a net's activations in the cache.
        at_rows = jax.lax.map(
            lambda point: jax.vmap(f)(jnp.where(is_kept, point, rows)).mean(), rows, batch_size=8
        )
        return at_rows - at_rows.mean()

    dependences = jax.lax.map(dependence, np.concatenate([single, single[first] | single[second]]))
    alone, joint = dependences[:dim], dependences[dim:]
    excess = jnp.sqrt(((joint - alone[first] - alone[second]) ** 2).mean(axis=1))
    whole = jnp.sqrt((joint**2).mean(axis=1))
    # For two unused inputs the ratio would be one rounding error over another.
    rounding = 16 * jnp.finfo(rows.dtype).eps * abs(jax.vmap(f)(rows)).mean()
    return jnp.where(whole > rounding, excess / whole, 0), excess
