"""What `koksma_hlawka` returns."""

import dataclasses
import math

from hkjax._certify.result import Bracket, as_text
from hkjax._claims import Kind, Number, Statement, show, upper_kind, with_upper_kind
from hkjax._koksma_hlawka.forms import Factors
from hkjax._stored import stored
from hkjax._types import Form, Subset


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KoksmaHlawkaBound(Number):
    """|gap| ≤ value = variation × discrepancy + remainder. `float()` gives the value.

    Attributes:
        value: the bound; infinite if the variation has none, with the reason in `notes`.
        variation: the first factor. In the Lipschitz form it is that of g's interpolant on the grid.
        discrepancy: the second factor, exact or an upper bound; NaN if the value is infinite. In the
            subsets form it is the mean of the projections' discrepancies, weighted by their variations.
        remainder: the Lipschitz form's allowance for interpolating, plus one for any points that rounding
            leaves just outside the box.
        confidence: the probability over the sample that the bound holds; 1 for a known measure.
        kind: "upper_bound", or "upper_estimate" if a factor is an estimate or a lower bound, or if the
            box seems fitted to the sample under `HeldOut` or `Unknown`.
        stderr: the standard error that an estimated variation gives the value; otherwise 0.
        trivial: the bound that needs no theorem: the width of `loss_range`, or else the range of the
            values that g takes at the points and at 2,048 probes of the box.
        form: "plain", "subsets", "l2" or "lipschitz".
        by_subset: in the subsets form, (V^u, D*_u) for each subset u with some variation.
        lipschitz, grid_size: in the Lipschitz form, the constant, unless enclosures took its place, and
            the cells per axis.
        notes: remarks on the factors.
        risk: with `rigorous=True` and a known measure, a guaranteed bracket on ∫ g dμ itself.
        assumptions: under `HeldOut` or `Unknown`, what the caller has to make true.

    Examples:
        >>> import hkjax
        >>> b = hkjax.koksma_hlawka(lambda x: x[0] ** 2, [[0.25], [0.75]], 1, variation=1.0)
        >>> b.value, b.variation, b.discrepancy, b.rigorous, b.vacuous
        (0.25, 1.0, 0.25, True, False)
    """

    value: float
    variation: float
    discrepancy: float
    remainder: float
    confidence: float
    kind: Kind
    stderr: float
    trivial: float
    form: Form
    by_subset: dict[Subset, tuple[float, float]] | None
    lipschitz: float | None
    grid_size: int | None
    notes: tuple[str, ...]
    risk: Bracket | None = None
    assumptions: tuple[str, ...] = ()

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(with_upper_kind(state))
        if self.value == math.inf:
            vars(self)["kind"] = Kind.UPPER_BOUND

    @property
    def rigorous(self) -> bool:
        """Whether the value is finite, and no estimate went into it."""
        return self.kind.is_rigorous and math.isfinite(self.value)

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than `trivial`."""
        return self.value > 0 and not self.value < self.trivial

    def _statement(self) -> Statement:
        return Statement(self.kind, self.value, self.stderr, confidence=self.confidence)

    def _headline(self) -> str:
        headline = f"{self.form}, on |gap|: {self._statement()}"
        return f"{headline}, vacuous" if self.vacuous else headline

    def _details(self) -> list[str]:
        notes = [f"note: {note}" for note in self.notes]
        if self.assumptions:
            notes.append(f"assumes {'; '.join(self.assumptions)}")
        if self.risk is not None:
            notes.insert(0, f"true risk {as_text(self.risk)}")
        if not math.isfinite(self.value):
            return notes
        factors = f"variation {show(self.variation)} × discrepancy {show(self.discrepancy)}"
        if self.form == "lipschitz" or self.remainder:
            factors += f" + remainder {show(self.remainder)}"
        return [factors, *notes]


def multiply_out(form: Form, factors: Factors, confidence: float, trivial: float) -> KoksmaHlawkaBound:
    """The bound that the factors give."""
    value = factors.value
    return KoksmaHlawkaBound(
        value=value,
        variation=factors.variation,
        discrepancy=factors.discrepancy,
        remainder=factors.remainder,
        confidence=confidence,
        kind=upper_kind(value == math.inf or factors.kind in (Kind.EXACT, Kind.UPPER_BOUND)),
        stderr=factors.stderr * factors.discrepancy if factors.stderr else 0.0,
        trivial=trivial,
        form=form,
        by_subset=factors.by_subset,
        lipschitz=factors.lipschitz,
        grid_size=factors.grid_size,
        notes=factors.notes,
        assumptions=factors.assumptions,
    )
