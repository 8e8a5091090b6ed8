"""The Lipschitz bound on the Fourier transform."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._chart import Chart, as_chart, as_wave_vectors
from hkjax._checks import as_constant, as_count, as_positive
from hkjax._complexity.lipschitz import lipschitz_bound
from hkjax._errors import NotApplicableError
from hkjax._roots import safe_norm
from hkjax._spectral.sampling import cell_centres, on_chart, sample

_BOUNDARY_POINTS = 2**12


def transform_bound(
    f: Any,
    domain: Any,
    k: Any,
    *,
    lipschitz: Any = None,
    origin: Any = None,
    directions: Any = None,
    activation: Any = None,
) -> jax.Array:
    """An upper bound on the transform of a Lipschitz function: |F(k)| ≤ (Lip × volume + ∮|f|) / ‖k‖.

    The integral over the boundary is itself bounded from above, by f on a grid and its Lipschitz
    constant, so nothing is estimated. The bound is infinite at k = 0. With several outputs it holds
    for their 2-norm. The other arguments are those of `spectrum`.

    Args:
        lipschitz: an upper bound on f's Euclidean Lipschitz constant in the domain's coordinates.
            For a network, the default comes from `hkjax.complexity.lipschitz_bound`.

    Example:
        >>> from hkjax import spectral
        >>> print(spectral.transform_bound(lambda x: x[0], 1, [4.0, 8.0], lipschitz=1.0))
        [0.5  0.25]
    """
    chart = as_chart(domain, origin, directions)
    dim, vectors = chart.box.dim, as_wave_vectors(k, chart.box.dim)
    constant = (
        _network_constant(f, chart, activation) if lipschitz is None else as_constant("lipschitz", lipschitz)
    )
    cells = max(1, int((_BOUNDARY_POINTS / (2 * dim)) ** (1 / max(dim - 1, 1))))
    values = sample(on_chart(f, chart, activation), chart, _boundary_points(cells, dim))
    return _bound(values, chart.box.width.ravel(), cells, constant, vectors)


def architecture_lipschitz_bound(
    num_layers: int, width: int, dim: int, max_weight: float, *, activation_lipschitz: float = 1.0
) -> float:
    """An upper bound on the Lipschitz constant of every scalar MLP of a size: A^(L−1) K^L N^(L−1) √d.

    It shows why a net needs large weights for high frequencies. For a given net,
    `hkjax.complexity.lipschitz_bound` is never larger.

    Args:
        num_layers: L, the number of matrices.
        width: N, the largest hidden width.
        dim: d, the number of inputs.
        max_weight: K, the largest entry in size.
        activation_lipschitz: A.

    Example:
        >>> from hkjax import spectral
        >>> spectral.architecture_lipschitz_bound(3, 10, 4, 0.5)
        25.0
    """
    weight = as_positive("max_weight", max_weight)
    gain = as_positive("activation_lipschitz", activation_lipschitz) * weight * as_count("width", width)
    with np.errstate(over="ignore"):
        hidden = float(np.float64(gain) ** (as_count("num_layers", num_layers) - 1))
    return hidden * weight * math.sqrt(as_count("dim", dim))


def _network_constant(network: Any, chart: Chart, activation: Any) -> jax.Array:
    try:
        constant = lipschitz_bound(network, input_shape=chart.input_shape, activation=activation)
    except NotApplicableError as error:
        raise NotApplicableError(
            f"f's Lipschitz constant cannot be read from it, so pass lipschitz. {error}"
        ) from error
    return constant if chart.origin is None else constant * jnp.linalg.norm(chart.directions, 2)


@functools.partial(jax.jit, static_argnames=("cells", "dim"))
def _boundary_points(cells: int, dim: int) -> jax.Array:
    """The cells' centres on the unit cube's faces. Row i lies on a face across axis i % dim."""
    # Face j holds coordinate j at an end, and gives the others the columns of a grid in turn.
    columns = np.arange(dim) - np.tri(dim, dtype=int).T
    grid = jnp.pad(cell_centres(cells, dim - 1), ((0, 0), (0, 1)))[:, columns]
    return jnp.stack([jnp.where(jnp.eye(dim, dtype=bool), end, grid) for end in (0.0, 1.0)]).reshape(-1, dim)


@jax.jit
def _bound(
    values: jax.Array, width: jax.Array, cells: int | jax.Array, lipschitz: jax.Array, k: jax.Array
) -> jax.Array:
    width, lipschitz, k, cells = (jnp.asarray(x, values.dtype) for x in (width, lipschitz, k, cells))
    on_axis = jnp.eye(len(width), dtype=bool)
    heights = safe_norm(values, axis=1).reshape(-1, len(width)).mean(axis=0)
    # The mean distance from a cell's centre is at most the root of its mean square.
    distances = safe_norm(jnp.where(on_axis, 0, width), axis=1) / (cells * math.sqrt(12))
    boundary = 2 * jnp.sum(jnp.where(on_axis, 1, width).prod(axis=1) * (heights + lipschitz * distances))
    sizes = safe_norm(k, axis=-1)
    total = lipschitz * width.prod() + boundary
    return jnp.where(sizes == 0, jnp.inf, total / jnp.where(sizes == 0, 1, sizes))
