"""Which inputs interact at the training rows."""

import math
from collections.abc import Iterator

from hkjax._claims import Kind
from hkjax._data.columns import label
from hkjax._data.tables import Schema, Table
from hkjax._derivatives.kinks import find_kinks
from hkjax._errors import NotApplicableError, TooLargeError
from hkjax._interactions.function import interactions
from hkjax._interactions.result import Interactions
from hkjax._report.arguments import Setting
from hkjax._report.lines import Finding, Line, Omission, cause, join_notes

_NUM_SHOWN = {2: 5, 3: 3}  # by order
_MOST_INPUTS_FOR_TRIPLES = 20
_MOST_SAMPLES = 1024
# A value this far below the largest is rounding.
_NEGLIGIBLE = 1e-6


def find_interactions(setting: Setting) -> Interactions | Omission:
    """Single inputs and pairs, and for a small smooth model triples."""
    names, rows = setting.names, setting.train.x
    if len(names) == 1:
        return Omission("interactions", "there is one input")
    has_triples = len(names) <= _MOST_INPUTS_FOR_TRIPLES and not find_kinks(setting.model.program.graph)
    schema = Schema.of_array(rows.shape[1:], names, setting.is_discrete)
    try:
        return interactions(
            setting.model.function,
            Table(rows.reshape(len(rows), -1), schema),
            setting.key,
            (1, 2, 3) if has_triples else (1, 2),
            num_samples=setting.num_samples or (_MOST_SAMPLES if len(rows) > _MOST_SAMPLES else None),
            budget=setting.budget,
            progress=False,
        )
    except NotApplicableError as error:
        way_out = "; hkjax.interactions can group inputs" if isinstance(error, TooLargeError) else ""
        return Omission("interactions", cause(error) + way_out)


def interaction_findings(found: Interactions | Omission) -> Iterator[Finding]:
    """The strongest pairs, and then the strongest triples."""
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
