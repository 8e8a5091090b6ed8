"""Complexity measures of a network. All work under `jit`, and the real-valued ones under `grad`.

`network` is one of

- an NNX module, a bound Linen module (`module.bind(variables)`), an Equinox module, a TrainState, or a
  function of one example. Its layers, their order and its activations are read from its computation. A
  function or a convolutional net also needs `input_shape`, the shape of one example.
- a list of `(kernel, bias)` pairs with kernels shaped (in, out): a plain MLP with `activation` (a function
  or a name in `jax.nn`; ReLU by default) between layers.
- Linen variables, as far as they settle the answer. They do not say what the net computes, so a call that
  takes `activation` needs it, and the layers' sizes must fit in one order only.

A formula for a chain of layers refuses any other architecture with a `hkjax.NotApplicableError`.
"""

from hkjax._complexity.lipschitz import lipschitz_bound
from hkjax._complexity.norms import (
    distance_to_init,
    frobenius_norm,
    kernel_dimensions,
    path_norm,
    ranks,
    spectral_complexity,
    spectral_norms,
)
from hkjax._complexity.on_data import fisher_rao, margins

__all__ = [
    "distance_to_init",
    "fisher_rao",
    "frobenius_norm",
    "kernel_dimensions",
    "lipschitz_bound",
    "margins",
    "path_norm",
    "ranks",
    "spectral_complexity",
    "spectral_norms",
]
