"""What `interactions` returns."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from hkjax import _html
from hkjax._checks import as_count
from hkjax._claims import Kind, Result, Statement
from hkjax._data.columns import Names, label
from hkjax._data.frames import as_frame
from hkjax._stored import stored
from hkjax._types import PyTree

_NUM_SHOWN = 5


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Interactions(Result):
    """An estimate for each subset of the inputs that was examined, by name.

    Attributes:
        names: the inputs: columns and groups. A column without a name has its index.
        num_samples: the points that each value is a mean over.
        reliable: false if a value is not finite, a few samples or wild cells carry a strong one, or a
            box's corners or a shorter step contradict them. The notes say which.
        notes: how the values were taken, and what was not examined.
        score: for a fitted model, which of its outputs f is.
        collinear: sets of inputs that the rows cannot tell apart.

    Examples:
        >>> import hkjax
        >>> t = hkjax.interactions(lambda x: x[0] * x[1] + 2 * x[1] * x[2], 3)
        >>> {subset: round(value, 3) for subset, value in t.strongest(2).items()}
        {(1, 2): 2.0, (0, 1): 1.0}
    """

    names: Names
    num_samples: int
    reliable: bool
    notes: tuple[str, ...]
    _where: str
    _library: str | None  # that of the caller's DataFrame
    _subsets: np.ndarray  # (subset, highest order): inputs, filled up with len(names)
    _values: np.ndarray
    _errors: np.ndarray
    score: str | None = None
    collinear: tuple[Names, ...] = ()
    _shares: np.ndarray | None = None  # NaN where there is none; format 2 has none at all
    _num_for_shares: int = 0

    kind = Kind.ESTIMATE

    @property
    def by_subset(self) -> dict[Names, float]:
        """Each subset's value, keyed by its inputs' names in the order of `names`."""
        return dict(zip(self._named(slice(None)), self._values.tolist(), strict=True))

    @property
    def stderr_by_subset(self) -> dict[Names, float]:
        """The standard errors of `by_subset`, with an allowance for rounding. Rows count as a sample."""
        return dict(zip(self._named(slice(None)), self._errors.tolist(), strict=True))

    @property
    def share_by_subset(self) -> dict[Names, float]:
        """For the strongest inputs and pairs, their effects' shares of f's variance.

        They may rest on fewer rows than the values. `hkjax.effect` takes all, and gives an error.
        """
        known = np.flatnonzero(~np.isnan(self._all_shares))
        return dict(zip(self._named(known), self._all_shares[known].tolist(), strict=True))

    def strongest(self, count: int = 5, *, order: int | None = None) -> dict[Names, float]:
        """The largest values of this order, or of any above 1 that was examined, largest first."""
        best = self._ranked(order)[: as_count("count", count)]
        return dict(zip(self._named(best), self._values[best].tolist(), strict=True))

    def to_frame(self) -> PyTree:
        """A row for each subset, by order and then largest first: inputs, order, value, stderr and share.

        The share is NaN for all but the strongest inputs and pairs. It is a DataFrame of the library
        that the rows came in, or else of pandas.
        """
        rows, library = np.lexsort((-self._values, self._orders)), self._library or "pandas"
        inputs: list[tuple[Hashable, ...]] | list[list[str]] = self._named(rows)
        if library != "pandas":  # The others hold lists of one type.
            inputs = [list(map(str, each)) for each in inputs]
        columns: dict[str, object] = {
            "inputs": inputs,
            "order": self._orders[rows],
            "value": self._values[rows],
            "stderr": self._errors[rows],
            "share": self._all_shares[rows],
        }
        return as_frame(columns, library)

    @property
    def _all_shares(self) -> np.ndarray:
        return np.full(len(self._values), np.nan) if self._shares is None else self._shares

    @property
    def _orders(self) -> np.ndarray:
        return (self._subsets < len(self.names)).sum(axis=1)

    def _named(self, rows: np.ndarray | slice) -> list[Names]:
        count = len(self.names)
        return [tuple(self.names[j] for j in row if j < count) for row in self._subsets[rows].tolist()]

    def _ranked(self, order: int | None) -> np.ndarray:
        orders = self._orders
        if order is None:
            chosen = np.flatnonzero(orders >= min(orders.max(initial=1), 2))
        else:
            chosen = np.flatnonzero(orders == as_count("order", order))
        return chosen[np.argsort(-self._values[chosen], kind="stable")]

    def _table(self) -> dict[str, list[tuple[str, str, str]]]:
        """Under a heading for each order, its strongest subsets, their values and their shares."""
        table = {}
        for order in np.unique(self._orders).tolist():
            ranked = self._ranked(order)
            best = ranked[:_NUM_SHOWN]
            heading = f"order {order}" + f", the strongest of {len(ranked):,}" * (len(ranked) > len(best))
            numbers = [Statement(Kind.ESTIMATE, self._values[i], self._errors[i]).number(4) for i in best]
            shares = [
                "" if np.isnan(each) else f"share ≈ {_percent(each)}" for each in self._all_shares[best]
            ]
            table[heading] = list(zip(map(label, self._named(best)), numbers, shares, strict=True))
        return table

    def _headline(self) -> str:
        return f"estimates for {len(self.names):,} inputs {self._where}, from {self.num_samples:,} points"

    def _details(self) -> list[str]:
        table = self._table()
        cells = [row for rows in table.values() for row in rows]
        first, second = (max((len(row[column]) for row in cells), default=0) for column in (0, 1))
        lines = []
        for heading, rows in table.items():
            lines += [
                heading,
                *(f"  {name:{first}}  {number:{second}}  {share}".rstrip() for name, number, share in rows),
            ]
        return [*lines, *(f"note: {note}" for note in self._all_notes())]

    def _all_notes(self) -> tuple[str, ...]:
        of_shares = (
            f"a share is that of the subset's effect in f's variance, from {self._num_for_shares:,} points"
        )
        return (*self.notes, of_shares) if self._num_for_shares else self.notes

    def _repr_html_(self) -> str:
        return _html.page("Interactions", self._headline(), self._table(), self._all_notes())


def _percent(share: float) -> str:
    """To about two digits, down to a hundredth of a per cent."""
    return f"{share:.{0 if share >= 0.1 else 1 if share >= 0.01 else 2}%}"


def pair_matrix(result: Interactions) -> np.ndarray:
    """Each pair's value, and NaN on the diagonal and for pairs that were not examined."""
    matrix, is_pair = np.full((len(result.names),) * 2, np.nan), result._orders == 2
    if is_pair.any():
        first, second = result._subsets[is_pair, :2].T
        matrix[first, second] = matrix[second, first] = result._values[is_pair]
    return matrix
