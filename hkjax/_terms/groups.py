"""Sorting terms into groups, each of which one program evaluates. The cost model picks the stencils.

Some of a subset's inputs are differenced, and the rest are differentiated at each corner.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hkjax._data.variables import Variables
from hkjax._derivatives.partials import MAX_FORWARD_ORDER
from hkjax._terms.draws import DRAWN
from hkjax._terms.low_orders import MAX_TABLE_ORDER, LowOrders
from hkjax._terms.stencils import AllSubsets, Fan, OneSubset, Stencil
from hkjax._terms.subsets import MAX_LISTED, Listed, Subsets, num_searches, rank_of

# Shared points make the terms' errors move together, so they have to save this much work.
LEAST_SAVING = 2
_FEWEST_FOR_ONE_JET = 4  # inputs


@dataclasses.dataclass(frozen=True)
class Rules:
    """How the partials of one function may be taken.

    Attributes:
        autodiff_order: how many numeric inputs a subset may have and still be differentiated.
        num_gradients: how many reverse passes give every output's gradient; None if those are not to be used.
        is_on_box: whether each subset can have points of its own at little cost.
        is_anchored: whether it must have them, on its own face.
        splits_pairs: whether a numeric pair is a difference of the gradient: in a fan, or past
            `autodiff_order`.
    """

    variables: Variables
    autodiff_order: float
    num_gradients: int | None
    is_on_box: bool
    is_anchored: bool = False
    splits_pairs: bool = False

    @property
    def num_columns(self) -> int:
        return len(self.variables.of_column)

    def count_numeric(self, subsets: np.ndarray) -> np.ndarray:
        return (~np.array(self.variables.is_discrete)[subsets]).sum(axis=1)

    def takes_steps(self, listed: Listed) -> bool:
        """Whether any of these subsets has numeric inputs that are differenced."""
        return any((self.count_numeric(rows) > self.autodiff_order).any() for rows in listed.by_order())

    def low_orders(self, num_moved: int, orders: tuple[int, ...]) -> LowOrders | None:
        """The stencil that gives every subset of these orders from gradients, if it may be used."""
        if self.num_gradients is None or self.is_anchored:
            return None
        return LowOrders(num_moved, orders, self.num_columns, self.num_gradients)


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Terms that go through one compiled program.

    A site is a slot with points of its own, or all the slots if they share theirs.

    Attributes:
        slots: a row of inputs for each, filled up with their number; or `DRAWN`, where each point draws one.
        terms: the numbers of its terms.
        entries: shaped (way, term): where each term lies among those of all the slots in turn. A term that is
            evaluated in two ways is their mean. None if they lie in order.
        pools: what a drawn slot takes its differenced inputs from, and its others.
        is_searched: whether the slots before the last are those that a search finds.
        share: a site's points, as a share of `num_samples`.
    """

    stencil: Stencil
    slots: np.ndarray
    terms: np.ndarray
    shares_points: bool
    entries: np.ndarray | None = None
    pools: tuple[np.ndarray, np.ndarray] | None = None
    is_searched: bool = False
    share: float = 1.0

    @property
    def num_sites(self) -> int:
        return 1 if self.shares_points else len(self.slots)

    @property
    def is_correlated(self) -> bool:
        """Whether several of its terms are evaluated at the same points."""
        return self.shares_points or self.stencil.width > 1

    @property
    def site_cost(self) -> int:
        """What one point of a site costs, in evaluations of f."""
        return self.stencil.evaluations * len(self.slots) // self.num_sites

    @property
    def multiples(self) -> np.ndarray:
        """Each site's points, in those of one subset. The drawn subsets get as many as a full list."""
        multiples = np.full(self.num_sites, self.share)
        multiples[-1] *= MAX_LISTED if self.is_searched else 1
        return multiples


def evaluations_of(groups: Sequence[Group]) -> float:
    """What one sample of each subset costs."""
    return sum(group.site_cost * float(group.multiples.sum()) for group in groups)


