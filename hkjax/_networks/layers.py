"""A network as a chain of layers, each an affine map followed by an activation.

`read_layers` is the entry point. Values between layers are flattened, so that

    for layer in read_layers(network):
        x = layer.activation.apply(x @ layer.kernel + layer.bias)

computes the network on `x.ravel()`.
"""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import array_library
from hkjax._checks import as_count
from hkjax._devices import in_float64
from hkjax._errors import TooLargeError, TrainingModeError
from hkjax._networks.activations import IDENTITY, Activation, compose
from hkjax._networks.adapters import as_function, is_linen_module
from hkjax._networks.affine_maps import AffineStep, dense_step, read_steps
from hkjax._networks.parameters import check_declared, is_weights_only, named_kernels, read_pairs
from hkjax._networks.segments import UnsupportedArchitectureError, trace_segments
from hkjax._networks.train_states import is_train_state
from hkjax._types import ActivationLike, Array, Function, Network

# The most entries for which a convolution is written out as a matrix.
MATRIX_LIMIT = 2**22


@dataclasses.dataclass(frozen=True)
class Layer:
    """One dense or convolutional map, with the fixed rescalings around it and the activation after it."""

    steps: tuple[AffineStep, ...]
    activation: Activation

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs."""
        return self.steps[0].sizes[0], self.steps[-1].sizes[1]

    @property
    def weights(self) -> Array | None:
        """The trained array as the model holds it, or None for a layer that only rescales."""
        return self._core.weights

    @property
    def is_dense(self) -> bool:
        """Whether the layer is one matrix product, with no weights shared between positions."""
        return self._core.matrix is not None

    @property
    def has_kernel(self) -> bool:
        """Whether `kernel` is affordable: always for a dense layer, and for small convolutions."""
        return self.is_dense or math.prod(self.sizes) <= MATRIX_LIMIT

    @property
    def has_bias(self) -> bool:
        """Whether the architecture adds a constant here, whatever its present value."""
        return any(step.shift is not None and step.kind != "move" for step in self.steps)

    @functools.cached_property
    def kernel(self) -> Array:
        """The (in, out) matrix of the whole affine map, with rescalings such as BatchNorm folded in."""
        if not self.has_kernel:
            raise TooLargeError(
                f"network has a layer from {self.sizes[0]} to {self.sizes[1]} units with shared weights, "
                f"too large to write out as a matrix (the limit is {MATRIX_LIMIT} entries). "
                "Use a smaller input_shape; for spectral norms, method='upper_bound' or 'power' also work."
            )
        if (matrix := self._core.matrix) is None:
            jacobian = jax.jacfwd if self.sizes[0] <= self.sizes[1] else jax.jacrev
            return jacobian(self.linear)(jnp.zeros(self.sizes[0])).T
        index = next(index for index, step in enumerate(self.steps) if step is self._core)
        for step in (step for step in self.steps[index + 1 :] if step.kind != "shift"):
            matrix = jax.vmap(step.linear)(matrix)
        for step in (step for step in reversed(self.steps[:index]) if step.kind != "shift"):
            pull_back = jax.vjp(step.linear, jnp.zeros(step.sizes[0], matrix.dtype))[1]
            (matrix,) = jax.vmap(pull_back, in_axes=1, out_axes=1)(matrix)
        return matrix

    @functools.cached_property
    def bias(self) -> Array:
        """The affine map's value at zero, shaped (out,)."""
        bias = None
        for step in self.steps:
            bias = step.shift if bias is None else step(_broadcast(bias, step.sizes[0]))
        return np.zeros(self.sizes[1], np.float32) if bias is None else _broadcast(bias, self.sizes[1])

    def linear(self, x: Array) -> Array:
        """`x @ kernel`, without forming the kernel."""
        return functools.reduce(lambda y, step: step.linear(y), self.steps, x)

    def squared(self, x: Array) -> Array:
        """The linear map with each weight squared."""
        return functools.reduce(lambda y, step: step.squared(y), self.steps, x)

    def __call__(self, x: Array) -> Array:
        """The layer, activation included, on one flattened example."""
        return self.activation.apply(functools.reduce(lambda y, step: step(y), self.steps, x))

    @property
    def _core(self) -> AffineStep:
        return next((step for step in self.steps if step.kind == "weights"), self.steps[0])


def read_layers(
    network: Network,
    *,
    input_shape: int | Sequence[int] | None = None,
    activation: ActivationLike = None,
    name: str = "network",
    x64: bool = False,
) -> list[Layer]:
    """The layers of a network, in the order in which they run. Works under jit, grad and vmap.

    Args:
        network: an NNX, bound Linen or Equinox module or a function of one example, which is read
            from its computation; or Linen variables or a list of (kernel, bias) pairs, which are
            taken as a plain MLP with no activation after the last layer (see `is_weights_only`).
        input_shape: the shape of one example. Needed for functions and convolutions.
        activation: a function or a name in `jax.nn`. Variables need it, and a list has ReLU by default.
        name: the argument's name in error messages.
        x64: with `input_shape`, hold the constants in float64. The network is still traced in the caller's
            mode, since in another it may be another function: `jax.random` draws other numbers.

    Raises:
        UnsupportedArchitectureError: a ValueError, if the network is not a chain of layers.
    """
    shape = None if input_shape is None else _as_shape(input_shape)
    if is_weights_only(network):
        return _assumed_layers(network, shape, activation, name)
    f = network_function(network, activation, name)
    if shape is None:
        return _layers_at_inferred_width(f, named_kernels(network, name), name)
    try:
        segments = trace_segments(f, shape)
    except shape_errors() as error:
        raise ValueError(
            f"{name} fails on one example of shape {shape} ({error}). Check that shape."
        ) from error
    with in_float64() if x64 else contextlib.nullcontext():
        return _assemble(read_steps(segments), math.prod(shape), name)


