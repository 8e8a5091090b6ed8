import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import distance

import hkjax
from hkjax import kernels

RNG = np.random.default_rng(0)
X, Y = RNG.random((12, 2)), RNG.normal(size=12)
LINE = np.linspace(0, 1, 20)


def gaussian_matrix(a, b, bandwidth):
    return np.exp(-distance.cdist(a / bandwidth, b / bandwidth, "sqeuclidean") / 2)


def test_the_gaussian_matrix_is_float64_without_x64():
    bandwidth = np.array([0.3, 2.0])
    expected = gaussian_matrix(X, X, bandwidth)
    np.testing.assert_allclose(kernels.gram(kernels.gaussian(bandwidth), X), expected, rtol=1e-13)


def test_float64_survives_an_earlier_use_in_float32():
    f = kernels.least_squares(kernels.gaussian(np.array([0.1, 0.2])), X, Y)
    compiled = jax.jit(lambda x: f(x))
    assert compiled(X[0]) == pytest.approx(Y[0], abs=1e-4)
    assert f.norm() == pytest.approx(np.sqrt(Y @ f.coefficients), rel=1e-10)
    assert f(X[1]) == pytest.approx(float(compiled(X[1])), abs=1e-5)


def test_polynomial_features_use_the_root_of_the_offset():
    features = np.stack([LINE**2, np.sqrt(2 * 3) * LINE, np.full(20, 3.0)], axis=1)
    expected = np.linalg.eigvalsh(features.T @ features / 20)[::-1]
    eigenvalues = kernels.mercer_eigenvalues(kernels.polynomial(2, offset=3), LINE)
    np.testing.assert_allclose(eigenvalues, np.pad(expected, (0, 17)), atol=1e-13)


def test_eigenvalues_approach_mercers_for_brownian_motion():
    eigenvalues = kernels.mercer_eigenvalues(jnp.minimum, (np.arange(200) + 0.5) / 200)
    np.testing.assert_allclose(eigenvalues[:4], 1 / ((np.arange(4) + 0.5) * np.pi) ** 2, rtol=1e-3)


def test_descent_converges_to_the_closed_form():
    kernel, matrix, elsewhere = kernels.gaussian(0.15), gaussian_matrix(X, X, 0.15), RNG.random((5, 2))
    descent = kernels.gradient_descent(kernel, X, Y, 20_000, record_every=500)
    alpha = np.linalg.solve(matrix, Y)
    for f in (descent[-1], kernels.least_squares(kernel, X, Y)):
        np.testing.assert_allclose(f.coefficients, alpha, rtol=1e-8)
        np.testing.assert_allclose(
            jax.vmap(f)(elsewhere), gaussian_matrix(elsewhere, X, 0.15) @ alpha, atol=1e-4
        )
        assert f.norm() == pytest.approx(np.sqrt(Y @ alpha), rel=1e-8)
    assert descent.norm[-1] == pytest.approx(np.sqrt(Y @ alpha), rel=1e-8)
    assert (np.diff(descent.loss) < 1e-20).all()
    assert (np.diff(descent.norm) > -1e-10).all()


def test_a_singular_kernel_gives_the_polynomial_fit_and_stays_accurate():
    y = np.stack([np.sin(9 * LINE), np.cos(9 * LINE)], axis=1)
    descent = kernels.gradient_descent(kernels.polynomial(2), LINE, y, 300_000, record_every=100_000)
    fit, residuals = np.polynomial.polynomial.polyfit(LINE, y, 2, full=True)
    for f in (descent[-1], kernels.least_squares(kernels.polynomial(2), LINE, y)):
        np.testing.assert_allclose(f(0.3), np.polynomial.polynomial.polyval(0.3, fit), atol=2e-5)
        assert f.norm() == pytest.approx(np.linalg.norm(fit / [[1], [np.sqrt(2)], [1]]), rel=1e-8)
    assert descent.loss[-1] == pytest.approx(residuals[0].sum() / 20)


def test_coefficients_too_large_for_float32_give_a_warning():
    noise = np.random.default_rng(1).normal(size=20)
    with pytest.warns(UserWarning, match="too large for float32"):
        f = kernels.least_squares(kernels.gaussian(0.2), LINE, noise)
    assert np.mean((jax.vmap(f)(LINE) - noise) ** 2) < noise.var()


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("kernel", "n"),
    [
        (kernels.gaussian(), 100),
        (kernels.gaussian(), 500),
        (kernels.gaussian(0.3), 100),
        (kernels.polynomial(9), 100),
    ],
)
def test_a_smooth_kernel_fits_noisy_data_down_to_the_noise(kernel, n, is_traced):
    x, noise = np.linspace(0, 1, n), 0.1 * np.random.default_rng(0).normal(size=n)
    y = np.sin(6 * x) + noise
    f = (jax.jit(kernels.least_squares) if is_traced else kernels.least_squares)(kernel, x, y)
    assert np.mean((jax.vmap(f)(x) - y) ** 2) < 1.4 * np.mean(noise**2)


