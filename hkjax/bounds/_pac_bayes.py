"""PAC-Bayes bounds, for a model drawn at random from a posterior."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_count, as_key, as_real_array, require
from hkjax._claims import upper_kind
from hkjax._networks.adapters import is_nnx_module
from hkjax._networks.evaluation import nnx_copy
from hkjax._networks.parameters import other_state, split_parameters
from hkjax._promotion import standard_promotion
from hkjax._types import Array, ArrayLike, KeyLike, Numeric, PyTree
from hkjax.bounds._arguments import (
    Checked,
    Losses,
    LossRange,
    Quantity,
    as_data,
    as_delta,
    as_loss_range,
    at_least,
    bounded_loss,
    checked,
    count_examples,
    is_exact,
    log,
    per_example,
    positive,
    unless_refused,
)
from hkjax.bounds._binary_kl import kl_inverse_gap
from hkjax.bounds._result import Bound, Estimate, mean_estimate

_ASSUMPTIONS = (
    "a prior chosen without the sample",
    "a KL that covers all that was fitted to it",
    "risks averaged over the posterior",
)
_GIBBS = "Gibbs risk"
# Posterior draws evaluated at once, which bounds the memory.
_BATCH = 16
# Rounding that moves the data by more than the first may move the risk by this share of it.
_HARMLESS, _MOST_ROUNDING = 1e-5, 1e-3
_TOO_LARGE = (
    "data has values so large that JAX's 32 bits would change their loss. Subtract a typical value from "
    "them, or use x64 mode."
)


@standard_promotion()
def mcallester(n: ArrayLike, kl: Quantity, delta: ArrayLike = 0.05, loss_range: LossRange = None) -> Bound:
    """gap ≤ B sqrt((KL + ln(n/δ)) / (2(n − 1))), for the Gibbs risk of every posterior at once.

    `kl` is KL(posterior ‖ prior) in nats; see `gaussian_kl`.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.mcallester(10_000, kl=100.0, loss_range=1.0)), 4)
        0.0749
    """
    n = at_least("n", n, 2)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    divergence = at_least("kl", kl)
    value = width * ((divergence + log(n / delta)) / (2 * (n - 1))) ** 0.5
    return Bound(
        value, 1 - delta, width, "McAllester", "gap", assumptions + _ASSUMPTIONS, upper_kind(is_exact(kl))
    )


@standard_promotion()
def pac_bayes_kl(
    n: ArrayLike, kl: Quantity, train_risk: Quantity, delta: ArrayLike = 0.05, loss_range: LossRange = None
) -> Bound:
    """The largest gap with kl(train risk, true risk) ≤ (KL + ln(2√n / δ)) / n, the risks scaled to [0, 1].

    It is much tighter than `mcallester` when the training risk is small. `terms["risk_bound"]` is the
    bound on the true Gibbs risk.

    Args:
        n: the number of training examples.
        kl: KL(posterior ‖ prior), in nats.
        train_risk: the Gibbs risk on them. Given the result of `gibbs_risk`, half of δ pays for its
            sampling error, so the bound stays rigorous, and the gap is from the sampled value.
        delta: the probability of failure.
        loss_range: B for a loss in [0, B], or (low, high).

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.pac_bayes_kl(10_000, kl=100.0, train_risk=0.02, loss_range=1.0)), 4)
        0.0279
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    low, width = as_loss_range(loss_range)

    def is_in_range(risk: Array) -> Array:
        from_middle = (risk - low) / width - 0.5
        # Rounding may leave a mean of losses just past an end of their range.
        return array_library(from_middle).abs(from_middle) <= 0.500001

    risk = checked("train_risk", train_risk, is_in_range, "in loss_range")
    scaled = ((risk - low) / width).clip(0, 1)

    sampling: Numeric
    if is_sampled := isinstance(train_risk, Estimate) and train_risk.name == _GIBBS:
        # The draws are independent and in [0, 1], so Chernoff's bound in kl form covers their mean.
        share = delta / 2
        sampling = kl_inverse_gap(scaled, log(1 / share) / train_risk.num_samples)
        kind = upper_kind(is_exact(kl))
    else:
        share = delta
        sampling = 0.0
        kind = upper_kind(is_exact(kl, train_risk))
    budget = (at_least("kl", kl) + log(2 * n**0.5 / share)) / n
    scaled_gap = sampling + kl_inverse_gap(scaled + sampling, budget)

    value = width * scaled_gap
    trivial = width * (1 - scaled)
    _, assumptions = bounded_loss(loss_range)
    assumptions += _ASSUMPTIONS
    if is_sampled:
        assumptions += ("draws whose key played no part in choosing the posterior",)
    terms: dict[str, Numeric] = {"risk_bound": risk + value}
    return Bound(value, 1 - delta, trivial, "PAC-Bayes kl", "gap", assumptions, kind, terms)


