"""Whether a `custom_jvp` rule gives the derivative of its own function, unlike a straight-through one."""

import jax
import numpy as np

from hkjax._jaxpr.graph import Graph, Slot, Step, replace_at
from hkjax._jaxpr.interpreter import Arrays, Body, Interpreter
from hkjax._jaxpr.registry import Derivative, known
from hkjax._types import Array

_SCALES = np.repeat([0.3, 3.0, 30.0], 4)


class _WithoutRule(Arrays):
    """Runs the code of one call, so that JAX differentiates that and not its rule."""

    def __init__(self, opened: Step) -> None:
        self.opened = opened

    def call(
        self, step: Step, operands: list[Array], function: Body[Array], rule: Body[Array] | None
    ) -> list[Array]:
        return function(operands) if step is self.opened else self.apply(step, operands)


def rule_matches(step: Step, graph: Graph, has_kinks: bool) -> bool:
    """Whether the rule is the derivative of the function's code, which may have kinks."""
    code = step.bodies[0].all_steps()
    # The graph holds no values for built-in arrays, so such code cannot be run, only read.
    if any(slot in graph.weights for each in code for slot in each.inputs):
        return not has_kinks
    if any(known(each.name).derivative is Derivative.NONE for each in code):
        return False
    try:
        return _agrees_at_random_points(step, graph)
    # The code may have no derivative to compare the rule with, and the rule may not outlive its trace.
    except (NotImplementedError, jax.errors.UnexpectedTracerError):
        return False


def _agrees_at_random_points(step: Step, graph: Graph) -> bool:
    slots = [graph.slots[slot] for slot in step.inputs]
    moving = [i for i, slot in enumerate(step.inputs) if slots[i].is_float and slot in graph.varying]
    without_rule = Interpreter(graph, _WithoutRule(step))

    def both(inputs: list[Array]) -> list[Array]:
        results = [*step.bind(*inputs), *without_rule.run_step(step, inputs)]
        return [result.astype(np.float32) for result in results]

    @jax.jit
    def slopes_of_both(operands: list[Array], tangents: list[Array]) -> list[jax.Array]:
        primals = [operands[i] for i in moving]
        return jax.jvp(lambda *moved: both(replace_at(operands, moving, moved)), primals, tangents)[1]

    rng, count = np.random.default_rng(0), len(step.outputs)
    # The function may have been traced in x64 mode, although the caller is not in it.
    is_wide = any(slot.dtype in (np.float64, np.int64) for slot in graph.slots)
    for scale in _SCALES:
        operands = [_draw(rng, slot, scale) for slot in slots]
        tangents = [_draw(rng, slots[i], 1.0) for i in moving]
        with jax.core.eval_context(), jax.enable_x64(is_wide):
            slopes = [np.asarray(each) for each in slopes_of_both(operands, tangents)]
        for claimed, actual in zip(slopes[:count], slopes[count:], strict=True):
            is_finite = np.isfinite(claimed) & np.isfinite(actual)
            if not np.allclose(claimed[is_finite], actual[is_finite], rtol=1e-2, atol=1e-4):
                return False
    return True


def _draw(rng: np.random.Generator, slot: Slot, scale: float) -> np.ndarray:
    if slot.dtype == jax.dtypes.float0:
        return np.zeros(slot.shape, slot.dtype)
    return np.asarray(scale * rng.normal(size=slot.shape), slot.dtype)
