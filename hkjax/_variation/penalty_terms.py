"""The penalty's three estimators: shared points, one partial at a time, and corner differences."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _sequences
from hkjax._derivatives.partials import MAX_NESTED_ORDER, leading, partials
from hkjax._promotion import standard_promotion
from hkjax._types import Array
from hkjax._variation import devices, subsets
from hkjax._variation.integrand import Problem, magnitude

_CELL = 0.5  # as a fraction of the box; small cells see mostly rounding and single kinks
# A shared point gives many subsets of each order, but they are correlated, so few are counted.
_PAIRS_PER_SHARED_POINT = 2


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that select a compiled program."""

    orders: tuple[int, ...]
    num_samples: int
    reduction: str
    method: str
    radius: float
    saturation: float | None

    def size(self, partials: jax.Array) -> jax.Array:
        """What each partial, in unit-cube coordinates, adds to the penalty."""
        if self.saturation is None:
            return magnitude(partials)
        return self.saturation * jnp.log1p(magnitude(partials) / self.saturation)


@functools.partial(jax.jit, static_argnums=2)
def estimate(problem: Problem, batch: jax.Array | None, settings: Settings) -> jax.Array:
    """The penalty, sampled over the box or near the rows of `batch`."""
    orders, count = settings.orders, settings.num_samples
    sizes = [math.comb(problem.faces.dim, order) for order in orders]
    shares = dict(
        zip(orders, [n / (sum(sizes) if settings.reduction == "mean" else 1) for n in sizes], strict=True)
    )
    if settings.method == "autodiff" and problem.faces.anchor is None and orders[-1] <= MAX_NESTED_ORDER:
        parts = [(_by_shared_points, shares)]
        count = -(-count // min(_PAIRS_PER_SHARED_POINT, problem.faces.dim - orders[-1] + 1))
    else:
        sample = _by_differences if settings.method == "grid" else _by_partials
        parts = [(sample, {order: share}) for order, share in shares.items()]
    total = jnp.zeros((), problem.program.graph.output.dtype)
    for sample, part in parts:
        most = problem.points_per_chunk(max(part), jax.default_backend())
        on_chunk = functools.partial(sample, _Draws(problem, batch, settings, count), part)
        total += devices.map_in_chunks(on_chunk, count, devices.chunk_size(count, most, None)).mean(
            dtype=total.dtype
        )
    return total


@dataclasses.dataclass(frozen=True)
class _Draws:
    """Points and subsets, stratified together along one Sobol sequence."""

    problem: Problem
    batch: jax.Array | None
    settings: Settings
    count: int

    def __call__(self, index: jax.Array, order: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Coordinates (sample, order), unit-cube points (sample, dim), and one spare fraction each."""
        faces = self.problem.faces
        seed = _sequences.seeds(self.problem.key, order)
        fractions = _sequences.words("sobol", seed, index, order + faces.dim + 2, self.count)
        unit = _sequences.to_unit(fractions[:, order:-2], faces.dtype)
        if self.batch is not None:
            rows = self.batch[subsets.draw(fractions[:, -2:-1], len(self.batch))[:, 0]].astype(faces.dtype)
            width = faces.upper - faces.lower
            centre = (rows - faces.lower[None]) / jnp.where(width > 0, width, 1)[None]
            unit = jnp.clip(centre + self.settings.radius * (2 * unit - 1), 0, 1)
        return subsets.draw(fractions[:, :order], faces.dim), unit, fractions[:, -1:]


@standard_promotion()
def _by_shared_points(draws: _Draws, shares: dict[int, float], index: jax.Array) -> jax.Array:
    """All orders at one point, with the last derivative in reverse mode: about d terms for each order."""
    problem, faces, graph = draws.problem, draws.problem.faces, draws.problem.program.graph
    chosen, unit, spare = draws(index, max(shares))
    chosen = chosen[:, :-1]
    # Reverse mode serves one output at a time, so each point takes one at random.
    num_outputs = math.prod(graph.output.shape)
    outputs = jax.nn.one_hot(subsets.draw(spare, num_outputs)[:, 0], num_outputs, dtype=graph.output.dtype)
    points, directions = (
        problem.as_inputs(faces.place_inside(unit)),
        problem.as_inputs(faces.directions(chosen)),
    )
    masks = leading(tuple(order - 1 for order in shares))
    gradients = partials(problem.program, points, directions, masks, outputs.reshape(-1, *graph.output.shape))
    gradients = gradients.reshape(len(shares), len(index), faces.dim)
    coordinates = np.arange(faces.dim, dtype=np.int32)
    width = (faces.upper - faces.lower)[None]
    total: jax.Array | int = 0
    for (order, share), gradient in zip(shares.items(), gradients, strict=True):
        prefix = chosen[:, : order - 1]
        is_new = (prefix[..., None] != coordinates[None, None]).all(axis=1)
        terms = draws.settings.size(gradient * width)
        terms *= 1 if problem.input_weights is None else problem.input_weights[None]
        terms = jnp.where(is_new, terms, 0).sum(axis=1)
        terms = dataclasses.replace(problem, order_weights=None).weigh(terms, prefix)
        weight = 1 if problem.order_weights is None else problem.order_weights[order]
        total += terms * (weight * share * num_outputs / (faces.dim - order + 1))
    return jnp.asarray(total)


def _by_partials(draws: _Draws, shares: dict[int, float], index: jax.Array) -> jax.Array:
    """One order, one subset at each point, in forward mode."""
    problem, faces, ((order, share),) = draws.problem, draws.problem.faces, shares.items()
    chosen, unit, _ = draws(index, order)
    position = jnp.take_along_axis(unit, chosen, axis=1)
    points = faces.on_face(chosen, position, _background(problem, unit), inside=True)
    directions = problem.as_inputs(faces.directions(chosen))
    found = partials(problem.program, problem.as_inputs(points), directions, leading((order,)))
    return share * problem.weigh(draws.settings.size(found).reshape(len(index), -1).sum(axis=1), chosen)


def _by_differences(draws: _Draws, shares: dict[int, float], index: jax.Array) -> jax.Array:
    """One order, by the alternating sum over the corners of one cell at each point."""
    problem, faces, ((order, share),) = draws.problem, draws.problem.faces, shares.items()
    chosen, unit, _ = draws(index, order)
    position = jnp.take_along_axis(unit, chosen, axis=1)
    if draws.batch is None:
        # A random cell of a randomly shifted grid: a net could hide between fixed knots.
        start, cells_per_axis = position * (1 + _CELL) - _CELL, 1 / _CELL + 1
    else:
        start, cells_per_axis = jnp.clip(position - _CELL / 2, 0, 1 - _CELL), 1 / _CELL
    corners = (np.arange(2**order)[:, None, None] >> np.arange(order) & 1).astype(faces.dtype)
    points = faces.on_face(
        chosen[None], jnp.clip(start[None] + _CELL * corners, 0, 1), _background(problem, unit)
    )
    differences = problem.values(points.reshape(-1, faces.dim)).reshape(*[2] * order, len(index), -1)
    for _ in range(order):
        differences = differences[1] - differences[0]
    terms = draws.settings.size(differences / _CELL**order).sum(axis=1)
    return share * (cells_per_axis * _CELL) ** order * problem.weigh(terms, chosen)


def _background(problem: Problem, unit: jax.Array) -> Array:
    return problem.faces.place_inside(unit) if problem.faces.anchor is None else problem.faces.anchor
