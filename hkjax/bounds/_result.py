"""What the classical bounds and their estimators return."""

import dataclasses

import jax
import numpy as np

from hkjax._checks import check_choice
from hkjax._claims import Kind, Number, Statement, is_readable, with_upper_kind
from hkjax._stored import stored
from hkjax._types import Array, Numeric


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bound(Number):
    """An upper bound on a risk, or on the gap (true less training risk); a pytree. `float()` gives it.

    Attributes:
        value: the bound.
        confidence: the probability over the sample with which it holds; None if `in_expectation`.
        trivial: the bound that the loss's range alone gives.
        name: the theorem.
        quantity: what is bounded: "gap" or "|gap|" for one model, "sup gap" or "sup |gap|" over a
            class, "E[gap]" or "|E[gap]|" on average over samples, "leave-one-out gap", "excess risk",
            "risk", or "Gibbs risk" for the mean over a posterior.
        assumptions: what the caller has to make true.
        kind: "upper_bound", or "upper_estimate" if an `Estimate` stands in for a quantity that the theorem
            needs exactly, or if an assumption is seen to fail.
        terms: named parts of the computation.

    Examples:
        >>> from hkjax import bounds
        >>> bound = bounds.hoeffding(1000, loss_range=1.0)
        >>> bound.quantity, bound.in_expectation, float(bound.confidence)
        ('|gap|', False, 0.95)
    """

    value: Numeric
    confidence: Numeric | None
    trivial: Numeric
    name: str = jax.tree.static()
    quantity: str = jax.tree.static()
    assumptions: tuple[str, ...] = jax.tree.static()
    kind: Kind = jax.tree.static(default=Kind.UPPER_BOUND)
    terms: dict[str, Numeric] = dataclasses.field(default_factory=dict)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(with_upper_kind(state))

    @property
    def in_expectation(self) -> bool:
        """Whether only the mean over samples is bounded, which says nothing sure of the sample at hand."""
        return "E[" in self.quantity

    @property
    def vacuous(self) -> Array | np.bool_ | bool:
        """Whether the bound is no better than the trivial one."""
        return self.value >= self.trivial * (1 - 1e-6)

    def _statement(self) -> Statement:
        confidence = 1.0 if self.confidence is None else self.confidence
        return Statement(self.kind, self.value, confidence=confidence)

    def _headline(self) -> str:
        is_vacuous = is_readable(self.value) and is_readable(self.trivial) and bool(np.all(self.vacuous))
        headline = f"{self.name}, on {self.quantity}: {self._statement()}"
        return f"{headline}, vacuous" if is_vacuous else headline

    def _details(self) -> list[str]:
        return [f"assumes {'; '.join(self.assumptions)}"]


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate(Number):
    """A sampled value, which a bound accepts in place of a number; a pytree. `float()` gives its value.

    Attributes:
        value: the estimate.
        stderr: its standard error over the random draws, given the data. NaN for a maximum.
        name: what is estimated.
        kind: "estimate", or "lower_estimate" if it stands in for a supremum.
        num_samples: the number of draws.

    Examples:
        >>> from hkjax import bounds
        >>> bounds.empirical_rademacher([[1.0], [-1.0]])
        Estimate(Rademacher complexity: 1 ± 0, estimate from 1024 draws)
    """

    value: Numeric
    stderr: Numeric
    name: str = jax.tree.static()
    kind: Kind = jax.tree.static()
    num_samples: int = jax.tree.static()

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, [kind for kind in Kind if not kind.is_rigorous])
        vars(self)["kind"] = Kind(self.kind)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, kind=Kind(str(state["kind"])))

    def _statement(self) -> Statement:
        return Statement(self.kind, self.value, self.stderr)

    def _headline(self) -> str:
        return f"{self.name}: {self._statement()} from {self.num_samples} draws"


def mean_estimate(name: str, draws: Array, kind: Kind = Kind.ESTIMATE) -> Estimate:
    """The mean of two or more independent draws."""
    stderr = draws.std(ddof=1) / len(draws) ** 0.5
    return Estimate(draws.mean(), stderr, name, kind, len(draws))
