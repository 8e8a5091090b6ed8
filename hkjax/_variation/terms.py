"""What an estimator finds, and how its terms add up to a result."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from hkjax._roots import root_sum_of_squares, safe_power
from hkjax._variation import search
from hkjax._variation.integrand import Problem
from hkjax._variation.result import Doubt, Variation
from hkjax._variation.subsets import MAX_LISTED, Group, draw_others, padded

AllFinds = dict[int, search.Finds]  # by order

DRAWN = -1  # in place of a subset's coordinates: each sample draws its own
_MOST_UNSEEN = 0.1  # as a share of an order's value
_FEWEST_DRAWS = 8  # of each subset, on average; one in 3,000 is then never drawn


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
    max_growth: float  # how many times the first pass's work `rtol` may take

    @functools.cached_property
    def term_orders(self) -> np.ndarray:
        """The order of each term of all the groups in turn."""
        return np.concatenate([group.term_orders for group in self.groups])

    @functools.cached_property
    def last_terms(self) -> np.ndarray:
        """The number of each group's last term."""
        return np.cumsum([len(group.term_orders) for group in self.groups]) - 1

    def per_term(self, values: Sequence[float]) -> np.ndarray:
        """One value for each group, repeated for each of its terms."""
        return np.repeat(values, [len(group.term_orders) for group in self.groups])

    def searched_terms(self, order: int) -> np.ndarray:
        """The numbers of the terms that hold this order's finds."""
        return np.flatnonzero(self.term_orders == order)[:-1]


class Terms(NamedTuple):
    """Each term of all the groups in turn. With the L2 norm these are still squares."""

    values: jax.Array
    errors: jax.Array
    drawn_by_input: jax.Array | int
    num_samples: jax.Array | int
    doubts: dict[Doubt, jax.Array | bool]
    unseen: jax.Array  # as from `unseen_by_term`; it is in the errors too
    diverges: jax.Array | bool = False
    grid_sums: dict[int, dict[int, jax.Array]] | None = None
    correlated: jax.Array | None = None  # (term, replicate): estimates whose spread is not in `errors`


def standard_error(replicates: jax.Array) -> jax.Array:
    """That of the mean over the last axis: infinite for one replicate."""
    count = replicates.shape[-1]
    if count == 1:
        return jnp.full_like(replicates[..., 0], jnp.inf)
    deviations = replicates - replicates.mean(axis=-1, keepdims=True)
    return root_sum_of_squares(deviations) / math.sqrt(count * (count - 1))


def subset_table(group: Group, finds: AllFinds, dim: int, width: int) -> jax.Array:
    """A row for each of the group's terms: its subset, padded with `dim`, or `DRAWN`."""
    if group.listed:
        return jnp.asarray(padded(group.listed, dim, width))
    found = finds[group.order].subsets if group.num_searches else np.zeros((0, group.order), np.int32)
    rows = jnp.concatenate([found, np.full((1, group.order), DRAWN, np.int32)])
    return jnp.pad(rows, ((0, 0), (0, width - group.order)), constant_values=dim)


