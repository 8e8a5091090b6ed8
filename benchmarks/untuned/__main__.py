"""Test losses without tuning, over those of the same net with tuned weight decay and early stopping."""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from benchmarks.untuned.methods import BASELINE, METHODS
from benchmarks.untuned.problems import GROUPS, draw

_FIRST_REPORTED_SEED = 100  # the constants and the candidates were chosen on seeds below 10


def scores(name: str, seed: int, methods: list[str], folder: Path) -> dict[str, float]:
    """Each method's score, from the folder if an earlier run left it there."""
    path = folder / f"{name}-{seed}.json"
    found = json.loads(path.read_text()) if path.exists() else {}
    found |= {method: METHODS[method](draw(name, seed), seed) for method in methods if method not in found}
    path.write_text(json.dumps(found))
    return found


def table(names: tuple[str, ...], methods: list[str], losses: np.ndarray) -> str:
    """Geometric means of the ratios, from losses shaped (problem, seed, method)."""
    lines = [f"| Method | {' | '.join(names)} | All |", "|---" * (len(names) + 2) + "|"]
    for method, logs in zip(
        methods[1:], np.log(losses / losses[..., :1]).transpose(2, 0, 1)[1:], strict=True
    ):
        mean = np.exp(logs.mean())
        stderr = mean * np.sqrt(logs.var(axis=1, ddof=1).mean() / logs.size)
        cells = [f"{each:.2f}" for each in np.exp(logs.mean(axis=1))]
        lines.append(f"| {method} | {' | '.join(cells)} | {mean:.3f} ± {stderr:.3f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3, help="how many, at least 2")
    parser.add_argument("--first-seed", type=int, default=_FIRST_REPORTED_SEED)
    parser.add_argument(
        "--output", type=Path, default=Path("benchmarks/output/untuned"), help="empty it to start anew"
    )
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    methods = list(dict.fromkeys([BASELINE, *arguments.methods]))
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for group in arguments.groups:
        losses = []
        for name in tqdm(GROUPS[group], group, disable=None):
            found = [scores(name, seed, methods, arguments.output) for seed in seeds]
            losses.append([[each[method] for method in methods] for each in found])
            jax.clear_caches()
        print(f"\n{table(GROUPS[group], methods, np.array(losses))}", flush=True)


if __name__ == "__main__":
    main()
