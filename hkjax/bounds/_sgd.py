"""Bounds on the expected gap by the stability of stochastic gradient descent."""

import numpy as np

from hkjax._promotion import standard_promotion
from hkjax._types import ArrayLike
from hkjax.bounds._arguments import (
    IID,
    LossRange,
    as_loss_range,
    at_least,
    bounded_loss,
    checked,
    positive,
    unless_refused,
)
from hkjax.bounds._result import Bound

_PLAIN_SGD = "plain SGD on examples drawn uniformly, with no momentum or Adam"
_REGULAR = "that Lipschitz and smooth in the parameters"


@standard_promotion()
def sgd_stability(
    n: ArrayLike,
    step_sizes: ArrayLike,
    loss_range: LossRange = None,
    *,
    lipschitz: ArrayLike,
    smoothness: ArrayLike,
) -> Bound:
    """|E[gap]| ≤ (2C²/n) Σ α_t, for plain SGD on a convex loss. It is false for neural nets and for Adam.

    Args:
        n: the number of training examples.
        step_sizes: α_t, one for each step, each at most 2/β.
        loss_range: optional here; it only decides `vacuous`.
        lipschitz: C, a bound on the norm of each example's gradient in the parameters.
        smoothness: β, the Lipschitz constant of that gradient.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.sgd_stability(1000, [0.1] * 50, lipschitz=1.0, smoothness=0.25)), 4)
        0.01
    """
    n = at_least("n", n, 1)
    lipschitz = at_least("lipschitz", lipschitz)
    smoothness = at_least("smoothness", smoothness)
    steps = checked(
        "step_sizes", step_sizes, lambda a: (a >= 0) & (a * smoothness <= 2), "in [0, 2 / smoothness]"
    )
    if np.ndim(steps) != 1:
        raise ValueError(
            f"step_sizes has shape {np.shape(steps)}. Pass one for each step: [size] * num_steps."
        )
    width = np.inf if loss_range is None else as_loss_range(loss_range)[1]
    value = unless_refused(2 * lipschitz**2 * steps.sum() / n, width)
    assumptions = (IID, _PLAIN_SGD, f"a loss that is convex (so no neural net) and {_REGULAR}")
    return Bound(value, None, width, "convex SGD", "|E[gap]|", assumptions)


@standard_promotion()
def nonconvex_sgd_stability(
    n: ArrayLike,
    num_steps: ArrayLike,
    loss_range: LossRange = None,
    *,
    first_step_size: ArrayLike,
    lipschitz: ArrayLike,
    smoothness: ArrayLike,
) -> Bound:
    """|E[gap]| ≤ B (1 + 1/q) / (n − 1) · (2cC²/B)^(1/(q+1)) T^(q/(q+1)), with q = βc.

    Args:
        n: the number of training examples.
        num_steps: T.
        loss_range: B for a loss in [0, B], or (low, high).
        first_step_size: c. Step t, from 1, must have size at most c/t.
        lipschitz: C, a bound on the norm of each example's gradient in the parameters.
        smoothness: β, the Lipschitz constant of that gradient. A ReLU net has none.

    Examples:
        >>> from hkjax import bounds
        >>> constants = dict(first_step_size=1, lipschitz=1, smoothness=1)
        >>> bound = bounds.nonconvex_sgd_stability(1001, 200, loss_range=1.0, **constants)
        >>> round(float(bound), 4)
        0.04
    """
    n = at_least("n", n, 2)
    steps = at_least("num_steps", num_steps, 1)
    width, assumptions = bounded_loss(loss_range)
    c = positive("first_step_size", first_step_size)
    q = positive("smoothness", smoothness) * c
    lipschitz = positive("lipschitz", lipschitz)
    # The theorem is for a loss in [0, 1]. Dividing the loss by B divides C and β by B, and multiplies c by B.
    scale = (2 * c * lipschitz**2 / width) ** (1 / (q + 1))
    value = width * (1 + 1 / q) / (n - 1) * scale * steps ** (q / (q + 1))
    assumptions += (_PLAIN_SGD, "step sizes of at most first_step_size / t", f"a loss {_REGULAR}")
    return Bound(value, None, width, "non-convex SGD", "|E[gap]|", assumptions)