def resolve_draws(
    given: jax.Array, fractions: jax.Array, dim: int, found: jax.Array, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    """The subsets with a random one in each `DRAWN` row, and how many subsets each row stands for."""
    is_drawn = given[:, 0] == DRAWN
    # A subset that was found has a term of its own.
    drawn = draw_others(fractions, dim, found)
    num_found = ((found[:, 0] != DRAWN) & (found[:, 0] < dim)).sum().astype(dtype)
    num_others = float(math.comb(dim, given.shape[1])) - num_found
    return jnp.where(is_drawn[:, None], drawn, given), jnp.where(is_drawn, num_others, 1)


def unseen_by_term(
    problem: Problem, plan: Plan, finds: AllFinds, values: jax.Array, counts: jax.Array
) -> jax.Array:
    """For each term of drawn subsets, what rare strong ones may add to it. `counts` are the terms' draws."""
    allowances = jnp.zeros_like(lax.stop_gradient(values))
    for order, found in finds.items():
        terms = plan.searched_terms(order)
        draws_per_subset = counts[terms[-1] + 1] / float(math.comb(problem.faces.dim, order))
        allowances = allowances.at[terms[-1] + 1].set(search.unseen(found, values[terms], draws_per_subset))
    return allowances


def summarise(problem: Problem, plan: Plan, finds: AllFinds, terms: Terms) -> Variation:
    """Add the terms up in total, by order and by input."""
    orders = np.unique(plan.term_orders)
    # A row for each order, and a last one for the total.
    parts = np.vstack([orders[:, None] == plan.term_orders, np.ones(len(plan.term_orders), bool)])
    values = jnp.where(parts, terms.values[None], 0).sum(axis=1)
    errors, term_errors = root_sum_of_squares(jnp.where(parts, terms.errors[None], 0)), terms.errors
    if terms.correlated is not None:
        totals = jnp.where(parts[..., None], terms.correlated[None], 0).sum(axis=1)
        errors = jnp.hypot(errors, standard_error(totals))
        term_errors = jnp.hypot(term_errors, standard_error(terms.correlated))
    rounding = 4 * float(jnp.finfo(problem.program.graph.output.dtype).eps)
    errors = lax.stop_gradient(errors + rounding * values)
    term_errors = lax.stop_gradient(term_errors + rounding * terms.values)

    by_input = _by_input(problem, plan, finds, terms)
    # On a side of a few hundred floats f can hide detail between them, if it varies along that side at all.
    is_coarse = ((problem.faces.spacing() > 2**-8) & (by_input > 0.01 * values[-1])).any()
    unseen = jnp.where(parts, terms.unseen[None], 0).sum(axis=1)
    is_rare = (unseen > _MOST_UNSEEN * values).any() | _leaves_subsets_untried(plan, problem.faces.dim)
    flags = {Doubt.COARSE_BOX: is_coarse, Doubt.RARE: is_rare, **terms.doubts}
    doubts = sum(jnp.where(holds, np.int32(doubt), np.int32(0)) for doubt, holds in flags.items())
    term_values, grid_sums = terms.values, terms.grid_sums or {}
    if plan.norm == "l2":
        values, term_values, by_input, grid_sums = jax.tree.map(
            lambda x: safe_power(x, 0.5), (values, term_values, by_input, grid_sums)
        )
        errors, term_errors = _error_of_root(values, errors), _error_of_root(term_values, term_errors)
    listed = np.flatnonzero(plan.per_term([bool(group.listed) for group in plan.groups]))
    return Variation(
        value=values[-1],
        stderr=errors[-1],
        by_input=problem.as_inputs(by_input),
        num_samples=jnp.asarray(terms.num_samples).astype(jnp.int32),
        diverges=jnp.asarray(terms.diverges),
        reliable=jnp.isfinite(values[-1]) & (doubts == 0),
        _order_values=values[:-1],
        _order_errors=errors[:-1],
        _subset_values=term_values[listed],
        _subset_errors=term_errors[listed],
        _finds={k: (found.subsets, term_values[plan.searched_terms(k)]) for k, found in finds.items()},
        _grid_sums=grid_sums,
        kind=plan.kind,
        method=plan.method,
        notes=plan.notes,
        num_replicates=plan.num_replicates,
        _orders=tuple(orders.tolist()),
        _subsets=tuple(subset for group in plan.groups for subset in group.listed),
        _doubts=doubts,
    )


def _error_of_root(roots: jax.Array, errors: jax.Array) -> jax.Array:
    return jnp.where(roots > 0, errors / (2 * lax.stop_gradient(roots)), jnp.sqrt(errors))


def _leaves_subsets_untried(plan: Plan, dim: int) -> bool:
    """Whether an order that is too high to search has subsets that the draws may never meet."""
    draws = plan.num_samples * MAX_LISTED
    unsearched = [group for group in plan.groups if not (group.listed or group.num_searches)]
    return any(draws < _FEWEST_DRAWS * math.comb(dim, group.order) for group in unsearched)


def _by_input(problem: Problem, plan: Plan, finds: AllFinds, terms: Terms) -> jax.Array:
    dim, width = problem.faces.dim, plan.groups[-1].order
    table = jnp.concatenate([subset_table(group, finds, dim, width) for group in plan.groups])
    # Padding and `DRAWN` are out of range, and are dropped.
    own = jax.ops.segment_sum(jnp.repeat(terms.values, width), table.ravel(), dim)
    return own + terms.drawn_by_input
