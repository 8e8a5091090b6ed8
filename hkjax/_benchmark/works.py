"""Each kind of work, with hkjax's ways of doing it and those of its peers."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.stats import qmc

from hkjax._benchmark import peers
from hkjax._benchmark.nets import Layers, Stepper, draw_layers, net
from hkjax._discrepancy.star import star_discrepancy
from hkjax._penalty.variation import variation_penalty
from hkjax._terms.low_orders import LowOrders
from hkjax._types import Function, PyTree
from hkjax._variation.functions import hardy_krause

_STEPS = 100
_TRAINING_ROWS, _TRAINING_STEPS = 256, 600
BATCHES = (4, 16, 64, 256)  # of Hessians
# The same call with other numbers of points, between which the time at a peer's error is read off.
LADDER = {"hkjax, 1/4 of the points": 0.25, "hkjax": 1, "hkjax, 4 times the points": 4}


@dataclasses.dataclass(frozen=True)
class Case:
    """One kind of work at one size, and the methods to time on it."""

    kind: str
    dim: int
    methods: tuple[str, ...]
    samples: int = 256
    width: int = 64
    seconds: float = 1.5  # of later calls, for all the methods together
    keys: int = 1  # the fewest later calls
    activation: Literal["tanh", "silu"] = "tanh"
    is_trained: bool = False


class Method(NamedTuple):
    """`function(*draw(seed))` is timed, and `value` turns its result into the number that all should give."""

    function: Callable[..., PyTree]
    draw: Callable[[int], tuple[PyTree, ...]]
    value: Callable[[PyTree], float] | None = float
    is_jitted: bool = True


class Workload(NamedTuple):
    """`flops` are those of the hidden layers' matrix products, which make the floor."""

    title: str
    methods: dict[str, Method]
    flops: int = 0


