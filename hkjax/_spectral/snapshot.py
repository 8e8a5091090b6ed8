"""One record of a network in training: its amplitudes, its layers' norms and its variation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import Domain
from hkjax._chart import as_chart
from hkjax._claims import Kind, Result, Statement
from hkjax._complexity.operators import norm_bound, norm_by_squaring
from hkjax._networks.layers import read_layers
from hkjax._networks.parameters import named_kernels
from hkjax._networks.segments import UnsupportedArchitectureError
from hkjax._promotion import standard_promotion
from hkjax._spectral.sampling import on_chart, require_chart
from hkjax._spectral.spectrum import folding_notes, spectrum
from hkjax._stored import stored
from hkjax._types import ActivationLike, ArrayLike, Flag, KeyLike, Network, Shape
from hkjax._variation.functions import hardy_krause
from hkjax._variation.result import Variation


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Result):
    """What `snapshot` records; a pytree, which `lax.scan` and `jax.tree.map` stack.

    Attributes:
        amplitudes: estimates, as in `Spectrum`.
        layer_norms: each layer's spectral norm, from above and to 5 digits. For a convolution too large to
            write out as a matrix it is an upper bound.
        variation: a `hkjax.Variation`, which says whether it is an estimate or a lower bound.
        reliable: that of the amplitudes, as in `Spectrum`.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from hkjax import spectral
        >>> records = [spectral.snapshot([([[w]], None)], 1, [0.0]) for w in (2.0, 4.0)]
        >>> history = jax.tree.map(lambda *leaves: jnp.stack(leaves), *records)
        >>> print(history.layer_norms.ravel().round(3))
        [2. 4.]
    """

    amplitudes: jax.Array
    layer_norms: jax.Array
    variation: Variation
    reliable: Flag = True

    kind = Kind.ESTIMATE

    def _headline(self) -> str:
        return f"amplitudes: {Statement(Kind.ESTIMATE, self.amplitudes)}"

    def _details(self) -> list[str]:
        norms = f"layer norms: {Statement(Kind.UPPER_BOUND, self.layer_norms)}"
        return [*folding_notes(self.reliable), norms, repr(self.variation)]


@standard_promotion()
def snapshot(
    network: Network,
    domain: Domain,
    k: ArrayLike,
    key: KeyLike = None,
    *,
    grid_size: int | None = None,
    origin: ArrayLike | None = None,
    directions: ArrayLike | None = None,
    activation: ActivationLike = None,
    variation_options: Mapping[str, Any] | None = None,
) -> Snapshot:
    """Record a network's amplitudes at the frequencies k, its layers' spectral norms and its variation.

    It works inside `lax.scan` and in a plain loop, where `jit` makes it much faster. The arguments
    are those of `spectrum`; on a line or plane, the variation is that of the net there too.

    Args:
        key: for the variation's sample points. With None, every record uses the same ones.
        variation_options: keyword arguments for `hkjax.hardy_krause`; `num_samples` is 1,024 by default.

    Examples:
        >>> from hkjax import spectral
        >>> record = spectral.snapshot([([[3.0]], None)], 1, [0.0])  # f(x) = 3x
        >>> print(f"{record.amplitudes[0]:.2f} {record.layer_norms[0]:.2f} {record.variation.value:.2f}")
        1.50 3.00 3.00
    """
    chart = as_chart(domain, origin, directions)
    norms = _layer_norms(network, chart.input_shape, activation)
    restricted, one_or_nan = (
        on_chart(network, chart, activation, "network"),
        require_chart(np.ones((), np.float32), chart),
    )

    def function(coordinates: jax.Array) -> jax.Array:
        return one_or_nan * restricted(coordinates)

    options: dict[str, Any] = {"num_samples": 1024, **(variation_options or {})}
    found = spectrum(function, chart.box, k, grid_size=grid_size)
    layer_norms = jnp.stack(norms)
    variation = hardy_krause(function, chart.box, key, **options)
    return Snapshot(found.amplitudes, layer_norms, variation, found.reliable)


def _layer_norms(network: Network, input_shape: Shape, activation: ActivationLike) -> list[jax.Array]:
    try:
        layers = read_layers(network, input_shape=input_shape, activation=activation)
    except UnsupportedArchitectureError:
        # With skip connections or LayerNorm there is no chain, but each matrix still has its norm.
        kernels = list((named_kernels(network) or {}).values())
        if not kernels or any(kernel.ndim != 2 for kernel in kernels):
            raise
        return [norm_by_squaring(kernel) for kernel in kernels]
    return [norm_by_squaring(layer.kernel) if layer.has_kernel else norm_bound(layer) for layer in layers]
