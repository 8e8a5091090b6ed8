"""From a caller's options to a plan: the method, the sample counts, and which orders share a program."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from hkjax import _cost, _sequences
from hkjax._checks import as_count, as_positive, check_choice
from hkjax._derivatives.kinks import MISLEADING, check_forward_mode, find_kinks
from hkjax._jaxpr.program import Graph
from hkjax._jaxpr.tracing import precision_notes
from hkjax._variation import devices, layouts, search
from hkjax._variation.subsets import Group
from hkjax._variation.terms import Plan

_MAX_REPLICATES = 2**16
_MAX_GROWTH = 2**10  # of the work under `rtol`, in first passes


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `hardy_krause` that need no function to check."""

    num_samples: Any
    method: str
    norm: str
    rtol: Any
    sampler: str
    num_replicates: Any
    grid_size: Any
    mesh: Mesh | None
    budget: float

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "autodiff", "grid"))
        check_choice("norm", self.norm, ("l1", "l2"))
        check_choice("sampler", self.sampler, _sequences.SAMPLERS)
        devices.check_mesh(self.mesh)
        for name in ("num_samples", "num_replicates", "grid_size", "rtol"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, (as_positive if name == "rtol" else as_count)(name, value))
        object.__setattr__(self, "budget", _cost.as_budget(self.budget))
        if (self.num_replicates or 0) > _MAX_REPLICATES:
            raise ValueError(
                f"num_replicates is {self.num_replicates}, above the limit of 2^16. A few dozen give a sound "
                "error bar; for accuracy raise num_samples."
            )
        if self.rtol and self.num_replicates == 1:
            raise ValueError(
                "rtol needs a standard error, which num_replicates=1 cannot give. Use 2 or more."
            )
        if (self.num_samples or 0) > _sequences.MAX_POINTS:
            raise ValueError(
                f"num_samples is {self.num_samples}, above the limit of 2^24. Average over keys."
            )


