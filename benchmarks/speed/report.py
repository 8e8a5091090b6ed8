"""Tables, targets and plots from the measured cases."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.runner import Case

Results = dict[Case, dict[str, Any]]
_COLUMNS = {
    "first_s": "first call (s)",
    "run_s": "later calls (s)",
    "peak_mib": "peak (MiB)",
    "error": "relative error",
    "value": "value",
}


def table(results: Results) -> str:
    rows = [["method", "d", "width", "samples", *_COLUMNS.values()], ["---"] * (4 + len(_COLUMNS))]
    for case, result in results.items():
        cells = ["" if result.get(name) is None else f"{result[name]:.4g}" for name in _COLUMNS]
        rows.append(
            [
                case.label,
                str(case.d),
                str(case.width),
                str(case.samples),
                result.get("failed", cells[0]),
                *cells[1:],
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _time_at_error(results: Results, options: list[str], error: float) -> float:
    """The time that these options need for this error, from a power law through their cases."""
    runs = [
        (result["error"], result["run_s"])
        for case, result in results.items()
        if (case.method, case.d, case.width, list(dict(case.options))) == ("hkjax", 6, 64, options)
        and result.get("error")
        and result["calls"] >= 30
    ]
    if len(runs) < 2 or np.isnan(error):
        return np.nan
    return float(np.exp(np.polyval(np.polyfit(*np.log(runs).T, 1), np.log(error))))


def targets(results: Results) -> Iterator[str]:
    """Each target whose cases were measured, as a ratio to the baseline of the same run."""

    def get(name: str, method: str, **case: Any) -> float:
        value = results.get(Case(method, **case), {}).get(name)
        return np.nan if value is None else value

    first, run, error = (get(name, "jacfwd") for name in ("first_s", "run_s", "error"))
    checks = [
        ("d = 6, first call, speed-up", first / get("first_s", "hkjax"), ">=", 10),
        ("d = 6, later calls, speed-up at the same points", run / get("run_s", "hkjax"), ">=", 1),
        *(
            (
                f"d = 6, later calls, speed-up at the same error, {name}",
                run / _time_at_error(results, options, error),
                ">=",
                2,
            )
            for name, options in (("defaults", []), ("1 replicate", ["num_replicates"]), ("rtol", ["rtol"]))
        ),
        ("d = 6, value and gradient, first call / baseline's", get("first_s", "gradient") / first, "<=", 0.5),
        ("d = 8, first call / baseline's at d = 6", get("first_s", "hkjax", d=8) / first, "<=", 0.5),
        ("d = 10, first call / baseline's at d = 6", get("first_s", "hkjax", d=10) / first, "<=", 3),
        ("d = 10, peak GiB", get("peak_mib", "hkjax", d=10) / 1024, "<=", 2),
        (
            "d = 10, peak GiB with the gradient",
            get("peak_mib", "gradient", d=10, samples=256) / 1024,
            "<=",
            2,
        ),
        *(
            (
                f"d = 10, {method}, peak at 16 times the samples / before",
                get("peak_mib", method, d=10) / get("peak_mib", method, d=10, samples=16),
                "<=",
                1.1,
            )
            for method in ("hkjax", "gradient")
        ),
        ("compilations in later calls without jit", get("compilations", "notebook"), "<=", 0),
        ("float32 error at order 8", get("error", "rounding", d=8), "<=", 1e-4),
    ]
    for name, value, relation, goal in checks:
        if not np.isnan(value):
            is_met = value >= goal if relation == ">=" else value <= goal
            yield f"{'met   ' if is_met else 'MISSED'} {name}: {value:.3g} (target {relation} {goal:g})"


def plot(results: Results, path: Path) -> None:
    """Growth in d, width and samples, each with the other two at their defaults."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    grid = figure.subplots(2, 3, sharey="row")
    for row, measure in zip(grid, ("first_s", "run_s"), strict=True):
        for axes, variable in zip(row, ("d", "width", "samples"), strict=True):
            for colour, method in enumerate(("hkjax", "jacfwd", "jvp", "jet", "floor")):
                points = sorted(
                    (getattr(case, variable), result[measure])
                    for case, result in results.items()
                    if case == Case(method, **{variable: getattr(case, variable)}) and measure in result
                )
                axes.plot(*np.reshape(points, (-1, 2)).T, "o-", color=f"C{colour}", label=method)
            axes.set(xlabel=variable, yscale="log", xscale="linear" if variable == "d" else "log")
            ticks = sorted({getattr(case, variable) for case in results})
            axes.set_xticks(ticks, map(str, ticks))
            axes.set_xticks([], minor=True)
        row[0].set_ylabel(_COLUMNS[measure])
    grid[1, 0].legend()
    figure.savefig(path, dpi=100)
