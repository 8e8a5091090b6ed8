"""Which products make up a product or a composition in the subset algebra.

A subset of the k directions is a bit mask. An array of mixed partials stores one row for each mask
in a sorted tuple, and the masks that it leaves out are zero.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

Masks = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class ProductTable:
    """`result[target] += left[i] * right[j]` for each row (target, i, j) of `terms`, sorted by target.

    In a recurrence the results are appended to `left` as they are made. `stages` then gives the
    first target of each run that needs only earlier runs, and `keep` the rows to return.
    """

    terms: np.ndarray
    num_left: int
    num_right: int
    num_targets: int
    stages: tuple[int, ...] = (0,)
    keep: np.ndarray | None = None

    @functools.cached_property
    def transposes(self) -> tuple["ProductTable", "ProductTable"]:
        """The products that pull a cotangent back to the left operand, and to the right."""
        left = _product(self.terms[:, [1, 0, 2]], self.num_targets, self.num_right, self.num_left)
        right = _product(self.terms[:, [2, 1, 0]], self.num_left, self.num_targets, self.num_right)
        return left, right


def _product(terms: np.ndarray, num_left: int, num_right: int, num_targets: int) -> ProductTable:
    return ProductTable(terms[np.argsort(terms[:, 0], kind="stable")], num_left, num_right, num_targets)


def _submasks(mask: int) -> Iterator[int]:
    part = mask
    while part:
        yield part
        part = (part - 1) & mask
    yield 0


@functools.lru_cache(maxsize=256)
def product_table(left: Masks, right: Masks, wanted: Masks) -> tuple[ProductTable, Masks]:
    """Leibniz's rule, (ab)[S] = Σ a[T] b[S - T] over T ⊆ S, and the wanted masks that it fills."""
    a, b = np.array(left, np.int16), np.array(right, np.int16)
    i, j = np.nonzero(a[:, None] & b == 0)
    chosen = np.isin(a[i] | b[j], wanted)
    i, j = i[chosen], j[chosen]
    masks, targets = np.unique(a[i] | b[j], return_inverse=True)
    terms = np.stack([targets, i, j], axis=1).astype(np.int32)
    return _product(terms, len(left), len(right), len(masks)), tuple(masks.tolist())


@functools.lru_cache(maxsize=256)
def composition_table(inner: Masks, wanted: Masks, order: int) -> tuple[ProductTable, Masks]:
    """The recurrence for g(z), from the derivatives g, g', ... at z's value as the left operand.

    With t the highest direction in S, g⁽ʲ⁾(z)[S] = Σ g⁽ʲ⁺¹⁾(z)[T] z[S - T] over T ⊆ S - {t}.
    That is about 0.75 · 3^k terms for every mask, and a third of it for the top one alone.
    """
    rows = {mask: row for row, mask in enumerate(inner)}
    sums: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def is_nonzero(mask: int, j: int) -> bool:
        if mask and (mask, j) not in sums:
            rest = mask ^ (1 << (mask.bit_length() - 1))
            parts = [part for part in _submasks(rest) if mask ^ part in rows and is_nonzero(part, j + 1)]
            sums[mask, j] = [(part, rows[mask ^ part]) for part in parts]
        return not mask or bool(sums[mask, j])

    masks = tuple(mask for mask in wanted if is_nonzero(mask, 0))
    made = sorted(entry for entry, parts in sums.items() if parts)
    place = {entry: row for row, entry in enumerate([*((0, j) for j in range(order + 1)), *made])}
    terms = [(t, place[part, j + 1], row) for t, (mask, j) in enumerate(made) for part, row in sums[mask, j]]
    stages = np.unique([mask.bit_length() for mask, _ in made], return_index=True)[1]
    keep = np.array([place[mask, 0] for mask in masks])
    array = np.array(terms, np.int32).reshape(-1, 3)
    return ProductTable(array, order + 1, len(inner), len(made), tuple(stages.tolist()), keep), masks
