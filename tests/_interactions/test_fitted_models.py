"""Fitted scikit-learn models on tables as people hold them, in every call that takes one."""

import datetime
import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn import (
    compose,
    ensemble,
    linear_model,
    model_selection,
    neural_network,
    pipeline,
    preprocessing,
    svm,
)

import hkjax


def table(n, seed):
    """Only dose and site interact."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "dose": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)).astype(np.float32),
            "site": pd.Series(rng.choice(["north", "south", None], n)),
            "day": pd.Timestamp("2020-01-01", tz="Europe/Paris")
            + pd.to_timedelta(rng.integers(0, 365, n), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 9000, n), "s"),
            "visits": pd.array(np.where(rng.random(n) < 0.1, None, rng.integers(0, 40, n)), "Int16"),
            "smokes": rng.random(n) < 0.3,
        }
    )
    return x, x.dose.fillna(2) * (x.site == "south") + x.day.dt.day_of_year / 200 + 0.1 * rng.normal(size=n)


X, Y = table(3000, 0)


def as_numbers(x):
    pd.testing.assert_series_equal(x.dtypes, X.dtypes)
    return x.assign(day=x.day.dt.day_of_year, wait=x.wait.dt.total_seconds(), visits=x.visits.astype(float))


def on_raw_rows(model):
    encode = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["site"]), remainder="passthrough"
    )
    return pipeline.make_pipeline(preprocessing.FunctionTransformer(as_numbers), encode, model)


@pytest.fixture(scope="module")
def regressor():
    return on_raw_rows(ensemble.HistGradientBoostingRegressor(max_iter=40, max_depth=4)).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    labels = np.where(Y > 1, "late", "early")
    return on_raw_rows(ensemble.HistGradientBoostingClassifier(max_iter=30, max_depth=3)).fit(X, labels)


def test_a_pipeline_gets_the_table_as_it_is(regressor):
    before = pickle.dumps(X)
    found = hkjax.interactions(regressor, X, num_samples=512)
    assert list(found.strongest(1)) == [("dose", "site")]
    assert found.share_by_subset["dose", "site"] > 20 * found.share_by_subset.get(("day", "wait"), 0)
    assert (found.reliable, found.score) == (True, "its predict")
    assert "step of 1 standard" in " ".join(found.notes)
    assert pickle.dumps(X) == before


def test_effects_are_in_the_columns_own_terms(regressor):
    by_day = hkjax.effect(regressor, X, "day")
    np.testing.assert_allclose(
        by_day(X), (X.day.dt.day_of_year - X.day.dt.day_of_year.mean()) / 200, atol=0.2
    )
    assert by_day.to_frame().day.dtype.kind == "M"
    assert "at day = 20" in str(by_day)
    by_dose = hkjax.effect(regressor, X, "dose")
    missing, zero = by_dose(pd.DataFrame({"dose": [np.nan, 0.0]}))
    assert missing - zero == pytest.approx(2 / 3, abs=0.12)


def test_the_report_takes_a_classifier(classifier):
    x, y = table(1000, 1)
    x, labels = x[x.site != "north"], np.where(y > 1, "late", "early")[x.site != "north"]
    found = hkjax.report(
        classifier, X, np.where(Y > 1, "late", "early"), test_data=(x, labels), num_samples=256
    )
    lines, error = found.to_dict(), 1 - classifier.score(x, labels)
    assert lines["fit"]["test error rate"]["value"] == pytest.approx(error)
    assert error < lines["guarantee"]["true error rate"]["value"] < error + 0.04
    assert next(iter(lines["effects"])) == found.effects[0].inputs[0] == "day"
    assert "decision_function for the class 'late'" in found.summary
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_the_report_notices_training_rows_with_gaps_and_other_codes(regressor):
    reused = X.site != "north"
    found = hkjax.report(regressor, X, Y, test_data=(X[reused], Y[reused]), loss_range=100, num_samples=64)
    assert "shares" in found.to_dict()["not_applicable"]["test set"]
    with pytest.raises(ValueError, match="domain is for a JAX model"):
        hkjax.report(regressor, X, Y, domain=6)


def test_variation_risk_certifies_a_pipeline_on_its_bins(classifier):
    bins = hkjax.Bins.from_data(table(500, 2)[0], [6, 3, 6, 2, 2, 2])
    labels, (fresh, y) = np.where(Y > 1, "late", "early"), table(4000, 3)
    bound = hkjax.bounds.variation_risk(classifier, X, labels, bins, unlabelled=fresh[:1000])
    assert bins.shape == (7, 3, 6, 2, 3, 2)
    assert np.mean((bound.predictor(fresh) > 0) != (y > 1)) < bound.value < 0.5
    assert 1 - classifier.score(fresh, np.where(y > 1, "late", "early")) < bound.unbinned.value < 0.7
    assert np.mean((bound.predictor(fresh) > 0) == (classifier.predict(fresh) == "late")) > 0.9
    with pytest.raises(ValueError, match="f is a classifier"):
        hkjax.bounds.variation_risk(classifier, X, labels, bins, "absolute", loss_range=1)


STUMPS = {"max_depth": 1, "n_estimators": 30, "n_jobs": 1}


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(**STUMPS, verbose=-1),
        xgboost.XGBClassifier(**STUMPS, enable_categorical=True),
        model_selection.GridSearchCV(
            lightgbm.LGBMClassifier(**STUMPS, verbose=-1), {"learning_rate": [0.2]}, cv=2
        ),
        ensemble.HistGradientBoostingClassifier(max_depth=1, max_iter=30),
    ],
)
@pytest.mark.parametrize("num_classes", [2, 3])
def test_a_classifier_is_read_by_its_additive_score(model, num_classes):
    x = as_numbers(X).astype({"site": "category"}).rename(columns={"day": "day of year"})
    found = hkjax.interactions(model.fit(x, pd.qcut(Y, num_classes, labels=False)), x, num_samples=128)
    assert max(found.strongest(order=2).values()) < 1e-4 * max(found.strongest(order=1).values())
    assert "predict_proba" not in found.score


PLAIN = np.random.default_rng(0).normal(size=(200, 2))


def test_scores_for_pairs_of_classes_are_not_taken_for_the_classes_own():
    y = (PLAIN > 0) @ [1, 2]
    model = svm.SVC(decision_function_shape="ovo").fit(PLAIN, y)
    error = hkjax.report(model, PLAIN, y, num_samples=32).to_dict()["fit"]["training error rate"]["value"]
    assert error == pytest.approx(1 - model.score(PLAIN, y), abs=0.011)
    assert model.decision_function_shape == "ovo"


def test_a_classifier_that_does_not_follow_its_score_gets_no_bound():
    y = PLAIN[:, 0] > 0
    model = model_selection.FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.95).fit(
        PLAIN, y
    )
    with pytest.raises(ValueError, match="tuned threshold"):
        hkjax.report(model, PLAIN, y)
    with pytest.raises(ValueError, match="tuned threshold"):
        hkjax.bounds.variation_risk(model, PLAIN, y, hkjax.Bins.from_box(2, 2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_label_of_a_multilabel_model_counts():
    model = neural_network.MLPClassifier((8,), learning_rate_init=0.05, max_iter=50, random_state=0).fit(
        PLAIN, PLAIN > 0
    )
    assert hkjax.effect(model, PLAIN, 0).share == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="several targets"):
        hkjax.report(model, PLAIN, PLAIN > 0)


def test_a_model_that_takes_no_gaps_names_the_column():
    x = as_numbers(X)[["day", "dose"]]
    with pytest.raises(ValueError, match=r"'dose' has a missing value.*f does not accept"):
        hkjax.interactions(linear_model.LinearRegression().fit(x.fillna(0), Y), x)


DAYS = [None if k % 9 == 0 else datetime.date(2020, 1, 1) + datetime.timedelta(k) for k in range(200)]
COLUMNS = {
    "day": DAYS,
    "count": [None if k % 7 == 0 else k % 50 for k in range(200)],
    "id": [2**60 + 2**50 * k + 1 for k in range(200)],
    "site": ["a", "b", None, "c"] * 50,
}


@pytest.mark.parametrize(
    "x",
    [
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
        pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"day": "datetime64[s]", "site": "category"}),
    ],
)
def test_a_black_box_gets_the_callers_library_and_dtypes(x):
    def predict(rows):
        assert type(rows) is type(x)
        assert str(getattr(rows, "schema", None) or rows.dtypes) == str(
            getattr(x, "schema", None) or x.dtypes
        )
        own = pl.DataFrame(pa.table(rows))
        return own["count"].fill_null(100).fill_nan(100).to_numpy() * own["day"].is_null().to_numpy()

    found = hkjax.interactions(predict, x, black_box="batch", num_samples=2048)
    assert [subset for subset, value in found.strongest().items() if value] == [("day", "count")]

    class Model:
        def predict(self, rows):
            return predict(rows)

    bins, y = hkjax.Bins.from_data(x[:77], 3), np.zeros(100)
    bound = hkjax.bounds.variation_risk(Model(), x[100:], y, bins, "absolute", loss_range=100)
    np.testing.assert_array_equal(bound.predictor(x) > 0, [day is None for day in DAYS])


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_black_box_gets_the_callers_array_dtype(dtype):
    def predict(rows):
        assert rows.dtype == dtype
        return rows.prod(axis=1)

    x = np.random.default_rng(0).integers(0, 100, (500, 2)).astype(dtype)
    assert hkjax.interactions(predict, x, black_box="batch").by_subset[0, 1] == pytest.approx(
        x.std(axis=0).prod(), rel=1e-4
    )
