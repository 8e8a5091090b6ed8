"""The one walk over a graph. A domain says what each step means; only this file opens a step's bodies.

`jit` needs no case here, since the tracer inlines it.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._jaxpr.graph import Block, Graph, Step
from hkjax._types import Array

V = TypeVar("V")  # what a domain holds in place of an array
Body = Callable[[Sequence[V]], list[V]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Program:
    """A graph with its weights: a pytree that can be called like the function it came from."""

    weights: tuple[Array | None, ...]  # None for one that only a custom rule reads
    graph: Graph = jax.tree.static()

    def __call__(self, x: Array) -> jax.Array:
        return jnp.asarray(interpret(self, Arrays(), x)[0])

    def on_batch(self, inputs: Array) -> jax.Array:
        """The function at each of the inputs along the first axis."""
        return on_batch(self, inputs)


def on_batch(function: Callable[[Array], V], inputs: Array) -> V:
    """A function that runs a program, at each of the inputs along the first axis."""
    try:
        return jax.vmap(function)(inputs)
    except (NotImplementedError, ValueError):  # an ordered callback, or a primitive without a rule
        return lax.map(function, inputs)


@dataclasses.dataclass(frozen=True)
class Loop(Generic[V]):
    """A `scan` or a `while`.

    Attributes:
        carry: the first state.
        xs: the arrays that a scan takes a slice of in each iteration.
        iterate: maps a state and those slices to the next state and the slices of the results.
        carry_slots: the slots of the state.
        length: the number of a scan's iterations; None for a while loop.
        test: maps a while loop's state to whether it goes on.
    """

    carry: list[V]
    xs: list[V]
    iterate: Callable[[Sequence[V], Sequence[V]], tuple[list[V], list[V]]]
    carry_slots: tuple[int, ...]
    length: int | None = None
    reverse: bool = False
    test: Body[V] | None = None


class Domain(abc.ABC, Generic[V]):
    """A meaning for steps. A domain that leaves a kind of control flow alone sees it in `apply`."""

    @abc.abstractmethod
    def constant(self, slot: int, array: Array | None) -> V:
        """A literal or a weight. The array is None where only the graph is known."""

    @abc.abstractmethod
    def apply(self, step: Step, operands: list[V]) -> list[V]:
        """The results of a primitive."""

    def branch(self, step: Step, operands: list[V], branches: list[Callable[[], list[V]]]) -> list[V]:
        """The results of the branch that the first operand selects."""
        return self.apply(step, operands)

    def loop(self, step: Step, operands: list[V], loop: Loop[V]) -> list[V]:
        """The last state, then a scan's stacked results."""
        return self.apply(step, operands)

    def call(self, step: Step, operands: list[V], function: Body[V], rule: Body[V] | None) -> list[V]:
        """The results of a function that is kept whole. `rule` gives a `custom_jvp` rule's tangents."""
        return self.apply(step, operands)


class VisitingDomain(Domain[V]):
    """One that takes note of the steps it meets, so it enters every branch."""

    def branch(self, step: Step, operands: list[V], branches: list[Callable[[], list[V]]]) -> list[V]:
        for branch in branches:
            branch()
        return self.apply(step, operands)


def interpret(program: Program | Graph, domain: Domain[V], x: V) -> list[V]:
    """The program's outputs in the domain, for the input x."""
    interpreter = Interpreter(program, domain)
    return interpreter.run_block(interpreter.graph.main, [x])


