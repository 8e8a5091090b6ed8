"""The objects and the seeded calls that a release is pinned by. They use the public API alone.

Add entries, and never change one: the stored files were made from them.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from scipy import stats

import hkjax
from hkjax import bounds, complexity, kernels, measures, relu, spectral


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