def arrange(rules: Rules, subsets: Subsets) -> list[Group]:
    """The groups that evaluate every term."""
    parts: dict[tuple[int, int], list[_Part]] = {}
    start = 0
    for rows in subsets.listed.by_order():
        for part in _divide(rules, rows, start):
            parts.setdefault((len(part.moved), part.num_moved), []).append(part)
        start += len(rows)
    groups = [group for alike in parts.values() for group in _groups_of(rules, alike)]
    return groups + [_searched(rules, order, subsets.terms_of(order)) for order in subsets.drawn]


def share_programs(groups: Sequence[Group], spare: float, dim: int) -> list[Group]:
    """Run lower orders through the next order's program, while that wastes at most `spare` evaluations."""
    shared = [groups[0]]
    for group in groups[1:]:
        last = shared[-1]
        waste = len(last.slots) * (group.stencil.evaluations - last.stencil.evaluations)
        if _can_join(last, group) and waste <= spare:
            shared[-1] = _joined(last, group, dim)
            spare -= waste
        else:
            shared.append(group)
    return shared


def arrange_drawn(rules: Rules, orders: tuple[int, ...]) -> list[Group]:
    """Groups of one drawn slot each, whose terms add up to an estimate of the sum over all the subsets."""
    is_moved = np.array(rules.variables.is_discrete) | (rules.autodiff_order < orders[-1])
    moved, numeric = (np.flatnonzero(chosen).astype(np.int32) for chosen in (is_moved, ~is_moved))
    groups = []
    for num_moved in range(min(orders[-1], len(moved)) + 1):
        counts = tuple(order - num_moved for order in orders if 0 <= order - num_moved <= len(numeric))
        stencils: list[Stencil] = [OneSubset(num_moved, (count,), rules.num_columns) for count in counts]
        if rules.num_gradients and not rules.is_anchored and 0 < max(counts, default=0) <= MAX_FORWARD_ORDER:
            splits_pairs = rules.splits_pairs and counts[-1] == 2
            stencils = [Fan(num_moved, counts, rules.num_columns, len(numeric), splits_pairs)]
        for stencil in stencils:
            slots = np.full((1, num_moved + stencil.num_directions), DRAWN, np.int32)
            groups.append(Group(stencil, slots, np.arange(stencil.width), False, pools=(moved, numeric)))
    return groups


class _Part(NamedTuple):
    """Terms with as many differenced inputs, and as many others."""

    terms: np.ndarray
    moved: np.ndarray  # (way, term, input)
    along: np.ndarray

    @property
    def num_moved(self) -> int:
        return self.moved.shape[2]

    @property
    def order(self) -> int:
        return self.along.shape[2]


def _divide(rules: Rules, subsets: np.ndarray, start: int) -> Iterator[_Part]:
    """The subsets of one order, by how many of their inputs are differenced."""
    order, terms = subsets.shape[1], start + np.arange(len(subsets))
    is_smooth = rules.count_numeric(subsets) <= rules.autodiff_order
    is_moved = np.array(rules.variables.is_discrete)[subsets] | ~is_smooth[:, None]
    is_split = ~is_smooth & (rules.splits_pairs and order == 2)
    if is_split.any():
        # Each input takes its turn, so that the order of the columns does not matter.
        both = np.stack([subsets[is_split], subsets[is_split, ::-1]])
        yield _Part(terms[is_split], both[..., :1], both[..., 1:])
    counts = np.where(is_split, -1, is_moved.sum(axis=1))
    for count in range(order + 1):
        if (size := int((chosen := counts == count).sum())) > 0:
            members, marks = subsets[chosen], is_moved[chosen]
            along = members[~marks].reshape(1, size, order - count)
            yield _Part(terms[chosen], members[marks].reshape(1, size, count), along)


def _groups_of(rules: Rules, parts: list[_Part]) -> Iterator[Group]:
    """Whole tables where those are cheaper, and a slot for each other term. The parts' orders ascend."""
    apart = {part.order: _one_by_one(rules, part) for part in parts}
    for stencil in _whole_stencils(rules, parts):
        covered = [part for part in parts if part.order in stencil.orders]
        others = [apart[order] for order in stencil.orders]
        saving = 1 if any(group.shares_points for group in others) else LEAST_SAVING
        slots, slot_of = _distinct_rows(np.concatenate([part.moved for part in covered], axis=1))
        if isinstance(stencil, AllSubsets) or saving * len(slots) * stencil.evaluations <= evaluations_of(
            others
        ):
            yield _from_tables(rules, stencil, covered, slots, slot_of)
            apart = {order: group for order, group in apart.items() if order not in stencil.orders}
            break
    yield from apart.values()


