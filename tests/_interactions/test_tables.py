"""Categories, groups, DataFrames, pytrees and black boxes, and the result's views."""

import functools
import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from flax import nnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import hkjax
from hkjax import interactions, plot

RNG = np.random.default_rng(0)
DOSE, AGE = RNG.normal(size=(2, 2000))
CODE = RNG.choice(4, 2000, p=[0.4, 0.3, 0.2, 0.1])
LEVELS = np.array(["a", "b", "c", "d"])
EFFECT = np.array([0, 1, 1, 5], np.float32)
FRAME = pd.DataFrame({"dose": DOSE, "site": pd.Categorical(LEVELS[CODE]), "age": AGE})
HOSTILE = "<b>$x^$&</b>"


def spread(effect):
    """The mean distance between the effects of two rows."""
    shares = np.bincount(CODE) / len(CODE)
    return shares @ np.abs(effect[:, None] - effect) @ shares


def by_site(x, effect=EFFECT):
    return x[0] * jnp.asarray(effect)[x[1].astype(int)] + x[2]


def assert_is_by_site(found, dose="dose", site="site", age="age"):
    truth = {
        (dose,): EFFECT[CODE].mean() * DOSE.std(),
        (site,): np.abs(DOSE).mean() * spread(EFFECT),
        (age,): AGE.std(),
        (dose, site): DOSE.std() * spread(EFFECT),
        (dose, age): 0,
        (site, age): 0,
    }
    values = {frozenset(subset): value for subset, value in found.by_subset.items()}
    assert values == pytest.approx({frozenset(u): value for u, value in truth.items()}, rel=0.04, abs=1e-4)


@pytest.mark.parametrize(
    "x",
    [
        FRAME,
        FRAME.assign(site=CODE),
        FRAME.assign(site=CODE.astype(float)),
        FRAME.set_axis(np.arange(2000)[::-1] * 3),
        pl.DataFrame({"dose": DOSE, "site": pl.Series(LEVELS[CODE], dtype=pl.Enum(LEVELS)), "age": AGE}),
    ],
)
def test_a_category_is_differenced_between_two_draws(x):
    assert_is_by_site(interactions(by_site, x))


def test_the_order_of_the_levels_does_not_matter():
    order = [2, 0, 3, 1]
    shuffled = FRAME.assign(site=FRAME.site.cat.reorder_categories(LEVELS[order]))
    found = interactions(lambda x: by_site(x, EFFECT[order]), shuffled)
    assert found.by_subset == pytest.approx(interactions(by_site, FRAME).by_subset, rel=1e-5, abs=1e-6)


def test_categorical_names_codes_in_an_array():
    def f(x):
        return x[0] * jnp.interp(x[1], jnp.arange(4.0), EFFECT) + x[2]

    assert_is_by_site(interactions(f, np.column_stack([DOSE, CODE, AGE]), categorical=[1]), 0, 1, 2)


def test_two_categories_take_a_double_difference():
    flags = np.random.default_rng(1).random((1000, 2)) < [0.5, 0.2]
    found = interactions(lambda x: jnp.where(x[0] & x[1], 3.0, 0.0), flags)
    changes = 2 * flags.mean(axis=0) * (1 - flags.mean(axis=0))
    assert found.by_subset[0, 1] == pytest.approx(3 * changes.prod(), rel=0.02)


def test_a_one_hot_block_is_one_input_when_grouped_and_is_pointed_out_when_not():
    def f(x):
        return x[0] * (x[2:] @ EFFECT) + x[1]

    x = pd.get_dummies(FRAME)
    assert_is_by_site(interactions(f, x, groups={"site": x.columns[2:]}))
    assert "site_a, site_b, site_c, site_d look like the one-hot" in " ".join(interactions(f, x).notes)


def test_patches_of_pixels_are_inputs():
    images = np.random.default_rng(2).normal(size=(512, 2, 3))
    patches = {"left": [0, 3], "middle": [1, 4], "right": [2, 5]}
    found = interactions(lambda x: x[0, 0] * x[1, 0] + x[0, 1] * x[1, 2], images, groups=patches)
    assert found.names == ("left", "middle", "right")
    truth = {("middle", "right"): 4 / np.pi, ("left", "middle"): 0, ("left", "right"): 0}
    assert found.strongest() == pytest.approx(truth, rel=0.1, abs=1e-5)


class Embedded(nnx.Module):
    def __init__(self):
        self.embed = nnx.Embed(4, 1, rngs=nnx.Rngs(0))
        self.embed.embedding[...] = jnp.asarray(EFFECT[:, None])

    def __call__(self, numeric, codes):
        return numeric[0] * self.embed(codes)[0] + numeric[1]


