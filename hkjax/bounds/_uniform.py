"""Bounds by concentration, for one model or over a class that is counted or has a VC dimension."""

import math

import numpy as np
import scipy

from hkjax._checks import check_concrete
from hkjax._promotion import standard_promotion
from hkjax._types import ArrayLike, Numeric
from hkjax.bounds._arguments import IID, LossRange, as_delta, at_least, bounded_loss, checked, deviation, log
from hkjax.bounds._result import Bound

FIXED_MODEL = "a model fixed before the sample"
FIXED_CLASS = "a class fixed before the sample"


@standard_promotion()
def hoeffding(n: ArrayLike, delta: ArrayLike = 0.05, loss_range: LossRange = None) -> Bound:
    """|gap| ≤ B sqrt(ln(2/δ) / (2n)), for a model fixed before the sample: a test set, say.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.hoeffding(1000, delta=0.05, loss_range=1.0)), 4)
        0.0429
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    value = width * deviation(n, log(2 / delta))
    assumptions += (FIXED_MODEL,)
    return Bound(value, 1 - delta, width, "Hoeffding", "|gap|", assumptions)


def clopper_pearson(n: ArrayLike, num_errors: ArrayLike, delta: ArrayLike = 0.05) -> Bound:
    """The largest error rate at which n test rows show at most `num_errors` with probability δ or more.

    It inverts the binomial tail exactly, so no test-set bound is smaller. The counts cannot be traced.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.clopper_pearson(400, num_errors=4)), 4)
        0.0227
    """
    for name, value in (("n", n), ("num_errors", num_errors), ("delta", delta)):
        check_concrete(name, value)
    if np.asarray(num_errors).dtype == bool:
        raise TypeError("num_errors marks the errors, but does not count them. Pass its sum.")
    n = checked("n", n, lambda count: (count >= 1) & (count % 1 == 0), "a count of at least 1")
    errors = checked(
        "num_errors",
        num_errors,
        lambda k: (k >= 0) & (k <= n) & (k % 1 == 0),
        "a count from 0 to n, not a rate",
    )
    delta = as_delta(delta)
    value = np.where(errors < n, scipy.special.betainccinv(errors + 1, n - errors, delta), 1)[()]
    terms: dict[str, Numeric] = {"test_risk": errors / n}
    return Bound(value, 1 - delta, 1.0, "Clopper–Pearson", "risk", (IID, FIXED_MODEL), terms=terms)


@standard_promotion()
def finite_class(
    n: ArrayLike, class_size: ArrayLike, delta: ArrayLike = 0.05, loss_range: LossRange = None
) -> Bound:
    """sup |gap| ≤ B sqrt(ln(2 |H| / δ) / (2n)), over a class of |H| = `class_size` models.

    `class_size` may be an integer of any size, such as `2 ** (32 * num_parameters)`.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.finite_class(10**6, 2**3200, loss_range=1.0)), 4)
        0.0333
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    width, assumptions = bounded_loss(loss_range)
    log_size: Numeric
    if isinstance(class_size, int) and class_size > 1:
        log_size = math.log(class_size)  # takes integers that overflow a float
    else:
        log_size = log(at_least("class_size", class_size, 1))
    value = width * deviation(n, log_size + log(2 / delta))
    return Bound(value, 1 - delta, width, "finite class", "sup |gap|", (*assumptions, FIXED_CLASS))


@standard_promotion()
def vc(n: ArrayLike, dimension: ArrayLike, delta: ArrayLike = 0.05, *, two_sided: bool = False) -> Bound:
    """sup gap ≤ sqrt(2D ln(en/D) / n) + sqrt(ln(1/δ) / (2n)), for the 0-1 loss and VC dimension D ≤ n.

    With `two_sided`, it bounds sup |gap| and has 2/δ for 1/δ.

    Examples:
        >>> from hkjax import bounds
        >>> round(float(bounds.vc(10_000, 10)), 4)
        0.138
    """
    n = at_least("n", n, 1)
    delta = as_delta(delta)
    dimension = checked("dimension", dimension, lambda d: (d >= 1) & (d <= n), "between 1 and n")
    # Sauer's lemma: the class labels n examples in at most (en/D)^D ways.
    capacity = (2 * dimension * (1 + log(n / dimension)) / n) ** 0.5
    num_sides = 2 if two_sided else 1
    value = capacity + deviation(n, log(num_sides / delta))
    quantity = "sup |gap|" if two_sided else "sup gap"
    assumptions = (IID, "the 0-1 loss", f"{FIXED_CLASS}, of at most this VC dimension")
    return Bound(value, 1 - delta, 1.0, "VC", quantity, assumptions)
