"""Bounds by Rademacher complexity, and estimates of that complexity."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_count, as_key, as_real_array
from hkjax._claims import Kind, upper_kind
from hkjax._networks.parameters import split_parameters
from hkjax._promotion import standard_promotion
from hkjax._roots import safe_norm
from hkjax._types import Array, ArrayLike, KeyLike, Numeric, PyTree
from hkjax.bounds._arguments import (
    Losses,
    LossRange,
    Quantity,
    as_data,
    as_delta,
    at_least,
    bounded_loss,
    count_examples,
    deviation,
    is_exact,
    log,
    per_example,
    unless_refused,
)
from hkjax.bounds._result import Bound, Estimate, mean_estimate
from hkjax.bounds._uniform import FIXED_CLASS

_NAME = "Rademacher complexity"
# Sign vectors handled at once, which bounds the memory.
_FINITE_BATCH = 256
_FITTED_BATCH = 8


@standard_promotion()
def rademacher(
    n: ArrayLike,
    complexity: Quantity,
    delta: ArrayLike = 0.05,
    loss_range: LossRange = None,
    *,
    lipschitz: ArrayLike = 1.0,
    two_sided: bool = False,
) -> Bound:
    """sup gap ≤ 2ρR + 3B sqrt(ln(2/δ) / (2n)); with `two_sided`, sup |gap| and 4/δ.

    R = `complexity` is the empirical Rademacher complexity, E_σ sup_h mean_i σ_i h(z_i), of the class
    of losses. It may instead be that of a class of scalar predictions, for a loss that is
    ρ = `lipschitz`-Lipschitz in the prediction.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.rademacher(10_000, 0.02, loss_range=1.0)), 4)
        0.0807
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    if isinstance(complexity, Estimate):
        # Sampling noise can take the estimate of a small complexity below zero.
        xp = array_library(complexity.value)
        positive_part = xp.abs(complexity.value) / 2 + complexity.value / 2
        complexity = dataclasses.replace(complexity, value=positive_part)
    size = at_least("complexity", complexity)
    num_sides = 2 if two_sided else 1
    sampling = 3 * width * deviation(n, log(2 * num_sides / delta))
    value = 2 * at_least("lipschitz", lipschitz) * size + sampling
    quantity = "sup |gap|" if two_sided else "sup gap"
    assumptions += (FIXED_CLASS,)
    terms: dict[str, Numeric] = {"rademacher_complexity": size}
    return Bound(
        value, 1 - delta, width, "Rademacher", quantity, assumptions, upper_kind(is_exact(complexity)), terms
    )


@standard_promotion()
def linear_class(
    x: ArrayLike,
    weight_norm: ArrayLike,
    delta: ArrayLike = 0.05,
    loss_range: LossRange = None,
    *,
    lipschitz: ArrayLike,
    two_sided: bool = False,
) -> Bound:
    """The `rademacher` bound for the predictions w·x with ‖w‖ ≤ λ, whose complexity is R ≤ λ ‖X‖_F / n.

    Args:
        x: the n training inputs, along the first axis.
        weight_norm: λ, fixed before the sample.
        delta: the probability of failure.
        loss_range: the range of the loss over the whole class and all possible examples.
        lipschitz: the loss's Lipschitz constant in the prediction: 1/γ for the ramp loss at margin γ.
        two_sided: whether to bound sup |gap|.

    Examples:
        >>> import numpy as np
        >>> from hkjax import bounds
        >>> bound = bounds.linear_class(np.ones((2500, 4)), 1.0, loss_range=1.0, lipschitz=1.0)
        >>> round(float(bound.terms["rademacher_complexity"]), 4)
        0.04
    """
    x = as_real_array("x", x)
    n = count_examples("x", x)
    data_norm = (x**2).sum(dtype=float) ** 0.5 if is_concrete(x) else safe_norm(x)
    size = at_least("weight_norm", weight_norm) * data_norm / n
    bound = rademacher(n, size, delta, loss_range, lipschitz=lipschitz, two_sided=two_sided)
    assumptions = (
        *bound.assumptions[:-1],  # all but FIXED_CLASS, which the next one spells out
        "weight_norm and the scaling of x fixed before the sample",
        "a loss that is that Lipschitz",
    )
    return dataclasses.replace(bound, name="linear class", assumptions=assumptions)


