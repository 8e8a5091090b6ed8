"""Finds the kinks and jumps that lie between a graph's input and its output.

The analysis errs on one side only: a smooth function may be flagged, which costs accuracy,
but what it passes has no kink made by a primitive.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from hkjax._derivatives.custom_rules import rule_matches
from hkjax._derivatives.joins import Piecewise, smooth_joins
from hkjax._enclosures.ranges import operand_ranges
from hkjax._errors import UnsuitableFunctionError
from hkjax._jaxpr import shifts
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Body, Domain, Loop, interpret
from hkjax._jaxpr.intervals import Range
from hkjax._jaxpr.patterns import is_quadratic_form
from hkjax._jaxpr.registry import JUMPS, KINKED, SMOOTH, Derivative, Role, known, label, role_of
from hkjax._jaxpr.shifts import Kink, Shift
from hkjax._types import Array

_ROOTS = Role.ROOT, Role.POWER


def find_kinks(graph: Graph, order: float = math.inf) -> tuple[str, ...]:
    """The names, as users write them, of the operations that keep autodiff from partials of this order.

    A plain kink always counts. It spoils no first derivative, but there a grid is as accurate and is a bound.
    """
    kinks = _plain_kinks(graph) if order == math.inf else _graded_kinks(graph)
    return tuple(sorted({kink.label for kink in kinks if kink.smoothness < max(order, KINKED + 1)}))


def autodiff_order(graph: Graph) -> float:
    """The highest order of partials that autodiff gets right; infinite if the graph is smooth."""
    return min((kink.smoothness for kink in _graded_kinks(graph)), default=math.inf)


def misleads_autodiff(graph: Graph) -> bool:
    """Whether autodiff's answer is not even a part of the true derivative."""
    return any(known(kink.primitive).derivative is Derivative.FALSE for kink in _plain_kinks(graph))


def check_forward_mode(graph: Graph, way_out: str, name: str = "f") -> None:
    """Refuse a function that forward-mode differentiation cannot pass through."""
    # Only a graph that has such a step needs the analysis, which tells whether the input reaches it.
    if all(known(step.name).derivative is not Derivative.NONE for step in graph.main.all_steps()):
        return
    kinks = _plain_kinks(graph)
    if blocking := sorted(
        label(k.primitive) for k in kinks if known(k.primitive).derivative is Derivative.NONE
    ):
        raise UnsuitableFunctionError(
            f"{name} passes its input through {blocking[0]}, which has no forward-mode derivative. "
            f"Give that function a working jax.custom_jvp rule, or {way_out}."
        )


@functools.lru_cache(maxsize=64)
def may_have_infinite_slope(graph: Graph) -> bool:
    """Whether the input can reach a point at which a primitive is finite and its slope is not."""
    ranges = operand_ranges(graph)
    steps = [step for step in graph.main.all_steps() if graph.varying.intersection(step.inputs)]
    roots = [
        step for step in steps if role_of(step) in _ROOTS and ranges.get(step.inputs[0], Range()).low > 0
    ]
    return sum(known(step.name).has_steep_end for step in steps) > len(roots)


@functools.lru_cache(maxsize=64)
def _plain_kinks(graph: Graph) -> frozenset[Kink]:
    return interpret(graph, _Kinks(graph, {}), _Fact(varies=True))[0].causes


@functools.lru_cache(maxsize=64)
def _graded_kinks(graph: Graph) -> frozenset[Kink]:
    """The kinks, with those of a piecewise function as smooth as its pieces join."""
    if not _plain_kinks(graph) or not (joins := smooth_joins(graph)):
        return _plain_kinks(graph)
    return interpret(graph, _Kinks(graph, joins), _Fact(varies=True))[0].causes


@dataclasses.dataclass(frozen=True)
class _Fact:
    """What is known of one value."""

    varies: bool = False
    kinks: frozenset[Kink] = frozenset()
    shift: Shift | None = None  # further kinks, which may yet cancel

    @property
    def causes(self) -> frozenset[Kink]:
        return self.kinks | self.shift.causes if self.shift else self.kinks


def _merge(facts: Iterable[_Fact], causes: Iterable[Kink] = ()) -> _Fact:
    """What holds of any smooth function of these values, which has these further kinks."""
    facts = list(facts)
    return _Fact(any(fact.varies for fact in facts), frozenset(causes).union(*(f.causes for f in facts)))


def _is_pivoted(fact: _Fact) -> bool:
    return any(known(kink.primitive).role is Role.FACTORISE for kink in fact.causes)


def _kink_of(step: Step) -> Kink:
    # A smooth primitive that has a kink here, as a root can, is not even known to be continuous.
    smoothness = KINKED if known(step.name).smoothness == KINKED else JUMPS
    return Kink(step.name, step.written_as or label(step.name), smoothness)


