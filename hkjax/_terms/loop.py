"""The one loop that draws a group's points, evaluates its terms there and keeps the totals.

Outside jit the loop is Python's. Only the evaluation is then compiled for each new function.
"""

import operator
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import lax

from hkjax import _arrays, _sequences
from hkjax._arrays import array_library, is_concrete, take_rows
from hkjax._progress import ProgressBar
from hkjax._terms.black_box import BlackBox
from hkjax._terms.evaluate import Items, Pools, Totals, Work, evaluate
from hkjax._terms.plan import Plan, Rounds, Sequences
from hkjax._terms.problem import Problem
from hkjax._terms.search import AllFinds, slots_of
from hkjax._terms.sources import Draws, HostSource, TracedSource
from hkjax._terms.stencils import Axes
from hkjax._terms.tally import Tally
from hkjax._types import Array

_MOST_IN_NUMPY = 2**17  # coordinates; it scrambles these in a hundredth of the time that compiling takes


class _Runs(NamedTuple):
    """The work of one round. Padding comes last, and repeats a real run."""

    sites: Array
    numbers: Array  # of each run within its site
    is_real: Array


def first_pass(problem: Problem, plan: Plan, rounds: Rounds, finds: AllFinds, is_traced: bool) -> Totals:
    """The totals over the planned points, shaped (site, replicate, term of the site)."""
    runs, count = rounds.first_runs, _num_rounds(rounds, rounds.first_runs)
    # Where a round has one run of every site, it has the shape of the totals, and needs no zeros to add to.
    is_sweep = rounds.capacity == len(runs) and (runs == count).all()
    start = None if is_sweep and (count == 1 or not is_traced) else nothing(problem, rounds)
    return extend(problem, plan, rounds, finds, start, 0 * runs, runs, is_traced)


def nothing(problem: Problem, rounds: Rounds) -> Totals:
    """The totals before any point."""
    group, kept = rounds.group, rounds.recipe.kept
    width = group.stencil.width * len(group.slots) // group.num_sites
    tally = Tally.empty(problem.zeros((group.num_sites, rounds.num_tallied, width)), kept)
    return Totals(tally, problem.zeros(problem.dim) if group.is_searched else None)


def extend(
    problem: Problem,
    plan: Plan,
    rounds: Rounds,
    finds: AllFinds,
    totals: Totals | None,
    done: Array,
    more: Array,
    is_traced: bool,
) -> Totals:
    """Add so many runs to those done at each site. With NumPy counts the loop can be differentiated."""
    count = _num_rounds(rounds, more)

    def advance(number: Array | int, totals: Totals | None) -> Totals:
        runs = _runs_of_round(rounds, number, done, more)
        found = _on_runs(problem, plan, rounds, finds, runs)
        bar.advance()
        return found if totals is None else _added(totals, found, runs)

    with ProgressBar("sampling", None if is_traced else int(count), plan.options.progress) as bar:
        return cast(Totals, _arrays.fori_loop(count, advance, totals, is_traced))


