"""Randomised sequences that can be read at any index, so that any chunk can make its own points."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.stats import qmc

SAMPLERS = ("sobol", "halton", "uniform")
MAX_POINTS = 2**24
MAX_SOBOL_DIM = 21201


def _mix(x: jax.Array) -> jax.Array:
    """A bijection of 32-bit words in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _hash(seed: jax.Array, counter: jax.Array | np.ndarray | int) -> jax.Array:
    return _mix(seed + _mix(jnp.asarray(counter).astype(np.uint32) + np.uint32(0x9E3779B9)))


def seeds(key: jax.Array, streams: jax.Array | np.ndarray | int, label: int = 0) -> jax.Array:
    """One seed for each stream. Hashing the key is far cheaper to compile and run than splitting it."""
    seed = _hash(jnp.asarray(streams).astype(np.uint32) * np.uint32(0x2C1B3C6D), label)
    for word in jax.random.key_data(key):
        seed = _hash(seed, word)
    return seed


def words(sampler: str, seed: jax.Array, index: jax.Array, dim: int, length: int) -> jax.Array:
    """Points as 32-bit fractions, shaped (*broadcast(seed, index), dim); every index is below `length`."""
    bits = max(length - 1, 1).bit_length()
    seed, index = _hash(seed[..., None], np.arange(dim)), index.astype(np.uint32)[..., None]
    if sampler == "sobol" and dim <= MAX_SOBOL_DIM:
        return _sobol(seed, index, dim, bits)
    return _halton(seed, index, dim, bits) if sampler == "halton" else _hash(seed, index)


def to_unit(fractions: jax.Array, dtype: np.dtype) -> jax.Array:
    """The middle of each fraction's cell, so strictly inside (0, 1) after rounding too."""
    dropped = 0 if dtype == np.float64 else 9
    return ((fractions >> dropped).astype(dtype) + 0.5) * 2.0 ** (dropped - 32)


def _reverse_bits(x: jax.Array) -> jax.Array:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        x = ((x >> shift) & np.uint32(mask)) | ((x & np.uint32(mask)) << shift)
    return (x >> 16) | (x << 16)


@functools.lru_cache(maxsize=64)
def _direction_numbers(dim: int, bits: int) -> np.ndarray:
    """Bit-reversed direction numbers: in SciPy's Gray-code order, number j is point 2^(j+1) - 1."""
    generator, rows = qmc.Sobol(dim, scramble=False, bits=32), []
    for j in range(bits):
        generator.fast_forward(2 ** (j + 1) - 1 - generator.num_generated)
        rows.append((generator.random(1)[0] * 2**32).astype(np.uint32))
    numbers = np.stack(rows)
    return sum((((numbers >> b) & 1) << (31 - b) for b in range(32)), np.zeros_like(numbers))


def _sobol(seed: jax.Array, index: jax.Array, dim: int, bits: int) -> jax.Array:
    numbers = _direction_numbers(dim, bits)
    x = functools.reduce(lax.bitwise_xor, (((index >> j) & 1) * numbers[j] for j in range(bits)))
    # A nested scramble by hashing (Laine and Karras; Burley). The digits are reversed here, and sums
    # and products carry upwards only, so each digit is flipped by a function of those before it.
    for round_, multiplier in enumerate((0x3D20ADEA, 0x05526C56)):
        x = (x + _hash(seed, 2 * round_)) * (_hash(seed, 2 * round_ + 1) | 1)
        x ^= x * np.uint32(multiplier)
        x ^= x * np.uint32(0x53A22864)
    return _reverse_bits(x)


def _primes(count: int) -> np.ndarray:
    limit = int(count * (math.log(count + 2) + 3)) + 12
    is_prime = np.ones(limit, bool)
    for factor in range(2, math.isqrt(limit) + 1):
        is_prime[factor * factor :: factor] = False
    return np.flatnonzero(is_prime)[2 : count + 2].astype(np.uint32)


def _halton(seed: jax.Array, index: jax.Array, dim: int, bits: int) -> jax.Array:
    """Each digit goes through a random affine map, whose offset depends on the digits before it."""
    bases = _primes(dim)
    rest, prefix = index + np.zeros(dim, np.uint32), seed
    cell, total = np.full(dim, 2**32, np.uint64), jnp.zeros_like(seed)
    for place in range(bits):
        active = bases.astype(float) ** place < 2**bits
        cell = np.where(active, np.maximum(cell // bases, 1), cell)
        digit, rest = rest % bases, rest // bases
        slope = 1 + _hash(seed, place) % np.minimum(bases - 1, (2**32 - 1) // bases - 1)
        scrambled = (slope * digit + _mix(prefix) % bases) % bases
        total = total + scrambled * np.where(active, cell, 0).astype(np.uint32)
        prefix = _hash(prefix, digit)
    return total + _mix(prefix) % cell.astype(np.uint32)
