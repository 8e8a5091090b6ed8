"""`variation_risk`: from a model's table to its certificate."""

import dataclasses
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple, cast

import jax
import numpy as np

from hkjax import _cost
from hkjax._bins import overlap
from hkjax._bins.bins import Bins, as_bins, check_independent, dtype_of, locate, read_rows, schema_of
from hkjax._checks import as_labels, as_probability, check_concrete
from hkjax._claims import show, upper_kind
from hkjax._data.classes import Classes, as_class_indices
from hkjax._data.tables import read_table
from hkjax._devices import platform_of
from hkjax._errors import TooLargeError
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import precision_notes
from hkjax._losses.bounded import BoundedLoss, BoundedLossName, as_bounded_loss, check_scores
from hkjax._networks.fitted import check_fitted_columns, check_predicts_by_score, is_fitted_model, read_fitted
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._terms.problem import Evaluable
from hkjax._types import ArrayLike, FittedModel, Model, Numeric, PyTree
from hkjax.bounds._arguments import IID
from hkjax.bounds._binary_kl import kl_inverse_gap
from hkjax.bounds._binned import deviations, sketches
from hkjax.bounds._binned.cells import MOST_VALUES, Grid, as_grid
from hkjax.bounds._binned.predictor import (
    BinnedModel,
    evaluate,
    fitted_on_bins,
    from_tables,
    look_up,
    output_shape,
    tabulate,
    trace_on_bins,
)
from hkjax.bounds._binned.scores import contraction, without_common_part
from hkjax.bounds._binned.weights import rademacher, weights_of
from hkjax.bounds._fitted import scaling_notes
from hkjax.bounds._result import Bound

# The shares of δ that the boxes' masses and any unlabelled rows get.
_FOR_MASSES, _FOR_UNLABELLED = 0.1, 0.25
_OPERATIONS_PER_VALUE, _OPERATIONS_PER_LOOK_UP = 400, 30
_MOST_SHOWN = 5
_FRESH = (
    "unlabelled rows that played no part in choosing f; for the least of m such bounds, divide delta by m"
)
_SLOPE_POWERS = np.arange(-12, 41)  # of the sketches' step ratio


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskBound(Bound):
    """A `Bound` on the true risk of `predictor`, with what it is made of.

    Attributes:
        predictor: the model that is certified.
        unbinned: a bound on the risk of f itself, given unlabelled rows. Both hold together. It is not
            rigorous if f computes in half precision, since its values are then taken in float32.
        notes: what else to know.
        terms: "train_risk", "margin_loss", "complexity", "sketch" and "confidence" add up to the value,
            unless it is vacuous. "best_constant" is a training risk, "variation" is Σ |c_t| without the
            constant, and "weighted_variation" and "rademacher" are C and R. docs/risk.md has the rest.

    Examples:
        >>> import hkjax, numpy as np
        >>> x = np.random.default_rng(0).random((2000, 2))
        >>> bins = hkjax.Bins.from_box(2, 8)
        >>> bound = hkjax.bounds.variation_risk(lambda x: x[0] - 0.5, x, x[:, 0] > 0.5, bins)
        >>> bound.quantity, bound.terms["train_risk"], list(bound.by_input)[0]
        ('risk', 0.0, 0)
    """

    predictor: BinnedModel
    _by_order: tuple[float, ...] = jax.tree.static()
    _by_input: tuple[tuple[Hashable, float], ...] = jax.tree.static()
    unbinned: Bound | None = None
    notes: tuple[str, ...] = jax.tree.static(default=())

    @property
    def by_order(self) -> dict[int, float]:
        """Each order's share of C, the weighted variation."""
        return dict(enumerate(self._by_order, start=1))

    @property
    def by_input(self) -> dict[Hashable, float]:
        """The share of C in the cells that involve each input, largest first."""
        return dict(self._by_input)

    def _details(self) -> list[str]:
        def listed(values: dict[str, Numeric], sign: str) -> str:
            return sign.join(f"{name.replace('_', ' ')} {show(value, 3)}" for name, value in values.items())

        def shares(values: dict[int, float] | dict[Hashable, float]) -> str:
            largest = sorted(values.items(), key=lambda item: -item[1])[:_MOST_SHOWN]
            return ", ".join(f"{name}: {share:.0%}" for name, share in largest)

        parts = ("train_risk", "margin_loss", "complexity", "sketch", "confidence")
        lines = [
            listed({name: self.terms[name] for name in parts if name in self.terms}, " + "),
            f"the best constant predictor has a training risk of {show(self.terms['best_constant'], 3)}",
            f"cost by order: {shares(self.by_order)}",
            f"cost by input: {shares(self.by_input)}",
        ]
        if self.unbinned is not None:
            lines.append(f"without bins, the risk of f: {self.unbinned._statement()}")
            lines.append(f"that also assumes {self.unbinned.assumptions[-1]}")
        return [*lines, *self.notes, *super()._details()]


