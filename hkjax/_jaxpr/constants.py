"""A function in float64, whose parts that do not depend on the input are computed as the caller's are.

A float clock or a cast to bfloat16 would give other numbers in float64, and so another function. So one pass
runs those parts as they are, and a second puts their results into the rest.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from hkjax._jaxpr import compat
from hkjax._jaxpr.compat import AnyJaxpr
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.registry import Form, known
from hkjax._jaxpr.tracing import trace_in_float64
from hkjax._types import Array, Function, PyTree, Shape

Constants: TypeAlias = "list[Array | Constants]"  # in the order of their use, with a list for each scan
Values = list[Array | None]  # None stands for what the other pass computes
# The tracer takes this for a function that insists on float32, and keeps its first trace.
_CHANGED = "its steps depend on the precision"


class _Grade(enum.IntEnum):
    WRITTEN = 0  # a number in the code or a weight, perhaps moved about; it keeps all its digits
    COMPUTED = 1  # from those alone
    VARYING = 2


def trace_as_written(f: Function, shape: Shape, *, origin: str, name: str = "f") -> Program:
    """A program whose every step on the input is in float64. It has to run in x64 mode."""
    is_x64 = jax.enable_x64.value
    constants: list[PyTree] = []

    def with_own_constants(x: jax.Array) -> jax.Array:
        # A new function each time: JAX caches traces by identity, and would return stale weights.
        jaxpr, result = jax.make_jaxpr(lambda x: f(x), return_shape=True)(x)
        grades = [_Grade.VARYING]
        # The caller's own setting is traced first.
        if jax.enable_x64.value == is_x64:
            constants[:] = _constants_of(jaxpr)
        rest = _Pass(constants)
        outputs = rest.run(jaxpr, [x], grades, grades * len(jax.tree.leaves(result)))
        rest.check_spent()
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return trace_in_float64(with_own_constants, shape, origin=origin, name=name)


def _constants_of(jaxpr: AnyJaxpr) -> Constants:
    def collect() -> Constants:
        first = _Pass(None)
        first.run(
            jaxpr, [None], [_Grade.VARYING], [_Grade.VARYING] * len(compat.open_jaxpr(jaxpr)[0].outvars)
        )
        return first.found

    # Step by step, since a compiler may skip a rounding. Most functions have none, and then nothing runs.
    shapes = jax.eval_shape(collect)
    with jax.core.eval_context():
        return collect() if jax.tree.leaves(shapes) else shapes


class _Pass:
    """Without constants it finds them, and skips what varies. With them it skips what they came from."""

    def __init__(self, constants: "Constants | None") -> None:
        self.given: Iterator | None = None if constants is None else iter(constants)
        self.skipped = _Grade.VARYING if constants is None else _Grade.COMPUTED
        self.found: Constants = []

    def run(
        self, jaxpr: AnyJaxpr, inputs: Values, grades: Sequence[_Grade], wanted: Sequence[_Grade]
    ) -> Values:
        """The jaxpr's results as the `wanted` grades, for inputs of these `grades`."""
        opened, consts = compat.open_jaxpr(jaxpr)
        grade_of = _grades(jaxpr, grades)
        values = dict(zip([*opened.constvars, *opened.invars], [*consts, *inputs], strict=True))

        def read(atom: compat.Atom, grade: _Grade) -> Array | None:
            value = atom.val if isinstance(atom, core.Literal) else values[atom]
            if (grade_of(atom), grade) == (_Grade.COMPUTED, _Grade.VARYING):
                return self._hand_over(value, compat.type_of(atom))
            return None if grade == self.skipped else value

        for eqn in opened.eqns:
            taken, made = _signature(eqn, list(map(grade_of, eqn.invars)))
            operands = list(map(read, eqn.invars, taken))
            # Notes name the function that the user called, which they read from the traceback.
            with source_info_util.user_context(eqn.source_info.traceback):
                values.update(zip(eqn.outvars, self._apply(eqn, operands, taken, made), strict=True))
        return list(map(read, opened.outvars, wanted))

    def check_spent(self) -> None:
        if self.given is not None and next(self.given, None) is not None:
            raise ValueError(_CHANGED)

    def _hand_over(self, value: Array | None, aval: jax.core.ShapedArray) -> Array | None:
        if self.given is None:
            self.found.append(jnp.asarray(value))
            return None
        constant = next(self.given, None)
        if constant is None or getattr(constant, "shape", None) != aval.shape:
            raise ValueError(_CHANGED)
        return constant if constant.dtype == aval.dtype else constant.astype(aval.dtype)

    def _apply(self, eqn: core.JaxprEqn, operands: Values, taken: list[_Grade], made: list[_Grade]) -> Values:
        if not (bodies := _opened(eqn, taken)):
            if self.skipped in (*taken, *made):
                return [None] * len(made)
            return list(compat.binder(eqn.primitive, _in_full_precision(eqn, made))(*operands))
        if eqn.primitive.name == "scan":
            return self._scan(eqn, operands, taken, made)
        if eqn.primitive.name != "cond":
            return self.run(bodies[0], operands, taken, made)
        branches = [self.run(body, operands[1:], taken[1:], made) for body in bodies]
        index = operands[0]
        if taken[0] == _Grade.COMPUTED:
            handed = self._hand_over(index, compat.type_of(eqn.invars[0]))
            index = index if handed is None else handed
        return [
            None if grade == self.skipped else lax.select_n(cast(Array, index), *cases)
            for grade, *cases in zip(made, *branches, strict=True)
        ]

    def _scan(self, eqn: core.JaxprEqn, operands: Values, taken: list[_Grade], made: list[_Grade]) -> Values:
        start, count = compat.scan_counts(eqn.params)

        def iterate(carry: Values, sliced: "tuple[Values, Constants | None]") -> tuple:
            inner = _Pass(sliced[1])
            results = inner.run(eqn.params["jaxpr"], [*operands[:start], *carry, *sliced[0]], taken, made)
            inner.check_spent()
            return results[:count], (results[count:], inner.found)

        given = None if self.given is None else next(self.given, None)
        if self.given is not None and not isinstance(given, list):
            raise ValueError(_CHANGED)
        xs = operands[start + count :], given
        length, reverse = eqn.params["length"], eqn.params["reverse"]
        ys: PyTree
        found: PyTree
        carry, (ys, found) = lax.scan(iterate, operands[start : start + count], xs, length, reverse)
        self.found += [found] if self.given is None else []
        return [*carry, *ys]


