"""The Koksma–Hlawka bound beside the true gap, for a SiLU surrogate of a Gaussian bump in d = 1 to 6."""

import argparse
import functools
import itertools
import json
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hkjax import koksma_hlawka, qmc
from hkjax._benchmark.nets import Layers, Stepper, net

STEPS, TEST_POINTS, MOST_CERTIFIED = 2000, 2**18, 4
TARGETS = {2: 1.1, 3: 1.3, 4: 2}  # the rigorous bound over the same form with a sampled variation
SAMPLERS = {"sobol": qmc.sobol, "random": qmc.uniform}


def teacher(x: jax.Array) -> jax.Array:
    return jnp.exp(-12 / len(x) * jnp.sum((x - 0.5) ** 2))


def loss(network: Layers, activation: str, x: jax.Array) -> jax.Array:
    return (net(network, getattr(jax.nn, activation))(x) - teacher(x)) ** 2


@functools.partial(jax.jit, static_argnums=2)
def mean_loss(network: Layers, points: jax.Array, activation: str = "silu") -> jax.Array:
    return jax.vmap(functools.partial(loss, network, activation))(points).mean()


@functools.partial(jax.jit, static_argnums=(2, 3))
def fit(
    key: jax.Array, points: jax.Array, activation: str = "silu", widths: tuple[int, ...] = (32, 32)
) -> Layers:
    """Full-batch Adam with a cosine schedule."""
    shapes = list(itertools.pairwise((points.shape[1], *widths, 1)))
    network = [
        (jax.random.normal(part, shape) / math.sqrt(shape[0]), jnp.zeros(shape[1]))
        for part, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))
    descent = Stepper(lambda network, _: mean_loss(network, points, activation), optimiser)
    return descent.fit(network, jnp.arange(STEPS))


def run(d: int, n: int, sampler: str, seed: int) -> dict[str, float]:
    data_key, init_key, test_key = jax.random.split(jax.random.key(seed), 3)
    points = SAMPLERS[sampler](data_key, n, d)
    network = fit(init_key, points)
    train, true = (float(mean_loss(network, x)) for x in (points, qmc.sobol(test_key, TEST_POINTS, d)))
    problem: dict[str, Any] = {"loss": "squared", "teacher": teacher, "activation": "silu"}
    bound = functools.partial(koksma_hlawka, network, points, d, progress=False, **problem)
    sampled = {form: bound(form=form, num_samples=512) for form in ("plain", "subsets", "l2")}
    row = {"true risk": true, "gap": abs(true - train), "range": sampled["plain"].trivial}
    row |= {f"sampled {form}": each.value for form, each in sampled.items()}
    if d <= MOST_CERTIFIED:
        best = bound(rigorous=True)
        row |= {
            "rigorous": best.value,
            "is l2": best.form == "l2",
            "over sampled": best.value / sampled[best.form].value,
            "risk's ends": best.risk.upper / best.risk.lower,
        }
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="d = 1 and 2, one seed")
    parser.add_argument("--dims", type=int, nargs="+", default=range(1, 7))
    parser.add_argument("--n", type=int, default=256, help="training points")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    arguments = parser.parse_args()
    results = []
    for d in (1, 2) if arguments.quick else arguments.dims:
        for sampler in SAMPLERS:
            runs = [run(d, arguments.n, sampler, seed) for seed in range(1 if arguments.quick else 3)]
            medians = (f"{name} {np.median([each[name] for each in runs]):.3g}" for name in runs[0])
            print(f"d={d} {sampler}: {', '.join(medians)}", flush=True)
            if d in TARGETS:
                worst = max(each["over sampled"] for each in runs)
                is_met = worst <= TARGETS[d] and all(each["rigorous"] < each["range"] for each in runs)
                verdict = "met" if is_met else "MISSED"
                print(f"  {verdict}: up to {worst:.3f} (at most {TARGETS[d]}, and not vacuous)")
            results.append({"d": d, "n": arguments.n, "sampler": sampler, "runs": runs})
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "koksma_hlawka.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
