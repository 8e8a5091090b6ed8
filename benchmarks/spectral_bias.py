"""Spectral bias (Rahaman et al. 2019): a ReLU net fits a sum of ten sines from the lowest frequency up.

The full settings are the published ones, and want a GPU.
"""

import dataclasses
import functools
import itertools
import operator
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import hkjax
from benchmarks._mlp_training import parse_arguments, squared_error, train, write_json
from hkjax import relu, spectral
from hkjax._benchmark.nets import Layers

CYCLES = 5 * np.arange(1, 11)
AMPLITUDES = {"equal": np.ones(10), "increasing": 0.1 * np.arange(1, 11)}
NUM_POINTS = 200
# Half a cell to the left of [0, 1], so that the cells' centres are the training points j/200.
BOX = hkjax.Box([-0.5 / NUM_POINTS], [1 - 0.5 / NUM_POINTS])
FITTED = 0.9
VARIATION_CELLS = 2048
ROWS = (
    "median_step_to_half",
    "median_step",
    "runs_fitted",
    "norm_product_when_fitted",
    "variation_when_fitted",
)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The published settings. `num_layers` counts matrices, as the authors' code does."""

    width: int = 256
    num_layers: int = 6
    learning_rate: float = 3e-4
    num_steps: int = 80_000
    record_every: int = 100
    runs: int = 10


QUICK = Settings(width=64, learning_rate=2e-3, num_steps=4_000, runs=2)


def initial_network(key: jax.Array, settings: Settings) -> Layers:
    """Weights and biases uniform within ±1/√inputs, which is PyTorch's default."""
    sizes = list(itertools.pairwise([1, *[settings.width] * (settings.num_layers - 1), 1]))
    draws = [
        jax.random.uniform(part, (inputs + 1, outputs), minval=-1) / inputs**0.5
        for part, (inputs, outputs) in zip(jax.random.split(key, len(sizes)), sizes, strict=True)
    ]
    return [(draw[:-1], draw[-1]) for draw in draws]


def run(settings: Settings, key: jax.Array, amplitudes: jax.Array) -> tuple[Layers, dict[str, Any], Any]:
    """One run: the final net, its records, and the variation of its target."""
    phase_key, network_key = jax.random.split(key)
    phases = jax.random.uniform(phase_key, amplitudes.shape, maxval=2 * np.pi)

    def target(z: jax.Array) -> jax.Array:
        return jnp.sum(amplitudes * jnp.sin(2 * np.pi * CYCLES * z + phases))

    z = jnp.arange(NUM_POINTS) / NUM_POINTS
    data = (z, jax.vmap(target)(z))
    options: dict[str, Any] = {"method": "grid", "grid_size": VARIATION_CELLS}

    def record(network: Layers) -> dict[str, Any]:
        now = spectral.snapshot(
            network, BOX, 2 * np.pi * CYCLES, grid_size=NUM_POINTS, variation_options=options
        )
        return {
            "amplitudes": now.amplitudes / amplitudes,
            "layer_norms": now.layer_norms,
            "variation": now.variation.value,
            "loss": squared_error(network, *data),
        }

    final, records, _ = train(
        initial_network(network_key, settings),
        data,
        learning_rate=settings.learning_rate,
        num_steps=settings.num_steps,
        record_every=settings.record_every,
        record=record,
    )
    return final, records, hkjax.hardy_krause(target, BOX, **options).value


def first_step(amplitudes: np.ndarray, share: float, settings: Settings) -> np.ndarray:
    """For each run and frequency, the first recorded step with that share of the amplitude, or infinity."""
    is_there = amplitudes >= share
    return np.where(is_there.any(axis=1), is_there.argmax(axis=1) * settings.record_every, np.inf)


