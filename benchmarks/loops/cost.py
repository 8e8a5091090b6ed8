"""What `data_penalty` adds to the time of a step and to compiling, under `lax.scan`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import hkjax
from benchmarks.loops.models import MODELS
from hkjax._benchmark.nets import Stepper
from hkjax._benchmark.timing import timed

_BATCH, _STEPS, _REPEATS = 128, 50, 15
TARGETS = {"a step": 1.5, "compiling": 2}


def ratios(name: str) -> dict[str, float]:
    """The penalised loop's times over the plain one's. The two take turns, so that noise slows both."""
    dim, outputs = (64, 10) if name == "CNN" else (10, 1)
    graph, start = nnx.split(MODELS[name](dim, outputs, nnx.Rngs(0)))
    x, y = (jax.random.normal(jax.random.key(size), (_BATCH, size)) for size in (dim, outputs))
    arguments = start, x, y, jax.random.split(jax.random.key(0), _STEPS)

    def train(has_penalty: bool, start: nnx.State, x: jax.Array, y: jax.Array, keys: jax.Array) -> nnx.State:
        def objective(state: nnx.State, key: jax.Array) -> jax.Array:
            model = nnx.merge(graph, state)
            loss = jnp.mean((model(x) - y) ** 2)
            return loss + hkjax.data_penalty(model, x, key, loss, n=_BATCH) if has_penalty else loss

        return Stepper(objective, optax.adam(1e-3)).fit(start, keys)

    def compile_loop(has_penalty: bool) -> object:
        jax.clear_caches()
        return jax.jit(functools.partial(train, has_penalty)).lower(*arguments).compile()

    # The first turn starts the compiler.
    *_, plain, penalised = (timed(compile_loop, each) for each in (True, False, True))
    loops = plain[1], penalised[1]
    times = np.median([[timed(loop, *arguments)[0] for loop in loops] for _ in range(_REPEATS)], axis=0)
    return {"a step": times[1] / times[0], "compiling": penalised[0] / plain[0]}


def main() -> None:
    for name in ("MLP", "CNN", "transformer"):
        found = (f"{what} {ratio:.2f} (at most {TARGETS[what]})" for what, ratio in ratios(name).items())
        print(f"{name}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
