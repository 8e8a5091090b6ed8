"""Learners that try to memorise, on distributions whose every risk is a finite sum.

`test_coverage.py` runs a few samples of each. The long run is `python tests/bounds/simulations.py`.
"""

import argparse
import collections
import dataclasses
import math
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import stats

import hkjax
from hkjax import bounds

CHANCE_OF_FALSE_ALARM = 1e-4
NUM_POINTS = 4096
LINE = (np.arange(NUM_POINTS)[:, None] + 0.5) / NUM_POINTS
SQUARE = (np.indices((64, 64)).reshape(2, -1).T + 0.5) / 64


class Outcome(NamedTuple):
    """One bound on one sample."""

    name: str
    limit: float
    truth: float
    delta: float
    is_informative: bool


@dataclasses.dataclass
class Tally:
    samples: int = 0
    informative: int = 0
    failures: int = 0
    allowed: float = 0.0  # the sum of the samples' deltas

    @property
    def holds(self):
        """Whether a bound that fails with the probability delta explains this many failures."""
        delta = self.allowed / self.samples
        return stats.binom.sf(self.failures - 1, self.samples, delta) > CHANCE_OF_FALSE_ALARM


class World(NamedTuple):
    """The points' masses, and each label's chance at each point."""

    masses: np.ndarray
    chances: np.ndarray

    @classmethod
    def random(cls, rng, num_labels=2):
        """Labels are all but pure noise on a share of the points, and the same on the rest."""
        chances = rng.dirichlet(np.full(num_labels, 200), NUM_POINTS)
        chances[int(rng.choice([0.1, 0.5, 1]) * NUM_POINTS) :] = np.eye(num_labels)[0]
        return cls(rng.dirichlet(np.full(NUM_POINTS, rng.choice([1, 100]))), chances)

    def draw(self, rng, n):
        points = rng.choice(NUM_POINTS, n, p=self.masses)
        return points, (rng.random((n, 1)) > self.chances[points].cumsum(axis=1)[:, :-1]).sum(axis=1)

    def risk(self, losses):
        """From the loss at each point for each label."""
        return float(self.masses @ (self.chances * losses).sum(axis=1))

    def error(self, scores):
        scores = np.asarray(scores).reshape(NUM_POINTS, -1)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        rivals = [np.delete(scores, label, axis=1).max(axis=1) for label in range(scores.shape[1])]
        return self.risk(scores <= np.transpose(rivals))


def look_up(table, x):
    """The entry of the cell of the unit line or square that holds x, in NumPy or in JAX."""
    return table[tuple((x[..., j] * table.shape[j]).astype(int) for j in range(x.shape[-1]))]


def count_labels(x, y, side, num_labels=2):
    counts = np.zeros((side,) * x.shape[1] + (num_labels,))
    np.add.at(counts, (*(side * x.T).astype(int), y), 1)
    return counts


def majority(x, y, side):
    """The sign that fits each cell's examples best."""
    return np.where(np.diff(count_labels(x, y, side))[..., 0] > 0, 1, -1).astype(np.int8)


def on_bins(rng, delta):
    """`variation_risk` of each cell's commonest label, on cells as fine as the bins, finer or coarser."""
    loss, num_labels = [("zero_one", 2), ("zero_one", 3), ("absolute", 3), ("squared", 3)][rng.integers(4)]
    world = World.random(rng, num_labels)
    points, y = world.draw(rng, rng.choice([300, 4000]))
    x, num_bins = SQUARE[points], int(rng.choice([2, 8, 64, 64]))
    others, fresh = (SQUARE[world.draw(rng, 512)[0]] for _ in range(2))
    bins = hkjax.Bins.from_data(others, num_bins) if rng.integers(2) else hkjax.Bins.from_box(2, num_bins)
    best = look_up(count_labels(x, y, rng.choice([4, 64]), num_labels).argmax(axis=-1), SQUARE).reshape(
        64, 64
    )
    if rng.integers(3) == 0:  # It fits only where the bins look.
        is_seen = count_labels(bins.snap(SQUARE), 0, 64, 1)[..., 0] > 0
        best = np.where(is_seen, best, num_labels - 1 - best)
    table = (np.eye(num_labels)[best] if loss == "zero_one" else best).astype(np.float32)
    options = {"loss_range": None if loss == "zero_one" else 1.5, "orders": [None, None, 1][rng.integers(3)]}
    f = Partial(look_up, jnp.asarray(table))
    bound = bounds.variation_risk(f, x, y, bins, loss, delta=delta, unlabelled=fresh, **options)

    def risk(outputs):
        if loss == "zero_one":
            return world.error(outputs)
        residuals = np.abs(outputs[:, None] - np.arange(num_labels))
        return world.risk(np.minimum(residuals ** (1 if loss == "absolute" else 2), 1.5))

    for name, each, outputs in (
        ("variation_risk", bound, bound.predictor(SQUARE)),
        ("variation_risk, unbinned", bound.unbinned, look_up(table, SQUARE)),
    ):
        yield Outcome(name, each.value, risk(outputs), delta, not each.vacuous)


