"""Bounds and penalties in the solvers' units, where weights average 1 in both programs."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Limit:
    """How one term is held: ``term <= bound``, and ``penalty * term`` in the objective."""

    bound: float = math.inf
    penalty: float = 0.0

    @property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @property
    def present(self) -> bool:
        return self.bounded or self.penalty > 0


@dataclass(frozen=True)
class Limits:
    """One limit for each role that a printed term can play."""

    balance: Limit = Limit()  # ||residual||^2
    dispersion: Limit = Limit()  # mean(w^2)
    mean: Limit = Limit(0.0)  # (mean(w) - 1)^2
    l1: Limit = Limit()  # ||beta||_1
    l2: Limit = Limit()  # ||beta||_2^2

    def __getitem__(self, role: str) -> Limit:
        return getattr(self, role)

    def but(self, **changes: Limit) -> Limits:
        return replace(self, **changes)

    def penalty(self, values: dict[str, float]) -> float:
        """The penalties' total, given the terms' values by role."""
        return sum(self[role].penalty * value for role, value in values.items())

    @property
    def least_dispersion(self) -> float:
        """That of equal weights at the lowest mean allowed."""
        return max(1 - math.sqrt(self.mean.bound), 0.0) ** 2


def check_nonnegative(name: str, value: object, also: str = "") -> float:
    """Return a bound or a penalty as a float, or say what its valid range is."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number in the range [0, inf]{also}; got {value!r}.")
    return float(value)
