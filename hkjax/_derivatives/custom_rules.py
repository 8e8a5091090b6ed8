"""Whether a `custom_jvp` rule gives the derivative of its own function, unlike a straight-through one."""

import jax
import numpy as np

from hkjax._jaxpr.program import Graph, Step, evaluate, replace_at

_SCALES = np.repeat([0.3, 3.0, 30.0], 4)


def rule_matches(step: Step, graph: Graph) -> bool:
    """Compare the rule with the derivative of the function's code, at random points of three scales."""
    slots = [graph.slots[slot] for slot in step.inputs]
    moving = [i for i, slot in enumerate(step.inputs) if slots[i].is_float and slot in graph.varying]
    rng, count = np.random.default_rng(0), len(step.outputs)

    def draw(i: int, scale: float) -> np.ndarray:
        if slots[i].dtype == jax.dtypes.float0:
            return np.zeros(slots[i].shape, slots[i].dtype)
        return np.asarray(scale * rng.normal(size=slots[i].shape), slots[i].dtype)

    @jax.jit
    def both(operands: list[np.ndarray], tangents: list[np.ndarray]) -> list[jax.Array]:
        def call(*moved: jax.Array) -> list[jax.Array]:
            inputs = replace_at(operands, moving, moved)
            results = [*step.bind(*inputs), *step.bodies[0].run(graph.literals, inputs, evaluate)]
            return [result.astype(np.float32) for result in results]

        return jax.jvp(call, [operands[i] for i in moving], tangents)[1]

    # The function may have been traced in x64 mode, although the caller is not in it.
    is_wide = any(slot.dtype in (np.float64, np.int64) for slot in graph.slots)
    for scale in _SCALES:
        with jax.core.eval_context(), jax.enable_x64(is_wide):
            operands = [draw(i, scale) for i in range(len(slots))]
            slopes = [np.asarray(x) for x in both(operands, [draw(i, 1.0) for i in moving])]
        for claimed, actual in zip(slopes[:count], slopes[count:], strict=True):
            known = np.isfinite(claimed) & np.isfinite(actual)
            if not np.allclose(claimed[known], actual[known], rtol=1e-2, atol=1e-4):
                return False
    return True
