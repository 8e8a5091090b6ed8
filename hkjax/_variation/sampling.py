"""One loop that draws points for every term, evaluates the integrand and keeps the sums.

Each term has one independently scrambled sequence for each replicate. A unit of work is the next
block of points in all the sequences of one term, so results do not depend on how units are cut into
chunks. Orders differ only in the branch that takes the derivatives; the rest is compiled once.
"""

import dataclasses
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _sequences
from hkjax._cost import power_of_two_below
from hkjax._derivatives.partials import leading, partials
from hkjax._types import Array
from hkjax._variation import devices, subsets
from hkjax._variation.corners import signed_total
from hkjax._variation.integrand import Problem, magnitude
from hkjax._variation.subsets import Group
from hkjax._variation.tally import Tally
from hkjax._variation.terms import DRAWN, AllFinds, Plan, resolve_draws, subset_table

_MAX_REFINED_LENGTH = 2**20
_MAX_COORDINATES_AT_ONCE = 2**24


class _Schedule(NamedTuple):
    """Which units each chunk takes. Units are numbered term by term, and a chunk stays within one group."""

    term_ends: Array  # (term,): one past each term's last unit
    chunk_ends: Array  # (group,): one past each group's last chunk
    groups: Array  # (group, 3): its chunks' size, its origin, and one past its last unit
    offsets: Array  # (term,): unit u of a term is its block u + offset

    @classmethod
    def make(cls, done: Array, blocks: Array, last_terms: np.ndarray, sizes: np.ndarray) -> Self:
        """The schedule that adds `blocks` to those `done`, with `sizes` units in each group's chunks."""
        xp = np if isinstance(blocks, np.ndarray) else jnp
        term_ends = xp.cumsum(blocks, dtype=np.int32)
        group_ends = term_ends[last_terms]
        num_units = xp.diff(group_ends, prepend=np.int32(0))
        num_chunks = -(-num_units // sizes)
        chunk_ends = xp.cumsum(num_chunks, dtype=np.int32)
        first_units = group_ends - num_units
        first_chunks = chunk_ends - num_chunks
        # Chunk c of a group starts at unit c * size + origin.
        origins = first_units - first_chunks * sizes
        groups = xp.stack([sizes, origins, group_ends], axis=1)
        # A term's last unit is its last block.
        return cls(term_ends, chunk_ends, groups, done + blocks - term_ends)

    def units_of(self, chunk: jax.Array, length: int) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """The chunk's group, then for each of `length` units its term, its block and whether it is real."""
        group = (chunk >= self.chunk_ends[:-1]).sum(dtype=np.int32)
        size, origin, end = jnp.asarray(self.groups)[group]
        position = np.arange(length, dtype=np.int32)
        unit = chunk * size + origin + position
        is_real = (position < size) & (unit < end)
        unit = jnp.minimum(unit, end - 1)  # Padding repeats the last unit, so that it is a valid point.
        term = (unit[:, None] >= self.term_ends[None, :-1]).sum(axis=1, dtype=np.int32)
        return group, term, unit + jnp.asarray(self.offsets)[term], is_real


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Samples the terms of all the plan's groups, numbered in turn."""

    problem: Problem
    plan: Plan
    finds: AllFinds

    @functools.cached_property
    def first_blocks(self) -> np.ndarray:
        """The blocks that `num_samples` gives each term. Drawn subsets get as many as a full list."""
        plan, length = self.plan, self.plan.num_samples // self.plan.num_replicates
        lengths = np.full(len(plan.term_orders), length)
        drawn = [last for last, group in zip(plan.last_terms, plan.groups, strict=True) if not group.listed]
        lengths[drawn] = min(length * subsets.MAX_LISTED, _sequences.MAX_POINTS)
        return (lengths // self.block).astype(np.int32)

    @functools.cached_property
    def max_length(self) -> int:
        """The most points that one sequence may give."""
        return max(int(self.first_blocks.max()) * self.block, _MAX_REFINED_LENGTH if self.plan.rtol else 1)

    @functools.cached_property
    def block(self) -> int:
        """The points of one sequence in a unit: a power of two that fits every group's chunk."""
        room = min(map(self._chunk_points, self.plan.groups)) // self.plan.num_replicates
        return min(self.plan.num_samples // self.plan.num_replicates, power_of_two_below(room))

    def empty(self) -> Tally:
        return Tally.empty(self.problem, self.plan, num_parts=2)

    def extend(self, tally: Tally, blocks: Array) -> Tally:
        """Add this many blocks to each term. With NumPy counts the loop can be differentiated."""
        sizes = self._units_per_chunk()
        schedule = _Schedule.make(tally.blocks, blocks, self.plan.last_terms, sizes)
        table = self._table()
        branches = [functools.partial(self._on_group, number, size) for number, size in enumerate(sizes)]

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def on_chunk(chunk: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array | None]:
            group, term, block, is_real = schedule.units_of(chunk, sizes.max())
            samples, by_input = lax.switch(
                group, branches, table[term], self._fractions(term, block), is_real
            )
            return term, samples, by_input

        def add(chunk: jax.Array, tally: Tally) -> Tally:
            term, samples, by_input = on_chunk(chunk)
            tally = tally.add(samples, term)
            return tally if by_input is None else tally._replace(by_input=tally.by_input + by_input)

        totals = lax.fori_loop(np.int32(0), schedule.chunk_ends[-1], add, tally)
        return totals._replace(blocks=tally.blocks + blocks)

    def _chunk_points(self, group: Group) -> int:
        most = self.problem.points_per_chunk(group.order, self.plan.platform)
        return max(min(most, _MAX_COORDINATES_AT_ONCE // self._num_coordinates(group)), 1)

    def _units_per_chunk(self) -> np.ndarray:
        totals = np.diff(np.cumsum(self.first_blocks)[self.plan.last_terms], prepend=0).tolist()
        points_per_unit = self.plan.num_replicates * self.block
        num_devices = devices.count_devices(self.plan.mesh)
        most = [self._chunk_points(group) * num_devices // points_per_unit for group in self.plan.groups]
        return np.array(
            [devices.chunk_size(*pair, None) for pair in zip(totals, most, strict=True)], np.int32
        )

    def _num_coordinates(self, group: Group) -> int:
        """A drawn subset takes the first coordinates of a point."""
        faces = self.problem.faces
        return (0 if group.listed else group.order) + (faces.dim if faces.anchor is None else group.order)

    def _table(self) -> jax.Array:
        width, dim = self.plan.groups[-1].order, self.problem.faces.dim
        return jnp.concatenate([subset_table(group, self.finds, dim, width) for group in self.plan.groups])

    def _fractions(self, term: jax.Array, block: jax.Array) -> jax.Array:
        """Each unit's points, shaped (unit, replicate * point, coordinate)."""
        plan, dim = self.plan, max(map(self._num_coordinates, self.plan.groups))
        stream = term[:, None] * plan.num_replicates + np.arange(plan.num_replicates, dtype=np.int32)[None]
        index = block[:, None, None] * self.block + np.arange(self.block, dtype=np.int32)[None, None]
        seed = _sequences.seeds(self.problem.key, stream[..., None])
        fractions = _sequences.words(plan.sampler, seed, index, dim, self.max_length)
        # The barrier keeps XLA from scrambling again in each kernel that reads the points.
        return lax.optimization_barrier(fractions.reshape(len(term), -1, dim))

    def _on_group(
        self, number: int, size: int, listed: jax.Array, fractions: jax.Array, is_real: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """The integrand on the first `size` units, shaped (unit, replicate, point, 2), and by input."""
        plan, group, dim = self.plan, self.plan.groups[number], self.problem.faces.dim
        rows = fractions[:size, :, : self._num_coordinates(group)].reshape(size * fractions.shape[1], -1)
        given = chosen = jnp.repeat(listed[:size, : group.order], fractions.shape[1], axis=0)
        dtype = self.problem.sum_dtype
        if not group.listed:
            found = subset_table(group, self.finds, dim, group.order)
            chosen, counts = resolve_draws(given, rows[:, : group.order], dim, found, dtype)
            rows = rows[:, group.order :]
        integrand = functools.partial(_integrand, group, plan.norm)
        samples = devices.map_rows(
            integrand, self.problem, (chosen, rows), self._chunk_points(group), plan.mesh
        ).astype(dtype)
        samples = samples if group.listed else counts[:, None] * samples
        samples = samples.reshape(size, plan.num_replicates, -1, 2)
        samples = jnp.where(is_real[:size, None, None, None], samples, 0)
        by_input = None
        if not all(group.listed for group in plan.groups):
            by_input = self.problem.zeros((len(plan.groups), dim))
            if not group.listed:
                drawn = jnp.where(given == DRAWN, samples[..., 0].reshape(-1, 1), 0)
                by_input = by_input.at[number, chosen].add(drawn, mode="drop")
        return jnp.pad(samples, ((0, len(is_real) - size), (0, 0), (0, 0), (0, 0))), by_input


def _integrand(group: Group, norm: str, problem: Problem, rows: tuple[jax.Array, jax.Array]) -> jax.Array:
    (chosen, fractions), faces = rows, problem.faces
    unit = _sequences.to_unit(fractions, faces.dtype)
    if faces.anchor is None:
        points = faces.place_inside(unit)
    else:
        points = faces.on_face(chosen, unit, faces.anchor, inside=True)
    directions = problem.as_inputs(faces.directions(chosen))
    chain = partials(problem.program, problem.as_inputs(points), directions, leading(group.orders))
    chain = chain.reshape(len(group.orders), len(points), -1)
    # A shorter subset is padded with zero directions. Its own partial comes earlier in the chain.
    partial = jnp.where(chosen[:, :1] < faces.dim, chain[0], 0)
    for order, later in zip(group.orders[1:], chain[1:], strict=True):
        partial = jnp.where(chosen[:, order - 1, None] < faces.dim, later, partial)
    samples = problem.weigh(magnitude(partial, norm).sum(axis=1), chosen)
    return jnp.stack([samples, signed_total(lax.stop_gradient(partial))], axis=1)
