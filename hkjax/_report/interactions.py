"""Which inputs interact at the training rows, and the effects that matter most."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hkjax._claims import Kind
from hkjax._data.columns import label
from hkjax._data.tables import Table
from hkjax._effects.function import effect
from hkjax._effects.result import Effect, extremes_of
from hkjax._errors import NotApplicableError, TooLargeError
from hkjax._interactions.function import interactions
from hkjax._interactions.result import Interactions
from hkjax._report.arguments import Examples
from hkjax._report.lines import Finding, Line, Omission, cause, join_notes
from hkjax._types import FittedModel, Model

_NUM_SHOWN = {2: 5, 3: 3}  # by order
_NUM_EFFECTS = {1: 3, 2: 2}
_MOST_SAMPLES, _MOST_FOR_EFFECTS = 1024, 4096
# A value this far below the largest is rounding.
_NEGLIGIBLE = 1e-6
_LEAST_SHARE = 1e-4


class Explained(NamedTuple):
    interactions: Interactions | Omission
    effects: tuple[Effect, ...] = ()


def explain(
    examples: Examples, f: Model | FittedModel, table: Table, orders: tuple[int, ...] = (1, 2)
) -> Explained:
    """The effects are those of the inputs and the pairs with the largest shares."""
    key, budget = examples.key, examples.budget
    count = examples.num_samples or (
        _MOST_SAMPLES if len(table.rows) > _MOST_SAMPLES and callable(f) else None
    )
    try:
        found = interactions(f, table, key, orders, num_samples=count, budget=budget, progress=False)
        shares = found.share_by_subset
        ranked = [
            each for each in sorted(shares, key=lambda each: -shares[each]) if shares[each] > _LEAST_SHARE
        ]
        chosen = [
            each
            for order, most in _NUM_EFFECTS.items()
            for each in [u for u in ranked if len(u) == order][:most]
        ]
        effects = [
            effect(f, table, list(each), key, num_samples=_MOST_FOR_EFFECTS, budget=budget) for each in chosen
        ]
    except NotApplicableError as error:
        way_out = "; hkjax.interactions can group inputs" if isinstance(error, TooLargeError) else ""
        return Explained(Omission("interactions", cause(error) + way_out))
    effects.sort(key=lambda each: -each.share)
    return Explained(
        found if len(found.names) > 1 else Omission("interactions", "there is one input"), tuple(effects)
    )


def explanation_findings(explained: Explained) -> Iterator[Finding]:
    """The effects, the strongest pairs, and then the strongest triples."""
    found, effects = explained
    for each in effects:
        note = join_notes(extremes_of(each), *each.notes[: not each.reliable])
        yield Line("effects", label(each.inputs), each.share, Kind.ESTIMATE, each.stderr, note)
    if isinstance(found, Omission):
        yield found
        return
    floor = _NEGLIGIBLE * max(filter(math.isfinite, found.strongest(order=1).values()), default=0)
    errors = found.stderr_by_subset
    strongest = {
        subset: value
        for order, count in _NUM_SHOWN.items()
        for subset, value in found.strongest(count, order=order).items()
        if floor < value < math.inf
    }
    note = join_notes("at the training rows, in each input's standard deviations", *found.notes)
    for subset, value in strongest.items():
        yield Line("interactions", label(subset), value, Kind.ESTIMATE, errors[subset], note)
        note = ""
    if not strongest:
        yield Omission("interactions", "none rises above rounding" if found.reliable else found.notes[0])
