"""What an estimator finds, and how its terms add up to a result."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from hkjax._roots import safe_power
from hkjax._variation.problem import Problem
from hkjax._variation.result import Doubt, Variation
from hkjax._variation.subsets import Group


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything that is fixed before compiling, apart from the function."""

    groups: tuple[Group, ...]
    method: str
    norm: str
    sampler: str
    num_samples: int
    num_replicates: int
    grid_size: int | None
    rtol: float | None
    mesh: Mesh | None
    platform: str
    kind: str
    notes: tuple[str, ...]
    shares_points: bool  # if so, there is one group


class Terms(NamedTuple):
    """Each term of all the groups in turn. With the L2 norm these are still squares."""

    values: jax.Array
    variances: jax.Array  # in the square of `unit`
    unit: jax.Array
    drawn_by_input: Any
    num_samples: Any
    doubts: dict[Doubt, Any]
    diverges: Any = False
    grid_sums: dict[int, dict[int, jax.Array]] | None = None
    correlated: jax.Array | None = None  # (term, replicate): estimates whose spread is not in `variances`


def mean_and_variance(replicates: jax.Array, unit: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean over the last axis, and its variance in this unit: infinite for one replicate."""
    count, mean = replicates.shape[-1], replicates.mean(axis=-1)
    if count == 1:
        return mean, jnp.full_like(mean, jnp.inf)
    deviations = lax.stop_gradient(replicates - mean[..., None]) / unit
    return mean, jnp.square(deviations).sum(axis=-1) / (count * (count - 1))


def unit_for(values: jax.Array) -> jax.Array:
    """A unit in which the squares of these values neither overflow nor vanish."""
    largest = lax.stop_gradient(values).max()
    return jnp.where((largest > 0) & jnp.isfinite(largest), largest, 1)


def summarise(problem: Problem, plan: Plan, terms: Terms) -> Variation:
    """Add the terms up in total, by order and by input."""
    term_orders = np.concatenate([group.term_orders for group in plan.groups])
    orders = np.unique(term_orders)
    parts = np.vstack([orders[:, None] == term_orders, np.ones(len(term_orders), bool)])
    values, variances = (jnp.where(parts, x[None], 0).sum(axis=1) for x in (terms.values, terms.variances))
    if terms.correlated is not None:
        totals = jnp.where(parts[..., None], lax.stop_gradient(terms.correlated)[None], 0).sum(axis=1)
        variances += mean_and_variance(totals, terms.unit)[1]
    errors = terms.unit * jnp.sqrt(lax.stop_gradient(variances))
    errors += 4 * float(jnp.finfo(problem.program.graph.output.dtype).eps) * lax.stop_gradient(values)

    is_listed = np.concatenate([[bool(group.listed)] * len(group.term_orders) for group in plan.groups])
    subsets = tuple(subset for group in plan.groups for subset in group.listed)
    by_subset = terms.values if is_listed.all() else terms.values[np.flatnonzero(is_listed)]
    by_input = _by_input(subsets, by_subset, problem.faces.dim) + terms.drawn_by_input
    # On a side of a few hundred floats f can hide detail between them, if it varies along that side at all.
    is_coarse = ((problem.faces.spacing() > 2**-8) & (by_input > 0.01 * values[-1])).any()
    flags = {Doubt.COARSE_BOX: is_coarse, **terms.doubts}
    doubts = sum(jnp.where(holds, np.int32(doubt), np.int32(0)) for doubt, holds in flags.items())
    grid_sums = terms.grid_sums or {}
    if plan.norm == "l2":
        values, by_subset, by_input, grid_sums = jax.tree.map(
            lambda x: safe_power(x, 0.5), (values, by_subset, by_input, grid_sums)
        )
        errors = jnp.where(values > 0, errors / (2 * lax.stop_gradient(values)), jnp.sqrt(errors))
    return Variation(
        value=values[-1],
        stderr=errors[-1],
        by_input=problem.as_inputs(by_input),
        num_samples=jnp.asarray(terms.num_samples).astype(jnp.int32),
        diverges=jnp.asarray(terms.diverges),
        reliable=jnp.isfinite(values[-1]) & (doubts == 0),
        _order_values=values[:-1],
        _order_errors=errors[:-1],
        _subset_values=by_subset,
        _grid_sums=grid_sums,
        kind=plan.kind,
        method=plan.method,
        notes=plan.notes,
        num_replicates=plan.num_replicates,
        _orders=tuple(orders.tolist()),
        _subsets=subsets,
        _doubts=doubts,
    )


def _by_input(subsets: Sequence[tuple[int, ...]], values: jax.Array, dim: int) -> jax.Array:
    pairs = np.array([(term, j) for term, subset in enumerate(subsets) for j in subset], np.int32).reshape(
        -1, 2
    )
    return jax.ops.segment_sum(values[pairs[:, 0]], pairs[:, 1], dim)
