"""Which partials are taken at one point. A stencil is what selects a compiled program.

A slot lists the inputs that are differenced, and then those that are differentiated along. The stencil gives
its partials at every corner of the differenced ones.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _cost
from hkjax._arrays import take_rows
from hkjax._derivatives.partials import leading, partials, points_per_chunk
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program
from hkjax._terms.draws import to_index
from hkjax._terms.problem import Evaluable, values_at
from hkjax._terms.reductions import members_of
from hkjax._terms.subsets import Listed
from hkjax._types import Array

MAX_TABLE_ORDER = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Axes:
    """For each column: its input, what its derivative is multiplied by, and whether it has one."""

    inputs: Array
    scales: Array
    is_numeric: Array
    num_inputs: int = jax.tree.static()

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

    def directions(self) -> list[jax.Array]:
        return [self.for_each_corner(self.axes.along(inputs)) for inputs in self.along.T]


class Table(NamedTuple):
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
    def tables(self, at: At) -> list[Table]: ...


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

    def tables(self, at: At) -> list[Table]:
        inputs, orders = members_of(at.along[:, None, None], at.axes.num_inputs)
        if self.top == 0:
            return [Table(values_at(at.function, at.points)[:, None, :, None], [], 0)]
        chain = partials(at.program, at.points, at.directions(), leading(self.orders))
        counts, own = at.for_each_corner(orders[:, 0]), jnp.zeros_like(chain[0])
        for order, partial in zip(self.orders, chain, strict=True):
            own = jnp.where(counts == order, partial, own)
        return [Table(own[:, None, :, None], inputs, orders)]


class AllSubsets(Stencil):
    """One jet along all d axes holds every subset's partial, in 2^d rows rather than 3^d."""

    @property
    def evaluations(self) -> int:
        return _cost.evaluations_for(self.num_columns, has_all_subsets=True) << self.num_moved

    def points_at_once(self, graph: Graph, platform: str) -> int:
        return points_per_chunk(graph, self.num_columns, platform, has_all_subsets=True)

    def tables(self, at: At) -> list[Table]:
        dim, subsets = self.num_columns, Listed(self.num_columns, self.orders).table(self.num_columns)
        masks = ((1 << subsets) * (subsets < dim)).sum(axis=1)
        by_mask = np.argsort(masks)
        directions = [jnp.broadcast_to(along[None], at.points.shape) for along in jnp.diag(at.axes.scales)]
        found = jnp.asarray(partials(at.program, at.points, directions, tuple(masks[by_mask].tolist())))
        inputs, orders = members_of(subsets[by_mask][None, :, None], dim)
        return [Table(found.swapaxes(0, 1)[..., None], inputs, orders, picks=np.argsort(by_mask))]


