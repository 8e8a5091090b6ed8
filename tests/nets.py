"""The tests' Flax nets. Plain ones are in `hkjax._benchmark.nets`."""

import itertools

import jax.numpy as jnp
from flax import nnx


def flax_mlp(sizes, activation=nnx.tanh, seed=0):
    rngs = nnx.Rngs(seed)
    steps = [(nnx.Linear(*shape, rngs=rngs), activation) for shape in itertools.pairwise(sizes)]
    return nnx.Sequential(*list(itertools.chain(*steps))[:-1])


def as_nnx(layers, activation=nnx.relu):
    """The net that has these kernels and biases."""
    model = flax_mlp([len(layers[0][0]), *(len(bias) for _, bias in layers)], activation)
    for linear, (kernel, bias) in zip(model.layers[::2], layers, strict=True):
        linear.kernel[...], linear.bias[...] = jnp.asarray(kernel), jnp.asarray(bias)
    return model
