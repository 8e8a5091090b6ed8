"""Bounds on the expected gap by the information that the model holds about the sample."""

import dataclasses
from typing import Any

import numpy as np

from hkjax.bounds._arguments import IID, at_least, bounded_loss, checked, is_exact, positive
from hkjax.bounds._result import Bound


def mutual_information(n: Any, information: Any, loss_range: Any = None, *, sigma: Any = None) -> Bound:
    """|E[gap]| ≤ sqrt(2σ² I / n), with I = `information` between the sample and the model, in nats.

    Give either `loss_range`, for which σ = B/2, or `sigma`, for a loss that is σ-subgaussian at every model.

    Example:
        >>> from hkjax import bounds
        >>> round(float(bounds.mutual_information(1000, 20.0, loss_range=1.0)), 4)
        0.1
    """
    if sigma is None:
        width, assumptions = bounded_loss(loss_range)
    elif loss_range is None:
        width, assumptions = np.inf, (IID, "a sigma-subgaussian loss")
    else:
        raise ValueError("loss_range and sigma were both given. Pass one of them.")
    scale = width / 2 if sigma is None else positive("sigma", sigma)
    value = scale * (2 * at_least("information", information) / at_least("n", n, 1)) ** 0.5
    return Bound(value, None, width, "mutual information", "|E[gap]|", assumptions, is_exact(information))


def contracted_information(
    n: Any, information: Any, loss_range: Any = None, *, contraction: Any, depth: Any, sigma: Any = None
) -> Bound:
    """The `mutual_information` bound times η^((L − 1)/2), if each of L − 1 layers keeps at most a share η.

    η = `contraction` is the caller's assumption: no η below 1 follows from ranks or from the depth L.

    Example:
        >>> from hkjax import bounds
        >>> round(float(bounds.contracted_information(1000, 20.0, 1.0, contraction=0.5, depth=3)), 4)
        0.05
    """
    share = checked("contraction", contraction, lambda eta: (eta >= 0) & (eta <= 1), "between 0 and 1")
    kept = at_least("information", information) * share ** (at_least("depth", depth, 1) - 1)
    bound = mutual_information(n, kept, loss_range, sigma=sigma)
    assumptions = (
        *bound.assumptions,
        "that each layer after the first contracts the information by that factor",
    )
    rigorous = is_exact(information, contraction)
    return dataclasses.replace(
        bound, name="contracted information", assumptions=assumptions, rigorous=rigorous
    )
