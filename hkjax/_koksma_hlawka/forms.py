"""The four forms of the inequality, each as variation × discrepancy + remainder."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hkjax._checks import as_non_negative
from hkjax._claims import Kind
from hkjax._cost import DEFAULT_LIMIT
from hkjax._data.columns import Names
from hkjax._discrepancy.l2 import weighted_l2_upper_bound
from hkjax._discrepancy.measures import Empirical, HeldOut, Measure, Unknown
from hkjax._discrepancy.star import projected_discrepancy
from hkjax._discrepancy.tabulation import CDF_ERROR
from hkjax._koksma_hlawka.integrand import Integrand, Terms
from hkjax._koksma_hlawka.interpolant import Interpolant, affordable_sizes, constant_interpolant, interpolate
from hkjax._progress import with_progress
from hkjax._relu.variation import ExactVariation
from hkjax._types import Corner, Shape, Subset, Weights
from hkjax._weights import as_input_weights

# A caller's upper bound on the variation: in all, or by subset.
KnownVariation = float | Mapping[Subset, float] | ExactVariation


@dataclasses.dataclass(frozen=True)
class Factors:
    """The parts of a bound. `kind` is that of the variation, or None if it is unknown."""

    variation: float
    kind: Kind | None
    discrepancy: float = math.nan
    remainder: float = 0.0
    stderr: float = 0.0
    terms: Terms | None = None
    by_subset: dict[Subset, tuple[float, float]] | None = None
    lipschitz: float | None = None
    grid_size: int | None = None
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    @property
    def value(self) -> float:
        value = self.variation * self.discrepancy + self.remainder
        return value if math.isfinite(value) else math.inf  # an infinite variation has a NaN discrepancy


def no_variation(reason: str) -> Factors:
    """The factors of an infinite bound."""
    return Factors(math.inf, None, notes=(reason,))


@dataclasses.dataclass(frozen=True)
class Sample:
    """The points and the measure, with the boxes that pair with the variation's anchor."""

    points: np.ndarray
    measure: Measure
    variation_anchor: Corner
    delta: float
    budget: float
    progress: bool
    allows_for_rounding: bool = False

    @property
    def anchor(self) -> Corner:
        """The corner that the boxes share. With the variation's own corner the bound would be false."""
        return "lower" if self.variation_anchor == "upper" else "upper"

    @property
    def confidence(self) -> float:
        return 1 - self.delta if isinstance(self.measure, HeldOut | Unknown) else 1.0

    def star(self, axes: Sequence[int] | None = None) -> tuple[float, tuple[str, ...]]:
        """An upper bound on the star discrepancy of a projection, and a note if the budget loosened it."""
        axes = range(self.points.shape[1]) if axes is None else axes
        found = projected_discrepancy(
            self.points, self.measure, axes, self.anchor, self.delta, self.budget, self.progress
        )
        upper = found.upper + self.allows_for_rounding * len(axes) * CDF_ERROR
        if found.exact or found.confidence < 1:
            return upper, ()
        return upper, ("the star discrepancy is an upper bound, which a larger budget may lower",)


def given_variation(variation: KnownVariation, integrand: Integrand, anchor: Corner) -> Factors:
    """The caller's upper bound, unless a coarse grid refutes it."""
    kind = Kind.UPPER_BOUND
    terms: Terms | None = None
    if isinstance(variation, ExactVariation):
        kind = Kind.EXACT
        variation = variation.by_subset
    if isinstance(variation, Mapping):
        terms = {
            _as_subset(u, integrand.box.dim): as_non_negative("variation", v) for u, v in variation.items()
        }
        variation = sum(terms.values())
    if hasattr(variation, "stderr"):
        raise TypeError(
            "variation is an estimate or a grid sum, not an upper bound. Leave it out, and koksma_hlawka "
            "estimates the variation itself where that is sound."
        )
    total = as_non_negative("variation", variation)
    if sizes := list(affordable_sizes(integrand, 4096)):
        # A grid sum bounds the variation from below.
        interpolant = interpolate(integrand, sizes[-1], anchor)
        interpolant.check_claim("variation", total, interpolant.variation)
    return Factors(total, kind, terms=terms, notes=("the variation is the caller's",))


def _as_subset(subset: object, dim: int) -> Subset:
    if isinstance(subset, tuple) and subset:
        are_coordinates = all(isinstance(j, int | np.integer) and 0 <= j < dim for j in subset)
        if are_coordinates and len(set(subset)) == len(subset):
            return subset
    raise ValueError(f"variation has the key {subset!r}. Use tuples of distinct coordinates below {dim}.")


def plain_form(factors: Factors, sample: Sample) -> Factors:
    """V · D*."""
    discrepancy, notes = sample.star()
    return dataclasses.replace(factors, discrepancy=discrepancy, notes=factors.notes + notes)


