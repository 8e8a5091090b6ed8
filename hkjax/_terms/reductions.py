"""What is made of the signed terms before they are averaged. Each caller of the estimator brings its own."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import ArrayT, array_library, take_rows
from hkjax._types import Array, Norm


class Terms(NamedTuple):
    """Signed terms, each times its inputs' scales, and the subsets that they belong to.

    Attributes:
        values: shaped (point, row, output, column). Each row and column is a subset.
        inputs: the subsets' members in turn, each of which broadcasts to (point, row, column). A shorter
            subset is filled up with the number of inputs.
        orders: the subsets' sizes, which broadcast likewise.
    """

    values: Array
    inputs: Sequence[Array]
    orders: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Reduction:
    """The weighted size of each term, or its square. A subclass overrides `measure`.

    `order_weights` is indexed by order. Either kind of weight may be None.
    """

    order_weights: Array | None = None
    input_weights: Array | None = None
    norm: Norm = jax.tree.static(default="l1")

    @property
    def power(self) -> int:
        return 2 if self.norm == "l2" else 1

    def measure(self, terms: Terms) -> Array:
        """What each value counts for, in its shape: at least 0, and NaN where the value is."""
        return magnitude(terms.values, self.norm)

    def __call__(self, terms: Terms) -> Array:
        """The samples to average, shaped (point, row, column): the outputs are added, and weighted."""
        return self.weigh(self.measure(terms).sum(axis=-2), terms.inputs, terms.orders)

    def of_rounding(self, errors: Terms) -> Array:
        """What errors of these sizes in the terms may add to the samples, whatever their signs."""
        return self.weigh(magnitude(errors.values, self.norm).sum(axis=-2), errors.inputs, errors.orders)

    def weigh(self, sizes: ArrayT, inputs: Sequence[Array], orders: Array) -> ArrayT:
        """Each size times the weight of its subset."""
        weighted: Array = sizes
        if self.order_weights is not None:
            weighted = weighted * take_rows(self.order_weights, orders).astype(sizes.dtype)
        if self.input_weights is not None:
            own = self.input_weights.astype(sizes.dtype)
            weights = array_library(own).append(own, np.ones(1, sizes.dtype))
            for member in inputs:
                weighted = weighted * take_rows(weights, member)
        return cast(ArrayT, weighted)


def members_of(subsets: Array, num_inputs: int) -> tuple[list[Array], Array]:
    """The `inputs` and `orders` of subsets that lie along the last axis."""
    members = [subsets[..., j] for j in range(subsets.shape[-1])]
    return members, (subsets < num_inputs).sum(axis=-1, dtype=np.int32)


def magnitude(x: ArrayT, norm: Norm = "l1") -> ArrayT:
    """|x|, whose gradient is zero at zero, or x² for the L2 norm."""
    if norm == "l2":
        return cast(ArrayT, x * x)
    return cast(ArrayT, np.abs(x) if array_library(x) is np else _size(x))


# Not x · sign(x), which XLA does not vectorise inside a sum.
_size = jax.custom_jvp(lambda x: jnp.abs(x))
_size.defjvps(lambda tangent, _, x: tangent * jnp.sign(x))


def signed_total(outputs: Array) -> Array:
    """One number from the last axis. The weights differ, since a softmax's outputs add up to a constant."""
    weights = np.linspace(1, 0.5, outputs.shape[-1]).astype(outputs.dtype)
    return (outputs * weights.reshape(*[1] * (outputs.ndim - 1), -1)).sum(axis=-1)