@dataclasses.dataclass(frozen=True)
class Fan(Stencil):
    """Along a drawn slot's inputs, and then along every axis by reverse mode: about d terms of each order."""

    num_numeric: int

    @property
    def num_directions(self) -> int:
        return self.top - 1

    @property
    def num_fractions(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return sum(self.num_columns if order else 1 for order in self.orders)

    def tables(self, at: At) -> list[Table]:
        output, orders = at.program.graph.output, [order for order in self.orders if order]
        # Reverse mode serves one output at a time, so each point takes one at random.
        chosen = jax.nn.one_hot(to_index(at.fractions, output.size), output.size, dtype=output.dtype)
        masks = leading(tuple(order - 1 for order in orders))
        gradients = partials(at.program, at.points, at.directions(), masks, at.for_each_corner(chosen))
        tables = OneSubset(self.num_moved, (0,), self.num_columns).tables(at) if 0 in self.orders else []
        last = at.axes.inputs[None, None]
        for order, gradient in zip(orders, gradients, strict=True):
            before, _ = members_of(at.along[:, None, None, : order - 1], at.axes.num_inputs)
            is_term = at.axes.is_numeric[None, None]
            for each in before:
                is_term &= each != last
            count = output.size * math.comb(self.num_numeric, order) / (self.num_numeric - order + 1)
            slopes = (gradient * at.axes.scales[None, None])[:, None]
            tables.append(Table(slopes, [*before, last], order, jnp.where(is_term, count, 0)))
        return tables


@dataclasses.dataclass(frozen=True)
class LowOrders(Stencil):
    """Every partial of up to three inputs, by forward mode over the gradient.

    Reverse mode gives the last derivative along all d axes at once. So the pairs take d - 1 directions. The
    triples take the pairs within each half of the inputs, since two of any three inputs share a half.
    """

    num_outputs: int

    @property
    def num_gradients(self) -> int:
        """How many gradients' worth of work a point takes, for each output."""
        return (1, self.num_columns, 2 * self._half * (self._half + 1))[self.top - 1]

    @property
    def evaluations(self) -> int:
        return self.num_gradients * (1 + self.num_outputs) << self.num_moved

    def points_at_once(self, graph: Graph, platform: str) -> int:
        return footprint(graph).points_for_gradients(self.num_gradients * self.num_outputs, platform)

    def tables(self, at: At) -> list[Table]:
        in_memory = footprint(at.program.graph).gradients_in_memory(at.platform)
        most = in_memory // (self.num_outputs * len(at.points))
        by_order = jax.vmap(lambda x: self._at_point(at.program, x, at.axes.scales, most))(at.points)
        tables = []
        for order in self.orders:
            rows = [take_rows(at.axes.inputs, columns)[None, :, None] for columns in self._rows(order)]
            inputs = [*rows, at.axes.inputs[None, None]]
            tables.append(Table(by_order[order - 1], inputs, order, picks=self._picks(order)))
        return tables

    def _at_point(self, program: Program, x: jax.Array, scales: Array, most: int) -> list[jax.Array]:
        """For each order, a table shaped (row, output, column). About `most` gradients are held at once."""
        columns = np.arange(self.num_columns, dtype=np.int32)
        outputs = np.eye(self.num_outputs, dtype=program.graph.output.dtype)[None]

        def chain(*along: Array) -> list[jax.Array]:
            directions = [jnp.where(columns == column, scales, 0)[None] for column in along]
            found = partials(program, x[None], directions, leading(range(len(along) + 1)), outputs)
            return [gradient[0] * scales[None] for gradient in found]

        def within(half: Array) -> list[jax.Array]:
            # What depends on one of the two directions alone is computed once for all of the other.
            with_others = jax.vmap(chain, (None, 0), [None, None, 0])
            return _map(lambda column: with_others(column, half[1:]), half, most // self.num_columns)

        if self.top == 1:
            first, *higher = chain()
        else:
            first, *higher = (
                _map(chain, columns[:-1], most) if self.top == 2 else jax.vmap(within)(self._halves)
            )
        # Every direction carries the same gradient.
        tables = [first[(0,) * (self.top - 1)], *higher]
        return [table.reshape(-1, self.num_outputs, self.num_columns) for table in tables]

    @property
    def _half(self) -> int:
        """The halves of an odd number of inputs share the middle one."""
        return (self.num_columns + 1) // 2

    @property
    def _halves(self) -> np.ndarray:
        columns = np.arange(self.num_columns, dtype=np.int32)
        return np.stack([columns[: self._half], columns[-self._half :]])

    def _rows(self, order: int) -> list[np.ndarray]:
        """The columns that each row of this order's table is differentiated along."""
        if order == 3:
            return [self._halves.repeat(self._half - 1), self._halves[:, 1:].repeat(self._half, 0).ravel()]
        firsts = np.arange(self.num_columns - 1, dtype=np.int32) if self.top == 2 else self._halves.ravel()
        return [firsts] * (order - 1)

    def _picks(self, order: int) -> np.ndarray | None:
        """Where the subsets of this order lie in their table."""
        if order == 1:
            return None
        dim, half, subsets = self.num_columns, self._half, Listed(self.num_columns, (order,)).table(order)
        shift = dim - half  # the second half's first column
        if order == 2:
            first, last = subsets.T
            return (
                first if self.top == 2 else np.where(first < half, first, first - shift + half)
            ) * dim + last
        a, b, c = subsets.T
        in_first_half = (a * (half - 1) + b - 1) * dim + c
        in_second_half = ((b - shift + half) * (half - 1) + c - shift - 1) * dim + a
        return np.where(b < half, in_first_half, in_second_half)


def _map(f: Callable[[jax.Array], list[jax.Array]], columns: Array, most: int) -> list[jax.Array]:
    if most >= len(columns):
        return jax.vmap(f)(jnp.asarray(columns))
    return lax.map(f, columns, batch_size=max(most, 1))
