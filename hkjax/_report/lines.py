"""What a report is made of: numbers that say what they are, and reasons where there is no number."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable

import numpy as np

from hkjax._claims import Claim
from hkjax._errors import NotApplicableError


@dataclasses.dataclass(frozen=True)
class Line:
    """`kind` is "exact", "estimate", "lower_bound", "rigorous_bound" or "vacuous"."""

    section: str
    name: str
    value: float | tuple[float, ...]
    kind: str
    stderr: float | None = None
    note: str = ""
    gap: float | None = None  # for a bound, the measured value of what it bounds
    is_sampled: bool = False  # for a lower or a vacuous bound, whether the value only estimates one
    risk: str = ""  # for a bound, the name of the risk whose gap it bounds
    failure: float = 0.0  # for a bound, the probability that it fails
    option: str = ""  # for a bound that was skipped, what computes it; the value is the least it can be
    assumptions: str = ""  # for a bound, the part of its note that a guarantee from it repeats

    @property
    def claim(self) -> Claim:
        """What the value claims. `kind` is coarser."""
        if self.kind == "lower_bound":
            return Claim.ESTIMATED_LOWER_BOUND if self.is_sampled else Claim.LOWER_BOUND
        if self.kind == "exact":
            return Claim.EXACT
        if self.kind == "rigorous_bound" or (self.kind == "vacuous" and not self.is_sampled):
            return Claim.UPPER_BOUND
        return Claim.ESTIMATED_UPPER_BOUND if self.section == "bounds" else Claim.ESTIMATE

    def to_dict(self) -> dict[str, object]:
        """Its entry in `Report.to_dict`."""
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        kind = "estimate" if self.claim is Claim.ESTIMATED_LOWER_BOUND else self.kind
        entry: dict[str, object] = {"value": value, "kind": kind, "stderr": self.stderr, "note": self.note}
        if self.section == "bounds":
            entry["gap"] = self.gap
        # A floor is no upper bound, so it must not stand where one is read.
        return entry | {"value": None, "floor": value} if self.option else entry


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
