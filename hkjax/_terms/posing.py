"""From a caller's function and options to a `Problem`, and to the `Rules` for its partials."""

import functools
import math
from typing import NamedTuple, get_args

import jax
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._box import Box
from hkjax._checks import as_key, check_choice
from hkjax._data.columns import Names
from hkjax._data.tables import Schema
from hkjax._data.variables import Variables
from hkjax._derivatives.kinks import autodiff_order, find_kinks, may_have_infinite_slope
from hkjax._derivatives.partials import has_gradient
from hkjax._devices import trace_inside_shard_map
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.reach import reached_by
from hkjax._jaxpr.registry import Role, role_of
from hkjax._jaxpr.tracing import trace
from hkjax._networks.adapters import as_function
from hkjax._networks.calling import call_with
from hkjax._sequences import key_words
from hkjax._terms.faces import Faces
from hkjax._terms.groups import Rules
from hkjax._terms.problem import Problem
from hkjax._terms.reductions import Reduction
from hkjax._types import Array, KeyLike, Model, Norm, Shape, Weights
from hkjax._weights import as_input_weights, as_order_weights


def read_reduction(
    norm: Norm,
    order_weights: Weights | None = None,
    input_weights: Weights | None = None,
    orders: tuple[int, ...] = (),
    shape: Shape = (),
    names: Names = (),
) -> Reduction:
    """The weights are for these orders, and for inputs of this shape and these names."""
    check_choice("norm", norm, get_args(Norm))
    by_order = None if order_weights is None else as_order_weights(order_weights, orders)
    by_input = None if input_weights is None else as_input_weights(input_weights, shape, names)
    return Reduction(by_order, by_input, norm)


def pose_on_box(
    f: Model, box: Box, faces: Faces, reduction: Reduction, key: KeyLike, *, full_precision: bool = True
) -> Problem:
    """Check the key, and trace f on one input of the box's shape."""
    words = key_words(as_key(key))
    traced = functools.partial(trace, as_function(f), origin="domain", full_precision=full_precision)
    program, faces = trace_inside_shard_map(traced, box.shape, faces.dtype, faces, (words, reduction))
    numbers = tuple(range(box.dim))
    return Problem(program, faces, reduction, words, Variables(numbers, (False,) * box.dim, numbers))


def rules_for(problem: Problem, autodiff_order: float, *, trusts_gradients: bool = False) -> Rules:
    """In a gradient, one infinite slope spoils the others. So where there may be one, it takes trust."""
    num_gradients = None
    if isinstance(problem.function, Program) and has_gradient(graph := problem.function.graph):
        num_gradients = graph.output.size if trusts_gradients or not may_have_infinite_slope(graph) else None
    is_on_box = isinstance(problem.source, Faces)
    return Rules(problem.variables, autodiff_order, num_gradients, is_on_box, problem.is_anchored)


class OnRows(NamedTuple):
    program: Program
    variables: Variables  # with any columns that turn out to be codes
    numeric_part: Graph  # what the numeric inputs reach; for analysis alone

    @property
    def autodiff_order(self) -> float:
        return autodiff_order(self.numeric_part)

    def kinks(self, order: int) -> str:
        return ", ".join(find_kinks(self.numeric_part, order))


def trace_on_rows(
    f: Model,
    schema: Schema,
    variables: Variables,
    example: Array | jax.ShapeDtypeStruct,
    rows: Array | None,
    *,
    origin: str,
    full_precision: bool = True,
    axis: str | None = None,
) -> OnRows:
    """Trace f. Among any `rows`, a column of whole numbers that f reads as codes is taken for them."""
    function = as_function(f)
    program = trace(
        lambda row: call_with(function, schema.example(row)),
        example,
        origin=origin,
        full_precision=full_precision,
        axis=axis,
    )
    if autodiff_order(program.graph) == math.inf:
        return OnRows(program, variables, program.graph)
    is_numeric = ~variables.discrete_columns
    numeric_part = reached_by(program, is_numeric)
    if _reads_codes(numeric_part) and rows is not None and is_concrete(rows):
        whole = np.flatnonzero(is_numeric & (rows == np.round(rows)).all(axis=0))
        codes = [j for j in whole if _reads_codes(reached_by(program, np.arange(len(is_numeric)) == j))]
        variables = variables.with_discrete(variables.of_column[j] for j in codes)
        numeric_part = reached_by(program, ~variables.discrete_columns)
    return OnRows(program, variables, numeric_part)


def _reads_codes(graph: Graph) -> bool:
    """Whether it casts its input to integers, or matches it with a list of numbers as `one_hot` does."""
    for step in graph.main.all_steps():
        fixed = [graph.slots[slot] for slot in step.inputs if slot not in graph.varying]
        is_one_hot = role_of(step) is Role.MATCH and any(slot.size > 1 for slot in fixed)
        if len(fixed) < len(step.inputs) and (is_one_hot or role_of(step) is Role.TO_INTEGER):
            return True
    return False
