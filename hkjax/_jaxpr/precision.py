"""Matrix products in full precision. GPUs and TPUs round their factors to TF32 or bfloat16 by default."""

import dataclasses
import functools

from jax import lax
from jax.extend.core import primitives

from hkjax._jaxpr import compat
from hkjax._jaxpr.graph import Block, Graph, Step
from hkjax._jaxpr.interpreter import Program

_PRODUCTS = {each.name: each for each in (primitives.dot_general_p, primitives.conv_general_dilated_p)}


def with_full_precision(program: Program) -> Program:
    """The same program, whatever precision its code or its device would choose."""
    return Program(program.weights, _of_graph(program.graph))


@functools.lru_cache(maxsize=64)
def _of_graph(graph: Graph) -> Graph:
    return dataclasses.replace(graph, main=_of_block(graph.main))


def _of_block(block: Block) -> Block:
    return dataclasses.replace(block, steps=tuple(map(_of_step, block.steps)))


def _of_step(step: Step) -> Step:
    if step.is_control_flow:
        return dataclasses.replace(step, bodies=tuple(map(_of_block, step.bodies)))
    if step.name not in _PRODUCTS:
        return step
    params = {**step.params, "precision": (lax.Precision.HIGHEST,) * 2}
    bind = compat.binder(_PRODUCTS[step.name], params)
    return dataclasses.replace(step, signature=(step.signature, "highest"), params=params, bind=bind)
