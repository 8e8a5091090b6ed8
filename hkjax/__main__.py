"""Train a Flax net with and without the variation penalty, and compare the two."""

import argparse
import itertools
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tqdm import tqdm

import hkjax
from hkjax._promotion import standard_promotion

_WIDTH, _STEPS_PER_CHECK, _ORDERS = 32, 50, (1, 2, 3)
_STRENGTHS = (0.01, 0.1, 1.0)
_OPTIMISER = optax.adam(3e-3)  # made once, so that every net shares the compiled step


class _Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def _load(name: str, rng: np.random.Generator) -> list[_Split]:
    """Training, validation and test rows: inputs in [-1, 1], and a standardised target or labels."""
    if name == "friedman":
        x = rng.uniform(size=(2256, 10))
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
        y, rows = y + rng.normal(size=len(x)) * (np.arange(len(x)) < 256), np.arange(len(x))
    else:
        try:
            from sklearn import datasets
        except ImportError:
            sys.exit(f'--data {name} needs scikit-learn. Install it with: pip install ".[data]"')
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        rows = rng.permutation(len(x))
    train, box = rows[:128], hkjax.Box.from_data(x[rows[:128]])
    x = (2 * (x - box.lower) / np.where(box.width > 0, box.width, np.inf) - 1).astype(np.float32)
    y = y if name == "digits" else ((y - y[train].mean()) / y[train].std()).astype(np.float32)
    return [_Split(x[part], y[part]) for part in np.split(rows, [128, 256])]


def _make_net(data: _Split, seed: int) -> nnx.Module:
    sizes, rngs = [data.x.shape[1], _WIDTH, _WIDTH, 10 if _has_labels(data) else 1], nnx.Rngs(seed)
    layers: Any = [(nnx.Linear(a, b, rngs=rngs), nnx.tanh) for a, b in itertools.pairwise(sizes)]
    return nnx.Sequential(*list(itertools.chain(*layers))[:-1])


def _has_labels(data: _Split) -> bool:
    return bool(np.issubdtype(data.y.dtype, np.integer))


def _loss(model: Any, data: _Split) -> jax.Array:
    if _has_labels(data):
        return optax.softmax_cross_entropy_with_integer_labels(model(data.x), data.y).mean()
    return jnp.mean((model(data.x)[:, 0] - data.y) ** 2)


@nnx.jit
def _train_steps(
    model: Any, optimizer: Any, data: _Split, box: hkjax.Box, strength: Any, key: jax.Array
) -> None:
    @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    def step(carry: Any, key: jax.Array) -> Any:
        def loss(model: Any) -> jax.Array:
            penalty = 0.0 if strength is None else strength * hkjax.variation_penalty(model, box, key)
            return _loss(model, data) + penalty

        gradients = nnx.grad(loss)(carry[0])
        with standard_promotion():
            carry[1].update(carry[0], gradients)
        return carry

    step((model, optimizer), jax.random.split(key, _STEPS_PER_CHECK))


def _train(
    splits: list[_Split], box: hkjax.Box, strength: float | None, steps: int, seed: int
) -> tuple[float, Any]:
    """The lowest validation loss, and the net that reached it."""
    model, checks = _make_net(splits[0], seed), -(-steps // _STEPS_PER_CHECK)
    optimizer = nnx.Optimizer(model, _OPTIMISER, wrt=nnx.Param)
    best, label = (np.inf, model), f"λ = {strength}" if strength else "no penalty"
    for key in tqdm(
        jax.random.split(jax.random.key(seed), checks), f"{label:10}", unit_scale=_STEPS_PER_CHECK
    ):
        _train_steps(model, optimizer, splits[0], box, strength, key)
        if (loss := float(_loss(model, splits[1]))) < best[0]:
            best = loss, nnx.clone(model)
    return best


def _row(label: str, model: Any, test: _Split, box: hkjax.Box) -> str:
    error = np.mean(model(test.x).argmax(axis=1) != test.y) if _has_labels(test) else _loss(model, test)
    v = hkjax.hardy_krause(model, box, anchor=None, orders=_ORDERS, num_samples=64)
    orders = (f"{v.by_order[k]:.4g} ± {v.stderr_by_order[k]:.2g}" for k in _ORDERS)
    return f"{label:18}{error:11.4f}" + "".join(f"{cell:>22}" for cell in orders)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hkjax", description=__doc__)
    parser.add_argument("--data", choices=("friedman", "diabetes", "digits"), default="friedman")
    parser.add_argument("--steps", type=int, default=4000, help="Adam steps for each net")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    splits = train, _, test = _load(arguments.data, np.random.default_rng(arguments.seed))
    box = hkjax.Box.from_data(train.x)
    runs = {s: _train(splits, box, s, arguments.steps, arguments.seed) for s in (None, *_STRENGTHS)}
    strength = min(_STRENGTHS, key=lambda s: runs[s][0])
    print(f"\n{arguments.data}: {len(train.x)} training rows of {box.dim} inputs, 2×{_WIDTH} tanh net.")
    print("λ and the stopping step are chosen on validation rows. Variations are unanchored estimates.\n")
    error = "test error" if _has_labels(test) else "test MSE"
    print(f"{error:>29}" + "".join(f"{f'variation, order {k}':>22}" for k in _ORDERS))
    print(_row("no penalty", runs[None][1], test, box))
    print(_row(f"penalty, λ = {strength}", runs[strength][1], test, box))


if __name__ == "__main__":
    main()
