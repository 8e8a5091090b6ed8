"""The one progress bar. It shows only on long runs, and only where a person is watching."""

import sys
from collections.abc import Collection, Iterator
from typing import Self, TypeVar

T = TypeVar("T")

_SECONDS_BEFORE_BAR = 2.0


class ProgressBar:
    """Counts towards `total`, which is None where it is not known. `layout` is tqdm's `bar_format`."""

    def __init__(self, title: str, total: float | None, is_wanted: bool, layout: str | None = None) -> None:
        self._bar = None
        if is_wanted and _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=title, total=total, bar_format=layout, delay=_SECONDS_BEFORE_BAR, leave=False, miniters=0
            )

    def advance(self, amount: float = 1) -> None:
        if self._bar is not None:
            self._bar.update(amount)

    def show(self, status: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def with_progress(title: str, items: Collection[T], is_wanted: bool) -> Iterator[T]:
    """The items, counted on a bar as each is done."""
    with ProgressBar(title, len(items), is_wanted) as bar:
        for item in items:
            yield item
            bar.advance()


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell, and not a file or a pipe."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
