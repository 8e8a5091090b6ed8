import functools
import itertools
import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hkjax import Box, local_discrepancy, star_discrepancy
from hkjax._budget import Budget
from hkjax._discrepancy import branch, solve
from hkjax._discrepancy.envelopes import examine, part_ends, tabulate
from hkjax._discrepancy.grid import build_grid
from hkjax.measures import Empirical, HeldOut, Product, Unknown

star = functools.partial(star_discrepancy, progress=False)
ATOMS = np.array([0, 0.25, 0.5, 1])
ATOM_MASSES = np.array([0.1, 0.4, 0.2, 0.3])


def brute_force(points, mass, anchor="lower", extra=()):
    """Every closed box with its corner at, or a hair to either side of, a coordinate that matters."""
    compare = np.less_equal if anchor == "lower" else np.greater_equal
    axes = [np.unique([*column, *extra, 0, 1]) for column in points.T]
    axes = [np.concatenate([each - 1e-13, each, each + 1e-13]) for each in axes]
    corners = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    share = compare(points, corners[:, None]).all(axis=2).mean(axis=1)
    return np.abs(share - mass(corners, compare)).max()


def uniform_mass(corners, compare):
    return np.clip(corners if compare is np.less_equal else 1 - corners, 0, 1).prod(axis=1)


def random_case(seed, kind, d=None):
    """Points with ties, duplicates and coordinates on the faces; a measure; its masses by another route."""
    rng = np.random.default_rng(seed)
    d = d or rng.integers(1, 5)
    n = rng.integers(1, [40, 25, 9, 4][d - 1])
    points = rng.random((n, d)) if seed % 2 else rng.integers(0, 5, (n, d)) / 4
    if kind == "uniform":
        return points, None, uniform_mass, ()
    if kind == "sample":
        reference = rng.integers(0, 5, (rng.integers(1, 80), d)) / 4
        return (
            points,
            Empirical(reference),
            lambda corners, compare: compare(reference, corners[:, None]).all(axis=2).mean(axis=1),
            np.arange(5) / 4,
        )

    def mass(corners, compare):
        atoms = compare(ATOMS, corners[:, :1]) @ ATOM_MASSES
        squares = np.clip(corners[:, 1:], 0, 1) ** 2
        return atoms * (squares if compare is np.less_equal else 1 - squares).prod(axis=1)

    marginals = [lambda t: (t[:, None] >= ATOMS) @ ATOM_MASSES] + [stats.beta(2, 1)] * (d - 1)
    return points, Product(marginals, d), mass, ATOMS


@pytest.fixture
def branch_only(monkeypatch):
    """No sweep and no local search, so that the branch and bound alone has to find the worst box."""
    monkeypatch.setattr(solve, "_CHEAP_SWEEP", 0)
    monkeypatch.setattr(solve, "plane_cost", lambda problem: math.inf)
    monkeypatch.setattr(solve._Solver, "_search", lambda self, operations: None)


@pytest.fixture
def plane_first(monkeypatch):
    """The envelopes of lines for even the smallest sets in the plane."""
    monkeypatch.setattr(solve, "plane_cost", lambda problem: 0 if len(problem.top) == 2 else math.inf)


@pytest.mark.parametrize("method", ["sweep", "branch_only", "plane_first"])
@pytest.mark.parametrize("anchor", ["lower", "upper"])
@pytest.mark.parametrize("kind", ["uniform", "product", "sample"])
def test_equals_brute_force_and_returns_the_worst_box(kind, anchor, method, request):
    if method != "sweep":
        request.getfixturevalue(method)
    for seed in range(12):
        points, measure, mass, extra = random_case(seed, kind, 2 if method == "plane_first" else None)
        s = star(points, measure, anchor=anchor)
        assert s.exact
        assert s.upper == pytest.approx(brute_force(points, mass, anchor, extra), abs=1e-11)
        signed = local_discrepancy(points, s.corner, measure, anchor=anchor, closed=s.closed)
        assert signed == pytest.approx(s.lower if s.closed else -s.lower, abs=1e-14)


def larger_case(seed):
    rng = np.random.default_rng(seed)
    n, d = [(150, 2), (70, 3), (22, 4), (11, 5), (6, 7)][seed % 5]
    points = rng.random((n, d)).round(1 if seed % 4 == 3 else 9)
    measure = [None, Empirical(rng.random((90, d)).round(2)), Product([stats.beta(0.8, 1.1)] * d)][seed % 3]
    return points, measure


