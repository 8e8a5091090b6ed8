"""From a bound on the gap to a bound on the excess risk."""

import dataclasses

from hkjax._claims import upper_kind
from hkjax._promotion import standard_promotion
from hkjax._types import Numeric
from hkjax.bounds._arguments import Quantity, at_least, is_exact
from hkjax.bounds._result import Bound


@standard_promotion()
def risk_decomposition(gap: Bound, *, optimization_error: Quantity, model_error: Quantity) -> Bound:
    """true risk − the least possible risk ≤ optimisation error + 2 sup |gap| + model error.

    Args:
        gap: a bound on "sup |gap|": `finite_class`, or `vc`, `rademacher` or `linear_class` with
            `two_sided=True`. Its confidence and assumptions carry over.
        optimization_error: the model's training risk less the least training risk in the class.
        model_error: the least true risk in the class less the least possible.

    Examples:
        >>> from hkjax import bounds
        >>> gap = bounds.vc(10_000, 10, two_sided=True)
        >>> round(float(bounds.risk_decomposition(gap, optimization_error=0.01, model_error=0.05)), 3)
        0.339
    """
    if not isinstance(gap, Bound):
        raise TypeError(f"gap must be the result of a bound such as finite_class, got {type(gap).__name__}.")
    if gap.quantity != "sup |gap|":
        raise ValueError(
            f"gap bounds {gap.quantity}, but the decomposition needs sup |gap| over the class. "
            "Use finite_class, or vc, rademacher or linear_class with two_sided=True."
        )
    terms: dict[str, Numeric] = {
        "optimization_error": at_least("optimization_error", optimization_error),
        "estimation_error": 2 * gap.value,
        "model_error": at_least("model_error", model_error),
    }
    return dataclasses.replace(
        gap,
        value=sum(terms.values()),
        name=f"risk decomposition by {gap.name}",
        quantity="excess risk",
        kind=upper_kind(gap.rigorous and is_exact(optimization_error, model_error)),
        terms=terms,
    )
