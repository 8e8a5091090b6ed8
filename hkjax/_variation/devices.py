"""Spreading a chunk of work over a device mesh."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec


def check_mesh(mesh: Any) -> None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}. Use jax.make_mesh.")


def platform_of(mesh: Mesh | None) -> str:
    return jax.default_backend() if mesh is None else mesh.devices.flat[0].platform


def count_devices(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def chunk_size(total: int, most: int, mesh: Mesh | None) -> int:
    """A size for `total` items in equal chunks, with at most `most` of each on one device."""
    devices = count_devices(mesh)
    chunks = -(-total // (max(most, 1) * devices))
    return -(-total // (chunks * devices)) * devices


def spread(function: Callable[[Any, Any], Any], mesh: Mesh | None, shared: Any, items: Any) -> Any:
    """`function(shared, items)`, with each device taking a slice of the items' first axis."""
    if mesh is None:
        return function(shared, items)

    def on_device(shared: Any, items: Any) -> Any:
        position = lax.axis_index(mesh.axis_names)
        mine = jax.tree.map(lambda x: x.reshape(mesh.size, -1, *x.shape[1:])[position], items)
        return lax.all_gather(function(shared, mine), mesh.axis_names, tiled=True)

    everywhere = PartitionSpec()
    return jax.shard_map(on_device, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)(
        shared, items
    )


def map_in_chunks(function: Callable[[jax.Array], Any], total: int, size: int) -> Any:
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
