"""The domain: an axis-aligned box."""

import dataclasses
import math
import numbers
from typing import ClassVar, Self

import jax
import numpy as np

from hkjax._arrays import array_library, is_concrete
from hkjax._checks import as_count, as_examples, as_real_array, check_concrete, require
from hkjax._data.columns import Names, check_same_order, column_names, entry_names
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Anchor, Array, ArrayLike, Shape

_MAX_DIM = 2**24


@stored
@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Box:
    """The inputs x with `lower <= x <= upper`; a pytree.

    Wherever a domain is expected, an integer d stands for the unit cube [0, 1]^d.

    Args:
        lower: the lower corner, shaped like one input. A scalar is broadcast.
        upper: the upper corner. A side of zero width is allowed, and adds no variation.

    Examples:
        >>> import hkjax
        >>> hkjax.Box([0, -1], [2, 1]).width
        array([2., 2.])
    """

    lower: Array
    upper: Array
    # The names of the coordinates, if a table gave them. Results print them, and another order is caught.
    _columns: ClassVar[Names] = ()

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        check_same_order("lower", entry_names(lower), "upper", entry_names(upper))
        object.__setattr__(self, "_columns", entry_names(lower) or entry_names(upper))
        self._set_corners(as_real_array("lower", lower), as_real_array("upper", upper))

    @standard_promotion()
    def _set_corners(self, lower: Array, upper: Array) -> None:
        if lower.shape != upper.shape and lower.ndim and upper.ndim:
            raise ValueError(
                f"lower has shape {lower.shape} but upper has shape {upper.shape}. "
                "Shape both like one input, or make one a scalar."
            )
        concrete = is_concrete(lower, upper)
        is_valid = (-np.inf < lower) & (lower <= upper) & (upper < np.inf)

        def refusal() -> str:
            return f"lower exceeds upper, first at index {_first_false(is_valid)}. Swap the bounds there."

        xp = array_library(lower, upper)
        shape = lower.shape or upper.shape
        # A scalar bound takes the precision of the array beside it.
        dtype = np.result_type(*(bound.dtype for bound in (lower, upper) if bound.shape == shape))
        dtype = dtype if concrete else jax.dtypes.canonicalize_dtype(dtype)
        for name, bound in (("lower", lower), ("upper", upper)):
            corner = xp.broadcast_to(xp.asarray(bound, dtype), shape)
            object.__setattr__(self, name, require(corner, is_valid.all(), refusal))

    @classmethod
    def from_data(cls, x: ArrayLike) -> Self:
        """The smallest box that holds the examples `x`, which lie along the first axis."""
        data = as_examples("x", x)
        box = cls(data.min(axis=0), data.max(axis=0))
        object.__setattr__(box, "_columns", column_names(x))
        return box

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.lower.shape

    @property
    def dim(self) -> int:
        """The number of coordinates in one input."""
        return math.prod(self.shape)

    @property
    def width(self) -> Array:
        """The side lengths, `upper - lower`."""
        return self.upper - self.lower

    def __repr__(self) -> str:
        if not all(
            isinstance(x, np.ndarray | jax.Array) for x in (self.lower, self.upper)
        ) or not is_concrete(self):
            return f"Box({self.lower!r}, {self.upper!r})"
        if self.dim > 12:
            return f"Box(shape {self.shape}, within [{self.lower.min():.4g}, {self.upper.max():.4g}])"
        return f"Box({np.asarray(self.lower).tolist()}, {np.asarray(self.upper).tolist()})"

    def tree_flatten(self) -> tuple[tuple[Array, Array], None]:
        """The pytree protocol."""
        return (self.lower, self.upper), None

    @classmethod
    def tree_unflatten(cls, _: None, corners: tuple[Array, Array]) -> Self:
        """The pytree protocol. It skips validation, since JAX rebuilds trees around placeholders."""
        box = object.__new__(cls)
        object.__setattr__(box, "lower", corners[0])
        object.__setattr__(box, "upper", corners[1])
        return box


