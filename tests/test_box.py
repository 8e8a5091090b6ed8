import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import hkjax

DATA = [[1, 5], [3, 2], [2, 9]]


@pytest.mark.parametrize(
    "convert", [list, np.array, jnp.array, pd.DataFrame, lambda x: jnp.array(x, jnp.bfloat16)]
)
def test_from_data_takes_any_table(convert):
    box = hkjax.Box.from_data(convert(DATA))
    np.testing.assert_array_equal([box.lower, box.upper, box.width], [[1, 2], [3, 9], [2, 7]])
    assert (box.shape, box.dim) == ((2,), 2)


def test_keeps_its_own_copy():
    upper = np.ones(2)
    box = hkjax.Box(0, upper)
    upper[0] = 7
    assert box.upper[0] == 1


def test_passes_through_jit_and_is_built_inside_it():
    box = jax.jit(lambda box, x: hkjax.Box(box.lower, hkjax.Box.from_data(x).upper))(
        hkjax.Box([0, 0], [1, 1]), jnp.array(DATA)
    )
    np.testing.assert_array_equal(box.width, [3, 9])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: hkjax.Box([0, 2], [1, 1]), ValueError, r"lower exceeds upper.*\(1,\)"),
        (lambda: hkjax.Box([0, 0], [1, np.inf]), ValueError, "upper has NaN or infinite"),
        (lambda: hkjax.Box([0, 0], [1, 1, 1]), ValueError, "lower has shape"),
        (lambda: hkjax.Box.from_data([[np.nan]]), ValueError, "x has NaN"),
        (lambda: hkjax.Box.from_data(np.zeros((0, 3))), ValueError, "x is empty"),
        (lambda: hkjax.Box.from_data(pd.DataFrame({"a": ["b"]})), TypeError, "column 'a' holds text"),
        (lambda: hkjax.Box.from_data([[1], [1, 2]]), TypeError, "x is not a rectangular"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()
