"""What `certify.signs` returns."""

import dataclasses
import math
from collections.abc import Hashable

import numpy as np

from hkjax._box import Box
from hkjax._claims import Kind, Result, show
from hkjax._data.columns import Names
from hkjax._stored import stored

_MOST_SHOWN = 12


@stored
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SignVerdict(Result):
    """Whether a function has some signs over a whole box. Its `kind` is that of `worst_breach`.

    Attributes:
        holds: True with a proof, False with a counterexample, or None if the work ended before either.
        signs: the signs that were asked for, by the inputs' names where they have any.
        settled: the share of the box on which every sign is proved.
        breaches: for each key of `signs`, the most that its partial can have of the wrong sign anywhere in
            the box. It is 0 for a sign that is proved, and infinite where a jump or a pole is not ruled out.
        failed: the key of the sign that is refuted.
        counterexample: shaped like one input: a point at which that sign fails.
        cell: a box around that point, whose corner sum in the sign's inputs has the wrong sign. At a jump or
            a kink, this is the refutation, since the partial may not show it.
        box: the box that all this is about.

    Examples:
        >>> import hkjax
        >>> verdict = hkjax.certify.signs(lambda x: x[0] * x[1], hkjax.Box([-1, -1], [1, 1]), {0: +1})
        >>> verdict.holds, verdict.failed, bool(verdict.counterexample[1] < 0)
        (False, 0, True)
    """

    holds: bool | None
    signs: dict[Hashable, int]
    settled: float
    breaches: dict[Hashable, float]
    box: Box
    failed: Hashable = None
    counterexample: np.ndarray | None = None
    cell: Box | None = None
    notes: tuple[str, ...] = ()
    _names: Names = ()

    kind = Kind.UPPER_BOUND

    @property
    def worst_breach(self) -> float:
        """The largest of `breaches`."""
        return max(self.breaches.values())

    def __bool__(self) -> bool:
        """Only a proof is true, so `assert certify.signs(...)` means what it says."""
        return self.holds is True

    def _headline(self) -> str:
        if self.holds is None:
            return f"undecided, and proved on {math.floor(1e4 * self.settled) / 100:g}% of the box"
        return (
            "proved over the whole box"
            if self.holds
            else f"refuted: it is false that {self.promise(self.failed)}"
        )

    def _details(self) -> list[str]:
        lines = [f"{self.promise(key)}: {self._status(key)}" for key in self.signs]
        if self.counterexample is not None:
            pairs = zip(self._names[:_MOST_SHOWN], self.counterexample.flat, strict=False)
            more = ", …" * (len(self._names) > _MOST_SHOWN)
            lines.append(
                f"counterexample: {', '.join(f'{title(name)} = {x:.6g}' for name, x in pairs)}{more}"
            )
        return [*lines, *(f"note: {note}" for note in self.notes)]

    def _status(self, key: Hashable) -> str:
        if self.holds is False and key == self.failed:
            return "false"
        if not self.breaches[key]:
            return "proved"
        if self.holds is False or self.breaches[key] == math.inf:  # A counterexample ends the search early.
            return "undecided"
        bound = 1.01 * self.breaches[key]  # so that the printed digits are a bound too
        return f"undecided, with a partial of the wrong sign of at most {show(bound, 3)}"

    def promise(self, key: Hashable) -> str:
        """One of the signs in words."""
        *others, last = map(title, inputs_of(key, self._names))
        if not others:
            verb = {1: "never falls as {} rises", -1: "never rises as {} rises", 0: "does not depend on {}"}
            return "f " + verb[self.signs[key]].format(last)
        how = {1: "reinforce each other", -1: "offset each other", 0: "do not interact"}
        if len(others) > 1:
            how |= {1: "have no negative interaction", -1: "have no positive interaction"}
        return f"{', '.join(others)} and {last} {how[self.signs[key]]}"


def inputs_of(key: Hashable, names: Names) -> Names:
    return key if isinstance(key, tuple) and key not in names else (key,)


def title(name: Hashable) -> str:
    return f"x{name}" if isinstance(name, int) else str(name)
