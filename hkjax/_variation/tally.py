"""The running totals of the sampled integrands, from which the values and the checks on them follow."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._variation.integrand import Problem


class Tally(NamedTuple):
    """A row for each term."""

    sums: jax.Array  # (term, replicate, part): the integrand, then any partial with its sign
    squares: jax.Array  # (term,), in the square of the term's peak, so that they cannot overflow
    peaks: jax.Array  # (term,)
    by_input: Any = None  # (group, dim), for drawn subsets
    blocks: Any = None  # (term,): how many blocks are done

    @classmethod
    def empty(cls, problem: Problem, num_terms: int, num_replicates: int, num_parts: int) -> Self:
        per_term = problem.zeros(num_terms)
        return cls(problem.zeros((num_terms, num_replicates, num_parts)), per_term, per_term)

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
