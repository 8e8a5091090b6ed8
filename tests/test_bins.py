"""`Bins`: how columns are cut, and how rows are read."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

from hkjax import Bins, Box, bounds
from hkjax._bins.overlap import count_reused

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RNG.lognormal(size=400),
        "kind": RNG.choice(["ash", "elm", "oak"], 400),
        "grade": pd.Categorical(RNG.choice(["low", "mid", "top"], 400), ["low", "mid", "top"], ordered=True),
        "same": 7.0,
    }
)


def test_bins_have_equal_mass_and_their_medians_represent_them():
    x = RNG.lognormal(size=(808, 2)).astype(np.float32)
    snapped = Bins.from_data(x, 8).snap(x)
    for values, own in zip(x.T, snapped.T, strict=True):
        medians = np.median(np.sort(values).reshape(8, 101), axis=1)
        np.testing.assert_array_equal(own[np.argsort(values)], np.repeat(medians, 101))


@pytest.mark.parametrize("seed", range(20))
def test_snapping_is_monotone_and_idempotent_whatever_the_ties(seed):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(size=(300, 1)) * rng.choice([0.3, 3, 300])) * (
        rng.random((300, 1)) < rng.random()
    )
    most = int(rng.integers(1, 20))
    bins, probes = Bins.from_data(x, most), np.sort(rng.normal(size=(200, 1)) * 100, axis=0)
    assert len(np.unique(bins.snap(x))) == bins.shape[0] <= most
    assert set(bins.snap(probes).ravel()) <= set(x.ravel())
    assert (np.diff(bins.snap(probes), axis=0) >= 0).all()
    np.testing.assert_array_equal(bins.snap(bins.snap(probes)), bins.snap(probes))


def test_a_heavy_tie_takes_one_bin_and_leaves_the_rest_to_the_other_values():
    x = np.append(np.zeros(9000), np.arange(1, 1001))[:, None]
    _, counts = np.unique(Bins.from_data(x, 11).snap(x), return_counts=True)
    assert counts.tolist() == [9000] + [100] * 10


def test_neighbouring_floats_stay_apart():
    x = np.array([[1], [np.nextafter(np.float32(1), 2)], [np.nextafter(np.float32(1), 0)]], np.float32)
    bins = Bins.from_data(x)
    np.testing.assert_array_equal(bins.snap(x), x)
    np.testing.assert_array_equal(jax.jit(bins.snap)(x), x)


def test_a_frame_keeps_its_names_levels_and_constant_column():
    bins = Bins.from_data(FRAME, 2)
    assert dict(zip(bins.names, bins.shape, strict=True)) == {"size": 2, "kind": 3, "grade": 2, "same": 1}
    oaks = FRAME[FRAME.kind == "oak"]
    assert (bins.snap(oaks)[:, [1, 3]] == [2, 7]).all()
    assert (bins.ranks(oaks)[:, [1, 3]] == [1, 0]).all()


def test_polars_gives_the_same_as_pandas():
    plain = FRAME[["size", "kind"]]
    other = pl.DataFrame(plain.to_dict("list"))
    np.testing.assert_array_equal(Bins.from_data(other).snap(other), Bins.from_data(plain).snap(plain))


def test_a_box_gets_equal_widths():
    bins = Bins.from_box(Box([0, -4], [1, 4]), (2, 4))
    assert [each.tolist() for each in bins.edges] == [[0.5], [-2, 0, 2]]
    assert bins.snap([[0.5, -9], [0.51, 0.1]]).tolist() == [[0.25, -3], [0.75, 1]]


@pytest.mark.parametrize("method", [Bins.snap, Bins.ranks])
def test_jit_and_vmap_agree_with_numpy_on_edges_too(method):
    x = RNG.normal(size=(500, 3))
    bins = Bins.from_data(x, 6)
    probes = np.concatenate([x, np.transpose(bins.edges)])
    expected = method(bins, probes)
    np.testing.assert_allclose(jax.jit(method)(bins, probes), expected, rtol=1e-6)
    np.testing.assert_allclose(
        jax.vmap(lambda row: method(bins, row))(jnp.asarray(probes)), expected, rtol=1e-6
    )
    np.testing.assert_array_equal(method(bins, probes[7]), expected[7])
    assert np.isnan(jax.jit(method)(bins, np.array([0, np.nan, 0]))).tolist() == [False, True, False]


def test_a_mapping_of_arrays_keeps_its_structure_and_integers():
    x = {"numbers": RNG.normal(size=(100, 2)), "code": RNG.integers(0, 3, 100)}
    snapped = jax.jit(Bins.from_data(x, 4).snap)(x)
    np.testing.assert_array_equal(snapped["code"], x["code"])
    assert jnp.issubdtype(snapped["code"].dtype, jnp.integer)
    assert snapped["numbers"].shape == (100, 2)


def test_a_column_that_float32_cannot_resolve_is_not_cut_quietly():
    times = 1.7e9 + 100 * RNG.random((100, 1))
    with pytest.warns(UserWarning, match="column 0 varies too little"):
        Bins.from_data(times)
    with jax.enable_x64():
        bins = Bins.from_data(times)
    with pytest.raises(ValueError, match="Use x64 mode"):
        bins.snap(times)


def test_a_series_is_no_row():
    with pytest.raises(TypeError, match="counts as one column"):
        Bins.from_data(FRAME).snap(FRAME.iloc[0])


def test_bins_pickle_without_the_frame():
    bins = Bins.from_data(FRAME)
    stored = pickle.dumps(bins)
    assert b"pandas" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).snap(FRAME), bins.snap(FRAME))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bins.from_data([[1.0, 2.0]]), "x has one row"),
        (lambda: Bins.from_data([[1.0, np.nan], [2.0, np.nan]]), "missing in every row"),
        (lambda: Bins.from_data([[1.0], [2.0]]).snap([[np.nan]]), "missing value.*bins have none"),
        (lambda: Bins.from_data(FRAME, 0), "num_bins must be at least 1"),
        (lambda: Bins.from_data(FRAME, (4, 4)), "2 entries for 4 columns"),
        (lambda: Bins.from_box(2, 10**6), "above the limit"),
        (lambda: Bins.from_data(FRAME).snap(FRAME[["kind", "size", "grade", "same"]]), "order"),
        (lambda: Bins.from_data(FRAME).snap(FRAME.assign(kind="yew")), "yew"),
        (lambda: Bins.from_data([[0], [2]], categorical=[0]).snap([[1]]), "the level 1, which bins lack"),
        (lambda: Bins.from_box(2).snap(np.zeros((4, 3))), "Shape them as in bins"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [float, int])
def test_a_level_that_the_bins_lack_is_nan_under_jit(dtype):
    x = np.array([[4], [6], [8]], dtype)
    bins, probes = Bins.from_data(x, categorical=[0]), np.array([[4], [5], [8], [9]], dtype)
    predictor = bounds.variation_risk(lambda row: row[0] - 5.0, x[[0, 2]], [0, 1], bins).predictor
    np.testing.assert_array_equal(jax.jit(bins.snap)(probes)[:, 0], [4, np.nan, 8, np.nan])
    np.testing.assert_array_equal(jax.jit(bins.ranks)(probes)[:, 0], [-1, np.nan, 1, np.nan])
    np.testing.assert_array_equal(jax.jit(predictor)(probes), [-1, np.nan, 3, np.nan])


def test_a_rows_floats_are_nan_if_its_integer_code_is_unknown():
    x = (np.array([1.0, 2, 3]), np.array([4, 6, 8]))
    numbers, codes = jax.jit(Bins.from_data(x, categorical=[1]).snap)((x[0], np.array([4, 5, 8])))
    np.testing.assert_array_equal(numbers, [1, np.nan, 3])
    assert codes.tolist() == [4, -(2**31), 8]


def test_declared_levels_get_bins_though_no_row_has_them():
    x = pd.DataFrame(
        {"cylinders": pd.Categorical([8, 4], [8, 6, 4]), "grade": FRAME.grade[:1].repeat(2).array}
    )
    bins = Bins.from_data(x, categorical=["grade"])
    assert bins.shape == (3, 3)
    assert bins.snap(pl.DataFrame({"cylinders": [6, 6], "grade": ["top", "low"]})).tolist() == [
        [6, 2],
        [6, 0],
    ]


def independent(kind, count, rng):
    if kind == "continuous":
        return rng.normal(size=(count, 3))
    if kind == "skewed":
        return np.minimum(rng.zipf(1.3, (count, 1)), 10**6)
    return rng.integers(kind, size=(count, 2))


@pytest.mark.parametrize("kind", [2, 5, 30, 300, "skewed", "continuous"])
def test_independent_samples_share_no_rows(kind):
    rng = np.random.default_rng(0)
    for counts in [(500, 500), (30, 2000), (2000, 30), (3, 4)] * 5:
        first, second = (independent(kind, count, rng) for count in counts)
        labels = tuple(rng.integers(2, size=(count, 1)) for count in counts)
        assert count_reused(first, second, labels) == 0


@pytest.mark.parametrize("kind", [5, 30, 300, "skewed", "continuous"])
def test_copies_are_told_from_repeats(kind):
    rng = np.random.default_rng(0)
    x, y = independent(kind, 1000, rng), rng.normal(size=(1000, 1))
    for rows in (np.arange(1000), rng.permutation(1000), np.arange(300)):
        assert count_reused(x[rows], x) == len(rows)
    some = rng.permutation(1000)[:100]
    assert count_reused(x[some], x, (y[some].astype(np.float32), y)) == 100


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, jnp.bfloat16])
@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_few_continuous_rows_are_found_in_any_precision(count, dtype):
    x = np.random.default_rng(0).normal(size=(1000, 4))
    assert count_reused(x[500 - count :].astype(dtype), x[:500]) == count


def test_a_row_that_training_had_twice_hides_no_copies():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    x[1] = x[0]
    assert (count_reused(x[490:], x[:500]), count_reused(x[500:], x[:500])) == (10, 0)


def test_rows_that_only_float64_tells_apart_are_found():
    x = 1.7e9 + np.random.default_rng(0).normal(size=(1000, 1))
    assert (count_reused(x[400:], x[:500]), count_reused(x[500:], x[:500])) == (100, 0)
