import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from hkjax import complexity
from tests.nets import as_nnx

SIZES = (3, 4, 4, 2)
MEASURES = [
    complexity.lipschitz_bound,
    complexity.spectral_complexity,
    complexity.frobenius_norm,
    complexity.path_norm,
    lambda network: complexity.spectral_norms(network).sum(),
    lambda network: complexity.spectral_norms(network, method="power").sum(),
]


def random_pairs(seed):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in itertools.pairwise(SIZES)]


@pytest.mark.parametrize("form", [list, as_nnx])
@pytest.mark.parametrize("seed", range(3))
def test_measures_equal_their_definitions(form, seed):
    pairs, initial = random_pairs(seed), random_pairs(seed + 10)
    network, kernels = form(pairs), [kernel for kernel, _ in pairs]
    moves = [kernel - start for kernel, (start, _) in zip(kernels, initial, strict=True)]
    norms = np.array([np.linalg.svd(kernel)[1][0] for kernel in kernels])
    paths = sum(
        np.prod([kernel[i, j] ** 2 for kernel, (i, j) in zip(kernels, itertools.pairwise(path), strict=True)])
        for path in itertools.product(*map(range, SIZES))
    )

    def spectral(matrices):
        sums = np.array([sum(np.linalg.norm(unit) for unit in matrix.T) for matrix in matrices])
        return norms.prod() * ((sums / norms) ** (2 / 3)).sum() ** 1.5

    for value, truth in [
        (complexity.spectral_norms(network), norms),
        (complexity.lipschitz_bound(network), norms.prod()),
        (complexity.path_norm(network), paths),
        (complexity.spectral_complexity(network), spectral(kernels)),
        (complexity.spectral_complexity(network, reference=form(initial)), spectral(moves)),
        (complexity.frobenius_norm(network), sum(np.sum(kernel**2) for kernel in kernels)),
        (complexity.distance_to_init(network, form(initial)), sum(np.sum(move**2) for move in moves)),
        (complexity.distance_to_init(network, initial), sum(np.sum(move**2) for move in moves)),
    ]:
        np.testing.assert_allclose(value, truth, rtol=1e-5)


def test_spectral_complexity_has_its_exponents_the_right_way_round():
    assert complexity.spectral_complexity([(np.eye(10), None)] * 8) == pytest.approx(226.274, rel=1e-5)


def test_power_iteration_rises_to_the_norm_and_to_its_gradient():
    pairs = jax.tree.map(jnp.asarray, random_pairs(0))
    exact = complexity.spectral_norms(pairs)
    early, late = (complexity.spectral_norms(pairs, method="power", num_steps=steps) for steps in (1, 50))
    assert (early < exact).all()
    np.testing.assert_allclose(late, exact, rtol=1e-5)
    by_svd, by_power = (jax.jit(jax.grad(measure))(pairs) for measure in MEASURES[-2:])
    np.testing.assert_allclose(by_power[0][0], by_svd[0][0], atol=1e-3)


@pytest.mark.parametrize("measure", MEASURES)
def test_measures_serve_as_penalties(measure):
    pairs, direction = random_pairs(0), random_pairs(1)[1][0]
    penalty = nnx.jit(nnx.value_and_grad(lambda model: measure(model)))
    value, gradient = penalty(as_nnx(pairs))
    above, below = (
        penalty(as_nnx([pairs[0], (pairs[1][0] + step * direction, pairs[1][1]), pairs[2]]))[0]
        for step in (3e-3, -3e-3)
    )
    assert value == pytest.approx(float(measure(pairs)), rel=1e-5)
    slope = jnp.sum(gradient["layers"][2]["kernel"][...] * direction)
    assert slope == pytest.approx(float(above - below) / 6e-3, rel=1e-2)
    _, at_zero = penalty(as_nnx([*pairs[:2], (0 * pairs[2][0], pairs[2][1])]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(at_zero))


def test_distances_have_finite_gradients_at_the_start():
    pairs = jax.tree.map(jnp.asarray, random_pairs(0))

    def penalty(network):
        return complexity.spectral_complexity(network, reference=pairs) + complexity.distance_to_init(
            network, pairs
        )

    assert all((leaf == 0).all() for leaf in jax.tree.leaves(jax.jit(jax.grad(penalty))(pairs)))


def test_a_layer_has_a_kernel_when_its_rank_is_below_its_input_size():
    pairs = random_pairs(0)
    pairs[1] = (pairs[1][0][:, :2] @ pairs[1][0][:2], None)
    assert jax.jit(complexity.ranks)(pairs).tolist() == [3, 2, 2]
    assert complexity.kernel_dimensions(pairs).tolist() == [0, 2, 2]
    assert complexity.ranks([(np.diag([1, 1e-3]), None), (np.zeros((2, 2)), None)], rtol=1e-2).tolist() == [
        1,
        0,
    ]


def test_selu_keeps_its_factor_out_of_the_kernels():
    pairs = random_pairs(0)
    model = as_nnx(pairs, jax.nn.selu)
    np.testing.assert_allclose(complexity.spectral_norms(model), complexity.spectral_norms(pairs), rtol=1e-6)
    assert complexity.path_norm(model) == pytest.approx(float(complexity.path_norm(pairs)), rel=1e-6)
    ratio = complexity.lipschitz_bound(model) / complexity.lipschitz_bound(pairs)
    assert ratio == pytest.approx((1.050701 * 1.673263) ** 2, rel=1e-5)


def test_bfloat16_weights_are_accumulated_in_float32():
    model = nnx.Linear(300, 2, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    truth = np.sum(np.asarray(model.kernel[...], np.float64) ** 2)
    assert complexity.path_norm(model) == pytest.approx(truth, rel=1e-5)
    assert complexity.frobenius_norm(model) == pytest.approx(truth, rel=1e-5)


class Residual(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(x + linen.relu(linen.Dense(3)(x)))


def test_a_skip_connection_is_refused_only_where_the_formula_needs_a_chain():
    variables = Residual().init(jax.random.key(0), jnp.ones(3))
    model = Residual().bind(variables)
    for measure in (complexity.path_norm, complexity.lipschitz_bound, complexity.spectral_complexity):
        with pytest.raises(ValueError, match="skip connection"):
            measure(model)
    truth = sum(np.sum(layer["kernel"] ** 2) for layer in variables["params"].values())
    assert complexity.frobenius_norm(model) == pytest.approx(truth)


def test_mismatched_arguments():
    pairs = random_pairs(0)
    with pytest.raises(ValueError, match="initial has kernels shaped"):
        complexity.distance_to_init(pairs, pairs[1:])
    with pytest.raises(ValueError, match="reference has layers"):
        complexity.spectral_complexity(pairs, reference=pairs[1:])
    with pytest.raises(ValueError, match="method must be"):
        complexity.spectral_norms(pairs, method="svd")
