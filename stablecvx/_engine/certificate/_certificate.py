"""The certificate: the program's own constraints and optimality conditions, at the point."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..._common import magnitude
from ..boundary import Equality, Inequality
from ..form import Gauge

_VERDICTS = {
    "global": "Certified global solution",
    "stationary": "Certified stationary point",
    "partial": "Certified only that neither block can improve alone",
}


@dataclass(frozen=True)
class ConstraintCheck:
    """One constraint, ``value <= bound``, with ``slack = bound - value``.

    For a vector constraint these are of the entry that is nearest to being violated. For a cone,
    the value is the distance from the cone and the bound is 0.
    """

    value: float
    bound: float
    slack: float


@dataclass(frozen=True)
class Certificate:
    """The evidence for an answer. Its ``scope`` says what kind of solution that evidence shows.

    Attributes
    ----------
    constraints : dict of ConstraintCheck
        By name, the user's own included; ``certificate["lambda1"]`` is short for the same.
    max_violation : float
        The largest excess of any constraint. It is relative to the bound, or to how much the
        constraint varies over typical points. For a bound of 0 on a norm it is that norm, relative
        to its natural size.
    kkt_residual : float
        How far a projected gradient step in W, or Newton's step in the other variables, would move
        the point, relatively. A block that is judged by its ``gap`` counts 1,000 times that.
    converged : bool
        Whether ``kkt_residual <= tol`` and ``max_violation <= 1e-6``.
    stop_reason : str
        Why the alternation ended.
    scope : str
        ``"global"`` if no point is better, as in a convex problem. ``"local"`` if the KKT
        conditions hold and no direction of negative curvature was found. ``"stationary"`` if they
        hold, but a kink leaves the curvature undefined. ``"partial"`` if neither block can improve
        alone, and a kink involves both. ``"none"`` if the point is not certified.
    gap : float or None
        None if the KKT conditions were checked for both blocks. Otherwise it is the relative gain
        that a block's convex step, or a convex problem as a whole, still offers.
    """

    constraints: dict[str, ConstraintCheck]
    max_violation: float
    kkt_residual: float
    converged: bool
    stop_reason: str
    scope: str = "local"
    gap: float | None = None

    def __getitem__(self, name: str) -> ConstraintCheck:
        return self.constraints[name]

    def to_dict(self) -> dict[str, Any]:
        """Its fields, as plain data."""
        return asdict(self)

    def __str__(self) -> str:
        residual = magnitude(self.kkt_residual)
        verdict = _VERDICTS.get(self.scope, "Certified local solution")
        measure = f"KKT residual {residual}"
        if self.gap is not None:
            measure = f"gap {magnitude(self.gap)}, residual {residual}"
        return (
            f"{verdict if self.converged else 'NOT certified'}: largest violation "
            f"{magnitude(self.max_violation)}, {measure} ({self.stop_reason})."
        )


def check(gauge: Gauge, sides: list[Any]) -> tuple[ConstraintCheck, float]:
    """A constraint's figures and its relative violation, from the values of its sides."""
    excesses = gauge.excesses(sides)
    worst = int(np.argmax(excesses))  # NaN, if there is one
    value, bound = float(excesses[worst]), 0.0
    if isinstance(gauge.constraint, Inequality | Equality):
        value, bound = (float(x.ravel("F")[worst]) for x in np.broadcast_arrays(*sides))
    return ConstraintCheck(value, bound, bound - value), float(excesses[worst])
