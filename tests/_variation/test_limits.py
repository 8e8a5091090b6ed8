"""Work that is too large is refused before it starts, and the caller can allow it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax
from hkjax._benchmark.nets import draw_layers, net


def wide_net(width):
    return net(draw_layers(0, (3, width, width, width, 1)))


def long_loop(x):
    return jax.lax.fori_loop(0, 10**6, lambda _, h: jnp.sin(h), x.prod())


CALLS = {
    "samples": lambda f, **options: hkjax.hardy_krause(f, 3, num_samples=2**24, **options),
    "one subset": lambda f, **options: hkjax.vitali(f, 3, num_samples=2**24, **options),
    "penalty": lambda f, **options: hkjax.variation_penalty(f, 3, None, num_samples=2**22, **options),
}


def traced_value(call):
    value = jax.tree.leaves(jax.eval_shape(call))[0]
    return value.shape, value.dtype


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("f", [wide_net(256), long_loop], ids=["wide", "long"])
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator is allowed more")
def test_the_limit_counts_what_f_costs_and_can_be_raised(name, f):
    with pytest.raises(ValueError, match=r"num_samples.*above the limit of budget"):
        CALLS[name](f)
    # Tracing goes through the check, and runs nothing.
    assert traced_value(lambda: CALLS[name](f, budget=math.inf)) == ((), np.float32)
    assert traced_value(lambda: CALLS[name](jnp.prod)) == ((), np.float32)


def test_a_grid_is_held_to_the_budget_too():
    with pytest.raises(ValueError, match=r"grid_size=300.*budget=0.001"):
        hkjax.hardy_krause(wide_net(256), 3, method="grid", grid_size=300, budget=0.001)


def test_the_budget_ends_refinement():
    with pytest.warns(UserWarning, match="rtol was not reached"):
        small, large = (
            hkjax.vitali(lambda x: jnp.sin(40 * x.prod()), 2, num_samples=256, rtol=1e-9, budget=budget)
            for budget in (1e-4, 1e-3)
        )
    assert small.num_samples < large.num_samples < 2**18


def test_dead_code_costs_nothing():
    live, dead = (hkjax.hardy_krause(f, 3) for f in (jnp.prod, lambda x: (wide_net(256)(x), jnp.prod(x))[1]))
    assert live.num_samples == dead.num_samples


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hkjax.hardy_krause(jnp.sum, 10**9), "domain is 1,000,000,000"),
        (lambda: hkjax.hardy_krause(jnp.sum, 10**7, orders=2, budget=1), "above the limit of budget"),
        (lambda: hkjax.hardy_krause(jnp.sum, 2, num_replicates=10**6), "num_replicates is 1000000"),
        (lambda: hkjax.hardy_krause(jnp.sum, 2, budget=0), "budget must be positive"),
        (lambda: hkjax.qmc.sobol(None, 2**24, 1000), "n × d is 1.7e"),
        (lambda: hkjax.qmc.uniform(None, 2, 2**40), "n × d"),
    ],
)
def test_sizes_are_refused_before_they_are_allocated(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_very_many_replicates():
    v = hkjax.hardy_krause(lambda x: x[0] ** 2, 1, num_replicates=50_000, num_samples=50_000)
    assert v.stderr == pytest.approx((1 / 3 / 50_000) ** 0.5, rel=0.05)
