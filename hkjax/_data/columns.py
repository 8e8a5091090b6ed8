"""Column names, which are compared so that two tables are never paired in different orders."""

import itertools
from collections.abc import Hashable, Iterable

Names = tuple[Hashable, ...]

MOST_NAMED = 6


def column_names(table: object) -> Names:
    """A DataFrame's columns, or nothing."""
    # An Arrow table's `columns` are the arrays themselves.
    return tuple(getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", ()))


def entry_names(row: object) -> Names:
    """The names of one example's entries, if it is a Series such as `df.min()`."""
    is_series = hasattr(row, "iloc") and not hasattr(row, "columns")
    return tuple(getattr(row, "index", ())) if is_series else ()


def check_same_order(name: str, names: Names, other: str, other_names: Names) -> None:
    """Refuse columns that the other argument has in other places. Unrelated names go by position."""
    # Numbers are often names by default alone, so they count only if both sides have the same ones.
    is_permutation = set(names) == set(other_names)
    for own, others in zip(names, other_names, strict=False):
        moved = [each for each in (own, others) if each in names and each in other_names]
        if own != others and moved and (is_permutation or isinstance(moved[0], str)):
            raise ValueError(
                f"{name} has the columns {_listed(names)}, but {other} has {_listed(other_names)}: "
                f"{moved[0]!r} is in another place. Select the columns in one order."
            )


def label(names: Names) -> str:
    """A subset of named inputs, in words."""
    return " × ".join(map(str, names))


def some_of(names: Iterable[Hashable]) -> str:
    """The first few, in words."""
    first = list(itertools.islice(names, MOST_NAMED + 1))
    return ", ".join(map(str, first[:MOST_NAMED])) + " and others" * (len(first) > MOST_NAMED)


def _listed(names: Names) -> str:
    return f"[{', '.join(map(repr, names[:8]))}{', …' * (len(names) > 8)}]"
