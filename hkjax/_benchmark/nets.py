"""The plain nets that the benchmarks and the tests build, and the one loop that trains them."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from hkjax._types import Array, Function, PyTree

Layers = list[tuple[Array, Array]]  # each one's kernel and bias
Objective = Callable[[PyTree, PyTree], jax.Array]  # of the parameters and one step's batch or key


def draw_layers(
    seed: int | np.random.Generator,
    sizes: Sequence[int],
    gain: float = 1.0,
    bias: float = 0.0,
    dtype: type[np.floating] = np.float32,
) -> Layers:
    """Normal kernels at `gain` times LeCun's scale, and normal biases with this deviation."""
    rng = np.random.default_rng(seed)
    layers: Layers = []
    for rows, columns in itertools.pairwise(sizes):
        kernel = gain * rng.normal(size=(rows, columns)) / rows**0.5
        biases = bias * rng.normal(size=columns) if bias else np.zeros(columns)
        layers.append((kernel.astype(dtype), biases.astype(dtype)))
    return layers


def forward(layers: Layers, x: Array, activation: Function = jnp.tanh) -> Array:
    """The outputs for one example or a batch."""
    for kernel, bias in layers[:-1]:
        x = activation(x @ kernel + bias)
    kernel, bias = layers[-1]
    return x @ kernel + bias


def net(layers: Layers, activation: Function = jnp.tanh) -> Function:
    """The first output, as a function of one example or a batch."""
    return lambda x: forward(layers, x, activation)[..., 0]


class Stepper(NamedTuple):
    """An optimiser on an objective. Its state is the parameters and the optimiser's moments."""

    objective: Objective
    optimiser: optax.GradientTransformation

    def start(self, parameters: PyTree) -> PyTree:
        return parameters, self.optimiser.init(parameters)

    def step(self, state: PyTree, item: PyTree) -> PyTree:
        parameters, moments = state
        gradient = jax.grad(self.objective)(parameters, item)
        updates, moments = self.optimiser.update(gradient, moments, parameters)
        return optax.apply_updates(parameters, updates), moments

    def steps(self, state: PyTree, items: PyTree) -> PyTree:
        """One for each of the items."""
        return lax.scan(lambda state, item: (self.step(state, item), None), state, items)[0]

    def fit(self, parameters: PyTree, items: PyTree) -> PyTree:
        return self.steps(self.start(parameters), items)[0]
