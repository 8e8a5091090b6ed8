"""The picture of a sign that fails."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hkjax._box import flat_corners
from hkjax._certify.sign_result import SignVerdict, inputs_of, title
from hkjax._devices import in_float64
from hkjax._differences import Ends, corner_sum, corners_of
from hkjax._jaxpr.constants import trace_as_written
from hkjax._networks.adapters import as_function
from hkjax._plots.canvas import REFERENCE_LINE, add_legend, as_axes, literal
from hkjax._promotion import standard_promotion
from hkjax._types import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NUM_POINTS = 257


@standard_promotion()
def counterexample(f: Model, verdict: SignVerdict, *, ax: Axes | None = None) -> Axes:
    """f along the input whose sign fails, through the counterexample of `certify.signs`.

    For a sign of several inputs, the curve is f's slope in the others, which had to rise, fall or stay level.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> f = lambda x: jnp.sin(3 * x[0]) + x[1]
        >>> ax = hkjax.plot.counterexample(f, hkjax.certify.signs(f, 2, {0: +1}))
    """
    if not isinstance(verdict, SignVerdict):
        raise TypeError(f"verdict is a {type(verdict).__name__}. Pass what certify.signs returns.")
    if verdict.counterexample is None or verdict.cell is None:
        raise ValueError(f"verdict has no counterexample, since holds is {verdict.holds}. Print it instead.")
    names, point = verdict._names, verdict.counterexample.ravel()
    along, *others = map(names.index, inputs_of(verdict.failed, names))
    (lower, upper), (low, high) = flat_corners(verdict.box), flat_corners(verdict.cell)
    # A narrow breach lies between the points of an even grid.
    near = point[along] + np.outer([-1, 1], np.geomspace(1e-7, 1, 64)).ravel() * (upper - lower)[along]
    even = np.linspace(lower[along], upper[along], _NUM_POINTS)
    positions = np.unique(np.concatenate([even, near.clip(lower[along], upper[along])]))
    columns = np.arange(len(point))[None]
    points = np.where(columns == along, positions[:, None], point[None])
    corners = corners_of(points, Ends(low[None], high[None]), [columns == j for j in others])
    program = trace_as_written(as_function(f), verdict.box.shape, origin="verdict")
    with in_float64():
        values = np.asarray(program.on_batch(corners.reshape(-1, *verdict.box.shape)))

    ax = as_axes(ax)
    ax.plot(positions, corner_sum(values.reshape(len(corners), -1)) / (high - low)[others].prod())
    ax.axvline(point[along], label="counterexample", **REFERENCE_LINE)
    slopes = ", ".join(literal(title(names[j])) for j in others)
    ax.set(xlabel=literal(title(names[along])), ylabel=f"slope of f in {slopes}" if others else "f")
    ax.set_title(literal(f"It is false that {verdict.promise(verdict.failed)}"), fontsize="medium")
    add_legend(ax)
    return ax
