"""The typical rounding error of a program's value at each point.

Every step adds an error of its own, and passes on those of its operands times its slopes. They are taken to
be independent. So a small difference of large numbers shows its error, and so does a steep function of one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._jaxpr.graph import Graph, Step, replace_at
from hkjax._jaxpr.interpreter import Body, Domain, Loop, Program, interpret, on_batch, run_while
from hkjax._jaxpr.registry import JUMPS, Derivative, Form, Primitive, Role, known
from hkjax._types import Array

# In units of eps times the result. XLA's elementary functions are not rounded correctly.
_OF_ARITHMETIC, _OF_FUNCTIONS = 0.25, 0.75
_REACH = 4  # of rounding, in typical errors


class _Rounded(NamedTuple):
    value: Array
    error: Array | None = None  # None where it is exact, or the same at every point


def rounding_errors(program: Program, points: Array) -> jax.Array:
    """At points shaped (point, column), the errors shaped (point, output). They have no gradient."""
    program, points = lax.stop_gradient((program, points))

    def at_point(x: Array) -> _Rounded:
        (result,) = interpret(program, _Rounding(program.graph), _Rounded(x))
        return _dense(result)

    _, errors = on_batch(at_point, points.reshape(-1, *program.graph.input.shape))
    assert errors is not None
    # An infinite value on the way, such as an overflow that a quotient undoes, says nothing of the rounding.
    return jnp.where(jnp.isfinite(errors), errors, 0).reshape(len(points), -1)


def _dense(x: _Rounded) -> _Rounded:
    """One structure for a value that leaves a branch or an iteration."""
    if x.error is not None or not jnp.issubdtype(x.value.dtype, jnp.inexact):
        return x
    return _Rounded(x.value, jnp.zeros_like(jnp.real(x.value)))


class _Rounding(Domain[_Rounded]):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def constant(self, slot: int, array: Array | None) -> _Rounded:
        return _Rounded(array)  # type: ignore[arg-type]  # None is never read outside a custom rule

    def apply(self, step: Step, operands: list[_Rounded]) -> list[_Rounded]:
        if self.graph.varying.isdisjoint(step.inputs):
            return list(map(_Rounded, step.bind(*(x.value for x in operands))))
        record = known(step.name)
        results = step.bind(*(x.value for x in operands))
        return [
            _Rounded(result, self._error(step, record, operands, number, result))
            if self.graph.slots[slot].is_float
            else _Rounded(result)
            for number, (slot, result) in enumerate(zip(step.outputs, results, strict=True))
        ]

    def _error(
        self, step: Step, record: Primitive, operands: list[_Rounded], number: int, result: Array
    ) -> Array | None:
        """That of the step's result with this number."""
        values = [x.value for x in operands]
        if record.role is Role.EXTREME_ALONG_AXES:
            error = operands[0].error
            return None if error is None else jnp.max(error, step.params["axes"])
        if record.role is Role.EXTREME or not _has_slopes(record):
            return _of_copies(operands, result, is_exact=record.role is Role.EXTREME)
        parts: list[Array | None] = []
        is_sum = record.form in (Form.SUM, Form.LINEAR, Form.BILINEAR) and not record.is_elementwise
        for position, (slot, (value, error)) in enumerate(zip(step.inputs, operands, strict=True)):
            if is_sum and slot in self.graph.varying and self.graph.slots[slot].is_float:
                # The terms of a sum are rounded at their own size, which may be far above that of the sum.
                size = _root_sum_of_squares([error, _ulps(_OF_ARITHMETIC, value)])
                assert size is not None
                parts.append(_through_sum(step, record, values, position, number, size))
            elif error is not None:
                parts.append(_through_slope(step, record, values, position, number, error, result))
        is_exact = record.is_piecewise_linear or (
            record.is_linear and not record.is_elementwise and not is_sum
        )
        if not is_exact:
            is_arithmetic = record.is_linear or record.form is Form.BILINEAR
            parts.append(_ulps(_OF_ARITHMETIC if is_arithmetic else _OF_FUNCTIONS, result))
        return _root_sum_of_squares([None if x is None else x.astype(jnp.real(result).dtype) for x in parts])

    def call(
        self, step: Step, operands: list[_Rounded], function: Body[_Rounded], rule: Body[_Rounded] | None
    ) -> list[_Rounded]:
        is_trusted = known(step.name).derivative is Derivative.TRUE
        return self.apply(step, operands) if is_trusted else function(operands)

    def branch(
        self, step: Step, operands: list[_Rounded], branches: list[Callable[[], list[_Rounded]]]
    ) -> list[_Rounded]:
        def dense(branch: Callable[[], list[_Rounded]]) -> list[_Rounded]:
            return list(map(_dense, branch()))

        return lax.switch(operands[0].value, [functools.partial(dense, branch) for branch in branches])

    def loop(self, step: Step, operands: list[_Rounded], loop: Loop[_Rounded]) -> list[_Rounded]:
        def iterate(carry: list[_Rounded], xs: Sequence[_Rounded]) -> tuple[list[_Rounded], list[_Rounded]]:
            carry, ys = loop.iterate(carry, xs)
            return list(map(_dense, carry)), ys

        start, test = list(map(_dense, loop.carry)), loop.test
        if test is not None:
            return run_while(lambda carry: test(carry)[0].value, lambda carry: iterate(carry, ())[0], start)
        carry, ys = lax.scan(iterate, start, loop.xs, loop.length, loop.reverse)
        return [*carry, *ys]


