"""`certify.signs`: what it proves, what it refutes, and what it must leave undecided."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax

import hkjax
from hkjax import Box, certify
from hkjax._benchmark.nets import draw_layers, net
from hkjax._budget import Budget

pytestmark = pytest.mark.usefixtures("standard_promotion")
SQUARE = Box([-1, -1], [1, 1])
LAYERS = draw_layers(0, (2, 8, 8, 1), bias=0.3)
POSITIVE = [(np.abs(kernel), bias) for kernel, bias in LAYERS]
# Half of the units see each input, and never meet.
APART = [(kernel * np.kron(np.eye(2), np.ones((len(kernel) // 2, 4))), bias) for kernel, bias in LAYERS[:2]]


@jax.custom_jvp
def lying(x):
    return -x


lying.defjvps(lambda tangent, *_: tangent)

TRUE = {
    "smooth": (lambda x: jnp.exp(x[0] - x[1]), {0: 1, 1: -1, (0, 1): -1}),
    "a pair": (lambda x: x[0] * x[1], {(1, 0): 1}),
    "a tanh net": (net(POSITIVE), {0: 1, 1: 1}),
    "a ReLU net with flat parts": (net(POSITIVE, jax.nn.relu), {0: 1, 1: 1}),
    "a kink between two slopes": (lambda x: x[0] - jnp.abs(x[0] + x[1]) / 2, {0: 1}),
    "a slope that touches zero": (lambda x: x[0] ** 3, {0: 1, 1: 0}),
    "an additive ReLU net": (net([*APART, LAYERS[2]], jax.nn.relu), {(0, 1): 0}),
    "a jump in the other input": (lambda x: x[0] + jnp.floor(3 * x[1]), {0: 1, (0, 1): 0}),
    "a jump outside the box": (lambda x: jnp.where(x[0] > 2, -1.0, x[0]), {0: 1}),
    "a softmax": (lambda x: jax.nn.softmax(x)[0], {0: 1, 1: -1}),
    "a softmax by hand": (lambda x: (lambda e: e[0] / e.sum())(jnp.exp(x - x.max())), {0: 1, 1: -1}),
    "a scan": (lambda x: lax.scan(lambda h, _: (jnp.tanh(h) + x[1], None), x[0], length=2)[0], {0: 1, 1: 1}),
}
FALSE = {
    "a wave": (lambda x: jnp.cos(3 * x[0]) + x[1], {1: 1, 0: 1}, 0),
    "a pair": (lambda x: x[0] * x[1], {(0, 1): -1}, (0, 1)),
    "a zero": (lambda x: x[0] + 1e-6 * jnp.sin(x[0] * x[1]), {(0, 1): 0}, (0, 1)),
    "a needle": (lambda x: x[0] + 1e-4 * jnp.exp(-1e10 * jnp.sum((x - 0.3137) ** 2)), {0: 1}, 0),
    "a sawtooth": (lambda x: x[0] - jnp.floor(2 * x[0]), {0: 1}, 0),
    "a small drop": (lambda x: x[0] + x[1] - 1e-5 * (x[0] > 0.3), {0: 1}, 0),
    "a ReLU's pair": (lambda x: -jax.nn.relu(x[0] + x[1]), {(0, 1): 1}, (0, 1)),
    "a ReLU's zero": (lambda x: jax.nn.relu(x[0] + x[1]), {(0, 1): 0}, (0, 1)),
    "a pole": (lambda x: -1 / (x[0] - 0.3), {0: 1}, 0),
    "a hidden jump": (lambda x: jnp.arctan(-1 / (x[0] - 0.3)), {0: 1}, 0),
    "a false rule": (lambda x: lying(x[0]), {0: 1}, 0),
    "a stopped gradient": (lambda x: x[0] - lax.stop_gradient(2 * x[0]), {0: 1}, 0),
}


@pytest.mark.parametrize("name", TRUE)
def test_true_signs_are_proved(name):
    verdict = certify.signs(TRUE[name][0], SQUARE, TRUE[name][1], budget=5)
    assert (verdict.holds, verdict.settled, verdict.worst_breach, verdict.counterexample) == (
        True,
        1,
        0,
        None,
    )


def corner_sum(f, verdict, subset):
    total = 0.0
    with jax.enable_x64(True):
        for ends in itertools.product((0, 1), repeat=len(subset)):
            x = verdict.counterexample.copy()
            x[subset] = np.where(ends, verdict.cell.upper[subset], verdict.cell.lower[subset])
            total += (-1) ** (len(subset) - sum(ends)) * float(f(jnp.asarray(x)))
    return total


@pytest.mark.parametrize("name", FALSE)
def test_false_signs_are_refuted_by_a_cell_that_float64_confirms(name):
    f, signs, failed = FALSE[name]
    verdict = certify.signs(f, SQUARE, signs, budget=5)
    assert (verdict.holds, verdict.failed) == (False, failed)
    assert np.abs(verdict.counterexample).max() <= 1
    found = corner_sum(f, verdict, list(np.atleast_1d(failed)))
    assert signs[failed] * found < 0 if signs[failed] else found != 0


@pytest.mark.parametrize(
    ("f", "signs"),
    [
        (lambda x: jax.nn.relu(x[0] + x[1]), {(0, 1): 1}),
        (lambda x: x[0] + jnp.floor(2 * x[0]), {0: 1}),
        (lambda x: jnp.log(x[0]), {0: 1, 1: 0}),
    ],
    ids=["a ReLU's Hessian", "a slope beside a jump", "NaN in half of the box"],
)
def test_partials_prove_nothing_past_where_they_serve(f, signs):
    verdict = certify.signs(f, SQUARE, signs, budget=0.05)
    assert (verdict.holds, verdict.worst_breach, bool(verdict)) == (None, np.inf, False)
    assert verdict.notes


def test_an_undecided_verdict_bounds_the_breach_and_counts_the_settled_share():
    def f(x):
        return x[0] - jnp.sin(x[0])

    verdict = certify.signs(f, SQUARE, {0: 1}, budget=0.1)
    assert verdict.holds is None
    assert 0.9 < verdict.settled < 1
    assert 0 < verdict.worst_breach < 0.01
    assert "undecided" in repr(pickle.loads(pickle.dumps(verdict)))


def test_ctrl_c_leaves_what_is_settled(monkeypatch):
    spend, calls = Budget.spend, itertools.count()

    def interrupted(budget, operations):
        if next(calls) == 30:
            raise KeyboardInterrupt
        spend(budget, operations)

    monkeypatch.setattr(Budget, "spend", interrupted)
    verdict = certify.signs(lambda x: x[0] - jnp.sin(x[0]), SQUARE, {0: 1})
    assert (verdict.holds, verdict.notes) == (None, ("interrupted",))
    assert verdict.settled > 0.4


def test_it_prints_and_plots_by_name():
    from matplotlib.figure import Figure

    def f(x):
        return jnp.sin(x[0]) + x[1]

    box = Box.from_data(pd.DataFrame({"<b>carat$": [0, 3.0], "age": [0, 1.0]}))
    verdict = certify.signs(f, box, {"<b>carat$": 1, ("<b>carat$", "age"): 0})
    assert "false that f never falls as <b>carat$ rises" in repr(verdict)
    assert "<b>carat$ and age do not interact: proved" in repr(verdict)
    assert "&lt;b&gt;carat" in verdict._repr_html_()
    ax = hkjax.plot.counterexample(f, verdict, ax=Figure().subplots())
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.sin(x) + verdict.counterexample[1], atol=1e-9)
    assert ax.get_xlabel() == r"<b>carat\$"


@pytest.mark.parametrize(
    ("signs", "error", "message"),
    [
        ({"dose": 1}, ValueError, "signs names 'dose'"),
        ({2: 1}, ValueError, "signs names 2"),
        ({0: 2}, ValueError, "no sign"),
        ({0: "+"}, ValueError, "no sign"),
        ({0: True}, ValueError, "no sign"),
        ({(0, 1): 1, (1, 0): -1}, ValueError, "two different signs"),
        ({(0, 0): 1}, ValueError, "repeats an input"),
        ({}, ValueError, "empty"),
        ([1, -1], TypeError, "mapping"),
    ],
)
def test_bad_signs_name_their_cause(signs, error, message):
    with pytest.raises(error, match=message):
        certify.signs(jnp.sum, 2, signs)
