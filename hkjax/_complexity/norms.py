"""Measures of the weights alone."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from hkjax._checks import as_count, as_key, as_positive, as_real_array, check_choice
from hkjax._complexity.operators import exact_norm, norm_bound, power_norm, spectral_product, unit_norm_sum
from hkjax._errors import UnsuitableFunctionError
from hkjax._networks.layers import Layer, read_linear_maps
from hkjax._networks.parameters import check_no_skip, is_weights_only, named_kernels
from hkjax._promotion import standard_promotion
from hkjax._types import Array, KeyLike, Network


@standard_promotion()
def spectral_norms(
    network: Network,
    key: KeyLike = None,
    *,
    method: Literal["exact", "upper_bound", "power"] = "exact",
    num_steps: int = 50,
    input_shape: int | Sequence[int] | None = None,
) -> jax.Array:
    """The operator norm of each layer, in the order in which the layers run.

    Args:
        network: see `hkjax.complexity`, also for `input_shape`.
        key: starts the power iteration.
        method: "exact" takes the largest singular value, and refuses a convolution too large to write
            out as a matrix. "upper_bound" is the same, but bounds such a convolution's norm from above.
            "power" is a lower estimate by power iteration, at any size.
        num_steps: the number of power iterations.

    Examples:
        >>> from hkjax import complexity
        >>> complexity.spectral_norms([([[3, 0], [0, 1]], None), ([[0], [2]], None)]).tolist()
        [3.0, 2.0]
    """
    check_choice("method", method, ("exact", "upper_bound", "power"))
    num_steps = as_count("num_steps", num_steps)
    key = as_key(key)
    layers = read_linear_maps(network, input_shape)
    if method == "power":
        keys = jax.random.split(key, len(layers))
        return jnp.stack([power_norm(layer, k, num_steps) for layer, k in zip(layers, keys, strict=True)])
    norm = exact_norm if method == "exact" else norm_bound
    return jnp.stack([norm(layer) for layer in layers])


@standard_promotion()
def spectral_complexity(
    network: Network, *, reference: Network | None = None, input_shape: int | Sequence[int] | None = None
) -> jax.Array:
    """Π s_i · (Σ (b_i / s_i)^(2/3))^(3/2), of Bartlett, Foster and Telgarsky (2017).

    s_i is layer i's spectral norm, and b_i the sum over its output units of the Euclidean norms of
    their incoming weights, less the reference's. Biases and activations do not enter. The value is
    exact, or an upper bound if a convolution is too large to write out as a matrix.

    Args:
        network: see `hkjax.complexity`, also for `input_shape`.
        reference: a network with the same layers, such as the initial one. Zero by default.

    Examples:
        >>> import numpy as np
        >>> from hkjax import complexity
        >>> round(float(complexity.spectral_complexity([(np.eye(10), None)] * 8)), 2)
        226.27
    """
    check_no_skip(network)
    layers = read_linear_maps(network, input_shape)
    references = read_references(reference, layers, input_shape)
    unit_sums = [unit_norm_sum(layer, other) for layer, other in zip(layers, references, strict=True)]
    norms = [norm_bound(layer) for layer in layers]
    return spectral_product(jnp.stack(norms), jnp.stack(unit_sums))


@standard_promotion()
def frobenius_norm(network: Network, *, input_shape: int | Sequence[int] | None = None) -> jax.Array:
    """Σ ‖W_i‖_F², over the kernels as the model holds them. It is a sum of squares, with no root.

    Biases and normalisation scales do not enter. Any architecture is covered.

    Examples:
        >>> from hkjax import complexity
        >>> float(complexity.frobenius_norm([([[3, 0], [0, 1]], None), ([[0], [2]], [5])]))
        14.0
    """
    return _sum_of_squares(list(_kernels(network, input_shape, "network").values()))


@standard_promotion()
def distance_to_init(
    network: Network, initial: Network, *, input_shape: int | Sequence[int] | None = None
) -> jax.Array:
    """Σ ‖W_i − W_i⁰‖_F², over the kernels as the models hold them, with no root.

    Any architecture is covered. Training changes an NNX module in place, so keep `nnx.clone(model)`.

    Examples:
        >>> from hkjax import complexity
        >>> float(complexity.distance_to_init([([[3, 0]], None)], [([[1, 1]], None)]))
        5.0
    """
    now = _kernels(network, input_shape, "network")
    then = _kernels(initial, input_shape, "initial")
    if now.keys() != then.keys():
        # The two are held differently, so only their order can pair the kernels.
        now = _in_order(network, input_shape, "network")
        then = _in_order(initial, input_shape, "initial")
    shapes = {path: kernel.shape for path, kernel in now.items()}
    initial_shapes = {path: kernel.shape for path, kernel in then.items()}
    if shapes != initial_shapes:
        raise ValueError(
            f"initial has kernels shaped {list(initial_shapes.values())} but network has "
            f"{list(shapes.values())}. Pass the same model before training."
        )
    return _sum_of_squares([now[path] - then[path] for path in now])


@standard_promotion()
def path_norm(network: Network, *, input_shape: int | Sequence[int] | None = None) -> jax.Array:
    """Σ over the paths from an input to an output of Π w², with no root. Exact.

    Biases and activations do not enter, and a path may pass through any entry of a pooling window.

    Examples:
        >>> from hkjax import complexity
        >>> float(complexity.path_norm([([[3, 0], [0, 1]], None), ([[1], [2]], None)]))
        13.0
    """
    check_no_skip(network)
    layers = read_linear_maps(network, input_shape)
    # For each unit, the sum over the paths that reach it.
    paths: Array = jnp.ones(layers[0].sizes[0])
    for layer in layers:
        paths = layer.activation.count_paths(layer.squared(paths))
    return paths.sum()


def ranks(
    network: Network, *, rtol: float | None = None, input_shape: int | Sequence[int] | None = None
) -> jax.Array:
    """Each layer's numerical rank: the number of singular values above `rtol` times the largest.

    `rtol` defaults to the layer's longer side times the machine epsilon, as in NumPy. A rank cannot
    be NaN, so a layer with a NaN or infinite weight has −1.

    Examples:
        >>> from hkjax import complexity
        >>> complexity.ranks([([[1, 2], [2, 4]], None), ([[1, 0, 0], [0, 1, 0]], None)]).tolist()
        [1, 2]
    """
    return jnp.stack([_rank(layer, rtol) for layer in read_linear_maps(network, input_shape)])


def kernel_dimensions(
    network: Network, *, rtol: float | None = None, input_shape: int | Sequence[int] | None = None
) -> jax.Array:
    """The dimension of each layer's null space: its number of inputs less its rank. See `ranks`.

    Examples:
        >>> from hkjax import complexity
        >>> complexity.kernel_dimensions([([[1, 2], [2, 4]], None), ([[1, 0, 0], [0, 1, 0]], None)]).tolist()
        [1, 0]
    """
    layers = read_linear_maps(network, input_shape)
    found = [(layer.sizes[0], _rank(layer, rtol)) for layer in layers]
    return jnp.stack([jnp.where(rank < 0, rank, inputs - rank) for inputs, rank in found])


def read_references(
    reference: Network | None, layers: Sequence[Layer], input_shape: int | Sequence[int] | None
) -> Sequence[Layer | None]:
    """The reference network's layer for each of the layers."""
    if reference is None:
        return [None] * len(layers)
    shape = None if is_weights_only(reference) else input_shape
    references = read_linear_maps(reference, shape, "reference")
    sizes = [layer.sizes for layer in layers]
    reference_sizes = [layer.sizes for layer in references]
    if sizes != reference_sizes:
        raise ValueError(
            f"reference has layers of sizes {reference_sizes} but network has {sizes}. Make them the same."
        )
    return references


