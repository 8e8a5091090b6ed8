"""Float32 weights and data in x64 mode, which strict promotion would refuse to combine unasked."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import hkjax
from hkjax import bounds, complexity, relu, spectral
from tests.nets import flax_mlp

RNG = np.random.default_rng(0)
X = RNG.random((20, 2)).astype(np.float32)
Y = np.arange(20) % 2
PAIRS = [
    (RNG.normal(size=shape).astype(np.float32), np.ones(shape[1], np.float32)) for shape in ((2, 3), (3, 1))
]
MODEL = flax_mlp((2, 3, 1), nnx.tanh)


def losses(model, x):
    return jnp.tanh(model(x)[:, 0])


# Each takes a float32 number near 1, which may be traced.
CALLS = {
    "variation": lambda c: (
        hkjax.hardy_krause(MODEL, 2, num_samples=16, input_weights=c, order_weights=c).value
    ),
    "grid": lambda c: hkjax.hardy_krause(MODEL, 2, method="grid", grid_size=2, input_weights=c).value,
    "penalty": lambda c: hkjax.variation_penalty(
        MODEL, 2, None, around=c * X, input_weights=c, order_weights=c
    ),
    "Lipschitz": lambda c: complexity.lipschitz_bound(PAIRS, loss="squared", domain=3),
    "teacher": lambda c: complexity.lipschitz_bound(
        MODEL, loss="squared", domain=2, teacher=MODEL, teacher_lipschitz=c
    ),
    "power": lambda c: complexity.spectral_norms(PAIRS, method="power")[0],
    "Fisher–Rao": lambda c: complexity.fisher_rao(MODEL, c * X, Y, "logistic"),
    "margin": lambda c: bounds.spectral_margin(PAIRS, c * X, Y, c).value,
    "Gibbs": lambda c: bounds.gibbs_risk(losses, MODEL, X, c, num_samples=4).value,
    "fitted": lambda c: bounds.fitted_rademacher(losses, MODEL, c * X, num_steps=2, num_samples=2).value,
    "KL": lambda c: bounds.gaussian_kl(MODEL, 0.0, c, 2.0),
    "linear class": lambda c: bounds.linear_class(c * X, c, loss_range=1.0, lipschitz=1.0).value,
    "SGD": lambda c: bounds.sgd_stability(100, np.full(3, 0.1), 1.0, lipschitz=c, smoothness=1.0).value,
    "PAC-Bayes": lambda c: bounds.pac_bayes_kl(100, c, 0.1, loss_range=1.0).value,
    "L2": lambda c: hkjax.weighted_l2_discrepancy(c * X, input_weights=c),
    "affine map": lambda c: relu.local_affine(PAIRS, c * X[0]).bias[0],
    "spectrum": lambda c: spectral.spectrum(MODEL, 2, [[1.0, 2.0]], grid_size=4).amplitudes[0],
    "transform": lambda c: spectral.transform_bound(MODEL, 2, [[1.0, 2.0]], lipschitz=c)[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_traced_or_not_gives_the_same(x64, name):
    c = np.float32(0.9)
    assert jax.jit(CALLS[name])(c) == pytest.approx(float(CALLS[name](c)), rel=1e-4)


def test_a_report(x64):
    found = hkjax.report(MODEL, X, Y, measure=2, teacher=PAIRS, num_samples=16, progress=False)
    assert list(found.to_dict()["bounds"]) == ["Koksma–Hlawka (Lipschitz)", "finite class", "spectral margin"]
