"""One table gives one answer in every call, whatever its library and its columns' storage."""

import decimal
import functools

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hkjax
from hkjax import bounds, complexity, kernels
from hkjax.estimators import VariationClassifier, VariationRegressor
from hkjax.measures import Empirical, HeldOut, Unknown

RNG = np.random.default_rng(0)
N = 64
DOSE = RNG.permutation(N) / 16 - 2  # exact in every storage
CYLINDERS = np.append(8, RNG.choice([4, 6, 8], N - 1))
FLAG = RNG.random(N) < 0.5
# The levels are not in alphabetical order, the last comes first, and no row has the first.
SITES = ["north", "west", "east"]
CODE = np.append(2, RNG.choice([1, 2], N - 1))
SITE = np.array(SITES)[CODE].tolist()
IS_HIGH = DOSE[0] <= DOSE
CLASS = np.where(IS_HIGH, "yes", "no").tolist()
TARGET = DOSE * CYLINDERS
MATRIX = np.column_stack([DOSE, CYLINDERS, FLAG, CODE])
KEY = jax.random.key(0)


def decimals(values):
    return [decimal.Decimal(each) for each in values.tolist()]


def arrow(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def dictionary(values):
    return pa.array(values).dictionary_encode()


DECLARED = pd.Categorical(SITE, SITES, ordered=True)
ORDERED_DICTIONARY = pa.DictionaryArray.from_arrays(CODE, SITES, ordered=True)
ENUM = pl.Series(SITE, dtype=pl.Enum(SITES))


def table(make, dose=DOSE, cylinders=CYLINDERS, flag=FLAG, site=DECLARED):
    return make({"dose": dose, "cylinders": cylinders, "flag": flag, "site": site})


def in_pandas(convert):
    return table(pd.DataFrame, *map(convert, (DOSE, CYLINDERS, FLAG)))


# The inputs, the classes and the targets.
STORAGES = {
    "plain": (table(pd.DataFrame), CLASS, TARGET),
    "another index": (table(pd.DataFrame).set_axis(np.arange(N)[::-1]), np.array(CLASS), TARGET.tolist()),
    "objects": (
        in_pandas(lambda each: each.astype(object)),
        pd.Series(CLASS, dtype=object),
        TARGET.astype(object),
    ),
    "decimals": (table(pd.DataFrame, decimals(DOSE)), pd.Categorical(CLASS), decimals(TARGET)),
    "sparse": (in_pandas(pd.arrays.SparseArray), pd.Index(CLASS), pd.arrays.SparseArray(TARGET)),
    "nullable": (in_pandas(pd.array), pd.array(CLASS, "string"), pd.Series(TARGET, dtype="Float64")),
    "narrow": (
        table(pd.DataFrame, DOSE.astype(np.float32), CYLINDERS.astype(np.uint8)),
        pd.Series(CLASS, dtype="category"),
        pd.Series(TARGET, dtype=np.float32),
    ),
    "arrow in pandas": (
        table(
            pd.DataFrame,
            *map(
                arrow, (pa.array(decimals(DOSE)), dictionary(CYLINDERS), pa.array(FLAG), ORDERED_DICTIONARY)
            ),
        ),
        arrow(dictionary(CLASS)),
        arrow(dictionary(TARGET)),
    ),
    "polars": (table(pl.DataFrame, site=ENUM), pl.Series(CLASS, dtype=pl.Categorical), pl.Series(TARGET)),
    "polars, wide types": (
        table(
            pl.DataFrame,
            pl.Series(DOSE).cast(pl.Decimal(9, 4)),
            pl.Series(CYLINDERS).cast(pl.Int128),
            site=ENUM,
        ),
        pl.Series(CLASS, dtype=pl.Enum(["no", "yes"])),
        pl.Series(TARGET).cast(pl.Decimal(9, 4)),
    ),
    "arrow": (table(pa.table, site=ORDERED_DICTIONARY), pa.array(CLASS), pa.array(TARGET)),
    "arrow, in chunks": (
        pa.concat_tables(
            table(pa.table, cylinders=dictionary(CYLINDERS), site=ORDERED_DICTIONARY)[part]
            for part in (slice(9), slice(9, None))
        ),
        pa.chunked_array([dictionary(CLASS[:9]), dictionary(CLASS[9:])]),
        pa.chunked_array([decimals(TARGET)]),
    ),
}


def model(row):
    return (row[0] - DOSE[0] + 0.01) * (row[1] + row[2] + row[3] ** 2)


def by_name(frame):
    columns = nw.from_native(frame).to_dict(as_series=False)
    columns["site"] = [SITES.index(each) for each in columns["site"]]
    return model(np.array(list(columns.values()), float))


def values_of(found):
    return list(found.by_subset.values())


def reported(x, y):
    found = hkjax.report(model, x, y, orders=1, num_samples=16, forms=(), progress=False)
    return [line["value"] for line in found.to_dict()["fit"].values()] + values_of(found.interactions)


def predicted(kind, x, y):
    fitted = kind((4,), steps=40, num_folds=2, random_state=0).fit(x, y)
    return [*fitted.transform_inputs(x).ravel(), fitted.score(x, y), *fitted.candidates_["held_out_loss"]]


LINEAR = [(np.array([[4.0], [0], [0], [0.1]]), np.array([-4 * DOSE[0]]))]
BINS = hkjax.Bins.from_data(table(pd.DataFrame)[:4])
BOX = hkjax.Box.from_data(MATRIX)
JOINT = Unknown(hkjax.Box.from_data(np.column_stack([MATRIX, IS_HIGH])))

# The first of these take the plain matrix too.
ON_NUMBERS = {
    "Box": lambda x, y, t: hkjax.Box.from_data(x).tree_flatten()[0],
    "Empirical": lambda x, y, t: Empirical(x).points,
    "HeldOut": lambda x, y, t: hkjax.star_discrepancy(MATRIX[:3], HeldOut(x)).lower,
    "star_discrepancy": lambda x, y, t: hkjax.star_discrepancy(x, Empirical(MATRIX[:3])).lower,
    "l2_discrepancy": lambda x, y, t: hkjax.l2_discrepancy(x, BOX),
    "weighted_l2_discrepancy": lambda x, y, t: hkjax.weighted_l2_discrepancy(x, BOX),
    "local_discrepancy": lambda x, y, t: hkjax.local_discrepancy(x, MATRIX[:5], BOX),
    "margins": lambda x, y, t: complexity.margins(model, x, y),
    "fisher_rao": lambda x, y, t: complexity.fisher_rao(LINEAR, x, t, "squared"),
    "fisher_rao, custom": lambda x, y, t: complexity.fisher_rao(LINEAR, x, t, lambda p, y: (p - y) ** 2),
    "spectral_margin": lambda x, y, t: bounds.spectral_margin(LINEAR, x, y, 1.0).terms["ramp_loss"],
    "least_squares": lambda x, y, t: kernels.least_squares(kernels.gaussian(0.1), x, t)(MATRIX[0]),
    "koksma_hlawka": lambda x, y, t: (
        hkjax.koksma_hlawka(LINEAR, x, JOINT, labels=y, loss="hinge", lipschitz=99).trivial
    ),
    "snap": lambda x, y, t: BINS.snap(x),
    "around": lambda x, y, t: hkjax.variation_penalty(model, BOX, KEY, around=x),
}
CALLS = ON_NUMBERS | {
    "interactions": lambda x, y, t: values_of(hkjax.interactions(model, x, num_samples=64)),
    "interactions of a measure": lambda x, y, t: values_of(
        hkjax.interactions(model, Empirical(x), num_samples=64)
    ),
    "black box": lambda x, y, t: values_of(hkjax.interactions(by_name, x, black_box="batch", num_samples=64)),
    "variation_penalty": lambda x, y, t: hkjax.variation_penalty(model, x, KEY),
    "data_penalty": lambda x, y, t: hkjax.data_penalty(model, x, KEY, 0.5),
    "Bins": lambda x, y, t: hkjax.Bins.from_data(x, 4).ranks(x),
    "variation_risk": lambda x, y, t: list(
        bounds.variation_risk(model, x, y, hkjax.Bins.from_box(BOX, 3)).terms.values()
    ),
    "report of classes": lambda x, y, t: reported(x, y),
    "report of targets": lambda x, y, t: reported(x, t),
    "regressor": lambda x, y, t: predicted(VariationRegressor, x, t),
    "classifier": lambda x, y, t: predicted(VariationClassifier, x, y),
}


@functools.cache
def expected(call):
    return CALLS[call](*((MATRIX, IS_HIGH * 1, TARGET) if call in ON_NUMBERS else STORAGES["plain"]))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("call", CALLS)
def test_every_call_gives_one_answer(call, storage):
    np.testing.assert_allclose(CALLS[call](*STORAGES[storage]), expected(call), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("call", sorted(CALLS.keys() - {"Bins", "regressor", "classifier"}))
def test_categories_that_are_numbers_keep_their_values(call):
    x = table(pd.DataFrame, cylinders=pd.Categorical(CYLINDERS, [8, 4, 6]), site=DECLARED.as_unordered())
    np.testing.assert_allclose(CALLS[call](x, CLASS, TARGET), expected(call), rtol=1e-5, atol=1e-7)


def test_the_pair_with_a_category_of_numbers_is_its_closed_form():
    x = pd.DataFrame({"dose": DOSE, "cylinders": pd.Categorical(CYLINDERS)})
    found = hkjax.interactions(lambda row: row[0] * row[1] ** 2, x, num_samples=4096)
    truth = DOSE.std() * np.abs(CYLINDERS[:, None] ** 2 - CYLINDERS**2).mean()
    assert found.by_subset["dose", "cylinders"] == pytest.approx(truth, rel=0.03)


TEXTS = {
    "pandas": table(pd.DataFrame, site=SITE),
    "polars": table(pl.DataFrame, site=SITE),
    "polars, categorical": table(pl.DataFrame, site=pl.Series(SITE, dtype=pl.Categorical)),
    "arrow dictionary": table(pa.table, site=dictionary(SITE)),
    "arrow dictionary in pandas": table(pd.DataFrame, site=arrow(dictionary(SITE))),
}
NEED_NO_CODES = {"snap", "black box", "Bins", "regressor", "classifier"}


@pytest.mark.parametrize("storage", TEXTS)
@pytest.mark.parametrize("call", sorted(CALLS.keys() - NEED_NO_CODES))
def test_codes_are_never_guessed_from_the_rows(call, storage):
    with pytest.raises((TypeError, ValueError), match="column 'site' holds text"):
        CALLS[call](TEXTS[storage], CLASS, TARGET)


@pytest.mark.parametrize("storage", TEXTS)
@pytest.mark.parametrize("call", sorted(NEED_NO_CODES))
def test_text_serves_where_it_is_handed_back_or_its_levels_are_stored(call, storage):
    found = CALLS[call](TEXTS[storage], CLASS, TARGET)
    if call == "Bins":  # They number the two levels that they see, in sorted order.
        np.testing.assert_array_equal(found[:, 3], np.where(CODE == 1, 1, -1))
    else:
        np.testing.assert_allclose(found, expected(call), rtol=1e-5, atol=1e-7)


COLUMNS = [list, np.array, pd.Series, pd.array, pl.Series, pa.array, lambda each: np.array(each, object)]


@pytest.mark.parametrize("column", COLUMNS)
def test_a_mapping_takes_columns_of_any_kind(column):
    x = {"dose": column(DOSE.tolist()), "flag": column(FLAG.tolist()), "site": column(SITE)}
    plain = {"dose": DOSE, "flag": FLAG, "site": SITE}
    snapped = hkjax.Bins.from_data(x, N).snap(plain)
    np.testing.assert_equal(snapped, plain | {"site": 2 - CODE})
    np.testing.assert_equal(hkjax.Bins.from_data(plain, N).snap(x), snapped)
    assert snapped["flag"].dtype == bool

    def black_box(dose, flag, site):
        return np.array(dose) * (np.array(site, object) == "west")

    found, truth = (hkjax.interactions(black_box, each, black_box="batch") for each in (x, plain))
    assert found.by_subset == truth.by_subset
    assert found.by_subset["dose", "site"] > 0.5
    for takes in (None, "example"):
        with pytest.raises((TypeError, ValueError), match=r"x\['site'\] holds text.*pd.Categorical.*pl.Enum"):
            hkjax.interactions(lambda dose, flag, site: jnp.sin(dose * site), x, black_box=takes)
