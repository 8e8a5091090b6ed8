"""One record for each primitive, with all that hkjax knows of it.

Every default is the safe one: a primitive without a record may jump, and is no part of a layer.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence

from jax.extend.core import primitives

from hkjax._jaxpr import enclosing, expansions, intervals, sigmoids, towers
from hkjax._jaxpr.graph import Graph, Params, Step
from hkjax._jaxpr.intervals import POSITIVE, Open, Range, RangeRule, reaches, within
from hkjax._jaxpr.towers import Tower

# The highest order of mixed partials that autodiff gets right.
JUMPS, KINKED, SMOOTH = 0, 1, math.inf


class Form(enum.Enum):
    """How a primitive acts on its floating operands."""

    COPY = enum.auto()  # returns its operand, perhaps in another precision or place
    RESHAPE = enum.auto()  # keeps the elements in order, if it keeps their number and its axes' order
    MOVE = enum.auto()  # each result is an element of its one floating operand
    JOIN = enum.auto()  # each result is an element of one of several
    SUM = enum.auto()  # each result adds up elements of one operand
    LINEAR = enum.auto()  # any other map that is linear in all of them together
    BILINEAR = enum.auto()
    MAXIMUM = enum.auto()  # each result is the largest of some elements
    PIECEWISE_LINEAR = enum.auto()  # otherwise linear, or constant, between its kinks and jumps
    OTHER = enum.auto()


class Role(enum.Enum):
    """What a primitive stands for, where an analysis rests on an identity that holds for it alone."""

    ADD = enum.auto()
    SUBTRACT = enum.auto()
    NEGATE = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    SIZE = enum.auto()
    SELECT = enum.auto()  # each result is one of its operands
    EXTREME = enum.auto()  # the larger or the smaller of two
    EXTREME_ALONG_AXES = enum.auto()
    POWER = enum.auto()  # of two operands
    ROOT = enum.auto()
    LOG_OF_SUM = enum.auto()  # log(exp(a) + exp(b))
    SIGMOID = enum.auto()
    TANH = enum.auto()
    CONTRACT = enum.auto()
    CONVOLVE = enum.auto()
    SOLVE = enum.auto()  # a linear system, from a `FACTORISE`
    FACTORISE = enum.auto()
    LOOK_UP = enum.auto()  # in its first operand, at the others
    WINDOW = enum.auto()  # a `LOOK_UP` that moves back to stay inside
    TO_INTEGER = enum.auto()
    MATCH = enum.auto()  # whether two values are equal, or differ
    STOP_GRADIENT = enum.auto()
    CUSTOM_RULE = enum.auto()
    RANDOM = enum.auto()


class Derivative(enum.Enum):
    """What JAX's forward mode gives between the kinks."""

    TRUE = enum.auto()
    FALSE = enum.auto()  # something else than the function's derivative
    NONE = enum.auto()  # an error


@dataclasses.dataclass(frozen=True)
class Primitive:
    """What is known of one primitive.

    Attributes:
        smoothness: `JUMPS`, `KINKED`, or `SMOOTH` if it is infinitely differentiable wherever it is finite.
        is_smooth_on: overrides `smoothness`, by saying whether it is smooth on its operands' ranges.
        range: a range that holds its results, from those of its operands.
        lipschitz: an upper bound on the slope of an elementwise function of one operand.
        tower: all its derivatives at once. Without one, high orders use JAX's own rule.
        enclosure: an affine form that holds its results, from those of its operands.
        switches: whether an elementwise primitive has its only kink or jump where its two operands are
            equal, or where its one operand is zero.
        has_branch_cut: whether it jumps across a ray in the complex plane.
        has_steep_end: whether its slope is infinite at a point where it is finite.
        has_reverse_mode: whether a gradient can pass through it.
        mixes_along: the axes that it keeps, although each result depends on other places along them.
        products: the multiply-adds behind each element of its result.
        label: what users call it, where that is not its name.
    """

    form: Form = Form.OTHER
    role: Role | None = None
    is_elementwise: bool = False
    smoothness: float = JUMPS
    is_smooth_on: Callable[[Sequence[Range]], bool] | None = None
    derivative: Derivative = Derivative.TRUE
    range: RangeRule = dataclasses.field(default=within())
    lipschitz: float | None = None
    tower: Tower | None = None
    enclosure: enclosing.Rule | None = None
    switches: bool = False
    has_branch_cut: bool = False
    has_steep_end: bool = False
    is_callback: bool = False
    is_reduction: bool = False
    has_reverse_mode: bool = True
    mixes_along: Callable[[Params], Sequence[int]] | None = None
    products: Callable[[Step, Graph], int] | None = None
    label: str | None = None

    @property
    def copies_elements(self) -> bool:
        """Whether each result is an element of its one floating operand."""
        return self.form in (Form.COPY, Form.RESHAPE, Form.MOVE)

    @property
    def is_linear(self) -> bool:
        return self.copies_elements or self.form in (Form.JOIN, Form.SUM, Form.LINEAR)

    @property
    def is_commutative(self) -> bool:
        return self.role in (Role.ADD, Role.MULTIPLY, Role.EXTREME)

    @property
    def is_piecewise_linear(self) -> bool:
        return self.form in (Form.MAXIMUM, Form.PIECEWISE_LINEAR)


