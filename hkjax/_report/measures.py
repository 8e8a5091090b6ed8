"""The complexity measures that the model's architecture allows."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from hkjax import complexity
from hkjax._claims import Kind
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.tracing import in_one_program
from hkjax._networks.layers import read_layers
from hkjax._networks.parameters import is_weights_only, read_pairs
from hkjax._report.arguments import Examples, Setting
from hkjax._report.lines import Finding, Line, Omission, attempt, cause
from hkjax._types import ArrayLike

# The Fisher–Rao norm runs all its examples at once, so their number bounds its memory.
_MOST_EXAMPLES = 4096


def complexity_findings(setting: Setting) -> Iterator[Finding]:
    """Measures of the weights, then of the model on the data and on the box."""
    network = setting.model.network
    shape = setting.box.shape
    yield from _measure(
        "Frobenius norm", lambda: complexity.frobenius_norm(network, input_shape=shape), note="squared"
    )
    if setting.initial is None:
        yield Omission("distance to initial", "pass initial, the model before training")
    else:
        distance = complexity.distance_to_init(network, setting.initial, input_shape=shape)
        yield from _measure("distance to initial", lambda: distance, note="squared")
    yield from _of_layers(setting)
    yield from attempt("Fisher–Rao norm", lambda: [_fisher_rao(setting)])
    yield from margin_findings(setting)
    regions = setting.regions
    if isinstance(regions, str):
        yield Omission("linear regions", regions)
    else:
        yield Line("complexity", "linear regions", len(regions), Kind.EXACT, note="on the box")
        yield Line(
            "complexity", "Lipschitz constant", regions.lipschitz_constant(), Kind.EXACT, note="on the box"
        )


def _of_layers(setting: Setting) -> Iterator[Finding]:
    """The measures that need a chain of layers."""
    network, activation = setting.model.network, setting.model.activation
    if is_weights_only(network):
        network = read_pairs(network)  # which `activation` has declared a plain MLP
    shape = setting.box.shape
    computations: dict[str, Callable[[], jax.Array]] = {
        "spectral norms": lambda: complexity.spectral_norms(network, method="upper_bound", input_shape=shape),
        "spectral complexity": lambda: complexity.spectral_complexity(
            network, reference=setting.initial, input_shape=shape
        ),
        "path norm": lambda: complexity.path_norm(network, input_shape=shape),
        "ranks": lambda: complexity.ranks(network, input_shape=shape),
        "kernel dimensions": lambda: complexity.kernel_dimensions(network, input_shape=shape),
        "Lipschitz bound": lambda: complexity.lipschitz_bound(
            network, input_shape=shape, activation=activation
        ),
    }
    try:
        layers = read_layers(network, input_shape=shape, activation=activation)
    except NotApplicableError as error:
        yield from (Omission(name, cause(error)) for name in computations)
        return
    upper_bounds = {"Lipschitz bound"}
    if not all(layer.has_kernel for layer in layers):
        upper_bounds |= {"spectral norms", "spectral complexity"}
    notes = {"path norm": "squared"}
    if setting.initial is not None:
        notes["spectral complexity"] = "from initial"
    for name, compute in computations.items():
        kind = Kind.UPPER_BOUND if name in upper_bounds else Kind.EXACT
        yield from _measure(name, functools.partial(in_one_program, compute), kind, notes.get(name, ""))


def _measure(
    name: str, compute: Callable[[], ArrayLike], kind: Kind = Kind.EXACT, note: str = ""
) -> list[Finding]:
    def line() -> Iterator[Finding]:
        value = np.asarray(compute()).tolist()
        if isinstance(value, list):
            yield Line("complexity", name, tuple(value), kind, note="by layer")
        else:
            yield Line("complexity", name, value, kind, note=note)

    return attempt(name, line)


def _fisher_rao(setting: Setting) -> Line:
    model = setting.model
    x, targets = setting.train.x, setting.train.targets
    kind = Kind.EXACT
    note = "squared"
    if len(x) > _MOST_EXAMPLES:
        rows = np.asarray(jax.random.permutation(setting.key, len(x)))[:_MOST_EXAMPLES]
        x, targets = x[rows], targets[rows]
        kind = Kind.ESTIMATE
        note = f"squared, on {len(rows):,} examples"
    loss = setting.task.loss
    value = in_one_program(
        lambda: complexity.fisher_rao(model.network, x, targets, loss, activation=model.activation)
    )
    return Line("complexity", "Fisher–Rao norm", float(value), kind, note=note)


def margin_findings(setting: Examples) -> Iterator[Finding]:
    if setting.train.classes is None:
        yield Omission("margins", "for classifiers only")
        return
    margins = setting.task.margins(setting.train.outputs, setting.train.classes)
    yield Line("complexity", "smallest margin", float(margins.min()), Kind.EXACT)
    yield Line("complexity", "median margin", float(np.median(margins)), Kind.EXACT)
