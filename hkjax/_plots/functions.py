"""Plots of a function over one or two of its coordinates."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import Box, Domain, as_box, as_point, working_dtype
from hkjax._checks import as_count, as_positive, check_choice, check_concrete
from hkjax._derivatives.kinks import find_kinks
from hkjax._derivatives.mixed_partial import as_indices, check_in_range, differentiate
from hkjax._jaxpr.tracing import trace
from hkjax._networks.adapters import as_function
from hkjax._plots import canvas
from hkjax._relu.regions import LinearRegions, Region
from hkjax._types import Array, ArrayLike, Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_GRID_SIZE = 2048
_POINTS_AT_ONCE = 1024


def mixed_partial(
    f: Model,
    domain: Domain,
    subset: ArrayLike | Set[int],
    *,
    coordinates: Sequence[int] | None = None,
    origin: ArrayLike | None = None,
    grid_size: int = 96,
    names: Sequence[str] | None = None,
    vmax: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mixed partial ∂_u f over a slice of the box: a heat map, or a curve if f has one input.

    As in `hkjax.mixed_partial`, it leaves out what sits on kinks. The label says so if f has any.

    Args:
        f: maps one example to one number, or is an NNX or Equinox module.
        domain: a `Box`, or an integer d for the unit cube.
        subset: u, as indices into the flattened input; `()` plots f itself.
        coordinates: the two that vary; by default the first two of `subset`, or else of the input.
        origin: a point of the box that fixes the other coordinates; by default its centre.
        grid_size: cells an axis, at most 2,048. The partial is taken at their centres.
        names: one for each input.
        vmax: the colours run from -vmax to vmax; by default the largest magnitude.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> from hkjax import plot
        >>> ax = plot.mixed_partial(lambda x: x.prod(), 3, (0, 2), grid_size=4)
        >>> ax.get_xlabel(), ax.get_ylabel(), float(ax.images[0].get_array()[0, 0])
        ('x0', 'x2', 0.5)
    """
    check_concrete("domain or subset", (domain, subset))
    box = as_box(domain)
    indices = as_indices(subset)
    check_in_range(indices, box.dim)
    chosen = [int(j) % box.dim for j in indices]
    labels = canvas.as_names(names, box.dim)
    # The subset's coordinates and then the others, each once.
    usual = list(dict.fromkeys([*chosen, *range(box.dim)]))[:2]
    shown = list(canvas.as_coordinates(usual if coordinates is None else coordinates, box.dim))
    top = None if vmax is None else as_positive("vmax", vmax)
    points = _slice(box, shown, origin, as_count("grid_size", grid_size, minimum=2))
    values, has_kinks = _partial_at(f, box, indices, points)
    label = _partial_label([labels[j] for j in chosen], has_kinks)

    ax = canvas.as_axes(ax)
    if box.dim == 1:
        ax.plot(points[:, 0], values)
        ax.set(xlabel=labels[0], ylabel=label)
        return ax
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    top = top or largest or 1.0
    left, bottom = np.ravel(box.lower)[shown]
    right, upper_edge = np.ravel(box.upper)[shown]
    extent = (left, right, bottom, upper_edge)
    image = ax.imshow(
        values, origin="lower", extent=extent, aspect="auto", cmap="RdBu_r", vmin=-top, vmax=top
    )
    ax.set(xlabel=labels[shown[0]], ylabel=labels[shown[1]], facecolor="0.5")  # NaN shows as grey
    canvas.add_colour_bar(ax, image, label, largest)
    return ax


def _partial_label(names: list[str], has_kinks: bool) -> str:
    """Such as "∂²f / ∂x0 ∂x2", for the partial in the named coordinates."""
    if not names:
        return "f"
    denominator = " ".join(f"∂{name}" for name in names)
    label = f"∂{_power(len(names))}f / {denominator}"
    return f"{label}, away from kinks" if has_kinks else label


def _power(order: int) -> str:
    return str(order).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")) if order > 1 else ""


