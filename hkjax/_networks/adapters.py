"""Models as plain functions of one example, in evaluation mode."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

import jax
import jax.numpy as jnp

from hkjax._data.tables import is_pytree
from hkjax._jaxpr.builder import as_program
from hkjax._jaxpr.graph import Graph
from hkjax._networks import evaluation, train_states
from hkjax._networks.calling import as_arguments
from hkjax._networks.fitted import is_fitted_model
from hkjax._types import Function, PyTree, TrainState

if TYPE_CHECKING:
    from flax import linen, nnx

_BATCH_SIZES = (1009, 1013, 1019)


def from_flax(
    module: nnx.Module | linen.Module | TrainState,
    variables: Mapping[str, PyTree] | None = None,
    **call_kwargs: object,
) -> Function:
    """Turn a Flax NNX or Linen module into a function of one example, in evaluation mode.

    Dropout is off and BatchNorm uses its running statistics. The module's mode, statistics and
    random streams stay as they are. An NNX module's weights are read at each call, so the function
    follows optimiser updates. A module that maps batches to batches is given a batch of one.
    One that still takes statistics across its batch, or draws from its random streams, is refused.
    The example may be several arguments, or a tuple or mapping of arrays.

    Args:
        module: an NNX or Linen module, or a TrainState.
        variables: for Linen, what `module.init` returns, or only its "params" entry.
        **call_kwargs: passed on to the module. Arguments named `train`, `training`, `is_training`,
            `deterministic` or `use_running_average` default to their evaluation values, and an NNX
            module that requires `rngs` is given some.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> from flax import nnx
        >>> f = hkjax.from_flax(nnx.Linear(3, 2, rngs=nnx.Rngs(0)))
        >>> f(jnp.ones(3)).shape
        (2,)
    """
    model = train_states.unwrap(module)
    if is_linen_module(model):
        return _linen_function(model, variables, call_kwargs)
    if not (is_nnx_module(model) or train_states.is_train_state(model)):
        raise TypeError(
            f"module must be a Flax NNX or Linen module, or a TrainState; got {type(module).__name__}. "
            "Plain functions and Equinox modules need no adapter: pass them as they are."
        )
    if variables is not None:
        raise ValueError("variables is for Linen: an NNX module holds its own weights. Leave it out.")
    if is_nnx_module(model):
        return _nnx_function(model, call_kwargs)
    apply = train_states.applied_to_variables(cast(TrainState, model))
    return _applied(
        apply,
        train_states.linen_variables(cast(TrainState, model)),
        evaluation.with_flags(vars(model)["apply_fn"], call_kwargs),
        _without_first(vars(model)["apply_fn"]),
    )


def as_function(f: object, name: str = "f") -> Function:
    """A function of one example from whatever the public calls accept as one."""
    if is_nnx_module(f) or train_states.is_train_state(f) or (is_linen_module(f) and f.scope is not None):
        return from_flax(f)
    if is_linen_module(f):
        raise TypeError(f"{name} is a Linen module without weights. Pass hkjax.from_flax(module, variables).")
    if is_fitted_model(f):
        raise TypeError(
            f"{name} is a {type(f).__name__}, whose operations JAX cannot read. Pass a JAX model. For "
            "hkjax's estimators that is model_, and their proof of signs is verdict_."
        )
    if not callable(f):
        raise TypeError(
            f"{name} must be a function of one example or an NNX module, got {type(f).__name__}. "
            "Weights alone do not give the activations: for Linen pass hkjax.from_flax(module, variables)."
        )
    if _is_module_of("equinox", f):
        return sys.modules["equinox"].nn.inference_mode(f)
    return f


def is_nnx_module(value: object) -> TypeGuard[nnx.Module]:
    """Whether the value is a Flax NNX module."""
    return _is_module_of("flax.nnx", value)


def is_linen_module(value: object) -> TypeGuard[linen.Module]:
    """Whether the value is a Flax Linen module."""
    return _is_module_of("flax.linen", value)


def _is_module_of(library: str, value: object) -> bool:
    # No instance can exist unless its library is loaded already.
    return library in sys.modules and isinstance(value, sys.modules[library].Module)


def _nnx_function(module: nnx.Module, call_kwargs: dict[str, object]) -> Function:
    from flax import nnx

    if not callable(module):
        raise TypeError(f"module ({type(module).__name__}) has no __call__. Wrap its method in a function.")
    kwargs = evaluation.with_flags(module.__call__, call_kwargs)
    needs_rngs = "rngs" not in kwargs and _needs_rngs(module)

    def function(x: PyTree, *more: PyTree) -> PyTree:
        used_streams: list[bool] = []

        def call(x: PyTree) -> PyTree:
            # Copied inside the call, so that it sees traced weights and absorbs any mutation.
            copy = evaluation.nnx_copy(module)
            own = {"rngs": nnx.Rngs(0)} if needs_rngs else {}
            given = {name: nnx.clone(each) for name, each in kwargs.items() if isinstance(each, nnx.Rngs)}
            counts = jax.tree.leaves(nnx.state((copy, own), nnx.RngCount))
            arguments, named = as_arguments(module.__call__, x)
            result = copy(*arguments, **named, **(kwargs | given | own))
            used_streams.extend(
                map(operator.is_not, counts, jax.tree.leaves(nnx.state((copy, own), nnx.RngCount)))
            )
            return result

        def check(graph: Graph) -> None:
            # Random numbers from a fixed key are constants, and a stream's draw may go unused.
            if any(used_streams) and evaluation.draws_random_numbers(graph):
                way_out = "To measure one fixed draw, pass rngs= there."
                raise evaluation.training_mode_error(
                    "draws random numbers", way_out, evaluation.nnx_modules(module)
                )

        return _call_on_one_example(call, _as_example(x, more), evaluation.nnx_modules(module), check)

    return function


def _needs_rngs(module: nnx.Module) -> bool:
    """Whether the module takes `rngs`, and it or a module inside it has no default for them."""

    def parameter(each: nnx.Module) -> inspect.Parameter | None:
        return inspect.signature(each.__call__).parameters.get("rngs") if callable(each) else None

    taken = filter(None, map(parameter, evaluation.nnx_modules(module)))
    # Newer versions of `nnx.Sequential` take them among any other keywords.
    passes_keywords = callable(module) and inspect.getfullargspec(module.__call__).varkw is not None
    accepts = passes_keywords or parameter(module) is not None
    return accepts and any(each.default is each.empty for each in taken)


def _linen_function(module: linen.Module, variables: object, call_kwargs: dict[str, object]) -> Function:
    if variables is None and module.scope is not None:
        module, variables = module.unbind()
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must hold the Linen module's weights, got {type(variables).__name__}. "
            "Pass what module.init returns."
        )
    if "params" not in variables and "batch_stats" not in variables:
        variables = {"params": variables}
    kwargs = call_kwargs if "method" in call_kwargs else evaluation.with_flags(module.__call__, call_kwargs)
    method = call_kwargs.get("method", "__call__")
    own = getattr(module, method) if isinstance(method, str) else _without_first(cast(Function, method))
    return _applied(module.apply, variables, kwargs, method if inspect.ismethod(method) else own)


def _applied(
    apply: Function, variables: Mapping[str, PyTree], kwargs: dict[str, object], method: Function
) -> Function:
    """`method` has the parameters that the inputs go to."""
    from flax import linen

    def function(x: PyTree, *more: PyTree) -> PyTree:
        modules: list[linen.Module] = []

        def intercept(
            method: Function,
            args: tuple[object, ...],
            kwargs: dict[str, object],
            context: linen.module.InterceptorContext,
        ) -> PyTree:
            modules.append(context.module)
            return evaluation.force_linen_layer(method, args, kwargs, context)

        def call(x: PyTree) -> PyTree:
            arguments, named = as_arguments(method, x)
            with linen.intercept_methods(intercept):
                return apply(variables, *arguments, **named, **kwargs)

        return _call_on_one_example(call, _as_example(x, more), modules)

    return function


def _without_first(function: Function) -> Function:
    return functools.partial(function, None)


def _as_example(x: PyTree, more: tuple[PyTree, ...]) -> PyTree:
    """The arguments as one array, or as a pytree of several."""
    example = (x, *more) if more else x
    return jax.tree.map(
        jnp.asarray, example, is_leaf=lambda node: not (is_pytree(node) or (more and node is example))
    )


def _call_on_one_example(
    call: Function,
    x: PyTree,
    modules: Sequence[object],
    check: Callable[[Graph], None] = lambda graph: None,
) -> PyTree:
    """The module's result for one example, if its computation is one of evaluation."""

    def traced(batch: tuple[int, ...]) -> tuple[Graph, PyTree]:
        example = jax.eval_shape(lambda x: jax.tree.map(lambda a: jnp.broadcast_to(a, batch + a.shape), x), x)
        jaxpr, shapes = jax.make_jaxpr(lambda inputs: call(inputs), return_shape=True)(example)
        graph = as_program(jaxpr).graph
        check(graph)
        return graph, shapes

    def as_it_is() -> PyTree:
        traced(())
        return call(x)

    # A batch size that divides no other axis tells a batched module from one written for one example.
    sides = [side for leaf in jax.tree.leaves(x) for side in leaf.shape]
    size = next(prime for prime in _BATCH_SIZES if all(side % prime for side in sides))
    try:
        graph, batched = traced((size,))
    except (TypeError, ValueError) as batch_error:
        try:
            return as_it_is()
        except (TypeError, ValueError):
            raise batch_error from None
    if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(batched)):
        return as_it_is()
    if evaluation.mixes_examples(graph):
        way_out = "If it is written for one example, pass lambda x: module(x) instead."
        raise evaluation.training_mode_error(
            "takes statistics across its batch or mixes its examples", way_out, modules
        )
    return jax.tree.map(
        lambda one, many: one.reshape(many.shape[1:]), call(jax.tree.map(lambda a: a[None], x)), batched
    )
