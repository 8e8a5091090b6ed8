"""Finds the kinks and jumps that lie between a graph's input and its output.

The analysis errs on one side only: a smooth function may be flagged, which costs accuracy,
but what it passes has no kink made by a primitive.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np

from hkjax._derivatives import shifts
from hkjax._derivatives.custom_rules import rule_matches
from hkjax._enclosures.ranges import Range, literal_range, step_range
from hkjax._errors import UnsuitableFunctionError
from hkjax._jaxpr.patterns import is_quadratic_form
from hkjax._jaxpr.program import Block, Graph, Step, Values, scan_operands
from hkjax._jaxpr.registry import BRANCH_CUTS, SMOOTH, STEEP_AT_AN_END

_CONTINUOUS = frozenset({"max", "min", "abs", "relu", "clamp", "reduce_max", "reduce_min"})
_ROOTS = frozenset({"sqrt", "cbrt", "pow"})
# Causes under which autodiff's answer is not even a part of the true derivative.
MISLEADING = frozenset({"stop_gradient", "custom_jvp"})
# Causes that forward mode cannot pass at all.
NOT_FORWARD = frozenset({"custom_vjp", "failing_custom_jvp", "pure_callback", "io_callback"})


@dataclasses.dataclass(frozen=True)
class _Fact:
    varies: bool = False
    kinks: frozenset[str] = frozenset()
    range: Range = Range()  # noqa: RUF009 (a tuple)
    shift: shifts.Shift | None = None

    @property
    def causes(self) -> frozenset[str]:
        return self.kinks | (self.shift.causes if self.shift else frozenset())


def _merge(*facts: _Fact, causes: Sequence[str] = ()) -> _Fact:
    return _Fact(any(fact.varies for fact in facts), frozenset(causes).union(*(f.causes for f in facts)))


@functools.lru_cache(maxsize=64)
def _analyse(graph: Graph) -> tuple[tuple[str, ...], bool]:
    analysis = _Analysis(graph)
    (output,) = analysis.run(graph.main, [_Fact(varies=True)])
    return tuple(sorted(output.causes)), analysis.has_steep_end


def find_kinks(graph: Graph) -> tuple[str, ...]:
    """The names of the non-smooth operations that the input passes through on its way to the output."""
    return _analyse(graph)[0]


def may_have_infinite_slope(graph: Graph) -> bool:
    """Whether the input can reach a point at which a primitive is finite and its slope is not."""
    return _analyse(graph)[1]


def blocking_steps(graph: Graph) -> list[str]:
    """The steps on the input's way that forward mode cannot pass, without looking for other kinks."""
    names = [
        step.name.removesuffix("_call")
        for step in graph.main.steps
        if graph.varying.intersection(step.inputs)
    ]
    return sorted(NOT_FORWARD.intersection(names))


def check_forward_mode(kinks: Sequence[str], way_out: str, name: str = "f") -> None:
    """Refuse a function that forward-mode differentiation cannot pass through."""
    if blocked := sorted(NOT_FORWARD.intersection(kinks)):
        raise UnsuitableFunctionError(
            f"{name} passes its input through {blocked[0]}, which has no forward-mode derivative. "
            f"Give that function a working jax.custom_jvp rule, or {way_out}."
        )