def _opened(eqn: core.JaxprEqn, operands: Sequence[_Grade]) -> Sequence[AnyJaxpr]:
    """The bodies that may mix constants with the input. JAX's own functions count as single operations."""
    name = eqn.primitive.name
    if _Grade.VARYING not in operands:
        return ()
    if name == "cond":
        return eqn.params["branches"]
    is_call = name in compat.CALLS or name in ("custom_jvp_call", "custom_vjp_call")
    if name == "scan" or (is_call and not compat.library_function(eqn.params)):
        return [compat.called_jaxpr(eqn.params)]
    return ()


def _grades(jaxpr: AnyJaxpr, inputs: Sequence[_Grade]) -> Callable[[compat.Atom], _Grade]:
    opened, consts = compat.open_jaxpr(jaxpr)
    # Traced weights have no values to compute with.
    weights = [_Grade.VARYING if isinstance(each, jax.core.Tracer) else _Grade.WRITTEN for each in consts]
    grades = dict(zip([*opened.constvars, *opened.invars], [*weights, *inputs], strict=True))

    def grade_of(atom: compat.Atom) -> _Grade:
        return _Grade.WRITTEN if isinstance(atom, core.Literal) else grades[atom]

    for eqn in opened.eqns:
        grades.update(zip(eqn.outvars, _signature(eqn, list(map(grade_of, eqn.invars)))[1], strict=True))
    return grade_of


def _signature(eqn: core.JaxprEqn, operands: list[_Grade]) -> tuple[list[_Grade], list[_Grade]]:
    """The grades that the equation takes its operands as, and those of its results."""

    def results(body: AnyJaxpr, inputs: Sequence[_Grade]) -> list[_Grade]:
        return list(map(_grades(body, inputs), compat.open_jaxpr(body)[0].outvars))

    if not (bodies := _opened(eqn, operands)):
        grade = max([_Grade.WRITTEN if _keeps_digits(eqn) else _Grade.COMPUTED, *operands])
        return [grade] * len(operands), [grade] * len(eqn.outvars)
    if eqn.primitive.name == "cond":
        branches = [results(body, operands[1:]) for body in bodies]
        return operands, [max(operands[0], *cases) for cases in zip(*branches, strict=True)]
    if eqn.primitive.name != "scan":
        return operands, results(bodies[0], operands)
    start, count = compat.scan_counts(eqn.params)
    made = results(bodies[0], operands)
    carry = list(map(max, operands[start : start + count], made))
    grown = [*operands[:start], *carry, *operands[start + count :]]
    return (operands, carry + made[count:]) if grown == operands else _signature(eqn, grown)


def _keeps_digits(eqn: core.JaxprEqn) -> bool:
    """Whether the equation only moves numbers about, or is the log(2) in JAX's code for log2."""
    record = known(eqn.primitive.name)
    if eqn.primitive.name == "log":
        return isinstance(eqn.invars[0], core.Literal) and bool(np.all(eqn.invars[0].val == 2))
    if eqn.primitive.name != "convert_element_type":
        return record.copies_elements or record.form is Form.JOIN
    old, new = (compat.type_of(each[0]).dtype for each in (eqn.invars, eqn.outvars))
    if all(jnp.issubdtype(each, np.floating) for each in (old, new)):
        return old.itemsize < new.itemsize or old == new
    return all(jnp.issubdtype(each, np.integer) for each in (old, new))


def _in_full_precision(eqn: core.JaxprEqn, made: list[_Grade]) -> compat.Params:
    """A product of real numbers has no precision."""
    if known(eqn.primitive.name).products and _Grade.VARYING in made:
        return {**eqn.params, "precision": (lax.Precision.HIGHEST,) * 2}
    return eqn.params
