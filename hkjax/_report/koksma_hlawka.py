"""The forms of the Koksma–Hlawka bound: against the teacher if there is one, and else against the labels."""

import dataclasses
import functools
import math

import numpy as np

from hkjax._bins.overlap import count_reused
from hkjax._box import Box, flat_corners
from hkjax._checks import flat_examples
from hkjax._claims import Kind, upper_kind
from hkjax._derivatives.kinks import find_kinks
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._discrepancy.measures import HeldOut, Measure, Unknown
from hkjax._koksma_hlawka.floors import floors
from hkjax._koksma_hlawka.forms import Sample
from hkjax._koksma_hlawka.inequality import koksma_hlawka
from hkjax._koksma_hlawka.reading import observed_range, read_integrand
from hkjax._report.arguments import Setting
from hkjax._report.lines import Finding, Line, Omission, attempt, join_notes
from hkjax._report.risks import Risk, imitation
from hkjax._report.variation import affordable_order
from hkjax._types import Form, LossLike, Network
from hkjax.bounds._fitted import is_fitted

FORMS: dict[Form, str] = {
    "plain": "Koksma–Hlawka (plain)",
    "subsets": "Koksma–Hlawka (subsets)",
    "l2": "Koksma–Hlawka (L2)",
    "lipschitz": "Koksma–Hlawka (Lipschitz)",
}
_SHARE_OF_BUDGET = 0.1  # for each form's discrepancy
_MOST_POINTS_FOR_L2 = 20_000  # its discrepancy visits every pair
_GIVEN_DOMAIN = "assumes that the given domain holds every possible input"
_GIVEN_MEASURE = "assumes that fresh examples follow the given measure, inside its box"


@dataclasses.dataclass(frozen=True)
class Forms:
    """The forms for one model. `may_skip` leaves out those that a coarse grid shows to be vacuous."""

    setting: Setting
    risk: Risk
    may_skip: bool

    def findings(self, form: Form) -> list[Finding]:
        return attempt(
            FORMS[form], lambda: [self._omission(form) or self._skipped(form) or self._bound(form)]
        )

    @functools.cached_property
    def _measure_and_guess(self) -> tuple[Measure, str]:
        return _measure(self.setting)

    @functools.cached_property
    def _is_held_out_reused(self) -> bool:
        measure, x = self.setting.measure, flat_examples(self.setting.train.x)
        # The inputs' coordinates come before any labels'.
        return isinstance(measure, HeldOut) and bool(
            count_reused(flat_examples(measure.points)[:, : x.shape[1]], x)
        )

    @property
    def _target(self) -> tuple[LossLike, Network | None, np.ndarray | None]:
        """The loss, and the teacher or the labels."""
        setting = self.setting
        if setting.teacher is None:
            return setting.task.loss, None, setting.train.targets
        return imitation(setting.task).loss, setting.teacher.network, None

    def _omission(self, form: Form) -> Omission | None:
        setting, name = self.setting, FORMS[form]
        if self._is_held_out_reused:
            return Omission(name, "the held-out rows of measure are training rows; pass others")
        # Without a teacher, the loss is a function of the label too.
        dim = setting.box.dim + (setting.task.num_outputs if setting.teacher is None else 0)
        if (
            form != "lipschitz"
            and affordable_order(setting.model.program.graph, dim, False, setting.budget) < dim
        ):
            way_out = "; raise budget" if dim <= MAX_ORDER else ""
            return Omission(
                name, f"the loss's variation has about 2^{dim} terms, too many for a report{way_out}"
            )
        is_known = not isinstance(self._measure_and_guess[0], Unknown)
        if form == "l2" and is_known and len(setting.train.x) > _MOST_POINTS_FOR_L2:
            return Omission(name, "too many points for a report; call hkjax.koksma_hlawka")
        return None

    def _skipped(self, form: Form) -> Line | None:
        if not self.may_skip or form == "lipschitz" or form not in self._vacuous_floors:
            return None
        option = f'forms=["{form}"]'
        note = join_notes(
            self.risk.describe_bound("|gap|", 1 - self.setting.delta),
            "skipped, since a coarse grid shows it to be at least its floor",
            f"{option} computes it",
        )
        line = self._line(form, self._vacuous_floors[form], Kind.UPPER_ESTIMATE, note, self.setting.delta)
        return dataclasses.replace(line, is_vacuous=True, option=option)

    @functools.cached_property
    def _vacuous_floors(self) -> dict[str, float]:
        """For the forms that cannot be informative, the least that each can be."""
        setting, model = self.setting, self.setting.model
        measure = self._measure_and_guess[0]
        # Any other measure's discrepancies cost as much as the bounds.
        if not isinstance(measure, Unknown):
            return {}
        integrand, points, measure = read_integrand(
            model.network, setting.train.x, measure, *self._target, model.activation
        )
        # With kinks nothing is sampled: the variation is exact or infinite.
        if find_kinks(integrand.program.graph, integrand.box.dim):
            return {}
        sample = Sample(flat_examples(points), measure, "upper", setting.delta, setting.budget, False)
        ends = self.risk.loss_range
        trivial = observed_range(integrand, sample) if ends is None else ends[1] - ends[0]
        return {form: floor for form, floor in floors(integrand, sample).items() if floor > trivial}

    def _bound(self, form: Form) -> Finding:
        setting, model = self.setting, self.setting.model
        measure, guess = self._measure_and_guess
        loss, teacher, labels = self._target
        bound = koksma_hlawka(
            model.network,
            setting.train.x,
            measure,
            teacher=teacher,
            labels=labels,
            loss=loss,
            form=form,
            activation=model.activation,
            key=setting.key,
            num_samples=setting.num_samples,
            delta=setting.delta,
            loss_range=self.risk.loss_range,
            budget=_SHARE_OF_BUDGET * setting.budget,
            progress=False,
        )
        if not math.isfinite(bound.value):
            return Omission(FORMS[form], join_notes(*bound.notes) or "its value overflows")
        # A box that was fitted to the sample is itself an estimate.
        kind = upper_kind(bound.rigorous and not guess)
        given = _GIVEN_DOMAIN if setting.measure is None else _GIVEN_MEASURE
        assumptions = join_notes(guess or given, *bound.notes)
        note = join_notes(
            self.risk.describe_bound("|gap|", bound.confidence),
            "" if bound.rigorous else "the variation is sampled",
            assumptions,
        )
        line = self._line(form, bound.value, kind, note, 1 - bound.confidence)
        return dataclasses.replace(
            line, stderr=bound.stderr or None, is_vacuous=bound.vacuous, assumptions=assumptions
        )

    def _line(self, form: Form, value: float, kind: Kind, note: str, failure: float) -> Line:
        risk = self.risk
        return Line(
            "bounds", FORMS[form], value, kind, note=note, gap=risk.gap, risk=risk.name, failure=failure
        )