def _hidden(case: Case) -> list[int]:
    """The SiLU net's layers differ, so that no compiled kernel serves two of them."""
    if case.activation == "tanh":
        return [case.width] * 3
    return [5 * case.width // 4, 3 * case.width // 4, 3 * case.width // 4]


def _net(case: Case, weights: Layers) -> Function:
    return net(weights, getattr(jax.nn, case.activation))


def _draw(case: Case) -> Layers:
    weights = draw_layers(0, [case.dim, *_hidden(case), 1], bias=0.1)
    if not case.is_trained:
        return jax.device_put(weights)
    x = np.random.default_rng(0).random((_TRAINING_ROWS, case.dim), np.float32)
    y = np.sin(np.pi * x[:, 0] * x[:, 1]) + 2 * (x[:, 2] - 0.5) ** 2 + x[:, -3:].prod(axis=1)
    y = (y - y.mean()) / y.std()
    descent = Stepper(lambda weights, _: jnp.mean((_net(case, weights)(x) - y) ** 2), optax.adam(3e-3))
    return descent.fit(weights, jnp.arange(_TRAINING_STEPS))


def _variations(case: Case, weights: Layers, **options: PyTree) -> dict[str, Method]:
    def method(share: float) -> Method:
        def call(weights: Layers, key: jax.Array) -> PyTree:
            count = int(share * case.samples)
            return hardy_krause(_net(case, weights), case.dim, key, num_samples=count, **options)

        return Method(call, lambda seed: (weights, jax.random.key(seed)))

    methods = {name: method(share) for name, share in LADDER.items()}
    return methods | {"hkjax, no jit": methods["hkjax"]._replace(is_jitted=False)}


def _peer(case: Case, weights: Layers, peer: Function, points: Callable[[int, int, int], PyTree]) -> Method:
    return Method(
        lambda weights, drawn: peer(_net(case, weights), drawn),
        lambda seed: (weights, points(case.dim, case.samples, seed)),
    )


def _hidden_products(case: Case) -> int:
    return sum(rows * columns for rows, columns in itertools.pairwise(_hidden(case)))


def _gradient_flops(case: Case, order: int) -> int:
    num_gradients = LowOrders(0, (order,), case.dim, num_outputs=1).num_gradients
    return 2 * case.samples * num_gradients * (2 * _hidden_products(case) + _hidden(case)[0] * case.dim)


def _pairs(case: Case) -> Workload:
    weights = _draw(case)
    methods = _variations(case, weights, anchor=None, orders=2)
    for batch in BATCHES:
        peer = functools.partial(peers.hessians, batch)
        methods[f"hessian, {batch} at once"] = _peer(case, weights, peer, peers.box_points)
    return Workload(f"All pairs of {case.dim} inputs, unanchored", methods, _gradient_flops(case, 2))


def _triples(case: Case) -> Workload:
    weights = _draw(case)
    methods = _variations(case, weights, anchor=None, orders=(1, 2, 3))
    methods["jvp(jvp(grad))"] = _peer(case, weights, peers.forward_over_reverse, peers.box_points)
    return Workload(f"Orders 1 to 3 of {case.dim} inputs, unanchored", methods, _gradient_flops(case, 3))


def _all_orders(case: Case) -> Workload:
    weights = _draw(case)
    methods = _variations(case, weights)

    def with_gradient(weights: Layers, key: jax.Array) -> PyTree:
        return jax.value_and_grad(lambda weights: methods["hkjax"].function(weights, key).value)(weights)

    methods["hkjax, unanchored"] = _variations(case, weights, anchor=None)["hkjax"]
    methods["hkjax, with gradient"] = Method(
        with_gradient, methods["hkjax"].draw, lambda pair: float(pair[0])
    )
    for name, is_looped in (("jvp per order, looped", True), ("jvp per order, vmapped", False)):
        peer = functools.partial(peers.jvp_per_order, is_looped)
        methods[name] = _peer(case, weights, peer, peers.face_points)
    flops = 2 * case.samples * (3**case.dim - 1) * _hidden_products(case)
    return Workload(f"All orders of {case.dim} inputs", methods, flops)


def _training(case: Case) -> Workload:
    weights, optimiser = draw_layers(0, (case.dim, case.width, case.width, 1), bias=0.1), optax.adam(1e-3)
    x = peers.box_points(case.dim, case.samples, 0)

    def train(strength: float, weights: Layers, x: jax.Array, y: jax.Array, keys: jax.Array) -> Layers:
        def loss(weights: Layers, key: jax.Array) -> jax.Array:
            fit = jnp.mean((jax.vmap(net(weights))(x) - y) ** 2)
            return fit + strength * variation_penalty(net(weights), case.dim, key) if strength else fit

        with jax.default_matmul_precision(None):  # as people train
            return Stepper(loss, optimiser).fit(weights, keys)

    def draw(seed: int) -> tuple[PyTree, ...]:
        return weights, x, x[:, 0] * x[:, 1], jax.random.split(jax.random.key(seed), _STEPS)

    strengths = {"hkjax": 0.03, "no penalty": 0.0}
    methods = {name: Method(functools.partial(train, each), draw, None) for name, each in strengths.items()}
    return Workload(
        f"{_STEPS} penalised Adam steps under scan, on {case.dim} inputs with two hidden layers", methods
    )


def _discrepancy(case: Case) -> Workload:
    points = qmc.Sobol(case.dim, rng=0).random_base2((case.samples - 1).bit_length())[: case.samples]
    functions: dict[str, Callable[[np.ndarray], float]] = {
        # The gap between the bounds is added, so that a bracket cannot pass for the peer's value.
        "hkjax": lambda points: (lambda d: 2 * d.upper - d.lower)(star_discrepancy(points, progress=False)),
        "NumPy sweep": peers.sweep_in_the_plane if case.dim == 2 else peers.sweep_in_the_cube,
    }
    methods = {name: Method(each, lambda _: (points,), is_jitted=False) for name, each in functions.items()}
    return Workload(f"Exact star discrepancy in {case.dim} dimensions, on the host", methods)


KINDS = {
    "pairs": _pairs,
    "triples": _triples,
    "all orders": _all_orders,
    "training": _training,
    "discrepancy": _discrepancy,
}
