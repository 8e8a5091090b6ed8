"""L2 discrepancies: distances between measures in the norm of a product kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hkjax import _cost
from hkjax._arrays import is_concrete, on_host
from hkjax._box import Box, check_inside
from hkjax._checks import require
from hkjax._data.columns import column_names
from hkjax._devices import has_float64, in_float64, platform_of
from hkjax._discrepancy.local import anchor_sign, as_known_measure
from hkjax._discrepancy.measures import Empirical, Measure, MeasureLike, Product, read_points, required_domain
from hkjax._discrepancy.tabulation import USUAL_CELL_MASS, tabulate
from hkjax._discrepancy.tails import Tails
from hkjax._progress import ProgressBar
from hkjax._types import Array, ArrayLike, Corner, PyTree, Weights
from hkjax._weights import as_input_weights

_PAIRS_PER_CHUNK = 2**16
_MAX_UNROLLED_AXES = 24
_SECONDS_AT_ONCE = 0.5
_LEAST_CELL_MASS = 2.0**-17  # The rounding of a longer table would outweigh what it gains.
_ROUNDING = 2.0**-53

# The measure: an empirical one's (m, d) points, a product's tails, or None for the uniform one.
_Target = Array | Tails | None


def l2_discrepancy(
    points: ArrayLike,
    measure: MeasureLike = None,
    *,
    anchor: Corner = "lower",
    budget: float = _cost.DEFAULT_LIMIT,
    progress: bool = True,
) -> np.float64 | jax.Array:
    """Warnock's L2-star discrepancy, (∫ Δ(t)² dt)^½ over the domain mapped to the unit cube.

    The value is rooted, and equals SciPy's "L2-star". It is the top-order term of
    `weighted_l2_discrepancy`, and so does not bound an integration error by itself.

    It works under jit, grad and vmap, takes n²d time and linear memory, and is summed in float64 whatever
    JAX's x64 setting. The result is a float64 number for concrete points, and has their dtype if traced.

    Args:
        points: the sample, examples along the first axis. One outside the domain is an error, or gives
            NaN if it is traced.
        measure: a `Box` or an integer dimension (uniform; None is the unit cube), or an `Empirical` or
            bounded `Product` measure. A `Product`'s CDFs are interpolated linearly between their atoms, on
            cells that follow both its mass and its domain.
        anchor: the corner that the boxes share: "lower" for [a, t], "upper" for [t, b].
        budget: the most work to start, roughly in seconds of one core. More is refused.
        progress: whether runs longer than two seconds show a progress bar. Traced ones cannot.

    Examples:
        >>> import hkjax
        >>> print(f"{hkjax.l2_discrepancy([[0.5]]) ** 2:.6f}")  # 1/12
        0.083333
    """
    points = read_points(points, measure, concrete=False)
    return _discrepancy(points, measure, anchor, None, budget, progress)


def weighted_l2_discrepancy(
    points: ArrayLike,
    measure: MeasureLike = None,
    *,
    anchor: Corner = "lower",
    input_weights: Weights = 1.0,
    budget: float = _cost.DEFAULT_LIMIT,
    progress: bool = True,
) -> np.float64 | jax.Array:
    """The L2 discrepancy over all subsets u of the coordinates, (Σ_u Π_{j∈u} γ_j ∫ Δ(t_u, 1)² dt_u)^½.

    It is the maximum mean discrepancy for the kernel Π_j (1 + γ_j (1 − max(x_j, y_j))), and the factor
    in the L2 form of `koksma_hlawka`. In all else it is like `l2_discrepancy`.

    Args:
        points: the sample, examples along the first axis.
        measure, budget, progress: as for `l2_discrepancy`.
        anchor: the corner that the boxes share: "lower" for [a, t], "upper" for [t, b].
        input_weights: γ ≥ 0, in any form that `hardy_krause` takes.

    Examples:
        >>> import hkjax, jax, jax.numpy as jnp
        >>> x = jnp.array([[0.1, 0.2], [0.3, 0.1]])
        >>> step = x - 0.1 * jax.grad(hkjax.weighted_l2_discrepancy)(x)
        >>> bool(hkjax.weighted_l2_discrepancy(step) < hkjax.weighted_l2_discrepancy(x))
        True
    """
    sample = read_points(points, measure, concrete=False)
    weights = as_input_weights(input_weights, sample.shape[1:], column_names(points))
    return _discrepancy(sample, measure, anchor, weights, budget, progress)


def weighted_l2_upper_bound(
    points: np.ndarray, measure: Measure, anchor: Corner, weights: np.ndarray, budget: float, progress: bool
) -> float:
    """`weighted_l2_discrepancy` of flat points in a known measure's box, plus all that it may be off by."""
    (n, dim), sign = points.shape, anchor_sign(anchor)
    pairs, seconds = _checked_work(points, measure, budget)
    target, longest_sum, off_table = _as_target(measure, None), n, 0.0
    if isinstance(measure, Empirical):
        longest_sum = max(n, len(measure.points))
    elif isinstance(measure, Product):
        cell_mass = float(np.clip(1 / (64 * n * dim), _LEAST_CELL_MASS, USUAL_CELL_MASS))
        target, errors, sizes = tabulate(measure, sign, cell_mass)
        # Each factor of the kernel's mean is such a sum.
        longest_sum += dim * target.knots.shape[1] // 2
        # The table takes the marginal's place one axis at a time, and the others' norms scale each change.
        log_norms = np.log1p(weights * sizes**2) / 2
        off_table = float(np.sqrt(weights) * errors @ np.exp(log_norms.sum() - log_norms))
    arguments = (points, required_domain(measure, points), target, weights)
    value, size = _concrete_distance(arguments, sign, pairs, seconds, progress)
    # Every term is a sum of positive products, so in any order its relative error is at most this.
    share = _ROUNDING * (2 * longest_sum + 16 * dim + 64)
    rounding = math.sqrt(share) * size + math.sqrt(dim * np.finfo(np.float64).tiny)
    return (math.hypot(value, rounding) + off_table) * (1 + 2.0**-36)


