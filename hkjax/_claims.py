"""What a number claims about the truth, and the one way in which results print."""

import abc
import dataclasses
import enum
import html
import math
from collections.abc import Sequence

import jax
import numpy as np

from hkjax._checks import is_concrete
from hkjax._types import Numeric


class Claim(enum.Enum):
    """How a number stands to the quantity that it describes. Rounding is left aside."""

    EXACT = "exact"
    LOWER_BOUND = "lower bound"
    UPPER_BOUND = "upper bound"
    BRACKET = "bracket"
    ESTIMATE = "estimate"
    # These two fall on either side of the bound that they estimate, so they guarantee nothing.
    ESTIMATED_LOWER_BOUND = "estimate of a lower bound"
    ESTIMATED_UPPER_BOUND = "estimate of an upper bound"

    @property
    def is_rigorous(self) -> bool:
        """Whether no estimate went into the number."""
        return self in (Claim.EXACT, Claim.LOWER_BOUND, Claim.UPPER_BOUND, Claim.BRACKET)


@dataclasses.dataclass(frozen=True)
class Statement:
    """A number with its claim.

    Attributes:
        value: the number; for a bracket, its upper end.
        stderr: an estimate's standard error; None or NaN where it is unknown.
        lower: a bracket's lower end.
        confidence: the probability over the sample that a bound holds.
    """

    claim: Claim
    value: Numeric
    stderr: Numeric | None = None
    lower: Numeric = 0.0
    confidence: Numeric = 1.0

    def number(self, digits: int = 5) -> str:
        """The value, with "≥" or "≤" only if that is guaranteed, and with its error if it is an estimate."""
        value = show(self.value, digits)
        if self.claim is Claim.BRACKET:
            return f"≥ {show(self.lower, digits)} and ≤ {value}"
        if self.claim.is_rigorous:
            return {Claim.LOWER_BOUND: "≥ ", Claim.UPPER_BOUND: "≤ "}.get(self.claim, "") + value
        if self.stderr is None or (is_readable(self.stderr) and np.isnan(self.stderr).all()):
            return f"{value} ± unknown"
        return f"{value} ± {show(self.stderr, 2)}"

    def __str__(self) -> str:
        is_certain = is_readable(self.confidence) and np.all(np.equal(self.confidence, 1))
        chance = "" if is_certain else f" with probability {show(self.confidence, 7)}"
        return f"{self.number()}, {self.claim.value}{chance}"


class Printable(abc.ABC):
    """Prints as a headline with details below it, in text and in HTML alike."""

    @abc.abstractmethod
    def _headline(self) -> str: ...

    def _details(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        details = (f"  {line}" for detail in self._details() for line in detail.splitlines())
        return "\n".join([f"{type(self).__name__}({self._headline()})", *details])

    def _repr_html_(self) -> str:
        headline = f"<b>{type(self).__name__}</b>: {html.escape(self._headline())}"
        items = "".join(
            f'<li style="white-space:pre-wrap">{html.escape(each)}</li>' for each in self._details()
        )
        return as_text_block(f"{headline}<ul>{items}</ul>" if items else headline)


class Result(Printable):
    """A result that states a number. A subclass says which in `_statement`, and the rest follows."""

    @abc.abstractmethod
    def _statement(self) -> Statement: ...

    def _headline(self) -> str:
        return str(self._statement())

    def __float__(self) -> float:
        return float(self._statement().value)


class Claimed(Result):
    """A result whose `rigorous` follows from its claim, rather than being a field that the claim follows."""

    @property
    def rigorous(self) -> bool:
        """Whether no estimate went into the result."""
        return self._statement().claim.is_rigorous


def upper_bound(value: Numeric, is_rigorous: bool, stderr: Numeric | None, confidence: Numeric) -> Statement:
    """A bound from above, which is only an estimate of one if an estimate went into it."""
    is_trivial = is_readable(value) and bool(np.all(np.equal(value, math.inf)))
    claim = Claim.UPPER_BOUND if is_rigorous or is_trivial else Claim.ESTIMATED_UPPER_BOUND
    return Statement(claim, value, stderr, confidence=confidence)


def as_text_block(markup: str) -> str:
    """The HTML in a block whose classes keep Jupyter from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def is_readable(value: object) -> bool:
    """Whether the value holds numbers now. JAX also rebuilds results around tracers and placeholders."""
    return isinstance(value, np.ndarray | np.generic | jax.Array | float | int) and is_concrete(value)


def show(value: Numeric, digits: int = 5) -> str:
    """One number to so many digits, a count in full, or an array as NumPy prints it."""
    if not is_readable(value):
        return str(value)
    if np.ndim(value):
        return np.array2string(np.asarray(value), precision=digits, threshold=12)
    return f"{value:,}" if isinstance(value, int) else f"{float(value):.{digits}g}"
