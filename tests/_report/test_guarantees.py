"""The best guarantee, the bounds that are skipped, and the budget."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hkjax
from hkjax._koksma_hlawka.floors import floors
from hkjax._koksma_hlawka.forms import Sample
from hkjax._koksma_hlawka.reading import read_integrand

X = np.random.default_rng(0).random((400, 2))
SAMPLED = {"plain": "Koksma–Hlawka (plain)", "subsets": "Koksma–Hlawka (subsets)", "l2": "Koksma–Hlawka (L2)"}
QUICK = {"orders": 1, "num_samples": 256, "progress": False}


def wave(x):
    return jnp.sin(9 * x[0]) * jnp.sin(9 * x[1])


def zero(x):
    return 0 * x[0]


def test_the_floors_match_the_closed_form_where_a_grid_is_exact():
    # The terms of 3 x0 x2 + x2 at the upper corner are 3, 4 and 3, and the middle coordinate has no width.
    measure = hkjax.measures.Unknown(hkjax.Box([0, 5, 0], [1, 5, 1]))
    points = np.insert(X, 1, 5, axis=1)
    integrand, *_ = read_integrand(lambda x: (3 * x[0] + 1) * x[2], points, measure, None, None, None, None)
    sample = Sample(points, measure, "upper", 0.05, 1.0, False)
    terms = {(0,): 3.0, (2,): 4.0, (0, 2): 3.0}
    expected = {
        form: hkjax.koksma_hlawka(integrand.function, points, measure, form=form, variation=terms).value
        for form in ("plain", "subsets")
    }
    # Three unit weights give seven subsets, whose mean order is 12/7.
    mean_log = np.log(((4 / 3) ** 3 - 1) / 0.05) + 12 / 7 * np.log(3)
    expected["l2"] = 34**0.5 * (7 / 400) ** 0.5 * (0.5 + (mean_log / 2) ** 0.5)
    assert floors(integrand, sample) == pytest.approx(expected)


def test_a_skipped_bound_keeps_its_entry_and_is_vacuous_when_computed():
    options = {"teacher": zero, "domain": 2, **QUICK}
    skipping = hkjax.report(wave, X, X[:, 0], **options)
    found = skipping.to_dict()
    whole = hkjax.report(wave, X, X[:, 0], forms=list(SAMPLED), **options).to_dict()
    assert whole["skipped"] == {}
    for form, name in SAMPLED.items():
        assert found["skipped"][name] == f'forms=["{form}"]'
        assert found["bounds"][name].keys() == whole["bounds"][name].keys() | {"floor"}
        assert found["bounds"][name]["value"] is None
        assert found["bounds"][name]["kind"] == whole["bounds"][name]["kind"] == "vacuous"
        assert 1 < found["bounds"][name]["floor"] < 1.1 * whole["bounds"][name]["value"]
        (row,) = (row for row in repr(skipping).splitlines() if name in row)
        assert f'skipped  forms=["{form}"]' in row


def test_a_bound_that_can_be_informative_is_computed():
    found = hkjax.report(lambda x: x[0] * x[0], X, X[:, 0], teacher=zero, domain=2, **QUICK).to_dict()
    assert found["skipped"] == {}
    assert {found["bounds"][name]["kind"] for name in SAMPLED.values()} == {"estimate"}
    assert found["guarantee"] == {}  # A sampled variation proves nothing.
    assert "pass test_data and loss_range" in found["not_applicable"]["guarantee"]


def test_the_guarantee_is_the_least_bound_and_counts_the_others():
    y = (X[:, 0] > 0.5) ^ (np.arange(400) % 10 == 0)
    split = [([[1.0], [0.0]], [-0.5])]
    found = hkjax.report(split, X[:200], y[:200], test_data=(X[200:], y[200:]), forms=(), **QUICK)
    line = found.to_dict()["guarantee"]["true error rate"]
    assert line["value"] == pytest.approx(stats.binomtest(20, 200, alternative="less").proportion_ci().high)
    assert "test set" in line["note"]
    assert "assumes that the test rows played no part" in line["note"]
    assert "the least of 4 bounds, at most 0.2" in line["note"]  # finite class, VC and margin too
    headings = repr(found).split("\n\n")[1:5]
    assert [each.splitlines()[0].partition(",")[0] for each in headings] == [
        "Fit",
        "Effects that matter most",
        "Best guarantee",
        "Bounds on the gap",
    ]


def test_a_known_measure_gives_a_guarantee_that_cannot_fail():
    ridge, flat = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])], [([[0.0], [0.0]], [0.0])]
    found = hkjax.report(ridge, X, X[:, 0], teacher=flat, loss="absolute", measure=2, progress=False)
    line = found.to_dict()["guarantee"]["true absolute loss to the teacher"]
    assert 1 / 6 < line["value"] < 0.5
    assert "fails" not in line["note"]


def test_the_budget_sets_the_orders_and_names_what_it_leaves_out():
    x = np.random.default_rng(0).random((50, 5))
    options = {"num_samples": 16, "forms": ["plain"], "progress": False}
    found = {budget: hkjax.report(jnp.prod, x, x[:, 0], budget=budget, **options) for budget in (1e-9, 2)}
    assert [max(each.variation.by_order) for each in found.values()] == [1, 5]
    assert "budget=1e-09" in found[1e-9].to_dict()["not_applicable"]["interactions"]
    assert "raise budget" in found[2].to_dict()["not_applicable"]["Koksma–Hlawka (plain)"]
