"""Every result states its claim in the same way."""

import html
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax import bounds, measures, relu, spectral

POINTS = np.random.default_rng(0).random((200, 10))
RIDGE = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]


def ramp(x):
    return jax.nn.relu(x.sum() - 1)


# Each with its claim, and the field that `float` gives.
RESULTS = {
    "sampled": (lambda: hkjax.hardy_krause(jnp.prod, 2, num_samples=16), "estimate", "value"),
    "some orders": (lambda: hkjax.hardy_krause(jnp.prod, 2, orders=1), "estimate of a lower bound", "value"),
    "grid": (lambda: hkjax.hardy_krause(ramp, 2, grid_size=4), "lower bound", "value"),
    "one face": (lambda: hkjax.vitali(ramp, 2, anchor=None, grid_size=4), "lower bound", "value"),
    "random faces": (
        lambda: hkjax.hardy_krause(ramp, 2, None, None, grid_size=4),
        "estimate of a lower bound",
        "value",
    ),
    "exact variation": (lambda: relu.linear_regions(RIDGE, 2).hardy_krause(), "exact", "value"),
    "exact discrepancy": (lambda: hkjax.star_discrepancy(POINTS[:5, :2]), "exact", "upper"),
    "bracket": (lambda: hkjax.star_discrepancy(POINTS, budget=0.01), "bracket", "upper"),
    "unknown measure": (lambda: hkjax.star_discrepancy(POINTS, measures.Unknown()), "upper bound", "upper"),
    "Koksma–Hlawka": (lambda: hkjax.koksma_hlawka(RIDGE, POINTS[:, :2], 2), "upper bound", "value"),
    "sampled Koksma–Hlawka": (
        lambda: hkjax.koksma_hlawka(jnp.prod, POINTS[:, :2], 2),
        "estimate of an upper bound",
        "value",
    ),
    "Hoeffding": (lambda: bounds.hoeffding(100, loss_range=1.0), "upper bound", "value"),
    "from an estimate": (
        lambda: bounds.rademacher(10, bounds.empirical_rademacher(POINTS), loss_range=1.0),
        "estimate of an upper bound",
        "value",
    ),
    "Rademacher": (lambda: bounds.empirical_rademacher(POINTS), "estimate", "value"),
    "decay": (lambda: spectral.decay_rate([1, 2, 4, 8], [64, 17, 4, 1]), "estimate", "rate"),
    "spectrum": (lambda: spectral.spectrum(jnp.sum, 1, 6.0), "estimate", "amplitudes"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_states_its_claim(name):
    make, claim, field = RESULTS[name]
    result = make()
    headline, is_guaranteed = repr(result).splitlines()[0], "estimate" not in claim
    assert result.rigorous is is_guaranteed
    assert float(result) == float(getattr(result, field))
    assert re.search(rf", {claim}(\)|,| by| with| from| on)", headline)
    assert ("±" in headline) != is_guaranteed
    assert ("≥" in headline) == (claim in ("lower bound", "bracket"))
    assert ("≤" in headline) == (claim in ("upper bound", "bracket"))
    assert html.escape(headline.partition("(")[2][:-1]) in result._repr_html_()


def test_a_users_text_stays_text_in_html():
    markup = bounds.Estimate(1.0, 0.1, "<script>$x$", "estimate", 2)._repr_html_()
    assert "&lt;script&gt;" in markup
    assert "mathjax_ignore" in markup


def test_traced_and_stacked_results_print_and_know_whether_they_are_rigorous():
    def traced(c):
        v = hkjax.hardy_krause(lambda x: c * ramp(x), 2, grid_size=2)
        assert "Tracer" in repr(v)
        return v, v.rigorous

    stack, flags = jax.jit(jax.vmap(traced))(jnp.array([1.0, 2.0]))
    assert flags.all()
    assert repr(stack) == "Variation(≥ [3. 6.], lower bound by grid)"
