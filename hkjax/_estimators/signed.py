"""One net that imitates the fitted average, has the signs, and is small enough to prove them.

It reads one number for each column. A sign of 0 is met by its form: it is a sum of parts that each lack one
of that subset's inputs.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

from hkjax._box import Box
from hkjax._certify.narrowing import INTERRUPTED
from hkjax._certify.sign_result import SignVerdict
from hkjax._certify.signs import signs as prove
from hkjax._data.columns import Names
from hkjax._data.signs import Sign, as_key_of
from hkjax._estimators import nets
from hkjax._estimators.nets import Layers, Members
from hkjax._penalty.rows import pose_on_rows
from hkjax._penalty.signs import sign_term
from hkjax._promotion import standard_promotion
from hkjax._types import Array, PyTree

_NUM_ROWS, _BATCH, _STEPS, _LEARNING_RATE = 4096, 128, 4000, 0.02
_NUM_POINTS, _STRENGTH = 128, 4.0  # of the sign term
_JITTER = 0.25  # of the rows that the average is imitated on, in standard deviations
_THINNING = 3.0
_MOST_PARTS = 16
_MOST_ROWS_FOR_LEVELS, _NUM_STAND_INS = 128, 17
_NUM_BREACHES = 64  # the most that training is pointed at
_PADDING = 1e-9  # of the box, for the rounding in the preprocessing


class _Round(NamedTuple):
    """Each round that ends without a proof makes the next net flatter, and clearer of zero."""

    margin: float
    decay: float
    budget: float


_ROUNDS = (
    _Round(0.05, 3e-5, 3),
    _Round(0.1, 1e-4, 5),
    _Round(0.3, 5e-4, 10),
    _Round(0.4, 1e-3, 20),
    _Round(0.5, 2e-3, 30),
    _Round(0.5, 5e-3, 60),
)


class Imitation(NamedTuple):
    """What the signed net is made from.

    Attributes:
        x: the training rows, as the average gets them.
        weights: of those rows, with a mean of 1.
        inputs_of: for each column of the table, its inputs among those.
        levels: for each unordered category, the inputs of every level that `predict` can meet.
    """

    average: Members
    x: np.ndarray
    weights: np.ndarray
    inputs_of: dict[int, list[int]]
    levels: dict[int, np.ndarray]
    names: Names
    signs: tuple[Sign, ...]
    hidden_sizes: tuple[int, ...]
    is_classifier: bool


@standard_promotion()
def fit(task: Imitation, rng: np.random.Generator) -> tuple[Members, SignVerdict]:
    """The net on the average's inputs and with its outputs, and the last verdict on it."""
    masks, projection = _parts(task), _projection(task)
    z = task.x @ projection
    lower, upper = z.min(axis=0), z.max(axis=0)
    for column, levels in task.levels.items():
        scores = levels @ projection[task.inputs_of[column], column]
        lower[column], upper[column] = scores.min(), scores.max()
    padding = _PADDING * (np.abs(lower) + np.abs(upper))
    box = Box.from_data(
        pd.DataFrame([lower - padding, upper + padding], columns=pd.Index(task.names, object))
    )

    x = _around_the_rows(task, rng)
    rows, targets = (x @ projection).astype(np.float32), _score(task, x).astype(np.float32)
    sizes = len(task.names), *task.hidden_sizes, 1
    keys = [nets.as_key(words) for words in rng.integers(2**32, size=(1 + len(masks), 2), dtype=np.uint32)]
    layers = jax.tree.map(lambda *each: jnp.stack(each), *(nets.initialise(key, sizes) for key in keys[1:]))
    asked, breaches = (
        {as_key_of(sign, task.names): sign.value for sign in task.signs},
        rows[:_NUM_BREACHES].copy(),
    )
    for number, (margin, decay, budget) in enumerate(_ROUNDS):
        data = _Data(rows, targets, breaches, masks, np.array([box.lower, box.upper], np.float32))
        key = jax.random.fold_in(keys[0], number)
        layers = _train(layers, data, margin, decay, key, task.signs, task.is_classifier)
        net = jax.device_get(_net(layers, masks))
        verdict = prove(jax.tree_util.Partial(Members.__call__, net), box, asked, budget=budget)
        if verdict.holds or INTERRUPTED in verdict.notes:
            break
        if verdict.counterexample is not None:
            breaches[number :: len(_ROUNDS)] = verdict.counterexample
    if INTERRUPTED in verdict.notes:
        raise KeyboardInterrupt
    note = "the box and any counterexample are in the net's own inputs, which rise with the columns"
    return _on_inputs(net, projection, task.is_classifier), dataclasses.replace(
        verdict, notes=(*verdict.notes, note)
    )


def _score(task: Imitation, x: np.ndarray) -> np.ndarray:
    """The average's standardised prediction, or its log-odds."""
    outputs = np.asarray(task.average(x))
    return outputs[:, 1] - outputs[:, 0] if task.is_classifier else outputs[:, 0]