@standard_promotion()
def empirical_rademacher(values: ArrayLike, key: KeyLike = None, *, num_samples: int = 1024) -> Estimate:
    """An unbiased estimate of E_σ max_h mean_i σ_i values[h, i], for a finite class.

    Args:
        values: each model's loss (or prediction) on each example, shaped (models, examples).
        key: draws the signs σ.
        num_samples: the number of sign vectors.

    Examples:
        >>> from hkjax import bounds
        >>> float(bounds.empirical_rademacher([[1, 1], [1, -1], [-1, 1], [-1, -1]]))
        1.0
    """
    values = as_real_array("values", values)
    if values.ndim != 2:
        raise ValueError(f"values has shape {values.shape}. Pass a (models, examples) table.")
    keys = jax.random.split(as_key(key), as_count("num_samples", num_samples, 2))
    # A shift shared by all models leaves the expectation as it is, and only adds noise.
    centred = values - values.mean(axis=0, keepdims=True)
    return mean_estimate(_NAME, _best_correlations(centred, keys))


@standard_promotion()
def fitted_rademacher(
    losses: Losses,
    model: PyTree,
    data: PyTree,
    key: KeyLike = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 200,
    num_samples: int = 16,
    project: Callable[[PyTree], PyTree] | None = None,
) -> Estimate:
    """A lower estimate of E_σ sup_θ mean_i σ_i losses(θ, data)_i, by training θ to fit random signs.

    Training may miss the supremum, so a bound built on the result is not rigorous.

    Args:
        losses: `losses(model, data)` gives one loss (or prediction) for each example.
        model: where training starts: an NNX module or a pytree of parameters. It is not changed.
        data: an array or a pytree of arrays, with the examples along the first axis.
        key: draws the signs σ.
        optimizer: an Optax optimiser; Adam with step size 0.01 by default.
        num_steps: the full-batch steps for each sign vector. The best one counts.
        num_samples: the number of sign vectors.
        project: maps parameters into the class, before the first step and after each. Without it,
            `losses` should be bounded, or the estimate grows with `num_steps`.

    Examples:
        >>> import jax.numpy as jnp, optax
        >>> from hkjax import bounds
        >>> ball = optax.projections.projection_l2_ball
        >>> estimate = bounds.fitted_rademacher(lambda w, x: x @ w, jnp.zeros(4), jnp.eye(4), project=ball)
        >>> round(float(estimate), 3), estimate.kind
        (0.5, 'lower_estimate')
    """
    data = jax.tree.map(jnp.asarray, as_data("data", data))
    num_steps = as_count("num_steps", num_steps)
    n = count_examples("data", data)
    keys = jax.random.split(as_key(key), as_count("num_samples", num_samples, 2))
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be an Optax optimiser such as optax.adam(0.01), got {optimizer!r}.")
    parameters, rebuild = split_parameters(model)
    inside = project or (lambda parameters: parameters)
    start = inside(jax.tree.map(lambda p: jnp.asarray(as_real_array("model", p)), parameters))

    def evaluate(parameters: PyTree) -> Array:
        return per_example("losses", losses(rebuild(parameters), data), n)

    # The starting values are subtracted for the same reason as in `empirical_rademacher`.
    baseline = evaluate(start)

    def fit(key: jax.Array) -> jax.Array:
        signs = jax.random.rademacher(key, (n,), float)

        def misfit(parameters: PyTree) -> jax.Array:
            return -jnp.mean(signs * (evaluate(parameters) - baseline))

        return -_lowest_value(misfit, start, optimizer or optax.adam(0.01), inside, num_steps)

    fits = unless_refused(jax.lax.map(fit, keys, batch_size=_FITTED_BATCH), data, parameters)
    return mean_estimate(_NAME, fits, Kind.LOWER_ESTIMATE)


@jax.jit
def _best_correlations(values: jax.Array, keys: jax.Array) -> jax.Array:
    def best(key: jax.Array) -> jax.Array:
        signs = jax.random.rademacher(key, values.shape[1:], values.dtype)
        return jnp.matmul(values, signs, precision="highest").max() / len(signs)

    return jax.lax.map(best, keys, batch_size=_FINITE_BATCH)


def _lowest_value(
    objective: Callable[[PyTree], jax.Array],
    start: PyTree,
    optimizer: optax.GradientTransformation,
    project: Callable[[PyTree], PyTree],
    num_steps: int,
) -> jax.Array:
    """The least value of the objective at the start and after each of the steps."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(
        carry: tuple[PyTree, optax.OptState], _: None
    ) -> tuple[tuple[PyTree, optax.OptState], jax.Array]:
        parameters, state = carry
        value, gradient = jax.value_and_grad(objective)(parameters)
        # A line search, as in L-BFGS, needs the objective too.
        updates, state = optimizer.update(
            gradient, state, parameters, value=value, grad=gradient, value_fn=objective
        )
        parameters = project(optax.apply_updates(parameters, updates))
        return (parameters, state), value

    # A step reports the value before its update, so one more is needed to see the last.
    _, values = jax.lax.scan(step, (start, optimizer.init(start)), length=num_steps + 1)
    # An optimiser that runs off to NaN leaves the values before it valid.
    return jnp.nanmin(values)
