"""Two learners that are not nets, each with twelve candidates to choose from on validation."""

import collections
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn import ensemble, exceptions, gaussian_process, metrics
from sklearn.gaussian_process import kernels

from benchmarks.penalty.problems import Problem, Split, with_all_rows

_TREES = 300
_ROWS_FOR_KERNEL = 256


class Fit(NamedTuple):
    """Values or class probabilities, on the validation rows and on the test rows.

    `refit` gives the latter from the same candidate, trained on the validation rows too.
    """

    validation: np.ndarray
    test: np.ndarray
    refit: Callable[[], np.ndarray]


def _loss(problem: Problem, outputs: np.ndarray, y: np.ndarray) -> float:
    if problem.classes:
        return float(-np.log(outputs[np.arange(len(y)), y] + 1e-12).mean())
    return float(metrics.mean_squared_error(y, outputs))


def gaussian_process_fits(problem: Problem, data: Split) -> Iterator[Fit]:
    """Two kernels, with one length scale or one for each input, and three multiples of the fitted noise.

    The marginal likelihood sets the kernel. Classes are regressed as indicators, then sharpened.
    """

    def targets(rows: Split) -> np.ndarray:
        return np.eye(problem.classes)[rows.y_train] if problem.classes else rows.y_train.astype(float)

    def tuned(kernel: kernels.Kernel, rows: Split) -> kernels.Kernel:
        few = slice(_ROWS_FOR_KERNEL)
        with warnings.catch_warnings():  # an unused input's length scale ends at its bound
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
            process = gaussian_process.GaussianProcessRegressor(kernel)
            return process.fit(rows.x_train[few].astype(float), targets(rows)[few]).kernel_

    def means(kernel: kernels.Kernel, multiple: float, rows: Split) -> list[np.ndarray]:
        x = rows.x_train.astype(float)
        noisy = kernel.k1(x) + multiple * kernel.k2.noise_level * np.eye(len(x))
        weights = linalg.cho_solve(linalg.cho_factor(noisy), targets(rows))
        return [kernel.k1(each, x) @ weights for each in (rows.x_validation, rows.x_test)]

    def candidate(kernel: kernels.Kernel, multiple: float) -> Fit:
        validation, test = means(kernel, multiple, data)
        link, whole = _link(problem, validation, data.y_validation), with_all_rows(data)
        return Fit(
            link(validation), link(test), lambda: link(means(tuned(kernel, whole), multiple, whole)[1])
        )

    scale = np.sqrt(problem.dim)
    for smoothness, lengths in itertools.product((2.5, np.inf), (scale, np.full(problem.dim, scale))):
        signal = kernels.ConstantKernel() * kernels.Matern(lengths, (0.05, 1e3), smoothness)
        kernel = tuned(signal + kernels.WhiteKernel(0.05), data)
        yield from (candidate(kernel, multiple) for multiple in (0.3, 1, 3))


def _link(problem: Problem, outputs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """For classes, a softmax at the temperature that suits the validation rows."""
    if not problem.classes:
        return np.asarray
    best = min(
        np.geomspace(1, 30, 12), key=lambda t: _loss(problem, special.softmax(t * outputs, axis=1), labels)
    )
    return lambda scores: special.softmax(best * scores, axis=1)


def boosting_fits(problem: Problem, data: Split) -> Iterator[Fit]:
    """Four depths and three learning rates, each stopped early on the validation rows."""
    kind = (
        ensemble.HistGradientBoostingClassifier if problem.classes else ensemble.HistGradientBoostingRegressor
    )
    method = "predict_proba" if problem.classes else "predict"

    def candidate(**options: float) -> Fit:
        model = kind(max_iter=_TREES, early_stopping=True, min_samples_leaf=5, **options)
        model.fit(data.x_train, data.y_train, X_val=data.x_validation, y_val=data.y_validation)
        again = kind(max_iter=model.n_iter_, early_stopping=False, min_samples_leaf=5, **options)
        outputs = (getattr(model, method)(rows) for rows in (data.x_validation, data.x_test))
        return Fit(*outputs, lambda: getattr(again.fit(*with_all_rows(data)[:2]), method)(data.x_test))

    for depth, rate in itertools.product((1, 2, 3, 5), (0.05, 0.1, 0.2)):
        yield candidate(max_depth=depth, learning_rate=rate)


REFERENCES = {"gaussian_process": gaussian_process_fits, "boosting": boosting_fits}


def scores(method: str, problem: Problem, splits: dict[int, Split]) -> dict[str, Any]:
    """Each candidate's scores, shaped (seed, candidate), and the seconds that one takes."""
    found: dict[str, list[list[float]]] = collections.defaultdict(list)
    start = time.perf_counter()
    for data in splits.values():
        validation, test, _ = zip(*REFERENCES[method](problem, data), strict=True)
        found["validation"].append([_loss(problem, outputs, data.y_validation) for outputs in validation])
        found["test"].append([_loss(problem, outputs, data.y_test) for outputs in test])
        if problem.classes:
            found["mistakes"].append([float(np.mean(outputs.argmax(1) != data.y_test)) for outputs in test])
    return {**found, "seconds": (time.perf_counter() - start) / np.size(found["test"])}


def refitted_loss(method: str, problem: Problem, data: Split) -> float:
    """The test loss of the candidate that validation picks, trained again on all the rows."""
    best = min(
        REFERENCES[method](problem, data), key=lambda fit: _loss(problem, fit.validation, data.y_validation)
    )
    return _loss(problem, best.refit(), data.y_test)
