"""Times one case in this process. As a program, it reads the case as JSON and prints the result as JSON."""

import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._benchmark import peers
from hkjax._benchmark.works import KINDS, LADDER, Case, Method
from hkjax._devices import platform_of
from hkjax._types import PyTree

_FEWEST_FOR_ERROR = 20
_FLOOR_BATCHES = (2**11, 2**13, 2**16, 2**20)  # rows; the last suits an accelerator
_FLOOR_ROWS, _FLOOR_CALLS = 2**17, 5


class Timing(TypedDict):
    """One method's figures. `error` is the root mean square of its relative error, over new random points."""

    first_s: float
    later_s: float
    calls: int
    value: float | None
    error: float | None
    memory_mib: float | None  # the compiled program's results and scratch space


class CaseFigures(TypedDict):
    """One case's figures, or why it has none."""

    title: str
    methods: dict[str, Timing]
    flops: NotRequired[int]
    floor_s: NotRequired[float]
    device: NotRequired[str]
    failure: NotRequired[str]


def measure(case: Case) -> CaseFigures:
    """Each method's first call from empty caches, then later calls in turn, so that noise slows all."""
    work = KINDS[case.kind](case)
    methods = {name: work.methods[name] for name in case.methods}
    _first_call(Method(lambda x: jnp.tanh(x @ x).sum(), lambda _: (jnp.eye(8),)))  # starts the compiler
    # Emptying the caches spares only what was compiled ahead of time, so a method without jit goes last.
    in_order = sorted(methods, key=lambda name: not methods[name].is_jitted)
    firsts = {name: _first_call(methods[name]) for name in in_order}
    floors = _floors(case.width) if work.flops else []

    times: dict[str, list[float]] = {name: [] for name in methods}
    values: dict[str, list[float]] = {name: [] for name in methods}
    rates: list[list[float]] = []
    deadline = time.perf_counter() + case.seconds
    for seed in itertools.count(1):
        for name, method in methods.items():
            arguments = method.draw(seed)
            seconds, result = timed(firsts[name][1], *arguments)
            if seconds < 0.1:  # The other methods have emptied the processor's caches.
                seconds, result = timed(firsts[name][1], *arguments)
            times[name].append(seconds)
            values[name] += [method.value(result)] if method.value else []
        if seed <= _FLOOR_CALLS:
            rates.append([floor() for floor in floors])
        if time.perf_counter() > deadline and seed >= case.keys:
            break

    # The run with the most points stands for the truth, so a bias would show in the others' errors.
    best = values.get(list(LADDER)[-1])
    timings = {name: _summary(*firsts[name], times[name], values[name], best) for name in methods}
    title = f"{work.title}: {case.samples:,} points"
    if work.flops:
        title += f", {'a trained' if case.is_trained else 'an untrained'} {case.activation} net"
    found = CaseFigures(title=title, methods=timings, device=_device())
    if work.flops:
        found["flops"], found["floor_s"] = work.flops, work.flops / float(np.median(rates, axis=0).max())
    return found


def timed(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[float, PyTree]:
    jax.block_until_ready(arguments)
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def _first_call(method: Method) -> tuple[float, Callable[..., PyTree]]:
    """The seconds to trace, compile and run it once, and what to call from then on."""
    arguments = method.draw(0)
    _empty_caches()
    if not method.is_jitted:
        return timed(method.function, *arguments)[0], method.function
    compiling, compiled = timed(lambda: jax.jit(method.function).lower(*arguments).compile())
    return compiling + timed(compiled, *arguments)[0], compiled


def _empty_caches() -> None:
    jax.clear_caches()
    for name, module in list(sys.modules.items()):
        for member in vars(module).values() if name.startswith("hkjax.") else ():
            getattr(member, "cache_clear", lambda: None)()


def _floors(width: int) -> list[Callable[[], float]]:
    """For several batch sizes, a function that times bare matrix products and gives their FLOP/s."""
    # An orthogonal kernel keeps the rows from underflowing, which would slow the products down.
    kernel = jnp.asarray(np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0], np.float32)

    def rate(products: Callable[..., jax.Array], rows: jax.Array, count: int) -> float:
        return 4 * count * rows.size * width / timed(products, kernel, rows)[0]

    floors: list[Callable[[], float]] = []
    for batch in _FLOOR_BATCHES[: -1 if platform_of() == "cpu" else None]:
        rows, count = jnp.ones((batch, width)), max(_FLOOR_ROWS // batch, 4)
        products = (
            jax.jit(functools.partial(peers.matrix_products, count=count)).lower(kernel, rows).compile()
        )
        floors.append(functools.partial(rate, products, rows, count))
    return floors


def _summary(
    first: float,
    function: Callable[..., PyTree],
    times: list[float],
    values: list[float],
    best: list[float] | None,
) -> Timing:
    memory = function.memory_analysis() if isinstance(function, jax.stages.Compiled) else None
    has_error = len(set(values)) >= _FEWEST_FOR_ERROR
    return Timing(
        first_s=first,
        later_s=float(np.median(times)),
        calls=len(times),
        value=float(np.mean(values)) if values else None,
        error=_relative_error(values, best or values) if has_error else None,
        memory_mib=(memory.temp_size_in_bytes + memory.output_size_in_bytes) / 2**20 if memory else None,
    )


def _relative_error(values: list[float], best: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(np.array(values) / np.mean(best) - 1))))


def _device() -> str:
    device = jax.devices()[0]
    return f"cpu, {os.cpu_count()} cores" if device.platform == "cpu" else device.device_kind


if __name__ == "__main__":
    # hkjax reports full-precision values, so its peers must too.
    with jax.default_matmul_precision("highest"):
        print(json.dumps(measure(Case(**json.loads(sys.argv[1])))))
