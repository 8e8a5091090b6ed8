"""The penalty that scales itself. docs/studies/penalty.md says how its constants were chosen."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from hkjax._arrays import is_concrete, stop_gradient
from hkjax._box import Domain
from hkjax._checks import as_real_array, require
from hkjax._data.signs import SignsLike
from hkjax._data.variables import Columns, Groups
from hkjax._derivatives.kinks import autodiff_order, find_kinks
from hkjax._jaxpr.graph import Graph
from hkjax._networks import batch_norm
from hkjax._penalty.matrices import Matrix, find_matrices
from hkjax._penalty.rows import pose_on_rows
from hkjax._penalty.saturation import Saturated
from hkjax._penalty.signs import as_box_of_rows, read_signs_of_rows, sign_term
from hkjax._penalty.sums import all_of, sum_of_terms
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._terms.plan import Options
from hkjax._terms.problem import Problem, values_at
from hkjax._terms.rows import DrawnRows
from hkjax._terms.subsets import as_orders
from hkjax._types import Array, ArrayLike, KeyLike, Model, PyTree

_NUM_SAMPLES = 16
_ROWS_FOR_OUTPUTS, _ROWS_FOR_STATISTICS = 16, 256
_FEWEST_FOR_SPREAD = 8  # rows
_LEAST_VARIANCE = 1e-30
_MOST_VARIANCE = 1e3  # a net that trains on larger inputs normalises them in a later layer
_LOSS_FLOOR = 0.01  # keeps a net that interpolates from switching its own penalty off


class Law(NamedTuple):
    """A factor times a power of the loss."""

    factor: float
    power: float

    def at(self, loss: Array) -> Array:
        return self.factor * (loss + _LOSS_FLOOR) ** self.power


# For orders 1 and 2. A strength that grew faster with the loss would stop a net from ever fitting a
# function whose inputs all interact. Once the fit is close, only terms near zero are below the saturation.
_STRENGTHS = Law(8, 0.5), Law(28, 0.5)
_SATURATIONS = Law(5, 1), Law(0.03, 0.3)
_DECAY = Law(1.8, 0.7)
# In deviations of the target across the whole box. A proof needs a partial that keeps clear of zero.
_SIGN_STRENGTH, _SIGN_MARGIN = 8.0, 0.15
_THINNING = Law(2, 0.7)


@stored
class PenaltyParts(NamedTuple):
    """What `data_penalty` adds up, for logging. Each is a scalar with its gradient.

    Attributes:
        variation: the sampled, saturated terms of orders 1 and 2.
        decay: the squares of the matrices.
        signs: how far the partials fall short of their signs; 0 if none were given.

    Examples:
        >>> import hkjax, jax
        >>> parts = hkjax.data_penalty(lambda x: x[0], [[-1.0], [1.0]], jax.random.key(0), 0.5, parts=True)
        >>> bool(parts.total == parts.variation), float(parts.decay)
        (True, 0.0)
    """

    variation: jax.Array
    decay: jax.Array
    signs: jax.Array

    @property
    def total(self) -> jax.Array:
        """The term to add to the loss."""
        return self.variation + self.decay + self.signs


@overload
def data_penalty(
    f: Model,
    x: PyTree,
    key: KeyLike,
    loss: ArrayLike,
    *,
    n: ArrayLike | None = None,
    signs: SignsLike | None = None,
    domain: Domain | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
    parts: Literal[False] = False,
) -> jax.Array: ...


@overload
def data_penalty(
    f: Model,
    x: PyTree,
    key: KeyLike,
    loss: ArrayLike,
    *,
    n: ArrayLike | None = None,
    signs: SignsLike | None = None,
    domain: Domain | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
    parts: Literal[True],
) -> PenaltyParts: ...


@standard_promotion()
def data_penalty(
    f: Model,
    x: PyTree,
    key: KeyLike,
    loss: ArrayLike,
    *,
    n: ArrayLike | None = None,
    signs: SignsLike | None = None,
    domain: Domain | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
    parts: bool = False,
) -> jax.Array | PenaltyParts:
    """A regulariser to add to a loss as it is: the variation of f at the rows, and a weight decay.

    It is `variation_penalty` of orders 1 and 2, saturated so that real interactions are spared, plus the
    squares of what f uses as matrices. Both grow with the loss, shrink with the number of rows, and follow
    the data's units. Use it in place of weight decay, and keep the best checkpoint on validation.

    Args:
        f: an NNX or Equinox module, `from_flax(module, variables)`, or any function of one example. It has
            to hold the weights that are being differentiated. BatchNorm takes its statistics from x.
        x: all the training rows, as `interactions` takes them; or a batch of them, together with `n`.
        key: a JAX random key. Use a new one at each step.
        loss: this step's mean squared error or mean cross-entropy. No gradient flows into it.
        n: the number of training rows. Traced rows may be a batch, so they need it.
        signs: maps an input, or a tuple of inputs, to +1, -1 or 0, as in `certify.signs`. A further term
            pushes f to have them, with a margin, over the whole box of the rows.
        domain: that box, if x is only a batch: `Box.from_data(x_train)`. It names an array's columns.
        categorical, groups: as in `interactions`.
        parts: return the terms apart, as `PenaltyParts`.

    Examples:
        >>> import hkjax, jax
        >>> x, key = jax.random.normal(jax.random.key(0), (200, 2)), jax.random.key(1)
        >>> product, total = (hkjax.data_penalty(f, x, key, 0.5) for f in (jax.numpy.prod, lambda x: x[0]))
        >>> bool(product > total > 0)
        True
    """
    level = _as_scalar("loss", loss, "the batch's mean squared error or cross-entropy")
    if domain is not None and signs is None:
        raise ValueError("domain is where signs hold, and has no effect without them. Leave it out.")
    problem, numeric_part, schema = pose_on_rows(f, x, key, categorical, groups, name="x", is_batch=True)
    program, rows = problem.program, cast(DrawnRows, problem.source).rows
    # The loss is a mean over the outputs too, while their penalties are added.
    share = 1 / (_num_rows(n, len(rows), is_concrete(x)) * program.graph.output.size)
    if batch_norm.has_statistics(program):
        program = batch_norm.with_statistics_of(_some(rows, _ROWS_FOR_STATISTICS), program)
    matrices = find_matrices(program, lax.stop_gradient(_some(rows, _ROWS_FOR_STATISTICS)))
    level = _held_fixed(level, program.weights) if matrices else lax.stop_gradient(level)
    source = cast(DrawnRows, problem.source)
    problem = dataclasses.replace(problem, function=program)

    level = jnp.maximum(level, 0)  # a likelihood below zero is a close fit
    outputs = values_at(lax.stop_gradient(program), lax.stop_gradient(_some(rows, _ROWS_FOR_OUTPUTS)))
    explained = jnp.maximum(outputs.var(axis=0).mean(), _least_variance(outputs))
    # The laws hold for a target in units of its own spread.
    variance = _unit_variance(explained + level)
    spread_out = dataclasses.replace(problem, source=_spread_out(source))
    variation = _variation(spread_out, numeric_part, level / variance, jnp.sqrt(variance))
    decay = variance * _DECAY.at(level / variance) * _squares(matrices)
    found = PenaltyParts(share * variation, share * decay.astype(variation.dtype), jnp.zeros_like(variation))
    if signs is not None:
        box = None if domain is None else as_box_of_rows(domain, rows, schema.names)
        asked = read_signs_of_rows(signs, schema, problem.variables, categorical, box)
        margin = _SIGN_MARGIN * jnp.sqrt(explained + jnp.minimum(level, 1))
        shortfall = sign_term(problem, numeric_part, asked, box, margin)
        # Paths that cancel are what makes a proof long, and an L1 norm of the later layers thins them out.
        later = sum(jnp.abs(matrix.array).sum() for matrix in matrices if matrix.inputs is None)
        thinning = share * variance * _THINNING.at(level / variance) * later
        found = found._replace(signs=_SIGN_STRENGTH * jnp.sqrt(explained + level) * shortfall + thinning)
    return found if parts else found.total


def _variation(problem: Problem, numeric_part: Graph, level: Array, unit: Array) -> jax.Array:
    """That of f / unit at this loss, times the square of the unit."""

    def by_order(laws: tuple[Law, Law]) -> jax.Array:
        return jnp.array([1, *(law.at(level) for law in laws)], problem.program.graph.output.dtype) * unit

    reduction = Saturated(by_order(_STRENGTHS), saturations=by_order(_SATURATIONS))
    subsets = all_of(as_orders((1, 2), problem.dim), problem.dim)
    smoothness = None if find_kinks(numeric_part, subsets.top) else autodiff_order(numeric_part)
    problem = dataclasses.replace(problem, reduction=reduction)
    return sum_of_terms(problem, subsets, smoothness, Options(_NUM_SAMPLES, math.inf), is_rough=True)


def _as_scalar(name: str, value: ArrayLike, meaning: str) -> jax.Array:
    number = as_real_array(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}. Pass one number: {meaning}.")
    # In half precision the floor and the powers would be coarse.
    return jnp.asarray(number, np.float32)


def _num_rows(n: ArrayLike | None, given: int, is_whole: bool) -> Array | int:
    fix = "Pass the number of all the training rows, as in n=len(x_train)."
    if n is None and not is_whole:
        raise ValueError(
            f"n is missing. x is traced, so it may be a batch, which needs a weaker penalty. {fix}"
        )
    if n is None:
        return given
    count = as_real_array("n", n)
    if count.ndim:
        raise ValueError(f"n has shape {count.shape}. {fix}")
    count = stop_gradient(count.astype(np.float32))
    return require(count, count >= given, lambda: f"n is {count:g}, below the {given:,} rows of x. {fix}")


def _some(rows: Array, most: int) -> Array:
    """Rows from throughout the table, which may be sorted."""
    return rows[:: math.ceil(len(rows) / most)]


def _least_variance(values: Array) -> Array | float:
    """A few rows show no spread, so their size stands in for it, up to that of standardised data."""
    return 0.0 if len(values) >= _FEWEST_FOR_SPREAD else jnp.minimum(2 * jnp.square(values).mean(), 1)


def _spread_out(source: DrawnRows) -> DrawnRows:
    if len(source.rows) >= _FEWEST_FOR_SPREAD:
        return source
    least = jnp.sqrt(_least_variance(lax.stop_gradient(source.rows)))
    lower, upper, deviations = (
        source.lower - least,
        source.upper + least,
        jnp.maximum(source.deviations, least),
    )
    return dataclasses.replace(source, lower=lower, upper=upper, deviations=deviations)


def _unit_variance(variance: Array) -> jax.Array:
    """A small variance as it is, and 1 from about 0.4 on, where the data count as standardised.

    A target in large units is left alone: it needs large weights, which a growing decay would prevent.
    """
    return jnp.clip(variance * (1 + 4 * variance), _LEAST_VARIANCE, 1)


def _squares(matrices: list[Matrix]) -> jax.Array:
    """A first layer's weights count as they would for standardised inputs, if an activation feels the units.

    Small inputs need large weights in the later layers too, so those count less.
    """
    by_entry = [_input_variances(matrix) for matrix in matrices]
    means = [jnp.minimum(variances, 1).mean() for variances in by_entry if variances is not None]
    overall = jnp.stack(means).mean() if means else 1
    sizes = [
        (jnp.square(jnp.abs(matrix.array)) * (overall if variances is None else variances)).sum()
        for matrix, variances in zip(matrices, by_entry, strict=True)
    ]
    return sum(sizes, jnp.zeros(()))


def _input_variances(matrix: Matrix) -> Array | None:
    """For each entry of a first layer's matrix, what its square counts for in the units of its input."""
    if matrix.inputs is None or matrix.spread is None:
        return None
    inputs = lax.stop_gradient(matrix.inputs)
    # An indicator, centred or not, varies little because its level is rare, and not because of its units.
    steps = inputs - inputs.min(axis=0, keepdims=True) if len(inputs) >= _FEWEST_FOR_SPREAD else inputs
    is_indicator = ((steps == 0) | jnp.isclose(steps, 1)).all(axis=0)
    variances = jnp.where(
        is_indicator, 1, jnp.nan_to_num(jnp.maximum(inputs.var(axis=0), _least_variance(inputs)), nan=1)
    )
    return matrix.spread(_unit_variance(variances) * (_excess_variance(inputs) if matrix.is_activated else 1))