def _rank(layer: Layer, rtol: float | None) -> jax.Array:
    kernel = jax.lax.stop_gradient(jnp.asarray(layer.kernel))
    values = jnp.linalg.svd(kernel, compute_uv=False)
    if rtol is None:
        tolerance = max(layer.sizes) * float(jnp.finfo(values.dtype).eps)
    else:
        tolerance = as_positive("rtol", rtol)
    return jnp.where(jnp.isfinite(kernel).all(), jnp.sum(values > tolerance * values[0]), -1)


def _kernels(network: Network, input_shape: int | Sequence[int] | None, name: str) -> dict[str, Array]:
    kernels = named_kernels(network, name) or _in_order(network, input_shape, name)
    if any(map(jnp.iscomplexobj, kernels.values())):
        raise UnsuitableFunctionError(
            f"{name} has complex weights. Pass their real and imaginary parts apart."
        )
    return {path: as_real_array(f"{name}{path}", kernel) for path, kernel in kernels.items()}


def _in_order(network: Network, input_shape: int | Sequence[int] | None, name: str) -> dict[str, Array]:
    layers = read_linear_maps(network, input_shape, name)
    kernels = [layer.weights for layer in layers if layer.weights is not None]
    return {f"[{index}]": kernel for index, kernel in enumerate(kernels)}


def _sum_of_squares(arrays: list[Array]) -> jax.Array:
    return jnp.asarray(sum((array**2).sum() for array in arrays))
