"""The rules by which primitives map affine forms, for the registry.

On a complex polydisc, a finite result also proves that the step is analytic there. A kink or a jump that
the polydisc may cross makes it infinite. Truth values are forms too: exactly 0 or 1, or anything between.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from hkjax._jaxpr import affine, expansions, sigmoids
from hkjax._jaxpr.affine import EPS, FUNCTION_ERROR, UNDERFLOW, Affine, Value
from hkjax._jaxpr.expansions import Expand
from hkjax._jaxpr.graph import Step, replace_at
from hkjax._types import Array, Shape

_COEFFICIENT_ERROR = 2**-36  # relative; an expansion's coefficients take several functions to compute


class Site(NamedTuple):
    """A step, and what its rule has to know of where it runs."""

    step: Step
    shape: Shape  # of its first result
    num_slopes: int
    is_disc: bool
    is_non_negative: bool  # whether its first operand is known never to be negative
    num_terms: int  # that each result adds up, at most

    def lift(self, value: Value) -> Affine:
        """An elementwise operand as a form."""
        return affine.lift(value, self.num_slopes).broadcast_to(self.shape)

    def bind(self, *operands: Array) -> jax.Array:
        return self.step.bind(*operands)[0]

    def if_analytic(self, x: Affine, is_analytic: jax.Array) -> Affine:
        return x.widened(jnp.where(is_analytic, 0, jnp.inf)) if self.is_disc else x

    def between(self, low: jax.Array, high: jax.Array) -> Affine:
        """The result of a function that is constant between its jumps."""
        low, high = low.astype(np.float64), high.astype(np.float64)
        return self.if_analytic(affine.between(low, high, self.num_slopes), low == high)


Rule = Callable[[Site, Sequence[Value]], list[Affine]]
Ends = tuple[jax.Array, jax.Array]
Hull = Callable[[Expand, jax.Array, jax.Array], Ends]  # a function's extremes, from those of its operand


def elementwise(function: Callable[..., Affine]) -> Rule:
    """The rule of a function of the site and of forms in the result's shape."""
    return lambda site, operands: [function(site, *map(site.lift, operands))]


# Linear maps


def of_copy(site: Site, operands: Sequence[Value]) -> list[Affine]:
    return [affine.lift(operands[0], site.num_slopes)]


def of_weighted_sum(site: Site, operands: Sequence[Value]) -> list[Affine]:
    """A linear map without negative coefficients, which therefore maps the radii too."""
    positions = [i for i, x in enumerate(operands) if isinstance(x, Affine) or x.dtype.kind in "fb"]
    forms = [affine.lift(operands[i], site.num_slopes) for i in positions]

    def bind(*arrays: Value) -> list[jax.Array]:
        return site.step.bind(*replace_at(operands, positions, arrays))

    rounding = site.num_terms * EPS
    radii = [x.radius + rounding * x.size if rounding else x.radius for x in forms]
    slopes = jax.vmap(bind)(*(x.slopes for x in forms))
    return list(map(Affine, bind(*(x.center for x in forms)), slopes, bind(*radii)))


def of_filled_gather(site: Site, operands: Sequence[Value]) -> list[Affine]:
    """The fill value belongs to the centre alone."""
    table, indices = affine.lift(operands[0], site.num_slopes), operands[1]

    def gathered(array: Value) -> jax.Array:
        return site.step.bind(array, indices)[0]

    fills = gathered(jnp.zeros_like(table.center))
    slopes = jax.vmap(lambda each: gathered(each) - fills)(table.slopes)
    return [Affine(gathered(table.center), slopes, gathered(table.radius) - fills)]


def of_sum(site: Site, operands: Sequence[Value]) -> list[Affine]:
    a, b = sorted(operands, key=lambda x: not isinstance(x, Affine))
    return [
        affine.add(site.lift(a), site.lift(b)) if isinstance(b, Affine) else affine.shift(site.lift(a), b)
    ]


of_difference = elementwise(lambda site, a, b: affine.subtract(a, b))
of_negative = elementwise(lambda site, x: affine.negate(x))


# Products


