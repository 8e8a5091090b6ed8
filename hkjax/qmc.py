"""Randomised point sets in the unit cube, made inside `jax.jit` from a JAX key.

Every point is uniformly distributed and lies in (0, 1), so a mean over the points is an unbiased
estimate of an integral, and independent keys give its standard error. For one key, a larger n only
adds points. A set has at most 2^24 points and 2^30 numbers.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import _sequences
from hkjax._checks import as_count, as_key
from hkjax._types import KeyLike, Sampler

__all__ = ["halton", "sobol", "uniform"]

_MAX_ENTRIES = 2**30


def __dir__() -> list[str]:
    # Keeps the imports above out of tab completion.
    return __all__


def sobol(key: KeyLike, n: int, d: int) -> jax.Array:
    """The first n Sobol points under Owen's nested scramble, shaped (n, d).

    They are best balanced when n is a power of two. d is at most 21,201.

    Examples:
        >>> import jax, hkjax
        >>> points = hkjax.qmc.sobol(jax.random.key(0), 8, 2)
        >>> sorted((8 * points[:, 0]).astype(int).tolist())
        [0, 1, 2, 3, 4, 5, 6, 7]
    """
    if as_count("d", d) > _sequences.MAX_SOBOL_DIM:
        raise ValueError(f"d is {d}, above Sobol's limit of {_sequences.MAX_SOBOL_DIM}. Use qmc.uniform.")
    return _checked("sobol", key, n, d)


def halton(key: KeyLike, n: int, d: int) -> jax.Array:
    """The first n Halton points with scrambled digits, shaped (n, d). Any n is as good as another.

    Examples:
        >>> import jax, hkjax
        >>> points = hkjax.qmc.halton(jax.random.key(0), 3, 2)
        >>> sorted((3 * points[:, 1]).astype(int).tolist())
        [0, 1, 2]
    """
    return _checked("halton", key, n, d)


def uniform(key: KeyLike, n: int, d: int) -> jax.Array:
    """n independent uniform points, shaped (n, d): plain Monte Carlo, for comparison.

    Examples:
        >>> import jax, hkjax
        >>> hkjax.qmc.uniform(jax.random.key(0), 5, 2).shape
        (5, 2)
    """
    return _checked("uniform", key, n, d)


def _checked(sampler: Sampler, key: KeyLike, n: int, d: int) -> jax.Array:
    if as_count("n", n) > _sequences.MAX_POINTS:
        raise ValueError(f"n is {n}, above the limit of 2^24 points. Draw several sets from separate keys.")
    if (size := int(n) * as_count("d", d)) > _MAX_ENTRIES:
        raise ValueError(f"n × d is {size:.1e}, above the limit of 2^30. Draw sets from separate keys.")
    return _points(as_key(key), sampler, int(n), int(d))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _points(key: jax.Array, sampler: Sampler, n: int, d: int) -> jax.Array:
    # Scrambled as the longest sequence is, so that the first points do not depend on n.
    seed = _sequences.seeds(_sequences.key_words(key), 0)
    fractions = _sequences.words(sampler, seed, jnp.arange(n), d, _sequences.MAX_POINTS)
    return jnp.asarray(_sequences.to_unit(fractions, np.dtype(jnp.result_type(float))))
