"""What the classical bounds and their estimators return."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import is_concrete


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """An upper bound on the gap (true risk less training risk); a pytree. `float()` gives its value.

    Attributes:
        value: the bound.
        confidence: the probability over the sample with which it holds; None if `in_expectation`.
        trivial: the bound that the loss's range alone gives.
        name: the theorem.
        quantity: what is bounded: "gap" or "|gap|" for one model, "sup gap" or "sup |gap|" over a
            class, "E[gap]" or "|E[gap]|" on average over samples, "leave-one-out gap" or "excess risk".
        assumptions: what the caller has to make true.
        rigorous: false if an `Estimate` stands in for a quantity that the theorem needs exactly.
        terms: named parts of the computation.

    Example:
        >>> from hkjax import bounds
        >>> bound = bounds.hoeffding(1000, loss_range=1.0)
        >>> bound.quantity, bound.in_expectation, float(bound.confidence)
        ('|gap|', False, 0.95)
    """

    value: Any
    confidence: Any
    trivial: Any
    name: str = jax.tree.static()
    quantity: str = jax.tree.static()
    assumptions: tuple[str, ...] = jax.tree.static()
    rigorous: bool = jax.tree.static(default=True)
    terms: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def in_expectation(self) -> bool:
        """Whether only the mean over samples is bounded, which says nothing sure of the sample at hand."""
        return "E[" in self.quantity

    @property
    def vacuous(self) -> Any:
        """Whether the bound is no better than the trivial one."""
        return self.value >= self.trivial * (1 - 1e-6)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        claim = f"{self.name}: {self.quantity} <= {_show(self.value)}"
        if self.confidence is not None:
            claim += f" with probability {_show(self.confidence, 7)}"
        if _is_readable(self.value) and _is_readable(self.trivial) and np.all(self.vacuous):
            claim += ", vacuous"
        if not self.rigorous:
            claim += ", from an estimate"
        return f"Bound({claim}; assumes {'; '.join(self.assumptions)})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A sampled value, which a bound accepts in place of a number; a pytree. `float()` gives its value.

    Attributes:
        value: the estimate.
        stderr: its standard error over the random draws, given the data. NaN for a maximum.
        name: what is estimated.
        kind: "estimate", or "lower_estimate" if it stands in for a supremum.
        num_samples: the number of draws.

    Example:
        >>> from hkjax import bounds
        >>> bounds.empirical_rademacher([[1.0], [-1.0]])
        Estimate(Rademacher complexity: 1 ± 0, estimate from 1024 draws)
    """

    value: Any
    stderr: Any
    name: str = jax.tree.static()
    kind: str = jax.tree.static()
    num_samples: int = jax.tree.static()

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        error = (
            "" if _is_readable(self.stderr) and np.isnan(self.stderr).all() else f" ± {_show(self.stderr, 2)}"
        )
        kind = self.kind.replace("_", " ")
        return f"Estimate({self.name}: {_show(self.value)}{error}, {kind} from {self.num_samples} draws)"


def mean_estimate(name: str, draws: Any, kind: str = "estimate") -> Estimate:
    """The mean of two or more independent draws."""
    return Estimate(draws.mean(), draws.std(ddof=1) / len(draws) ** 0.5, name, kind, len(draws))


def _is_readable(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jnp.ndarray | float | bool) and is_concrete(value)


def _show(value: Any, digits: int = 4) -> str:
    return f"{float(value):.{digits}g}" if _is_readable(value) and np.ndim(value) == 0 else str(value)
