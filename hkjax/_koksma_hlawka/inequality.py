"""The Koksma–Hlawka inequality as a bound on the generalization gap."""

import dataclasses
import math
from typing import Literal

from hkjax._certify import interpolation
from hkjax._certify.narrowing import INTERRUPTED
from hkjax._checks import as_count, as_key, as_non_negative, as_probability, check_choice, flat_examples
from hkjax._cost import DEFAULT_LIMIT, as_budget
from hkjax._data.columns import column_names
from hkjax._discrepancy.measures import Measure
from hkjax._discrepancy.star import DEFAULT_BUDGET, check_held_out
from hkjax._jaxpr.tracing import precision_notes
from hkjax._koksma_hlawka import forms, hypotheses
from hkjax._koksma_hlawka.certified import Certifier
from hkjax._koksma_hlawka.estimated import Sampling
from hkjax._koksma_hlawka.forms import KnownVariation, Sample
from hkjax._koksma_hlawka.reading import observed_range, read_integrand
from hkjax._koksma_hlawka.request import Request
from hkjax._koksma_hlawka.result import KoksmaHlawkaBound, multiply_out
from hkjax._types import ActivationLike, ArrayLike, Corner, Form, KeyLike, LossLike, Network, Weights
from hkjax.bounds._arguments import as_loss_range

# The forms in which each option has a meaning.
_USED_BY = {
    "variation": ("auto", "plain", "subsets"),
    "lipschitz": ("auto", "lipschitz"),
    "grid_size": ("auto", "lipschitz"),
    "input_weights": ("l2",),
}