def _parts(task: Imitation) -> np.ndarray:
    """A row for each largest set of columns that holds no subset with the sign 0."""
    parts = {frozenset(range(len(task.names)))}
    for zero in (set(sign.subset) for sign in task.signs if not sign.value):
        cut = {each for part in parts for each in ([part - {j} for j in zero] if zero <= part else [part])}
        parts = {part for part in cut if not any(part < other for other in cut)}
        if len(parts) > _MOST_PARTS:
            raise ValueError(
                f"signs has so many zeros that the net would need more than {_MOST_PARTS} parts. Give fewer."
            )
    return np.array(
        [[j in part for j in range(len(task.names))] for part in sorted(parts, key=sorted)], np.float32
    )


def _projection(task: Imitation) -> np.ndarray:
    """From the inputs to one number for each column.

    A level's is its mean effect on the average. A missing value's is the value whose effect is nearest.
    """
    projection = np.zeros((task.x.shape[1], len(task.names)))
    some = task.x[:: math.ceil(len(task.x) / _MOST_ROWS_FOR_LEVELS)]

    def mean_scores(inputs: list[int], levels: np.ndarray) -> np.ndarray:
        changed, means = some.copy(), []
        for level in levels:
            changed[:, inputs] = level
            means.append(_score(task, changed).mean())
        return np.array(means)

    for column, inputs in task.inputs_of.items():
        projection[inputs, column] = 1
        if len(inputs) > 1 and column in task.levels:
            levels = np.unique(task.x[:, inputs], axis=0)
            effects = mean_scores(inputs, levels)
            scores = np.linalg.lstsq(levels - levels.mean(axis=0), effects - effects.mean(), rcond=1e-8)[0]
            projection[inputs, column] = scores / (np.ptp(levels @ scores) / 2 or 1)
        elif len(inputs) > 1:
            missing = task.x[task.x[:, inputs[1]].argmax(), inputs]
            values = np.quantile(task.x[:, inputs[0]], np.linspace(0, 1, _NUM_STAND_INS))
            distances = np.abs(
                mean_scores(inputs, np.outer(values, [1, 0])) - mean_scores(inputs, missing[None])
            )
            projection[inputs[1], column] = values[distances.argmin()] - missing[0]
    # With 24 bits here and in the kernel, their product is exact, so the proof is about what `predict` runs.
    return projection.astype(np.float32).astype(np.float64)


def _around_the_rows(task: Imitation, rng: np.random.Generator) -> np.ndarray:
    x = task.x[rng.choice(len(task.x), _NUM_ROWS, p=task.weights / len(task.x))]
    numeric = [
        inputs[0]
        for column, inputs in task.inputs_of.items()
        if len(inputs) == 1 and column not in task.levels
    ]
    x[:, numeric] += _JITTER * rng.normal(size=(_NUM_ROWS, len(numeric))) * rng.random((_NUM_ROWS, 1))
    return x.clip(task.x.min(axis=0), task.x.max(axis=0))


class _Data(NamedTuple):
    rows: Array
    targets: Array
    breaches: Array
    masks: Array
    corners: Array


def _net(layers: Layers, masks: Array) -> Members:
    (kernel, bias), *later = layers
    return Members(
        [(kernel * masks[:, :, None], bias), *later], jnp.full(len(masks), 1 / len(masks), np.float32)
    )


@functools.partial(jax.jit, static_argnames=("signs", "is_classifier"))
def _train(
    layers: Layers,
    data: _Data,
    margin: float,
    decay: float,
    key: jax.Array,
    signs: Sequence[Sign],
    is_classifier: bool,
) -> Layers:
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))
    strict = tuple(sign for sign in signs if sign.value)

    def objective(layers: Layers, step: jax.Array) -> jax.Array:
        net, start = _net(layers, data.masks), step * _BATCH % _NUM_ROWS
        rows, targets = (lax.dynamic_slice_in_dim(each, start, _BATCH) for each in (data.rows, data.targets))
        outputs = net(rows)[:, 0]
        losses = (outputs - targets) ** 2
        if is_classifier:
            losses = optax.sigmoid_binary_cross_entropy(outputs, jax.nn.sigmoid(targets))
        total = losses.mean() + decay * sum(jnp.sum(kernel**2) for kernel, _ in net.layers)
        # Paths that cancel are what makes a proof long, and an L1 norm of the later layers thins them out.
        total += decay * _THINNING * sum(jnp.abs(kernel).sum() for kernel, _ in net.layers[1:])
        if not strict:
            return total
        near = jnp.concatenate([rows, data.breaches])
        posed = pose_on_rows(net.__call__, near, jax.random.fold_in(key, step), (), None)
        return total + _STRENGTH * sign_term(
            posed.problem, posed.numeric_part, strict, Box(*data.corners), margin, _NUM_POINTS
        )

    def advance(step: jax.Array, state: PyTree) -> PyTree:
        updates, moments = optimizer.update(jax.grad(objective)(state[0], step), state[1])
        return optax.apply_updates(state[0], updates), moments

    return lax.fori_loop(np.int32(0), np.int32(_STEPS), advance, (layers, optimizer.init(layers)))[0]


def _on_inputs(net: Members, projection: np.ndarray, is_classifier: bool) -> Members:
    """In float64. A classifier's first logit is 0."""
    layers = jax.tree.map(lambda each: np.asarray(each, np.float64), net.layers)
    layers[0] = projection @ layers[0][0], layers[0][1]
    if is_classifier:
        layers[-1] = tuple(np.concatenate([0 * each, each], axis=-1) for each in layers[-1])
    return Members(layers, np.full(len(net.shares), 1 / len(net.shares)))
