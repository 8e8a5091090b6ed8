"""A table as a source outside `jit`, with its row weights, its rare levels and its missing values.

A discrete input's two ends are independent draws of its levels. So is the state of a column with gaps: if one
end is missing, the difference is between that and a value, and if neither is, it is a slope as usual.
"""

import functools
from typing import NamedTuple

import numpy as np

from hkjax._data.discreteness import find_levels
from hkjax._data.variables import Variables
from hkjax._differences import Ends
from hkjax._sequences import host_generator, to_unit
from hkjax._terms.sources import Draws, HostSource, cells_around, with_cells
from hkjax._terms.tempering import Frequencies
from hkjax._types import Array


class _States(NamedTuple):
    """The levels of a discrete input, or whether a numeric one is missing."""

    columns: np.ndarray
    values: np.ndarray  # (state, column)
    of_row: np.ndarray
    frequencies: Frequencies
    is_discrete: bool


class DealtRows(HostSource):
    """Rows shuffled and dealt out to the replicates, so that none is used more often than another."""

    def __init__(
        self,
        table: np.ndarray,
        weights: np.ndarray | None,
        variables: Variables,
        dtype: np.dtype,
        step: float,
        power: int,
        seed: np.ndarray,
    ) -> None:
        self.table, self.variables, self.step, self.power = (
            np.asarray(table, np.float64),
            variables,
            step,
            power,
        )
        self.masses = np.full(len(table), 1 / len(table)) if weights is None else weights / weights.sum()
        self._seed, self._is_missing = seed, np.isnan(self.table)
        self.lower, self.upper = (np.nan_to_num(side.reduce(self.table)) for side in (np.fmin, np.fmax))
        # From the least value, so that a constant column has no spread from rounding.
        self._means = self.lower + self._mean(self.table - self.lower)
        self._deviations = np.sqrt(self._mean(np.square(self.table - self._means)))
        self._scales = self._deviations.astype(dtype)

    @property
    def scales(self) -> Array:
        return self._scales

    @property
    def inputs_with_gaps(self) -> np.ndarray:
        return np.unique(np.array(self.variables.of_column)[self._is_missing.any(axis=0)])

    def num_coordinates(self, order: int, has_cells: bool) -> int:
        return max(has_cells * 2 * len(self._states), 1)

    def counts(self, asked: int, num_replicates: int) -> np.ndarray:
        num_rows = min(max(asked, 2), len(self.table))
        # Only the drawn states differ from one use of a row to the next.
        uses = -(-asked // num_rows) if self._states else 1
        return np.bincount(np.arange(num_rows) % num_replicates) << (uses - 1).bit_length()

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to so many distinct rows, and their weights with a mean of 1. Rare states are among them.

        This is priority sampling (Duffield, Lund and Thorup, 2007).
        """
        boosts = np.ones(len(self.table))
        for states in self._states:
            chances = states.frequencies.chances(count)
            boosts = np.maximum(boosts, (chances / states.frequencies.masses)[states.of_row])
        sizes = boosts * self.masses
        priorities = sizes / (1 - host_generator(self._seed, 0).random(len(sizes)))
        ranked = np.argsort(-priorities)
        chosen, threshold = ranked[:count], priorities[ranked[count]] if count < len(ranked) else 0
        weights = self.masses[chosen] * np.maximum(threshold / sizes[chosen], 1)
        return chosen, weights / weights.mean()

    def draw(self, fractions: np.ndarray, places: np.ndarray, count: int, has_cells: bool) -> Draws:
        (replicate, index), dtype = places, self.scales.dtype
        uses = max(count // len(self.table), 1)
        turn = index // uses * (replicate.max() + 1) + replicate
        rows, weights = (each.take(turn, mode="wrap") for each in self.choose(count))
        draws = (
            self._with_cells(rows, fractions, count) if has_cells else Draws(self.table[rows].astype(dtype))
        )
        return draws._replace(weights=weights.astype(dtype))

    def scale_errors(self) -> np.ndarray:
        """For each input, the relative standard error of its scale, or of its levels' frequencies."""
        standard = (self.table - self._means) / np.where(self._deviations > 0, self._deviations, np.nan)
        influences = np.nan_to_num((np.square(standard) - 1) / 2)
        variances = (np.square(self.masses) @ np.square(influences))[self.variables.first_columns]
        for columns, _, of_row, (masses,), is_discrete in self._states:
            if is_discrete and len(masses) > 1:
                # Two draws differ with this chance. Among several levels, it also matters which ones do.
                differ = 1 - masses @ masses
                squares = np.square(2 * (1 - masses - differ) / differ) + (len(masses) > 2)
                variances[self.variables.of_column[columns[0]]] = np.square(self.masses) @ squares[of_row]
        return np.sqrt(variances)

    def _with_cells(self, rows: np.ndarray, fractions: np.ndarray, count: int) -> Draws:
        points, is_jump = self.table[rows], self.variables.discrete_columns[None].repeat(len(rows), axis=0)
        values = self._filled[rows]
        ends, weights = self._cells(values), np.ones(points.shape)
        unit = np.asarray(to_unit(fractions, np.dtype(np.float64)))
        for number, states in enumerate(self._states):
            shares = unit[:, number], unit[:, len(self._states) + number]
            drawn = [states.frequencies.draw(each, count) for each in shares]
            own, both = states.columns, [states.values[chosen] for chosen, _ in drawn]
            weights[:, own[0]] = drawn[0][1] * drawn[1][1]
            if not states.is_discrete:
                is_jump[:, own] = (both[0] + both[1]) > 0
                present = [np.where(is_jump[:, own], values[:, own], end[:, own]) for end in ends]
                both = [np.where(is_gap, np.nan, end) for is_gap, end in zip(both, present, strict=True)]
            ends.low[:, own], ends.high[:, own] = both
        draws = with_cells(points, ends, self.scales)
        factors = np.where(is_jump, 1, np.asarray(draws.factors)) * weights ** (1 / self.power)
        return draws._replace(factors=factors.astype(self.scales.dtype))

    def _cells(self, points: np.ndarray) -> Ends:
        """Widened to values that the column takes, since a model may accept no others."""
        low, high = map(np.array, cells_around(points, self.lower, self.upper, self.step * self._deviations))
        for j in np.flatnonzero(~self.variables.discrete_columns):
            values = self._ascending[j]
            low[:, j] = values[np.searchsorted(values, low[:, j], "right") - 1]
            high[:, j] = values[np.minimum(np.searchsorted(values, high[:, j]), len(values) - 1)]
        return Ends(low, high)

    def _mean(self, by_cell: np.ndarray) -> np.ndarray:
        """Each column's weighted mean, over the rows that have it."""
        if not self._is_missing.any():
            return self.masses @ by_cell
        totals = self.masses @ np.where(self._is_missing, 0, by_cell)
        return totals / np.maximum(self.masses @ ~self._is_missing, np.finfo(float).tiny)

    @functools.cached_property
    def _ascending(self) -> np.ndarray:
        return np.sort(self.table.T)

    @functools.cached_property
    def _filled(self) -> np.ndarray:
        """The table with another row's value in each gap, for a cell to lie around."""
        filled, rng = (
            self.table.copy() if self._is_missing.any() else self.table,
            host_generator(self._seed, 1),
        )
        for j in np.flatnonzero(self._is_missing.any(axis=0) & ~self._is_missing.all(axis=0)):
            is_gap = self._is_missing[:, j]
            masses = self.masses[~is_gap]
            filled[is_gap, j] = rng.choice(self.table[~is_gap, j], is_gap.sum(), p=masses / masses.sum())
        return filled

    @functools.cached_property
    def _states(self) -> list[_States]:
        found, of_column = [], np.array(self.variables.of_column)
        for variable in np.union1d(self.inputs_with_gaps, np.flatnonzero(self.variables.is_discrete)):
            columns, is_discrete = np.flatnonzero(of_column == variable), self.variables.is_discrete[variable]
            values, of_row = find_levels(
                self.table[:, columns] if is_discrete else 1.0 * self._is_missing[:, columns]
            )
            found.append(
                _States(columns, values, of_row, Frequencies(np.bincount(of_row, self.masses)), is_discrete)
            )
        return found
