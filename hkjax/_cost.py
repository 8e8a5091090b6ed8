"""The one estimate of work and memory, behind default sample counts, chunk sizes and refusals.

Work is counted in operations of about a nanosecond on one CPU core. It is never timed, so neither a
result nor a refusal depends on the machine's load.
"""

import math
from typing import NamedTuple

from hkjax._checks import as_positive
from hkjax._errors import TooLargeError

OPERATIONS_PER_SECOND = 2**30
DEFAULT_LIMIT = 600.0  # seconds
CALLBACK = 100_000  # operations, for a call back into Python
ASSUMED_ITERATIONS = 16  # of a while loop, whose count shows only when it runs
_PRODUCTS_PER_OPERATION = 32  # multiply-adds, inside a matrix product
_VALUES_IN_A_CHUNK = 2**20  # of one layer, on a CPU
_OVERHEAD = 64  # operations: making a point and using its value take this long, however cheap f is
# An allowance and no measurement: it only keeps work that suits an accelerator from being refused.
_ACCELERATOR_SPEEDUP = 100


class Footprint(NamedTuple):
    """What one evaluation of a function takes."""

    work: int  # in operations
    width: int  # the size of its largest value
    has_varying_factors: bool = False  # whether both operands of a matrix product depend on the input

    def evaluations_in(self, seconds: float) -> int:
        """How many evaluations one core does in this time. Defaults use it, so they suit any device."""
        return int(seconds * OPERATIONS_PER_SECOND) // max(self.work, _OVERHEAD)

    def points_per_chunk(self, order: int, platform: str, is_algebra: bool) -> int:
        """How many points to differentiate at once, a power of two."""
        # A product of two jets holds all of Leibniz's terms at once.
        copies = 3**order if is_algebra and self.has_varying_factors else 2**order
        if platform != "cpu":
            return power_of_two_below(min(2**26 // copies, 2**30 // 3**order) // self.width)
        # Long rows let XLA use several cores, and short ones stay in its caches.
        return power_of_two_below(min(_VALUES_IN_A_CHUNK // (self.width * copies), 2**18 // self.width))

    def gradients_in_memory(self, platform: str) -> int:
        """How many gradients to hold at once. Each keeps at most one number for each operation."""
        return (2**26 if platform == "cpu" else 2**29) // self.work

    def points_for_gradients(self, gradients: int, platform: str) -> int:
        """How many points to take at once, a power of two, if each takes so many gradients."""
        in_memory = self.gradients_in_memory(platform) // gradients
        if platform != "cpu":
            return power_of_two_below(in_memory)
        # Smaller products gain nothing from several cores, and fewer points make storing their totals costly.
        in_cache = max(2**19 // (gradients * self.width), 16)
        return power_of_two_below(min(in_cache, in_memory))


def values_per_round(platform: str) -> int:
    """How many numbers to make and keep between two visits to the totals, on each device."""
    return 2**22 if platform == "cpu" else 2**26


def operations(values: int, products: int) -> int:
    """The work of computing so many values, with so many multiply-adds in matrix products."""
    return values + products // _PRODUCTS_PER_OPERATION


def evaluations_for(order: int, has_all_subsets: bool = False) -> int:
    """The evaluations of f that a mixed partial costs, or the partials of all the subsets of its inputs."""
    # A jet's 3^k products weigh about as much as an eighth as many evaluations.
    return 2**order + (3**order // 8 if has_all_subsets else 0)


def seconds_for(operations: float, platform: str, num_devices: int = 1) -> float:
    """Roughly how long the operations take."""
    speedup = num_devices * (1 if platform == "cpu" else _ACCELERATOR_SPEEDUP)
    return operations / (OPERATIONS_PER_SECOND * speedup)


def as_budget(budget: float) -> float:
    """A positive number of seconds, which may be infinite."""
    return budget if isinstance(budget, float) and budget == math.inf else as_positive("budget", budget)


def check_budget(seconds: float, budget: float, work: str, way_out: str) -> None:
    """Refuse work that would take longer than the caller allows."""
    if seconds > budget:
        raise TooLargeError(
            f"{work} would take roughly {seconds:,.0f} s, above the limit of budget={budget:g}. "
            f"{way_out}, or raise budget."
        )


def power_of_two_below(count: int) -> int:
    """The largest power of two up to the count, and at least 1."""
    return 1 << (max(count, 1).bit_length() - 1)
