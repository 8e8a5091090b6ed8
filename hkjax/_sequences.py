"""Randomised sequences that can be read at any index, so that any chunk can make its own points."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from hkjax._arrays import on_host
from hkjax._types import Array, Sampler

MAX_POINTS = 2**24
MAX_SOBOL_DIM = 21201


def _mix(x: Array) -> Array:
    """A bijection of 32-bit words in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


@np.errstate(over="ignore")
def scatter_bits(counter: Array | int) -> Array:
    """A 32-bit word for each integer, with no trace of their order."""
    words = counter if isinstance(counter, jax.Array) else np.asarray(counter)
    return _mix(words.astype(np.uint32) + np.uint32(0x9E3779B9))


@np.errstate(over="ignore")
def _hash(seed: Array, counter: Array | int) -> Array:
    return _mix(seed + scatter_bits(counter))


def key_words(key: jax.Array) -> Array:
    """The key's data, which NumPy holds if it can be read. Points are made by the same library."""
    # The barrier keeps XLA from scrambling a constant key's points while it compiles, which is slow.
    words = on_host(jax.random.key_data(key))
    return words if isinstance(words, np.ndarray) else lax.optimization_barrier(words)


@np.errstate(over="ignore")
def seeds(key: Array, streams: Array | int, label: int = 0) -> Array:
    """One seed for each stream, from `key_words`. Hashing is far cheaper to compile than splitting a key."""
    numbers = streams if isinstance(streams, jax.Array) else np.asarray(streams)
    seed = _hash(numbers.astype(np.uint32) * np.uint32(0x2C1B3C6D), label)
    for word in key:
        seed = _hash(seed, word)
    return seed


def host_generator(key: Array, label: int) -> np.random.Generator:
    """NumPy's. Without the label, the key 0 would repeat the very numbers that `default_rng(0)` put in x."""
    return np.random.default_rng(np.random.SeedSequence(np.asarray(key).tolist(), spawn_key=(0x686B, label)))


def words(sampler: Sampler, seed: Array, index: Array, dim: int, length: int) -> jax.Array:
    """Points as 32-bit fractions, shaped (*broadcast(seed, index), dim); every index is below `length`.

    A shorter `length` is cheaper to scramble, and gives other points.
    """
    bits = max(length - 1, 1).bit_length()
    rank = 1 + max(seed.ndim, index.ndim)
    seed = _hash(_with_rank(seed[..., None], rank), _with_rank(np.arange(dim), rank))
    index = _with_rank(index.astype(np.uint32)[..., None], rank)
    if sampler == "sobol" and dim <= MAX_SOBOL_DIM:
        return jnp.asarray(_sobol(seed, index, dim, bits))
    return jnp.asarray(_halton(seed, index, dim, bits) if sampler == "halton" else _hash(seed, index))


def _with_rank(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def to_unit(fractions: Array, dtype: np.dtype) -> Array:
    """The middle of each fraction's cell, so strictly inside (0, 1) after rounding too."""
    dropped = 0 if dtype == np.float64 else 9
    return ((fractions >> dropped).astype(dtype) + 0.5) * 2.0 ** (dropped - 32)


@functools.lru_cache(maxsize=64)
def _direction_numbers(dim: int, bits: int) -> np.ndarray:
    """In SciPy's Gray-code order, direction number j is point 2^(j+1) - 1."""
    generator, rows = scipy.stats.qmc.Sobol(dim, scramble=False, bits=32), []
    for j in range(bits):
        generator.fast_forward(2 ** (j + 1) - 1 - generator.num_generated)
        rows.append((generator.random(1)[0] * 2**32).astype(np.uint32))
    return np.stack(rows)


def _sobol(seed: Array, index: Array, dim: int, bits: int) -> Array:
    """Owen's nested scramble: each digit is flipped by a random bit for the digits before it."""
    numbers = _with_rank(_direction_numbers(dim, bits), index.ndim + 1)
    x = functools.reduce(operator.xor, (((index >> j) & 1) * numbers[..., j, :] for j in range(bits)))
    # With a 1 in front, the leading digits number the nodes of a binary tree.
    path = (x >> 1) | np.uint32(2**31)
    # Every point has a leaf of its own, so all the later digits are independent.
    flips = _hash(seed, path) >> bits
    for top in range(0, bits, 5):
        coins = _hash(seed, path >> (31 - top))  # one for each of the 31 nodes of the next five levels
        for depth in range(top, min(top + 5, bits)):
            first = np.uint32(2 ** (depth - top))
            flips |= ((coins >> (((path >> (31 - depth)) & (first - 1)) | first)) & 1) << (31 - depth)
    return x ^ flips


def _primes(count: int) -> np.ndarray:
    limit = int(count * (math.log(count + 2) + 3)) + 12
    is_prime = np.ones(limit, bool)
    for factor in range(2, math.isqrt(limit) + 1):
        is_prime[factor * factor :: factor] = False
    return np.flatnonzero(is_prime)[2 : count + 2].astype(np.uint32)


def _halton(seed: Array, index: Array, dim: int, bits: int) -> Array:
    """Each digit goes through a random affine map, whose offset depends on the digits before it."""
    bases = _with_rank(_primes(dim), index.ndim)
    rest, prefix = index + np.zeros_like(bases), seed
    cell, total = np.full(bases.shape, 2**32, np.uint64), seed & np.uint32(0)
    for place in range(bits):
        active = (bases.astype(float) ** place < 2**bits) & (cell >= bases)
        cell = np.where(active, cell // bases, cell)
        digit, rest = rest % bases, rest // bases
        slope = 1 + _hash(seed, place) % np.minimum(bases - 1, (2**32 - 1) // bases - 1)
        scrambled = (slope * digit + _mix(prefix) % bases) % bases
        total = total + scrambled * np.where(active, cell, 0).astype(np.uint32)
        prefix = _hash(prefix, digit)
    return total + _mix(prefix) % cell.astype(np.uint32)
