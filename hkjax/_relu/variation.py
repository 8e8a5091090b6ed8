"""The exact variation of a function that is continuous, and affine on each face of a mesh."""

import dataclasses

import numpy as np

from hkjax._claims import Kind, Number, Statement
from hkjax._relu.mesh import OUTSIDE, Mesh
from hkjax._stored import stored
from hkjax._types import Subset


@stored
@dataclasses.dataclass(frozen=True, repr=False)
class ExactVariation(Number):
    """A variation that is exact up to float64 rounding. `float()` gives its value.

    Attributes:
        by_subset: the Vitali variation of each set of coordinates, such as `(0, 1)`.

    Examples:
        >>> from hkjax import relu
        >>> ridge = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(x0 + x1 - 1)
        >>> relu.linear_regions(ridge, 2).hardy_krause().by_order
        {1: 2.0, 2: 1.0}
    """

    by_subset: dict[Subset, float]

    kind = Kind.EXACT
    covers_all_orders = True

    @property
    def value(self) -> float:
        """The sum over all subsets."""
        return sum(self.by_subset.values())

    @property
    def by_order(self) -> dict[int, float]:
        """The sum over the subsets of each size."""
        orders = sorted({len(subset) for subset in self.by_subset})
        return {k: sum(v for subset, v in self.by_subset.items() if len(subset) == k) for k in orders}

    def _statement(self) -> Statement:
        return Statement(self.kind, self.value)


def variation_on_line(mesh: Mesh, values: np.ndarray, axis: int, level: float) -> float:
    """The total variation along `axis`, where the other coordinate equals `level`."""
    height = mesh.points[:, 1 - axis] - level
    crossed = np.sign(height[mesh.tail]) * np.sign(height[mesh.head]) < 0
    tail, head = mesh.tail[crossed], mesh.head[crossed]
    fraction = (height[tail] / (height[tail] - height[head]))[:, None]
    table = np.column_stack([mesh.points[:, axis], values])
    on_line = table[height == 0]
    crossings = table[tail] + fraction * (table[head] - table[tail])
    knots = np.concatenate([on_line, crossings])  # a row is the position along the line, then the outputs
    # The function is affine between neighbouring knots, so its steps add up to the variation.
    in_order = knots[np.argsort(knots[:, 0]), 1:]
    return float(np.abs(np.diff(in_order, axis=0)).sum())


def mean_slope(mesh: Mesh, gradients: np.ndarray, axis: int) -> float:
    """∫ |∂f/∂x_axis| over the whole square."""
    return float(mesh.areas() @ np.abs(gradients[:, axis]).sum(axis=1))


def mixed_variation(mesh: Mesh, gradients: np.ndarray) -> float:
    """The mass of ∂²f/∂x0∂x1, which sits on the edges: Σ |jump of ∂f/∂x0| × extent in x0."""
    inner = mesh.right != OUTSIDE
    jumps = gradients[mesh.left[inner], 0] - gradients[mesh.right[inner], 0]
    extents = mesh.points[mesh.head[inner], 0] - mesh.points[mesh.tail[inner], 0]
    return float(np.abs(extents) @ np.abs(jumps).sum(axis=1))
