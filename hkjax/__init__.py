"""Vitali and Hardy–Krause variation of functions and neural nets, in JAX."""

from hkjax import qmc
from hkjax._box import Box
from hkjax._networks.adapters import from_flax
from hkjax._variation.functions import hardy_krause, mixed_partial, vitali
from hkjax._variation.penalty import variation_penalty
from hkjax._variation.result import Variation

__all__ = [
    "Box",
    "Variation",
    "from_flax",
    "hardy_krause",
    "mixed_partial",
    "qmc",
    "variation_penalty",
    "vitali",
]
