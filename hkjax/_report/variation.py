"""The model's variation, by order, by input and by interaction."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hkjax._derivatives.graph import Graph
from hkjax._derivatives.kinks import find_kinks
from hkjax._relu.variation import ExactVariation
from hkjax._report.lines import Finding, Line, Omission, join_notes
from hkjax._report.setting import Setting
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation, remarks
from hkjax._variation.subsets import MAX_LISTED

Terms = dict[tuple[int, ...], float]

# Above this many inputs, compiling every order takes longer than a report should.
_MOST_INPUTS = 8
_MOST_WORK = 2**32  # evaluations, times the values that one of them computes
_FEWEST_SAMPLES, _FEWEST_KNOTS, _RANDOM_FACES = 64, 9, 8
_NUM_SHOWN, _NUM_LARGER_SHOWN = 5, 3
# A term this far below the total is rounding.
_NEGLIGIBLE = 1e-6


def affordable_order(graph: Graph, dim: int, has_kinks: bool) -> int:
    """The highest order that takes seconds rather than minutes, with all those below it."""
    work = 0
    # A ReLU net's third order is infinite as a rule, and its grid sums would swamp the ranking of inputs.
    highest = min(dim, 2) if has_kinks else dim if dim <= _MOST_INPUTS else 3
    for order in range(1, highest + 1):
        points = _RANDOM_FACES * _FEWEST_KNOTS**order if has_kinks else _FEWEST_SAMPLES * 2**order
        work += min(math.comb(dim, order), MAX_LISTED) * points * graph.size
        if work > _MOST_WORK:
            return max(order - 1, 1)
    return highest


def compute_variation(setting: Setting, anchor: Any, orders: Any) -> Variation | ExactVariation:
    """Exact for a ReLU net of one or two inputs, and otherwise sampled or summed on grids."""
    if orders is None and not isinstance(setting.regions, str):
        return setting.regions.hardy_krause(anchor)
    model = setting.model
    if orders is None:
        graph = model.program.graph
        orders = range(1, affordable_order(graph, setting.box.dim, bool(find_kinks(graph))) + 1)
    return hardy_krause(model.function, setting.box, setting.key, anchor, orders, setting.num_samples)


def variation_findings(setting: Setting, found: Variation | ExactVariation, anchor: Any) -> Iterator[Finding]:
    """The total and its parts."""
    where = _where(setting, anchor)
    if isinstance(found, ExactVariation):
        yield Line("variation", "total", found.value, "exact", note=where)
        yield from (Line("variation", f"order {k}", value, "exact") for k, value in found.by_order.items())
        yield from _strongest_inputs(setting.names, found.by_subset, "exact", "exact")
        yield from _strongest_interactions(setting.names, found.by_subset, "exact")
        return
    if not math.isfinite(found.value):
        yield Omission("variation", "the model or a derivative of it is NaN or infinite somewhere on the box")
        return
    is_cut_short = found.method == "grid" and max(found.by_order) < 3 <= setting.box.dim
    outlook = "the whole variation is probably infinite" * is_cut_short
    yield Line(
        "variation",
        "total",
        float(found),
        found.kind,
        float(found.stderr),
        join_notes(where, *remarks(found), outlook),
    )
    # Leaving orders out lowers the total, but not the terms that are there.
    term_kind = "lower_bound" if found.method == "grid" else "estimate"
    for order, value in found.by_order.items():
        yield Line(
            "variation", f"order {order}", float(value), term_kind, float(found.stderr_by_order[order])
        )
    if len(found.by_order) < setting.box.dim:
        why = (
            "with kinks they are infinite as a rule from order 3 on"
            if found.method == "grid"
            else "they cost more"
        )
        yield Omission("other orders", f"{why}; pass orders to include them")
    terms = {subset: float(value) for subset, value in found.by_subset.items()}
    is_whole = len(terms) == 2**setting.box.dim - 1
    yield from _strongest_inputs(setting.names, terms, term_kind, found.kind if is_whole else "lower_bound")
    yield from _strongest_interactions(setting.names, terms, term_kind)


def _where(setting: Setting, anchor: Any) -> str:
    box = "the given box" if setting.is_box_given else "the data's box"
    if anchor is None:
        return f"unanchored, on {box}"
    return f"anchored at {f'the {anchor} corner' if isinstance(anchor, str) else 'the given point'} of {box}"


def _strongest_inputs(names: tuple[str, ...], terms: Terms, term_kind: str, kind: str) -> Iterator[Finding]:
    """Ranked by the listed terms alone: a few random subsets of many would rank them by chance."""
    if not terms:
        yield Omission("inputs", "there are too many to rank; hkjax.vitali(subset=...) measures any one")
        return
    # These come first: the top order adds the same large amount to every input, used or not.
    alone = {names[subset[0]]: value for subset, value in terms.items() if len(subset) == 1}
    for name in sorted(alone, key=lambda name: -alone[name])[:_NUM_SHOWN]:
        yield Line("first_order", name, alone[name], term_kind)
    by_input = np.zeros(len(names))
    for subset, value in terms.items():
        by_input[list(subset)] += value
    for index in np.argsort(-by_input, kind="stable")[:_NUM_SHOWN]:
        yield Line("inputs", names[index], float(by_input[index]), kind)


def _strongest_interactions(names: tuple[str, ...], terms: Terms, kind: str) -> Iterator[Finding]:
    """Pairs first, since the terms of higher orders are often far larger and would hide them."""
    floor = _NEGLIGIBLE * sum(terms.values())
    ranked = sorted((u for u in terms if len(u) > 1 and terms[u] > floor), key=lambda u: -terms[u])
    pairs, larger = [u for u in ranked if len(u) == 2], [u for u in ranked if len(u) > 2]
    for subset in pairs[:_NUM_SHOWN] + larger[:_NUM_LARGER_SHOWN]:
        yield Line("interactions", " × ".join(names[j] for j in subset), terms[subset], kind)
    if len(names) == 1:
        yield Omission("interactions", "there is one input")
    elif all(len(subset) == 1 for subset in terms):
        yield Omission(
            "interactions", "none is computed on its own; hkjax.vitali(subset=...) measures any one"
        )
    elif not ranked:
        yield Omission("interactions", "none of those computed rises above rounding")
