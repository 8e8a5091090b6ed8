"""Train a Flax net with and without the variation penalty, and compare the two."""

import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import hkjax
from hkjax._progress import with_progress
from hkjax._promotion import standard_promotion

_WIDTH = 32
_STEPS_PER_CHECK = 50
_ORDERS = (1, 2, 3)
_NUM_TRAIN = 128
_NUM_SEEN = 256  # training and validation rows; the rest are test rows
_OPTIMISER = optax.adam(3e-3)  # made once, so that every net shares the compiled step


class _Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class _Run(NamedTuple):
    validation_loss: float
    model: nnx.Sequential


def _load(name: str, rng: np.random.Generator) -> list[_Split]:
    """Training, validation and test rows: standardised inputs, and a standardised target or labels."""
    if name == "friedman":
        x = rng.uniform(size=(2256, 10))
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
        rows = np.arange(len(x))
        noise = rng.normal(size=len(x))
        y[:_NUM_SEEN] += noise[:_NUM_SEEN]  # the test rows stay free of noise
    else:
        try:
            from sklearn import datasets
        except ImportError:
            sys.exit(f'--data {name} needs scikit-learn. Install it with: pip install ".[data]"')
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        rows = rng.permutation(len(x))
    train = rows[:_NUM_TRAIN]
    # Pixels share their unit, and some are constant in training.
    x = ((x - x[train].mean(axis=0)) / x[train].std(axis=None if name == "digits" else 0)).astype(np.float32)
    if name != "digits":
        y = ((y - y[train].mean()) / y[train].std()).astype(np.float32)
    return [_Split(x[part], y[part]) for part in np.split(rows, [_NUM_TRAIN, _NUM_SEEN])]


def _make_net(data: _Split, seed: int) -> nnx.Sequential:
    num_outputs = 10 if _has_labels(data) else 1
    sizes = [data.x.shape[1], _WIDTH, _WIDTH, num_outputs]
    rngs = nnx.Rngs(seed)
    layers: list[Callable[[jax.Array], jax.Array]] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nnx.Linear(inputs, outputs, rngs=rngs), nnx.silu]
    return nnx.Sequential(*layers[:-1])  # no activation after the last layer


def _has_labels(data: _Split) -> bool:
    return bool(np.issubdtype(data.y.dtype, np.integer))


def _loss(model: nnx.Sequential, data: _Split) -> jax.Array:
    if _has_labels(data):
        return optax.softmax_cross_entropy_with_integer_labels(model(data.x), data.y).mean()
    return jnp.mean((model(data.x)[:, 0] - data.y) ** 2)


@nnx.jit(static_argnames="has_penalty")
def _train_steps(
    model: nnx.Sequential,
    optimizer: nnx.Optimizer,
    data: _Split,
    key: jax.Array,
    has_penalty: bool,
) -> None:
    @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    def step(
        carry: tuple[nnx.Sequential, nnx.Optimizer], key: jax.Array
    ) -> tuple[nnx.Sequential, nnx.Optimizer]:
        model, optimizer = carry

        def loss(model: nnx.Sequential) -> jax.Array:
            error = _loss(model, data)
            return (
                error + hkjax.data_penalty(model, data.x, key, error, n=_NUM_TRAIN) if has_penalty else error
            )

        gradients = nnx.grad(loss)(model)
        with standard_promotion():
            optimizer.update(model, gradients)
        return carry

    step((model, optimizer), jax.random.split(key, _STEPS_PER_CHECK))


def _train(splits: list[_Split], has_penalty: bool, steps: int, seed: int) -> _Run:
    """The lowest validation loss, and the net that reached it."""
    train, validation, _ = splits
    model = _make_net(train, seed)
    optimizer = nnx.Optimizer(model, _OPTIMISER, wrt=nnx.Param)
    num_checks = -(-steps // _STEPS_PER_CHECK)  # rounded up
    keys = jax.random.split(jax.random.key(seed), num_checks)
    best = _Run(np.inf, model)
    for key in with_progress("training", list(keys), True):
        _train_steps(model, optimizer, train, key, has_penalty=has_penalty)
        loss = float(_loss(model, validation))
        if loss < best.validation_loss:
            best = _Run(loss, nnx.clone(model))  # a copy, since training goes on in place
    return best


def _row(label: str, model: nnx.Sequential, test: _Split, box: hkjax.Box) -> str:
    error = np.mean(model(test.x).argmax(axis=1) != test.y) if _has_labels(test) else _loss(model, test)
    variation = hkjax.hardy_krause(model, box, anchor=None, orders=_ORDERS, num_samples=64)
    orders = (f"{variation.by_order[k]:.4g} ± {variation.stderr_by_order[k]:.2g}" for k in _ORDERS)
    return f"{label:18}{error:11.4f}" + "".join(f"{cell:>22}" for cell in orders)


def run(data: str, steps: int, seed: int) -> None:
    """Train the nets on this data set, and print their errors and variations."""
    splits = _load(data, np.random.default_rng(seed))
    train, _, test = splits
    box = hkjax.Box.from_data(train.x)
    plain, penalised = (_train(splits, has_penalty, steps, seed).model for has_penalty in (False, True))
    print(f"\n{data}: {len(train.x)} training rows of {box.dim} inputs, 2×{_WIDTH} SiLU net.")
    print("The penalty is untuned, and validation rows choose the stopping step.")
    print("Variations are unanchored estimates.\n")
    error = "test error" if _has_labels(test) else "test MSE"
    headings = (f"variation, order {k}" for k in _ORDERS)
    print(f"{error:>29}" + "".join(f"{heading:>22}" for heading in headings))
    print(_row("no penalty", plain, test, box))
    print(_row("penalty", penalised, test, box))