Domain = Box | int  # an integer d is the unit cube


def as_box(domain: object, name: str = "domain") -> Box:
    """A Box as it is, or the unit cube of an integer dimension."""
    if isinstance(domain, Box):
        return domain
    if isinstance(domain, numbers.Integral):
        if (dim := as_count(name, domain)) > _MAX_DIM:
            raise ValueError(
                f"{name} is {dim:,}, above the limit of 2^24 inputs. Pass the size of one example."
            )
        return Box(np.zeros(dim), np.ones(dim))
    raise TypeError(
        f"{name} must be a hkjax.Box or an integer dimension, got {type(domain).__name__}. "
        "Use Box(lower, upper) or Box.from_data(x)."
    )


def working_dtype(box: Box) -> np.dtype:
    """The precision of computations on the box: its own, as far as JAX's x64 setting allows."""
    return np.dtype(jax.dtypes.canonicalize_dtype(box.lower.dtype))


@standard_promotion()
def check_inside(name: str, points: Array, box: Box) -> Array:
    """The points (inputs, with any leading axes), which must lie in the box. If traced, use the result."""
    # NumPy's arrays stay its own: JAX would keep their float32 copies, even for later steps in x64 mode.
    given, lower, upper = (array_library(each).asarray(each) for each in (points, box.lower, box.upper))
    # Compared in the coarser precision, so that a float32 copy of the box's own data is inside.
    dtype = min(given.dtype, lower.dtype, key=lambda dtype: dtype.itemsize)
    is_inside = (given.astype(dtype) >= lower.astype(dtype)) & (given.astype(dtype) <= upper.astype(dtype))
    return require(
        points,
        is_inside.all(),
        lambda: (
            f"{name} lies outside the box, first at index {_first_false(is_inside)}. Widen the box; "
            "Box.from_data fits one."
        ),
    )


def _first_false(flags: Array) -> tuple[int, ...]:
    return tuple(np.argwhere(~np.asarray(flags))[0].tolist())


def columns_of(box: Box) -> Names:
    """The names of the box's coordinates, if a table gave them."""
    return box._columns


def check_columns(name: str, names: Names, box: Box) -> None:
    """Refuse named coordinates that are in another order than those that the box was made from."""
    check_same_order(name, names, "the box", box._columns)


def flat_corners(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """A concrete box's corners as float64 vectors."""
    check_concrete("The box", box)
    return np.asarray(box.lower, np.float64).ravel(), np.asarray(box.upper, np.float64).ravel()


def like_one_input(name: str, value: ArrayLike, shape: Shape, columns: Names = ()) -> Array:
    """An array in an input's shape, from one number or from one for each coordinate."""
    check_same_order(name, entry_names(value), "the input", columns)
    array = as_real_array(name, value)
    # Any other layout of as many numbers could be a transpose.
    layouts = (math.prod(shape),), tuple(side for side in shape if side != 1)
    if array.ndim and array.squeeze().shape not in layouts:
        raise ValueError(f"{name} has shape {array.shape}. Shape it like one input: {shape}.")
    return array.reshape(shape) if array.ndim else array_library(array).broadcast_to(array, shape)


def as_point(name: str, value: ArrayLike, box: Box) -> Array:
    """A point of the box."""
    point = like_one_input(name, value, box.shape, columns_of(box))
    return check_inside(name, point, box)


def as_anchor(anchor: Anchor, box: Box) -> Array | None:
    """The point that an `anchor` argument names, or None for an unanchored variation."""
    if not isinstance(anchor, str):
        return None if anchor is None else as_point("anchor", anchor, box)
    if anchor not in ("upper", "lower"):
        raise ValueError(f"anchor must be 'upper', 'lower', a point in the box or None; got {anchor!r}.")
    return getattr(box, anchor)
