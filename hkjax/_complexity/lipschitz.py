"""Upper bounds on the Lipschitz constant of a network and of its loss."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._arrays import is_concrete
from hkjax._box import Box, Domain, as_box, flat_corners
from hkjax._checks import as_constant
from hkjax._complexity.operators import chain_lipschitz
from hkjax._errors import NotApplicableError
from hkjax._losses.named import Loss, Ranges, as_loss
from hkjax._networks.layers import Layer, network_function, read_layers, run_layers
from hkjax._networks.parameters import is_weights_only
from hkjax._promotion import standard_promotion
from hkjax._roots import safe_norm
from hkjax._types import ActivationLike, Array, ArrayLike, LossName, Network, Numeric

# Outputs are enclosed by their values at the centres of at most this many cells.
_MOST_CELLS = 4096


@standard_promotion()
def lipschitz_bound(
    network: Network,
    *,
    loss: LossName | Loss | None = None,
    domain: Domain | None = None,
    teacher: Network | None = None,
    teacher_lipschitz: ArrayLike | None = None,
    input_shape: int | Sequence[int] | None = None,
    activation: ActivationLike = None,
) -> jax.Array:
    """An upper bound on the Euclidean Lipschitz constant of a network, or of its loss.

    For the network f it is L = Π spectral norms × Π the activations' constants. With a `loss` whose
    gradient is at most a in the prediction and b in the label, it is that of

    - x ↦ loss(f(x), teacher(x)), if there is a `teacher`: a L + b L_teacher;
    - (x, y) ↦ loss(f(x), y), if `domain` holds x followed by y: sqrt(a² L² + b²);
    - x ↦ loss(f(x), y) for any fixed valid label y, otherwise: a L.

    Args:
        network: see `hkjax.complexity`, also for `input_shape` and `activation`.
        loss: summed over the outputs p: "squared" (p − y)², "absolute", "huber" (threshold 1),
            "hinge" max(0, 1 − y p), "logistic" softplus(p) − y p, or "cross_entropy" logsumexp(p) − y·p.
            The last three read labels 0/1 and ±1 alike.
        domain: a Box or a dimension. Needed wherever a or b depends on the range of the outputs.
        teacher: a network that gives the labels, or any function if `teacher_lipschitz` is given.
        teacher_lipschitz: an upper bound on the teacher's Lipschitz constant.

    Examples:
        >>> from hkjax import complexity
        >>> network = [([[3.0, 0.0], [0.0, 1.0]], None), ([[0.0], [2.0]], None)]
        >>> float(complexity.lipschitz_bound(network))
        6.0
        >>> float(complexity.lipschitz_bound(network, loss="absolute", teacher=network))
        12.0
    """
    box = None if domain is None else as_box(domain)
    if input_shape is None and box is not None:
        # With a loss and no teacher, a flat box may hold x followed by y.
        holds_only_inputs = teacher is not None or loss is None or len(box.shape) > 1
        if holds_only_inputs:
            input_shape = box.shape
    layers = read_layers(network, input_shape=input_shape, activation=activation)
    if teacher is None and teacher_lipschitz is not None:
        raise ValueError("teacher_lipschitz was given without a teacher. Pass the teacher too.")
    if loss is None:
        if teacher is not None:
            raise ValueError("teacher was given without a loss. Name one, such as loss='squared'.")
        return chain_lipschitz(layers)
    rule = as_loss(loss)
    if teacher is None:
        # A `Loss`, unlike a name, already says which labels it reads.
        if rule is not loss:
            rule = _for_box(rule, layers, box)
        return _against_labels(layers, rule, box)
    shape = (layers[0].sizes[0],) if input_shape is None else input_shape
    shared_activation = activation if is_weights_only(teacher) else None
    target, target_constant = _read_teacher(teacher, teacher_lipschitz, shape, shared_activation)
    return _against_teacher(layers, rule, box, target, target_constant)


def _for_box(loss: Loss, layers: list[Layer], box: Box | None) -> Loss:
    """The loss that reads 0/1 or ±1 labels, if the box's labels run over just those."""
    inputs = layers[0].sizes[0]
    if box is None or box.dim <= inputs or not is_concrete(box):
        return loss
    lower, upper = (corner[inputs:] for corner in flat_corners(box))
    is_two_classes = (upper == 1).all() and ((lower == 0).all() or (lower == -1).all())
    return loss.for_labels("domain", lower) if is_two_classes else loss


def _read_teacher(
    teacher: Network, constant: ArrayLike | None, shape: int | Sequence[int], activation: ActivationLike
) -> tuple[Callable[[jax.Array], Array], Array]:
    """The teacher as a function from flat inputs to flat outputs, and its Lipschitz constant."""
    if constant is None:
        layers = read_layers(teacher, input_shape=shape, activation=activation, name="teacher")
        return (lambda x: run_layers(layers, x)), chain_lipschitz(layers)
    constant = as_constant("teacher_lipschitz", constant)
    f = network_function(teacher, activation, "teacher")
    return (lambda x: jnp.ravel(f(x.reshape(shape)))), constant


