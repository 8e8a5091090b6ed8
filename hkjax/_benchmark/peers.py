"""What a user would write by hand in place of hkjax, each as fast as it could be made."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.stats import qmc

from hkjax._devices import platform_of
from hkjax._types import Array, Function

_POINTS_IN_CACHE = 16


def box_points(dim: int, samples: int, seed: int) -> jax.Array:
    """One scrambled Sobol set, which all the subsets share."""
    return jnp.asarray(qmc.Sobol(dim, rng=seed).random(samples), np.float32)


def hessians(batch: int, f: Function, points: jax.Array) -> jax.Array:
    """The variation of all pairs, from `vmap(jax.hessian)` on so many points at a time."""

    def add(total: jax.Array, some: jax.Array) -> tuple[jax.Array, None]:
        sizes = jnp.abs(jax.vmap(jax.hessian(f))(some))
        # On a CPU, a few rows are added faster one by one.
        return sum(jnp.unstack(sizes), total) if batch <= _POINTS_IN_CACHE else total + sizes.sum(
            axis=0
        ), None

    count, dim = points.shape
    total, _ = lax.scan(add, jnp.zeros((dim, dim)), points.reshape(-1, min(batch, count), dim))
    return jnp.triu(total, 1).sum() / count


def forward_over_reverse(f: Function, points: jax.Array) -> jax.Array:
    """The variation of orders 1 to 3, with `jvp(jvp(grad))` along each pair for the triples."""
    dim, gradient = points.shape[1], jax.grad(f)
    first, second = np.triu_indices(dim, 1)
    axes = np.eye(dim, dtype=np.float32)

    def at_point(x: jax.Array) -> jax.Array:
        def along(u: Array, v: Array) -> jax.Array:
            return jax.jvp(lambda y: jax.jvp(gradient, (y,), (u,))[1], (x,), (v,))[1]

        triples = jnp.where(
            second[:, None] < np.arange(dim)[None], jax.vmap(along)(axes[first], axes[second]), 0
        )
        pairs = jax.jacfwd(gradient)(x)[first, second]
        return jnp.abs(gradient(x)).sum() + jnp.abs(pairs).sum() + jnp.abs(triples).sum()

    batch = _POINTS_IN_CACHE if platform_of() == "cpu" else len(points)
    return lax.map(at_point, points, batch_size=batch).mean()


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


def jvp_per_order(is_looped: bool, f: Function, points: list[jax.Array]) -> jax.Array:
    """One nested `jvp` for each order, over its subsets in turn or all at once."""

    def partial(x: jax.Array, directions: Array) -> jax.Array:
        if len(directions) == 0:
            return f(x)
        return jax.jvp(lambda y: partial(y, directions[1:]), (x,), (directions[0],))[1]

    def on_face(pair: tuple[jax.Array, Array]) -> jax.Array:
        return jnp.abs(jax.vmap(partial, (0, None))(*pair)).mean()

    terms = []
    for order, faces in enumerate(points, start=1):
        directions = np.eye(len(points), dtype=np.float32)[np.array(subsets_of(len(points), order))]
        terms.append(
            lax.map(on_face, (faces, directions)) if is_looped else jax.vmap(on_face)((faces, directions))
        )
    return jnp.concatenate(terms).sum()


def matrix_products(kernel: jax.Array, rows: jax.Array, count: int) -> jax.Array:
    """The floor: two hidden layers' products on `count` batches of rows, with nothing between."""
    return lax.fori_loop(0, count, lambda _, x: x @ kernel @ kernel, rows)[0, 0]


def sweep_in_the_plane(points: np.ndarray) -> float:
    """D* in the unit square in O(n²), by a sweep in x that keeps the heights so far sorted."""
    count = len(points)
    shares = np.arange(count + 1) / count
    heights = np.ones(count + 1)  # those seen so far, then the top face
    buffer = np.empty(count + 1)
    worst = 0.0
    for seen, (x, y) in enumerate(points[points[:, 0].argsort()].tolist()):
        # Only the boxes that reach above the new point can be the worst at this x.
        place = int(heights[:seen].searchsorted(y, "right"))
        above = heights[place : seen + 1]
        gaps = np.multiply(above, x, out=buffer[: len(above)])
        gaps -= shares[place : seen + 1]
        worst = max(worst, gaps[gaps.argmax()], (place + 1) / count - x * y)
        if place < seen:
            # Closing a box adds the new point and the one on its top face.
            worst = max(worst, 2 / count - gaps[gaps[:-1].argmin()])
            heights[place + 1 : seen + 1] = above[:-1]
        heights[place] = y
    return float(max(worst, (heights - shares).max()))


def sweep_in_the_cube(points: np.ndarray) -> float:
    """D* in the unit cube in O(n³), for points without ties, by a sweep in x over a table of counts."""
    count, points = len(points), points[points[:, 0].argsort()]
    ranks = points[:, 1:].argsort(axis=0).argsort(axis=0)
    areas = np.outer(*(np.append(np.sort(column), 1) for column in points[:, 1:].T))
    shares = np.zeros((count + 2, count + 2))  # of the points with ranks below each row and column
    worst = 0.0
    for x, (row, column) in zip(points[:, 0], ranks, strict=True):
        volumes = x * areas
        worst = max(worst, (volumes - shares[:-1, :-1]).max())
        shares[row + 1 :, column + 1 :] += 1 / count
        worst = max(worst, (shares[1:, 1:] - volumes).max())
    return float(max(worst, (areas - shares[:-1, :-1]).max()))