def _product(bind: Callable[[Array, Array], jax.Array], a: Value, b: Value, num_terms: int) -> Affine:
    """A bilinear map without negative coefficients."""
    rounding = (num_terms + 4) * EPS / 2
    if not isinstance(a, Affine):
        return _product(lambda x, y: bind(y, x), b, a, num_terms)
    if not isinstance(b, Affine):
        b = jnp.asarray(b).astype(np.float64)
        radius = bind(a.radius + rounding * a.size, jnp.abs(b)) + UNDERFLOW
        return Affine(bind(a.center, b), jax.vmap(bind, (0, None))(a.slopes, b), radius)
    slopes = jax.vmap(bind, (0, None))(a.slopes, b.center) + jax.vmap(bind, (None, 0))(a.center, b.slopes)
    radius = bind(jnp.abs(a.center), b.radius) + bind(a.radius, jnp.abs(b.center)) + bind(a.reach, b.reach)
    return Affine(bind(a.center, b.center), slopes, radius + 2 * rounding * bind(a.size, b.size) + UNDERFLOW)


def multiply(a: Affine, b: Affine) -> Affine:
    return _product(jnp.multiply, a, b, 1)


def contraction(primitive: core.Primitive) -> Rule:
    """The rule of a matrix product or a convolution. It works in float64, whatever the step asks for."""

    def rule(site: Site, operands: Sequence[Value]) -> list[Affine]:
        exact = {"precision": (jax.lax.Precision.HIGHEST,) * 2, "preferred_element_type": None}
        bind = functools.partial(primitive.bind, **{**site.step.params, **exact})
        return [_product(bind, operands[0], operands[1], site.num_terms)]

    return rule


def of_product(site: Site, operands: Sequence[Value]) -> list[Affine]:
    a, b = sorted(operands, key=lambda x: not isinstance(x, Affine))
    if not isinstance(b, Affine):
        return [affine.scale(site.lift(a), b)]
    if site.step.inputs[0] == site.step.inputs[1]:
        return [_power(site, site.lift(a), 2)]
    return [multiply(site.lift(a), site.lift(b))]


def of_quotient(site: Site, operands: Sequence[Value]) -> list[Affine]:
    a, b = operands
    if not isinstance(b, Affine):
        return [affine.scale(site.lift(a), 1 / b)]
    inverse = _power(site._replace(is_non_negative=False), b, -1)
    return [multiply(site.lift(a), site.lift(inverse))]


# Smooth functions


def monotone(expand: Expand, low: jax.Array, high: jax.Array) -> Ends:
    zero = jnp.zeros_like(low)
    return expand(low, zero).value, expand(high, zero).value


def _monotone_on_each_side(expand: Expand, low: jax.Array, high: jax.Array) -> Ends:
    first, last = monotone(expand, low, high)
    return jnp.where((low >= 0) | (high < 0), first, jnp.nan), last


def within_one(expand: Expand, low: jax.Array, high: jax.Array) -> Ends:
    return -jnp.ones_like(low), jnp.ones_like(low)


def _curve(site: Site, x: Affine, expand: Expand, hull: Hull | None) -> Affine:
    reach = x.reach
    value, slope, curve, cubic = expand(x.center, reach)
    bend = curve * reach**2
    rest = jnp.abs(slope) * x.radius + cubic * reach**3
    coefficients = _COEFFICIENT_ERROR * (jnp.abs(slope) * reach + jnp.abs(bend) + rest)
    flushed = UNDERFLOW * (1 + reach**3)  # any coefficient may be
    radius = rest + coefficients + FUNCTION_ERROR * jnp.abs(value) + flushed
    if site.is_disc:
        return Affine(value, slope * x.slopes, radius + jnp.abs(bend))
    # A real square lies between 0 and its largest value.
    tangent = Affine(value + bend / 2, slope * x.slopes, radius + jnp.abs(bend) / 2)
    # The function's own range does better on a wide cell, and at a root's steep end.
    if hull is None or not (site.num_slopes or site.is_non_negative):
        return tangent
    low, high = x.ends
    first, last = hull(expand, jnp.maximum(low, 0) if site.is_non_negative else low, high)
    flat = affine.between(first, last, site.num_slopes)
    flat = flat.widened(FUNCTION_ERROR * (jnp.abs(first) + jnp.abs(last)) + UNDERFLOW)
    return affine.where(x.is_finite & flat.is_finite & ~(tangent.radius <= flat.radius), flat, tangent)


