"""Which device does the work, cutting it into chunks, and spreading it over a mesh."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from hkjax._arrays import is_concrete
from hkjax._types import Array, PyTree, Shape

T = TypeVar("T")
Points = TypeVar("Points")


def check_mesh(mesh: object) -> None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}. Use jax.make_mesh.")


def platform_of(mesh: Mesh | None = None) -> str:
    """That of the mesh, or else of the device that `jax.default_device` or JAX itself chooses."""
    device = jax.default_device.value if mesh is None else mesh.devices.flat[0]
    return getattr(device, "platform", device) or jax.default_backend()


def has_float64() -> bool:
    return platform_of() in ("cpu", "gpu")


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """x64 mode, on the host if the device lacks it. Only NumPy's arrays are sure to follow it there."""
    with jax.enable_x64(True), jax.default_device(jax.default_device.value if has_float64() else "cpu"):
        yield


def count_devices(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def chunk_size(total: int, most: int, mesh: Mesh | None) -> int:
    """A size for `total` items in equal chunks, with at most `most` of each on one device."""
    devices = count_devices(mesh)
    chunks = -(-total // (max(most, 1) * devices))
    # A full chunk has the same shape as in other calls, so it is worth a little padding.
    is_nearly_full = chunks > 1 and chunks * most * devices <= 1.05 * total
    return (max(most, 1) if is_nearly_full else -(-total // (chunks * devices))) * devices


def map_in_chunks(function: Callable[[jax.Array], PyTree], total: int, size: int) -> PyTree:
    """`function(arange(total))`, computed `size` indices at a time and recomputed for gradients."""
    if size == total:
        return function(jnp.arange(total, dtype=jnp.int32))
    # The last chunk repeats an index rather than being shorter, which would compile it twice.
    on_chunk = jax.checkpoint(
        lambda start: function(jnp.minimum(start + jnp.arange(size, dtype=jnp.int32), total - 1)),
        prevent_cse=False,
    )
    results = lax.map(on_chunk, jnp.arange(0, total, size, dtype=jnp.int32))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:total], results)


def map_rows(
    function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, rows: PyTree, most: int, mesh: Mesh | None
) -> PyTree:
    """`function(shared, rows)`, with each device taking its share of the rows, `most` at a time."""
    total = len(jax.tree.leaves(rows)[0])
    share = -(-total // count_devices(mesh))
    size = chunk_size(share, most, None)
    if mesh is None and size == total:
        return function(shared, rows)

    def on_share(shared: PyTree, rows: PyTree, start: jax.Array | int) -> PyTree:
        def on_chunk(index: jax.Array) -> PyTree:
            return function(shared, jax.tree.map(lambda x: x[jnp.minimum(start + index, total - 1)], rows))

        return map_in_chunks(on_chunk, share, size)

    if mesh is None:
        return on_share(shared, rows, 0)

    def on_device(shared: PyTree, rows: PyTree) -> PyTree:
        results = on_share(shared, rows, lax.axis_index(mesh.axis_names) * share)
        return jax.tree.map(lambda x: x[:total], lax.all_gather(results, mesh.axis_names, tiled=True))

    whole = PartitionSpec()
    return jax.shard_map(on_device, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(shared, rows)


def trace_inside_shard_map(
    traced: Callable[[Array | jax.ShapeDtypeStruct], T],
    shape: Shape,
    dtype: np.dtype,
    points: Points,
    others: PyTree,
) -> tuple[T, Points]:
    """What `traced` makes of an example, and the arrays that `points` are made from.

    Inside shard_map, both vary over every device that f's weights or the `others` vary over.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return traced(jax.ShapeDtypeStruct(shape, dtype)), points
    zero = _common_zero((points, others), dtype)
    # Only a first trace shows f's weights.
    zero = _common_zero((zero, traced(jnp.broadcast_to(zero, shape))), dtype)
    return traced(jnp.broadcast_to(zero, shape)), jax.tree.map(lambda x: x + zero.astype(x.dtype), points)


def _common_zero(arrays: PyTree, dtype: np.dtype) -> jax.Array:
    leaves = [leaf for leaf in jax.tree.leaves(arrays) if not is_concrete(leaf)]
    return sum((jnp.zeros_like(leaf, dtype).sum() for leaf in leaves), jnp.zeros((), dtype))
