"""Test errors with `data_penalty`, with no penalty and with tuned weight decay, in many kinds of loop."""

import argparse
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.loops.training import Loop, Rows, draw, errors

_DECAYS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_NUM_CPU_DEVICES = 2  # for the sharded batches
_FIRST_SEED = 100  # the penalty's handling of units was chosen on seeds below 10
_MIXED = np.geomspace(1 / 30, 30, 10, dtype=np.float32)[[3, 7, 0, 9, 5, 1, 2, 4, 6, 8]]


class Case(NamedTuple):
    loop: Loop
    inputs: float | np.ndarray = 1.0  # what the standardised ones are multiplied by
    target: float = 1.0


_CLASSES = Loop(loss="cross-entropy")
UNITS = {
    "standardised": Case(Loop()),
    **{
        f"target × {name}": Case(Loop(), target=scale)
        for name, scale in (("1/30", 1 / 30), ("1/5", 0.2), ("30", 30))
    },
    **{
        f"inputs × {name}": Case(Loop(), scale)
        for name, scale in (("1/30", 1 / 30), ("1/5", 0.2), ("5", 5), ("30", 30))
    },
    "both × 1/30": Case(Loop(), 1 / 30, 1 / 30),
    "both × 30": Case(Loop(), 30, 30),
    "columns from 1/30 to 30": Case(Loop(), _MIXED),
    "summed loss": Case(Loop(loss="sum")),
    "Gaussian likelihood": Case(Loop(loss="likelihood")),
    "the same, passing the squared error": Case(Loop(loss="likelihood", passes_squared_error=True)),
    "cross-entropy": Case(_CLASSES),
    "cross-entropy, inputs × 1/30": Case(_CLASSES, 1 / 30),
    "cross-entropy, inputs × 30": Case(_CLASSES, 30),
}
NETS = {
    **{name: Case(Loop(name)) for name in ("MLP with BatchNorm", "stacked layers", "one flat vector")},
    "transformer": Case(Loop("transformer", steps=600)),
    "batches of 32 from 2,000 rows": Case(Loop(rows=2000, batch=32, steps=6000)),
    "4 accumulated batches of 32": Case(Loop(batch=32, accumulated=4, steps=6000)),
    "Linen with a `TrainState`": Case(Loop(style="TrainState")),
    "a batch sharded under `jit`": Case(Loop(sharding="jit")),
    "a batch split by `shard_map`": Case(Loop(style="TrainState", sharding="shard_map")),
    **{name: Case(Loop(name, "cross-entropy", 256, 64, steps=300)) for name in ("CNN", "CNN with BatchNorm")},
}


def compare(case: Case, problem: str, num_seeds: int) -> np.ndarray:
    """The geometric mean test error with no penalty, with the decay that validation picks, and with ours."""
    found = []
    for seed in range(_FIRST_SEED, _FIRST_SEED + num_seeds):
        data = [
            Rows(x * case.inputs, y if case.target == 1 else y * case.target)
            for x, y in draw(case.loop, problem, seed)
        ]
        key = jax.random.key(seed)
        plain = [errors(case.loop, False, data, decay * case.target**2, key) for decay in (0.0, *_DECAYS)]
        tuned = min(plain, key=lambda pair: pair[0])
        found.append([pair[1] for pair in (plain[0], tuned, errors(case.loop, True, data, 0.0, key))])
    return np.exp(np.log(np.array(found)).mean(axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("units", "nets"))
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", _NUM_CPU_DEVICES)
    cases, problems = (UNITS, ("Friedman", "ridges")) if arguments.table == "units" else (NETS, ("Friedman",))
    headings = [f"{problem}: no penalty | tuned decay | `data_penalty`" for problem in problems]
    print(f"| Loop | {' | '.join(headings)} |\n" + "|---" * (1 + 3 * len(problems)) + "|")
    for name, case in cases.items():
        found = np.concatenate([compare(case, problem, arguments.seeds) for problem in problems])
        print(f"| {name} | {' | '.join(f'{error:.3g}' for error in found)} |", flush=True)


if __name__ == "__main__":
    main()