@standard_promotion()
def gaussian_kl(
    posterior_mean: PyTree, prior_mean: PyTree, posterior_std: PyTree, prior_std: PyTree
) -> jax.Array:
    """KL(N(μ, σ²) ‖ N(μ₀, σ₀²)) = Σ ((μ − μ₀)²/σ₀² + σ²/σ₀² − 1 − ln(σ²/σ₀²)) / 2, in nats. Exact.

    The means are modules or pytrees of one structure. Each standard deviation is one number, or has
    that structure too. Only trained parameters get noise. So other state, such as BatchNorm's statistics,
    must be the prior's: any change to it has an infinite divergence, and is refused (NaN if it is traced).
    So must the code, with its Python numbers and closures, which is not checked.

    Examples:
        >>> from hkjax import bounds
        >>> float(bounds.gaussian_kl({"w": [3.0, 4.0]}, {"w": [0.0, 0.0]}, 1.0, 1.0))
        12.5
    """
    parameters, _ = split_parameters(posterior_mean)
    columns = (
        _leaves("posterior_mean", posterior_mean, parameters, as_real_array),
        _leaves("prior_mean", prior_mean, parameters, as_real_array),
        _leaves("posterior_std", posterior_std, parameters, positive),
        _leaves("prior_std", prior_std, parameters, positive),
    )
    total = _state_divergence(posterior_mean, prior_mean)
    for mean, prior, std, prior_scale in zip(*columns, strict=True):
        log_ratio = 2 * log(std / prior_scale)
        # σ²/σ₀² − 1 − ln(σ²/σ₀²), which only rounding could take below zero.
        spread = jnp.maximum(jnp.expm1(log_ratio) - log_ratio, 0)
        total += jnp.sum(((mean - prior) / prior_scale) ** 2 + spread) / 2
    return unless_refused(total, columns)


def _state_divergence(posterior: PyTree, prior: PyTree) -> jax.Array:
    """Zero if the state that gets no noise is the prior's."""
    total = jnp.zeros(())
    prior_state = other_state(prior)
    for path, own in other_state(posterior).items():
        if path in prior_state:
            is_same = own.shape == prior_state[path].shape and (own == prior_state[path]).all()
        else:  # A prior of parameters alone stands for the state that layers start with.
            is_same = (own == 0).all() | (own == 1).all()
        if is_concrete(is_same) and not is_same:
            raise ValueError(
                f"posterior_mean's state {path}, such as BatchNorm's statistics, differs from prior_mean's. "
                "It gets no noise, so the divergence is infinite. Fit it on other rows and give both models "
                "the same, or use LayerNorm."
            )
        total += jnp.where(is_same, 0.0, jnp.nan)
    return total


