"""How many points each term gets, what that costs, and how the work is cut into rounds of one size.

Each site has a sequence of points for each replicate. They are scrambled independently, or are the blocks of
one long scramble. A run is the next stretch of points in all the sequences of one site, so no result depends
on how the runs fall into rounds.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from jax.sharding import Mesh

from hkjax import _cost, _devices, _sequences
from hkjax._checks import as_count, as_positive, check_choice
from hkjax._errors import TooLargeError
from hkjax._terms import echo, search
from hkjax._terms.allotting import allot
from hkjax._terms.black_box import BlackBox
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.evaluate import Recipe
from hkjax._terms.faces import Faces
from hkjax._terms.groups import Group, Rules, arrange, arrange_drawn, evaluations_of, share_programs
from hkjax._terms.problem import Problem
from hkjax._terms.sources import HostSource
from hkjax._terms.stencils import Fan
from hkjax._terms.subsets import Subsets
from hkjax._terms.tally import Kept
from hkjax._types import Sampler

FEWEST_SAMPLES = 256
SECONDS_FOR_AN_ORDER = 4.0  # the most to spend on having all of its subsets, or all of the rows
_REPLICATES, MANY_REPLICATES = 8, 16
_FEWEST_TO_ALLOT = 64  # samples
_MAX_REPLICATES = 2**16
_MAX_GROWTH = 2**10  # of the work under `rtol`, in first passes
_MAX_REFINED_LENGTH = 2**20
_ROUNDS_TO_REFINE = 8  # in the first pass; a later pass may fill only a part of its last round
_MOST_PADDING = 1.125
# A program takes far longer to compile than this share of the work, or so many seconds, take to run.
_SPARE_SHARE, _SPARE_SECONDS = 0.05, 0.003
# A fan gives many subsets of each order at a point, but they are correlated, so few are counted.
_SAMPLES_PER_FAN = 2
# In fewer dimensions one long scramble is so much better than its blocks that they would overstate its error
# many times over.
_FEWEST_ON_FACES, _FEWEST_ON_A_BOX = 4, 8
_MARGIN = 2  # on a black box's time, for the checks and the shares that follow its terms
_FEWEST_IN_A_BUDGET = 32
_LABEL = 200  # keeps these random numbers apart from the search's


@dataclasses.dataclass(frozen=True)
class Options:
    """What the caller says of the sampling, checked."""

    num_samples: int | None
    budget: float
    mesh: Mesh | None = None
    rtol: float | None = None
    sampler: Sampler = "sobol"
    num_replicates: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice("sampler", self.sampler, get_args(Sampler))
        _devices.check_mesh(self.mesh)
        for name in ("num_samples", "num_replicates", "rtol"):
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

    @property
    def platform(self) -> str:
        return _devices.platform_of(self.mesh)

    def check_work(self, problem: Problem, evaluations: float, asked: str) -> float:
        """The seconds that so many evaluations of f take, unless that is past the budget."""
        platform = "cpu" if isinstance(problem.function, BlackBox) else self.platform
        operations = evaluations * problem.footprint.work
        seconds = _cost.seconds_for(operations, platform, _devices.count_devices(self.mesh))
        seconds = max(seconds, _MARGIN * evaluations * problem.measured_seconds)
        work = f"With {asked} and these subsets, {evaluations:.1e} evaluations of f"
        way_out = f"Lower {asked.partition('=')[0]}, choose lower orders or fewer subsets"
        _cost.check_budget(seconds, self.budget, work, way_out)
        return seconds


class Sequences(NamedTuple):
    """The shape of each site's randomised sequences. `label` sets them apart from others of one key.

    If they `are_blocks` of one scramble, `max_length` is that of the whole.
    """

    sampler: Sampler
    label: int
    num_replicates: int
    run: int  # points of one sequence
    num_coordinates: int
    max_length: int
    are_blocks: bool = False


@dataclasses.dataclass(frozen=True)
class Rounds:
    """The sizes for one group.

    Attributes:
        lengths: for each site, the points of its longest sequence in the first pass. They may differ.
        capacity: the runs in a round.
    """

    group: Group = dataclasses.field(compare=False)
    lengths: tuple[int, ...]
    capacity: int
    sequences: Sequences
    recipe: Recipe

    @property
    def num_tallied(self) -> int:
        """The replicates, and any echo."""
        return self.sequences.num_replicates + self.recipe.kept.echo

    @functools.cached_property
    def first_runs(self) -> np.ndarray:
        return (-(-np.array(self.lengths) // self.sequences.run)).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything that is fixed before compiling, apart from the function.

    The groups follow from `rules` and `subsets`, so plans compare by those.

    Attributes:
        counts: the points of each replicate, for one subset.
        max_growth: how many times the first pass's work `rtol` may take.
    """

    rules: Rules
    subsets: Subsets
    options: Options
    counts: tuple[int, ...]
    rounds: tuple[Rounds, ...]
    max_growth: float = 1

    @property
    def groups(self) -> list[Group]:
        return [each.group for each in self.rounds]

    @property
    def num_samples(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def positions(self) -> np.ndarray | None:
        """Where each term lies among those of all the groups in turn; None if they lie in order."""
        terms = np.concatenate([group.terms for group in self.groups])
        return None if (np.diff(terms) > 0).all() else np.argsort(terms)

    def per_term(self, by_group: Sequence[bool]) -> np.ndarray:
        """One flag for each group, repeated for each of its terms."""
        flags = np.repeat(by_group, [len(group.terms) for group in self.groups])
        return flags if self.positions is None else flags[self.positions]


def plan_each(problem: Problem, rules: Rules, subsets: Subsets, options: Options) -> Plan:
    """The plan for a value of each term, with its error."""
    groups = arrange(rules, subsets)
    asked = options.num_samples or _default_samples(problem, groups, options)
    are_blocks = _takes_one_scramble(problem, subsets, options)
    # Few independent terms pool few degrees of freedom, so they need more replicates for a sound error bar.
    is_few = any(group.shares_points for group in groups) or len(subsets.listed) + len(subsets.drawn) < 16
    usual = MANY_REPLICATES if is_few and not are_blocks else _REPLICATES
    counts = tuple(problem.source.counts(asked, options.num_replicates or min(usual, max(asked, 2))).tolist())
    cost = evaluations_of(groups)
    evaluations = cost * sum(counts) + search.num_evaluations(subsets)
    seconds = options.check_work(problem, evaluations, f"num_samples={sum(counts)}")

    one_sample = _cost.seconds_for(problem.footprint.work * sum(counts), options.platform)
    groups = share_programs(groups, max(_SPARE_SHARE * cost, _SPARE_SECONDS / one_sample), problem.dim)
    if are_blocks and isinstance(problem.source, Faces) and sum(counts) >= _FEWEST_TO_ALLOT:
        groups = allot(groups, problem.dim)
    has_differences = any(group.stencil.num_moved for group in groups)
    has_partials = any(group.stencil.top for group in groups)
    # One replicate has no error to add to, and one point no halves.
    has_echo = has_partials and min(len(counts), max(counts)) > 1 and echo.is_needed(problem)
    kept = Kept(spread=True, signs=problem.is_anchored, rounding=has_differences or has_echo, echo=has_echo)
    growth = min(options.budget / seconds, _MAX_GROWTH) if options.rtol else 1
    rounds = []
    for number, group in enumerate(groups):
        lengths = np.minimum(max(counts) * group.multiples, _sequences.MAX_POINTS).astype(int)
        rounds.append(_cut_into_rounds(problem, group, number, lengths, len(counts), kept, options))
        if are_blocks and lengths.max() * len(counts) <= _sequences.MAX_POINTS:
            rounds[-1] = _in_blocks(rounds[-1])
        if int(rounds[-1].first_runs.sum(dtype=np.int64)) * growth >= 2**30:
            raise TooLargeError(
                f"num_samples={sum(counts)} with these orders is more work than one call can count. "
                "Lower it, and average over keys."
            )
    return Plan(rules, subsets, options, counts, tuple(rounds), growth)


def plan_sum(problem: Problem, rules: Rules, subsets: Subsets, options: Options) -> Plan:
    """The plan for a cheap, unbiased estimate of the sum over listed subsets, or over drawn orders."""
    assert options.num_samples is not None
    rounds = []
    groups = arrange_drawn(rules, subsets.drawn) if subsets.drawn else arrange(rules, subsets)
    for number, group in enumerate(groups):
        is_wide = isinstance(group.stencil, Fan) and group.stencil.num_numeric > group.stencil.top
        length = math.ceil(options.num_samples / (_SAMPLES_PER_FAN if is_wide else 1))
        if length > (most := _points_at_once(problem, group, options)):
            length = math.ceil(length / most) * most
        lengths = np.full(group.num_sites, length)
        rounds.append(_cut_into_rounds(problem, group, number, lengths, 1, Kept(), options))
    # A step's gradient takes twice as many evaluations again.
    evaluations = 3 * sum(each.group.site_cost * sum(each.lengths) for each in rounds)
    options.check_work(problem, evaluations, f"num_samples={options.num_samples}")
    return Plan(rules, subsets, options, (options.num_samples,), tuple(rounds))


def _takes_one_scramble(problem: Problem, subsets: Subsets, options: Options) -> bool:
    """It converges faster than several short ones. But blocks cannot be made longer, as `rtol` would ask."""
    is_free = options.num_replicates is None and options.rtol is None and problem.source.fills_a_box
    is_wide = subsets.top >= _FEWEST_ON_FACES if problem.is_anchored else problem.dim >= _FEWEST_ON_A_BOX
    return is_free and is_wide


def _in_blocks(rounds: Rounds) -> Rounds:
    whole = rounds.sequences.max_length * rounds.sequences.num_replicates
    return dataclasses.replace(rounds, sequences=rounds.sequences._replace(max_length=whole, are_blocks=True))


def _default_samples(problem: Problem, groups: Sequence[Group], options: Options) -> int:
    """As many as about a second allows, or a program's every row in a few; fewer if `rtol` adds more."""
    affordable = problem.footprint.evaluations_in(1) / evaluations_of(groups)
    count = _cost.power_of_two_below(int(affordable))
    if options.rtol:
        return min(max(count // 16, 128), 2**11)
    is_on_host = isinstance(problem.source, HostSource) or isinstance(problem.function, BlackBox)
    count = min(
        max(count, FEWEST_SAMPLES if groups[-1].shares_points else 64), 2**14 if is_on_host else 2**16
    )
    is_program = not isinstance(problem.function, BlackBox)
    num_rows = len(problem.source.table) if isinstance(problem.source, DealtRows) and is_program else 0
    count = num_rows if count < num_rows <= SECONDS_FOR_AN_ORDER * affordable else count
    seconds = _MARGIN * evaluations_of(groups) * problem.measured_seconds

    def fits(asked: int) -> bool:
        # A source may round the count up, as a table does to whole uses of its rows.
        return bool(
            problem.source.counts(asked, options.num_replicates or 1).sum() * seconds <= options.budget
        )

    while count > _FEWEST_IN_A_BUDGET and not fits(count):
        count = _cost.power_of_two_below(count - 1)
    return count


def _points_at_once(problem: Problem, group: Group, options: Options) -> int:
    """How many points of one slot a device takes together, a power of two."""
    if isinstance(problem.function, BlackBox):
        corners = problem.function.rows_at_once
    else:
        corners = group.stencil.points_at_once(problem.program.graph, options.platform)
    return _cost.power_of_two_below(corners >> group.stencil.num_moved)


def _cut_into_rounds(
    problem: Problem,
    group: Group,
    number: int,
    lengths: np.ndarray,
    num_replicates: int,
    kept: Kept,
    options: Options,
) -> Rounds:
    """Rounds that are as large as memory allows, or small ones if `rtol` is to choose among the sites."""
    stencil, order = group.stencil, group.slots.shape[1]
    num_coordinates = problem.source.num_coordinates(order, stencil.num_moved > 0) + stencil.num_fractions
    num_coordinates += 0 if group.pools is None else order
    # How many points of each sequence fit in a round.
    values = _cost.values_per_round(options.platform) * _devices.count_devices(options.mesh)
    size = stencil.num_columns if isinstance(problem.source, HostSource) else num_coordinates
    room = values // (num_replicates * size)
    chunk = _points_at_once(problem, group, options)
    run = _run_within(min(chunk, room), int(lengths.min()), is_padded=isinstance(problem.source, HostSource))
    run = max(run, 2) if kept.echo else run  # an echo has two halves

    total, most = int((-(-lengths // run)).sum()), max(room // run, 1)
    if group.shares_points:
        capacity = 1
    elif options.rtol:
        capacity = min(max(total // _ROUNDS_TO_REFINE, chunk // (run * num_replicates), 1), most)
    else:
        capacity = _devices.chunk_size(total, most, None)
    longest = max(math.ceil(lengths.max() / run) * run, _MAX_REFINED_LENGTH if options.rtol else 1)
    sequences = Sequences(options.sampler, _LABEL + number, num_replicates, run, num_coordinates, longest)
    recipe = Recipe(stencil, kept, max(chunk // run, 1), options.platform, options.mesh)
    return Rounds(group, tuple(lengths.tolist()), capacity, sequences, recipe)


def _run_within(most: int, length: int, is_padded: bool) -> int:
    """The points of a run. A source that can pad takes a power of two, so that few sizes are compiled."""
    run = _cost.power_of_two_below(most)
    if not is_padded:
        return length if length <= run else math.gcd(length, run)
    while math.ceil(length / run) * run > _MOST_PADDING * length:
        run //= 2
    return run