def _discrepancy(
    points: Array, measure: MeasureLike, anchor: Corner, weights: Array | None, budget: float, progress: bool
) -> np.float64 | jax.Array:
    """Without weights, it is Warnock's."""
    measure = as_known_measure(measure, points)
    sign = anchor_sign(anchor)
    pairs, seconds = _checked_work(points, measure, budget)
    box, flat = required_domain(measure, points), points.reshape(len(points), -1)
    tails = tabulate(measure, sign).tails if isinstance(measure, Product) else None
    arguments = (flat, box, _as_target(measure, tails), weights)
    if is_concrete(arguments):
        return np.float64(_concrete_distance(arguments, sign, pairs, seconds, progress)[0])
    dtype = jax.dtypes.canonicalize_dtype(points.dtype)
    value = _traced_distance(lambda *each: _distance(*each, sign=sign)[0], arguments, dtype)
    # A point outside the box is NaN after the check.
    checked = check_inside("points", points.reshape(len(points), *box.shape), box)
    return jnp.asarray(require(value, jnp.isfinite(checked).all(), lambda: "points must be finite."))


def _checked_work(points: Array, measure: Measure, budget: float) -> tuple[int, float]:
    """The pairs of points, and the seconds that they take."""
    n, m = len(points), len(measure.points) if isinstance(measure, Empirical) else 0
    pairs = n**2 + n * m + m**2
    seconds = _cost.seconds_for(pairs * points[0].size, platform_of() if has_float64() else "cpu")
    _cost.check_budget(
        seconds, _cost.as_budget(budget), f"The {pairs:.1e} pairs of points", "Pass fewer points"
    )
    return pairs, seconds


def _as_target(measure: Measure, tails: Tails | None) -> _Target:
    return measure.points.reshape(len(measure.points), -1) if isinstance(measure, Empirical) else tails


def _concrete_distance(
    arguments: tuple[Array, Box, _Target, Array | None], sign: int, pairs: int, seconds: float, progress: bool
) -> tuple[float, float]:
    arguments = on_host(arguments)
    with in_float64(), jax.core.eval_context():
        if seconds < _SECONDS_AT_ONCE:
            value, size = _distance(*arguments, sign=sign)
        else:
            value, size = _distance_in_steps(_prepare(*arguments, sign=sign), pairs, seconds, progress)
        return float(value), float(size)


