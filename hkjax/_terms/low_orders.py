"""The stencils that give whole tables of low orders, by forward mode over the gradient."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._arrays import take_rows
from hkjax._derivatives.partials import leading, partials
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._terms import echo
from hkjax._terms.stencils import At, Partials, Stencil
from hkjax._terms.subsets import Listed
from hkjax._types import Array

MAX_TABLE_ORDER = 3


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

    def tables(self, at: At) -> list[Partials]:
        firsts = np.arange(self.num_columns - 1, dtype=np.int32)
        by_order = self._at_points(at)(at.points, at.is_stretched, firsts)
        tables = []
        for order in self.orders:
            rows = [take_rows(at.axes.inputs, columns)[None, :, None] for columns in self._rows(order)]
            inputs = [*rows, at.axes.inputs[None, None]]
            tables.append(Partials(by_order[order - 1], inputs, order, picks=self._picks(order)))
        return tables

    def _at_points(self, at: At) -> Callable[[Array, Array | None, Array], list[jax.Array]]:
        return jax.vmap(functools.partial(self._at_point, at), (0, 0, None))

    def _at_point(self, at: At, x: Array, is_stretched: Array | None, firsts: Array) -> list[jax.Array]:
        """For each order, a table shaped (row, output, column). Up to pairs, the rows are along `firsts`."""
        program, scales = at.program, at.axes.scales
        in_memory = footprint(program.graph).gradients_in_memory(at.platform)
        most = in_memory // (self.num_outputs * len(at.points))
        columns = np.arange(self.num_columns, dtype=np.int32)
        outputs = np.eye(self.num_outputs, dtype=program.graph.output.dtype)[None]
        # The points share their directions, so the echo stretches the cotangents.
        cotangents = echo.stretched(outputs, is_stretched, 1)

        def chain(*along: Array) -> list[jax.Array]:
            directions = [jnp.where(columns == column, scales, 0)[None] for column in along]
            found = partials(program, x[None], directions, leading(range(len(along) + 1)), cotangents)
            return [gradient[0] * echo.stretched(scales[None], is_stretched, -1) for gradient in found]

        def within(half: Array) -> list[jax.Array]:
            # What depends on one of the two directions alone is computed once for all of the other.
            with_others = jax.vmap(chain, (None, 0), [None, None, 0])
            return _map(lambda column: with_others(column, half[1:]), half, most // self.num_columns)

        if self.top == 1:
            first, *higher = chain()
        else:
            first, *higher = _map(chain, firsts, most) if self.top == 2 else jax.vmap(within)(self._halves)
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


@dataclasses.dataclass(frozen=True)
class HessianRows(LowOrders):
    """The rows of the Hessian that a slot lists, after the gradient if order 1 is among the orders."""

    num_rows: int

    @property
    def num_directions(self) -> int:
        return self.num_rows

    @property
    def width(self) -> int:
        return ((1 in self.orders) + self.num_rows) * self.num_columns

    @property
    def num_gradients(self) -> int:
        return 1 + self.num_rows

    def tables(self, at: At) -> list[Partials]:
        # What depends on the directions alone, such as a first layer's slopes, is computed once for a run.
        points = at.points.reshape(-1, at.run, self.num_columns)
        is_stretched = None if at.is_stretched is None else at.is_stretched.reshape(-1, at.run)
        found = jax.vmap(self._at_points(at))(points, is_stretched, at.along[:: at.run])
        gradients, rows = (each.reshape(-1, *each.shape[2:]) for each in found)
        last = at.axes.inputs[None, None]
        tables = Partials(gradients, [last], 1), Partials(rows, [at.along[:, :, None], last], 2)
        return [tables[order - 1] for order in self.orders]


def _map(f: Callable[[jax.Array], list[jax.Array]], columns: Array, most: int) -> list[jax.Array]:
    if most >= len(columns):
        return jax.vmap(f)(jnp.asarray(columns))
    return lax.map(f, columns, batch_size=max(most, 1))
