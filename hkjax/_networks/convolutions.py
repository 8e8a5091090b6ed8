"""Convolutions as linear operators."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from hkjax._jaxpr.graph import Params
from hkjax._types import Array

_GEOMETRY = ("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers")


def convolve(x: Array, weights: jax.Array, params: Params) -> jax.Array:
    """The traced convolution with other operands, at full precision."""
    return jax.lax.conv_general_dilated(
        jnp.asarray(x, weights.dtype),
        weights,
        **{name: params[name] for name in _GEOMETRY},
        feature_group_count=params["feature_group_count"],
        precision="highest",
    )


def convolution_norm_bound(shape: Sequence[int], weights: jax.Array, params: Params) -> jax.Array:
    """An upper bound on the operator norm of a zero-padded convolution on inputs of this shape.

    The operator is a submatrix of a circular convolution on a grid that holds the padded input.
    The Fourier transform splits that one into a small matrix per frequency and channel group.
    A stride s is first removed by stacking each s neighbouring positions as channels.
    """
    input_axes, weight_axes, _ = params["dimension_numbers"]
    taps = weights.transpose(*weight_axes)  # (out, in, *space)
    grid = []
    for axis, stride in enumerate(params["window_strides"]):
        padding = sum(max(side, 0) for side in params["padding"][axis])
        extent = (shape[input_axes[2 + axis]] - 1) * params["lhs_dilation"][axis] + 1 + padding
        taps = _stack_phases(taps, 2 + axis, stride, params["rhs_dilation"][axis])
        grid.append(-(-extent // stride))
    space = tuple(range(2, taps.ndim))
    # Zero-padded here, so that the transform needs no padding rule of its own.
    taps = jnp.pad(taps, [(0, 0), (0, 0), *((0, n - k) for n, k in zip(grid, taps.shape[2:], strict=True))])
    symbol = jnp.fft.rfftn(taps, axes=space)
    groups = params["feature_group_count"]
    symbol = symbol.reshape(groups, len(taps) // groups, taps.shape[1], -1)
    return jnp.linalg.svd(symbol.transpose(3, 0, 1, 2), compute_uv=False).max()


def _stack_phases(taps: jax.Array, axis: int, stride: int, dilation: int) -> jax.Array:
    """Taps of stride 1 along `axis`, on `stride` times as many input channels."""
    length = (taps.shape[axis] - 1) * dilation + 1
    widths = [(0, 0, 0)] * taps.ndim
    widths[axis] = (0, -length % stride, dilation - 1)
    taps = jax.lax.pad(taps, jnp.zeros((), taps.dtype), widths)
    phases = [jax.lax.slice_in_dim(taps, phase, None, stride, axis) for phase in range(stride)]
    return jnp.concatenate(phases, axis=1)
