"""Every result states its claim in the same way."""

import html
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax import bounds, kernels, measures, relu, spectral

POINTS = np.random.default_rng(0).random((200, 10))
RIDGE = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]


def ramp(x):
    return jax.nn.relu(x.sum() - 1)


# Each with its claim, and the field that `float` gives.
RESULTS = {
    "sampled": (lambda: hkjax.hardy_krause(jnp.prod, 2, num_samples=16), "estimate", "value"),
    "some orders": (lambda: hkjax.hardy_krause(jnp.prod, 2, orders=1), "estimate", "value"),
    "grid": (lambda: hkjax.hardy_krause(ramp, 2, grid_size=4), "lower bound", "value"),
    "one face": (lambda: hkjax.vitali(ramp, 2, anchor=None, grid_size=4), "lower bound", "value"),
    "random faces": (
        lambda: hkjax.hardy_krause(ramp, 2, None, None, grid_size=4),
        "estimate of a lower bound",
        "value",
    ),
    "forced": (lambda: hkjax.vitali(ramp, 2, method="autodiff"), "estimate of a lower bound", "value"),
    "certified": (lambda: hkjax.certify.maximum(jnp.prod, 1), "bracket", "upper"),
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
KINDS = {"estimate of a lower bound": "lower_estimate", "estimate of an upper bound": "upper_estimate"}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_states_its_claim(name):
    make, claim, field = RESULTS[name]
    result = make()
    headline, is_guaranteed = repr(result).splitlines()[0], "estimate" not in claim
    assert isinstance(result.kind, hkjax.Kind)
    assert result.kind == KINDS.get(claim, claim.replace(" ", "_"))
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
        assert v.kind == "lower_bound"
        return v

    stack = jax.jit(jax.vmap(traced))(jnp.array([1.0, 2.0]))
    assert stack.rigorous is True
    assert re.fullmatch(
        r"Variation\(≥ \[(3\. *|2\.9999\d) (6\. *|5\.9999\d)\], lower bound by grid\)", repr(stack)
    )


def test_whether_all_orders_are_covered_is_a_fact_of_its_own():
    whole, part = (hkjax.hardy_krause(jnp.prod, 2, orders=orders, num_samples=16) for orders in (None, 1))
    assert (whole.kind, whole.covers_all_orders) == ("estimate", True)
    assert (part.kind, part.covers_all_orders) == ("estimate", False)


def test_results_of_several_numbers_have_a_kind():
    assert hkjax.interactions(jnp.prod, 2, num_samples=16).kind is hkjax.Kind.ESTIMATE
    assert spectral.snapshot([([[1.0]], None)], 1, [0.0]).kind is hkjax.Kind.ESTIMATE
    assert bounds.leave_one_out_stability(max, lambda m, z: z > m, [1, 2], [5]).kind is hkjax.Kind.ESTIMATE
    assert relu.linear_regions(RIDGE, 2).kind is relu.local_affine(RIDGE, [1.0, 1.0]).kind is hkjax.Kind.EXACT


def test_an_estimate_cannot_be_called_a_bound():
    with pytest.raises(ValueError, match="kind must be one of 'estimate'"):
        bounds.Estimate(1.0, 0.1, "complexity", "upper_bound", 2)


def pole(x):
    return jnp.log(x[0])


UNRELIABLE = {
    "diverging": (lambda: hkjax.vitali(ramp, 3, grid_size=16), "diverge"),
    "infinite": (lambda: hkjax.hardy_krause(pole, 1, num_samples=16), "NaN or infinite"),
    "misled": (
        lambda: hkjax.vitali(lambda x: x[0] * jax.lax.stop_gradient(x[0]), 1, method="autodiff"),
        "not its own",
    ),
    "interactions": (lambda: hkjax.interactions(pole, 1, num_samples=16), "singular"),
    "records": (
        lambda: kernels.gradient_descent(kernels.gaussian(), [0.0], [1.0], 2).derivative_gap(pole, 1),
        "NaN or infinite",
    ),
}


@pytest.mark.parametrize("name", UNRELIABLE)
def test_an_unreliable_result_warns_once_at_the_callers_line(name):
    make, reason = UNRELIABLE[name]
    with pytest.warns(hkjax.UnreliableWarning, match=reason) as caught:
        assert not np.any(make().reliable)
    assert [warning.filename for warning in caught] == [__file__]
