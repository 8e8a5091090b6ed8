"""What the functions of `certify` return."""

import dataclasses
import decimal
import math

from hkjax._claims import Kind, Number, Statement
from hkjax._stored import stored
from hkjax._types import Subset

_FEWEST_DIGITS = 5


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bracket(Number):
    """Two numbers that the truth lies between. `float()` gives the upper one.

    Attributes:
        lower, upper: the ends, either of which may be infinite.
        converged: whether they are within `rtol` of each other. If not, `notes` says why.
        by_subset: for a variation, each term's own ends.

    Examples:
        >>> import hkjax
        >>> b = hkjax.certify.maximum(lambda x: x[0] * (1 - x[0]), 1)
        >>> b.lower <= 0.25 <= b.upper, b.converged
        (True, True)
    """

    lower: float
    upper: float
    converged: bool = False
    notes: tuple[str, ...] = ()
    by_subset: dict[Subset, tuple[float, float]] | None = None

    kind = Kind.BRACKET

    def _statement(self) -> Statement:
        return Statement(self.kind, self.upper, lower=self.lower)

    def _headline(self) -> str:
        return f"{as_text(self)}, {self.kind}"

    def _details(self) -> list[str]:
        return [f"note: {note}" for note in self.notes]


def as_text(bracket: Bracket) -> str:
    """The ends, rounded outwards to enough digits to tell them apart."""
    lower, upper = bracket.lower, bracket.upper
    digits = _FEWEST_DIGITS
    if 0 < upper - lower < math.inf:
        digits = min(max(digits, math.ceil(math.log10(max(-lower, upper) / (upper - lower))) + 2), 15)
    low, high = (
        float(decimal.Context(digits, rounding).create_decimal(end))
        for end, rounding in ((lower, decimal.ROUND_FLOOR), (upper, decimal.ROUND_CEILING))
    )
    return Statement(Kind.BRACKET, high, lower=low).number(digits)


def is_within(lower: float, upper: float, rtol: float) -> bool:
    return math.isfinite(upper - lower) and upper - lower <= rtol * min(abs(lower), abs(upper))
