"""The high-order engine: runs a graph on jets, with one rule for each kind of primitive."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hkjax._derivatives import jets
from hkjax._derivatives.jets import Jet
from hkjax._derivatives.nested import all_partials
from hkjax._derivatives.tables import Masks
from hkjax._jaxpr import towers
from hkjax._jaxpr.program import Graph, Program, Step, Values, evaluate, replace_at, scan_operands
from hkjax._jaxpr.registry import BILINEAR, LINEAR, PIECEWISE_LINEAR, STEEP_AT_AN_END


def partials(program: Program, points: jax.Array, directions: jax.Array, masks: Masks) -> jax.Array:
    """The partials for the given subsets of the directions, shaped (mask, point, *output).

    `points` is shaped (point, *input) and `directions` (direction, point, *input).
    """
    order = len(directions)
    x = Jet(jnp.concatenate([points[None], directions]), (0, *(1 << j for j in range(order))))
    interpreter = _Interpreter(program.graph, order, len(points), masks)
    (result,) = program.graph.main.run(program.constants(), [x], interpreter.apply)
    return jets.rows_for(result, masks, len(points))


def contracts_jets(graph: Graph) -> bool:
    """Whether two operands of a matrix product both vary, which takes memory for all 3^k terms."""
    steps = graph.main.all_steps()
    return any(s.name in BILINEAR - {"mul"} and graph.varying.issuperset(s.inputs) for s in steps)


def _read_only_linearly(graph: Graph) -> set[int]:
    """The slots that reach the output through linear steps alone, and so need only its masks."""
    needed_whole: set[int] = set()
    for step in reversed(graph.main.steps):
        varying = [slot in graph.varying for slot in step.inputs]
        is_scaling = (step.name in BILINEAR and not all(varying)) or (step.name == "div" and not varying[1])
        if not (step.name in LINEAR or is_scaling) or not needed_whole.isdisjoint(step.outputs):
            needed_whole.update(step.inputs)
    return {slot for step in graph.main.steps for slot in step.outputs} - needed_whole


def _find_silus(graph: Graph) -> dict[int, int]:
    """For each product x · logistic(x), the slot of x. One tower then replaces a tower and a product."""
    steps = graph.main.all_steps()
    gates = {step.outputs[0]: step.inputs[0] for step in steps if step.name == "logistic"}
    return {
        step.outputs[0]: x
        for step in steps
        if step.name == "mul" and not graph.slots[step.outputs[0]].is_complex
        for x, gate in (step.inputs, step.inputs[::-1])
        if gates.get(gate) == x
    }


def _value_of(x: Any) -> Any:
    return x.value if isinstance(x, Jet) else x


def _moves(x: Any) -> bool:
    return isinstance(x, Jet) and len(x.masks) > 1


def _point_axes(operands: Sequence[Any]) -> list[int | None]:
    return [0 if isinstance(x, Jet) else None for x in operands]


class _Interpreter:
    """Values are jets if they depend on the point, and plain arrays if not."""

    def __init__(self, graph: Graph, order: int, num_points: int, output_masks: Masks) -> None:
        self.graph, self.num_points = graph, num_points
        self.all_masks, self.output_masks = tuple(range(2**order)), output_masks
        self.read_only_linearly, self.silus = _read_only_linearly(graph), _find_silus(graph)

    def apply(self, step: Step, values: Values) -> list[Any]:
        results = self._apply_rule(step, values)
        moving = [values[slot] for slot in step.inputs if _moves(values[slot])]
        if step.name in STEEP_AT_AN_END and moving:
            return [jets.still_where_still(results[0], [self._with_rank(x, step) for x in moving])]
        return results

    def _apply_rule(self, step: Step, values: Values) -> list[Any]:
        operands, name = [values[slot] for slot in step.inputs], step.name
        if not any(isinstance(x, Jet) for x in operands):
            return evaluate(step, values)
        has_partials = any(self.graph.slots[slot].is_float for slot in step.outputs)
        if name == "stop_gradient" or not has_partials or not any(map(_moves, operands)):
            return [Jet(value[None], (0,)) for value in self._values(step, values)]
        wanted = self.output_masks if self.read_only_linearly.issuperset(step.outputs) else self.all_masks
        if name == "add" and not all(map(_moves, operands)):
            return [self._add_constant(step, operands, wanted)]
        if name in LINEAR:
            floats = [i for i, slot in enumerate(step.inputs) if self.graph.slots[slot].is_float]
            return self._linear(step.bind, operands, floats, wanted)
        if step.outputs[0] in self.silus:
            return [jets.compose(towers.silu, values[self.silus[step.outputs[0]]], wanted)]
        if name in BILINEAR or name == "div":
            return [self._bilinear(step, operands, wanted)]
        if tower := self._tower(step):
            return [jets.compose(tower, operands[0], wanted)]
        if name == "logaddexp":
            return [jets.with_value(self._logaddexp(step, operands, wanted), self._values(step, values)[0])]
        if name == "scan":
            return self._scan(step, operands, values)
        if name == "cond" and not isinstance(operands[0], Jet):
            return self._cond(step, operands[0], values)
        return self._by_forward_mode(step, values)

    def _on_one_point(self, step: Step, values: Values) -> Callable[..., list[Any]]:
        return lambda *operands: evaluate(step, values | dict(zip(step.inputs, operands, strict=True)))

    def _values(self, step: Step, values: Values) -> list[jax.Array]:
        operands = [values[slot] for slot in step.inputs]
        return jax.vmap(self._on_one_point(step, values), _point_axes(operands))(*map(_value_of, operands))

    def _linear(
        self, bind: Callable[..., Any], operands: Sequence[Any], linear: Sequence[int], wanted: Masks
    ) -> list[Jet]:
        """A map that is linear in the operands at these positions acts on each partial alone."""
        present = {mask for i in linear if isinstance(operands[i], Jet) for mask in operands[i].masks}
        masks = tuple(mask for mask in wanted if mask in present)
        rows = [jets.rows_for(operands[i], masks, self.num_points) for i in linear]
        on_points = jax.vmap(bind, replace_at(_point_axes(operands), linear, [0] * len(linear)))
        fixed = [None if i in linear else _value_of(x) for i, x in enumerate(operands)]
        results = jax.vmap(lambda *rows: on_points(*replace_at(fixed, linear, rows)))(*rows)
        return [Jet(data, masks) for data in results]

    def _add_constant(self, step: Step, operands: Sequence[Any], wanted: Masks) -> Jet:
        """A bias moves the value alone, which saves filling its partials with zeros."""
        moving, constant = (self._with_rank(x, step) for x in sorted(operands, key=_moves, reverse=True))
        masks = tuple(sorted(set(wanted) & set(moving.masks)))
        return jets.add_to_value(Jet(jets.rows_for(moving, masks, self.num_points), masks), constant.value)

    def _bilinear(self, step: Step, operands: Sequence[Any], wanted: Masks) -> Jet:
        a, b = operands
        if not _moves(b) or not (_moves(a) or step.name == "div"):
            return self._linear(step.bind, operands, [0 if _moves(a) else 1], wanted)[0]
        if step.name not in ("mul", "div"):
            return jets.contract(lambda x, y: step.bind(x, y)[0], a, b, wanted)
        if step.name == "div":
            b = jets.compose(towers.power(-1), b, self.all_masks)
        product = jets.multiply(self._with_rank(a, step), self._with_rank(b, step), wanted)
        return Jet(product.data.astype(self.graph.slots[step.outputs[0]].dtype), product.masks)

    def _with_rank(self, x: Any, step: Step) -> Jet:
        """An operand of an elementwise step as a jet of the result's rank; scalars come without it."""
        jet = x if isinstance(x, Jet) else Jet(jets.rows_for(x, (0,), self.num_points), (0,))
        missing = 2 + len(self.graph.slots[step.outputs[0]].shape) - jet.data.ndim
        return Jet(jet.data.reshape(jet.data.shape + (1,) * missing), jet.masks)

    def _tower(self, step: Step) -> towers.Tower | None:
        if not jnp.issubdtype(self.graph.slots[step.outputs[0]].dtype, jnp.floating):
            return None
        if step.name == "integer_pow":
            return towers.power(step.params["y"])
        if step.name == "pow":
            exponent = self.graph.literals.get(step.inputs[1])
            return None if exponent is None or exponent.ndim else towers.power(float(exponent))
        return towers.BY_NAME.get(step.name)

    def _logaddexp(self, step: Step, operands: Sequence[Any], wanted: Masks) -> Jet:
        a, b = (self._with_rank(x, step) for x in sorted(operands, key=_moves, reverse=True))
        (gap,) = self._linear(lambda x, y: [x - y], [a, b], [0, 1], self.all_masks)
        excess = jets.compose(towers.softplus, gap, wanted)
        return self._linear(lambda x, y: [x + y], [excess, b], [0, 1], wanted)[0] if _moves(b) else excess

    def _dense(self, x: Any, slot: int) -> Jet:
        """One structure for a value that crosses a loop's or a branch's boundary."""
        masks = self.all_masks if self.graph.slots[slot].is_float else (0,)
        return Jet(jets.rows_for(x, masks, self.num_points), masks)

    def _cond(self, step: Step, index: jax.Array, values: Values) -> list[Jet]:
        def branch(body: Any) -> list[Jet]:
            return list(map(self._dense, body.run(values, (), self.apply), step.outputs))

        return lax.switch(index, [functools.partial(branch, body) for body in step.bodies])

    def _scan(self, step: Step, operands: Sequence[Any], values: Values) -> list[Any]:
        (body,) = step.bodies
        carry, xs = scan_operands(step, operands)
        count = len(carry)
        xs = [Jet(jnp.moveaxis(x.data, 2, 0), x.masks) if isinstance(x, Jet) else x for x in xs]
        # Counters and other carries that the point never reaches stay plain.
        reached = [isinstance(x, Jet) for x in carry]

        def normalise(carry: Sequence[Any]) -> list[Any]:
            return [
                self._dense(x, s) if r else x for x, s, r in zip(carry, body.inputs, reached, strict=False)
            ]

        def first_step() -> list[Any]:
            return body.run(values, [*normalise(carry), *jax.tree.map(lambda x: x[0], xs)], self.apply)

        def iterate(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
            results = body.run(values, [*carry, *x], self.apply)
            return normalise(results[:count]), results[count:]

        while not all(reached):
            shapes = jax.eval_shape(lambda: first_step())
            grown = [old or isinstance(new, Jet) for old, new in zip(reached, shapes, strict=False)]
            if grown == reached:
                break
            reached = grown
        carry, ys = lax.scan(iterate, normalise(carry), xs, step.params["length"], step.params["reverse"])
        return [*carry, *(Jet(jnp.moveaxis(y.data, 0, 2), y.masks) if isinstance(y, Jet) else y for y in ys)]

    def _by_forward_mode(self, step: Step, values: Values) -> list[Jet]:
        """Any other primitive, through its own derivative rule."""
        operands, call = [values[slot] for slot in step.inputs], self._on_one_point(step, values)
        moving = [i for i, x in enumerate(operands) if _moves(x)]
        floats = [i for i, slot in enumerate(step.outputs) if self.graph.slots[slot].is_float]
        is_flat = step.name in PIECEWISE_LINEAR
        masks = tuple(sorted({m for i in moving for m in operands[i].masks})) if is_flat else self.all_masks

        def at_point(fixed: list[Any], rows: list[jax.Array]) -> list[jax.Array]:
            def function(*moved: jax.Array) -> list[jax.Array]:
                results = call(*replace_at(fixed, moving, moved))
                return [results[i] for i in floats]

            if not is_flat:
                return [jnp.stack(x) for x in all_partials(function, [jnp.unstack(x) for x in rows])]
            return jax.vmap(lambda *tangents: jax.jvp(function, tuple(x[0] for x in rows), tangents)[1])(
                *rows
            )

        rows = [jets.rows_for(operands[i], masks, self.num_points) for i in moving]
        data = jax.vmap(at_point, (_point_axes(operands), 1), 1)(list(map(_value_of, operands)), rows)
        results = [Jet(value[None], (0,)) for value in self._values(step, values)]
        moved = [jets.with_value(Jet(x, masks), results[i].value) for i, x in zip(floats, data, strict=True)]
        return replace_at(results, floats, moved)
