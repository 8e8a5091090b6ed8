"""Plots of hkjax's results. They need matplotlib, from the `plot` extra, which is imported on first use.

Each function draws on `ax`, or on a new figure if `ax` is None, and returns the `Axes`. Its labels say
whether the numbers are exact, estimates or one-sided bounds.
"""

from hkjax._plots.effects import effect
from hkjax._plots.functions import linear_regions, mixed_partial
from hkjax._plots.generalization import bound_against_gap, worst_box
from hkjax._plots.signs import counterexample
from hkjax._plots.training import spectral_bias, training_curves
from hkjax._plots.variation import by_order, grid_convergence, interactions, sample_convergence

__all__ = [
    "bound_against_gap",
    "by_order",
    "counterexample",
    "effect",
    "grid_convergence",
    "interactions",
    "linear_regions",
    "mixed_partial",
    "sample_convergence",
    "spectral_bias",
    "training_curves",
    "worst_box",
]
