"""The arguments f and x of `interactions`, as a problem for the estimator."""

import dataclasses
import math
import numbers
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

import jax
import numpy as np
from jax.sharding import Mesh

from hkjax._box import Box, as_box, columns_of
from hkjax._checks import check_choice, check_concrete
from hkjax._data.tables import Schema, Table, check_codes, read_table
from hkjax._data.variables import Columns, Groups, Variables, positions, read_variables
from hkjax._derivatives.kinks import check_forward_mode
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._discrepancy import marginals
from hkjax._discrepancy.measures import Product, as_rows
from hkjax._errors import NotApplicableError, UntraceableError
from hkjax._interactions import notes
from hkjax._terms import levels
from hkjax._terms.black_box import BlackBox
from hkjax._terms.faces import as_faces
from hkjax._terms.marginals import Marginals
from hkjax._terms.posing import trace_on_rows
from hkjax._terms.problem import Evaluable, Problem
from hkjax._terms.reductions import Reduction
from hkjax._terms.rows import DealtRows
from hkjax._terms.sources import Source
from hkjax._types import Function, Model, PyTree

Method: TypeAlias = Literal["auto", "autodiff", "differences"]
Takes: TypeAlias = Literal["batch", "example"]

_FEWEST_FLOATS = 16  # in a step


class Inputs(NamedTuple):
    """What is known before f is looked at. `where` describes x to the user."""

    x: Box | Product | Table
    schema: Schema
    where: str
    variables: Variables
    step: float
    key: np.ndarray

    @property
    def table(self) -> Table | None:
        return self.x if isinstance(self.x, Table) else None


class Subject(NamedTuple):
    """The function under study. `why` starts the note on its differences."""

    problem: Problem
    inputs: Inputs
    autodiff_order: float
    why: str = ""
    notes: tuple[str, ...] = ()


def read_inputs(
    x: PyTree, categorical: Columns, groups: Groups | None, step: float, key: np.ndarray
) -> Inputs:
    if isinstance(x, Box | numbers.Integral):
        x = as_box(x, "x")
        check_concrete("x", x)
        schema, where = Schema.of_array(x.shape, columns_of(x)), "on a box"
    elif isinstance(x, Product):
        is_discrete = tuple(map(marginals.is_discrete, x.marginals))
        schema, where = Schema.of_array((len(is_discrete),), (), is_discrete), "under a product measure"
    else:
        x = x if isinstance(x, Table) else as_rows(x, "x") or read_table("x", x)
        check_concrete("x", x.rows)
        if len(x.rows) < 2:
            raise ValueError("x has one row, which gives its columns no spread. Pass two or more.")
        schema, where = x.schema, f"on {len(x.rows):,} rows"
    variables = read_variables(schema, categorical, groups)
    for column in () if isinstance(x, Table) else positions("categorical", categorical, schema.titles):
        if not schema.is_discrete[column]:
            raise ValueError(
                f"categorical names {schema.titles[column]!r}, which is continuous {where}. Pass rows, "
                "or a measures.Product with a discrete marginal."
            )
    return Inputs(x, schema, where, variables, step, key)


def traced_subject(f: Model, inputs: Inputs, reduction: Reduction, method: Method) -> Subject:
    x, table = inputs.x, inputs.table
    given = x.lower.dtype if isinstance(x, Box) else np.float64 if table is None else table.rows.dtype
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(given))
    example = jax.ShapeDtypeStruct((len(inputs.schema.titles),), dtype)
    if hasattr(f, "predict") and not callable(f):
        raise TypeError(f'f is a {type(f).__name__}. Pass its predict method, with black_box="batch".')
    try:
        rows = None if table is None else table.rows
        traced = trace_on_rows(f, inputs.schema, inputs.variables, example, rows, origin="x")
    except (UntraceableError, ValueError) as error:
        way_out = 'If f is not written in JAX, pass black_box="batch" or "example".'
        raise type(error)(f"{error} {way_out}") from error.__cause__
    check_concrete("f", traced.program)
    if table is not None:
        check_codes("x", table, dtype)
        levels.check_look_ups("x", traced.program, table, traced.variables)
    remarks, kinks = tuple(notes.on_codes(inputs.schema)), traced.kinks(MAX_ORDER)
    if method == "autodiff" and traced.autodiff_order < math.inf:
        check_forward_mode(traced.numeric_part, 'pass method="differences"')
        remarks += (f"autodiff leaves out what lies in f's kinks and jumps ({kinks})",)
    order = {"auto": traced.autodiff_order, "autodiff": math.inf, "differences": 0}[method]
    problem = _pose(traced.program, inputs._replace(variables=traced.variables), reduction, dtype)
    why = f"f has kinks or jumps ({kinks}), so " if method == "auto" else ""
    return Subject(problem, inputs, order, why, remarks)


def untraced_subject(
    f: Model, inputs: Inputs, reduction: Reduction, method: Method, mesh: Mesh | None, takes: Takes
) -> Subject:
    check_choice("black_box", takes, get_args(Takes))
    if method == "autodiff" or mesh is not None:
        raise ValueError(
            'black_box runs f on the host, by differences. Leave out method="autodiff" and mesh.'
        )
    function = BlackBox(cast(Function, f), inputs.schema, takes == "batch")
    if inputs.table is not None:
        levels.check_accepted("x", function, inputs.table, inputs.variables)
    remarks = () if function.is_batched else tuple(notes.on_codes(inputs.schema))
    return Subject(_pose(function, inputs, reduction, np.dtype(np.float64)), inputs, 0, notes=remarks)


def _pose(function: Evaluable, inputs: Inputs, reduction: Reduction, dtype: np.dtype) -> Problem:
    x, variables, step = inputs.x, inputs.variables, inputs.step
    source: Source
    if isinstance(x, Box):
        source = dataclasses.replace(as_faces(x, None, step, dtype), is_grouped=variables.discrete_columns)
    elif isinstance(x, Product):
        source = Marginals(x, variables.discrete_columns, dtype, step)
    else:
        source = DealtRows(np.asarray(x.rows), variables, dtype, step, inputs.key)
    is_lost = ~variables.discrete_columns & (step < _FEWEST_FLOATS * source.spacing())
    if is_lost.any():
        name = variables.names[variables.of_column[is_lost.argmax()]]
        raise NotApplicableError(
            f"x's column {name!r} is too far from zero for {dtype} to resolve {step:g} times its standard "
            "deviation. Centre it, or turn on JAX's x64 mode."
        )
    return Problem(function, source, reduction, inputs.key, variables).on_host()
