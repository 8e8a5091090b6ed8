import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from matplotlib import pyplot
from matplotlib.figure import Figure

import hkjax
from hkjax import bounds, plot, relu, spectral

RIDGE = [([[3.0], [4.0]], [-1.0]), ([[1.0, -2.0]], [0.0, 1.0])]
POINTS = np.random.default_rng(0).random((30, 3))


def smooth(x):
    return x[0] * x[1] + 2 * x[1] * x[2] + jnp.exp(x[0])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def sampled():
    return hkjax.hardy_krause(smooth, 3, orders=(1, 2), num_samples=64)


@pytest.fixture(scope="module")
def on_grid():
    with pytest.warns(hkjax.UnreliableWarning, match="diverge"):
        return hkjax.vitali(lambda x: jax.nn.relu(x.sum() - 1.5), 3, grid_size=32)


def stack(*items):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_matplotlib_is_needed_only_to_draw():
    script = "import sys; sys.modules['matplotlib'] = None; import hkjax.plot as p; p.training_curves([1])"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].startswith("ImportError: hkjax.plot needs matplotlib")
    assert "hkjax[plot]" in error.splitlines()[-1]


def test_a_figure_is_made_only_without_axes(ax):
    before = pyplot.get_fignums()
    assert plot.training_curves([1.0, 2.0], ax=ax) is ax
    assert pyplot.get_fignums() == before
    made = plot.training_curves([1.0, 2.0]).figure
    assert made.number not in before
    pyplot.close(made)


def test_bars_say_what_kind_of_number_they_are(ax, sampled, on_grid):
    exact = relu.linear_regions(RIDGE, 2).hardy_krause()
    plot.by_order({"a": sampled, "b": on_grid, "c": exact}, ax=ax)
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_allclose(heights[:2], [np.e + 5, 3], rtol=1e-2)
    assert heights[2:] == [on_grid.value, *exact.by_order.values()]
    assert [round(bar.get_center()[0]) for bar in ax.patches] == [1, 2, 3, 1, 2]
    assert [bool(bar.get_hatch()) for bar in ax.patches] == [False, False, True, False, False]
    assert legend(ax) == ["a, estimate", "b, lower bound, diverges", "c, exact"]
    (_, low), (_, high) = ax.collections[0].get_segments()[0]
    assert high - low == pytest.approx(4 * float(sampled.stderr_by_order[1]), rel=1e-2)


def test_one_replicate_has_no_error_bar_and_says_so(ax):
    plot.by_order(hkjax.hardy_krause(jnp.sin, 1, num_replicates=1, num_samples=64), ax=ax)
    assert "error unknown" in legend(ax)[0]
    assert not ax.collections


def test_interactions_are_symmetric_and_named(ax, sampled):
    plot.interactions(sampled, names=["$a^$", "b", "c"], vmax=1.5, ax=ax)
    expected = [[np.nan, 1, 0], [1, np.nan, 2], [0, 2, np.nan]]
    np.testing.assert_allclose(ax.images[0].get_array().filled(np.nan), expected, atol=1e-4)
    assert ax.images[0].colorbar.extend == "max"
    ax.figure.draw_without_rendering()  # a name read as mathematics would fail here


def test_interactions_keep_the_strongest_inputs(ax, sampled):
    plot.interactions(sampled, max_inputs=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "x2"]
    assert "2 of 3" in ax.get_xlabel()


def test_sample_convergence_fits_the_rate(ax, sampled):
    finer = dataclasses.replace(sampled, num_samples=1024, stderr=float(sampled.stderr) / 64)
    plot.sample_convergence({"Sobol": [finer, sampled]}, exact=np.e + 8, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[64, sampled.stderr], [1024, finer.stderr]])
    np.testing.assert_allclose(ax.lines[1].get_ydata()[0], abs(float(sampled) - np.e - 8), rtol=1e-6)
    assert legend(ax) == ["Sobol, $n^{-1.50}$", "actual error"]


def test_grid_convergence_shows_divergence(ax, on_grid):
    plot.grid_convergence(on_grid, exact={3: 7.0}, ax=ax)
    sizes, sums = ax.lines[0].get_xydata().T
    assert sizes.tolist() == [1, 2, 4, 8, 16, 32]
    assert sums[-1] / sums[-2] == pytest.approx(2, rel=0.05)
    assert list(ax.lines[1].get_ydata()) == [7, 7]
    assert "diverges" in ax.get_ylabel()


