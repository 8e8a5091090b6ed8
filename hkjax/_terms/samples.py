"""What the loop's totals say of each term."""

from typing import NamedTuple

import jax
import numpy as np

from hkjax._arrays import array_library, stop_gradient
from hkjax._terms import echo
from hkjax._terms.evaluate import Totals
from hkjax._terms.plan import Plan, Rounds
from hkjax._terms.tally import Tally
from hkjax._types import Array


class Done(NamedTuple):
    """An entry for each group."""

    totals: list[Totals]
    runs: list[Array]  # how many are done at each site


class Samples(NamedTuple):
    """The last axis is that of the terms.

    Attributes:
        replicates: the means of each replicate, shaped (replicate, term).
        peaks: the largest sample.
        squares: the sum of the samples' squares, with the peak as the unit.
        signed: like `replicates`, but of the terms with their signs, where there is an anchor.
        rounding: what it may add to the value, in corner sums and in partials that cancel.
    """

    values: Array
    replicates: Array
    counts: Array
    peaks: Array
    squares: Array
    signed: Array | None
    rounding: Array


def read_samples(plan: Plan, done: Done) -> Samples:
    """The samples of all the groups, in the order of the terms."""

    def joined(*by_group: Array) -> Array:
        array = by_group[0] if len(by_group) == 1 else array_library(by_group).concatenate(by_group, axis=-1)
        return array if plan.positions is None else array[..., plan.positions]

    tallies = (_by_term(rounds, each.tally) for rounds, each in zip(plan.rounds, done.totals, strict=True))
    tally: Tally = jax.tree.map(joined, *tallies)
    dtype = tally.sums.dtype
    longest = joined(
        *(_lengths(each, runs, dtype) for each, runs in zip(plan.rounds, done.runs, strict=True))
    )
    shares = (np.array(plan.counts) / max(plan.counts)).astype(dtype)
    lengths, counts = shares[:, None] * longest[None], longest * shares.sum()
    peaks, squares = stop_gradient(tally).squares_in_peaks(axis=0)
    return Samples(
        tally.sums.sum(axis=0) / counts,
        stop_gradient(tally.sums) / lengths,
        counts,
        peaks,
        squares,
        None if tally.signed is None else tally.signed / lengths,
        np.zeros(1, dtype) if tally.rounding is None else tally.rounding.sum(axis=0) / counts,
    )


def _by_term(rounds: Rounds, tally: Tally) -> Tally:
    """Shaped (replicate, term), with one row for the spread. A term's several ways are pooled."""
    group = rounds.group
    if rounds.recipe.kept.echo:
        tally = echo.as_rounding(tally)
    flat = jax.tree.map(lambda totals: totals.swapaxes(0, 1).reshape(totals.shape[1], -1), tally)
    flat = flat.with_pooled_spread()
    if group.entries is None:
        return flat
    pooled, *others = (jax.tree.map(lambda totals, way=way: totals[:, way], flat) for way in group.entries)
    for other in others:
        pooled = pooled.plus(other)
    return pooled


def _lengths(rounds: Rounds, runs: Array, dtype: np.dtype) -> Array:
    """For each of a group's terms, the samples of its longest replicate."""
    group = rounds.group
    num_ways = 1 if group.entries is None else len(group.entries)
    # A padded run holds fewer samples than points.
    per_run = (num_ways * np.array(rounds.lengths) / rounds.first_runs).astype(dtype)
    by_site = runs.astype(dtype) * per_run
    return by_site[:1].repeat(len(group.terms)) if group.is_correlated else by_site


def standard_error(replicates: Array) -> Array:
    """That of the mean over the first axis: infinite for one replicate."""
    count = len(replicates)
    if count == 1:
        return np.full(replicates.shape[1:], np.inf, replicates.dtype)
    xp, replicates = array_library(replicates), stop_gradient(replicates)
    # No estimate is negative, so with the mean as their unit the squares cannot overflow.
    mean = replicates.mean(axis=0)
    unit = xp.maximum(mean, np.finfo(mean.dtype).tiny)
    squares = xp.square((replicates - mean[None]) / unit[None]).sum(axis=0)
    return unit * xp.sqrt(squares / (count * (count - 1)))