def make_plan(
    graph: Graph, groups: Sequence[Group], options: Options, is_anchored: bool, is_whole: bool
) -> Plan:
    """`is_whole` says whether the groups hold every term of the quantity asked for."""
    dim, kinks = math.prod(graph.input.shape), find_kinks(graph)
    method = options.method if options.method != "auto" else "grid" if kinks else "autodiff"
    shares_points = method == "autodiff" and not (is_anchored or options.rtol) and _sharing_pays(groups, dim)
    # Few independent terms pool few degrees of freedom, so they need more replicates for a sound error bar.
    is_few = shares_points or sum(len(group.listed) or 1 for group in groups) < 16
    replicates = options.num_replicates or (16 if is_few else 8)
    if method == "autodiff":
        check_forward_mode(kinks, 'pass method="grid"')
        # A jet's 3^d products weigh about as much as an eighth as many evaluations.
        cost = 2**dim + 3**dim // 8 if shares_points else sum(map(_cost_of_one_sample, groups))
        asked = options.num_samples or _default_samples(
            graph, cost, options, fewest=256 if shares_points else 64
        )
        replicates = options.num_replicates or min(replicates, max(asked, 2))
        num_samples = replicates << (-(-asked // replicates) - 1).bit_length()
        seconds = _check_work(graph, groups, cost * num_samples, options, f"num_samples={num_samples}")
        spare = math.inf if shares_points else max(cost // 20, 2**21 // (graph.work * num_samples))
        groups = _share_programs(groups, spare)
    else:
        num_samples, replicates = 0, options.num_replicates or 8
        # A joint grid is too large to be refined.
        groups = groups if options.grid_size or options.rtol else layouts.join_high_orders(graph, groups)
        grids = layouts.lay_out(graph, groups, options.grid_size, is_anchored, replicates)
        _check_face(graph, groups[-1].order, options.grid_size)
        points = sum(layout.num_points for layout in grids)
        seconds = _check_work(graph, groups, points, options, f"grid_size={options.grid_size}")
    return Plan(
        tuple(groups),
        method,
        options.norm,
        options.sampler,
        num_samples,
        replicates,
        options.grid_size,
        options.rtol,
        options.mesh,
        devices.platform_of(options.mesh),
        kind="estimate" if is_whole and method == "autodiff" and not kinks else "lower_bound",
        notes=_notes(groups, dim, method, kinks, is_whole) + precision_notes(graph),
        shares_points=shares_points,
        max_growth=min(options.budget / seconds, _MAX_GROWTH) if options.rtol else 1,
    )


def _check_face(graph: Graph, order: int, size: int | None) -> None:
    """Refuse a grid that would not fit in memory."""
    if size is not None and (values := (size + 1) ** order * graph.output.size) > layouts.MAX_FACE_VALUES:
        raise ValueError(
            f"grid_size={size} puts {values:.1e} values on one face of order {order}, above the limit of "
            f"{layouts.MAX_FACE_VALUES:.1e}. Lower grid_size, leave it out, or choose lower orders."
        )


def _check_work(
    graph: Graph, groups: Sequence[Group], evaluations: int, options: Options, asked: str
) -> float:
    """The seconds that the evaluations and any searches take, unless that is past the budget."""
    evaluations += sum(search.num_evaluations(graph.input.size, g.order) for g in groups if g.num_searches)
    platform, num_devices = devices.platform_of(options.mesh), devices.count_devices(options.mesh)
    seconds = _cost.seconds_for(evaluations * graph.work, platform, num_devices)
    work = f"With {asked} and these orders, {evaluations:.1e} evaluations of f"
    _cost.check_budget(seconds, options.budget, work, f"Lower {asked.partition('=')[0]}, choose lower orders")
    return seconds


def _sharing_pays(groups: Sequence[Group], dim: int) -> bool:
    """Whether the top order is needed anyway, and the other subsets would cost at least as much again."""
    products = sum(len(group.listed) * 3**group.order for group in groups)
    return dim >= 4 and groups[-1].order == dim and products >= 2 * 3**dim


def _cost_of_one_sample(group: Group) -> int:
    """Evaluations of f for one sample of each subset."""
    return group.num_sampled * 2**group.order


def _default_samples(graph: Graph, cost: int, options: Options, fewest: int) -> int:
    """As many as about a second of work allows, or a sixteenth of that to start from when refining."""
    affordable = 1 << (max(2**30 // (cost * max(graph.work, 64)), 1).bit_length() - 1)
    return min(max(affordable // 16, 128), 2**11) if options.rtol else min(max(affordable, fewest), 2**16)


def _share_programs(groups: Sequence[Group], spare: float) -> list[Group]:
    """Run lower orders through the next order's program, while that wastes at most `spare` work."""
    shared = [groups[0]]
    for group in groups[1:]:
        last = shared[-1]
        waste = len(last.listed) * (2**group.order - 2**last.order)
        if last.listed and group.listed and waste <= spare:
            shared[-1], spare = Group(last.orders + group.orders, last.listed + group.listed), spare - waste
        else:
            shared.append(group)
    return shared


def _notes(
    groups: Sequence[Group], dim: int, method: str, kinks: Sequence[str], is_whole: bool
) -> tuple[str, ...]:
    notes = []
    if kinks:
        through = f"the input passes through {', '.join(kinks)}"
        if method == "grid":
            notes.append(f"{through}, so corner differences are summed on a grid")
        elif MISLEADING.isdisjoint(kinks):
            notes.append(f"{through}; autodiff leaves out the variation at kinks and jumps")
        else:
            notes.append(f"{through}, so these derivatives are not f's own and may err either way")
    if not is_whole:
        notes.append(
            f"only orders {', '.join(str(k) for g in groups for k in g.orders)} of 1 to {dim} are included"
        )
    notes += [
        f"order {group.order} is estimated from a random sample of its {math.comb(dim, group.order):,} "
        "subsets" + ", beside the strong ones that a search found" * bool(group.num_searches)
        for group in groups
        if not group.listed
    ]
    return tuple(notes)
