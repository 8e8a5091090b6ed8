"""The gradient of an estimate whose highest partial jumps, as an ELU's second one does.

A change of the weights moves the jump, which autodiff does not see. Differences over small cells do.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jax import lax

from hkjax._jaxpr.precision import with_full_precision
from hkjax._terms.faces import DEVIATIONS_PER_SIDE, Faces
from hkjax._terms.problem import Problem

T = TypeVar("T")

# By order. Narrower cells have less bias, but a difference's rounding grows as their number to that power.
_CELLS_PER_SIDE = {1: 64, 2: 32, 3: 16, 4: 8}


def with_gradient_of(by_differences: Callable[[Problem], T], values: T, problem: Problem, order: int) -> T:
    """The values, with the gradient of an estimate by differences. That is made only if it is needed."""
    source = dataclasses.replace(
        cast(Faces, problem.source), step=DEVIATIONS_PER_SIDE / _CELLS_PER_SIDE[order]
    )
    finer = dataclasses.replace(problem, function=with_full_precision(problem.program), source=source)
    return _grafted(by_differences, lax.stop_gradient(values), finer)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _grafted(by_differences: Callable[[Problem], T], values: T, problem: Problem) -> T:
    return values


@_grafted.defjvp
def _grafted_jvp(
    by_differences: Callable[[Problem], T], primals: tuple[T, Problem], tangents: tuple[T, Problem]
) -> tuple[T, T]:
    return primals[0], jax.jvp(by_differences, primals[1:], tangents[1:])[1]
