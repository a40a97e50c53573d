"""A weight step in DUAL's units: weights that average 1, a mean loss, and terms of order 1."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...common import Array
from ._balance import Linearisation


@dataclass(frozen=True)
class Held:
    """``term <= bound``, and ``penalty * term`` in the objective."""

    bound: float = math.inf
    penalty: float = 0.0

    @property
    def present(self) -> bool:
        return self.bound < math.inf or self.penalty > 0


@dataclass(frozen=True)
class Limits:
    balance: Held  # ||residual||^2
    dispersion: Held  # mean(w^2)
    mean: Held  # (mean(w) - 1)^2


@dataclass(frozen=True)
class ScaledStep:
    """With r the linearised residual and d the drift:

    minimise    mean(loss * w) + penalties + damping * ||d||^2
    subject to  ||r|| + ||d||^2 <= sqrt(balance bound),  the other bounds,  w[kept] >= minima
    """

    loss: Array | None
    limits: Limits
    linearisation: Linearisation
    centre: Array
    kept: Array
    minima: Array
    scale: float  # the objective's order of magnitude
    damping: float


@dataclass(frozen=True)
class ScaledSolution:
    w: Array
    multipliers: dict[str, float]  # of the bounds, by role
    y: Array  # the multipliers of the linearisation's rows
    moments: Array
    lower_bound: float  # on the optimum, by weak duality
