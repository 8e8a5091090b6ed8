"""What a report is made of: numbers that say what they are, and reasons where there is no number."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable

import numpy as np

from hkjax._claims import Kind, upper_kind
from hkjax._errors import NotApplicableError
from hkjax._stored import stored

# `to_dict` has one word for all the estimates.
_WORDS = {Kind.EXACT: "exact", Kind.LOWER_BOUND: "lower_bound", Kind.UPPER_BOUND: "rigorous_bound"}


@stored
@dataclasses.dataclass(frozen=True)
class Line:
    """One number of a report."""

    section: str
    name: str
    value: float | tuple[float, ...]
    kind: Kind
    stderr: float | None = None
    note: str = ""
    gap: float | None = None  # for a bound, the measured value of what it bounds
    is_vacuous: bool = False  # for a bound, whether it is no better than the trivial one
    risk: str = ""  # for a bound, the name of the risk whose gap it bounds
    failure: float = 0.0  # for a bound, the probability that it fails
    option: str = ""  # for a bound that was skipped, what computes it; the value is the least it can be
    assumptions: str = ""  # for a bound, the part of its note that a guarantee from it repeats

    def to_dict(self) -> dict[str, object]:
        """Its entry in `Report.to_dict`."""
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        word = "vacuous" if self.is_vacuous else _WORDS.get(self.kind, "estimate")
        entry: dict[str, object] = {"value": value, "kind": word, "stderr": self.stderr, "note": self.note}
        if self.section == "bounds":
            entry["gap"] = self.gap
        # A floor is no upper bound, so it must not stand where one is read.
        return entry | {"value": None, "floor": value} if self.option else entry


def upgraded(line: Line, may_be_sampled: bool) -> Line:
    """A stored line. Formats 1 and 2 hold the word of `to_dict`, and only 2 says what was sampled."""
    fields = dict(vars(line))
    if isinstance(word := fields["kind"], Kind):
        return line
    is_sampled = fields.pop("is_sampled", may_be_sampled and word == "lower_bound")
    kind = {
        "exact": Kind.EXACT,
        "lower_bound": Kind.LOWER_ESTIMATE if is_sampled else Kind.LOWER_BOUND,
        "rigorous_bound": Kind.UPPER_BOUND,
        "vacuous": upper_kind(not is_sampled),
        "estimate": Kind.UPPER_ESTIMATE if line.section == "bounds" else Kind.ESTIMATE,
    }[word]
    fields.update(kind=kind, is_vacuous=word == "vacuous")
    return Line(**fields)


@stored
@dataclasses.dataclass(frozen=True)
class Omission:
    """Something that does not apply, and why."""

    name: str
    reason: str


Finding = Line | Omission


def attempt(name: str, compute: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """What `compute` finds, or the reason why it refuses this model. Any other error is a fault."""
    try:
        return [_finite(finding) for finding in compute()]
    except NotApplicableError as error:
        return [Omission(name, cause(error))]


def cause(error: Exception) -> str:
    """An error's first sentence. The fix that follows it speaks of another function's arguments."""
    return re.split(r"\.(?: (?=[A-Z])|\n|$)", str(error), maxsplit=1)[0]


def join_notes(*notes: str) -> str:
    """The notes that are not empty, as one."""
    return "; ".join(filter(None, notes))


def _finite(finding: Finding) -> Finding:
    if isinstance(finding, Omission) or math.isfinite(np.sum(finding.value)):
        return finding
    return Omission(finding.name, "its value overflows or is NaN")
