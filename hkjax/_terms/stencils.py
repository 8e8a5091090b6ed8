"""Which partials are taken at one point. A stencil is what selects a compiled program.

A slot lists the inputs that are differenced, and then those that are differentiated along. The stencil gives
its partials at every corner of the differenced ones.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _cost
from hkjax._derivatives.partials import leading, partials, points_per_chunk
from hkjax._differences import corners_of
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program
from hkjax._terms import echo
from hkjax._terms.draws import to_index
from hkjax._terms.problem import Evaluable, Problem, values_at
from hkjax._terms.reductions import members_of
from hkjax._terms.sources import cells_around, with_cells
from hkjax._terms.subsets import Listed
from hkjax._types import Array

_SHORT_STEP = 0.1  # as a share of an input's scale


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Axes:
    """For each column: its input, what its derivative is multiplied by, whether it has one, and its range."""

    inputs: Array
    scales: Array
    is_numeric: Array
    lower: Array
    upper: Array
    num_inputs: int = jax.tree.static()

    @classmethod
    def of(cls, problem: Problem) -> "Axes":
        variables, source = problem.variables, problem.source
        inputs = np.array(variables.of_column, np.int32)
        return cls(
            inputs, source.scales, ~variables.discrete_columns, source.lower, source.upper, problem.dim
        )

    def selects(self, inputs: Array) -> Array:
        """For each of these inputs, which columns are its own."""
        return inputs[:, None] == self.inputs[None]

    def along(self, inputs: Array) -> jax.Array:
        """For each of these inputs, its direction."""
        return jnp.where(self.selects(inputs), self.scales[None], 0)


class At(NamedTuple):
    """Where a stencil is applied."""

    function: Evaluable
    axes: Axes
    corners: Array  # (corner, point, column)
    along: Array  # (point, direction): inputs
    fractions: Array  # (point, `num_fractions`)
    platform: str
    run: int  # so many points in a row have one slot, and one stretch
    is_stretched: Array | None  # for each of the `points`; None if there is no echo

    @property
    def program(self) -> Program:
        assert isinstance(self.function, Program)
        return self.function

    @property
    def points(self) -> Array:
        """Those of all the corners in turn."""
        return self.corners.reshape(-1, self.corners.shape[-1])

    def for_each_corner(self, by_point: Array) -> jax.Array:
        return jnp.tile(by_point, (len(self.corners),) + (1,) * (by_point.ndim - 1))

    def directions(self) -> list[Array]:
        along = (self.for_each_corner(self.axes.along(inputs)) for inputs in self.along[:: self.run].T)
        return list(map(self.stretched, along))

    def stretched(self, directions: Array) -> Array:
        """From one direction for each run, or one for all."""
        by_run = None if self.is_stretched is None else self.is_stretched[:: self.run]
        return echo.stretched(directions, by_run, 1)


class Partials(NamedTuple):
    """Partials of one kind.

    Attributes:
        partials: shaped (corner · point, row, output, column).
        inputs, orders: the differentiated inputs of each partial and their number, as in `Terms`.
        counts: how many subsets each stands for, where that is not 1.
        picks: the entries that are terms, at row · columns + column, where not all are.
    """

    partials: Array
    inputs: list[Array]
    orders: Array | int
    counts: Array | None = None
    picks: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Stencil(abc.ABC):
    """`orders` holds the numbers of differentiated inputs in the terms that it gives, ascending."""

    num_moved: int
    orders: tuple[int, ...]
    num_columns: int

    @property
    def top(self) -> int:
        return self.orders[-1]

    @property
    def num_directions(self) -> int:
        """How many inputs a slot lists after the differenced ones."""
        return 0

    @property
    def num_fractions(self) -> int:
        """How many random numbers it takes at each point."""
        return 0

    @property
    def width(self) -> int:
        """How many terms a slot has. By default they are all the subsets of the columns, order by order."""
        return len(Listed(self.num_columns, self.orders))

    @property
    def evaluations(self) -> int:
        """What one slot costs at one point, in evaluations of f."""
        return _cost.evaluations_for(self.num_moved + self.top)

    def choices_among(self, num_numeric: int) -> int:
        """How many slots one with drawn directions stands for, unless its tables count them."""
        return 1

    def points_at_once(self, graph: Graph, platform: str) -> int:
        """How many corners to take together."""
        return points_per_chunk(graph, self.top, platform)

    @abc.abstractmethod
    def tables(self, at: At) -> list[Partials]: ...


class OneSubset(Stencil):
    """The partial along a slot's own inputs. A shorter slot is filled up, and shares the program."""

    @property
    def num_directions(self) -> int:
        return self.top

    @property
    def width(self) -> int:
        return 1

    def choices_among(self, num_numeric: int) -> int:
        return math.comb(num_numeric, self.top)

    def tables(self, at: At) -> list[Partials]:
        inputs, orders = members_of(at.along[:, None, None], at.axes.num_inputs)
        if self.top == 0:
            return [Partials(values_at(at.function, at.points)[:, None, :, None], [], 0)]
        chain = partials(at.program, at.points, at.directions(), leading(self.orders))
        counts, own = at.for_each_corner(orders[:, 0]), jnp.zeros_like(chain[0])
        for order, partial in zip(self.orders, chain, strict=True):
            own = jnp.where(counts == order, echo.stretched(partial, at.is_stretched, -order), own)
        return [Partials(own[:, None, :, None], inputs, orders)]


