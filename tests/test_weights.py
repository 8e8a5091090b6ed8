"""Weights take the same forms in every call."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import hkjax

FRAME = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"])
BOX = hkjax.Box.from_data(FRAME)
CALLS = {
    "variation": lambda **weights: hkjax.hardy_krause(jnp.prod, BOX, num_samples=16, **weights).value,
    "penalty": lambda **weights: hkjax.variation_penalty(jnp.prod, BOX, None, **weights),
    "discrepancy": lambda **weights: hkjax.weighted_l2_discrepancy(FRAME, **weights),
    "bound": lambda **weights: hkjax.koksma_hlawka(jnp.prod, FRAME, 2, form="l2", **weights).value,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_input_weights(call):
    expected = float(call(input_weights=[2.0, 3.0]))
    for weights in ({1: 3, 0: 2}, {"b": 3, "a": 2}, pd.Series({"a": 2, "b": 3})):
        assert call(input_weights=weights) == pytest.approx(expected)
    assert call(input_weights=2) == pytest.approx(float(call(input_weights=[2, 2]))) != expected
    with pytest.raises(ValueError, match="no weight for input 'b'"):
        call(input_weights={"a": 1})


@pytest.mark.parametrize("name", ["variation", "penalty"])
def test_order_weights(name):
    call = CALLS[name]
    assert call(order_weights=[2, 3]) == pytest.approx(float(call(order_weights={2: 3, 1: 2})))
    assert call(order_weights=2) == pytest.approx(2 * float(call()))
