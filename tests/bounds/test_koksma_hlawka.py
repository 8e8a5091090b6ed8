import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats

import hkjax
from hkjax import Box, koksma_hlawka, l2_discrepancy, local_discrepancy, relu, star_discrepancy
from hkjax._benchmark import nets
from hkjax.measures import Empirical, HeldOut, Product, Unknown
from tests.nets import flax_mlp

bound = functools.partial(koksma_hlawka, progress=False)
RIDGE = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(x0 + x1 - 1)
POINTS = np.random.default_rng(0).random((30, 2))
CORNERS = np.array([[0, 0], [1, 1], [1, 1], [1, 1]])
OFF_DIAGONAL = Empirical([[0, 1], [1, 0]])


def product(x):
    return x[0] * x[1]


def random_net(rng, d):
    sizes = [(d, 5), (5, 1)]
    return [(np.float32(rng.normal(size=size) * 1.5), np.float32(rng.normal(size=size[1]))) for size in sizes]


def run(net, x, activation="relu"):
    return nets.net(net, np.tanh if activation == "tanh" else lambda z: np.maximum(z, 0))(x)


def random_problem(rng, d):
    """Points, a measure, and equally weighted nodes that integrate against it."""
    points = rng.random((rng.integers(1, 25), d)) ** rng.choice([1, 3])
    side = [4000, 150, 30][d - 1]
    nodes = (np.indices((side,) * d).reshape(d, -1).T + 0.5) / side
    kind = rng.integers(3)
    if kind == 0:
        return 3 * points - 1, Box(np.full(d, -1), 2), 3 * nodes - 1
    if kind == 1:
        return points, Product([stats.beta(2, 1)] * d), np.sqrt(nodes)
    population = rng.random((rng.integers(1, 30), d)).round(1)
    return points.round(1), Empirical(population, d), population


def test_equality_case_and_the_crossed_anchors_that_would_fail():
    gap = 0.75
    upper = bound(product, CORNERS, OFF_DIAGONAL, num_samples=64)
    lower = bound(product, CORNERS, OFF_DIAGONAL, num_samples=64, anchor="lower")
    assert (upper.variation, upper.discrepancy, upper.value) == pytest.approx((3, 0.25, gap))
    assert (lower.variation, lower.discrepancy, lower.value) == pytest.approx((1, 0.75, gap))
    assert lower.variation * upper.discrepancy < gap
    assert not upper.rigorous
    assert "estimate of an upper bound" in repr(upper)


def test_hlawka_zaremba_identity():
    slopes = np.array([0.7, -1.3, 2.0])
    points = np.random.default_rng(0).random((5, 3))
    gap = np.exp(points @ slopes).mean() - (np.expm1(slopes) / slopes).prod()
    # Gauss–Legendre between the points' coordinates, where the local discrepancy is smooth.
    base, base_weights = np.polynomial.legendre.leggauss(6)
    edges = np.sort(np.r_[np.zeros((1, 3)), points, np.ones((1, 3))], axis=0).T
    nodes = (edges[:, :-1, None] + np.diff(edges)[..., None] * (base + 1) / 2).reshape(3, -1)
    weights = (np.diff(edges)[..., None] * base_weights / 2).reshape(3, -1)
    total = 0.0
    for subset in itertools.chain(*(itertools.combinations(range(3), k) for k in (1, 2, 3))):
        axes = [(nodes[j], weights[j]) if j in subset else ([1.0], [1.0]) for j in range(3)]
        corners, masses = (np.stack(np.meshgrid(*each), axis=-1) for each in zip(*axes, strict=True))
        partial = slopes[list(subset)].prod() * np.exp(corners @ slopes)
        total += (-1) ** len(subset) * (local_discrepancy(points, corners) * partial * masses.prod(-1)).sum()
    assert total == pytest.approx(gap, abs=1e-10)


