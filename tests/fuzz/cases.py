"""A case is one call of hkjax on a random program, box, measure, offset and scale, checked by brute force.

A seed and a case's number fix everything. The seed alone fixes the program and the precision.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import hkjax
from hkjax import Box, certify, measures, relu
from tests.fuzz import brute, programs


def _exact(values):
    """Numbers that float32 holds, so that f is the same function in both precisions."""
    return np.asarray(values, np.float32).astype(np.float64)


class Law(NamedTuple):
    """A marginal, what `brute.mean` needs of it, and its P(X < t) and P(X ≤ t)."""

    marginal: object
    rule: object
    cdf: object


def _continuous(marginal, lower, width, density, cdf):
    return Law(marginal, lambda u: (lower + width * u, density(u)), lambda t: [cdf((t - lower) / width)] * 2)


def _discrete(marginal, atoms, masses):
    return Law(
        marginal, (atoms, masses), lambda t: [(atoms < t[:, None]) @ masses, (atoms <= t[:, None]) @ masses]
    )


def _uniform(lower, upper):
    return _continuous(stats.uniform(lower, upper - lower), lower, upper - lower, np.ones_like, lambda u: u)


def _draw_law(rng, lower, upper):
    width, kind = upper - lower, rng.integers(6)
    if kind == 0:
        a, b = rng.integers(1, 7, 2)
        unit = stats.beta(a, b)
        return _continuous(stats.beta(a, b, lower, width), lower, width, unit.pdf, unit.cdf)
    if kind == 1:
        reach = 2.0 ** rng.integers(0, 4)
        unit = stats.truncnorm(-reach, reach, 0.5, 0.5 / reach)
        marginal = stats.truncnorm(-reach, reach, lower + width / 2, width / 2 / reach)
        return _continuous(marginal, lower, width, unit.pdf, unit.cdf)
    if kind == 2:
        return _continuous(
            lambda x: ((x - lower) / width).clip(0) ** 3, lower, width, lambda u: 3 * u**2, lambda u: u**3
        )
    if kind == 3 and (count := math.floor(width)) and count < 50:
        chance, steps = rng.random(), np.arange(count + 1)
        masses = np.array([math.comb(count, k) * chance**k * (1 - chance) ** (count - k) for k in steps])
        return _discrete(stats.binom(count, chance, loc=lower), lower + steps, masses)
    atoms = np.unique(_exact(lower + width * np.append(rng.choice(5, 2) / 4, rng.random(3))))
    masses = rng.dirichlet(np.full(len(atoms), 0.5))
    if kind == 4:
        return _discrete(lambda x: (atoms <= np.asarray(x)[..., None]) @ masses, atoms, masses)
    return _discrete(stats.rv_discrete(values=(atoms, masses)), atoms, masses)


class Case:
    """`check` raises an AssertionError if a claim is false. A case is decisive if a claim could be."""

    def __init__(self, seed: int, number: int) -> None:
        fixed, self.rng = np.random.default_rng([seed]), np.random.default_rng([seed, number + 1])
        self.program, self.is_x64 = programs.Program.draw(fixed), bool(fixed.integers(2))
        self.kind = KINDS[number % len(KINDS)]
        rng, dim = self.rng, self.program.dim
        # The sign of the box is fixed with the program, since each sign is compiled apart.
        width = 2.0 ** rng.choice([0, 0, 1, 3, -20, 20], dim)
        shift = (
            rng.choice([0, 0.5, 1, 100, 4096], dim) if fixed.integers(2) else -rng.choice([0.25, 1, 100], dim)
        )
        self.lower, self.upper = width * shift, width * (shift + 1)
        self.box = Box(self.lower, self.upper)
        self.laws = [_draw_law(rng, *side) for side in zip(self.lower, self.upper, strict=True)]
        ledges = self.lower[0] + width[0] * np.array([0, 0.5, 1, rng.random()])
        ledges = ledges if callable(self.laws[0].rule) else self.laws[0].rule[0]
        self.scale = float(_exact(rng.choice([-1, 1]) * 10.0 ** rng.choice([0, 0, -12, -3, 3, 12])))
        self.offset = float(_exact(self.scale * rng.choice([0, 0, 0, 1, -30, 1e5])))
        self.shape = programs.Shape(
            *map(_exact, (rng.normal(size=programs.NUM_WEIGHTS), self.lower + width * rng.random(dim))),
            _exact(10 ** rng.uniform(-1, 0.6, dim) / width),
            _exact([rng.choice(ledges)]),
            np.array([self.scale, self.offset]),
        )
        self.f = programs.in_jax(self.program, self.shape)
        self.options = {
            "rtol": 10 ** rng.uniform(-5, -1),
            "budget": rng.choice([0.001, 0.004, 0.02]),
            "progress": False,
        }
        self.is_decisive = False

    def __str__(self) -> str:
        scaled = f"{self.scale:g} f + {self.offset:g}"
        return f"{self.kind.__name__} of {scaled} on {self.box}, x64={self.is_x64}, {self.program}"

    def check(self) -> None:
        with jax.enable_x64(self.is_x64), np.errstate(all="ignore"):
            self.kind(self)

    def g(self, x):
        """f less its offset, over the size of its scale."""
        return math.copysign(1, self.scale) * self.program(1, x, self.shape)

    def compare(self, lower, upper, truth, *, scale=None, offset=0.0):
        """The claim is refuted only if the finer grids refute it too."""
        scale = abs(self.scale) if scale is None else scale
        for level in (0, 1):
            low, high = truth(level)
            slack = 1e-12 * (1 + abs(low)) * scale + 2**-51 * abs(offset)
            low, high = low * scale + offset, high * scale + offset
            if lower <= high + slack and low - slack <= upper:
                self.is_decisive |= math.isfinite(high) and (math.isfinite(upper) or lower > 0)
                return
        raise AssertionError(f"claimed [{lower!r}, {upper!r}], but brute force gives [{low!r}, {high!r}]")

    def draw_anchor(self):
        """The argument, and its point."""
        inner = _exact(self.lower + (self.upper - self.lower) * self.rng.random(self.program.dim))
        return [("lower", self.lower), ("upper", self.upper), (inner, inner)][self.rng.integers(3)]

    def compare_terms(self, by_subset, total, g, point, power=1, **scaling):
        subsets = [u for k in range(len(point)) for u in itertools.combinations(range(len(point)), k + 1)]
        term = functools.cache(functools.partial(brute.variation, g, self.lower, self.upper, point))
        self.compare(
            *total,
            lambda level: np.linalg.norm([term(u, power, level) for u in subsets], power, 0),
            **scaling,
        )
        for subset, ends in by_subset.items():
            self.compare(*ends, functools.partial(term, subset, power), **scaling)

    def draw_points(self):
        """Random ones, some on a coarse grid, which gives ties and points on the sides."""
        unit = self.rng.random((self.rng.integers(1, 13), self.program.dim))
        unit = np.where(self.rng.random(unit.shape) < 0.3, np.round(4 * unit) / 4, unit)
        return _exact(self.lower + (self.upper - self.lower) * unit)

    def draw_measure(self, is_uniform):
        if is_uniform:
            return self.box, list(map(_uniform, self.lower, self.upper))
        return measures.Product([law.marginal for law in self.laws], self.box), self.laws


def _mean(case, is_uniform):
    measure, laws = case.draw_measure(is_uniform)
    found = certify.mean(case.f, measure, **case.options)
    truth = functools.partial(brute.mean, case.g, [law.rule for law in laws])
    case.compare(found.lower, found.upper, truth, offset=case.offset)


def uniform_mean(case):
    _mean(case, is_uniform=True)


def product_mean(case):
    _mean(case, is_uniform=False)


def maximum(case):
    found = certify.maximum(case.f, case.box, **case.options)
    truth = functools.partial(brute.maximum, case.g, case.lower, case.upper)
    case.compare(found.lower, found.upper, truth, offset=case.offset)


def variation(case):
    (anchor, point), power = case.draw_anchor(), int(case.rng.choice([1, 1, 2]))
    options = case.options | {"budget": 5 * case.options["budget"]}
    found = certify.variation(case.f, case.box, anchor, norm=f"l{power}", **options)
    case.compare_terms(found.by_subset, (found.lower, found.upper), case.g, point, power)


def grid(case):
    anchor, point = case.draw_anchor()
    found = hkjax.hardy_krause(case.f, case.box, anchor=anchor, method="grid", grid_size=16)
    if found.rigorous:
        case.compare_terms({}, (float(found.value), math.inf), case.g, point)


def signs(case):
    """A product of the subset's inputs tilts f until it nearly has the sign +1, or just has it."""
    subset, width = [0, 1][: min(1 + len(case.program.steps) % 2, case.program.dim)], case.upper - case.lower
    least, _ = brute.least_slope(case.g, case.lower, case.upper, subset, 0)
    tilt = _exact(
        [abs(case.scale) * (case.rng.choice([-0.2, -0.01, 0.01, 0.2]) * (abs(least) + 0.01) - least)]
    )

    def tilted(function, factor):
        return lambda x: function(x) + factor * math.prod((x[j] - case.lower[j]) / width[j] for j in subset)

    g = tilted(case.g, tilt[0] / abs(case.scale))
    options = {"budget": 2 * case.options["budget"], "progress": False}
    verdict = certify.signs(tilted(case.f, tilt), case.box, {tuple(subset): 1}, **options)
    case.is_decisive = verdict.holds is not None
    least, noise = brute.least_slope(g, case.lower, case.upper, subset, int(verdict.holds is True))
    bound = verdict.worst_breach * width[subset].prod() / abs(case.scale)
    assert least >= -bound - noise, f"{verdict}, but brute force finds the slope {least}"
    if verdict.holds is False:
        sides = zip(verdict.cell.lower, verdict.counterexample, verdict.cell.upper, strict=True)
        total = values = brute.on_grid(
            g, [[a, b] if j in subset else [x] for j, (a, x, b) in enumerate(sides)]
        )
        for axis in subset:
            total = np.diff(total, axis=axis)
        assert total.item() < 2.0**-46 * max(np.abs(values).max(), 1), f"{verdict}, but the sum is {total}"


