"""Functions and networks in the Fourier domain, and how training moves them there.

Frequencies k are angular throughout: F(k) = ∫ f(x) exp(−i k·x) dx over a box, so five cycles on the
unit interval are k = 2π × 5. For the exact transform of a ReLU net, see `hkjax.relu`.
"""

from hkjax._spectral.bounds import architecture_lipschitz_bound, transform_bound
from hkjax._spectral.decay import DecayRate, decay_rate
from hkjax._spectral.snapshot import Snapshot, snapshot
from hkjax._spectral.spectrum import Spectrum, spectrum

__all__ = [
    "DecayRate",
    "Snapshot",
    "Spectrum",
    "architecture_lipschitz_bound",
    "decay_rate",
    "snapshot",
    "spectrum",
    "transform_bound",
]