def _excess_variance(inputs: Array) -> Array | int:
    """A large variance nearly as it is, and 1 up to 2, which a batch of standardised rows seldom passes."""
    if len(inputs) < _FEWEST_FOR_SPREAD:
        return 1
    # One wild row lies in only one half.
    halves = inputs[: len(inputs) // 2 * 2].reshape(-1, 2, *inputs.shape[1:])
    return jnp.clip(jnp.nan_to_num(halves.var(axis=0).min(axis=0)) - 1, 1, _MOST_VARIANCE)


@jax.custom_jvp
def _held_fixed(loss: jax.Array, weights: PyTree) -> jax.Array:
    """The loss without its gradient, unless it has one and the weights have none."""
    return loss


@functools.partial(_held_fixed.defjvp, symbolic_zeros=True)
def _check_gradient(primals: tuple[jax.Array, PyTree], tangents: PyTree) -> tuple[jax.Array, PyTree]:
    is_loss_fixed, *are_fixed = (isinstance(each, SymbolicZero) for each in jax.tree.leaves(tangents))
    if all(are_fixed) and not is_loss_fixed:
        raise ValueError(
            "f does not hold the weights that the loss is being differentiated in, so the penalty would have "
            "no gradient. Build f from the loss function's own argument, as in state.replace(params=params)."
        )
    return lax.stop_gradient(primals[0]), SymbolicZero(jax.typeof(primals[0]).to_tangent_aval())