def koksma_hlawka(case):
    measure, laws = case.draw_measure(case.rng.random() < 0.5)
    points, form = case.draw_points(), case.rng.choice(["plain", "subsets", "l2", "lipschitz"])
    options = {"l2": {"input_weights": 10.0 ** case.rng.choice([0, -16, 3])}, "lipschitz": {"grid_size": 6}}
    anchor = str(case.rng.choice(["lower", "upper"]))
    found = hkjax.koksma_hlawka(
        case.f,
        points,
        measure,
        form=str(form),
        rigorous=True,
        anchor=anchor,
        progress=False,
        **options.get(form, {}),
    )
    risk = functools.cache(functools.partial(brute.mean, case.g, [law.rule for law in laws]))
    if found.rigorous:
        case.compare(-found.value, found.value, lambda level: np.array(risk(level)) - case.g(points.T).mean())
    case.compare(found.risk.lower, found.risk.upper, risk, offset=case.offset)


def relu_variation(case):
    rng, dim = case.rng, min(case.program.dim, 2)
    case.lower, case.upper = case.lower[:dim], case.upper[:dim]
    first, second, last = (_exact(rng.normal(size=shape)) for shape in ((dim, 3), (3, 3), (3, 1)))
    # Rounded weights give parallel and coinciding kinks.
    first = (np.round(first) if rng.random() < 0.3 else first) / (case.upper - case.lower)[:, None]
    biases = (
        _exact(np.round(4 * rng.normal(size=3)) / 4 - (case.lower + case.upper) / 2 @ first),
        _exact(rng.normal(size=3)),
    )
    last = _exact(case.scale * last)

    def net(x):
        # From the lower corner, or a box far from zero would round the brute force itself.
        parts = [(each - low)[..., None] * row for each, low, row in zip(x, case.lower, first, strict=True)]
        hidden = np.maximum(sum(parts) + (case.lower @ first + biases[0]), 0)
        return (np.maximum(hidden @ second + biases[1], 0) @ last)[..., 0] / abs(case.scale)

    layers = [(first, biases[0]), (second, biases[1]), (last, np.array([case.offset]))]
    point = [case.lower, case.upper, _exact((case.lower + 3 * case.upper) / 4)][rng.integers(3)]
    found = relu.linear_regions(layers, Box(case.lower, case.upper)).hardy_krause(point)
    rounding = 1e-9 * abs(case.scale)
    around = {subset: (value - rounding, value + rounding) for subset, value in found.by_subset.items()}
    case.compare_terms(around, (found.value - rounding, found.value + rounding), net, point)


def discrepancies(case):
    (measure, laws), points = case.draw_measure(case.rng.random() < 0.3), case.draw_points()
    found = hkjax.star_discrepancy(points, measure, progress=False)
    truth = brute.star_discrepancy(points, [law.cdf for law in laws], case.upper)
    case.compare(found.lower - 1e-10, found.upper + 1e-10, lambda _: (truth, truth), scale=1)
    # One number of points compiles once.
    points, weights = (
        np.resize(points, (6, points.shape[1])),
        10.0 ** case.rng.choice([0, -16, -8, 3], points.shape[1]),
    )
    value = hkjax.weighted_l2_discrepancy(points, case.box, input_weights=weights)
    truth = brute.weighted_l2_discrepancy(points, case.lower, case.upper, weights)
    case.compare(value * (1 - 1e-7), value * (1 + 1e-7), lambda _: (1, 1), scale=truth)


_ROUND = [uniform_mean, product_mean, maximum, variation, grid, relu_variation, discrepancies]
# The first two take ten times as long as the others, so they come less often.
KINDS = [koksma_hlawka, signs, *3 * _ROUND]
