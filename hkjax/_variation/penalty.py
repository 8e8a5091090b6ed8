"""The variation as a training penalty: a cheap, unbiased, differentiable estimate."""

import dataclasses
import functools
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _sequences
from hkjax._box import Box, as_box, check_inside
from hkjax._checks import as_count, as_key, as_positive, as_real_array, check_choice
from hkjax._derivatives import engine
from hkjax._derivatives.kinks import check_forward_mode, find_kinks
from hkjax._derivatives.tracing import trace
from hkjax._networks.adapters import as_function
from hkjax._variation import devices, subsets
from hkjax._variation.problem import Problem, as_faces, as_input_weights, as_order_weights, magnitude

_CELL = 0.5  # as a fraction of the box; small cells see mostly rounding and single kinks
_MAX_SHARED_ORDER = 4


@dataclasses.dataclass(frozen=True)
class _Settings:
    orders: tuple[int, ...]
    num_samples: int
    reduction: str
    method: str
    radius: float


def variation_penalty(
    f: Any,
    domain: Box | int,
    key: Any,
    orders: Any = (1, 2, 3),
    anchor: Any = None,
    num_samples: int = 16,
    reduction: str = "mean",
    *,
    around: Any = None,
    radius: float = 0.0,
    method: str = "auto",
    order_weights: Any = None,
    input_weights: Any = None,
) -> jax.Array:
    """A scalar to add to a loss: an unbiased estimate of the mean of ∫ |∂_u f| over subsets u.

    With `anchor="upper"`, `orders=None` and `reduction="sum"` it estimates the Hardy–Krause variation.
    The default is unanchored, because a net can flatten on the anchor's faces and stay rough inside.
    If the input passes through a kink, as in a ReLU net, it warns and samples corner differences over
    cells half as wide as the box; their expectation is a lower bound on the variation.

    Args:
        f: maps one example to a scalar, or to an array whose entries' penalties are added.
            An NNX or Equinox module may be passed as it is, and runs in evaluation mode.
        domain: a `Box`, or an integer d for the unit cube.
        key: a JAX random key. Use a new one at each step.
        orders: the subset sizes; those above the dimension are skipped, and None is all.
        anchor: None, "upper", "lower" or a point, as in `hardy_krause`.
        num_samples: (subset, point) pairs for each order.
        reduction: "mean" or "sum" over the subsets of all the chosen orders.
        around: a batch of examples in the box to sample at, instead of the whole box.
        radius: how far samples stray from `around`, as a fraction of each side.
        method: "autodiff", "grid" (corner differences, with no warning) or "auto".
        order_weights: {order: weight}, or one weight for each order.
        input_weights: shaped like one input. A term is multiplied by the weights of its coordinates.

    Example:
        >>> import hkjax, jax
        >>> penalty = hkjax.variation_penalty(lambda x: 3 * x[0] * x[1], 2, jax.random.key(0), orders=(2,))
        >>> round(float(penalty), 3)
        3.0
    """
    box = as_box(domain)
    orders, num_samples = subsets.as_orders(orders, box.dim), as_count("num_samples", num_samples)
    if num_samples > _sequences.MAX_POINTS:
        raise ValueError(f"num_samples is {num_samples}, above the limit of 2^24. Use fewer at each step.")
    check_choice("reduction", reduction, ("mean", "sum"))
    check_choice("method", method, ("auto", "autodiff", "grid"))
    radius = as_positive("radius", radius) if radius != 0 else 0.0
    faces, key, batch = as_faces(box, anchor), as_key(key), _as_batch(around, radius, box)
    weights = as_order_weights(order_weights, orders), as_input_weights(input_weights, box)
    # Inside shard_map the example must vary over the same devices as the points will.
    like = jax.tree.map(
        lambda x: x.reshape(-1)[0].astype(faces.dtype), (jax.random.key_data(key), faces, batch)
    )
    example = jnp.broadcast_to(sum(jax.tree.leaves(like)), box.shape)
    program = trace(as_function(f), example, origin="domain", full_precision=False)
    settings = _Settings(
        orders, num_samples, reduction, _choose_method(method, find_kinks(program.graph)), radius
    )
    return _penalty(Problem(program, faces, key, *weights), batch, settings)


def _as_batch(around: Any, radius: float, box: Box) -> Any:
    if around is None:
        if radius:
            raise ValueError(
                "radius has no effect without around. Pass the batch to sample near as around=x."
            )
        return None
    batch = as_real_array("around", around)
    if batch.ndim == 0 or batch.shape[1:] != box.shape:
        raise ValueError(
            f"around has shape {batch.shape}. Pass a batch of inputs, each of shape {box.shape}."
        )
    check_inside("around", batch, box)
    return batch.reshape(len(batch), -1)


def _choose_method(method: str, kinks: tuple[str, ...]) -> str:
    if method == "grid" or not kinks:
        return "grid" if method == "grid" else "autodiff"
    if method == "autodiff":
        check_forward_mode(kinks, 'pass method="grid"')
        remark = "which autodiff cannot see past order 1: the penalty is too small, and may be zero"
    else:
        remark = (
            'so the penalty uses corner differences. Smooth activations do better; method="grid" is silent'
        )
    warnings.warn(f"f passes its input through {', '.join(kinks)}, {remark}.", stacklevel=3)
    return "grid" if method == "auto" else method


