"""Draws the README's picture: the interactions that a net learns from 128 noisy rows of Friedman 1.

Run `python -m benchmarks.overview --output docs/images` to replace it. Each method's strength and
stopping step are chosen on validation rows. It is one run, on the first seed.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from PIL import Image

import hkjax
from hkjax import plot
from hkjax._benchmark.nets import Layers, Stepper, draw_layers, forward

DIM, ROWS, STEPS_PER_CHECK = 10, 128, 50
SCALE, CENTRE = 5.0, 14.0  # about the target's deviation and mean


def friedman(x: Any) -> jax.Array:
    return 10 * jnp.sin(jnp.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def predict(net: Layers, x: jax.Array) -> jax.Array:
    return CENTRE + SCALE * jnp.asarray(forward(net, 2 * x - 1, jax.nn.silu))[..., 0]


def squared_error(net: Layers, data: Any) -> jax.Array:
    return jnp.mean((predict(net, data[0]) - data[1]) ** 2)


def weight_decay(net: Layers, _: jax.Array) -> Any:
    return sum(jnp.square(kernel).sum() for kernel, _ in net)


def group_lasso(net: Layers, key: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(net[0][0]).sum(axis=1) + 1e-12).sum() + 0.1 * weight_decay(net[1:], key)


def variation(net: Layers, key: jax.Array) -> jax.Array:
    return hkjax.variation_penalty(lambda x: predict(net, x) / SCALE, DIM, key)


METHODS: dict[str, tuple[Callable[[Layers, jax.Array], Any], tuple[float, ...]]] = {
    "early stopping": (weight_decay, (0.0,)),
    "weight decay": (weight_decay, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)),
    "group lasso": (group_lasso, (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)),
    "variation penalty": (variation, (0.03, 0.1, 0.3, 1.0, 3.0)),
}


@functools.partial(jax.jit, static_argnames=("penalty", "checks"))
def train(start: Layers, strength: float, data: Any, validation: Any, penalty: Any, checks: int) -> Any:
    """The lowest validation error, and the net that reached it."""

    def objective(net: Layers, key: jax.Array) -> jax.Array:
        return squared_error(net, data) / SCALE**2 + strength * penalty(net, key)

    descent = Stepper(objective, optax.adam(3e-3))

    def check(carry: Any, keys: jax.Array) -> Any:
        carry = descent.steps(carry, keys)
        return carry, (squared_error(carry[0], validation), carry[0])

    keys = jax.random.split(jax.random.key(0), (checks, STEPS_PER_CHECK))
    _, history = jax.lax.scan(check, descent.start(start), keys)
    return jax.tree.map(lambda records: records[jnp.nanargmin(history[0])], history)


def fit_all(steps: int) -> dict[str, Callable[[jax.Array], jax.Array]]:
    """Each method's chosen net, under a title that gives its error on noiseless test rows."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2 * ROWS + 4096, DIM))
    y = jax.vmap(friedman)(x) + rng.normal(size=len(x)) * (np.arange(len(x)) < 2 * ROWS)
    data, validation, test = ((x[rows], y[rows]) for rows in np.split(np.arange(len(x)), [ROWS, 2 * ROWS]))
    start = draw_layers(rng, (DIM, 32, 32, 1))
    fitted: dict[str, Any] = {}
    for name, (penalty, strengths) in METHODS.items():
        runs = [train(start, s, data, validation, penalty, steps // STEPS_PER_CHECK) for s in strengths]
        best = int(np.argmin([error for error, _ in runs]))
        error = squared_error(runs[best][1], test)
        print(f"{name}: strength {strengths[best]:g}, test MSE {error:.2f}")
        fitted[f"{name}\ntest MSE {error:.2f}"] = functools.partial(predict, runs[best][1])
    return fitted


def draw(functions: dict[str, Any], path: Path) -> None:
    figure, axes = plt.subplots(1, len(functions), figsize=(12, 3.6), layout="constrained", sharey=True)
    for (title, f), ax in zip(functions.items(), axes, strict=True):
        pairs = hkjax.hardy_krause(f, DIM, anchor=None, orders=(2,), num_samples=4096)
        true_pair = pairs.by_subset[0, 1]
        plot.interactions(pairs, vmax=10, ax=ax).set_title(title)
        ax.set_xlabel(f"true pair: {true_pair:.0f}\nthe other 44, added: {pairs.value - true_pair:.0f}")
    for ax in axes[:-1]:  # they share one scale
        ax.child_axes[0].remove()
    figure.suptitle(
        f"Ten inputs, one true interaction (x0 with x1): what a net learns from {ROWS} noisy rows"
    )
    figure.savefig(path, dpi=125)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 steps instead of 4,000")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/output"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    fitted = fit_all(200 if arguments.quick else 4000)
    draw({"the truth\nFriedman 1": friedman} | fitted, arguments.output / "overview.png")


if __name__ == "__main__":
    main()
