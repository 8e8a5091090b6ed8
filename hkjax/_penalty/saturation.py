"""The penalties' reduction of the terms."""

import dataclasses

import jax
import jax.numpy as jnp

from hkjax._arrays import take_rows
from hkjax._terms.reductions import Reduction, Terms, magnitude
from hkjax._types import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Saturated(Reduction):
    """A term t counts for s log(1 + |t| / s), which spares large ones. `saturations` has s by order."""

    saturations: Array

    def measure(self, terms: Terms) -> Array:
        saturations = take_rows(self.saturations, terms.orders).astype(terms.values.dtype)[:, :, None]
        return saturations * jnp.log1p(magnitude(terms.values) / saturations)
