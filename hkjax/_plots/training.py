"""Plots of what is recorded during training."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from hkjax._checks import as_real_array
from hkjax._claims import in_words
from hkjax._plots import canvas
from hkjax._spectral.snapshot import Snapshot
from hkjax._types import ArrayLike
from hkjax._variation.result import Variation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curve: TypeAlias = ArrayLike | Variation

_MOST_TICKS = 12


def spectral_bias(
    amplitudes: ArrayLike | Snapshot,
    k: ArrayLike,
    *,
    steps: ArrayLike | None = None,
    target: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of each frequency's amplitude against the training step.

    Args:
        amplitudes: shaped (record, frequency), or a stack of `spectral.snapshot` records.
        k: the angular frequencies, as given to `snapshot`. The plot shows cycles per unit, ‖k‖/2π.
        steps: the training step of each record; by default the records are counted.
        target: the target's amplitudes, or one for all. The colours then show the share that is fitted.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> import numpy as np
        >>> from hkjax import plot
        >>> ax = plot.spectral_bias([[0.0, 0.0], [1.0, 0.2]], 2 * np.pi * np.array([1, 5]), target=1.0)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['1', '5']
    """
    records = amplitudes.amplitudes if isinstance(amplitudes, Snapshot) else amplitudes
    table = canvas.as_numbers("amplitudes", records)
    vectors = np.atleast_1d(as_real_array("k", k))
    cycles = np.linalg.norm(vectors.reshape(len(vectors), -1), axis=1) / (2 * np.pi)
    if table.ndim != 2 or table.shape[1] != len(cycles) or len(table) < 2:
        raise ValueError(
            f"amplitudes has shape {table.shape}. Pass two or more records of one output, shaped "
            f"(record, {len(cycles)}) to match k."
        )
    if target is not None:
        wanted = as_real_array("target", target)
        if wanted.shape not in ((), cycles.shape) or (wanted <= 0).any():
            raise ValueError(
                f"target must be one positive amplitude, or one for each of the {len(cycles)} k."
            )
        table = table / wanted
    positions = _as_steps(steps, len(table), "amplitudes")
    order = np.argsort(cycles, kind="stable")
    rows = np.arange(len(cycles))
    midpoints = (positions[1:] + positions[:-1]) / 2
    step_edges = np.concatenate([positions[:1], midpoints, positions[-1:]])
    row_edges = np.arange(len(rows) + 1) - 0.5

    ax = canvas.as_axes(ax)
    top = None if target is None else 1
    mesh = ax.pcolormesh(step_edges, row_edges, table.T[order], cmap="magma", vmin=0, vmax=top)
    label = "amplitude" if target is None else "amplitude / the target's"
    largest = table[np.isfinite(table)].max(initial=0)
    canvas.add_colour_bar(ax, mesh, f"{label} (estimate)", largest)
    ticks = rows[:: math.ceil(len(rows) / _MOST_TICKS)]
    ax.set_yticks(ticks, [f"{size:.4g}" for size in cycles[order][ticks]])
    ax.set(xlabel="record" if steps is None else "step", ylabel="cycles per unit")
    return ax


def training_curves(
    curves: Curve | Mapping[str, Curve], *, steps: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Losses, norms or variations against the training step; on a log axis unless a value is negative.

    Args:
        curves: one curve, or {label: curve}. A curve is an array with a value for each record, or with a
            row of values, such as a snapshot's `layer_norms`; or a stacked `Variation`, which gets a
            band of two standard errors. Zeros are left out of a log axis.
        steps: the training step of each record; by default the records are counted.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> from hkjax import plot
        >>> ax = plot.training_curves({"train": [1.0, 0.1], "test": [1.0, 0.3]}, steps=[0, 100])
        >>> len(ax.lines), ax.get_yscale()
        (2, 'log')
    """
    labelled: dict[str, Curve] = canvas.as_labelled("curves", curves)
    tables = [_as_curve(curve) for curve in labelled.values()]
    positions = [_as_steps(steps, len(table), "curves") for table in tables]
    ax = canvas.as_axes(ax)
    for (label, curve), table, x in zip(labelled.items(), tables, positions, strict=True):
        _draw_curve(ax, label, curve, x, table)
    values = np.concatenate([table[np.isfinite(table)] for table in tables])
    if (values > 0).any() and not (values < 0).any():
        canvas.use_log_scale(ax)
    ax.set_xlabel("record" if steps is None else "step")
    canvas.add_legend(ax)
    return ax


def _draw_curve(ax: Axes, label: str, curve: Curve, steps: np.ndarray, table: np.ndarray) -> None:
    if isinstance(curve, Variation):
        _, _, remark = canvas.describe(curve).partition(", ")  # "diverges", "unreliable" or nothing
        label = canvas.join(label, in_words(curve.kind), f"{remark} in places" if remark else "")
    first, *others = table.reshape(len(table), -1).T
    (line,) = ax.plot(steps, first, label=label)
    for column in others:
        ax.plot(steps, column, color=line.get_color())
    if isinstance(curve, Variation):
        radius = np.where(np.isfinite(curve.stderr), 2 * np.asarray(curve.stderr), np.nan)
        ax.fill_between(
            steps, first - radius, first + radius, color=line.get_color(), alpha=0.25, linewidth=0
        )


def _as_curve(curve: Curve) -> np.ndarray:
    table = canvas.as_numbers("curves", curve.value if isinstance(curve, Variation) else curve)
    most_axes = 1 if isinstance(curve, Variation) else 2
    if not 1 <= table.ndim <= most_axes or not table.size:
        raise ValueError(
            f"curves holds a curve of shape {table.shape}. Put its records along the first axis."
        )
    return table


def _as_steps(steps: ArrayLike | None, count: int, name: str) -> np.ndarray:
    positions = np.arange(count) if steps is None else as_real_array("steps", steps)
    if positions.shape != (count,) or (np.diff(positions) <= 0).any():
        raise ValueError(f"steps must increase, with one entry for each of the {count} records of {name}.")
    return np.asarray(positions)
