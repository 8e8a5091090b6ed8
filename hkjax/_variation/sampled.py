"""The variation of a smooth function: its mixed partials, integrated by randomised QMC.

Each term has one independently scrambled sequence for each replicate. The unit of work is a block
of consecutive points of one sequence, so results do not depend on how units are cut into chunks.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._derivatives import engine
from hkjax._variation import devices, subsets
from hkjax._variation.problem import Problem, magnitude
from hkjax._variation.subsets import Group
from hkjax._variation.terms import Plan, Terms, mean_and_error, root_sum_of_squares

MAX_REFINED_POINTS = 2**20  # in one sequence
_MAX_REFINED_WORK = 2**10  # times the first pass


class _Tally(NamedTuple):
    sums: jax.Array  # (term, replicate)
    squares: jax.Array  # (term,)
    peaks: jax.Array  # (term,)
    by_input: jax.Array  # (dim,), for drawn subsets
    blocks: jax.Array  # (term,): how many blocks each of its sequences has given


@dataclasses.dataclass(frozen=True)
class _Integrator:
    """Integrates the terms of one group."""

    problem: Problem
    plan: Plan
    group: Group

    @property
    def num_terms(self) -> int:
        return len(self.group.term_orders)

    @property
    def length(self) -> int:
        """The points of each sequence in the first pass. A drawn order gets as many as a full list."""
        points = self.plan.num_samples // self.plan.num_replicates
        return points if self.group.listed else min(points * subsets.MAX_LISTED, _sequences.MAX_POINTS)

    @property
    def max_length(self) -> int:
        return max(self.length, MAX_REFINED_POINTS if self.plan.rtol else 1)

    @property
    def chunk_points(self) -> int:
        return engine.points_per_chunk(self.problem.program.graph, self.group.order, self.plan.platform)

    @property
    def block(self) -> int:
        return min(self.length, self.chunk_points, 1024)

    def empty(self) -> _Tally:
        dtype = jnp.promote_types(self.problem.program.graph.output.dtype, self.problem.faces.dtype)
        shapes = (
            (self.num_terms, self.plan.num_replicates),
            self.num_terms,
            self.num_terms,
            self.problem.faces.dim,
        )
        return _Tally._make(
            [*(jnp.zeros(shape, dtype) for shape in shapes), jnp.zeros(self.num_terms, np.int32)]
        )

    def first_pass(self) -> _Tally:
        """The same number of points for every term, in a loop that can be differentiated."""
        per_term = self.plan.num_replicates * (self.length // self.block)
        tally = self._add_units(self.empty(), self.num_terms * per_term, lambda unit: divmod(unit, per_term))
        return tally._replace(blocks=tally.blocks + self.length // self.block)

    def extend(self, tally: _Tally, blocks: jax.Array) -> _Tally:
        """Add this many blocks to the sequences of each term."""
        counts = blocks * self.plan.num_replicates
        ends = jnp.cumsum(counts)

        def locate(unit: jax.Array) -> tuple[jax.Array, jax.Array]:
            term = (unit[:, None] >= ends[:-1]).sum(axis=1, dtype=np.int32)
            return term, unit - (ends - counts - tally.blocks * self.plan.num_replicates)[term]

        return self._add_units(tally, ends[-1], locate)._replace(blocks=tally.blocks + blocks)

    def _add_units(self, tally: _Tally, total: Any, locate: Callable[[jax.Array], Any]) -> _Tally:
        first_total = self.num_terms * self.plan.num_replicates * (self.length // self.block)
        size = devices.chunk_size(first_total, self.chunk_points // self.block, self.plan.mesh)

        def on_chunk(chunk: jax.Array) -> Any:
            unit = chunk * size + jnp.arange(size, dtype=np.int32)
            term, position = locate(jnp.minimum(unit, total - 1))
            block, replicate = divmod(position, self.plan.num_replicates)
            samples, chosen = devices.spread(
                self._sample, self.plan.mesh, self.problem, (term, replicate, block)
            )
            samples = jnp.where((unit < total)[:, None], samples, 0).astype(tally.sums.dtype)
            by_input = tally.by_input * 0
            if not self.group.listed:
                by_input = by_input.at[chosen].add(samples[..., None])
            return term, replicate, samples, by_input

        def add(chunk: jax.Array, tally: _Tally) -> _Tally:
            term, replicate, samples, by_input = jax.checkpoint(on_chunk, prevent_cse=False)(chunk)
            frozen = lax.stop_gradient(samples)
            return tally._replace(
                sums=tally.sums.at[term, replicate].add(samples.sum(axis=1), mode="promise_in_bounds"),
                squares=tally.squares.at[term].add(jnp.square(frozen).sum(axis=1), mode="promise_in_bounds"),
                peaks=tally.peaks.at[term].max(frozen.max(axis=1), mode="promise_in_bounds"),
                by_input=tally.by_input + by_input,
            )

        return lax.fori_loop(np.int32(0), -(-total // np.int32(size)), add, tally)

    def _sample(self, problem: Problem, units: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array | None]:
        """The integrand at each unit's points, shaped (unit, point), and their subsets if drawn."""
        (term, replicate, block), faces, group = units, problem.faces, self.group
        seed = _sequences.seeds(problem.key, term * self.plan.num_replicates + replicate, group.order)
        index = block[:, None] * self.block + np.arange(self.block, dtype=np.int32)
        num_drawn = 0 if group.listed else group.order
        dim = num_drawn + (faces.dim if faces.anchor is None else group.order)
        fractions = _sequences.words(self.plan.sampler, seed[:, None], index, dim, self.max_length)
        # The barrier keeps XLA from scrambling again in each kernel that reads the points.
        fractions = lax.optimization_barrier(fractions.reshape(-1, dim))
        if group.listed:
            chosen = jnp.repeat(jnp.asarray(group.table(faces.dim))[term], self.block, axis=0)
        else:
            chosen = subsets.draw(fractions[:, :num_drawn], faces.dim)
        unit = _sequences.to_unit(fractions[:, num_drawn:], faces.dtype)
        points = faces.place(unit) if faces.anchor is None else faces.on_face(chosen, unit, faces.anchor)
        directions = problem.as_inputs(faces.directions(chosen))
        partials = engine.partials(problem.program, problem.as_inputs(points), directions, group.orders)
        # The directions that pad a shorter subset are zero, and so are the partials along them.
        is_own = (chosen < faces.dim).sum(axis=1, dtype=np.int32) == np.array(group.orders, np.int32)[:, None]
        partials = jnp.where(is_own[..., None], partials.reshape(*is_own.shape, -1), 0)
        samples = problem.weigh(magnitude(partials, self.plan.norm).sum(axis=(0, 2)), chosen)
        if group.listed:
            return samples.reshape(index.shape), None
        return float(math.comb(faces.dim, group.order)) * samples.reshape(index.shape), chosen.reshape(
            *index.shape, -1
        )


