"""The training risk, the risk on fresh data, and the gap between them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from hkjax import qmc
from hkjax._bins.overlap import count_reused
from hkjax._box import Box
from hkjax._checks import flat_examples
from hkjax._claims import Kind
from hkjax._losses.named import CLASS_LOSSES
from hkjax._report.arguments import Examples, Model, Setting, Split
from hkjax._report.lines import Finding, Line, Omission
from hkjax._report.task import Task

ERROR_RATE = "error rate"
_NUM_REPLICATES = 8
_NUM_POINTS = 2048  # in each replicate


@dataclasses.dataclass(frozen=True)
class Risk:
    """`fresh` holds independent unbiased values of the true risk, from `source`; if None, `lack` says why."""

    name: str
    train: float
    fresh: np.ndarray | None
    source: str
    loss_range: tuple[float, float] | None
    lack: str = ""

    @property
    def gap(self) -> float | None:
        return None if self.fresh is None else float(self.fresh.mean() - self.train)

    def describe_bound(self, quantity: str, confidence: float) -> str:
        """What a bound on the "gap" or the "|gap|" claims."""
        chance = f", with probability {confidence:.10g} for iid data" if confidence < 1 else ""
        return f"on the {quantity} in {self.name}{chance}"


class Risks(NamedTuple):
    """Under the loss, under the 0-1 loss of a classifier, and under the loss against a teacher."""

    loss: Risk
    error: Risk | None
    teacher: Risk | None


def measure_risks(setting: Examples) -> Risks:
    """Every risk that a bound can be compared with."""
    task = setting.task
    if lack := _why_untested(setting):
        setting = dataclasses.replace(setting, test=None)

    def losses(split: Split) -> np.ndarray:
        return _within(task.losses(split.outputs, split.targets), setting.loss_range)

    def errors(split: Split) -> np.ndarray:
        assert split.classes is not None
        return (task.margins(split.outputs, split.classes) <= 0).astype(np.float64)

    return Risks(
        _on_splits(setting, task.loss_name, losses, setting.loss_range, lack),
        _on_splits(setting, ERROR_RATE, errors, (0.0, 1.0), lack) if task.is_classifier else None,
        _against_teacher(setting, setting.teacher, lack)
        if isinstance(setting, Setting) and setting.teacher
        else None,
    )


def imitation(task: Task) -> Task:
    """The task of matching a teacher's outputs, which are scores and not labels."""
    return Task("squared" if task.loss in CLASS_LOSSES else task.loss, task.num_outputs, False)


def fit_findings(risks: Risks) -> Iterator[Finding]:
    """Three lines for each risk."""
    for risk in filter(None, risks):
        yield Line("fit", f"training {risk.name}", risk.train, Kind.EXACT)
        if risk.fresh is None or risk.gap is None:
            yield Omission(f"gap in {risk.name}", risk.lack)
            continue
        # Equal values, such as a test set without errors, would show a false certainty.
        stderr = float(risk.fresh.std(ddof=1) / len(risk.fresh) ** 0.5) or None
        yield Line("fit", f"test {risk.name}", float(risk.fresh.mean()), Kind.ESTIMATE, stderr, risk.source)
        yield Line("fit", f"gap in {risk.name}", risk.gap, Kind.ESTIMATE, stderr)


def _why_untested(setting: Examples) -> str:
    """Why there are no fresh examples, if there are none."""
    train, test = setting.train, setting.test
    if test is None:
        return "pass test_data to measure it"
    count = count_reused(flat_examples(test.x), flat_examples(train.x), (test.targets, train.targets))
    if not count:
        return ""
    return (
        f"test_data shares {count:,} of its {len(test.x):,} rows with the training data, more than chance "
        "explains, so it gives no gap and no test-set bound; pass rows that training did not see"
    )


def _on_splits(
    setting: Examples,
    name: str,
    losses: Callable[[Split], np.ndarray],
    loss_range: tuple[float, float] | None,
    lack: str,
) -> Risk:
    fresh = None if setting.test is None else losses(setting.test)
    source = "" if fresh is None else f"from {len(fresh):,} examples"
    return Risk(name, float(losses(setting.train).mean()), fresh, source, loss_range, lack)


def _against_teacher(setting: Setting, teacher: Model, lack: str) -> Risk:
    task = imitation(setting.task)

    def losses(x: np.ndarray) -> np.ndarray:
        return task.losses(setting.model.predict(x), teacher.predict(x))

    risk = _on_splits(setting, f"{task.loss_name} to the teacher", lambda split: losses(split.x), None, lack)
    box = setting.measure
    if not isinstance(box, Box):
        return risk
    # The measure is uniform and the teacher labels any point, so no test data are needed.
    keys = jax.random.split(jax.random.fold_in(setting.key, 1), _NUM_REPLICATES)
    unit = np.concatenate([qmc.sobol(key, _NUM_POINTS, box.dim) for key in keys])
    x = (box.lower.ravel() + unit * box.width.ravel()).reshape(-1, *setting.box.shape)
    # A replicate's points depend on each other, so only the replicates' means are independent.
    fresh = losses(x).reshape(_NUM_REPLICATES, -1).mean(axis=1)
    return dataclasses.replace(risk, fresh=fresh, source=f"from {len(x):,} Sobol points")


def _within(losses: np.ndarray, loss_range: tuple[float, float] | None) -> np.ndarray:
    if loss_range is not None:
        low, high = loss_range
        slack = 1e-6 * (high - low)
        if losses.min() < low - slack or losses.max() > high + slack:
            raise ValueError(
                f"loss_range is [{low:g}, {high:g}], but the losses run from {losses.min():.4g} to "
                f"{losses.max():.4g}. Widen it, or pass a clipped loss."
            )
    return losses
