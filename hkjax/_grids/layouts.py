"""How many faces get a grid, and how fine it is."""

import dataclasses
from typing import NamedTuple

import numpy as np

from hkjax._grids.knots import PROFILE_POINTS
from hkjax._jaxpr.footprint import footprint
from hkjax._jaxpr.graph import Graph
from hkjax._terms import search
from hkjax._terms.plan import Options
from hkjax._terms.problem import Problem
from hkjax._terms.subsets import Listed, Subsets

MAX_FACE_VALUES = 2**26
NUM_DRAWN = 256  # faces for the drawn subsets of one order
_MOST_RANDOM_FACES = 1024  # of one subset
_HIGHEST_FINE_ORDER = 3  # past it a kink's sums diverge as a rule, so a fine grid has little to add
_FEWEST_JOINT_ORDERS = 5
_NUM_REPLICATES = 8


@dataclasses.dataclass(frozen=True)
class Layout:
    """The faces of the subsets of one order, or of several that share a grid, and the grid on each."""

    subsets: Subsets
    size: int  # cells an axis
    num_replicates: int
    faces_per_replicate: int  # 0 if a subset has one fixed face

    @property
    def is_joint(self) -> bool:
        """Whether one grid over the whole box serves all the subsets."""
        return len(self.subsets.orders) > 1

    @property
    def faces_per_term(self) -> np.ndarray:
        counts = np.full(len(self.subsets.term_orders), self.num_replicates * self.faces_per_replicate or 1)
        if self.subsets.drawn:
            counts[-1] = self.num_replicates * -(-NUM_DRAWN // self.num_replicates)
        return counts

    @property
    def num_grids(self) -> int:
        return int(self.faces_per_term[0] if self.is_joint else self.faces_per_term.sum())

    @property
    def points_per_grid(self) -> int:
        return (self.size + (2 if self.is_joint else 1)) ** self.subsets.top

    @property
    def num_points(self) -> int:
        return self.num_grids * self.points_per_grid


class GridPlan(NamedTuple):
    """What is fixed before compiling, apart from the function. The layouts hold the terms in turn."""

    subsets: Subsets
    options: Options
    layouts: tuple[Layout, ...]

    @property
    def num_replicates(self) -> int:
        return self.layouts[0].num_replicates

    @property
    def num_points(self) -> int:
        return sum(layout.num_points for layout in self.layouts)


def plan_grids(problem: Problem, subsets: Subsets, options: Options, size: int | None) -> GridPlan:
    """Grids of `size` cells an axis, or as fine as about a second allows. Work past a limit is refused."""
    graph = problem.program.graph
    if size is not None and (values := (size + 1) ** subsets.top * graph.output.size) > MAX_FACE_VALUES:
        raise ValueError(
            f"grid_size={size} puts {values:.1e} values on one face of order {subsets.top}, above the "
            f"limit of {MAX_FACE_VALUES:.1e}. Lower grid_size, leave it out, or choose lower orders."
        )
    plan = lay_out(problem, subsets, options, size)
    options.check_work(problem, plan.num_points + search.num_evaluations(subsets), f"grid_size={size}")
    return plan


def lay_out(problem: Problem, subsets: Subsets, options: Options, size: int | None) -> GridPlan:
    """As many cells and random faces as about a second of work allows for each order."""
    graph, layouts = problem.program.graph, []
    affordable = min(max(footprint(graph).evaluations_in(1), 2**16), 2**24 // graph.output.size)
    # A joint grid is too large to be refined.
    for own in subsets.split() if size or options.rtol else _with_high_orders_joined(graph, subsets):
        has_random_faces = not problem.is_anchored and own.orders[0] < problem.dim
        smallest = 8 if own.top <= _HIGHEST_FINE_ORDER else 1
        layout = Layout(
            own, size or smallest, options.num_replicates or _NUM_REPLICATES, int(has_random_faces)
        )
        while larger := [each for each in _larger(layout, size is None) if _weight(each) <= affordable]:
            layout = larger[0]
        layouts.append(layout)
    return GridPlan(subsets, options, tuple(layouts))


def _with_high_orders_joined(graph: Graph, subsets: Subsets) -> list[Subsets]:
    """The subsets of each order, but the high orders as one if they are many: each takes long to compile."""
    high = tuple(order for order in subsets.orders if order > _HIGHEST_FINE_ORDER)
    is_whole_box = subsets.top == subsets.dim
    if len(high) < _FEWEST_JOINT_ORDERS or not is_whole_box or 3**subsets.top * graph.output.size > 2**24:
        return subsets.split()
    return [*subsets.split()[: -len(high)], Subsets(Listed(subsets.dim, high))]


def _larger(layout: Layout, may_refine: bool) -> list[Layout]:
    """The layout with twice the cells an axis, and with twice the random faces, the more useful first."""
    num_faces, options = layout.faces_per_replicate * layout.num_replicates, []
    if may_refine and layout.size < PROFILE_POINTS:
        options.append(dataclasses.replace(layout, size=2 * layout.size))
    if 0 < num_faces < _MOST_RANDOM_FACES and not layout.subsets.drawn:
        options.append(dataclasses.replace(layout, faces_per_replicate=2 * layout.faces_per_replicate))
    # The error of the mean over the faces, and what a grid misses, both fall about as one over their
    # number. So the faces keep pace with the cells an axis.
    return options if num_faces >= 2 * layout.size else options[::-1]


def _weight(layout: Layout) -> int:
    """The points, but at least those of a few grids, since a grid is held in memory whole."""
    return max(layout.num_grids, 2 if layout.is_joint else 4) * layout.points_per_grid