class _Cells(NamedTuple):
    """The model's decomposition. Each array has a row for each cell."""

    sizes: np.ndarray  # w_t |c_t| with any contraction factor, (cell, score)
    orders: np.ndarray
    variation: float
    rademacher: float
    rounding_of_c: float  # the most that float64 can have taken from C
    rounding_of_outputs: float


class _Fit(NamedTuple):
    """The predictor on the sample."""

    loss: BoundedLoss
    outputs: np.ndarray
    labels: np.ndarray


class _Choice(NamedTuple):
    """The surrogate and the sketch that give the least bound. Risks are in units of the loss's cap."""

    value: float
    surrogate: float
    capacity: float
    without_sketch_nats: float  # the value if naming the sketch were free
    slope: float
    sketch: sketches.Sketches


@standard_promotion()
def variation_risk(
    f: Model | FittedModel,
    x: PyTree,
    y: ArrayLike,
    bins: Bins,
    loss: BoundedLossName = "zero_one",
    *,
    loss_range: float | None = None,
    delta: float = 0.05,
    orders: int | Iterable[int] | None = None,
    unlabelled: PyTree = None,
    budget: float = _cost.DEFAULT_LIMIT,
) -> RiskBound:
    """A rigorous bound on the true risk of `f(bins.snap(x))`, from the rows that f was trained on.

    It holds for all functions at once, and depends on f only through its values on the bins: not on its
    size. It is small if their Hardy–Krause variation is, so train with `variation_complexity`.

    Args:
        f: a JAX function of one example, or a Flax model. For "zero_one" it returns a score whose sign
            gives the class, or a score for each class; otherwise one number. It may also be a fitted
            scikit-learn estimator or Pipeline, which gets the bins' representatives in tables like x.
        x: an iid sample, which bins were not fitted to.
        y: the labels. Classes are as in `complexity.margins`.
        bins: where f is evaluated.
        loss: "zero_one", "absolute" or "squared".
        loss_range: the cap B of the last two: the bound is on the mean of min(loss, B).
        delta: the probability of failure.
        orders: `(1, ..., K)` certifies the truncation of f to terms in K inputs, which is a predictor of
            its own. By default f is whole if its grid has at most 2^22 cells in 12 columns, and otherwise
            keeps the most orders that fit. The result says which.
        unlabelled: fresh rows like x, which neither f nor the bins have seen. They give `result.unbinned`,
            which holds for one f at a time: choose f first, by `value`, and then pass them once.
        budget: refuse work that would take more than roughly this many seconds.

    Examples:
        >>> import hkjax, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(12_000, 3))
        >>> bins, x = hkjax.Bins.from_data(x[:2000], 16), x[2000:]
        >>> bound = hkjax.bounds.variation_risk(lambda x: x[0] + x[1], x, x[:, 0] + x[:, 1] > 0, bins)
        >>> bound.terms["train_risk"] < float(bound) < 0.2, bound.rigorous
        (True, True)
    """
    delta = as_probability("delta", delta, 0.05)
    bounded = as_bounded_loss(loss, loss_range)
    grid = as_grid(as_bins(bins), orders)
    rows = _read_sample("x", x, bins)
    fresh = None if unlabelled is None else _read_fresh(unlabelled, rows, bins)
    check_concrete("y", y)
    fitted, budget = read_fitted(f) if is_fitted_model(f) else None, _cost.as_budget(budget)
    function: Evaluable
    if fitted:
        check_fitted_columns(schema_of(bins).names, f)
        function = fitted_on_bins(fitted, x, bins, bounded.is_for_classes, budget)
        check_predicts_by_score("f", f, fitted, x)
        remarks: tuple[str, ...] = (f"the model is read by {fitted.score}",)
    else:
        function = trace_on_bins(
            cast(Model, f), bins, jax.ShapeDtypeStruct((len(bins.shape),), dtype_of(bins))
        )
        check_concrete("f", function)
        remarks = precision_notes(function.graph)
    shape = output_shape(function, rows)
    check_scores("f", shape, bounded)
    _check_work(function, grid, math.prod(shape), len(rows) + (0 if fresh is None else len(fresh)), budget)

    tables = tabulate(function, grid)
    predictor = from_tables(grid, tables, shape)
    located = np.asarray(locate(bins, rows))
    outputs = look_up(predictor, located).reshape(len(rows), -1)
    if fitted and fitted.classes:
        indices: ArrayLike = Classes(fitted.classes).indices("y", y)
    else:
        indices = as_class_indices("y", y, outputs) if bounded.is_for_classes else y
    fit = _Fit(bounded, outputs, np.asarray(as_labels("y", indices, len(rows)), np.float64))
    cells = _decompose(grid, tables, located, _FOR_MASSES * delta)
    share = 1 - _FOR_MASSES - (0 if fresh is None else _FOR_UNLABELLED)
    choice = _choose(cells, grid, fit, -math.log(share * delta))

    value = bounded.cap * min(choice.value, 1)
    assumptions = (IID, "bins, orders, loss, and scaling and coding of x and y chosen without the sample")
    doubts = scaling_notes(y=fit.labels)  # The cap is then in units that the sample chose.
    unbinned = None
    if fresh is not None:
        if fitted:  # It gets these rows as they are, with every digit.
            function = fitted_on_bins(fitted, unlabelled, bins, bounded.is_for_classes, budget)
        exact = read_table("unlabelled", unlabelled, schema_of(bins), as_is=True).rows if fitted else fresh
        extra = _distance(evaluate(function, exact), predictor, bounded, fresh, _FOR_UNLABELLED * delta)
        assumed = (*assumptions, _FRESH)
        total = min(value + extra, bounded.cap)
        terms: dict[str, Numeric] = {"binned": value, "distance": extra}
        kind = upper_kind(not (doubts or (isinstance(function, Program) and function.graph.is_widened)))
        unbinned = Bound(total, 1 - delta, bounded.cap, "variation bound for f", "risk", assumed, kind, terms)
    subject = f"f's truncation to order {grid.order}" if grid.is_truncated else "f on bins"
    by_order, by_input = _shares(cells, grid)
    return RiskBound(
        value,
        1 - delta,
        bounded.cap,
        f"variation bound for {subject}",
        "risk",
        assumptions,
        kind=upper_kind(not doubts),
        terms=_terms(cells, fit, choice),
        predictor=predictor,
        _by_order=by_order,
        _by_input=by_input,
        unbinned=unbinned,
        notes=(*doubts, *bounded.notes(outputs), *_notes(grid), *remarks),
    )


