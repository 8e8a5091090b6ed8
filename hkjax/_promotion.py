"""JAX's standard promotion, for the few places that cannot follow a caller's strict settings."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """For code that also runs in NumPy, for Optax's, and for a user's that hkjax gives wider inputs."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