def summarise(records: dict[str, np.ndarray], settings: Settings) -> dict[str, Any]:
    """When each frequency is first fitted, and the state of the net then, over the runs that got there."""
    steps, half_way = (first_step(records["amplitudes"], share, settings) for share in (FITTED, 0.5))
    reached, num_records = np.isfinite(steps), records["loss"].shape[1]
    first = np.where(reached, steps / settings.record_every, 0).astype(int)
    norm_product = records["layer_norms"].prod(axis=-1)

    def when_fitted(curves: np.ndarray) -> np.ndarray:
        values = np.ma.masked_array(np.take_along_axis(curves, first, axis=1), ~reached)
        return np.ma.filled(np.ma.median(values, axis=0), np.nan)

    thinned = slice(None, None, max(1, num_records // 80))
    return {
        "runs_fitted": reached.sum(axis=0),
        "median_step_to_half": np.median(half_way, axis=0),
        "median_step": np.median(steps, axis=0),
        "norm_product_when_fitted": when_fitted(norm_product),
        "variation_when_fitted": when_fitted(records["variation"]),
        "spearman_by_run": np.array([stats.spearmanr(CYCLES, row).statistic for row in steps]),
        "first_layer_norms": records["layer_norms"][:, 0].mean(axis=0),
        "last_layer_norms": records["layer_norms"][:, -1].mean(axis=0),
        "last_loss": np.median(records["loss"][:, -1]),
        "last_variation": records["variation"][:, -1].mean(),
        "steps": np.arange(num_records)[thinned] * settings.record_every,
        "mean_curves": {name: curves.mean(axis=0)[thinned] for name, curves in records.items()},
    }


def print_summary(name: str, summary: dict[str, Any]) -> None:
    print(f"\n{name} amplitudes; a frequency is fitted once it has {FITTED:.0%} of its amplitude")
    print(f"{'cycles':<26}" + "".join(f"{cycles:>9}" for cycles in CYCLES))
    for row in ROWS:
        print(f"{row:<26}" + "".join(f"{value:>9.0f}" for value in summary[row]))
    ranks = summary["spearman_by_run"]
    print(f"Spearman of frequency and step: mean {ranks.mean():.2f}, lowest {ranks.min():.2f}")
    print("layer norms:", summary["first_layer_norms"].round(1), "to", summary["last_layer_norms"].round(1))
    print(f"last loss {summary['last_loss']:.2g}; last variation (grid) {summary['last_variation']:.1f}")
    print(
        f"variation of the target (grid) {summary['target_variation']:.1f}; first run:", summary["first_run"]
    )


def plot(summaries: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(13, 7), layout="constrained")
    for axes, (name, summary) in zip(figure.subplots(2, 3), summaries.items(), strict=True):
        steps, curves = summary["steps"], summary["mean_curves"]
        figure.colorbar(axes[0].pcolormesh(steps, CYCLES, curves["amplitudes"].T, vmin=0, vmax=1))
        axes[0].set(title=f"{name} amplitudes: share fitted", xlabel="step", ylabel="cycles")
        axes[1].legend(axes[1].plot(steps, curves["layer_norms"]), "123456", title="layer")
        axes[1].set(title="spectral norms", xlabel="step")
        axes[2].plot(steps, curves["variation"], label="net")
        axes[2].axhline(summary["target_variation"], color="grey", label="target")
        axes[2].set(title="variation (grid sum)", xlabel="step")
        axes[2].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    settings, stem = parse_arguments(__doc__, "spectral_bias", Settings(), QUICK)
    keys = jax.random.split(jax.random.key(0), settings.runs)
    run_all = jax.jit(jax.vmap(jax.vmap(functools.partial(run, settings), (0, None)), (None, 0)))
    start, summaries = time.perf_counter(), {}
    results = jax.device_get(run_all(keys, np.stack(list(AMPLITUDES.values()))))
    print(f"Compiled and trained in {time.perf_counter() - start:.0f} s")
    for index, name in enumerate(AMPLITUDES):
        finals, records, targets = jax.tree.map(operator.itemgetter(index), results)
        regions = relu.linear_regions([(kernel[0], bias[0]) for kernel, bias in finals], BOX)
        first_run = {
            "regions": len(regions),
            "exact_variation": round(regions.hardy_krause().value, 2),
            "grid_variation": round(float(records["variation"][0, -1]), 2),
            "exact_lipschitz": round(regions.lipschitz_constant()),
            "norm_product": round(float(records["layer_norms"][0, -1].prod())),
        }
        summaries[name] = summarise(records, settings) | {
            "target_variation": targets.mean(),
            "first_run": first_run,
        }
        print_summary(name, summaries[name])
    write_json(stem.with_suffix(".json"), {"settings": dataclasses.asdict(settings), **summaries})
    plot(summaries, stem.with_suffix(".png"))


if __name__ == "__main__":
    main()
