"""Overparametrisation: do larger ReLU nets fit four noisy sines as well, sooner, and with smaller norms?

The published figures are single runs. Here every seed draws a new target, data set and initial net,
and the four sizes share each seed's data, so that they can be compared seed by seed.
"""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import hkjax
from benchmarks._mlp_training import parse_arguments, squared_error, train, write_json
from hkjax import spectral
from hkjax._benchmark.nets import Layers

# (hidden layers, width): the published best validation loss, and its step.
PUBLISHED = {
    (4, 60): (0.0637, 2810),
    (8, 60): (0.0679, 1154),
    (4, 30): (0.0650, 4950),
    (8, 30): (0.0617, 3095),
}
LARGER_AND_SMALLER = [
    ("4x60", "4x30"),
    ("8x60", "8x30"),
    ("8x60", "4x60"),
    ("8x30", "4x30"),
    ("8x60", "4x30"),
]
NUM_TRAIN, NUM_VALIDATION, NUM_TEST = 150, 50, 1000
NOISE = 0.2
# The standardised image of [0, 1], the same for every seed.
BOX = hkjax.Box([-(3**0.5)], [3**0.5])


@dataclasses.dataclass(frozen=True)
class Settings:
    """The published settings, but for the number of runs and the rate, which is Adam's usual one."""

    learning_rate: float = 1e-3
    num_steps: int = 5_000
    record_every: int = 50
    runs: int = 20


QUICK = Settings(num_steps=1_000, runs=2)


def draw_data(key: jax.Array) -> tuple[list[tuple[jax.Array, jax.Array]], jax.Array, jax.Array]:
    """The training, validation and test sets; the target's frequencies on BOX; and its variation."""
    keys = jax.random.split(key, 4)
    amplitudes = jax.random.uniform(keys[0], (4,), minval=10, maxval=20)
    k = jax.random.uniform(keys[1], (4,), minval=20, maxval=30)
    seen = NUM_TRAIN + NUM_VALIDATION
    unit = jax.random.uniform(keys[2], (seen + NUM_TEST,))

    def target(x: jax.Array) -> jax.Array:
        return jnp.sum(amplitudes * jnp.sin(k * x))

    clean = jax.vmap(target)(unit)
    scale = clean[:seen].std()
    y = (clean - clean[:seen].mean()) / scale + NOISE * jax.random.normal(keys[3], unit.shape)
    x = BOX.lower + BOX.width * unit
    parts = [(x[a:b], y[a:b]) for a, b in itertools.pairwise([0, NUM_TRAIN, seen, len(x)])]
    return parts, k / BOX.width, hkjax.hardy_krause(target, 1, method="grid", grid_size=1024).value / scale


def run(settings: Settings, depth: int, width: int, key: jax.Array) -> tuple[dict[str, Any], Any, Any]:
    """One run: its records, its validation loss after every step, and the variation of its target."""
    data_key, network_key = jax.random.split(key)
    layer_keys = jax.random.split(network_key, depth + 1)
    (training, validation, test), k, target_variation = draw_data(data_key)
    shapes = itertools.pairwise([1, *[width] * depth, 1])
    xavier = jax.nn.initializers.xavier_uniform()
    start = [
        (xavier(part, shape), jnp.zeros(shape[1])) for part, shape in zip(layer_keys, shapes, strict=True)
    ]

    def record(network: Layers) -> dict[str, Any]:
        options = {"method": "grid", "grid_size": 1024}
        now = spectral.snapshot(network, BOX, k, grid_size=256, variation_options=options)
        return {
            "amplitudes": now.amplitudes,
            "layer_norms": now.layer_norms,
            "variation": now.variation.value,
            "validation": squared_error(network, *validation),
            "test": squared_error(network, *test),
        }

    _, records, losses = train(
        start,
        training,
        learning_rate=settings.learning_rate,
        num_steps=settings.num_steps,
        record_every=settings.record_every,
        record=record,
        watch=lambda network: squared_error(network, *validation),
    )
    return records, losses, target_variation


def measure(
    records: dict[str, np.ndarray], losses: np.ndarray, targets: np.ndarray, every: int
) -> dict[str, Any]:
    """One number a seed for each quantity. The checkpoint is the record with the least validation loss."""
    checkpoint = (np.arange(len(losses)), records["validation"].argmin(axis=1))
    norm = records["layer_norms"].max(axis=-1)
    growth = norm - norm[:, :1]
    return {
        "best_validation": losses.min(axis=1),
        "best_step": losses.argmin(axis=1) + 1,
        "test_at_checkpoint": records["test"][checkpoint],
        "last_largest_norm": norm[:, -1],
        "last_mean_norm": records["layer_norms"][:, -1].mean(axis=-1),
        "step_of_90%_growth": (growth >= 0.9 * growth[:, -1:]).argmax(axis=1) * every,
        "V/target_at_checkpoint": records["variation"][checkpoint] / targets,
        "last_V/target": records["variation"][:, -1] / targets,
    }


def print_summary(by_size: dict[str, dict[str, Any]]) -> None:
    quantities = list(next(iter(by_size.values())))
    print(f"\n{'median (quartiles)':<24}" + "".join(f"{size:>28}" for size in by_size))
    print(f"{'published loss, step':<24}" + "".join(f"{pair!s:>28}" for pair in PUBLISHED.values()))
    for name in quantities:
        cells = [
            "{:.4g} ({:.4g}-{:.4g})".format(*np.percentile(m[name], [50, 25, 75])) for m in by_size.values()
        ]
        print(f"{name:<24}" + "".join(f"{cell:>28}" for cell in cells))
    print(f"\n{'seeds in which':<24}" + "".join(f"{a + ' < ' + b:>14}" for a, b in LARGER_AND_SMALLER))
    for name in quantities:
        counts = [(by_size[a][name] < by_size[b][name]).sum() for a, b in LARGER_AND_SMALLER]
        print(f"{name:<24}" + "".join(f"{count:>14}" for count in counts))


def plot(curves: dict[str, dict[str, np.ndarray]], every: int, path: Path) -> None:
    figure = Figure(figsize=(16, 4), layout="constrained")
    for axis, name in zip(figure.subplots(1, 4), next(iter(curves.values())), strict=True):
        for size, by_name in curves.items():
            axis.plot(np.arange(len(by_name[name])) * every, by_name[name], label=size)
        axis.set(title=f"median {name}", xlabel="step", yscale="log" if "loss" in name else "linear")
        axis.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    settings, stem = parse_arguments(__doc__, "overparametrisation", Settings(), QUICK)
    keys = jax.random.split(jax.random.key(0), settings.runs)
    by_size, curves = {}, {}
    for depth, width in tqdm(PUBLISHED, desc="sizes"):
        run_all = jax.jit(jax.vmap(functools.partial(run, settings, depth, width)))
        records, losses, targets = jax.device_get(run_all(keys))
        by_size[f"{depth}x{width}"] = measure(records, losses, targets, settings.record_every)
        curves[f"{depth}x{width}"] = {
            "validation loss": np.median(records["validation"], axis=0),
            "amplitude at the target's frequencies": np.median(records["amplitudes"].mean(axis=-1), axis=0),
            "largest layer norm": np.median(records["layer_norms"].max(axis=-1), axis=0),
            "variation over the target's": np.median(records["variation"] / targets[:, None], axis=0),
        }
    print_summary(by_size)
    results = {"settings": dataclasses.asdict(settings), "by_seed": by_size, "median_curves": curves}
    write_json(stem.with_suffix(".json"), results)
    plot(curves, settings.record_every, stem.with_suffix(".png"))


if __name__ == "__main__":
    main()