class _Kinks(Domain[_Fact]):
    def __init__(self, graph: Graph, joins: dict[int, Piecewise]) -> None:
        self.graph, self.joins = graph, joins
        self.ranges = operand_ranges(graph)
        self.facts: dict[int, _Fact] = {}

    def constant(self, slot: int, array: Array | None) -> _Fact:
        return _Fact()

    def apply(self, step: Step, operands: list[_Fact]) -> list[_Fact]:
        if not any(fact.varies for fact in operands):
            return [_Fact()] * len(step.outputs)
        self.facts.update(zip(step.inputs, operands, strict=True))
        if role_of(step) is Role.WINDOW and step.inputs[0] in self.graph.main.inputs:
            self._check_index(step)
        fact = self._result(step, operands)
        if piecewise := self.joins.get(step.outputs[0]):
            before = self.facts[piecewise.source].causes
            # Whatever is new comes from the pieces. A namesake from before is at most as smooth as they are.
            own = {kink._replace(smoothness=piecewise.smoothness) for kink in fact.causes - before}
            fact = _Fact(True, before | own)
        return [fact] * len(step.outputs)

    def _result(self, step: Step, operands: list[_Fact]) -> _Fact:
        merged = _merge(operands)
        if role_of(step) is Role.SOLVE:  # the solution does not depend on how the rows were pivoted
            merged = _merge(fact for fact in operands if not _is_pivoted(fact))
        has_shift = any(fact.shift for fact in operands)
        shape = self.graph.slots[step.outputs[0]].shape
        # Softmax passes its shift through max(-inf, ·), whose result then serves as the shift.
        renames_shift = has_shift and role_of(step) is Role.EXTREME
        if renames_shift or not self._is_smooth(step, operands):
            # A step on truth values or integers only passes on the jump that made them.
            moving = [slot for slot, fact in zip(step.inputs, operands, strict=True) if fact.varies]
            is_on_floats = any(self.graph.slots[slot].is_float for slot in moving)
            is_new = is_on_floats or not merged.kinks or known(step.name).derivative is not Derivative.TRUE
            causes = merged.kinks | {_kink_of(step)} if is_new else merged.kinks
            if len(step.outputs) > 1:
                return _Fact(True, causes)
            return _Fact(
                True, shift=Shift(step.outputs[0], np.arange(math.prod(shape)).reshape(shape), causes)
            )
        if has_shift:
            is_zero = [self.ranges[slot] == (0, 0) for slot in step.inputs]
            if shift := shifts.follow(step, [fact.shift for fact in operands], is_zero, shape):
                kinks = frozenset().union(*(fact.kinks for fact in operands))
                return _Fact(True, kinks, shift if shift.power else None)
        return merged

    def _is_smooth(self, step: Step, operands: list[_Fact]) -> bool:
        record = known(step.name)
        if record.has_branch_cut and self.graph.slots[step.outputs[0]].is_complex:
            return record.role is Role.POWER and not operands[0].varies
        ranges = [self.ranges[slot] for slot in step.inputs]
        if role_of(step) in _ROOTS and ranges[0].low < 0 and is_quadratic_form(step.inputs[0], self.graph):
            ranges[0] = Range(0)
        return record.is_smooth_on(ranges) if record.is_smooth_on else record.smoothness == SMOOTH

    def _check_index(self, step: Step) -> None:
        # JAX clamps an index that is out of range, which would give another function's variation.
        shape = self.graph.input.shape
        for slot, size, length in zip(step.inputs[1:], step.params["slice_sizes"], shape, strict=True):
            if (start := self.ranges[slot].low) + size > length:
                raise ValueError(
                    f"f reads index {start:.0f} of an input of shape {shape}. "
                    "Give domain (or x) the input width that f expects."
                )

    def branch(
        self, step: Step, operands: list[_Fact], branches: list[Callable[[], list[_Fact]]]
    ) -> list[_Fact]:
        by_output = zip(*(branch() for branch in branches), strict=True)
        return [_merge([operands[0], *results]) for results in by_output]

    def loop(self, step: Step, operands: list[_Fact], loop: Loop[_Fact]) -> list[_Fact]:
        # Facts only grow, and there are finitely many, so this reaches what holds in every iteration.
        carry = [_merge([fact]) for fact in loop.carry]
        xs = [_merge([fact]) for fact in loop.xs]
        while True:
            after, ys = loop.iterate(carry, xs)
            grown = [_merge(pair) for pair in zip(carry, after, strict=True)]
            if grown == carry:
                break
            carry = grown
        test = loop.test(carry) if loop.test else []
        return [_merge([fact, *test]) for fact in (*carry, *ys)]

    def call(
        self, step: Step, operands: list[_Fact], function: Body[_Fact], rule: Body[_Fact] | None
    ) -> list[_Fact]:
        """A custom rule is trusted if it is smooth and matches the function, whose code may have kinks."""
        if role_of(step) is not Role.CUSTOM_RULE or not any(fact.varies for fact in operands):
            return self.apply(step, operands)
        joins, self.joins = self.joins, {}  # A rule's verdict must not depend on how finely kinks are graded.
        clean = [_Fact(fact.varies) for fact in operands]
        in_function = _merge(function(clean)).kinks
        in_rule = _merge(rule(clean)).kinks if rule else frozenset()
        self.joins = joins
        jumps = {kink for kink in in_function if kink.smoothness == JUMPS}
        if rule is None:  # a call from within a rule
            causes = frozenset(jumps)
        elif not rule_matches(step, self.graph, has_kinks=bool(in_function)):
            causes = in_function | in_rule | {_kink_of(step)}
        else:
            causes = in_function | in_rule if jumps or in_rule else frozenset()
        return [_merge(operands, causes)] * len(step.outputs)