class AllSubsets(Stencil):
    """One jet along all d axes holds every subset's partial, in 2^d rows rather than 3^d."""

    @property
    def evaluations(self) -> int:
        return _cost.evaluations_for(self.num_columns, has_all_subsets=True) << self.num_moved

    def points_at_once(self, graph: Graph, platform: str) -> int:
        return points_per_chunk(graph, self.num_columns, platform, has_all_subsets=True)

    def tables(self, at: At) -> list[Partials]:
        dim, subsets = self.num_columns, Listed(self.num_columns, self.orders).table(self.num_columns)
        masks = ((1 << subsets) * (subsets < dim)).sum(axis=1)
        by_mask = np.argsort(masks)
        directions = [at.stretched(along[None]) for along in jnp.diag(at.axes.scales)]
        found = jnp.asarray(partials(at.program, at.points, directions, tuple(masks[by_mask].tolist())))
        inputs, orders = members_of(subsets[by_mask][None, :, None], dim)
        powers = -np.asarray(orders)[..., None]
        table = echo.stretched(found.swapaxes(0, 1)[..., None], at.is_stretched, powers)
        return [Partials(table, inputs, orders, picks=np.argsort(by_mask))]


@dataclasses.dataclass(frozen=True)
class Fan(Stencil):
    """Along a drawn slot's inputs, and then along every axis by reverse mode: about d terms of each order.

    If it `splits_pairs`, those are differences of the gradient over a short step. That takes a quarter less
    time than forward mode over the gradient, and its own gradient is right where second partials jump.
    """

    num_numeric: int
    splits_pairs: bool = False

    @property
    def num_directions(self) -> int:
        return self.top - 1

    @property
    def num_fractions(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return sum(self.num_columns if order else 1 for order in self.orders)

    def tables(self, at: At) -> list[Partials]:
        output, orders = at.program.graph.output, [order for order in self.orders if order]
        # Reverse mode serves one output at a time, so each point takes one at random.
        chosen = jax.nn.one_hot(to_index(at.fractions, output.size), output.size, dtype=output.dtype)
        cotangents, masks = at.for_each_corner(chosen), leading(order - 1 for order in orders)
        if self.splits_pairs:
            gradients = _across_a_step(at, cotangents)[-len(orders) :]
        else:
            gradients = partials(at.program, at.points, at.directions(), masks, cotangents)
        tables = OneSubset(self.num_moved, (0,), self.num_columns).tables(at) if 0 in self.orders else []
        last = at.axes.inputs[None, None]
        for order, gradient in zip(orders, gradients, strict=True):
            before, _ = members_of(at.along[:, None, None, : order - 1], at.axes.num_inputs)
            is_term = at.axes.is_numeric[None, None]
            for each in before:
                is_term &= each != last
            count = output.size * math.comb(self.num_numeric, order) / (self.num_numeric - order + 1)
            slopes = (gradient * at.axes.scales[None, None])[:, None]
            tables.append(Partials(slopes, [*before, last], order, jnp.where(is_term, count, 0)))
        return tables


def _across_a_step(at: At, cotangents: jax.Array) -> Sequence[jax.Array]:
    """The gradient's mean at the two ends of a short step along each point's input, and its slope there."""
    axes, (direction,) = at.axes, at.directions()
    ends = cells_around(at.points, axes.lower, axes.upper, _SHORT_STEP * axes.scales)
    is_moved = direction > 0
    corners = corners_of(at.points, ends, [is_moved]).reshape(-1, len(axes.scales))
    (gradients,) = partials(at.program, corners, [], (0,), jnp.concatenate([cotangents] * 2))
    low, high = jnp.split(gradients, 2)
    factors = jnp.where(is_moved, cast(Array, with_cells(at.points, ends, axes.scales).factors), 0).sum(
        axis=1
    )
    return (low + high) / 2, (high - low) * factors[:, None, None].astype(low.dtype)