class LinenEmbedded(nn.Module):
    @nn.compact
    def __call__(self, numeric, codes):
        return numeric[0] * nn.Embed(4, 1, name="embed")(codes)[0] + numeric[1]


def test_models_of_several_arguments_take_a_tuple():
    linen = LinenEmbedded().bind({"params": {"embed": {"embedding": jnp.asarray(EFFECT[:, None])}}})
    for model in (Embedded(), linen):
        assert_is_by_site(interactions(model, (FRAME[["dose", "age"]], FRAME.site)))
    assert_is_by_site(interactions(Embedded(), (np.column_stack([DOSE, AGE]), CODE)), 0, 2, 1)


def test_a_mapping_names_its_inputs():
    x = {"dose": DOSE, "site": CODE, "age": AGE}
    assert_is_by_site(interactions(lambda dose, site, age: dose * jnp.asarray(EFFECT)[site] + age, x))
    assert_is_by_site(interactions(lambda x: x["dose"] * jnp.asarray(EFFECT)[x["site"]] + x["age"], x))


@pytest.fixture(scope="module")
def pipeline():
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = make_pipeline(encode, PolynomialFeatures(interaction_only=True), LinearRegression())
    return model.fit(FRAME, DOSE * EFFECT[CODE] + AGE)


def test_a_pipeline_gets_frames_like_its_own(pipeline):
    assert_is_by_site(interactions(pipeline.predict, FRAME, black_box="batch"))


def test_a_numpy_simulator_gets_one_example():
    def simulate(x):
        return float(x[0]) * float(EFFECT[int(x[1])]) + float(x[2])

    with pytest.raises(TypeError, match="black_box"):
        interactions(simulate, FRAME)
    assert_is_by_site(interactions(simulate, FRAME, black_box="example", num_samples=2000))


def test_a_tree_shows_the_pair_that_it_splits_on():
    x = np.random.default_rng(3).random((2000, 3))
    tree = DecisionTreeRegressor(max_depth=2).fit(x, (x[:, 0] > 0.5) & (x[:, 2] > 0.5))
    found = interactions(tree.predict, 3, black_box="batch")
    assert found.strongest() == pytest.approx({(0, 2): 1, (0, 1): 0, (1, 2): 0}, abs=0.1)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (FRAME[["age", "site", "dose"]], "column 'age' at 0, but the fitted model has it at 2"),
        (FRAME.drop(columns="age"), "lacks the column 'age'"),
        (FRAME.assign(site=np.where(CODE == 3, "new", LEVELS[CODE])), "column 'site' has the level 'new'"),
    ],
)
def test_a_table_unlike_the_fitted_one_is_refused_by_column(pipeline, x, message):
    with pytest.raises(ValueError, match=message):
        interactions(pipeline.predict, x, black_box="batch")


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (FRAME.assign(age=FRAME.age.mask(FRAME.index == 7)), ValueError, "'age' has a missing value.*row 7"),
        (FRAME.assign(site=FRAME.site.mask(FRAME.index == 2)), ValueError, "'site' has a missing value"),
        (
            pl.DataFrame({"dose": [1.0, np.nan], "site": [0, 1], "age": 2.0}),
            ValueError,
            "'dose' has a missing value",
        ),
        (FRAME.assign(site=CODE + 1), ValueError, "'site' has the level 4, which f has no entry for"),
        (FRAME.assign(age=pd.Timestamp(0)), TypeError, "'age' holds dates"),
        (FRAME.assign(age=CODE + 2**25), ValueError, "'age' has integers above"),
        (FRAME.set_axis(["a", "a", "b"], axis=1), TypeError, "a name of its own"),
        ([FRAME[["dose", "age"]], CODE], ValueError, "as a tuple"),
        (FRAME.assign(age=1.7e9 + 50 * AGE), ValueError, "'age' is too far from zero"),
        ((DOSE, CODE[:5]), ValueError, r"x\[1\] has 5 rows"),
    ],
)
def test_bad_columns_are_named_and_left_as_they_were(x, error, message):
    before = pickle.dumps(x)
    with pytest.raises(error, match=message):
        interactions(by_site, x)
    assert pickle.dumps(x) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": ["sight"]}, "categorical.*'sight'"),
        ({"groups": {"g": ["dose", "age"], "h": ["age"]}}, "groups.*'age'"),
        ({"subsets": [("dose", "weight")]}, "subsets.*'weight'"),
    ],
)
def test_unknown_or_repeated_names_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        interactions(by_site, FRAME, **options)


