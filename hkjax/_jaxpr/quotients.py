"""Steps whose derivatives divide by an operand: quotients, powers and logarithms.

JAX's rule for the k-th derivative of 1/y forms y^-(k+1) by itself. In float32 that is 0 at order 5 once y is
10^7, although the partial may be of any size. So such an operand is first brought near 1, by a factor that
counts as a constant.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from hkjax._jaxpr.builder import as_program
from hkjax._jaxpr.graph import Bind, Graph, Step, replace_at
from hkjax._jaxpr.interpreter import Arrays, Interpreter
from hkjax._jaxpr.registry import Role, known
from hkjax._types import Array

_TAME = 2.0**8  # an operand within this factor of 1 is left as it is
_POWERS = ("integer_pow", "pow", "sqrt", "rsqrt", "cbrt")
_EXPONENTIALS = ("exp", "exp2", "sinh", "cosh")


@functools.lru_cache(maxsize=64)
def may_cancel(graph: Graph) -> bool:
    """Whether the input reaches a divisor or an exponential, whose high partials may be large and cancel."""
    return any(
        _divides(step, graph) or (step.name in _EXPONENTIALS and step.inputs[0] in graph.varying)
        for step in graph.main.all_steps()
    )


def _divides(step: Step, graph: Graph) -> bool:
    record = known(step.name)
    if record.role is Role.DIVIDE:
        return step.inputs[1] in graph.varying
    if step.name == "atan2":
        return not graph.varying.isdisjoint(step.inputs)
    is_inverse = step.name == "integer_pow" and step.params["y"] < 0
    # Logarithms and roots have a cut. So has a softplus, whose derivative is a plain sigmoid.
    has_pole = is_inverse or (record.has_branch_cut and record.role is not Role.LOG_OF_SUM)
    return has_pole and step.inputs[0] in graph.varying


class InOwnUnits(Arrays):
    """Plain evaluation, whose derivatives do not depend on the units of what is divided by."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def apply(self, step: Step, operands: list[Array]) -> list[Array]:
        has_floats = any(self.graph.slots[slot].is_float for slot in step.outputs)
        if not has_floats or not any(_divides(each, self.graph) for each in _differentiated_as(step)):
            return super().apply(step, operands)
        x, *others = operands

        def at(first: Array) -> jax.Array:
            return step.bind(first, *others)[0]

        if step.name == "div":
            factor = _towards_one(others[0], least=1 / _TAME)
            return [lax.div(lax.mul(x, factor), others[0] * factor)]
        if step.name in _POWERS:
            # Near 0 a positive power may be smooth, and a large factor would make its partials overflow.
            factor = _towards_one(x, least=1 / _TAME if step.name in ("integer_pow", "rsqrt") else 0)
            return [at(x * factor) * at(1 / factor)]
        return _with_rule_in_own_units(step.bind)(*operands)


def _differentiated_as(step: Step) -> list[Step]:
    """The step itself, or for a call the steps of any custom rule."""
    return [each for rule in step.bodies[1:] for each in rule.all_steps()] if step.is_call else [step]


def _with_rule_in_own_units(bind: Bind) -> Callable[..., list[Array]]:
    """A step whose derivative rule divides, as a logarithm's does. The rule is read as a program in turn."""

    def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        values, changes = ([each[i] for i in moving] for each in (primals, tangents))

        def along(*moved: Array) -> list[Array]:
            return list(bind(*replace_at(primals, moving, moved)))

        def with_tangents(*moved: Array) -> tuple[list[Array], list[Array]]:
            results, slopes = jax.jvp(along, list(moved), changes)
            return results, [slope for slope in slopes if slope.dtype != jax.dtypes.float0]

        jaxpr, (results, _) = jax.make_jaxpr(with_tangents, return_shape=True)(*values)
        program = as_program(jaxpr)
        found = Interpreter(program, InOwnUnits(program.graph)).run_block(program.graph.main, values)
        inexact = [i for i, result in enumerate(results) if jnp.issubdtype(result.dtype, jnp.inexact)]
        none: list[Array] = [np.zeros(result.shape, jax.dtypes.float0) for result in results]
        return found[: len(results)], replace_at(none, inexact, found[len(results) :])

    wrapped = jax.custom_jvp(lambda *operands: list(bind(*operands)))
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _towards_one(x: Array, least: float) -> Array:
    """About 1/|x| where that is far from 1 and an ordinary number, and else 1. It has no derivative."""
    size, limits = jnp.abs(lax.stop_gradient(x)), jnp.finfo(x.dtype)
    tiny = float(limits.tiny)
    is_far = ((size < least) & (size > tiny)) | ((size > _TAME) & (size < 1 / tiny))
    # A power of two adds no rounding of its own.
    factor = lax.reduce_precision(1 / size, exponent_bits=limits.nexp, mantissa_bits=0)
    return jnp.where(is_far, factor, 1).astype(x.dtype)
