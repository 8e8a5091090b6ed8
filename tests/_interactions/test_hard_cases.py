"""Simulators, rare levels, coded columns and odd cells: the right number, or a doubt."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hkjax
from hkjax import interactions, measures
from hkjax._terms.black_box import BlackBox

X = np.random.default_rng(0).normal(size=(2000, 4))


def pair(found, subset=(0, 1)):
    assert found.reliable
    return found.by_subset[subset]


@pytest.mark.parametrize("takes", ["batch", "example"])
@pytest.mark.parametrize("is_seeded", [False, True])
def test_a_noisy_simulator_is_refused(takes, is_seeded):
    rng = np.random.default_rng(0)

    def simulate(x):
        noise = np.random.default_rng(0) if is_seeded and takes == "batch" else rng
        return x.sum(axis=-1) + 0.1 * noise.normal(size=x.shape[:-1])

    for call in (interactions, lambda *arguments, **options: hkjax.effect(*arguments, 0, **options)):
        with pytest.raises(hkjax.NotApplicableError, match="f is noisy"):
            call(simulate, 2, black_box=takes)


def test_a_slow_simulator_keeps_to_the_budget_or_is_refused(monkeypatch):
    calls = []
    monkeypatch.setattr(time, "perf_counter", lambda: 0.005 * len(calls))

    def simulate(x):
        calls.append(1)
        return x[0] * x[1] + x[2]

    with pytest.raises(ValueError, match="budget=2"):
        interactions(simulate, 3, black_box="example", budget=2)
    assert time.perf_counter() < 0.5
    calls.clear()
    assert pair(interactions(simulate, 3, black_box="example", budget=20)) == pytest.approx(1)
    assert 5 < time.perf_counter() < 20


@pytest.mark.parametrize("takes", ["batch", "example"])
def test_a_black_box_may_reuse_its_output_array(takes):
    buffer = np.zeros(2**21)

    def simulate(x):
        out = buffer[: x[..., 0].size]
        out[:] = x[..., 0] * x[..., 1]
        return out

    assert pair(interactions(simulate, 2, black_box=takes)) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:.*a few samples carry")  # as twenty rows do
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("norm", "truth"), [("l1", 0.2), ("l2", 100 * 0.002**0.5)])
def test_a_rare_level_is_visited_and_weighted(seed, norm, truth):
    x = np.random.default_rng(seed).normal(size=(20_000, 8))
    x[:, 0] = np.arange(len(x)) % 1000 == 7

    def f(x):
        return 100 * x[:, 0] * x[:, 1] + 50 * x[:, 0] * x[:, 3] * x[:, 4]

    found = interactions(f, x, jax.random.key(seed), black_box="batch", num_samples=512, norm=norm)
    assert found.by_subset[0, 1] == pytest.approx(truth, rel=0.2)
    assert found.by_subset[3, 4] == pytest.approx(50 * 0.001 ** (1 / int(norm[1])), rel=0.5)


def test_a_rare_level_of_a_marginal_is_visited_and_weighted():
    measure = measures.Product([stats.bernoulli(1e-4), stats.norm()])
    found = interactions(lambda x: 1000 * x[0] * x[1], measure, num_samples=512)
    assert found.by_subset[0, 1] == pytest.approx(0.2, rel=0.2)


@pytest.mark.parametrize("levels", [(0.0, 1.0), (0.0, 1.0, 2.0), (-0.37, 1.9)])
def test_a_float_column_of_few_values_is_a_category(levels):
    x = np.column_stack([X[:, 0], np.resize(levels, len(X))])

    def f(x):
        return x[0] * jnp.tanh(8 * (x[1] - 0.5)) / 2

    effects = np.tanh(8 * (np.array(levels) - 0.5)) / 2
    assert pair(interactions(f, x)) == pytest.approx(np.abs(effects[:, None] - effects).mean(), rel=0.03)


@pytest.mark.parametrize("form", ["frame", "mapping", "black box"])
def test_integers_of_many_values_are_quantities(form):
    ages = np.random.default_rng(1).integers(18, 80, len(X))
    x, truth = {"age": ages, "b": X[:, 0]}, np.abs(np.cos(ages / 3) / 3).mean() * ages.std()
    if form == "mapping":
        found = interactions(lambda age, b: jnp.sin(age / 3) * b, x)
    elif form == "frame":
        found = interactions(lambda row: jnp.sin(row[0] / 3) * row[1], pd.DataFrame(x))
    else:
        found = interactions(lambda x: np.sin(x.age / 3) * x.b, pd.DataFrame(x), black_box="batch")
    assert pair(found, ("age", "b")) == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize(
    "read", [lambda table, code: table[code], lambda table, code: jax.nn.one_hot(code, 40) @ table]
)
def test_integers_that_f_reads_as_codes_stay_codes(read):
    table, codes = jnp.asarray(X[:40, 1], np.float32), np.arange(len(X)) % 40
    found = interactions(lambda code, b: read(table, code) * b, {"code": codes, "b": X[:, 0]})
    assert pair(found, ("b", "code")) == pytest.approx(np.abs(X[:40, 1, None] - X[:40, 1]).mean(), rel=0.05)


@pytest.mark.parametrize(("marginal", "mean_slope"), [(stats.lognorm(1), np.e**0.5), (stats.gamma(3), 0.5)])
def test_differences_stay_inside_the_support(marginal, mean_slope):
    measure = measures.Product([marginal, stats.uniform()])
    found = interactions(lambda x: np.log(x[:, 0]) * x[:, 1], measure, black_box="batch")
    assert pair(found) == pytest.approx(mean_slope * marginal.std() / 12**0.5, rel=0.04)


@pytest.mark.parametrize("rows", [[1234], range(7, 2000, 20)])
def test_a_sentinel_is_named(rows):
    x = X.copy()
    x[list(rows), 0] = -9999
    with pytest.warns(hkjax.UnreliableWarning, match=f"column 0 has -9999 in row {rows[0]}"):
        assert not interactions(lambda x: 0.05 * x[0] * jnp.tanh(x[1]), x).reliable
    with pytest.warns(hkjax.UnreliableWarning, match="-9999"):
        assert not hkjax.effect(lambda x: 0.05 * x[0] * jnp.tanh(x[1]), x, 1).reliable
    assert interactions(lambda x: x[1] * x[2], x).reliable


def test_a_long_tail_is_no_sentinel():
    assert interactions(lambda x: x[0] * x[1], np.exp(X)).reliable


@pytest.mark.parametrize("kink", [1e-6, 0.1])
def test_a_step_that_blurs_f_is_shortened(kink):
    found = interactions(lambda x: jnp.sin(12 * x[0]) * x[1] + kink * jax.nn.relu(x[0] + x[1]), X)
    assert pair(found) == pytest.approx(24 / np.pi, rel=0.06)
    assert "step of 0.0625" in " ".join(found.notes)


def test_detail_finer_than_the_second_step_is_in_doubt():
    def f(x):
        return np.sin(60 * x[:, 0]) * x[:, 1]

    with pytest.warns(hkjax.UnreliableWarning, match="lower step"):
        assert not interactions(f, measures.Product([stats.norm()] * 2), black_box="batch").reliable


def test_collinear_columns_are_named():
    x = pd.DataFrame(X, columns=list("abcd"))
    assert interactions(jnp.sum, x).collinear == ()
    x = x.assign(twin=x.a + 0.05 * x.d.to_numpy()[::-1], total=x.b + x.c, steep=np.exp(2 * x.d))
    found = interactions(jnp.sum, x)
    assert found.collinear == (("a", "twin"), ("b", "c", "total"), ("d", "steep"))
    assert "cannot tell a, twin apart" in str(found)


def test_a_wiggle_has_a_large_value_and_a_small_share():
    found = interactions(lambda x: x[0] * x[1] + 0.05 * jnp.sin(6 * x[2]) * jnp.sin(6 * x[3]), X)
    assert list(found.strongest(2).values()) == pytest.approx([1, 0.73], rel=0.05)
    assert found.share_by_subset[0, 1] == pytest.approx(1, abs=0.03)
    assert found.share_by_subset[2, 3] < 0.002
    frame = found.to_frame()
    assert dict(zip(frame.inputs, frame.share, strict=True)) == found.share_by_subset
    assert "share ≈ 0.0" in str(found)


def test_weights_count_like_repeated_rows():
    x, weights = np.column_stack([X[:600, :2], X[:600, 2] > 0]), (1 + 2 * (X[:600, 2] > 0)) * (X[:600, 0] < 1)

    def f(x):
        return x[0] ** 2 * x[1] + x[1] * x[2]

    weighted, repeated = interactions(f, x, sample_weight=weights), interactions(f, x.repeat(weights, axis=0))
    assert weighted.by_subset == pytest.approx(repeated.by_subset, rel=0.03, abs=1e-5)
    assert weighted.by_subset[0, 1] < 0.85 * interactions(f, x).by_subset[0, 1]
    assert hkjax.effect(f, x, 1, sample_weight=weights).share == pytest.approx(
        hkjax.effect(f, x.repeat(weights, axis=0), 1).share, abs=0.03
    )


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        (X, np.ones(3), "one weight for each"),
        (X, -np.ones(2000), "negative"),
        (X, np.zeros(2000), "zero"),
        (3, [1], "for rows"),
    ],
)
def test_bad_weights_are_refused(x, weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        interactions(jnp.sum, x, sample_weight=weights)


def test_a_missing_value_is_a_state_of_its_own():
    x = X.copy()
    x[::4, 0] = np.nan
    found = interactions(lambda x: jnp.where(jnp.isnan(x[0]), 5 * x[1], x[0] * x[2]), x)
    assert pair(found) == pytest.approx(5 * 2 * 0.25 * 0.75, rel=0.05)
    assert pair(found, (0, 2)) == pytest.approx(0.75**2 + 2 * 0.25 * 0.75 * (2 / np.pi) ** 0.5, rel=0.06)


@pytest.mark.parametrize("offset", [1e3, 1e7])
def test_a_pair_that_rounding_makes_up_lies_within_its_error(offset):
    found = interactions(lambda x: (offset + np.sin(x).sum(axis=1)).astype(np.float32), X, black_box="batch")
    assert 0 < pair(found) < 2 * found.stderr_by_subset[0, 1]


@pytest.mark.parametrize("seconds", np.geomspace(0.002, 0.03, 8))
def test_a_slow_black_box_gets_a_default_that_fits_its_budget(monkeypatch, seconds):
    monkeypatch.setattr(BlackBox, "try_out", lambda self, *_: setattr(self, "seconds_per_row", seconds))
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=250), rng.integers(2, size=250)])
    found = hkjax.interactions(lambda rows: np.prod(rows, axis=1), x, black_box="batch", budget=200)
    assert 20 < 8 * seconds * found.num_samples <= 200  # the three terms have eight corners
    assert found.by_subset[0, 1] == pytest.approx(0.5, rel=0.3)


def test_a_busy_spell_does_not_make_a_quick_batch_look_slow(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def f(rows):
        clock[0] += 3 if len(rows) == 16 else 0.001
        return np.prod(rows[:, :2], axis=1)

    assert hkjax.effect(f, X, (0, 1), black_box="batch").share == pytest.approx(1, abs=0.1)
