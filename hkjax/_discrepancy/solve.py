"""Choosing a method, and sharing the budget between the lower and the upper bound."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hkjax._budget import Budget
from hkjax._discrepancy.branch import Brancher, affordable_levels, setup_cost
from hkjax._discrepancy.grid import CornerProblem, Found, Grid, better
from hkjax._discrepancy.plane import plane_cost, sweep_plane
from hkjax._discrepancy.search import round_cost, search
from hkjax._discrepancy.sweep import MAX_SLAB, corner_cost, sweep, sweep_cost

_CHEAP_SWEEP = 3e6  # operations; below this nothing else is worth setting up
_FIRST_ROUNDS = 2
_PROOF_PER_SEARCH = 20
_ROUNDS_PER_RESTART = 40
_MAX_RESTARTS = 30
_MIN_LEVELS = 8  # a coarser grid proves nothing


class Solution(NamedTuple):
    """The worst box found, and a number that no box exceeds."""

    lower: float
    upper: float
    corner: np.ndarray  # in reflected coordinates
    closed: bool


def solve(grid: Grid, budget: Budget) -> Solution:
    """Bracket the larger of the two problems' maxima."""
    solver = _Solver(grid, budget)
    solver.run()
    too_many, too_few = solver.found
    closed = too_many.value >= too_few.value
    corner = too_many.corner if closed else too_few.corner
    problem = grid.too_many if closed else grid.too_few
    # Counted afresh, the value may differ from the solver's by rounding. A closed bracket stays closed.
    lower = max(problem.at(corner), 0.0)
    upper = lower if solver.upper <= solver.lower else max(solver.upper, lower)
    return Solution(lower, upper, grid.coordinates(corner, closed), closed)


class _Solver:
    def __init__(self, grid: Grid, budget: Budget) -> None:
        self.problems = [grid.too_many, grid.too_few]
        self.enclosing = grid.enclosing
        self.is_coarse = grid.is_coarse
        self.budget = budget
        origin = np.zeros_like(grid.too_many.top)
        self.found = [Found(problem.at(origin), origin) for problem in self.problems]
        self.upper = 1.0
        self.rng = np.random.default_rng(0)

    @property
    def lower(self) -> float:
        return max(found.value for found in self.found)

    def run(self) -> None:
        problem = self.problems[0]
        dim = len(problem.top)
        levels = affordable_levels(problem)
        fits = problem.top.max() < levels  # whether the branch and bound's tables hold the whole grid
        direct = sweep_plane if plane_cost(problem) < sweep_cost(problem) else sweep
        cost = 2 * min(plane_cost(problem), sweep_cost(problem))
        passes = 2 if self.is_coarse else 1  # a coarse grid's enclosing problems are swept too
        can_sweep = cost < self.budget.left / passes
        if dim == 1 or cost <= _CHEAP_SWEEP or (can_sweep and (direct is sweep_plane or not fits)):
            self._sweep(direct)
        elif fits and not self.is_coarse:
            self._branch()
        else:
            self._search(self.budget.left / 4)
            if dim <= 4:
                self._sweep_relaxed()
            elif levels >= _MIN_LEVELS and (setup := 2 * setup_cost(problem)) < self.budget.left:
                self.budget.spend(setup)
                self._descend([Brancher(each.relaxed(levels), self.budget) for each in self.enclosing])

    def _sweep(self, method: Callable[[CornerProblem, Budget], Found]) -> None:
        self.found = [method(problem, self.budget) for problem in self.problems]
        if self.is_coarse:
            self.upper = max(method(problem, self.budget).value for problem in self.enclosing)
        else:
            self.upper = self.lower

    def _branch(self) -> None:
        branchers = [Brancher(problem, self.budget) for problem in self.problems]
        # A better lower bound prunes more, so searching and proving take turns, each longer than the last.
        effort = 2 * _FIRST_ROUNDS * round_cost(self.problems[0])
        stop = 0.4 * self.budget.total
        while self.budget.spent < stop and self.upper > self.lower:
            self._search(min(effort, stop / 4))
            self._prove(branchers, self.lower, min(_PROOF_PER_SEARCH * effort, stop - self.budget.spent))
            self._collect(branchers)
            effort *= 3
        if self.upper > self.lower:
            self._search(self.budget.left / 3)
            self._descend(branchers)
            self._collect(branchers)

    def _collect(self, branchers: list[Brancher]) -> None:
        self.found = [better(found, each.best) for found, each in zip(self.found, branchers, strict=True)]

    def _search(self, operations: float) -> None:
        affordable = operations / (2 * round_cost(self.problems[0]))
        rounds = max(round(min(affordable, _ROUNDS_PER_RESTART * _MAX_RESTARTS)), 1)
        restarts = max(rounds // _ROUNDS_PER_RESTART, 1)
        for _ in range(restarts):
            for side, problem in enumerate(self.problems):
                found = search(problem, rounds // restarts, self.rng, self.budget)
                self.found[side] = better(self.found[side], found)
            self.budget.show(self.lower, self.upper)

    def _prove(self, branchers: list[Brancher], threshold: float, operations: float) -> bool:
        """Try to lower `upper` to the threshold, or to the best corner met above it."""
        stop = self.budget.spent + operations
        for brancher in branchers:
            if not brancher.prove(threshold, stop - self.budget.spent):
                return False
            threshold = max(threshold, brancher.best.value)
        self.upper = min(self.upper, threshold)
        self.budget.show(self.lower, self.upper)
        return True

    def _descend(self, branchers: list[Brancher]) -> None:
        """Prove ever lower thresholds. A depth-first search that is cut short proves nothing."""
        power = 4.0  # cost ≈ threshold^−power, refitted after each pass
        threshold = 0.9
        previous: tuple[float, float] | None = None
        while True:
            threshold = max(threshold, self.lower)
            start = self.budget.spent
            if not self._prove(branchers, threshold, self.budget.left):
                return
            if self.upper <= max(self.lower, *(each.best.value for each in branchers)):
                return
            cost = self.budget.spent - start
            if previous is not None:
                previous_threshold, previous_cost = previous
                fitted = math.log(cost / previous_cost) / math.log(previous_threshold / threshold)
                power = max(fitted, power * 0.8, 2)
            # The last pass is sized to use most of what is left, and the earlier ones to stay cheap.
            affordable = 0.6 * self.budget.left / cost
            if affordable < 1.1:
                return
            previous = threshold, cost
            growth = affordable if affordable < 10 else 4  # of the cost, from this pass to the next
            threshold *= max(growth ** (-1 / power), 0.6)

    def _sweep_relaxed(self) -> None:
        dim = len(self.problems[0].top)
        corners = self.budget.left / (2 * corner_cost(dim))
        levels_in_budget = corners ** (1 / dim)
        levels_in_memory = MAX_SLAB ** (1 / (dim - 1))
        levels = max(int(min(levels_in_budget, levels_in_memory)), 1)
        self.upper = max(sweep(each.relaxed(levels), self.budget).value for each in self.enclosing)