def _against_teacher(
    layers: list[Layer],
    loss: Loss,
    box: Box | None,
    teacher: Callable[[jax.Array], Array],
    teacher_constant: Array,
) -> jax.Array:
    constant = chain_lipschitz(layers)
    inputs, outputs = _sizes(layers)
    labels = jax.eval_shape(teacher, jnp.zeros(inputs)).size
    if labels != outputs:
        raise ValueError(f"teacher has {labels} outputs but network has {outputs}. Make them equal.")
    if box is None:
        _require_bounded_slopes(loss, (-math.inf, math.inf), "Pass domain, the box of the inputs.")
        ranges = _unbounded(outputs, -math.inf, math.inf)
    else:
        centres, radius = _cells(box.lower.ravel(), box.upper.ravel())
        p, y = jax.vmap(lambda x: (run_layers(layers, x), teacher(x)))(centres)  # each (cells, outputs)
        # Within a cell, an output differs from that at the centre by at most its constant times the radius.
        ranges = Ranges(
            prediction=jnp.abs(p).max(0) + constant * radius,
            label_low=y.min(0) - teacher_constant * radius,
            label_high=y.max(0) + teacher_constant * radius,
            residual=jnp.abs(p - y).max(0) + (constant + teacher_constant) * radius,
        )
    in_prediction, in_label = map(safe_norm, loss.slopes(ranges))
    return in_prediction * constant + in_label * teacher_constant


def _against_labels(layers: list[Layer], loss: Loss, box: Box | None) -> jax.Array:
    constant = chain_lipschitz(layers)
    inputs, outputs = _sizes(layers)
    if box is None or box.dim == inputs:
        fix = f"Pass a domain of {inputs + outputs} coordinates (x, then y), or a teacher and a domain."
        _require_bounded_slopes(loss, loss.labels, fix, count=1)
        slopes_in_prediction, _ = loss.slopes(_unbounded(outputs, *loss.labels))
        slope = safe_norm(slopes_in_prediction)
        if loss.name == "cross_entropy":
            # Two probability vectors are at most √2 apart.
            slope = jnp.minimum(slope, math.sqrt(2))
        return constant * slope
    if box.dim != inputs + outputs:
        raise ValueError(
            f"domain has {box.dim} coordinates, but network has {inputs} inputs and {outputs} outputs. "
            f"Pass the box of x ({inputs}) or of x followed by y ({inputs + outputs})."
        )
    lower, upper = box.lower.ravel(), box.upper.ravel()
    centres, radius = _cells(lower[:inputs], upper[:inputs])
    p = jax.vmap(lambda x: run_layers(layers, x))(centres)  # (cells, outputs)
    low = p.min(0) - constant * radius
    high = p.max(0) + constant * radius
    label_low, label_high = lower[inputs:], upper[inputs:]
    ranges = Ranges(
        prediction=jnp.maximum(-low, high),
        label_low=label_low,
        label_high=label_high,
        residual=jnp.maximum(high - label_low, label_high - low),
    )
    in_prediction, in_label = map(safe_norm, loss.slopes(ranges))
    # x and y are separate coordinates, so the two parts of the gradient are orthogonal.
    return safe_norm(jnp.stack([in_prediction * constant, in_label]))


def _sizes(layers: list[Layer]) -> tuple[int, int]:
    inputs = layers[0].sizes[0]
    outputs = jax.eval_shape(lambda x: run_layers(layers, x), jnp.zeros(inputs)).size
    return inputs, outputs


def _unbounded(outputs: int, label_low: Numeric, label_high: Numeric) -> Ranges:
    """The ranges where nothing is known of the prediction."""
    return Ranges(*(jnp.full(outputs, float(end)) for end in (math.inf, label_low, label_high, math.inf)))


def _require_bounded_slopes(loss: Loss, labels: tuple[Numeric, Numeric], fix: str, count: int = 2) -> None:
    """Refuse a loss whose slope is unbounded in the prediction or, if `count` is 2, in the label."""
    with jax.ensure_compile_time_eval():
        slopes = loss.slopes(_unbounded(1, *labels))
        if not np.isfinite(slopes[:count]).all():
            raise NotApplicableError(
                f"loss has no Lipschitz constant unless its arguments are bounded. {fix}"
            )


def _cells(lower: Array, upper: Array) -> tuple[jax.Array, jax.Array]:
    """The centres of a regular grid of cells, and the distance from a centre to its corners."""
    dim = len(lower)
    side = int(_MOST_CELLS ** (1 / dim) + 1e-9)  # cells on each axis; a whole root may round to just below
    # One cell is set apart, since NumPy limits the number of axes.
    indices = np.indices((side,) * dim).reshape(dim, -1).T if side > 1 else np.zeros((1, dim))
    width = jnp.asarray(upper - lower) / side
    offsets = jnp.asarray(indices + 0.5, width.dtype) * width[None]  # (cells, dim)
    centres = jnp.asarray(lower)[None] + offsets
    return centres, safe_norm(width) / 2
