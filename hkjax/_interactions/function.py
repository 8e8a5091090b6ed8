"""`interactions`: its arguments, and the order of its steps."""

from collections.abc import Iterable
from typing import get_args

from jax.sharding import Mesh

from hkjax import _cost
from hkjax._checks import as_positive, check_choice
from hkjax._claims import warn_unreliable
from hkjax._data.variables import Columns, Groups, Variables, positions
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._interactions import study
from hkjax._interactions.result import Interactions
from hkjax._terms.plan import Options
from hkjax._terms.posing import read_reduction
from hkjax._terms.sources import DEFAULT_STEP
from hkjax._terms.subject import Method, Takes, read_inputs, read_subject
from hkjax._terms.subsets import Listed, Orders, as_orders
from hkjax._types import ArrayLike, FittedModel, KeyLike, Model, Norm, PyTree


def interactions(
    f: Model | FittedModel,
    x: PyTree,
    key: KeyLike = None,
    orders: Orders = (1, 2),
    *,
    subsets: Iterable[Columns] | None = None,
    categorical: Columns = (),
    groups: Groups | None = None,
    sample_weight: ArrayLike | None = None,
    norm: Norm = "l1",
    method: Method = "auto",
    step: float = DEFAULT_STEP,
    black_box: Takes | None = None,
    num_samples: int | None = None,
    mesh: Mesh | None = None,
    budget: float = _cost.DEFAULT_LIMIT,
    progress: bool = True,
) -> Interactions:
    """Which inputs of f interact: for each subset u, the mean of |∂_u f| times its inputs' scales.

    A scale is the column's standard deviation, or on a `Box` its side, which gives the unanchored variation's
    term. For a category, a column of few values and a group, the difference between two independent
    draws takes the place of derivative × scale. The strongest inputs and pairs also get the share of f's
    variance that their `effect` holds. It runs outside `jit`.

    Args:
        f: maps one example to a scalar, or to an array whose entries' values are added; or an NNX module.
            A DataFrame's row reaches it as a float vector, with each category as its code. It may also be a
            fitted scikit-learn estimator or Pipeline, which gets tables like x. A classifier is read by its
            score.
        x: rows (an array, a DataFrame, or a tuple or mapping of those), a `Box`, an integer d for the unit
            cube, or a measure. A tuple or mapping is spread over f's arguments if it has several.
        key: a JAX random key; None is a fixed one.
        orders: the subset sizes. Where one above 2 has too many subsets, those with the strongest pairs
            are examined, and a note says so.
        subsets: the subsets to examine in place of `orders`, each as its inputs' names.
        categorical: further columns that hold codes, by name or index.
        groups: columns that count as one input, such as a one-hot block or a patch of pixels: a mapping
            from a name to its columns, or lists of columns.
        sample_weight: a weight for each row.
        norm: "l2" gives the root of the mean square.
        method: "autodiff", "differences", or "auto" for autodiff up to the order that f's kinks allow.
        step: the width of a numeric input's differences, in standard deviations. Where that would blur a
            smooth f, a sixteenth of it is taken, and a note says so.
        black_box: for an f that JAX cannot trace, what it takes: "batch" for many rows in the form of x,
            as a model's `predict` does, or "example" for one in NumPy arrays. It implies differences.
        num_samples: the points to average over. None takes what a second or so allows.
        mesh: a device mesh to spread the work over.
        budget: the most work to start, roughly in seconds, judged from f's operations or from a
            black box's first calls. More is refused.
        progress: whether a long run shows a progress bar, in a terminal or a notebook.

    Examples:
        >>> import hkjax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> x = {"dose": rng.normal(size=500), "age": rng.normal(size=500), "treated": rng.random(500) < 0.5}
        >>> t = hkjax.interactions(lambda dose, age, treated: dose * treated + age, x)
        >>> [(subset, round(value, 1)) for subset, value in t.strongest(2).items()]
        [(('dose', 'treated'), 0.5), (('age', 'dose'), 0.0)]
    """
    check_choice("method", method, get_args(Method))
    reduction, options = read_reduction(norm), Options(num_samples, budget, mesh, progress=progress)
    inputs = read_inputs(x, key, categorical, groups, sample_weight, as_positive("step", step), method)
    listed = None if subsets is None else _read_subsets(subsets, inputs.variables)
    orders = as_orders(orders, len(inputs.variables)) if listed is None else ()
    subject = read_subject(f, inputs, reduction, method, black_box, options)
    if listed is None:
        result = study.of_orders(subject, orders, options, may_split_pairs=method == "auto")
    else:
        result = study.of_listed(subject, listed, options)
    if not result.reliable:
        doubt = result.notes[0].removeprefix("unreliable: ")
        warn_unreliable(f"The interactions are in doubt: {doubt}.")
    return result


def _read_subsets(subsets: Iterable[Columns], variables: Variables) -> Listed:
    chosen = set()
    for subset in subsets if isinstance(subsets, Iterable) and not isinstance(subsets, str) else [subsets]:
        if isinstance(subset, str) or not isinstance(subset, Iterable):
            raise TypeError(f"subsets holds {subset!r}, and not a subset. Nest the names: [(a, b), (c,)].")
        members = positions("subsets", subset, variables.names)
        if not 0 < len(set(members)) == len(members) <= MAX_ORDER:
            raise ValueError(
                f"subsets holds {subset!r}. Name from 1 to {MAX_ORDER} inputs in each, once each."
            )
        chosen.add(tuple(sorted(members)))
    if not chosen:
        raise ValueError("subsets is empty. List some, or leave it out.")
    return Listed(len(variables), given=tuple(sorted(chosen, key=lambda subset: (len(subset), subset))))
