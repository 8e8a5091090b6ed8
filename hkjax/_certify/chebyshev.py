"""Polynomials on [-1, 1]^k as Chebyshev coefficients, and brackets on the norms of their mixed partials."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from hkjax._jaxpr.affine import EPS

_VALUES_AT_ONCE = 2**18


class Weight(NamedTuple):
    """On one axis, the norm of Σ c_n T_n is at most that of the vector c_n · factor · n^power.

    Each is a Hilbert norm, so that the weights of several axes multiply.
    """

    factor: float
    power: float

    def at(self, degrees: np.ndarray | float) -> np.ndarray:
        return self.factor * np.asarray(degrees, np.float64) ** self.power

    @property
    def is_derivative(self) -> bool:
        return self.power > 0


# With t = cos θ, ∫|p'| dt = ∫|dp/dθ| dθ, and Cauchy–Schwarz and Parseval do the rest.
L1_OF_DERIVATIVE = Weight(math.pi / math.sqrt(2), 1)
# Schur's test on ∫ T_m' T_n' dt with the weights 1/n, since Σ sin(nθ)/n = (π - θ)/2.
L2_OF_DERIVATIVE = Weight(math.pi / 2, 1.5)
# The mean of p² over t is at most π/2 times its mean over θ.
AVERAGE = Weight(math.sqrt(math.pi / 2), 0)


def nodes(count: int) -> np.ndarray:
    """The zeros of T_count, descending."""
    return np.sin(np.pi * (count - 1 - 2 * np.arange(count)) / (2 * count))


@dataclasses.dataclass(frozen=True)
class Polynomial:
    """Stands for a function that it differs from by at most `error`, in the norm of the axes' `weights`."""

    coefficients: np.ndarray
    weights: Sequence[Weight]
    error: float

    @classmethod
    def through(cls, values: np.ndarray, noise: float, weights: Sequence[Weight]) -> "Polynomial":
        """The interpolant at the `nodes`, where the values' errors have the root mean square `noise`."""
        coefficients = scipy.fft.dctn(values) / values.size if values.ndim else values
        for axis in range(values.ndim):
            coefficients[(slice(None),) * axis + (0,)] /= 2
        noise += 8 * EPS * math.log2(2 * values.size) * root_mean_square(values)
        # The transform is orthogonal up to √2 on each axis.
        gain = math.prod(
            math.sqrt(2) * float(w.at(n - 1)) for w, n in zip(weights, values.shape, strict=True)
        )
        return cls(coefficients, weights, noise * gain)

    def truncated(self, allowed: float, most_values: int) -> "Polynomial":
        """Without the high degrees that hold under `allowed`, and more until its square fits in memory."""
        sizes = np.abs(self.coefficients)
        for axis, weight in enumerate(self.weights):
            sizes *= _along(weight.at(np.arange(sizes.shape[axis])), axis, sizes.ndim)
        unit = float(sizes.max()) or 1.0  # keeps the squares in range
        energy, axes = np.square(sizes / unit), range(sizes.ndim)
        by_degree = (energy.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes)
        tails = [unit * np.sqrt(np.append(np.cumsum(each[::-1])[::-1], 0)) for each in by_degree]
        counts = [max(int(np.argmax(tail <= allowed / math.sqrt(len(tails)))), 2) for tail in tails]
        while math.prod(2 * count - 1 for count in counts) > most_values and max(counts) > 2:
            counts[min((j for j in axes if counts[j] > 2), key=lambda j: tails[j][counts[j] - 1])] -= 1
        dropped = math.hypot(*(tail[count] for tail, count in zip(tails, counts, strict=True)))
        kept = self.coefficients[tuple(map(slice, counts))]
        return Polynomial(kept, self.weights, self.error + dropped * (1 + energy.size * EPS))

    def mean(self) -> tuple[float, float]:
        """Ends for the function's mean."""
        rows = [_integrals(count, 1) / 2 for count in self.coefficients.shape]
        value = _apply(rows, self.coefficients).item()
        error = self.error + 4 * EPS * sum(self.coefficients.shape) * float(np.abs(self.coefficients).sum())
        return value - error, value + error


