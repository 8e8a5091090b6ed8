"""The model's variation, by order and by input."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hkjax._claims import Kind
from hkjax._cost import DEFAULT_LIMIT
from hkjax._derivatives.kinks import find_kinks
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._relu.variation import ExactVariation
from hkjax._report.arguments import Setting
from hkjax._report.lines import Finding, Line, Omission, join_notes
from hkjax._terms.subsets import MAX_LISTED
from hkjax._types import Anchor, Subset
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation, kind_of_order, remarks


class _Term(NamedTuple):
    value: float
    kind: Kind
    stderr: float | None = None


Terms = dict[Subset, _Term]

# Every order of this many inputs takes so many seconds at a first call, and each further input doubles that.
_MANY_INPUTS, _THEIR_SECONDS = 8, 10
_SHARE_OF_BUDGET = 0.4
_FEWEST_SAMPLES, _FEWEST_KNOTS, _RANDOM_FACES = 64, 9, 8
_NUM_SHOWN = 5


def affordable_order(graph: Graph, dim: int, has_kinks: bool, budget: float) -> int:
    """The highest order that the budget allows, with all those below it."""
    most_inputs = min(_MANY_INPUTS + math.log2(budget / _THEIR_SECONDS), MAX_ORDER)
    evaluations = 0
    # A ReLU net's third order is infinite as a rule, and its grid sums would swamp the ranking of inputs.
    highest = min(dim, 2) if has_kinks else dim if dim <= most_inputs else min(dim, 3)
    for order in range(1, highest + 1):
        points = _RANDOM_FACES * _FEWEST_KNOTS**order if has_kinks else _FEWEST_SAMPLES * 2**order
        evaluations += min(math.comb(dim, order), MAX_LISTED) * points
        if evaluations > footprint(graph).evaluations_in(_SHARE_OF_BUDGET * budget):
            return max(order - 1, 1)
    return highest


def compute_variation(
    setting: Setting, anchor: Anchor, orders: int | Iterable[int] | None
) -> Variation | ExactVariation:
    """Exact for a ReLU net of one or two inputs, and otherwise sampled or summed on grids."""
    if orders is None and not isinstance(setting.regions, str):
        return setting.regions.hardy_krause(anchor)
    model = setting.model
    if orders is None:
        graph = model.program.graph
        highest = affordable_order(graph, setting.box.dim, bool(find_kinks(graph)), setting.budget)
        orders = range(1, highest + 1)
    limit = max(setting.budget, DEFAULT_LIMIT)
    return hardy_krause(
        model.function, setting.box, setting.key, anchor, orders, setting.num_samples, budget=limit
    )


def variation_findings(
    setting: Setting, found: Variation | ExactVariation, anchor: Anchor
) -> Iterator[Finding]:
    """The total and its parts."""
    where = _where(setting, anchor)
    if isinstance(found, ExactVariation):
        yield Line("variation", "total", found.value, Kind.EXACT, note=where)
        yield from (Line("variation", f"order {k}", value, Kind.EXACT) for k, value in found.by_order.items())
        exact = {subset: _Term(value, Kind.EXACT) for subset, value in found.by_subset.items()}
        yield from _strongest_inputs(setting.names, exact)
        return
    if not math.isfinite(found.value):
        yield Omission("variation", "the model or a derivative of it is NaN or infinite somewhere on the box")
        return
    on_grids = found.method == "grid"
    is_cut_short = on_grids and max(found.by_order) < 3 <= setting.box.dim
    outlook = "the whole variation is probably infinite" if is_cut_short else ""
    note = join_notes(where, *remarks(found), outlook)
    yield Line("variation", "total", float(found), found.kind, float(found.stderr), note)
    for order, value in found.by_order.items():
        stderr = float(found.stderr_by_order[order])
        yield Line("variation", f"order {order}", float(value), kind_of_order(found, order), stderr)
    if len(found.by_order) < setting.box.dim:
        why = "with kinks they are infinite as a rule from order 3 on" if on_grids else "they cost more"
        yield Omission("other orders", f"{why}; pass orders to include them")
    kinds = {order: kind_of_order(found, order) for order in found.by_order}
    errors = found.stderr_by_subset
    terms = {u: _Term(float(value), kinds[len(u)], float(errors[u])) for u, value in found.by_subset.items()}
    yield from _strongest_inputs(setting.names, terms)


def _where(setting: Setting, anchor: Anchor) -> str:
    box = "the given box" if setting.is_box_given else "the data's box"
    if anchor is None:
        return f"unanchored, on {box}"
    point = f"the {anchor} corner" if isinstance(anchor, str) else "the given point"
    return f"anchored at {point} of {box}"


def _strongest_inputs(names: tuple[str, ...], terms: Terms) -> Iterator[Finding]:
    """Ranked by the listed terms alone: a few random subsets of many would rank them by chance."""
    if not terms:
        yield Omission("inputs", "there are too many to rank; hkjax.vitali(subset=...) measures any one")
        return
    # These come first: the top order adds the same large amount to every input, used or not.
    alone: list[Subset] = [subset for subset in _ranked(terms) if len(subset) == 1]
    for subset in alone[:_NUM_SHOWN]:
        yield Line("first_order", names[subset[0]], *terms[subset])
    by_input = np.zeros(len(names))
    for subset, term in terms.items():
        by_input[list(subset)] += term.value
    is_whole = len(terms) == 2 ** len(names) - 1
    for index in np.argsort(-by_input, kind="stable")[:_NUM_SHOWN]:
        own = [term for subset, term in terms.items() if index in subset]
        kind = next((term.kind for term in own if not term.kind.is_rigorous), own[0].kind)
        if not is_whole:  # Terms are left out of the sum.
            kind = Kind.LOWER_BOUND if kind.is_rigorous else Kind.LOWER_ESTIMATE
        # Errors add up plainly at worst, which they come near when the terms share their points.
        stderr = None if kind is Kind.EXACT else sum(term.stderr or 0.0 for term in own)
        yield Line("inputs", names[index], float(by_input[index]), kind, stderr)


def _ranked(terms: Terms) -> list[Subset]:
    return sorted(terms, key=lambda subset: -terms[subset].value)
