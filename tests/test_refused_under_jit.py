"""What the discrepancies, kernels, spectra and regions refuse outside `jit` is NaN inside it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax import Box, kernels, measures, relu, spectral

X = np.array([[0.1, 0.7], [0.4, 0.2], [0.9, 0.5]], np.float32)
Y = np.array([1, 0, 2], np.float32)
KERNEL = kernels.gaussian(0.5)
NET = [(X.T, Y), (X, Y[:2])]
NOT_FINITE = (np.nan, np.inf)


def with_entry(array, value):
    return jnp.asarray(array).at[(0,) * array.ndim].set(value)


def descend(kernel=KERNEL, x=X, y=Y, **options):
    descent = kernels.gradient_descent(kernel, x, y, 2, **options)
    return descent.loss, descent.norm, descent.coefficients


def fit(kernel=KERNEL, x=X, y=Y):
    return kernels.least_squares(kernel, x, y).coefficients


def spectrum(f=jnp.tanh, domain=1, k=1.0, **options):
    found = spectral.spectrum(f, domain, k, grid_size=4, **options)
    return found.amplitudes, found.transform


def bound(f=jnp.tanh, k=1.0, lipschitz=1.0, **options):
    return spectral.transform_bound(f, 1, jnp.array([1, 1]).astype(float) * k, lipschitz=lipschitz, **options)


def snapshot(directions):
    record = spectral.snapshot(NET, 1, 1.0, origin=X[0], directions=directions, activation="tanh")
    return record.amplitudes, record.variation.value


def skewed(v):
    return lambda a, b: KERNEL(a, b) + v * a[0]


def indefinite(v):
    return lambda a, b: KERNEL(a, b) - v


# A call of one number, a number that it takes, and those that it refuses.
CASES = {
    "l2 points": (lambda v: hkjax.l2_discrepancy(with_entry(X, v)), 1, (-0.25, 1.01, *NOT_FINITE)),
    "l2 box": (lambda v: hkjax.l2_discrepancy(X, Box(np.zeros(2), v)), 1, (0.5, -1, *NOT_FINITE)),
    "l2 population": (
        lambda v: hkjax.l2_discrepancy(with_entry(X, v), measures.Empirical(X, 2)),
        0.1,
        (2, np.nan),
    ),
    "l2 weights": (lambda v: hkjax.weighted_l2_discrepancy(X, input_weights=v), 0, (-0.1, *NOT_FINITE)),
    "bandwidth": (lambda v: kernels.gaussian(v)(X[0], X[1]), 1, (-1, 0, *NOT_FINITE)),
    "offset": (lambda v: kernels.polynomial(2, v)(X[0], X[1]), 0, (-1, *NOT_FINITE)),
    "gram x": (lambda v: kernels.gram(KERNEL, with_entry(X, v)), 1, NOT_FINITE),
    "gram symmetry": (lambda v: kernels.gram(skewed(v), X), 0, (0.1, np.inf)),
    "eigenvalues": (lambda v: kernels.mercer_eigenvalues(indefinite(v), X), 0, (2,)),
    "fit x": (lambda v: fit(x=with_entry(X, v)), 1, NOT_FINITE),
    "fit y": (lambda v: fit(y=with_entry(Y, v)), 1, NOT_FINITE),
    "fit kernel": (lambda v: fit(indefinite(v)), 0, (2,)),
    "descent y": (lambda v: descend(y=with_entry(Y, v)), 1, NOT_FINITE),
    "descent step": (lambda v: descend(step_size=v), 0.1, (-0.1, 0, 5, *NOT_FINITE)),
    "descent kernel": (lambda v: descend(lambda a, b: v * KERNEL(a, b), step_size=0.1), 1, (0, -1, 100)),
    "record": (lambda v: kernels.gradient_descent(KERNEL, X, Y, 2)[v.astype(int)](X[0]), -3, (3, -4)),
    "spectrum k": (lambda v: spectrum(k=v), 1, (100, *NOT_FINITE)),
    "spectrum f": (lambda v: spectrum(lambda x: jnp.where(x < 0.3, v, x)), 1, NOT_FINITE),
    "spectrum box": (lambda v: spectrum(lambda x: x > 0.5, Box([0.0], v), None), 1, (-1, *NOT_FINITE)),
    "spectrum origin": (lambda v: spectrum(origin=v, directions=1.0), 0, NOT_FINITE),
    "spectrum direction": (lambda v: spectrum(origin=0.5, directions=v), 1, (0, *NOT_FINITE)),
    "bound k": (lambda v: bound(k=v), 1, NOT_FINITE),
    "bound constant": (lambda v: bound(lipschitz=v), 1, (-0.1, *NOT_FINITE)),
    "bound f": (lambda v: bound(lambda x: v * x), 1, NOT_FINITE),
    "bound direction": (lambda v: bound(origin=0.5, directions=v), 1, (0, np.inf)),
    "snapshot direction": (lambda v: snapshot(v * X[1]), 1, (0,)),
    "affine x": (lambda v: relu.local_affine(NET, with_entry(X[0], v)), 1, (*NOT_FINITE, -np.inf)),
    "affine weights": (lambda v: relu.local_affine([NET[0], (X, with_entry(Y[:2], v))], X[0]), 1, NOT_FINITE),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_refused_is_nan_under_jit(name):
    call, accepted, refused = CASES[name]
    compiled = jax.jit(call)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(compiled(jnp.float32(accepted))))
    for value in map(jnp.float32, refused):
        with pytest.raises((ValueError, IndexError)):
            call(value)
        assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(compiled(value))), value
