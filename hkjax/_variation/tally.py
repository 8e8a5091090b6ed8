"""The running totals of the sampled integrands, from which the values and the checks on them follow."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._types import Array
from hkjax._variation.integrand import Problem
from hkjax._variation.terms import Plan


class Tally(NamedTuple):
    """A row for each term."""

    sums: jax.Array  # (term, replicate, part): the integrand, then any partial with its sign
    squares: jax.Array  # (term,), in the square of the term's peak, so that they cannot overflow
    peaks: jax.Array  # (term,)
    by_input: jax.Array  # (group, dim), for drawn subsets
    blocks: Array  # (term,): how many blocks are done

    @classmethod
    def empty(cls, problem: Problem, plan: Plan, num_parts: int) -> Self:
        num_terms = len(plan.term_orders)
        sums = problem.zeros((num_terms, plan.num_replicates, num_parts))
        per_term = problem.zeros(num_terms)
        by_input = problem.zeros((len(plan.groups), problem.faces.dim))
        return cls(sums, per_term, per_term, by_input, np.zeros(num_terms, np.int32))

    def add(self, samples: jax.Array, terms: jax.Array | slice) -> Self:
        """Count samples shaped (row, replicate, point, part) towards each row's term."""
        samples = samples.astype(self.sums.dtype)
        sizes = lax.stop_gradient(samples[..., 0])
        peaks = self.peaks.at[terms].max(sizes.max(axis=(1, 2)), mode="promise_in_bounds")
        units = jnp.maximum(peaks, np.finfo(peaks.dtype).tiny)
        earlier = self.squares * jnp.square(self.peaks / units)
        added = jnp.square(sizes / units[terms][:, None, None]).sum(axis=(1, 2))
        return self._replace(
            sums=self.sums.at[terms].add(samples.sum(axis=2), mode="promise_in_bounds"),
            squares=earlier.at[terms].add(added, mode="promise_in_bounds"),
            peaks=peaks,
        )
