"""Visiting rare levels more often than their frequency, with weights that keep the mean unbiased."""

from typing import NamedTuple

import numpy as np

_FEWEST_VISITS = 32


class Frequencies(NamedTuple):
    """The masses of an input's levels, which add up to 1."""

    masses: np.ndarray

    def chances(self, count: int) -> np.ndarray:
        """Those with which to draw so many. At least half of each one's mass is kept."""
        floor = min(_FEWEST_VISITS / count, 1 / len(self.masses))
        raised = np.where(self.masses > 0, np.maximum(self.masses, floor), 0)
        return raised / raised.sum()

    def draw(self, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A level for each of these uniform numbers, and its weight. There are `count` draws in all."""
        chances = self.chances(count)
        chosen = np.minimum(np.searchsorted(chances.cumsum(), shares, side="right"), chances.nonzero()[0][-1])
        return chosen, self.masses[chosen] / chances[chosen]
