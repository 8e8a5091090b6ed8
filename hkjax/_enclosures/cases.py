"""Sharper forms for a piecewise function that asks one question twice, as the slope of an ELU does.

On a cell that holds the break, each `where` alone may give either of its values, so a sum of two would hold
values that no point gives. Instead the sum is enclosed for each answer to the question.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from hkjax._jaxpr import affine, enclosing
from hkjax._jaxpr.affine import Affine, Value
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.registry import known

Question = tuple[int, ...]  # the names of two compared values, in order


class _Made(NamedTuple):
    """How an elementwise step made a value, and the comparisons among those before it."""

    step: Step
    operands: list[Value]
    questions: dict[Question, list[Value]]


class Cases:
    """`enclose` applies a step's rule. Only elementwise steps are followed."""

    def __init__(
        self,
        graph: Graph,
        enclose: Callable[[Step, list[Value]], list[Value]],
        site: Callable[[Step], enclosing.Site],
    ) -> None:
        self.graph, self.enclose, self.site = graph, enclose, site
        self.made: dict[int, _Made] = {}
        self.answered: dict[int, dict[tuple[Question, int], Value]] = {}
        self.names: dict[Hashable, int] = {}
        self.name_of: dict[int, int] = {}

    def sharpen(self, step: Step, operands: list[Value], results: list[Value]) -> list[Value]:
        """The step's results, given those of its rule."""
        record, slot = known(step.name), step.outputs[0]
        names = tuple(map(self._name, step.inputs))
        if not step.bodies and len(step.outputs) == 1:
            self.name_of[slot] = self.names.setdefault((step.name, step.signature, names), len(self.names))
        self.made.pop(slot, None)  # a loop's body may be read more than once
        if not (record.is_elementwise and isinstance(results[0], Affine)):
            return results
        before = [self.made[each].questions for each in dict.fromkeys(step.inputs) if each in self.made]
        questions = {question: pair for each in before for question, pair in each.items()}
        if record.enclosure is enclosing.of_comparison:
            questions = {tuple(sorted(names)): operands if names[0] < names[1] else operands[::-1]}
        self.made[slot], self.answered[slot] = _Made(step, operands, questions), {}
        shared = [question for question in questions if sum(question in each for each in before) > 1]
        # A selection already takes each of its cases alone.
        if not shared or record.enclosure is enclosing.of_selection or not self.graph.slots[slot].is_float:
            return results
        site = self.site(step)
        a, b = map(site.lift, questions[shared[0]])
        is_below, is_above = enclosing.order(a, b)
        below, equal, above = (site.lift(self._given(slot, shared[0], sign)) for sign in (-1, 0, 1))
        either = affine.hull(affine.hull(below, above), equal)
        is_open = ~(is_below | is_above) & a.is_finite & b.is_finite
        return [affine.where(is_open & (either.reach < results[0].reach), either, results[0])]

    def _given(self, slot: int, question: Question, sign: int) -> Value:
        """The slot's value wherever the first of the two values less the second has this sign."""
        (step, operands, _), answered = self.made[slot], self.answered[slot]
        if (question, sign) not in answered:
            if known(step.name).enclosure is enclosing.of_comparison:
                first = np.float64(sign if self._name(step.inputs[0]) == question[0] else -sign)
                value: Value = jnp.full(self.graph.slots[slot].shape, step.bind(first, np.float64(0))[0])
            else:
                asks = [each in self.made and question in self.made[each].questions for each in step.inputs]
                given = [
                    self._given(each, question, sign) if flag else x
                    for each, x, flag in zip(step.inputs, operands, asks, strict=True)
                ]
                value = self.enclose(step, given)[0]
            answered[question, sign] = value
        return answered[question, sign]

    def _name(self, slot: int) -> int:
        """A number that two slots share if they are computed alike."""
        if slot in self.name_of:
            return self.name_of[slot]
        literal = self.graph.literals.get(slot)
        key = slot if literal is None else (self.graph.slots[slot], literal.tobytes())
        return self.names.setdefault(key, len(self.names))
