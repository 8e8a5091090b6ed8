"""Every candidate on every fold, in one program, and the mixture that their held-out outputs favour."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from hkjax._estimators import nets
from hkjax._estimators.nets import Layers, Members
from hkjax._penalty.data import Law, data_penalty
from hkjax._promotion import standard_promotion
from hkjax._types import Array, PyTree

_BATCH, _LEARNING_RATE, _BASE_WIDTH = 128, 0.02, 32
_NUM_CHECKS, _MOST_HELD_OUT = 40, 4096
_NUM_PICKS = 8
_LASSO = Law(3, 0.5)


class Candidate(NamedTuple):
    """Multiples of `data_penalty`'s two parts, and of a group lasso on each input's weights."""

    variation: float
    decay: float
    lasso: float = 0.0


CANDIDATES = {
    "no penalty": Candidate(0, 0),
    "data_penalty": Candidate(1, 1),
    "little variation": Candidate(0.3, 0.6, 0.3),
    "light": Candidate(0.5, 0.2, 0.5),
    "few inputs": Candidate(1, 0.1, 1),
    "few interactions": Candidate(3, 0.3, 0.3),
}


class Setup(NamedTuple):
    """What selects the compiled program."""

    sizes: tuple[int, ...]  # of the layers, from the inputs to the outputs
    steps: int
    is_classifier: bool


class Mixture(NamedTuple):
    """`losses` and `shares` have an entry for each candidate."""

    members: Members
    losses: np.ndarray
    shares: np.ndarray


class _Fold(NamedTuple):
    """Rows by index, repeated up to a round number so that tables of like size share a program."""

    key: Array
    train: Array
    num_train: Array
    held_out: Array
    is_counted: Array  # false for the repeats among the held-out rows


@standard_promotion()
def fit(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    setup: Setup,
    candidates: Sequence[Candidate],
    num_folds: int,
    rng: np.random.Generator,
) -> Mixture:
    """y is shaped (row, output): standardised values, or the classes' indicators. The mean weight is 1."""
    folds = _deal(y, num_folds, rng)
    rows = _repeated(np.arange(len(x)), _round_up(len(x)))
    stacked = Candidate(*np.array(candidates, np.float32).T)
    data = (each[rows].astype(np.float32) for each in (x, y, weights))
    worth = np.float32(1 / np.mean(weights**2))
    layers, outputs = jax.device_get(_train(*data, worth, folds, stacked, setup))
    outputs, held_out = outputs[:, folds.is_counted].astype(float), folds.held_out[folds.is_counted]

    def held_out_loss(mixed: np.ndarray) -> float:
        return float(np.average(_losses(mixed, y[held_out], setup.is_classifier), weights=weights[held_out]))

    # Greedy selection with replacement: close candidates get averaged, and a clear winner stands alone.
    counts = np.zeros(len(candidates))
    for picked in range(1, _NUM_PICKS + 1):
        total = np.tensordot(counts, outputs, 1)
        counts[np.argmin([held_out_loss((total + each) / picked) for each in outputs])] += 1
    shares, is_kept = counts / _NUM_PICKS, counts > 0
    kept = jax.tree.map(lambda each: each[is_kept].reshape(-1, *each.shape[2:]), layers)
    members = Members(kept, np.repeat(shares[is_kept], num_folds) / num_folds)
    return Mixture(members, np.array([held_out_loss(each) for each in outputs]), shares)


