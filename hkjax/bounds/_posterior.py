"""`train_pac_bayes`: from a model and its rows to a certified posterior."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from hkjax._checks import (
    as_count,
    as_key,
    as_labels,
    as_non_negative,
    as_positive,
    as_probability,
    check_concrete,
)
from hkjax._claims import show, upper_kind
from hkjax._data.classes import read_classes
from hkjax._data.tables import Schema, check_codes, read_table
from hkjax._errors import UnsuitableFunctionError
from hkjax._jaxpr.tracing import trace
from hkjax._losses.bounded import BoundedLoss, BoundedLossName, as_bounded_loss, check_scores
from hkjax._networks.adapters import as_function
from hkjax._networks.calling import call_with
from hkjax._networks.parameters import split_parameters
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Array, ArrayLike, Function, KeyLike, Model, PyTree, Shape
from hkjax.bounds._arguments import IID
from hkjax.bounds._fitted import scaling_notes
from hkjax.bounds._pac_bayes import gaussian_kl, gibbs_risk, pac_bayes_kl
from hkjax.bounds._result import Bound
from hkjax.bounds._variational import Rows, Schedule, around, learn_posterior, learn_prior

_ROWS_PER_DRAW = 32
_MOST_ROUNDING = 1e-5  # of the labels, as a share of the loss's range


@stored
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorBound(Bound):
    """A `Bound` on the mean risk of models drawn from a Gaussian. It does not cover the mean model itself.

    Attributes:
        mean: a trained copy of the model.
        std: the standard deviation of each of its parameters, as `gibbs_risk` takes it.
        notes: what else to know.
        terms: "train_risk" is the sampled Gibbs risk on the "num_rows" rows that the prior did not see, and
            "kl" is the divergence from the prior, in nats.

    Examples:
        >>> import hkjax, jax, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> model = jax.tree_util.Partial(jax.numpy.dot, np.zeros(2))
        >>> bound = hkjax.bounds.train_pac_bayes(model, x, x[:, 0] > 0, steps=200)
        >>> bound.quantity, bool(bound.mean(np.array([1.0, 0.0])) > 0)
        ('Gibbs risk', True)
    """

    mean: PyTree
    std: PyTree
    notes: tuple[str, ...] = jax.tree.static(default=())

    def _details(self) -> list[str]:
        risk, kl = show(self.terms["train_risk"], 3), show(self.terms["kl"], 3)
        return [
            f"training risk {risk} on the rows that the prior did not see; KL {kl} nats",
            *self.notes,
            *super()._details(),
        ]


@standard_promotion()
def train_pac_bayes(
    model: Model,
    x: PyTree,
    y: ArrayLike,
    key: KeyLike = None,
    loss: BoundedLossName = "zero_one",
    *,
    loss_range: float | None = None,
    delta: float = 0.05,
    prior_fraction: float = 0.5,
    steps: int = 2000,
    learning_rate: float = 0.1,
    num_samples: int = 8192,
) -> PosteriorBound:
    """Train a Gaussian posterior over the model's parameters, and bound its Gibbs risk rigorously.

    A random part of the rows trains the prior. The posterior starts there, and minimises its bound on the
    others. The result is `pac_bayes_kl`, with the sampling error of the training risk paid for.

    Args:
        model: the starting point, which must not have seen these rows: an NNX or Equinox module, a bound
            Linen module, a TrainState, or `jax.tree_util.Partial(f, parameters)`. It is not changed.
        x: an iid sample. If it or y was standardised by these rows, the result is not rigorous.
        y: the labels. Classes are as in `complexity.margins`.
        key: draws the split, the batches and the noise.
        loss: "zero_one", "absolute" or "squared", as in `variation_risk`.
        loss_range: the cap of the last two.
        delta: the probability of failure. To keep the best of m calls, divide it by m.
        prior_fraction: the share of the rows that the prior learns from. With 0 it stays at the start.
        steps: of Adam, for the prior and again for the posterior.
        learning_rate: relative to the size of each array of parameters, so it seldom needs a change.
        num_samples: the number of models drawn for the certificate.

    Examples:
        >>> import hkjax, numpy as np
        >>> from flax import nnx
        >>> x = np.random.default_rng(0).normal(size=(2000, 3))
        >>> model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
        >>> float(hkjax.bounds.train_pac_bayes(model, x, x[:, 0] > 0, steps=500)) < 0.1
        True
    """
    delta, num_samples = as_probability("delta", delta, 0.05), as_count("num_samples", num_samples, 2)
    schedule = Schedule(as_count("steps", steps), as_positive("learning_rate", learning_rate))
    bounded = as_bounded_loss(loss, loss_range)
    for name, value in (("x", x), ("y", y), ("key", key)):
        check_concrete(name, value)
    table = read_table("x", x)
    net = _Net(model, table.schema)
    inputs = jnp.asarray(table.rows)
    check_codes("x", table, inputs.dtype)
    output = net.output_shape(inputs[0])
    check_scores("model", output, bounded)
    labels = _read_labels(y, bounded, len(inputs), math.prod(output))
    rows = Rows(inputs, jnp.asarray(labels))
    # Such a scaling would carry the certificate's rows into the prior's.
    doubts = scaling_notes(x=np.asarray(table.rows), y=labels)
    for_split, for_prior, for_posterior, for_risk = jax.random.split(as_key(key), 4)
    seen, unseen = _split(rows, as_non_negative("prior_fraction", prior_fraction), for_split)

    prior = learn_prior(net.outputs, bounded, around(net.parameters), seen, schedule, for_prior)
    trained = learn_posterior(net.outputs, bounded, prior, unseen, delta, schedule, for_posterior)
    # The certificate is for the posterior as it is handed back, in the parameters' own precision.
    mean, std = (ravel_pytree(net.unravel(each))[0].astype(each.dtype) for each in trained)

    def losses(flat: jax.Array, batch: Rows) -> Array:
        return bounded.scaled(net.outputs(flat, batch.x), batch.y)

    kl = gaussian_kl(mean, prior.mean, std, prior.std)
    risk = gibbs_risk(losses, mean, unseen, std, for_risk, num_samples=num_samples, batch_size=_ROWS_PER_DRAW)
    scaled = pac_bayes_kl(len(unseen.x), kl, risk, delta, 1.0).terms["risk_bound"]
    return PosteriorBound(
        bounded.cap * min(float(scaled), 1),
        1 - delta,
        bounded.cap,
        "PAC-Bayes kl",
        "Gibbs risk",
        (IID, "a starting model, options, and scaling and coding of x and y chosen without the sample"),
        kind=upper_kind(not doubts),
        terms={"train_risk": bounded.cap * float(risk), "kl": float(kl), "num_rows": len(unseen.x)},
        mean=net.rebuild(net.unravel(mean)),
        std=net.unravel(std),
        notes=doubts + _notes(bounded, np.asarray(net.outputs(net.start, unseen.x)), np.asarray(unseen.y)),
    )


class _Net:
    """A model as a function of its parameters, laid end to end."""

    def __init__(self, model: Model, schema: Schema) -> None:
        self.function, self.schema = as_function(model, "model"), schema
        self.parameters, self.rebuild = split_parameters(model)
        if not jax.tree.leaves(self.parameters):
            raise UnsuitableFunctionError(
                "model hides its parameters. Pass the module (for Linen, module.bind(variables)), or "
                "jax.tree_util.Partial(f, parameters)."
            )
        check_concrete("model", self.parameters)
        self.start, self._unravel = ravel_pytree(self.parameters)

    def unravel(self, flat: jax.Array) -> PyTree:
        return self._unravel(flat.astype(self.start.dtype))

    def output_shape(self, row: jax.Array) -> Shape:
        on_row = functools.partial(self._on_row, self.function)
        return trace(on_row, row, origin="x", name="model").graph.output.shape

    def outputs(self, flat: jax.Array, rows: jax.Array) -> jax.Array:
        function = as_function(self.rebuild(self.unravel(flat)), "model")
        on_row = functools.partial(self._on_row, function)
        return jax.vmap(on_row)(rows).reshape(len(rows), -1)

    def _on_row(self, function: Function, row: jax.Array) -> jax.Array:
        return call_with(function, self.schema.example(row))


def _read_labels(y: ArrayLike, loss: BoundedLoss, n: int, num_outputs: int) -> np.ndarray:
    """Checked labels. An untrained model says nothing of the classes' order, so theirs is taken as it is."""
    classes = read_classes("y", y, num_outputs) if loss.is_for_classes else None
    labels = np.asarray(as_labels("y", y if classes is None else classes.indices("y", y), n))
    loss.scaled(np.zeros((n, num_outputs)), labels)
    column = labels.reshape(n, 1)
    if loss.differences(np.asarray(jnp.asarray(column)), column).mean() > _MOST_ROUNDING:
        raise ValueError(
            "y is so large that float32 would change its loss. Subtract a typical value from it."
        )
    return labels.ravel()


def _split(rows: Rows, fraction: float, key: jax.Array) -> tuple[Rows, Rows]:
    count = int(fraction * len(rows.x))
    if fraction >= 1:
        raise ValueError(f"prior_fraction is {fraction:g}, which leaves no rows for the bound. Try 0.5.")
    shuffled = jax.random.permutation(key, len(rows.x))
    return rows.take(shuffled[:count]), rows.take(shuffled[count:])


def _notes(loss: BoundedLoss, outputs: np.ndarray, labels: np.ndarray) -> tuple[str, ...]:
    if loss.cap * loss.scaled(outputs, labels).mean() < loss.best_constant(labels) / 2:
        return ("the starting model already fits these rows: if it was trained on them, this is no bound",)
    return ()