def test_derivatives_follow_the_recursion():
    descent = kernels.gradient_descent(kernels.gaussian(0.5), X, Y, 3, step_size=0.4)
    at, derivative = np.array([[0.3, 0.8]]), 0.0
    kernel_derivative = gaussian_matrix(at, X, 0.5)[0] * (X - at).prod(axis=1) / 0.5**4
    for f in descent:
        assert hkjax.mixed_partial(f, (0, 1))(jnp.asarray(at[0])) == pytest.approx(
            float(derivative), abs=1e-5
        )
        derivative -= 0.4 * 2 / len(X) * (jax.vmap(f)(X) - Y) @ kernel_derivative


def test_a_unit_step_diverges_and_is_refused():
    def run(step_size):
        return kernels.gradient_descent(kernels.polynomial(2), LINE, LINE, 30, step_size=step_size)

    with pytest.raises(ValueError, match="step_size=1 diverges"):
        run(1.0)
    limit = float(run(None).max_step_size)
    losses = jax.vmap(lambda step_size: run(step_size).loss)(jnp.array([0.95 * limit, 1.05 * limit, 1.0]))
    assert losses[0, -1] < losses[0, 0]
    assert np.isnan(losses[1:]).all()


def test_the_last_step_is_always_recorded():
    every, some = (kernels.gradient_descent(kernels.gaussian(), X, Y, 7, record_every=n) for n in (1, 3))
    np.testing.assert_array_equal(some.steps, [0, 3, 6, 7])
    np.testing.assert_allclose(some.coefficients, every.coefficients[some.steps], atol=1e-15)
    with pytest.raises(IndexError):
        some[4]


def test_variation_and_gap_through_training():
    # The iterates are a + b x0 + c x1, whose variation is |b| + |c|.
    def teacher(x):
        return 1 + 2 * x[0] - 3 * x[1]

    descent = kernels.gradient_descent(kernels.polynomial(1), X, teacher(X.T), 1000, record_every=250)
    slopes = descent.coefficients @ X
    np.testing.assert_allclose(descent.variation(2).value, np.abs(slopes).sum(axis=1), atol=1e-4)
    gap = descent.derivative_gap(teacher, 2).value
    np.testing.assert_allclose(gap, np.abs(slopes - [2, -3]).sum(axis=1), atol=1e-4)
    assert gap[0] == pytest.approx(5)
    assert gap[-1] < 1e-3


def test_it_is_differentiable_in_the_kernel_under_jit():
    def loss(bandwidth):
        return kernels.gradient_descent(kernels.gaussian(bandwidth), X, Y, 20).loss[-1]

    expected = (loss(0.3 + 1e-6) - loss(0.3 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(loss))(0.3) == pytest.approx(expected, rel=1e-3)


def test_results_cross_jit_with_a_users_kernel():
    def run(y):
        return kernels.gradient_descent(lambda a, b: jnp.exp(-jnp.abs(a - b).sum()), X, y, 5)

    np.testing.assert_allclose(jax.jit(run)(Y)[-1](X[0]), jax.jit(lambda f: f(X[0]))(run(Y)[-1]), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kernel": kernels.gaussian}, TypeError, "function of two examples"),
        ({"kernel": lambda a, b: a * b}, ValueError, "one number"),
        ({"kernel": lambda a, b: a[0] * b[1]}, ValueError, "not symmetric"),
        ({"kernel": lambda a, b: jnp.sum((a - b) ** 2)}, ValueError, "not positive semi-definite"),
        ({"kernel": lambda a, b: 1 / jnp.sum((a - b) ** 2)}, ValueError, "NaN or infinite"),
        ({"kernel": lambda a, b: 0.0}, ValueError, "kernel is zero"),
        ({"kernel": kernels.gaussian([1, 2, 3])}, ValueError, "bandwidth has shape"),
        ({"y": Y[:5]}, ValueError, "one label for each"),
        ({"x": np.zeros((10_001, 2))}, ValueError, "subsample"),
        ({"num_steps": 10**9}, ValueError, "record_every"),
        ({"step_size": -1.0}, ValueError, "step_size must be positive"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        kernels.gradient_descent(
            **({"kernel": kernels.gaussian(), "x": X, "y": Y, "num_steps": 1} | arguments)
        )


def test_bad_kernels_and_batches_are_refused():
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        kernels.gaussian(0)
    with pytest.raises(ValueError, match="offset"):
        kernels.polynomial(2, -1)
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        kernels.least_squares(kernels.gaussian(0.15), X, Y)(X)
