"""Signed terms at each of some points, for a reduction that needs more of them than their mean."""

import numpy as np

from hkjax import _cost, _sequences
from hkjax._differences import Ends, corner_sum
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._terms.black_box import BlackBox
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.evaluate import cells_of
from hkjax._terms.problem import Problem, values_at
from hkjax._terms.sources import Draws, HostSource, Source, TracedSource
from hkjax._terms.stencils import Axes

_MOST_ROWS, _VALUES_AT_ONCE = 512, 2**21
_LABEL = 300  # keeps these random numbers apart from the estimator's

_values_at = jit_by_graph(values_at)


def draw_some(source: Source, key: np.ndarray, count: int, has_cells: bool) -> Draws:
    """So many points of a source, or all the rows of a shorter table."""
    count = min(count, len(source.table)) if isinstance(source, DealtRows) else count
    index, dim = np.arange(count, dtype=np.int32), source.num_coordinates(0, has_cells)
    fractions = np.asarray(_sequences.words("sobol", _sequences.seeds(key, 0, _LABEL), index, dim, count))
    if isinstance(source, HostSource):
        return source.draw(fractions, np.stack([0 * index, index]), count, has_cells)
    assert isinstance(source, TracedSource)
    return source.draw(fractions, np.zeros((count, 0), np.int32), has_cells)


def values_on_host(problem: Problem, points: np.ndarray) -> np.ndarray:
    """f at any number of points, shaped (point, output). A program compiles once for them all."""
    function = problem.function
    if isinstance(function, BlackBox):
        return function.values(points)
    size = min(_MOST_ROWS, _cost.power_of_two_below(_VALUES_AT_ONCE // problem.footprint.width))
    padded = np.resize(
        points.astype(function.graph.input.dtype), (len(points) + -len(points) % size, points.shape[1])
    )
    chunks = [_values_at(function, chunk) for chunk in padded.reshape(-1, size, points.shape[1])]
    return np.concatenate(chunks)[: len(points)]


def differences_at(
    problem: Problem, draws: Draws, which: np.ndarray, moved: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each draw in `which`, the term of the inputs in its row of `moved`, and what rounding may add."""
    assert draws.ends is not None
    axes, terms, rounding = Axes.of(problem), [], []
    size = max((_VALUES_AT_ONCE >> moved.shape[1]) // draws.points.shape[1], 1)
    for start in range(0, len(which), size):
        own = which[start : start + size]
        ends = Ends(draws.ends.low[own], draws.ends.high[own])
        factors = np.ones((1, 1)) if draws.factors is None else draws.factors[own]
        corners, scales = cells_of(axes, Draws(draws.points[own], ends, factors), moved[start : start + size])
        values = values_on_host(problem, np.asarray(corners).reshape(-1, corners.shape[-1]))
        at_corners = values.reshape(len(corners), len(own), -1) * np.asarray(scales, np.float64)[:, None]
        terms.append(corner_sum(at_corners))
        rounding.append(np.finfo(values.dtype).eps * np.abs(at_corners).sum(axis=0))
    return np.concatenate(terms), np.concatenate(rounding)
