"""Plots of what is recorded during training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hkjax._checks import as_real_array
from hkjax._plots import canvas
from hkjax._spectral.snapshot import Snapshot
from hkjax._variation.result import Variation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def spectral_bias(
    amplitudes: Any, k: Any, *, steps: Any = None, target: Any = None, ax: Axes | None = None
) -> Axes:
    """A heat map of each frequency's amplitude against the training step.

    Args:
        amplitudes: shaped (record, frequency), or a stack of `spectral.snapshot` records.
        k: the angular frequencies, as given to `snapshot`. The plot shows cycles per unit, ‖k‖/2π.
        steps: the training step of each record; by default the records are counted.
        target: the target's amplitudes, or one for all. The colours then show the share that is fitted.
        ax: the axes to draw on; None makes a new figure.

    Example:
        >>> import numpy as np
        >>> from hkjax import plot
        >>> ax = plot.spectral_bias([[0.0, 0.0], [1.0, 0.2]], 2 * np.pi * np.array([1, 5]), target=1.0)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['1', '5']
    """
    records = amplitudes.amplitudes if isinstance(amplitudes, Snapshot) else amplitudes
    table, vectors = canvas.as_numbers("amplitudes", records), np.atleast_1d(as_real_array("k", k))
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
    positions, order = _as_steps(steps, len(table), "amplitudes"), np.argsort(cycles, kind="stable")
    ax, rows = canvas.as_axes(ax), np.arange(len(cycles))
    edges = np.concatenate([positions[:1], (positions[1:] + positions[:-1]) / 2, positions[-1:]])
    top = None if target is None else 1
    mesh = ax.pcolormesh(
        edges, np.arange(len(rows) + 1) - 0.5, table.T[order], cmap="magma", vmin=0, vmax=top
    )
    label = "amplitude" if target is None else "amplitude / the target's"
    canvas.add_colour_bar(ax, mesh, f"{label} (estimate)", table[np.isfinite(table)].max(initial=0))
    ticks = rows[:: -(-len(rows) // 12)]
    ax.set_yticks(ticks, [f"{size:.4g}" for size in cycles[order][ticks]])
    ax.set(xlabel="record" if steps is None else "step", ylabel="cycles per unit")
    return ax


def training_curves(curves: Any, *, steps: Any = None, ax: Axes | None = None) -> Axes:
    """Losses, norms or variations against the training step; on a log axis unless a value is negative.

    Args:
        curves: one curve, or {label: curve}. A curve is an array with a value for each record, or with a
            row of values, such as a snapshot's `layer_norms`; or a stacked `Variation`, which gets a
            band of two standard errors. Zeros are left out of a log axis.
        steps: the training step of each record; by default the records are counted.
        ax: the axes to draw on; None makes a new figure.

    Example:
        >>> from hkjax import plot
        >>> ax = plot.training_curves({"train": [1.0, 0.1], "test": [1.0, 0.3]}, steps=[0, 100])
        >>> len(ax.lines), ax.get_yscale()
        (2, 'log')
    """
    labelled = canvas.as_labelled("curves", curves)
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


def _draw_curve(ax: Axes, label: str, curve: Any, steps: np.ndarray, table: np.ndarray) -> None:
    kind = curve.kind.replace("_", " ") if isinstance(curve, Variation) else ""
    remark = canvas.describe(curve).partition(", ")[2] if kind else ""
    first, *others = table.reshape(len(table), -1).T
    (line,) = ax.plot(steps, first, label=canvas.join(label, kind, remark and f"{remark} in places"))
    for column in others:
        ax.plot(steps, column, color=line.get_color())
    if kind:
        radius = np.where(np.isfinite(curve.stderr), 2 * np.asarray(curve.stderr), np.nan)
        ax.fill_between(
            steps, first - radius, first + radius, color=line.get_color(), alpha=0.25, linewidth=0
        )


def _as_curve(curve: Any) -> np.ndarray:
    is_variation = isinstance(curve, Variation)
    table = canvas.as_numbers("curves", curve.value if is_variation else curve)
    if table.ndim not in ((1,) if is_variation else (1, 2)) or not table.size:
        raise ValueError(
            f"curves holds a curve of shape {table.shape}. Put its records along the first axis."
        )
    return table


def _as_steps(steps: Any, count: int, name: str) -> np.ndarray:
    positions = np.arange(count) if steps is None else as_real_array("steps", steps)
    if positions.shape != (count,) or (np.diff(positions) <= 0).any():
        raise ValueError(f"steps must increase, with one entry for each of the {count} records of {name}.")
    return positions
