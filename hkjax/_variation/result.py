"""What `hardy_krause` and `vitali` return."""

import dataclasses
from typing import Any, Literal

import jax
import numpy as np
import scipy

from hkjax._arrays import is_concrete
from hkjax._checks import as_count, as_probability
from hkjax._claims import Kind, Number, Statement, is_readable, warn_unreliable
from hkjax._data.columns import Names, label
from hkjax._stored import stored
from hkjax._terms.doubts import EXPLANATIONS, Doubt
from hkjax._terms.subsets import Listed
from hkjax._types import Anchor, Array, Subset

_ANCHORS = (
    "unanchored",
    "anchored at the upper corner",
    "anchored at the lower corner",
    "anchored at a point",
)


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Variation(Number):
    """A variation, with what kind of number it is and where it comes from; a pytree.

    With `norm="l2"` every part is a root, so the parts add in squares.

    Attributes:
        value: the variation.
        stderr: its standard error from independent randomisations, plus an allowance for rounding.
            It is infinite with one replicate. It does not cover what a lower bound leaves out.
        by_input: shaped like one input; for each coordinate, the terms whose subset contains it.
        num_samples: the points used for each subset, on average.
        diverges: whether grid sums keep growing as the grid is refined.
        reliable: false if the value is not finite, a few samples carry it, f's corner differences
            contradict the samples, strong subsets may have been missed, the box is too coarse for its
            dtype, a requested `rtol` was not reached, or grid sums have not settled. The repr says which.
        kind: "estimate" for sampled partials, and "lower_bound" for a grid sum. It is "lower_estimate" for a
            grid sum on random faces or subsets, and for autodiff that was forced on a kink. It speaks of the
            orders that were asked for; `covers_all_orders` says whether those are all.
        method: "autodiff" or "grid".
        notes: remarks on how the value was computed.
        num_replicates: the number of independent randomisations.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> v = hkjax.hardy_krause(lambda x: x[0] * x[1] + 2 * x[1] * x[2], 3)
        >>> v.kind, round(float(v.by_order[2]), 3), list(v.strongest(2))
        ('estimate', 3.0, [(1, 2), (0, 1)])
    """

    value: jax.Array
    stderr: jax.Array
    by_input: jax.Array
    num_samples: jax.Array
    diverges: jax.Array
    reliable: jax.Array
    _order_values: jax.Array
    _order_errors: jax.Array
    _subset_values: jax.Array
    _grid_sums: dict[int, dict[int, jax.Array]]
    _subset_errors: jax.Array
    # For each order that is not listed, the subsets that a search found and their terms.
    _finds: dict[int, tuple[jax.Array, jax.Array]]
    _doubts: Array  # the bits of `Doubt`
    kind: Kind = jax.tree.static()
    method: Literal["autodiff", "grid"] = jax.tree.static()
    notes: tuple[str, ...] = jax.tree.static()
    num_replicates: int = jax.tree.static()
    _orders: tuple[int, ...] = jax.tree.static()
    _subsets: Listed = jax.tree.static()
    # An index into `_ANCHORS`; data, so that any results stack. A stored result may lack it.
    _anchor: Array | np.int32 | None = None
    _names: Names = jax.tree.static(default=())  # the box's columns, for the text alone

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if isinstance(state["kind"], Kind) else _upgraded(state))

    @property
    def covers_all_orders(self) -> bool:
        """Whether every order is included. If not, the whole variation is at least what this one measures."""
        return len(self._orders) == self._subsets.dim

    @property
    def by_order(self) -> dict[int, jax.Array]:
        """For each order k, the terms whose subset has k coordinates."""
        return {order: self._order_values[..., i] for i, order in enumerate(self._orders)}

    @property
    def stderr_by_order(self) -> dict[int, jax.Array]:
        """The standard errors of `by_order`."""
        return {order: self._order_errors[..., i] for i, order in enumerate(self._orders)}

    @property
    def by_subset(self) -> dict[Subset, Array]:
        """Each subset's term, keyed by coordinates of the flattened input; sampled orders are absent."""
        return self._keyed_by_subset(self._subset_values)

    @property
    def stderr_by_subset(self) -> dict[Subset, Array]:
        """The standard errors of `by_subset`; NaN in a result that was pickled without them."""
        return self._keyed_by_subset(self._subset_errors)

    def _keyed_by_subset(self, terms: jax.Array) -> dict[Subset, Array]:
        array = np.asarray(terms) if is_concrete(terms) else terms
        return {subset: array[..., i][()] for i, subset in enumerate(self._subsets)}

    @property
    def grid_sums(self) -> dict[int, dict[int, jax.Array]]:
        """For each order, the grid sum by cells per axis; empty unless `method` is "grid"."""
        return {order: dict(sums) for order, sums in self._grid_sums.items()}

    def strongest(self, count: int = 5, *, order: int | None = None) -> dict[tuple[int, ...], float]:
        """The largest terms of this order, or of any above 1, largest first.

        They are those of `by_subset`, and for an order with too many subsets, those that a search found.
        """
        if not is_concrete(self) or np.ndim(self.value):
            raise ValueError("strongest needs one concrete result. Call it outside jit and vmap.")
        count, listed, values = as_count("count", count), self._subsets, np.asarray(self._subset_values)
        candidates = np.flatnonzero(listed.sizes == order if order else listed.sizes > 1)
        best = candidates[np.argsort(-values[candidates], kind="stable")[:count]]
        rows = listed.table(self._orders[-1])[best].tolist()
        terms = [
            (tuple(row[:size]), float(values[i]))
            for i, row, size in zip(best, rows, listed.sizes[best], strict=True)
        ]
        for subset, value in self._found_terms().items():
            if len(subset) == order if order else len(subset) > 1:
                terms.append((subset, value))
        return dict(sorted(terms, key=lambda term: -term[1])[:count])

    def _found_terms(self) -> dict[tuple[int, ...], float]:
        return {
            tuple(sorted(subset)): value
            for subsets, values in self._finds.values()
            for subset, value in zip(subsets.tolist(), values.tolist(), strict=True)
            if value > 0
        }

    def interval(self, confidence: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """A Student-t confidence interval for the quantity that `value` estimates."""
        confidence = as_probability("confidence", confidence, 0.95)
        radius = (
            float(scipy.special.stdtrit(max(self.num_replicates - 1, 1), (1 + confidence) / 2)) * self.stderr
        )
        return self.value - radius, self.value + radius

    def _statement(self) -> Statement:
        return Statement(self.kind, self.value, self.stderr)

    def _is_single(self) -> bool:
        return is_readable(self.value) and is_concrete(self) and np.ndim(self.value) == 0

    def _headline(self) -> str:
        points = f", {int(self.num_samples)} points a subset" if self._is_single() else ""
        return f"{self._statement()} by {self.method}{points}"

    def _label(self, subset: Subset) -> str:
        return label(tuple(self._names[j] for j in subset)) if self._names else str(subset)

    def _details(self) -> list[str]:
        if not self._is_single():
            return []
        lines = [anchoring(self)] if anchoring(self) else []
        for order, value in self.by_order.items():
            term = Statement(kind_of_order(self, order), value, self.stderr_by_order[order])
            lines.append(f"order {order}: {term.number()}")
        if strongest := [
            f"{self._label(subset)}: {value:.3g}" for subset, value in self.strongest(3).items() if value > 0
        ]:
            lines.append(f"strongest interactions: {', '.join(strongest)}")
        return [*lines, *(f"note: {remark}" for remark in remarks(self))]


def anchor_code(anchor: Anchor) -> int:
    """The number under which a result remembers this `anchor` argument."""
    if isinstance(anchor, str):
        return {"upper": 1, "lower": 2}[anchor]
    return 0 if anchor is None else 3


def grid_kind(listed: Listed, orders: tuple[int, ...], is_anchored: bool) -> Kind:
    """That of these orders' grid sums, which are a bound if no face or subset in them is random."""
    # A subset of all the coordinates leaves none to be placed.
    has_fixed_faces = is_anchored or min(orders) == listed.dim
    return (
        Kind.LOWER_BOUND if has_fixed_faces and np.isin(orders, listed.sizes).all() else Kind.LOWER_ESTIMATE
    )


def kind_of_order(result: Variation, order: int) -> Kind:
    """That of one order's terms."""
    if result.method == "autodiff":
        return result.kind
    return grid_kind(result._subsets, (order,), _is_anchored(result._anchor))


def _is_anchored(code: Array | np.int32 | None) -> bool:
    return code is None or bool(np.all(code != anchor_code(None)))


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The fields of formats 1 and 2, where `kind` is "lower_bound" for whatever is not a whole estimate."""
    listed = state["_subsets"]
    if not isinstance(listed, Listed):
        listed = Listed(np.size(state["by_input"]) // np.size(state["value"]), given=listed)
    if state["method"] == "grid":
        kind = grid_kind(listed, state["_orders"], _is_anchored(state.get("_anchor")))
    else:
        is_forced = any("autodiff leaves out" in note for note in state["notes"])
        kind = Kind.LOWER_ESTIMATE if is_forced else Kind.ESTIMATE
    lacking = {"_subset_errors": np.nan * state["_subset_values"], "_finds": {}, "_doubts": np.int32(0)}
    present = {name: value for name, value in state.items() if value is not None}
    return lacking | present | {"kind": kind, "_subsets": listed}


def warned(result: Variation) -> Variation:
    """The result, after a warning to the user's code if it can be read, and is not reliable."""
    if is_concrete(result) and not np.all(result.reliable):
        first = np.unravel_index(np.argmin(result.reliable), np.shape(result.reliable))
        single = jax.tree.map(lambda leaf: np.asarray(leaf)[first], result)
        warn_unreliable(f"The variation is unreliable: {remarks(single)[0].removeprefix('unreliable: ')}.", 3)
    return result


def anchoring(result: Variation) -> str:
    """Where a concrete result is anchored; empty if its one term has every coordinate, so that it is not."""
    if result._anchor is None or result._orders == (np.size(result.by_input),):
        return ""
    return _ANCHORS[int(result._anchor)]


def remarks(result: Variation) -> list[str]:
    """A concrete result's notes, after those that depend on the numbers."""
    if not np.isfinite(result.value):
        found = EXPLANATIONS[Doubt.NOT_FINITE]
    elif result.diverges:
        found = "the grid sums diverge: the variation is infinite, or has detail finer than the grid"
    elif result.reliable:
        return list(result.notes)
    else:
        doubts = Doubt(int(result._doubts))
        found = "unreliable" + ": " * bool(doubts) + "; and ".join(EXPLANATIONS[doubt] for doubt in doubts)
    return [found, *result.notes]


def names_of(result: Variation) -> Names:
    """The names of the inputs, if the box had them from a table."""
    return result._names