def swept(points, measure, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(solve, "_CHEAP_SWEEP", math.inf)
        return star(points, measure).upper


@pytest.mark.usefixtures("branch_only")
@pytest.mark.parametrize("seed", range(15))
def test_branch_and_bound_equals_enumeration(seed, monkeypatch):
    points, measure = larger_case(seed)
    s = star(points, measure)
    assert s.exact
    assert s.upper == pytest.approx(swept(points, measure, monkeypatch), abs=1e-13)


@pytest.mark.usefixtures("branch_only")
@pytest.mark.parametrize("seed", [6, 1])
def test_compiled_search_keeps_float64_even_inside_a_trace(seed, monkeypatch):
    points, measure = larger_case(seed)
    monkeypatch.setattr(branch, "_OPERATIONS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(branch, "_MAX_BATCH", 2)
    dtypes, compiled, results = [], branch._examine_compiled, []

    def spy(*arguments):
        verdict = compiled(*arguments)
        dtypes.append(verdict.bound.dtype)
        return verdict

    monkeypatch.setattr(branch, "_examine_compiled", spy)
    jax.make_jaxpr(lambda: results.append(star(points, measure)))()
    assert set(dtypes) == {np.dtype(np.float64)}
    assert results[0].upper == pytest.approx(swept(points, measure, monkeypatch), abs=1e-13)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("d", "widest"), [(2, 30), (3, 20)])
def test_cell_bounds_hold_at_every_corner_and_narrowing_loses_none(d, widest, seed):
    rng = np.random.default_rng(seed)
    points = rng.random((100, d))
    measure = Empirical(rng.random((150, d))) if seed % 2 else Box(np.zeros(d), 1)
    offsets = 128 * np.arange(d, dtype=np.int32)[:, None]
    for problem in build_grid(points, measure, 1, range(d), Budget(1.0, False))[:2]:
        lo = rng.integers(0, 70, (d, 1), np.int32)
        hi = lo + rng.integers(0, widest, (d, 1), np.int32)
        corners = np.array(list(itertools.product(*map(range, lo[:, 0], hi[:, 0] + 1))))
        values = np.array([problem.at(corner) for corner in corners])
        threshold = values.max() - 0.003
        tables = tabulate(problem.plus, 128), tabulate(problem.minus, 128)
        verdict = examine(*tables, lo + offsets, hi + offsets, threshold)
        assert verdict.bound[0] >= values.max() - 1e-14
        assert (corners[values > threshold] >= part_ends(np, lo, hi, verdict.first)[0].T).all()
        assert (corners[values > threshold] <= part_ends(np, lo, hi, verdict.last)[1].T).all()


def test_every_budget_gives_a_true_and_reproducible_bracket():
    points = np.random.default_rng(0).random((200, 9))
    exact = star(points, budget=math.inf)
    brackets = [star(points, budget=budget) for budget in (1e-9, 0.01, 0.3, 0.3)]
    assert exact.exact
    assert all(s.lower <= exact.upper + 1e-14 and exact.upper < s.upper <= 1 for s in brackets)
    assert brackets[2].upper < min(brackets[0].upper, 3 * exact.upper)
    assert brackets[2].lower > 0.97 * exact.upper
    assert (brackets[2].lower, brackets[2].upper) == (brackets[3].lower, brackets[3].upper)
    assert "bracket" in repr(brackets[2])


@pytest.mark.parametrize(("n", "d", "budget"), [(300, 2, 1.0), (200, 3, 0.02), (100, 5, 1.0)])
def test_sets_too_large_for_the_tables_get_a_true_bracket(n, d, budget, monkeypatch):
    points = np.random.default_rng(1).random((n, d))
    exact = star(points).upper
    monkeypatch.setattr(branch, "TABLE_BYTES", 3000)
    monkeypatch.setattr(solve, "_CHEAP_SWEEP", 0)
    s = star(points, budget=budget)
    assert s.lower - 1e-14 <= exact <= s.upper + 1e-14 < 2 * exact
    assert s.exact == (d == 2)


def test_memory_is_bounded_for_many_points():
    points = np.random.default_rng(0).random((100_000, 2))
    tracemalloc.start()
    s = star(points, budget=0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # bit sets for the whole grid would take 5 GB
    assert 0 < s.lower <= s.upper < 0.01


def test_one_dimension_is_the_kolmogorov_smirnov_statistic():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=5000), rng.normal(size=700)
    assert star(x, Product([stats.norm()])).upper == pytest.approx(
        stats.kstest(x, "norm").statistic, abs=1e-14
    )
    assert star(x, Empirical(y)).upper == pytest.approx(stats.ks_2samp(x, y).statistic, abs=1e-14)


@pytest.mark.parametrize(
    ("points", "value"),
    [([[0.5] * 6], 1 - 0.5**6), ([[0, 0]], 1), ([[1, 1]], 1), ([[0.5, 0.5]] * 3, 0.75), ([0.25, 0.75], 0.25)],
)
def test_closed_forms(points, value):
    assert star(points).upper == pytest.approx(value, abs=1e-15)


def test_differences_below_float32_are_resolved():
    assert star([0.25, 0.75 + 1e-11]).upper - 0.25 == pytest.approx(1e-11, rel=1e-3)


def test_units_containers_and_constant_columns_do_not_matter():
    levels = np.random.default_rng(0).integers(0, 9, (30, 2))
    expected = star(levels / 8).upper
    box, scale = Box([0, 0], [8, 8]), np.array([1e-6, 1e6])
    for points in (levels, levels.tolist(), pd.DataFrame(levels), jnp.asarray(levels, jnp.bfloat16)):
        assert star(points, box).upper == expected
    assert star(levels * scale, Box(0, 8 * scale)).upper == pytest.approx(expected)
    assert star(np.c_[levels, np.full(30, 3)], Box([0, 0, 3], [8, 8, 3])).upper == expected
    assert star(levels.reshape(30, 2, 1) / 8).corner.shape == (2, 1)


def test_unknown_measure_matches_known_values_and_is_capped():
    assert star(np.zeros((200, 2)), Unknown()).upper == pytest.approx(0.154, abs=5e-4)
    assert star(np.zeros((10_000, 10)), Unknown()).upper == pytest.approx(0.0645, abs=5e-5)
    assert star(np.zeros((50, 1)), Unknown()).upper == pytest.approx(math.sqrt(math.log(40) / 100))
    # The multivariate DKW bound d(n + 1)exp(−2nε²) would claim 0.26 here.
    points = np.random.default_rng(0).random((100, 500))
    assert star(points, Unknown()).upper == 1
    assert star(points, budget=0.2).lower > 0.5


@pytest.mark.parametrize("d", [1, 2])
def test_probabilistic_bounds_hold_their_coverage(d):
    rng, delta, trials = np.random.default_rng(d), 0.2, 300
    design = rng.random((10, d))
    truth, iid_bound = star(design).upper, star(np.zeros((30, d)), Unknown(), delta=delta).upper
    iid_misses = sum(star(rng.random((30, d))).upper > iid_bound for _ in range(trials))
    held_out_misses = sum(
        star(design, HeldOut(rng.random((40, d))), delta=delta).upper < truth for _ in range(trials)
    )
    assert max(iid_misses, held_out_misses) <= stats.binom(trials, delta).ppf(0.99)


def test_held_out_adds_hoeffdings_term():
    rng = np.random.default_rng(0)
    points, reference = rng.random((20, 2)), rng.random((500, 2))
    s = star(points, HeldOut(reference), delta=0.1)
    assert s.upper == pytest.approx(star(points, Empirical(reference)).upper + math.sqrt(math.log(10) / 1000))
    assert (s.lower, s.confidence, s.exact) == (0, 0.9, False)


def test_progress_appears_only_in_a_terminal_and_when_asked_for(monkeypatch, capsys):
    monkeypatch.setattr("hkjax._progress._SECONDS_BEFORE_BAR", 0)
    star_discrepancy([[0.5, 0.5]])
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    star_discrepancy([[0.5, 0.5]], progress=False)
    assert not capsys.readouterr().err
    for budget in (1.0, math.inf):
        star_discrepancy([[0.5, 0.5]], budget=budget)
        assert "star discrepancy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("points", "options", "error", "message"),
    [
        ([[0.5, math.nan]], {}, ValueError, "points has NaN"),
        (np.zeros((0, 2)), {}, ValueError, "points is empty"),
        (0.5, {}, ValueError, "points is a single number"),
        ([[0.5, 1.5]], {}, ValueError, "points lies outside"),
        ([[0.5, 0.5]], {"measure": 3}, ValueError, "points has 2 coordinates"),
        ([[0.5, 0.5]], {"measure": Empirical([0.5])}, ValueError, "points has 2 coordinates"),
        ([[0.5]], {"measure": np.zeros((4, 1))}, TypeError, "Empirical"),
        ([[0.5]], {"anchor": None}, ValueError, "anchor"),
        ([[0.5]], {"delta": 1}, ValueError, "delta"),
        ([[0.5]], {"budget": 0}, ValueError, "budget"),
    ],
)
def test_bad_input(points, options, error, message):
    with pytest.raises(error, match=message):
        star(points, **options)


