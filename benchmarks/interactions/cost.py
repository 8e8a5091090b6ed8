"""The time for all the pairs of a wide net, beside that of the mean absolute Hessian."""

from typing import NamedTuple

import numpy as np

import hkjax
from benchmarks.interactions import methods, nets
from hkjax._benchmark.nets import draw_layers
from hkjax._benchmark.timing import timed

WIDTHS = (100, 64, 64, 64, 1)
NUM_ROWS = 1000
_REPEATS = 7


class Times(NamedTuple):
    """In seconds. `later` is the best of several calls."""

    first: float
    later: float


class Cost(NamedTuple):
    activation: str
    hkjax: Times
    hessian: Times
    num_samples: int


def measure(activation: str) -> Cost:
    rng = np.random.default_rng(0)
    f = nets.as_function(draw_layers(rng, WIDTHS), activation)
    rows = rng.normal(size=(NUM_ROWS, WIDTHS[0])).astype(np.float32)
    ours, theirs = [], []
    # The two alternate, so that a busy spell on the machine slows both.
    for _ in range(1 + _REPEATS):
        seconds, result = timed(lambda: hkjax.interactions(f, rows, num_samples=NUM_ROWS, progress=False))
        ours.append(seconds)
        theirs.append(timed(methods.mean_absolute_hessian, f, rows)[0])
    return Cost(
        activation, Times(ours[0], min(ours[1:])), Times(theirs[0], min(theirs[1:])), result.num_samples
    )
