"""Bounds on the expected gap by the information that the model holds about the sample."""

import dataclasses

import numpy as np

from hkjax._claims import upper_kind
from hkjax._promotion import standard_promotion
from hkjax._types import ArrayLike, Numeric
from hkjax.bounds._arguments import (
    IID,
    LossRange,
    Quantity,
    at_least,
    bounded_loss,
    checked,
    is_exact,
    positive,
)
from hkjax.bounds._result import Bound


@standard_promotion()
def mutual_information(
    n: ArrayLike, information: Quantity, loss_range: LossRange = None, *, sigma: Quantity | None = None
) -> Bound:
    """|E[gap]| ≤ sqrt(2σ² I / n), with I = `information` between the sample and the model, in nats.

    Give either `loss_range`, for which σ = B/2, or `sigma`, for a loss that is σ-subgaussian at every model.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.mutual_information(1000, 20.0, loss_range=1.0)), 4)
        0.1
    """
    width: Numeric
    if sigma is None:
        width, assumptions = bounded_loss(loss_range)
        scale = width / 2  # Hoeffding's lemma: a loss of range B is B/2-subgaussian.
    elif loss_range is None:
        width = np.inf
        assumptions = (IID, "a sigma-subgaussian loss")
        scale = positive("sigma", sigma)
    else:
        raise ValueError("loss_range and sigma were both given. Pass one of them.")
    nats = at_least("information", information)
    n = at_least("n", n, 1)
    value = scale * (2 * nats / n) ** 0.5
    return Bound(
        value,
        None,
        width,
        "mutual information",
        "|E[gap]|",
        assumptions,
        upper_kind(is_exact(information, sigma)),
    )


@standard_promotion()
def contracted_information(
    n: ArrayLike,
    information: Quantity,
    loss_range: LossRange = None,
    *,
    contraction: Quantity,
    depth: ArrayLike,
    sigma: Quantity | None = None,
) -> Bound:
    """The `mutual_information` bound times η^((L − 1)/2), if each of L − 1 layers keeps at most a share η.

    η = `contraction` is the caller's assumption: no η below 1 follows from ranks or from the depth L.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.contracted_information(1000, 20.0, 1.0, contraction=0.5, depth=3)), 4)
        0.05
    """
    share = checked("contraction", contraction, lambda eta: (eta >= 0) & (eta <= 1), "between 0 and 1")
    nats = at_least("information", information)
    num_contractions = at_least("depth", depth, 1) - 1
    kept = nats * share**num_contractions + 0 * share * num_contractions  # NaN⁰ and 1 to the NaN are 1
    bound = mutual_information(n, kept, loss_range, sigma=sigma)
    assumptions = (
        *bound.assumptions,
        "that each layer after the first contracts the information by that factor",
    )
    kind = upper_kind(is_exact(information, contraction, sigma))
    return dataclasses.replace(bound, name="contracted information", assumptions=assumptions, kind=kind)