def _measure(setting: Setting) -> tuple[Measure, str]:
    """The measure for the inequality, and what it takes from the data that should be known beforehand."""
    task, measure = setting.task, setting.measure
    if measure is not None:
        # Any other measure is known in full, and has no mass outside its box.
        box = measure.domain if isinstance(measure, Unknown | HeldOut) else None
        is_guessed = box is not None and _is_the_datas(box, setting, has_labels=setting.teacher is None)
        return measure, "assumes that no example falls outside the data's box" if is_guessed else ""
    is_box_known = setting.is_box_given and not _is_the_datas(setting.box, setting, has_labels=False)
    guess = "" if is_box_known else "assumes that no input falls outside the data's box"
    if setting.teacher is not None:
        return Unknown(setting.box), guess
    if task.is_classifier:
        labels = Box(np.full(task.num_outputs, task.negative), 1.0)
    else:
        other = setting.test or setting.train
        labels = Box.from_data(np.concatenate([setting.train.targets, other.targets]))
        guessed = "label" if is_box_known else "example"
        guess = f"assumes that no {guessed} falls outside the data's box"
    # Rounding to float32 can move an input on the box's side just past it.
    inputs = Box.from_data(np.vstack([*flat_corners(setting.box), flat_examples(setting.train.x)]))
    input_lower, input_upper = flat_corners(inputs)
    label_lower, label_upper = flat_corners(labels)
    joint = Box(np.concatenate([input_lower, label_lower]), np.concatenate([input_upper, label_upper]))
    return Unknown(joint), guess


def _is_the_datas(box: Box, setting: Setting, has_labels: bool) -> bool:
    """Whether a box that the caller gave was fitted to the training examples, with any test ones or not."""
    splits = filter(None, (setting.train, setting.test))
    points = [np.hstack([flat_examples(each.x), *([each.targets] if has_labels else [])]) for each in splits]
    return is_fitted(box, points[0]) or is_fitted(box, np.vstack(points))
