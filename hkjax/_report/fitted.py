"""The report on a fitted scikit-learn model, of which only the predictions can be seen."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from hkjax._checks import as_labels
from hkjax._data.classes import Classes
from hkjax._data.tables import Table, read_table
from hkjax._networks.fitted import Fitted, check_fitted_columns, check_predicts_by_score
from hkjax._report.arguments import Split, as_test_pair, make_split
from hkjax._report.lines import Finding, Omission
from hkjax._report.task import Task, infer_task
from hkjax._terms import levels
from hkjax._terms.black_box import BlackBox
from hkjax._types import ArrayLike, LossLike, PyTree

_NEEDS_A_PROGRAM = "variation", "Koksma–Hlawka", "finite class", "VC", "spectral margin", "norms"


def check_unused(**options: object) -> None:
    """Refuse the options that are about a network."""
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(
            f"{given[0]} is for a JAX model, and has no effect on a scikit-learn one. Leave it out."
        )


def read_rows(name: str, model: object, x: PyTree) -> Table:
    table = read_table(name, x, as_is=True)
    check_fitted_columns(table.schema.names, model, name)
    if len(table.rows) < 2:
        raise ValueError(f"{name} has one example, which gives no standard error. Pass two or more.")
    return table


def read_splits(
    model: object,
    fitted: Fitted,
    table: Table,
    y: ArrayLike,
    test_data: tuple[PyTree, ArrayLike] | None,
    loss: LossLike | None,
) -> tuple[Task, Split, Split | None]:
    """The task is the model's own, whatever the labels look like."""
    outputs, classes = (
        _outputs("x", fitted, table),
        None if fitted.classes is None else Classes(fitted.classes),
    )
    check_predicts_by_score(
        "model", model, fitted, table.schema.batch(np.asarray(table.rows), as_frames=True)
    )
    labels = _labels("y", y, "x", len(outputs), classes)
    if classes is None:
        task = dataclasses.replace(
            infer_task(outputs, labels, loss or "squared"), is_classifier=False, negative=0
        )
    else:
        count = outputs.shape[1]
        usual: LossLike = (
            "squared" if fitted.is_probability else "logistic" if count == 1 else "cross_entropy"
        )
        threshold = 0.5 * (fitted.is_probability and count == 1)
        task = Task(
            infer_task(outputs, labels, loss or usual).loss, count, True, 0, threshold, class_names=classes
        )
    if test_data is None:
        return task, make_split(task, _comparable(table), outputs, "y", labels), None
    x_test, y_test = as_test_pair(test_data)
    other = read_rows("test_data[0]", model, x_test)
    test_outputs = _outputs("test_data[0]", fitted, other)
    test_labels = _labels("test_data[1]", y_test, "test_data[0]", len(test_outputs), classes)
    train = make_split(task, _comparable(table), outputs, "y", labels)
    return task, train, make_split(task, _comparable(other, table), test_outputs, "test_data[1]", test_labels)


def omissions() -> Iterator[Finding]:
    yield from (Omission(name, "for a JAX model, whose operations can be read") for name in _NEEDS_A_PROGRAM)
    yield Omission("variation risk", "needs bins fixed before the sample; see bounds.variation_risk")


def _outputs(name: str, fitted: Fitted, table: Table) -> np.ndarray:
    function = BlackBox(fitted.function, table.schema, is_batched=True)
    levels.check_gaps(name, function.values, table)
    outputs = function.values(np.asarray(table.rows))
    if not np.isfinite(outputs).all():
        raise ValueError(f"model gives NaN or infinite outputs on {name}. Check it with its own predict.")
    return outputs


def _labels(name: str, y: ArrayLike, inputs: str, count: int, classes: Classes | None) -> np.ndarray:
    numbers = y if classes is None else classes.indices(name, y)
    return np.asarray(as_labels(name, numbers, count, inputs=inputs, concrete=True))


def _comparable(table: Table, like: Table | None = None) -> np.ndarray:
    """Numbers that are equal just where the rows are, so that reused ones are noticed."""
    rows = np.array(table.rows, np.float64)
    for j in () if like is None else range(min(rows.shape[1], like.rows.shape[1])):
        own, known = (
            each.schema.header_of(j).levels.get(each.schema.titles[j]) for each in (table, like) if each
        )
        if own and known:
            code_of = {level: code for code, level in enumerate(dict.fromkeys([*known, *own]))}
            codes = np.array([code_of[level] for level in own] + [np.nan])
            rows[:, j] = codes[np.nan_to_num(rows[:, j], nan=-1).astype(int)]
    return np.nan_to_num(rows, nan=np.inf)
