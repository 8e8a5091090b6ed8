"""Calls that Ctrl-C may end at any time, and the narrowest bracket so far, which is then the result."""

import dataclasses
import signal
import threading
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Self

import numpy as np

from hkjax._budget import Budget
from hkjax._certify.result import Bracket, is_within
from hkjax._enclosures.cells import Enclosure
from hkjax._jaxpr.tracing import precision_notes

INTERRUPTED = "interrupted"


class Interruptible:
    """A context around a whole call, which Ctrl-C leaves quietly."""

    def __init__(self) -> None:
        self.budget = Budget(0, progress=False)
        self.is_interrupted = False

    def watch(self, budget: Budget) -> None:
        """From here on, Ctrl-C also stops the work that spends this."""
        self.budget = budget
        if self.is_interrupted:
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        self._listens = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._listens:
            signal.signal(signal.SIGINT, self._interrupt)
        return self

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        # JAX's garbage collection may swallow the exception, and its compiler may raise another for it.
        self.is_interrupted = self.budget.is_interrupted = True
        raise KeyboardInterrupt

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if self._listens:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self.budget.close()
        self.is_interrupted |= isinstance(error, KeyboardInterrupt)
        return self.is_interrupted


class Narrowing(Interruptible):
    """`best` is the result when the context is left.

    Attributes:
        notes: what the result has to say in any case.
        if_wide: what it has to say unless it converged.
    """

    def __init__(self, start: Bracket) -> None:
        super().__init__()
        self.best = start
        self.notes: tuple[str, ...] = ()
        self.if_wide: tuple[str, ...] = ()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        is_interrupted = super().__exit__(kind, error, trace)
        notes = self.best.notes
        if not self.best.converged:
            reason = (INTERRUPTED,) if is_interrupted else () if notes else (self._reason(),)
            notes += reason + self.if_wide
        self.best = dataclasses.replace(self.best, notes=notes + self.notes)
        return is_interrupted

    def run(self, brackets: Iterator[Bracket], enclosure: Enclosure, rtol: float) -> None:
        """Keep what all the brackets have in common, until that is narrow enough or they end."""
        self.watch(enclosure.budget)
        self.notes = precision_notes(enclosure.graph) + self.notes
        with np.errstate(all="ignore"):
            for found in brackets:
                lower, upper = max(self.best.lower, found.lower), min(self.best.upper, found.upper)
                if lower > upper:
                    raise ArithmeticError(
                        f"The bracket's ends crossed, at {lower!r} and {upper!r}, so an enclosure "
                        "is wrong on this back end or for this function. Please report it."
                    )
                converged = is_within(lower, upper, rtol)
                self.best = Bracket(
                    lower, upper, converged, () if converged else found.notes, found.by_subset
                )
                self.budget.show(lower, upper)
                if converged:
                    return

    def _reason(self) -> str:
        if not self.budget.left:
            return "the budget ended; a larger one narrows it"
        if self.best.lower <= 0 <= self.best.upper:
            return "the bracket holds zero, so it cannot meet rtol"
        return "rounding or memory keeps it wider than rtol"
