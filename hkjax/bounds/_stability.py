"""Bounds by the stability of a training algorithm when one example is left out."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from hkjax._checks import as_count, as_key
from hkjax._claims import Kind, Result, upper_kind
from hkjax._progress import with_progress
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import ArrayLike, KeyLike, Numeric, PyTree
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
)
from hkjax.bounds._result import Bound, Estimate, mean_estimate

_ALGORITHM = "a deterministic algorithm that ignores the examples' order and is that stable"


@standard_promotion()
def hypothesis_stability(
    n: ArrayLike, stability: Quantity, delta: ArrayLike = 0.05, loss_range: LossRange = None
) -> Bound:
    """true risk − leave-one-out risk ≤ sqrt((B² + 6Bnβ₁) / (2nδ)). It says nothing of the training risk.

    β₁ = `stability` bounds the mean change of the loss on a fresh example when one example is left out.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.hypothesis_stability(10_000, 1e-4, loss_range=1.0)), 4)
        0.0837
    """
    beta = at_least("stability", stability)
    bound = _by_chebyshev(n, beta, delta, loss_range, "hypothesis stability", is_exact(stability))
    return dataclasses.replace(bound, quantity="leave-one-out gap")


@standard_promotion()
def pointwise_stability(
    n: ArrayLike,
    hypothesis: Quantity,
    pointwise: Quantity,
    delta: ArrayLike = 0.05,
    loss_range: LossRange = None,
) -> Bound:
    """gap ≤ sqrt((B² + 6Bn(β₁ + β₂)) / (2nδ)). Neither stability alone bounds the gap.

    When one example is left out, β₁ = `hypothesis` bounds the mean change of the loss on a fresh
    example, and β₂ = `pointwise` that on the example itself.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.pointwise_stability(10_000, 1e-4, 1e-4, loss_range=1.0)), 4)
        0.114
    """
    beta = at_least("hypothesis", hypothesis) + at_least("pointwise", pointwise)
    return _by_chebyshev(n, beta, delta, loss_range, "pointwise stability", is_exact(hypothesis, pointwise))


@standard_promotion()
def uniform_stability(
    n: ArrayLike, stability: Quantity, delta: ArrayLike = 0.05, loss_range: LossRange = None
) -> Bound:
    """gap ≤ 2β + (4nβ + B) sqrt(ln(1/δ) / (2n)).

    β = `stability` bounds the change of the loss, on any example and for any sample, when one example
    is left out.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.uniform_stability(10_000, 1e-4, loss_range=1.0)), 4)
        0.0614
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    assumptions += (_ALGORITHM,)
    beta = at_least("stability", stability)
    value = 2 * beta + (4 * n * beta + width) * deviation(n, log(1 / delta))
    return Bound(
        value, 1 - delta, width, "uniform stability", "gap", assumptions, upper_kind(is_exact(stability))
    )


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability(Result):
    """What `leave_one_out_stability` measures, all on one sample; a pytree.

    Attributes:
        hypothesis: β₁, the mean change of the loss on the test examples.
        pointwise: β₂, the mean change of the loss on the example left out.
        uniform: the largest change seen: a lower estimate of β.
        leave_one_out_risk: the mean loss on the example left out.

    Examples:
        >>> from hkjax import bounds
        >>> stability = bounds.leave_one_out_stability(max, lambda m, z: z > m, [1, 2, 3, 4], [5])
        >>> stability.uniform
        Estimate(uniform stability: 1 ± unknown, estimate of a lower bound from 4 draws)
    """

    hypothesis: Estimate
    pointwise: Estimate
    uniform: Estimate
    leave_one_out_risk: Estimate

    kind = Kind.ESTIMATE

    def _headline(self) -> str:
        return "estimates from one sample"

    def _details(self) -> list[str]:
        return [f"{name}: {estimate._statement()}" for name, estimate in vars(self).items()]


@standard_promotion()
def leave_one_out_stability(
    train: Callable[[PyTree], PyTree],
    losses: Losses,
    data: PyTree,
    test_data: PyTree,
    key: KeyLike = None,
    *,
    num_samples: int | None = None,
    progress: bool = True,
) -> Stability:
    """Estimates of a training function's stabilities, by training again without each example.

    The theorems need means or suprema over all samples, so a bound built on these is not rigorous.
    This is a Python loop, and neither function has to be written in JAX.

    Args:
        train: `train(data)` gives a new model. Fix its seed, or its noise counts as instability.
        losses: `losses(model, data)` gives one loss for each example.
        data: an array or a pytree of arrays, with the training examples along the first axis.
        test_data: fresh examples, held like `data`.
        key: picks the examples to leave out.
        num_samples: how many to leave out, one at a time. All by default.
        progress: whether to show a bar once the loop has run for two seconds.

    Examples:
        >>> import numpy as np
        >>> from hkjax import bounds
        >>> stability = bounds.leave_one_out_stability(np.mean, lambda m, z: abs(z - m), [0, 0, 1, 1], [2])
        >>> round(float(stability.hypothesis), 4)
        0.1667
    """
    data = as_data("data", data)
    test_data = as_data("test_data", test_data)
    n = count_examples("data", data)
    num_tests = count_examples("test_data", test_data)
    if n < 2:
        raise ValueError("data has one example, so none is left to train on. Pass at least two.")
    count = n if num_samples is None else min(n, as_count("num_samples", num_samples, 2))

    def evaluate(sample: PyTree) -> np.ndarray:
        """After training on `sample`, the losses on all n examples and then on the test examples."""
        model = train(sample)
        on_data = losses(model, data)
        on_tests = losses(model, test_data)
        return np.concatenate([per_example("losses", on_data, n), per_example("losses", on_tests, num_tests)])

    full = evaluate(data)
    rows = []
    left_out = np.asarray(jax.random.permutation(as_key(key), n))[:count]
    for index in with_progress("leave one out", left_out, progress):
        reduced = evaluate(_without(data, index))
        change = np.abs(reduced - full)
        on_tests = change[n:].mean()
        on_left_out = change[index]
        rows.append((on_tests, on_left_out, change.max(), reduced[index]))
    hypothesis, pointwise, largest, risk = np.array(rows).T
    return Stability(
        mean_estimate("hypothesis stability", hypothesis),
        mean_estimate("pointwise stability", pointwise),
        Estimate(largest.max(), np.nan, "uniform stability", Kind.LOWER_ESTIMATE, count),
        mean_estimate("leave-one-out risk", risk),
    )


def _without(data: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda leaf: np.delete(leaf, index, axis=0), data)


def _by_chebyshev(
    n: ArrayLike, beta: Numeric, delta: ArrayLike, loss_range: LossRange, name: str, is_rigorous: bool
) -> Bound:
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    value = ((width**2 + 6 * width * n * beta) / (2 * n * delta)) ** 0.5
    return Bound(value, 1 - delta, width, name, "gap", (*assumptions, _ALGORITHM), upper_kind(is_rigorous))
