"""The domain of affine forms, on a real cell or on a complex polydisc around a real point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax._enclosures.cases import Cases
from hkjax._enclosures.ranges import operand_ranges
from hkjax._errors import UnsuitableFunctionError
from hkjax._jaxpr import affine, enclosing
from hkjax._jaxpr.affine import Affine, Value
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Body, Domain, Loop
from hkjax._jaxpr.registry import Form, Role, known, label, role_of
from hkjax._types import Array


class Facts(NamedTuple):
    """What is known of a function on its box before any cell is looked at.

    Attributes:
        is_non_negative: whether no input is negative.
        is_smooth: whether it has no kinks, so that any maximum in it cancels, as in softmax.
    """

    is_non_negative: bool
    is_smooth: bool


def cancelled_outputs(graph: Graph) -> set[tuple[int, ...]]:
    """Of the maxima and stopped gradients in a function without kinks, which cannot depend on them."""
    # Inside a custom rule's function, the rule decided on smoothness, and not the steps.
    calls = (step for step in graph.main.all_steps() if step.is_call)
    inside = {inner for step in calls for body in step.bodies for inner in body.all_steps()}
    roles = Role.EXTREME_ALONG_AXES, Role.STOP_GRADIENT
    return {step.outputs for step in graph.main.all_steps() if role_of(step) in roles and step not in inside}


class Forms(Domain[Value]):
    """`results` keeps the forms outside loops by slot, to find the step at fault."""

    def __init__(self, graph: Graph, facts: Facts, num_slopes: int, is_disc: bool) -> None:
        self.graph, self.num_slopes, self.is_disc = graph, num_slopes, is_disc
        self.ranges = operand_ranges(graph, facts.is_non_negative)
        self.cases = Cases(graph, self._enclose, self._site)
        self.cancelled = cancelled_outputs(graph) if facts.is_smooth else set()
        self.results: dict[int, Value] = {}

    def constant(self, slot: int, array: Array | None) -> Value:
        return array  # type: ignore[return-value]  # None is never read outside a custom rule

    def apply(self, step: Step, operands: list[Value]) -> list[Value]:
        results = self._enclose(step, operands)
        # On a disc and at a point, nothing is gained from the two sides of a comparison.
        if self.num_slopes and not self.is_disc:
            results = self.cases.sharpen(step, operands, results)
        return self._keep(step, results)

    def _enclose(self, step: Step, operands: list[Value]) -> list[Value]:
        # Any number serves as a shift that cancels.
        if step.outputs in self.cancelled or not any(isinstance(x, Affine) for x in operands):
            return list(step.bind(*(x.center if isinstance(x, Affine) else x for x in operands)))
        return list(self._rule(step, operands)(self._site(step), operands))

    def branch(
        self, step: Step, operands: list[Value], branches: list[Callable[[], list[Value]]]
    ) -> list[Value]:
        results = [branch() for branch in branches]
        chosen: list[Value] = []
        for slot, cases in zip(step.outputs, zip(*results, strict=True), strict=True):
            if any(isinstance(x, Affine) for x in (operands[0], *cases)):
                site = self._site(step)._replace(shape=self.graph.slots[slot].shape)
                chosen += enclosing.of_selection(site, [operands[0], *cases])
            else:
                chosen.append(lax.select_n(operands[0], *cases))  # type: ignore[arg-type]
        return self._keep(step, chosen)

    def loop(self, step: Step, operands: list[Value], loop: Loop[Value]) -> list[Value]:
        if loop.length is None or not any(isinstance(x, Affine) for x in operands):
            return self.apply(step, operands)

        # A part of the state that the input never reaches, such as a clock, stays a plain array.
        reached: set[int] = set()

        def as_state(values: Sequence[Value]) -> list[Value]:
            reached.update(i for i, x in enumerate(values) if isinstance(x, Affine))
            if not all(self.graph.slots[loop.carry_slots[i]].is_float for i in reached):
                raise _refusal("a loop that counts or branches on it")
            return [affine.lift(x, self.num_slopes) if i in reached else x for i, x in enumerate(values)]

        def iterate(carry: list[Value], xs: list[Value]) -> tuple[list[Value], list[Value]]:
            carry, ys = loop.iterate(carry, xs)
            return as_state(carry), ys

        outside, self.results = self.results, {}
        start, xs, count = as_state(loop.carry), _swapped(loop.xs), -1
        slices = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), xs)
        while count < len(reached) < len(start):
            count = len(reached)
            jax.eval_shape(iterate, start, slices)
            start = as_state(start)
        carry, ys = lax.scan(iterate, start, xs, loop.length, loop.reverse)
        self.results = outside
        return self._keep(step, [*carry, *_swapped(ys)])

    def call(
        self, step: Step, operands: list[Value], function: Body[Value], rule: Body[Value] | None
    ) -> list[Value]:
        return self._keep(step, function(operands))

    def _keep(self, step: Step, results: Sequence[Value]) -> list[Value]:
        self.results.update(zip(step.outputs, results, strict=True))
        return list(results)

    def _site(self, step: Step) -> enclosing.Site:
        record, result = known(step.name), self.graph.slots[step.outputs[0]]
        num_terms = 0
        if record.products:
            num_terms = record.products(step, self.graph)
        elif record.form in (Form.SUM, Form.LINEAR):
            num_terms = sum(self.graph.slots[slot].size for slot in step.inputs)
        is_non_negative = step.inputs[0] in self.ranges and self.ranges[step.inputs[0]].low >= 0
        return enclosing.Site(step, result.shape, self.num_slopes, self.is_disc, is_non_negative, num_terms)

    def _rule(self, step: Step, operands: list[Value]) -> enclosing.Rule:
        """The step's rule, if it holds for these types. Forms stand for reals and truth values alone."""
        record, result = known(step.name), self.graph.slots[step.outputs[0]]
        name = step.written_as or label(step.name)
        if record.enclosure is None or result.is_complex:
            raise _refusal(name + " on complex numbers" * result.is_complex)
        kinds = {
            np.dtype(self.graph.slots[slot].dtype).kind
            for slot, x in zip(step.inputs, operands, strict=True)
            if isinstance(x, Affine)
        }
        if record.enclosure in (enclosing.of_weighted_sum, enclosing.of_filled_gather):
            is_moved = (record.copies_elements and len(operands) == 1) or (
                record.form is Form.JOIN and kinds == {"b"}
            )
            is_sound = kinds == {"f"} or is_moved
        elif record.enclosure in (enclosing.of_copy, enclosing.of_logic):
            is_sound = kinds == {"b"} or result.is_float
        else:
            is_sound = result.is_float or result.dtype == bool or record.role is Role.SELECT
        if not is_sound:
            raise _refusal(f"{name} on integers", "Count with floats, as in (x > 0).astype(float).sum()")
        return record.enclosure


def _swapped(values: Sequence[Value]) -> list[Value]:
    """A scan runs over the first axis, which in the slopes is that of the coordinates."""
    return [x._replace(slopes=jnp.swapaxes(x.slopes, 0, 1)) if isinstance(x, Affine) else x for x in values]


def _refusal(
    what: str, fix: str = "Write it with the operations that docs/certify.md lists"
) -> UnsuitableFunctionError:
    return UnsuitableFunctionError(
        f"The function passes its input through {what}, which has no enclosure rule. "
        f"{fix}, or settle for an estimate."
    )
