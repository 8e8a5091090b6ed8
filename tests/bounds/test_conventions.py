"""What all of the classical bounds share: formulas, argument checks, the result, and transformations."""

from math import e, log, sqrt

import jax
import numpy as np
import pytest

from hkjax import bounds

N, DELTA, B = 400, 0.1, 2.0
SHARED = {"n": N, "delta": DELTA, "loss_range": B}
MEAN = {"n": N, "loss_range": B}
REGULAR = {"lipschitz": 3.0, "smoothness": 4.0}
CASES = [
    (bounds.hoeffding, SHARED, "|gap|", B * sqrt(log(20) / 800)),
    (bounds.finite_class, SHARED | {"class_size": 50}, "sup |gap|", B * sqrt(log(1000) / 800)),
    (
        bounds.vc,
        {"n": N, "delta": DELTA, "dimension": 4},
        "sup gap",
        sqrt(log(100 * e) / 50) + sqrt(log(10) / 800),
    ),
    (
        bounds.rademacher,
        SHARED | {"complexity": 0.1, "lipschitz": 3},
        "sup gap",
        0.6 + 6 * sqrt(log(20) / 800),
    ),
    (
        bounds.rademacher,
        SHARED | {"complexity": 0.1, "two_sided": True},
        "sup |gap|",
        0.2 + 6 * sqrt(log(40) / 800),
    ),
    (bounds.mcallester, SHARED | {"kl": 5}, "gap", B * sqrt((5 + log(4000)) / 798)),
    (bounds.pac_bayes_kl, SHARED | {"kl": 5, "train_risk": 0}, "gap", B * (1 - e ** (-(5 + log(400)) / N))),
    (bounds.hypothesis_stability, SHARED | {"stability": 0.01}, "leave-one-out gap", sqrt(52 / 80)),
    (bounds.pointwise_stability, SHARED | {"hypothesis": 0.01, "pointwise": 0.02}, "gap", sqrt(148 / 80)),
    (bounds.uniform_stability, SHARED | {"stability": 0.01}, "gap", 0.02 + 18 * sqrt(log(10) / 800)),
    (bounds.sgd_stability, {"n": N, "step_sizes": [0.5, 0.25]} | REGULAR, "|E[gap]|", 13.5 / N),
    (
        bounds.nonconvex_sgd_stability,
        MEAN | REGULAR | {"num_steps": 1000, "first_step_size": 0.5},
        "|E[gap]|",
        B * 1.5 / 399 * 4.5 ** (1 / 3) * 100,
    ),
    (bounds.mutual_information, MEAN | {"information": 8}, "|E[gap]|", 0.2),
    (
        bounds.contracted_information,
        MEAN | {"information": 8, "contraction": 0.25, "depth": 4},
        "|E[gap]|",
        0.025,
    ),
]
each_bound = pytest.mark.parametrize(
    ("bound", "arguments", "quantity", "truth"), CASES, ids=[case[0].__name__ for case in CASES]
)


@each_bound
def test_value_and_claim(bound, arguments, quantity, truth):
    result = bound(**arguments)
    assert float(result) == pytest.approx(truth, rel=1e-12)
    assert (result.quantity, result.rigorous, result.vacuous) == (quantity, True, False)
    assert result.in_expectation == ("delta" not in arguments)
    assert result.confidence == (None if result.in_expectation else 0.9)
    assert all(text in repr(result) for text in (quantity, *result.assumptions))


@each_bound
def test_broadcasting_and_transformations(bound, arguments, quantity, truth):
    def of_n(n):
        return bound(**arguments | {"n": n})

    values = of_n([N - 0.01, N, N + 0.01]).value
    result, slope = jax.jit(jax.vmap(lambda n: (of_n(n), jax.grad(lambda n: of_n(n).value)(n))))(
        np.array([N, 0.0])
    )
    assert values[1] == pytest.approx(truth)
    assert result.value[0] == pytest.approx(truth, rel=1e-5)
    assert slope[0] == pytest.approx((values[2] - values[0]) / 0.02, rel=1e-3)
    assert np.isnan(result.value[1])
    assert jax.jit(of_n)(np.float32(N)).value == pytest.approx(truth, rel=1e-5)


@each_bound
def test_bad_arguments_are_named(bound, arguments, quantity, truth):
    bad = {"n": [0, np.nan], "delta": [0, 1, 95], "loss_range": [None, 0, np.inf, (1, 0), [0, 1, 2]]}
    for name in arguments.keys() - {"two_sided"}:
        for value in bad.get(name, [-1]):
            with pytest.raises(ValueError, match=f"^{name} "):
                bound(**arguments | {name: value})


def test_the_loss_range_has_no_default_and_may_be_a_pair():
    with pytest.raises(ValueError, match="loss_range is missing"):
        bounds.hoeffding(100)
    assert float(bounds.hoeffding(100, 0.05, (-1, 2))) == float(bounds.hoeffding(100, 0.05, 3))
    shifted, plain = bounds.pac_bayes_kl(N, 5, -0.5, 0.1, (-1, 1)), bounds.pac_bayes_kl(N, 5, 0.25, 0.1, 1)
    assert shifted.terms["risk_bound"] == pytest.approx(2 * plain.terms["risk_bound"] - 1)


def test_vacuous_bounds_say_so():
    for result in (bounds.vc(10, 10), bounds.pac_bayes_kl(10, 1000, 0.3, loss_range=1)):
        assert result.vacuous
        assert "vacuous" in repr(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.vc(10, 11), "between 1 and n"),
        (lambda: bounds.mcallester(1, 0, loss_range=1), "at least 2"),
        (lambda: bounds.pac_bayes_kl(10, 1, 1.5, loss_range=1), "train_risk"),
        (lambda: bounds.sgd_stability(10, [0.6], **REGULAR), "2 / smoothness"),
        (lambda: bounds.sgd_stability(10, 0.1, **REGULAR), "one for each step"),
        (lambda: bounds.mutual_information(10, 1, 1, sigma=1), "both"),
        (lambda: bounds.contracted_information(10, 1, 1, contraction=1.5, depth=2), "contraction"),
    ],
)
def test_hypotheses_that_can_be_checked(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_decomposition_takes_only_a_two_sided_bound_over_the_class():
    errors = {"optimization_error": 0.01, "model_error": 0.02}
    gap = bounds.finite_class(N, 50, DELTA, B)
    result = bounds.risk_decomposition(gap, **errors)
    assert (float(result), result.confidence) == pytest.approx((2 * float(gap) + 0.03, 0.9))
    for other in (bounds.hoeffding(**SHARED), bounds.vc(N, 4), bounds.mutual_information(N, 1, sigma=1)):
        with pytest.raises(ValueError, match="two_sided"):
            bounds.risk_decomposition(other, **errors)
