"""The model and the data of a report, checked before any slow work starts."""

import collections
import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from hkjax._box import Box, Domain, as_box, check_columns, check_inside, flat_corners
from hkjax._checks import as_labels, check_concrete
from hkjax._columns import as_numbers, is_frame, is_series
from hkjax._data.classes import Classes, read_classes
from hkjax._data.columns import column_names
from hkjax._data.frames import Header, read_frame
from hkjax._discrepancy.measures import (
    Measure,
    as_joint_measure,
    check_same_classes,
    read_points,
    required_domain,
    with_one_hot_classes,
)
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import precision_notes, trace
from hkjax._losses.named import CLASS_LOSSES
from hkjax._networks.layers import network_function
from hkjax._networks.parameters import is_weights_only, other_state, read_pairs, split_parameters
from hkjax._relu.regions import LinearRegions, linear_regions
from hkjax._report.task import Task, are_probabilities
from hkjax._types import ActivationLike, Array, ArrayLike, Function, LossLike, Network, Shape

_BATCH = 1024


@dataclasses.dataclass(frozen=True)
class Model:
    """A network as the caller gave it, and traced on one example."""

    name: str
    network: Network
    activation: ActivationLike
    function: Function
    program: Program

    def predict(self, x: np.ndarray) -> np.ndarray:
        """A row of outputs for each example."""
        outputs = np.asarray(_predict(self.program, x.astype(self.program.graph.input.dtype)))
        if not np.isfinite(outputs).all():
            raise ValueError(f"{self.name} gives NaN or infinite outputs on the data. Check its weights.")
        if np.abs(outputs).max() >= 2 / np.finfo(outputs.dtype).eps and self._gives_integers():
            raise ValueError(
                f"{self.name} gives integers that {outputs.dtype} would round. Subtract a typical value from "
                "them and from the labels."
            )
        return outputs.reshape(len(x), -1)

    def _gives_integers(self) -> bool:
        example = jax.ShapeDtypeStruct(*self.program.graph.input)
        return jax.dtypes.issubdtype(jax.eval_shape(self.function, example).dtype, np.integer)

    def assumption(self) -> str:
        """A sentence on how weights without their computation were read; otherwise nothing."""
        if not is_weights_only(self.network):
            return ""
        name = getattr(self.activation, "__name__", self.activation or "relu")
        doubt = "; pass activation, or the module, if that is wrong" if self.activation is None else ""
        return f" The weights are read as an MLP with {name}{doubt}."

    def arrays(self) -> list[Array]:
        """All the floating-point arrays that the network holds: none for a plain function."""
        held = read_pairs(self.network) if isinstance(self.network, list | tuple) else self.network
        parameters = split_parameters(held)[0]
        leaves = jax.tree.leaves((parameters, other_state(held)))
        return [x for x in leaves if hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, np.floating)]


class Columns(NamedTuple):
    """Inputs as they were read. `header` is None for an array."""

    numbers: np.ndarray
    is_category: tuple[bool, ...]
    header: Header | None


@dataclasses.dataclass(frozen=True)
class Split:
    """Training or test examples, with the model's outputs. `classes` is None for a regressor."""

    x: np.ndarray
    outputs: np.ndarray  # (examples, outputs)
    targets: np.ndarray  # (examples, outputs), with the classes of several outputs one-hot
    classes: np.ndarray | None  # an index for each example


@dataclasses.dataclass(frozen=True)
class Examples:
    """What the sections share that need only the model's outputs."""

    task: Task
    train: Split
    test: Split | None
    loss_range: tuple[float, float] | None
    delta: float
    key: jax.Array
    num_samples: int | None
    budget: float  # in seconds or so

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What any bound assumes of how the model is run."""
        return ()


@dataclasses.dataclass(frozen=True)
class Setting(Examples):
    """Everything that the sections of a report on a JAX model share."""

    model: Model
    teacher: Model | None
    initial: Network | None
    names: tuple[str, ...]
    is_category: tuple[bool, ...]  # by input
    box: Box
    is_box_given: bool
    measure: Measure | None

    @property
    def assumptions(self) -> tuple[str, ...]:
        return precision_notes(self.model.program.graph)

    @functools.cached_property
    def regions(self) -> LinearRegions | str:
        """The model's linear regions on the box, or why there are none."""
        if self.box.dim > 2:
            return "they are found for ReLU nets of one or two inputs"
        try:
            return linear_regions(self.model.network, self.box, activation=self.model.activation)
        except NotApplicableError:
            return "they are found for a chain of ReLU layers with at most 100,000 regions"


