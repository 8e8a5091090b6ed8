"""The direct method for small grids and one dimension: cumulative sums over every corner."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from hkjax._budget import Budget
from hkjax._discrepancy.grid import CornerProblem, Counts, Found, Masses, better

MAX_SLAB = 2**22  # corners that share their first index; memory is a few arrays of this size
_BLOCK = 2**16


def corner_cost(dim: int) -> float:
    """The operations that the sweep spends on one corner."""
    return 6.0 + 3.0 * dim


def sweep_cost(problem: CornerProblem) -> float:
    """The operations that the sweep needs; infinite if it would not fit in memory."""
    sizes = (problem.top + 1).tolist()
    if math.prod(sizes[1:]) > MAX_SLAB:
        return math.inf
    return math.prod(sizes) * corner_cost(len(sizes))


def sweep(problem: CornerProblem, budget: Budget) -> Found:
    """The exact maximum, a block of the first axis at a time."""
    shape = tuple((problem.top + 1).tolist())
    rows = max(_BLOCK // math.prod(shape[1:]), 1)
    plus, minus = (
        _count_blocks(term, shape, rows) if isinstance(term, Counts) else _mass_blocks(term, shape, rows)
        for term in (problem.plus, problem.minus)
    )
    best = Found(-math.inf, problem.top)
    for start, values, subtracted in zip(range(0, shape[0], rows), plus, minus, strict=True):
        values -= subtracted
        index = values.argmax()
        corner = np.array(np.unravel_index(index, values.shape))
        corner[0] += start
        best = better(best, Found(float(values.flat[index]), corner))
        budget.spend(values.size * corner_cost(len(shape)))
    return best


def _mass_blocks(term: Masses, shape: tuple[int, ...], rows: int) -> Iterator[np.ndarray]:
    first, *others = (row[:size] for row, size in zip(term.cdf, shape, strict=True))
    slab = functools.reduce(np.multiply.outer, others, np.ones(()))
    for start in range(0, shape[0], rows):
        yield np.multiply.outer(first[start : start + rows], slab)


def _count_blocks(term: Counts, shape: tuple[int, ...], rows: int) -> Iterator[np.ndarray]:
    """The term on `rows` indices of the first axis at a time: cumulative sums of a histogram of the ranks."""
    on_grid = (term.ranks < np.array(shape)[:, None]).all(axis=0)
    cells = np.sort(np.ravel_multi_index(tuple(term.ranks[:, on_grid]), shape))
    slab = math.prod(shape[1:])
    below = np.zeros(shape[1:], np.int64)  # the counts in the last row of the block before
    for start in range(0, shape[0], rows):
        first = start * slab
        last = min(start + rows, shape[0]) * slab
        inside = cells[np.searchsorted(cells, first) : np.searchsorted(cells, last)]
        counts = np.bincount(inside - first, minlength=last - first).reshape(-1, *shape[1:])
        for axis in range(1, len(shape)):
            np.cumsum(counts, axis=axis, out=counts)
        counts[0] += below
        if len(counts) > 1:
            np.cumsum(counts, axis=0, out=counts)
        below = counts[-1]
        yield counts / term.ranks.shape[1]
