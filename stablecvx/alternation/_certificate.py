"""The certificate: the program's own constraints and optimality conditions, at the point."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from cvxpy.constraints import Equality, Inequality

from ..autodiff import Tape
from ..common import magnitude
from ..steps import FEASIBILITY, Gauge, Limit, Multipliers, Split, fold
from ._monitor import CONVERGED, Descent
from ._stationarity import Stationarity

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


def certify(split: Split, descent: Descent, tol: float, terms: Mapping[str, Any]) -> Certificate:
    """``descent.state`` comes from `judge`. The ``terms`` are listed first, bounded or not."""
    split, point, state = split.stated(), descent.point, descent.state
    inputs = split.inputs(point)
    checks, violations = {}, [0.0, -float(point.W.min()) / split.unit]
    for name in {**terms, **split.constraints}:
        if name not in split.constraints:
            value = Tape(terms[name], inputs[0]).value(inputs[1]).item()
            checks[name] = ConstraintCheck(value, math.inf, math.inf - value)
            continue
        gauge, limit = split.gauge(name, point), split.limit(name)
        checks[name], violation = check(gauge, gauge.sides(inputs[1]))
        if limit and limit.equality and limit.to_dual is None:
            violation = math.sqrt(point.value(limit.term)) / limit.natural_size
        violations.append(violation)
    worst = math.inf if any(map(math.isnan, violations)) else max(violations)
    reason = descent.reason if worst <= FEASIBILITY else "a printed constraint is violated"
    if reason == CONVERGED and state.gap is not None:
        reason = "the residual is within tol"
    converged = bool(
        worst <= FEASIBILITY and state.residual <= tol and np.isfinite(state.objective)
    )
    scope = _scope(split, descent) if converged else "none"
    return Certificate(checks, worst, float(state.residual), converged, reason, scope, state.gap)


def _scope(split: Split, descent: Descent) -> str:
    block, state = split.coefficients, descent.state
    if state.globally or (split.convex and block is None):
        return "global"
    if block is not None and state.gap is not None and block.loss.kink_in_both:
        return "partial"
    return "local" if descent.second_order else "stationary"


def duals(split: Split, state: Stationarity) -> Multipliers:
    """−∂objective/∂bound for each constraint, as the program states it."""
    found, rows = Multipliers(), {each.name for each in split.linear}
    for name, constraint in split.constraints.items():
        limit, value = split.limit(name), state.multipliers.get(name, 0.0)
        if isinstance(value, float) and value in (0, math.inf):
            value = np.full(constraint.shape, value) if constraint.size > 1 else value
        elif not state.as_stated and limit is not None:
            value = _dual_of(limit, constraint, value)
        elif not state.as_stated and name in rows:
            value = fold(value, constraint)
        found[name] = float(value) if isinstance(value, np.generic) else value
    return found


def _dual_of(limit: Limit, constraint: Any, multipliers: Any) -> Any:
    if limit.to_dual is not None:
        return fold(limit.to_dual @ np.ravel(multipliers), constraint)
    if limit.equality:
        return math.inf if np.any(multipliers) else 0.0
    return np.sum(multipliers) * (2 * math.sqrt(limit.bound) if limit.rooted else 1.0)
