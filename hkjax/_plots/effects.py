"""The picture of an effect: a curve, a heat map, or a curve for each level."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hkjax._checks import as_count
from hkjax._data.columns import label
from hkjax._effects.axes import Axis
from hkjax._effects.result import Effect, label_in_words, labels_of, main_output
from hkjax._plots.canvas import REFERENCE_LINE, add_colour_bar, add_legend, as_axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_TICKS = 10, 30
_GAP = 0.08  # between the values and the place of a missing one, as a share of their range


def effect(effect: Effect, *, output: int | None = None, ax: Axes | None = None) -> Axes:
    """An effect, in the names and units of its columns.

    One input gives a curve with a tick at each bin's edge, or a bar for each level. A number with up to ten
    levels gives a curve for each level, and any other pair a heat map. Cells without rows stay blank, and a
    missing value has a place of its own.

    Args:
        effect: what `hkjax.effect` returns.
        output: which of f's outputs to show; by default the one that the effect moves most.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> import hkjax
        >>> hkjax.plot.effect(hkjax.effect(lambda x: x[0] * x[1], 2, (0, 1))).get_xlabel()
        'x0'
    """
    if not isinstance(effect, Effect):
        raise TypeError(f"effect is a {type(effect).__name__}. Pass what hkjax.effect returns.")
    count, shown = (
        effect._table.shape[-1],
        main_output(effect) if output is None else as_count("output", output, 0),
    )
    if shown >= count:
        raise ValueError(f"output is {shown}, but f has {count}. Choose from 0 to {count - 1}.")
    table, counts, axes = effect._table[..., shown], effect._counts, effect._axes
    kind = "estimate" if effect.reliable else "estimate, unreliable"
    target = (
        f"output {shown}"
        if count > 1
        else "f"
        if effect.score is None
        else "the score"
        if "class" in effect.score
        else "the prediction"
    )
    legend = f"effect on {target} ({kind})"
    if len(axes) == 2 and axes[0].has_levels and not axes[1].has_levels:
        table, counts, axes = table.T, counts.T, axes[::-1]

    ax = as_axes(ax)
    if len(axes) == 2 and (axes[0].has_levels or not axes[1].has_levels or len(axes[1].knots) > _MOST_CURVES):
        _heat_map(ax, effect, axes, table, counts, legend)
    else:
        _curves(ax, effect, axes, table.reshape(len(table), -1), counts.reshape(len(table), -1))
        ax.set_ylabel(legend)
    share = f"{effect.share:.2%} ± {effect.stderr:.2%}"
    ax.set_title(
        f"{literal(label(tuple(map(_title, effect._axes))))}: {share} of the variance", fontsize="medium"
    )
    return ax


def _curves(ax: Axes, effect: Effect, axes: tuple[Axis, ...], table: np.ndarray, counts: np.ndarray) -> None:
    """`table` has a column for each curve."""
    along, *by = axes
    places, length = _mark(ax, "x", effect, along), along.length
    ax.axhline(0, **REFERENCE_LINE)
    if along.has_levels:
        ax.bar(places, table[:, 0])
        return
    names = [f"{_title(axis)} = {label_in_words(each)}" for axis in by for each in labels_of(effect, axis)]
    for level, (values, rows) in enumerate(zip(table.T, counts.T, strict=True)):
        # Each bin is a segment of its own, so that one without rows leaves a gap.
        knots = np.stack([np.arange(length - 1), np.arange(1, length)], axis=1)
        heights = np.where(rows[1:length, None] > 0, values[knots], np.nan)
        name = literal(names[level]) if names else None
        (line,) = ax.plot(places[knots].ravel(), heights.ravel(), label=name)
        if rows[length:].any():
            ax.plot(places[length:], values[length:], "o", color=line.get_color())
    ax.plot(places[:length], np.full(length, 0.02), "|", color="0.25", transform=ax.get_xaxis_transform())
    add_legend(ax)


def _heat_map(
    ax: Axes, effect: Effect, axes: tuple[Axis, ...], table: np.ndarray, counts: np.ndarray, legend: str
) -> None:
    edges = []
    for name, axis in zip("xy", axes, strict=True):
        places, length = _mark(ax, name, effect, axis), axis.length
        if axis.has_levels:
            order = np.argsort(places)
            edges.append(np.append(places[order], len(places)) - 0.5)
            table, counts = table[order].T, counts[order].T
            continue
        # A bin has the mean of its two knots. A blank one sets the missing value apart.
        half = (places[-1] - places[length - 1]) / 2
        edges.append(np.append(places[:length], [places[-1] - half, places[-1] + half] if half else []))
        blank = [np.zeros_like(counts[:1])] * (length < len(places))
        table = np.concatenate([(table[: length - 1] + table[1:length]) / 2, *blank, table[length:]]).T
        counts = np.concatenate([counts[1:length], *blank, counts[length:]]).T
    values = np.ma.masked_where(counts == 0, table).T
    largest = float(np.abs(np.ma.masked_invalid(values)).filled(0).max(initial=0))
    mesh = ax.pcolormesh(*edges, values, cmap="RdBu_r", vmin=-(largest or 1), vmax=largest or 1)
    ax.patch.set(hatch="////", edgecolor="0.8")
    add_colour_bar(ax, mesh, legend, largest)


def _mark(ax: Axes, name: str, effect: Effect, axis: Axis) -> np.ndarray:
    """Label the x or the y axis, and give each knot's place on it."""
    from matplotlib import dates, ticker

    own, labels = ax.xaxis if name == "x" else ax.yaxis, labels_of(effect, axis)
    own.set_label_text(literal(_title(axis)))
    if axis.has_levels:
        order = np.lexsort(axis.knots.T)
        ticks = np.arange(len(order))[:: -(-len(order) // _MOST_TICKS)]
        texts = [literal(label_in_words(each)) for each in labels[order[ticks]]]
        own.set_ticks(ticks, texts, rotation=90 * (name == "x" and sum(map(len, texts)) > 2 * _MOST_TICKS))
        return np.argsort(order).astype(float)
    places = axis.knots[:, 0].copy()
    if labels.dtype.kind == "M":
        places = np.array(dates.date2num(labels))
        own.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))
        own.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif labels.dtype.kind == "m":
        own.set_label_text(f"{literal(_title(axis))} (seconds)")
    if axis.length < len(places):
        places[-1] = places[-2] + _GAP * (places[-2] - places[0] or 1)
        own.set_ticks(places[-1:], ["missing"], minor=True, rotation=90 * (name == "x"))
        own.set_view_interval(places[0], places[-2], ignore=True)
        usual = [tick for tick in own.get_majorticklocs() if places[0] <= tick <= places[-2]]
        own.set_major_locator(ticker.FixedLocator(usual))
    return places


def _title(axis: Axis) -> str:
    return f"x{axis.name}" if isinstance(axis.name, int) else str(axis.name)
