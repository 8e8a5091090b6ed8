"""Each enclosure rule against dense samples of NumPy's and SciPy's functions, real and complex."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from scipy import special

from hkjax import Box
from hkjax._certify.functions import enclose
from hkjax._jaxpr import expansions
from hkjax._jaxpr.affine import FUNCTION_ERROR, UNDERFLOW
from hkjax._jaxpr.enclosing import _COEFFICIENT_ERROR
from hkjax._jaxpr.registry import PRIMITIVES


def off_the_cut(function):
    """A real function of negative numbers too, such as the cube root, on either side of zero."""
    return lambda z: np.where(z.real < 0, -function(-z), function(z))


def softplus(z):
    return np.where(z.real > 0, z + np.log1p(np.exp(-z)), np.log1p(np.exp(z)))


ANALYTIC = {
    **{
        name: (getattr(jnp, name), getattr(np, name))
        for name in "exp expm1 exp2 log log1p log2 sqrt square sin cos tan sinh cosh tanh negative "  # noqa: SIM905
        "arcsin arccos arctan arcsinh arccosh arctanh".split()
    },
    "cbrt": (jnp.cbrt, off_the_cut(lambda z: z ** (1 / 3))),
    "rsqrt": (lax.rsqrt, lambda z: z**-0.5),
    "sigmoid": (jax.nn.sigmoid, lambda z: 1 / (1 + np.exp(-z))),
    "silu": (jax.nn.silu, lambda z: z / (1 + np.exp(-z))),
    "softplus": (jax.nn.softplus, softplus),
    "gelu": (lambda x: jax.nn.gelu(x, approximate=False), lambda z: z * special.erfc(-z / 2**0.5) / 2),
    "erf": (jax.scipy.special.erf, special.erf),
    "erfc": (jax.scipy.special.erfc, special.erfc),
    "powers of x": (lambda x: 2.0**x + x**x, lambda z: 2.0**z + z**z),
    "quotient": (lambda x: (x - 1) / (x * x + 0.25),) * 2,
    **{f"power {p}": (lambda x, p=p: x**p,) * 2 for p in (-3, -1, 0, 1, 3, 7, -1.5, 0.25, 2.0, 2.5)},
}
# On a disc that avoids its kinks, each is the branch at the disc's centre.
KINKED = {
    "abs": (jnp.abs, lambda z, c: np.where(c < 0, -z, z)),
    "relu": (jax.nn.relu, lambda z, c: np.where(c < 0, 0, z)),
    "leaky": (jax.nn.leaky_relu, lambda z, c: np.where(c < 0, 0.01 * z, z)),
    "elu": (jax.nn.elu, lambda z, c: np.where(c < 0, np.expm1(z), z)),
    "maximum": (lambda x: jnp.maximum(x, x * x), lambda z, c: np.where(c > c * c, z, z * z)),
    "minimum": (lambda x: jnp.minimum(1, x), lambda z, c: np.where(c < 1, z, 1)),
    "clamp": (lambda x: lax.clamp(-1.0, x, 2.0), lambda z, c: np.where(c < -1, -1, np.where(c > 2, 2, z))),
    "floor": (jnp.floor, lambda z, c: np.floor(c) + 0 * z),
    "ceil": (jnp.ceil, lambda z, c: np.ceil(c) + 0 * z),
    "round": (jnp.round, lambda z, c: np.round(c) + 0 * z),
    "sign": (jnp.sign, lambda z, c: np.sign(c) + 0 * z),
    "logic": (
        lambda x: jnp.where((x >= -1) & ~(x > 1) | (x <= -3) | (x == 9), x, 5.0),
        lambda z, c: np.where((abs(c) <= 1) | (c <= -3), z, 5),
    ),
    "cond": (
        lambda x: lax.cond(x < 1, jnp.sin, jnp.cos, x),
        lambda z, c: np.where(c < 1, np.sin(z), np.cos(z)),
    ),
}
RNG = np.random.default_rng(0)
CENTERS = np.concatenate([RNG.uniform(-5, 5, 500), RNG.uniform(-1.2, 1.2, 500), RNG.uniform(-30, 30, 24)])
RADII = 10 ** RNG.uniform(-4, 0.7, len(CENTERS))
SEGMENT = np.linspace(-1, 1, 257)
DISC = np.outer([0.3, 0.7, 1], np.exp(2j * np.pi * np.arange(128) / 128)).ravel()


@pytest.fixture(scope="module")
def enclosure():
    """All the functions in one program, on a box whose coordinates are their argument less 32, over 64."""
    functions = [function for function, _ in (ANALYTIC | KINKED).values()]
    return enclose(
        lambda x: jnp.stack([f(x[0]) for f in functions]), Box([-32.0], [32.0]), "variation", np.inf, False
    )


@pytest.fixture(scope="module")
def forms(enclosure):
    return {
        is_disc: enclosure.on_cells(CENTERS[:, None] / 64 + 0.5, RADII[:, None] / 64, is_disc)
        for is_disc in (False, True)
    }


@pytest.mark.parametrize("is_disc", [False, True])
@pytest.mark.parametrize("name", ANALYTIC | KINKED)
def test_a_rule_holds_every_sample_and_is_tight_on_small_cells(forms, name, is_disc):
    center, spread, radius = (each[:, list(ANALYTIC | KINKED).index(name)] for each in forms[is_disc])
    is_finite, t = np.isfinite(radius), DISC if is_disc else SEGMENT
    z = CENTERS[is_finite, None] + RADII[is_finite, None] * t
    with np.errstate(all="ignore"):
        truth = (
            ANALYTIC[name][1](z)
            if name in ANALYTIC
            else KINKED[name][1](z, CENTERS[is_finite, None] if is_disc else z)
        )
    rest, linear = truth - center[is_finite, None], spread[is_finite, None] * t
    errors = np.minimum(np.abs(rest - linear).max(axis=1), np.abs(rest + linear).max(axis=1))
    assert (errors <= radius[is_finite] + 1e-14 * np.abs(truth).max(axis=1)).all()
    is_small = RADII[is_finite] < 1e-3
    assert is_small.sum() > 50
    assert np.median(radius[is_finite][is_small]) < 1e-4


@pytest.mark.parametrize(
    ("name", "pole"),
    [
        ("tanh", 0.5j * np.pi),
        ("sigmoid", 1j * np.pi),
        ("softplus", 1j * np.pi),
        ("tan", np.pi / 2),
        ("arctan", 1j),
        ("arcsinh", 1j),
        ("arcsin", 1),
        ("arctanh", -1),
        ("quotient", 0.5j),
        ("log1p", -1),
        *(
            (name, 0)
            for name in ("log", "sqrt", "cbrt", "rsqrt", "power -1", "power 2.5", "abs", "elu", "sign")
        ),
    ],
)
def test_a_disc_around_a_singularity_has_no_finite_enclosure(forms, name, pole):
    holds_it = np.abs(CENTERS - pole) <= RADII
    assert holds_it.sum() > 10
    assert np.isinf(forms[True].radius[holds_it, list(ANALYTIC | KINKED).index(name)]).all()


def test_the_rounding_of_a_point_holds_its_value_in_extended_precision(enclosure):
    unit = RNG.random(2000) / 4 + 0.375
    found, x = enclosure.at_points(unit[:, None]), (unit.astype(np.longdouble) - 0.5) * 64
    for position, (name, (_, truth)) in enumerate(ANALYTIC.items()):
        with np.errstate(all="ignore"):
            exact = truth(x.astype(np.float64) if name in ("erf", "erfc", "gelu") else x)
        center, radius = found.center[:, position], found.radius[:, position]
        assert (np.abs(exact - center) <= radius)[np.isfinite(radius)].all(), name
        assert np.median((radius / (1 + np.abs(center)))[np.isfinite(radius)]) < 1e-11, name


def _logistic(c):
    return 1 / (1 + mpmath.exp(-c))


# Each function and its slope.
EXACT = {
    "exp": (mpmath.exp, mpmath.exp),
    "expm1": (mpmath.expm1, mpmath.exp),
    "log": (mpmath.log, lambda c: 1 / c),
    "log1p": (mpmath.log1p, lambda c: 1 / (1 + c)),
    "cbrt": (lambda c: mpmath.sign(c) * mpmath.cbrt(abs(c)), lambda c: mpmath.cbrt(c * c) ** -1 / 3),
    "sin": (mpmath.sin, mpmath.cos),
    "cos": (mpmath.cos, lambda c: -mpmath.sin(c)),
    "tan": (mpmath.tan, lambda c: mpmath.sec(c) ** 2),
    "logistic": (_logistic, lambda c: _logistic(c) * _logistic(-c)),
    "tanh": (mpmath.tanh, lambda c: mpmath.sech(c) ** 2),
    "softplus": (lambda c: mpmath.log1p(mpmath.exp(c)), _logistic),
    "erf": (mpmath.erf, lambda c: 2 * mpmath.exp(-c * c) / mpmath.sqrt(mpmath.pi)),
    "atan": (mpmath.atan, lambda c: 1 / (1 + c * c)),
    "asin": (mpmath.asin, lambda c: (1 - c * c) ** -0.5),
    "acosh": (mpmath.acosh, lambda c: (c * c - 1) ** -0.5),
    "asinh": (mpmath.asinh, lambda c: (c * c + 1) ** -0.5),
    **{
        p: (lambda c, p=p: c**p, lambda c, p=p: p * c ** (p - 1))
        for p in (-201, -8, -1, -0.5, 0.5, 2.7, 8, 1001)
    },
}
GROWING = ("exp", "expm1", "logistic", "tanh", "softplus", "erf")


def hard_arguments():
    """All scales, both sides of 1, the zeros of the waves, and the places where XLA changes its formula."""
    rng = np.random.default_rng(2)
    near = 10 ** rng.uniform(-16, 0, 60)
    seams = np.outer([2**0.5 - 1, 0.25, 0.5, 0.88, 2, 4, 6, 20, 709], 1 + np.linspace(-0.01, 0.01, 9))
    scales = [rng.uniform(0, top, 150) for top in (1, 8, 45)] + [
        10 ** rng.uniform(*each, 80) for each in ((-20, 3), (-290, 300))
    ]
    sizes = np.concatenate([*scales, 1 + near, 1 - near, seams.ravel(), np.arange(1, 30) * np.pi / 2])
    return np.concatenate([sizes, -sizes])


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", EXACT)
def test_an_elementary_function_uses_at_most_half_of_its_allowance(name):
    expand = getattr(expansions, name) if isinstance(name, str) else expansions.power(name)
    x = hard_arguments()
    x = x[np.abs(x) < 1e4] if name in GROWING else x
    found = np.asarray(jax.jit(lambda c: expand(c, 0 * c)[:2])(x))
    is_finite = np.isfinite(found).all(axis=0)
    assert is_finite.sum() > 300
    with mpmath.workprec(150):
        for values, exact, allowance in zip(
            found, EXACT[name], (FUNCTION_ERROR, _COEFFICIENT_ERROR), strict=True
        ):
            for at, value in zip(x[is_finite], values[is_finite], strict=True):
                truth = exact(mpmath.mpf(at))
                assert abs(truth - value) <= allowance / 2 * abs(truth) + UNDERFLOW, at


def test_every_expansion_is_measured():
    own = {
        name
        for name, each in vars(expansions).items()
        if getattr(each, "__module__", "") == expansions.__name__
    }
    assert {name for name in own if name.islower() and name[0] != "_"} - set(EXACT) == {"power"}


KERNEL, MATRIX = RNG.normal(size=(2, 1, 2)), RNG.normal(size=(4, 4))


def layer_norm(x):
    return (x - x.mean()) * lax.rsqrt(x.var() + 0.5)


ARRAYS = {
    "products": lambda x: jnp.concatenate([x @ MATRIX, (x @ x)[None], jnp.outer(x, x)[1], x.prod()[None]]),
    "convolution": lambda x: lax.conv(x[None, None], KERNEL, (1,), "SAME").ravel(),
    "moves": lambda x: (
        jnp.pad(x[::-1].reshape(2, 2).T.ravel().cumsum(), 1).at[np.array([0, 2])].add(x[np.array([3, 3])])
    ),
    "softmax": lambda x: jnp.concatenate(
        [jax.nn.softmax(3 * x), jax.nn.log_softmax(x), jax.nn.logsumexp(x)[None]]
    ),
    "layer norm": layer_norm,
    "scan": lambda x: lax.scan(lambda h, a: (jnp.tanh(h * a + 1),) * 2, x[0], x)[1],
    "extremes": lambda x: jnp.concatenate([x.max()[None], x[:3].min()[None], lax.cummax(x), lax.cummin(x)]),
    "pooling": lambda x: (
        lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), "VALID")
        * lax.reduce_window(x, 0.0, lax.add, (2,), (1,), "VALID")
    ),
    "truth": lambda x: jnp.stack([(x > 0).all(), (x < 0).any(), x[0] != x[1]]).astype(x.dtype),
}
ARE_ANALYTIC = ("products", "convolution", "moves", "layer norm", "scan")


@pytest.mark.parametrize(
    ("name", "is_disc"), [*((name, False) for name in ARRAYS), *((name, True) for name in ARE_ANALYTIC)]
)
def test_a_function_of_arrays_stays_in_its_enclosure(name, is_disc):
    rng = np.random.default_rng(1)
    centers, halves = rng.random((64, 4)), 10 ** rng.uniform(-3, -1.3, (64, 4))
    found = enclose(ARRAYS[name], Box(-np.ones(4), np.ones(4)), "variation", np.inf, False).on_cells(
        centers, halves, is_disc
    )
    t = (
        np.exp(2j * np.pi * rng.random((256, 1, 4)))
        if is_disc
        else rng.uniform(-2, 2, (256, 1, 4)).clip(-1, 1)
    )
    # jnp.var conjugates.
    f = (
        (lambda x: (x - x.mean()) / ((x * x).mean() - x.mean() ** 2 + 0.5) ** 0.5)
        if name == "layer norm"
        else ARRAYS[name]
    )
    f = (
        (lambda x: lax.conv(x[None, None], KERNEL.astype(x.dtype), (1,), "SAME").ravel())
        if name == "convolution"
        else f
    )
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        ahead, behind = (
            np.asarray(jax.vmap(jax.vmap(f))(2 * (centers + sign * halves * t) - 1)) for sign in (1, -1)
        )
    assert found.is_finite.all()
    assert (np.abs(ahead - found.center) <= found.reach).all()
    # The linear part cancels between opposite points.
    assert (np.abs((ahead + behind) / 2 - found.center) <= found.radius).all()
    assert np.median(found.radius) < 0.05


def test_every_curve_in_the_registry_is_among_those_sampled(enclosure):
    sampled = {
        PRIMITIVES[step.name].enclosure
        for step in enclosure.graph.main.all_steps()
        if step.name in PRIMITIVES
    }
    curves = {name for name, record in PRIMITIVES.items() if record.is_elementwise and record.enclosure}
    # JAX's older releases write log2 as a quotient of logarithms.
    assert {name for name in curves if PRIMITIVES[name].enclosure not in sampled} <= {
        "log2",
        "is_finite",
        "convert_element_type",
        "hkjax_sigmoid_derivative",  # tests/_jaxpr/test_sigmoids.py has it
    }
