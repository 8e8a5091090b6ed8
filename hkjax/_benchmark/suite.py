"""The cases, each run in a process of its own, and the file that records them."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from hkjax._benchmark import tables
from hkjax._benchmark.timing import CaseFigures
from hkjax._benchmark.works import BATCHES, LADDER, Case

_FORMAT = 1
_MOST_SECONDS = 600  # for one case

_OURS = ("hkjax", "hkjax, no jit")
_AT_EQUAL_ERROR = (*LADDER, "hkjax, no jit")
_HESSIANS = tuple(f"hessian, {batch} at once" for batch in BATCHES)
_JVPS = ("jvp per order, looped", "jvp per order, vmapped")
_KEYS = 40


def _on_four_nets(name: str, case: Case) -> dict[str, Case]:
    return {
        name: case,
        f"{name}-trained": dataclasses.replace(case, is_trained=True),
        f"{name}-silu": dataclasses.replace(case, activation="silu"),
        f"{name}-silu-trained": dataclasses.replace(case, activation="silu", is_trained=True),
    }


CASES = {
    "pairs-10": Case("pairs", 10, _AT_EQUAL_ERROR + _HESSIANS[1:], keys=_KEYS),
    **_on_four_nets("pairs-30", Case("pairs", 30, _AT_EQUAL_ERROR + _HESSIANS[1:], keys=_KEYS)),
    "pairs-100": Case("pairs", 100, _AT_EQUAL_ERROR + _HESSIANS, keys=_KEYS),
    "pairs-784": Case("pairs", 784, (*LADDER, *_HESSIANS[:2]), keys=20),
    **{f"triples-{dim}": Case("triples", dim, (*_OURS, "jvp(jvp(grad))")) for dim in (10, 18)},
    **_on_four_nets("all-4", Case("all orders", 4, _AT_EQUAL_ERROR + _JVPS, keys=5 * _KEYS)),
    **_on_four_nets("all-6", Case("all orders", 6, _AT_EQUAL_ERROR + _JVPS, keys=_KEYS)),
    "all-6-gradient": Case("all orders", 6, ("hkjax, with gradient",)),
    "all-8": Case("all orders", 8, ("hkjax", "hkjax, unanchored")),
    "all-10": Case("all orders", 10, ("hkjax", "hkjax, unanchored")),
    "all-10-few": Case("all orders", 10, ("hkjax",), samples=16),
    "all-12": Case("all orders", 12, ("hkjax",)),
    "training": Case("training", 10, ("hkjax", "no penalty"), samples=128, width=32),
    "plane": Case("discrepancy", 2, ("hkjax", "NumPy sweep"), samples=2**14),
    "plane-large": Case("discrepancy", 2, ("hkjax", "NumPy sweep"), samples=10**5),
    "cube": Case("discrepancy", 3, ("hkjax", "NumPy sweep"), samples=500),
}
QUICK = ("pairs-30", "pairs-100", "all-4-silu-trained", "all-6", "all-8", "training", "plane")
# All orders of 12 inputs take a CPU many minutes.
FULL = tuple(name for name in CASES if name != "all-12")


def main(cases: Mapping[str, Case], output: Path, compare: Path | None = None) -> dict[str, CaseFigures]:
    """Run the cases, and print and record each as it ends."""
    others = _read(compare) if compare else {}
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    versions["python"] = platform.python_version()
    results: dict[str, CaseFigures] = {}
    record = {"format": _FORMAT, "machine": platform.machine(), "versions": versions, "cases": results}
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)) or output.is_dir():
        sys.exit(f"--output {output} cannot be written. Name a file in a folder that exists.")
    print(
        ", ".join(f"{name} {version}" for name, version in versions.items()),
        tables.LEGEND,
        sep="\n",
        flush=True,
    )
    device = None
    for name, case in cases.items():
        results[name] = result = run(case)
        if result.get("device", device) != device:
            print(f"\nDevice: {(device := result['device'])}")
        print("\n" + tables.of_case(name, result, others.get(name)), flush=True)
        output.write_text(json.dumps(record, indent=1), encoding="utf-8")
    print(f"\nWritten to {output}. Pass it to --compare on another machine.")
    if failed := [name for name, result in results.items() if "failure" in result]:
        sys.exit(f"These cases failed: {', '.join(failed)}.")
    return results


def run(case: Case) -> CaseFigures:
    """The case's figures from a new process, in which nothing has been compiled."""
    command = [sys.executable, "-m", "hkjax._benchmark.timing", json.dumps(dataclasses.asdict(case))]
    # A cache on disk would hide the compile time.
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    try:
        process = subprocess.run(command, capture_output=True, text=True, env=env, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        return CaseFigures(title=case.kind, methods={}, failure=f"stopped after {_MOST_SECONDS} s")
    if process.returncode:
        reason = (process.stderr.strip().splitlines() or ["killed, perhaps for lack of memory"])[-1]
        return CaseFigures(title=case.kind, methods={}, failure=reason)
    return json.loads(process.stdout.splitlines()[-1])


def _read(path: Path) -> dict[str, CaseFigures]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["format"] > _FORMAT:
            sys.exit(f"--compare {path} was written by a later hkjax. Upgrade this one.")
        return record["cases"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"--compare {path} is not this benchmark's output ({error!r}). Pass the JSON that it wrote.")
