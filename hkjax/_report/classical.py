"""The classical bounds on the gap that the model and the data allow."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np

from hkjax import bounds
from hkjax._claims import Kind
from hkjax._complexity.norms import distance_to_init
from hkjax._jaxpr.bits import count_bits
from hkjax._jaxpr.tracing import in_one_program
from hkjax._networks.layers import read_layers
from hkjax._report.arguments import Examples, Setting
from hkjax._report.lines import Finding, Line, Omission, attempt, join_notes
from hkjax._report.risks import ERROR_RATE, Risk, Risks
from hkjax.bounds._fitted import count_standardised

_BITS_OF_A_SCALING = 2 * 64  # a column's mean and spread
_PREPARATION = "whatever prepared x and y"

_NEEDS_MORE_THAN_A_MODEL = {
    "variation risk": "needs bins fixed before the sample; see bounds.variation_risk",
    "Rademacher": "needs a class fixed before the sample; see bounds.rademacher and bounds.linear_class",
    "PAC-Bayes": "bounds a randomised model, and needs a prior; see bounds.train_pac_bayes",
    "stability": "depends on the training algorithm; see bounds.sgd_stability",
    "mutual information": "depends on the training algorithm; see bounds.mutual_information",
}


def classical_findings(setting: Setting, risks: Risks) -> Iterator[Finding]:
    """The bounds that need a bounded loss: the error rate, or a loss with a `loss_range`."""
    yield from held_out_findings(setting, risks)
    yield from _for_each_risk("finite class", functools.partial(_finite_class, setting), risks)
    for name, compute in (("VC", _vc), ("spectral margin", _spectral_margin)):
        if risks.error is None:
            yield Omission(name, "for classifiers only")
        else:
            yield from attempt(name, functools.partial(compute, name, setting, risks.error))
    yield from (Omission(name, reason) for name, reason in _NEEDS_MORE_THAN_A_MODEL.items())


def held_out_findings(examples: Examples, risks: Risks) -> Iterator[Finding]:
    """The test-set bounds, which hold for any model."""
    return _for_each_risk("test set", functools.partial(_test_set, examples), risks)


def _for_each_risk(
    theorem: str, compute: Callable[[str, Risk], Iterator[Finding]], risks: Risks
) -> Iterator[Finding]:
    bounded = [risk for risk in (risks.error, risks.loss) if risk and risk.loss_range]
    if not bounded:
        yield Omission(theorem, "the loss has to be bounded; pass loss_range if it is")
    for risk in bounded:
        name = theorem if risk is bounded[0] else f"{theorem} ({risk.name})"
        yield from attempt(name, functools.partial(compute, name, risk))


def _test_set(setting: Examples, name: str, risk: Risk) -> Iterator[Finding]:
    if risk.fresh is None or risk.gap is None:
        yield Omission(name, "needs test_data" if setting.test is None else risk.lack)
        return
    n = len(risk.fresh)
    if risk.name == ERROR_RATE:
        highest = float(bounds.clopper_pearson(n, risk.fresh.sum(), setting.delta))
        quantity, value = "gap", max(highest - risk.train, 0.0)
    else:
        quantity, value = "|gap|", abs(risk.gap) + float(bounds.hoeffding(n, setting.delta, risk.loss_range))
    yield _classical(
        name,
        setting,
        risk,
        quantity,
        value,
        f"that the test rows played no part in the model, the loss, its range or {_PREPARATION}",
    )


def _finite_class(setting: Setting, name: str, risk: Risk) -> Iterator[Finding]:
    train = setting.train
    # One more bit says whether a single output is positive above 0 or above ½.
    bits = count_bits(setting.model.program, "model") + 1
    bits += _BITS_OF_A_SCALING * (count_standardised(train.x) + count_standardised(train.targets))
    # Each program gets the share 2^(−bits) of δ, so its architecture too may depend on the sample.
    bound = bounds.finite_class(len(train.x), 1 << bits, setting.delta, risk.loss_range)
    assumes = (
        f"that only the {bits:,} bits of the traced model were fitted, and not the loss, its range or "
        f"{_PREPARATION}"
    )
    yield _classical(name, setting, risk, "|gap|", float(bound), assumes)


def _vc(name: str, setting: Setting, risk: Risk) -> Iterator[Finding]:
    model = setting.model
    dimension = setting.box.dim + 1  # the VC dimension of half-spaces
    layers = read_layers(model.network, input_shape=setting.box.shape, activation=model.activation)
    is_linear = all(layer.activation.name == "identity" for layer in layers)
    if not (is_linear and setting.task.num_outputs <= 2):
        yield Omission(name, "the dimension is known here only for a linear binary classifier; see bounds.vc")
    elif dimension > len(setting.train.x):
        yield Omission(name, f"there are fewer examples than the VC dimension, {dimension}")
    else:
        bound = bounds.vc(len(setting.train.x), dimension, setting.delta)
        assumes = f"that the columns, and {_PREPARATION} beyond rescaling, were fixed before the sample"
        yield _classical(name, setting, risk, "gap", float(bound), assumes)


def _spectral_margin(name: str, setting: Setting, risk: Risk) -> Iterator[Finding]:
    model, train = setting.model, setting.train
    assert train.classes is not None
    margins = setting.task.margins(train.outputs, train.classes)
    if setting.task.threshold or margins.max() <= 0:
        yield Omission(name, "needs scores whose sign or order gives the class, with some positive margin")
        return
    initial = setting.initial
    if initial is not None and not distance_to_init(model.network, initial, input_shape=setting.box.shape):
        yield Omission(name, "initial has the model's own weights; pass a copy made before training")
        return
    margin = float(np.median(margins[margins > 0]))
    bound = functools.partial(
        bounds.spectral_margin,
        model.network,
        train.x,
        train.classes,
        margin,
        setting.delta,
        reference=initial,
        activation=model.activation,
    )
    # The theorem starts from the ramp loss, which is above the training error.
    value = float(in_one_program(lambda: jnp.asarray(bound().terms["error_bound"]))) - risk.train
    fixed = "the architecture, its activations" + ("" if initial is None else ", initial")
    assumes = f"that {fixed} and {_PREPARATION} were fixed before the sample"
    line = _classical(name, setting, risk, "gap", value, assumes)
    if not line.is_vacuous and count_standardised(train.x):
        yield Omission(name, "x was standardised by the sample; take its mean and spread from other rows")
    else:
        yield line


def _classical(name: str, setting: Examples, risk: Risk, quantity: str, value: float, assumes: str) -> Line:
    assert risk.loss_range is not None
    low, high = risk.loss_range
    # The true risk lies in the loss's range, which bounds the gap without any theorem.
    trivial = high - risk.train if quantity == "gap" else max(high - risk.train, risk.train - low)
    assumptions = join_notes(f"assumes {assumes}", *setting.assumptions)
    note = join_notes(risk.describe_bound(quantity, 1 - setting.delta), assumptions)
    line = Line(
        "bounds",
        name,
        value,
        Kind.UPPER_BOUND,
        note=note,
        gap=risk.gap,
        risk=risk.name,
        failure=setting.delta,
    )
    return dataclasses.replace(line, is_vacuous=not value < trivial, assumptions=assumptions)