def _deal(y: np.ndarray, num_folds: int, rng: np.random.Generator) -> _Fold:
    """Dealing the rows in the order of their labels gives every fold its share of each."""
    order = np.lexsort([rng.random(len(y)), *y.T])
    size = min(_round_up(len(y)) // num_folds + 1, _MOST_HELD_OUT)
    folds = []
    for fold in range(num_folds):
        held_out = rng.permutation(order[fold::num_folds])
        train = rng.permutation(np.setdiff1d(order, held_out))
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        repeated = _repeated(train, _round_up(len(y))), np.int32(len(train)), _repeated(held_out, size)
        folds.append((key, *repeated, np.arange(size) < len(held_out)))
    return _Fold(*map(np.stack, zip(*folds, strict=True)))


def _round_up(count: int) -> int:
    return max(1 << (count - 1).bit_length(), 256)


def _repeated(rows: np.ndarray, size: int) -> np.ndarray:
    return np.resize(rows, size).astype(np.int32)


def _losses(outputs: Array, y: Array, is_classifier: bool) -> Array:
    if not is_classifier:
        return ((outputs - y) ** 2).mean(axis=-1)
    log_softmax = special.log_softmax if isinstance(outputs, np.ndarray) else jax.nn.log_softmax
    return -(y * log_softmax(outputs, axis=-1)).sum(axis=-1)


@functools.partial(jax.jit, static_argnames="setup")
def _train(
    x: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    worth: Array,
    folds: _Fold,
    candidates: Candidate,
    setup: Setup,
) -> tuple[Layers, Array]:
    """The nets and their held-out outputs, along the axes (candidate, fold).

    Uneven weights make a row `worth` less than one, as in Kish's effective sample size.
    """
    steps_per_check = -(-setup.steps // _NUM_CHECKS)
    rate = _LEARNING_RATE * min(_BASE_WIDTH / max(setup.sizes[1:-1], default=1), 1) ** 0.5
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps_per_check * _NUM_CHECKS))

    def objective(layers: Layers, candidate: Candidate, fold: _Fold, step: jax.Array) -> jax.Array:
        rows = fold.train[(step * _BATCH + jnp.arange(_BATCH, dtype=np.int32)) % fold.num_train]
        loss = (weights[rows] * _losses(nets.apply(layers, x[rows]), y[rows], setup.is_classifier)).mean()
        key = nets.as_key(fold.key + step.astype(np.uint32))
        # A small fold fills its batch with repeats, which do not count as further rows.
        n, count = jnp.maximum(fold.num_train, _BATCH), worth * fold.num_train
        parts = data_penalty(functools.partial(nets.apply, layers), x[rows], key, loss, n=n, parts=True)
        variation, decay = (part * n / count for part in (parts.variation, parts.decay))
        norms = jnp.sqrt((layers[0][0] ** 2).sum(axis=1) + 1e-12).sum()
        lasso = _LASSO.at(jax.lax.stop_gradient(loss)) / count * norms
        return loss + candidate.variation * variation + candidate.decay * decay + candidate.lasso * lasso

    def advance(state: PyTree, candidate: Candidate, fold: _Fold, check: jax.Array) -> tuple[PyTree, Array]:
        def step(number: jax.Array, state: PyTree) -> PyTree:
            layers, moments = state
            gradient = jax.grad(objective)(layers, candidate, fold, check * steps_per_check + number)
            updates, moments = optimizer.update(gradient, moments)
            return optax.apply_updates(layers, updates), moments

        state = jax.lax.fori_loop(np.int32(0), np.int32(steps_per_check), step, state)
        return state, nets.apply(state[0], x[fold.held_out])

    def on_all_folds(candidate: Candidate) -> tuple[Layers, Array]:
        # The folds stop at one step, since a single fold's few rows would choose it by chance.
        def stretch(carry: PyTree, check: jax.Array) -> tuple[PyTree, None]:
            states, least, best = carry
            states, outputs = jax.vmap(advance, (0, None, 0, None))(states, candidate, folds, check)
            losses = weights[folds.held_out] * _losses(outputs, y[folds.held_out], setup.is_classifier)
            loss = losses.mean(where=folds.is_counted)
            best = jax.tree.map(functools.partial(jnp.where, loss < least), (states[0], outputs), best)
            return (states, jnp.fmin(loss, least), best), None

        layers = jax.vmap(lambda key: nets.initialise(nets.as_key(key), setup.sizes))(folds.key)
        first = layers, jax.vmap(nets.apply)(layers, x[folds.held_out])
        carry = (layers, jax.vmap(optimizer.init)(layers)), np.float32(np.inf), first
        return jax.lax.scan(stretch, carry, jnp.arange(_NUM_CHECKS, dtype=np.int32))[0][2]

    return jax.vmap(on_all_folds)(candidates)
