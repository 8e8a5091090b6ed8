"""Models as plain functions of one example, in evaluation mode."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

# The names by which Flax code conventionally selects its mode, with their values in evaluation.
_EVALUATION_FLAGS = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}


def from_flax(module: Any, variables: Any = None, **call_kwargs: Any) -> Callable[[Any], jax.Array]:
    """Turn a Flax NNX or Linen module into a function of one example, in evaluation mode.

    Dropout is off and BatchNorm uses its running statistics. The module's mode, statistics and
    random streams stay as they are. An NNX module's weights are read at each call, so the function
    follows optimiser updates. A module that maps batches to batches is given a batch of one.

    Args:
        module: an NNX or Linen module.
        variables: for Linen, what `module.init` returns, or only its "params" entry.
        **call_kwargs: passed on to the module. Arguments named `train`, `training`, `is_training`,
            `deterministic` or `use_running_average` default to their evaluation values.

    Example:
        >>> import hkjax, jax.numpy as jnp
        >>> from flax import nnx
        >>> f = hkjax.from_flax(nnx.Linear(3, 2, rngs=nnx.Rngs(0)))
        >>> f(jnp.ones(3)).shape
        (2,)
    """
    if is_nnx_module(module):
        if variables is not None:
            raise ValueError("variables is for Linen: an NNX module holds its own weights. Leave it out.")
        call = _nnx_call(module, call_kwargs)
    elif is_linen_module(module):
        call = _linen_call(module, variables, call_kwargs)
    else:
        raise TypeError(
            f"module must be a Flax NNX or Linen module, got {type(module).__name__}. "
            "Plain functions and Equinox modules need no adapter: pass them as they are."
        )
    return lambda x: _call_on_one_example(call, jnp.asarray(x))


def as_function(f: Any, name: str = "f") -> Callable[[Any], Any]:
    """A function of one example from whatever the public calls accept as one."""
    if is_nnx_module(f) or (is_linen_module(f) and f.scope is not None):
        return from_flax(f)
    if is_linen_module(f):
        raise TypeError(f"{name} is a Linen module without weights. Pass hkjax.from_flax(module, variables).")
    if not callable(f):
        raise TypeError(
            f"{name} must be a function of one example or an NNX module, got {type(f).__name__}. "
            "Weights alone do not give the activations: for Linen pass hkjax.from_flax(module, variables)."
        )
    if _is_module_of("equinox", f):
        return sys.modules["equinox"].nn.inference_mode(f)
    return f


def is_nnx_module(value: Any) -> bool:
    """Whether the value is a Flax NNX module."""
    return _is_module_of("flax.nnx", value)


def is_linen_module(value: Any) -> bool:
    """Whether the value is a Flax Linen module."""
    return _is_module_of("flax.linen", value)


def _is_module_of(library: str, value: Any) -> bool:
    # No instance can exist unless its library is loaded already.
    return library in sys.modules and isinstance(value, sys.modules[library].Module)


def _with_evaluation_flags(method: Callable[..., Any], call_kwargs: dict[str, Any]) -> dict[str, Any]:
    accepted = inspect.signature(method).parameters
    return {name: value for name, value in _EVALUATION_FLAGS.items() if name in accepted} | call_kwargs


def _nnx_call(module: Any, call_kwargs: dict[str, Any]) -> Callable[[jax.Array], Any]:
    from flax import nnx

    if not callable(module):
        raise TypeError(f"module ({type(module).__name__}) has no __call__. Wrap its method in a function.")
    kwargs = _with_evaluation_flags(module.__call__, call_kwargs)

    def call(x: jax.Array) -> Any:
        # Copied inside the call, so that it sees traced weights and absorbs any mutation.
        copy = nnx.merge(*nnx.split(module), copy=True)
        copy.eval()
        return copy(x, **kwargs)

    return call


def _linen_call(module: Any, variables: Any, call_kwargs: dict[str, Any]) -> Callable[[jax.Array], Any]:
    from flax import linen

    if variables is None and module.scope is not None:
        module, variables = module.unbind()
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must hold the Linen module's weights, got {type(variables).__name__}. "
            "Pass what module.init returns."
        )
    if "params" not in variables and "batch_stats" not in variables:
        variables = {"params": variables}
    kwargs = call_kwargs if "method" in call_kwargs else _with_evaluation_flags(module.__call__, call_kwargs)

    def call(x: jax.Array) -> Any:
        with linen.intercept_methods(_force_evaluation):
            return module.apply(variables, x, **kwargs)

    return call


def _force_evaluation(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Switch Linen's own layers to evaluation, even where the model hard-codes training mode."""
    layer = context.module
    flags = [name for name in ("deterministic", "use_running_average") if hasattr(layer, name)]
    if context.method_name != "__call__" or not flags or not type(layer).__module__.startswith("flax."):
        return method(*args, **kwargs)
    bound = inspect.signature(context.orig_method).bind(*args, **kwargs)
    for name in flags:
        # `apply` works on clones, so the user's layer keeps its setting.
        object.__setattr__(layer, name, True)
        bound.arguments.pop(name, None)
    return method(*bound.args, **bound.kwargs)


def _call_on_one_example(call: Callable[[jax.Array], Any], x: jax.Array) -> Any:
    # A batch size that matches no axis of x tells a batched module from one written for one example.
    size = max((*x.shape, 1)) + 1
    try:
        batched = jax.eval_shape(lambda xs: call(xs), jax.ShapeDtypeStruct((size, *x.shape), x.dtype))
    except (TypeError, ValueError) as batch_error:
        try:
            return call(x)
        except (TypeError, ValueError):
            raise batch_error from None
    if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(batched)):
        return call(x)
    return jax.tree.map(lambda one, many: one.reshape(many.shape[1:]), call(x[None]), batched)