def test_a_slice_has_its_axes_the_right_way_round(ax):
    box = hkjax.Box([0, 0, 2], [1, 5, 6])
    f = lambda x: x[0] ** 2 * x[1] * x[2] ** 3  # noqa: E731
    plot.mixed_partial(f, box, (2, 0), origin=[0, 3, 2], grid_size=2, ax=ax)
    across, up = np.meshgrid([3, 5], [0.25, 0.75])
    np.testing.assert_allclose(ax.images[0].get_array(), 18 * up * across**2, rtol=1e-5)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.images[0].origin) == ("x2", "x0", "lower")
    assert list(ax.images[0].get_extent()) == [2, 6, 0, 1]
    assert ax.images[0].colorbar.ax.get_ylabel() == "∂²f / ∂x2 ∂x0"


def test_a_partial_of_one_input_is_a_curve_that_admits_kinks(ax):
    plot.mixed_partial(lambda x: jnp.abs(x - 0.5), 1, (0,), grid_size=2, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0.25, -1], [0.75, 1]]
    assert "away from kinks" in ax.get_ylabel()


@pytest.mark.parametrize("anchor", ["lower", "upper"])
@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("power", [0.5, 2])
def test_the_drawn_box_attains_the_discrepancy(ax, anchor, dim, power):
    points = POINTS[:, :dim] ** power
    plot.worst_box(points, anchor=anchor, ax=ax)
    area, share = (
        abs(ax.patches[0].get_width() * ax.patches[0].get_height()),
        len(ax.collections[1].get_offsets()) / 30,
    )
    assert abs(share - area) == pytest.approx(hkjax.star_discrepancy(points, anchor=anchor).upper)
    assert f"{area:.1%} of the mass" in ax.get_title()


def test_a_projection_colours_only_the_points_in_the_whole_box(ax):
    measure = hkjax.measures.Product([scipy.stats.norm()] * 3)
    star = hkjax.star_discrepancy(POINTS - 0.8, measure)
    plot.worst_box(POINTS - 0.8, measure, coordinates=(2, 0), ax=ax)
    inside = (np.less_equal if star.closed else np.less)(POINTS - 0.8, star.corner).all(axis=1)
    np.testing.assert_allclose(ax.collections[1].get_offsets(), POINTS[inside][:, [2, 0]] - 0.8)
    assert np.isfinite(ax.patches[0].get_bbox().extents).all()


def test_bounds_are_marked_by_kind(ax):
    estimate = bounds.Estimate(0.01, 0.0, "R", "estimate", 8)
    shown = {
        "a": bounds.hoeffding(1, loss_range=1.0),
        "b": bounds.rademacher(1000, estimate, loss_range=1.0),
        "c": bounds.mutual_information(200, 1.0, loss_range=1.0),
        "d": np.inf,
        "e": 0.0,
    }
    plot.bound_against_gap(shown, -0.001, ax=ax)
    assert [text.get_text() for text in ax.texts] == [
        "1.36, rigorous, probability 0.95, vacuous",
        "0.149, from an estimate, probability 0.95",
        "0.05, rigorous, in expectation",
        "inf",
        "0",
    ]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [0.001, float(shown["a"])])
    assert (ax.lines[3].get_xdata()[1], ax.lines[3].get_marker()) == (ax.get_xlim()[1], ">")


def test_regions_are_coloured_by_the_chosen_output(ax):
    regions = relu.linear_regions(RIDGE, 2)
    plot.linear_regions(regions, output=1, ax=ax)
    assert ax.collections[0].get_array().tolist() == [0, 10]
    plot.linear_regions(regions, fill="value", ax=ax)
    np.testing.assert_allclose(ax.collections[1].get_array(), [0, (0 + 2 + 6 + 3 + 0) / 5], atol=1e-12)
    assert (ax.get_xlim(), ax.get_title()) == ((0, 1), "2 linear regions")


def test_regions_on_a_line_are_the_graph(ax):
    plot.linear_regions(relu.linear_regions(RIDGE, 1, origin=[0, 0], directions=[0, 1]), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [0.25, 0], [1, 3]], atol=1e-12)


