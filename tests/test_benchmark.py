"""The shipped benchmark: its methods compute the same thing, and its command writes what it prints."""

import json
import math

import numpy as np
import pytest

from benchmarks import speed
from hkjax import __main__ as command
from hkjax._benchmark import ratios, suite, tables, timing
from hkjax._benchmark.works import KINDS, LADDER, Case

pytestmark = pytest.mark.usefixtures("standard_promotion", "full_precision")


@pytest.mark.parametrize(
    ("kind", "dim", "peers"),
    [
        ("pairs", 6, ["hessian, 4 at once", "hessian, 256 at once"]),
        ("triples", 5, ["jvp(jvp(grad))"]),
        ("all orders", 3, ["jvp per order, looped", "jvp per order, vmapped", "hkjax, with gradient"]),
        ("discrepancy", 2, ["NumPy sweep"]),
        ("discrepancy", 3, ["NumPy sweep"]),
    ],
)
def test_the_peers_compute_what_hkjax_does(kind, dim, peers):
    methods = KINDS[kind](Case(kind, dim, (), width=8)).methods
    ours, *theirs = (m.value(m.function(*m.draw(0))) for m in map(methods.get, ["hkjax", *peers]))
    np.testing.assert_allclose(theirs, ours, rtol=1e-12 if kind == "discrepancy" else 0.03)


def test_every_case_names_methods_that_exist():
    for case in suite.CASES.values():
        assert set(case.methods) <= set(KINDS[case.kind](case).methods)


@pytest.mark.parametrize(("error", "ratio"), [(0.5, 2), (0.25, 4), (8, 0.25), (0.1, math.nan)])
def test_the_time_at_equal_error_is_interpolated_and_never_extrapolated(error, ratio):
    methods = {name: {"later_s": 10 * share, "error": 1 / share} for name, share in LADDER.items()}
    methods |= {"slow peer": {"later_s": 50, "error": 1}, "peer": {"later_s": 10, "error": error}}
    assert ratios.at_equal_error({"methods": methods}) == pytest.approx(ratio, nan_ok=True)


def run(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["hkjax", "benchmark", *map(str, arguments)])
    command.main()


def test_the_command_records_a_run_and_compares_another(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(
        suite.CASES, "pairs-10", Case("pairs", 10, ("hkjax", "hessian, 16 at once"), 16, 8, 0)
    )
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    run(monkeypatch, "--only", "pairs-10", "--output", first)
    printed, results = capsys.readouterr().out, json.loads(first.read_text())["cases"]
    assert f"Device: {results['pairs-10']['device']}" in printed
    assert tables.of_case("pairs-10", results["pairs-10"]) in printed
    assert all(word in printed for word in ("hessian, 16 at once", "floor", "GFLOP/s"))
    times = results["pairs-10"]["methods"]
    measured = {name: value for name, value, _ in speed.ratios(results) if not math.isnan(value)}
    assert (
        measured["pairs-10, first call"]
        == times["hkjax"]["first_s"] / times["hessian, 16 at once"]["first_s"]
    )

    halved = json.loads(first.read_text())["cases"]["pairs-10"]
    halved["methods"]["hkjax"]["later_s"] /= 2
    monkeypatch.setattr(suite, "run", lambda _: halved)
    run(monkeypatch, "--only", "pairs-10", "--output", second, "--compare", first)
    (row,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  hkjax")]
    assert row.endswith("(2.00x)")


def test_a_failed_case_is_recorded_and_the_others_run(monkeypatch, capsys, tmp_path):
    results = iter([timing.CaseFigures(title="pairs", methods={}, failure="out of memory"), None])
    plane = Case("discrepancy", 2, ("hkjax",), 64, seconds=0)
    monkeypatch.setattr(timing, "_empty_caches", lambda: None)
    monkeypatch.setattr(suite, "run", lambda _: next(results) or timing.measure(plane))
    with pytest.raises(SystemExit, match="failed: pairs-10"):
        run(monkeypatch, "--only", "pairs-10", "plane", "--output", tmp_path / "out.json")
    assert "out of memory" in capsys.readouterr().out
    assert json.loads((tmp_path / "out.json").read_text())["cases"]["plane"]["methods"]["hkjax"]["value"] > 0


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("--compare", "[]", "not this benchmark's"),
        ("--compare", '{"format": 2}', "later"),
        ("--output", None, "folder"),
    ],
)
def test_bad_files_are_refused_before_any_case_runs(monkeypatch, tmp_path, option, content, message):
    monkeypatch.setattr(suite, "run", pytest.fail)
    path = tmp_path / ("given.json" if content else "missing/out.json")
    if content:
        path.write_text(content)
    with pytest.raises(SystemExit, match=message):
        run(monkeypatch, option, path)
