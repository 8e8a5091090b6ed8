"""Putting Flax modules in evaluation mode, and telling from their computation when that has failed."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from hkjax._errors import TrainingModeError
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.registry import Role, known, role_of
from hkjax._networks import batch_norm
from hkjax._types import Array, Function, PyTree

if TYPE_CHECKING:
    from flax import linen, nnx

# The names by which Flax code conventionally selects its mode, with their values in evaluation.
FLAGS = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}
_LAYER_FLAGS = ("deterministic", "use_running_average")


def with_flags(method: Function, call_kwargs: dict[str, object]) -> dict[str, object]:
    """The arguments, with the evaluation value of each flag that the method takes and they leave out."""
    accepted = inspect.signature(method).parameters
    return {name: value for name, value in FLAGS.items() if name in accepted} | call_kwargs


def nnx_modules(module: nnx.Module) -> list[nnx.Module]:
    """An NNX module and those inside it."""
    from flax import nnx

    return [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.Module)]


def nnx_copy(module: nnx.Module) -> Function:
    """A copy in evaluation mode, whose Flax layers stay in it whatever flags they are called with."""
    from flax import nnx

    copy = nnx.merge(*nnx.split(module), copy=True)
    norms = [layer for layer in nnx_modules(copy) if isinstance(layer, nnx.BatchNorm)]
    training = {id(layer) for layer in norms if not layer.use_running_average}
    copy.eval()
    for layer in nnx_modules(copy):
        if isinstance(layer, nnx.BatchNorm | nnx.Dropout | nnx.MultiHeadAttention):
            follows_batch = id(layer) in training and batch_norm.is_asked_for()
            object.__setattr__(layer, "__class__", _always_evaluating(type(layer), follows_batch))
    return cast(Function, copy)


@functools.cache
def _always_evaluating(
    layer_class: type[nnx.BatchNorm | nnx.Dropout | nnx.MultiHeadAttention], follows_batch: bool
) -> type:
    original: Function = layer_class.__call__

    @functools.wraps(original)
    def call(self: nnx.BatchNorm, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if follows_batch:
            args, kwargs = _renormalised(self, args, kwargs, self.mean[...], self.var[...])
        bound = inspect.signature(original).bind(self, *args, **kwargs)
        bound.arguments |= {name: True for name in _LAYER_FLAGS if name in bound.arguments}
        # A subclass may take the flags among its **kwargs.
        return original(
            *bound.args, **(bound.kwargs | {name: True for name in _LAYER_FLAGS if name in bound.kwargs})
        )

    return types.new_class(
        layer_class.__name__, (layer_class,), exec_body=lambda own: own.update(__call__=call)
    )


def force_linen_layer(
    method: Function,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    context: linen.module.InterceptorContext,
) -> PyTree:
    """An interceptor that switches Linen's own layers to evaluation, even where training is hard-coded."""
    layer = context.module
    flags = [name for name in _LAYER_FLAGS if hasattr(layer, name)]
    if context.method_name != "__call__" or not flags or not type(layer).__module__.startswith("flax."):
        return method(*args, **kwargs)
    if hasattr(layer, "use_running_average") and batch_norm.is_asked_for():
        running: list[Array] = [layer.get_variable("batch_stats", name) for name in ("mean", "var")]
        args, kwargs = _renormalised(cast("linen.BatchNorm", layer), args, kwargs, *running)
    bound = inspect.signature(context.orig_method).bind(*args, **kwargs)
    for name in flags:
        # `apply` works on clones, so the user's layer keeps its setting.
        object.__setattr__(layer, name, True)
        bound.arguments.pop(name, None)
    return method(*bound.args, **bound.kwargs)


def _renormalised(
    layer: nnx.BatchNorm | linen.BatchNorm,
    args: tuple[PyTree, ...],
    kwargs: dict[str, PyTree],
    mean: Array,
    variance: Array,
) -> tuple[tuple[PyTree, ...], dict[str, PyTree]]:
    """The arguments of a BatchNorm, with the input that gives it a batch's statistics."""
    x = batch_norm.renormalised(args[0] if args else kwargs["x"], layer.axis, mean, variance, layer.epsilon)
    return (x, *args[1:]), {name: value for name, value in kwargs.items() if name != "x"}


def mixes_examples(graph: Graph) -> bool:
    """Whether one example of a batch affects another. The batch's size must divide no other axis."""
    batch_size = graph.input.shape[0]

    def batch_axes(slot: int) -> set[int]:
        return {axis for axis, side in enumerate(graph.slots[slot].shape) if side and side % batch_size == 0}

    without_batch = 0  # values that are made from a batch and have no axis for it
    for step in graph.main.all_steps():
        batched = [slot for slot in step.inputs if slot in graph.varying and batch_axes(slot)]
        if not batched or step.bodies:  # A body is judged by its own steps.
            continue
        record = known(step.name)
        if record.mixes_along and batch_axes(batched[0]).intersection(record.mixes_along(step.params)):
            return True
        # On a batch of one, a reduction over every axis is that of the example, unless that is one number.
        is_total = record.is_reduction and not graph.slots[step.outputs[0]].shape
        if not (is_total and graph.slots[batched[0]].size > batch_size):
            without_batch += sum(not batch_axes(slot) for slot in step.outputs)
    # A Python loop takes the batch apart into all its examples, to treat each alone.
    return 0 < without_batch < batch_size


def draws_random_numbers(graph: Graph) -> bool:
    """Whether the output depends on a random draw."""
    return any(role_of(step) is Role.RANDOM for step in graph.main.all_steps())


def training_mode_error(symptom: str, way_out: str, modules: Iterable[object]) -> TrainingModeError:
    """The refusal of a module that still acts as in training, naming the flags that may be the cause."""
    flags = {
        f"{name}={parameter.default!r} of {type(module).__name__}.__call__"
        for module in modules
        if callable(module)
        for name, parameter in inspect.signature(module.__call__).parameters.items()
        if isinstance(parameter.default, bool) and not type(module).__module__.startswith("flax.")
    }
    suspects = f" (see {', '.join(sorted(flags))})" if flags else ""
    return TrainingModeError(
        f"The module {symptom}, as in training mode{suspects}. Give its train flag the evaluation value, as "
        f"the default or through hkjax.from_flax(module, flag=value). {way_out}"
    )
