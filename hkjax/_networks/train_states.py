"""The model inside a Flax TrainState."""

import dataclasses
from collections.abc import Mapping
from typing import Any


def is_train_state(value: Any) -> bool:
    """Whether the value is a TrainState of Linen's or of NNX's, or of a subclass."""
    has_model = hasattr(value, "apply_fn") or hasattr(value, "graphdef")
    return dataclasses.is_dataclass(value) and has_model and hasattr(value, "params")


def linen_variables(state: Any) -> Mapping[str, Any]:
    """The collections that the state's `apply_fn` takes."""
    is_whole = isinstance(state.params, Mapping) and "params" in state.params
    statistics = getattr(state, "batch_stats", None)
    variables = dict(state.params) if is_whole else {"params": state.params}
    return variables | ({"batch_stats": statistics} if statistics else {})


def module_of(state: Any) -> Any:
    """The state's NNX or bound Linen module; None if `apply_fn` is a function that hides it."""
    from flax import linen, nnx

    owner = state.graphdef if hasattr(state, "graphdef") else getattr(state.apply_fn, "__self__", None)
    if isinstance(owner, linen.Module):
        return owner.bind(linen_variables(state))
    if isinstance(owner, nnx.GraphDef):
        fields = [getattr(state, field.name) for field in dataclasses.fields(state) if field.name != "params"]
        return nnx.merge(owner, *(each for each in fields if isinstance(each, nnx.State)), state.params)
    return None


def unwrap(value: Any) -> Any:
    """The module in a TrainState where it can be had, and any other value as it is."""
    module = module_of(value) if is_train_state(value) else None
    return value if module is None else module
