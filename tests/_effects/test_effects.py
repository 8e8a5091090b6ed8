"""Effects and their shares, against closed forms and sums written out by hand."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import hkjax
from hkjax import effect, plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8000, 3))
SITES, BY_SITE = np.array(["<b>$a", "b", "c"]), np.array([0.0, 1, 5], np.float32)
CODES = RNG.choice(3, 8000, p=[0.3, 0.6, 0.1])
FRAME = pd.DataFrame({"dose": X[:, 0], "site": pd.Categorical(SITES[CODES]), "age": 50 + 10 * X[:, 1]})


def ishigami(x):
    return jnp.sin(x[0]) + 7 * jnp.sin(x[1]) ** 2 + 0.1 * x[2] ** 4 * jnp.sin(x[0])


def by_site(row):
    return row[0] * jnp.asarray(BY_SITE)[row[1].astype(int)] + row[2] / 10


def correlated(rho):
    return np.column_stack([X[:, 0], rho * X[:, 0] + (1 - rho**2) ** 0.5 * X[:, 1]])


SOBOL = {(0,): 0.3139, (1,): 0.4424, (2,): 0, (0, 2): 0.2437, (0, 1): 0}


@pytest.mark.parametrize(
    "x",
    [
        RNG.uniform(-np.pi, np.pi, (8000, 3)),
        hkjax.Box([-np.pi] * 3, [np.pi] * 3),
        hkjax.measures.Product([stats.uniform(-np.pi, 2 * np.pi)] * 3),
    ],
)
def test_shares_are_sobols_indices(x):
    assert {u: effect(ishigami, x, u).share for u in SOBOL} == pytest.approx(SOBOL, abs=0.02)
    shares = hkjax.interactions(ishigami, x).share_by_subset
    assert {u: shares[u] for u in SOBOL} == pytest.approx(SOBOL, abs=0.02)


def test_the_error_of_a_share_covers_the_truth():
    samples = [np.random.default_rng(seed).uniform(-np.pi, np.pi, (1000, 3)) for seed in range(15)]
    found = [(effect(ishigami, x, u), SOBOL[u]) for x in samples for u in ((0,), (1,), (0, 2))]
    scores = np.abs([(each.share - truth) / each.stderr for each, truth in found])
    assert np.mean(scores < 2.2) >= 0.88
    assert np.median(scores) > 0.3


def test_a_sum_gives_each_part_back_whatever_the_correlation():
    x = correlated(0.95)
    found = effect(lambda x: jnp.tanh(x[0]) + jnp.floor(x[1]), x, 0)
    np.testing.assert_allclose(found(x), np.tanh(x[:, 0]) - np.tanh(x[:, 0]).mean(), atol=0.02)
    assert found.share == pytest.approx(
        found(x).var() / (np.tanh(x[:, 0]) + np.floor(x[:, 1])).var(), rel=1e-4
    )
    assert effect(lambda x: jnp.tanh(x[0]) + jnp.floor(x[1]), x, (0, 1)).share < 1e-8


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_a_product_of_correlated_normals(rho):
    x = correlated(rho)
    (a, b), inner = x.T, np.abs(x).max(axis=1) < 1.8
    np.testing.assert_allclose(effect(jnp.prod, x, 0)(x)[inner], rho * (a[inner] ** 2 - 1) / 2, atol=0.12)
    truth = a * b - rho * (a**2 + b**2) / 2
    np.testing.assert_allclose(effect(jnp.prod, x, (0, 1))(x)[inner], truth[inner], atol=0.15)


def test_one_input_by_hand():
    x = correlated(0.7)[:400]
    found = effect(lambda x: np.sin(x[:, 0] * x[:, 1]), x, 0, black_box="batch", num_bins=8)
    knots = np.append(x[:, 0].min(), np.sort(x[:, 0])[49::50])
    bins = np.searchsorted(knots, x[:, 0]).clip(1)
    steps = np.sin(knots[bins] * x[:, 1]) - np.sin(knots[bins - 1] * x[:, 1])
    curve = np.interp(x[:, 0], knots, np.cumsum([0, *(steps[bins == k].mean() for k in range(1, 9))]))
    np.testing.assert_allclose(found(x), curve - curve.mean(), atol=1e-12)
    assert found.to_frame()["0"].tolist() == knots.tolist()


def test_a_number_and_a_category():
    found, centred = effect(by_site, FRAME, ("site", "dose")), BY_SITE - BY_SITE[CODES].mean()
    assert np.std(found(FRAME) - X[:, 0] * centred[CODES]) < 0.1
    np.testing.assert_array_equal(found(FRAME[["site", "dose"]][:5]), found(FRAME)[:5])
    other = pl.DataFrame({"dose": X[:5, 0], "site": SITES[CODES[:5]]})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found))(other), found(FRAME)[:5])
    with pytest.raises(ValueError, match="level 'new'"):
        found(FRAME.assign(site="new"))
    with pytest.raises(ValueError, match="'dose' has a missing value"):
        found(FRAME.assign(dose=np.nan))


def test_two_categories_give_the_anova_term():
    table, x = RNG.normal(size=(3, 4)), np.column_stack([CODES, RNG.integers(0, 4, 8000)])
    p, q = (np.bincount(column) / len(x) for column in x.T)
    truth = table - p @ table - (table @ q)[:, None] + p @ table @ q
    for categorical in ((), (0, 1)):
        found = effect(
            lambda x: table[x[:, 0], x[:, 1]], x, (0, 1), black_box="batch", categorical=categorical
        )
        np.testing.assert_allclose(found(x), truth[x[:, 0], x[:, 1]], atol=0.15)


def test_the_printed_range_is_that_of_the_rows():
    found = effect(lambda x: x[0], X[:40], 0)
    assert f"from {found(X[:40]).min():+.3g} at" in str(found)


def test_levels_are_known_in_either_precision():
    x = np.column_stack([CODES / 10, X[:, 0]])
    for given, asked in ((x, x.astype(np.float32)), (x.astype(np.float32), x)):
        np.testing.assert_allclose(effect(jnp.sum, given, 0)(asked), x[:, 0] - x[:, 0].mean(), atol=1e-5)


def test_a_one_hot_block_is_one_input():
    x = pd.get_dummies(FRAME)
    found = effect(lambda row: row[2:] @ BY_SITE + row[0], x, "site", groups={"site": x.columns[2:]})
    np.testing.assert_allclose(found(x), BY_SITE[CODES] - BY_SITE[CODES].mean(), atol=1e-4)
    assert set(found.to_frame().site) == set(x.columns[2:])


def test_several_outputs_and_a_constant_input():
    x = np.column_stack([X[:, :2], np.ones(len(X))])
    found = effect(lambda x: jnp.stack([x[0], x[1], x[0] * x[2]]), x, 0)
    assert found(x).shape == (8000, 3)
    assert found.share == pytest.approx(2 / 3, abs=0.02)
    for subset in (2, (0, 2)):
        assert not effect(jnp.prod, x, subset)(x).any()


def test_an_offset_that_drowns_the_effect_is_in_doubt():
    with pytest.warns(hkjax.UnreliableWarning, match="rounding"):
        assert not effect(lambda x: 1e7 + x[0], X, 0).reliable


@pytest.mark.parametrize(
    ("subset", "options", "message"),
    [
        ("weight", {}, "subset names 'weight'"),
        (("dose", "dose"), {}, "pair of different"),
        (("dose", "age", "site"), {}, "one input, or a pair"),
        ("dose", {"num_bins": 0}, "num_bins"),
        ("dose", {"budget": 1e-9}, "budget"),
    ],
)
def test_bad_arguments_are_refused_by_name(subset, options, message):
    with pytest.raises(ValueError, match=message):
        effect(by_site, FRAME, subset, **options)


def test_a_heat_map_is_blank_where_there_are_no_rows():
    x = correlated(0.95)
    found = effect(jnp.prod, x, (0, 1), num_bins=10)
    mesh, frame = plot.effect(found).collections[0], found.to_frame()
    counts, *_ = np.histogram2d(*-x.T, [-np.unique(frame[name])[::-1] for name in "01"])
    np.testing.assert_array_equal(mesh.get_array().mask.T, counts[::-1, ::-1] == 0)
    assert 20 < mesh.get_array().mask.sum() < 80


def test_curves_and_bars_have_the_columns_names_and_units():
    ax = plot.effect(effect(by_site, FRAME, ("site", "dose")))
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == "dose"
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {
        "site = <b>\\$a",
        "site = b",
        "site = c",
    }
    curve = plot.effect(effect(by_site, FRAME, "age")).lines[1]
    np.testing.assert_allclose(curve.get_ydata(), (curve.get_xdata() - FRAME.age.mean()) / 10, atol=1e-3)
    found = effect(lambda row: jnp.asarray(BY_SITE)[row[1].astype(int)], FRAME, "site")
    bars = sorted(plot.effect(found).patches, key=lambda bar: bar.get_x())
    assert [bar.get_height() for bar in bars] == pytest.approx(BY_SITE - BY_SITE[CODES].mean(), abs=1e-4)
    assert "<b>$a" not in found._repr_html_()


@pytest.mark.parametrize(
    ("f", "subset", "truth"),
    [
        (lambda x: x[0] ** 2 + x[2], 0, 2 / 3),
        (lambda x: (x[0] ** 2 - 1) * (x[1] ** 2 - 1) + 2 * x[2], (0, 1), 1 / 2),
    ],
)
def test_a_share_is_right_where_f_bends_in_a_long_tail(f, subset, truth):
    x = np.random.default_rng(0).normal(size=(100_000, 3)).astype(np.float32)
    found = effect(f, x, subset)
    assert abs(found.share - truth) < 3 * found.stderr < 0.06
