"""Vitali and Hardy–Krause variation of functions and neural nets, in JAX."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from hkjax import _moved as _moved
from hkjax import bounds, certify, complexity, kernels, measures, plot, qmc, relu, spectral, storage
from hkjax._bins.bins import Bins
from hkjax._box import Box
from hkjax._claims import Kind
from hkjax._discrepancy import (
    StarDiscrepancy,
    l2_discrepancy,
    local_discrepancy,
    star_discrepancy,
    weighted_l2_discrepancy,
)
from hkjax._effects.function import effect
from hkjax._effects.result import Effect
from hkjax._errors import NotApplicableError, UnreliableWarning
from hkjax._interactions.function import interactions
from hkjax._interactions.result import Interactions
from hkjax._koksma_hlawka.inequality import KoksmaHlawkaBound, koksma_hlawka
from hkjax._networks.adapters import from_flax
from hkjax._penalty.data import PenaltyParts, data_penalty
from hkjax._penalty.teacher import gap_variation, loss_variation
from hkjax._penalty.variation import variation_penalty
from hkjax._report import Report, report
from hkjax._variation.functions import hardy_krause, mixed_partial, vitali
from hkjax._variation.result import Variation

__all__ = [
    "Bins",
    "Box",
    "Effect",
    "Interactions",
    "Kind",
    "KoksmaHlawkaBound",
    "NotApplicableError",
    "PenaltyParts",
    "Report",
    "StarDiscrepancy",
    "UnreliableWarning",
    "Variation",
    "bounds",
    "certify",
    "complexity",
    "data_penalty",
    "effect",
    "from_flax",
    "gap_variation",
    "hardy_krause",
    "interactions",
    "kernels",
    "koksma_hlawka",
    "l2_discrepancy",
    "local_discrepancy",
    "loss_variation",
    "measures",
    "mixed_partial",
    "plot",
    "qmc",
    "relu",
    "report",
    "spectral",
    "star_discrepancy",
    "storage",
    "variation_penalty",
    "vitali",
    "weighted_l2_discrepancy",
]


def __getattr__(name: str) -> _ModuleType:
    # The estimators need scikit-learn, which is optional and slow to import.
    if name == "estimators":
        return _importlib.import_module("hkjax.estimators")
    raise AttributeError(f"module 'hkjax' has no attribute {name!r}")
