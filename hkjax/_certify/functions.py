"""The public calls: their arguments, and the choice of a method."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from hkjax._box import Box, Domain, as_anchor, as_box, columns_of, flat_corners
from hkjax._budget import Budget
from hkjax._certify import splitting
from hkjax._certify.interpolation import DEFAULT_BUDGET, Interpolation
from hkjax._certify.masses import Masses
from hkjax._certify.narrowing import Narrowing
from hkjax._certify.patches import Term
from hkjax._certify.result import Bracket
from hkjax._checks import as_positive, check_choice, check_concrete
from hkjax._cost import as_budget
from hkjax._derivatives.kinks import find_kinks
from hkjax._discrepancy.measures import Product
from hkjax._enclosures.cells import Enclosure
from hkjax._errors import TooLargeError
from hkjax._jaxpr.constants import trace_as_written
from hkjax._networks.adapters import as_function
from hkjax._terms.subsets import Orders, as_orders
from hkjax._types import Anchor, Array, Model, Norm, Subset, Weights
from hkjax._weights import as_input_weights

DEFAULT_RTOL = 0.01
_MOST_TERMS = 2**14
_MOST_INPUTS_TO_INTERPOLATE = 8


def variation(
    f: Model,
    domain: Domain,
    anchor: Anchor = "upper",
    orders: Orders = None,
    *,
    norm: Norm = "l1",
    input_weights: Weights | None = None,
    rtol: float = DEFAULT_RTOL,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
) -> Bracket:
    """A guaranteed bracket on the Hardy–Krause variation of an analytic f, in all and by subset.

    A kink or a pole on a face gives an infinite upper end, and a note that says where it is.

    Args:
        f, domain, anchor, orders, norm, input_weights: as in `hardy_krause`.
        rtol: it stops when upper - lower ≤ rtol · lower.
        budget: it stops after this much work, roughly in seconds on two cores. A request whose first finite
            upper end would take more than this and more than the default is refused, with its cost.
        progress: whether a long run shows a progress bar. Interrupting it returns the bracket so far.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> b = hkjax.certify.variation(lambda x: jnp.exp(x.sum()), 2, anchor="lower")
        >>> b.lower <= jnp.e**2 - 1 <= b.upper < 1.01 * b.lower
        True
    """
    with Narrowing(Bracket(0.0, math.inf)) as search:
        check_choice("norm", norm, ("l1", "l2"))
        box, rtol = as_box(domain), as_positive("rtol", rtol)
        orders, point = as_orders(orders, box.dim), as_anchor(anchor, box)
        weights = as_input_weights(
            1.0 if input_weights is None else input_weights, box.shape, columns_of(box)
        )
        check_concrete("anchor and input_weights", (point, weights))
        if (count := sum(math.comb(box.dim, order) for order in orders)) > _MOST_TERMS:
            raise TooLargeError(
                f"orders selects {count:,} subsets, above the limit of 2^14. Choose lower orders."
            )
        if len(orders) < box.dim:
            search.notes += (f"only the orders {', '.join(map(str, orders))} of 1 to {box.dim} are included",)
        subsets = [u for order in orders for u in itertools.combinations(range(box.dim), order)]
        search.best = Bracket(0.0, math.inf, by_subset=dict.fromkeys(subsets, (0.0, math.inf)))
        enclosure = enclose(f, box, "variation", budget, progress)
        terms = _terms(enclosure, subsets, point, weights, int(norm[1]))
        brackets = Interpolation(enclosure, terms, rtol).run() if terms else iter([Bracket(0.0, 0.0)])
        zeros = dict.fromkeys(subsets, (0.0, 0.0))
        filled = (dataclasses.replace(each, by_subset=zeros | (each.by_subset or {})) for each in brackets)
        search.run(filled, enclosure, rtol)
    return search.best


def _terms(
    enclosure: Enclosure, subsets: list[Subset], anchor: Array | None, weights: Array, power: int
) -> list[Term]:
    """Those that are not zero for want of a weight or a width."""
    has_width = enclosure.width > 0
    unit = np.full(enclosure.dim, 0.5)
    if anchor is not None:
        offsets = np.ravel(anchor).astype(np.float64) - enclosure.lower
        unit = offsets / np.where(has_width, enclosure.width, 1)
    terms = []
    for subset in subsets:
        is_free = has_width & (np.isin(np.arange(enclosure.dim), subset) | (anchor is None))
        weight = math.prod(float(weights[j] * has_width[j]) for j in subset)
        if weight:
            terms.append(Term(subset, np.where(is_free, 0.5, unit), is_free / 2, power, weight))
    return terms


def mean(
    f: Model,
    domain: Domain | Product,
    *,
    rtol: float = DEFAULT_RTOL,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
) -> Bracket:
    """A guaranteed bracket on the mean of f, which may have kinks and jumps.

    Args:
        f: maps one example to one number.
        domain: a `Box` or a dimension for the uniform measure, or a `measures.Product` on a box.
        rtol, budget, progress: as in `variation`, but nothing is refused for its cost.

    Examples:
        >>> import hkjax, jax
        >>> b = hkjax.certify.mean(lambda x: jax.nn.relu(x[0] + x[1] - 1), 2)
        >>> b.lower <= 1 / 6 <= b.upper < 1.01 * b.lower
        True
    """
    with Narrowing(Bracket(-math.inf, math.inf)) as search:
        rtol, masses = as_positive("rtol", rtol), None
        if isinstance(domain, Product):
            masses = Masses(domain)
            domain, search.if_wide = masses.box, masses.notes
        enclosure = enclose(f, as_box(domain), "mean", budget, progress)
        search.run(_means(enclosure, masses, rtol), enclosure, rtol)
    return search.best


def maximum(
    f: Model,
    domain: Domain,
    *,
    rtol: float = DEFAULT_RTOL,
    budget: float = DEFAULT_BUDGET,
    progress: bool = True,
) -> Bracket:
    """A guaranteed bracket on the supremum of f over a box. The arguments are those of `mean`.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> b = hkjax.certify.maximum(lambda x: 1 - jnp.abs(x - 0.3).sum(), 2)
        >>> b.lower <= 1 <= b.upper < 1.01 * b.lower
        True
    """
    with Narrowing(Bracket(-math.inf, math.inf)) as search:
        rtol, enclosure = as_positive("rtol", rtol), enclose(f, as_box(domain), "maximum", budget, progress)
        search.run(splitting.narrow_maximum(enclosure), enclosure, rtol)
    return search.best


def enclose(f: Model, box: Box, quantity: str, budget: float, progress: bool) -> Enclosure:
    """The function on the box, with a budget whose progress bar names the `quantity`."""
    check_concrete("domain", box)
    work = Budget(as_budget(budget), progress, quantity)
    program = trace_as_written(as_function(f), box.shape, origin="domain")
    check_concrete("f", program)
    if quantity != "variation" and program.graph.output.size != 1:
        raise ValueError(f"f returns shape {program.graph.output.shape}. Make it return one number.")
    return Enclosure(program, *flat_corners(box), not find_kinks(program.graph), work)


def _means(enclosure: Enclosure, masses: Masses | None, rtol: float) -> Iterator[Bracket]:
    """Interpolants converge far faster than cells, so they get most of the budget where they may serve."""
    half = (enclosure.width > 0) / 2
    if masses:
        masses.match_constants(enclosure.program)
    if (
        masses is None
        and enclosure.facts.is_smooth
        and 0 < np.count_nonzero(half) <= _MOST_INPUTS_TO_INTERPOLATE
    ):
        bracket = Bracket(-math.inf, math.inf)
        with enclosure.budget.limited_to(0.75), contextlib.suppress(TooLargeError):
            for bracket in Interpolation(enclosure, [Term((), half, half)], rtol).run():
                yield dataclasses.replace(bracket, notes=())
        if math.isfinite(bracket.upper):
            return
    yield from splitting.narrow_mean(enclosure, masses)
