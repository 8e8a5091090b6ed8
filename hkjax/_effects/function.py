"""`effect`: its arguments, and what may put its result in doubt."""

from collections.abc import Hashable, Iterable, Iterator
from typing import cast

import numpy as np

from hkjax import _cost
from hkjax._checks import as_count
from hkjax._claims import warn_unreliable
from hkjax._data.variables import Columns, Groups, Variables, positions
from hkjax._effects import measuring
from hkjax._effects.accumulation import variance
from hkjax._effects.measuring import Evaluated, Measured
from hkjax._effects.result import Effect
from hkjax._terms import row_checks
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.doubts import EXPLANATIONS, Doubt
from hkjax._terms.plan import Options
from hkjax._terms.reductions import Reduction
from hkjax._terms.sources import DEFAULT_STEP
from hkjax._terms.subject import Subject, Takes, read_inputs, read_subject
from hkjax._types import ArrayLike, FittedModel, KeyLike, Model, PyTree, Subset

NUM_POINTS = 2**13  # on a box or under a measure
_MOST_ROUNDING = 0.02  # of an effect, as a share of f's standard deviation
_MOST_WILD = 0.5  # of f's variance


def effect(
    f: Model | FittedModel,
    x: PyTree,
    subset: Hashable | Iterable[Hashable],
    key: KeyLike = None,
    *,
    categorical: Columns = (),
    groups: Groups | None = None,
    sample_weight: ArrayLike | None = None,
    black_box: Takes | None = None,
    num_bins: int | None = None,
    num_samples: int | None = None,
    budget: float = _cost.DEFAULT_LIMIT,
) -> Effect:
    """What one input or a pair does to f, and how much that matters: its accumulated local effect.

    Each input is cut at its quantiles. In each cell, f's corner sums at the rows there are averaged, and
    those means are added up. A pair's effect is what the two do beyond their own effects.

    Args:
        f, x, key: as in `interactions`.
        subset: one input or a pair of them, by name or index.
        categorical, groups, sample_weight, black_box: as in `interactions`.
        num_bins: the most bins of a numeric input. By default a cell has eight rows or more, and there are
            at most 64 bins, or 32 for each input of a pair, and some more in a long tail.
        num_samples: the rows to use; by default all of them, or 8,192 points of a box or a measure.
        budget: the most work to start, roughly in seconds. More is refused.

    Examples:
        >>> import hkjax
        >>> e = hkjax.effect(lambda x: x[0] + 3 * x[0] * x[1], hkjax.Box([-1, -1], [1, 1]), (0, 1))
        >>> round(e.share, 2), e([[0.8, 0.5]]).round(2).tolist()
        (0.75, [1.2])
    """
    options = Options(num_samples, budget)
    num_bins = None if num_bins is None else as_count("num_bins", num_bins)
    inputs = read_inputs(x, key, categorical, groups, sample_weight, DEFAULT_STEP, "auto")
    members = _read_subset(subset, inputs.variables)
    result = effect_of(
        read_subject(f, inputs, Reduction(), "auto", black_box, options), members, options, num_bins
    )
    if not result.reliable:
        warn_unreliable(f"The effect is in doubt: {result.notes[0].removeprefix('unreliable: ')}.")
    return result


def effect_of(subject: Subject, subset: Subset, options: Options, num_bins: int | None = None) -> Effect:
    """The effect of these inputs, in this order."""
    source, inputs = subject.problem.source, subject.inputs
    available = len(source.table) if isinstance(source, DealtRows) else options.num_samples or NUM_POINTS
    count = max(min(options.num_samples or available, available), 2)
    options.check_work(subject.problem, count * (2 ** len(subset) + 1), f"num_samples={count}")
    sample = measuring.take_sample(subject, count)
    # All the rows give the knots, so that the effect can be read at each of them.
    rows, masses = (source.table, source.masses) if isinstance(source, DealtRows) else sample[:2]
    axes = measuring.axes_of(subject, subset, rows, masses, count, num_bins)
    with np.errstate(all="ignore"):
        measured = measuring.measure(subject, sample, subset, axes)
        stderr = measuring.error_of_share(sample, measured)
        doubts = tuple(f"unreliable: {doubt}" for doubt in _doubts(subject, sample, measured))
    counts = np.zeros([len(axis.knots) for axis in axes], int)
    np.add.at(counts, tuple(axis.place(rows[:, axis.columns]).above for axis in axes), 1)
    names = tuple(axis.name for axis in axes)
    twins = [each for each in row_checks.collinear_inputs(subject) if set(each) & set(names)]
    used = [f"{count:,} rows were drawn at random"] * (count < available)
    return Effect(
        names,
        measured.share,
        stderr,
        count,
        reliable=not doubts,
        notes=(*doubts, *subject.notes, *map(row_checks.on_collinear, twins), *used),
        score=subject.score,
        _axes=tuple(axes),
        _table=measured.table,
        _counts=counts,
        _where=inputs.where,
        _schema=inputs.schema.without_frames(),
        _library=inputs.schema.library,
    )


def _read_subset(subset: Hashable | Iterable[Hashable], variables: Variables) -> Subset:
    chosen = [subset] if isinstance(subset, tuple) and subset in variables.names else cast(Columns, subset)
    members = tuple(positions("subset", chosen, variables.names))
    if not 0 < len(set(members)) == len(members) <= 2:
        raise ValueError(f"subset is {subset!r}. Name one input, or a pair of different ones.")
    return members


def _doubts(subject: Subject, sample: Evaluated, measured: Measured) -> Iterator[str]:
    if not (np.isfinite(measured.terms).all() and np.isfinite(sample.values).all()):
        yield EXPLANATIONS[Doubt.NOT_FINITE]
        return
    values = sample.values.astype(np.float64)
    whole = variance(values, sample.masses)
    if measured.rounding.mean() > _MOST_ROUNDING * whole**0.5 > 0:
        yield "rounding is large beside the spread of f; subtract a typical value from it, or use x64"
    if np.isnan(measured.share):
        yield "f is constant on the rows, so the effect is no share of its variance"
    for wild in row_checks.wild_inputs(subject):
        usual = np.where(wild.is_wild[sample.numbers], 0, sample.masses)
        if usual.any() and variance(values, usual) < _MOST_WILD * whole:
            yield wild.doubt