def _slice(box: Box, shown: list[int], origin: ArrayLike | None, cells: int) -> np.ndarray:
    """The centres of the slice's cells as flat inputs, shaped (row, column, dim) or (cell, 1)."""
    if cells > _MAX_GRID_SIZE:
        raise ValueError(f"grid_size is {cells}, above the limit of {_MAX_GRID_SIZE}. Lower it.")
    lower, width = np.ravel(box.lower), np.ravel(box.width)
    if not width[shown].all():
        raise ValueError(f"domain has zero width along one of {tuple(shown)}. Choose other coordinates.")
    base = lower + width / 2 if origin is None else as_point("origin", origin, box)
    along_axes = [lower[j] + width[j] * (np.arange(cells) + 0.5) / cells for j in shown]
    centres = np.meshgrid(*along_axes)
    points = np.tile(base.ravel().astype(working_dtype(box)), (*centres[0].shape, 1))
    points[..., shown] = np.stack(centres, axis=-1)
    return points


def _partial_at(f: Model, box: Box, subset: Array, points: np.ndarray) -> tuple[np.ndarray, bool]:
    """∂_u f at flat points, and whether f has kinks."""
    function = as_function(f)
    example = jax.ShapeDtypeStruct(box.shape, working_dtype(box))
    graph = trace(function, example, origin="domain").graph
    if np.prod(graph.output.shape) != 1:
        raise ValueError(f"f returns shape {graph.output.shape}. Pick one output, as in lambda x: f(x)[0].")
    inputs = jnp.asarray(points.reshape(-1, *box.shape))
    values = jax.lax.map(differentiate(function, subset), inputs, batch_size=_POINTS_AT_ONCE)
    return canvas.as_numbers("f", values).reshape(points.shape[:-1]), bool(find_kinks(graph))


def linear_regions(
    regions: LinearRegions,
    *,
    fill: Literal["slope", "value"] = "slope",
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """A ReLU net's linear regions: polygons on a rectangle, or the net's graph and kinks on an interval.

    Args:
        regions: what `relu.linear_regions` returns.
        fill: what colours a polygon: "slope", the norm of its gradient, or "value", the net at its centre.
        output: which of the net's outputs to show.
        ax: the axes to draw on; None makes a new figure.

    Examples:
        >>> from hkjax import plot, relu
        >>> ridge = [([[3.0], [4.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(3 x0 + 4 x1 - 1)
        >>> plot.linear_regions(relu.linear_regions(ridge, 2)).collections[0].get_array().tolist()
        [0.0, 5.0]
    """
    if not isinstance(regions, LinearRegions):
        raise TypeError(f"regions is a {type(regions).__name__}. Pass relu.linear_regions(network, domain).")
    check_choice("fill", fill, ("slope", "value"))
    dim, num_outputs = regions[0].kernel.shape
    if as_count("output", output, minimum=0) >= num_outputs:
        raise ValueError(f"output is {output}, but the net has {num_outputs}. Count from 0.")
    ax = canvas.as_axes(ax)
    pieces = list(regions)
    # The output at each piece's vertices.
    heights = [piece.vertices @ piece.kernel[:, output] + piece.bias[output] for piece in pieces]
    if dim == 1:
        knots = np.append(pieces[0].vertices[0], [piece.vertices[1] for piece in pieces])
        values = np.append(heights[0][0], [ends[1] for ends in heights])
        ax.plot(knots, values, marker="o", markersize=3, markevery=slice(1, -1), color="C0", mfc="k", mec="k")
        ax.set(xlabel="x0", ylabel="f")
    elif fill == "slope":
        slopes = [float(np.linalg.norm(piece.kernel[:, output])) for piece in pieces]
        _draw_polygons(ax, pieces, slopes, "‖∇f‖")
    else:
        _draw_polygons(ax, pieces, [corners.mean() for corners in heights], "f at the region's centre")
    noun = "regions" if len(pieces) > 1 else "region"
    ax.set_title(f"{len(pieces):,} linear {noun}")
    return ax


def _draw_polygons(ax: Axes, pieces: list[Region], colours: list[float], label: str) -> None:
    from matplotlib.collections import PolyCollection

    polygons = PolyCollection(
        [piece.vertices for piece in pieces],
        array=np.array(colours),
        cmap="viridis",
        edgecolors="white",
        linewidths=min(0.8, 10 / len(pieces) ** 0.5),  # so that edges never hide small regions
    )
    ax.add_collection(polygons)
    corners = np.concatenate([piece.vertices for piece in pieces])
    xlim, ylim = zip(corners.min(axis=0), corners.max(axis=0), strict=True)
    ax.set(xlim=xlim, ylim=ylim, xlabel="x0", ylabel="x1")
    canvas.add_colour_bar(ax, polygons, label, max(colours))
