"""The objects and the seeded calls that a release is pinned by. They use the public API alone.

Add entries, and never change one: the stored files were made from them.
"""

import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
from flax import nnx
from scipy import stats

import hkjax
from hkjax import bounds, certify, complexity, estimators, kernels, measures, relu, spectral


def weights(*sizes, seed=0):
    """An MLP from NumPy's legacy generator, whose stream never changes."""
    rng = np.random.RandomState(seed)
    shapes = itertools.pairwise(sizes)
    return [
        ((rng.randn(a, b) / a**0.5).astype(np.float32), 0.3 * rng.randn(b).astype(np.float32))
        for a, b in shapes
    ]


def mlp(*sizes, activation=jnp.tanh):
    def f(x):
        *hidden, (kernel, bias) = weights(*sizes)
        for hidden_kernel, hidden_bias in hidden:
            x = activation(x @ hidden_kernel + hidden_bias)
        return x @ kernel + bias

    return f


def nnx_mlp(*sizes):
    layers = []
    for kernel, bias in weights(*sizes):
        layer = nnx.Linear(*kernel.shape, rngs=nnx.Rngs(0))
        layer.kernel[...] = jnp.asarray(kernel)
        layer.bias[...] = jnp.asarray(bias)
        layers += [layer, nnx.silu]
    return nnx.Sequential(*layers[:-1])


def rows(n, d, seed=1):
    return np.random.RandomState(seed).rand(n, d)


def wave(x):
    return jnp.sin(3 * x[0] * x[1]) + x[2] ** 2


def squared_errors(w, data):
    return jnp.minimum((data[0] @ w - data[1]) ** 2, 1.0)


def key(seed=0):
    return jax.random.key(seed)


def classifier_report():
    x = 2 * rows(400, 2) - 1
    network = [([[1.0, -1.0], [1.0, -1.0]], [0.0, 0.0]), ([[2.0, -2.0], [-2.0, 2.0]], [0.0, 0.0])]
    y = (x.sum(axis=1) < 0).astype(int)
    return hkjax.report(network, x[:200], y[:200], test_data=(x[200:], y[200:]), progress=False)


def regressor_report(activation):
    x = pd.DataFrame(rows(60, 3), columns=["a", "b <i>", "c"])
    y = x.to_numpy().prod(axis=1)
    network = weights(3, 8, 1)
    return hkjax.report(network, x, y, activation=activation, forms=["lipschitz"], progress=False)


def descent():
    return kernels.gradient_descent(kernels.gaussian(0.5), rows(6, 2), rows(6, 1)[:, 0], 20, record_every=10)


def stability():
    return bounds.leave_one_out_stability(np.mean, lambda m, z: abs(z - m), rows(8, 1)[:, 0], [0.2, 0.9])


BOX = hkjax.Box([0, 0, -1], [1, 2, 1])
DATA = rows(40, 3).astype(np.float32), rows(40, 1, seed=2)[:, 0].astype(np.float32)

