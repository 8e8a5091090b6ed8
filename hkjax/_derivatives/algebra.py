"""The high-order engine: a domain of jets, with one rule for each form of primitive."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._derivatives import jets
from hkjax._derivatives.forward import all_partials
from hkjax._derivatives.jets import Jet
from hkjax._derivatives.tables import Masks
from hkjax._jaxpr import towers
from hkjax._jaxpr.graph import Bind, Step, replace_at
from hkjax._jaxpr.interpreter import Domain, Interpreter, Loop, Program, interpret
from hkjax._jaxpr.linear import linear_tail
from hkjax._jaxpr.patterns import silu_input
from hkjax._jaxpr.quotients import InOwnUnits
from hkjax._jaxpr.registry import Form, Role, known, role_of, tower_of
from hkjax._types import Array

Value = Jet | Array  # a jet if it depends on the point


def partials(program: Program, points: jax.Array, directions: jax.Array, masks: Masks) -> jax.Array:
    """The partials for the given subsets of the directions, shaped (mask, point, *output).

    `points` is shaped (point, *input) and `directions` (direction, point, *input).
    """
    order = len(directions)
    x = Jet(jnp.concatenate([points[None], directions]), (0, *(1 << j for j in range(order))))
    (result,) = interpret(program, _Jets(program, order, len(points), masks), x)
    return jets.rows_for(result, masks, len(points))


def _value_of(x: Value) -> Array:
    return x.value if isinstance(x, Jet) else x


def _moves(x: Value) -> bool:
    """Whether the value has partials. A comparison's result depends on the point, and has none."""
    return isinstance(x, Jet) and len(x.masks) > 1


def _point_axes(operands: Sequence[Value]) -> list[int | None]:
    return [0 if isinstance(x, Jet) else None for x in operands]


def _move_axis(x: Value, source: int, destination: int) -> Value:
    return Jet(jnp.moveaxis(x.data, source, destination), x.masks) if isinstance(x, Jet) else x


