"""The one primitive behind the subset algebra: sums of products of rows, as a table lists them.

A table has up to 3^k terms but is data, so the compiled program stays small at every order.
Being a primitive lets each platform have its own code, and lets a product's backward pass
be another product.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from hkjax._arrays import take_rows
from hkjax._derivatives.tables import ProductTable

_TERMS_PER_ITERATION = 4
_TERMS_PER_GATHER = 4

_sum_products_p = Primitive("hkjax_sum_products")


def sum_products(table: ProductTable, left: jax.Array, right: jax.Array) -> jax.Array:
    """Apply the table along the first axis. Products are differentiable; recurrences are not."""
    # Broadcasting together also makes both operands vary over the same axes inside shard_map.
    zero = jnp.zeros_like(left[:1] * right[:1])
    return _sum_products_p.bind(left + zero, right + zero, table=table)


def row_at(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` for one index that is known to be in range."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def with_row(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
    """The array with one row replaced, which XLA does in place."""
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def _segments(targets: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut each target's run of terms into rows of `width` positions, and say which are real."""
    starts = np.searchsorted(targets, targets)
    first = np.flatnonzero((np.arange(len(targets)) - starts) % width == 0)
    positions = first[:, None] + np.arange(width)
    real = positions < np.searchsorted(targets, targets[first], side="right")[:, None]
    return np.where(real, positions, first[:, None]), real


def _by_loop(left: jax.Array, right: jax.Array, *, table: ProductTable) -> jax.Array:
    """A few terms at a time, updating one buffer in place: best where rows fit in a CPU's cache."""
    shape = left.shape[1:]
    left, right = left.reshape(len(left), -1), right.reshape(len(right), -1)
    positions, real = _segments(table.terms[:, 0], _TERMS_PER_ITERATION)
    offset = 0 if table.keep is None else table.num_left
    terms = table.terms[positions]
    targets = terms[:, :1, 0]
    is_new = np.diff(targets, axis=0, prepend=-1) > 0
    program = np.concatenate(
        [targets + offset, is_new, terms[..., 1], terms[..., 2], real], 1, dtype=np.int32
    )

    # The sum is carried, and then stored. Added straight to the buffer, each row that it reads from there
    # would first be copied.
    def add_terms(step: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        buffer, total = sums
        line = lax.optimization_barrier(row_at(jnp.asarray(program), step))
        i, j, is_real = line[2:].reshape(3, -1)
        source = left if table.keep is None else buffer
        total = jnp.where(line[1] > 0, 0, total) + row_at(source, i[0]) * row_at(right, j[0])
        for w in range(1, _TERMS_PER_ITERATION):
            total += jnp.where(is_real[w] > 0, row_at(source, i[w]) * row_at(right, j[w]), 0)
        return with_row(buffer, line[0], total), total

    # XLA compiles equal kernels once, so recurrences of one order take buffers of one size.
    spare = table.num_targets if table.keep is None else max(table.num_targets, 2 * len(right) - offset)
    buffer = jnp.pad(left[:offset], ((0, spare), (0, 0)))
    buffer = lax.fori_loop(0, len(program), add_terms, (buffer, right[0]))[0] if len(program) else buffer
    return (buffer if table.keep is None else take_rows(buffer, table.keep)).reshape(-1, *shape)


def _by_gathers(left: jax.Array, right: jax.Array, *, table: ProductTable) -> jax.Array:
    """A whole stage at a time, summed as a tree: few, large kernels for an accelerator."""
    shape = left.shape[1:]
    left, right = left.reshape(len(left), -1), right.reshape(len(right), -1)
    for start, stop in zip(table.stages, (*table.stages[1:], table.num_targets), strict=False):
        targets, i, j = table.terms[(start <= table.terms[:, 0]) & (table.terms[:, 0] < stop)].T
        partial = None
        while partial is None or len(np.unique(targets)) < len(targets):
            positions, real = _segments(targets, min(_TERMS_PER_GATHER, np.bincount(targets).max()))
            if partial is None:
                columns = [take_rows(left, i[p]) * take_rows(right, j[p]) for p in positions.T]
            else:
                columns = [take_rows(partial, p) for p in positions.T]
            total = sum(jnp.where(r[:, None], x, 0) for r, x in zip(real.T, columns, strict=True))
            # Without the barrier XLA fuses the levels of the tree, and recomputes the lower ones.
            partial, targets = lax.optimization_barrier(total), targets[positions[:, 0]]
        if len(targets) < stop - start:
            partial = jnp.zeros((stop - start, left.shape[1]), left.dtype).at[targets - start].set(partial)
        left = partial if table.keep is None else jnp.concatenate([left, partial])
    return (left if table.keep is None else take_rows(left, table.keep)).reshape(-1, *shape)


def _result_type(left: ShapedArray, right: ShapedArray, *, table: ProductTable) -> ShapedArray:
    rows = table.num_targets if table.keep is None else len(table.keep)
    return left.update(shape=(rows, *left.shape[1:]), weak_type=False)


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, table: ProductTable
) -> tuple[jax.Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    left, right = (
        jnp.broadcast_to(x[:, None], (len(x), size, *x.shape[1:]))
        if axis is None
        else jnp.moveaxis(x, axis, 1)
        for x, axis in zip(operands, axes, strict=True)
    )
    return _sum_products_p.bind(left, right, table=table), 1


_sum_products_p.def_impl(jax.jit(_sum_products_p.bind, static_argnames="table"))
_sum_products_p.def_abstract_eval(_result_type)
batching.primitive_batchers[_sum_products_p] = _batch
ad.defbilinear(
    _sum_products_p,
    lambda cotangent, _, right, *, table: _sum_products_p.bind(cotangent, right, table=table.transposes[0]),
    lambda cotangent, left, _, *, table: _sum_products_p.bind(left, cotangent, table=table.transposes[1]),
)
mlir.register_lowering(_sum_products_p, mlir.lower_fun(_by_gathers, multiple_results=False))
mlir.register_lowering(_sum_products_p, mlir.lower_fun(_by_loop, multiple_results=False), platform="cpu")
