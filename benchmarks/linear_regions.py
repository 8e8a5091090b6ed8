"""The exact variation of a ReLU net on a square, against grid sums; and the time a refusal takes."""

import argparse
import functools
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hkjax
from hkjax import relu
from hkjax._networks.layers import network_function

BOX = hkjax.Box([-2.0, -2.0], [2.0, 2.0])


def random_network(depth: int, width: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """He-scaled weights, and biases that spread the kinks over the box."""
    rng = np.random.default_rng(0)
    shapes = itertools.pairwise([2, *[width] * depth, 1])
    return [(rng.normal(size=s) * np.sqrt(2 / s[0]), 0.4 * rng.normal(size=s[1])) for s in shapes]


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the CPU seconds of a second call, so that compilation is left out."""
    call()
    start = time.process_time()
    return call(), time.process_time() - start


def exact(network: Any) -> dict[str, Any]:
    try:
        regions = relu.linear_regions(network, BOX)
    except ValueError as error:
        return {"refused": str(error)}
    return {"regions": len(regions), "variation": round(regions.hardy_krause().value, 3)}


def grid_sum(network: Any, cells: int) -> float:
    with jax.enable_x64(True):
        return float(hkjax.hardy_krause(network_function(network), BOX, method="grid", grid_size=cells))


def compare(depth: int, width: int, grid_sizes: list[int]) -> dict[str, Any]:
    network = random_network(depth, width)
    row, seconds = timed(functools.partial(exact, network))
    row |= {"net": f"{depth}x{width}", "cpu_seconds": round(seconds, 2)}
    for cells in grid_sizes if "variation" in row else []:
        value, grid_seconds = timed(functools.partial(grid_sum, network, cells))
        row[f"grid {cells}"] = {
            "share_of_exact": round(value / row["variation"], 3),
            "time_over_exact": round(grid_seconds / seconds, 2),
        }
    print(row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one net and one grid")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    sizes, grids = ([(3, 64)], [128]) if arguments.quick else ([(3, 64), (3, 128), (6, 512)], [128, 1024])
    rows = [compare(depth, width, grids) for depth, width in sizes]
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "linear_regions.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
