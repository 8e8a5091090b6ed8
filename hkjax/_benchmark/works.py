"""Each kind of work, with hkjax's ways of doing it and those of its peers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.stats import qmc

from hkjax._benchmark import peers
from hkjax._benchmark.nets import Descent, Layers, draw_layers, net
from hkjax._discrepancy.star import star_discrepancy
from hkjax._penalty.variation import variation_penalty
from hkjax._terms.stencils import LowOrders
from hkjax._types import PyTree
from hkjax._variation.functions import hardy_krause

_STEPS = 100


@dataclasses.dataclass(frozen=True)
class Case:
    """One kind of work at one size, and the methods to time on it."""

    kind: str
    dim: int
    methods: tuple[str, ...]
    samples: int = 256
    width: int = 64
    seconds: float = 1.5  # of later calls, for all the methods together


class Method(NamedTuple):
    """`function(*draw(seed))` is timed, and `value` turns its result into the number that all should give."""

    function: Callable[..., PyTree]
    draw: Callable[[int], tuple[PyTree, ...]]
    value: Callable[[PyTree], float] | None = float
    is_jitted: bool = True


class Work(NamedTuple):
    """`flops` are those of the hidden layers' matrix products, which make the floor."""

    title: str
    methods: dict[str, Method]
    flops: int = 0


def _draw(case: Case, depth: int = 3) -> Layers:
    return jax.device_put(draw_layers(0, [case.dim, *[case.width] * depth, 1], bias=0.1))


def _variations(case: Case, weights: Layers, **options: PyTree) -> dict[str, Method]:
    options.setdefault("num_samples", case.samples)

    def call(weights: Layers, key: jax.Array) -> PyTree:
        return hardy_krause(net(weights), case.dim, key, **options)

    under_jit = Method(call, lambda seed: (weights, jax.random.key(seed)))
    return {"hkjax": under_jit, "hkjax, no jit": under_jit._replace(is_jitted=False)}


def _gradient_flops(case: Case, order: int) -> int:
    num_gradients = LowOrders(0, (order,), case.dim, num_outputs=1).num_gradients
    return 2 * case.samples * num_gradients * case.width * (4 * case.width + case.dim)


def _pairs(case: Case) -> Work:
    weights = _draw(case)

    def draw(seed: int) -> tuple[Layers, jax.Array]:
        return weights, peers.box_points(case.dim, case.samples, seed)

    def total(hessians: jax.Array) -> float:
        each = np.asarray(hessians).reshape(-1, case.dim, case.dim)
        return float(np.mean([np.triu(np.abs(hessian), 1).sum() for hessian in each]))

    methods = _variations(case, weights, anchor=None, orders=2) | {
        "vmap(hessian)": Method(peers.hessians, draw, total),
        "hessian in batches": Method(peers.hessians_in_batches, draw, total),
    }
    return Work(f"All pairs of {case.dim} inputs, unanchored", methods, _gradient_flops(case, 2))


def _triples(case: Case) -> Work:
    weights = _draw(case)
    peer = Method(
        peers.forward_over_reverse, lambda seed: (weights, peers.box_points(case.dim, case.samples, seed))
    )
    methods = _variations(case, weights, anchor=None, orders=(1, 2, 3)) | {"jvp(jvp(grad))": peer}
    return Work(f"Orders 1 to 3 of {case.dim} inputs, unanchored", methods, _gradient_flops(case, 3))


def _all_orders(case: Case) -> Work:
    weights = _draw(case)
    methods = _variations(case, weights)

    def draw(seed: int) -> tuple[Layers, list[jax.Array]]:
        return weights, peers.face_points(case.dim, case.samples, seed)

    def with_gradient(weights: Layers, key: jax.Array) -> PyTree:
        return jax.value_and_grad(lambda weights: methods["hkjax"].function(weights, key).value)(weights)

    others: dict[str, dict[str, PyTree]] = {
        "hkjax, twice the points": {"num_samples": 2 * case.samples},
        "hkjax, one replicate": {"num_replicates": 1},
        "hkjax, rtol=0.002": {"num_samples": case.samples // 2, "rtol": 0.002},
        "hkjax, unanchored": {"anchor": None},
    }
    methods |= {name: _variations(case, weights, **options)["hkjax"] for name, options in others.items()}
    methods |= {
        "hkjax, with gradient": Method(with_gradient, methods["hkjax"].draw, lambda result: float(result[0])),
        "jacfwd per subset": Method(peers.per_subset_jacfwd, draw),
        "jvp per order": Method(peers.batched_jvp, draw),
        "jet per order": Method(peers.polarised_jet, draw),
    }
    flops = 2 * case.samples * (3**case.dim - 1) * 2 * case.width**2
    return Work(f"All orders of {case.dim} inputs", methods, flops)


def _training(case: Case) -> Work:
    weights, optimiser = _draw(case, depth=2), optax.adam(1e-3)
    x = peers.box_points(case.dim, case.samples, 0)

    def train(strength: float, weights: Layers, x: jax.Array, y: jax.Array, keys: jax.Array) -> Layers:
        def loss(weights: Layers, key: jax.Array) -> jax.Array:
            fit = jnp.mean((jax.vmap(net(weights))(x) - y) ** 2)
            return fit + strength * variation_penalty(net(weights), case.dim, key) if strength else fit

        with jax.default_matmul_precision(None):  # as people train
            return Descent(loss, optimiser).fit(weights, keys)

    def draw(seed: int) -> tuple[PyTree, ...]:
        return weights, x, x[:, 0] * x[:, 1], jax.random.split(jax.random.key(seed), _STEPS)

    strengths = {"hkjax": 0.03, "no penalty": 0.0}
    methods = {name: Method(functools.partial(train, each), draw, None) for name, each in strengths.items()}
    return Work(
        f"{_STEPS} penalised Adam steps under scan, on {case.dim} inputs with two hidden layers", methods
    )


def _discrepancy(case: Case) -> Work:
    points = qmc.Sobol(case.dim, rng=0).random_base2((case.samples - 1).bit_length())[: case.samples]
    functions: dict[str, Callable[[np.ndarray], float]] = {
        # The gap between the bounds is added, so that a bracket cannot pass for the peer's value.
        "hkjax": lambda points: (lambda d: 2 * d.upper - d.lower)(star_discrepancy(points, progress=False)),
        "NumPy sweep": peers.sweep_in_the_plane if case.dim == 2 else peers.sweep_in_the_cube,
    }
    methods = {name: Method(each, lambda _: (points,), is_jitted=False) for name, each in functions.items()}
    return Work(f"Exact star discrepancy in {case.dim} dimensions, on the host", methods)


KINDS = {
    "pairs": _pairs,
    "triples": _triples,
    "all orders": _all_orders,
    "training": _training,
    "discrepancy": _discrepancy,
}