class _Estimates(NamedTuple):
    values: jax.Array
    errors: jax.Array
    points: jax.Array  # in one sequence


def _estimates(integrators: Sequence[_Integrator], tallies: Sequence[_Tally]) -> _Estimates:
    points = jnp.concatenate([t.blocks * part.block for part, t in zip(integrators, tallies, strict=True)])
    sums = jnp.concatenate([tally.sums for tally in tallies])
    points = points.astype(sums.dtype)
    return _Estimates(*mean_and_error(sums / jnp.maximum(points, 1)[:, None]), points)


def _is_accurate(plan: Plan, estimates: _Estimates) -> jax.Array:
    # The L2 norm's terms are squares, and a root halves the relative error.
    tolerance = (plan.rtol or math.inf) * (2 if plan.norm == "l2" else 1)
    return ~(root_sum_of_squares(estimates.errors) > tolerance * estimates.values.sum())


def _refine(integrators: Sequence[_Integrator], plan: Plan) -> list[_Tally]:
    """Double the points of the terms that cut the error most for their cost, until it is small enough."""

    def per_term(value: Callable[[_Integrator], Any]) -> np.ndarray:
        return np.concatenate([np.full(part.num_terms, value(part)) for part in integrators])

    first, longest = per_term(lambda part: float(part.length)), per_term(lambda part: part.max_length)
    cost = per_term(lambda part: 2.0**part.group.order)
    ends = np.cumsum([part.num_terms for part in integrators])

    def advance(state: tuple[list[_Tally], jax.Array]) -> tuple[list[_Tally], jax.Array]:
        tallies = [
            part.extend(tally, blocks)
            for part, tally, blocks in zip(integrators, state[0], jnp.split(state[1], ends[:-1]), strict=True)
        ]
        estimates = _, errors, points = _estimates(integrators, tallies)
        work = points * cost.astype(points.dtype)
        gain = jnp.where(points < longest.astype(points.dtype), jnp.square(errors / errors.max()) / work, 0)
        goes_on = ~_is_accurate(plan, estimates) & (work.sum() < _MAX_REFINED_WORK * float(first @ cost))
        doubles = goes_on & (gain > 0) & (gain >= gain.max() / 4)
        return tallies, jnp.where(doubles, jnp.concatenate([tally.blocks for tally in tallies]), 0)

    blocks = per_term(lambda part: part.length // part.block).astype(np.int32)
    start = [part.empty() for part in integrators], jnp.asarray(blocks)
    return lax.while_loop(lambda state: state[1].any(), advance, start)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refined_tallies(problem: Problem, plan: Plan) -> list[_Tally]:
    return _refine([_Integrator(problem, plan, group) for group in plan.groups], plan)


@_refined_tallies.defjvp
def _refuse_gradient(plan: Plan, primals: Any, tangents: Any) -> Any:
    raise ValueError(
        "rtol makes the work depend on the values, which has no gradient. Use num_samples instead."
    )


def estimate(problem: Problem, plan: Plan) -> Terms:
    """Every term's integral, with its standard error over the replicates."""
    integrators = [_Integrator(problem, plan, group) for group in plan.groups]
    tallies = _refined_tallies(problem, plan) if plan.rtol else [part.first_pass() for part in integrators]
    estimates = values, errors, points = _estimates(integrators, tallies)
    by_input = sum(
        tally.by_input / (tally.blocks[0] * part.block * plan.num_replicates).astype(values.dtype)
        for part, tally in zip(integrators, tallies, strict=True)
        if not part.group.listed
    )
    num_subsets = sum(len(group.listed) or subsets.MAX_LISTED for group in plan.groups)
    # Sampling can miss a pole on the boundary altogether, so the corners are tried too.
    corners = problem.values(jnp.stack([problem.faces.lower, problem.faces.upper]))
    values += (
        jnp.where(jnp.isfinite(corners), 0, jnp.abs(lax.stop_gradient(corners))).max().astype(values.dtype)
    )
    return Terms(
        values,
        errors,
        by_input,
        num_samples=jnp.round(points.sum() * plan.num_replicates / num_subsets),
        reliable=_is_accurate(plan, estimates) & ~_is_dominated(tallies, points, plan),
    )


def _is_dominated(tallies: Sequence[_Tally], points: jax.Array, plan: Plan) -> jax.Array:
    """Whether one sample holds much of the sum of squares, as when the variance is infinite."""
    peak = (jnp.concatenate([tally.peaks for tally in tallies]) / points).max()
    squares = (jnp.concatenate([tally.squares for tally in tallies]) / jnp.square(points)).sum()
    return jnp.square(peak) > squares * max(0.25, 256 / plan.num_samples)