def _read_sample(name: str, x: PyTree, bins: Bins) -> np.ndarray:
    check_concrete(name, x)
    rows = np.asarray(read_rows(name, x, bins))
    if rows.ndim != 2:
        raise ValueError(f"{name} is not a table of examples. Put them along one first axis.")
    check_independent(name, rows, bins)
    return rows


def _read_fresh(unlabelled: PyTree, sample: np.ndarray, bins: Bins) -> np.ndarray:
    rows = _read_sample("unlabelled", unlabelled, bins)
    count = overlap.count_shared(overlap.fingerprints(rows), overlap.fingerprints(sample))
    if count or any(overlap.are_same_sequence(rows, end) for end in overlap.ends(sample, len(rows))):
        raise ValueError(
            f"unlabelled has {count or len(rows):,} rows that are also in x, where f may agree with its bins "
            "by design. Pass rows that training did not see."
        )
    return rows


def _check_work(function: Evaluable, grid: Grid, num_outputs: int, num_rows: int, budget: float) -> None:
    num_values = grid.num_values * num_outputs
    way_out = "Use fewer bins, or lower orders"
    if num_values > 2 * MOST_VALUES:
        raise TooLargeError(
            f"The grid of bins holds {num_values:,} outputs of f, above the limit of {2 * MOST_VALUES:,}. "
            f"{way_out}."
        )
    if isinstance(function, Program):
        in_f = _cost.seconds_for(grid.num_values * footprint(function.graph).work, platform_of())
    else:
        in_f = grid.num_values * function.seconds_per_row
    on_host = num_values * _OPERATIONS_PER_VALUE + num_rows * grid.num_subgrids * _OPERATIONS_PER_LOOK_UP
    seconds = in_f + _cost.seconds_for(on_host, "cpu")
    _cost.check_budget(seconds, budget, f"Tabulating f on {grid.num_values:,} cells", way_out)


def _decompose(grid: Grid, tables: list[np.ndarray], located: np.ndarray, delta: float) -> _Cells:
    subgrids, n = zip(grid.subgrids(), tables, strict=True), len(located)
    coefficients = np.concatenate([subgrid.coefficients(table) for subgrid, table in subgrids])
    magnitudes, num_outputs = np.abs(without_common_part(coefficients)), coefficients.shape[1]
    weights = np.asarray(weights_of(grid, grid.reference_counts, grid.orders, n))
    sizes = contraction(num_outputs) * weights[:, None] * magnitudes
    variation = float(magnitudes[grid.orders > 0].sum())
    complexity = rademacher(grid, grid.counts(located), n, num_outputs, delta)
    # A huge value in one cell would round its neighbours' differences away, and hide what they memorise.
    per_step = 2 ** (grid.order + 1) * np.finfo(float).eps * max(np.abs(table).max() for table in tables)
    of_c = per_step * (grid.order + 8) * contraction(num_outputs) * magnitudes.shape[1] * weights.sum()
    of_outputs = per_step * (grid.order + grid.num_subgrids) * grid.num_subgrids
    return _Cells(sizes, grid.orders, variation, complexity, of_c, of_outputs)


