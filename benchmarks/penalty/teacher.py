"""A surrogate of a differentiable function, trained on Sobol points with and without its derivatives."""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

import hkjax
from benchmarks.penalty import problems, report, training

_PROBLEM = problems.Problem(dim=4, train_rows=64, validation_rows=64, steps=1500)
_BOX = hkjax.Box(-1.0, np.ones(_PROBLEM.dim))
_GRADIENT_POINTS = 8  # as many as the penalties draw


def teacher(x: jax.Array) -> jax.Array:
    """A wave under a bump, with interactions of every order."""
    return 2 * jnp.sin(2 * x[0] + x[1] * x[2]) * jnp.exp(-0.5 * jnp.sum((x - 0.3) ** 2)) + x[2] * x[3]


def gradients_at_rows(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """The mean squared gap between the two gradients."""
    return jnp.mean(jax.vmap(jax.grad(lambda x: f(x)[0] - teacher(x)))(x) ** 2)


def gradients_at_fresh_points(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """The same at new points each step, since the penalties also query the teacher away from the rows."""
    return gradients_at_rows(f, box, _sobol(key, _GRADIENT_POINTS), key)


def values_at_fresh_points(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """Plain distillation on new points, about as many as the penalties' teacher queries cost."""
    return jnp.mean(jax.vmap(lambda x: f(x)[0] - teacher(x))(_sobol(key, 8 * _GRADIENT_POINTS)) ** 2)


def _sobol(key: jax.Array, count: int) -> jax.Array:
    return 2 * hkjax.qmc.sobol(key, count, _PROBLEM.dim) - 1


def _strengths(least: float) -> list[training.Setting]:
    return [training.Setting(strength=least * 10**power) for power in range(4)]


METHODS: dict[str, tuple[training.Term | None, list[training.Setting]]] = {
    "plain distillation, L2": (None, [training.Setting(l2=l2) for l2 in (0.0, 1e-5, 1e-4, 1e-3)]),
    "gradient matching at the rows": (gradients_at_rows, _strengths(0.01)),
    "gradient matching at fresh points": (gradients_at_fresh_points, _strengths(0.01)),
    "distillation at fresh points": (values_at_fresh_points, _strengths(0.1)),
    "loss_variation": (lambda f, box, x, key: hkjax.loss_variation(f, teacher, _BOX, key), _strengths(0.01)),
    "gap_variation": (lambda f, box, x, key: hkjax.gap_variation(f, teacher, _BOX, key), _strengths(0.001)),
}


def draw_split(seed: int) -> problems.Split:
    """Noise-free Sobol rows."""
    sizes = _PROBLEM.train_rows, _PROBLEM.validation_rows, 4096
    inputs = map(_sobol, jax.random.split(jax.random.key(seed), 3), sizes)
    return problems.Split(*(np.asarray(part) for x in inputs for part in (x, jax.vmap(teacher)(x))))


def loss_of(model: training.MLP, params: Any) -> Callable[[jax.Array], jax.Array]:
    """The student's squared error at one input."""
    student = hkjax.from_flax(model, params)
    return lambda x: (student(x)[0] - teacher(x)) ** 2


def evaluate(
    name: str, problem: problems.Problem, splits: dict[int, problems.Split]
) -> dict[str, list[float]]:
    """For each seed, the test error and the loss's variation at the setting that validation prefers."""
    term, settings = METHODS[name]
    trainer = training.Trainer(problem, "silu", term)
    train, found = jax.jit(trainer.train), []
    for seed, data in splits.items():
        fits = [train(data, setting, jax.random.key(seed)) for setting in settings]
        params = min(fits, key=lambda fit: float(fit[1]))[0]
        variation = hkjax.hardy_krause(loss_of(trainer.model, params), _BOX, num_samples=1024)
        found.append((float(trainer.test(params, data.x_test, data.y_test)["test"]), float(variation.value)))
    return {"test": [error for error, _ in found], "variation": [variation for _, variation in found]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two seeds and short runs")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    problem = dataclasses.replace(_PROBLEM, steps=200) if arguments.quick else _PROBLEM
    splits = {seed: draw_split(seed) for seed in range(100, 102 if arguments.quick else 108)}
    results = {name: evaluate(name, problem, splits) for name in tqdm(METHODS)}
    rows = [
        [
            name,
            report.with_error(1e3 * np.array(found["test"])),
            report.with_error(np.array(found["variation"])),
        ]
        for name, found in results.items()
    ]
    print(report.markdown(["method", "test MSE × 1000", "variation of the squared error"], rows))
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "penalty_teacher.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
