"""Local search for a bad box: a population of annealed chains, each moving along one whole axis at a time."""

import numpy as np

from hkjax._budget import Budget
from hkjax._discrepancy.grid import CornerProblem, Counts, Found, Masses

_ENTRIES_PER_STEP = 2**15
_MAX_CHAINS = 64
_CHAINS_PER_AXIS = 8  # few axes have few local maxima
_STEP_OVERHEAD = 7e4
# Temperatures, in units of the mass between neighbouring indices.
_HOT, _COLD = 1.0, 0.03


class _CountLines:
    """The counts along an axis through each chain's corner."""

    def __init__(self, term: Counts, corners: np.ndarray) -> None:
        self.ranks = term.ranks.astype(np.int32, copy=False)
        # On how many axes each point is beyond each chain's corner.
        self.misses = np.zeros((corners.shape[1], self.ranks.shape[1]), np.int32)
        for ranks, ends in zip(self.ranks, corners, strict=True):
            self.misses += ranks > ends[:, None]

    def lift(self, corners: np.ndarray, axis: int, size: int) -> np.ndarray:
        """Free one axis of each corner, and give the term along it, shaped (chains, size)."""
        self.misses -= self.ranks[axis] > corners[axis, :, None]
        chain, point = np.divmod(np.flatnonzero(self.misses == 0), self.ranks.shape[1])
        # The extra level holds the reference points that are beyond the grid.
        levels = size + 1
        bins = chain * levels + self.ranks[axis, point]
        counts = np.bincount(bins, minlength=len(self.misses) * levels).reshape(-1, levels)
        return counts[:, :size].cumsum(axis=1) * (1 / self.ranks.shape[1])

    def drop(self, corners: np.ndarray, axis: int) -> None:
        """Fix the freed axis again, at the corners' new indices."""
        self.misses += self.ranks[axis] > corners[axis, :, None]

    def select(self, chains: np.ndarray) -> None:
        self.misses = self.misses[chains]


class _MassLines:
    """The masses along an axis through each chain's corner."""

    def __init__(self, term: Masses, corners: np.ndarray) -> None:
        self.cdf = term.cdf
        self.factors = np.take_along_axis(term.cdf, corners, axis=1)

    def lift(self, corners: np.ndarray, axis: int, size: int) -> np.ndarray:
        self.factors[axis] = 1
        return self.factors.prod(axis=0)[:, None] * self.cdf[axis, :size]

    def drop(self, corners: np.ndarray, axis: int) -> None:
        self.factors[axis] = self.cdf[axis, corners[axis]]

    def select(self, chains: np.ndarray) -> None:
        self.factors = self.factors[:, chains]


def _num_chains(problem: CornerProblem) -> int:
    most = min(_CHAINS_PER_AXIS * len(problem.top), _MAX_CHAINS)
    return int(np.clip(_ENTRIES_PER_STEP // problem.num_points, 2, most))


def round_cost(problem: CornerProblem) -> float:
    """The operations in one round, which moves each chain along each axis."""
    entries = 8 * problem.num_points + 12 * int(problem.top.max())
    return len(problem.top) * (_STEP_OVERHEAD + _num_chains(problem) * entries)


def search(problem: CornerProblem, rounds: int, rng: np.random.Generator, budget: Budget) -> Found:
    """The best corner met while cooling over the given number of rounds."""
    dim = len(problem.top)
    chains = np.arange(_num_chains(problem))
    # Boxes start with volumes spread over (0, 1), since a uniform corner has almost none.
    shares = rng.random((dim, len(chains))) ** (1 / dim)
    corners = np.ceil(problem.top[:, None] * shares).astype(np.int32)  # (d, chains)
    plus, minus = (
        _CountLines(term, corners) if isinstance(term, Counts) else _MassLines(term, corners)
        for term in (problem.plus, problem.minus)
    )
    levels = int(problem.top.max()) + 1
    # The noise is drawn once, and each step reads it from a random start.
    noise = rng.gumbel(size=(len(chains) + 8) * levels) / levels
    replaced = len(chains) // 8  # after each round, the worst chains restart from the best
    best = Found(0.0, np.zeros_like(problem.top))
    for temperature in np.geomspace(_HOT, _COLD, rounds):
        for axis in rng.permutation(dim):
            size = problem.top[axis] + 1
            values = plus.lift(corners, axis, size) - minus.lift(corners, axis, size)
            chain, index = divmod(values.argmax(), size)
            if values[chain, index] > best.value:
                best = Found(float(values[chain, index]), corners[:, chain].copy())
                best.corner[axis] = index
            # Adding Gumbel noise and maximising draws from the Gibbs distribution along the axis.
            start = rng.integers(8 * levels)
            shifted = noise[start : start + values.size].reshape(values.shape)
            corners[axis] = (values + temperature * shifted).argmax(axis=1)
            plus.drop(corners, axis)
            minus.drop(corners, axis)
        ranking = np.argsort(-values[chains, corners[axis]])
        ranking[len(chains) - replaced :] = ranking[:replaced]
        corners = corners[:, ranking]
        plus.select(ranking)
        minus.select(ranking)
        budget.spend(round_cost(problem))
    return best