# Each is pickled.
OBJECTS = {
    "box": lambda: BOX,
    "box_of_images": lambda: hkjax.Box.from_data(rows(5, 6).astype(np.float32).reshape(5, 2, 3)),
    "product": lambda: measures.Product([stats.beta(2, 5), stats.binom(3, 0.5)]),
    "product_of_cdfs": lambda: measures.Product([np.square, np.square], domain=2),
    "empirical": lambda: measures.Empirical(rows(20, 2)),
    "held_out": lambda: measures.HeldOut(rows(20, 2), domain=2),
    "unknown": lambda: measures.Unknown(hkjax.Box([0, 0], [1, 2])),
    "gaussian_kernel": lambda: kernels.gaussian([0.5, 2.0]),
    "polynomial_kernel": lambda: kernels.polynomial(3, offset=0.5),
    "kernel_function": lambda: kernels.least_squares(kernels.polynomial(2), rows(4, 2), rows(4, 1)[:, 0]),
    "descent": descent,
    "variation_sampled": lambda: hkjax.hardy_krause(wave, BOX, num_samples=256),
    "variation_unanchored": lambda: hkjax.hardy_krause(mlp(4, 8, 2), 4, anchor=None, num_samples=256),
    "variation_drawn": lambda: hkjax.hardy_krause(mlp(50, 4, 1), 50, orders=(1, 2), num_samples=16),
    "variation_l2": lambda: hkjax.vitali(wave, BOX, subset=(0, 1), norm="l2", num_samples=256),
    "variation_grid": lambda: hkjax.hardy_krause(lambda x: jax.nn.relu(x.sum() - 1.5), 3, grid_size=16),
    "variation_random_faces": lambda: hkjax.hardy_krause(jnp.max, 2, anchor=None, grid_size=16),
    "variation_unreliable": lambda: hkjax.hardy_krause(lambda x: jnp.log(x[0]), 1, num_samples=64),
    "variation_stacked": lambda: descent().variation(2, num_samples=64),
    "exact_variation": lambda: relu.linear_regions(weights(2, 5, 1), 2).hardy_krause(),
    "linear_regions": lambda: relu.linear_regions(weights(2, 5, 4, 1), hkjax.Box([-1, -1], [1, 2])),
    "region": lambda: relu.linear_regions(weights(2, 5, 1), 2)[0],
    "affine_map": lambda: relu.local_affine(weights(2, 5, 1), [0.3, 0.4]),
    "star_exact": lambda: hkjax.star_discrepancy(rows(20, 2)),
    "star_bracket": lambda: hkjax.star_discrepancy(rows(200, 10), budget=0.01),
    "star_unknown": lambda: hkjax.star_discrepancy(rows(20, 2), measures.Unknown()),
    "koksma_hlawka_plain": lambda: hkjax.koksma_hlawka(weights(2, 5, 1), rows(20, 2), 2),
    "koksma_hlawka_subsets": lambda: hkjax.koksma_hlawka(jnp.prod, rows(20, 2), 2, form="subsets"),
    "koksma_hlawka_l2": lambda: hkjax.koksma_hlawka(jnp.prod, rows(20, 2), 2, form="l2"),
    "koksma_hlawka_lipschitz": lambda: hkjax.koksma_hlawka(weights(3, 5, 1), rows(20, 3), 3, grid_size=4),
    "koksma_hlawka_infinite": lambda: hkjax.koksma_hlawka(jnp.max, rows(20, 3), 3, form="plain"),
    "bound": lambda: bounds.pac_bayes_kl(1000, 5.0, 0.1, loss_range=1.0),
    "bound_in_expectation": lambda: bounds.mutual_information(np.array([100, 1000]), 2.0, 1.0),
    "bound_from_estimate": lambda: bounds.rademacher(8, bounds.empirical_rademacher(rows(3, 8)), 0.05, 1.0),
    "estimate": lambda: bounds.empirical_rademacher(rows(3, 8)),
    "stability": stability,
    "spectrum": lambda: spectral.spectrum(mlp(1, 4, 1), 1, grid_size=16),
    "snapshot": lambda: spectral.snapshot(weights(1, 4, 1), 1, [0.0, 6.0], activation="tanh"),
    "decay_rate": lambda: spectral.decay_rate([1, 2, 4, 8], [64, 17, 4, 1]),
    "report_classifier": classifier_report,
    "report_smooth": lambda: regressor_report("tanh"),
    "report_kinked": lambda: regressor_report("relu"),
}