class Interpreter(Generic[V]):
    """Runs the blocks and steps of one program in one domain."""

    def __init__(self, program: Program | Graph, domain: Domain[V]) -> None:
        self.graph = program.graph if isinstance(program, Program) else program
        self.program, self.domain = program, domain
        weights = program.weights if isinstance(program, Program) else [None] * len(self.graph.weights)
        arrays = [*self.graph.literals.items(), *zip(self.graph.weights, weights, strict=True)]
        self.constants = {slot: domain.constant(slot, array) for slot, array in arrays}

    def run_block(self, block: Block, inputs: Sequence[V], outer: dict[int, V] | None = None) -> list[V]:
        """`outer` holds the operands of the step that the block belongs to."""
        values = self.constants | (outer or {}) | dict(zip(block.inputs, inputs, strict=True))
        for step in block.steps:
            results = self.run_step(step, [values[slot] for slot in step.inputs])
            values.update(zip(step.outputs, results, strict=True))
        return [values[slot] for slot in block.outputs]

    def run_step(self, step: Step, operands: list[V]) -> list[V]:
        outer = dict(zip(step.inputs, operands, strict=True))
        bodies: list[Body[V]] = [functools.partial(self.run_block, body, outer=outer) for body in step.bodies]
        if step.is_call:
            return self.domain.call(step, operands, bodies[0], bodies[1] if len(bodies) > 1 else None)
        if step.is_control_flow:
            step = dataclasses.replace(step, bind=functools.partial(_run_plainly, self.program, step))
        if step.name == "cond":
            return self.domain.branch(step, operands, [functools.partial(body, ()) for body in bodies])
        if step.name == "scan":
            return self.domain.loop(step, operands, _scan(step, operands, bodies[0]))
        if step.name == "while":
            return self.domain.loop(step, operands, _while(step, operands, *bodies))
        return self.domain.apply(step, operands)


def _run_plainly(program: Program | Graph, step: Step, *operands: Array) -> list[jax.Array]:
    return list(map(jnp.asarray, Interpreter(program, Arrays()).run_step(step, list(operands))))


def _scan(step: Step, operands: list[V], body: Body[V]) -> Loop[V]:
    # The body reads the constants, which come first, from outside.
    start, count = step.params["num_consts"], step.params["num_carry"]

    def iterate(carry: Sequence[V], xs: Sequence[V]) -> tuple[list[V], list[V]]:
        results = body([*carry, *xs])
        return results[:count], results[count:]

    carry, xs = operands[start : start + count], operands[start + count :]
    return Loop(carry, xs, iterate, step.outputs[:count], step.params["length"], step.params["reverse"])


def _while(step: Step, operands: list[V], test: Body[V], body: Body[V]) -> Loop[V]:
    # The operands are the test's constants, the body's constants, and the state.
    middle = step.params["cond_nconsts"]
    start = middle + step.params["body_nconsts"]
    return Loop(
        carry=operands[start:],
        xs=[],
        iterate=lambda carry, _: (body([*operands[middle:start], *carry]), []),
        carry_slots=step.outputs,
        test=lambda carry: test([*operands[:middle], *carry]),
    )


class Arrays(Domain[Array]):
    """Plain evaluation. Branches and loops run their widened bodies, and everything else runs as traced."""

    def constant(self, slot: int, array: Array | None) -> Array:
        return array  # type: ignore[return-value]  # None is never read outside a custom rule

    def apply(self, step: Step, operands: list[Array]) -> list[Array]:
        return list(step.bind(*operands))

    def branch(
        self, step: Step, operands: list[Array], branches: list[Callable[[], list[Array]]]
    ) -> list[Array]:
        return lax.switch(operands[0], branches)

    def loop(self, step: Step, operands: list[Array], loop: Loop[Array]) -> list[Array]:
        if test := loop.test:
            return run_while(lambda x: test(x)[0], lambda x: loop.iterate(x, ())[0], loop.carry)
        carry, ys = lax.scan(loop.iterate, loop.carry, loop.xs, loop.length, loop.reverse)
        return [*carry, *ys]


def run_while(test: Callable[[V], Array], advance: Callable[[V], V], state: V) -> V:
    """`lax.while_loop`, whose test may be an array, as `vmap` leaves it. Each entry then stops by itself."""
    if not jax.eval_shape(test, state).shape:
        return lax.while_loop(test, advance, state)

    def advance_some(old: V) -> V:
        goes_on = test(old)

        def either(new: Array, old: Array) -> Array:
            return jnp.where(goes_on.reshape(goes_on.shape + (1,) * (new.ndim - goes_on.ndim)), new, old)

        return jax.tree.map(either, advance(old), old)

    return lax.while_loop(lambda state: test(state).any(), advance_some, state)
