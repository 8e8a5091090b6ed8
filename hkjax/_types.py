"""The type aliases that the packages share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import jax
import numpy as np
import numpy.typing as npt

# A checked array: NumPy's where it can be read, so that float64 survives, and JAX's where it is traced.
Array: TypeAlias = jax.Array | np.ndarray
# One number, or an array of them, that may be traced.
Numeric: TypeAlias = Array | np.floating | float
# One truth value, which may be traced.
Flag: TypeAlias = Array | np.bool_ | bool
# What a caller may pass for an array: nested lists and DataFrames too.
ArrayLike: TypeAlias = npt.ArrayLike | jax.Array
# A typed key, an old-style PRNGKey, or None for a fixed one.
KeyLike: TypeAlias = Array | None
# Any nesting of containers and arrays, which Python's types cannot spell out.
PyTree: TypeAlias = Any

Subset: TypeAlias = tuple[int, ...]  # ascending coordinates of the flattened input
Shape: TypeAlias = tuple[int, ...]
Corner: TypeAlias = Literal["lower", "upper"]
Anchor: TypeAlias = Corner | ArrayLike | None
Norm: TypeAlias = Literal["l1", "l2"]
Sampler: TypeAlias = Literal["sobol", "halton", "uniform"]
Form: TypeAlias = Literal["plain", "subsets", "l2", "lipschitz"]  # of the Koksma–Hlawka inequality
Method: TypeAlias = Literal["auto", "autodiff", "grid"]
# One number for all, one for each, or a mapping from orders, coordinates or column names.
Weights: TypeAlias = ArrayLike | Mapping[int, Numeric] | Mapping[str, Numeric]


class TrainState(Protocol):
    """A Flax TrainState, of Linen's or of NNX's."""

    @property
    def params(self) -> PyTree: ...


class FittedModel(Protocol):
    """A fitted scikit-learn estimator or Pipeline, or any model like those."""

    def predict(self, x: PyTree, /) -> PyTree: ...


Function: TypeAlias = Callable[..., PyTree]  # of one example; modules are callable too
Model: TypeAlias = Function | TrainState
# A model, Linen's variables, or (kernel, bias) pairs.
Network: TypeAlias = Model | Mapping[str, PyTree] | Sequence[tuple[ArrayLike, ArrayLike | None]]
ActivationLike: TypeAlias = str | Function | None
LossName: TypeAlias = Literal["squared", "absolute", "huber", "hinge", "logistic", "cross_entropy"]
LossLike: TypeAlias = LossName | Function
