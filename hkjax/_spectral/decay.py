"""How fast a transform falls with the frequency."""

import dataclasses

import numpy as np
import scipy

from hkjax._checks import as_count, as_real_array, check_concrete
from hkjax._claims import Kind, Number, Statement
from hkjax._stored import stored
from hkjax._types import ArrayLike


@stored
@dataclasses.dataclass(frozen=True, repr=False)
class DecayRate(Number):
    """The fit |F(k)| ≈ scale × ‖k‖^−rate to a transform's peaks. It is an estimate, and bounds nothing.

    `stderr` is the fit's standard error for `rate`: large where the decay is no power law.

    Examples:
        >>> from hkjax import spectral
        >>> fit = spectral.decay_rate([1, 2, 4, 8], [64, 16, 4, 1])
        >>> print(f"{fit.rate:.2f} {fit.scale:.2f}")
        2.00 64.00
    """

    rate: float
    stderr: float
    scale: float

    kind = Kind.ESTIMATE

    def _statement(self) -> Statement:
        return Statement(self.kind, self.rate, self.stderr)


def decay_rate(k: ArrayLike, amplitudes: ArrayLike, *, num_bands: int = 8) -> DecayRate:
    """Fit a power law to the envelope of a transform: log|F| against log‖k‖, at the peak of each band.

    Transforms oscillate and pass through zero, so a fit to every point would follow the zeros. Use
    frequencies well above 1/width, and amplitudes well above the grid's error and rounding.

    Args:
        k: the frequencies, as numbers or as vectors along the last axis. Zero is left out.
        amplitudes: one amplitude, or one complex value of the transform, for each.
        num_bands: the number of bands, of equal width in log‖k‖.

    Examples:
        >>> import numpy as np
        >>> from hkjax import spectral
        >>> k = np.geomspace(30, 3000, 2000)
        >>> print(f"{spectral.decay_rate(k, np.sin(k) / k**2).rate:.1f}")
        2.0
    """
    check_concrete("k or amplitudes", k, amplitudes)
    sizes, heights = _sizes_and_heights(k, amplitudes)
    num_bands = as_count("num_bands", num_bands, minimum=3)
    edges = np.histogram_bin_edges(sizes, num_bands)
    bands = np.digitize(sizes, edges[1:-1])
    peaks = [np.argmax(np.where(bands == band, heights, -np.inf)) for band in np.unique(bands)]
    # A band with few frequencies may hold only zeros of F, which shows as a dip far below later peaks.
    floors = [heights[peaks[i:]].max() - np.log(10) for i in range(len(peaks))]
    peaks = [peak for peak, floor in zip(peaks, floors, strict=True) if heights[peak] > floor]
    if len(peaks) < 3:
        raise ValueError(
            f"k has a usable peak in only {len(peaks)} of {num_bands} bands, and a fit needs 3. "
            "Spread the frequencies out, as numpy.geomspace does."
        )
    fit = scipy.stats.linregress(sizes[peaks], heights[peaks])
    return DecayRate(-float(fit.slope), float(fit.stderr), float(np.exp(fit.intercept)))


def _sizes_and_heights(k: ArrayLike, amplitudes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of ‖k‖ and of the amplitudes, where both exist."""
    k = as_real_array("k", k).astype(np.float64)
    if np.iscomplexobj(amplitudes):
        amplitudes = np.abs(amplitudes)
    heights = np.abs(as_real_array("amplitudes", amplitudes).astype(np.float64))
    if heights.shape not in (k.shape, k.shape[:-1]):
        raise ValueError(
            f"amplitudes has shape {heights.shape} but k has shape {k.shape}. "
            "Pass one amplitude for each frequency, one output at a time."
        )
    sizes = np.linalg.norm(k.reshape(*heights.shape, -1), axis=-1)
    kept = (sizes > 0) & (heights > 0)
    return np.log(sizes[kept]), np.log(heights[kept])
