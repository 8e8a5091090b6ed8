"""From a model, a loss and the data to the function whose gap is bounded."""

import math

import numpy as np

from hkjax._checks import as_labels, check_concrete
from hkjax._discrepancy.measures import Measure, MeasureLike, as_joint_measure, read_points, required_domain
from hkjax._koksma_hlawka.forms import Sample
from hkjax._koksma_hlawka.integrand import Integrand, flat_box
from hkjax._koksma_hlawka.labels import read_against_teacher, read_labels
from hkjax._losses.named import Loss
from hkjax._networks.layers import network_function
from hkjax._networks.parameters import is_weights_only
from hkjax._types import ActivationLike, ArrayLike, Function, LossLike, Network

_NUM_PROBES = 2048


def read_integrand(
    g: Network,
    points: ArrayLike,
    measure: MeasureLike,
    loss: LossLike | None,
    teacher: Network | None,
    labels: ArrayLike | None,
    activation: ActivationLike,
) -> tuple[Integrand, np.ndarray, Measure]:
    """The function whose gap is bounded, its points (each x followed by any label), and their measure."""
    x = read_points(points, measure)
    y = None
    rule: Loss | Function | None = None
    if loss is not None and labels is not None and teacher is None:
        predict = network_function(g, activation, "g")
        examples = x if x.ndim > 1 else x[:, None]
        y, measure, rule = read_labels(predict, examples, labels, measure, loss)
    elif labels is not None:
        y = np.asarray(as_labels("labels", labels, len(x), inputs="points", concrete=True))
    measure, joint = as_joint_measure(measure, x, y)
    box = required_domain(measure, joint)
    input_shape = x.shape[1:]
    if not input_shape:  # each x is a bare number
        input_shape = box.shape if y is None else (1,)
    if loss is not None and teacher is not None:
        target = network_function(teacher, activation if is_weights_only(teacher) else None, "teacher")
        rule = read_against_teacher(target, x.reshape(len(x), *input_shape), loss)
    if loss is not None and rule is None:
        raise ValueError("loss has nothing to compare g with. Pass a teacher or labels.")
    label_shape = None if y is None else y.shape[1:]
    integrand = Integrand(g, rule, teacher, activation, flat_box(box), input_shape, label_shape)
    return integrand, joint, measure


def observed_range(integrand: Integrand, sample: Sample) -> float:
    """The range of g over the points, random corners of the box, and random points inside it."""
    check_concrete("g", integrand.program)
    unit = np.random.default_rng(0).random((_NUM_PROBES, integrand.box.dim))
    unit[::2] = unit[::2].round()  # every other probe is a corner
    box = integrand.box
    probes = np.minimum(box.lower + unit * box.width, box.upper)
    values = integrand.values(np.concatenate([sample.points, probes]))
    return float(np.ptp(values)) if np.isfinite(values).all() else math.inf
