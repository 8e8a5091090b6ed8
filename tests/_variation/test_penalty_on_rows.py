import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

from hkjax import interactions, variation_penalty

RNG = np.random.default_rng(0)
NUMERIC = (RNG.normal(size=(256, 3)) * [1, 2, 0.5]).astype(np.float32)
CODES = RNG.integers(3, size=(256, 2), dtype=np.int32)
TABLE = RNG.normal(size=(3, 3)).astype(np.float32)
FRAME = pd.DataFrame({"dose": NUMERIC[:, 0], "site": pd.Categorical(np.array(["a", "b", "c"])[CODES[:, 0]])})
KEY = jax.random.key(0)


def mixed(numeric, codes):
    effect = jnp.asarray(TABLE)[codes[0], codes[1]]
    return jnp.stack([jnp.tanh(numeric[0] * effect + numeric[1]) * numeric[2], effect * numeric[1]])


def by_site(x):
    return x[0] * jnp.asarray(TABLE)[0, x[1].astype(int)]


@pytest.mark.parametrize("orders", [(1,), (2,), (1, 2, 3), (4,)])
def test_it_is_an_unbiased_estimate_of_the_interactions(orders):
    x = (NUMERIC, CODES)
    truth = sum(interactions(mixed, x, orders=orders).by_subset.values())
    draws = jax.vmap(lambda key: variation_penalty(mixed, x, key, orders, reduction="sum"))
    assert float(draws(jax.random.split(KEY, 2000)).mean()) == pytest.approx(truth, rel=0.03)


def test_weights_go_by_name_and_groups_count_once():
    x = pd.get_dummies(FRAME)
    options = {"groups": {"site": x.columns[1:]}, "num_samples": 2**16, "reduction": "sum"}
    weights = {"input_weights": {"dose": 2, "site": 3}, "order_weights": {1: 0, 2: 0.5}}
    found = variation_penalty(lambda x: x[0] * (x[1:] @ TABLE[0]), x, KEY, (1, 2), **options, **weights)
    effects = TABLE[0, CODES[:, 0]]
    truth = 3 * NUMERIC[:, 0].std() * np.abs(effects[:, None] - effects).mean()
    assert float(found) == pytest.approx(truth, rel=0.02)


def test_around_gives_the_points_and_domain_the_scales():
    found = variation_penalty(lambda x: x[0] ** 2 * x[1], NUMERIC[:, :2], KEY, 2, around=np.array([[3.0, 1]]))
    assert float(found) == pytest.approx(6 * NUMERIC[:, :2].std(axis=0).prod(), rel=1e-5)


def test_a_kinked_function_takes_differences():
    def ridge(x):
        return jax.nn.relu(x[0] + x[1])

    with pytest.warns(UserWarning, match="corner differences"):
        found = variation_penalty(ridge, NUMERIC[:, :2], KEY, 2, num_samples=2**14)
    assert float(found) == pytest.approx(interactions(ridge, NUMERIC[:, :2]).by_subset[0, 1], rel=0.02)


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.embed = nnx.Embed(3, 2, rngs=rngs)
        self.hidden, self.out = nnx.Linear(7, 8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, numeric, codes):
        return self.out(jnp.tanh(self.hidden(jnp.concatenate([numeric, self.embed(codes).ravel()]))))


class LinenNet(nn.Module):
    @nn.compact
    def __call__(self, numeric, codes):
        inputs = jnp.concatenate([numeric, nn.Embed(3, 2)(codes).ravel()])
        return nn.Dense(1)(jnp.tanh(nn.Dense(8)(inputs)))


@pytest.mark.usefixtures("standard_promotion")
def test_training_an_nnx_model_with_an_embedding_lowers_its_interactions():
    model, x = Net(), (NUMERIC, CODES)
    optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, batch, key):
        optimizer.update(model, nnx.grad(lambda net: variation_penalty(net, batch, key, 2))(model))

    before = sum(interactions(model, x, orders=2).by_subset.values())
    for key in jax.random.split(KEY, 60):
        step(model, optimizer, x, key)
    assert sum(interactions(model, x, orders=2).by_subset.values()) < 0.1 * before


@pytest.mark.usefixtures("x64", "standard_promotion")
def test_the_gradient_for_a_linen_embedding_matches_a_difference():
    x, net = (NUMERIC.astype(np.float64), CODES), LinenNet()
    params = jax.tree.map(np.float64, net.init(KEY, x[0][0], x[1][0]))["params"]
    table = params["Embed_0"]["embedding"]

    @jax.jit
    def penalty(shift):
        moved = params | {"Embed_0": {"embedding": table + shift * TABLE[:, :2]}}
        return variation_penalty(net.bind({"params": moved}), x, KEY)

    difference = (penalty(1e-7) - penalty(-1e-7)) / 2e-7
    assert abs(difference) > 1e-4
    assert float(jax.grad(penalty)(0.0)) == pytest.approx(float(difference), rel=1e-4)


def test_a_batch_with_fewer_levels_keeps_the_codes_of_the_domain():
    texts = FRAME.assign(site=FRAME.site.astype(str))
    found = variation_penalty(by_site, FRAME, KEY, 1, around=texts[texts.site == "c"], input_weights=[2, 0])
    assert float(found) == pytest.approx(abs(TABLE[0, 2]) * NUMERIC[:, 0].std(), rel=1e-5)


@pytest.mark.parametrize(
    ("domain", "options", "message"),
    [
        (FRAME, {"around": FRAME[["site", "dose"]]}, "around has the column 'site' at 0"),
        (FRAME, {"around": FRAME.assign(site="z")}, "column 'site' has the level 'z'"),
        (FRAME.assign(dose=np.nan), {}, "column 'dose' has a missing value"),
        (FRAME, {"anchor": "upper"}, "need a box"),
        (FRAME[:1], {}, "one row"),
        (2, {"categorical": [1]}, "need rows"),
    ],
)
def test_bad_input_is_refused_by_name(domain, options, message):
    with pytest.raises(ValueError, match=message):
        variation_penalty(by_site, domain, KEY, **options)
