"""The cost of a training step with the penalty, and how well its gradient points for that cost."""

import argparse
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import hkjax
from benchmarks.penalty import methods, problems, report, training
from hkjax._benchmark.nets import Stepper
from hkjax._benchmark.timing import timed

_PROBLEM = problems.PROBLEMS["friedman"]
_SETTING = training.Setting(strength=0.03)
_STEPS_TIMED = 20


def independent_draws(f: Any, box: hkjax.Box, x: Any, key: jax.Array, count: int) -> jax.Array:
    """The obvious estimator of the default penalty: a point of its own for each random subset."""
    point_key, subset_key = jax.random.split(key)
    points = box.lower + box.width * jax.random.uniform(point_key, (3, count, box.dim))
    shuffled = jnp.argsort(jax.random.uniform(subset_key, points.shape))

    def size(point: jax.Array, subset: jax.Array) -> jax.Array:
        return jnp.abs(hkjax.mixed_partial(f, subset)(point)).sum() * jnp.asarray(box.width)[subset].prod()

    means = [jax.vmap(size)(points[k], shuffled[k, :, : k + 1]).mean() for k in range(3)]
    return jnp.average(jnp.stack(means), weights=np.array([math.comb(box.dim, k) for k in (1, 2, 3)]))


TERMS: dict[str, training.Term | None] = {
    "no penalty": None,
    "default": methods.variation,
    "num_samples=64": functools.partial(methods.variation, num_samples=64),
    "4 independent draws an order": functools.partial(independent_draws, count=4),
    "16 independent draws an order": functools.partial(independent_draws, count=16),
}


def timers(term: training.Term | None, data: problems.Split) -> dict[str, Callable[[], Any]]:
    """Two ways to take `_STEPS_TIMED` Adam steps, both compiled."""
    trainer, optimiser = training.Trainer(_PROBLEM, "tanh", term), optax.adam(1e-3)
    box, batch = hkjax.Box.from_data(data.x_train), jax.device_put((data.x_train, data.y_train))

    def step(state: Any, key: jax.Array, x: jax.Array, y: jax.Array) -> Any:
        def loss(params: Any, key: jax.Array) -> jax.Array:
            fit = trainer.data_loss(jnp.asarray(trainer.model.apply(params, x)), y)
            return fit + 0.03 * term(hkjax.from_flax(trainer.model, params), box, x, key) if term else fit

        return Stepper(loss, optimiser).step(state, key)

    params = trainer.model.init(jax.random.key(0), data.x_train)
    start, keys = (params, optimiser.init(params)), jax.random.split(jax.random.key(1), _STEPS_TIMED)
    one, listed = jax.jit(step), list(keys)
    many = jax.jit(lambda s, keys, *xy: jax.lax.scan(lambda s, key: (step(s, key, *xy), None), s, keys)[0])
    return {
        "single calls": lambda: functools.reduce(lambda state, key: one(state, key, *batch), listed, start),
        "under scan": lambda: many(start, keys, *batch),
    }


def step_times(
    data: problems.Split, names: list[str], rounds: int
) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
    """Median microseconds a step, and seconds to compile one.

    The variants take turns, so that a busy spell slows them alike.
    """
    runs = {(name, mode): run for name in names for mode, run in timers(TERMS[name], data).items()}
    seconds: dict[tuple[str, str], list[float]] = {variant: [] for variant in runs}
    for _ in range(rounds + 1):
        for variant, run in runs.items():
            seconds[variant].append(timed(run)[0])
    times: dict[str, dict[str, float]] = {name: {} for name in names}
    for (name, mode), taken in seconds.items():
        times[name][mode] = 1e6 * float(np.median(taken[1:])) / _STEPS_TIMED
    single = {name: seconds[name, "single calls"] for name in names}
    return times, {name: taken[0] - float(np.median(taken[1:])) for name, taken in single.items()}


def cosines(data: problems.Split, names: list[str]) -> dict[str, dict[str, float]]:
    """The mean cosine of one gradient with the limit of many, before and after training with the penalty."""
    trainer, box = training.Trainer(_PROBLEM, "tanh", methods.variation), hkjax.Box.from_data(data.x_train)
    key = jax.random.key(0)
    nets = {"initial": trainer.model.init(key, data.x_train)}
    nets["trained"] = jax.jit(trainer.train)(data, _SETTING, key)[0]

    @functools.partial(jax.jit, static_argnums=0)
    def gradients(term: training.Term, params: Any, keys: jax.Array) -> jax.Array:
        x = jnp.asarray(data.x_train)
        gradient = jax.grad(lambda params, key: term(hkjax.from_flax(trainer.model, params), box, x, key))
        return jax.lax.map(lambda key: ravel_pytree(gradient(params, key))[0], keys)

    found: dict[str, dict[str, float]] = {name: {} for name in names}
    many = functools.partial(methods.variation, num_samples=256)
    for stage, params in nets.items():
        exact = gradients(many, params, jax.random.split(jax.random.key(1), 2048)).mean(axis=0)
        for name in names:
            sampled = gradients(TERMS[name], params, jax.random.split(jax.random.key(2), 512))
            found[name][stage] = float(optax.cosine_similarity(sampled, exact[None]).mean())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only time the default penalty")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    names, data = list(TERMS)[: 2 if arguments.quick else None], problems.split("friedman", 100, Path())
    times, compiling = step_times(data, names, rounds=100)
    alignment = {} if arguments.quick else cosines(data, names[1:])
    plain = times["no penalty"]
    rows = [
        [name, f"{compiling[name]:.1f} s"]
        + [f"{times[name][mode]:.0f} µs ({times[name][mode] / plain[mode]:.2f}×)" for mode in plain]
        + [f"{alignment[name][stage]:.2f}" if name in alignment else "" for stage in ("initial", "trained")]
        for name in names
    ]
    header = ["step", "compiling", *plain, "cosine, initial net", "cosine, trained net"]
    print(report.markdown(header, rows))
    arguments.output.mkdir(parents=True, exist_ok=True)
    results = {
        "microseconds": times,
        "compile_seconds": compiling,
        "cosines": alignment,
        "device": jax.devices()[0].device_kind,
    }
    (arguments.output / "penalty_cost.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
