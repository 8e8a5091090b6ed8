"""A smooth integrand's variation, by sampling its mixed partials."""

import math
from typing import NamedTuple

import numpy as np

from hkjax._claims import Kind
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._errors import TooLargeError
from hkjax._koksma_hlawka.forms import Factors, no_variation
from hkjax._koksma_hlawka.integrand import Integrand
from hkjax._types import Corner, KeyLike, Norm
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation, remarks

_NEGLIGIBLE = 0.01  # of the squared variation
_NOT_FINITE = "g or a derivative of it is NaN or infinite somewhere on the box"


class Sampling(NamedTuple):
    """The options of `hardy_krause` that the caller sets."""

    key: KeyLike
    num_samples: int | None
    budget: float


def variation(
    integrand: Integrand, anchor: Corner, sampling: Sampling, norm: Norm, input_weights: np.ndarray | None
) -> Factors:
    """With every order."""
    found = _sample(integrand, anchor, sampling, norm, input_weights, None)
    if not math.isfinite(found.value):
        return no_variation(_NOT_FINITE)
    terms = {subset: float(value) for subset, value in found.by_subset.items()}
    return Factors(
        float(found.value), Kind.ESTIMATE, stderr=float(found.stderr), terms=terms, notes=_doubts(found)
    )


def l2_by_order(
    integrand: Integrand, anchor: Corner, sampling: Sampling, input_weights: np.ndarray
) -> Factors:
    """The L2 variation in too many coordinates for every order: order after order, until they die out."""
    squares: list[float] = []
    errors: list[float] = []
    doubts: tuple[str, ...] = ()
    for order in range(1, MAX_ORDER + 1):
        try:
            found = _sample(integrand, anchor, sampling, "l2", input_weights, (order,))
        except TooLargeError:
            break
        if not math.isfinite(found.value):
            return no_variation(_NOT_FINITE)
        squares.append(float(found.value) ** 2)
        errors.append(float(found.value) * float(found.stderr))
        doubts = doubts or _doubts(found)
        total = sum(squares)
        if order > 1 and squares[-1] < _NEGLIGIBLE * total and squares[-1] <= squares[-2] / 2:
            share = squares[-1] / total
            note = f"orders above {order} are left out; that one holds {share:.2%} of the squared variation"
            # The orders share their key, so their errors may all point one way.
            stderr = sum(errors) / math.sqrt(total)
            return Factors(math.sqrt(total), Kind.ESTIMATE, stderr=stderr, notes=(*doubts, note))
    return no_variation(
        f"the L2 variation's terms have not died out by order {len(squares)}, the highest within reach; "
        "larger input_weights make them fall faster"
    )


def _sample(
    integrand: Integrand,
    anchor: Corner,
    sampling: Sampling,
    norm: Norm,
    input_weights: np.ndarray | None,
    orders: tuple[int, ...] | None,
) -> Variation:
    return hardy_krause(
        integrand.function,
        integrand.box,
        sampling.key,
        anchor=anchor,
        orders=orders,
        num_samples=sampling.num_samples,
        method="autodiff",
        norm=norm,
        input_weights=input_weights,
        budget=sampling.budget,
    )


def _doubts(found: Variation) -> tuple[str, ...]:
    return () if found.reliable else (f"the variation's estimate is {remarks(found)[0]}",)