def test_warnocks_value_alone_is_no_bound_but_the_l2_form_is():
    points = np.array([[1.0, 1.0]])  # g = x0 has gap 1/2, and the L2 variation 1
    assert l2_discrepancy(points) < 0.5
    b = bound(lambda x: x[0], points, 2, form="l2", input_weights=[4, 1e-9], num_samples=64)
    assert (b.variation, b.discrepancy) == pytest.approx((0.5, 2 / math.sqrt(3)))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_never_below_the_gap_for_relu_nets(d):
    rng, tightest = np.random.default_rng(d), 0.0
    for trial in range(50):
        net, (points, measure, nodes) = random_net(rng, d), random_problem(rng, d)
        gap = abs(run(net, points).mean() - run(net, nodes).mean())
        form = "lipschitz" if d == 3 else ["plain", "subsets", "lipschitz"][trial % 3]
        options = {"grid_size": 12} if form == "lipschitz" else {}
        b = bound(net, points, measure, form=form, anchor=["upper", "lower"][trial % 2], **options)
        assert b.rigorous
        assert b.value >= gap * (1 - 1e-3) - 1e-6
        tightest = max(tightest, gap / (b.value + 1e-6))
    assert tightest > 0.1  # so the test would notice a bound ten times too small


@pytest.mark.parametrize(("d", "forms"), [(1, ["plain"]), (2, ["plain", "subsets", "l2"])])
def test_never_below_the_gap_for_tanh_nets(d, forms):
    rng = np.random.default_rng(d)
    for trial in range(30 * len(forms)):
        net, (points, measure, nodes) = random_net(rng, d), random_problem(rng, d)
        form = forms[trial % len(forms)]
        points = np.resize(points, (8, d)) if form == "l2" else points  # one shape compiles once
        if form == "l2" and isinstance(measure, Empirical):
            measure = Empirical(nodes := np.resize(nodes, (8, d)), d)
        gap = abs(run(net, points, "tanh").mean() - run(net, nodes, "tanh").mean())
        b = bound(net, points, measure, form=form, activation="tanh", num_samples=1024)
        assert b.value + 3 * b.stderr >= gap * (1 - 1e-3) - 1e-6


@pytest.mark.parametrize("form", ["plain", "subsets", "l2"])
def test_probabilistic_forms_hold_their_coverage(form):
    rng, trials, delta = np.random.default_rng(0), 40, 0.3
    # A steep step has a gap close to V · D*, which leaves the confidence term no slack to hide in.
    net = [(np.float32([[30.0] * 5]), np.float32([-15.0] * 5)), (np.float32([[0.1]] * 5), np.float32([0.5]))]
    options = {"form": form, "delta": delta, "activation": "tanh", "num_samples": 1024}
    design, misses = np.linspace(0, 0.7, 20)[:, None], np.zeros(2)
    iid = bound(net, design, Unknown(1), **options)
    for _ in range(trials):
        sample = rng.random((20, 1))
        held_out = bound(net, design, HeldOut(sample, 1), **options)
        gaps = [abs(run(net, points, "tanh").mean() - 0.5) for points in (sample, design)]
        misses += np.greater(gaps, [iid.value, held_out.value])
    assert iid.confidence == held_out.confidence == 0.7
    assert misses.max() <= delta * trials


def test_exact_variation_is_found_or_accepted():
    star = star_discrepancy(POINTS).upper
    exact = relu.linear_regions(RIDGE, 2).hardy_krause()
    for b in (bound(RIDGE, POINTS, 2), bound(RIDGE, POINTS, 2, variation=exact)):
        assert (b.form, b.rigorous, b.confidence) == ("plain", True, 1)
        assert float(b) == pytest.approx(3 * star)


def test_subsets_form_sums_over_projections_and_is_sharper():
    b = bound(RIDGE, POINTS, 2, form="subsets")
    projections = [star_discrepancy(POINTS[:, subset]).upper for subset in ([0], [1], [0, 1])]
    assert b.value == pytest.approx(sum(projections))
    assert b.by_subset[1,] == pytest.approx((1, projections[1]))
    assert b.value < bound(RIDGE, POINTS, 2).value


def test_absolute_error_of_a_relu_net_has_an_exact_variation():
    first, second = [([[1.0], [0.0]], None)], [([[0.0], [1.0]], None), ([[1.0]], None)]  # x0 and relu(x1)
    against_teacher = bound(first, POINTS, 2, loss="absolute", teacher=second)
    against_labels = bound([([[1.0]], None)], POINTS[:, 0], 2, loss="absolute", labels=POINTS[:, 1])
    for b in (against_teacher, against_labels):
        assert (b.form, b.rigorous, b.variation) == ("plain", True, pytest.approx(4))


