"""The SiLU net, for training as plain arrays, and a weighted set of them as a Flax module."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Array

Layers: TypeAlias = list[tuple[Array, Array]]  # (kernel, bias)


def as_key(words: Array) -> jax.Array:
    """Of one generator, so that `random_state` gives the same fit whatever JAX's default is."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def initialise(key: jax.Array, sizes: Sequence[int]) -> Layers:
    keys, shapes = jax.random.split(key, len(sizes) - 1), itertools.pairwise(sizes)
    return [
        (jax.random.normal(key, shape, np.float32) / shape[0] ** 0.5, jnp.zeros(shape[1], np.float32))
        for key, shape in zip(keys, shapes, strict=True)
    ]


def apply(layers: Layers, x: Array) -> Array:
    """In NumPy if it gets only NumPy's arrays, so that predicting needs no compiling."""
    for kernel, bias in layers[:-1]:
        x = x @ kernel + bias
        x = x * special.expit(x) if isinstance(x, np.ndarray) else jax.nn.silu(x)
    kernel, bias = layers[-1]
    return x @ kernel + bias


@stored
class Members(NamedTuple):
    """Nets, stacked along a first axis, and their shares of the mean output."""

    layers: Layers
    shares: Array

    def __call__(self, x: Array) -> Array:
        if isinstance(x, np.ndarray) and isinstance(self.shares, np.ndarray):
            nets = ([(kernel[m], bias[m]) for kernel, bias in self.layers] for m in range(len(self.shares)))
            return np.sum(
                [share * apply(net, x) for share, net in zip(self.shares, nets, strict=True)], axis=0
            )
        return jnp.tensordot(self.shares, jax.vmap(apply, (0, None))(self.layers, x), 1)


class Ensemble(nnx.Module):
    """The mean of the members' outputs, for one transformed row or a batch."""

    def __init__(self, members: Members) -> None:
        self.kernels = nnx.List([nnx.Param(jnp.asarray(kernel)) for kernel, _ in members.layers])
        self.biases = nnx.List([nnx.Param(jnp.asarray(bias)) for _, bias in members.layers])
        self.shares = nnx.Variable(jnp.asarray(members.shares))

    @standard_promotion()
    def __call__(self, x: Array) -> Array:
        layers: Layers = [
            (kernel[...], bias[...]) for kernel, bias in zip(self.kernels, self.biases, strict=True)
        ]
        return Members(layers, self.shares[...])(x)