class _Jets(Domain[Value]):
    def __init__(self, program: Program, order: int, num_points: int, output_masks: Masks) -> None:
        self.graph = program.graph
        self.plain = Interpreter(program, InOwnUnits(program.graph))
        self.num_points = num_points
        self.all_masks = tuple(range(2**order))
        self.output_masks = output_masks
        self.linear_tail = linear_tail(self.graph)  # these slots need only the output's masks

    def constant(self, slot: int, array: Array | None) -> Value:
        return self.plain.constants[slot]

    def apply(self, step: Step, operands: list[Value]) -> list[Value]:
        if not any(isinstance(x, Jet) for x in operands):
            return list(self.plain.run_step(step, list(map(_value_of, operands))))
        moving = list(filter(_moves, operands))
        has_partials = any(self.graph.slots[slot].is_float for slot in step.outputs)
        if role_of(step) is Role.STOP_GRADIENT or not has_partials or not moving:
            return [Jet(jnp.asarray(value)[None], (0,)) for value in self._values(step, operands)]
        results = self._apply_rule(step, operands)
        if known(step.name).has_steep_end:
            return [jets.still_where_still(results[0], [self._with_rank(x, step) for x in moving])]
        return list(results)

    def _apply_rule(self, step: Step, operands: list[Value]) -> list[Jet]:
        record = known(step.name)
        wanted = self.output_masks if self.linear_tail.issuperset(step.outputs) else self.all_masks
        if record.role is Role.ADD and not all(map(_moves, operands)):
            return [self._add_constant(step, operands, wanted)]
        if record.is_linear:
            floats = [i for i, slot in enumerate(step.inputs) if self.graph.slots[slot].is_float]
            return self._linear(step.bind, operands, floats, wanted)
        # One tower replaces a tower and a product.
        if (position := silu_input(step, self.graph)) is not None:
            return [jets.compose(towers.silu, self._with_rank(operands[position], step), wanted)]
        if record.form is Form.BILINEAR or role_of(step) is Role.DIVIDE:
            return [self._bilinear(step, operands, wanted)]
        if tower := tower_of(step, self.graph):
            return [jets.compose(tower, self._with_rank(operands[0], step), wanted)]
        if record.role is Role.LOG_OF_SUM:
            return [jets.with_value(self._logaddexp(step, operands, wanted), self._values(step, operands)[0])]
        return self._by_forward_mode(step, operands)

    def _on_one_point(self, step: Step, *operands: Array) -> list[Array]:
        return self.plain.run_step(step, list(operands))

    def _values(self, step: Step, operands: Sequence[Value]) -> list[Array]:
        on_points = jax.vmap(functools.partial(self._on_one_point, step), _point_axes(operands))
        return on_points(*map(_value_of, operands))

    def _linear(
        self, bind: Bind, operands: Sequence[Value], linear: Sequence[int], wanted: Masks
    ) -> list[Jet]:
        """A map that is linear in the operands at these positions acts on each partial alone."""
        chosen = [operands[i] for i in linear]
        present = {mask for x in chosen if isinstance(x, Jet) for mask in x.masks}
        masks = tuple(mask for mask in wanted if mask in present)
        rows = [jets.rows_for(x, masks, self.num_points) for x in chosen]
        on_points = jax.vmap(bind, replace_at(_point_axes(operands), linear, [0] * len(linear)))
        fixed = [None if i in linear else _value_of(x) for i, x in enumerate(operands)]
        results = jax.vmap(lambda *rows: on_points(*replace_at(fixed, linear, rows)))(*rows)
        return [Jet(data, masks) for data in results]

    def _add_constant(self, step: Step, operands: Sequence[Value], wanted: Masks) -> Jet:
        """A bias moves the value alone, which saves filling its partials with zeros."""
        moving, constant = (self._with_rank(x, step) for x in sorted(operands, key=_moves, reverse=True))
        masks = tuple(sorted(set(wanted) & set(moving.masks)))
        return jets.add_to_value(Jet(jets.rows_for(moving, masks, self.num_points), masks), constant.value)

    def _bilinear(self, step: Step, operands: Sequence[Value], wanted: Masks) -> Jet:
        a, b = operands
        if not _moves(b) or not (_moves(a) or role_of(step) is Role.DIVIDE):
            return self._linear(step.bind, operands, [0 if _moves(a) else 1], wanted)[0]
        assert isinstance(b, Jet)
        if not known(step.name).is_elementwise:
            assert isinstance(a, Jet)
            return jets.contract(lambda x, y: step.bind(x, y)[0], a, b, wanted)
        if role_of(step) is Role.DIVIDE:
            b = jets.compose(towers.power(-1), b, self.all_masks)
        product = jets.multiply(self._with_rank(a, step), self._with_rank(b, step), wanted)
        return Jet(product.data.astype(self.graph.slots[step.outputs[0]].dtype), product.masks)

    def _with_rank(self, x: Value, step: Step) -> Jet:
        """An operand of an elementwise step as a jet of the result's rank; scalars come without it."""
        jet = x if isinstance(x, Jet) else Jet(jets.rows_for(x, (0,), self.num_points), (0,))
        missing = 2 + len(self.graph.slots[step.outputs[0]].shape) - jet.data.ndim
        return Jet(jet.data.reshape(jet.data.shape + (1,) * missing), jet.masks)

    def _logaddexp(self, step: Step, operands: Sequence[Value], wanted: Masks) -> Jet:
        """The partials of b + softplus(a − b). The caller supplies the value."""
        a, b = (self._with_rank(x, step) for x in sorted(operands, key=_moves, reverse=True))
        (gap,) = self._linear(lambda x, y: [x - y], [a, b], [0, 1], self.all_masks)
        excess = jets.compose(towers.softplus, gap, wanted)
        return self._linear(lambda x, y: [x + y], [excess, b], [0, 1], wanted)[0] if _moves(b) else excess

    def _dense(self, x: Value, slot: int) -> Jet:
        """One structure for a value that crosses a loop's or a branch's boundary."""
        masks = self.all_masks if self.graph.slots[slot].is_float else (0,)
        return Jet(jets.rows_for(x, masks, self.num_points), masks)

    def branch(
        self, step: Step, operands: list[Value], branches: list[Callable[[], list[Value]]]
    ) -> list[Value]:
        # Where the points choose the branch, each may take another.
        if isinstance(operands[0], Jet) or not any(map(_moves, operands)):
            return self.apply(step, operands)

        def dense(branch: Callable[[], list[Value]]) -> list[Jet]:
            return list(map(self._dense, branch(), step.outputs))

        return lax.switch(operands[0], [functools.partial(dense, branch) for branch in branches])

    def loop(self, step: Step, operands: list[Value], loop: Loop[Value]) -> list[Value]:
        if loop.length is None or not any(map(_moves, operands)):
            return self.apply(step, operands)
        xs = [_move_axis(x, 2, 0) for x in loop.xs]  # the scanned axis comes after the mask and the point
        # Counters and other carries that the point never reaches stay plain.
        reached = [isinstance(x, Jet) for x in loop.carry]

        def normalise(carry: Sequence[Value]) -> list[Value]:
            triples = zip(carry, loop.carry_slots, reached, strict=True)
            return [self._dense(x, slot) if is_reached else x for x, slot, is_reached in triples]

        def first_step() -> list[Value]:
            return loop.iterate(normalise(loop.carry), jax.tree.map(lambda x: x[0], xs))[0]

        def iterate(carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
            carry, y = loop.iterate(carry, x)
            return normalise(carry), y

        while not all(reached):
            shapes = jax.eval_shape(lambda: first_step())  # a new function, or its trace would be reused
            grown = [old or isinstance(new, Jet) for old, new in zip(reached, shapes, strict=True)]
            if grown == reached:
                break
            reached = grown
        carry, ys = lax.scan(iterate, normalise(loop.carry), xs, loop.length, loop.reverse)
        return [*carry, *(_move_axis(y, 0, 2) for y in ys)]

    def _by_forward_mode(self, step: Step, operands: Sequence[Value]) -> list[Jet]:
        """Any other primitive, through its own derivative rule."""
        moving = [i for i, x in enumerate(operands) if _moves(x)]
        floats = [i for i, slot in enumerate(step.outputs) if self.graph.slots[slot].is_float]
        # Between its kinks such a map is linear, so one derivative serves each partial.
        is_flat = known(step.name).is_piecewise_linear
        present = {mask for x in operands if isinstance(x, Jet) for mask in x.masks}
        masks = tuple(sorted(present)) if is_flat else self.all_masks

        def at_point(fixed: list[Array], rows: list[jax.Array]) -> list[jax.Array]:
            def function(*moved: Array) -> list[Array]:
                results = self._on_one_point(step, *replace_at(fixed, moving, moved))
                return [results[i] for i in floats]

            if is_flat:
                values = tuple(x[0] for x in rows)
                return jax.vmap(lambda *tangents: jax.jvp(function, values, tangents)[1])(*rows)
            return [jnp.stack(x) for x in all_partials(function, [jnp.unstack(x) for x in rows])]

        rows = [jets.rows_for(operands[i], masks, self.num_points) for i in moving]
        data = jax.vmap(at_point, (_point_axes(operands), 1), 1)(list(map(_value_of, operands)), rows)
        results = [Jet(jnp.asarray(value)[None], (0,)) for value in self._values(step, operands)]
        moved = [jets.with_value(Jet(x, masks), results[i].value) for i, x in zip(floats, data, strict=True)]
        return replace_at(results, floats, moved)
