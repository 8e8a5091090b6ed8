"""The estimators on raw tables, and inside scikit-learn."""

import decimal
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from flax import nnx
from sklearn import model_selection, pipeline, preprocessing
from sklearn.utils import estimator_checks

from hkjax.estimators import VariationClassifier, VariationRegressor

QUICK = {"hidden_layer_sizes": (8,), "steps": 120, "num_folds": 2, "random_state": 0}


def table(n, seed):
    """Raw columns, and a target in which only dose and site interact."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "site": rng.choice(["north", "south", "west"], n),
            "income": rng.lognormal(10, 1, n),
            "dose": rng.uniform(0, 500, n),
            "smokes": rng.random(n) < 0.3,
            "visits": pd.array(rng.integers(0, 5, n), "Int64"),
            "same": 1.0,
        }
    )
    y = 1000 + 40 * np.log(x.income) + x.dose * np.where(x.site == "south", 0.3, -0.1) + 30 * x.smokes
    x.loc[::17, "visits"] = pd.NA
    return x, y + rng.normal(size=n)


X, Y = table(240, 0)
TEST_X, TEST_Y = table(500, 1)


@pytest.fixture(scope="module")
def fitted():
    return VariationRegressor((16,), steps=400, num_folds=3, random_state=0).fit(X, Y)


def test_it_learns_a_raw_frame_and_leaves_it_alone(fitted):
    assert fitted.score(TEST_X, TEST_Y) > 0.98
    pd.testing.assert_frame_equal(X, table(240, 0)[0])
    assert fitted.candidates_["share"].sum() == 1
    assert "no penalty" in fitted.candidates_.index


def test_its_interactions_have_the_columns_names(fitted):
    found = fitted.interactions(TEST_X)
    assert [subset for (subset,) in found.strongest(6, order=1)][-1] == "same"
    first, second = found.strongest(2, order=2).items()
    assert first[0] == ("site", "dose")
    assert first[1] > 3 * second[1]


def test_its_flax_model_gives_the_predictions(fitted, full_precision):
    rows = fitted.transform_inputs(TEST_X).astype(np.float32)
    outputs = nnx.jit(lambda model, rows: model(rows))(fitted.model_, rows)
    np.testing.assert_allclose(outputs[:, 0], fitted.predict(TEST_X), rtol=1e-5)


def test_it_pickles_and_takes_polars_and_single_rows(fitted):
    expected, restored = fitted.predict(TEST_X), pickle.loads(pickle.dumps(fitted))
    other = pl.DataFrame(TEST_X.astype({"visits": float}).to_dict("list"))
    np.testing.assert_array_equal(restored.predict(other), expected)
    assert restored.predict(TEST_X[:1].assign(visits=None)) == pytest.approx(expected[0])


def test_what_changed_since_fit_is_named(fitted):
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(TEST_X[TEST_X.columns[::-1]])
    with pytest.raises(ValueError, match="'dose' held numbers"):
        fitted.predict(TEST_X.assign(dose="high"))
    with pytest.warns(UserWarning, match="'site' has the level 'east'"):
        assert np.isfinite(fitted.predict(TEST_X.assign(site="east"))).all()


def test_numbers_count_as_numbers_however_they_are_held(fitted):
    held = TEST_X.assign(dose=TEST_X.dose.map(decimal.Decimal), visits=TEST_X.visits.astype(object), same=7)
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_allclose(fitted.predict(held), fitted.predict(TEST_X))


def test_a_failed_fit_leaves_the_earlier_one(fitted):
    expected = fitted.predict(TEST_X)
    with pytest.raises(ValueError, match="y contains NaN"):
        fitted.fit(X[["dose", "income"]], Y * np.nan)
    np.testing.assert_array_equal(fitted.predict(TEST_X), expected)


def test_integer_names_are_kept_and_a_constant_target_is_exact():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 10)), columns=range(1, 11))
    with sklearn.config_context(transform_output="pandas"):
        model = VariationRegressor(**QUICK).fit(x, np.full(50, 1e-6))
    assert model.predict(x) == pytest.approx(1e-6)
    with pytest.raises(ValueError, match="order"):
        model.predict(x[x.columns[::-1]])


def test_the_classifier_takes_text_labels_in_a_pipeline():
    labels = pd.qcut(Y, 3, ["low", "mid", "high"]).astype(str)
    model = pipeline.make_pipeline(preprocessing.FunctionTransformer(), VariationClassifier(**QUICK))
    assert model_selection.cross_val_score(model, X, labels, cv=2).min() > 0.7


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_the_fit_does_not_depend_on_the_default_generator(impl):
    expected = VariationRegressor(**QUICK).fit(X, Y).predict(TEST_X)
    with jax.default_prng_impl(impl):
        np.testing.assert_allclose(VariationRegressor(**QUICK).fit(X, Y).predict(TEST_X), expected, rtol=1e-4)


def test_an_offset_in_the_target_does_not_change_the_score():
    plain, shifted = (VariationRegressor(**QUICK).fit(X, Y.round() + offset) for offset in (0, 2.0**52))
    score = plain.score(TEST_X, TEST_Y.round())
    assert shifted.score(TEST_X, TEST_Y.round().astype(int) + 2**52) == pytest.approx(score, abs=1e-3)
    with pytest.raises(ValueError, match="y has integers that float64 would round"):
        plain.score(TEST_X, TEST_Y.astype(int) + 2**60)
    with pytest.raises(TypeError, match="y holds dates"):
        VariationRegressor(**QUICK).fit(X, pd.to_datetime(Y))


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1150, 10)), rng.normal(size=1150)
    assert VariationRegressor(**QUICK).fit(x[:150], y[:150]).score(x[150:], y[150:]) > -0.1


@pytest.mark.parametrize(
    ("options", "x", "error", "message"),
    [
        ({}, X.assign(day=pd.Timestamp("2020-01-01")), TypeError, "'day' holds dates"),
        ({}, X.assign(code=[1, "a"] * 120), TypeError, "'code' holds mixed"),
        ({}, X.assign(dose=np.inf), ValueError, "'dose' has infinite values"),
        ({}, X[:100], ValueError, "inconsistent numbers of samples"),
        ({"num_folds": 1}, X, ValueError, "num_folds must be at least 2"),
        ({"hidden_layer_sizes": (8, 0)}, X, ValueError, "hidden_layer_sizes must be at least 1"),
    ],
)
def test_bad_input_names_its_cause(options, x, error, message):
    with pytest.raises(error, match=message):
        VariationRegressor(**options).fit(x, Y)


@pytest.mark.parametrize("kind", [VariationRegressor, VariationClassifier])
def test_scikit_learns_own_checks(kind):
    # Repeated rows would fall into different folds, and a weighted row falls into one.
    unmet = {"check_sample_weight_equivalence_on_dense_data": "a weight is no repeat"}
    results = estimator_checks.check_estimator(kind(**QUICK), on_skip=None, expected_failed_checks=unmet)
    assert sum(each["status"] == "passed" for each in results) > 40


def test_the_module_loads_when_it_is_first_used():
    code = "import hkjax; print(hkjax.estimators.VariationRegressor(steps=3))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert output == "VariationRegressor(steps=3)\n"