@pytest.fixture(scope="module")
def named():
    return interactions(by_site, FRAME.rename(columns={"site": HOSTILE}))


def test_the_views_agree(named):
    assert list(named.strongest(1)) == [("dose", HOSTILE)]
    assert set(named.strongest(9, order=1)) == {("dose",), (HOSTILE,), ("age",)}
    table = named.to_frame()
    assert list(table.order) == [1, 1, 1, 2, 2, 2]
    assert dict(zip(table.inputs, table.value, strict=True)) == named.by_subset
    assert dict(zip(table.inputs, table.stderr, strict=True)) == named.stderr_by_subset
    assert pickle.loads(pickle.dumps(named)).by_subset == named.by_subset
    assert f"dose × {HOSTILE}" in str(named)


def test_a_polars_table_gives_a_polars_result():
    table = interactions(jnp.prod, pl.DataFrame({"dose": DOSE, "age": AGE})).to_frame()
    assert table.filter(pl.col("order") == 2)["inputs"].to_list() == [["dose", "age"]]


def test_names_stay_text_in_html_and_in_the_heat_map(named):
    assert HOSTILE not in named._repr_html_()
    assert "&lt;b&gt;$x^$&amp;" in named._repr_html_()
    axes = plot.interactions(named)
    axes.figure.canvas.draw()
    assert np.nanmax(axes.images[0].get_array()) == pytest.approx(named.by_subset["dose", HOSTILE])
    assert HOSTILE.replace("$", r"\$") in [label.get_text() for label in axes.get_xticklabels()]


def test_a_box_from_a_frame_keeps_its_names():
    box = hkjax.Box.from_data(FRAME[["dose", "age"]])
    assert list(interactions(jnp.prod, box).strongest()) == [("dose", "age")]
    assert "dose × age" in str(hkjax.hardy_krause(jnp.prod, box, jax.random.key(0)))


def test_a_tree_shows_a_pair_of_flags_that_are_held_as_floats():
    x = (np.random.default_rng(4).random((2000, 3)) < 0.5).astype(float)
    tree = DecisionTreeRegressor().fit(x, x[:, 0] * x[:, 2])
    found = interactions(tree.predict, x, black_box="batch", step=0.5)
    assert found.strongest() == pytest.approx({(0, 2): 0.25, (0, 1): 0, (1, 2): 0}, rel=0.01)


def test_a_black_box_gets_a_polars_table():
    def predict(x):
        return (
            x["dose"].to_numpy() * EFFECT[np.searchsorted(LEVELS, x["site"].to_list())] + x["age"].to_numpy()
        )

    x = pl.DataFrame({"dose": DOSE, "site": LEVELS[CODE], "age": AGE})
    assert_is_by_site(interactions(predict, x, black_box="batch"))


def test_probabilities_by_target_are_outputs():
    x = np.random.default_rng(3).random((500, 2))
    tree = DecisionTreeClassifier().fit(x, np.column_stack([(x > 0.5).all(axis=1), x[:, 0] > 0.5]))
    found = interactions(tree.predict_proba, x, black_box="batch")
    alone = interactions(lambda rows: tree.predict_proba(rows)[0], x, black_box="batch")
    assert found.by_subset[0, 1] == pytest.approx(alone.by_subset[0, 1], rel=0.05)
    assert found.by_subset[(0,)] > 2 * alone.by_subset[(0,)]


def test_a_note_gives_the_codes_of_text():
    assert "f gets site as codes: a = 0, b = 1, c = 2, d = 3" in interactions(by_site, FRAME).notes


def test_a_tuple_is_spread_over_a_partial_of_apply():
    variables = {"params": {"embed": {"embedding": jnp.asarray(EFFECT[:, None])}}}
    apply = functools.partial(LinenEmbedded().apply, variables)
    assert_is_by_site(interactions(apply, (FRAME[["dose", "age"]], FRAME.site)))


def test_a_box_has_no_levels():
    with pytest.raises(ValueError, match="categorical names 1, which is continuous on a box"):
        interactions(by_site, 3, categorical=[1])


def test_a_code_past_a_table_is_refused_while_the_table_is_trained():
    def penalty(effect):
        return hkjax.variation_penalty(
            lambda x: by_site(x, effect), FRAME.assign(site=CODE + 1), jax.random.key(0)
        )

    with pytest.raises(ValueError, match="'site' has the level 4"):
        jax.jit(jax.grad(penalty))(EFFECT)
