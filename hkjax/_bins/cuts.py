"""One column cut into bins."""

import dataclasses

import numpy as np

from hkjax._stored import stored


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class Cut:
    """A value's bin is the number of `edges` below it.

    The bins form a tree whose root is the `anchor`: two chains if they have an order, and else a star.
    Any bin of missing values comes last, past an edge at ∞. NaN represents it, and it hangs from the anchor.
    """

    edges: np.ndarray
    representatives: np.ndarray
    anchor: int
    is_ordered: bool = True

    def __len__(self) -> int:
        return len(self.representatives)

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.representatives[-1]))

    def with_gaps(self) -> "Cut":
        """The same, with a bin for missing values."""
        edges, values = (
            np.append(each, each.dtype.type(last))
            for each, last in ((self.edges, np.inf), (self.representatives, np.nan))
        )
        return dataclasses.replace(self, edges=edges, representatives=values)

    @property
    def parents(self) -> np.ndarray:
        """The next bin on each one's way to the anchor, which is its own parent."""
        bins = np.arange(len(self))
        is_in_chain = self.is_ordered & ~np.isnan(self.representatives)
        return np.where(is_in_chain, bins - np.sign(bins - self.anchor), self.anchor)

    def totals_beyond(self, counts: np.ndarray, axis: int) -> np.ndarray:
        """Along one axis, each bin's count plus those of the bins beyond it, seen from the anchor."""
        counts = np.moveaxis(counts, axis, 0)
        totals = counts.copy()
        if self.is_ordered:
            totals[: self.anchor] = counts[: self.anchor].cumsum(axis=0)
            downwards = slice(len(self) - 1 - self.has_gaps, self.anchor, -1)
            totals[downwards] = counts[downwards].cumsum(axis=0)
        totals[self.anchor] = counts.sum(axis=0)
        return np.moveaxis(totals, 0, axis)


def cut_by_mass(values: np.ndarray, most: int) -> Cut:
    """Up to `most` bins of about equal mass. Equal values share a bin, whose median represents it."""
    distinct, counts = np.unique(values, return_counts=True)
    last = np.arange(len(distinct) - 1) if len(distinct) <= most else _last_of_each_bin(counts, most)
    ends = np.append(counts.cumsum()[last], len(values))  # in the sorted values
    starts = np.append(0, ends[:-1])
    representatives = np.sort(values)[(starts + ends - 1) // 2]
    anchor = int(np.searchsorted(ends, len(values) / 2))
    return Cut(_between(distinct[last], distinct[last + 1]), representatives, anchor)


def cut_by_level(values: np.ndarray, levels: np.ndarray) -> Cut:
    """A bin for each of the ascending levels, in no order. The commonest is the anchor."""
    anchor = int(np.bincount(np.searchsorted(levels, values)).argmax())
    return Cut(_between(levels[:-1], levels[1:]), levels, anchor, is_ordered=False)


def cut_evenly(lower: float, upper: float, count: int, dtype: np.dtype) -> Cut:
    """Bins of one width, represented by their centres. Those that rounding makes equal are one."""
    centres = np.unique((lower + (upper - lower) * (np.arange(count) + 0.5) / count).astype(dtype))
    return Cut(_between(centres[:-1], centres[1:]), centres, (len(centres) - 1) // 2)


def capped(masses: np.ndarray, num_bins: int) -> tuple[np.ndarray, float]:
    """The distinct values' masses, cut off at one bin's share of what then remains, and that share.

    A value that would fill several bins so takes only one, which leaves the others to the rest.
    """
    largest = np.sort(masses[masses > 0])[::-1]
    rest = largest[::-1].cumsum()[::-1][:num_bins]  # all of it, all but the largest, and so on
    share = float((rest / (num_bins - np.arange(len(rest)))).min())
    return np.minimum(masses, share), share


def _last_of_each_bin(counts: np.ndarray, most: int) -> np.ndarray:
    """The index of the largest distinct value in each bin but the top one."""
    counted, share = capped(counts, most)
    middles = counted.cumsum() - counted / 2
    return np.flatnonzero(np.diff(middles // share))


def _between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Midpoints, which stay under `above` even where the two are neighbouring floats."""
    middles = below / 2 + above / 2
    return np.where(middles < above, middles, below)
