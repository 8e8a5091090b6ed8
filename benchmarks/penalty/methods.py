"""The regularisers. Each gets six settings, and each setting is tried with both activations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hkjax
from benchmarks.penalty.problems import Problem
from benchmarks.penalty.training import Setting, Term

ACTIVATIONS = ("tanh", "silu")
SATURATION = 0.1


@dataclasses.dataclass(frozen=True)
class Method:
    """`untuned` is the position of the setting to use without a search."""

    settings: tuple[Setting, ...]
    term: Term | None = None
    dropout: bool = False
    untuned: int | None = None
    activations: tuple[str, ...] = ACTIVATIONS


def jacobian(f: Callable[[Any], Any], box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """The mean squared norm of the Jacobian on the batch; several outputs are mixed with random signs."""
    outputs, pull_back = jax.vjp(jax.vmap(f), x)
    signs = jnp.ones_like(outputs)
    if outputs.shape[1] > 1:
        signs = jax.random.rademacher(key, outputs.shape, outputs.dtype)
    return jnp.sum(pull_back(signs)[0] ** 2) / len(x)


def variation(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array, **options: Any) -> jax.Array:
    """The penalty over the whole box."""
    return hkjax.variation_penalty(f, box, key, **options)


def variation_at_batch(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """The penalty at the training rows."""
    return hkjax.variation_penalty(f, box, key, around=x)


def variation_of_probabilities(f: Any, box: hkjax.Box, x: jax.Array, key: jax.Array) -> jax.Array:
    """The penalty of the softmax, rather than of the logits."""
    return hkjax.variation_penalty(lambda x: jax.nn.softmax(f(x)), box, key)


saturating = functools.partial(variation, saturation=SATURATION)
on_corners = functools.partial(variation, method="grid")


def _each(name: str, values: Iterable[float]) -> tuple[Setting, ...]:
    return tuple(Setting(**{name: float(value)}) for value in values)


def strength_scale(problem: Problem) -> float:
    """How the penalty's strength grows past ten inputs, and shrinks with the number of outputs."""
    subsets = sum(math.comb(problem.dim, order) for order in (1, 2, 3))
    return max(subsets / 175, 1) / (problem.classes or 1)


def methods_for(problem: Problem) -> dict[str, Method]:
    """The methods that apply to a problem, baselines first."""
    scale = strength_scale(problem)
    # More rows need less of any regulariser.
    weak = math.sqrt(128 / problem.train_rows)
    lassos = weak * np.geomspace(3e-4, 1e-1, 6)
    strengths = _each("strength", weak * scale * np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3]))
    pairs = (0.0, 7e-3), (0.01, 2e-3), (0.03, 1e-3), (0.1, 5e-4), (0.3, 5e-4), (1.5, 5e-4)
    recipe = tuple(Setting(weak * scale * strength, lasso=weak * lasso) for strength, lasso in pairs)
    methods = {
        "early_stopping": Method(_each("learning_rate", np.geomspace(3e-4, 1e-1, 6))),
        "l2": Method(_each("l2", weak**2 * np.geomspace(1e-4, 3e-2, 6))),
        "dropout": Method(_each("strength", np.array([1, 4, 12, 26, 64, 128]) / 256), dropout=True),
        "jacobian": Method(_each("strength", weak * np.geomspace(3e-4, 1, 6)), jacobian),
        "group_lasso": Method(_each("lasso", lassos)),
        "l2_and_group_lasso": Method(tuple(Setting(l2=x / 30, lasso=x / 1.5) for x in lassos.tolist())),
        "default_penalty": Method(strengths, variation, untuned=3),
        "recipe": Method(recipe, saturating, untuned=3),
    }
    if problem.classes:
        methods["penalty_at_batch"] = Method(strengths, variation_at_batch)
        methods["penalty_of_probabilities"] = Method(strengths, variation_of_probabilities)
    return methods


def relu_methods(problem: Problem) -> dict[str, Method]:
    """A smaller comparison on ReLU nets, whose penalty comes from corner differences."""
    usual = methods_for(problem)
    return {
        "relu_l2": Method(usual["l2"].settings, activations=("relu",)),
        "relu_penalty": Method(usual["default_penalty"].settings, on_corners, activations=("relu",)),
    }
