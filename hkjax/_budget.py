"""Counting work instead of time, so that a result does not depend on the machine or its load."""

import contextlib
import math
from collections.abc import Iterator

from hkjax._cost import OPERATIONS_PER_SECOND
from hkjax._progress import ProgressBar


class Budget:
    """The operations spent so far, with a progress bar that appears on long runs."""

    def __init__(self, units: float, progress: bool, title: str = "star discrepancy") -> None:
        self.total = units * OPERATIONS_PER_SECOND
        self.spent = 0.0
        self._limit = self.total
        total = self.total if math.isfinite(self.total) else None
        share = "" if total is None else "{percentage:.0f}% of the budget, "
        self._bar = ProgressBar(title, total, progress, "{desc}: " + share + "{elapsed}{postfix}")
        self.is_interrupted = False  # set to stop the work at its next step

    @property
    def left(self) -> float:
        return max(self._limit - self.spent, 0.0)

    @contextlib.contextmanager
    def limited_to(self, share: float) -> Iterator[None]:
        """Hold back all but this share of what is left."""
        self._limit = self.spent + share * self.left
        try:
            yield
        finally:
            self._limit = self.total

    def spend(self, operations: float) -> None:
        if self.is_interrupted:
            raise KeyboardInterrupt
        self._bar.advance(min(operations, self.left))
        self.spent += operations

    def show(self, lower: float, upper: float) -> None:
        self.say(f"in [{lower:.6g}, {upper:.6g}]")

    def say(self, status: str) -> None:
        self._bar.show(status)

    def close(self) -> None:
        self._bar.close()