def koksma_hlawka(
    g: Network,
    points: ArrayLike,
    measure: Measure | int,
    *,
    form: Form | Literal["auto"] = "auto",
    rigorous: bool = False,
    anchor: Corner = "upper",
    loss: LossLike | None = None,
    teacher: Network | None = None,
    labels: ArrayLike | None = None,
    activation: ActivationLike = None,
    variation: KnownVariation | None = None,
    lipschitz: float | None = None,
    grid_size: int | None = None,
    input_weights: Weights | None = None,
    key: KeyLike = None,
    num_samples: int | None = None,
    delta: float = 0.05,
    loss_range: ArrayLike | None = None,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
) -> KoksmaHlawkaBound:
    """Bound |mean of g over the points − ∫ g dμ|. It holds for every g at once, so g may be fitted to them.

    The forms are

    - "plain": V · D*;
    - "subsets": Σ_u V^u D*_u, which is sharper and needs the discrepancy of each projection;
    - "l2": sqrt(Σ_u ‖∂_u g‖² / γ_u) · D2, for smooth g; D2 takes n²d time in any dimension;
    - "lipschitz": V_m · D* + Lip · (the diagonal of a cell), with V_m the grid sum on m cells an axis.
      It holds for ReLU nets, and nothing in it is estimated.

    V is exact for a ReLU net or its absolute error on one or two coordinates, and an estimate for a smooth
    g. With any other kink, "auto" takes the Lipschitz form if it can, and otherwise the bound is infinite.

    Args:
        g: a function of one example or a network (see `hkjax.complexity`, also for `activation`). It gives
            the loss as one number, or the prediction if there is a `loss`.
        points: the sample, examples along the first axis.
        measure: μ, which is never assumed: a `Box` or an integer dimension for the uniform measure on it,
            or one of `hkjax.measures`. With `labels`, it is the measure of x followed by y, flattened.
        rigorous: whether to estimate nothing. V is then the upper end of `certify.variation`, enclosures
            sharpen or replace the Lipschitz constant, and "auto" takes the least of the forms.
        anchor: the variation's, "upper" or "lower". The discrepancy's boxes are chosen to match.
        loss: a function of (prediction, label), or a name that `complexity.lipschitz_bound` knows.
        teacher: a function or network that gives each x its label.
        labels: one y for each point. Classes are as in `complexity.margins`, or one-hot rows; the measure
            may have one coordinate for them, or one for each. Without a `loss`, g is called as g(x, y).
        variation: a known upper bound on V at this anchor, a dict of them by subset (those left out are
            0), or a `relu.ExactVariation`. It is taken on trust, unless a coarse grid refutes it.
        lipschitz: likewise, a known upper bound on the loss's Euclidean Lipschitz constant on the box.
            By default it comes from the weights of g and the teacher.
        grid_size: m; by default the best that is affordable.
        input_weights: γ for the L2 form, in any form that `hardy_krause` takes. It may depend on the points.
        key, num_samples: for an estimate of V, as in `hardy_krause`.
        delta: the probability that the bound fails, when the measure is `HeldOut` or `Unknown`.
        loss_range: the loss's width or (low, high), if known. It serves only to judge `vacuous`.
        budget, progress: for the star discrepancy, as in `star_discrepancy`. A budget above 60 is also
            that of each certified V, and one above 600 lifts the limit on the estimate of V and on the L2
            discrepancy.

    Examples:
        >>> import hkjax, numpy as np
        >>> ridge = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(x0 + x1 - 1)
        >>> lattice = (np.arange(89)[:, None] * [1, 55] % 89 + 0.5) / 89
        >>> hkjax.koksma_hlawka(ridge, lattice, 2)
        KoksmaHlawkaBound(plain, on |gap|: ≤ 0.071677, upper bound)
          variation 3 × discrepancy 0.023892
    """
    check_choice("form", form, ("auto", "plain", "subsets", "l2", "lipschitz"))
    check_choice("anchor", anchor, ("upper", "lower"))
    _check_options(
        form, variation=variation, lipschitz=lipschitz, grid_size=grid_size, input_weights=input_weights
    )
    if rigorous and num_samples is not None:
        raise ValueError(
            "num_samples has no meaning with rigorous=True, which samples nothing. Leave it out."
        )
    if measure is None:
        raise TypeError(
            "measure is required, since the bound is false if the data follow another. Pass a Box or a "
            "dimension for the uniform measure, or one of hkjax.measures."
        )
    integrand, joint, measure = read_integrand(g, points, measure, loss, teacher, labels, activation)
    delta = as_probability("delta", delta, 0.05)
    check_held_out(joint, measure)
    given = Sample(flat_examples(joint), measure, anchor, delta, as_budget(budget), progress, rigorous)
    sample, moved = hypotheses.moved_into_box(integrand, given)
    certifier = (
        Certifier(integrand, sample, max(sample.budget, interpolation.DEFAULT_BUDGET)) if rigorous else None
    )
    columns = column_names(points) if labels is None else ()
    request = Request(
        integrand,
        sample,
        variation,
        None if lipschitz is None else as_non_negative("lipschitz", lipschitz),
        None if grid_size is None else as_count("grid_size", grid_size),
        forms.as_l2_weights(input_weights, joint.shape[1:], columns),
        Sampling(
            key=as_key(key),
            num_samples=None if num_samples is None else as_count("num_samples", num_samples),
            budget=max(sample.budget, DEFAULT_LIMIT),
        ),
        certifier,
    )
    trivial = None if loss_range is None else float(as_loss_range(loss_range)[1])
    observed = observed_range(integrand, sample)
    if math.isfinite(observed):
        used, factors = request.answer(form)
    else:
        used = "plain" if form == "auto" else form
        factors = forms.no_variation("g is NaN or infinite on the box")
    factors = dataclasses.replace(factors, notes=factors.notes + precision_notes(integrand.program.graph))
    factors = hypotheses.with_assumptions(hypotheses.with_allowance(factors, moved), integrand, sample)
    bound = multiply_out(used, factors, sample.confidence, observed if trivial is None else trivial)
    # The risk is that of the measure as it was given.
    risk = dataclasses.replace(certifier, sample=given).risk() if certifier else None
    if risk is not None and INTERRUPTED in risk.notes:
        raise KeyboardInterrupt
    return dataclasses.replace(bound, risk=risk)


def _check_options(form: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and form not in _USED_BY[name]:
            raise ValueError(f"{name} has no meaning in form={form!r}. Use form={_USED_BY[name][-1]!r}.")
    if options["variation"] is not None and options["lipschitz"] is not None:
        raise ValueError("variation and lipschitz belong to different forms. Pass one of them.")
