"""The function whose gap is bounded, on flat vectors, and what its weights prove about it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from hkjax._box import Box, flat_corners
from hkjax._complexity.lipschitz import lipschitz_bound
from hkjax._complexity.operators import activation_constants
from hkjax._devices import in_float64
from hkjax._errors import NotApplicableError
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.tracing import in_one_program, trace_in_float64
from hkjax._losses.named import Loss
from hkjax._networks.layers import network_function, read_layers
from hkjax._networks.parameters import is_weights_only, named_kernels
from hkjax._relu.net import Stage, compose, read_exact_stages
from hkjax._relu.regions import LinearRegions
from hkjax._types import ActivationLike, Array, Corner, Function, Network, Shape, Subset

Terms = dict[Subset, float]

_CHUNK = 4096
_MAX_REGIONS = 100_000
_FLOAT32_MARGIN = 1 + 1e-5  # spectral norms are computed in the weights' precision


@dataclasses.dataclass(frozen=True)
class Integrand:
    """g itself, x ↦ loss(g(x), teacher(x)), (x, y) ↦ loss(g(x), y), or (x, y) ↦ g(x, y)."""

    g: Network
    loss: Loss | Function | None
    teacher: Network | None
    activation: ActivationLike
    box: Box  # flat, of x followed by any y
    input_shape: Shape
    label_shape: Shape | None

    def __post_init__(self) -> None:
        has_labels = self.label_shape is not None
        if self.teacher is not None and has_labels:
            raise ValueError("teacher and labels were both given. Pass one source of labels.")
        if self.teacher is not None and self.loss is None:
            raise ValueError("teacher was given without a loss. Name one, such as loss='squared'.")

    @functools.cached_property
    def function(self) -> Callable[[jax.Array], jax.Array]:
        """One number from one flat point."""
        g: Function = network_function(self.g, self.activation, "g")
        if self.teacher is not None:
            teacher = network_function(self.teacher, self._teacher_activation, "teacher")
        if self.loss is not None:
            loss = self.loss if callable(self.loss) else _named_loss(self.loss)

        def at(point: jax.Array) -> jax.Array:
            x = point[: self._num_inputs].reshape(self.input_shape)
            if self.teacher is not None:
                value = loss(g(x), teacher(x))
            elif self.label_shape is not None:
                y = point[self._num_inputs :].reshape(self.label_shape)
                value = g(x, y) if self.loss is None else loss(g(x), y)
            else:
                value = g(x)
            if jnp.size(value) != 1:
                raise ValueError(f"g must give one number per example, not {jnp.shape(value)}; sum them")
            return jnp.reshape(value, ())

        return at

    @functools.cached_property
    def program(self) -> Program:
        """The function in float64."""
        try:
            return trace_in_float64(self.function, self.box.shape, name="g", origin="points")
        except (TypeError, ValueError) as error:
            message = str(error)
            if self.loss is None and self._has_target:
                message += " With labels, pass a loss, or a g of (x, y)."
            raise type(error)(message) from error.__cause__

    def values(self, points: np.ndarray) -> np.ndarray:
        """The function at each row, in chunks of one size so that it compiles once."""
        program = self.program
        chunks = []
        with in_float64():
            for start in range(0, len(points), _CHUNK):
                chunk = np.resize(points[start : start + _CHUNK], (_CHUNK, points.shape[1]))
                chunks.append(np.asarray(_evaluate(program, chunk.astype(program.graph.input.dtype))))
        return np.concatenate(chunks, dtype=np.float64)[: len(points)]

    def lipschitz_bound(self) -> float:
        """An upper bound from the weights; a NotApplicableError says why there is none."""
        if callable(self.loss) or (self.loss is None and self.label_shape is not None):
            raise NotApplicableError("the loss is a function, and only the named losses have known slopes.")
        shape = self.input_shape or (1,)
        _check_readable("g", self.g, shape, self.activation)
        if self.teacher is not None:
            _check_readable("teacher", self.teacher, shape, self._teacher_activation)
        bound = functools.partial(
            lipschitz_bound,
            self.g,
            loss=self.loss,
            domain=self.box,
            teacher=self.teacher,
            input_shape=shape,
            activation=self.activation,
        )
        # In float32, a box far from the origin may lose its width, and the loss its slope.
        with in_float64():
            return float(in_one_program(bound)) * _FLOAT32_MARGIN

    def exact_variation(self, anchor: Corner) -> Terms | None:
        """The variation of a ReLU net, or of its absolute error, on at most two coordinates."""
        loss_name = getattr(self.loss, "name", self.loss)
        exact_loss_name = "absolute" if self._has_target else None
        if self.box.dim > 2 or loss_name != exact_loss_name:
            return None
        try:
            regions = LinearRegions(self._stages(), self.box, _MAX_REGIONS)
        except NotApplicableError:  # not such a net, or one with too many regions
            return None
        return regions.hardy_krause(anchor).by_subset

    def _stages(self) -> list[Stage]:
        shape = self.input_shape or (1,)
        stages = read_exact_stages(self.g, shape, self.activation)
        if self.teacher is not None:
            teacher_stages = read_exact_stages(self.teacher, shape, self._teacher_activation)
            return _absolute_difference(stages, teacher_stages)
        if self.label_shape is not None:
            # The box has two coordinates at most, so x and y are one each.
            pick_x, pick_y = np.eye(2)[:, :1], np.eye(2)[:, 1:]
            prediction = compose(pick_x, np.zeros(1), stages)
            label = [Stage(pick_y, np.zeros(1), None)]
            return _absolute_difference(prediction, label)
        return stages

    @property
    def _has_target(self) -> bool:
        return self.teacher is not None or self.label_shape is not None

    @property
    def _num_inputs(self) -> int:
        return int(np.prod(self.input_shape))

    @property
    def _teacher_activation(self) -> ActivationLike:
        return self.activation if is_weights_only(self.teacher) else None


def flat_box(box: Box) -> Box:
    """The box with float64 vectors as corners."""
    return Box(*flat_corners(box))


@jit_by_graph
def _evaluate(program: Program, points: Array) -> jax.Array:
    return program.on_batch(points)


def _check_readable(name: str, model: Network, shape: Shape, activation: ActivationLike) -> None:
    """Refuse, in the caller's terms, a model whose Lipschitz constant does not follow from its layers."""
    try:
        activation_constants(read_layers(model, input_shape=shape, activation=activation, name=name))
    except NotApplicableError as error:
        if named_kernels(model, name) is None:
            reason = f"{name} is a plain function, and no Lipschitz constant can be read from its operations."
        else:
            reason = f"no Lipschitz constant follows from {name}'s weights: {error}"
        raise NotApplicableError(reason) from error


