"""A weight step in DUAL's units: weights that average 1, a mean loss, and terms of order 1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from ...common import Array
from ...steps import Counts
from ._balance import Balance, Linearisation

#: A dual value must exceed the ceiling by this fraction, for rounding, to prove infeasibility.
_MARGIN = 1e-9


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
    dispersion: Held  # mean(w^2 / mass)
    mean: Held  # (mean(w) - 1)^2


@dataclass(frozen=True)
class ScaledStep:
    """With r the linearised residual and d the drift:

    minimise    mean(loss * w) + penalties + damping * ||d||^2
    subject to  ||r|| + ||d||^2 <= sqrt(balance bound),  the other bounds,  w[kept] >= minima
    """

    loss: Array | None
    limits: Limits
    counts: Counts
    balance: Balance
    centre: Array
    moments: Array  # of the centre
    at: Array  # the moments at which the residual is linearised
    proximal: float  # which multiplies the squared drift
    direction: Array | None  # along which the linearisation's error is estimated
    kept: Array
    minima: Array
    scale: float  # the objective's order of magnitude
    damping: float

    @cached_property
    def linearisation(self) -> Linearisation:
        return self.balance.linearise(self.at, self.centre, self.proximal, self.direction)

    @property
    def kind(self) -> object:
        """The multipliers of one step are a good start for the next of the same kind."""
        return self.limits, self.loss is None

    def ceiling(self) -> float:
        """A bound on the scaled optimum. A dual value above it proves infeasibility."""
        limits, loss = self.limits, self.loss
        if limits.balance.penalty or limits.mean.penalty:
            return math.inf
        dispersion = min(limits.dispersion.bound, 4.0 * self.counts.most_dispersion)
        ceiling = limits.dispersion.penalty * dispersion + 100 * self.damping
        if loss is not None:
            ceiling += math.sqrt(float(loss @ self.counts.times(loss)) / len(loss) * dispersion)
        return ceiling / self.scale * (1 + _MARGIN)


@dataclass(frozen=True)
class ScaledSolution:
    w: Array
    multipliers: dict[str, float]  # of the bounds, by role
    y: Array  # the multipliers of the linearisation's rows
    moments: Array
    lower_bound: float  # on the optimum, by weak duality
    error: float = math.nan  # the norm of the dual's gradient, which is the constraints' residual
