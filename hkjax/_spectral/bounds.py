"""The Lipschitz bound on the Fourier transform."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._box import Domain
from hkjax._chart import Chart, as_chart, as_wave_vectors
from hkjax._checks import as_constant, as_count, as_positive, require
from hkjax._complexity.lipschitz import lipschitz_bound
from hkjax._errors import NotApplicableError
from hkjax._promotion import standard_promotion
from hkjax._roots import safe_norm
from hkjax._spectral.sampling import cell_centres, on_chart, sample
from hkjax._types import ActivationLike, Array, ArrayLike, Network

_BOUNDARY_POINTS = 2**12


@standard_promotion()
def transform_bound(
    f: Network,
    domain: Domain,
    k: ArrayLike,
    *,
    lipschitz: ArrayLike | None = None,
    origin: ArrayLike | None = None,
    directions: ArrayLike | None = None,
    activation: ActivationLike = None,
) -> jax.Array:
    """An upper bound on the transform of a Lipschitz function: |F(k)| ≤ (Lip × volume + ∮|f|) / ‖k‖.

    The integral over the boundary is itself bounded from above, by f on a grid and its Lipschitz
    constant, so nothing is estimated. The bound is infinite at k = 0. With several outputs it holds
    for their 2-norm. The other arguments are those of `spectrum`.

    Args:
        lipschitz: an upper bound on f's Euclidean Lipschitz constant in the domain's coordinates.
            For a network, the default comes from `hkjax.complexity.lipschitz_bound`.

    Examples:
        >>> from hkjax import spectral
        >>> print(spectral.transform_bound(lambda x: x[0], 1, [4.0, 8.0], lipschitz=1.0))
        [0.5  0.25]
    """
    chart = as_chart(domain, origin, directions)
    dim = chart.box.dim
    vectors = as_wave_vectors(k, dim)
    constant: Array
    if lipschitz is None:
        constant = _network_constant(f, chart, activation)
    else:
        constant = as_constant("lipschitz", lipschitz)
    # The boundary has 2d faces, each a grid in d − 1 dimensions.
    points_per_face = _BOUNDARY_POINTS / (2 * dim)
    cells = max(1, int(points_per_face ** (1 / max(dim - 1, 1))))
    function = on_chart(f, chart, activation)
    values = sample(function, chart, _boundary_points(cells, dim))
    return _bound(values, chart.box.width.ravel(), cells, constant, vectors)


@standard_promotion()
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

    Examples:
        >>> from hkjax import spectral
        >>> spectral.architecture_lipschitz_bound(3, 10, 4, 0.5)
        25.0
    """
    weight = as_positive("max_weight", max_weight)
    gain = as_positive("activation_lipschitz", activation_lipschitz) * weight * as_count("width", width)
    with np.errstate(over="ignore"):
        hidden = float(np.float64(gain) ** (as_count("num_layers", num_layers) - 1))
    return hidden * weight * math.sqrt(as_count("dim", dim))


def _network_constant(network: Network, chart: Chart, activation: ActivationLike) -> jax.Array:
    try:
        constant = lipschitz_bound(network, input_shape=chart.input_shape, activation=activation)
    except NotApplicableError as error:
        raise NotApplicableError(
            f"f's Lipschitz constant cannot be read from it, so pass lipschitz. {error}"
        ) from error
    if chart.directions is None:
        return constant
    # The chart stretches a step by at most the directions' spectral norm.
    return constant * jnp.linalg.norm(chart.directions, 2)


@functools.partial(jax.jit, static_argnames=("cells", "dim"))
def _boundary_points(cells: int, dim: int) -> jax.Array:
    """The cells' centres on the unit cube's faces. Row i lies on a face across axis i % dim."""
    # Face j holds coordinate j at an end, and gives the others the columns of a grid in turn.
    columns = np.arange(dim) - np.tri(dim, dtype=int).T
    # The spare last column is only ever read for coordinate j, which the end replaces.
    padded = jnp.pad(cell_centres(cells, dim - 1), ((0, 0), (0, 1)))
    grid = padded[:, columns]  # (points, faces, coordinates)
    is_held = jnp.eye(dim, dtype=bool)
    faces = [jnp.where(is_held, end, grid) for end in (0.0, 1.0)]
    return jnp.stack(faces).reshape(-1, dim)


@jax.jit
def _bound(
    values: jax.Array, width: jax.Array, cells: int | jax.Array, lipschitz: jax.Array, k: jax.Array
) -> jax.Array:
    """(Lip × volume + ∮|f|) / ‖k‖, from f at the `_boundary_points`."""
    width, lipschitz, k, cells = (jnp.asarray(x, values.dtype) for x in (width, lipschitz, k, cells))
    on_axis = jnp.eye(len(width), dtype=bool)
    # Heights, distances and areas have an entry for each axis, which its two faces share.
    heights = safe_norm(values, axis=1).reshape(-1, len(width)).mean(axis=0)
    # The mean distance from a cell's centre is at most the root of its mean square.
    distances = safe_norm(jnp.where(on_axis, 0, width), axis=1) / (cells * math.sqrt(12))
    areas = jnp.where(on_axis, 1, width).prod(axis=1)
    # Within a cell, |f| exceeds its value at the centre by at most Lip × the distance.
    boundary = 2 * jnp.sum(areas * (heights + lipschitz * distances))
    sizes = safe_norm(k, axis=-1)
    total = lipschitz * width.prod() + boundary
    divisors = jnp.where(sizes == 0, 1, sizes)  # keeps NaN out of the gradient at k = 0
    bound = jnp.where(sizes == 0, jnp.inf * (1 + jax.lax.stop_gradient(total)), total / divisors)
    return jnp.asarray(require(bound, jnp.isfinite(k).all(axis=-1), lambda: "k must be finite."))
