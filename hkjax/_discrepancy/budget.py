"""Counting work instead of time, so that a result does not depend on the machine or its load."""

import math

from tqdm import tqdm

from hkjax._cost import OPERATIONS_PER_SECOND

_SECONDS_BEFORE_BAR = 2.0


class Budget:
    """The operations spent so far, with a progress bar that appears on long runs."""

    def __init__(self, units: float, progress: bool) -> None:
        self.total = units * OPERATIONS_PER_SECOND
        self.spent = 0.0
        bounded = math.isfinite(units)
        share = "{percentage:.0f}% of the budget, " if bounded else ""
        self.bar = tqdm(
            total=self.total if bounded else None,
            desc="star discrepancy",
            bar_format="{desc}: " + share + "{elapsed}{postfix}",
            delay=_SECONDS_BEFORE_BAR,
            leave=False,
            miniters=0,
            disable=not progress,
        )

    @property
    def left(self) -> float:
        return max(self.total - self.spent, 0.0)

    def spend(self, operations: float) -> None:
        self.bar.update(min(operations, self.left))
        self.spent += operations

    def show(self, lower: float, upper: float) -> None:
        self.bar.set_postfix_str(f"in [{lower:.6g}, {upper:.6g}]", refresh=False)