class Partial:
    """A polynomial's mixed partial q along the axes of its derivatives. The other axes are averaged.

    Its square is known at enough nodes to integrate it exactly over any piece.
    """

    def __init__(self, polynomial: Polynomial) -> None:
        self.error = polynomial.error
        self.unit = float(np.abs(polynomial.coefficients).max()) or 1.0  # keeps the squares in range
        q, bound = polynomial.coefficients / self.unit, np.abs(polynomial.coefficients) / self.unit
        for axis, weight in enumerate(polynomial.weights):
            if weight.is_derivative:
                q = chebyshev.chebder(q, axis=axis)
                bound = bound * _along(np.arange(bound.shape[axis]) ** 2.0, axis, bound.ndim)  # |T_n'| ≤ n²
        self.q, self.lengths = q, [2.0 if weight.is_derivative else 1.0 for weight in polynomial.weights]
        # The rounding of any of q's values, through the derivatives, the nodes' cosines and the sums.
        self.noise = 16 * EPS * sum(polynomial.coefficients.shape) * float(bound.sum())
        self.sizes = np.abs(_apply([_cosines(2 * count - 1, count) for count in q.shape], q))
        self.squares = np.square(self.sizes)

    def l2(self) -> tuple[float, float]:
        """Ends for the function's L2 norm."""
        rules = self._rules([1] * self.q.ndim)
        integral, doubt = _apply(rules, self.squares).item(), self._doubt(rules)
        return self._widened(math.sqrt(max(integral - doubt, 0)), math.sqrt(max(integral + doubt, 0)))

    def l1(self, counts: Sequence[int]) -> tuple[float, float]:
        """Ends for the function's L1 norm. On each piece Q, |∫ q| ≤ ∫ |q| ≤ sqrt(|Q| ∫ q²)."""
        plain = [
            _integrals(size, count) * length / 2
            for size, count, length in zip(self.q.shape, counts, self.lengths, strict=True)
        ]
        rules = self._rules(counts)
        with_sides = [rule * each[:, :1] for rule, each in zip(rules, plain, strict=True)]
        lower = upper = 0.0
        step = max(_VALUES_AT_ONCE // max(math.prod(counts[1:]), self.squares[0].size), 1)
        for start in range(0, counts[0], step):
            rows = slice(start, start + step)
            lower += np.abs(_apply([plain[0][rows], *plain[1:]], self.q)).sum()
            upper += np.sqrt(np.abs(_apply([with_sides[0][rows], *with_sides[1:]], self.squares))).sum()
        volume = math.prod(self.lengths)
        # Each piece's entries have absolute errors, so their number counts.
        lower -= volume * self.noise * (1 + sum(counts))
        # A root is subadditive, and Cauchy–Schwarz adds up the roots of the errors.
        return self._widened(lower, upper + math.sqrt(volume * self._doubt(rules)))

    def _rules(self, counts: Sequence[int]) -> list[np.ndarray]:
        return [
            _quadrature(size, count) * length / 2
            for size, count, length in zip(self.sizes.shape, counts, self.lengths, strict=True)
        ]

    def _doubt(self, rules: list[np.ndarray]) -> float:
        """A bound on the errors of all the pieces' integrals of q², added up."""
        columns = [np.abs(rule).sum(axis=0, keepdims=True) for rule in rules]
        loose = [
            each * (1 + 4 * EPS * rule.shape[1]) + 32 * EPS * len(rule)
            for each, rule in zip(columns, rules, strict=True)
        ]
        return _apply(loose, np.square(self.sizes + self.noise)).item() - _apply(columns, self.squares).item()

    def _widened(self, lower: float, upper: float) -> tuple[float, float]:
        slack = 2**-32  # for the last sums, and the pieces' sides
        return max(lower * self.unit * (1 - slack) - self.error, 0.0), upper * self.unit * (
            1 + slack
        ) + self.error


def root_mean_square(values: np.ndarray) -> float:
    """Without squares that overflow or vanish."""
    unit = float(np.abs(values).max())
    return unit * math.sqrt(np.square(values / unit).mean()) if 0 < unit < math.inf else unit


def _along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def _apply(matrices: Sequence[np.ndarray], array: np.ndarray) -> np.ndarray:
    """A matrix on each axis. Each product moves its axis to the end, so that none needs a copy."""
    for matrix in matrices:
        array = array.reshape(matrix.shape[1], -1).T @ matrix.T
    return array.reshape([len(matrix) for matrix in matrices])


def _cosines(num_nodes: int, num_degrees: int) -> np.ndarray:
    """T_n at the nodes, shaped (node, degree). The angles are reduced exactly."""
    turns = np.outer(2 * np.arange(num_nodes) + 1, np.arange(num_degrees)) % (4 * num_nodes)
    return np.cos(np.pi * turns / (2 * num_nodes))


@functools.lru_cache(maxsize=256)
def _integrals(num_degrees: int, num_pieces: int) -> np.ndarray:
    """∫ T_n over pieces of equal angle, shaped (piece, degree). The first column is their sides."""
    turns = np.outer(np.arange(num_pieces + 1), np.arange(num_degrees + 1)) % (2 * num_pieces)
    at_edges = np.cos(np.pi * turns / num_pieces)
    return -np.diff(at_edges, axis=0) @ chebyshev.chebint(np.eye(num_degrees))


@functools.lru_cache(maxsize=256)
def _quadrature(num_nodes: int, num_pieces: int) -> np.ndarray:
    """The weights on the nodes' values that integrate their interpolant over each piece."""
    transform = _cosines(num_nodes, num_nodes).T * 2 / num_nodes
    transform[0] /= 2
    return _integrals(num_nodes, num_pieces) @ transform
