import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hkjax import NotApplicableError, bounds
from hkjax.bounds._margin import _GRID_RATIO, _grid_cost
from tests.nets import flax_mlp

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(50, 3)), RNG.integers(2, size=50)
PAIRS = [(RNG.normal(size=shape), RNG.normal(size=shape[1])) for shape in ((3, 4), (4, 2))]


def rounded_bound(matrices, references, x, margin, delta):
    """The theorem at the grid points beside the norms, with their shares of delta."""
    norms = [np.linalg.norm(matrix, 2) for matrix in matrices]
    sums = [np.linalg.norm(a - m, axis=0).sum() for a, m in zip(matrices, references, strict=True)]
    indices = np.ceil(np.log([*norms, *sums, 1 / margin]) / np.log(_GRID_RATIO))
    s, b, (inverse_margin,) = np.split(_GRID_RATIO**indices, [2, 4])
    share = delta * np.prod(2 / 3 / ((abs(indices) + 1) * (abs(indices) + 2)))
    n, width = len(x), max(max(matrix.shape) for matrix in matrices)
    q = np.linalg.norm(x) * np.sqrt(np.log(2 * width**2)) * s.prod() * ((b / s) ** (2 / 3)).sum() ** 1.5
    return 8 / n**1.5 + 72 * q * np.log(n) * inverse_margin / n + 3 * np.sqrt(np.log(2 / share) / (2 * n))


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_it_lies_just_above_the_theorem_on_the_grid(scale):
    kernels = [scale * kernel for kernel, _ in PAIRS]
    bound = bounds.spectral_margin([(kernel, None) for kernel in kernels], X, Y, 0.5, 0.1)
    truth = rounded_bound(kernels, [0, 0], X, 0.5, 0.1)
    assert truth <= float(bound) <= truth * _GRID_RATIO**3
    logits = np.maximum(X @ kernels[0], 0) @ kernels[1]
    ramp = np.clip(1 - (logits[:, 1] - logits[:, 0]) * (2 * Y - 1) / 0.5, 0, 1).mean()
    assert bound.terms["error_bound"] == pytest.approx(ramp + float(bound))
    assert bound.terms["ramp_loss"] == pytest.approx(ramp, rel=1e-5)
    assert bound.vacuous


def test_biases_become_weights_from_a_constant_unit():
    def without_biases(pairs):
        first, last = (np.vstack(pair) for pair in pairs)
        return [np.column_stack([first, [0, 0, 0, 1]]), last]

    initial = jax.tree.map(lambda leaf: 0.9 * leaf, PAIRS)
    x = np.column_stack([X, np.ones(len(X))])
    truth = rounded_bound(without_biases(PAIRS), without_biases(initial), x, 0.5, 0.05)
    assert (
        truth <= float(bounds.spectral_margin(PAIRS, X, Y, 0.5, reference=initial)) <= truth * _GRID_RATIO**3
    )


def test_the_shares_of_delta_add_up_to_at_most_one(x64):
    assert 0.4 < np.exp(-_grid_cost(_GRID_RATIO ** np.arange(-5000.0, 5000))).sum() <= 1


def test_the_constants_follow_from_dudleys_integral():
    # With ln N(ε) <= (2Q/γ)² / ε², the complexity is at most 4α/√n + (12/n) ∫_α^√n sqrt(ln N) dε at α = 1/n.
    n, margin = len(X), 0.5
    bound = bounds.spectral_margin([(kernel, None) for kernel, _ in PAIRS], X, Y, margin)
    q = np.linalg.norm(X) * np.sqrt(np.log(32)) * bound.terms["spectral_complexity"] * _GRID_RATIO**3
    scales = np.geomspace(1 / n, n**0.5, 10**5)
    dudley = 4 / n**1.5 + 12 / n * np.trapezoid(2 * float(q) / margin / scales, scales)
    by_rademacher = bounds.rademacher(n, dudley, 0.05 * np.exp(-float(bound.terms["grid_cost"])), 1)
    assert float(bound) == pytest.approx(float(by_rademacher), rel=1e-5)


def test_coverage_where_it_is_not_vacuous():
    # Labels are the sign of x, flipped with probability 0.1. The slope is fitted around a fixed reference.
    def trial(key):
        x, flip = (
            jax.random.rademacher(key, (2000, 1), float),
            jax.random.bernoulli(jax.random.fold_in(key, 1), 0.1, (2000,)),
        )
        y = x[:, 0] * jnp.where(flip, -1.0, 1.0)
        slope = 1 + (x[:, 0] @ y / 2000 - 0.8) / 10
        return bounds.spectral_margin(
            [(slope.reshape(1, 1), None)], x, y, 0.9, 0.1, reference=[([[1.0]], None)]
        )

    result = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 200))
    assert not result.vacuous.any()
    assert np.mean(result.terms["error_bound"] < 0.1) <= 0.1


def test_it_is_differentiable_in_a_module_and_refuses_a_shifted_activation():
    def mlp(activation):
        return nnx.Sequential(
            nnx.Linear(3, 4, rngs=nnx.Rngs(0)), activation, nnx.Linear(4, 2, rngs=nnx.Rngs(1))
        )

    model = mlp(nnx.gelu)
    value, gradient = nnx.jit(nnx.value_and_grad(lambda m: bounds.spectral_margin(m, X, Y, 1.0).value))(model)
    # The bound is almost proportional to the last layer.
    assert (gradient["layers"][2]["kernel"][...] * model.layers[2].kernel[...]).sum() == pytest.approx(
        float(value), rel=0.01
    )
    with pytest.raises(ValueError, match="does not map 0 to 0"):
        bounds.spectral_margin(mlp(nnx.sigmoid), X, Y, 1.0)
    with pytest.raises(ValueError, match="margin must be positive"):
        bounds.spectral_margin(model, X, Y, 0)


def numpy_slope():
    prelu = nnx.PReLU()
    prelu.negative_slope = nnx.Param(np.float32(0.2))
    return prelu


@pytest.mark.parametrize(
    "activation",
    [
        nnx.PReLU(),
        numpy_slope(),
        lambda h, alpha=jnp.ones(1): jax.nn.elu(h, alpha[None]),  # noqa: B008
        lambda h, scale=jnp.ones((1, 4)): jnp.tanh(scale * jax.nn.relu(h)),  # noqa: B008
    ],
)
def test_an_activation_that_may_have_been_trained_is_refused(activation):
    model, x = flax_mlp((2, 4, 2), activation), np.eye(2)
    with pytest.raises(NotApplicableError, match="activations fixed before the sample"):
        bounds.spectral_margin(model, x, [0, 1], 1.0)
    model.layers[1] = lambda h: jax.nn.leaky_relu(h, 0.2)
    assert bounds.spectral_margin(model, x, [0, 1], 1.0).rigorous
