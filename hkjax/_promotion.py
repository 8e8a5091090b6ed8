"""JAX's standard promotion, for code that cannot follow a caller's strict settings."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """A context or a decorator, for code that also runs in NumPy or that combines a caller's precisions.

    Weights, data and options each come in a precision of their own, and Optax mixes dtypes itself.
    """
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
