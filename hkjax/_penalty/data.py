"""The penalty that scales itself. docs/studies/penalty.md says how its constants were chosen."""

import dataclasses
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import as_real_array
from hkjax._data.variables import Columns, Groups
from hkjax._derivatives.kinks import find_kinks
from hkjax._jaxpr.interpreter import Program
from hkjax._penalty.saturation import Saturated
from hkjax._penalty.variation import pose_on_rows, sum_of_terms
from hkjax._promotion import standard_promotion
from hkjax._terms.plan import Options
from hkjax._terms.rows import DrawnRows
from hkjax._terms.subsets import as_orders
from hkjax._types import Array, ArrayLike, KeyLike, Model, PyTree

_NUM_SAMPLES = 16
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


class Parts(NamedTuple):
    """What `data_penalty` adds up."""

    variation: jax.Array
    decay: Array


def data_penalty(
    f: Model,
    x: PyTree,
    key: KeyLike,
    loss: ArrayLike,
    *,
    n: ArrayLike | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
) -> jax.Array:
    """A regulariser to add to a loss as it is: the variation of f at the rows, and a weight decay.

    It is `variation_penalty` of orders 1 and 2, saturated so that real interactions are spared, plus the
    squares of f's weight matrices. Both grow with the loss and shrink with the number of rows. Use it in
    place of weight decay, on standardised inputs and targets, and keep the best checkpoint on validation.

    Args:
        f: an NNX or Equinox module, `from_flax(module, variables)`, or any function of one example.
        x: all the training rows, as `interactions` takes them; or a batch of them, together with `n`.
        key: a JAX random key. Use a new one at each step.
        loss: this step's mean squared error or mean cross-entropy. No gradient flows into it.
        n: the number of training rows, if x is only a batch.
        categorical, groups: as in `interactions`.

    Examples:
        >>> import hkjax, jax
        >>> x, key = jax.random.normal(jax.random.key(0), (200, 2)), jax.random.key(1)
        >>> product, total = (hkjax.data_penalty(f, x, key, 0.5) for f in (jax.numpy.prod, lambda x: x[0]))
        >>> bool(product > total > 0)
        True
    """
    variation, decay = parts(f, x, key, loss, n, categorical, groups)
    return variation + decay


@standard_promotion()
def parts(
    f: Model,
    x: PyTree,
    key: KeyLike,
    loss: ArrayLike,
    n: ArrayLike | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
) -> Parts:
    level = _as_scalar("loss", loss, 0, "the batch's mean squared error or cross-entropy")
    problem, numeric_part = pose_on_rows(f, x, key, categorical, groups, name="x")
    program, orders = problem.program, as_orders((1, 2), problem.dim)
    given = len(cast(DrawnRows, problem.source).rows)
    num_rows = given if n is None else _as_scalar("n", n, 1, "the number of training rows")
    # The loss is a mean over the outputs too, while their penalties are added.
    share = 1 / (num_rows * program.graph.output.size)

    strengths, saturations = (
        jnp.array([1, *(law.at(level) for law in laws)], program.graph.output.dtype)  # indexed by order
        for laws in (_STRENGTHS, _SATURATIONS)
    )
    problem = dataclasses.replace(problem, reduction=Saturated(strengths, saturations=saturations))
    is_kinked = bool(find_kinks(numeric_part, orders[-1]))
    variation = sum_of_terms(problem, orders, is_kinked, Options(_NUM_SAMPLES, math.inf))
    return Parts(share * variation, share * _DECAY.at(level) * _squared_matrices(program))


def _as_scalar(name: str, value: ArrayLike, minimum: float, meaning: str) -> Array:
    number = as_real_array(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}. Pass one number: {meaning}.")
    if is_concrete(number) and number < minimum:
        raise ValueError(f"{name} is {number:g}, below {minimum}. Pass {meaning}.")
    # In half precision the floor and the powers would be coarse.
    return jax.lax.stop_gradient(jnp.asarray(number, np.float32))


def _squared_matrices(program: Program) -> jax.Array:
    """Biases and the scales of norms, which have one axis, go free."""
    matrices = [each for each in program.weights if each is not None and each.ndim > 1]
    squares = [jnp.sum(each**2) for each in matrices if jnp.issubdtype(each.dtype, jnp.floating)]
    return sum(squares, jnp.zeros((), program.graph.output.dtype))
