"""The choice of a form, from what can be known of the variation."""

import dataclasses
import math
from typing import Literal

import numpy as np

from hkjax._claims import Kind
from hkjax._derivatives.kinks import find_kinks
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._errors import NotApplicableError
from hkjax._koksma_hlawka import estimated, forms
from hkjax._koksma_hlawka.certified import Certifier
from hkjax._koksma_hlawka.estimated import Sampling
from hkjax._koksma_hlawka.forms import Factors, KnownVariation, Sample
from hkjax._koksma_hlawka.integrand import Integrand
from hkjax._types import Form, Norm


@dataclasses.dataclass(frozen=True)
class Request:
    """The checked arguments. With a `certifier`, nothing is estimated."""

    integrand: Integrand
    sample: Sample
    variation: KnownVariation | None
    lipschitz: float | None
    grid_size: int | None
    input_weights: np.ndarray
    sampling: Sampling
    certifier: Certifier | None

    def answer(self, form: Form | Literal["auto"]) -> tuple[Form, Factors]:
        """The form that was used, and its factors."""
        if form == "lipschitz" or self.lipschitz is not None:
            return "lipschitz", self._lipschitz(required=True)
        if form == "l2":
            return form, self._finish(form, self._variation("l2"), self.sample)
        if form != "auto":
            return form, self._finish(form, self._known_variation() or self._variation("l1"), self.sample)
        if self.certifier:
            return self._best_guarantee()
        # "auto" prefers the guaranteed Lipschitz form at any join, even one as smooth as an ELU's.
        factors = self._known_variation() or self._variation("l1", any_kink=True)
        if factors.kind is None:
            return "lipschitz", self._lipschitz(factors.notes)
        return "plain", self._finish("plain", factors, self.sample)

    def _best_guarantee(self) -> tuple[Form, Factors]:
        # The form that is taken depends on the sample, so the three discrepancies have to hold at once.
        sample = dataclasses.replace(self.sample, delta=self.sample.delta / 3)
        known = self._known_variation()
        first = known or self._variation_if_possible("l1")
        if first.kind is None:
            return "lipschitz", dataclasses.replace(self, sample=sample)._lipschitz(first.notes)
        candidates: dict[Form, Factors] = {"plain": first}
        if first.terms is not None and self.integrand.box.dim > 1:
            candidates["subsets"] = first
        if known is None:
            candidates["l2"] = self._variation_if_possible("l2")
        finished = {form: self._finish(form, factors, sample) for form, factors in candidates.items()}
        return min(finished.items(), key=lambda item: item[1].value)

    def _finish(self, form: Form, factors: Factors, sample: Sample) -> Factors:
        if factors.kind is None:
            return factors
        if form == "l2":
            return forms.l2_form(factors, sample, self.integrand, self.input_weights)
        return (forms.subsets_form if form == "subsets" else forms.plain_form)(factors, sample)

    def _known_variation(self) -> Factors | None:
        anchor = self.sample.variation_anchor
        if self.variation is not None:
            return forms.given_variation(self.variation, self.integrand, anchor)
        terms = self.integrand.exact_variation(anchor)
        return None if terms is None else Factors(sum(terms.values()), Kind.EXACT, terms=terms)

    def _variation_if_possible(self, norm: Norm) -> Factors:
        try:
            return self._variation(norm)
        except NotApplicableError as error:
            return forms.no_variation(f"the variation cannot be certified. {str(error).rstrip('.')}")

    def _variation(self, norm: Norm, any_kink: bool = False) -> Factors:
        weights = 1 / self.input_weights if norm == "l2" else None
        if self.certifier:
            return self.certifier.variation(norm, weights)
        dim, anchor = self.integrand.box.dim, self.sample.variation_anchor
        if kinks := find_kinks(self.integrand.program.graph, math.inf if any_kink else dim):
            return forms.no_variation(
                f"the input passes through {', '.join(kinks)}, so sampling and grids bound the variation "
                "only from below, and it may be infinite; the Lipschitz form does not need it"
            )
        if dim <= MAX_ORDER:
            return estimated.variation(self.integrand, anchor, self.sampling, norm, weights)
        if weights is not None:
            return estimated.l2_by_order(self.integrand, anchor, self.sampling, weights)
        return forms.no_variation(
            f"the variation has 2^{dim} − 1 terms, and is estimated for at most {MAX_ORDER} coordinates; "
            "the Lipschitz form does not need it"
        )

    def _lipschitz(self, notes: tuple[str, ...] = (), required: bool = False) -> Factors:
        constant, remainders, reasons = self.lipschitz, None, []
        try:
            constant = self.integrand.lipschitz_bound() if constant is None else constant
        except NotApplicableError as error:
            reasons.append(str(error))
        try:
            remainders = self.certifier.remainders() if self.certifier else None
        except NotApplicableError as error:
            reasons.append(str(error))
        if constant is None and remainders is None:
            reason = f"{' '.join(reasons)} Pass lipschitz= if you know a constant"
            if required:
                raise NotApplicableError(f"form='lipschitz' needs a constant, but {reason}.")
            return Factors(math.inf, None, notes=(*notes, reason))
        is_claim = self.lipschitz is not None
        found = forms.lipschitz_form(
            self.integrand, self.sample, constant, self.grid_size, is_claim, remainders
        )
        return dataclasses.replace(found, notes=notes * math.isinf(found.value) + found.notes)
