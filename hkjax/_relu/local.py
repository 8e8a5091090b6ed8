"""A piecewise-linear net around one input, in any dimension."""

import dataclasses

import jax
import numpy as np
import scipy

from hkjax._arrays import array_library
from hkjax._checks import as_real_array, check_concrete, require
from hkjax._claims import Kind
from hkjax._promotion import standard_promotion
from hkjax._relu.net import linearise, pattern, read_stages
from hkjax._stored import stored
from hkjax._types import ActivationLike, Array, ArrayLike, Network


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class AffineMap:
    """The map `x.ravel() @ kernel + bias` that a net equals exactly on one region; a pytree.

    Examples:
        >>> from hkjax import relu
        >>> ridge = [([[1.0], [0.0]], [-1.0]), ([[2.0]], [0.0])]  # 2 relu(x0 - 1)
        >>> abs(relu.local_affine(ridge, [3.0, 0.0]).invariant_directions())
        array([[0., 1.]])
    """

    kernel: Array  # (inputs, outputs)
    bias: Array

    kind = Kind.EXACT

    def __repr__(self) -> str:
        return f"AffineMap(exact on its region: kernel {np.shape(self.kernel)}, bias {np.shape(self.bias)})"

    def __call__(self, x: ArrayLike) -> Array:
        """The flattened output for one example."""
        x = as_real_array("x", x)
        if x.size != len(self.kernel):
            raise ValueError(f"x has shape {x.shape}. Pass one example with {len(self.kernel)} coordinates.")
        with jax.default_matmul_precision("highest"), standard_promotion():
            return x.ravel() @ self.kernel + self.bias

    def invariant_directions(self) -> np.ndarray:
        """Orthonormal rows that span the directions in which no output changes, within the region."""
        check_concrete("The affine map", self.kernel)
        return scipy.linalg.null_space(np.asarray(self.kernel).T).T


def activation_pattern(
    network: Network, x: ArrayLike, *, activation: ActivationLike = None
) -> tuple[Array, ...]:
    """Which units are positive at one example: a flat boolean array for each layer with an activation.

    It works under `jit` and `vmap`, where a unit that is NaN counts as not positive. The other
    arguments are as in `linear_regions`.

    Examples:
        >>> from hkjax import relu
        >>> relu.activation_pattern([([[1.0, -1.0]], None), ([[1.0], [1.0]], None)], [2.0])
        (array([ True, False]),)
    """
    x = as_real_array("x", x)
    with jax.default_matmul_precision("highest"), standard_promotion():
        stages = read_stages(network, x.shape, activation)
        return pattern(stages, x.ravel())


def local_affine(network: Network, x: ArrayLike, *, activation: ActivationLike = None) -> AffineMap:
    """The affine map of the region that holds one example.

    Its kernel is the product of the layers' kernels, with each unit that is not positive scaled by
    the activation's negative slope. It works under `jit`, `grad` and `vmap`.

    Examples:
        >>> from hkjax import relu
        >>> affine = relu.local_affine([([[1.0, -1.0]], None), ([[1.0], [3.0]], [1.0])], [-2.0])
        >>> affine.kernel, affine.bias
        (array([[-3.]]), array([1.]))
    """
    x = as_real_array("x", x)
    with jax.default_matmul_precision("highest"), standard_promotion():
        stages = read_stages(network, x.shape, activation)
        (value,), (kernel,) = linearise(stages, x.reshape(1, -1))
        # Any NaN or infinity among the weights or in x reaches the value.
        is_finite = array_library(value).isfinite(value).all()
        kernel = require(kernel, is_finite, lambda: "network is not finite at x. Check x and the weights.")
        return AffineMap(kernel, value - x.ravel() @ kernel)