def read_model(name: str, network: Network, activation: ActivationLike, x: np.ndarray) -> Model:
    """Trace a network on examples like x's."""
    function = network_function(network, activation, name)
    example = jax.ShapeDtypeStruct(x.shape[1:], jax.dtypes.canonicalize_dtype(x.dtype))
    program = trace(function, example, name=name, origin="x")
    check_concrete(name, program)
    return Model(name, network, activation, function, program)


def read_teacher(teacher: Network, activation: ActivationLike, x: np.ndarray, num_outputs: int) -> Model:
    """A teacher given as weights alone shares the model's `activation`, as in `koksma_hlawka`."""
    model = read_model("teacher", teacher, activation if is_weights_only(teacher) else None, x)
    count = int(np.prod(model.program.graph.output.shape))
    if count != num_outputs:
        raise ValueError(f"teacher has {count} outputs but model has {num_outputs}. Make them equal.")
    return model


def read_columns(name: str, x: ArrayLike, like: Columns | None = None) -> Columns:
    """The inputs as numbers, with the codes of any training inputs `like`."""
    check_concrete(name, x)
    if not is_frame(x):
        numbers = as_numbers(name, x)
        return Columns(numbers, (False,) * math.prod(numbers.shape[1:]), None)
    frame = read_frame(name, x, like.header if like else None, "x")
    frame.check_declared()
    return Columns(frame.numbers, tuple(each.categories is not None for each in frame.columns), frame.header)


def read_inputs(
    name: str, x: ArrayLike, columns: Columns, measure: Measure | int | None, domain: Domain | None
) -> np.ndarray:
    """Inputs along the first axis. A vector of them is one column."""
    if isinstance(domain, Box):
        check_columns(name, column_names(x), domain)
    # A measure has names and categories to compare with those of x.
    inputs = read_points(columns.numbers if measure is None else x, measure, name=name)
    if len(inputs) < 2:
        raise ValueError(f"{name} has one example, which gives no standard error. Pass two or more.")
    return inputs[:, None] if inputs.ndim == 1 else inputs


def read_class_names(y: ArrayLike, outputs: np.ndarray, loss: LossLike | None) -> Classes | None:
    """The classes that the labels name, if they are no indices."""
    classes = read_classes("y", y, outputs.shape[1])
    if outputs.shape[1] > 1 or loss in CLASS_LOSSES or (classes is not None and not classes.is_numeric):
        return classes
    # For one output, two numbers may as well be a regressor's targets, and another loss says that they are.
    if loss is not None:
        return None
    has_both_signs = outputs.min() <= 0 < outputs.max()
    if classes is not None and (has_both_signs or are_probabilities(outputs)):
        return classes
    values = np.unique(labels := as_labels("y", y, len(outputs), concrete=True))
    is_pair = len(values) == 2 and (values == values.round()).all() and labels.size == len(labels) > 2
    if is_pair and values.tolist() not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"y has only the values {values[0]:g} and {values[1]:g}, which may be classes or quantities. "
            f'For a classifier pass y == {values[1]:g} as the labels, and for a regressor loss="squared".'
        )
    return None


def read_labels(
    name: str, y: ArrayLike, inputs: str, outputs: np.ndarray, classes: Classes | None
) -> np.ndarray:
    """A label for each row of outputs, with any named classes as indices."""
    if classes is None:
        return np.asarray(as_labels(name, y, len(outputs), inputs=inputs, concrete=True))
    indices = classes.indices(name, y)
    labels = as_labels(name, indices, len(outputs), inputs=inputs, concrete=True)
    classes.check_order(name, indices, outputs)
    return np.asarray(labels)


