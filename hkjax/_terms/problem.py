"""What is to be estimated: a function, a source of points, and a reduction of the terms."""

import dataclasses
from typing import TypeAlias

import jax
import numpy as np

from hkjax import _cost
from hkjax._arrays import array_library, on_host
from hkjax._data.variables import Variables
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.interpreter import Program
from hkjax._terms.black_box import BlackBox
from hkjax._terms.faces import Faces
from hkjax._terms.reductions import Reduction
from hkjax._terms.sources import Source
from hkjax._types import Array, Shape

Evaluable: TypeAlias = Program | BlackBox


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The arrays of one call. With a program and a traced source it can pass through `jit`."""

    function: Evaluable
    source: Source
    reduction: Reduction
    key: Array  # as from `key_words`
    variables: Variables = jax.tree.static()

    @property
    def program(self) -> Program:
        """The function, where it is known to be traced."""
        assert isinstance(self.function, Program)
        return self.function

    @property
    def faces(self) -> Faces:
        """The source, where it is known to be a box."""
        assert isinstance(self.source, Faces)
        return self.source

    @property
    def dim(self) -> int:
        """The number of inputs. It also stands for no input, in a subset that is filled up."""
        return len(self.variables)

    @property
    def is_anchored(self) -> bool:
        return isinstance(self.source, Faces) and self.source.anchor is not None

    @property
    def footprint(self) -> _cost.Footprint:
        return (
            self.function.footprint if isinstance(self.function, BlackBox) else footprint(self.program.graph)
        )

    @property
    def measured_seconds(self) -> float:
        """What one evaluation of a black box took. A program is never timed."""
        return self.function.seconds_per_row if isinstance(self.function, BlackBox) else 0.0

    @property
    def sum_dtype(self) -> np.dtype:
        """The precision in which samples are added up."""
        dtype = self.source.scales.dtype
        return (
            dtype
            if isinstance(self.function, BlackBox)
            else np.promote_types(self.program.graph.output.dtype, dtype)
        )

    def on_host(self) -> "Problem":
        """The same with NumPy's arrays, so that nothing around f compiles. Its weights go to the device."""
        source, reduction, key = on_host((self.source, self.reduction, self.key))
        function = jax.device_put(self.function) if isinstance(self.function, Program) else self.function
        return Problem(function, source, reduction, key, self.variables)

    def zeros(self, shape: int | Shape, dtype: np.dtype | None = None) -> Array:
        """Zeros to start a loop from. Inside shard_map they vary over the same devices as the points."""
        xp = array_library(self.source.lower)
        zero = xp.zeros_like(self.source.lower[0], self.sum_dtype if dtype is None else dtype)
        return xp.broadcast_to(zero, shape)


def values_at(function: Evaluable, points: Array) -> Array:
    """f at points shaped (point, column), shaped (point, output)."""
    if isinstance(function, BlackBox):
        return function.values(np.asarray(points))
    return function.on_batch(points.reshape(-1, *function.graph.input.shape)).reshape(len(points), -1)
