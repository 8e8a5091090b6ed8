"""A fitted scikit-learn estimator or Pipeline, as a function from a table to its scores."""

import copy
import functools
import inspect
import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hkjax._data.columns import Names
from hkjax._data.frames import check_same_columns
from hkjax._types import Function, PyTree

# How LightGBM and XGBoost are asked for the sum of their trees, before any sigmoid.
_RAW_SCORES = "raw_score", "output_margin"
_MOST_TIES = 0.02  # of the rows, which predict may break in another way than the largest score


class Fitted(NamedTuple):
    """`score` says what `function` returns. A classifier of two `classes` has one score, for the second."""

    function: Function
    score: str
    classes: tuple[Hashable, ...] | None = None
    is_probability: bool = False


def is_fitted_model(f: object) -> bool:
    """Whether it is a model with `predict`, and no function."""
    return hasattr(f, "predict") and not callable(f)


def read_fitted(model: PyTree) -> Fitted:
    """A regressor is read by `predict`, and a classifier by its most additive score."""
    if hasattr(model, "best_estimator_"):
        return read_fitted(model.best_estimator_)
    if isinstance(getattr(model, "steps", None), list):
        last = read_fitted(model.steps[-1][1])
        transforms = [step.transform for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return last._replace(function=functools.partial(_in_turn, [*transforms, last.function]))
    classes = getattr(model, "classes_", None)
    if classes is None:
        return Fitted(model.predict, "its predict")
    if _has_several_targets(model):
        return Fitted(model.predict_proba, "its predict_proba for every target", is_probability=True)
    names = tuple(np.asarray(classes).tolist())
    which = f"the class {names[1]!r}" if len(names) == 2 else "each class"
    for keyword in set(_RAW_SCORES).intersection(inspect.signature(model.predict).parameters):
        raw = functools.partial(model.predict, **{keyword: True})
        return Fitted(raw, f"its raw score (log-odds) for {which}", names)
    if getattr(model, "decision_function_shape", None) == "ovo":  # That has a score for each pair of classes.
        model = copy.copy(model).set_params(decision_function_shape="ovr")
    if hasattr(model, "decision_function"):
        return Fitted(model.decision_function, f"its decision_function for {which}", names)
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            f"The {type(model).__name__} has neither decision_function nor predict_proba, so it has no "
            "score. Pass a function that returns numbers."
        )
    function = (lambda x: model.predict_proba(x)[:, 1]) if len(names) == 2 else model.predict_proba
    return Fitted(function, f"its predict_proba for {which}", names, is_probability=True)


def check_predicts_by_score(name: str, model: PyTree, fitted: Fitted, x: PyTree) -> None:
    """Refuse a classifier whose own predictions are not those of its score, for which a bound is given."""
    if fitted.classes is None:
        if fitted.is_probability:
            raise ValueError(f"{name} is a classifier of several targets. Pass a model of one of them.")
        return
    scores, predicted = np.asarray(fitted.function(x)), np.asarray(model.predict(x))
    places = scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0.5 * fitted.is_probability).astype(int)
    if predicted.ndim > 1 or np.mean(np.array(fitted.classes, object)[places] != predicted) > _MOST_TIES:
        raise ValueError(
            f"{name}'s predict does not follow {fitted.score}, as with a tuned threshold or several targets. "
            "Pass the plain classifier, or a model whose score has its threshold at 0."
        )


def check_fitted_columns(names: Names, f: object, name: str = "x") -> None:
    """Refuse other columns than those that a model, or the model of a method, was fitted to."""
    fitted = getattr(getattr(f, "__self__", f), "feature_names_in_", None)
    # LightGBM makes up names for an array's columns, and writes spaces as underscores.
    if fitted is None or not names or all(re.fullmatch(r"Column_\d+", str(each)) for each in fitted):
        return
    as_given = {str(each).replace(" ", "_"): each for each in names} | {str(each): each for each in names}
    expected = tuple(as_given.get(str(each), str(each)) for each in fitted)
    check_same_columns(name, names, "the fitted model", expected)


def _has_several_targets(model: PyTree) -> bool:
    has_labels = getattr(model, "out_activation_", None) == "logistic" and model.n_outputs_ > 1  # an MLP's
    return has_labels or getattr(model, "multilabel_", False) or np.ndim(model.classes_[0]) > 0


def _in_turn(functions: list[Function], x: PyTree) -> PyTree:
    for function in functions:
        x = function(x)
    return x
