"""What a result has to say of how it was taken, and of why it may be in doubt."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from hkjax._data.columns import MOST_NAMED, Names, label, some_of
from hkjax._data.variables import Variables
from hkjax._terms.dealt_rows import DealtRows
from hkjax._terms.doubts import EXPLANATIONS, Doubt, Doubts
from hkjax._terms.faces import Faces
from hkjax._terms.plan import Plan
from hkjax._terms.sources import Source


def on_method(source: Source, plans: list[Plan], why_differences: str) -> Iterator[str]:
    """Which inputs are discrete, where differences were taken, and which rows were used."""
    rules, variables = plans[0].rules, plans[0].rules.variables
    if discrete := [name for name, flag in zip(variables.names, variables.is_discrete, strict=True) if flag]:
        yield f"differences between two draws stand in for the derivatives of {some_of(discrete)}"
    if any(rules.takes_steps(plan.subsets.listed) for plan in plans):
        lowest = int(rules.autodiff_order) + 1
        which = "numeric inputs" if lowest == 1 else f"subsets of {lowest} or more numeric inputs"
        yield (
            f"{why_differences}{which} take differences over a step of {source.step:g} standard deviation"
            + "s" * (source.step != 1)
        )
        if rules.splits_pairs:
            yield "a pair is differenced along one input and differentiated along the other, in turn"
        if isinstance(source, Faces):
            yield "on a box, those estimate a lower bound on the variation's terms"
    if isinstance(source, DealtRows):
        if (used := min(plan.num_samples for plan in plans)) < len(source.table):
            yield f"{used:,} rows were drawn at random; raise num_samples to use more"
        if gaps := [variables.names[j] for j in source.inputs_with_gaps]:
            yield f"a missing value counts as a state of its own in {some_of(gaps)}"
        if block := _one_hot_block(source, variables):
            yield f"{some_of(block)} look like the one-hot columns of one input; join them with groups"


def on_screening(dim: int, order: int, count: int, bound: float) -> str:
    """What was left out of an order whose other subsets have a pair of at most `bound`."""
    total = math.comb(dim, order)
    why = f"has a pair of at most {bound:.3g}" if bound else "has a pair that vanishes at every point"
    return f"{total - count:,} of the {total:,} subsets of order {order} were not examined; each {why}"


def on_doubts(names: Names, subsets: np.ndarray, doubts: Doubts, is_shown: np.ndarray) -> Iterator[str]:
    """Why the values that are shown may be wrong by more than their errors. `subsets` has a row for each."""
    for doubt in sorted(doubts, key=lambda doubt: doubt is not Doubt.NOT_FINITE):
        if (holds := doubts[doubt] & is_shown).any():
            rows = subsets[holds][: MOST_NAMED + 1].tolist()
            labels = [label(tuple(names[j] for j in row if j < len(names))) for row in rows]
            yield f"unreliable: {EXPLANATIONS[doubt]}" + f" ({some_of(labels)})" * np.ndim(doubts[doubt])


def _one_hot_block(source: DealtRows, variables: Variables) -> list[Hashable]:
    """The first run of ungrouped columns of 0 and 1 in which no row has two ones."""
    rows = source.table
    is_alone = np.bincount(variables.of_column)[list(variables.of_column)] == 1
    is_binary = is_alone & (source.lower == 0) & (source.upper == 1)
    run: list[int] = []
    total, found = np.zeros(len(rows)), False
    for column in np.flatnonzero(is_binary).tolist():
        values = rows[:, column]
        if not np.isin(values, (0, 1)).all():
            continue
        if run and (run[-1] != column - 1 or (total + values).max() > 1):
            if found:
                break
            run, total = [], np.zeros(len(rows))
        run.append(column)
        total = total + values
        # Rare flags exclude each other by chance, so the run has to cover a good share of the rows.
        found = len(run) > 1 and total.mean() > 0.5
    return [variables.names[variables.of_column[j]] for j in run] if found else []
