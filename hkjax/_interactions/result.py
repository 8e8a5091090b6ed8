"""What `interactions` returns."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from hkjax import _html
from hkjax._checks import as_count
from hkjax._claims import Kind, Result, Statement
from hkjax._data.columns import Names, label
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
        reliable: false if a value is not finite, a few samples carry a strong one, or a box's corners
            contradict them. The notes say which.
        notes: how the values were taken, and what was not examined.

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

    kind = Kind.ESTIMATE

    @property
    def by_subset(self) -> dict[Names, float]:
        """Each subset's value, keyed by its inputs' names in the order of `names`."""
        return dict(zip(self._named(slice(None)), self._values.tolist(), strict=True))

    @property
    def stderr_by_subset(self) -> dict[Names, float]:
        """The standard errors of `by_subset`, with an allowance for rounding. Rows count as a sample."""
        return dict(zip(self._named(slice(None)), self._errors.tolist(), strict=True))

    def strongest(self, count: int = 5, *, order: int | None = None) -> dict[Names, float]:
        """The largest values of this order, or of any above 1 that was examined, largest first."""
        best = self._ranked(order)[: as_count("count", count)]
        return dict(zip(self._named(best), self._values[best].tolist(), strict=True))

    def to_frame(self) -> PyTree:
        """A row for each subset, by order and then largest first: inputs, order, value and stderr.

        It is a DataFrame of the library that the rows came in, or else of pandas.
        """
        import narwhals.stable.v2 as nw

        rows, library = np.lexsort((-self._values, self._orders)), self._library or "pandas"
        inputs: list[tuple[Hashable, ...]] | list[list[str]] = self._named(rows)
        if library != "pandas":  # The others hold lists of one type.
            inputs = [list(map(str, each)) for each in inputs]
        columns = {
            "inputs": inputs,
            "order": self._orders[rows],
            "value": self._values[rows],
            "stderr": self._errors[rows],
        }
        return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]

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

    def _table(self) -> dict[str, list[tuple[str, str]]]:
        """Under a heading for each order, its strongest subsets and their values."""
        table = {}
        for order in np.unique(self._orders).tolist():
            ranked = self._ranked(order)
            best = ranked[:_NUM_SHOWN]
            heading = f"order {order}" + f", the strongest of {len(ranked):,}" * (len(ranked) > len(best))
            numbers = [Statement(Kind.ESTIMATE, self._values[i], self._errors[i]).number(4) for i in best]
            table[heading] = list(zip(map(label, self._named(best)), numbers, strict=True))
        return table

    def _headline(self) -> str:
        return f"estimates for {len(self.names):,} inputs {self._where}, from {self.num_samples:,} points"

    def _details(self) -> list[str]:
        table = self._table()
        width = max((len(name) for rows in table.values() for name, _ in rows), default=0)
        lines = []
        for heading, rows in table.items():
            lines += [heading, *(f"  {name:{width}}  {number}" for name, number in rows)]
        return [*lines, *(f"note: {note}" for note in self.notes)]

    def _repr_html_(self) -> str:
        return _html.page("Interactions", self._headline(), self._table(), self.notes)


def pair_matrix(result: Interactions) -> np.ndarray:
    """Each pair's value, and NaN on the diagonal and for pairs that were not examined."""
    matrix, is_pair = np.full((len(result.names),) * 2, np.nan), result._orders == 2
    if is_pair.any():
        first, second = result._subsets[is_pair, :2].T
        matrix[first, second] = matrix[second, first] = result._values[is_pair]
    return matrix