def subsets_form(factors: Factors, sample: Sample) -> Factors:
    """Σ_u V^u D*_u, as V times the mean of the D*_u that the V^u weight."""
    if factors.terms is None:
        raise ValueError(
            "form='subsets' needs variation by subset. Pass a dict such as {(0,): 1.0, (0, 1): 2.0}."
        )
    dim = sample.points.shape[1]
    terms = {subset: value for subset, value in factors.terms.items() if value > 0}
    # δ is split over all the subsets, since which of them have variation may depend on the sample.
    delta = math.ldexp(sample.delta, -dim) / (1 - 0.5**dim)  # δ / (2^d − 1), without overflow
    # Each further coordinate doubles a projection's share of the budget.
    shares = {subset: 2.0 ** min(len(subset), 30) for subset in terms}
    unit = sample.budget / sum(shares.values()) if shares else sample.budget
    upper: Terms = {}
    notes: tuple[str, ...] = ()
    ordered = sorted(terms, key=len, reverse=True)
    for subset in with_progress("projections", ordered, sample.progress):
        part = dataclasses.replace(sample, delta=delta, budget=unit * shares[subset], progress=False)
        value, loosened = part.star(subset)
        # A projection's discrepancy is at most that of any superset.
        supersets = (upper.get(tuple(sorted({*subset, axis})), 1.0) for axis in range(dim))
        upper[subset] = min(value, *supersets)
        notes = notes or loosened
    total = sum(terms.values())
    weighted = sum(terms[subset] * upper[subset] for subset in terms)
    return dataclasses.replace(
        factors,
        variation=total,
        discrepancy=weighted / total if terms else 0.0,
        by_subset={subset: (terms[subset], upper[subset]) for subset in terms},
        notes=factors.notes + notes,
    )


def as_l2_weights(input_weights: Weights | None, shape: Shape, columns: Names) -> np.ndarray:
    """One positive weight γ for each coordinate."""
    weights = as_input_weights(1.0 if input_weights is None else input_weights, shape, columns)
    if (weights == 0).any():
        raise ValueError(
            "input_weights has a zero, and the L2 variation divides by it. Use positive weights."
        )
    return np.asarray(weights, np.float64)


def l2_form(factors: Factors, sample: Sample, integrand: Integrand, weights: np.ndarray) -> Factors:
    """The L2 variation times the weighted L2 discrepancy."""
    measure = sample.measure
    discrepancy = 0.0
    if isinstance(measure, HeldOut | Unknown):
        n = len(measure.points if isinstance(measure, HeldOut) else sample.points)
        discrepancy = _iid_l2_bound(n, np.broadcast_to(weights, integrand.box.dim), sample.delta)
    if not isinstance(measure, Unknown):
        # For a held-out sample, the triangle inequality adds the distance from the points to that sample.
        known: Measure = measure
        if isinstance(measure, HeldOut | Empirical):
            known = Empirical(measure.points, integrand.box)
        budget = max(sample.budget, DEFAULT_LIMIT)
        discrepancy += weighted_l2_upper_bound(
            sample.points, known, sample.anchor, weights, budget, sample.progress
        )
    return dataclasses.replace(factors, discrepancy=discrepancy)


def _iid_l2_bound(n: int, weights: np.ndarray, delta: float) -> float:
    """A bound on D2 for n iid points that holds for all weights at once, so they may depend on the points.

    D2² = Σ_u γ_u D_u². Each D_u is on average at most 1/(2√n), and one point moves it by at most 1/n. So by
    McDiarmid's inequality it is below (1/2 + sqrt(ln(1/δ_u)/2))/√n, with shares δ_u of δ that go as d^−|u|.
    Minkowski's inequality then puts the mean of ln(1/δ_u), weighted by γ_u, in its place.
    """
    dim, log_total = len(weights), np.log1p(weights).sum()
    mean_order = (weights / (1 + weights)).sum() / -np.expm1(-log_total)
    mean_log = math.log(((1 + 1 / dim) ** dim - 1) / delta) + mean_order * math.log(dim)
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.expm1(log_total) / n) * (0.5 + math.sqrt(mean_log / 2)))


def lipschitz_form(
    integrand: Integrand,
    sample: Sample,
    lipschitz: float | None,
    grid_size: int | None,
    is_claim: bool,
    remainders: Callable[[int], float] | None,
) -> Factors:
    """V_m · D* + Lip · (the diagonal of a cell), on the grid that makes it least.

    Where `remainders` gives less for m, that takes the second term's place. The inequality holds for every m
    at once, so choosing m from the sample costs nothing.
    """
    anchor = sample.variation_anchor
    if grid_size:
        best = interpolate(integrand, grid_size, anchor)
        sizes = []
    else:
        best = constant_interpolant(integrand)
        sizes = list(affordable_sizes(integrand))
    finest = best
    # Without an affordable grid the discrepancy is multiplied by zero.
    discrepancy, notes = sample.star() if grid_size or sizes else (1.0, ())

    @functools.cache
    def remainder(each: Interpolant) -> float:
        by_slope = math.inf if lipschitz is None else lipschitz * each.reach
        return by_slope if remainders is None else min(by_slope, remainders(each.size))

    def bound(each: Interpolant) -> float:
        return each.variation * discrepancy + remainder(each)

    for size in sizes:
        finest = interpolate(integrand, size, anchor)
        # Grid sums tend to grow with m, so a finer grid would gain nothing worth its cost.
        if finest.variation * discrepancy >= bound(best):
            break
        best = min(best, finest, key=bound)
        if remainder(best) <= 0.001 * bound(best):
            break
    if math.isinf(finest.variation):
        return no_variation("g is NaN or infinite somewhere on the box")
    if math.isinf(remainder(best)):
        return no_variation("g has no finite enclosure on any affordable grid, and no Lipschitz constant")
    if is_claim and lipschitz is not None:
        finest.check_claim("lipschitz", lipschitz, finest.steepest)
        notes += ("the Lipschitz constant is the caller's",)
    if not best.size:
        constant = "g's range" if remainders else "the Lipschitz constant times the box's diagonal"
        notes += (f"no affordable grid improves on {constant}",)
    if lipschitz is None or remainder(best) < lipschitz * best.reach:
        lipschitz, notes = None, (*notes, "the remainder comes from enclosures on the grid's cells")
    return Factors(
        best.variation,
        Kind.EXACT,
        discrepancy,
        remainder=remainder(best),
        lipschitz=lipschitz,
        grid_size=best.size,
        notes=notes,
    )
