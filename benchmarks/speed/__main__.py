"""Times the variation of a tanh net, all orders, against what people write by hand, on any back end."""

import argparse
import importlib.metadata
import json
import platform
from pathlib import Path

from tqdm import tqdm

from benchmarks.speed import report, runner
from benchmarks.speed.runner import Case

ONE_REPLICATE = (("num_replicates", 1),)
SUITES = {
    "quick": [
        *(Case(method, d=4) for method in ("hkjax", "jacfwd", "jvp", "jet")),
        *(Case(method) for method in ("hkjax", "jacfwd", "floor", "notebook")),
        Case("hkjax", width=128),
        Case("hkjax", samples=1024),
    ],
    "targets": [
        *(Case(method) for method in ("jacfwd", "hkjax", "jvp", "gradient", "floor", "notebook")),
        *(Case(method, d=d) for d in (8, 10) for method in ("hkjax", "floor")),
        Case("rounding", d=8),
    ],
    "error": [
        Case("jacfwd"),
        *(Case("hkjax", samples=n, options=options) for options in ((), ONE_REPLICATE) for n in (256, 512)),
        *(Case("hkjax", samples=64, options=(("rtol", rtol),)) for rtol in (0.003, 0.0015)),
    ],
    "unanchored": [Case("hkjax", d=d, options=(("anchor", None),)) for d in (6, 8, 10)],
    "memory": [Case(method, d=10, samples=n) for method in ("hkjax", "gradient") for n in (16, 256)],
    "peers": [Case(method, d=d) for d in (4, 6, 8) for method in ("hkjax", "jacfwd", "jvp", "jet", "floor")],
    "growth": [
        *(Case(method, width=width) for width in (16, 64, 256) for method in ("hkjax", "jvp", "floor")),
        *(Case(method, samples=n) for n in (64, 1024, 4096) for method in ("hkjax", "jvp", "floor")),
    ],
}


def repeat_seconds(case: Case, is_quick: bool) -> float:
    """How long to repeat a call: long where its spread gives the error, and not at all for memory alone."""
    if case.method == "gradient" and case.d == 10:
        return 0
    return (
        15 if case.method in ("hkjax", "jacfwd") and (case.d, case.width) == (6, 64) and not is_quick else 2
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few small cases, in under five minutes")
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, default=list(SUITES)[1:], help="default: all but quick"
    )
    parser.add_argument("--max-seconds", type=float, default=400, help="time cap for one case")
    parser.add_argument("--max-gib", type=float, default=8, help="host memory cap for one case")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    cases = dict.fromkeys(
        case for suite in (["quick"] if arguments.quick else arguments.suites) for case in SUITES[suite]
    )
    max_seconds = min(arguments.max_seconds, 120) if arguments.quick else arguments.max_seconds
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")}
    header = {"versions": versions | {"python": platform.python_version()}, "machine": platform.machine()}
    results: report.Results = {}
    for case in tqdm(cases, unit="case"):
        results[case] = runner.run(
            case, repeat_seconds(case, arguments.quick), max_seconds, arguments.max_gib
        )
        (arguments.output / "speed.json").write_text(
            json.dumps(header | {"cases": list(results.values())}, indent=1)
        )
    devices = {result["device"] for result in results.values() if "device" in result}
    print(
        f"{', '.join(devices)}; jax {versions['jax']}\n\n{report.table(results)}\n",
        *report.targets(results),
        sep="\n",
    )
    report.plot(results, arguments.output / "speed.png")


if __name__ == "__main__":
    main()