def _distance_in_steps(
    prepared: "_Prepared", pairs: int, seconds: float, progress: bool
) -> tuple[jax.Array, jax.Array]:
    """The distance from many short calls, between which the bar moves and Ctrl-C is heard."""
    pairs_at_once = pairs * _SECONDS_AT_ONCE / seconds

    def mean(kernel: _Kernel, x: Array, y: Array) -> jax.Array:
        rows = max(int(pairs_at_once / len(y)), 1)
        total = 0.0
        for block in np.split(np.asarray(x), range(rows, len(x), rows)):
            total += len(block) * float(_mean_of_pairs(kernel, block, y))
            bar.advance(len(block) * len(y))
        return jnp.asarray(total / len(x))

    with ProgressBar("L2 discrepancy", pairs, progress, "{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        return _finish(prepared, mean)


def _traced_distance(distance: Callable[..., jax.Array], arguments: PyTree, dtype: np.dtype) -> jax.Array:
    """The distance, with float64 confined to the inside of its value and of its gradient."""
    leaves, tree = jax.tree.flatten(arguments)
    # JAX remembers the float32 version of an array that it has seen, as it has the box's corners.
    leaves = [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
    traced = [index for index, leaf in enumerate(leaves) if not is_concrete(leaf)]

    def rounded(inputs: list[jax.Array]) -> jax.Array:
        replaced = dict(zip(traced, inputs, strict=True))
        filled = [replaced.get(index, leaf) for index, leaf in enumerate(leaves)]
        return distance(*jax.tree.unflatten(tree, filled)).astype(dtype)

    @jax.custom_jvp
    def value(inputs: list[jax.Array]) -> jax.Array:
        return _with_float64(rounded, inputs)

    # JAX would otherwise transpose the float64 operations later, outside the context.
    @value.defjvp
    def _(primals: tuple[list[jax.Array]], tangents: tuple[list[jax.Array]]) -> tuple[jax.Array, jax.Array]:
        result, gradients = _with_float64(jax.value_and_grad(rounded), *primals)
        pairs = zip(gradients, *tangents, strict=True)
        changes = [(slope * step).sum().astype(dtype) for slope, step in pairs]
        return result, jnp.stack(changes).sum()

    return value([leaves[index] for index in traced])


def _with_float64(function: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    """In traced code, the results of a function that computes in float64 inside."""

    def widened(inputs: PyTree) -> PyTree:
        with in_float64():
            return function(inputs)

    if has_float64():
        return widened(inputs)
    return jax.pure_callback(widened, jax.eval_shape(widened, inputs), inputs, vmap_method="sequential")


class _Kernel(NamedTuple):
    """K(x, y) = Π_j (offset + weights_j · min(x_j, y_j)) − offset^d, in distances from the far faces.

    The constant changes no distance, but left in it would swamp the rest where the weights are small.
    """

    offset: jax.Array | None  # None stands for 0, which takes less work
    weights: jax.Array  # (1, d), or (1, 1) if they are equal

    def product(self, factors: jax.Array) -> jax.Array:
        """For each row of factors."""
        terms = (self.weights * factors).T
        return self._of_least(terms, terms)

    def _of_least(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """The kernel, from weighted coordinates whose first axis is j. It only adds positive numbers."""
        dim, offset = len(left), self.offset
        if offset is None:
            if dim > _MAX_UNROLLED_AXES:
                return jnp.minimum(left, right).prod(axis=0)
            return functools.reduce(jnp.multiply, map(jnp.minimum, left, right))

        def with_axis(total: jax.Array, axis: Sequence[jax.Array]) -> jax.Array:
            term = jnp.minimum(axis[0], axis[1])
            return total * (offset + term) + axis[2] * term

        axes = (left[1:], right[1:], offset ** np.arange(1.0, dim))
        first = jnp.minimum(left[0], right[0])
        if dim > _MAX_UNROLLED_AXES:
            return lax.scan(lambda total, axis: (with_axis(total, axis), None), first, axes, unroll=8)[0]
        return functools.reduce(with_axis, zip(*axes, strict=True), first)

    def mean(self, x: Array, y: Array) -> jax.Array:
        """The mean over all pairs, a chunk of x at a time so that memory stays linear."""
        # The weights are not negative, so each factor is the smaller of its values at x_j and at y_j.
        left = self.weights * x  # (n, d)
        right = (self.weights * y).T  # (d, m)

        @jax.checkpoint
        def row(point: jax.Array) -> jax.Array:
            return self._of_least(point[:, None], right).sum()

        rows = min(max(_PAIRS_PER_CHUNK // len(y), 1), len(x))
        return lax.map(row, left, batch_size=rows).mean() / len(y)


_mean_of_pairs = jax.jit(_Kernel.mean)
_PairMean = Callable[[_Kernel, Array, Array], jax.Array]


class _Prepared(NamedTuple):
    """The points and the measure in distances from the far faces, and a kernel divided by `scale` an axis."""

    kernel: _Kernel
    scale: jax.Array
    x: jax.Array
    target: _Target
    is_wide: jax.Array  # (1, d): whether each side has a width


@functools.partial(jax.jit, static_argnames="sign")
def _distance(
    points: Array, box: Box, target: _Target, weights: Array | None, *, sign: int
) -> tuple[jax.Array, jax.Array]:
    return _finish(_prepare(points, box, target, weights, sign=sign), _Kernel.mean)


def _prepare(points: Array, box: Box, target: _Target, weights: Array | None, *, sign: int) -> _Prepared:
    offset = 0.0 if weights is None else 1.0
    points, box, target, row = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.float64),
        (points, box, target, np.ones((1, 1)) if weights is None else weights[None]),
    )
    x = _from_far_faces(points, box, sign)
    dim = points.shape[1]
    # The kernel is scaled so that its largest value is near 1, or high dimensions would under- and overflow.
    spread = [x, jnp.full((1, dim), 1 / 3)]
    if isinstance(target, jax.Array):
        target = _from_far_faces(target, box, sign)
        spread.append(target)
    log_factors = jnp.log(offset + row * jnp.concatenate(spread))
    # `_finish` multiplies the scale back in, so the result does not depend on it.
    scale = lax.stop_gradient(jnp.exp(log_factors.mean(axis=1).max()))
    kernel = _Kernel(offset / scale if offset else None, row / scale)
    is_wide = box.width.reshape(1, -1) > 0
    return _Prepared(kernel, scale, x, target, is_wide)


def _finish(prepared: _Prepared, mean: _PairMean) -> tuple[jax.Array, jax.Array]:
    """The distance, and the root of the sum of the terms that cancel in its square."""
    cross, own = _target_terms(prepared, mean)
    within = mean(prepared.kernel, prepared.x, prepared.x) + own
    log_scale = prepared.x.shape[1] * jnp.log(prepared.scale)

    def root(square: jax.Array, noise: jax.Array | float) -> jax.Array:
        is_visible = ~(square <= noise)  # so that NaN stays NaN
        return jnp.where(is_visible, jnp.exp((jnp.log(jnp.where(is_visible, square, 1)) + log_scale) / 2), 0)

    # The root of a few roundings would look like a distance of 1e-8.
    return root(within - 2 * cross, 8 * _ROUNDING * within), root(within + 2 * cross, 0.0)


def _target_terms(prepared: _Prepared, mean: _PairMean) -> tuple[jax.Array, jax.Array]:
    """The kernel's mean between the points and the measure, and within the measure."""
    kernel, _, x, target, is_wide = prepared
    if target is None:  # uniform, and an atom along a side of zero width
        integrals = jnp.where(is_wide, x - x**2 / 2, 1)  # ∫ min(x, y) dy
        square_integrals = jnp.where(is_wide, 1 / 3, 1)  # ∬ min(x, y) dx dy
    elif isinstance(target, Tails):
        integrals = target.integral(x)
        square_integrals = target.square_integral()[None]
    else:
        return mean(kernel, x, target), mean(kernel, target, target)
    return kernel.product(integrals).mean(), kernel.product(square_integrals)[0]


def _from_far_faces(points: jax.Array, box: Box, sign: int) -> jax.Array:
    """Each coordinate's distance from the face opposite the anchor, as a share of the side."""
    lower, upper = box.lower.reshape(1, -1), box.upper.reshape(1, -1)
    width = upper - lower
    distance = upper - points if sign > 0 else points - lower
    share = distance / jnp.where(width > 0, width, 1)
    # Rounding may leave a point just outside. A clip alone would halve the gradient on a face.
    inside = jnp.where((share >= 0) & (share <= 1), share, jnp.clip(share, 0, 1))
    return jnp.where(width > 0, inside, 1)
