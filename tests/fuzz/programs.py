"""Random programs, each written twice: in JAX as a user might, and in NumPy without its cancellations.

A program's numbers are an array, so that one compiled program serves many cases.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

NUM_WEIGHTS = 15


def _softplus(u):
    return np.logaddexp(u, 0)


def _clocked(a, b):
    """Ten ticks of 0.1 pass 1 in float32, and fall short of it in float64."""

    def step(state, _):
        t, y = state
        return (
            t + 0.1,
            0.8 * y + jnp.max(jnp.where(t >= jnp.array([0, 1]), jnp.array([0.0, 1.0]), 0)) * b,
        ), None

    return lax.scan(step, (0.0, a), length=12)[0][1]


def _clocked_truth(a, b):
    t = tick = (np.float64 if jax.enable_x64.value else np.float32)(0.1)
    t = t * 0
    for _ in range(12):
        t, a = t + tick, 0.8 * a + (t >= 1) * b
    return a


def _recurrent(a, b):
    return lax.scan(lambda h, c: (jnp.tanh(h * c + b), None), a, np.array([1.0, -0.5, 1.5], a.dtype))[0]


def _softmax_truth(a, b):
    return np.exp(a - np.logaddexp(np.logaddexp(a, b), -a))


def _in_both(write):
    return lambda *operands: write(jnp, *operands), lambda *operands: write(np, *operands)


# Each maps one or two values of about unit size to another. The JAX form comes first.
SMOOTH = {
    **{name: (getattr(jnp, name), getattr(np, name)) for name in ("sin", "cos", "tanh", "arctan", "arcsinh")},
    "exp": _in_both(lambda xp, a: xp.exp(-a * a)),
    "expm1": _in_both(lambda xp, a: xp.expm1(xp.sin(a))),
    "exp2": _in_both(lambda xp, a: xp.exp2(xp.cos(a))),
    "log": _in_both(lambda xp, a: xp.log(a * a + 0.25)),
    "log1p": _in_both(lambda xp, a: xp.log1p(xp.tanh(a) / 2)),
    "log2": _in_both(lambda xp, a: xp.log2(a**2 + 1)),
    "sqrt": _in_both(lambda xp, a: xp.sqrt(xp.square(a) + 0.125)),
    "cbrt": _in_both(lambda xp, a: xp.cbrt(xp.sin(a) - 1.5)),
    "rsqrt": (lambda a: lax.rsqrt(a * a + 0.5), lambda a: (a * a + 0.5) ** -0.5),
    "powers": _in_both(lambda xp, a: (2 + xp.sin(a)) ** -1.5 + xp.cos(a) ** 11),
    "tan": _in_both(lambda xp, a: xp.tan(xp.sin(a))),
    "sinh": _in_both(lambda xp, a: xp.sinh(xp.arctan(a)) - xp.cosh(xp.sin(a))),
    "arcsin": _in_both(lambda xp, a: xp.arcsin(xp.sin(a) / 2) * xp.arccos(xp.tanh(a) / 2)),
    "arctanh": _in_both(lambda xp, a: xp.arctanh(xp.cos(a) / 2) + xp.arccosh(a * a + 2)),
    "sigmoid": (jax.nn.sigmoid, special.expit),
    "silu": (jax.nn.silu, lambda a: a * special.expit(a)),
    "softplus": (jax.nn.softplus, _softplus),
    "erf": (jax.scipy.special.erf, special.erf),
    "erfc": (jax.scipy.special.erfc, special.erfc),
    "product": _in_both(lambda xp, a, b: a * b),
    "difference": _in_both(lambda xp, a, b: a - b),
    "quotient": _in_both(lambda xp, a, b: a / (b * b + 0.25)),
    "pow": _in_both(lambda xp, a, b: (1.5 + xp.cos(a)) ** xp.tanh(b)),
    "logaddexp": (jnp.logaddexp, np.logaddexp),
    "softmax": (lambda a, b: jax.nn.softmax(jnp.stack([a, b, -a]))[0], _softmax_truth),
    "dot": (
        lambda a, b: jnp.dot(jnp.stack([a, b]), jnp.stack([b, jnp.ones_like(a)]), precision="BF16_BF16_F32"),
        lambda a, b: a * b + b,
    ),
    "convolution": (
        lambda a, b: jnp.convolve(jnp.stack([a, b]), jnp.stack([b, a]), precision="bfloat16").cumsum()[1],
        lambda a, b: a * b + a * a + b * b,
    ),
    "scatter": (lambda a, b: jnp.stack([a, b]).at[np.array([0, 0])].add(b)[::-1][1], lambda a, b: a + 2 * b),
    "scan": (_recurrent, lambda a, b: np.tanh(1.5 * np.tanh(b - np.tanh(a + b) / 2) + b)),
    "clock": (_clocked, _clocked_truth),
    # These cancel.
    "offset": (lambda a: (a + 2.0**14) - 2.0**14, lambda a: a),
    "far offset": (lambda a, b: b + ((a + 2.0**40) - 2.0**40) / 2, lambda a, b: b + a / 2),
    "log sigmoid": (
        lambda a, b: a + jnp.log(1 - jax.nn.sigmoid(14 * jnp.tanh(b))) + jax.nn.softplus(14 * jnp.tanh(b)),
        lambda a, b: a,
    ),
    "hyperbola": (
        lambda a, b: a * (jnp.cosh(6 * jnp.sin(b)) ** 2 - jnp.sinh(6 * jnp.sin(b)) ** 2),
        lambda a, b: a,
    ),
    "expanded": (lambda a: ((a + 512) * (a + 512) - 2.0**18) / 1024, lambda a: a + a * a / 1024),
}
KINKED = {
    "abs": (jnp.abs, np.abs),
    "relu": (jax.nn.relu, lambda a: np.maximum(a, 0)),
    "elu": (jax.nn.elu, lambda a: np.where(a > 0, a, np.expm1(np.minimum(a, 0)))),
    "slope of elu": (jax.grad(jax.nn.elu), lambda a: np.exp(np.minimum(a, 0))),
    "clip": _in_both(lambda xp, a: xp.clip(a, -0.5, 0.75)),
    "maximum": (jnp.maximum, np.maximum),
    "min": (lambda a, b: jnp.stack([a, b, a * b]).min(), lambda a, b: np.minimum(np.minimum(a, b), a * b)),
    "cummax": (lambda a, b: lax.cummax(jnp.stack([a, b]))[1], np.maximum),
}
JUMPING = {
    "floor": (jnp.floor, np.floor),
    "round": _in_both(lambda xp, a: xp.round(a) - xp.ceil(a / 2)),
    "sign": (jnp.sign, np.sign),
    "where": _in_both(lambda xp, a, b: xp.where(a > 0.25, b, a)),
    "logic": _in_both(lambda xp, a, b: xp.where((a < b) & ~(a <= -0.5) | (b >= 1), a, 0.5)),
    "pieces": _in_both(lambda xp, a, b: xp.where(a > b, a, 0.0) - xp.where(b >= a, xp.cos(a), 0.25)),
    "cond": (
        lambda a, b: lax.cond(a < 0.125, jnp.sin, jnp.cos, b),
        lambda a, b: np.where(a < 0.125, np.sin(b), np.cos(b)),
    ),
}
OPERATIONS = SMOOTH | KINKED | JUMPING


def _arity(name):
    truth = OPERATIONS[name][1]
    try:
        truth(0.5)
    except TypeError:
        return 2
    return 1


@dataclasses.dataclass(frozen=True)
class Program:
    """Each step is an operation on earlier values. The first values are the inputs and two mixes of them."""

    dim: int
    steps: tuple[tuple[str, tuple[int, ...]], ...]
    has_ledge: bool  # whether it adds a jump across the first input, which may lie on an atom or a side

    @classmethod
    def draw(cls, rng):
        dim = int(rng.choice([1, 2, 2, 2, 3]))
        rough = [{}, {}, KINKED, KINKED | JUMPING][rng.integers(4)]
        steps = []
        for count in range(dim + 2, dim + 2 + rng.integers(2, 5)):
            name = str(rng.choice(list(rough if rough and rng.random() < 0.5 else SMOOTH)))
            steps.append((name, (count - 1, int(rng.integers(count - 1)))[: _arity(name)]))
        return cls(dim, tuple(steps), bool(rough) and rng.random() < 0.4)

    def __call__(self, form: int, x, shape: "Shape"):
        """The function before its scale and offset. In NumPy, the form 1, x is a list of grids."""
        weights = shape.weights
        values = [(x[j] - shape.center[j]) * shape.stretch[j] for j in range(self.dim)]
        values += [sum(weights[i + j] * values[j] for j in range(self.dim)) for i in (0, 3)]
        for i, (name, operands) in enumerate(self.steps):
            first, *others = (values[each] for each in operands)
            values.append(OPERATIONS[name][form](weights[6 + 2 * i] * first + weights[7 + 2 * i], *others))
        ledge = (np if form else jnp).where(x[0] >= shape.ledge[0], weights[-1], 0) if self.has_ledge else 0
        return values[-1] + ledge


class Shape(NamedTuple):
    """A program's numbers. They are all exact in float32."""

    weights: np.ndarray
    center: np.ndarray
    stretch: np.ndarray
    ledge: np.ndarray
    scale_and_offset: np.ndarray


@functools.partial(jax.jit, static_argnums=0)
def _scaled(program: Program, x, shape: Shape):
    scale, offset = shape.scale_and_offset
    return scale * program(0, x, shape) + offset


def in_jax(program: Program, shape: Shape) -> Callable:
    return lambda x: _scaled(program, x, Shape(*(each.astype(x.dtype) for each in shape)))
