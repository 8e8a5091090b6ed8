"""A box of coordinates laid over a function's input: the input itself, or a line or plane in it."""

import dataclasses

import numpy as np

from hkjax._arrays import is_concrete
from hkjax._box import Box, Domain, as_box
from hkjax._checks import as_real_array
from hkjax._types import Array, ArrayLike, Shape


@dataclasses.dataclass(frozen=True)
class Chart:
    """The inputs `origin + t @ directions` for t in the box, or the box itself without an origin."""

    box: Box
    origin: Array | None
    directions: Array | None  # shaped (box.dim, origin.size)

    @property
    def input_shape(self) -> Shape:
        """The shape of one input."""
        return self.box.shape if self.origin is None else self.origin.shape

    def input_at(self, coordinates: Array) -> Array:
        """The input at one flat vector of coordinates."""
        if self.origin is None or self.directions is None:
            return coordinates.reshape(self.box.shape)
        offset = coordinates @ self.directions
        return self.origin + offset.reshape(self.origin.shape)


def as_chart(domain: Domain, origin: ArrayLike | None, directions: ArrayLike | None) -> Chart:
    """Validate the `domain`, `origin` and `directions` arguments together."""
    box = as_box(domain)
    if origin is None and directions is None:
        return Chart(box, None, None)
    if origin is None or directions is None:
        raise ValueError("origin and directions define a line or plane together. Pass both, or neither.")
    origin = as_real_array("origin", origin)
    directions = as_real_array("directions", directions)
    full_shape = (box.dim, *origin.shape)
    is_one_direction = box.dim == 1 and directions.shape == origin.shape
    if directions.shape != full_shape and not is_one_direction:
        raise ValueError(
            f"directions has shape {directions.shape}, but needs {full_shape}: one direction, shaped like "
            f"origin, for each of the {box.dim} coordinates of domain."
        )
    directions = directions.reshape(box.dim, -1)
    if is_concrete(directions) and not directions.any(axis=1).all():
        raise ValueError("directions holds a zero vector. Pass a direction in which the input moves.")
    return Chart(box, origin, directions)


def as_wave_vectors(k: ArrayLike, dim: int) -> Array:
    """Angular frequencies, with the coordinates on a last axis; in one dimension any array will do."""
    k = as_real_array("k", k)
    if dim == 1:
        return k[..., np.newaxis]
    if k.shape[-1:] != (dim,):
        raise ValueError(
            f"k has shape {k.shape} but the domain has {dim} coordinates. Pass vectors along the last axis; "
            "numpy.outer(sizes, direction) gives those along a direction."
        )
    return k
