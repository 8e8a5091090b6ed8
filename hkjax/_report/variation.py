"""The model's variation, by order, by input and by interaction."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hkjax._derivatives.graph import Graph
from hkjax._derivatives.kinks import find_kinks
from hkjax._relu.variation import ExactVariation
from hkjax._report.lines import Finding, Line, Omission, join_notes
from hkjax._report.setting import Setting
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation
from hkjax._variation.subsets import MAX_LISTED

# Above this many inputs, compiling every order takes longer than a report should.
_MOST_INPUTS = 8
_MOST_WORK = 2**32  # evaluations, times the values that one of them computes
_FEWEST_SAMPLES, _FEWEST_KNOTS, _RANDOM_FACES = 64, 9, 8
_NUM_SHOWN = 5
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
        by_input = [sum(v for u, v in found.by_subset.items() if j in u) for j in range(setting.box.dim)]
        yield from _strongest(setting, by_input, "exact", found.by_subset, "exact")
        return
    remarks = found._remarks()
    if not math.isfinite(found.value):
        yield Omission("variation", "the model or a derivative of it is NaN or infinite somewhere on the box")
        return
    yield Line(
        "variation", "total", float(found), found.kind, float(found.stderr), join_notes(where, *remarks)
    )
    # Leaving orders out lowers the total, but not the terms that are there.
    term_kind = "lower_bound" if found.method == "grid" else "estimate"
    for order, value in found.by_order.items():
        yield Line(
            "variation", f"order {order}", float(value), term_kind, float(found.stderr_by_order[order])
        )
    if len(found.by_order) < setting.box.dim:
        why = (
            "a ReLU net's are infinite as a rule from order 3 on"
            if found.method == "grid"
            else "they cost more"
        )
        yield Omission("other orders", f"{why}; pass orders to include them")
    yield from _strongest(setting, np.ravel(found.by_input).tolist(), found.kind, found.by_subset, term_kind)


def _where(setting: Setting, anchor: Any) -> str:
    box = "the given box" if setting.is_box_given else "the data's box"
    if anchor is None:
        return f"unanchored, on {box}"
    return f"anchored at {f'the {anchor} corner' if isinstance(anchor, str) else 'the given point'} of {box}"


def _strongest(
    setting: Setting, by_input: list[float], kind: str, terms: Mapping[tuple[int, ...], Any], term_kind: str
) -> Iterator[Finding]:
    names, floor = setting.names, _NEGLIGIBLE * max(by_input)
    for index in sorted(range(len(names)), key=lambda j: -by_input[j])[:_NUM_SHOWN]:
        yield Line("inputs", names[index], float(by_input[index]), kind)
    interactions = {subset: float(value) for subset, value in terms.items() if len(subset) > 1}
    shown = sorted((u for u in interactions if interactions[u] > floor), key=lambda u: -interactions[u])
    for subset in shown[:_NUM_SHOWN]:
        yield Line("interactions", " × ".join(names[j] for j in subset), interactions[subset], term_kind)
    if len(names) == 1:
        yield Omission("interactions", "there is one input")
    elif not interactions:
        yield Omission(
            "interactions",
            "no order above 1 is computed subset by subset; hkjax.vitali(subset=...) measures any one",
        )
    elif not shown:
        yield Omission("interactions", "none of those computed rises above rounding")
