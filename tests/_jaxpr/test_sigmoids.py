"""The lines that enclose the sigmoid's and SiLU's derivatives, against mpmath."""

import mpmath
import numpy as np
import pytest

from hkjax._jaxpr import sigmoids


@pytest.mark.usefixtures("x64", "standard_promotion")
@pytest.mark.parametrize("is_silu", [False, True])
@pytest.mark.parametrize("order", range(4))
def test_the_nearest_line_holds_the_derivative_and_is_tight(order, is_silu):
    rng = np.random.default_rng(order)
    centres, reaches = rng.normal(size=60) * 10 ** rng.uniform(-1, 1.5, 60), 10 ** rng.uniform(-6, 1, 60)
    value, slope, error = map(np.asarray, sigmoids.nearest_line(centres, reaches, order, is_silu))

    def truth(x):
        with mpmath.workdps(50):
            return float(mpmath.diff(lambda x: (x if is_silu else 1) / (1 + mpmath.exp(-x)), x, order))

    points = centres + np.linspace(-1, 1, 9)[:, None] * reaches
    distances = np.abs(np.vectorize(truth)(points) - value - slope * (points - centres)).max(axis=0)
    assert (distances <= error).all()
    assert np.median((distances / error)[(reaches > 1e-3) & (reaches < 0.3)]) > 0.8
