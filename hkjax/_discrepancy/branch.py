"""Depth-first branch and bound over cells of the grid, a batch of cells at a time."""

import contextlib
import math

import jax
import numpy as np

from hkjax._budget import Budget
from hkjax._discrepancy.envelopes import PARTS, WORD, Table, Verdict, examine, part_ends, tabulate
from hkjax._discrepancy.grid import CornerProblem, Counts, Found, better
from hkjax._promotion import standard_promotion

TABLE_BYTES = 2**27
# A cell that can beat the best corner by no more than rounding is dropped.
_ROUNDING = 1e-14
# Larger temporaries go back to the system after each batch, and page faults then take a third of the time.
_WORDS_PER_BATCH = 2**17
_MAX_BATCH = 512
# Compiling takes about a second, so a search starts in NumPy and compiles once it proves long.
_OPERATIONS_BEFORE_COMPILING = 1e9

_examine_compiled = jax.jit(examine)


def affordable_levels(problem: CornerProblem) -> int:
    """How many indices an axis may have for the bit sets to fit in memory."""
    return TABLE_BYTES // (8 * len(problem.top) * _words(problem))


def setup_cost(problem: CornerProblem) -> float:
    """The operations that filling the largest tables takes."""
    return 60 * len(problem.top) * problem.num_points + 2 * TABLE_BYTES


def _words(problem: CornerProblem) -> int:
    """The words in one row of the bit sets, over both terms."""
    terms = (problem.plus, problem.minus)
    return sum(-(-term.ranks.shape[1] // WORD) for term in terms if isinstance(term, Counts))


class Brancher:
    """Proves that no corner exceeds a threshold, raising `best` whenever it meets a better corner."""

    def __init__(self, problem: CornerProblem, budget: Budget) -> None:
        dim = len(problem.top)
        words = _words(problem)
        # Rounded up, so that similar problems share their compiled code.
        levels = -(-(int(problem.top.max()) + 1) // WORD) * WORD
        self.best = Found(0.0, np.zeros_like(problem.top))
        self._budget = budget
        self._tables = tabulate(problem.plus, levels), tabulate(problem.minus, levels)
        self._device_tables: tuple[Table, Table] | None = None
        # Cells are shaped (lo and hi, axis, cell), in rows of the tables. Each axis starts at its offset.
        self._offsets = levels * np.arange(dim, dtype=np.int32)[:, None]
        last_rows = self._offsets + problem.top[:, None].astype(np.int32)
        self._root = np.stack([self._offsets, last_rows])
        fitting = _WORDS_PER_BATCH / (PARTS * dim * words)
        # Large cells get up to four times the room, or each batch's fixed cost would dominate.
        self._batch = int(np.clip(max(fitting, min(4 * fitting, 128)), 1, _MAX_BATCH))
        self._batch_cost = 4e5 + 3e4 * dim  # operations
        self._cell_cost = PARTS * dim * (40 + 4 * words)
        self._spent = 0.0
        self._stack: list[np.ndarray] = []
        self._threshold = math.inf

    def prove(self, threshold: float, operations: float) -> bool:
        """Whether the maximum was shown, within `operations`, to be at most max(threshold, best).

        A search that was cut short carries on, unless the threshold has fallen since.
        """
        if threshold < self._threshold:
            self._stack = [self._root]
        self._threshold = threshold
        stack = self._stack
        stop = self._spent + operations
        while stack:
            if self._spent >= stop:
                return False
            cells = self._fill(_pop(stack, self._batch))
            children = self._expand(cells, max(threshold, self.best.value) + _ROUNDING)
            if children.size:
                stack.append(children)
            cost = self._batch_cost + cells.shape[-1] * self._cell_cost
            self._spent += cost
            self._budget.spend(cost)
        return True

    def _fill(self, cells: np.ndarray) -> np.ndarray:
        """Split a small batch further, since examining a few dozen cells costs little more than one."""
        while 2 * cells.shape[-1] <= self._batch // 8:
            divisible = np.flatnonzero((cells[0] < cells[1]).any(axis=0))
            if not len(divisible):
                break
            cells = _split(cells, divisible, self._offsets)
        return cells

    def _expand(self, cells: np.ndarray, threshold: float) -> np.ndarray:
        """The pieces of the cells in which a corner may still exceed the threshold."""
        lo, hi = cells
        verdict = self._examine(lo, hi, threshold)
        for corners, values in ((lo, verdict.at_lo), (hi, verdict.at_hi)):
            index = values.argmax()
            corner = corners[:, index] - self._offsets[:, 0]
            self.best = better(self.best, Found(float(values[index]), corner))
        # A cell of a single corner is finished, since its value has just been read.
        alive = np.flatnonzero((verdict.bound > threshold) & (lo < hi).any(axis=0))
        lo, hi, first, last = (each.take(alive, axis=1) for each in (lo, hi, verdict.first, verdict.last))
        new_lo, _ = part_ends(np, lo, hi, first)
        _, new_hi = part_ends(np, lo, hi, last)
        narrowed = np.stack([new_lo, new_hi])
        # A cell that has just lost much of its volume is examined again before it is split.
        kept = ((new_hi - new_lo + 1) / (hi - lo + 1)).prod(axis=0)
        return _split(narrowed, np.flatnonzero(kept > 0.5), self._offsets)

    def _examine(self, lo: np.ndarray, hi: np.ndarray, threshold: float) -> Verdict:
        if self._spent < _OPERATIONS_BEFORE_COMPILING or lo.shape[1] < self._batch:
            return examine(*self._tables, lo, hi, threshold)
        # The context lets the search run while a caller is being traced.
        with jax.enable_x64(True), jax.core.eval_context(), standard_promotion():
            if self._device_tables is None:
                self._device_tables = jax.device_put(self._tables, _host_device())
            verdict = _examine_compiled(*self._device_tables, lo, hi, threshold)
            return Verdict(*map(np.asarray, verdict))


def _host_device() -> jax.Device | None:
    """The CPU if JAX has it: the batches are too small to repay a trip to an accelerator."""
    with contextlib.suppress(RuntimeError):
        return jax.local_devices(backend="cpu")[0]
    return None


def _pop(stack: list[np.ndarray], count: int) -> np.ndarray:
    """Take up to `count` cells off the top of the stack, as one batch."""
    taken = []
    while stack and count:
        cells = stack.pop()
        if cells.shape[-1] > count:
            stack.append(cells[..., :-count])
        taken.append(cells[..., -count:])
        count -= taken[-1].shape[-1]
    return np.concatenate(taken[::-1], axis=-1)


def _split(cells: np.ndarray, chosen: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Halve the chosen cells where their relative width, which drives the bound's error, is largest."""
    halves = cells.take(chosen, axis=-1)
    lo, hi = halves
    relative_widths = (hi - lo) / (hi - offsets + 1)
    axis = relative_widths.argmax(axis=0)
    each = np.arange(len(chosen))
    middle = (lo[axis, each] + hi[axis, each]) // 2
    # In place: the chosen cells become the lower halves, and their copies the upper ones.
    cells[1, axis, chosen] = middle
    lo[axis, each] = middle + 1
    return np.concatenate([cells, halves], axis=-1)