def curve(expand: Expand, hull: Hull | None = monotone) -> Rule:
    """The rule of an analytic function of one operand."""
    return elementwise(lambda site, x: _curve(site, x, expand, hull))


def _derived(site: Site, x: Affine, expand: Expand, hull: Hull | None = monotone) -> Affine:
    """A function of something other than the step's operand."""
    return _curve(site._replace(is_non_negative=False), x, expand, hull)


def _square(site: Site, x: Affine) -> Affine:
    """The commonest power, in a tenth of the general rule's operations."""
    bend = x.reach**2
    radius = 2 * jnp.abs(x.center) * x.radius + 8 * EPS * x.size**2 + UNDERFLOW
    if site.is_disc:
        return Affine(x.center**2, 2 * x.center * x.slopes, radius + bend)
    return Affine(x.center**2 + bend / 2, 2 * x.center * x.slopes, radius + bend / 2)


def _power(site: Site, x: Affine, exponent: Array | float) -> Affine:
    if isinstance(exponent, int) and exponent == 2:
        return _square(site, x)
    return _curve(site, x, expansions.power(exponent), _monotone_on_each_side)


def power(exponent: float) -> Rule:
    return elementwise(lambda site, x: _power(site, x, exponent))


of_whole_power = elementwise(lambda site, x: _power(site, x, site.step.params["y"]))


def of_power(site: Site, operands: Sequence[Value]) -> list[Affine]:
    base, exponent = site.lift(operands[0]), operands[1]
    if not isinstance(exponent, Affine):
        return [_power(site, base, jnp.asarray(exponent).astype(np.float64))]
    logarithm = _derived(site, base, expansions.log)
    return [_derived(site, multiply(site.lift(exponent), logarithm), expansions.exp)]


def rescaled(
    expand: Expand, hull: Hull | None = monotone, *, inner: float = 1, outer: float = 1, offset: float = 0
) -> Rule:
    """The rule of offset + outer · f(inner · x)."""

    def rule(site: Site, x: Affine) -> Affine:
        return affine.shift(affine.scale(_derived(site, affine.scale(x, inner), expand, hull), outer), offset)

    return elementwise(rule)


def hyperbolic(sign: int) -> Rule:
    """cosh for the sign 1, and sinh for -1."""

    def rule(site: Site, x: Affine) -> Affine:
        rising, falling = (_derived(site, each, expansions.exp) for each in (x, affine.negate(x)))
        return affine.add(affine.scale(rising, 0.5), affine.scale(falling, sign / 2))

    return elementwise(rule)


@elementwise
def of_atanh(site: Site, x: Affine) -> Affine:
    above, below = (_derived(site, each, expansions.log1p) for each in (x, affine.negate(x)))
    return affine.scale(affine.subtract(above, below), 0.5)


def of_logaddexp(site: Site, operands: Sequence[Value]) -> list[Affine]:
    a, b = map(site.lift, sorted(operands, key=lambda x: not isinstance(x, Affine)))
    return [affine.add(b, _derived(site, affine.subtract(a, b), expansions.softplus))]


@elementwise
def of_sigmoid_derivative(site: Site, x: Affine) -> Affine:
    value, slope, error = sigmoids.nearest_line(x.center, x.reach, **site.step.params)
    result = Affine(value, slope * x.slopes, jnp.abs(slope) * x.radius + error + UNDERFLOW * (1 + x.reach**4))
    return site.if_analytic(result, jnp.zeros(site.shape, bool))


# Kinks


def _hinge(site: Site, x: Affine, left: float) -> Affine:
    """x on the right of zero and `left` · x on its left, which lies between its chord and a parallel."""
    low, high = x.ends
    share = jnp.where(low >= 0, 1, jnp.where(high <= 0, 0, high / (high - low)))
    slope = left + (1 - left) * share
    gap = jnp.maximum(jnp.maximum((left - slope) * low, (1 - slope) * high), 0) * (1 + 4 * EPS)
    scaled = affine.scale(x, slope)
    return site.if_analytic(Affine(scaled.center + gap / 2, scaled.slopes, scaled.radius + gap / 2), gap == 0)


def hinge(left: float) -> Rule:
    return elementwise(lambda site, x: _hinge(site, x, left))