def test_lipschitz_form_by_hand():
    b = bound(lambda x: jnp.abs(x[0] - x[1]), POINTS, 2, lipschitz=math.sqrt(2), grid_size=8)
    assert (b.variation, b.remainder) == pytest.approx((4, 2 / 8))
    assert b.value == pytest.approx(4 * star_discrepancy(POINTS).upper + 0.25)
    assert b.rigorous


def test_the_grid_is_chosen_to_make_the_bound_least():
    points = stats.qmc.Sobol(3, rng=0).random(128)
    ridge = functools.partial(bound, lambda x: jnp.abs(x.sum() - 1.5), points, 3, lipschitz=2)
    chosen = ridge()  # the grid sums diverge, so neither a coarse nor a fine grid is best
    assert chosen.value == pytest.approx(min(ridge(grid_size=m).value for m in (1, 2, 3, 4, 6, 8, 12, 32)))
    assert 1 < chosen.grid_size < 32


def test_a_grid_sum_never_passes_as_the_variation():
    def sawtooth(x):  # zero on every grid that divides 64, and so at these points; its mean is 1/256
        return jnp.abs(x.sum() - jnp.round(64 * x.sum()) / 64)

    points = np.indices((8, 8)).reshape(2, -1).T / 8
    for form in ("auto", "plain", "subsets", "l2"):
        b = bound(sawtooth, points, 2, form=form)
        assert (b.value, b.rigorous, b.vacuous) == (math.inf, False, True)
        assert "only from below" in b.notes[0]
    assert bound(sawtooth, points, 2, lipschitz=math.sqrt(2), grid_size=8).value >= 1 / 256


def test_a_relu_certificate_in_three_dimensions_is_one_call():
    def mlp(seed):
        return flax_mlp((3, 4, 1), nnx.relu, seed)

    student, teacher = mlp(0), mlp(1)
    points, nodes = (stats.qmc.Sobol(3, rng=0).random(n) for n in (256, 2**14))
    train, true = (float(jnp.mean((student(x) - teacher(x)) ** 2)) for x in (points, nodes))
    b = bound(student, points, 3, loss="squared", teacher=teacher, grid_size=24)
    assert (b.form, b.rigorous) == ("lipschitz", True)
    assert abs(train - true) <= b.value < math.inf
    assert b.value == b.variation * b.discrepancy + b.remainder


def test_a_loss_of_x_and_y_in_each_spelling():
    x, y = POINTS[:, :1], POINTS[:, 1]
    options = {"labels": y, "lipschitz": 3.0, "grid_size": 4}
    values = [
        bound(lambda x, y: (x[0] - y) ** 2, x, 2, **options).value,
        bound(lambda x: x, x, 2, loss="squared", **options).value,
        bound(lambda x: x, x, 2, loss=lambda p, y: (p - y) ** 2, **options).value,
    ]
    assert values == pytest.approx([4 * star_discrepancy(POINTS).upper + 3 * math.sqrt(2) / 4] * 3)


def test_vacuous_against_the_observed_or_the_given_range():
    assert not bound(RIDGE, POINTS, 2).vacuous
    b = bound(RIDGE, [[0.1, 0.1]], 2)
    assert (b.vacuous, b.trivial) == (True, pytest.approx(1))
    assert "vacuous" in repr(b)
    assert not bound(RIDGE, [[0.1, 0.1]], 2, loss_range=10).vacuous


def test_a_stopped_search_contributes_its_upper_bound():
    points = np.random.default_rng(0).random((150, 7))
    b = bound(lambda x: x[0], points, 7, variation=1.0, budget=0.02)
    s = star_discrepancy(points, budget=0.02)
    assert b.discrepancy == s.upper > s.lower
    assert b.rigorous


