"""Norms of one layer's linear map."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from hkjax._errors import NotApplicableError
from hkjax._networks.layers import Layer
from hkjax._roots import safe_norm, safe_power
from hkjax._types import Array, Numeric

# After p squarings the norm is too large by a factor of at most rank^(1/2^(p+1)).
_SQUARINGS = 20


def exact_norm(layer: Layer) -> jax.Array:
    """The largest singular value."""
    return jnp.linalg.norm(jnp.asarray(layer.kernel), 2)


def norm_bound(layer: Layer) -> jax.Array:
    """The exact norm where the layer can be written out as a matrix, otherwise an upper bound."""
    if layer.has_kernel:
        return exact_norm(layer)
    return jnp.asarray(math.prod(step.norm_bound() for step in layer.steps))


@jax.jit
def norm_by_squaring(matrix: jax.Array) -> jax.Array:
    """The norm from above, to 5 digits. These products batch well on a GPU, where many SVDs do not."""
    matrix = matrix.astype(jnp.promote_types(matrix.dtype, jnp.float32))
    if len(matrix) < matrix.shape[1]:
        matrix = matrix.T  # for the smaller of the two Gram matrices
    largest = jnp.maximum(jnp.abs(matrix).max(), jnp.finfo(matrix.dtype).tiny)

    def square(power: jax.Array, _: None = None) -> tuple[jax.Array, jax.Array]:
        product = jnp.matmul(power.T, power, precision="highest")
        trace = jnp.trace(product)
        return product / jnp.where(trace == 0, 1, trace), trace

    # For the Gram matrix G, ‖matrix‖² ≤ trace(G^(2^p))^(1/2^p). Each power is divided by its trace to stay
    # in range, so that root is a product of the traces, each to half the exponent of the one before.
    power, first = square(matrix / largest)
    _, traces = jax.lax.scan(square, power, length=_SQUARINGS)
    exponents = 0.5 ** jnp.arange(2, _SQUARINGS + 2, dtype=matrix.dtype)
    return largest * jnp.sqrt(first) * jnp.prod(traces**exponents)


def power_norm(layer: Layer, key: jax.Array, num_steps: int) -> jax.Array:
    """A lower estimate of the norm by power iteration, which never forms a convolution's matrix."""
    if layer.is_dense:
        return _power_norm_of_matrix(layer.kernel, key, num_steps)
    return _power_norm(layer.linear, layer.sizes[0], key, num_steps)


@functools.partial(jax.jit, static_argnames="num_steps")
def _power_norm_of_matrix(matrix: jax.Array, key: jax.Array, num_steps: int) -> jax.Array:
    # Compiled once for each shape, which a loop over a closure would not be.
    return _power_norm(lambda x: jnp.matmul(x, matrix, precision="highest"), len(matrix), key, num_steps)


def _power_norm(linear: Callable[[jax.Array], Array], size: int, key: jax.Array, num_steps: int) -> jax.Array:
    start = jax.random.normal(key, (size,))
    _, pull_back = jax.vjp(linear, start)

    def unit(x: Array) -> Array:
        return x / jnp.maximum(jnp.linalg.norm(x), jnp.finfo(x.dtype).tiny)

    def step(_: int, x: jax.Array) -> Array:
        (pulled_back,) = pull_back(unit(linear(x)))
        # The norm is stationary in the top singular vector, so its gradient need not pass through the loop.
        return jax.lax.stop_gradient(unit(pulled_back))

    direction = jax.lax.fori_loop(0, num_steps, step, start)
    return safe_norm(linear(direction))


def unit_norm_sum(layer: Layer, reference: Layer | None) -> jax.Array:
    """The sum over output units of the norms of their incoming weights, less the reference's."""
    if reference is not None:
        return safe_norm(layer.kernel - reference.kernel, axis=0).sum()
    if layer.has_kernel:
        return safe_norm(layer.kernel, axis=0).sum()
    # Padding by copies can show one input to a unit twice, which adds weights before they are squared.
    copies = math.prod(step.norm_bound() for step in layer.steps if step.kind == "move")
    squared_norms = layer.squared(jnp.ones(layer.sizes[0]))  # one for each output unit
    return safe_power(squared_norms, 0.5).sum() * copies


@jax.jit
def spectral_product(norms: jax.Array, unit_sums: jax.Array) -> jax.Array:
    """Π s_i · (Σ (b_i / s_i)^(2/3))^(3/2), written without the division so that s_i may be zero."""
    # Row i multiplies out to b_i Π_{j≠i} s_j, which is (b_i / s_i) Π s_j.
    factors = jnp.where(jnp.eye(len(norms), dtype=bool), unit_sums[None], norms[None])
    return safe_power(safe_power(factors.prod(axis=1), 2 / 3).sum(), 3 / 2)


def activation_constants(layers: Sequence[Layer]) -> list[Numeric]:
    """The Lipschitz constant of the activation after each layer."""
    constants: list[Numeric] = []
    for index, layer in enumerate(layers):
        if layer.activation.lipschitz is None:
            raise NotApplicableError(
                f"network's activation after layer {index} has no known Lipschitz constant. Use one from "
                "jax.nn, or multiply hkjax.complexity.spectral_norms by constants of your own."
            )
        constants.append(layer.activation.lipschitz)
    return constants


def chain_lipschitz(layers: Sequence[Layer]) -> jax.Array:
    """The product of the layers' norms and the activations' constants."""
    return jnp.asarray(math.prod([*activation_constants(layers), *map(norm_bound, layers)]))
