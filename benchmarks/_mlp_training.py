"""Full-batch Adam on a one-input ReLU MLP, with records, for the two Fourier-domain experiments."""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hkjax._benchmark.nets import Layers, Stepper, net


def squared_error(network: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    """The mean squared error on a vector of inputs."""
    return jnp.mean((net(network, jax.nn.relu)(x[:, None]) - y) ** 2)


def train(
    network: Layers,
    data: tuple[jax.Array, jax.Array],
    *,
    learning_rate: float,
    num_steps: int,
    record_every: int,
    record: Callable[[Layers], Any],
    watch: Callable[[Layers], Any] = lambda network: None,
) -> tuple[Layers, Any, Any]:
    """The final net, `record` at steps 0, record_every, ..., num_steps, and `watch` after every step."""
    descent = Stepper(lambda network, _: squared_error(network, *data), optax.adam(learning_rate))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = descent.step(state, None)
        return state, watch(state[0])

    def stretch(state: Any, _: None) -> tuple[Any, Any]:
        state, watched = jax.lax.scan(step, state, length=record_every)
        return state, (record(state[0]), watched)

    with jax.default_matmul_precision("highest"):
        start = descent.start(network)
        (final, _), (records, watched) = jax.lax.scan(stretch, start, length=num_steps // record_every)
        records = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), record(network), records)
    return final, records, jax.tree.map(jnp.ravel, watched)


def parse_arguments(description: str | None, name: str, full: Any, quick: Any) -> tuple[Any, Path]:
    """The settings that the command line asks for, and the path of the outputs, less a suffix."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="reduced settings, for a CPU")
    parser.add_argument("--runs", type=int, help="how many seeds to run")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 2:
        parser.error("--runs must be at least 2, so that the spread can be reported")
    arguments.output.mkdir(parents=True, exist_ok=True)
    settings = quick if arguments.quick else full
    settings = dataclasses.replace(settings, runs=arguments.runs or settings.runs)
    print(settings)
    return settings, arguments.output / (f"{name}_quick" if arguments.quick else name)


def write_json(path: Path, results: dict[str, Any]) -> None:
    """Write results with four significant digits, and null for what never happened."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        if isinstance(value, dict):
            return {name: plain(entry) for name, entry in value.items()}
        if isinstance(value, list | tuple):
            return [plain(entry) for entry in value]
        if isinstance(value, float):
            return float(f"{value:.4g}") if np.isfinite(value) else None
        return value

    path.write_text(json.dumps(plain(results | {"device": jax.devices()[0].device_kind})) + "\n")
    print(f"Wrote {path}")
