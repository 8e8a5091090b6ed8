"""The SiLU net, for training as plain arrays, and a weighted set of them as a Flax module."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from hkjax._arrays import is_concrete
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Array

Layers: TypeAlias = list[tuple[Array, Array]]  # (kernel, bias)

_LARGEST_BIAS = 2**10  # of the last layer, in units of its largest weight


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
    """The mean of the members' outputs, for one transformed row or a batch.

    An offset that would drown the outputs in float32 is kept apart. Outside `jit` it is added in float64.
    """

    def __init__(self, members: Members) -> None:
        layers, offset = without_offset(members)
        self.kernels = nnx.List([nnx.Param(jnp.asarray(kernel)) for kernel, _ in layers])
        self.biases = nnx.List([nnx.Param(jnp.asarray(bias)) for _, bias in layers])
        self.shares = nnx.Variable(jnp.asarray(members.shares))
        self.offset = tuple(offset.tolist())

    @standard_promotion()
    def __call__(self, x: Array) -> Array:
        layers: Layers = [
            (kernel[...], bias[...]) for kernel, bias in zip(self.kernels, self.biases, strict=True)
        ]
        outputs = Members(layers, self.shares[...])(x)
        if not any(self.offset):
            return outputs
        return (np.asarray(outputs, np.float64) if is_concrete(outputs) else outputs) + np.array(self.offset)


def without_offset(members: Members) -> tuple[Layers, np.ndarray]:
    """The layers, and for each output what was taken from them: its constant, if that dwarfs the rest."""
    *hidden, (kernel, bias) = members.layers
    typical = np.asarray(bias[0], np.float64)
    offset = np.where(np.abs(typical) > _LARGEST_BIAS * np.abs(kernel).max(axis=(0, 1)), typical, 0)
    return [*hidden, (kernel, bias - offset)], offset
