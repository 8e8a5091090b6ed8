"""Following a non-smooth value to see whether it cancels, as the maximum does in softmax."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hkjax._jaxpr.graph import Step
from hkjax._jaxpr.patterns import reorders_axes
from hkjax._jaxpr.registry import Form, known


class Kink(NamedTuple):
    """A kink or a jump on the input's way."""

    primitive: str
    label: str  # what the user wrote
    smoothness: float  # the highest order of partials that autodiff gets right


@dataclasses.dataclass(frozen=True, eq=False)
class Shift:
    """Says that a value is `s + power * m`, or `s * exp(power * m)`, with s free of m.

    m is the non-smooth array in slot `source`. `elements` gives, for each element of the value,
    the element of m that it involves. `causes` are the kinks that count unless m cancels.
    """

    source: int
    elements: np.ndarray
    causes: frozenset[Kink]
    power: int = 1
    exponential: bool = False


def follow(
    step: Step, shifts: Sequence[Shift | None], is_zero: Sequence[bool], shape: tuple[int, ...]
) -> Shift | None:
    """The shift in the step's result, of power 0 if it has cancelled; None if it cannot be followed."""
    present = [shift for shift in shifts if shift is not None]
    shift, name = present[0], step.name
    if len(step.outputs) != 1 or any(_differ(shift, other, shape) for other in present[1:]):
        return None
    powers = [0 if other is None else other.power for other in shifts]
    if name in (("mul", "div") if shift.exponential else ("add", "sub")):
        power = powers[0] + (powers[1] if name in ("mul", "add") else -powers[1])
        return dataclasses.replace(shift, power=power, elements=np.broadcast_to(shift.elements, shape))
    if name == ("log" if shift.exponential else "exp"):
        return dataclasses.replace(shift, exponential=not shift.exponential)
    if name == "neg":
        return shift if shift.exponential else dataclasses.replace(shift, power=-shift.power)
    if shift.exponential and name in ("add", "sub", "select_n", "abs"):
        terms = list(zip(powers, is_zero, strict=True))[name == "select_n" :]
        if all(power == shift.power or zero for power, zero in terms):
            return dataclasses.replace(shift, elements=np.broadcast_to(shift.elements, shape))
    if shifts[0] is None or len(present) > 1:
        return None
    elements = _move(step, shift, shape)
    return None if elements is None else dataclasses.replace(shift, elements=elements)


def _differ(a: Shift, b: Shift, shape: tuple[int, ...]) -> bool:
    if a.source != b.source or a.exponential != b.exponential:
        return True
    return not np.array_equal(a.elements, b.elements) and not (
        all(x.elements.ndim in (0, len(shape)) for x in (a, b))
        and all(
            size in (1, full) for x in (a, b) for size, full in zip(x.elements.shape, shape, strict=False)
        )
        and np.all(a.elements == b.elements)
    )


def _move(step: Step, shift: Shift, shape: tuple[int, ...]) -> np.ndarray | None:
    elements, name = shift.elements, step.name
    if name == "reduce_sum" and shift.exponential and elements.size:
        low, high = (reduce(elements, axis=tuple(step.params["axes"])) for reduce in (np.min, np.max))
        return np.asarray(low) if np.array_equal(low, high) else None
    if name == "broadcast_in_dim":
        targets = step.params["broadcast_dimensions"]
        sizes = dict(zip(targets, elements.shape, strict=True))
        in_order = elements.transpose(np.argsort(targets))
        return np.broadcast_to(in_order.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)
    if name == "transpose":
        return elements.transpose(step.params["permutation"])
    if known(name).form in (Form.COPY, Form.RESHAPE) and not reorders_axes(step):
        return elements.reshape(shape)
    if known(name).copies_elements and elements.size and elements.min() == elements.max():
        return np.full(shape, elements.min())
    return None
