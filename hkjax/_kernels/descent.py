"""Gradient descent on the squared error, in a kernel's function space."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, cast

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._box import Domain
from hkjax._checks import as_count, as_labels, as_positive, require
from hkjax._claims import Kind, show
from hkjax._kernels.families import Kernel, as_kernel
from hkjax._kernels.function import KernelFunction, norm_of, warn_of_cancellation
from hkjax._kernels.gram import (
    as_centres,
    best_precision,
    eigenpairs,
    kernel_matrix,
    require_positive,
    to_host,
)
from hkjax._networks.adapters import as_function
from hkjax._stored import stored
from hkjax._types import Array, ArrayLike, Function, KeyLike, Model, Numeric
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation, warned

_MAX_RECORDED = 2**28
# Fewer points than for one function, since there may be hundreds of records.
_DEFAULTS: dict[str, Any] = {"num_samples": 1024}


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Descent:
    """The recorded iterates of `gradient_descent`; a pytree. `descent[i]` is a `KernelFunction`.

    Attributes:
        steps: the number of steps behind each record, from 0 to `num_steps`.
        loss: the mean squared error on the data (summed over outputs) at each record.
        norm: the norm in the kernel's space at each record.
        step_size: the η that was used.
        max_step_size: 1/λ_max(K/n). Descent converges exactly when η is below it.
        kernel, centres, coefficients: as in `KernelFunction`, with a row of coefficients a record.

    Examples:
        >>> from hkjax import kernels
        >>> descent = kernels.gradient_descent(kernels.gaussian(), [0.0, 1.0], [1.0, 2.0], 10, record_every=5)
        >>> descent.steps, float(descent[0](0.5))
        (array([ 0,  5, 10]), 0.0)
    """

    steps: Array
    loss: Array
    norm: Array
    step_size: Numeric
    max_step_size: Numeric
    kernel: Kernel
    centres: Array
    coefficients: Array

    kind = Kind.EXACT

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, record: SupportsIndex) -> KernelFunction:
        if not is_concrete(record):
            return self._iterate(jnp.asarray(self.coefficients).at[record].get(mode="fill"))
        # JAX would clamp an index that is out of range.
        index = range(len(self))[operator.index(record)]
        return self._iterate(self.coefficients[index])

    def __iter__(self) -> Iterator[KernelFunction]:
        return map(self._iterate, self.coefficients)

    def variation(self, domain: Domain, key: KeyLike = None, **options: Any) -> Variation:
        """`hardy_krause(f_t, domain, key, **options)`, with a leading axis for the records.

        Every record uses the same points (`num_samples=1024` by default), so the curve is smoother than
        its standard error.
        """
        return warned(self._map(lambda f: hardy_krause(f, domain, key, **(_DEFAULTS | options))))

    def derivative_gap(
        self, teacher: Model, domain: Domain, key: KeyLike = None, **options: Any
    ) -> Variation:
        """The variation of f_t − teacher, Σ_u ∫ |∂_u f_t − ∂_u teacher|, at each record.

        This is what bounds the variation of the squared error. That f_t and the teacher have
        similar variations says nothing. The options are those of `hardy_krause`.
        """
        target = as_function(teacher, "teacher")
        options = _DEFAULTS | options
        return warned(self._map(lambda f: hardy_krause(_difference(f, target), domain, key, **options)))

    def _iterate(self, coefficients: Array) -> KernelFunction:
        return KernelFunction(self.kernel, self.centres, coefficients)

    def _map(self, measure: Callable[[KernelFunction], Variation]) -> Variation:
        return jax.lax.map(lambda row: measure(self._iterate(row)), jnp.asarray(self.coefficients))

    def __repr__(self) -> str:
        if not is_concrete(self.loss) or getattr(self.loss, "ndim", None) != 1:
            return f"Descent({self.kernel!r}, loss={self.loss!r})"
        warning = "" if self.step_size < self.max_step_size else ", which diverges"
        return (
            f"Descent({self.steps[-1]} steps of size {self.step_size:.3g}{warning}; {len(self)} records; "
            f"loss {self.loss[0]:.3g} to {self.loss[-1]:.3g})"
        )


def gradient_descent(
    kernel: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    num_steps: int,
    *,
    step_size: Numeric | None = None,
    record_every: int = 1,
) -> Descent:
    """Run f ← f − η (2/n) Σ_i (f(x_i) − y_i) K(x_i, ·) from f = 0.

    It computes in float64 whatever JAX's x64 setting, except under `jit`, `grad` and `vmap`.

    Args:
        kernel: a symmetric, positive semi-definite function of two examples.
        x: the examples, along the first axis.
        y: their targets, along the first axis.
        num_steps: how many steps to take.
        step_size: η. The default, 1/(2λ_max(K/n)), is the largest with which no component of the
            residual overshoots. A step that diverges is refused, or gives NaN if it or the data is traced.
        record_every: keep every so-manyth iterate. The first and the last are always kept.

    Examples:
        >>> from hkjax import kernels
        >>> descent = kernels.gradient_descent(kernels.polynomial(1), [0.0, 1.0], [3.0, 7.0], 200)
        >>> print(f"{descent[-1](0.5):.3f}")
        5.000
    """
    kernel = as_kernel(kernel)
    x = as_centres(x)
    y = as_labels("y", y, len(x))
    num_steps = as_count("num_steps", num_steps)
    record_every = as_count("record_every", record_every)
    if num_steps // record_every * y.size > _MAX_RECORDED:
        raise ValueError(
            f"record_every={record_every} would keep more than {_MAX_RECORDED:,} coefficients. Raise it."
        )
    with best_precision(kernel, x, y, step_size):
        matrix = kernel_matrix(kernel, x)
        targets = y.reshape(len(x), -1)  # (examples, outputs)
        limit, reachable = _limit_and_reachable(matrix, targets)
        step_size = _checked_step(step_size, limit)
        rate = 2 * step_size / len(x)
        path = _descend(matrix, reachable, rate, num_steps, record_every)
        # The first record is zero whatever the step and the targets are.
        is_finite = (abs(rate * y) < np.inf).all()
        path = jnp.asarray(require(path, is_finite, lambda: "y and the step must be finite. Rescale y."))
        loss, norm = to_host(_losses_and_norms(matrix, targets, path))
        path = to_host(path)
    warn_of_cancellation(matrix, path[-1], y)
    steps = np.minimum(np.arange(len(path)) * record_every, num_steps)
    return Descent(steps, loss, norm, step_size, limit, kernel, x, path.reshape(-1, *y.shape))


@jax.jit
def _losses_and_norms(matrix: jax.Array, targets: jax.Array, path: jax.Array) -> tuple[jax.Array, jax.Array]:
    def measure(alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
        loss = jnp.sum((matrix @ alpha - targets) ** 2) / len(matrix)
        return loss, norm_of(matrix, alpha)

    return jax.vmap(measure)(path)


def _limit_and_reachable(matrix: jax.Array, targets: Array) -> tuple[Numeric, Array]:
    """The step size at which descent starts to diverge, and the targets to descend on."""
    if is_concrete(matrix):
        eigenvalues, vectors = eigenpairs(matrix)
        # The part of y in K's null space leaves f as it is, but would grow α, and its rounding, for ever.
        targets = (vectors * (eigenvalues > 0)) @ (vectors.T @ targets)
    else:
        eigenvalues = require_positive(jnp.linalg.eigvalsh(matrix))
    largest = require(
        eigenvalues[-1],
        eigenvalues[-1] > 0,
        lambda: "kernel is zero on x, so descent cannot move. Change the kernel or the data.",
    )
    return len(matrix) / largest, targets


def _checked_step(step_size: Numeric | None, limit: Numeric) -> Numeric:
    if step_size is None:
        return limit / 2
    step = np.float64(as_positive("step_size", step_size)) if is_concrete(step_size) else step_size
    return require(
        cast(Array, step),
        (step > 0) & (step < limit),
        lambda: (
            f"step_size={show(step)} diverges: it must be positive, and below 1/λ_max(K/n) = "
            f"{show(limit, 6)}. Lower it, or leave it out for a safe one."
        ),
    )


@functools.partial(jax.jit, static_argnames=("num_steps", "record_every"))
def _descend(
    matrix: jax.Array, targets: jax.Array, rate: jax.Array, num_steps: int, record_every: int
) -> jax.Array:
    """The recorded iterates of α ← α − rate · (Kα − y), shaped (records, examples, outputs)."""
    targets = targets.astype(matrix.dtype)
    rate = rate.astype(matrix.dtype)

    def advance(alpha: jax.Array, count: int) -> jax.Array:
        return jax.lax.fori_loop(0, count, lambda _, a: a - rate * (matrix @ a - targets), alpha)

    def record_and_advance(alpha: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        return advance(alpha, record_every), alpha

    num_full, remainder = divmod(num_steps, record_every)
    last, path = jax.lax.scan(record_and_advance, jnp.zeros_like(targets), length=num_full)
    ending = [last, advance(last, remainder)] if remainder else [last]
    return jnp.concatenate([path, jnp.stack(ending)])


def _difference(f: KernelFunction, teacher: Function) -> Callable[[jax.Array], jax.Array]:
    def error(x: jax.Array) -> jax.Array:
        ours, theirs = f(x), jnp.asarray(teacher(x))
        if ours.size != theirs.size:
            raise ValueError(
                f"teacher returns shape {theirs.shape} but one target has shape {ours.shape}. Match them."
            )
        return ours.ravel() - theirs.ravel()

    return error
