"""Each method's test loss. All get the estimators' input transform, and the same 192 rows."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from sklearn import metrics

import hkjax
from benchmarks.penalty import references, training
from benchmarks.penalty.problems import Problem, Split, with_all_rows
from benchmarks.penalty.training import Setting
from benchmarks.untuned.problems import NUM_SEEN, NUM_TRAIN, Data
from hkjax._estimators import inputs
from hkjax._estimators.training import CANDIDATES, Candidate
from hkjax.estimators import VariationClassifier, VariationRegressor

BASELINE = "tuned weight decay"


@dataclasses.dataclass(frozen=True)
class _Penalised(training.Trainer):
    """`data_penalty` in place of the other regularisers."""

    def objective(
        self, params: dict, setting: Setting, box: hkjax.Box, x: jax.Array, y: jax.Array, key: jax.Array
    ) -> jax.Array:
        loss, f = self.data_loss(self.model.apply(params, x), y), hkjax.from_flax(self.model, params)
        return loss + hkjax.data_penalty(f, x, key, loss, n=self.problem.train_rows)


def _transformed(data: Data) -> tuple[Problem, Split]:
    frame = inputs.as_pandas(data.x, {}, {})
    x = inputs.transformer_for(frame[:NUM_SEEN]).fit(frame[:NUM_SEEN]).transform(frame).astype(np.float32)
    pairs = zip(np.split(x, [NUM_TRAIN, NUM_SEEN]), np.split(data.y, [NUM_TRAIN, NUM_SEEN]), strict=True)
    return Problem(x.shape[1], classes=data.num_classes), Split(*(each for pair in pairs for each in pair))


def _net(trainer: Callable[..., training.Trainer], settings: list[Setting], data: Data, seed: int) -> float:
    """Validation picks the setting and the checkpoint, and then those rows train too."""
    problem, split = _transformed(data)
    found = training.scores(trainer(problem, "silu"), {seed: split}, settings)
    best = int(np.argmin(found["validation"][0]))
    chosen = settings[best]._replace(checkpoint=found["checkpoint"][0][best])
    whole = dataclasses.replace(problem, train_rows=NUM_SEEN, batch_size=NUM_SEEN)
    return training.scores(trainer(whole, "silu"), {seed: with_all_rows(split)}, [chosen])["test"][0][0]


def _best_checkpoint(data: Data, seed: int) -> float:
    """The validation rows never train, so the net that they picked is the one that is tested."""
    problem, split = _transformed(data)
    return training.scores(_Penalised(problem, "silu"), {seed: split}, [Setting()])["test"][0][0]


def _reference(name: str, data: Data, seed: int) -> float:
    return references.refitted_loss(name, *_transformed(data))


def estimator(candidates: dict[str, Candidate], data: Data, seed: int) -> float:
    model = (VariationClassifier if data.num_classes else VariationRegressor)(random_state=seed)
    model._candidates = candidates
    model.fit(data.x[:NUM_SEEN], data.y[:NUM_SEEN])
    x, y = data.x[NUM_SEEN:], data.y[NUM_SEEN:]
    if data.num_classes:
        return metrics.log_loss(y, model.predict_proba(x), labels=model.classes_)
    return metrics.mean_squared_error(y, model.predict(x))


_L2 = [Setting(l2=each) for each in np.geomspace(1e-4, 3e-2, 6).tolist()]
_DECAYS = {str(each): Candidate(0, each) for each in np.geomspace(0.1, 5, len(CANDIDATES)).tolist()}

METHODS: dict[str, Callable[[Data, int], float]] = {
    BASELINE: functools.partial(_net, training.Trainer, _L2),
    "data_penalty": functools.partial(_net, _Penalised, [Setting()]),
    "data_penalty, not refitted": _best_checkpoint,
    "estimator": functools.partial(estimator, CANDIDATES),
    "tuned weight decay, averaged": functools.partial(estimator, _DECAYS),
    "Gaussian process": functools.partial(_reference, "gaussian_process"),
    "boosting": functools.partial(_reference, "boosting"),
}