def _contracted_size(step: Step, graph: Graph) -> int:
    (contracted, _), _ = step.params["dimension_numbers"]
    return math.prod(graph.slots[step.inputs[0]].shape[axis] for axis in contracted)


def _window_size(step: Step, graph: Graph) -> int:
    kernel = graph.slots[step.inputs[1]]
    output_axis = step.params["dimension_numbers"].rhs_spec[0]
    return kernel.size // kernel.shape[output_axis]


def _its_axis(params: Params) -> Sequence[int]:
    return [params["axis"]]


def _of_sigmoid_derivative(step: Step, ranges: Sequence[Range]) -> Range:
    return Range() if step.params["is_silu"] or step.params["order"] > 1 else Range(0)


def _never_cross(ranges: Sequence[Range]) -> bool:
    a, b = ranges
    return a.low >= b.high or b.low >= a.high


def _keeps_sign(ranges: Sequence[Range]) -> bool:
    return ranges[0].has_one_sign


def _avoids_zero(ranges: Sequence[Range]) -> bool:
    """sqrt(x²) is |x|. An operand that may be negative gives NaN instead, which shows."""
    return not reaches(ranges[0].low, 0)


def _is_whole_or_avoids_zero(ranges: Sequence[Range]) -> bool:
    exponent = ranges[1]
    return (exponent.low == exponent.high and float(exponent.low).is_integer()) or _avoids_zero(ranges)


def _avoids_ends(ranges: Sequence[Range]) -> bool:
    """acos(cos(x)) is a sawtooth."""
    return not (reaches(ranges[0].low, -1) or reaches(ranges[0].high, 1))


_like, _curve, _rescaled = dataclasses.replace, enclosing.curve, enclosing.rescaled
_SMOOTH = Primitive(smoothness=SMOOTH)
_LINEAR = _like(_SMOOTH, form=Form.LINEAR, enclosure=enclosing.of_weighted_sum)
_MOVE = _like(_LINEAR, form=Form.MOVE, range=intervals.of_first)
_COPY = _like(_MOVE, form=Form.COPY, enclosure=enclosing.of_copy)
_CONTRACTION = _like(_SMOOTH, form=Form.BILINEAR)
_FUNCTION = _like(_SMOOTH, is_elementwise=True)
_WITH_CUT = _like(_FUNCTION, has_branch_cut=True)
_ROOT = _like(_WITH_CUT, role=Role.ROOT, has_steep_end=True, is_smooth_on=_avoids_zero)
_ARC = _like(_WITH_CUT, has_steep_end=True, is_smooth_on=_avoids_ends)
_ARITHMETIC = _like(_FUNCTION, form=Form.LINEAR)
_KINKED = Primitive(Form.PIECEWISE_LINEAR, smoothness=KINKED)
_HINGE = _like(_KINKED, is_elementwise=True, switches=True)
_RECTIFIER = _like(_HINGE, is_smooth_on=_keeps_sign, range=within(0), lipschitz=1.0)
_ALONG_AXES = _like(_KINKED, role=Role.EXTREME_ALONG_AXES, is_reduction=True)
_EXTREME = _like(_HINGE, role=Role.EXTREME, is_smooth_on=_never_cross)
_STAIRS = Primitive(Form.PIECEWISE_LINEAR, is_elementwise=True, enclosure=enclosing.of_increasing)
_COMPARISON = Primitive(is_elementwise=True, switches=True, enclosure=enclosing.of_comparison)
_WAVE = _like(_FUNCTION, range=within(-1, 1), lipschitz=1.0)
_LOG_2 = math.log(2)