def _ulps(count: float, value: Array) -> jax.Array:
    return count * float(jnp.finfo(value.dtype).eps) * jnp.abs(value)


def _root_sum_of_squares(parts: Sequence[Array | None]) -> Array | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(_hypot, present) if present else None


def _hypot(a: Array, b: Array) -> jax.Array:
    """Of two sizes, at most 9% too large, in a fifth of the steps of `jnp.hypot`."""
    return jnp.maximum(a, b) + 0.42 * jnp.minimum(a, b)


def _has_slopes(record: Primitive) -> bool:
    is_known = record.smoothness > JUMPS or record.is_piecewise_linear
    return is_known and record.derivative is Derivative.TRUE and record.role is not Role.SOLVE


def _of_copies(operands: Sequence[_Rounded], result: Array, is_exact: bool) -> Array:
    """A result keeps the error of an operand that it equals. A step that cannot be read is often a copy."""
    error = _ulps(0 if is_exact else _OF_ARITHMETIC, result)
    for x in operands:
        if (
            x.error is not None
            and x.value.dtype == result.dtype
            and (is_exact or x.value.shape == result.shape)
        ):
            # XLA may compute an operand twice and round it otherwise, so a test for equality can fail.
            is_same = jnp.abs(x.value - result) <= _REACH * x.error
            error = jnp.maximum(error, jnp.where(is_same, x.error, 0))
    return error


def _of_one(step: Step, values: Sequence[Array], position: int, number: int) -> Callable[[Array], jax.Array]:
    """One of the step's results, as a function of one operand."""
    return lambda x: step.bind(*replace_at(values, [position], [x]))[number]


def _through_sum(
    step: Step, record: Primitive, values: list[Array], position: int, number: int, error: Array
) -> jax.Array:
    """Sums and products add up the squares of the errors, each times that of its coefficient."""
    if record.form is Form.BILINEAR:
        values = [jnp.square(jnp.abs(x)).astype(x.dtype) for x in values]
    largest = jnp.max(error, initial=jnp.finfo(error.dtype).tiny)
    squares = jnp.square(error / largest).astype(values[position].dtype)
    total = jax.jvp(_of_one(step, values, position, number), (values[position],), (squares,))[1]
    root = jnp.sqrt(jnp.abs(total))
    return largest.astype(root.dtype) * root


def _through_slope(
    step: Step,
    record: Primitive,
    values: list[Array],
    position: int,
    number: int,
    error: Array,
    result: Array,
) -> Array:
    function, value = _of_one(step, values, position, number), values[position]
    shift = error.astype(value.dtype)
    by_slope = jnp.abs(jax.jvp(function, (value,), (shift,))[1])
    if not record.has_steep_end:
        return by_slope
    # Beside an infinite slope, the change over the whole error is far smaller.
    shift += _ulps(1, value).astype(value.dtype)
    return jnp.fmin(
        by_slope, jnp.fmax(*(jnp.abs(function(x) - result) for x in (value - shift, value + shift)))
    )