def _whole_stencils(rules: Rules, parts: list[_Part]) -> Iterator[Stencil]:
    """Those that give all the subsets of several of these orders at each point, the widest first."""
    dim, orders = rules.num_columns, tuple(part.order for part in parts)
    # One jet pays if the top order is needed anyway, and the others would cost at least as much again.
    products = sum(len(part.terms) * 3**part.order for part in parts)
    if not rules.is_anchored and orders[-1] == dim >= _FEWEST_FOR_ONE_JET and products >= 2 * 3**dim:
        yield AllSubsets(0, orders, dim)
    low = tuple(order for order in orders if 0 < order <= MAX_TABLE_ORDER)
    for count in range(len(low), 0, -1):
        if stencil := rules.low_orders(parts[0].num_moved, low[:count]):
            yield stencil


def _one_by_one(rules: Rules, part: _Part) -> Group:
    num_ways, count = part.moved.shape[:2]
    slots = np.concatenate([part.moved, part.along], axis=2).reshape(num_ways * count, -1)
    # Points of their own make the terms' errors independent, but take as long to make as a cheap f to run.
    has_own_points = rules.is_anchored or (rules.is_on_box and not part.num_moved and count <= MAX_LISTED)
    entries = None if num_ways == 1 else np.arange(len(slots)).reshape(num_ways, count)
    stencil = OneSubset(part.num_moved, (part.order,), rules.num_columns)
    return Group(stencil, slots, part.terms, not has_own_points, entries)


def _from_tables(
    rules: Rules, stencil: Stencil, parts: list[_Part], slots: np.ndarray, slot_of: np.ndarray
) -> Group:
    terms, dim = np.concatenate([part.terms for part in parts]), rules.num_columns
    if slot_of.size == stencil.width and len(slots) == 1:
        return Group(stencil, slots, terms, True)
    starts = itertools.accumulate((math.comb(dim, part.order) for part in parts), initial=0)
    columns = (rules.variables.first_columns[part.along] for part in parts)
    within = np.concatenate(
        [start + rank_of(own, dim) for own, start in zip(columns, starts, strict=False)], 1
    )
    return Group(stencil, slots, terms, True, slot_of * stencil.width + within)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those along the last axis, and which of them each is. It is far faster than `np.unique` on an axis."""
    flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    numbers, firsts = np.zeros(len(flat), np.int64), np.zeros(1, np.int64)
    for column in flat.T:
        keys = numbers * (column.max() + 1) + column
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return flat[firsts], numbers.reshape(rows.shape[:-1])


def _searched(rules: Rules, order: int, terms: np.ndarray) -> Group:
    slots = np.full((num_searches(order) + 1, order), DRAWN, np.int32)
    pools = np.zeros(0, np.int32), np.arange(len(rules.variables), dtype=np.int32)
    num_moved = order if order > rules.autodiff_order else 0
    stencil = OneSubset(num_moved, (order - num_moved,), rules.num_columns)
    return Group(stencil, slots, terms, False, pools=pools, is_searched=True)


def _can_join(first: Group, second: Group) -> bool:
    is_plain = all(
        isinstance(each.stencil, OneSubset) and each.entries is None and each.pools is None
        for each in (first, second)
    )
    is_alike = (
        first.stencil.num_moved == second.stencil.num_moved and first.shares_points == second.shares_points
    )
    return is_plain and is_alike and first.stencil.top < second.stencil.top


def _joined(first: Group, second: Group, dim: int) -> Group:
    stencil = dataclasses.replace(second.stencil, orders=first.stencil.orders + second.stencil.orders)
    filling = (0, 0), (0, second.stencil.top - first.stencil.top)
    slots = np.concatenate([np.pad(first.slots, filling, constant_values=dim), second.slots])
    return Group(stencil, slots, np.concatenate([first.terms, second.terms]), first.shares_points)
