"""Numbers in a function's code are data, unless an analysis learns something from them."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hkjax
from hkjax._derivatives.kinks import autodiff_order, find_kinks, may_have_infinite_slope
from hkjax._jaxpr.builder import as_program
from hkjax._jaxpr.compiling import GRAPHS_KEPT, jit_by_graph
from hkjax._jaxpr.tracing import trace

X = jnp.linspace(0.1, 0.9, 3)
value_and_slope = jax.jit(lambda program: (program(X), jax.jacfwd(program)(X)))

FREE = {
    "float": lambda c, x: jnp.sin(c * x.sum()),
    "NumPy scalar": lambda c, x: jnp.sin(np.float32(c) * x),
    "integer": lambda c, x: jnp.sin(round(10 * c) * x),
    "array": lambda c, x: jnp.sin(np.array([c, 1, 2], np.float32) * x),
    "jit": lambda c, x: jax.jit(lambda x: x / c)(x),
    "scan": lambda c, x: lax.scan(lambda h, _: (jnp.tanh(c * h), c), x, length=2)[0],
    "while": lambda c, x: lax.while_loop(lambda h: h.sum() < 9 * c, lambda h: h * (1 + c), x),
    "branch": lambda c, x: lax.cond(x[0] > 0, lambda x: x * c, jnp.sin, x),
    "constant loop": lambda c, x: x * lax.scan(lambda h, _: (h * c, None), 1.0, length=2)[0],
    "kink": lambda c, x: jnp.abs(x - c) * c,
    "threshold": lambda c, x: jnp.where(x > c, x, 0.0),
    "clip": lambda c, x: jnp.clip(x, -c, c),
    "around an activation": lambda c, x: c * jax.nn.elu(c * x),
    "softmax": lambda c, x: jax.nn.softmax(x / c),
    "distance": lambda c, x: jnp.linalg.norm(x - c),
}
TELLING = {
    "never switches": lambda c, x: jnp.maximum(jnp.exp(x) + c, 1.0),
    "keeps its sign": lambda c, x: jnp.abs(jnp.sin(x) + c),
    "touches zero": lambda c, x: jnp.sqrt(jnp.sin(x) + c),
    "avoids zero": lambda c, x: jnp.sqrt(x**2 + (c - 1)),
    "sawtooth": lambda c, x: jnp.arccos(jnp.cos(x) + (c - 1)),
    "exponent": lambda c, x: (x * x) ** c,
    "elu": lambda c, x: jax.nn.elu(x, c),
    "spline": lambda c, x: jnp.where(x > 1, (x - c) ** 3, 0.0),
    "scaled inside": lambda c, x: jax.nn.relu(x) * c * x,
    "distance": lambda c, x: jnp.sqrt((x - c) @ (x - 1.0)),
    "variance": lambda c, x: lax.rsqrt(jnp.maximum((x * x).sum() / (3 * c) - x.mean() ** 2, 0) + 1e-3),
    "in a loop": lambda c, x: lax.scan(lambda h, _: (jnp.abs(jnp.sin(h) + c), None), x, length=2)[0],
}


@pytest.mark.parametrize("name", FREE)
def test_a_new_number_gives_the_same_graph_and_its_own_values(name):
    graphs = set()
    for c in (0.3, 0.7):
        program = trace(lambda x, c=c: FREE[name](c, x), X, origin="x")
        value, slope = value_and_slope(program)
        np.testing.assert_allclose(value, FREE[name](c, X), rtol=1e-5)
        np.testing.assert_allclose(slope, jax.jacfwd(FREE[name], 1)(c, X), rtol=1e-4, atol=1e-6)
        graphs.add(program.graph)
    assert len(graphs) == 1


@pytest.mark.parametrize("name", FREE | TELLING)
def test_verdicts_are_those_with_every_number_known(name):
    def verdicts(graph):
        return find_kinks(graph), autodiff_order(graph), may_have_infinite_slope(graph)

    for c in (1.0, 0.5, 2.0):

        def f(x, c=c):
            return (FREE | TELLING)[name](c, x)

        assert verdicts(trace(f, X, origin="x").graph) == verdicts(as_program(jax.make_jaxpr(f)(X)).graph)


def test_a_loop_that_the_input_does_not_reach_is_not_stale():
    for c in (0.3, 0.7):
        bracket = hkjax.certify.maximum(lambda x, c=c: FREE["constant loop"](c, x[0]), 1)
        assert bracket.upper == pytest.approx(c**2, rel=2e-2)


CALLS = {
    "hardy_krause": lambda f: hkjax.hardy_krause(f, 2),
    "interactions": lambda f: hkjax.interactions(f, 2),
    "certify": lambda f: hkjax.certify.maximum(f, 2),
    "koksma_hlawka": lambda f: hkjax.koksma_hlawka(f, [[0.2, 0.7], [0.6, 0.3]], 2),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_new_number_compiles_nothing(call, caplog):
    CALLS[call](lambda x: jnp.sin(1.3 * x.sum()))
    with jax.log_compiles():
        CALLS[call](lambda x: jnp.sin(1.31 * x.sum()))
        assert not [line for line in caplog.messages if line.startswith("Compiling")]
        jax.jit(lambda x: x + 1)(X)
    assert [line for line in caplog.messages if line.startswith("Compiling")]


def test_compiled_code_is_kept_for_the_latest_graphs_alone():
    made = []

    @jit_by_graph
    def run(program):
        made.append(program.graph)
        return program(X)

    def programs():
        return (trace(lambda x, k=k: x**k, X, origin="x") for k in range(2, GRAPHS_KEPT + 3))

    def live_executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    first, *later = programs()
    for program in (first, first, *later[:-1]):
        run(program)
    before = live_executables()
    np.testing.assert_allclose(run(later[-1]), np.asarray(X) ** (GRAPHS_KEPT + 2), rtol=1e-5)
    assert len(made) == GRAPHS_KEPT + 1
    assert live_executables() <= before
