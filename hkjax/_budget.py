"""Counting work instead of time, so that a result does not depend on the machine or its load."""

import contextlib
import math
from collections.abc import Iterator

from tqdm import tqdm

from hkjax._cost import OPERATIONS_PER_SECOND

_SECONDS_BEFORE_BAR = 2.0
# A process's first bar imports multiprocessing, which takes as long as a short run. So it is made late.
_SHARE_OF_DELAY_WITHOUT_BAR = 0.05


class Budget:
    """The operations spent so far, with a progress bar that appears on long runs."""

    def __init__(self, units: float, progress: bool, title: str = "star discrepancy") -> None:
        self.total = units * OPERATIONS_PER_SECOND
        self.spent = 0.0
        self._progress, self._title = progress, title
        self._limit = self.total
        self._bar: tqdm | None = None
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
        if self._bar is not None:
            self._bar.update(min(operations, self.left))
        self.spent += operations
        unwatched = _SHARE_OF_DELAY_WITHOUT_BAR * _SECONDS_BEFORE_BAR * OPERATIONS_PER_SECOND
        if self._progress and self._bar is None and self.spent > unwatched:
            self._bar = self._new_bar()

    def show(self, lower: float, upper: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"in [{lower:.6g}, {upper:.6g}]", refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _new_bar(self) -> tqdm:
        bounded = math.isfinite(self.total)
        share = "{percentage:.0f}% of the budget, " if bounded else ""
        return tqdm(
            total=self.total if bounded else None,
            initial=min(self.spent, self.total),
            desc=self._title,
            bar_format="{desc}: " + share + "{elapsed}{postfix}",
            delay=_SECONDS_BEFORE_BAR,
            leave=False,
            miniters=0,
        )
