"""The arguments f and x of `interactions` and `effect`, as a problem for the estimator."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

import jax
import numpy as np

from hkjax._box import Box, as_box, columns_of
from hkjax._checks import as_key, as_row_weights, check_choice, check_concrete
from hkjax._data import discreteness
from hkjax._data.columns import some_of
from hkjax._data.tables import Schema, Table, check_codes, read_table
from hkjax._data.variables import Columns, Groups, Variables, positions, read_variables
from hkjax._derivatives.kinks import check_forward_mode
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._discrepancy import marginals
from hkjax._discrepancy.measures import Product, as_rows
from hkjax._errors import NotApplicableError, UntraceableError
from hkjax._networks.adapters import as_function
from hkjax._networks.calling import call_with
from hkjax._networks.fitted import check_fitted_columns, is_fitted_model, read_fitted
from hkjax._sequences import key_words
from hkjax._terms import levels
from hkjax._terms.at_points import draw_some, values_on_host
from hkjax._terms.black_box import MOST_TRIED, BlackBox
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.faces import as_faces
from hkjax._terms.marginals import Marginals
from hkjax._terms.plan import Options
from hkjax._terms.posing import trace_on_rows
from hkjax._terms.problem import Evaluable, Problem
from hkjax._terms.reductions import Reduction
from hkjax._terms.sources import Source
from hkjax._types import ArrayLike, FittedModel, Function, KeyLike, Model, PyTree

Method: TypeAlias = Literal["auto", "autodiff", "differences"]
Takes: TypeAlias = Literal["batch", "example"]

_FEWEST_FLOATS = 16  # in a step


class Inputs(NamedTuple):
    """What is known before f is looked at.

    Attributes:
        where: describes x to the user.
        unordered: the columns whose levels have no order.
        weights: of the rows, all above zero.
        row_numbers: each row's place in the caller's table, which may have had rows of no weight too.
    """

    x: Box | Product | Table
    schema: Schema
    where: str
    variables: Variables
    unordered: set[int]
    step: float
    key: np.ndarray
    weights: np.ndarray | None = None
    row_numbers: np.ndarray | None = None

    @property
    def table(self) -> Table | None:
        return self.x if isinstance(self.x, Table) else None


class Subject(NamedTuple):
    """The function under study. `why` starts the note on its differences, and `score` is a fitted model's."""

    problem: Problem
    inputs: Inputs
    autodiff_order: float
    why: str = ""
    notes: tuple[str, ...] = ()
    score: str | None = None


def read_inputs(
    x: PyTree,
    key: KeyLike,
    categorical: Columns,
    groups: Groups | None,
    sample_weight: ArrayLike | None,
    step: float,
    method: Method,
) -> Inputs:
    words, weights, kept = key_words(as_key(key)), None, None
    if not isinstance(words, np.ndarray):
        raise TypeError("key is traced. Call this outside jit, or train with variation_penalty.")
    if isinstance(x, Box | numbers.Integral):
        x = as_box(x, "x")
        check_concrete("x", x)
        schema, where = Schema.of_array(x.shape, columns_of(x)), "on a box"
    elif isinstance(x, Product):
        is_discrete = tuple(map(marginals.is_discrete, x.marginals))
        schema, where = Schema.of_array((len(is_discrete),), (), is_discrete), "under a product measure"
    else:
        x = x if isinstance(x, Table) else as_rows(x, "x") or read_table("x", x, as_is=True)
        check_concrete("x", x.rows)
        if sample_weight is not None:
            weights = as_row_weights(sample_weight, len(x.rows))
            kept = np.flatnonzero(weights)
            x, weights = x._replace(rows=x.rows[kept]), weights[kept]
        if len(x.rows) < 2:
            raise ValueError("x has one row, which gives its columns no spread. Pass two or more.")
        x = x._replace(schema=discreteness.by_values(x, keeps_floats=method == "autodiff"))
        schema, where = x.schema, f"on {len(x.rows):,} {'rows' if weights is None else 'weighted rows'}"
    if sample_weight is not None and weights is None:
        raise ValueError(f"sample_weight is for rows, and there are none {where}. Leave it out.")
    variables, marked = (
        read_variables(schema, categorical, groups),
        positions("categorical", categorical, schema.titles),
    )
    for column in () if isinstance(x, Table) else marked:
        if not schema.is_discrete[column]:
            raise ValueError(
                f"categorical names {schema.titles[column]!r}, which is continuous {where}. Pass rows, "
                "or a measures.Product with a discrete marginal."
            )
    unordered = discreteness.unordered_columns(schema).union(marked)
    return Inputs(x, schema, where, variables, unordered, step, words, weights, kept)


def read_subject(
    f: Model | FittedModel,
    inputs: Inputs,
    reduction: Reduction,
    method: Method,
    takes: Takes | None,
    options: Options,
) -> Subject:
    """A fitted model is a black box that takes batches."""
    if takes is not None:
        check_choice("black_box", takes, get_args(Takes))
    elif not is_fitted_model(f):
        return _traced(cast(Model, f), inputs, reduction, method)
    if method == "autodiff" or options.mesh is not None:
        raise ValueError(
            'A black_box runs on the host, by differences. Leave out method="autodiff" and mesh.'
        )
    check_fitted_columns(inputs.schema.names, f)
    fitted = read_fitted(f) if is_fitted_model(f) else None
    function = BlackBox(
        fitted.function if fitted else cast(Function, f), inputs.schema, bool(fitted) or takes == "batch"
    )
    remarks: tuple[str, ...] = (f"the model is read by {fitted.score}",) if fitted else ()
    if not function.is_batched:
        inputs.schema.check_plain()
        remarks = tuple(_on_codes(inputs.schema))
    if inputs.table is not None:
        levels.check_gaps("x", function.values, inputs.table)
        levels.check_accepted("x", function, inputs.table, inputs.variables)
    problem = _pose(function, inputs, reduction, np.dtype(np.float64))
    function.try_out(
        np.asarray(draw_some(problem.source, inputs.key, MOST_TRIED, False).points), options.budget
    )
    return Subject(problem, inputs, 0, notes=remarks, score=fitted.score if fitted else None)


