"""The estimate of how long a call will take, and the refusal of work past its budget.

Work is counted in operations of about a nanosecond on one CPU core. It is never timed, so neither a
result nor a refusal depends on the machine's load.
"""

import math

from hkjax._checks import as_positive
from hkjax._errors import TooLargeError

OPERATIONS_PER_SECOND = 1e9
PRODUCTS_PER_OPERATION = 32  # multiply-adds, inside a matrix product
DEFAULT_LIMIT = 600.0  # seconds
# An allowance and no measurement: it only keeps work that suits an accelerator from being refused.
_ACCELERATOR_SPEEDUP = 100


def as_budget(budget: float) -> float:
    """A positive number of seconds, which may be infinite."""
    return budget if isinstance(budget, float) and budget == math.inf else as_positive("budget", budget)


def seconds_for(operations: float, platform: str, num_devices: int = 1) -> float:
    """Roughly how long the operations take."""
    speedup = num_devices * (1 if platform == "cpu" else _ACCELERATOR_SPEEDUP)
    return operations / (OPERATIONS_PER_SECOND * speedup)


def check_budget(seconds: float, budget: float, work: str, way_out: str) -> None:
    """Refuse work that would take longer than the caller allows."""
    if seconds > budget:
        raise TooLargeError(
            f"{work} would take roughly {seconds:,.0f} s, above the limit of budget={budget:g}. "
            f"{way_out}, or raise budget."
        )
