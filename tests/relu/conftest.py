import itertools

import numpy as np
import pytest

from hkjax._benchmark import nets


@pytest.fixture
def random_net():
    def build(seed, sizes, *, integer=False):
        """Integer weights make kinks coincide, meet at points and run through corners."""
        rng = np.random.default_rng(seed)
        shapes = list(itertools.pairwise(sizes))
        if integer:
            return [(rng.integers(-2, 3, s) / 1.0, rng.integers(-2, 3, s[1]) / 2) for s in shapes]
        return nets.draw_layers(rng, sizes, 2**0.5, 0.4, np.float64)

    return build


@pytest.fixture
def forward():
    def run(net, x, slope=0.0):
        in_numpy = [(np.asarray(kernel), np.asarray(bias)) for kernel, bias in net]
        return nets.forward(in_numpy, x, lambda z: np.where(z > 0, z, slope * z))

    return run


@pytest.fixture
def grid_values(forward):
    def run(net, box, cells):
        axes = [np.linspace(a, b, cells + 1) for a, b in zip(box.lower, box.upper, strict=True)]
        return forward(net, np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))

    return run


@pytest.fixture
def grid_sum(grid_values):
    def run(net, box, cells):
        """The Hardy–Krause sum on a regular grid, anchored at the upper corner."""
        values, total = grid_values(net, box, cells), 0.0
        for kept in list(itertools.product([False, True], repeat=box.dim))[1:]:
            face = values[tuple(slice(None) if keep else -1 for keep in kept)]
            for axis in range(sum(kept)):
                face = np.diff(face, axis=axis)
            total += np.abs(face).sum()
        return total

    return run


@pytest.fixture
def sawtooth():
    def build(teeth):
        """The distance from x0 + x1 to the multiples of 2/teeth."""
        signs = np.append(1.0, 2.0 * (-1) ** np.arange(1, 2 * teeth))
        return [(np.ones((2, 2 * teeth)), -np.arange(2 * teeth) / teeth), (signs[:, None], np.zeros(1))]

    return build
