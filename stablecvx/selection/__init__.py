"""Feature selection by balancing. Users import `StableSelector` from ``stablecvx``."""

from ._selector import Selected, StableSelector

__all__ = ["Selected", "StableSelector"]
