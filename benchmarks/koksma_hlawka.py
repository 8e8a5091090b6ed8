"""The Koksma–Hlawka bound beside the true gap, for a SiLU surrogate of a Gaussian bump in d = 1 to 6."""

import argparse
import functools
import json
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hkjax import complexity, koksma_hlawka, qmc

WIDTH, STEPS, TEST_POINTS = 32, 2000, 2**18
SAMPLERS = {"sobol": qmc.sobol, "random": qmc.uniform}

Network = list[tuple[jax.Array, jax.Array]]


def teacher(x: jax.Array) -> jax.Array:
    return jnp.exp(-12 / len(x) * jnp.sum((x - 0.5) ** 2))


def teacher_lipschitz(d: int) -> float:
    return math.sqrt(24 / d / math.e)


def mean_loss(network: Network, points: jax.Array) -> jax.Array:
    hidden = points
    for kernel, bias in network[:-1]:
        hidden = jax.nn.silu(hidden @ kernel + bias)
    predictions = (hidden @ network[-1][0] + network[-1][1])[:, 0]
    return jnp.mean((predictions - jax.vmap(teacher)(points)) ** 2)


@jax.jit
def fit(key: jax.Array, points: jax.Array) -> Network:
    """Full-batch Adam with a cosine schedule."""
    shapes = [(points.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]
    network = [
        (jax.random.normal(part, shape) / math.sqrt(shape[0]), jnp.zeros(shape[1]))
        for part, shape in zip(jax.random.split(key, 3), shapes, strict=True)
    ]
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))

    def step(_: int, carry: Any) -> Any:
        network, state = carry
        updates, state = optimizer.update(jax.grad(mean_loss)(network, points), state)
        return optax.apply_updates(network, updates), state

    return jax.lax.fori_loop(0, STEPS, step, (network, optimizer.init(network)))[0]


def run(d: int, n: int, sampler: str, seed: int) -> dict[str, float]:
    data_key, init_key, test_key = jax.random.split(jax.random.key(seed), 3)
    points = SAMPLERS[sampler](data_key, n, d)
    network = fit(init_key, points)
    train, true = (
        float(jax.jit(mean_loss)(network, x)) for x in (points, qmc.sobol(test_key, TEST_POINTS, d))
    )
    problem: dict[str, Any] = {"loss": "squared", "teacher": teacher, "activation": "silu"}
    constant = complexity.lipschitz_bound(
        network, domain=d, teacher_lipschitz=teacher_lipschitz(d), **problem
    )
    bound = functools.partial(koksma_hlawka, network, points, d, progress=False, **problem)
    plain, subsets, l2 = (bound(form=form, num_samples=512) for form in ("plain", "subsets", "l2"))
    return {
        "true risk": true,
        "gap": abs(true - train),
        "range": plain.trivial,
        "V": plain.variation,
        "D*": plain.discrepancy,
        "plain": plain.value,
        "subsets": subsets.value,
        "l2": l2.value,
        "lipschitz": bound(lipschitz=float(constant)).value,
    }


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
            medians = (f"{name} {np.median([each[name] for each in runs]):.2g}" for name in runs[0])
            print(f"d={d} {sampler}: {', '.join(medians)}", flush=True)
            results.append({"d": d, "n": arguments.n, "sampler": sampler, "runs": runs})
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "koksma_hlawka.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
