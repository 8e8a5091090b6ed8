"""What a number claims about the truth, and the one way in which results print."""

import abc
import dataclasses
import enum
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from hkjax import _html, storage
from hkjax._arrays import is_concrete
from hkjax._errors import UnreliableWarning
from hkjax._types import Numeric


class Kind(enum.StrEnum):
    """How a result's number stands to the truth. It is text too, so `result.kind == "estimate"` works.

    Attributes:
        EXACT: it is the truth, up to rounding.
        LOWER_BOUND: the truth is at least this.
        UPPER_BOUND: the truth is at most this, with any probability that the result states.
        BRACKET: the truth lies between `lower` and `upper`.
        ESTIMATE: it may lie on either side of the truth.
        LOWER_ESTIMATE: an estimate of a lower bound. It may lie above that bound, so it guarantees nothing.
        UPPER_ESTIMATE: the same for an upper bound, or a bound whose hypotheses do not all hold.

    Examples:
        >>> import hkjax
        >>> kind = hkjax.star_discrepancy([[0.5]]).kind
        >>> kind is hkjax.Kind.EXACT, kind == "exact", kind.is_rigorous
        (True, True, True)
    """

    EXACT = "exact"
    LOWER_BOUND = "lower_bound"
    UPPER_BOUND = "upper_bound"
    BRACKET = "bracket"
    ESTIMATE = "estimate"
    LOWER_ESTIMATE = "lower_estimate"
    UPPER_ESTIMATE = "upper_estimate"

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return storage.new, ("Kind", self.value)

    @property
    def is_rigorous(self) -> bool:
        """Whether no estimate went into the number."""
        return self in (Kind.EXACT, Kind.LOWER_BOUND, Kind.UPPER_BOUND, Kind.BRACKET)


def in_words(kind: Kind) -> str:
    """The kind as results print it."""
    longer = {
        Kind.LOWER_ESTIMATE: "estimate of a lower bound",
        Kind.UPPER_ESTIMATE: "estimate of an upper bound",
    }
    return longer.get(kind, kind.replace("_", " "))


def upper_kind(is_rigorous: bool) -> Kind:
    """That of a bound from above, which is only an estimate of one if an estimate went into it."""
    return Kind.UPPER_BOUND if is_rigorous else Kind.UPPER_ESTIMATE


def with_upper_kind(state: dict[str, object]) -> dict[str, object]:
    """A stored bound's fields. Formats 1 and 2 hold `rigorous` in place of `kind`."""
    fields = {name: value for name, value in state.items() if name != "rigorous"}
    return fields if "kind" in state else fields | {"kind": upper_kind(bool(state["rigorous"]))}


def warn_unreliable(message: str, stacklevel: int = 2) -> None:
    """Every result that is not reliable says so here. `stacklevel` counts from the caller, as in `warn`."""
    warnings.warn(message, UnreliableWarning, stacklevel=stacklevel + 1)


@dataclasses.dataclass(frozen=True)
class Statement:
    """A number with its kind.

    Attributes:
        value: the number; for a bracket, its upper end.
        stderr: an estimate's standard error; None or NaN where it is unknown.
        lower: a bracket's lower end.
        confidence: the probability over the sample that a bound holds.
    """

    kind: Kind
    value: Numeric
    stderr: Numeric | None = None
    lower: Numeric = 0.0
    confidence: Numeric = 1.0

    def number(self, digits: int = 5) -> str:
        """The value, with "≥" or "≤" only if that is guaranteed, and with its error if it is an estimate."""
        value = show(self.value, digits)
        if self.kind is Kind.BRACKET:
            return f"≥ {show(self.lower, digits)} and ≤ {value}"
        if self.kind.is_rigorous:
            return {Kind.LOWER_BOUND: "≥ ", Kind.UPPER_BOUND: "≤ "}.get(self.kind, "") + value
        if self.stderr is None or (is_readable(self.stderr) and np.isnan(self.stderr).all()):
            return f"{value} ± unknown"
        return f"{value} ± {show(self.stderr, 2)}"

    def __str__(self) -> str:
        is_certain = is_readable(self.confidence) and np.all(np.equal(self.confidence, 1))
        chance = "" if is_certain else f" with probability {show(self.confidence, 7)}"
        return f"{self.number()}, {in_words(self.kind)}{chance}"


class Result(abc.ABC):
    """Has a `kind`, and prints as a headline with details below it, in text and in HTML alike."""

    if TYPE_CHECKING:  # A subclass makes it a field, a constant or a property.

        @property
        def kind(self) -> Kind: ...

    @property
    def rigorous(self) -> bool:
        """Whether no estimate went into the result."""
        return self.kind.is_rigorous

    @abc.abstractmethod
    def _headline(self) -> str: ...

    def _details(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        details = (f"  {line}" for detail in self._details() for line in detail.splitlines())
        return "\n".join([f"{type(self).__name__}({self._headline()})", *details])

    def _repr_html_(self) -> str:
        return _html.page(type(self).__name__, self._headline(), {}, self._details())


class Number(Result):
    """A result with one main number, which `float()` gives. A subclass says which in `_statement`."""

    @abc.abstractmethod
    def _statement(self) -> Statement: ...

    def _headline(self) -> str:
        return str(self._statement())

    def __float__(self) -> float:
        return float(self._statement().value)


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
