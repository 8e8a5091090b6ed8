"""The estimators' signs hold for all that `predict` can be given, or the fit says that they may not."""

import pickle

import numpy as np
import pandas as pd
import pytest

import hkjax
from hkjax._estimators import signed
from hkjax.estimators import VariationClassifier, VariationRegressor

QUICK = {"hidden_layer_sizes": (8,), "steps": 200, "num_folds": 2, "random_state": 0}
GRADES = ["poor", "fair", "good"]


def table(n, seed, spread=1):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "size": rng.lognormal(0, spread, n),
            "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
            "town": rng.choice(["east", "north", "west"], n),
            "age": np.where(rng.random(n) < 0.1, np.nan, spread * rng.normal(size=n)),
        }
    )
    size, age = np.log(x["size"]), x.age.fillna(-1)
    return x, size + 0.5 * np.sin(3 * size) + x.grade.cat.codes / 2 - age * (1 + 0.2 * (x.town == "west"))


X, Y = table(300, 0)
WIDE = table(3000, 1, spread=3)[0]


def test_a_regressor_has_its_signs_far_from_the_rows():
    signs = {"size": +1, "grade": +1, "age": -1, ("age", "town"): 0}
    model = pickle.loads(pickle.dumps(VariationRegressor(signs=signs, **QUICK).fit(X, Y)))
    assert model.verdict_.holds is True
    assert model.score(*table(500, 2)) > 0.88

    def change(rows, **columns):
        return model.predict(rows.assign(**columns)) - model.predict(rows)

    assert change(WIDE, size=WIDE["size"] * 1.1).min() >= -1e-12
    assert change(WIDE, grade="good").min() >= -1e-12
    assert change(WIDE, age=WIDE.age + 0.1).max() <= 1e-12
    np.testing.assert_allclose(change(WIDE.assign(town="east"), age=0.0), change(WIDE, age=0.0), atol=1e-9)


def test_a_classifier_has_them_on_its_probabilities():
    model = VariationClassifier(signs={"size": +1}, **QUICK).fit(X, np.where(Y > 0.5, "yes", "no"))
    assert model.verdict_.holds is True
    larger = WIDE.assign(size=WIDE["size"] * 1.1)
    assert (model.predict_proba(larger) - model.predict_proba(WIDE))[:, 1].min() >= -1e-12
    assert model.score(X, np.where(Y > 0.5, "yes", "no")) > 0.88


def test_the_levels_of_an_unbalanced_category_keep_their_gaps():
    codes = np.repeat([0, 1, 2], [270, 15, 15])
    x, y = (
        pd.DataFrame({"town": np.array(list("abc"))[codes], "age": X["size"]}),
        np.array([0, 0.5, 2])[codes],
    )
    model = VariationRegressor(signs={("town", "age"): 0}, **QUICK).fit(x, y)
    assert model.predict(x.iloc[[0, 270, 285]]) == pytest.approx([0, 0.5, 2], abs=0.15)


def test_a_fit_without_a_proof_warns(monkeypatch):
    monkeypatch.setattr(signed, "_ROUNDS", [signed._Round(margin=-100, decay=0, budget=1)])
    with pytest.warns(hkjax.UnreliableWarning, match="not proved"):
        assert VariationRegressor(signs={"size": -1}, **QUICK).fit(X, Y).verdict_.holds is False


@pytest.mark.parametrize(
    ("signs", "y", "message"),
    [
        ({"town": +1}, Y > 0, "unordered category"),
        ({"area": +1}, Y > 0, "'area'"),
        ({"age": -1}, X.town, "two classes"),
    ],
)
def test_bad_signs_name_their_cause(signs, y, message):
    with pytest.raises(ValueError, match=message):
        VariationClassifier(signs=signs, **QUICK).fit(X, y)
