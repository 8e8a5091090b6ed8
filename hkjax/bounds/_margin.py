"""The spectrally normalised margin bound."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._checks import as_real_array
from hkjax._complexity.norms import read_references
from hkjax._complexity.on_data import margins
from hkjax._complexity.operators import activation_constants, spectral_product
from hkjax._errors import NotApplicableError
from hkjax._networks.adapters import is_nnx_module
from hkjax._networks.layers import Layer, read_layers
from hkjax._networks.parameters import is_weights_only, split_parameters
from hkjax._promotion import standard_promotion
from hkjax._roots import safe_norm
from hkjax._types import ActivationLike, ArrayLike, Network, Numeric
from hkjax.bounds._arguments import (
    IID,
    as_delta,
    at_least,
    count_examples,
    deviation,
    log,
    positive,
    unless_refused,
)
from hkjax.bounds._result import Bound

# The theorem needs its norms and margin fixed beforehand, so it is applied at every power of this ratio.
_GRID_RATIO = 1.02
# Norms are raised to this, since the grid does not reach zero.
_SMALLEST_NORM = 1e-12


@standard_promotion()
def spectral_margin(
    network: Network,
    x: ArrayLike,
    y: ArrayLike,
    margin: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    reference: Network | None = None,
    activation: ActivationLike = None,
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

    Examples:
        >>> import numpy as np
        >>> from hkjax import bounds
        >>> x = np.tile([[1.0], [-1.0]], (50_000, 1))
        >>> bound = bounds.spectral_margin([([[1.0]], None)], x, x[:, 0], margin=1.0)
        >>> round(float(bound), 1), float(bound.terms["ramp_loss"])
        (2.3, 0.0)
    """
    x = as_real_array("x", x)
    margin = positive("margin", margin)
    delta = as_delta(delta)
    n = at_least("The number of examples in x", count_examples("x", x), 2)
    if reference is network and is_nnx_module(network):
        raise ValueError(
            "reference is network itself, which training changes in place. Pass nnx.clone(model) from before."
        )
    if not is_weights_only(network):
        # A parameter that is a NumPy scalar would pass for a number in the code.
        parameters, rebuild = split_parameters(network)
        network = rebuild(jax.tree.map(jnp.asarray, parameters))
    layers = read_layers(network, input_shape=x.shape[1:], activation=activation)
    references = read_references(reference, layers, x.shape[1:])
    has_bias = any(layer.has_bias for layer in layers)
    norms, unit_sums = _layer_norms(layers, references, has_bias)
    gain = _activation_gain(layers, has_bias)
    example_margins = margins(network, x, y, activation=activation)
    ramp_loss = jnp.clip(1 - example_margins / margin, 0, 1).mean()

    # The constant unit widens every layer, and adds a column of n ones to X.
    constant_units = int(has_bias)
    width = max(max(layer.sizes) for layer in layers) + constant_units
    data_norm = safe_norm(jnp.append(jnp.ravel(x), n**0.5 * constant_units))
    complexity = gain * spectral_product(norms, unit_sums)
    # C has degree L in the norms, and the margin moves once more.
    grid_factor = _GRID_RATIO ** (len(layers) + 1)
    q = data_norm * math.log(2 * width**2) ** 0.5 * complexity * grid_factor
    # A grid point's share of δ is a product over the s_i, the b_i and γ, so their costs add.
    grid_cost = _grid_cost(norms).sum() + _grid_cost(unit_sums).sum() + _grid_cost(margin)
    capacity = 8 / n**1.5 + 72 * q * log(n) / (margin * n)
    sampling = 3 * deviation(n, log(2 / delta) + grid_cost)
    value = unless_refused(capacity + sampling, ramp_loss)

    assumptions: tuple[str, ...] = (
        IID,
        "an architecture, activations, reference and scaling of x fixed before the sample",
    )
    if is_weights_only(network):
        assumptions += ("a plain MLP with that activation",)
    terms: dict[str, Numeric] = {
        "ramp_loss": ramp_loss,
        "error_bound": ramp_loss + value,
        "spectral_complexity": complexity,
        "grid_cost": grid_cost,
    }
    return Bound(value, 1 - delta, 1 - ramp_loss, "spectral margin", "gap", assumptions, terms=terms)


def _layer_norms(
    layers: Sequence[Layer], references: Sequence[Layer | None], has_bias: bool
) -> tuple[jax.Array, jax.Array]:
    """Each layer's spectral norm s_i, and the sum b_i of its units' distances from the reference."""

    def incoming(layer: Layer) -> jax.Array:
        """A column for each output unit. The last row holds the biases, if the network has any."""
        return jnp.vstack([layer.kernel, layer.bias]) if has_bias else jnp.asarray(layer.kernel)

    norms, unit_sums = [], []
    for layer, reference in zip(layers, references, strict=True):
        matrix = incoming(layer)
        # The constant unit's own weights are the same in the reference, so they add nothing to b_i.
        origin = 0 if reference is None else incoming(reference)
        unit_sums.append(safe_norm(matrix - origin, axis=0).sum())
        if has_bias and layer is not layers[-1]:
            # The next layer's constant unit copies this layer's.
            constant_unit = jnp.zeros(len(matrix)).at[-1].set(1)
            matrix = jnp.column_stack([matrix, constant_unit])
        norms.append(jnp.linalg.norm(matrix, 2))
    return jnp.maximum(jnp.stack(norms), _SMALLEST_NORM), jnp.maximum(jnp.stack(unit_sums), _SMALLEST_NORM)


def _activation_gain(layers: Sequence[Layer], has_bias: bool) -> Numeric:
    """The product of the activations' constants; NaN if a traced check finds the theorem not to apply."""
    gain: Numeric = 1.0
    for index, (layer, constant) in enumerate(zip(layers, activation_constants(layers), strict=True)):
        if not layer.activation.is_fixed:
            raise NotApplicableError(
                f"network's activation after layer {index} ({layer.activation.name}) holds an array, such as "
                "PReLU's learned slope, but the margin bound needs activations fixed before the sample. "
                "If it is fixed, write it as Python numbers."
            )
        with jax.ensure_compile_time_eval():
            at_zero = layer.activation.apply(jnp.zeros(layer.sizes[1]))
        # In NumPy where possible: under a trace, comparing a concrete JAX array gives a tracer.
        offset = np.abs(np.asarray(at_zero)).max() if is_concrete(at_zero) else jnp.abs(at_zero).max()
        if is_concrete(offset) and offset != 0:
            raise NotApplicableError(
                f"network's activation after layer {index} ({layer.activation.name}) does not map 0 to 0, "
                "which the margin bound needs. ReLU, tanh, GELU and SiLU do."
            )
        if not layer.has_bias:
            offset += jnp.abs(layer.bias).max()  # Padding by a constant other than zero.
        # The constant unit passes through unchanged, with slope 1.
        slope = jnp.maximum(constant, float(has_bias))
        gain *= jnp.where(offset == 0, slope, jnp.nan)
    return gain


def _grid_cost(value: Numeric) -> jax.Array:
    """At least ln(1/w), for the share w = (2/3) / ((|k|+1)(|k|+2)) of δ at the grid points k beside `value`.

    The shares add up to 1 over the integers. Unlike rounding, the cost is differentiable.
    """
    index = jnp.abs(jnp.log(value)) / math.log(_GRID_RATIO) + 1  # at least |k|
    return jnp.log(1.5 * (index + 1) * (index + 2))