def read_linear_maps(
    network: Network, input_shape: int | Sequence[int] | None, name: str = "network"
) -> list[Layer]:
    """The layers, for a measure that no activation enters. Variables then need to declare none."""
    any_activation = "relu" if is_weights_only(network) else None
    return read_layers(network, input_shape=input_shape, activation=any_activation, name=name)


def network_function(network: Network, activation: ActivationLike = None, name: str = "network") -> Function:
    """Any network as a function of one example."""
    if is_weights_only(network):
        layers = _assumed_layers(network, None, activation, name)
        return lambda x: run_layers(layers, x)
    if activation is not None:
        raise ValueError(f"activation is for lists and Linen variables; {name} has its own. Leave it out.")
    if is_linen_module(network) and network.scope is None:
        raise TypeError(f"{name} is a Linen module without weights. Pass module.bind(variables).")
    if not (callable(network) or is_train_state(network)):
        raise TypeError(
            f"{name} must be an NNX module, a TrainState, a function or a list of (kernel, bias) pairs; got "
            f"{type(network).__name__}. For Linen pass module.bind(variables)."
        )
    return as_function(network, name)


def shape_errors() -> tuple[type[Exception], ...]:
    """What a network raises on an input of the wrong shape, other than a ValueError."""
    flax_errors = sys.modules.get("flax.errors")
    return (TypeError,) if flax_errors is None else (TypeError, flax_errors.ScopeParamShapeError)


def run_layers(layers: Sequence[Layer], x: Array) -> Array:
    """The flattened output for one example."""
    if jnp.size(x) != layers[0].sizes[0]:
        raise ValueError(
            f"x has examples of shape {jnp.shape(x)}, but the network takes {layers[0].sizes[0]} inputs."
        )
    x = jnp.ravel(x)
    for layer in layers:
        x = layer(x)
    return x


def _broadcast(vector: Array, size: int) -> Array:
    return vector if vector.shape == (size,) else array_library(vector).broadcast_to(vector, (size,))


def _as_shape(input_shape: int | Sequence[int]) -> tuple[int, ...]:
    sides = (input_shape,) if not isinstance(input_shape, Iterable) else input_shape
    return tuple(as_count("input_shape", side) for side in sides)


def _assumed_layers(
    network: Network, shape: tuple[int, ...] | None, activation: ActivationLike, name: str
) -> list[Layer]:
    pairs = read_pairs(network, name)
    check_declared(network, activation, name)
    if shape is not None and math.prod(shape) != len(pairs[0][0]):
        raise ValueError(f"{name} takes {len(pairs[0][0])} inputs, not examples of shape {shape}.")
    # An activation may depend on the width. One unit would hide a softmax; two show it.
    read = functools.cache(
        lambda width: _read_activation("relu" if activation is None else activation, width)
    )
    activations = [read(max(kernel.shape[1], 2)) for kernel, _ in pairs[:-1] or pairs]
    layers = []
    for index, (kernel, bias) in enumerate(pairs):
        step = dataclasses.replace(dense_step(kernel), shift=bias)
        layers.append(Layer((step,), activations[index] if index < len(pairs) - 1 else IDENTITY))
    return layers


def _read_activation(activation: ActivationLike, width: int) -> Activation:
    function = getattr(jax.nn, activation, None) if isinstance(activation, str) else activation
    if not callable(function):
        raise ValueError(f"activation must be a function or the name of one in jax.nn, got {activation!r}.")
    steps = read_steps(trace_segments(function, (width,)))
    return dataclasses.replace(_between_layers(steps), apply=function, count_paths=IDENTITY.count_paths)


def _between_layers(steps: Sequence[AffineStep | Activation]) -> Activation:
    return compose([step if isinstance(step, Activation) else step.as_activation() for step in steps])


def _layers_at_inferred_width(f: Function, kernels: dict[str, Array] | None, name: str) -> list[Layer]:
    """Try the sides of the kernels as the input's width."""
    shapes = [kernel.shape for kernel in (kernels or {}).values()]
    widths = [shape[side] for side in (0, 1) for shape in shapes] if all(len(s) == 2 for s in shapes) else []
    refusal = None
    for width in dict.fromkeys(widths):
        try:
            return _assemble(read_steps(trace_segments(f, (width,))), width, name)
        except (UnsupportedArchitectureError, TrainingModeError) as error:
            refusal = refusal or error
        except Exception:  # Each library has an error of its own for a wrong width.
            continue
    raise refusal or ValueError(
        f"The input shape of {name} does not follow from its weights, as for a convolution or a plain "
        "function. Pass input_shape, the shape of one example."
    )


def _assemble(steps: Sequence[AffineStep | Activation], input_size: int, name: str) -> list[Layer]:
    """Group steps into layers. An affine step joins the nearest weights that no activation parts it from."""
    layers: list[Layer] = []
    affine: list[AffineStep] = []
    for step in steps:
        has_weights = any(earlier.kind == "weights" for earlier in affine)
        if isinstance(step, AffineStep):
            if step.kind == "weights" and has_weights:
                layers.append(Layer(tuple(affine), IDENTITY))
                affine = []
            affine.append(step)
            continue
        if has_weights or (affine and not layers):
            layers.append(Layer(tuple(affine), step))
        elif layers:
            layers[-1] = Layer(layers[-1].steps, _between_layers([layers[-1].activation, *affine, step]))
        else:
            layers.append(Layer((AffineStep("shift", (input_size, input_size)),), step))
        affine = []
    if affine:
        layers.append(Layer(tuple(affine), IDENTITY))
    if not layers:
        raise UnsupportedArchitectureError(f"{name} has no layers: it returns its input.")
    return layers