def order(a: Affine, b: Affine) -> tuple[jax.Array, jax.Array]:
    """Where a is surely below b, and where surely above. The ends apart serve infinite constants."""
    (a_low, a_high), (b_low, b_high), (low, high) = a.ends, b.ends, affine.subtract(a, b).ends
    return (high < 0) | (a_high < b_low), (low > 0) | (a_low > b_high)


def _maximum(site: Site, a: Affine, b: Affine) -> Affine:
    is_below, is_above = order(a, b)
    crossing = affine.add(b, _hinge(site, affine.subtract(a, b), 0))
    return affine.where(is_above, a, affine.where(is_below, b, crossing))


def _minimum(site: Site, a: Affine, b: Affine) -> Affine:
    return affine.negate(_maximum(site, affine.negate(a), affine.negate(b)))


def extreme(sign: int) -> Rule:
    """The maximum of two operands for the sign 1, and their minimum for -1."""

    def rule(site: Site, operands: Sequence[Value]) -> list[Affine]:
        a, b = map(site.lift, sorted(operands, key=lambda x: not isinstance(x, Affine)))
        return [(_maximum if sign > 0 else _minimum)(site, a, b)]

    return rule


of_clamp = elementwise(lambda site, low, x, high: _minimum(site, _maximum(site, x, low), high))


def extreme_along_axes(sign: int) -> Rule:
    def rule(site: Site, operands: Sequence[Value]) -> list[Affine]:
        x, axes = cast(Affine, operands[0]), site.step.params["axes"]
        rank, count = x.center.ndim, math.prod(x.center.shape[axis] for axis in axes)

        def to_last_axis(array: jax.Array) -> jax.Array:
            moved = jnp.moveaxis(array, [axis - rank for axis in axes], range(-len(axes), 0))
            return moved.reshape(*moved.shape[: moved.ndim - len(axes)], count)

        x = jax.tree.map(to_last_axis, x)
        while count > 1:
            # The halves share an odd element.
            count = -(-count // 2)
            halves = (_part(x, part) for part in (slice(count), slice(-count, None)))
            x = (_maximum if sign > 0 else _minimum)(site, *halves)
        return [_part(x, 0)]

    return rule


def _part(x: Affine, index: slice | int) -> Affine:
    return jax.tree.map(lambda array: array[..., index], x)


def of_increasing(site: Site, operands: Sequence[Value]) -> list[Affine]:
    """An exact map that no rise in its operand lowers, such as floor or max-pooling."""
    low, high = cast(Affine, operands[0]).ends
    return [site.between(site.bind(low), site.bind(high))]


# Truth values


@elementwise
def of_comparison(site: Site, a: Affine, b: Affine) -> Affine:
    is_below, is_above = order(a, b)
    is_same = site.step.inputs[0] == site.step.inputs[1]
    is_decided = is_below | is_above | (a.is_finite if is_same else (a.reach == 0) & (b.reach == 0))
    zero = jnp.zeros(site.shape)
    truth = site.bind(
        jnp.where(is_below | is_above, zero, a.center),
        jnp.where(is_below, 1, jnp.where(is_above, -1, b.center)),
    )
    return site.between(truth & is_decided, truth | ~is_decided)


of_finiteness = elementwise(lambda site, x: site.between(x.is_finite, jnp.ones(site.shape)))


def of_logic(site: Site, operands: Sequence[Value]) -> list[Affine]:
    """`and`, `or` and their reductions rise with their operands, and `not` falls."""
    lows, highs = zip(*(affine.lift(x, site.num_slopes).ends for x in operands), strict=True)
    least, most = site.bind(*(low > 0.5 for low in lows)), site.bind(*(~(high < 0.5) for high in highs))
    return [site.between(least & most, least | most)]


@elementwise
def of_selection(site: Site, index: Affine, *cases: Affine) -> Affine:
    low, high = index.ends
    result, has_any = cases[0], ~(low > 0)
    for number, case in enumerate(cases[1:], 1):
        is_possible = ~((low > number) | (high < number))
        either = site.if_analytic(affine.hull(result, case), jnp.zeros(site.shape, bool))
        result = affine.where(is_possible, affine.where(has_any, either, case), result)
        has_any |= is_possible
    return result
