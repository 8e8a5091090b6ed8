"""The benchmark's figures as text."""

import math

from hkjax._benchmark import ratios
from hkjax._benchmark.timing import CaseFigures, Timing

LEGEND = (
    "The first call traces, compiles and runs. A ratio is to the peer that is fastest in later calls.\n"
    "The floor is the time of the hidden layers' matrix products alone, and GFLOP/s counts only those.\n"
    "The error is the relative RMS error over new points. hkjax also makes its points and error bars."
)


def of_case(name: str, result: CaseFigures, other: CaseFigures | None = None) -> str:
    """A row for each method. `other` is the same case from another run."""
    heading = f"{result['title']} [{name}]"
    if "failure" in result:
        return f"{heading}\n  failed: {result['failure']}"
    peer = ratios.best_peer(result)
    theirs = other["methods"] if other else {}
    rows = [["", "first call", "later calls", "GFLOP/s", "MiB", "value", "error"]]
    rows[0] += [f"later calls on {other['device']}"] if other and theirs else []
    for method, timing in result["methods"].items():
        # Other options mean other work, whose products are not those counted.
        is_same_work = not method.startswith("hkjax,") or method == "hkjax, no jit"
        rows.append([method, *_cells(timing, peer, result.get("flops") if is_same_work else None)])
        if method in theirs:
            rows[-1].append(_against(theirs[method]["later_s"], timing["later_s"]))
    if "floor_s" in result:
        rate = result["flops"] / result["floor_s"] / 1e9
        rows.append(["floor", "", _against(result["floor_s"], peer and peer["later_s"]), f"{rate:,.0f}"])
    if not math.isnan(ratio := ratios.at_equal_error(result)):
        rows.append(["hkjax at the peer's error", "", f"{ratio:.2f}x"])
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n  ".join([heading, *lines])


def _cells(timing: Timing, peer: Timing | None, flops: int | None) -> list[str]:
    peer = None if peer is timing else peer
    return [
        _against(timing["first_s"], peer and peer["first_s"]),
        _against(timing["later_s"], peer and peer["later_s"]),
        _optional(flops and flops / timing["later_s"] / 1e9, ",.0f"),
        _optional(timing["memory_mib"], ",.0f"),
        _optional(timing["value"], ".4g"),
        _optional(timing["error"], ".2%"),
    ]


def _against(seconds: float, reference: float | None) -> str:
    time = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"
    return f"{time} ({seconds / reference:.2f}x)" if reference else time


def _optional(number: float | None, style: str) -> str:
    return "" if number is None else format(number, style)