def test_high_dimensions_and_singular_functions_give_no_quiet_number():
    wide = bound([(np.ones((40, 1)), None)], np.zeros((3, 40)), 40)
    assert (wide.value, wide.vacuous) == (pytest.approx(40, rel=1e-4), True)
    assert "2^40" in bound(lambda x: jnp.sin(x).prod(), np.zeros((3, 40)), 40).notes[0]
    singular = bound(lambda x: jnp.log(x[0]), POINTS, 2)
    assert (singular.value, singular.notes) == (math.inf, ("g is NaN or infinite on the box",))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"measure": None}, TypeError, "measure is required"),
        ({"measure": Unknown()}, ValueError, "measure has no domain"),
        ({"measure": Product([stats.norm()] * 2)}, ValueError, "truncate"),
        ({"measure": Box([0, 0], [0.5, 1])}, ValueError, "points lies outside"),
        ({"g": lambda x: x}, ValueError, "g must give one number"),
        ({"anchor": None}, ValueError, "anchor must be"),
        ({"form": "lipschitz"}, ValueError, "needs a constant"),
        ({"variation": 1.0}, ValueError, "variation is 1, but a grid"),  # right only at the other anchor
        ({"variation": 3.0, "form": "subsets"}, ValueError, "variation by subset"),
        ({"variation": {(0, 2): 3.0}}, ValueError, "variation has the key"),
        ({"variation": 3.0, "form": "l2"}, ValueError, "variation has no meaning"),
        ({"lipschitz": 0.5}, ValueError, "lipschitz is 0.5, but a grid"),
        ({"lipschitz": 2.0, "grid_size": 10**5}, ValueError, "above the limit"),
        ({"form": "l2", "input_weights": [1, 0]}, ValueError, "input_weights has a zero"),
        ({"teacher": product}, ValueError, "without a loss"),
        ({"loss": "squared"}, ValueError, "Pass a teacher or labels"),
        ({"labels": [0.5]}, ValueError, "labels has 1 examples"),
        ({"labels": POINTS[:, 0], "measure": 3}, ValueError, "With labels, pass a loss"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        bound(**({"g": product, "points": POINTS, "measure": 2} | options))


def test_estimates_and_traced_weights_are_refused():
    estimate = jax.eval_shape(lambda: hkjax.hardy_krause(product, 2))
    with pytest.raises(TypeError, match="not an upper bound"):
        bound(product, POINTS, 2, variation=estimate)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda weight: bound(lambda x: weight * x[0], POINTS, 2))(1.0)


@jax.custom_jvp
def own_sine(x):
    return jnp.sin(x)


own_sine.defjvps(lambda tangent, _, x: tangent * jnp.cos(x))


@pytest.mark.parametrize(
    ("g", "options"),
    [
        ([([[9.0], [1.0]], [-1.0]), ([[1.0]], None)], {"activation": jax.nn.relu6}),
        (lambda x: jnp.sinc(x.sum()), {}),
        (lambda x: own_sine(x.prod()), {}),
        (lambda x: jnp.log2(1 + x.sum()), {}),
    ],
)
def test_functions_with_custom_rules_get_a_finite_bound(g, options):
    points = np.random.default_rng(0).random((50, 2))
    assert 0 < hkjax.koksma_hlawka(g, points, 2, **options).value < 20


@pytest.mark.parametrize("name", ["g", "teacher"])
def test_a_plain_function_without_a_lipschitz_constant_is_called_one(name):
    models = {"g": [([[1.0], [1.0]], None)], "teacher": [([[1.0], [2.0]], None)]} | {
        name: lambda x: jnp.exp(x).sum()
    }
    with pytest.raises(hkjax.NotApplicableError, match=rf"{name} is a plain function.*lipschitz=") as caught:
        hkjax.koksma_hlawka(points=[[0.5, 0.5]], measure=2, loss="absolute", form="lipschitz", **models)
    assert "layer" not in str(caught.value)


def test_a_prediction_of_several_arrays_for_a_loss_of_the_callers():
    points, labels = np.array([[0.2], [0.7]]), np.array([0.1, 0.9])
    apart = hkjax.koksma_hlawka(
        lambda x: (x[0], 1.0), points, 2, labels=labels, loss=lambda p, y: p[1] * p[0] * y
    )
    assert apart.variation == pytest.approx(3, rel=1e-3)


def test_a_join_that_is_smooth_enough_has_a_variation():
    # The function rises throughout, so its variation is the difference of its ends.
    found = hkjax.koksma_hlawka(lambda x: jax.nn.elu(2 * x[0] - 1), np.array([[0.2], [0.7]]), 1, form="plain")
    assert found.variation == pytest.approx(2 - np.exp(-1), rel=1e-3)
