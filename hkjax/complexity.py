"""Complexity measures of a network."""

from hkjax._complexity.lipschitz import lipschitz_bound

__all__ = ["lipschitz_bound"]
