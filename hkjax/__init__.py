"""Vitali and Hardy–Krause variation of functions and neural nets, in JAX."""

from hkjax._box import Box
from hkjax._networks.adapters import from_flax

__all__ = ["Box", "from_flax"]