def make_split(task: Task, x: np.ndarray, outputs: np.ndarray, name: str, y: np.ndarray) -> Split:
    """Pair the outputs with the labels, which the argument `name` gave."""
    targets = task.targets(name, y)
    classes = task.classes(name, y) if task.is_classifier else None
    return Split(x, outputs, targets, classes)


def as_test_pair(test_data: tuple[ArrayLike, ArrayLike]) -> tuple[ArrayLike, ArrayLike]:
    if not (isinstance(test_data, tuple | list) and len(test_data) == 2):
        raise TypeError(f"test_data must be a pair, got {type(test_data).__name__}. Pass (x_test, y_test).")
    return test_data


def read_test(
    test_data: tuple[ArrayLike, ArrayLike], model: Model, task: Task, x: ArrayLike, like: Columns
) -> Split:
    """The test examples, checked against the training inputs `x` as the caller gave them."""
    x_test, y_test = as_test_pair(test_data)
    columns, expected = _columns(x_test), _columns(x)
    if columns and expected and columns != expected:
        raise ValueError("test_data's columns differ from x's, in name or order. Pass x_test[x.columns].")
    own = read_columns("test_data[0]", x_test, like)
    inputs = read_inputs("test_data[0]", x_test, own, None, None)
    shape = model.program.graph.input.shape
    if inputs.shape[1:] != shape:
        raise ValueError(f"test_data has examples of shape {inputs.shape[1:]}. Shape them like x's: {shape}.")
    outputs = model.predict(inputs)
    y = read_labels("test_data[1]", y_test, "test_data[0]", outputs, task.class_names)
    return make_split(task, inputs, outputs, "test_data[1]", y)


def input_names(x: ArrayLike, shape: Shape) -> tuple[str, ...]:
    """A distinct name for each coordinate: a DataFrame's columns, or else x[i]."""
    if not (columns := _columns(x)):
        return tuple(f"x[{', '.join(map(str, index))}]" for index in np.ndindex(shape))
    counts = collections.Counter(columns)
    return tuple(name if counts[name] == 1 else f"{name} [{i}]" for i, name in enumerate(columns))


def read_measure(measure: Measure | int, train: Split, task: Task, has_teacher: bool) -> tuple[Measure, Box]:
    """The measure as `koksma_hlawka` takes it, and the part of its box that holds the inputs."""
    dim = train.x[0].size
    if not has_teacher:
        check_same_classes(measure, task.class_names)
    if task.is_classifier and task.num_outputs > 1 and not has_teacher:
        if task.class_names is not None and task.class_names.is_numeric:
            values = np.array(task.class_names.names)
        else:
            values = np.arange(task.num_outputs)
        measure = with_one_hot_classes(measure, dim, values) or measure
    measure, points = as_joint_measure(measure, train.x, None if has_teacher else train.targets)
    lower, upper = flat_corners(required_domain(measure, points))
    # The inputs' coordinates come before any labels'.
    shape = train.x.shape[1:]
    return measure, Box(lower[:dim].reshape(shape), upper[:dim].reshape(shape))


def read_domain(domain: Domain | None, train: Split, test: Split | None) -> Box:
    """The caller's box, which has to hold the data, or else the smallest that does."""
    splits = {"x": train}
    if test is not None:
        splits["test_data"] = test
    if domain is None:
        return Box.from_data(np.concatenate([split.x for split in splits.values()]))
    box = as_box(domain)
    shape = train.x.shape[1:]
    if box.dim != train.x[0].size:
        raise ValueError(f"domain has {box.dim} coordinates. Shape it like one example of x: {shape}.")
    box = Box(box.lower.reshape(shape), box.upper.reshape(shape))
    for name, split in splits.items():
        check_inside(name, split.x, box)
    return box


def _columns(x: object) -> list[str]:
    """A DataFrame's columns, or a Series' name."""
    name = getattr(x, "name", None) if is_series(x) else None
    return [str(name)] if name else list(map(str, column_names(x)))


@jit_by_graph
def _predict(program: Program, x: Array) -> jax.Array:
    return jax.lax.map(program, x, batch_size=min(len(x), _BATCH))
