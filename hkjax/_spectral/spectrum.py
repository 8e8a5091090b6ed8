"""The Fourier transform of any function on a box, by the midpoint rule."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from hkjax import qmc
from hkjax._arrays import array_library, is_concrete
from hkjax._box import Box, Domain
from hkjax._chart import Chart, as_chart, as_wave_vectors
from hkjax._checks import as_count
from hkjax._claims import Kind, Number, Statement, is_readable
from hkjax._promotion import standard_promotion
from hkjax._spectral.sampling import cell_centres, on_chart, sample
from hkjax._stored import stored
from hkjax._types import ActivationLike, Array, ArrayLike, Flag, Network

_MAX_POINTS = 2**24
_DEFAULT_POINTS = 2**15
_DEFAULT_CELLS = (4, 1024)
_CELLS_PER_WAVE = 16
_ENTRIES_AT_ONCE = 2**22
_MOST_POINTS_UNASKED = 2**20  # to which a grid is refined
_FEWEST_JITTERED = 2**12
_DEVIATIONS = 4.0  # Chance exceeds so many at under one frequency in 10,000.
_NEGLIGIBLE = 0.01  # of f's standard deviation


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Spectrum(Number):
    """An estimate of a function's Fourier transform on a box; a pytree.

    `transform` and `amplitudes` have an entry for each frequency, and a last axis of outputs if
    there are several.

    Attributes:
        k: the angular frequencies; for d ≥ 2, vectors along the last axis.
        transform: F(k) = ∫ f(x) exp(−i k·x) dx.
        amplitudes: 2|F(k)|/volume, or |F(0)|/volume. A wave A sin(k·x + φ) whose periods fit the
            box has the amplitude A.
        grid_size: the cells an axis that were used.
        reliable: false if f at random places in the cells contradicts the transform, as it does when
            content above the grid's limit is folded onto these frequencies.

    Examples:
        >>> from hkjax import spectral
        >>> spectral.spectrum(lambda x: x[0], 1, [0.0], grid_size=8)
        Spectrum(amplitudes: [0.5] ± unknown, estimate on 8 cells an axis)
    """

    k: jax.Array
    transform: jax.Array
    amplitudes: jax.Array
    grid_size: int = jax.tree.static()
    reliable: Flag = True

    kind = Kind.ESTIMATE

    def _statement(self) -> Statement:
        return Statement(self.kind, self.amplitudes)

    def _headline(self) -> str:
        return f"amplitudes: {self._statement()} on {self.grid_size} cells an axis"

    def _details(self) -> list[str]:
        return folding_notes(self.reliable)


def folding_notes(reliable: Flag) -> list[str]:
    """What a result has to say if its amplitudes are not reliable."""
    if is_readable(reliable) and not np.all(reliable):
        return [
            "note: the amplitudes are not reliable, since f varies too fast for the grid; raise grid_size"
        ]
    return []


@standard_promotion()
def spectrum(
    f: Network,
    domain: Domain,
    k: ArrayLike | None = None,
    *,
    grid_size: int | None = None,
    origin: ArrayLike | None = None,
    directions: ArrayLike | None = None,
    activation: ActivationLike = None,
) -> Spectrum:
    """Estimate F(k) = ∫ f(x) exp(−i k·x) dx, and the amplitudes, from f at the centres of a grid's cells.

    Content of f above the grid's limit, π × grid_size / width, is folded onto lower frequencies, and
    `reliable` is then false. For a piecewise smooth f the error falls as 1/grid_size². It
    works under `jit`, `grad`, `vmap` and `scan`.

    Args:
        f: a function of one example, or a network.
        domain: a Box or a dimension.
        k: angular frequencies (2π × cycles per unit): any array of numbers for d = 1, of vectors
            otherwise. By default, every frequency with whole periods in the box that the grid resolves,
            less the mirror images with a negative last entry. A k beyond the limit is refused, or
            gives NaN if it is traced.
        grid_size: cells an axis; by default, 16 or more in each period of the highest k, if affordable.
            Outside `jit`, that of a given k is doubled until the result is reliable, up to 2^20 points.
        origin, directions: take f on the line or plane `origin + t @ directions`, with t in `domain`.
        activation: Linen variables need it, and a list of `(kernel, bias)` pairs has ReLU by default.

    Examples:
        >>> import jax.numpy as jnp
        >>> from hkjax import spectral
        >>> f = lambda x: 3 * jnp.sin(2 * jnp.pi * 5 * x[0] + 1)
        >>> amplitudes = spectral.spectrum(f, 1, [2 * jnp.pi * 5, 2 * jnp.pi * 6]).amplitudes
        >>> print(f"{amplitudes[0]:.3f} {amplitudes[1]:.3f}")
        3.000 0.000
    """
    chart = as_chart(domain, origin, directions)
    vectors = None if k is None else as_wave_vectors(k, chart.box.dim)
    cells = _choose_cells(grid_size, chart.box, vectors)
    function = on_chart(f, chart, activation)
    found = _on_grid(function, chart, vectors, cells)
    may_refine = grid_size is None and k is not None and is_concrete(found)
    while (
        may_refine and not found.reliable and (2 * found.grid_size) ** chart.box.dim <= _MOST_POINTS_UNASKED
    ):
        found = _on_grid(function, chart, vectors, 2 * found.grid_size)
    return found


def _on_grid(
    function: Callable[[jax.Array], jax.Array], chart: Chart, vectors: Array | None, cells: int
) -> Spectrum:
    dim, is_whole_grid = chart.box.dim, vectors is None
    lower, width = chart.box.lower.ravel(), chart.box.width.ravel()
    values = sample(function, chart, cell_centres(cells, dim))
    jittered = sample(function, chart, _jittered_centres(cells, dim))
    if vectors is None:
        periods = np.stack(np.meshgrid(*_periods(cells, dim), indexing="ij"), axis=-1)
        # A side of zero width gets the frequency 0, without a division by zero.
        vectors = 2 * np.pi * periods * (width > 0) / (width + (width == 0))
    # NumPy keeps the phase accurate on a box far from the origin.
    xp = array_library(vectors, lower)
    # Substituting x = lower + width × u leaves a mean over the unit cube, times this factor.
    angles = vectors * width
    phase = (vectors * lower).sum(axis=-1)
    factor = width.prod() * xp.exp(-1j * phase)
    transform, amplitudes = _transform(values, angles, factor, cells, is_whole_grid)
    reliable = _is_unfolded(*jax.lax.stop_gradient((values, jittered, angles)), cells, is_whole_grid)
    frequencies = vectors[..., 0] if dim == 1 else vectors
    return Spectrum(jnp.asarray(frequencies), transform, amplitudes, cells, reliable)


@functools.partial(jax.jit, static_argnames=("cells", "is_whole_grid"))
def _transform(
    values: jax.Array, angles: jax.Array, factor: jax.Array, cells: int, is_whole_grid: bool
) -> tuple[jax.Array, jax.Array]:
    """The transform and the amplitudes, from frequencies in radians across the box."""
    grid_shape = (cells,) * angles.shape[-1]
    values = values.reshape(*grid_shape, -1)  # the last axis holds the outputs
    angles = angles.astype(values.dtype)
    means = _at_every_frequency(values) if is_whole_grid else _at_frequencies(values, angles)
    transform = means * factor[..., None].astype(means.dtype)
    # A real wave's amplitude is shared between k and −k, which coincide only at zero.
    is_constant = (angles == 0).all(axis=-1, keepdims=True)
    amplitudes = jnp.abs(means) * jnp.where(is_constant, 1.0, 2.0)
    if values.shape[-1] == 1:
        return transform[..., 0], amplitudes[..., 0]
    return transform, amplitudes


@functools.partial(jax.jit, static_argnames=("cells", "dim"))
def _jittered_centres(cells: int, dim: int) -> jax.Array:
    """A random point in each cell in turn, and again if the grid is small."""
    centres = jnp.tile(cell_centres(cells, dim), (-(-_FEWEST_JITTERED // cells**dim), 1))
    return centres + (qmc.uniform(None, len(centres), dim) - 0.5) / cells


@functools.partial(jax.jit, static_argnames=("cells", "is_whole_grid"))
def _is_unfolded(
    values: jax.Array, jittered: jax.Array, angles: jax.Array, cells: int, is_whole_grid: bool
) -> jax.Array:
    """Whether f's means over the cells, from random points, give the transform that the centres give.

    A mean over a cell damps each wave by a known factor, and all but removes one that folds onto a low
    frequency. A second regular grid would instead share some aliases with the first.
    """
    jittered, angles = jittered.reshape(-1, *values.shape), angles.astype(values.dtype)
    both = jnp.hstack([values, jittered.mean(axis=0)]).reshape(*(cells,) * angles.shape[-1], -1)
    means = _at_every_frequency(both) if is_whole_grid else _at_frequencies(both, angles)
    of_centres, of_cells = jnp.split(means, 2, axis=-1)
    damping = jnp.sinc(angles / (2 * math.pi * cells)).prod(axis=-1, keepdims=True)
    noise = jnp.sqrt(((jittered - values) ** 2).mean(axis=(0, 1)) / math.prod(jittered.shape[:2]))
    rounding = 64 * jnp.finfo(values.dtype).eps * jnp.abs(values).max(axis=0)
    allowed = _DEVIATIONS * noise + _NEGLIGIBLE * jittered.std(axis=(0, 1)) + rounding
    return (jnp.abs(of_cells - damping * of_centres) <= allowed).all()


def _choose_cells(grid_size: int | None, box: Box, vectors: Array | None) -> int:
    """The cells an axis: within the limit on points, and more than two for each period of a known k."""
    # The 1e-9 keeps a whole root from rounding down.
    affordable = int(_MAX_POINTS ** (1 / box.dim) + 1e-9)
    periods = 0.0  # the most along any axis
    if vectors is not None and is_concrete(vectors, box):
        periods = float(np.abs(vectors * box.width.ravel()).max()) / (2 * math.pi)
    if grid_size is None:
        usual = int(np.clip(_DEFAULT_POINTS ** (1 / box.dim) + 1e-9, *_DEFAULT_CELLS))
        wanted = math.ceil(_CELLS_PER_WAVE * periods)
        cells = max(usual, min(wanted, affordable))
    else:
        cells = as_count("grid_size", grid_size)
    if cells > affordable:
        raise ValueError(
            f"grid_size={cells} in {box.dim} dimensions is more than the limit of {_MAX_POINTS:,} points. "
            "Lower it, or take a line or a plane with origin= and directions=."
        )
    if 2 * periods >= cells * (1 - 1e-6):
        raise ValueError(
            f"k has {periods:.6g} periods across domain, which {cells} cells an axis cannot tell from a "
            f"lower frequency. Pass a lower k, or a grid_size above {2 * periods:.0f}."
        )
    return cells


def _at_frequencies(values: jax.Array, angles: jax.Array) -> jax.Array:
    """The mean of f exp(−i angles·u) over the centres u. The wave is a product, summed axis by axis."""
    cells = len(values)
    centres = cell_centres(cells, 1)[:, 0].astype(angles.dtype)

    def mean(angle: jax.Array) -> jax.Array:
        result = jax.lax.complex(values, jnp.zeros_like(values))
        for along_axis in angle:
            wave = jnp.exp(-1j * (along_axis * centres).astype(result.dtype))
            result = jnp.tensordot(wave / cells, result, axes=1, precision="highest")
        is_resolved = (jnp.abs(angle) < math.pi * cells).all()
        return jnp.where(is_resolved, result, jnp.nan)

    # A frequency holds its wave, and what is left of the values after the first axis is summed.
    entries_each = max(cells, values.size // cells)
    batch_size = max(1, _ENTRIES_AT_ONCE // entries_each)
    means = jax.lax.map(mean, angles.reshape(-1, angles.shape[-1]), batch_size=batch_size)
    return means.reshape(*angles.shape[:-1], -1)


def _periods(cells: int, dim: int) -> list[np.ndarray]:
    """For each axis, the whole numbers of periods that the grid resolves; none negative on the last."""
    top = (cells - 1) // 2
    return [np.arange(-top, top + 1)] * (dim - 1) + [np.arange(top + 1)]


def _at_every_frequency(values: jax.Array) -> jax.Array:
    """`_at_frequencies` for all the `_periods`, by the FFT."""
    cells = len(values)
    dim = values.ndim - 1
    periods = np.ix_(*_periods(cells, dim))
    means = jnp.fft.rfftn(values, axes=tuple(range(dim)), norm="forward")[periods]
    # The FFT puts the first sample at 0, half a cell before the first centre.
    shift = np.exp(-1j * np.pi * sum(periods) / cells)
    return means * shift[..., None].astype(means.dtype)
