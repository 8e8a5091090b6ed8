"""Whatever JAX can evaluate, the grid can. Each function is x0·x1, or its root, by a roundabout way."""

import diffrax
import equinox
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix as optx
import pytest
from jax import lax
from jax.experimental import io_callback

import hkjax


def newton(function, start):
    return lax.fori_loop(0, 8, lambda _, y: y - function(y) / jax.grad(function)(y), start)


def decayed(a):
    term = diffrax.ODETerm(lambda t, y, args: -y)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, np.log(2), 0.2, 2 * a, max_steps=8).ys[0]


def printed(a):
    jax.debug.callback(lambda a: None, a)
    return a


MATRIX = np.array([[2, 1], [1, 3]], np.float32)
SCALAR = jax.ShapeDtypeStruct((), np.float32)
NEWTON = optx.Newton(1e-5, 1e-5)
# Unoptimised XLA may round the test for convergence in two ways, and so report a failure where there is none.
ROOTS = {
    "root_find": lambda a: optx.root_find(lambda y, a: y * y - a, NEWTON, 1.5, args=a, throw=False).value,
    "fixed_point": lambda a: (
        optx.fixed_point(lambda y, _: (y + a / y) / 2, optx.FixedPointIteration(1e-6, 1e-6), 1.5).value
    ),
    "custom_root": lambda a: lax.custom_root(lambda y: y * y - a, 1.5, newton, lambda g, y: y / g(1.0)),
}
IDENTITIES = {
    "minimise": lambda a: optx.minimise(lambda y, a: (y - a) ** 2, optx.BFGS(1e-4, 1e-4), 0.5, args=a).value,
    "lineax": lambda a: lineax.linear_solve(lineax.MatrixLinearOperator(MATRIX), a * MATRIX[0]).value[0],
    "custom_linear_solve": lambda a: lax.custom_linear_solve(
        jax.jit(lambda v: MATRIX @ v),
        a * MATRIX[0],
        jax.jit(lambda _, b: jnp.linalg.solve(MATRIX, b), static_argnums=0),
        symmetric=True,
    )[0],
    "conjugate gradients": lambda a: jax.scipy.sparse.linalg.cg(lambda v: MATRIX @ v, a * MATRIX[0])[0][0],
    "diffrax": decayed,
    "error_if": lambda a: equinox.error_if(a, a < 0, "negative"),
    "pure_callback": lambda a: jax.pure_callback(np.asarray, SCALAR, a),
    "io_callback": lambda a: io_callback(np.asarray, SCALAR, a),
    "ordered io_callback": lambda a: io_callback(np.asarray, SCALAR, a, ordered=True),
    "debug callback": printed,
}


@pytest.mark.parametrize("name", ROOTS | IDENTITIES)
def test_variation_through_a_solver(name, standard_promotion):
    function = (ROOTS | IDENTITIES)[name]
    result = hkjax.hardy_krause(lambda x: function(x[0] * x[1]), hkjax.Box([1, 1], [4, 4]))
    # Two edges at the upper corner, and the square: 2 + 2 + 1 for the root, and 12 + 12 + 9.
    assert result.value == pytest.approx(5 if name in ROOTS else 33, rel=2e-3)
