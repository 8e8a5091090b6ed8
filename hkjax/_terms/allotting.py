"""Moving points to where they cut the error most. No share depends on a sample, so none adds a bias."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hkjax._terms.groups import Group
from hkjax._terms.low_orders import HessianRows, LowOrders
from hkjax._terms.stencils import OneSubset
from hkjax._terms.subsets import Listed

_FEW_AMONG = 8  # an order has few subsets if it has at most one in so many
_HIGHEST_HALVED = 2  # order
_MOST_BANDS = 8


def allot(groups: Sequence[Group], dim: int) -> list[Group]:
    """The groups of a problem on a box, with a smaller error for about the same work, or less."""
    return _by_order([_by_symmetry(group, dim) for group in groups])


def _by_order(groups: list[Group]) -> list[Group]:
    """Integrals over faces of few dimensions converge fastest, and the top order's few are the roughest."""
    *lower, top = groups
    has_few = len(top.slots) * _FEW_AMONG <= sum(len(group.slots) for group in groups)
    if not (has_few and all(map(_has_points_of_its_own, groups))):
        return groups
    shares = [0.5 if group.stencil.top <= _HIGHEST_HALVED else 1.0 for group in lower]
    pairs = zip(groups, [*shares, 2.0], strict=True)
    return [dataclasses.replace(group, share=share) for group, share in pairs]


def _has_points_of_its_own(group: Group) -> bool:
    return isinstance(group.stencil, OneSubset) and not (group.shares_points or group.is_searched)


def _by_symmetry(group: Group, dim: int) -> Group:
    """A Hessian holds each pair twice. So each band of its rows takes half the points, and other ones.

    A pair whose inputs lie in two bands then has all its samples, and the bands' errors partly cancel.
    """
    whole = group.stencil
    is_hessian = isinstance(whole, LowOrders) and whole.top == 2 and not whole.num_moved
    if not is_hessian or group.entries is not None or whole.num_columns != dim:
        return group
    assert isinstance(whole, LowOrders)
    height = math.ceil(dim / min(math.isqrt(dim), _MOST_BANDS))
    stencil = HessianRows(0, whole.orders, dim, whole.num_outputs, height)
    num_bands = math.ceil(dim / height)
    slots = (np.arange(num_bands * height, dtype=np.int32) % dim).reshape(num_bands, height)

    # A band's terms are its gradient, if order 1 is asked for, and then its rows.
    inputs, start = np.arange(dim), dim * (1 in whole.orders)
    rows = inputs // height * stencil.width + start + inputs % height * dim
    first, second = Listed(dim, (2,)).table(2).T
    of_pairs = np.stack([rows[first] + second, rows[second] + first])
    of_inputs = (inputs // height + np.arange(2)[:, None]) % num_bands * stencil.width + inputs
    entries = np.concatenate([of_inputs[:, :start], of_pairs], axis=1).astype(np.int32)
    return Group(stencil, slots, group.terms, False, entries, share=0.5)
