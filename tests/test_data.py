"""Data as people hold it gives the clean result, or a message that names the cause."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import hkjax
from hkjax import bounds, complexity
from hkjax._checks import as_key
from hkjax.measures import Empirical, HeldOut, Product, Unknown

RNG = np.random.default_rng(0)
X = RNG.random((30, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"])
SWAPPED = FRAME[["b", "a"]]
THREE = [(np.array([[4.0, -4, 0], [0, 0, 4]]), np.array([-2.0, 2, -2]))]
CLASSES = (X @ THREE[0][0] + THREE[0][1]).argmax(axis=1)
ONE = [(np.array([[3.0], [-2]]), np.array([-0.5]))]
ZERO_ONE = (X[:, 0] > 0.5).astype(int)


@pytest.mark.parametrize(
    "call",
    [
        lambda: hkjax.star_discrepancy(FRAME, Empirical(SWAPPED)),
        lambda: hkjax.star_discrepancy(FRAME, HeldOut(SWAPPED)),
        lambda: hkjax.star_discrepancy(FRAME, hkjax.Box.from_data(SWAPPED)),
        lambda: hkjax.l2_discrepancy(FRAME, Empirical(SWAPPED)),
        lambda: hkjax.weighted_l2_discrepancy(FRAME, input_weights=SWAPPED.std()),
        lambda: hkjax.local_discrepancy(FRAME, SWAPPED.iloc[0]),
        lambda: hkjax.koksma_hlawka(jnp.prod, FRAME, Unknown(hkjax.Box(SWAPPED.min(), SWAPPED.max()))),
        lambda: hkjax.koksma_hlawka(
            ONE, FRAME, Empirical(SWAPPED.assign(y=1)), labels=ZERO_ONE, loss="hinge"
        ),
        lambda: hkjax.report(ONE, FRAME, X[:, 0], domain=hkjax.Box.from_data(SWAPPED)),
        lambda: hkjax.variation_penalty(jnp.prod, hkjax.Box.from_data(FRAME), None, around=SWAPPED),
        lambda: hkjax.hardy_krause(jnp.prod, hkjax.Box.from_data(FRAME), anchor=SWAPPED.median()),
        lambda: hkjax.Box(FRAME.min(), SWAPPED.max()),
        lambda: Empirical(FRAME, hkjax.Box.from_data(SWAPPED)),
    ],
)
def test_columns_in_two_orders_are_refused(call):
    with pytest.raises(ValueError, match=r"columns \['[ab]', '[ab]'\].*another place"):
        call()


@pytest.mark.parametrize("other", [FRAME, X, pd.DataFrame(X, columns=["u", "v"]), pd.DataFrame(X)])
def test_the_same_or_unrelated_names_go_by_position(other):
    assert hkjax.star_discrepancy(FRAME, Empirical(other)).upper == 0


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pd.array([1, None], "Int64"), "missing"),
        (pd.array([True, None], "boolean"), "missing"),
        ([1.0, np.inf], "infinite"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "dates"),
        (pd.to_timedelta([1, 2], "D"), "dates or times"),
        (pd.period_range("2020", periods=2), "not real numbers"),
        ([datetime.date(2020, 1, 1)] * 2, "dates"),
        (["red", "blue"], "text"),
        (["1.5", "2"], "text"),
        (["red", 1], "mixed"),
        ([1j, 2], "complex"),
        (pd.Series([1j, 2], dtype=object), "complex"),
        ([decimal.Decimal("NaN"), decimal.Decimal(1)], "missing"),
        (pd.Categorical(["red", None]), "missing"),
        (pd.Categorical([4, None]), "missing"),
        (pd.arrays.SparseArray([1.0, np.nan]), "missing"),
        (pd.arrays.ArrowExtensionArray(pa.array([4, None]).dictionary_encode()), "missing"),
    ],
)
def test_a_column_at_fault_is_named_with_its_cause(column, cause):
    with pytest.raises((TypeError, ValueError), match=rf"column 'odd'.*{cause}"):
        hkjax.Box.from_data(pd.DataFrame({"fine": [0.0, 1.0], "odd": column}))


MASKED = np.ma.masked_equal([[0.0], [1.0], [-999.0]], -999)


@pytest.mark.parametrize(
    "call",
    [
        lambda: hkjax.Box.from_data(MASKED),
        lambda: hkjax.Box.from_data(list(MASKED)),
        lambda: hkjax.Box.from_data(MASKED.astype(int)),
        lambda: hkjax.local_discrepancy([[0.5]], MASKED),
        lambda: complexity.margins(ONE, X[:3], np.ma.masked_equal([0, 1, 1], 0)),
        lambda: bounds.empirical_rademacher(MASKED),
    ],
)
def test_a_masked_entry_is_missing(call):
    with pytest.raises(ValueError, match="missing"):
        call()


def test_a_masked_array_without_masked_entries_is_plain_data():
    assert hkjax.Box.from_data(MASKED[:2]).upper == 1


@pytest.mark.parametrize(("loss", "truth"), [("logistic", (2 / (1 + np.exp(-2))) ** 2), ("hinge", 4)])
@pytest.mark.parametrize("label", [0, -1])
def test_either_negative_label_gives_the_same_fisher_rao_norm(loss, truth, label):
    assert complexity.fisher_rao([([[2.0]], None)], [[1.0]], [label], loss) == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_labels_that_are_not_two_classes_are_refused(loss):
    for labels in ([-1, 0, 1], [0, 1, 3]):
        with pytest.raises(ValueError, match="takes two classes"):
            complexity.fisher_rao(ONE, X[:3], labels, loss)


@pytest.mark.parametrize(("loss", "form"), [("logistic", "plain"), ("hinge", "lipschitz")])
def test_koksma_hlawka_reads_every_pair_of_labels_alike(loss, form):
    def bound(negative, positive):
        y = np.where(ZERO_ONE, positive, negative)
        population = Empirical(np.column_stack([X, y]), hkjax.Box([0, 0, negative], [1, 1, positive]))
        options = {"grid_size": 4} if form == "lipschitz" else {"num_samples": 256}
        found = hkjax.koksma_hlawka(ONE, X[:20], population, labels=y[:20], loss=loss, form=form, **options)
        return found.variation, found.discrepancy, found.trivial

    np.testing.assert_allclose([bound(-1, 1), bound(1, 2)], [bound(0, 1)] * 2, rtol=1e-4)


def test_a_teachers_hard_labels_are_read_alike():
    def spread(negative):
        def teacher(x):
            return jnp.where(x[0] > 0.5, 1.0, negative)

        return hkjax.koksma_hlawka(ONE, X, 2, teacher=teacher, loss="logistic", variation=99.0).trivial

    assert spread(-1.0) == pytest.approx(spread(0.0))


SPELLINGS = {
    "from one": CLASSES + 1,
    "text": np.array(["ant", "bee", "cow"])[CLASSES],
    "a Series of text": pd.Series(np.array(["ant", "bee", "cow"])[CLASSES]),
    "categories": pd.Categorical.from_codes(CLASSES, ["z", "m", "a"]),
    "numeric categories": pd.Series(pd.Categorical.from_codes(CLASSES, [30, 10, 20])),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_classes_under_any_spelling(name):
    measure = Unknown(hkjax.Box(0, np.ones(5)))
    for call in (
        lambda y: complexity.margins(THREE, X, y),
        lambda y: complexity.fisher_rao(THREE, X, y, "cross_entropy"),
        lambda y: bounds.spectral_margin(THREE, X, y, 1.0).terms["ramp_loss"],
        lambda y: (
            hkjax.koksma_hlawka(THREE, X, measure, labels=y, loss="cross_entropy", lipschitz=99).trivial
        ),
    ):
        np.testing.assert_allclose(call(SPELLINGS[name]), call(CLASSES), rtol=1e-6)


def test_a_report_states_the_classes_order_and_keeps_it_for_the_test_rows():
    def fit(y):
        few = CLASSES > 0  # the test rows lack a class
        options = {"orders": 1, "num_samples": 16, "forms": (), "progress": False}
        return hkjax.report(THREE, X, y, test_data=(X[few], y[few]), **options)

    assert fit(SPELLINGS["text"]).to_dict()["fit"] == fit(CLASSES).to_dict()["fit"]
    assert "in the order 'ant', 'bee', 'cow'" in fit(SPELLINGS["text"]).summary


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cow", "ant", "bee"], r"order of the classes in y is ambiguous.*\['cow', 'ant', 'bee'\]"),
        (["ant", "bee", "bee"], "2 classes but the model tells 3 apart, so their order is ambiguous"),
    ],
)
def test_an_order_that_cannot_be_told_is_refused(names, message):
    with pytest.raises(ValueError, match=message):
        complexity.margins(THREE, X, np.array(names)[CLASSES])


def test_a_missing_class_label_is_refused():
    with pytest.raises(ValueError, match=r"y has .* missing ones, first in row 2"):
        complexity.margins(ONE, X[:3], ["no", "yes", None])


@pytest.mark.parametrize("loss", ["cross_entropy", optax.softmax_cross_entropy_with_integer_labels])
def test_integer_labels_in_koksma_hlawka_equal_one_hot_rows(loss):
    def bound(y, loss):
        population = Empirical(np.column_stack([X, y]))
        return hkjax.koksma_hlawka(
            THREE, X[:20], population, labels=y[:20], loss=loss, form="l2", num_samples=64
        )

    ours, one_hot = bound(CLASSES, loss), bound(np.eye(3)[CLASSES], "cross_entropy")
    losses = optax.softmax_cross_entropy_with_integer_labels(
        jnp.asarray(X @ THREE[0][0] + THREE[0][1]), CLASSES
    )
    assert ours.discrepancy == pytest.approx(one_hot.discrepancy)
    assert ours.value > abs(losses[:20].mean() - losses.mean())
    assert callable(loss) or ours.value == pytest.approx(one_hot.value)


def test_a_product_measure_keeps_the_class_as_one_coordinate():
    measure = Product([stats.uniform(), stats.uniform(), stats.randint(0, 3)])
    bound = hkjax.koksma_hlawka(THREE, X, measure, labels=CLASSES, loss="cross_entropy", num_samples=256)
    fresh = RNG.random((10_000, 2)) @ THREE[0][0] + THREE[0][1]
    risk = (np.log(np.exp(fresh).sum(axis=1)) - fresh.mean(axis=1)).mean()
    train = optax.softmax_cross_entropy_with_integer_labels(
        jnp.asarray(X @ THREE[0][0] + THREE[0][1]), CLASSES
    )
    assert abs(risk - train.mean()) < bound.value < np.inf


@pytest.mark.parametrize(
    "y",
    [
        pd.Categorical([2, 1], categories=[2, 1, 3]),
        pd.Categorical([1, 2], categories=[1, 2, 3]),
        pd.DataFrame({"y": pd.Categorical(["b", "a"], categories=["b", "a", "c"])}),
    ],
)
def test_categories_give_the_order_even_if_a_class_is_absent(y):
    assert complexity.margins(lambda scores: scores, np.eye(3)[:2], y).tolist() == [1, 1]


@pytest.mark.parametrize(
    "y",
    [
        ["yes", "no"],
        pl.Series(["yes", "no"], dtype=pl.Categorical),
        pl.Series(["a", "z"], dtype=pl.Enum(["z", "a"])),
        pl.DataFrame({"y": ["a", "z"]}, {"y": pl.Enum(["z", "a"])}),
        pa.array(["yes", "no"]).dictionary_encode(),
        pa.DictionaryArray.from_arrays([1, 0], ["z", "a"], ordered=True),
        pd.cut([9, 1], 2),
        pd.Series([2, 1], dtype=object),
    ],
)
def test_the_first_label_to_appear_is_not_the_first_class(y):
    found = complexity.margins(lambda row: 8 * (row[0] - 0.5), [[0.9], [0.1]], y)
    np.testing.assert_allclose(found, [3.2, 3.2], rtol=1e-6)


def test_categories_are_no_quantities():
    with pytest.raises(TypeError, match="y holds text or categories, where numbers are needed"):
        hkjax.kernels.least_squares(hkjax.kernels.gaussian(), X[:2], pd.Categorical(["a", "b"]))


def test_a_measure_with_other_codes_is_refused():
    def table(*levels):
        return pd.DataFrame({"site": pd.Categorical(["a", "b", "b"], levels)})

    assert hkjax.star_discrepancy(table("b", "a"), Empirical(table("b", "a"))).upper == 0
    with pytest.raises(ValueError, match=r"'site' has the categories \['a', 'b'\], but measure has"):
        hkjax.star_discrepancy(table("a", "b"), Empirical(table("b", "a")))
    y = np.where(ZERO_ONE, "yes", "no")
    population = Empirical(FRAME.assign(y=pd.Categorical(y, ["yes", "no"])))
    with pytest.raises(ValueError, match="measure's last column has the categories"):
        hkjax.koksma_hlawka(ONE, FRAME, population, labels=y, loss="hinge")
    with pytest.raises(ValueError, match="measure's last column has the categories"):
        hkjax.report(ONE, FRAME, y, measure=population)


@pytest.mark.parametrize("is_traced", [False, True])
def test_the_fisher_rao_norm_keeps_the_labels_digits(is_traced):
    weight = 2.0**30
    residuals = 20 * np.random.default_rng(0).normal(size=30)

    def norm(weights, loss="squared"):
        return complexity.fisher_rao([(weights, None)], np.ones((30, 1)), weight + residuals, loss)

    found = (jax.jit(norm) if is_traced else norm)(np.array([[weight]]))
    assert found == pytest.approx(np.mean((2 * residuals * weight) ** 2), rel=1e-4)
    with pytest.raises(hkjax.NotApplicableError, match="too large for its spread"):
        norm(np.array([[weight]]), lambda p, y: (p - y) ** 2)


def test_labels_that_would_lose_their_digits_give_no_bound():
    y = 1.7e9 + 20 * X[:, 0]
    measure = Unknown(hkjax.Box.from_data(np.column_stack([X, y])))
    with pytest.raises(hkjax.NotApplicableError, match="labels are too large for their spread"):
        hkjax.koksma_hlawka(lambda x: 1.7e9, X, measure, labels=y, loss="squared")
    whole = 2**60 + np.arange(30)
    for held in (
        whole,
        whole.tolist(),
        pl.Series(whole),
        pd.Series(map(decimal.Decimal, whole.tolist())),
        [2**70 + k for k in range(30)],
    ):
        with pytest.raises(ValueError, match="y has integers that float64 would round by up to 29"):
            bounds.variation_risk(
                lambda x: 2.0**60, X, held, hkjax.Bins.from_box(2), "absolute", loss_range=99
            )


def test_a_predictor_is_not_rounded_into_another_under_jit():
    with jax.enable_x64():
        bins = hkjax.Bins.from_box(2, 4)
        bound = bounds.variation_risk(lambda x: 1.7e9 + x[0], X, X[:, 0], bins, "absolute", loss_range=1)
    assert bound.predictor([[0.1, 0.1]]).tolist() == [1.7e9 + 0.125]
    with pytest.raises(ValueError, match="too large for their spread"):
        jax.jit(bound.predictor)(X)


def step(x):
    return jnp.where(x[0] > 0.5, 1.0, -1.0)


BOX = hkjax.Box(0, np.ones(2))
MISORDERED = np.array(["cow", "ant", "bee"])[CLASSES]


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda upper: hkjax.Box(np.zeros(2), upper).width, [1.0, 2.0], [1.0, -2.0]),
        (lambda upper: hkjax.Box(np.zeros(2), upper).lower, [1.0, 2.0], [1.0, np.inf]),
        (lambda a: hkjax.hardy_krause(jnp.prod, BOX, anchor=a, num_samples=16).value, [0.5, 1], [0.5, 2]),
        (lambda w: hkjax.weighted_l2_discrepancy(X, input_weights=w), [1.0, 0.1], [1.0, -0.1]),
        (lambda w: hkjax.variation_penalty(jnp.prod, 2, None, order_weights=w), [1.0, 0.1], [1.0, -0.1]),
        (lambda c: hkjax.kernels.polynomial(2, c)(X[0], X[1]), 1.0, -1.0),
        (lambda x: complexity.margins(step, x, [1]), [[0.9]], [[np.nan]]),
        (lambda x: complexity.margins(step, x, [1]), [[0.9]], [[np.inf]]),
        (lambda y: complexity.margins(ONE, X[:3], y), [0, 0, 1], [-1, 0, 1]),
        (lambda y: complexity.fisher_rao(ONE, X[:3], y, "logistic"), [0, 0, 1], [-1, 0, 1]),
        (lambda y: complexity.fisher_rao(ONE, X[:3], y, "hinge"), [0, 0, 1], [0, 1, 3]),
        (lambda y: complexity.fisher_rao(ONE, X[:3], y, "absolute"), [0.0, 0, 1], [0, 1, np.nan]),
        (
            lambda order: complexity.margins(lambda x: (x @ THREE[0][0] + THREE[0][1])[order], X, MISORDERED),
            [1, 2, 0],
            [0, 1, 2],
        ),
        (hkjax.Bins.from_box(1).ranks, [[0.5]], [[np.inf]]),
    ],
)
def test_what_is_refused_outside_jit_is_nan_inside(call, good, bad, standard_promotion):
    good, bad, compiled = np.array(good), np.array(bad), jax.jit(call)
    with pytest.raises(ValueError, match=r"\w"):
        call(bad)
    assert np.isnan(compiled(bad)).all()
    np.testing.assert_allclose(compiled(good), call(good), rtol=1e-4)


@pytest.mark.parametrize("default", ["threefry2x32", "rbg", "unsafe_rbg"])
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_a_key_of_any_generator_is_taken_under_any_default(default, impl):
    with jax.default_prng_impl(default):
        typed, old = jax.random.key(7, impl=impl), jax.random.PRNGKey(7, impl=impl)
        assert as_key(typed) is typed
        for key in (as_key(old), as_key(np.asarray(old)), jax.jit(as_key)(old)):
            np.testing.assert_array_equal(jax.random.key_data(key), old)
        assert impl != default or as_key(old).dtype == typed.dtype
        assert hkjax.qmc.sobol(old, 64, 1).mean() == pytest.approx(0.5, abs=0.01)
