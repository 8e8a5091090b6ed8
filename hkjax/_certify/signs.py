"""`certify.signs`: its arguments, and the verdict that the search's state amounts to."""

import dataclasses
import math

import numpy as np

from hkjax._box import Box, Domain, as_box, columns_of
from hkjax._certify import sign_program
from hkjax._certify.functions import enclose
from hkjax._certify.interpolation import DEFAULT_BUDGET
from hkjax._certify.narrowing import INTERRUPTED, Interruptible
from hkjax._certify.sign_result import SignVerdict
from hkjax._certify.sign_search import Claim, SignSearch, State
from hkjax._data.signs import Sign, SignsLike, as_key_of, read_signs
from hkjax._enclosures.cells import Enclosure
from hkjax._jaxpr.tracing import precision_notes
from hkjax._types import Model


def signs(
    f: Model, box: Domain, signs: SignsLike, *, budget: float = DEFAULT_BUDGET, progress: bool = True
) -> SignVerdict:
    """Prove that f has these signs over the whole box, or find a point at which one fails.

    The sign +1 in one input says that f never falls as it rises. In several, it says that no corner sum in
    them is negative, which for a smooth f is the sign of its mixed partial. The sign 0 says that they do not
    interact. Only f's form can prove a 0, and a partial that touches zero often stays undecided.

    Args:
        f: maps one example to one number.
        box: a `Box`, or an integer d for the unit cube. `Box.from_data(frame)` gives the inputs names.
        signs: maps an input, or a tuple of inputs, to +1, -1 or 0. An input is an index or a name.
        budget: it stops after this much work, roughly in seconds on two cores.
        progress: whether a long run shows a progress bar. Interrupting it returns what is settled so far.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> hkjax.certify.signs(lambda x: jnp.exp(x[0] - x[1]) + x[2], 3, {0: +1, 1: -1, (0, 2): 0})
        SignVerdict(proved over the whole box)
          f never falls as x0 rises: proved
          f never rises as x1 rises: proved
          x0 and x2 do not interact: proved
    """
    box = as_box(box, "box")
    names = columns_of(box) or tuple(range(box.dim))
    asked = read_signs(signs, names)
    values = {as_key_of(sign, names): sign.value for sign in asked}
    verdict = SignVerdict(None, values, 0.0, dict.fromkeys(values, math.inf), box, _names=names)
    with Interruptible() as work, np.errstate(all="ignore"):
        function = enclose(f, box, "signs", budget, progress)
        work.watch(function.budget)
        verdict = dataclasses.replace(verdict, notes=precision_notes(function.graph))
        for state in _search(function, asked).run():
            verdict = _as_verdict(verdict, state, function)
            function.budget.say(f"{state.settled:.2%} settled")
    if verdict.holds is not None:
        return verdict
    reason = INTERRUPTED if work.is_interrupted else _TOO_FINE if work.budget.left else _BUDGET_ENDED
    return dataclasses.replace(verdict, notes=(reason, *verdict.notes))


_BUDGET_ENDED = "the budget ended; a larger one may settle it, unless a partial touches zero or f has a jump"
_TOO_FINE = "no cell is small enough: a partial touches zero, or f has a jump, a pole or a NaN"


def _search(function: Enclosure, asked: tuple[Sign, ...]) -> SignSearch:
    program = sign_program.with_partials(function.program, [sign.subset for sign in asked])
    partials = function.with_program(program)
    claims = []
    for sign, is_signed in zip(asked, sign_program.are_signed_by_form(partials, asked).tolist(), strict=True):
        is_zero = sign_program.is_zero_by_form(function, sign.subset)
        claims.append(
            Claim(sign, is_zero, is_signed, not is_zero and sign_program.is_rough(function, sign.subset))
        )
    return SignSearch(function, partials, claims)


def _as_verdict(verdict: SignVerdict, state: State, function: Enclosure) -> SignVerdict:
    breaches = dict(zip(verdict.signs, state.worst.tolist(), strict=True))
    verdict = dataclasses.replace(verdict, settled=float(state.settled), breaches=breaches)
    if state.breach is None:
        return dataclasses.replace(verdict, holds=state.is_covered or None)
    claim, center, half = state.breach
    low, point, high = (
        (function.lower + function.width * (center + side * half)).reshape(verdict.box.shape)
        for side in (-1, 0, 1)
    )
    failed = list(verdict.signs)[claim]
    return dataclasses.replace(verdict, holds=False, failed=failed, counterexample=point, cell=Box(low, high))
