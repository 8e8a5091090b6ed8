"""Probability measures for the discrepancies and for `koksma_hlawka`.

The uniform measure needs no class: pass a `hkjax.Box`, or an integer d for the unit cube.
"""

from hkjax._discrepancy.measures import Empirical, HeldOut, Product, Unknown

__all__ = ["Empirical", "HeldOut", "Product", "Unknown"]