def test_traced_points_are_refused():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(star)(jnp.zeros((3, 2)))


@pytest.mark.parametrize("anchor", ["lower", "upper"])
@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize("by_envelopes", [False, True])
def test_a_grid_of_even_steps_brackets_the_exact_value(
    monkeypatch, request, anchor, has_reference, by_envelopes
):
    if by_envelopes:
        request.getfixturevalue("plane_first")
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.random(600) ** 1.2, rng.integers(0, 9, 600) / 8])
    measure = Empirical(rng.random((300, 2)).round(1)) if has_reference else None
    exact = star_discrepancy(points, measure, anchor=anchor).upper
    monkeypatch.setattr("hkjax._discrepancy.grid._COARSE_LEVELS", 33)
    coarse = star_discrepancy(points, measure, anchor=anchor, budget=1e-4)
    assert exact - 0.07 < coarse.lower <= exact + 1e-12 <= coarse.upper + 2e-12 < exact + 0.07
    box = local_discrepancy(points, coarse.corner, measure, anchor=anchor, closed=coarse.closed)
    assert abs(box) == pytest.approx(coarse.lower)


def test_many_points_take_little_memory_beside_their_own():
    points = np.random.default_rng(0).random((200_000, 10))
    tracemalloc.start()
    found = star_discrepancy(points, budget=0.2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < found.lower < found.upper
    assert peak < 4 * points.nbytes
