import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import hkjax
from hkjax._jaxpr.tracing import trace
from hkjax._report.arguments import input_names
from hkjax._report.task import infer_task
from hkjax._report.variation import affordable_order

LOGITS, PROBABILITIES = np.array([[-2.0], [0.3], [3.0]]), np.array([[0.1], [0.3], [0.9]])


@pytest.mark.parametrize(
    ("outputs", "y", "loss", "name", "correct"),
    [
        (LOGITS, [0, 1, 1], None, "logistic loss", [1, 1, 1]),
        (LOGITS, [-1, -1, 1], None, "logistic loss", [1, 0, 1]),
        (LOGITS, [0, 1, 1], "hinge", "hinge loss", [1, 1, 1]),
        (LOGITS, [0, 1, 1], "squared", "squared loss", [1, 0, 1]),
        (LOGITS, [-1, 1, 1], "squared", "squared loss", [1, 1, 1]),
        (LOGITS, [0, 1, 1], np.subtract, "custom loss", [1, 1, 1]),
        (PROBABILITIES, [0, 0, 1], None, "squared loss", [1, 1, 1]),
        (PROBABILITIES, [0, 0, 1], np.subtract, "custom loss", [1, 1, 1]),
        (PROBABILITIES, [0, 0, 1], "logistic", "logistic loss", [0, 0, 1]),
        (2 * np.eye(3), [0, 2, 2], None, "cross-entropy loss", [1, 0, 1]),
        (2 * np.eye(3), np.eye(3)[[0, 2, 2]], None, "cross-entropy loss", [1, 0, 1]),
        (np.eye(3), [0, 1, 2], None, "squared loss", [1, 1, 1]),
    ],
)
def test_a_classifier_gets_the_loss_and_threshold_that_suit_its_outputs(outputs, y, loss, name, correct):
    y = np.asarray(y, float)
    task = infer_task(outputs, y, loss)
    assert task.loss_name == name
    assert (task.margins(outputs, task.classes("y", y)) > 0).tolist() == correct


@pytest.mark.parametrize("y", [[0, 1, 2], [0, 0.5, 1], [-1, 0, 1], [1, 1, 1]])
def test_other_labels_mean_a_regressor(y):
    assert not infer_task(LOGITS, np.asarray(y, float), None).is_classifier


@pytest.mark.parametrize("y", [np.array([0.0, 1, 1]), np.array([-1.0, 1, 1])])
def test_binary_labels_of_either_convention_give_the_same_losses(y):
    margins = np.array([2, 0.3, 3])
    for loss, expected in (("hinge", np.maximum(1 - margins, 0)), ("logistic", np.log1p(np.exp(-margins)))):
        task = infer_task(LOGITS, y, loss)
        np.testing.assert_allclose(task.losses(LOGITS, task.targets("y", y)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("dim", "size", "has_kinks", "order"),
    [(8, 500, False, 8), (9, 500, False, 3), (784, 100_000, False, 1), (8, 500, True, 2), (1, 500, True, 1)],
)
def test_more_inputs_and_larger_nets_get_fewer_orders(dim, size, has_kinks, order):
    graph = trace(lambda x: jnp.tile(x, size // dim), jnp.ones(dim), origin="x").graph
    assert affordable_order(graph, dim, has_kinks, 10) == order


def test_every_input_gets_its_own_name():
    assert input_names(pd.DataFrame([[1, 2, 3]], columns=["a", 7, "a"]), (3,)) == ("a [0]", "7", "a [2]")
    assert input_names(pd.Series([1.0], name="age"), (1,)) == ("age",)
    assert input_names(np.zeros((5, 1, 2)), (1, 2)) == ("x[0, 0]", "x[0, 1]")


QUICK = {"orders": 1, "num_samples": 16, "forms": (), "progress": False}
X = np.random.default_rng(0).normal(size=(600, 2))
IS_HIGH = X[:, 0] > 0


def first(row):
    return row[0]


@pytest.mark.parametrize(
    "y", [IS_HIGH + 1, IS_HIGH + 1.0, pl.Series(IS_HIGH + 1), pd.Categorical(np.where(IS_HIGH, 7, 3))]
)
def test_labels_one_and_two_mean_a_classifier_if_the_outputs_are_scores(y):
    found = hkjax.report(first, X, y, **QUICK)
    assert found.summary.startswith("A binary classifier")
    assert found.to_dict()["fit"]["training error rate"]["value"] == 0


@pytest.mark.parametrize(
    ("model", "low", "high"), [(lambda row: 9 + row[0], 1, 2), (first, 2, 4), (first, -1, 0)]
)
def test_two_other_numbers_are_asked_about(model, low, high):
    y = np.where(IS_HIGH, high, low)
    with pytest.raises(ValueError, match=f"only the values {low} and {high}.*y == {high}"):
        hkjax.report(model, X, y, **QUICK)
    assert hkjax.report(model, X, y, loss="squared", **QUICK).summary.startswith("A regressor")


@pytest.mark.parametrize("test", [X[:300], X[299::-1].astype(np.float32), X[295:], pd.DataFrame(X[100:])])
def test_training_rows_give_no_test_set_bound(test):
    y = np.asarray(test)[:, 0] > 0
    found = hkjax.report(first, X[:300], IS_HIGH[:300], test_data=(test, y), **QUICK).to_dict()
    assert "test set" not in found["bounds"]
    assert "test error rate" not in found["fit"]
    assert "rows with the training data" in found["not_applicable"]["gap in error rate"]


def test_rows_that_repeat_by_chance_keep_their_bound():
    x = np.round(X)
    found = hkjax.report(first, x[:300], IS_HIGH[:300], test_data=(x[300:], IS_HIGH[300:]), **QUICK)
    assert found.to_dict()["bounds"]["test set"]["kind"] == "rigorous_bound"


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("loss", ["absolute", lambda p, y: jnp.abs(p - y).sum()])
def test_labels_keep_their_digits(loss, dtype):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(5500, 1)), (1.7e9 + 20 * rng.normal(size=5500)).astype(dtype)
    options = QUICK | {"loss": loss, "loss_range": 200, "test_data": (x[500:], y[500:]), "forms": None}
    found = hkjax.report(lambda row: 1.7e9, x[:500], y[:500], **options).to_dict()
    (guarantee,) = found["guarantee"].values()
    assert 20 * np.sqrt(2 / np.pi) < guarantee["value"] < 22
    assert "labels are too large" in found["not_applicable"]["Koksma–Hlawka (plain)"]


def test_a_models_large_integers_are_not_rounded():
    with pytest.raises(ValueError, match="model gives integers that float32 would round"):
        hkjax.report(lambda row: 1_700_000_050, X, X[:, 0] + 1.7e9, **QUICK)


def test_integers_are_read_in_an_array_as_in_a_table():
    x = np.round(2 * X).astype(int)
    expected = hkjax.interactions(jnp.prod, x, num_samples=16).by_subset[0, 1]
    for rows in (x, x.tolist(), pl.DataFrame(x)):
        (pair,) = hkjax.report(jnp.prod, rows, X[:, 0], **QUICK).interactions.strongest().values()
        assert pair == pytest.approx(expected)
