"""The wrong-signed part of the terms, over the whole box of some rows."""

import dataclasses
import math
from collections.abc import Iterable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete, stop_gradient
from hkjax._box import Box, Domain, as_box, check_columns, columns_of
from hkjax._data.columns import Names
from hkjax._data.discreteness import unordered_columns
from hkjax._data.signs import Sign, SignsLike, read_signs
from hkjax._data.tables import Schema
from hkjax._data.variables import Columns, Variables, positions
from hkjax._derivatives.kinks import autodiff_order
from hkjax._differences import Ends
from hkjax._jaxpr.graph import Graph
from hkjax._penalty.sums import sum_of_terms
from hkjax._sequences import to_unit
from hkjax._terms.plan import Options
from hkjax._terms.problem import Problem
from hkjax._terms.reductions import Reduction, Terms
from hkjax._terms.rows import DrawnRows
from hkjax._terms.sources import Draws, cells_around, with_cells
from hkjax._terms.subsets import Listed, Subsets
from hkjax._types import Array, Numeric

_NUM_POINTS, _SHARE_OFF_THE_ROWS = 32, 0.75


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongSigned(Reduction):
    """How far a term falls short of `margin` on the side of its sign; for the sign 0, its size."""

    signs: tuple[Sign, ...] = jax.tree.static()
    num_inputs: int = jax.tree.static()
    margin: Numeric = 0.0

    def measure(self, terms: Terms) -> Array:
        signs, is_asked = jnp.zeros((), np.int32), jnp.zeros((), bool)
        for subset, sign in self.signs:
            is_own = jnp.asarray(terms.orders == len(subset))
            for member in terms.inputs:
                is_own &= jnp.isin(member, np.array([*subset, self.num_inputs], np.int32))
            signs, is_asked = jnp.where(is_own, sign, signs), is_asked | is_own
        values = terms.values
        signs, is_asked = signs[:, :, None].astype(values.dtype), is_asked[:, :, None]
        shortfalls = jax.nn.relu(jnp.asarray(self.margin, values.dtype) - signs * values)
        return jnp.where(is_asked, jnp.where(signs == 0, super().measure(terms), shortfalls), 0)


def subsets_of(signs: Iterable[Sign], dim: int) -> Subsets:
    return Subsets(Listed(dim, given=tuple(sign.subset for sign in signs)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxOfRows(DrawnRows):
    """Points throughout the box, with the rows' levels. Derivatives are in unit-cube coordinates.

    Attributes:
        is_ordered: the discrete columns whose two ends are neighbouring levels.
        seeks_breaches: whether the points go where signs fail most: to the rows, and to the box's faces and
            corners. Otherwise they are uniform.
    """

    is_ordered: tuple[bool, ...] = jax.tree.static()
    seeks_breaches: bool = jax.tree.static()

    @classmethod
    def around(
        cls, source: DrawnRows, signs: Iterable[Sign], box: Box | None, seeks_breaches: bool
    ) -> "BoxOfRows":
        """The box is by default that of the source's table."""
        fields = vars(source)
        if box is not None:
            lower, upper = (corner.ravel().astype(source.lower.dtype) for corner in (box.lower, box.upper))
            fields = fields | {"lower": lower, "upper": upper}
        signed = [j for sign in signs if sign.value for j in sign.subset]
        is_ordered = source.variables.discrete_columns & np.isin(source.variables.of_column, signed)
        return cls(**fields, is_ordered=tuple(is_ordered.tolist()), seeks_breaches=seeks_breaches)

    @property
    def scales(self) -> Array:
        return self.upper - self.lower

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return 1 + len(self.lower) + super().num_coordinates(order, True)

    def draw(self, fractions: Array, subsets: Array, has_cells: bool) -> Draws:
        dim, is_discrete = len(self.lower), self.variables.discrete_columns[None]
        chance, unit = jnp.split(to_unit(fractions[:, : 1 + dim], self.lower.dtype), [1], axis=1)
        rows, levels, *_ = super().draw(fractions[:, 1 + dim :], subsets, True)
        assert levels is not None
        # Stretched past the sides and cut back, from a few to nearly all of a point's coordinates lie on one.
        placed = jnp.clip(0.5 + (unit - 0.5) / chance, 0, 1) if self.seeks_breaches else unit
        points = jnp.where(is_discrete, levels.low, self.lower[None] + self.scales[None] * placed)
        if self.seeks_breaches:
            points = jnp.where(chance > _SHARE_OFF_THE_ROWS, stop_gradient(rows), points)
        if not has_cells:
            return Draws(points)
        cells = cells_around(points, self.lower, self.upper, self.step / 12**0.5 * self.scales)
        below = self.lower[None] + jnp.floor(unit * self.scales[None])
        neighbours = below, jnp.minimum(below + 1, self.upper[None])
        is_ordered = np.array([self.is_ordered])
        ends = (
            jnp.where(is_ordered, next_to, jnp.where(is_discrete, level, end))
            for end, level, next_to in zip(cells, levels, neighbours, strict=True)
        )
        draws = with_cells(points, Ends(*ends), self.scales, is_discrete)
        return draws._replace(factors=jnp.where(is_ordered, self.scales[None], cast(Array, draws.factors)))


def read_signs_of_rows(
    signs: SignsLike, schema: Schema, variables: Variables, categorical: Columns, box: Box | None = None
) -> tuple[Sign, ...]:
    """A discrete input may have a sign if its levels are in order, one apart: integers, or ordered text."""
    unordered = unordered_columns(schema).union(positions("categorical", categorical, schema.titles))
    of_column = variables.of_column
    groups = {variable for variable in of_column if of_column.count(variable) > 1}
    names = variables.names if box is None or schema.names or groups else columns_of(box) or variables.names
    return read_signs(signs, names, groups | {of_column[j] for j in unordered})


def as_box_of_rows(domain: Domain, rows: Array, names: Names) -> Box:
    """The caller's box, with a side for each column."""
    box = as_box(domain)
    check_columns("x", names, box)
    if box.dim != rows.shape[1]:
        raise ValueError(
            f"domain has {box.dim} coordinates, but x has {rows.shape[1]} columns. "
            "Pass Box.from_data(x_train)."
        )
    if (
        is_concrete(rows, box)
        and not ((box.lower.ravel() <= rows) & (rows <= box.upper.ravel())).all(axis=1).any()
    ):
        raise ValueError("domain holds none of the rows of x. Give it in the units that f gets.")
    return box


def sign_term(
    problem: Problem,
    numeric_part: Graph,
    signs: tuple[Sign, ...],
    box: Box | None,
    margin: Numeric,
    num_points: int = _NUM_POINTS,
) -> jax.Array:
    """The sum over the signs of their mean shortfalls, at points that seek out breaches."""
    if (count := problem.program.graph.output.size) > 1:
        raise ValueError(
            f"f has {count} outputs, and signs are about one number. Return one: for two classes, the logit."
        )
    source = BoxOfRows.around(cast(DrawnRows, problem.source), signs, box, seeks_breaches=True)
    reduction = WrongSigned(signs=signs, num_inputs=problem.dim, margin=margin)
    subsets, smoothness = subsets_of(signs, problem.dim), autodiff_order(numeric_part)
    problem = dataclasses.replace(problem, source=source, reduction=reduction)
    return sum_of_terms(
        problem, subsets, smoothness if smoothness >= subsets.top else None, Options(num_points, math.inf)
    )
