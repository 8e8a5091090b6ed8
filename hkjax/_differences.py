"""Corner sums: the alternating sum of a function over the corners of a cell, alone or on a whole grid."""

import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

from hkjax._arrays import ArrayT, array_library
from hkjax._types import Array


class Ends(NamedTuple):
    """For each point and column, the two values between which it moves."""

    low: Array
    high: Array


def corners_of(points: Array, ends: Ends, moves: Iterable[Array]) -> Array:
    """The corners of each point's cell, on a new first axis. Bit j of a corner's number is its end in move j.

    Each of the `moves` says which columns go from one end to the other together. The rest stay at the points.
    """
    corners = points[None]
    for is_moved in moves:
        xp = array_library(corners, ends, is_moved)
        corners = xp.concatenate([xp.where(is_moved[None], end[None], corners) for end in ends])
    return corners


def corner_sum(values: ArrayT, combine: Callable[[Array, Array], Array] = operator.sub) -> ArrayT:
    """The alternating sum over the first axis, which is that of `corners_of`.

    With `operator.add` it is the plain sum, which XLA then fuses far better than a reduction.
    """
    total: Array = values
    while len(total) > 1:
        half = len(total) // 2
        total = combine(total[half:], total[:half])
    return cast(ArrayT, total[0])


def sides_of_cells(table: ArrayT, axis: int, stride: int = 1) -> tuple[ArrayT, ArrayT]:
    """A grid's values on the lower and on the upper side of each cell between every `stride`-th knot."""
    before = (slice(None),) * axis
    lower, upper = table[*before, :-stride:stride], table[*before, stride::stride]
    return cast(ArrayT, lower), cast(ArrayT, upper)


def cell_sums(table: ArrayT, axes: Iterable[int], stride: int = 1) -> ArrayT:
    """The corner sum of every cell of a grid, along these axes of its values."""
    for axis in axes:
        lower, upper = sides_of_cells(table, axis, stride)
        table = cast(ArrayT, upper - lower)
    return table
