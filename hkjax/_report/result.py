"""What `report` returns, as text, HTML and plain data."""

import dataclasses
import textwrap
from typing import Any

from hkjax import _html
from hkjax._claims import Statement, in_words
from hkjax._effects.result import Effect
from hkjax._interactions.result import Interactions
from hkjax._relu.variation import ExactVariation
from hkjax._report.guarantee import GUARANTEE
from hkjax._report.lines import Line, Omission, upgraded
from hkjax._stored import stored
from hkjax._variation.result import Variation

_HEADINGS = {
    "fit": "Fit",
    "effects": "Effects that matter most, as shares of the model's variance",
    "interactions": "Strongest interactions",
    GUARANTEE: "Best guarantee",
    "bounds": "Bounds on the gap",
    "variation": "Variation",
    "first_order": "Strongest inputs, by their own first-order term",
    "inputs": "Inputs by all the terms that contain them",
    "complexity": "Complexity",
}
_VACUOUS = "Vacuous bounds on the gap"
_WIDTH = 100
_MOST_LAYERS_SHOWN = 6


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `report` found. It prints as text, renders as a table in Jupyter, and has `to_dict`.

    Attributes:
        summary: the task, the loss and the sizes, in one sentence.
        input_names: a name for each coordinate of the flattened input.
        variation: the model's `Variation` or `relu.ExactVariation`, with every term; None for a
            scikit-learn model.
        interactions: the model's `Interactions` at the training rows, or None if there are none.
        effects: the `Effect`s of the inputs and pairs with the largest shares, largest first.

    Examples:
        >>> import hkjax
        >>> hinge = [([[1.0]], [-0.5]), ([[2.0]], [0.0])]  # 2 relu(x - 0.5)
        >>> hkjax.report(hinge, [[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], progress=False).variation
        ExactVariation(3, exact)
    """

    summary: str
    input_names: tuple[str, ...]
    variation: Variation | ExactVariation | None
    _lines: tuple[Line, ...]
    _omissions: tuple[Omission, ...]
    interactions: Interactions | None = None
    effects: tuple[Effect, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        may_be_sampled = state["variation"] is not None and not state["variation"].rigorous
        lines = (upgraded(line, may_be_sampled) for line in state["_lines"])
        vars(self).update(state, _lines=tuple(lines))

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON.

        "fit", "effects", "interactions", "guarantee", "bounds", "variation", "first_order", "inputs" and
        "complexity" each map a line's name to its "value", "kind", "stderr" and "note"; a bound also has the
        measured "gap". "not_applicable" maps names to reasons, and "summary" is the first line. "skipped"
        maps a vacuous bound that was not computed to the option that computes it. Its "value" is None, and
        its "floor" is the least that it can be.
        """
        sections: dict[str, dict[str, object]] = {section: {} for section in _HEADINGS}
        for line in self._lines:
            sections[line.section][line.name] = line.to_dict()
        reasons = {omission.name: omission.reason for omission in self._omissions}
        skipped = {line.name: line.option for line in self._lines if line.option}
        return {"summary": self.summary, **sections, "not_applicable": reasons, "skipped": skipped}

    def __repr__(self) -> str:
        text = textwrap.wrap(self.summary, _WIDTH)
        for heading, rows in self._tables().items():
            text += ["", heading, *_aligned(rows)]
        text += ["", "Does not apply"]
        for names, reason in self._reasons():
            text += textwrap.wrap(
                f"{names}: {reason}", _WIDTH, initial_indent="  ", subsequent_indent=" " * 6
            )
        return "\n".join(text)

    def _repr_html_(self) -> str:
        return _html.page("Report", self.summary, self._tables() | {"Does not apply": self._reasons()}, ())

    def _tables(self) -> dict[str, list[tuple[str, ...]]]:
        tables: dict[str, list[tuple[str, ...]]] = {
            heading: [] for heading in (*_HEADINGS.values(), _VACUOUS)
        }
        for line in self._lines:
            if line.is_vacuous:
                tables[_VACUOUS].append(_folded_cells(line))
            else:
                tables[_HEADINGS[line.section]].append(_cells(line))
        tables[_HEADINGS[GUARANTEE]] += [
            ("none", "", "", omission.reason) for omission in self._omissions if omission.name == GUARANTEE
        ]
        return {heading: rows for heading, rows in tables.items() if rows}

    def _reasons(self) -> list[tuple[str, ...]]:
        """Each reason once, after all the names that it covers."""
        names: dict[str, list[str]] = {}
        for omission in self._omissions:
            if omission.name != GUARANTEE:  # which stands in the guarantee's place
                names.setdefault(omission.reason, []).append(omission.name)
        return [(", ".join(each), reason) for reason, each in names.items()]


def _cells(line: Line) -> tuple[str, ...]:
    """The name, the value, its kind and the note."""
    numbers = line.value if isinstance(line.value, tuple) else (line.value,)
    digits = 3 if isinstance(line.value, tuple) else 4
    shown = [Statement(line.kind, each, line.stderr).number(digits) for each in numbers[:_MOST_LAYERS_SHOWN]]
    if len(numbers) > _MOST_LAYERS_SHOWN:
        shown.append("…")
    value = ", ".join(shown)
    if line.gap is not None:
        value += f" (measured {line.gap:.3g})"
    # A line break or an escape code in a column's name would garble a terminal.
    name = line.name if line.name.isprintable() else repr(line.name)[1:-1]
    return name, value, in_words(line.kind), line.note


def _folded_cells(line: Line) -> tuple[str, ...]:
    """A vacuous bound on one line. Its assumptions stay in `to_dict`."""
    assert isinstance(line.value, float)
    if line.option:
        return line.name, f"{line.value:.4g} or more", "skipped", f"{line.option} computes it"
    kind = in_words(line.kind) if line.kind.is_rigorous else "estimate"
    return line.name, Statement(line.kind, line.value, line.stderr).number(4), kind, line.risk


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    """Three columns, with each note beside its row if it fits, and else below."""
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    text = []
    for *cells, note in rows:
        start = "  " + "  ".join(
            cell.ljust(width) for cell, width in zip(cells, widths, strict=True) if width
        )
        if len(start) + 2 + len(note) <= _WIDTH:
            text.append(f"{start}  {note}".rstrip())
        else:
            indent = " " * 6
            text.append(start.rstrip())
            text += textwrap.wrap(note, _WIDTH, initial_indent=indent, subsequent_indent=indent)
    return text