@functools.partial(jax.jit, static_argnums=2)
def _penalty(problem: Problem, batch: jax.Array | None, settings: _Settings) -> jax.Array:
    orders, count = settings.orders, settings.num_samples
    sizes = [math.comb(problem.faces.dim, order) for order in orders]
    shares = dict(
        zip(orders, [n / (sum(sizes) if settings.reduction == "mean" else 1) for n in sizes], strict=True)
    )
    if settings.method == "autodiff" and problem.faces.anchor is None and orders[-1] <= _MAX_SHARED_ORDER:
        parts = [(_by_shared_points, shares)]
    else:
        sample = _by_differences if settings.method == "grid" else _by_partials
        parts = [(sample, {order: share}) for order, share in shares.items()]
    total = jnp.zeros((), problem.program.graph.output.dtype)
    for sample, part in parts:
        most = engine.points_per_chunk(problem.program.graph, max(part), jax.default_backend())
        on_chunk = functools.partial(sample, _Draws(problem, batch, settings), part)
        total += devices.map_in_chunks(on_chunk, count, devices.chunk_size(count, most, None)).mean(
            dtype=total.dtype
        )
    return total


@dataclasses.dataclass(frozen=True)
class _Draws:
    """Points and subsets, stratified together along one Sobol sequence."""

    problem: Problem
    batch: jax.Array | None
    settings: _Settings

    def __call__(self, index: jax.Array, order: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Coordinates (sample, order), unit-cube points (sample, dim), and one spare fraction each."""
        faces = self.problem.faces
        seed = _sequences.seeds(self.problem.key, order)
        fractions = _sequences.words("sobol", seed, index, order + faces.dim + 2, self.settings.num_samples)
        unit = _sequences.to_unit(fractions[:, order:-2], faces.dtype)
        if self.batch is not None:
            rows = self.batch[subsets.draw(fractions[:, -2:-1], len(self.batch))[:, 0]].astype(faces.dtype)
            width = faces.upper - faces.lower
            centre = (rows - faces.lower[None]) / jnp.where(width > 0, width, 1)[None]
            unit = jnp.clip(centre + self.settings.radius * (2 * unit - 1), 0, 1)
        return subsets.draw(fractions[:, :order], faces.dim), unit, fractions[:, -1:]


def _by_shared_points(draws: _Draws, shares: dict[int, float], index: jax.Array) -> jax.Array:
    """All orders at one point, with the last derivative in reverse mode: about d terms for each order."""
    problem, faces, graph = draws.problem, draws.problem.faces, draws.problem.program.graph
    chosen, unit, spare = draws(index, max(shares))
    chosen = chosen[:, :-1]
    # Reverse mode serves one output at a time, so each point takes one at random.
    num_outputs = math.prod(graph.output.shape)
    outputs = jax.nn.one_hot(subsets.draw(spare, num_outputs)[:, 0], num_outputs, dtype=graph.output.dtype)

    def gradients(points: jax.Array) -> jax.Array:
        values, pull_back = jax.vjp(problem.values, points)
        return pull_back(jnp.where(jnp.isfinite(values), outputs, jnp.nan))[0]

    chain = engine.nested_partials(gradients, faces.place(unit), faces.directions(chosen))
    coordinates = np.arange(faces.dim, dtype=np.int32)
    scale = (faces.upper - faces.lower) * (1 if problem.input_weights is None else problem.input_weights)
    total = 0
    for order, share in shares.items():
        prefix = chosen[:, : order - 1]
        is_new = (prefix[..., None] != coordinates).all(axis=1)
        terms = jnp.where(is_new, magnitude(chain[order - 1]) * scale[None], 0).sum(axis=1)
        terms = dataclasses.replace(problem, order_weights=None).weigh(terms, prefix)
        weight = 1 if problem.order_weights is None else problem.order_weights[order]
        total += terms * (weight * share * num_outputs / (faces.dim - order + 1))
    return jnp.asarray(total)


def _by_partials(draws: _Draws, shares: dict[int, float], index: jax.Array) -> jax.Array:
    """One order, one subset at each point, in forward mode."""
    problem, faces, ((order, share),) = draws.problem, draws.problem.faces, shares.items()
    chosen, unit, _ = draws(index, order)
    points = faces.on_face(chosen, jnp.take_along_axis(unit, chosen, axis=1), _background(problem, unit))
    directions = problem.as_inputs(faces.directions(chosen))
    partials = engine.partials(problem.program, problem.as_inputs(points), directions, (order,))
    return share * problem.weigh(magnitude(partials).reshape(len(index), -1).sum(axis=1), chosen)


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
    return share * cells_per_axis**order * problem.weigh(magnitude(differences).sum(axis=1), chosen)


def _background(problem: Problem, unit: jax.Array) -> jax.Array:
    return problem.faces.place(unit) if problem.faces.anchor is None else problem.faces.anchor
