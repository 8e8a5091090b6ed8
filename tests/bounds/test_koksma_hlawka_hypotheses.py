"""The bound is rigorous only where its hypotheses hold, and its own arithmetic is allowed for."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hkjax import Box, koksma_hlawka, star_discrepancy, weighted_l2_discrepancy
from hkjax._budget import Budget
from hkjax._koksma_hlawka import forms
from hkjax._koksma_hlawka.certified import Certifier
from hkjax.measures import Empirical, HeldOut, Unknown

POINTS = np.random.default_rng(0).random((50, 2))
OTHERS = np.random.default_rng(1).random((200, 2))


def first(x):
    return x[0]


@pytest.mark.parametrize("weight", [1e-100, 1e-16, 1.0, 1e16])
def test_the_l2_form_does_not_cancel(weight):
    bound = koksma_hlawka(first, [[0.4988]], 1, form="l2", rigorous=True, input_weights=weight)
    assert bound.rigorous
    assert bound.value == pytest.approx(np.sqrt(1 / 12 + 0.0012**2), rel=0.01)


@pytest.mark.parametrize("form", ["plain", "l2", "lipschitz"])
def test_a_point_that_rounding_leaves_outside_the_box_is_paid_for(form):
    outside, box = np.float32([[0.1]]), Box([0.1 - 1e-9], [0.1])
    for points, measure, gap in (
        (outside, box, float(outside[0, 0]) - (0.1 - 5e-10)),
        ([[0.1]], Empirical(outside, box), float(outside[0, 0]) - 0.1),
    ):
        bound = koksma_hlawka(first, points, measure, form=form, rigorous=True)
        assert bound.rigorous
        assert gap * (1 - 1e-6) <= bound.value <= 2 * gap


def test_float64_points_keep_their_digits():
    start, points = 1.7e9, 1.7e9 + np.array([[1.0], [2.0]])
    net = [(np.ones((1, 1)), np.array([-start]))]
    teacher = [(np.zeros((1, 1)), np.zeros(1))]
    gap = 20**2 / 3 - 2.5
    for options in ({"form": "lipschitz", "grid_size": 1}, {"form": "lipschitz"}, {"rigorous": True}):
        bound = koksma_hlawka(
            net, points, Box([start], [start + 20]), loss="squared", teacher=teacher, **options
        )
        assert bound.rigorous
        assert gap <= bound.value
        assert bound.lipschitz is None or bound.lipschitz >= 40


def test_the_iid_l2_bound_holds_for_weights_that_depend_on_the_sample():
    # Each coordinate in turn takes all the weight, and the worst of them counts.
    rng, (n, d, delta, trials) = np.random.default_rng(0), (20, 400, 0.3, 50)
    ranked = np.sort(rng.random((trials, d, n)), axis=-1)
    squares = ((ranked - (np.arange(n) + 0.5) / n) ** 2).mean(axis=-1) + 1 / (12 * n**2)
    worst, bound = np.sqrt(squares.max(axis=1)), forms._iid_l2_bound(n, np.eye(d)[0], delta)
    assert np.mean(worst > bound) <= delta
    assert worst.max() > bound / 2


def test_the_iid_l2_bound_is_that_of_the_subsets_one_by_one():
    n, weights, delta = 50, np.array([0.5, 2.0, 0.01]), 0.05
    subsets = [list(u) for order in (1, 2, 3) for u in itertools.combinations(range(3), order)]
    shares = np.array([3.0 ** -len(u) for u in subsets])
    each = (0.5 + np.sqrt(np.log(shares.sum() / (delta * shares)) / 2)) / np.sqrt(n)
    total = np.sqrt([weights[u].prod() for u in subsets] @ each**2)
    assert total <= forms._iid_l2_bound(n, weights, delta) <= 1.01 * total
    assert weighted_l2_discrepancy(np.random.default_rng(0).random((n, 3)), input_weights=weights) < total


def test_a_box_that_is_fitted_to_the_sample_gives_no_guarantee():
    def bound(measure, points=POINTS):
        return koksma_hlawka(first, points, measure, variation=1.0)

    fitted = [Unknown(Box.from_data(POINTS)), Unknown(Box(0, POINTS.max(axis=0)))]
    for measure in (*fitted, HeldOut(OTHERS, Box.from_data(np.vstack([POINTS, OTHERS])))):
        assert not bound(measure).rigorous
        assert "fitted" in bound(measure).notes[-1]
    rare_flag = np.c_[POINTS[:, 0], np.arange(50) == 3]
    for known in (
        bound(Unknown(2)),
        bound(Unknown(2), rare_flag),
        bound(Unknown(2), (2 * POINTS).clip(0, 1)),
    ):
        assert known.rigorous
        assert "assumes the points are independent draws" in repr(known)


@pytest.mark.parametrize(
    "reused", [POINTS, POINTS[::-1].astype(np.float32), np.vstack([OTHERS, POINTS[:10]])]
)
def test_held_out_rows_that_are_the_sample_are_refused(reused):
    with pytest.raises(ValueError, match="not held out"):
        star_discrepancy(POINTS, HeldOut(reused))
    with pytest.raises(ValueError, match="not held out"):
        koksma_hlawka(first, POINTS, HeldOut(reused, 2), form="l2")


def test_held_out_rows_may_repeat_the_sample_by_chance():
    assert star_discrepancy(POINTS.round(), HeldOut(OTHERS.round())).upper < 0.3


def interrupt(*_):
    raise KeyboardInterrupt


def test_ctrl_c_stops_the_call_at_every_stage(monkeypatch):
    def bound():
        return koksma_hlawka(lambda x: jnp.sin(x.sum()), POINTS, 2, rigorous=True, form="plain")

    def risk(certifier, original=Certifier.risk):
        monkeypatch.setattr(Budget, "spend", interrupt)
        return original(certifier)

    monkeypatch.setattr(Certifier, "risk", risk)
    # The first call is interrupted in its last stage, and the later ones in their first.
    for call in (bound, bound, lambda: star_discrepancy(POINTS)):
        with pytest.raises(KeyboardInterrupt):
            call()


def test_another_default_generator():
    with jax.default_prng_impl("rbg"):
        bound = koksma_hlawka(jnp.prod, POINTS, 2, key=jax.random.PRNGKey(0))
    assert bound.variation == pytest.approx(3, rel=1e-3)
