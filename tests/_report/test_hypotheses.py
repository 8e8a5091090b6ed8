"""A model that memorises its sample gets no false guarantee, wherever it keeps it."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hkjax
from hkjax._jaxpr.bits import count_bits
from hkjax._jaxpr.tracing import trace
from hkjax.bounds._fitted import count_standardised, is_fitted

pytestmark = pytest.mark.usefixtures("standard_promotion")
QUICK = {"orders": 1, "num_samples": 16, "forms": (), "progress": False}
RNG = np.random.default_rng(0)
# Each of 2,048 cells has a fair coin for a label, so any model errs on half of the fresh examples.
CELLS = RNG.choice(2048, 500, replace=False)
X, Y = ((CELLS + 0.5) / 2048)[:, None], RNG.integers(0, 2, 500)
TABLE = -np.ones(2048, np.int8)
TABLE[CELLS] = 2 * Y - 1


def cell(x):
    return (x[..., 0] * 2048).astype(int)


class Held(nnx.Module):
    """One weight, beside a table in whatever `box` makes of it."""

    def __init__(self, box):
        self.scale, self.table = nnx.Param(jnp.ones(())), box(TABLE)

    def __call__(self, x):
        table = self.table[...] if isinstance(self.table, nnx.Variable) else self.table
        return self.scale[...] * jnp.asarray(table() if callable(table) else table)[cell(x)]


class Static(eqx.Module):
    scale: jax.Array
    table: tuple = eqx.field(static=True)

    def __call__(self, x):
        return self.scale * jnp.array(self.table)[cell(x)]


def in_python_integers(x):
    words = np.packbits(TABLE > 0, bitorder="little").view("<u2").tolist()
    word = sum(jnp.where(cell(x) // 16 == index, each, 0) for index, each in enumerate(words))
    return 2.0 * ((word >> (cell(x) % 16)) & 1) - 1


def in_float64_that_float32_rounds_to_one(x):
    return jnp.asarray(np.sign((1 + 1e-12 * TABLE) - 1))[cell(x)]


def in_a_loop(x):
    return jax.lax.fori_loop(0, 1, lambda _, total: total + jnp.asarray(TABLE)[cell(x)], 0.0)


def in_a_custom_rule(x):
    look_up = jax.custom_jvp(lambda x: 1.0 * jnp.asarray(TABLE)[cell(x)])
    look_up.defjvp(lambda x, _: (look_up(*x), 0.0))
    return look_up(x)


MEMORISERS = {
    "int8 parameter": lambda: Held(lambda table: nnx.Param(jnp.asarray(table))),
    "variable": lambda: Held(lambda table: nnx.Variable(jnp.asarray(table))),
    "statistic": lambda: Held(lambda table: nnx.BatchStat(jnp.asarray(table))),
    "intermediate": lambda: Held(lambda table: nnx.Intermediate(jnp.asarray(table, float))),
    "array attribute": lambda: Held(np.array),
    "tuple attribute": lambda: Held(lambda table: tuple(table.tolist())),
    "closure": lambda: Held(lambda table: lambda: table),
    "static field": lambda: Static(jnp.ones(()), tuple(TABLE.tolist())),
    "Python integers": lambda: in_python_integers,
    "float64": lambda: in_float64_that_float32_rounds_to_one,
    "loop": lambda: in_a_loop,
    "custom rule": lambda: in_a_custom_rule,
}


def bits_of(f, dim=1):
    return count_bits(trace(f, jnp.zeros(dim), origin="x"), "model")


@pytest.mark.parametrize("name", MEMORISERS)
def test_every_place_for_a_table_is_counted(name):
    assert bits_of(MEMORISERS[name]()) > len(TABLE)


@pytest.mark.parametrize("name", ["int8 parameter", "closure"])
def test_a_memoriser_gets_no_guarantee(name):
    found = hkjax.report(MEMORISERS[name](), X, Y, **QUICK).to_dict()
    assert found["fit"]["training error rate"]["value"] == 0
    assert found["bounds"]["finite class"]["kind"] == "vacuous"
    assert found["guarantee"] == {}


def test_a_callback_cannot_be_counted():
    def model(x):
        shape = jax.ShapeDtypeStruct((), np.int8)
        return 1.0 * jax.pure_callback(TABLE.take, shape, cell(x), vmap_method="expand_dims")

    found = hkjax.report(model, X, Y, **QUICK).to_dict()
    assert "pure_callback, whose code and data cannot be counted" in found["not_applicable"]["finite class"]
    assert found["guarantee"] == {}


def test_what_is_kept_in_the_steps_alone_is_counted():
    def by_wiring(labels):
        return lambda x: jnp.stack([x[0] if each else x[1] for each in labels])

    def by_parameter(order):
        return lambda x: x.reshape((2,) * 10).transpose(order)

    assert bits_of(by_wiring(Y[:64]), 2) > bits_of(by_wiring(Y[:1]), 2) + 63
    # Ten axes have 10! orders, which is 22 bits.
    assert bits_of(by_parameter(range(9, -1, -1)), 1024) > bits_of(by_parameter(range(10)), 1024) + 22


def test_each_weight_pays_for_the_bits_of_its_type():
    for dtype, width in ((np.int8, 8), (jnp.bfloat16, 16), (np.float32, 32)):
        weights = RNG.uniform(1, 100, 15).astype(dtype)
        fewer, more = (bits_of(lambda x, w=w: x * w) for w in (weights[:8], weights[:14]))
        assert more - fewer == 6 * width


def test_a_small_model_keeps_an_informative_bound_and_pays_for_its_standardisation():
    x = RNG.normal(3, 2, (30_000, 2))
    bits = []
    for rows in (x, (x - x.mean(axis=0)) / x.std(axis=0)):
        found = hkjax.report(
            lambda x: jnp.tanh(x[0] - x[1]), rows, rows[:, 0] > rows[:, 1], **QUICK
        ).to_dict()
        line = found["guarantee"]["true error rate"]
        assert line["value"] < 0.12
        bits.append(int(re.search(r"only the (\d+) bits", line["note"])[1]))
    assert bits[1] - bits[0] == 2 * 128


def test_half_precision_is_stated_beside_the_guarantee():
    x = RNG.normal(size=(5000, 1))
    found = hkjax.report(lambda x: x.astype(jnp.bfloat16)[0] + 256 - 256, x, x[:, 0] > 0, **QUICK).to_dict()
    assert "half-precision" in found["guarantee"]["true error rate"]["note"]


def test_the_model_itself_is_no_starting_point_for_the_margin_bound():
    x, y = RNG.normal(size=(40, 3)), RNG.integers(0, 2, 40)
    model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    reasons = hkjax.report(model, x, y, initial=nnx.clone(model), **QUICK).to_dict()["not_applicable"]
    assert "own weights" in reasons["spectral margin"]
    with pytest.raises(ValueError, match=r"nnx\.clone"):
        hkjax.bounds.spectral_margin(model, x, y, 1.0, reference=model)


def test_fitted_indices_between_two_layers_get_no_margin_bound():
    kernel, chosen = RNG.normal(size=(3, 50)).astype(np.float32), RNG.integers(0, 50, (2, 9))

    def network(x):
        return jax.nn.relu(x @ kernel)[chosen].max(axis=1)

    with pytest.raises(hkjax.NotApplicableError, match="holds an array"):
        hkjax.bounds.spectral_margin(network, RNG.normal(size=(40, 3)), Y[:40], 1.0, reference=network)


def test_a_box_or_held_out_rows_that_the_caller_took_from_the_sample():
    ridge, flat = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])], [([[0.0], [0.0]], [0.0])]
    x = RNG.random((400, 2))
    own, filled = hkjax.Box.from_data(x), (x - x.min(axis=0)) / np.ptp(x, axis=0)

    def found(x, **options):
        options |= {"teacher": flat, "loss": "absolute", "forms": ["plain"], "progress": False}
        return hkjax.report(ridge, x, x[:, 0], **options).to_dict()

    def kind(x, **options):
        return found(x, **options)["bounds"]["Koksma–Hlawka (plain)"]["kind"]

    assert kind(x, domain=own) == kind(x, measure=hkjax.measures.Unknown(own)) == "estimate"
    assert kind(x[:300], domain=own, test_data=(x[300:], x[300:, 0])) == kind(filled, domain=2) == "estimate"
    assert kind(x, measure=hkjax.measures.Unknown(2)) == "rigorous_bound"
    assert kind(x[:200], measure=hkjax.measures.HeldOut(x[200:], 2)) == "rigorous_bound"
    reused = found(x, measure=hkjax.measures.HeldOut(x[200:], 2))
    assert "are training rows" in reused["not_applicable"]["Koksma–Hlawka (plain)"]


def test_ordinary_samples_are_not_taken_for_fitted_ones():
    for _ in range(200):
        assert not count_standardised(RNG.normal(size=(50, 10)))
        assert not count_standardised(RNG.choice([-1.0, 1.0], (16, 10)))
        assert not is_fitted(hkjax.Box([1], [100]), RNG.integers(1, 101, (100, 1)))
        assert not is_fitted(hkjax.Box([0, 0], [1, 1]), RNG.normal(0.5, 0.5, (100, 2)).clip(0, 1))
    x = RNG.normal(50, 3, (2000, 4)).astype(np.float32)
    assert count_standardised((x - x.mean(0, np.float64)) / x.std(0, np.float64, ddof=1)) == 4
    assert is_fitted(hkjax.Box.from_data(x.round(1)), x.round(1))
