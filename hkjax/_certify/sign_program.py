"""The program whose enclosures settle signs, and what the function's form settles beforehand."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._data.signs import Sign
from hkjax._derivatives.forward import nested_partials
from hkjax._derivatives.kinks import autodiff_order, find_kinks, misleads_autodiff
from hkjax._devices import in_float64
from hkjax._enclosures import marks
from hkjax._enclosures.cells import Enclosure
from hkjax._enclosures.forms import cancelled_outputs
from hkjax._jaxpr import sigmoids
from hkjax._jaxpr.graph import Graph, Step
from hkjax._jaxpr.interpreter import Arrays, Body, Program, interpret
from hkjax._jaxpr.patterns import silu_input
from hkjax._jaxpr.reach import reached_by
from hkjax._jaxpr.registry import Derivative, Role, known
from hkjax._jaxpr.tracing import in_one_program, trace
from hkjax._promotion import standard_promotion
from hkjax._types import Array, Subset


class _AsComputed(Arrays):
    """A proof is about what f computes, so no custom rule counts, nor any `stop_gradient` that misleads."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.keeps_stops = graph, not misleads_autodiff(graph)
        self.cancelled = set() if find_kinks(graph) else cancelled_outputs(graph)

    def apply(self, step: Step, operands: list[Array]) -> list[Array]:
        role = known(step.name).role
        if step.outputs in self.cancelled:  # A maximum's slope would jump, and no enclosure sees that cancel.
            return jax.lax.stop_gradient(super().apply(step, operands))
        if role is Role.STOP_GRADIENT and not self.keeps_stops:
            return operands
        if (position := silu_input(step, self.graph)) is not None:
            return [sigmoids.derivative(operands[position], order=0, is_silu=True)]
        if role is Role.SIGMOID:
            return [sigmoids.derivative(operands[0], order=0, is_silu=False)]
        if role is Role.TANH:
            return [2 * sigmoids.derivative(2 * operands[0], order=0, is_silu=False) - 1]
        return super().apply(step, operands)

    def call(
        self, step: Step, operands: list[Array], function: Body[Array], rule: Body[Array] | None
    ) -> list[Array]:
        return (
            self.apply(step, operands)
            if known(step.name).derivative is Derivative.TRUE
            else function(operands)
        )


@standard_promotion()
def with_partials(program: Program, subsets: Sequence[Subset]) -> Program:
    """A program whose outputs are f, and then its partial in each subset."""
    graph, axes = program.graph, np.eye(program.graph.input.size)

    def f(x: Array) -> jax.Array:
        domain = _AsComputed(graph)
        return jnp.reshape(interpret(program, domain, x.reshape(graph.input.shape))[0], ())

    def outputs(x: jax.Array) -> jax.Array:
        # Seeds that depend on x make the enclosures allow for the rounding of every product with them.
        x, one = x.ravel(), 1 + 0 * x.ravel()[0]

        def gradient_at(x: jax.Array) -> jax.Array:
            return jax.vjp(f, x)[1](one)[0]

        value, pull_back = jax.vjp(f, x)
        found, (gradient,) = [value], pull_back(one)
        for first, *others in subsets:
            chain = nested_partials(gradient_at, x, [one * axes[j] for j in others]) if others else [gradient]
            found.append(chain[-1][first])
        return jnp.stack(found)

    with in_float64():
        return trace(outputs, jax.ShapeDtypeStruct(*graph.input), origin="box", is_float64=True)


@standard_promotion()
def is_zero_by_form(enclosure: Enclosure, subset: Subset) -> bool:
    """Whether every corner sum in these inputs vanishes, wherever f is finite."""
    if not enclosure.width[list(subset)].all():
        return True
    with in_float64():
        return not in_one_program(lambda: marks.may_interact(enclosure.program, subset))


@standard_promotion()
def are_signed_by_form(partials: Enclosure, signs: Sequence[Sign]) -> np.ndarray:
    """Whether each partial is made of terms that all have its sign."""
    corners = partials.lower, partials.upper
    with in_float64():
        may_rise, may_fall = np.asarray(
            in_one_program(lambda: marks.possible_signs(partials.program, *corners))
        )
    values = np.array([sign.value for sign in signs])
    return ~(may_rise[1:] & (values <= 0)) & ~(may_fall[1:] & (values >= 0))


def is_rough(enclosure: Enclosure, subset: Subset) -> bool:
    """Whether f has a jump or a kink at which its partial in these inputs misses part of a corner sum."""
    with in_float64():
        graph = reached_by(enclosure.program, np.isin(np.arange(enclosure.dim), subset))
    return autodiff_order(graph) < len(subset)
