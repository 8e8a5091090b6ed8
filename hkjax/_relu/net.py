"""A piecewise-linear net as plain arrays. The arithmetic serves NumPy and traced arrays alike."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import check_concrete
from hkjax._devices import in_float64
from hkjax._errors import NotApplicableError
from hkjax._networks.layers import Layer, read_layers
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import ActivationLike, Array, Network, Numeric, Shape


@stored
class Stage(NamedTuple):
    """The affine map z = x @ kernel + bias, then z where z > 0 and slope × z elsewhere."""

    kernel: Array  # (inputs, units)
    bias: Array
    slope: Numeric | None  # None where no activation follows

    @property
    def has_kink(self) -> bool:
        return self.slope is not None

    @property
    def steepest(self) -> Numeric:
        """The activation's Lipschitz constant."""
        return 1.0 if self.slope is None else np.maximum(1, np.abs(self.slope))

    def slopes_at(self, z: Array) -> Numeric:
        """The activation's slopes, in arithmetic that leaves a NumPy array one."""
        return 1.0 if self.slope is None else (z > 0) + (z <= 0) * self.slope


def read_stages(network: Network, input_shape: Shape, activation: ActivationLike) -> list[Stage]:
    """The layers of a ReLU or leaky-ReLU net, in float64 wherever they can be read."""
    return _as_stages(read_layers(network, input_shape=input_shape, activation=activation))


def read_exact_stages(network: Network, input_shape: Shape, activation: ActivationLike) -> list[Stage]:
    """`read_stages`, folding rescalings in float64: in float32, (x - c) / s cancels when c is large."""
    layers = read_layers(network, input_shape=input_shape, activation=activation, x64=True)
    with in_float64(), standard_promotion():
        stages = _as_stages(layers)
    check_concrete("network", stages)
    return stages


def _as_stages(layers: Sequence[Layer]) -> list[Stage]:
    stages = []
    for index, layer in enumerate(layers):
        name = layer.activation.name
        slope = layer.activation.negative_slope
        if slope is None:
            raise NotApplicableError(
                f"network's activation after layer {index} is {name}, but hkjax.relu needs ReLU, leaky ReLU "
                "or abs. For other nets, use hkjax.hardy_krause and hkjax.spectral."
            )
        stage = Stage(layer.kernel, layer.bias, None if name == "identity" else slope)
        stages.append(jax.tree.map(_widened, stage))
    if is_concrete(stages) and not all(np.isfinite(array).all() for array in jax.tree.leaves(stages)):
        raise ValueError("network has NaN or infinite weights. Use a checkpoint from before they diverged.")
    return stages


def _widened(array: Numeric) -> Numeric:
    return np.asarray(array, np.float64) if is_concrete(array) else array


def compose(kernel: Array, bias: Array, stages: Sequence[Stage]) -> list[Stage]:
    """The net applied after the affine map t ↦ t @ kernel + bias."""
    first = stages[0]
    folded = Stage(kernel @ first.kernel, bias @ first.kernel + first.bias, first.slope)
    return [folded, *stages[1:]]


def evaluate(stages: Sequence[Stage], x: Array) -> tuple[Array, list[Array]]:
    """The outputs for the rows of x, and each layer's pre-activations."""
    preactivations = []
    for stage in stages:
        z = x @ stage.kernel + stage.bias
        preactivations.append(z)
        x = z * stage.slopes_at(z)
    return x, preactivations


def pattern(stages: Sequence[Stage], x: Array) -> tuple[Array, ...]:
    """Which units are positive, for each layer that has an activation."""
    _, preactivations = evaluate(stages, x)
    return tuple(z > 0 for stage, z in zip(stages, preactivations, strict=True) if stage.has_kink)


def linearise(stages: Sequence[Stage], x: Array) -> tuple[Array, Array]:
    """The outputs for the rows of x, and the Jacobians there, shaped (rows, inputs, outputs)."""
    outputs, preactivations = evaluate(stages, x)
    first, first_z = stages[0], preactivations[0]
    # Shaped (inputs, rows, units): inputs come first, so that each layer is one matrix product.
    # Adding zeros broadcasts over the rows, for NumPy and traced arrays alike.
    jacobians = first.kernel[:, None] + 0 * first_z
    jacobians = jacobians * first.slopes_at(first_z)
    for stage, z in zip(stages[1:], preactivations[1:], strict=True):
        product = jacobians.reshape(-1, len(stage.kernel)) @ stage.kernel
        jacobians = product.reshape(-1, *z.shape) * stage.slopes_at(z)
    return outputs, jacobians.swapaxes(0, 1)
