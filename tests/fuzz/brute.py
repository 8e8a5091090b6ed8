"""Brute force in NumPy and exact fractions. Nothing here uses hkjax.

A function takes one open grid for each input. An inexact answer is a pair of ends, from three grids.
"""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
from scipy import special

# The points on an axis, for a first look and for a second, by dimension.
SIZES = {
    1: ((1021, 1500, 2047), (200_003, 300_000, 500_009)),
    2: ((61, 90, 127), (701, 1000, 1409)),
    3: ((17, 22, 29), (83, 110, 149)),
}


def on_grid(g, knots):
    return np.broadcast_to(g(np.ix_(*knots)), tuple(map(len, knots)))


def _even(lower, upper, size):
    return [np.linspace(a, b, size + j) for j, (a, b) in enumerate(zip(lower, upper, strict=True))]


@functools.cache
def _rule(size):
    """Gauss–Legendre on panels of eight, in the unit interval."""
    nodes, weights = special.roots_legendre(8)
    panels = -(-size // 8)
    return ((np.arange(panels)[:, None] + (nodes + 1) / 2) / panels).ravel(), np.tile(
        weights / 2 / panels, panels
    )


def mean(g, laws, level):
    """Each law is a table of atoms, or a function that maps the unit interval to points and densities."""
    found, sizes, doubt = [], SIZES[len(laws)][level], 0.0
    for size in sizes:
        rules = []
        for j, law in enumerate(laws):
            nodes, weights = _rule(size + 8 * j)
            points, density = law(nodes) if callable(law) else law
            rules.append((points, density * weights if callable(law) else density))
        values = on_grid(g, [points for points, _ in rules])
        masses = functools.reduce(np.multiply.outer, [weights for _, weights in rules])
        found.append((values * masses).sum())
    # Grids may agree by chance at a kink or a jump, where high differences are large.
    for axis in np.flatnonzero([callable(law) for law in laws]):
        panels = np.moveaxis(values * masses, axis, -1).reshape(-1, 8)
        doubt += np.abs(panels @ special.eval_legendre(7, special.roots_legendre(8)[0])).sum() * level
    doubt += 2 * np.ptp(found)
    return found[-1] - doubt, found[-1] + doubt


def maximum(g, lower, upper, level):
    """The lower end is a value. The best points of each grid are zoomed in on."""
    found = []
    for size in SIZES[len(lower)][level]:
        knots = _even(lower, upper, size)
        values = on_grid(g, knots)
        for index in np.argsort(-values, axis=None)[: 1 + 7 * level]:
            point = np.array(
                [own[i] for own, i in zip(knots, np.unravel_index(index, values.shape), strict=True)]
            )
            best, reach = values.flat[index], (upper - lower) / size * 2
            for _ in range(12 + 40 * level):
                near = _even(
                    np.maximum(point - reach, lower), np.minimum(point + reach, upper), 9 + 12 * level
                )
                zoomed = on_grid(g, near)
                at = np.unravel_index(zoomed.argmax(), zoomed.shape)
                if zoomed[at] >= best:
                    best, point = zoomed[at], np.array([own[i] for own, i in zip(near, at, strict=True)])
                reach = reach / (1.5 if level else 3)
            found.append(best)
    best = sorted(found)[-3:]
    return best[-1], best[-1] + 2 * np.ptp(best)


def variation(g, lower, upper, anchor, subset, power, level):
    """One term, with the box taken as the unit cube. The lower end is a grid sum, so it is certain."""
    sums = []
    for size in SIZES[len(subset)][level]:
        even = _even(lower, upper, size)
        values = on_grid(g, [own if j in subset else anchor[j : j + 1] for j, own in enumerate(even)])
        noise = 2.0 ** (len(subset) - 50) * max(np.abs(values).max(), 1)
        for axis in subset:
            values = np.diff(values, axis=axis)
        sizes = np.maximum(np.abs(values) + np.reshape([-8 * noise, noise], (2, *[1] * values.ndim)), 0)
        sums.append(((sizes**power).reshape(2, -1).sum(axis=1) * values.size ** (power - 1)) ** (1 / power))
    lows, highs = np.transpose(sums)
    # Sums that still grow, as they do across a slanted jump, give no upper end.
    has_settled = np.ptp(lows) <= 0.2 * lows.max()
    return lows.max(), highs.max() + 5 * np.ptp(
        lows
    ) + 2 * level * lows.max() / size if has_settled else math.inf


def least_slope(g, lower, upper, subset, level):
    """The least corner sum of a grid's cells over their volume, with the box as the unit cube; its error."""
    values = on_grid(g, _even(lower, upper, SIZES[len(lower)][level][0]))
    noise = 2.0 ** (len(subset) - 48) * max(np.abs(values).max(), 1)
    for axis in subset:
        count = values.shape[axis] - 1
        values, noise = np.diff(values, axis=axis) * count, noise * count
    return values.min(), noise


def star_discrepancy(points, cdfs, ends):
    """Over all corners. Each cdf gives P(X < t) and P(X ≤ t), and `ends` are the domain's upper ones."""
    # Only an open box that reaches past an end holds an atom on it.
    beyond = ends + 1e-15 * np.abs(ends) + 1e-300
    knots = [np.append(column, end) for column, end in zip(points.T, beyond, strict=True)]
    worst = 0.0
    for closed, is_inside in enumerate((np.less, np.less_equal)):
        held = [is_inside(column[:, None], own) for column, own in zip(points.T, knots, strict=True)]
        shares = np.mean(
            [functools.reduce(np.multiply.outer, each) for each in zip(*held, strict=True)], axis=0
        )
        masses = functools.reduce(
            np.multiply.outer, [cdf(own)[closed] for cdf, own in zip(cdfs, knots, strict=True)]
        )
        worst = max(worst, np.abs(shares - masses).max())
    return worst


def weighted_l2_discrepancy(points, lower, upper, weights):
    """From the uniform measure, by the kernel Π (1 + γ (1 − max(x, y))), in exact arithmetic."""
    lower, upper, weights = ([Fraction(float(each)) for each in row] for row in (lower, upper, weights))
    rows = [
        [(Fraction(float(x)) - a) / (b - a) for x, a, b in zip(row, lower, upper, strict=True)]
        for row in points
    ]
    pairs = sum(
        math.prod(1 + w * (1 - max(x, y)) for w, x, y in zip(weights, *pair, strict=True))
        for pair in itertools.product(rows, repeat=2)
    )
    mixed = sum(math.prod(1 + w * (1 - x * x) / 2 for w, x in zip(weights, row, strict=True)) for row in rows)
    return math.sqrt(pairs / len(rows) ** 2 - 2 * mixed / len(rows) + math.prod(1 + w / 3 for w in weights))
