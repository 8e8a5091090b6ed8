"""Small Flax nets. Each maps a batch to its outputs."""

import functools
from collections.abc import Callable

import jax
import jax.flatten_util
import jax.numpy as jnp
from flax import linen, nnx

WIDTH = 32


def mlp(inputs: int, outputs: int, rngs: nnx.Rngs, has_norm: bool = False) -> nnx.Module:
    layers: list[Callable[[jax.Array], jax.Array]] = []
    for size in (inputs, WIDTH):
        layers.append(nnx.Linear(size, WIDTH, rngs=rngs))
        layers += [nnx.BatchNorm(WIDTH, momentum=0.9, rngs=rngs)] if has_norm else []
        layers.append(nnx.silu)
    return nnx.Sequential(*layers, nnx.Linear(WIDTH, outputs, rngs=rngs))


def linen_mlp(outputs: int) -> linen.Module:
    hidden = [linen.Dense(WIDTH), linen.silu, linen.Dense(WIDTH), linen.silu]
    return linen.Sequential([*hidden, linen.Dense(outputs)])


class Stacked(nnx.Module):
    """Residual layers whose weights are stacked, and run by a scan."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.first, self.last = nnx.Linear(inputs, WIDTH, rngs=rngs), nnx.Linear(WIDTH, outputs, rngs=rngs)
        make = nnx.vmap(lambda key: nnx.Linear(WIDTH, WIDTH, rngs=nnx.Rngs(key)))
        self.layers = make(jax.random.split(rngs.params(), 2))

    def __call__(self, x: jax.Array) -> jax.Array:
        run = nnx.scan(lambda x, layer: x + layer(nnx.silu(x)), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return self.last(nnx.silu(run(self.first(x), self.layers)))


class Flat(nnx.Module):
    """The MLP with all its weights in one vector."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.graph, state = nnx.split(mlp(inputs, outputs, rngs))
        vector, self.unravel = jax.flatten_util.ravel_pytree(state)
        self.vector = nnx.Param(vector)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.merge(self.graph, self.unravel(self.vector[...]))(x)


class Convolutional(nnx.Module):
    """For 8×8 images, which come flat."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, has_norm: bool = False) -> None:
        layers: list[Callable[[jax.Array], jax.Array]] = []
        for channels, more in ((1, 8), (8, 16)):
            layers.append(nnx.Conv(channels, more, (3, 3), strides=1 + (channels > 1), rngs=rngs))
            layers += [nnx.BatchNorm(more, momentum=0.9, rngs=rngs)] if has_norm else []
            layers.append(nnx.silu)
        self.features, self.last = nnx.Sequential(*layers), nnx.Linear(4 * inputs, outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.last(self.features(x.reshape(-1, 8, 8, 1)).reshape(len(x), -1))


class Transformer(nnx.Module):
    """One block of attention over the inputs, each of which is a token."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, width: int = 16) -> None:
        self.scales, self.places = (nnx.Param(rngs.params.normal((1, inputs, width))) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(2, width, decode=False, rngs=rngs)
        self.before, self.between = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        dense = functools.partial(nnx.Linear, rngs=rngs)
        self.mixer = nnx.Sequential(dense(width, 2 * width), nnx.silu, dense(2 * width, width))
        self.last = dense(width, outputs)

    def __call__(self, x: jax.Array) -> jax.Array:
        tokens = x[..., None] * self.scales[...] + self.places[...]
        tokens += self.attention(self.before(tokens))
        return self.last(jnp.mean(tokens + self.mixer(self.between(tokens)), axis=1))


MODELS: dict[str, Callable[[int, int, nnx.Rngs], nnx.Module]] = {
    "MLP": mlp,
    "MLP with BatchNorm": functools.partial(mlp, has_norm=True),
    "stacked layers": Stacked,
    "one flat vector": Flat,
    "CNN": Convolutional,
    "CNN with BatchNorm": functools.partial(Convolutional, has_norm=True),
    "transformer": Transformer,
}
