"""What the plots share: the axes, colour bars, and reading their arguments."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, TypeVar

import numpy as np

from hkjax._checks import check_concrete
from hkjax._claims import in_words
from hkjax._columns import unmasked
from hkjax._relu.variation import ExactVariation
from hkjax._types import ArrayLike
from hkjax._variation.result import Variation, kind_of_order

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection
    from matplotlib.container import Container
    from matplotlib.image import AxesImage

_Item = TypeVar("_Item")


class _LineStyle(TypedDict):
    color: str
    linestyle: str
    linewidth: float


REFERENCE_LINE: _LineStyle = {"color": "0.25", "linestyle": "--", "linewidth": 1.2}
# What matplotlib calls an artist that was given no label.
_NO_LABEL = re.compile(r"(_child\d+|_container\d+|_nolegend_)?")


def as_axes(ax: object) -> Axes:
    """The given axes, or those of a new figure. Call it after the checks, so that errors leave no figure."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError(
            'hkjax.plot needs matplotlib, from the plot extra. Install it with: pip install "hkjax[plot]"'
        ) from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(5.6, 4), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None, got {type(ax).__name__}. Pass axes[i].")
    return ax


def add_colour_bar(ax: Axes, artist: AxesImage | Collection, label: str, largest: float) -> None:
    """A colour bar, with pointed ends if magnitudes up to `largest` go past the colours' range."""
    low, high = artist.get_clim()
    if largest <= high:
        extend = "neither"
    elif low < 0:
        extend = "both"
    else:
        extend = "max"
    # An inset follows the axes' height when their aspect is fixed.
    ax.figure.colorbar(artist, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=label, extend=extend)


def use_log_scale(ax: Axes) -> None:
    """A logarithmic y axis that leaves zeros out, with plain numbers if it spans only a short range."""
    from matplotlib import ticker

    ax.set_yscale("log", nonpositive="mask")
    low, high = ax.get_ylim()
    if high < 200 * low:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high > 10 * low else "all"))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def as_labelled(name: str, value: _Item | Mapping[str, _Item]) -> dict[str, _Item]:
    """{label: item} from such a mapping, or from one item, which gets an empty label. Labels stay text."""
    if not isinstance(value, Mapping):
        return {"": value}
    if not value:
        raise ValueError(f"{name} is empty. Pass at least one entry.")
    return {literal(label): item for label, item in value.items()}


def join(*parts: str) -> str:
    """A label from those parts that are not empty."""
    return ", ".join(part for part in parts if part)


def literal(text: object) -> str:
    """A name from the user's data, safe from being read as matplotlib's mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Axes) -> None:
    """A legend of all that has a label. Left to itself, matplotlib hides labels that start with "_"."""
    drawn: list[Artist | Container] = [*ax.lines, *ax.patches, *ax.collections, *ax.containers]
    shown = [each for each in drawn if not _NO_LABEL.fullmatch(str(each.get_label() or ""))]
    if shown:
        legend = ax.legend(shown, ["label"] * len(shown))
        for text, each in zip(legend.get_texts(), shown, strict=True):
            text.set_text(each.get_label())


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    """A float64 array. NaN and infinities are kept, since a run that diverged is worth plotting."""
    check_concrete(name, value)
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        return np.asarray(unmasked(value), np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} is not an array of real numbers ({error}). Pass one.") from None


def describe(variation: Variation | ExactVariation) -> str:
    """What kind of number each of a variation's terms is."""
    if not isinstance(variation, Variation):
        return "exact"
    kind = in_words(kind_of_order(variation, min(variation.by_order)))
    if np.any(variation.diverges):
        return f"{kind}, diverges"
    return kind if np.all(variation.reliable) else f"{kind}, unreliable"


def as_coordinates(coordinates: Iterable[int], dim: int) -> tuple[int, ...]:
    """The coordinates of the flattened input that a plot's axes show: two, or one if there is no other."""
    try:
        chosen = tuple(operator.index(j) for j in coordinates)
    except TypeError:
        raise TypeError(f"coordinates must be integers, such as (0, 2); got {coordinates!r}.") from None
    are_in_range = all(0 <= j < dim for j in chosen)
    are_distinct = len(set(chosen)) == len(chosen)
    if not (are_in_range and are_distinct and len(chosen) == min(dim, 2)):
        raise ValueError(f"coordinates is {chosen}. Pass {min(dim, 2)} distinct indices from 0 to {dim - 1}.")
    return chosen


def as_names(names: Sequence[str] | None, dim: int) -> list[str]:
    """A name for each coordinate of the flattened input."""
    if names is None:
        return [f"x{j}" for j in range(dim)]
    if isinstance(names, str) or len(names) != dim:
        raise ValueError(f"names must hold one name for each of the {dim} inputs, got {names!r}.")
    return [literal(name) for name in names]
