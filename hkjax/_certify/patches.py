"""One term on one cell: its grid sum, and its bracket from a Chebyshev interpolant."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from hkjax._certify import chebyshev
from hkjax._certify.chebyshev import Partial, Polynomial
from hkjax._certify.ellipses import Ellipses
from hkjax._differences import cell_sums, sides_of_cells
from hkjax._enclosures.cells import Enclosure
from hkjax._jaxpr.affine import EPS, UNDERFLOW
from hkjax._types import Subset

MOST_VALUES = 2**24  # of one patch
_POINTS_AT_ONCE = 2**15
_MOST_HOPED = 24  # nodes on an axis; where it needs more, smaller patches do better
_MOST_IN_A_SLAB = 2**22
_PER_PIECE, _PER_NODE = 8, 60  # operations on a polynomial


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A norm of ∂_u g on a face, or with an empty subset the mean of g. The face's other axes are averaged.

    Attributes:
        center, half: the face in unit-cube coordinates, with no width on the anchored axes.
        power: 1 or 2, for the norm. Terms, outputs and cells add up in this power.
        weight: what the term is multiplied by in that power.
    """

    subset: Subset
    center: np.ndarray
    half: np.ndarray
    power: int = 1
    weight: float = 1.0

    @property
    def axes(self) -> list[int]:
        return np.flatnonzero(self.half).tolist()

    @property
    def weights(self) -> list[chebyshev.Weight]:
        derivative = chebyshev.L1_OF_DERIVATIVE if self.power == 1 else chebyshev.L2_OF_DERIVATIVE
        return [derivative if axis in self.subset else chebyshev.AVERAGE for axis in self.axes]


def grid_sum(enclosure: Enclosure, term: Term, most_points: int) -> float:
    """The term from an even grid, in its power. With no axis averaged it is a lower bound, for any g."""
    rank = len(term.axes)
    count = min(max(int(most_points ** (1 / max(rank, 1))), 2), 2**12)
    # Unequal counts keep the knots off the diagonal, where a jump would leave their values in doubt.
    counts = [count - j * (count > 4 * rank) for j in range(rank)]
    values, radii = _sample(enclosure, term.center, term.half, [np.linspace(-1, 1, each) for each in counts])
    if not term.subset:
        return abs(float(values.mean()))
    radii = radii + rank * EPS * np.abs(values)
    for position, axis in enumerate(term.axes):
        if axis in term.subset:
            values, radii = cell_sums(values, [position]), np.add(*sides_of_cells(radii, position))
    sizes = np.maximum(np.abs(values) - radii * (1 + 2**-40), 0)
    num_cells = math.prod(n - 1 for n, axis in zip(counts, term.axes, strict=True) if axis in term.subset)
    num_faces = sizes.size // enclosure.num_outputs // num_cells
    # For the L2 norm, Cauchy–Schwarz on each cell.
    total = float((sizes**term.power).sum()) * num_cells ** (term.power - 1)
    return term.weight * total / num_faces * (1 - 2**-32)