def _outcomes_of(report, truths, delta):
    lines = [line for line in report._lines if line.section == "bounds" and line.kind.is_rigorous]
    found = report.to_dict()
    for name, truth in truths.items():
        own, train = [line for line in lines if line.risk == name], found["fit"][f"training {name}"]["value"]
        for line in own:
            yield Outcome(f"report, {line.name}", train + line.value, truth, delta, line.kind != "vacuous")
        best = found["guarantee"].get(f"true {name}", {"value": math.inf})["value"]
        yield Outcome("report, best guarantee", best, truth, min(len(own) * delta, 1), best < math.inf)


_BRIEF = {"orders": 1, "num_samples": 16, "progress": False}


def table_report(rng, delta):
    """A table of int8 that the model closes over."""
    world = World.random(rng)
    (points, y), (tests, answers) = world.draw(rng, 2000), world.draw(rng, 200)
    table = majority(LINE[points], y, rng.choice([16, 128, NUM_POINTS]))
    options = {"test_data": (LINE[tests], answers), "loss": "hinge", "delta": delta, "forms": (), **_BRIEF}
    report = hkjax.report(lambda x: look_up(jnp.asarray(table), x), LINE[points], y, **options)
    return _outcomes_of(report, {"error rate": world.error(look_up(table, LINE))}, delta)


def linear_report(rng, delta):
    """The threshold that fits best, of all."""
    world = World.random(rng)
    (points, y), (tests, answers) = world.draw(rng, 2000), world.draw(rng, 200)
    gains = np.diff(count_labels(LINE[points], y, NUM_POINTS))[:, 0].cumsum()
    threshold = (gains.argmax() + 1) / NUM_POINTS
    options = {"test_data": (LINE[tests], answers), "loss": "hinge", "delta": delta, "forms": (), **_BRIEF}
    report = hkjax.report([([[-1.0]], [threshold])], LINE[points], y, **options)
    return _outcomes_of(report, {"error rate": world.error(threshold - LINE)}, delta)


def relu_report(rng, delta):
    """A ReLU net through each of a few cells' commonest labels, under the absolute loss."""
    world, knots = World.random(rng, 3), np.arange(4) / 4
    (points, y), (tests, answers) = world.draw(rng, 2000), world.draw(rng, 200)
    heights = count_labels(LINE[points], y, 5, 3).argmax(axis=-1) / 2
    bends = np.diff(4 * np.diff(heights), prepend=0)
    net = [(np.ones((1, 4)), -knots), (bends[:, None], heights[:1])]
    options = {"loss": "absolute", "loss_range": 1, "measure": hkjax.measures.Unknown(2), "delta": delta}
    options |= {"test_data": (LINE[tests], answers / 2), "forms": ["plain"], **_BRIEF}
    outputs = np.maximum(LINE - knots, 0) @ bends + heights[0]
    truth = world.risk(np.abs(outputs[:, None] - [0, 0.5, 1]))
    return _outcomes_of(hkjax.report(net, LINE[points], y / 2, **options), {"absolute loss": truth}, delta)


def _gibbs_error(world, mean, std):
    positive = look_up(stats.norm.cdf(np.asarray(mean, float) / np.asarray(std, float)), LINE)
    return world.risk(np.column_stack([positive, 1 - positive]))