def _traced(f: Model, inputs: Inputs, reduction: Reduction, method: Method) -> Subject:
    x, table, schema = inputs.x, inputs.table, inputs.schema
    given = x.lower.dtype if isinstance(x, Box) else np.float64 if table is None else table.rows.dtype
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(given))
    example, rows = jax.ShapeDtypeStruct((len(schema.titles),), dtype), None if table is None else table.rows
    try:
        schema.check_plain()
    except (TypeError, ValueError) as error:
        raise type(error)(f'{error} Or, if f takes whole tables, pass black_box="batch".') from None
    try:
        schema = schema if table is None else _with_quantities_in_floats(f, table, inputs.variables, dtype)
        traced = trace_on_rows(f, schema, inputs.variables, example, rows, origin="x")
    except (UntraceableError, ValueError) as error:
        way_out = 'If f is not written in JAX, pass black_box="batch" or "example".'
        raise type(error)(f"{error} {way_out}") from error.__cause__
    check_concrete("f", traced.program)
    if table is not None:
        codes = dataclasses.replace(
            schema, is_discrete=tuple(traced.variables.discrete_columns | schema.is_whole)
        )
        check_codes("x", Table(table.rows, codes), dtype)
    problem = _pose(traced.program, inputs._replace(variables=traced.variables), reduction, dtype)
    has_gaps = table is not None and np.isnan(table.rows).any()
    if table is not None:
        levels.check_gaps("x", functools.partial(values_on_host, problem), table)
        levels.check_look_ups("x", traced.program, table, traced.variables)
    remarks, kinks = tuple(_on_codes(schema)), traced.kinks(MAX_ORDER)
    if has_gaps:
        if method == "autodiff":
            raise ValueError('x has missing values, which have no slope. Leave out method="autodiff".')
        return Subject(problem, inputs, 0, "x has missing values, so ", remarks)
    if method == "autodiff" and traced.autodiff_order < math.inf:
        check_forward_mode(traced.numeric_part, 'pass method="differences"')
        remarks += (f"autodiff leaves out what lies in f's kinks and jumps ({kinks})",)
    order = {"auto": traced.autodiff_order, "autodiff": math.inf, "differences": 0}[method]
    return Subject(
        problem, inputs, order, f"f has kinks or jumps ({kinks}), so " * (method == "auto"), remarks
    )


def _with_quantities_in_floats(f: Model, table: Table, variables: Variables, dtype: np.dtype) -> Schema:
    """Integers have no slope, so an array of them that holds a quantity comes as floats if f allows."""
    schema, function = table.schema, as_function(f)
    row = jax.numpy.asarray(table.rows[0], dtype) if schema.is_whole.any() else None
    owners = np.repeat(np.arange(len(schema.leaves)), [leaf.size for leaf in schema.leaves])
    for number in np.unique(owners[schema.is_whole & ~variables.discrete_columns]).tolist():
        other = schema.in_floats(number)
        try:
            given, in_floats = [
                call_with(function, each.example(cast(jax.Array, row))) for each in (schema, other)
            ]
        except (TypeError, ValueError):  # It needs the integers, as an embedding does.
            continue
        schema = other if np.allclose(given, in_floats, rtol=1e-4, atol=0) else schema
    return schema


def _on_codes(schema: Schema) -> Iterator[str]:
    """Which code stands for which level, since f may have been fitted to another coding."""
    for frame in (leaf.frame for leaf in schema.leaves if leaf.frame):
        for name, own in frame.levels.items():
            if own != list(range(len(own))):
                codes = (f"{level} = {code}" for code, level in enumerate(own))
                yield f"f gets {name} as codes: {some_of(codes)}"


def _pose(function: Evaluable, inputs: Inputs, reduction: Reduction, dtype: np.dtype) -> Problem:
    x, variables, step, power = inputs.x, inputs.variables, inputs.step, reduction.power
    source: Source
    if isinstance(x, Box):
        source = dataclasses.replace(as_faces(x, None, step, dtype), is_grouped=variables.discrete_columns)
    elif isinstance(x, Product):
        source = Marginals(x, variables.discrete_columns, dtype, step, power)
    else:
        source = DealtRows(np.asarray(x.rows), inputs.weights, variables, dtype, step, power, inputs.key)
    is_lost = ~variables.discrete_columns & (step < _FEWEST_FLOATS * source.spacing())
    if is_lost.any():
        name = variables.names[variables.of_column[is_lost.argmax()]]
        raise NotApplicableError(
            f"x's column {name!r} is too far from zero for {dtype} to resolve {step:g} times its standard "
            "deviation. Centre it, or turn on JAX's x64 mode."
        )
    return Problem(function, source, reduction, inputs.key, variables).on_host()
