"""The built-in kernels, as pytrees."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from hkjax._arrays import is_concrete
from hkjax._checks import as_constant, as_count, as_positive, as_real_array, require
from hkjax._stored import stored
from hkjax._types import ArrayLike, Numeric

Kernel = Callable[..., Numeric]  # of two examples


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Gaussian:
    bandwidth: Numeric

    def __call__(self, x: ArrayLike, other: ArrayLike) -> jax.Array:
        offset = jnp.asarray(x) - jnp.asarray(other)
        if jnp.shape(self.bandwidth) not in ((), offset.shape):
            raise ValueError(
                f"bandwidth has shape {jnp.shape(self.bandwidth)} but one input has shape {offset.shape}. "
                "Pass one number, or one for each coordinate."
            )
        return jnp.exp(-jnp.sum((offset / self.bandwidth) ** 2) / 2)


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Polynomial:
    degree: int = dataclasses.field(metadata={"static": True})
    offset: Numeric

    def __call__(self, x: ArrayLike, other: ArrayLike) -> jax.Array:
        return (jnp.sum(jnp.asarray(x) * jnp.asarray(other)) + self.offset) ** self.degree


def gaussian(bandwidth: ArrayLike = 1.0) -> Kernel:
    """The kernel K(x, x') = exp(−‖(x − x') / bandwidth‖² / 2).

    Args:
        bandwidth: a positive number, or an array of them shaped like one input.

    Examples:
        >>> from hkjax import kernels
        >>> print(f"{kernels.gaussian(0.5)(0.0, 1.0):.4f}")
        0.1353
    """
    scale = as_real_array("bandwidth", bandwidth)
    if not is_concrete(scale):
        is_valid = ((scale > 0) & (scale < jnp.inf)).all()
        return Gaussian(require(scale, is_valid, lambda: "bandwidth must be positive and finite."))
    smallest = as_positive("bandwidth", scale.min())
    return Gaussian(scale if scale.ndim else smallest)


def polynomial(degree: int, offset: ArrayLike = 1.0) -> Kernel:
    """The kernel K(x, x') = (x·x' + offset)^degree.

    Its features are the monomials of that degree in (x, √offset).

    Examples:
        >>> from hkjax import kernels
        >>> float(kernels.polynomial(2)(2.0, 3.0))
        49.0
    """
    constant = as_constant("offset", offset)
    return Polynomial(as_count("degree", degree), float(constant) if is_concrete(constant) else constant)


def as_kernel(kernel: object) -> Kernel:
    """A kernel that can sit inside a pytree."""
    if isinstance(kernel, Gaussian | Polynomial | jax.tree_util.Partial):
        return kernel
    if not callable(kernel) or kernel is gaussian or kernel is polynomial:
        raise TypeError(
            f"kernel must be a function of two examples, got {kernel!r}. "
            "Pass your own, kernels.gaussian(bandwidth) or kernels.polynomial(degree)."
        )
    return jax.tree_util.Partial(kernel)