def test_spectral_bias_sorts_frequencies_and_divides_by_the_target(ax):
    history = spectral.Snapshot(np.array([[0.0, 1.0], [1.0, 2.0], [3.0, 2.0]]), None, None)
    k = 2 * np.pi * np.array([[3, 4], [0, 1]])
    plot.spectral_bias(history, k, steps=[0, 10, 100], target=[4, 2], ax=ax)
    assert ax.collections[0].get_array().tolist() == [[0.5, 1, 1], [0, 0.25, 0.75]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1", "5"]
    assert ax.get_xlim() == (0, 100)


def test_training_curves_take_arrays_tables_and_variations(ax, sampled):
    curves = {"loss": [1.0, np.nan], "norms": [[1, 2], [3, 4]], "V": stack(sampled, sampled)}
    plot.training_curves(curves, steps=[0, 50], ax=ax)
    assert legend(ax) == ["loss", "norms", "V, estimate"]
    assert ax.lines[2].get_xydata().tolist() == [[0, 2], [50, 4]]
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.ptp(band) == pytest.approx(4 * float(sampled.stderr), rel=1e-2)
    assert ax.get_yscale() == "log"
    assert plot.training_curves([-1.0, 1.0], ax=Figure().subplots()).get_yscale() == "linear"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda v, g: plot.by_order(3.0), TypeError, "variations needs results"),
        (lambda v, g: plot.by_order({}), ValueError, "variations is empty"),
        (lambda v, g: plot.by_order(stack(v, v)), ValueError, "stack of results"),
        (lambda v, g: jax.jit(plot.by_order)(v), TypeError, "is traced"),
        (lambda v, g: plot.by_order(v, ax=Figure()), TypeError, "ax must be"),
        (lambda v, g: plot.interactions(g), ValueError, "no finite terms for pairs"),
        (lambda v, g: plot.interactions(v, names=["a"]), ValueError, "names must hold"),
        (lambda v, g: plot.sample_convergence(v), TypeError, "lists of results"),
        (lambda v, g: plot.sample_convergence([g]), ValueError, "grid_convergence"),
        (lambda v, g: plot.grid_convergence(v), ValueError, "no grid sums"),
        (lambda v, g: plot.grid_convergence(g, exact=1.0), ValueError, "exact must be"),
        (lambda v, g: plot.mixed_partial(jnp.sin, 2, (0,)), ValueError, "Pick one output"),
        (lambda v, g: plot.mixed_partial(smooth, 3, (0,), coordinates=(1, 1)), ValueError, "distinct"),
        (lambda v, g: plot.mixed_partial(smooth, 3, (0,), origin=[2, 0, 0]), ValueError, "origin lies"),
        (lambda v, g: plot.mixed_partial(smooth, 3, (0,), grid_size=10**5), ValueError, "limit"),
        (lambda v, g: plot.mixed_partial(smooth, hkjax.Box(0, [0, 1, 1]), ()), ValueError, "zero width"),
        (lambda v, g: plot.worst_box(POINTS, hkjax.measures.Unknown()), ValueError, "Unknown"),
        (lambda v, g: plot.bound_against_gap([1.0, 2.0], 0.1), ValueError, "single numbers"),
        (lambda v, g: plot.bound_against_gap(1.0, np.nan), ValueError, "gap must be finite"),
        (lambda v, g: plot.linear_regions(RIDGE), TypeError, "relu.linear_regions"),
        (lambda v, g: plot.linear_regions(relu.linear_regions(RIDGE, 2), output=2), ValueError, "output is"),
        (lambda v, g: plot.spectral_bias(np.ones((3, 2)), [1.0]), ValueError, "to match k"),
        (lambda v, g: plot.spectral_bias(np.ones((3, 1)), [1.0], target=0), ValueError, "target must"),
        (lambda v, g: plot.training_curves([1, 2], steps=[0]), ValueError, "steps must"),
        (lambda v, g: plot.training_curves(v), ValueError, "first axis"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_figure(sampled, on_grid, call, error, message):
    before = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        call(sampled, on_grid)
    assert pyplot.get_fignums() == before


@pytest.mark.parametrize("label", ["a $_$", "_hidden"])
def test_labels_stay_text(label):
    runs = [hkjax.hardy_krause(jnp.sin, 1, num_samples=n) for n in (64, 256)]
    for ax in (
        plot.bound_against_gap({label: 0.1}, gap=0.01),
        plot.by_order({label: runs[0]}),
        plot.sample_convergence({label: runs}),
        plot.training_curves({label: [1.0, 0.5]}),
    ):
        ax.figure.canvas.draw()  # Mathematics that does not parse raises here.
        texts = ax.get_legend().get_texts() if ax.get_legend() else ax.get_yticklabels()
        assert [text.get_text().replace("\\$", "$").startswith(label) for text in texts] == [True]
