"""One Flax net and one Optax loop, which every method shares."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen

import hkjax
from benchmarks.penalty.problems import Problem, Split
from hkjax._benchmark.nets import Stepper
from hkjax._benchmark.timing import timed

_STEPS_PER_CHECK = 10

# A regulariser of one example's function, given the training box, the minibatch and a key.
Term = Callable[[Callable[[jax.Array], jax.Array], hkjax.Box, jax.Array, jax.Array], jax.Array]


class MLP(linen.Module):
    """Two hidden layers. Dropout acts only when it is given a rate, a multiple of 1/256."""

    width: int = 32
    outputs: int = 1
    activation: str = "tanh"

    @linen.compact
    def __call__(self, x: jax.Array, dropout: Any = None, key: Any = None) -> jax.Array:
        for layer in range(2):
            x = getattr(jax.nn, self.activation)(linen.Dense(self.width)(x))
            if dropout is not None:  # linen.Dropout cannot take a traced rate
                # Four units share a random word, because drawing the masks is most of dropout's cost.
                words = jax.random.bits(jax.random.fold_in(key, layer), (x.size // 4,), jnp.uint32)
                kept = words.view(jnp.uint8).reshape(x.shape) >= 256 * dropout
                x = jnp.where(kept, x / (1 - dropout), 0)
        return linen.Dense(self.outputs)(x)


class Setting(NamedTuple):
    """One candidate's hyperparameters. They are traced, so that all candidates share a program."""

    strength: Any = 0.0
    l2: Any = 0.0
    lasso: Any = 0.0
    learning_rate: Any = 0.01
    checkpoint: Any = -1  # the one to keep; by default the best on validation


@dataclasses.dataclass(frozen=True)
class Trainer:
    """What needs a program of its own. `Setting.strength` multiplies the term, or is the dropout rate."""

    problem: Problem
    activation: str
    term: Term | None = None
    dropout: bool = False

    @property
    def model(self) -> MLP:
        return MLP(self.problem.width, self.problem.classes or 1, self.activation)

    def data_loss(self, outputs: jax.Array, y: Any) -> jax.Array:
        """The mean squared error, or the cross-entropy."""
        if self.problem.classes:
            return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()
        return jnp.mean((outputs[:, 0] - y) ** 2)

    def objective(self, params: Any, setting: Setting, box: hkjax.Box, x: Any, y: Any, key: Any) -> jax.Array:
        """The loss on one minibatch, with all its regularisers."""
        outputs: Any = self.model.apply(params, x, setting.strength if self.dropout else None, key)
        kernels = [layer["kernel"] for layer in params["params"].values()]
        loss = self.data_loss(outputs, y) + setting.l2 * sum(jnp.sum(kernel**2) for kernel in kernels)
        loss += setting.lasso * jnp.sqrt(jnp.sum(kernels[0] ** 2, axis=1) + 1e-12).sum()
        if self.term is not None:
            loss += setting.strength * self.term(hkjax.from_flax(self.model, params), box, x, key)
        return loss

    def train(self, data: Split, setting: Setting, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        """Adam with a cosine decay. Returns a checkpoint, its validation loss and its number."""
        problem, box = self.problem, hkjax.Box.from_data(data.x_train)
        optimiser = optax.adam(optax.cosine_decay_schedule(setting.learning_rate, problem.steps))
        start_key, batch_key, step_key = jax.random.split(key, 3)
        shape = (problem.steps // _STEPS_PER_CHECK, _STEPS_PER_CHECK)
        batches = None
        if problem.batch_size < problem.train_rows:
            batches = jax.random.randint(batch_key, (*shape, problem.batch_size), 0, problem.train_rows)

        def objective(params: Any, drawn: Any) -> jax.Array:
            key, rows = drawn
            x, y = (part if rows is None else part[rows] for part in (data.x_train, data.y_train))
            return self.objective(params, setting, box, x, y, key)

        descent = Stepper(objective, optimiser)

        def stretch(carry: Any, inputs: Any) -> tuple[Any, None]:
            number, drawn = inputs
            state, best = descent.steps(carry[0], drawn), carry[1]
            outputs: Any = self.model.apply(state[0], data.x_validation)
            latest = state[0], self.data_loss(outputs, data.y_validation), number
            is_kept = jnp.where(setting.checkpoint < 0, latest[1] < best[1], number == setting.checkpoint)
            return (state, jax.tree.map(functools.partial(jnp.where, is_kept), latest, best)), None

        params = self.model.init(start_key, data.x_train[:1])
        carry = descent.start(params), (params, jnp.float32(jnp.inf), jnp.int32(0))
        inputs = jnp.arange(shape[0], dtype=np.int32), (jax.random.split(step_key, shape), batches)
        return jax.lax.scan(stretch, carry, inputs)[0][1]

    @functools.partial(jax.jit, static_argnums=0)
    def test(self, params: Any, x: Any, y: Any) -> dict[str, jax.Array]:
        """The loss on held-out rows, and a classifier's share of mistakes."""
        outputs: Any = self.model.apply(params, x)
        mistakes = {"mistakes": jnp.mean(outputs.argmax(axis=1) != y)} if self.problem.classes else {}
        return {"test": self.data_loss(outputs, y)} | mistakes


@functools.cache
def _for_many_runs(trainer: Trainer) -> Any:
    # A CPU is fastest with one small net in its cache; an accelerator needs them all at once.
    if jax.default_backend() == "cpu":
        return jax.jit(lambda *runs: jax.lax.map(lambda run: trainer.train(*run), runs))
    return jax.jit(jax.vmap(trainer.train))


def scores(trainer: Trainer, splits: dict[int, Split], settings: Sequence[Setting]) -> dict[str, Any]:
    """Train each setting on each seed's split. Scores are shaped (seed, setting); seconds are for one run."""
    runs = [(splits[seed], setting, seed) for seed in splits for setting in settings]
    data, stacked, seeds = jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *runs)
    arguments = data._replace(x_test=None, y_test=None), stacked, jax.vmap(jax.random.key)(seeds)
    with jax.default_matmul_precision("highest"):
        compiled = _for_many_runs(trainer).lower(*arguments).compile()
        seconds, (params, validation, checkpoint) = timed(compiled, *arguments)
        found = {"validation": validation, "checkpoint": checkpoint}
        found |= jax.vmap(trainer.test)(params, data.x_test, data.y_test)
    return {name: x.reshape(len(splits), -1).tolist() for name, x in found.items()} | {
        "seconds": seconds / len(runs)
    }
