"""Labels as coordinates of the box, and the loss that reads them so."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import as_labels, is_too_fine
from hkjax._data.classes import read_classes
from hkjax._discrepancy.measures import (
    MeasureLike,
    as_joint_measure,
    check_same_classes,
    required_domain,
    with_one_hot_classes,
)
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.tracing import trace
from hkjax._losses.named import Loss, as_loss
from hkjax._promotion import standard_promotion
from hkjax._types import ArrayLike, Function, LossLike

_MOST_ROWS = 4096  # on which g is run to check the order of the classes


class Labelled(NamedTuple):
    """What `koksma_hlawka` was given, in the terms of the inequality."""

    labels: np.ndarray
    measure: MeasureLike
    loss: Loss | Function


def read_labels(
    predict: Function, x: np.ndarray, labels: ArrayLike, measure: MeasureLike, loss: LossLike | Loss
) -> Labelled:
    """Read the labels of the examples `x`, whose predictions `loss` is to compare them with."""
    loss = loss if callable(loss) else as_loss(loss)
    example = jnp.asarray(x[0])
    # The caller's own loss may take several arrays, of which the first then has the scores.
    score = (lambda point: jax.tree.leaves(predict(point))[0]) if callable(loss) else predict
    program = trace(score, example, name="g", origin="points")
    output = jax.ShapeDtypeStruct(*program.graph.output)
    takes_index = callable(loss) and _needs_integer_label(loss, predict, example)
    has_classes = takes_index or (isinstance(loss, Loss) and (loss.is_for_classes or output.size > 1))
    classes = read_classes("labels", labels, output.size)
    # Numbers from 1 to K are classes only for a loss that takes classes.
    if classes is not None and classes.is_numeric and not has_classes:
        classes = None
    check_same_classes(measure, classes)
    values = np.arange(max(output.size, 2), dtype=np.float64)  # each class's coordinate
    if classes is not None and classes.is_numeric:
        values = np.array(classes.names, np.float64)
    elif classes is not None:
        labels = classes.indices("labels", labels)
    y = np.asarray(as_labels("labels", labels, len(x), inputs="points", concrete=True))
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(float))
    if any(is_too_fine(column, dtype) for column in y.reshape(len(y), -1).T):
        raise NotApplicableError(
            f"The labels are too large for their spread to be coordinates in {dtype}. Subtract a typical "
            "value from them and from the predictions, or use x64 mode."
        )
    if classes is not None and classes.is_sorted_text:
        scores = program.on_batch(jnp.asarray(x[:_MOST_ROWS]))
        classes.check_order("labels", np.asarray(labels)[:_MOST_ROWS], scores)
    if len(values) == 2 and np.isin(y, (-1, 1)).all() and (y == -1).any():
        values = np.array([-1.0, 1.0])
    is_one_number_each = y.size == len(y)
    if has_classes and is_one_number_each and (takes_index or output.size > 1):
        if takes_index and callable(loss):
            loss = _summed(loss, len(values))
        return _with_classes(x, y.ravel(), values, measure, loss)
    if not (isinstance(loss, Loss) and loss.is_for_classes):
        return Labelled(y, measure, loss)
    if classes is not None:
        return Labelled(y, measure, loss.reading(*values))
    # Positive labels alone do not show the convention, but the measure's box does.
    box = required_domain(*as_joint_measure(measure, x, y))
    lowest_labels = box.lower.ravel()[x[0].size :]
    shown = lowest_labels.clip(-1, 1) if (y == 1).all() else y
    return Labelled(y, measure, loss.for_labels("labels", shown))


def read_against_teacher(teacher: Function, x: np.ndarray, loss: LossLike | Loss) -> Loss | Function:
    """The loss, reading 0/1 and ±1 alike if those are the teacher's answers."""
    loss = loss if callable(loss) else as_loss(loss)
    if callable(loss) or not loss.is_for_classes:
        return loss
    program = trace(teacher, jnp.asarray(x[0]), name="teacher", origin="points")
    answers = np.asarray(program.on_batch(jnp.asarray(x[:_MOST_ROWS])))
    is_hard = np.isin(answers, (0, 1)).all() or np.isin(answers, (-1, 1)).all()
    return loss.for_labels("teacher", answers) if is_hard else loss


@standard_promotion()
def _needs_integer_label(loss: Function, predict: Function, example: jax.Array) -> bool:
    """Whether the caller's loss indexes by its label."""

    def runs(dtype: type) -> bool:
        try:
            jax.eval_shape(lambda x, y: loss(predict(x), y), example, jax.ShapeDtypeStruct((), dtype))
        except (TypeError, ValueError, IndexError):
            return False
        return True

    return not runs(np.float32) and runs(np.int32)


def _summed(loss: Function, count: int) -> Function:
    """A loss of a class index as one of a one-hot row. The inequality holds for any such extension."""
    return lambda p, row: sum(row[k] * loss(p, jnp.asarray(k, np.int32)) for k in range(count))


def _with_classes(
    x: np.ndarray, y: np.ndarray, values: np.ndarray, measure: MeasureLike, loss: Loss | Function
) -> Labelled:
    if not np.isin(y, values).all():
        raise ValueError(
            f"labels has the value {y[~np.isin(y, values)][0]:g}, which is no class of g's {len(values)} "
            "outputs. Pass indices from 0, or one target for each output."
        )
    if (converted := with_one_hot_classes(measure, x[0].size, values)) is not None:
        one_hot = (y[:, None] == values).astype(np.float64)
        return Labelled(one_hot, converted, loss)
    value = loss.value if isinstance(loss, Loss) else loss

    # The measure keeps the class as one coordinate, so Lagrange's polynomials make the one-hot row.
    def interpolated(prediction: jax.Array, label: jax.Array) -> jax.Array:
        row = []
        for k, own in enumerate(values.tolist()):
            others = np.delete(values, k).tolist()
            factors = [(label - other) / (own - other) for other in others]
            row.append(jnp.stack(factors).prod())  # 1 at this class, and 0 at the others
        return value(prediction, jnp.stack(row))

    return Labelled(y, measure, interpolated)
