"""The least that the sampled forms can come to, which shows them vacuous before any derivative is taken."""

import math

import numpy as np

from hkjax._claims import Kind
from hkjax._koksma_hlawka import forms
from hkjax._koksma_hlawka.forms import Factors, Sample
from hkjax._koksma_hlawka.integrand import Integrand
from hkjax._koksma_hlawka.interpolant import affordable_sizes, grid_terms

_MOST_VALUES = 2**14


def floors(integrand: Integrand, sample: Sample) -> dict[str, float]:
    """By form, its value with grid sums in place of the variation; nothing if no grid is affordable."""
    sizes = list(affordable_sizes(integrand, _MOST_VALUES))
    if not sizes:
        return {}
    with np.errstate(invalid="ignore"):
        terms = grid_terms(integrand, sizes[-1], sample.variation_anchor)
    total = sum(terms.values())
    if not math.isfinite(total):
        return {}
    in_l1 = Factors(total, Kind.EXACT, terms=terms)
    # On the unit cube, a term's L2 norm is at least its L1 norm.
    in_l2 = Factors(math.hypot(*terms.values()), Kind.EXACT)
    return {
        "plain": forms.plain_form(in_l1, sample).value,
        "subsets": forms.subsets_form(in_l1, sample).value,
        "l2": forms.l2_form(in_l2, sample, integrand, np.ones(integrand.box.dim)).value,
    }
