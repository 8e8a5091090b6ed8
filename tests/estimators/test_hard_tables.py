"""Wild cells, many levels, gaps, large numbers and weights."""

import numpy as np
import pandas as pd
import pytest

from hkjax.estimators import VariationClassifier, VariationRegressor

SMALL = {"hidden_layer_sizes": (16,), "steps": 400, "num_folds": 3, "random_state": 0}
X = np.random.default_rng(0).normal(size=(900, 3))


def score(x, y, count=400, **options):
    return VariationRegressor(**SMALL).fit(x[:count], y[:count], **options).score(x[count:], y[count:])


@pytest.mark.parametrize("rows", [[3, 77], range(0, 400, 20)])
def test_wild_cells_do_not_squeeze_the_rest(rows):
    x, y = X.copy(), X[:, 0] + X[:, 1] * X[:, 2]
    x[list(rows)[::2], 0], x[list(rows)[1::2], 1] = 9999, -9999
    assert score(x, y) > 0.96


def test_a_hundred_levels():
    codes = np.random.default_rng(1).integers(0, 100, 2500)
    assert score(pd.DataFrame({"town": [f"t{k}" for k in codes]}), X[codes, 0], 2000) > 0.98


def test_being_missing_is_a_state_of_its_own():
    is_missing = X[:, 1] > 0.7
    x = np.column_stack([np.where(is_missing, np.nan, X[:, 0]), X[:, 2]])
    y = np.where(is_missing, 3 * X[:, 2], X[:, 0])
    model = VariationRegressor(**SMALL).fit(x[:400], y[:400])
    assert model.score(x[400:], y[400:]) > 0.97
    assert model.interactions(x).by_subset[0, 1] == pytest.approx(6 * is_missing.var(), rel=0.2)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_column_far_from_zero_is_used(form):
    steps = np.round(10 * X).astype(np.int64)
    assert score(form(steps + 17 * 10**17), X[:, 0]) > 0.98


def test_a_new_level_counts_as_unknown():
    x = pd.DataFrame({"kind": np.where(X[:400, 0] > 0, "a", "b")})
    model = VariationRegressor(**SMALL).fit(x, 10.0 * (x.kind == "a"))
    with pytest.warns(UserWarning, match="'c'.*unknown"):
        assert model.predict(pd.DataFrame({"kind": ["c"]})) == pytest.approx(5, abs=2)


def test_the_flax_model_keeps_the_digits_of_a_large_target():
    model = VariationRegressor(**SMALL).fit(X[:400], 1e9 + X[:400, 0] * X[:400, 1])
    np.testing.assert_allclose(
        model.model_(model.transform_inputs(X))[:, 0], model.predict(X), rtol=0, atol=1e-3
    )
    assert model.interactions(X).by_subset[0, 1] == pytest.approx(1, abs=0.15)


def test_weights_set_what_a_row_counts_for():
    is_heavy = np.arange(400) % 2 == 0
    y, weights = X[:400, 0] + 4 * is_heavy, np.where(is_heavy, 0.003, 0.001)
    assert VariationRegressor(**SMALL).fit(X[:400], y, weights).predict(X).mean() == pytest.approx(
        3, abs=0.25
    )
    without = VariationRegressor(**SMALL).fit(X[:400][is_heavy], y[is_heavy])
    np.testing.assert_allclose(
        VariationRegressor(**SMALL).fit(X[:400], y, is_heavy).predict(X), without.predict(X)
    )
    classifier = VariationClassifier(**SMALL).fit(X[:400], is_heavy, sample_weight=weights)
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(0.75, abs=0.06)


def test_a_missing_date_in_y_is_refused():
    with pytest.raises(TypeError, match="y holds dates"):
        VariationRegressor(**SMALL).fit(X[:3], np.array([1, "NaT", 2], "timedelta64[s]"))
