"""The spectrally normalised margin bound."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from hkjax._checks import as_real_array, is_concrete
from hkjax._complexity.norms import read_references
from hkjax._complexity.on_data import margins
from hkjax._complexity.operators import activation_constants, spectral_product
from hkjax._errors import NotApplicableError
from hkjax._networks.layers import Layer, read_layers
from hkjax._networks.parameters import is_weights_only, split_parameters
from hkjax._roots import safe_norm
from hkjax.bounds._arguments import IID, as_delta, at_least, count_examples, deviation, log, positive
from hkjax.bounds._result import Bound

# The theorem needs its norms and margin fixed beforehand, so it is applied at every power of this ratio.
_GRID_RATIO = 1.02
# Norms are raised to this, since the grid does not reach zero.
_SMALLEST_NORM = 1e-12


def spectral_margin(
    network: Any,
    x: Any,
    y: Any,
    margin: Any,
    delta: Any = 0.05,
    *,
    reference: Any = None,
    activation: Any = None,
) -> Bound:
    """The margin bound of Bartlett, Foster and Telgarsky (2017), with explicit constants.

        test error − ramp loss at γ ≤ 8 / n^(3/2) + 72 Q ln(n) / (γ n) + 3 sqrt(ln(2/δ) / (2n)),

    with Q = ‖X‖_F sqrt(ln(2W²)) C, W the largest width, and C the spectral complexity times the
    activations' Lipschitz constants. The trained norms and γ are moved 2% in the safe direction, past
    a point of a preset grid over which δ is split, so γ may be chosen after training. Biases become
    weights from one more unit in each layer, which is constantly 1.

    Args:
        network: a classifier that is a chain of layers, with fixed activations that map 0 to 0.
            See `hkjax.complexity`, also for `activation`.
        x: the training inputs, along the first axis.
        y: their classes, as in `complexity.margins`.
        margin: γ.
        delta: the probability of failure.
        reference: a network fixed before the sample, such as the initial one. Zero by default.

    Returns:
        The right-hand side. `terms` holds "ramp_loss", "error_bound" (their sum), "spectral_complexity"
        (C, with the biases and before the move) and "grid_cost" (what the split adds to ln(2/δ)).

    Example:
        >>> import numpy as np
        >>> from hkjax import bounds
        >>> x = np.tile([[1.0], [-1.0]], (50_000, 1))
        >>> bound = bounds.spectral_margin([([[1.0]], None)], x, x[:, 0], margin=1.0)
        >>> round(float(bound), 1), float(bound.terms["ramp_loss"])
        (2.3, 0.0)
    """
    x, margin, delta = as_real_array("x", x), positive("margin", margin), as_delta(delta)
    n = at_least("The number of examples in x", count_examples("x", x), 2)
    if not is_weights_only(network):
        # A parameter that is a NumPy scalar would pass for a number in the code.
        parameters, rebuild = split_parameters(network)
        network = rebuild(jax.tree.map(jnp.asarray, parameters))
    layers = read_layers(network, input_shape=x.shape[1:], activation=activation)
    references = read_references(reference, layers, x.shape[1:])
    has_bias = any(layer.has_bias for layer in layers)
    norms, unit_sums = _layer_norms(layers, references, has_bias)
    gain = _activation_gain(layers, has_bias)
    ramp_loss = jnp.clip(1 - margins(network, x, y, activation=activation) / margin, 0, 1).mean()

    width = max(max(layer.sizes) for layer in layers) + has_bias
    data_norm = safe_norm(jnp.append(jnp.ravel(x), n**0.5 * has_bias))
    complexity = gain * spectral_product(norms, unit_sums)
    # C has degree L in the norms, and the margin moves once more.
    q = data_norm * math.log(2 * width**2) ** 0.5 * complexity * _GRID_RATIO ** (len(layers) + 1)
    grid_cost = _grid_cost(norms).sum() + _grid_cost(unit_sums).sum() + _grid_cost(margin)
    value = 8 / n**1.5 + 72 * q * log(n) / (margin * n) + 3 * deviation(n, log(2 / delta) + grid_cost)

    assumptions: tuple[str, ...] = (IID, "an architecture, activations and reference fixed before the sample")
    assumptions += ("a plain MLP with that activation",) if is_weights_only(network) else ()
    error = ramp_loss + value
    terms = {
        "ramp_loss": ramp_loss,
        "error_bound": error,
        "spectral_complexity": complexity,
        "grid_cost": grid_cost,
    }
    return Bound(value, 1 - delta, 1 - ramp_loss, "spectral margin", "gap", assumptions, terms=terms)


def _layer_norms(
    layers: Sequence[Layer], references: Sequence[Layer | None], has_bias: bool
) -> tuple[jax.Array, jax.Array]:
    """The s_i and b_i."""

    def incoming(layer: Layer) -> jax.Array:
        return jnp.vstack([layer.kernel, layer.bias]) if has_bias else jnp.asarray(layer.kernel)

    norms, unit_sums = [], []
    for layer, reference in zip(layers, references, strict=True):
        matrix = incoming(layer)
        # The constant unit's own weights are the same in the reference, so they add nothing to b_i.
        unit_sums.append(safe_norm(matrix - (0 if reference is None else incoming(reference)), axis=0).sum())
        if has_bias and layer is not layers[-1]:
            matrix = jnp.column_stack([matrix, jnp.zeros(len(matrix)).at[-1].set(1)])
        norms.append(jnp.linalg.norm(matrix, 2))
    return jnp.maximum(jnp.stack(norms), _SMALLEST_NORM), jnp.maximum(jnp.stack(unit_sums), _SMALLEST_NORM)


def _activation_gain(layers: Sequence[Layer], has_bias: bool) -> Any:
    """The product of the activations' constants; NaN if a traced check finds the theorem not to apply."""
    gain: Any = 1.0
    for index, (layer, constant) in enumerate(zip(layers, activation_constants(layers), strict=True)):
        if not layer.activation.is_fixed:
            raise NotApplicableError(
                f"network's activation after layer {index} ({layer.activation.name}) holds an array, such as "
                "PReLU's learned slope, but the margin bound needs activations fixed before the sample. "
                "If it is fixed, write it as a Python number."
            )
        offset = jnp.abs(layer.activation.apply(jnp.zeros(layer.sizes[1]))).max()
        if is_concrete(offset) and offset != 0:
            raise NotApplicableError(
                f"network's activation after layer {index} ({layer.activation.name}) does not map 0 to 0, "
                "which the margin bound needs. ReLU, tanh, GELU and SiLU do."
            )
        if not layer.has_bias:
            offset += jnp.abs(layer.bias).max()  # Padding by a constant other than zero.
        # The constant unit passes through unchanged, with slope 1.
        gain *= jnp.where(offset == 0, jnp.maximum(constant, float(has_bias)), jnp.nan)
    return gain


def _grid_cost(value: Any) -> jax.Array:
    """At least ln(1/w), for the share w = (2/3) / ((|k|+1)(|k|+2)) of δ at the grid points k beside `value`.

    The shares add up to 1 over the integers. Unlike rounding, the cost is differentiable.
    """
    index = jnp.abs(jnp.log(value)) / math.log(_GRID_RATIO) + 1
    return jnp.log(1.5 * (index + 1) * (index + 2))
