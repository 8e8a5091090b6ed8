"""Probability measures, and the discrepancy of a point set from one."""

from hkjax._discrepancy.l2 import l2_discrepancy, weighted_l2_discrepancy
from hkjax._discrepancy.local import local_discrepancy
from hkjax._discrepancy.star import StarDiscrepancy, star_discrepancy

__all__ = [
    "StarDiscrepancy",
    "l2_discrepancy",
    "local_discrepancy",
    "star_discrepancy",
    "weighted_l2_discrepancy",
]