class Patch:
    """A cell of a term's face. `lower` and `upper` hold its part of the term, in the term's power."""

    def __init__(self, enclosure: Enclosure, term: Term, center: np.ndarray, half: np.ndarray) -> None:
        self.enclosure, self.term, self.center, self.half = enclosure, term, center, half
        self.ellipses = Ellipses(enclosure, center, half, term.weights)
        self.lower, self.upper = 0.0 if term.subset else -math.inf, math.inf
        self.volume = math.prod(2 * half[term.axes])
        # From [-1, 1]^k to the unit cube: a mean shrinks with the cell, and a squared slope grows.
        factors = (half[j] ** (1 - term.power) if j in term.subset else 2 * half[j] for j in term.axes)
        self._factor = term.weight * math.prod(factors)

    def prove(self, tolerance: float) -> "Patch":
        self.ellipses.prove(self._allowed(tolerance))
        return self

    def counts(self, tolerance: float) -> list[float]:
        """The nodes on each axis, if the whole term may be off by `tolerance`."""
        return self.ellipses.counts(self._allowed(tolerance))

    def cost(self, tolerance: float) -> float:
        """The operations of `narrow`, with the fewest pieces."""
        return self._cost_of(math.prod(self.counts(tolerance)))

    def hopeful_cost(self, tolerance: float) -> float:
        """Before any proof. An axis that meets a singularity counts as easy, since splitting may free it."""
        counts = self.ellipses.hopeful_counts(self._allowed(tolerance))
        return self._cost_of(math.prod(min(n, _MOST_HOPED) if n < math.inf else 1 for n in counts))

    def _cost_of(self, num_nodes: float) -> float:
        return (
            self.enclosure.cost(num_nodes, has_width=False)
            + _PER_NODE * num_nodes * self.enclosure.num_outputs
        )

    def halves(self, axis: int) -> Iterator["Patch"]:
        step = np.where(np.arange(len(self.half)) == axis, self.half / 2, 0)
        return (
            Patch(self.enclosure, self.term, self.center + each, self.half - step) for each in (-step, step)
        )

    def narrow(self, tolerance: float, rtol: float, spare: float) -> None:
        """Interpolate and bracket, with at most `spare` operations on finer pieces."""
        counts, allowed = list(map(int, self.counts(tolerance))), self._allowed(tolerance)
        values, radii = _sample(self.enclosure, self.center, self.half, list(map(chebyshev.nodes, counts)))
        self.enclosure.budget.spend(_PER_NODE * values.size)
        if not np.isfinite(radii).all():
            return
        error, num_outputs = self.ellipses.error(counts), self.enclosure.num_outputs
        ends = []
        for output in range(num_outputs):
            noise = chebyshev.root_mean_square(radii[..., output])
            polynomial = Polynomial.through(values[..., output], noise, self.term.weights)
            if not self.term.subset:
                ends.append(polynomial.mean())
                continue
            partial = Partial(polynomial.truncated(allowed / num_outputs, MOST_VALUES))
            is_l2 = self.term.power == 2
            ends.append(
                partial.l2() if is_l2 else self._l1(partial, allowed / num_outputs, rtol, spare / num_outputs)
            )
        lower, upper = (
            sum(each) if self.term.power == 1 else math.hypot(*each) for each in zip(*ends, strict=True)
        )
        error += 16 * EPS * (abs(lower) + abs(upper))
        lower = max(lower - error, 0) if self.term.subset else lower - error
        lower, upper = np.array([lower, upper + error]) ** self.term.power
        self.lower = max(self.lower, self._factor * (lower - UNDERFLOW))
        self.upper = min(self.upper, self._factor * (upper + UNDERFLOW))

    def _l1(self, partial: Partial, allowed: float, rtol: float, spare: float) -> tuple[float, float]:
        """With more pieces until the ends are close. Their distance falls as a piece's side squared."""
        degrees, density, last = np.array(partial.q.shape) - 1, 1.0, 0
        lower, upper = 0.0, math.inf
        while True:
            counts = np.maximum(density * degrees, 1).astype(int).tolist()
            if (num_pieces := math.prod(counts)) < 1.5 * last:
                return lower, upper
            found = partial.l1(counts)
            lower, upper, last = max(lower, found[0]), min(upper, found[1]), num_pieces
            self.enclosure.budget.spend(_PER_PIECE * num_pieces)
            spare -= _PER_PIECE * num_pieces
            excess = (upper - lower - 2 * partial.error) / (rtol * lower + allowed)
            if excess <= 1 or spare <= 0:
                return lower, upper
            rank = max(int(np.count_nonzero(degrees)), 1)
            affordable = (spare / _PER_PIECE / num_pieces) ** (1 / rank)
            in_memory = (_MOST_IN_A_SLAB / math.prod(counts[1:])) ** (1 / max(rank - 1, 1))
            wanted = min(max(1.15 * math.sqrt(excess), 1.6 ** (1 / rank)), 8)
            density *= min(wanted, affordable, in_memory, 2**13 / max(counts))

    def _allowed(self, tolerance: float) -> float:
        """The patch's share of the tolerance, on [-1, 1]^k."""
        share = tolerance * (self.volume / self._factor) ** (1 / self.term.power)
        return max(share, 1e-280)


def _sample(
    enclosure: Enclosure, center: np.ndarray, half: np.ndarray, knots: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The values and their errors on a grid of knots in [-1, 1], shaped (*knots, output)."""
    axes, shape = np.flatnonzero(half), tuple(map(len, knots))
    values, radii = np.empty((2, math.prod(shape), enclosure.num_outputs))
    for start in range(0, len(values), _POINTS_AT_ONCE):
        index = np.arange(start, min(start + _POINTS_AT_ONCE, len(values)))
        points = np.tile(center, (len(index), 1))
        for axis, own, digits in zip(axes, knots, np.unravel_index(index, shape or (1,)), strict=False):
            points[:, axis] += half[axis] * own[digits]
        found = enclosure.at_points(points)
        values[start : start + len(index)], radii[start : start + len(index)] = found.center, found.radius
    return values.reshape(*shape, -1), radii.reshape(*shape, -1)