def _named_loss(rule: Loss) -> Function:
    def loss(prediction: Array, label: Array) -> Array:
        if jnp.size(prediction) != jnp.size(label):
            raise ValueError(
                f"g has {jnp.size(prediction)} outputs but a label has {jnp.size(label)}; "
                "pass one target for each output"
            )
        return rule.value(jnp.ravel(prediction), jnp.ravel(label))

    return loss


def _absolute_difference(first: list[Stage], second: list[Stage]) -> list[Stage]:
    """Σ |first − second| as one net, which runs the two side by side."""
    outputs = len(first[-1].bias)
    depth = max(len(first), len(second))
    identity = np.eye(outputs)
    unchanged = Stage(identity, np.zeros(outputs), None)
    padded = [net + [unchanged] * (depth - len(net)) for net in (first, second)]
    stages = [_side_by_side(*pair) for pair in zip(*padded, strict=True)]
    inputs = len(first[0].kernel)
    both = compose(np.tile(np.eye(inputs), 2), np.zeros(2 * inputs), stages)  # each net gets a copy of x
    # A leaky ReLU of slope −1 is the absolute value.
    distances = Stage(np.vstack([identity, -identity]), np.zeros(outputs), -1.0)
    total = Stage(np.ones((outputs, 1)), np.zeros(1), None)
    return [*both, distances, total]


def _side_by_side(first: Stage, second: Stage) -> Stage:
    slopes = [
        np.broadcast_to(1.0 if each.slope is None else each.slope, len(each.bias)) for each in (first, second)
    ]
    return Stage(
        scipy.linalg.block_diag(first.kernel, second.kernel),
        np.concatenate([first.bias, second.bias]),
        np.concatenate(slopes) if first.has_kink or second.has_kink else None,
    )