def trained_posterior(rng, delta):
    """`train_pac_bayes` on a table with room for every example."""
    world = World.random(rng)
    points, y = world.draw(rng, 256)
    options = {"delta": delta, "steps": 100, "num_samples": 1024, "prior_fraction": rng.choice([0, 0.5, 0.8])}
    key = jax.random.key(rng.integers(2**31))
    bound = bounds.train_pac_bayes(Partial(look_up, jnp.zeros(1024)), LINE[points], y, key, **options)
    truth = _gibbs_error(world, bound.mean.args[0], bound.std[0])
    yield Outcome("train_pac_bayes", bound.value, truth, delta, not bound.vacuous)


@jax.jit
def _certify(mean, x, y, key, delta):
    def errors(table, data):
        return (look_up(table, data[0]) > 0) != data[1]

    risk = bounds.gibbs_risk(errors, mean, (x, y), 1.0, key, num_samples=1024, batch_size=8)
    return bounds.pac_bayes_kl(len(x), bounds.gaussian_kl(mean, 0.0, 1.0, 1.0), risk, delta, 1.0)


def given_posterior(rng, delta):
    """The parts of a PAC-Bayes certificate, for a posterior that leans to each cell's commonest label."""
    world = World.random(rng)
    points, y = world.draw(rng, 1000)
    mean = np.float32(rng.choice([0.3, 1, 3])) * majority(LINE[points], y, rng.choice([4, 64, 512]))
    bound = _certify(mean, LINE[points], y == 1, jax.random.key(rng.integers(2**31)), delta)
    limit, truth = float(bound.terms["risk_bound"]), _gibbs_error(world, mean, 1)
    yield Outcome("gibbs_risk with pac_bayes_kl", limit, truth, delta, not bound.vacuous)


def formulas(rng, delta):
    """The classical bounds, for the best of the 2^side tables of signs."""
    world, n, side = World.random(rng), 1000, int(rng.choice([1, 16, 512]))
    (points, y), (tests, answers) = world.draw(rng, n), world.draw(rng, n)
    x, nats = LINE[points], side * math.log(2)
    table = majority(x, y, side)
    train = np.mean((look_up(table, x) > 0) != y)
    errors = np.sum((look_up(table, LINE[tests]) > 0) != answers)
    # A cell's sum of signs has a mean size of at most the root of its count, and the losses get half.
    complexity = np.sqrt(count_labels(x, y, side).sum(axis=-1)).sum() / (2 * n)
    truth = world.error(look_up(table, LINE))
    for name, start, bound in (
        ("clopper_pearson", 0, bounds.clopper_pearson(n, errors, delta)),
        ("hoeffding", errors / n, bounds.hoeffding(n, delta, 1)),
        ("finite_class", train, bounds.finite_class(n, 2**side, delta, 1)),
        ("vc", train, bounds.vc(n, side, delta)),
        ("rademacher", train, bounds.rademacher(n, complexity, delta, 1)),
        ("mcallester", train, bounds.mcallester(n, nats, delta, 1)),
        ("pac_bayes_kl", train, bounds.pac_bayes_kl(n, nats, train, delta, 1)),
    ):
        yield Outcome(name, start + float(bound), truth, delta, start + float(bound) < 1)


def simulate(experiment, count, delta, seed=0):
    """A tally for each of the experiment's bounds, from so many samples."""
    tallies = collections.defaultdict(Tally)
    for index in range(count):
        for outcome in experiment(np.random.default_rng([seed, index]), delta):
            tally = tallies[outcome.name]
            tally.samples += 1
            tally.informative += outcome.is_informative
            tally.failures += not outcome.limit >= outcome.truth - 1e-9  # NaN fails too.
            tally.allowed += outcome.delta
    return dict(tallies)


LONG_RUN = {
    formulas: 4000,
    given_posterior: 2400,
    on_bins: 2600,
    table_report: 400,
    linear_report: 300,
    relu_report: 250,
    trained_posterior: 50,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the 10,000 samples")
    parser.add_argument("--delta", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(
        "| Experiment | Bound | Samples | Informative | Failures | Allowed on average |\n" + "|---" * 6 + "|"
    )
    failed = []
    for experiment, count in LONG_RUN.items():
        tallies = simulate(experiment, math.ceil(options.scale * count), options.delta, options.seed)
        for name, tally in tallies.items():
            counts = " | ".join(f"{each:,.0f}" for each in dataclasses.astuple(tally))
            print(f"| {experiment.__name__} | {name} | {counts} |", flush=True)
        failed += [name for name, tally in tallies.items() if not tally.holds]
        jax.clear_caches()
    sys.exit(f"Failed too often: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
