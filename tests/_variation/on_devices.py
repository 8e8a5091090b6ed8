"""Run by test_devices.py in new processes, because the number of devices is fixed at start-up."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import hkjax

W = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32) / 2


def net(w, activation=jnp.tanh):
    return lambda x: jnp.sin(activation(x @ w).sum())


def assert_same(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-6), first, second)


def check_variation(mesh):
    def variation(w, mesh):
        options = {"num_samples": 24, "num_replicates": 3, "mesh": mesh}
        anchored = hkjax.hardy_krause(net(w), 5, orders=(1, 5), **options)
        pairs = hkjax.hardy_krause(net(w), 5, anchor=None, orders=2, **options)
        return anchored.value + pairs.value + hkjax.hardy_krause(net(w), 5, anchor=None, **options).value

    assert_same(*(jax.jit(jax.value_and_grad(variation), static_argnums=1)(W, m) for m in (mesh, None)))


def check_grid_and_refinement(mesh):
    assert_same(
        *(hkjax.vitali(net(W, jnp.abs), 5, subset=(0, 3), grid_size=6, mesh=m).value for m in (mesh, None))
    )
    expected = hkjax.vitali(net(W), 5, subset=(1, 2), rtol=1e-3).value
    with jax.set_mesh(mesh):
        assert_same(hkjax.vitali(net(jnp.asarray(W)), 5, subset=(1, 2), rtol=1e-3, mesh=mesh).value, expected)


def check_interactions(mesh):
    x = np.random.default_rng(2).integers(4, size=(50, 5)).astype(np.float32)
    for activation in (jnp.tanh, jnp.abs):
        options = {"orders": (1, 2, 3), "categorical": [4]}
        assert_same(
            *(hkjax.interactions(net(W, activation), x, mesh=m, **options).by_subset for m in (mesh, None))
        )


def check_data_parallel_step():
    x, key = np.random.default_rng(1).uniform(size=(16, 5)).astype(np.float32), jax.random.key(0)

    def loss(w, x, key):
        return jax.vmap(net(w))(x).mean() + hkjax.variation_penalty(net(w), 5, key)

    step = jax.jit(jax.grad(loss))
    expected = step(W, x, key)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((8,), ("data",), (axis_type,))
        with jax.set_mesh(mesh):
            assert_same(step(W, jax.device_put(x, NamedSharding(mesh, PartitionSpec("data"))), key), expected)

    def per_device(w, x):
        return jax.lax.pmean(loss(w, x, jax.random.fold_in(key, jax.lax.axis_index("data"))), "data")

    mesh, specs = jax.make_mesh((8,), ("data",), (AxisType.Auto,)), (PartitionSpec(), PartitionSpec("data"))
    sharded = jax.jit(jax.grad(jax.shard_map(per_device, mesh=mesh, in_specs=specs, out_specs=specs[0])))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(8))
    assert_same(sharded(W, x), jax.vmap(step, (None, 0, 0))(W, x.reshape(8, 2, 5), keys).mean(axis=0))


def check_rows_on_an_explicit_mesh():
    x, key = np.random.default_rng(1).uniform(size=(16, 5)).astype(np.float32), jax.random.key(0)

    def penalty(w, x):
        return hkjax.variation_penalty(net(w), hkjax.Box.from_data(x), key, around=x, radius=0.1)

    step, mesh = jax.jit(jax.grad(penalty)), jax.make_mesh((8,), ("data",), (AxisType.Explicit,))
    expected = step(W, x)
    with jax.set_mesh(mesh):
        assert_same(step(W, jax.device_put(x, PartitionSpec("data"))), expected)


def check_inside_shard_map():
    mesh, split, whole = jax.make_mesh((8,), ("a",), (AxisType.Auto,)), PartitionSpec("a"), PartitionSpec()
    weights, keys = np.stack([W * (1 + i / 8) for i in range(8)]), jax.random.split(jax.random.key(0), 8)
    wide = np.tile(weights, (1, 10, 1)) / 8
    cases = [
        (weights, jnp.tanh, {"orders": (1, 5), "num_samples": 16}),
        (weights, jnp.tanh, {"anchor": None, "num_samples": 16}),
        (weights, jnp.tanh, {"orders": 2, "rtol": 0.01}),
        (weights, jnp.abs, {"orders": (1, 2), "grid_size": 4}),
        (wide, jnp.tanh, {"orders": 2, "num_samples": 2}),
    ]

    def penalty(w):
        return hkjax.variation_penalty(net(w[0]), 5, keys[0])[None]

    found = jax.jit(jax.shard_map(penalty, mesh=mesh, in_specs=split, out_specs=split))(weights)
    assert_same(found[3:4], jax.jit(penalty)(weights[3:]))
    partials = jax.vmap(hkjax.mixed_partial(lambda x: x[0] * x[1] * x[2], (0, 1)))
    points = weights[:, :3, 0]
    assert_same(
        jax.jit(jax.shard_map(partials, mesh=mesh, in_specs=split, out_specs=split))(points), points[:, 2]
    )
    for number, (w, activation, options) in enumerate(cases):

        def variation(w, key, activation=activation, options=options):
            return hkjax.hardy_krause(net(w[0], activation), len(w[0]), key[0], **options).value[None]

        # The weights differ between the devices in some cases, and the keys in the others.
        specs, axes = ((split, whole), (0, None)) if number % 2 else ((whole, split), (None, 0))
        found = jax.jit(jax.shard_map(variation, mesh=mesh, in_specs=specs, out_specs=split))(w, keys)
        assert_same(
            found[3:4],
            jax.jit(variation)(
                *(x if axis is None else x[3:] for x, axis in zip((w, keys), axes, strict=True))
            ),
        )


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    if len(sys.argv) == 1:
        jax.config.update("jax_num_cpu_devices", 8)
        check_variation(jax.make_mesh((4, 2), ("a", "b")))
        check_grid_and_refinement(jax.make_mesh((8,), ("a",)))
        check_interactions(jax.make_mesh((4, 2), ("a", "b")))
        check_data_parallel_step()
        check_rows_on_an_explicit_mesh()
        check_inside_shard_map()
    else:
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
        meshes = jax.make_mesh((2,), ("a",)), None
        assert_same(*(hkjax.hardy_krause(net(W), 5, orders=2, num_samples=64, mesh=m).value for m in meshes))
    print("agreed on", jax.device_count(), "devices")