# A key may name several primitives. A comment beside a name that JAX lacks says what the tracer makes it of.
_RECORDS = {
    # Linear maps
    "copy copy_p name stage sharding_constraint reshard device_put pvary": _COPY,
    "convert_element_type": _like(_COPY, is_elementwise=True),
    "reshape squeeze broadcast_in_dim": _like(_MOVE, form=Form.RESHAPE),
    "transpose slice split unstack tile": _MOVE,
    "rev": _like(_MOVE, mixes_along=lambda params: params["dimensions"]),
    "gather": _like(_MOVE, role=Role.LOOK_UP),
    "dynamic_slice": _like(_MOVE, role=Role.WINDOW),
    "concatenate stack pad dynamic_update_slice": _like(_LINEAR, form=Form.JOIN),
    "reduce_sum": _like(_LINEAR, form=Form.SUM, is_reduction=True, range=intervals.of_root_or_total),
    "reduce_window_sum": _like(_LINEAR, form=Form.SUM, is_reduction=True),
    "cumsum": _like(_LINEAR, mixes_along=_its_axis),
    "scatter scatter-add scatter_add": _LINEAR,
    "scatter-sub scatter_sub": _like(_LINEAR, enclosure=None),
    "add add_any": _like(_ARITHMETIC, role=Role.ADD, range=intervals.of_sum, enclosure=enclosing.of_sum),
    "sub": _like(
        _ARITHMETIC, role=Role.SUBTRACT, range=intervals.of_difference, enclosure=enclosing.of_difference
    ),
    "neg": _like(_ARITHMETIC, role=Role.NEGATE, enclosure=enclosing.of_negative),
    "select_n": _like(
        _ARITHMETIC, role=Role.SELECT, range=intervals.of_selection, enclosure=enclosing.of_selection
    ),
    # A gather with a fill value, which is in its result and in none of its partials.
    "gather_or_fill": _like(
        _SMOOTH,
        role=Role.LOOK_UP,
        form=Form.PIECEWISE_LINEAR,
        range=intervals.of_filled_gather,
        enclosure=enclosing.of_filled_gather,
    ),
    # Products
    "mul": _like(
        _FUNCTION,
        role=Role.MULTIPLY,
        form=Form.BILINEAR,
        range=intervals.of_product,
        enclosure=enclosing.of_product,
    ),
    "div": _like(_FUNCTION, role=Role.DIVIDE, range=intervals.of_quotient, enclosure=enclosing.of_quotient),
    "dot_general": _like(
        _CONTRACTION,
        role=Role.CONTRACT,
        products=_contracted_size,
        enclosure=enclosing.contraction(primitives.dot_general_p),
    ),
    "conv_general_dilated": _like(
        _CONTRACTION,
        role=Role.CONVOLVE,
        products=_window_size,
        enclosure=enclosing.contraction(primitives.conv_general_dilated_p),
    ),
    # Powers
    "square": _like(_FUNCTION, range=within(0), tower=towers.power(2), enclosure=enclosing.power(2)),
    "integer_pow": _like(_FUNCTION, range=intervals.of_whole_power, enclosure=enclosing.of_whole_power),
    "pow": _like(_ROOT, role=Role.POWER, is_smooth_on=_is_whole_or_avoids_zero, enclosure=enclosing.of_power),
    "sqrt": _like(
        _ROOT, range=intervals.of_root_or_total, tower=towers.power(0.5), enclosure=enclosing.power(0.5)
    ),
    "cbrt": _like(_ROOT, enclosure=_curve(expansions.cbrt)),
    "rsqrt": _like(_WITH_CUT, tower=towers.power(-0.5), enclosure=enclosing.power(-0.5)),
    # Exponentials and logarithms
    "exp": _like(_FUNCTION, range=within(POSITIVE), tower=towers.exp, enclosure=_curve(expansions.exp)),
    "expm1": _like(_FUNCTION, tower=towers.expm1, enclosure=_curve(expansions.expm1)),
    "exp2": _like(_FUNCTION, tower=towers.exp2, enclosure=_rescaled(expansions.exp, inner=_LOG_2)),
    "log": _like(_WITH_CUT, tower=towers.log, enclosure=_curve(expansions.log)),
    "log1p": _like(_WITH_CUT, tower=towers.log1p, enclosure=_curve(expansions.log1p)),
    "log2": _like(_WITH_CUT, tower=towers.log2, enclosure=_rescaled(expansions.log, outer=1 / _LOG_2)),
    # jnp.logaddexp
    "logaddexp": _like(
        _WITH_CUT, role=Role.LOG_OF_SUM, range=intervals.of_logaddexp, enclosure=enclosing.of_logaddexp
    ),
    "mapped_logaddexp": _like(_SMOOTH, has_branch_cut=True),  # the same, with axes that vmap moved
    # Sigmoids. The constants that are not round are the largest slopes, rounded up.
    "tanh": _like(
        _FUNCTION,
        range=within(Open(-1), Open(1)),
        lipschitz=1.0,
        role=Role.TANH,
        tower=towers.tanh,
        enclosure=_curve(expansions.tanh),
    ),
    "logistic": _like(
        _FUNCTION,
        range=within(POSITIVE, 1),
        lipschitz=0.25,
        role=Role.SIGMOID,
        tower=towers.logistic,
        enclosure=_curve(expansions.logistic),
        label="sigmoid",
    ),
    sigmoids.NAME: _like(_FUNCTION, range=_of_sigmoid_derivative, enclosure=enclosing.of_sigmoid_derivative),
    "erf": _like(_FUNCTION, lipschitz=1.12838, tower=towers.erf, enclosure=_curve(expansions.erf)),
    "erfc": _like(
        _FUNCTION,
        lipschitz=1.12838,
        tower=towers.erfc,
        enclosure=_rescaled(expansions.erf, outer=-1, offset=1),
    ),
    "atan": _like(_WITH_CUT, lipschitz=1.0, enclosure=_curve(expansions.atan), label="arctan"),
    "asinh": _like(_WITH_CUT, lipschitz=1.0, enclosure=_curve(expansions.asinh), label="arcsinh"),
    # Waves and their inverses
    "sin": _like(_WAVE, tower=towers.sin, enclosure=_curve(expansions.sin, enclosing.within_one)),
    "cos": _like(_WAVE, tower=towers.cos, enclosure=_curve(expansions.cos, enclosing.within_one)),
    "sinpi cospi": _like(_WAVE, lipschitz=3.1416),
    "tan": _like(_FUNCTION, enclosure=_curve(expansions.tan, None)),
    "sinh": _like(_FUNCTION, tower=towers.sinh, enclosure=enclosing.hyperbolic(-1)),
    "cosh": _like(_FUNCTION, range=within(1), tower=towers.cosh, enclosure=enclosing.hyperbolic(1)),
    "asin": _like(_ARC, enclosure=_curve(expansions.asin)),
    "acos": _like(_ARC, enclosure=_rescaled(expansions.asin, outer=-1, offset=math.pi / 2)),
    "asinpi acospi": _ARC,
    "acosh": _like(_WITH_CUT, has_steep_end=True, enclosure=_curve(expansions.acosh)),
    "atanh": _like(_WITH_CUT, enclosure=enclosing.of_atanh),
    "atanpi log2p1": _WITH_CUT,
    # Other smooth functions
    "tanpi exp2m1 erf_inv one_minus_square lgamma digamma polygamma polynomial fma fmuladd": _FUNCTION,
    "cumlogsumexp": _like(_SMOOTH, mixes_along=_its_axis),
    "cholesky triangular_solve": _SMOOTH,
    "custom_linear_solve": _like(_SMOOTH, role=Role.SOLVE),
    "fft real imag complex conj optimization_barrier": _SMOOTH,
    "smooth_function": _SMOOTH,  # one of `library.SMOOTH_FUNCTIONS`
    # Kinks
    "abs": _like(_RECTIFIER, role=Role.SIZE, enclosure=enclosing.hinge(-1)),
    "relu": _like(_RECTIFIER, enclosure=enclosing.hinge(0)),  # jax.nn.relu
    "max": _like(_EXTREME, range=intervals.of_maximum, enclosure=enclosing.extreme(1), label="maximum"),
    "min": _like(_EXTREME, range=intervals.of_minimum, enclosure=enclosing.extreme(-1), label="minimum"),
    "clamp": _like(_KINKED, role=Role.SELECT, is_elementwise=True, enclosure=enclosing.of_clamp),
    "reduce_max": _like(
        _ALONG_AXES, form=Form.MAXIMUM, enclosure=enclosing.extreme_along_axes(1), label="max"
    ),
    "reduce_window_max": _like(
        _KINKED, form=Form.MAXIMUM, is_reduction=True, enclosure=enclosing.of_increasing, label="max-pooling"
    ),
    "reduce_min": _like(_ALONG_AXES, enclosure=enclosing.extreme_along_axes(-1), label="min"),
    "reduce_window_min": _like(_KINKED, is_reduction=True, enclosure=enclosing.of_increasing),
    "cummax cummin": _like(_KINKED, mixes_along=_its_axis, enclosure=enclosing.of_increasing),
    # Jumps. A sort's values are continuous, but its indices and what it carries along are not.
    "sort": Primitive(Form.PIECEWISE_LINEAR, mixes_along=lambda params: [params["dimension"]]),
    "top_k": Primitive(Form.PIECEWISE_LINEAR),
    "floor ceil round": _STAIRS,
    "sign": _like(_STAIRS, switches=True),
    # convert_element_type
    "to_integer": Primitive(role=Role.TO_INTEGER, is_elementwise=True, label="a cast to integers"),
    "to_float8": Primitive(is_elementwise=True, label="a cast to a float of 8 bits or fewer"),  # the same
    "lt": _like(_COMPARISON, range=intervals.of_less, label="the comparison <"),
    "le": _like(_COMPARISON, label="the comparison <="),
    "gt": _like(_COMPARISON, label="the comparison >"),
    "ge": _like(_COMPARISON, label="the comparison >="),
    "eq": _like(_COMPARISON, role=Role.MATCH, label="the comparison =="),
    "ne": _like(_COMPARISON, role=Role.MATCH, label="the comparison !="),
    "and or not": Primitive(is_elementwise=True, enclosure=enclosing.of_logic),
    "reduce_and reduce_or": Primitive(is_reduction=True, enclosure=enclosing.of_logic),
    "is_finite": Primitive(is_elementwise=True, enclosure=enclosing.of_finiteness),
    # Taken for jumps, as a primitive without a record is
    "cumprod": Primitive(mixes_along=_its_axis),
    "reduce_prod reduce_xor": Primitive(is_reduction=True),
    "lu": Primitive(role=Role.FACTORISE),
    "random_bits random_gamma": Primitive(role=Role.RANDOM),
    # What autodiff cannot be trusted with
    "stop_gradient": Primitive(
        role=Role.STOP_GRADIENT, derivative=Derivative.FALSE, enclosure=enclosing.of_copy
    ),
    # unless its rule matches
    "custom_jvp_call": Primitive(role=Role.CUSTOM_RULE, derivative=Derivative.FALSE, label="custom_jvp"),
    "while": Primitive(has_reverse_mode=False),
    "scatter_apply": Primitive(derivative=Derivative.NONE, label=".at[].apply"),  # a scatter with a function
    "failing_custom_jvp": Primitive(derivative=Derivative.NONE, label="a custom_jvp rule that raises"),
    "custom_vjp_call": Primitive(derivative=Derivative.NONE, label="custom_vjp"),
    "pure_callback io_callback": Primitive(derivative=Derivative.NONE, is_callback=True),
}
PRIMITIVES = {name: record for names, record in _RECORDS.items() for name in names.split()}
_UNKNOWN = Primitive()


def known(name: str) -> Primitive:
    """The record of the primitive with this name."""
    return PRIMITIVES.get(name, _UNKNOWN)


def role_of(step: Step) -> Role | None:
    return known(step.name).role


def label(name: str) -> str:
    """What users call the primitive."""
    return known(name).label or name


def tower_of(step: Step, graph: Graph) -> Tower | None:
    """The step's derivatives as a function of its first operand, if they are known in closed form."""
    if graph.slots[step.outputs[0]].is_complex:
        return None
    if step.name == "integer_pow":
        return towers.power(step.params["y"])
    if step.name == "pow":
        exponent = graph.literals.get(step.inputs[1])
        return None if exponent is None or exponent.ndim else towers.power(float(exponent))
    return known(step.name).tower