class _Analysis:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.has_steep_end = False
        self.producers = {slot: step for step in graph.main.all_steps() for slot in step.outputs}
        self.constants = dict.fromkeys(graph.weights, _Fact())
        self.constants |= {slot: _Fact(range=literal_range(x)) for slot, x in graph.literals.items()}

    def run(self, block: Block, facts: Sequence[_Fact], outer: Values | None = None) -> list[_Fact]:
        return block.run(outer or self.constants, facts, self._apply)

    def _apply(self, step: Step, values: Values) -> list[_Fact]:
        facts = [values[slot] for slot in step.inputs]
        bounds = step_range(step, [fact.range for fact in facts], self.graph, self.producers)
        if not step.outputs or not any(fact.varies for fact in facts):
            return [_Fact(range=bounds)] * len(step.outputs)
        if step.name in STEEP_AT_AN_END:
            self.has_steep_end |= not (step.name in _ROOTS and facts[0].range.low > 0)
        if step.name == "dynamic_slice" and step.inputs[0] in self.graph.main.inputs:
            self._check_index(step, facts)
        if step.name == "cond":
            branches = zip(*(self.run(body, [], values) for body in step.bodies), strict=True)
            return [_merge(facts[0], *results) for results in branches]
        if step.name == "scan":
            return self._loop(step.bodies[0], [], *scan_operands(step, facts), values)
        if step.name == "while":
            return self._while(step, facts)
        if step.name == "custom_jvp_call":
            return self._custom_rule(step, facts)
        merged, shape = _merge(*facts), self.graph.slots[step.outputs[0]].shape
        if step.name == "custom_linear_solve":  # the solution does not depend on how the rows were pivoted
            merged = _merge(*(fact for fact in facts if "lu" not in fact.causes))
        # Softmax passes its shift through max(-inf, ·), whose result then serves as the shift.
        renames_shift = step.name in ("max", "min") and any(fact.shift for fact in facts)
        if renames_shift or not self._is_smooth(step, [fact.range for fact in facts]):
            causes = merged.kinks | {step.name.removesuffix("_call")}
            elements = np.arange(math.prod(shape)).reshape(shape)
            if len(step.outputs) == 1:
                return [_Fact(True, range=bounds, shift=shifts.Shift(step.outputs[0], elements, causes))]
            merged = _Fact(True, causes)
        elif any(fact.shift for fact in facts):
            is_zero = [fact.range == (0, 0) for fact in facts]
            if shift := shifts.follow(step, [fact.shift for fact in facts], is_zero, shape):
                kinks = frozenset().union(*(fact.kinks for fact in facts))
                return [_Fact(True, kinks, bounds, shift if shift.power else None)]
        return [dataclasses.replace(merged, range=bounds)] * len(step.outputs)

    def _is_smooth(self, step: Step, ranges: Sequence[Range]) -> bool:
        name, first, last = step.name, ranges[0], ranges[-1]
        if name in BRANCH_CUTS and self.graph.slots[step.outputs[0]].is_complex:
            return name == "pow" and step.inputs[0] not in self.graph.varying
        if name in ("abs", "relu"):
            return first.low >= 0 or first.high <= 0
        if name in ("max", "min"):
            return first.low >= last.high or last.low >= first.high
        if name in _ROOTS:  # sqrt(x²) is |x|
            is_whole = name == "pow" and last.low == last.high and last.low.is_integer()
            if is_whole or first.low > 0:
                return True
            # A value that may be negative gives NaN, which shows, unless it turns round at zero.
            return first.low < 0 and not is_quadratic_form(step.inputs[0], self.graph, self.producers)
        if name in ("asin", "acos", "asinpi", "acospi"):  # acos(cos(x)) is a sawtooth
            return first.low != -1 and first.high != 1
        if name == "convert_element_type":
            return self.graph.slots[step.outputs[0]].is_float or not self.graph.slots[step.inputs[0]].is_float
        return name in SMOOTH

    def _check_index(self, step: Step, facts: Sequence[_Fact]) -> None:
        # JAX clamps an index that is out of range, which would give another function's variation.
        shape = self.graph.input.shape
        for start, size, length in zip(facts[1:], step.params["slice_sizes"], shape, strict=True):
            if start.range.low + size > length:
                raise ValueError(
                    f"f reads index {start.range.low:.0f} of an input of shape {shape}. "
                    "Give domain (or x) the input width that f expects."
                )

    def _loop(
        self, body: Block, fixed: list[_Fact], carry: list[_Fact], xs: list[_Fact], outer: Values | None
    ) -> list[_Fact]:
        carry, xs = [_merge(fact) for fact in carry], [_merge(fact) for fact in xs]
        while True:
            results = self.run(body, [*fixed, *carry, *xs], outer)
            grown = [_merge(old, new) for old, new in zip(carry, results, strict=False)]
            if grown == carry:
                return [*carry, *map(_merge, results[len(carry) :])]
            carry = grown

    def _while(self, step: Step, facts: list[_Fact]) -> list[_Fact]:
        start = step.params["cond_nconsts"]
        stop = start + step.params["body_nconsts"]
        carry = self._loop(step.bodies[1], facts[start:stop], facts[stop:], [], None)
        (test,) = self.run(step.bodies[0], [*facts[:start], *carry])
        return [_merge(fact, test) for fact in carry]

    def _custom_rule(self, step: Step, facts: list[_Fact]) -> list[_Fact]:
        """A custom rule is trusted if it is smooth and matches the function, whose code may have kinks."""
        clean = [_Fact(fact.varies, range=fact.range) for fact in facts]
        if len(step.bodies) == 1:  # a call from within a rule
            results = self.run(step.bodies[0], clean)
            return [_merge(*facts, causes=sorted(r.causes - _CONTINUOUS)) for r in results]
        body, rule = (_merge(*self.run(block, clean)).kinks for block in step.bodies)
        causes = (body | rule) if (body - _CONTINUOUS) or rule else frozenset()
        if not self._is_faithful(step, body):
            causes = body | rule | {"custom_jvp"}
        return [_merge(*facts, causes=sorted(causes))] * len(step.outputs)

    def _is_faithful(self, step: Step, body_kinks: frozenset[str]) -> bool:
        inner = step.bodies[0].all_steps()
        # The graph holds no values for built-in arrays, so such code cannot be run, only read.
        if any(slot in self.graph.weights for each in inner for slot in each.inputs):
            return not body_kinks
        try:
            return NOT_FORWARD.isdisjoint(each.name for each in inner) and rule_matches(step, self.graph)
        # The code may have no derivative to compare the rule with, and the rule may not outlive its trace.
        except (NotImplementedError, jax.errors.UnexpectedTracerError):
            return False
