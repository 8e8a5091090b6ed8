"""The subsets of the inputs that have a term, and the order in which the terms are numbered."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import scipy

from hkjax._checks import as_count
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._stored import stored
from hkjax._types import Subset

Orders: TypeAlias = int | Iterable[int] | None

MAX_LISTED = 1024
_NUM_SEARCHES = 128
# A search needs a random split to part a subset's k coordinates, which has a chance of k!/k^k.
_MAX_SEARCHED_ORDER = 4


@stored
@dataclasses.dataclass(frozen=True)
class Listed:
    """Subsets in a fixed order: all those of some orders, then some that are given, by ascending order.

    It compares by these few numbers, however many subsets there are.
    """

    dim: int
    orders: tuple[int, ...] = ()
    given: tuple[Subset, ...] = ()

    def __len__(self) -> int:
        return sum(math.comb(self.dim, order) for order in self.orders) + len(self.given)

    def __iter__(self) -> Iterator[Subset]:
        whole = (itertools.combinations(range(self.dim), order) for order in self.orders)
        return itertools.chain(*whole, self.given)

    @property
    def sizes(self) -> np.ndarray:
        """Each subset's order."""
        whole = np.repeat(self.orders, [math.comb(self.dim, order) for order in self.orders])
        return np.concatenate([whole, [len(subset) for subset in self.given]]).astype(np.int32)

    def by_order(self) -> list[np.ndarray]:
        """An array for each order, with a row for each subset."""
        given = [np.array(list(rows), np.int32) for _, rows in itertools.groupby(self.given, len)]
        return [_all_of_order(self.dim, order) for order in self.orders] + given

    def table(self, width: int) -> np.ndarray:
        """A row for each subset, filled up with `dim`, which selects no input."""
        filled = [filled_up(rows, self.dim, width) for rows in self.by_order()]
        return np.concatenate([np.zeros((0, width), np.int32), *filled])


@dataclasses.dataclass(frozen=True)
class Subsets:
    """Each listed subset is a term. Then come the orders that are `drawn`, since they have too many to list.

    Each of those has a term for each search for a strong subset, and a last one for all its other subsets.
    """

    listed: Listed
    drawn: tuple[int, ...] = ()

    @property
    def dim(self) -> int:
        return self.listed.dim

    @property
    def orders(self) -> tuple[int, ...]:
        return tuple(sorted({*self.listed.orders, *map(len, self.listed.given), *self.drawn}))

    @property
    def top(self) -> int:
        return self.orders[-1]

    @functools.cached_property
    def term_orders(self) -> np.ndarray:
        drawn = np.repeat(self.drawn, [num_searches(order) + 1 for order in self.drawn])
        return np.concatenate([self.listed.sizes, drawn]).astype(np.int32)

    @property
    def num_sampled(self) -> int:
        """How many subsets' worth of points the terms take."""
        return len(self.listed) + sum(num_searches(order) + MAX_LISTED for order in self.drawn)

    def terms_of(self, order: int) -> np.ndarray:
        """The numbers of this order's terms."""
        return np.flatnonzero(self.term_orders == order)

    def split(self) -> list["Subsets"]:
        """The same terms in the same order, one order at a time."""
        whole = [Listed(self.dim, (order,)) for order in self.listed.orders]
        given = [Listed(self.dim, (), tuple(rows)) for _, rows in itertools.groupby(self.listed.given, len)]
        return [*map(Subsets, whole + given), *(Subsets(Listed(self.dim), (order,)) for order in self.drawn)]


def num_searches(order: int) -> int:
    """How often to look for a strong subset of an order that is drawn."""
    return _NUM_SEARCHES if order <= _MAX_SEARCHED_ORDER else 0


def filled_up(rows: np.ndarray, dim: int, width: int) -> np.ndarray:
    """Subsets of one order in rows of this width. `dim` selects no input."""
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=dim)


@functools.lru_cache(maxsize=16)
def _all_of_order(dim: int, order: int) -> np.ndarray:
    """A row for each subset of this order. It must not be written to."""
    inputs = itertools.chain.from_iterable(itertools.combinations(range(dim), order))
    return np.fromiter(inputs, np.int32).reshape(-1, order)


def rank_of(subsets: np.ndarray, dim: int) -> np.ndarray:
    """The places among all those of their order, of ascending subsets along the last axis."""
    order = subsets.shape[-1]
    later = scipy.special.comb(dim - 1 - subsets, order - np.arange(order)).round().astype(np.int64)
    return math.comb(dim, order) - 1 - later.sum(axis=-1)


def as_orders(orders: Orders, dim: int) -> tuple[int, ...]:
    """The sorted orders that a box of this dimension has; None means all of them."""
    if orders is None:
        if dim > MAX_ORDER:
            raise ValueError(
                f"orders=None asks for all 2^{dim} - 1 subsets of {dim} inputs, at 3^{dim} (about "
                f"10^{dim * math.log10(3):.0f}) evaluations of f a sample; the limit is {MAX_ORDER} inputs. "
                "Choose low orders, such as orders=(1, 2, 3)."
            )
        return tuple(range(1, dim + 1))
    given = orders if isinstance(orders, Iterable) and getattr(orders, "ndim", 1) > 0 else [orders]
    asked = sorted({as_count("orders", order) for order in given})
    present = tuple(order for order in asked if order <= dim)
    if not present:
        raise ValueError(
            f"orders {tuple(asked)} selects no subset of {dim} inputs. Use orders from 1 to {dim}."
        )
    if present[-1] > MAX_ORDER:
        raise ValueError(
            f"orders includes {present[-1]}, above the limit of {MAX_ORDER}: one sample costs "
            f"2^{present[-1]} evaluations of f. Choose lower orders, such as orders=(1, 2, 3)."
        )
    return present
