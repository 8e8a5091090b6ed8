"""Labels as coordinates of the box, and the loss that reads them so."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._checks import as_labels
from hkjax._complexity.losses import Loss, as_loss
from hkjax._data.classes import read_classes
from hkjax._discrepancy.measures import as_joint_measure, required_domain, with_one_hot_classes
from hkjax._jaxpr.tracing import trace

_MOST_ROWS = 4096  # on which g is run to check the order of the classes


class Labelled(NamedTuple):
    """What `koksma_hlawka` was given, in the terms of the inequality."""

    labels: np.ndarray
    measure: Any
    loss: Loss | Callable[[Any, Any], Any]


def read_labels(
    predict: Callable[[Any], Any], x: np.ndarray, labels: Any, measure: Any, loss: Any
) -> Labelled:
    """Read the labels of the examples `x`, whose predictions `loss` is to compare them with."""
    loss = loss if callable(loss) else as_loss(loss)
    program = trace(predict, jnp.asarray(x[0]), name="g", origin="points")
    output = jax.ShapeDtypeStruct(*program.graph.output)
    takes_index = callable(loss) and _needs_integer_label(loss, output)
    has_classes = takes_index or (isinstance(loss, Loss) and (loss.is_for_classes or output.size > 1))
    classes = read_classes("labels", labels, output.size)
    # Numbers from 1 to K are classes only for a loss that takes classes.
    classes = classes if classes and (has_classes or not classes.is_numeric) else None
    values = np.arange(max(output.size, 2), dtype=np.float64)  # each class's coordinate
    if classes is not None and classes.is_numeric:
        values = np.array(classes.names, np.float64)
    elif classes is not None:
        labels = classes.indices("labels", labels)
    y = as_labels("labels", labels, len(x), inputs="points", concrete=True)
    if classes is not None and classes.is_sorted_text:
        classes.check_order("labels", labels[:_MOST_ROWS], program.on_batch(jnp.asarray(x[:_MOST_ROWS])))
    if len(values) == 2 and np.isin(y, (-1, 1)).all() and (y == -1).any():
        values = np.array([-1.0, 1.0])
    if has_classes and y.size == len(y) and (takes_index or output.size > 1):
        return _with_classes(
            x, y.ravel(), values, measure, _summed(loss, len(values)) if takes_index else loss
        )
    if not (isinstance(loss, Loss) and loss.is_for_classes):
        return Labelled(y, measure, loss)
    if classes is not None:
        return Labelled(y, measure, loss.reading(*values))
    # Positive labels alone do not show the convention, but the measure's box does.
    lowest = required_domain(*as_joint_measure(measure, x, y)).lower.ravel()[x[0].size :]
    return Labelled(y, measure, loss.for_labels("labels", lowest.clip(-1, 1) if (y == 1).all() else y))


def read_against_teacher(teacher: Callable[[Any], Any], x: np.ndarray, loss: Any) -> Any:
    """The loss, reading 0/1 and ±1 alike if those are the teacher's answers."""
    loss = loss if callable(loss) else as_loss(loss)
    if callable(loss) or not loss.is_for_classes:
        return loss
    program = trace(teacher, jnp.asarray(x[0]), name="teacher", origin="points")
    answers = np.asarray(program.on_batch(jnp.asarray(x[:_MOST_ROWS])))
    is_hard = np.isin(answers, (0, 1)).all() or np.isin(answers, (-1, 1)).all()
    return loss.for_labels("teacher", answers) if is_hard else loss


def _needs_integer_label(loss: Callable[[Any, Any], Any], output: jax.ShapeDtypeStruct) -> bool:
    """Whether the caller's loss indexes by its label."""

    def runs(dtype: type) -> bool:
        try:
            jax.eval_shape(lambda p, y: loss(p, y), output, jax.ShapeDtypeStruct((), dtype))
        except (TypeError, ValueError, IndexError):
            return False
        return True

    return not runs(np.float32) and runs(np.int32)


def _summed(loss: Any, count: int) -> Callable[[Any, Any], Any]:
    """A loss of a class index as one of a one-hot row. The inequality holds for any such extension."""
    return lambda p, row: sum(row[k] * loss(p, jnp.asarray(k, np.int32)) for k in range(count))


def _with_classes(x: np.ndarray, y: np.ndarray, values: np.ndarray, measure: Any, loss: Any) -> Labelled:
    if not np.isin(y, values).all():
        raise ValueError(
            f"labels has the value {y[~np.isin(y, values)][0]:g}, which is no class of g's {len(values)} "
            "outputs. Pass indices from 0, or one target for each output."
        )
    if (converted := with_one_hot_classes(measure, x[0].size, values)) is not None:
        return Labelled((y[:, None] == values).astype(np.float64), converted, loss)
    value = loss.value if isinstance(loss, Loss) else loss

    # The measure keeps the class as one coordinate, so Lagrange's polynomials make the one-hot row.
    def interpolated(prediction: jax.Array, label: jax.Array) -> jax.Array:
        others = [np.delete(values, k).tolist() for k in range(len(values))]
        row = [
            jnp.stack([(label - o) / (own - o) for o in rest]).prod()
            for own, rest in zip(values.tolist(), others, strict=True)
        ]
        return value(prediction, jnp.stack(row))

    return Labelled(y, measure, interpolated)