def table(n=40, seed=1):
    """A column of each kind that a table may hold."""
    a, b, c = rows(n, 3, seed).T
    return pd.DataFrame(
        {
            "dose": a,
            "visits": (4 * b).astype(int),
            "treated": c < 0.5,
            "site": pd.Categorical.from_codes(np.arange(n) % 3, ["west", "east", "north"]),
            "grade": pd.Categorical.from_codes(np.arange(n) // 2 % 2, ["low", "high"], ordered=True),
        }
    )


def raw_table(n=40, seed=1):
    """The same with text, a missing value and a skewed column."""
    raw = table(n, seed).astype({"site": str})
    return raw.assign(dose=raw["dose"].mask(raw.index == 2), income=np.exp(6 * rows(n, 1, seed + 1)[:, 0]))


def polars_table(n=40, seed=1):
    raw = raw_table(n, seed)
    columns = {"income": raw["income"].tolist(), "site": raw["site"].tolist(), "grade": raw["grade"].tolist()}
    return pl.DataFrame(columns, schema_overrides={"grade": pl.Enum(["low", "high"])})


def arrays(n=40, seed=1):
    return {"pair": rows(n, 2, seed), "count": np.arange(n) % 4}


def on_table(row):
    return jnp.sin(row[0]) * row[2] + row[3] * row[4] - 0.2 * row[1]


def risk_bound(**options):
    x = table(600, seed=2)
    y = x["treated"].to_numpy()
    return bounds.variation_risk(on_table, x, y, hkjax.Bins.from_data(table(), 3), **options)


def posterior(model):
    x = rows(200, 2) - 0.5
    return bounds.train_pac_bayes(model, x, x[:, 0] > 0, key(), steps=50, num_samples=256)


def fitted(estimator, x, y):
    return estimator((4,), steps=50, num_folds=2, random_state=0).fit(x, y)


def table_report():
    x, test = table(80), table(80, seed=2)
    test_data = test, test["dose"].to_numpy()
    options = {"loss": "absolute", "loss_range": 16.0, "test_data": test_data, "progress": False}
    return hkjax.report(nnx_mlp(5, 4, 1), x, x["dose"].to_numpy(), **options)


# The classes and fields that came with format 2.
OBJECTS |= {
    "box_with_names": lambda: hkjax.Box.from_data(table()[["dose", "visits"]]),
    "empirical_table": lambda: measures.Empirical(table()[["dose", "visits"]]),
    "bins_of_box": lambda: hkjax.Bins.from_box(BOX, [2, 3, 4]),
    "bins_of_array": lambda: hkjax.Bins.from_data(rows(40, 3), 4),
    "bins_of_table": lambda: hkjax.Bins.from_data(table(), 3),
    "bins_of_text": lambda: hkjax.Bins.from_data(raw_table().drop(columns="dose"), 3),
    "bins_of_polars": lambda: hkjax.Bins.from_data(polars_table(), 3),
    "bins_of_arrays": lambda: hkjax.Bins.from_data(arrays(), 3),
    "risk_bound": lambda: risk_bound(unlabelled=table(600, seed=3)),
    "binned_model": lambda: risk_bound(orders=(1, 2)).predictor,
    "posterior_bound": lambda: posterior(jax.tree_util.Partial(operator.matmul, np.zeros(2))),
    "interactions_box": lambda: hkjax.interactions(wave, BOX, num_samples=256),
    "interactions_table": lambda: hkjax.interactions(on_table, table(), num_samples=256, norm="l2"),
    "interactions_polars": lambda: hkjax.interactions(
        lambda x: x["income"].to_numpy(), polars_table(), black_box="batch", num_samples=256
    ),
    "bracket_variation": lambda: certify.variation(jnp.prod, 2),
    "bracket_mean": lambda: certify.mean(lambda x: jnp.abs(x[0] - 0.3), 1),
    "bracket_open": lambda: certify.variation(lambda x: jnp.abs(x[0] - 0.3), 1),
    "koksma_hlawka_rigorous": lambda: hkjax.koksma_hlawka(mlp(2, 3, 1), rows(20, 2), 2, rigorous=True),
    "variation_named": lambda: hkjax.hardy_krause(jnp.prod, OBJECTS["box_with_names"](), num_samples=64),
    "variation_some_orders": lambda: hkjax.hardy_krause(wave, BOX, orders=(1,), num_samples=64),
    "regressor_of_table": lambda: fitted(estimators.VariationRegressor, raw_table(), rows(40, 1)[:, 0]),
    "regressor_of_array": lambda: fitted(estimators.VariationRegressor, rows(40, 3), rows(40, 2, seed=2)),
    "classifier_of_table": lambda: fitted(estimators.VariationClassifier, raw_table(), table()["site"]),
    "classifier_of_polars": lambda: fitted(estimators.VariationClassifier, polars_table(), np.arange(40) % 2),
    "report_table": table_report,
    "effect": lambda: hkjax.effect(on_table, table(), ("dose", "site")),
    "sign_verdict": lambda: certify.signs(wave, BOX, {0: +1}),
    "penalty_parts": lambda: hkjax.data_penalty(mlp(3, 8, 1), DATA[0], jax.random.key(0), 0.1, parts=True),
}

# Rows that a stored object is applied to.
FRESH_ROWS = {
    "bins_of_box": lambda: rows(6, 3, seed=5),
    "bins_of_array": lambda: rows(6, 3, seed=5),
    "bins_of_table": lambda: table(6, seed=5),
    "bins_of_text": lambda: raw_table(2, seed=5).drop(columns="dose"),
    "bins_of_polars": lambda: polars_table(2, seed=5),
    "bins_of_arrays": lambda: arrays(6, seed=5),
    "binned_model": lambda: table(6, seed=5),
    "effect": lambda: table(6, seed=5),
    "risk_bound": lambda: table(6, seed=5),
    "regressor_of_table": lambda: raw_table(6, seed=5),
    "regressor_of_array": lambda: rows(6, 3, seed=5),
    "classifier_of_table": lambda: raw_table(6, seed=5),
    "classifier_of_polars": lambda: polars_table(6, seed=5),
    "posterior_bound": lambda: rows(1, 2, seed=5)[0],
}


def sampled(result):
    return result.value, result.stderr


def exact(value):
    return value, 0.0


def over_keys(penalty):
    values = jax.vmap(penalty)(jax.random.split(key(), 256))
    return values.mean(), values.std(ddof=1) / 16


def from_below(result):
    """A grid sum, which another grid may miss by as much as its last refinements gained."""
    gains = [sums[max(sums)] - sums[max(sums) // 2] for sums in result.grid_sums.values()]
    return result.value, result.stderr + sum(gains) / 2


def hardy_krause(f, domain, **options):
    return lambda: sampled(hkjax.hardy_krause(f, domain, key(1), **options))


def penalty(f, domain, **options):
    return lambda: over_keys(lambda key: hkjax.variation_penalty(f, domain, key, **options))


def koksma_hlawka(g, dim, **options):
    return lambda: sampled(hkjax.koksma_hlawka(g, rows(30, dim), dim, **options))


def mean_product(sampler):
    return lambda: over_keys(lambda key: sampler(key, 16, 3).prod(axis=1).mean())


RELU_NET = mlp(3, 8, 1, activation=jax.nn.relu)
NET, OTHER_NET = weights(3, 6, 4, 2), weights(3, 6, 4, 2, seed=3)
CLASSES = np.arange(40) % 2

# Each gives a value and its standard error.
CALLS = {
    "upper": hardy_krause(wave, BOX),
    "lower": hardy_krause(wave, BOX, anchor="lower", sampler="halton", num_samples=1024),
    "point": hardy_krause(wave, BOX, anchor=[0.5, 1, 0], sampler="uniform", num_samples=1024),
    "unanchored": hardy_krause(mlp(5, 8, 2), 5, anchor=None, num_samples=1024),
    "order_five": hardy_krause(mlp(5, 8, 1), 5, orders=(5,), num_samples=512),
    "l2": hardy_krause(wave, BOX, norm="l2", num_samples=1024),
    "weighted": hardy_krause(wave, BOX, order_weights={1: 1, 2: 0.5, 3: 2}, input_weights=[1, 2, 3]),
    "rtol": hardy_krause(wave, BOX, rtol=1e-3),
    "drawn": hardy_krause(mlp(60, 8, 1), 60, anchor=None, orders=(1, 2), num_samples=16),
    "nnx": lambda: sampled(hkjax.hardy_krause(nnx_mlp(3, 8, 1), 3, num_samples=512)),
    "vitali": lambda: sampled(hkjax.vitali(wave, BOX, key(), subset=(0, 1))),
    "grid": lambda: from_below(hkjax.hardy_krause(RELU_NET, 3, orders=(1, 2))),
    "grid_unanchored": lambda: from_below(hkjax.hardy_krause(RELU_NET, 3, anchor=None, orders=(1, 2))),
    "mixed_partial": lambda: exact(hkjax.mixed_partial(mlp(3, 8, 2), (0, 2, 2))(DATA[0][0])),
    "penalty": penalty(mlp(5, 8, 2), 5),
    "penalty_anchored": penalty(mlp(3, 8, 1), 3, anchor="upper", orders=None, reduction="sum"),
    "penalty_grid": penalty(RELU_NET, 3, method="grid"),
    "penalty_around": penalty(mlp(3, 8, 1), 3, around=DATA[0], radius=0.1, saturation=0.1),
    "loss_variation": lambda: over_keys(lambda key: hkjax.loss_variation(mlp(3, 8, 1), wave, 3, key)),
    "gap_variation": lambda: over_keys(lambda key: hkjax.gap_variation(mlp(3, 8, 1), wave, 3, key)),
    "sobol": mean_product(hkjax.qmc.sobol),
    "halton": mean_product(hkjax.qmc.halton),
    "uniform": mean_product(hkjax.qmc.uniform),
    "star": lambda: exact(hkjax.star_discrepancy(rows(60, 4), anchor="upper").upper),
    "star_product": lambda: exact(hkjax.star_discrepancy(rows(30, 2), OBJECTS["product"]()).upper),
    "star_held_out": lambda: exact(hkjax.star_discrepancy(rows(30, 2, 5), OBJECTS["held_out"]()).upper),
    "local": lambda: exact(hkjax.local_discrepancy(rows(30, 2), rows(3, 2, 5))),
    "l2_star": lambda: exact(hkjax.l2_discrepancy(rows(30, 3))),
    "l2_weighted": lambda: exact(hkjax.weighted_l2_discrepancy(rows(30, 2, 5), OBJECTS["empirical"]())),
    "koksma_hlawka_exact": koksma_hlawka(weights(2, 5, 1), 2, form="subsets"),
    "koksma_hlawka_sampled": koksma_hlawka(mlp(2, 5, 1), 2, teacher=jnp.prod, loss="squared"),
    "koksma_hlawka_l2": koksma_hlawka(wave, 3, form="l2"),
    "koksma_hlawka_lipschitz": koksma_hlawka(weights(3, 5, 1), 3, form="lipschitz", grid_size=8),
    "hoeffding": lambda: exact(bounds.hoeffding(500, 0.1, (1, 3)).value),
    "vc": lambda: exact(bounds.vc(5000, 10).value),
    "pac_bayes": lambda: exact(bounds.pac_bayes_kl(1000, 5.0, 0.1, loss_range=1.0).value),
    "gaussian_kl": lambda: exact(bounds.gaussian_kl(NET, OTHER_NET, 0.1, 0.2)),
    "gibbs_risk": lambda: sampled(bounds.gibbs_risk(squared_errors, jnp.ones(3) / 3, DATA, 0.1, key())),
    "rademacher": lambda: sampled(bounds.empirical_rademacher(rows(5, 30), key())),
    "fitted_rademacher": lambda: sampled(bounds.fitted_rademacher(squared_errors, jnp.ones(3), DATA, key())),
    "spectral_margin": lambda: exact(bounds.spectral_margin(NET, DATA[0], CLASSES, 0.5).value),
    "spectral_norms": lambda: exact(complexity.spectral_norms(nnx_mlp(3, 6, 2))),
    "spectral_complexity": lambda: exact(complexity.spectral_complexity(NET, reference=OTHER_NET)),
    "path_norm": lambda: exact(complexity.path_norm(NET)),
    "fisher_rao": lambda: exact(complexity.fisher_rao(NET, DATA[0], CLASSES, "cross_entropy")),
    "lipschitz": lambda: exact(complexity.lipschitz_bound(NET, loss="squared", teacher=OTHER_NET, domain=3)),
    "relu_variation": lambda: exact(relu.linear_regions(weights(2, 6, 6, 1), 2).hardy_krause(None).value),
    "spectrum": lambda: exact(spectral.spectrum(mlp(1, 4, 1), 1, [0.0, 6.0], grid_size=64).amplitudes),
    "kernel_descent": lambda: exact(descent().loss),
}


def pair_of(f, x, subset, **options):
    def call():
        result = hkjax.interactions(f, x, key(), num_samples=1024, **options)
        return result.by_subset[subset], result.stderr_by_subset[subset]

    return call


def midpoint(bracket):
    return (bracket.lower + bracket.upper) / 2, (bracket.upper - bracket.lower) / 4


# The calls that came with format 2.
CALLS |= {
    "interactions_box": pair_of(wave, BOX, (0, 1)),
    "interactions_rows": pair_of(mlp(3, 8, 1), rows(200, 3), (0, 2)),
    "interactions_kinked": pair_of(RELU_NET, rows(200, 3), (0, 1)),
    "interactions_table": pair_of(on_table, table(200), ("dose", "treated")),
    "interactions_black_box": pair_of(lambda x: x.prod(axis=1), rows(200, 3), (0, 1), black_box="batch"),
    "data_penalty": lambda: over_keys(lambda key: hkjax.data_penalty(mlp(3, 8, 1), DATA[0], key, 0.1)),
    "certify_variation": lambda: midpoint(certify.variation(mlp(2, 3, 1), 2)),
    "certify_mean": lambda: midpoint(certify.mean(mlp(2, 3, 1, activation=jax.nn.relu), 2)),
    "variation_risk": lambda: exact(risk_bound().value),
}
