"""Runs the shipped benchmark and holds it to the speed targets, or plots how its times grow."""

import argparse
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

from hkjax._benchmark import suite
from hkjax._benchmark.ratios import at_equal_error, over_peer
from hkjax._benchmark.timing import CaseFigures

Results = dict[str, CaseFigures]
_GROWTH = {"dim": (3, 4, 5, 6, 7), "width": (16, 64, 256), "samples": (64, 256, 1024, 4096)}


def ratios(results: Results) -> Iterator[tuple[str, float, float]]:
    """Each target's name, its ratio in this run or NaN if that was not measured, and the most it may be."""
    for name, result in results.items():
        kind, dim = suite.CASES[name].kind, suite.CASES[name].dim
        first = over_peer(result, "hkjax", is_first=True)
        if kind == "pairs":
            yield f"{name}, at equal error", at_equal_error(result), 1.2 if dim < 30 else 0.8
            yield f"{name}, first call", first, 2.5
        elif kind == "all orders" and dim <= 6:
            yield f"{name}, at equal error", at_equal_error(result), 1.5 if dim == 4 else 1
            yield f"{name}, first call", first, 1.5 if dim == 4 else 1
        elif kind == "all orders" and "floor_s" in result:
            yield f"{name}, over the floor", result["methods"]["hkjax"]["later_s"] / result["floor_s"], 3
        elif kind == "training":
            yield f"{name}, compiling", first, 2
            yield f"{name}, under scan", over_peer(result, "hkjax"), 1.5
        else:
            yield f"{name}, later calls", over_peer(result, "hkjax"), 1.2 if kind == "triples" else 1


def plot_growth(output: Path) -> None:
    """Growth in d, width and samples, each with the other two as in the case all-6."""
    from matplotlib.figure import Figure

    methods = ("hkjax", "jvp per order, looped")
    start = dataclasses.replace(suite.CASES["all-6"], methods=methods, keys=1)
    cases = {
        f"{variable}-{size}": dataclasses.replace(start, **{variable: size})
        for variable, sizes in _GROWTH.items()
        for size in sizes
    }
    results = suite.main(cases, output / "growth.json")
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    grid = figure.subplots(2, 3, sharey="row")
    for row, (name, label) in zip(grid, (("first_s", "first call"), ("later_s", "later calls")), strict=True):
        for axes, (variable, sizes) in zip(row, _GROWTH.items(), strict=True):
            for method in methods:
                times = [results[f"{variable}-{size}"]["methods"][method][name] for size in sizes]
                axes.semilogy(list(map(str, sizes)), times, "o-", label=method)
            axes.set_xlabel(variable)
        row[0].set_ylabel(f"{label} (s)")
    grid[0, 0].legend()
    figure.savefig(output / "growth.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the cases of python -m hkjax benchmark")
    parser.add_argument("--growth", action="store_true", help="plot the growth instead")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    if arguments.growth:
        plot_growth(arguments.output)
        return
    names = suite.QUICK if arguments.quick else suite.FULL
    results = suite.main({name: suite.CASES[name] for name in names}, arguments.output / "speed.json")
    print()
    for name, value, most in ratios(results):
        if not math.isnan(value):
            print(f"{'met   ' if value <= most else 'MISSED'} {name}: {value:.3g} (at most {most:.3g})")


if __name__ == "__main__":
    main()
