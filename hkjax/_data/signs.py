"""The signs that a caller asks of a function's mixed partials."""

import numbers
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, TypeAlias

from hkjax._data.columns import Names
from hkjax._data.variables import positions
from hkjax._stored import stored
from hkjax._types import Subset

# From an input or a tuple of inputs, by index or by name, to +1, -1 or 0.
SignsLike: TypeAlias = Mapping[Hashable, int]


@stored
class Sign(NamedTuple):
    subset: Subset
    value: int


def read_signs(signs: SignsLike, names: Names, unordered: Collection[int] = ()) -> tuple[Sign, ...]:
    """By ascending order. The inputs have these names, and those that are `unordered` can only have a 0."""
    if not isinstance(signs, Mapping):
        raise TypeError(f"signs is a {type(signs).__name__}. Pass a mapping, as in {{0: +1, (1, 2): 0}}.")
    if not signs:
        raise ValueError("signs is empty. Give at least one input a sign.")
    found: dict[Subset, int] = {}
    for key, value in signs.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or value not in (-1, 0, 1):
            raise ValueError(f"signs gives {key!r} the value {value!r}, which is no sign. Use +1, -1 or 0.")
        members = key if isinstance(key, tuple) and key not in names else [key]
        if any(isinstance(each, str) for each in members) and names == tuple(range(len(names))):
            raise ValueError(
                f"signs names {key!r}, but the inputs have no names. Use indices, or pass a DataFrame, or a "
                "box made from one, as in domain=Box.from_data(table)."
            )
        subset = tuple(sorted(positions("signs", members, names)))
        if not subset or len(set(subset)) < len(subset):
            raise ValueError(
                f"signs has the key {key!r}, which is empty or repeats an input. Name each once."
            )
        if value and (lacking := [names[j] for j in subset if j in unordered]):
            raise ValueError(
                f"signs gives {key!r} the sign {value:+}, but {lacking[0]!r} is an unordered category, which "
                "can only have 0. Make it an ordered Categorical, a Polars Enum or integers."
            )
        if found.setdefault(subset, round(value)) != value:
            raise ValueError(f"signs gives {key!r} two different signs, under two keys. Keep one of them.")
    return tuple(Sign(subset, found[subset]) for subset in sorted(found, key=lambda each: (len(each), each)))


def as_key_of(sign: Sign, names: Names) -> Hashable:
    """An input's name, or a tuple of them."""
    own = tuple(names[j] for j in sign.subset)
    return own[0] if len(own) == 1 else own