def _choose(cells: _Cells, grid: Grid, fit: _Fit, nats: float) -> _Choice:
    """The theorem holds for all tables and sketches at once, so neither the search nor the margin costs δ."""
    n, num_scores = len(fit.labels), cells.sizes.shape[1]
    slope = fit.loss.slope(fit.outputs, fit.labels)
    orders = np.repeat(cells.orders, num_scores)
    tried = sketches.try_sketches(slope * cells.sizes.ravel(), orders, grid.cells_by_order * num_scores)
    # A steeper surrogate is the same one of a table that is larger, together with its sketch.
    powers = _SLOPE_POWERS[:, None]
    slopes = slope * sketches.STEP_RATIO**_SLOPE_POWERS
    surrogates = fit.loss.lipschitz_risks(fit.outputs, fit.labels, slopes)[:, None]
    exact_radii = (tried.radii + slope * cells.rounding_of_c) * sketches.STEP_RATIO**powers
    radii, radius_nats = deviations.rounded_radius(exact_radii, n)
    # Rounding moves two scores of a margin, in the training risk and again in the true one.
    capacities = 2 * radii * cells.rademacher + 4 * slopes[:, None] * cells.rounding_of_outputs
    # An empty sketch is the same at every step.
    sketch_nats = tried.nats + sketches.integer_nats(np.where(tried.sizes > 0, tried.powers + powers, 0))
    values = deviations.risk_bound(surrogates, capacities, nats + radius_nats + sketch_nats, n)
    row, column = np.unravel_index(values.argmin(), values.shape)
    free = deviations.risk_bound(surrogates[row, 0], capacities[row, column], np.array(nats + radius_nats), n)
    sketch = sketches.Sketches(*(each[column] for each in tried))._replace(nats=sketch_nats[row, column])
    return _Choice(
        values[row, column], surrogates[row, 0], capacities[row, column], float(free), slopes[row], sketch
    )


def _terms(cells: _Cells, fit: _Fit, choice: _Choice) -> dict[str, Numeric]:
    loss = fit.loss
    train_risk = loss.cap * loss.scaled(fit.outputs, fit.labels).mean()
    terms = {
        "train_risk": train_risk,
        "complexity": loss.cap * choice.capacity,
        "best_constant": loss.best_constant(fit.labels),
        "variation": cells.variation,
        "weighted_variation": cells.sizes[cells.orders > 0].sum(),
        "rademacher": cells.rademacher,
        "sketch_size": choice.sketch.sizes,
        "sketch_nats": choice.sketch.nats,
    }
    if math.isfinite(choice.value):
        terms["sketch"] = loss.cap * (choice.value - choice.without_sketch_nats)
        terms["confidence"] = loss.cap * (choice.without_sketch_nats - choice.surrogate - choice.capacity)
    if loss.is_for_classes:
        terms |= {"margin_loss": choice.surrogate - train_risk, "margin": 1 / choice.slope}
    return {name: float(value) for name, value in terms.items()}


def _shares(cells: _Cells, grid: Grid) -> tuple[tuple[float, ...], tuple[tuple[Hashable, float], ...]]:
    """The shares of C by order and by input."""
    costs = np.where(cells.orders > 0, cells.sizes.sum(axis=1), 0)
    costs /= costs.sum() or 1
    by_input, start = np.zeros(len(grid.anchors)), 0
    for subgrid in grid.subgrids():
        for axis, column in enumerate(subgrid.columns):
            involved = subgrid.is_off_anchor(axis)
            by_input[column] += costs[start : start + len(involved)] @ involved
        start += len(subgrid.orders())
    ranked = tuple((grid.bins.names[j], float(by_input[j])) for j in np.argsort(-by_input, kind="stable"))
    return tuple(np.bincount(cells.orders, costs)[1:].tolist()), ranked


def _distance(
    outputs: np.ndarray, predictor: BinnedModel, loss: BoundedLoss, rows: np.ndarray, delta: float
) -> float:
    """A bound on how much more f loses than the predictor, by Chernoff's inequality on fresh rows."""
    binned = look_up(predictor, np.asarray(locate(predictor.bins, rows))).reshape(len(rows), -1)
    mean = float(loss.differences(outputs, binned).mean())
    return loss.cap * float(mean + kl_inverse_gap(mean, -math.log(delta) / len(rows)))


def _notes(grid: Grid) -> tuple[str, ...]:
    if not grid.is_truncated:
        return ()
    return (f"it covers .predictor, which drops f's terms in more than {grid.order} inputs, and not f",)
