"""The rules by which primitives map ranges, for the registry. Every end is rounded outwards."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from hkjax._jaxpr.graph import Step


class Open(float):
    """An end that the values never reach, as exp never reaches 0. Plain arithmetic on it closes it."""


POSITIVE = Open(0)


class Range(NamedTuple):
    """Bounds on every element of a real array. NaN has the empty range."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def has_one_sign(self) -> bool:
        return self.low >= 0 or self.high <= 0

    @property
    def is_positive(self) -> bool:
        return self.low >= 0 and not reaches(self.low, 0)


def reaches(end: float, value: float) -> bool:
    """Whether the end is this value, and may be among the range's own."""
    return end == value and not isinstance(end, Open)


# From a step and its operands' ranges to a range that holds all of its results.
RangeRule = Callable[[Step, Sequence[Range]], Range]


def within(low: float = -math.inf, high: float = math.inf) -> RangeRule:
    """The rule of a function whose values lie in one range, whatever its operands."""
    return lambda step, ranges: Range(low, high)


def of_first(step: Step, ranges: Sequence[Range]) -> Range:
    return ranges[0]


def of_sum(step: Step, ranges: Sequence[Range]) -> Range:
    a, b = ranges
    return _outwards(operator.add, (a.low, b.low), (a.high, b.high))


def of_difference(step: Step, ranges: Sequence[Range]) -> Range:
    a, b = ranges
    return _outwards(operator.sub, (a.low, b.high), (a.high, b.low))


def of_product(step: Step, ranges: Sequence[Range]) -> Range:
    a, b = ranges
    if step.inputs[0] == step.inputs[1]:
        return Range(0)
    if a.low < 0 or b.low < 0:
        return Range()
    product = _outwards(operator.mul, (a.low, b.low), (a.high, b.high))
    return _not_negative(product, a.is_positive and b.is_positive)


def of_quotient(step: Step, ranges: Sequence[Range]) -> Range:
    a, b = ranges
    if a.low < 0 or not b.is_positive:
        return Range()
    return _not_negative(_outwards(operator.truediv, (a.low, b.high), (a.high, b.low)), a.is_positive)


def of_whole_power(step: Step, ranges: Sequence[Range]) -> Range:
    return Range(0) if step.params["y"] % 2 == 0 else Range()


def of_maximum(step: Step, ranges: Sequence[Range]) -> Range:
    return Range(max(each.low for each in ranges), _hull(ranges).high)


def of_minimum(step: Step, ranges: Sequence[Range]) -> Range:
    return Range(_hull(ranges).low, min(each.high for each in ranges))


def of_logaddexp(step: Step, ranges: Sequence[Range]) -> Range:
    return Range(Open(of_maximum(step, ranges).low))


def of_root_or_total(step: Step, ranges: Sequence[Range]) -> Range:
    """Neither the root nor a sum of numbers of at least c ≥ 0 is below min(c, 1)."""
    return Range(min(ranges[0].low, 1)) if ranges[0].low >= 0 else Range()


def of_less(step: Step, ranges: Sequence[Range]) -> Range:
    return Range(0, 0) if ranges[0].low >= ranges[1].high else Range()


def of_selection(step: Step, ranges: Sequence[Range]) -> Range:
    index, *cases = ranges
    return _hull(cases[:1] if index == (0, 0) else cases)


def of_filled_gather(step: Step, ranges: Sequence[Range]) -> Range:
    fill = float(step.params["fill_value"])
    return _hull([ranges[0], Range(fill, fill)])


def _hull(ranges: Iterable[Range]) -> Range:
    """Of two equal ends, a closed one counts."""
    lows, highs = (sorted(ends, key=lambda end: isinstance(end, Open)) for ends in zip(*ranges, strict=True))
    return Range(min(lows), max(highs))


def _not_negative(found: Range, is_positive: bool) -> Range:
    """A factor may be zero, which closes the other's open end."""
    return Range(max(POSITIVE, found.low) if is_positive else 0, float(found.high))


def _outwards(operation: Callable, lows: tuple[float, float], highs: tuple[float, float]) -> Range:
    return Range(_rounded(operation, *lows, -math.inf), _rounded(operation, *highs, math.inf))


def _rounded(operation: Callable, a: float, b: float, towards: float) -> float:
    """The nearest float on that side of the exact result. ∞ − ∞, 0 · ∞ and 1 / 0 say nothing."""
    if operation is operator.truediv and b == 0:
        return towards
    nearest = float(operation(a, b))
    if not (math.isfinite(a) and math.isfinite(b)):
        return towards if math.isnan(nearest) else nearest
    exact = operation(Fraction(a), Fraction(b))
    if exact == nearest:
        return Open(nearest) if isinstance(a, Open) or isinstance(b, Open) else nearest
    return nearest if (nearest > exact) == (towards > 0) else math.nextafter(nearest, towards)
