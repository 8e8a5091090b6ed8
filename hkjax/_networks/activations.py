"""Recognising activations by the operations they perform, so that their constants are known, not sampled."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from hkjax._jaxpr.registry import label
from hkjax._networks.segments import Constant, Node, Segment, Value, Varying, trace_segments
from hkjax._promotion import standard_promotion
from hkjax._types import Array, Numeric

Map = Callable[[Array], Array]  # of flattened values


@dataclasses.dataclass(frozen=True)
class Activation:
    """The fixed map that follows a layer, on flattened values.

    Attributes:
        name: "identity", "relu", "leaky_relu", "tanh", ..., "unknown"; "+" joins a sequence.
        apply: the map itself.
        lipschitz: an upper bound on its Lipschitz constant, or None if none is known.
        negative_slope: s if the map is x for x >= 0 and s * x below (0 for ReLU, 1 for the
            identity, -1 for abs), otherwise None. An array if it differs between units.
        count_paths: adds up the squared weights of the paths that reach each output.
        is_fixed: whether it has no parameter that training could have changed.
    """

    name: str
    apply: Map
    lipschitz: Numeric | None = None
    negative_slope: Numeric | None = None
    count_paths: Map = lambda paths: paths
    is_fixed: bool = True


IDENTITY = Activation("identity", lambda x: x, 1.0, 1.0)


def compose(activations: Sequence[Activation]) -> Activation:
    """The activations applied one after another."""
    if len(activations) <= 1:
        return activations[0] if activations else IDENTITY
    constants = [each.lipschitz for each in activations if each.lipschitz is not None]
    return Activation(
        name="+".join(activation.name for activation in activations),
        apply=lambda x: functools.reduce(lambda y, step: step.apply(y), activations, x),
        lipschitz=functools.reduce(operator.mul, constants) if len(constants) == len(activations) else None,
        count_paths=lambda x: functools.reduce(lambda y, step: step.count_paths(y), activations, x),
        is_fixed=all(activation.is_fixed for activation in activations),
    )


@dataclasses.dataclass(frozen=True)
class _Family:
    """One way to write an activation of x, with at most one parameter p."""

    name: str
    function: Callable[[jax.Array, float], jax.Array]
    lipschitz: Callable[[Numeric], Numeric] = lambda p: 1.0
    negative_slope: Callable[[Numeric], Numeric | None] = lambda p: None


def _at_least_one(p: Numeric) -> Numeric:
    return max(1.0, abs(p)) if isinstance(p, int | float) else jnp.maximum(1.0, jnp.abs(p).max())


def _rectifiers(*functions: Callable[[jax.Array, float], jax.Array]) -> list[_Family]:
    return [_Family("relu", function, negative_slope=lambda p: 0.0) for function in functions]


def _leaky_rectifiers(*functions: Callable[[jax.Array, float], jax.Array]) -> list[_Family]:
    return [_Family("leaky_relu", function, _at_least_one, lambda p: p) for function in functions]


def _slope_of_max(p: Numeric) -> float | None:
    # max(x, p x) is a leaky ReLU only for p <= 1.
    return p if isinstance(p, int | float) and p <= 1 else None


# A function of one primitive has its constant in the registry instead.
# The constants that are not round are the suprema of the derivatives, rounded up.
_FAMILIES = [
    *_rectifiers(
        lambda x, p: jax.nn.relu(x),
        lambda x, p: jnp.maximum(x, 0.0),
        lambda x, p: jnp.where(x > 0, x, 0.0),
        lambda x, p: jnp.where(x >= 0, x, 0.0),
        lambda x, p: jnp.where(x < 0, 0.0, x),
        lambda x, p: x * (x > 0),
    ),
    *_leaky_rectifiers(
        jax.nn.leaky_relu,
        lambda x, p: jnp.where(x > 0, x, p * x),
        lambda x, p: jnp.where(x < 0, p * x, x),
        lambda x, p: jnp.maximum(x, 0.0) + p * jnp.minimum(x, 0.0),
        lambda x, p: jax.nn.relu(x) + p * jnp.minimum(x, 0.0),
    ),
    _Family("leaky_relu", lambda x, p: jnp.maximum(x, p * x), _at_least_one, _slope_of_max),
    _Family("abs", lambda x, p: jnp.abs(x), negative_slope=lambda p: -1.0),
    _Family("clip", jnp.maximum),
    _Family("clip", jnp.minimum),
    _Family("hard_tanh", lambda x, p: jax.nn.hard_tanh(x)),
    _Family("hard_silu", lambda x, p: jax.nn.hard_silu(x), lambda p: 1.5),
    _Family("softplus", lambda x, p: jax.nn.softplus(x)),
    _Family("soft_sign", lambda x, p: jax.nn.soft_sign(x)),
    _Family("silu", lambda x, p: jax.nn.silu(x), lambda p: 1.09984),
    _Family("gelu", lambda x, p: jax.nn.gelu(x, approximate=True), lambda p: 1.129),
    _Family("gelu", lambda x, p: jax.nn.gelu(x, approximate=False), lambda p: 1.129),
    _Family("mish", lambda x, p: jax.nn.mish(x), lambda p: 1.0885),
    _Family("elu", jax.nn.elu, _at_least_one),
    _Family("celu", lambda x, p: jax.nn.celu(x)),
]
# Stands for p in the templates; exact in float32, and no activation's own constant.
_PARAMETER = 0.3212890625


def recognise(segment: Segment) -> Activation:
    """The activation that an elementwise segment computes."""
    for family in _FAMILIES:
        template = _template(family)
        found = _match(template.nodes[-1], template.source, segment.nodes[-1], segment.source)
        if found is not None:
            p = _parameter(found[0], segment.source) if found else math.nan
            return Activation(family.name, segment, family.lipschitz(p), family.negative_slope(p))
    first, *others = (node for node in segment.nodes if not node.is_identity)
    if not others and first.record.lipschitz is not None:
        return Activation(label(first.name), segment, first.record.lipschitz)
    return Activation("unknown", segment)


@functools.cache
def _template(family: _Family) -> Segment:
    with standard_promotion():  # x * (x > 0) is what users write
        (segment,) = trace_segments(lambda x: family.function(x, _PARAMETER), (2,))
    return segment


def _parameter(constant: Constant, source: Varying) -> Numeric:
    if constant.number is not None:
        return float(constant.number)
    if math.prod(constant.slot.shape) == 1:
        return jnp.reshape(constant.value, ())
    return jnp.broadcast_to(constant.value, source.slot.shape).ravel()


def _match(pattern: Value, pattern_source: Varying, value: Value, source: Varying) -> list[Constant] | None:
    """What stands for the parameter if the two expressions are the same, otherwise None."""
    pattern, value = _skip_identities(pattern, pattern_source), _skip_identities(value, source)
    if isinstance(pattern, Constant) or isinstance(value, Constant):
        return _match_constants(pattern, value)
    if pattern is pattern_source or value is source:
        return [] if pattern is pattern_source and value is source else None
    assert isinstance(pattern, Node)
    assert isinstance(value, Node)
    if pattern.name != value.name or pattern.params.get("y") != value.params.get("y"):
        return None
    for operands in [value.operands, value.operands[::-1]][: 1 + value.record.is_commutative]:
        found = [
            _match(a, pattern_source, b, source) for a, b in zip(pattern.operands, operands, strict=False)
        ]
        if len(operands) == len(pattern.operands) and None not in found:
            return [constant for constants in found for constant in constants or ()]
    return None


def _match_constants(pattern: Value, value: Value) -> list[Constant] | None:
    if not (isinstance(pattern, Constant) and isinstance(value, Constant)):
        return None
    if pattern.number == _PARAMETER:
        return [value]
    if pattern.number is None or value.number is None:
        return None
    return [] if math.isclose(pattern.number, value.number, rel_tol=1e-6) else None


def _skip_identities(value: Value, source: Varying) -> Value:
    while isinstance(value, Node) and value is not source and value.is_identity:
        value = value.operands[0]
    return value