@standard_promotion()
def gibbs_risk(
    losses: Losses,
    model: PyTree,
    data: PyTree,
    std: PyTree,
    key: KeyLike = None,
    *,
    num_samples: int = 256,
    batch_size: int | None = None,
) -> Estimate:
    """An unbiased estimate of the mean loss when Gaussian noise is added to the model's parameters.

    It is differentiable in the model and in `std`. For a certificate, use a key that training did not.

    Args:
        losses: `losses(model, data)` gives one loss for each example.
        model: the posterior's mean: an NNX module, which runs in evaluation mode, a TrainState or a pytree
            of parameters. It is not changed. Give `gaussian_kl` the same, so that it checks its state.
        data: an array or a pytree of arrays, with the examples along the first axis.
        std: the posterior's standard deviation: one number, or shaped like the model.
        key: draws the noise.
        num_samples: the number of models drawn.
        batch_size: score each on this many rows, drawn afresh, instead of on all. A certificate's sampling
            term depends only on `num_samples`, so many draws with small batches serve it best.

    Examples:
        >>> import jax.numpy as jnp
        >>> from hkjax import bounds
        >>> risk = bounds.gibbs_risk(lambda w, x: x @ w < 0, jnp.zeros(2), jnp.ones((5, 2)), std=1.0)
        >>> bool(abs(risk.value - 0.5) < 4 * risk.stderr)
        True
    """
    given = as_data("data", data)
    data = jax.tree.map(jnp.asarray, given)
    parameters, rebuild = split_parameters(model)
    n = count_examples("data", data)
    keys = jax.random.split(as_key(key), as_count("num_samples", num_samples, 2))
    means = _leaves("model", model, parameters, as_real_array)
    stds = _leaves("std", std, parameters, positive)

    size = n if batch_size is None else as_count("batch_size", batch_size)

    def rows_for(key: jax.Array) -> PyTree:
        if batch_size is None:
            return data
        rows = jax.random.randint(key, (size,), 0, n)
        return jax.tree.map(lambda leaf: leaf[rows], data)

    def losses_at(leaves: Sequence[Array], rows: PyTree, count: int) -> Array:
        rebuilt = rebuild(jax.tree.unflatten(jax.tree.structure(parameters), leaves))
        # In training mode BatchNorm would make each example's loss depend on the others.
        evaluated = nnx_copy(rebuilt) if is_nnx_module(rebuilt) else rebuilt
        return per_example("losses", losses(evaluated, rows), count)

    def risk(key: jax.Array) -> jax.Array:
        parts = jax.random.split(key, len(means) + (batch_size is not None))
        leaves = zip(means, stds, parts[: len(means)], strict=True)
        drawn = [mean + scale * jax.random.normal(k, mean.shape) for mean, scale, k in leaves]
        return losses_at(drawn, rows_for(parts[-1]), size).mean()

    # A loss that compares its arguments would lose their NaN.
    risks: Array = unless_refused(jax.lax.map(risk, keys, batch_size=_BATCH), data, means, stds)
    if any(map(_is_coarsened, jax.tree.leaves(given))):
        at_mean = list(map(jnp.asarray, means))
        near, far = (losses_at(at_mean, each, n) for each in (data, jax.tree.map(_rounded_away, given)))
        is_kept = jnp.abs(far - near).mean() <= _MOST_ROUNDING * jnp.abs(near).mean()
        risks = require(risks, is_kept, lambda: _TOO_LARGE)
    return mean_estimate(_GIBBS, risks)


def _is_coarsened(leaf: Array) -> bool:
    """Whether JAX's precision moves the values by enough for a loss to notice."""
    if not is_concrete(leaf):
        return False
    held = np.asarray(leaf).astype(jax.dtypes.canonicalize_dtype(leaf.dtype))
    if leaf.dtype.kind in "iu" and (held != leaf).any():
        raise ValueError(_TOO_LARGE)
    return leaf.dtype == np.float64 and bool(np.abs(held - leaf).max() > _HARMLESS)


def _rounded_away(leaf: Array) -> jax.Array:
    """The values rounded to their other neighbours, so that the true ones lie between the two."""
    if not _is_coarsened(leaf):
        return jnp.asarray(leaf)
    held = np.asarray(leaf, np.float32)
    towards = np.where(leaf > held, np.inf, np.where(leaf < held, -np.inf, held))
    return jnp.asarray(np.nextafter(held, towards.astype(np.float32)))


def _leaves(
    name: str, tree: PyTree, parameters: PyTree, check: Callable[[str, ArrayLike], Checked]
) -> list[Checked]:
    """One checked value for each array of `parameters`, from a single number or a tree like it."""
    targets, structure = jax.tree.flatten(parameters)
    if not targets:
        raise ValueError(f"{name} has no parameters. Pass a module or a pytree of arrays.")
    leaves, own_structure = jax.tree.flatten(split_parameters(tree)[0])
    is_one_leaf = jax.tree_util.treedef_is_leaf(own_structure) and len(leaves) == 1
    if is_one_leaf and jnp.ndim(leaves[0]) == 0:
        leaves = leaves * len(targets)
        own_structure = structure
    fits = (jnp.shape(leaf) in ((), jnp.shape(target)) for leaf, target in zip(leaves, targets, strict=True))
    if own_structure != structure or not all(fits):  # type: ignore[operator]
        raise ValueError(
            f"{name} is not shaped like the model's parameters. Pass one number, or a tree like them."
        )
    return [check(name, leaf) for leaf in leaves]
