"""Graphs are cache keys: equal ones must be the same function of their weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hkjax._derivatives.kinks import find_kinks
from hkjax._jaxpr.tracing import trace

X = jnp.linspace(0.1, 0.9, 3)
slope_at_x = jax.jit(lambda program: jax.jacfwd(program)(X))


def with_rule(w):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], w * tangents[0]))
    return function


PLACES = {
    "closure": lambda w: lambda x: jax.nn.softplus(x * w),
    "inner jit": lambda w: jax.jit(lambda x: jnp.sin(x * w)),
    "scan": lambda w: lambda x: lax.scan(jax.jit(lambda h, _: (h * w, None)), x, length=2)[0],
    "branch": lambda w: lambda x: lax.cond(x[0] > 0, lambda x: x * w, jnp.sin, x),
    "while": lambda w: (
        lambda x: lax.while_loop(lambda s: s[0] < 2, jax.jit(lambda s: (s[0] + 1, s[1] * w)), (0, x))[1]
    ),
    "literal": lambda w: lambda x: x * float(w[0]),
    "custom rule": with_rule,
}


@pytest.mark.parametrize("place", PLACES)
def test_new_weights_are_never_stale(place):
    for w in (np.full(3, 2, np.float32), np.full(3, 5, np.float32)):
        f = PLACES[place](w)
        np.testing.assert_allclose(slope_at_x(trace(f, X, origin="x")), jax.jacfwd(f)(X), rtol=1e-5)


@pytest.mark.parametrize("place", ["closure", "inner jit", "scan", "branch"])
def test_new_weights_give_an_equal_graph(place):
    first, second = (trace(PLACES[place](np.full(3, w, np.float32)), X, origin="x").graph for w in (2, 5))
    assert first == second
    assert hash(first) == hash(second)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_widened(dtype):
    w = jnp.array([[0.3], [1.7], [-0.9]], dtype)
    program = trace(lambda x: jax.nn.softplus(x.astype(dtype) @ w) * 2, X, origin="x")
    np.testing.assert_allclose(
        program(X), jax.nn.softplus((X[:, None] * w.astype(float)).sum(0)) * 2, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("axes", "ranks"), [((0, 1), (2, 2)), ((1, None), (2, 1)), ((0, None), (1, 1)), ((0, 0), (1, 2))]
)
def test_logaddexp_keeps_the_axes_that_vmap_gave_it(axes, ranks):
    def f(x):
        a, b = (each if rank == 2 else each[0] for each, rank in zip((x, x * x), ranks, strict=True))
        return jax.vmap(jnp.logaddexp, axes)(a, b)

    x = jax.random.normal(jax.random.key(0), (3, 3))
    program = trace(f, x, origin="x")
    np.testing.assert_allclose(program(x), f(x), rtol=1e-5)
    assert find_kinks(program.graph) == ()