def _num_rounds(rounds: Rounds, runs: Array) -> Array | int:
    count = -(-runs.sum(dtype=np.int32) // rounds.capacity)
    return int(count) if is_concrete(count) else count


def _runs_of_round(rounds: Rounds, number: Array | int, done: Array, more: Array) -> _Runs:
    xp = array_library(number, done, more)
    ends = xp.cumsum(more, dtype=np.int32)
    place = number * rounds.capacity + np.arange(rounds.capacity, dtype=np.int32)
    is_real, place = place < ends[-1], xp.minimum(place, ends[-1] - 1)
    sites = xp.searchsorted(ends, place, side="right").astype(np.int32) if len(more) > 1 else 0 * place
    return _Runs(sites, place + take_rows(done + more - ends, sites), is_real)


def _on_runs(problem: Problem, plan: Plan, rounds: Rounds, finds: AllFinds, runs: _Runs) -> Totals:
    """The totals of each run, shaped (run, replicate, term of its site)."""
    group, sequences, source = rounds.group, rounds.sequences, problem.source
    slots = slots_of(finds, group.slots.shape[1]) if group.is_searched else group.slots
    pools = None if group.pools is None else Pools(*group.pools, slots if group.is_searched else None)
    given: Array | Draws = _scrambled(problem.key, sequences, runs, rounds.first_runs)
    if isinstance(problem.function, BlackBox):
        given = np.asarray(given)
    if isinstance(source, HostSource):
        given = _drawn_ahead(source, plan, rounds, np.asarray(given), int(runs.numbers[0]))
    traced_source = source if isinstance(source, TracedSource) else None
    work = Work(problem.function, Axes.of(problem), problem.reduction, traced_source, given, pools)

    shape = rounds.capacity, rounds.num_tallied, len(slots) // group.num_sites
    run, replicate, slot = np.indices(shape, np.int32).reshape(3, -1)
    own_slots = take_rows(slots, slot if group.shares_points else runs.sites[run])
    is_echo = replicate == sequences.num_replicates
    sequence = run * sequences.num_replicates + replicate % sequences.num_replicates
    is_real = runs.is_real[run] & ~is_echo
    items = Items(sequence, own_slots, is_real, is_echo if rounds.recipe.kept.echo else None)
    return evaluate(work, items, rounds.recipe, shape[:2])


def _drawn_ahead(source: HostSource, plan: Plan, rounds: Rounds, fractions: np.ndarray, number: int) -> Draws:
    shape = fractions.shape[:2]
    replicate, index = np.indices(shape).reshape(2, -1)
    places = np.stack([replicate, number * shape[1] + index])
    has_cells = rounds.group.stencil.num_moved > 0
    draws = source.draw(fractions.reshape(len(index), -1), places, plan.num_samples, has_cells)
    is_real = (places[1] < np.array(plan.counts)[replicate]).astype(draws.points.dtype)
    draws = draws._replace(weights=is_real if draws.weights is None else is_real * draws.weights)
    return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), draws)


def _added(totals: Totals, found: Totals, runs: _Runs) -> Totals:
    num_sites = len(totals.tally.sums)
    sites = array_library(runs).where(runs.is_real, runs.sites, num_sites)
    tally = totals.tally.plus(found.tally, None if num_sites == len(sites) == 1 else sites)
    return Totals(tally, jax.tree.map(operator.add, totals.drawn_by_input, found.drawn_by_input))


def _scrambled(key: Array, sequences: Sequences, runs: _Runs, runs_by_site: np.ndarray) -> Array:
    """The points of these runs, shaped (run · replicate, point, coordinate)."""
    replicates = np.arange(sequences.num_replicates, dtype=np.int32)[None]
    sites, numbers = runs.sites[:, None], runs.numbers[:, None]
    if sequences.are_blocks:
        streams, numbers = sites + 0 * replicates, numbers + replicates * take_rows(runs_by_site, sites)
    else:
        streams, numbers = sites * sequences.num_replicates + replicates, numbers + 0 * replicates
    arguments = key, sequences, streams.reshape(-1, 1), numbers.reshape(-1, 1)
    if not is_concrete(key, runs):
        # The barrier keeps XLA from scrambling again in each kernel that reads the points.
        return lax.optimization_barrier(_scramble(*arguments))
    size = streams.size * sequences.run * sequences.num_coordinates
    return (_scramble if size <= _MOST_IN_NUMPY else _scramble_compiled)(*arguments)


def _scramble(key: Array, sequences: Sequences, streams: Array, numbers: Array) -> Array:
    index = numbers * sequences.run + np.arange(sequences.run, dtype=np.int32)[None]
    seed = _sequences.seeds(key, streams, sequences.label)
    return _sequences.words(sequences.sampler, seed, index, sequences.num_coordinates, sequences.max_length)


_scramble_compiled = jax.jit(_scramble, static_argnums=1)
