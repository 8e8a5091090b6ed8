"""Each method's pair AUC and time, on the true functions and on nets fitted to them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from sklearn.metrics import roc_auc_score

from benchmarks.interactions import methods, nets
from benchmarks.interactions.suite import PROBLEMS
from hkjax._benchmark.nets import Layers
from hkjax._benchmark.timing import timed

TRUE_FUNCTION = "true"
ACTIVATIONS = ("silu", "relu")
HKJAX = "hkjax"


@dataclasses.dataclass(frozen=True)
class Settings:
    strengths: tuple[float, ...] = (5e-6, 2e-5, 1e-4, 5e-4)
    epochs: int = 40
    num_rows: int = 1000
    num_rows_for_h: int = 128  # H evaluates f at 55 times the square of this


class Score(NamedTuple):
    auc: float
    seconds: float
    is_first_call: bool  # on this function or kind of net, so that it includes compiling


class Case(NamedTuple):
    """One function or net. `kind` is `TRUE_FUNCTION` or an activation."""

    kind: str
    problem: str
    seed: int
    scores: dict[str, Score]
    fit: nets.Fit | None


def run(problems: Sequence[str], seeds: Sequence[int], settings: Settings) -> Iterator[Case]:
    called = set()
    for seed in seeds:
        for name in problems:
            for kind, f, rows, fit in _subjects(name, seed, settings):
                is_first_call, scores = f.func not in called, {}
                called.add(f.func)
                for method, seconds, values in _score_pairs(f, rows, fit.network if fit else None, settings):
                    auc = float(roc_auc_score(PROBLEMS[name].is_true_pair, values))
                    scores[method] = Score(auc, seconds, is_first_call)
                yield Case(kind, name, seed, scores, fit)


def _subjects(
    name: str, seed: int, settings: Settings
) -> Iterator[tuple[str, Partial, np.ndarray, nets.Fit | None]]:
    problem, rng = PROBLEMS[name], np.random.default_rng([seed, list(PROBLEMS).index(name)])
    yield TRUE_FUNCTION, Partial(problem.function), problem.draw(rng, settings.num_rows), None
    data = nets.make_data(problem, rng)
    for activation in ACTIVATIONS:
        fit = nets.fit(data, activation, settings.strengths, settings.epochs, rng)
        yield (
            activation,
            nets.as_function(fit.network, activation),
            data.validation_x[: settings.num_rows],
            fit,
        )


def _score_pairs(
    f: Partial, rows: np.ndarray, network: Layers | None, settings: Settings
) -> Iterator[tuple[str, float, np.ndarray]]:
    yield HKJAX, *timed(methods.hkjax_pairs, f, rows)
    yield "mean absolute Hessian", *timed(methods.mean_absolute_hessian, f, rows)
    if network is not None:
        yield "NID", *timed(methods.nid, network)
    seconds, (normalised, unnormalised) = timed(methods.friedman_h, f, rows[: settings.num_rows_for_h])
    yield "H", seconds, normalised
    yield "H, unnormalised", seconds, unnormalised
