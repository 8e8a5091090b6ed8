"""`hardy_krause`, `vitali` and `mixed_partial`, for functions and models alike."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

import jax
import numpy as np
from jax.sharding import Mesh

from hkjax._arrays import is_concrete
from hkjax._box import Box, Domain, as_box, columns_of
from hkjax._checks import as_count, check_choice
from hkjax._claims import Kind
from hkjax._cost import DEFAULT_LIMIT
from hkjax._derivatives import mixed_partial as derivatives
from hkjax._derivatives.kinks import check_forward_mode, find_kinks, misleads_autodiff
from hkjax._derivatives.partials import MAX_ORDER
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.tracing import precision_notes
from hkjax._networks.adapters import as_function
from hkjax._terms import selection
from hkjax._terms.doubts import Doubt
from hkjax._terms.faces import as_faces
from hkjax._terms.plan import Options
from hkjax._terms.posing import pose_on_box, read_reduction, rules_for
from hkjax._terms.problem import Problem
from hkjax._terms.subsets import Listed, Orders, Subsets, as_orders, num_searches
from hkjax._types import Anchor, KeyLike, Method, Model, Norm, Sampler, Weights
from hkjax._variation.result import Variation, anchor_code, warned
from hkjax._variation.totals import by_grids, by_sampling


def mixed_partial(f: Model, subset: derivatives.Indices) -> Callable[..., jax.Array]:
    """The function x -> ∂^k f / ∂x[i1] ... ∂x[ik], for `subset` = (i1, ..., ik).

    Like `jax.grad` it gives the derivative away from kinks, and passes further arguments on to `f`.

    Args:
        f: maps one example to a scalar or an array, or is an NNX or Equinox module.
        subset: up to 12 indices into the flattened input. They may repeat, and may be traced.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> float(hkjax.mixed_partial(lambda x: x[0] * x[1] * x[2] ** 2, (0, 2))(jnp.array([1.0, 2.0, 3.0])))
        12.0
    """
    return derivatives.differentiate(as_function(f), subset)


def hardy_krause(
    f: Model,
    domain: Domain,
    key: KeyLike = None,
    anchor: Anchor = "upper",
    orders: Orders = None,
    num_samples: int | None = None,
    *,
    method: Method = "auto",
    norm: Norm = "l1",
    order_weights: Weights | None = None,
    input_weights: Weights | None = None,
    rtol: float | None = None,
    sampler: Sampler = "sobol",
    num_replicates: int | None = None,
    grid_size: int | None = None,
    mesh: Mesh | None = None,
    budget: float = DEFAULT_LIMIT,
) -> Variation:
    """The Hardy–Krause variation, V = Σ_u ∫ |∂_u f(x_u, anchor)| dx_u over the non-empty subsets u.

    A smooth function's partials are integrated by randomised quasi-Monte Carlo. If the input passes
    through a kink or a jump, corner differences are summed on grids instead, which gives a lower bound.

    Args:
        f: maps one example to a scalar, or to an array whose entries' variations are added.
            An NNX or Equinox module may be passed as it is.
        domain: a `Box`, or an integer d for the unit cube.
        key: a JAX random key; None is a fixed one.
        anchor: where the coordinates outside u sit: "upper", "lower", a point, or None to average
            them over the box (the unanchored variation).
        orders: the subset sizes to include; None is all, for at most 12 inputs. An order with more
            than 1,024 subsets is estimated without bias, from random ones and a search for strong ones.
        num_samples: points for each subset, rounded up to a power of two in each replicate.
            None picks a count that takes about a second. Grids use `grid_size` instead.
        method: "autodiff", "grid", or "auto" to choose by looking for kinks.
        norm: "l2" gives sqrt(Σ_u ∫ (∂_u f)²) in unit-cube coordinates, summed over f's entries too.
        order_weights: a term is multiplied by the weight of its order.
        input_weights: a term is multiplied by the weights of its coordinates. Either kind is one number,
            one for each, or a mapping from orders, coordinates or column names.
        rtol: add points where they help most, until `stderr <= rtol * value` or the work has grown
            1,000-fold. It has no gradient. Outside jit it also refines grids until they settle that far.
        sampler: "sobol", "halton" or "uniform".
        num_replicates: independent randomisations; 8 by default, or 16 for under 16 subsets and for
            unanchored subsets that share their points.
        grid_size: cells per axis; None picks one for each order.
        mesh: a device mesh to spread the points over. The result is the same on every device.
        budget: the most work to start, roughly in seconds, judged from f's operations. More is refused.

    Examples:
        >>> import hkjax, jax, jax.numpy as jnp
        >>> round(float(hkjax.hardy_krause(jnp.prod, 3).value), 3)
        7.0
        >>> v = hkjax.hardy_krause(lambda x: jax.nn.relu(x[0] + x[1] - 1), 2)
        >>> round(float(v.value), 3), v.kind
        (3.0, 'lower_bound')
    """
    box, options = as_box(domain), Options(num_samples, budget, mesh, rtol, sampler, num_replicates)
    orders = as_orders(orders, box.dim)
    reduction = read_reduction(norm, order_weights, input_weights, orders, box.shape, columns_of(box))
    problem = pose_on_box(f, box, as_faces(box, anchor), reduction, key)
    subsets = selection.listed_or_drawn(box.dim, orders)
    result = _variation(problem, subsets, options, method, grid_size, is_whole=len(orders) == box.dim)
    return warned(_as_asked(result, box, anchor))


def vitali(
    f: Model,
    domain: Domain,
    key: KeyLike = None,
    *,
    subset: Sequence[int] | None = None,
    anchor: Anchor = "upper",
    num_samples: int | None = None,
    method: Method = "auto",
    norm: Norm = "l1",
    rtol: float | None = None,
    sampler: Sampler = "sobol",
    num_replicates: int | None = None,
    grid_size: int | None = None,
    mesh: Mesh | None = None,
    budget: float = DEFAULT_LIMIT,
) -> Variation:
    """The Vitali variation ∫ |∂_u f(x_u, anchor)| dx_u: one term of the Hardy–Krause variation.

    `subset` is u, as indices into the flattened input; by default it is all of them, and then the
    anchor plays no part. The other arguments are those of `hardy_krause`.

    Examples:
        >>> import hkjax, jax.numpy as jnp
        >>> round(float(hkjax.vitali(lambda x: jnp.sin(x[0]) * x[1], 2).value), 3)  # sin 1
        0.841
    """
    box, options = as_box(domain), Options(num_samples, budget, mesh, rtol, sampler, num_replicates)
    subsets = Subsets(Listed(box.dim, given=(_as_subset(subset, box.dim),)))
    problem = pose_on_box(f, box, as_faces(box, anchor), read_reduction(norm), key)
    result = _variation(problem, subsets, options, method, grid_size, is_whole=True)
    return warned(_as_asked(result, box, anchor))


def _as_subset(subset: Sequence[int] | None, dim: int) -> tuple[int, ...]:
    if subset is None:
        if dim > MAX_ORDER:
            raise ValueError(
                f"subset=None asks for order {dim}, at 2^{dim} evaluations of f a sample; the limit is "
                f"{MAX_ORDER}. Pass a smaller subset, or use hardy_krause with orders=(1, 2, 3)."
            )
        return tuple(range(dim))
    if not is_concrete(subset):
        raise TypeError("subset must be known before tracing. Pass a tuple of Python ints.")
    indices = derivatives.as_indices(subset)
    derivatives.check_in_range(indices, dim)
    chosen = tuple(sorted({int(index) % dim for index in indices}))
    if not chosen or len(chosen) < len(indices):
        raise ValueError(f"subset {subset!r} is empty or repeats a coordinate. Name each coordinate once.")
    return chosen


def _variation(
    problem: Problem,
    subsets: Subsets,
    options: Options,
    method: Method,
    grid_size: int | None,
    is_whole: bool,
) -> Variation:
    """`is_whole` says whether the subsets are all those of the quantity asked for."""
    check_choice("method", method, get_args(Method))
    grid_size, graph = None if grid_size is None else as_count("grid_size", grid_size), problem.program.graph
    # The grid needs the kinks only to name them, however smooth they are.
    kinks = find_kinks(graph) if method == "grid" else find_kinks(graph, subsets.top)
    if method == "auto":
        method = "grid" if kinks else "autodiff"
    if method == "grid":
        result = by_grids(problem, subsets, options, grid_size)
    else:
        check_forward_mode(graph, 'pass method="grid"')
        rules = rules_for(problem, autodiff_order=math.inf)
        if subsets.drawn:
            whole = selection.cheap_by_gradients(rules, subsets.orders, options)
            subsets = selection.listed_or_drawn(subsets.dim, subsets.orders, whole)
        result = _forced_on(by_sampling(problem, rules, subsets, options), graph, kinks)
    notes = *_on_kinks(graph, kinks, method), *_on_subsets(subsets, is_whole), *precision_notes(graph)
    return dataclasses.replace(result, notes=notes)


def _forced_on(result: Variation, graph: Graph, kinks: Sequence[str]) -> Variation:
    """Autodiff on a kink gives a part of the variation, unless its derivatives are not f's own at all."""
    if kinks and misleads_autodiff(graph):
        doubts = result._doubts | np.int32(Doubt.MISLED)
        return dataclasses.replace(result, reliable=doubts == 0, _doubts=doubts)
    return dataclasses.replace(result, kind=Kind.LOWER_ESTIMATE) if kinks else result


def _as_asked(result: Variation, box: Box, anchor: Anchor) -> Variation:
    return dataclasses.replace(result, _anchor=np.int32(anchor_code(anchor)), _names=columns_of(box))


def _on_kinks(graph: Graph, kinks: Sequence[str], method: Method) -> Iterator[str]:
    through = f"the input passes through {', '.join(kinks)}"
    if kinks and method == "grid":
        yield f"{through}, so corner differences are summed on a grid"
    elif kinks and misleads_autodiff(graph):
        yield f"{through}, so these derivatives are not f's own and may err either way"
    elif kinks:
        yield f"{through}; autodiff leaves out the variation at kinks and jumps"


def _on_subsets(subsets: Subsets, is_whole: bool) -> Iterator[str]:
    if not is_whole:
        yield f"only orders {', '.join(map(str, subsets.orders))} of 1 to {subsets.dim} are included"
    for order in subsets.drawn:
        count = math.comb(subsets.dim, order)
        found = ", beside the strong ones that a search found" if num_searches(order) else ""
        yield f"order {order} is estimated from a random sample of its {count:,} subsets{found}"
