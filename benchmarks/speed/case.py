"""Measures one case in this process: `python -m benchmarks.speed.case JSON` prints the result as JSON."""

import functools
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hkjax
from benchmarks.speed import methods

PEERS = {"jacfwd": methods.per_subset_jacfwd, "jvp": methods.batched_jvp, "jet": methods.polarised_jet}
MOST_CALLS = 100


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    jax.block_until_ready(args)
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - start, result


def measure(
    function: Callable[..., Any], weights: Any, draw: Callable[[int], Any], seconds: float
) -> dict[str, Any]:
    """The first call, then later ones with new randomisations, whose spread is the error."""
    first, value = timed(function, weights, draw(0))
    if not seconds:
        return {"first_s": first}
    times, values, deadline = [], [value], time.perf_counter() + seconds
    while len(values) < MOST_CALLS and (not times or time.perf_counter() < deadline):
        elapsed, value = timed(function, weights, draw(len(values)))
        times.append(elapsed)
        values.append(value)
    numbers, run = np.array([jax.tree.leaves(value)[0] for value in values], float), float(np.median(times))
    error = numbers.std(ddof=1) / abs(numbers.mean()) if len(numbers) >= 16 and numbers.any() else None
    return {
        "first_s": first,
        "compile_s": first - run,
        "run_s": run,
        "value": numbers.mean(),
        "error": error,
        "calls": len(values),
    }


def floor(weights: Any, d: int, samples: int) -> dict[str, Any]:
    """The best time over several batch sizes, for 3^d - 1 rows a sample."""
    total, width, times = (3**d - 1) * samples, len(weights[1][0]), []
    # Orthogonal kernels keep the rows from underflowing, which would slow the products down.
    weights = [(jnp.asarray(np.linalg.qr(kernel)[0]), bias) for kernel, bias in weights]
    for batch in (2**9, 2**11, 2**13, 2**16, 2**20):
        size = min(batch, total)
        count = min(total // size, max(2**22 // size, 1))
        run = jax.jit(functools.partial(methods.matrix_products, count=count))
        best = min(timed(run, weights, jnp.ones((size, width)))[0] for _ in range(4))
        times.append(best * total / (size * count))
    return {"run_s": min(times)}


def notebook(d: int, width: int, samples: int) -> dict[str, Any]:
    """Calls without jit: the second has new weights, and must not compile."""

    def call(weights: Any) -> Any:
        return hkjax.hardy_krause(methods.net(weights), d, num_samples=samples)

    first, events = timed(call, methods.draw_weights(d, width))[0], []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    run = np.median([timed(call, methods.draw_weights(d, width, seed))[0] for seed in range(1, 6)])
    return {"first_s": first, "run_s": run, "compilations": sum("backend_compile" in name for name in events)}


def rounding(weights: Any, d: int) -> dict[str, Any]:
    """float32 against float64 at order d, with the first input's weights scaled by 30."""
    weights = [(weights[0][0].at[0].multiply(30), weights[0][1]), *weights[1:]]
    derivative = jax.vmap(hkjax.mixed_partial(methods.net(weights), range(d)))
    points = np.random.default_rng(0).uniform(size=(256, d)).astype(np.float32)
    single = np.asarray(derivative(points))
    with jax.enable_x64(True):
        double = np.asarray(derivative(points.astype(np.float64)))
    return {"error": np.linalg.norm(single - double) / np.linalg.norm(double)}


def run_case(
    method: str, d: int, width: int, samples: int, options: dict[str, Any], seconds: float
) -> dict[str, Any]:
    weights = methods.draw_weights(d, width)
    if method in PEERS:
        return measure(
            jax.jit(PEERS[method]), weights, functools.partial(methods.face_points, d, samples), seconds
        )
    if method == "floor":
        return floor(weights, d, samples)
    if method == "notebook":
        return notebook(d, width, samples)
    if method == "rounding":
        return rounding(weights, d)

    def variation(weights: Any, key: jax.Array) -> jax.Array:
        return hkjax.hardy_krause(methods.net(weights), d, key, num_samples=samples, **options)

    def gradient(weights: Any, key: jax.Array) -> Any:
        return jax.value_and_grad(lambda weights: variation(weights, key).value)(weights)

    return measure(jax.jit(gradient if method == "gradient" else variation), weights, jax.random.key, seconds)


def peak_mib() -> float:
    """The device's peak memory if it reports one, and else this process's."""
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    # hkjax reports full-precision values, so its peers must too.
    with jax.default_matmul_precision("highest"):
        result = run_case(**json.loads(sys.argv[1]))
    print(
        json.dumps(result | {"peak_mib": peak_mib(), "device": jax.devices()[0].device_kind}, default=float)
    )
