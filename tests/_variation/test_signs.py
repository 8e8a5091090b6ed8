"""The penalties' sign terms: their values against closed forms, and that they train a net to a proof."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import hkjax
from hkjax._benchmark.nets import Stepper, draw_layers, net

pytestmark = pytest.mark.usefixtures("standard_promotion")
KEY, SQUARE = jax.random.key(0), hkjax.Box([-1, -1], [1, 1])


def wave(x):
    return jnp.cos(3 * np.pi * x[0])


@pytest.mark.parametrize(
    ("f", "domain", "signs", "truth"),
    [
        (wave, 1, {0: +1}, 4),
        (wave, 1, {0: -1}, 2),
        (wave, 1, {0: 0}, 6),
        (jnp.prod, SQUARE, {0: +1}, 0.5),
        (jnp.prod, SQUARE, {(0, 1): +1}, 0),
        (jnp.prod, SQUARE, {(1, 0): -1}, 4),
        (jnp.prod, SQUARE, {1: -1, (0, 1): 0}, (0.5 + 4) / 2),
        (lambda x: -jax.nn.relu(x[0] + x[1]), SQUARE, {(0, 1): +1}, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:f passes its input through relu")
def test_the_wrong_signed_part(f, domain, signs, truth):
    one = jax.jit(jax.vmap(lambda key: hkjax.variation_penalty(f, domain, key, signs=signs)))
    assert one(jax.random.split(KEY, 64)).mean() == pytest.approx(truth, rel=0.1 if truth == 2 else 0.03)


def test_a_net_is_trained_to_a_proof_against_its_data():
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    y, signs = x[:, 0] + 0.5 * np.sin(3 * x[:, 0]) - np.tanh(x[:, 1]) * np.exp(x[:, 2] / 3), {0: +1, 1: -1}
    box = hkjax.Box.from_data(x)

    def verdict(signs_in_training):
        def objective(layers, key):
            f, rows = net(layers, jax.nn.silu), jax.random.choice(key, len(x), (64,))
            batch = jnp.asarray(x)[rows]
            loss = jnp.mean((f(batch) - jnp.asarray(y)[rows]) ** 2)
            options = {"signs": signs, "domain": box} if signs_in_training else {}
            return loss + hkjax.data_penalty(f, batch, key, loss, n=len(x), **options)

        descent = Stepper(objective, optax.adam(optax.cosine_decay_schedule(0.02, 1500)))
        f = net(descent.fit(draw_layers(0, (3, 16, 16, 1)), jax.random.split(KEY, 1500)), jax.nn.silu)
        assert np.mean((f(x) - y) ** 2) < 0.15
        return hkjax.certify.signs(f, box, signs, budget=5).holds

    assert (verdict(False), verdict(True)) == (False, True)


def test_signs_hold_off_the_rows_and_between_ordered_levels():
    diagonal = np.linspace(-1, 1, 50)[:, None].repeat(2, axis=1)
    sizes = pd.Categorical(["small", "medium", "large"] * 10, ["small", "medium", "large"], ordered=True)
    frame = pd.DataFrame({"size": sizes, "age": np.linspace(0, 1, 30)})

    def term(f, x, signs):
        return float(hkjax.data_penalty(f, x, KEY, 0.1, signs=signs, parts=True).signs)

    assert term(lambda x: x[0] - 4 * x[0] * (x[0] - x[1]) ** 2, diagonal, {0: +1}) > 1
    assert term(lambda x: jnp.array([0.0, 2.0, 1.0])[x[0].astype(int)], frame, {"size": +1}) > 1
    assert term(lambda x: x[0], frame, {"size": +1}) == 0


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ({"weight": +1}, "signs names 'weight'"),
        ({"age": 2}, "no sign"),
        ({"site": +1}, "unordered category"),
        ({("age", "dose"): +1, ("dose", "age"): 0}, "two different signs"),
    ],
)
def test_bad_signs_name_their_cause(signs, message):
    x = pd.DataFrame({"age": [1.0, 2.0], "dose": [0.0, 1.0], "site": pd.Categorical(["a", "b"])})
    with pytest.raises(ValueError, match=message):
        hkjax.data_penalty(jnp.sum, x, KEY, 0.1, signs=signs)
    with pytest.raises(ValueError, match=message):
        hkjax.variation_penalty(jnp.sum, x, KEY, signs=signs)


def test_a_domain_names_an_arrays_columns_and_has_to_meet_its_rows():
    table = pd.DataFrame({"age": np.linspace(20, 60, 9), "dose": np.linspace(0, 1, 9)})
    box, signs = hkjax.Box.from_data(table), {"dose": -1}
    assert (
        hkjax.data_penalty(jnp.sum, table.to_numpy(), KEY, 0.1, signs=signs, domain=box, parts=True).signs > 1
    )
    with pytest.raises(ValueError, match="no names"):
        hkjax.data_penalty(jnp.sum, table.to_numpy(), KEY, 0.1, signs=signs)
    with pytest.raises(ValueError, match="holds none of the rows"):
        hkjax.data_penalty(jnp.sum, table / 100, KEY, 0.1, signs=signs, domain=box)
