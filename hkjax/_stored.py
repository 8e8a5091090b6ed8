"""How a class comes to be pickled through `hkjax.storage`, where it needs a row too."""

from typing import Any, TypeVar, cast

from hkjax.storage import new

T = TypeVar("T")


def stored(cls: type[T]) -> type[T]:
    """Marks a class that users may pickle, or that is a part of one."""

    def reduce(self: T, protocol: int) -> tuple[object, ...]:
        usual = cast(tuple[Any, ...], object.__reduce_ex__(self, max(protocol, 2)))
        if type(self) is not cls:  # a subclass of the user's own
            return usual
        _, (_, *arguments), *rest = usual
        return new, (cls.__name__, *arguments), *rest

    cls.__reduce_ex__ = reduce  # type: ignore[assignment, method-assign]
    return cls
