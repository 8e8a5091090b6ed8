"""Two learners that are not nets, each with twelve candidates to choose from on validation."""

import collections
import itertools
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, special
from sklearn import ensemble, exceptions, gaussian_process, metrics
from sklearn.gaussian_process import kernels

from benchmarks.penalty.problems import Problem, Split

_TREES = 300
_ROWS_FOR_KERNEL = 256

# A candidate's outputs on the validation rows and on the test rows: values, or class probabilities.
Outputs = tuple[np.ndarray, np.ndarray]


def _loss(problem: Problem, outputs: np.ndarray, y: np.ndarray) -> float:
    if problem.classes:
        return float(-np.log(outputs[np.arange(len(y)), y] + 1e-12).mean())
    return float(metrics.mean_squared_error(y, outputs))


def gaussian_process_fits(problem: Problem, data: Split) -> Iterator[Outputs]:
    """Two kernels, with one length scale or one for each input, and three multiples of the fitted noise.

    The marginal likelihood sets the kernel. Classes are regressed as indicators, then sharpened.
    """
    x, few = data.x_train.astype(float), slice(_ROWS_FOR_KERNEL)
    y = np.eye(problem.classes)[data.y_train] if problem.classes else data.y_train.astype(float)
    scale = np.sqrt(problem.dim)
    for smoothness, lengths in itertools.product((2.5, np.inf), (scale, np.full(problem.dim, scale))):
        kernel = kernels.ConstantKernel() * kernels.Matern(lengths, (0.05, 1e3), smoothness)
        process = gaussian_process.GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.05))
        with warnings.catch_warnings():  # an unused input's length scale ends at its bound
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
            fitted = process.fit(x[few], y[few]).kernel_
        gram, across = fitted.k1(x), [fitted.k1(rows, x) for rows in (data.x_validation, data.x_test)]
        for multiple in (0.3, 1, 3):
            noisy = gram + multiple * fitted.k2.noise_level * np.eye(len(x))
            weights = linalg.cho_solve(linalg.cho_factor(noisy), y)
            outputs = across[0] @ weights, across[1] @ weights
            yield _as_probabilities(problem, outputs, data.y_validation) if problem.classes else outputs


def _as_probabilities(problem: Problem, outputs: Outputs, labels: np.ndarray) -> Outputs:
    """A softmax at the temperature that suits the validation rows."""
    tempered = [
        (special.softmax(t * outputs[0], axis=1), special.softmax(t * outputs[1], axis=1))
        for t in np.geomspace(1, 30, 12)
    ]
    return min(tempered, key=lambda pair: _loss(problem, pair[0], labels))


def boosting_fits(problem: Problem, data: Split) -> Iterator[Outputs]:
    """Four depths and three learning rates, each stopped early on the validation rows."""
    kind = (
        ensemble.HistGradientBoostingClassifier if problem.classes else ensemble.HistGradientBoostingRegressor
    )
    for depth, rate in itertools.product((1, 2, 3, 5), (0.05, 0.1, 0.2)):
        model = kind(
            max_iter=_TREES, max_depth=depth, learning_rate=rate, min_samples_leaf=5, early_stopping=True
        )
        model.fit(data.x_train, data.y_train, X_val=data.x_validation, y_val=data.y_validation)
        predict = model.predict_proba if problem.classes else model.predict
        yield predict(data.x_validation), predict(data.x_test)


REFERENCES = {"gaussian_process": gaussian_process_fits, "boosting": boosting_fits}


def scores(method: str, problem: Problem, splits: dict[int, Split]) -> dict[str, Any]:
    """Each candidate's scores, shaped (seed, candidate), and the seconds that one takes."""
    found: dict[str, list[list[float]]] = collections.defaultdict(list)
    start = time.perf_counter()
    for data in splits.values():
        validation, test = zip(*REFERENCES[method](problem, data), strict=True)
        found["validation"].append([_loss(problem, outputs, data.y_validation) for outputs in validation])
        found["test"].append([_loss(problem, outputs, data.y_test) for outputs in test])
        if problem.classes:
            found["mistakes"].append([float(np.mean(outputs.argmax(1) != data.y_test)) for outputs in test])
    return {**found, "seconds": (time.perf_counter() - start) / np.size(found["test"])}
