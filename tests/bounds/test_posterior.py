"""`train_pac_bayes`, against risks that have a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen, nnx
from jax.tree_util import Partial
from scipy import stats
from sklearn.datasets import load_digits

from hkjax import bounds
from tests.nets import flax_mlp

pytestmark = pytest.mark.usefixtures("standard_promotion")
QUICK = {"steps": 200, "num_samples": 1024}
X = np.random.default_rng(0).normal(size=(600, 2))


def linear(dim=2):
    return Partial(jnp.dot, np.zeros(dim, np.float32))


def test_binary_digits_get_a_bound_below_eight_percent():
    x, y = load_digits(return_X_y=True)
    model = flax_mlp((64, 32, 2), nnx.relu)
    before = np.array(model.layers[0].kernel[...])
    bound = bounds.train_pac_bayes(model, x[:1400] / 16, y[:1400] > 4)
    assert bound.rigorous
    assert bound.terms["train_risk"] < bound.value < 0.08
    np.testing.assert_array_equal(model.layers[0].kernel[...], before)

    def errors(model, data):
        return model(data[0]).argmax(axis=1) != data[1]

    assert float(bounds.gibbs_risk(errors, bound.mean, (x[1400:] / 16, y[1400:] // 5), bound.std)) < 0.12


@pytest.mark.parametrize("prior_fraction", [0, 0.5, 0.9])
def test_a_model_that_can_memorise_random_labels_gets_no_bound_below_chance(prior_fraction):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 400)), rng.integers(0, 2, 200)
    bound = bounds.train_pac_bayes(linear(400), x, y, prior_fraction=prior_fraction, **QUICK)
    assert bound.terms["num_rows"] == 200 - int(200 * prior_fraction)
    assert bound.value > 0.5


def test_the_bound_covers_the_true_gibbs_risk_of_a_regression():
    y = 2 * X[:, 0] + np.random.default_rng(1).normal(size=600) / 2
    bound = bounds.train_pac_bayes(linear(), X, y, loss="squared", loss_range=3, **QUICK)
    drawn = np.random.default_rng(2).normal(bound.mean.args[0], bound.std[0], (200, 2))
    spreads = np.sqrt(((drawn - [2, 0]) ** 2).sum(axis=1) + 0.25)
    risk = np.minimum(np.outer(spreads, stats.norm.ppf(np.arange(0.0005, 1, 0.001))) ** 2, 3).mean()
    assert bound.terms["train_risk"] == pytest.approx(risk, 0.2)
    assert risk < bound.value < 0.8


def test_linen_takes_a_frame_and_text_labels_that_are_sorted_by_class():
    x = pd.DataFrame(X, columns=["a", "b"]).sort_values("a")
    module = linen.Dense(2)
    model = module.bind(module.init(jax.random.key(0), X))
    bound = bounds.train_pac_bayes(model, x, np.where(x.a > -1, "yes", "no"), **QUICK)
    assert bound.value < 0.14
    assert bound.mean(np.array([[-3.0, 0], [3, 0]])).argmax(axis=1).tolist() == [0, 1]


def test_a_start_that_already_fits_gets_a_note():
    fitted = Partial(jnp.dot, np.array([1.0, 0]))
    assert "already fits" in repr(bounds.train_pac_bayes(fitted, X, X[:, 0] > 0, **QUICK))


def test_batches_leave_the_gibbs_risk_unbiased():
    x = np.linspace(-1, 3, 50)
    risk = bounds.gibbs_risk(lambda w, x: w > x, jnp.zeros(()), x, 1.0, num_samples=4096, batch_size=3)
    assert abs(risk.value - stats.norm.sf(x).mean()) < 4 * risk.stderr < 0.03


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": jnp.sum}, "model hides its parameters"),
        ({"model": linear(3)}, "model failed on one example"),
        ({"y": X[:, 0]}, "y must hold whole numbers"),
        ({"y": np.ones(5)}, "5"),
        ({"prior_fraction": 1}, "leaves no rows"),
        ({"loss": "absolute", "loss_range": 1, "y": 1e9 + X[:, 0]}, "y is so large"),
        ({"loss": "absolute"}, "loss_range is missing"),
        ({"model": Partial(lambda w, x: jnp.sqrt(w @ x), np.ones(2)), "steps": 2}, "Training model gave NaN"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        bounds.train_pac_bayes(**{"model": linear(), "x": X, "y": X[:, 0] > 0} | changes)
