"""`report`: check the arguments, then work through the sections."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from hkjax._box import Domain
from hkjax._checks import as_count, as_key, as_positive, as_probability, check_choice
from hkjax._complexity.norms import distance_to_init
from hkjax._data.tables import Schema, Table
from hkjax._derivatives.kinks import find_kinks
from hkjax._discrepancy.measures import Measure
from hkjax._errors import UnreliableWarning
from hkjax._networks.fitted import is_fitted_model, read_fitted
from hkjax._progress import ProgressBar
from hkjax._promotion import standard_promotion
from hkjax._relu.variation import ExactVariation
from hkjax._report import arguments as reading
from hkjax._report import fitted
from hkjax._report.arguments import Examples, Setting
from hkjax._report.classical import classical_findings, held_out_findings
from hkjax._report.guarantee import guarantee_findings
from hkjax._report.interactions import Explained, explain, explanation_findings
from hkjax._report.koksma_hlawka import FORMS, Forms
from hkjax._report.lines import Finding, Line, Omission
from hkjax._report.measures import complexity_findings, margin_findings
from hkjax._report.result import Report
from hkjax._report.risks import Risks, fit_findings, measure_risks
from hkjax._report.task import infer_task
from hkjax._report.variation import compute_variation, variation_findings
from hkjax._types import ActivationLike, Anchor, ArrayLike, FittedModel, KeyLike, LossLike, Network
from hkjax._variation.result import Variation
from hkjax.bounds._arguments import as_loss_range

_MOST_INPUTS_FOR_TRIPLES = 20


@standard_promotion()
def report(
    model: Network | FittedModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    test_data: tuple[ArrayLike, ArrayLike] | None = None,
    teacher: Network | None = None,
    initial: Network | None = None,
    loss: LossLike | None = None,
    loss_range: ArrayLike | None = None,
    domain: Domain | None = None,
    measure: Measure | int | None = None,
    anchor: Anchor = None,
    orders: int | Iterable[int] | None = None,
    num_samples: int | None = None,
    delta: float = 0.05,
    key: KeyLike = None,
    activation: ActivationLike = None,
    forms: Sequence[str] | None = None,
    budget: float = 10.0,
    progress: bool = True,
) -> Report:
    """What hkjax can say about a trained regressor or classifier: fit, interactions, guarantees and more.

    Each line is exact, an estimate, a lower bound, a rigorous bound or vacuous. Whatever does not
    apply is listed with the reason; any other error is raised. It runs outside `jit`, and leaves the
    model as it is.

    Args:
        model: a function of one example or a network (see `hkjax.complexity`, also for `activation`).
            A fitted scikit-learn estimator or Pipeline gets x as it is, and the sections that need no more
            than its predictions.
        x: the training inputs, along the first axis. A DataFrame's columns name the inputs, and
            its text reaches the model as codes, as in `interactions`.
        y: their labels. One-hot rows, and classes as in `complexity.margins`, mean a classifier.
        test_data: `(x_test, y_test)`, not used in training, on which the gap is measured.
        teacher: the function that the model imitates. Koksma–Hlawka then bounds the loss against it.
        initial: a copy of the model from before training.
        loss: a name that `complexity.lipschitz_bound` lists, or a function of one example's outputs and
            targets, both vectors. By default cross-entropy or logistic for logits, and otherwise squared.
        loss_range: B for a loss in [0, B], or (low, high). The classical bounds need it for a regressor.
        domain: a box that holds every possible input. By default the measure's, or else the data's own,
            which makes no Koksma–Hlawka bound rigorous.
        measure: as in `koksma_hlawka`: of x if there is a teacher, and else of x followed by y.
            By default the examples are an iid sample of an unknown one.
        anchor: of the model's variation, as in `hardy_krause`; unanchored by default, so that the whole
            box counts.
        orders: of the model's variation; by default as many as are affordable.
        num_samples, key: for sampled variations and interactions, as in `hardy_krause`.
        delta: the probability that any one bound fails.
        forms: which forms of `koksma_hlawka` to try; by default all four, less those that a coarse
            grid shows to be vacuous.
        budget: roughly the seconds that one part may take, judged from the model's operations. It sets the
            variation's orders and the work on discrepancies. A part that needs more is left out.
        progress: whether to show a progress bar.

    Examples:
        >>> import hkjax
        >>> hinge = [([[1.0]], [-0.5]), ([[2.0]], [0.0])]  # 2 relu(x - 0.5)
        >>> found = hkjax.report(hinge, [[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], progress=False)
        >>> found.to_dict()["complexity"]["Lipschitz constant"]
        {'value': 2.0, 'kind': 'exact', 'stderr': None, 'note': 'on the box'}
    """
    options = (
        None if loss_range is None else _as_ends(loss_range),
        as_probability("delta", delta, 0.05),
        as_key(key),
        None if num_samples is None else as_count("num_samples", num_samples),
        as_positive("budget", budget),
    )
    if is_fitted_model(model):
        fitted.check_unused(
            teacher=teacher,
            initial=initial,
            domain=domain,
            measure=measure,
            anchor=anchor,
            orders=orders,
            activation=activation,
            forms=forms,
        )
        table, scores = fitted.read_rows("x", model, x), read_fitted(model)
        task, train, test = fitted.read_splits(model, scores, table, y, test_data, loss)
        examples = Examples(task, train, test, *options)
        return _of_fitted(cast(FittedModel, model), scores.score, table, examples)
    model, forms = cast(Network, model), None if forms is None else _as_forms(forms)
    frame = reading.read_columns("x", x)
    inputs = reading.read_inputs("x", x, frame, measure, domain)
    traced = reading.read_model("model", model, activation, inputs)
    outputs = traced.predict(inputs)
    class_names = reading.read_class_names(y, outputs, loss)
    labels = reading.read_labels("y", y, "x", outputs, class_names)
    task = dataclasses.replace(infer_task(outputs, labels, loss), class_names=class_names)
    train = reading.make_split(task, inputs, outputs, "y", labels)
    test = None if test_data is None else reading.read_test(test_data, traced, task, x, frame)
    if measure is not None:
        measure, inputs_box = reading.read_measure(measure, train, task, teacher is not None)
        domain = inputs_box if domain is None else domain
    if initial is not None:
        distance_to_init(model, initial, input_shape=inputs.shape[1:])  # Refuses another architecture.
    traced_teacher = None
    if teacher is not None:
        traced_teacher = reading.read_teacher(teacher, activation, inputs, task.num_outputs)
    setting = Setting(
        task,
        train,
        test,
        *options,
        model=traced,
        teacher=traced_teacher,
        initial=initial,
        names=reading.input_names(x, inputs.shape[1:]),
        is_category=frame.is_category,
        box=reading.read_domain(domain, train, test),
        is_box_given=domain is not None,
        measure=measure,
    )
    # The lines say what is unreliable.
    with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
        return _build(setting, anchor, orders, forms, progress)


def _of_fitted(model: FittedModel, score: str, table: Table, examples: Examples) -> Report:
    with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
        risks, explained = measure_risks(examples), explain(examples, model, table)
    findings = [
        *fit_findings(risks),
        *explanation_findings(explained),
        *held_out_findings(examples, risks),
        *margin_findings(examples),
        *fitted.omissions(),
    ]
    summary = _summary(examples, {"input": table.rows.shape[1]}, f" The model is read by {score}.")
    return _as_report(summary, tuple(map(str, table.schema.titles)), None, risks, findings, explained)


def _as_forms(forms: Sequence[str]) -> tuple[str, ...]:
    chosen = (forms,) if isinstance(forms, str) else tuple(forms)
    for form in chosen:
        check_choice("forms", form, FORMS)
    return chosen


def _as_ends(loss_range: ArrayLike) -> tuple[float, float]:
    low, width = as_loss_range(loss_range)
    return float(low), float(low + width)


def _build(
    setting: Setting,
    anchor: Anchor,
    orders: int | Iterable[int] | None,
    forms: Sequence[str] | None,
    progress: bool,
) -> Report:
    risks = measure_risks(setting)
    # Each is computed within its step, so that the progress bar covers it, and kept for the result.
    variation = functools.cache(lambda: compute_variation(setting, anchor, orders))
    explained = functools.cache(lambda: _explain(setting))
    steps: dict[str, Callable[[], Iterable[Finding]]] = {
        "variation": lambda: variation_findings(setting, variation(), anchor),
        "interactions": lambda: explanation_findings(explained()),
    }
    koksma_hlawka = Forms(setting, risks.teacher or risks.loss, may_skip=forms is None)
    for form, name in FORMS.items():
        if forms is None or form in forms:
            steps[name] = functools.partial(koksma_hlawka.findings, form)
    steps["classical bounds"] = lambda: classical_findings(setting, risks)
    steps["complexity"] = lambda: complexity_findings(setting)

    findings = list(fit_findings(risks))
    findings += [Omission(name, "left out by forms") for name in FORMS.values() if name not in steps]
    with ProgressBar("report", len(steps), progress, "{desc}: {n}/{total} steps, {elapsed}{postfix}") as bar:
        for name, step in steps.items():
            bar.show(name)
            findings += step()
            bar.advance()
    sizes = {"input": setting.box.dim, "weight": sum(array.size for array in setting.model.arrays())}
    summary = _summary(setting, sizes, setting.model.assumption())
    return _as_report(summary, setting.names, variation(), risks, findings, explained())


def _explain(setting: Setting) -> Explained:
    """Single inputs and pairs, and for a small smooth model triples."""
    names, rows = setting.names, setting.train.x
    has_triples = len(names) <= _MOST_INPUTS_FOR_TRIPLES and not find_kinks(setting.model.program.graph)
    table = Table(rows.reshape(len(rows), -1), Schema.of_array(rows.shape[1:], names, setting.is_category))
    return explain(setting, setting.model.function, table, (1, 2, 3) if has_triples else (1, 2))


def _as_report(
    summary: str,
    names: tuple[str, ...],
    variation: Variation | ExactVariation | None,
    risks: Risks,
    findings: list[Finding],
    explained: Explained,
) -> Report:
    findings = [*findings, *guarantee_findings(risks, [each for each in findings if isinstance(each, Line)])]
    lines = tuple(finding for finding in findings if isinstance(finding, Line))
    omissions = tuple(finding for finding in findings if isinstance(finding, Omission))
    found = None if isinstance(explained.interactions, Omission) else explained.interactions
    return Report(summary, names, variation, lines, omissions, found, explained.effects)


def _summary(examples: Examples, sizes: dict[str, int], remark: str) -> str:
    sizes, task = sizes | {"training example": len(examples.train.x)}, examples.task
    counts = ", ".join(_counted(count, noun) for noun, count in sizes.items() if count)
    return f"{task.describe()}: {counts}.{task.class_order()}{task.caveat}{remark}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"
