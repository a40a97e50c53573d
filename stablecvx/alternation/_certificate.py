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
from ..steps import FEASIBILITY, Multipliers, Split, relative_excess, sides
from ..terms import SquaredNorm
from ._monitor import CONVERGED, Descent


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
    """Evidence that a point is a local solution. It does not rule out a better one elsewhere.

    Attributes
    ----------
    constraints : dict of ConstraintCheck
        By name, the user's own included; ``certificate["lambda1"]`` is short for the same.
    max_violation : float
        The largest excess of any constraint, relative to its sides. For a bound of 0 on a norm it
        is that norm, relative to its natural size.
    kkt_residual : float
        How far a projected gradient step in W, or Newton's step in the other variables, would move
        the point, relatively. A block that is judged by its ``gap`` counts 1,000 times that.
    converged : bool
        Whether ``kkt_residual <= tol`` and ``max_violation <= 1e-6``.
    stop_reason : str
        Why the alternation ended.
    scope : str
        Always ``"local"``.
    gap : float or None
        None if the KKT conditions were checked for both blocks. Otherwise it is the relative gain
        that a block's convex step still offers, and a certified point is one that neither block
        can improve alone, which is less than the KKT conditions.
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
        verdict, measure = "Certified local solution", f"KKT residual {residual}"
        if self.gap is not None:
            verdict = "Certified that neither block can improve, which is less than KKT"
            measure = f"gap {magnitude(self.gap)}, residual {residual}"
        return (
            f"{verdict if self.converged else 'NOT certified'}: largest violation "
            f"{magnitude(self.max_violation)}, {measure} ({self.stop_reason})."
        )


def check(constraint: Any, found: list[Any]) -> tuple[ConstraintCheck, float]:
    """A constraint's figures and its relative violation, from the values of its sides."""
    excesses = relative_excess(constraint, found)
    worst = int(np.argmax(excesses))  # NaN, if there is one
    value, bound = float(excesses[worst]), 0.0
    if isinstance(constraint, Inequality | Equality):
        value, bound = (float(x.ravel("F")[worst]) for x in np.broadcast_arrays(*found))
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
        checks[name], violation = check(
            split.constraints[name], sides(split.constraints[name], *inputs)
        )
        if (limit := split.limit(name)) and limit.equality and isinstance(limit.term, SquaredNorm):
            violation = math.sqrt(point.value(limit.term)) / limit.term.natural_size
        violations.append(violation)
    worst = math.inf if any(map(math.isnan, violations)) else max(violations)
    reason = descent.reason if worst <= FEASIBILITY else "a printed constraint is violated"
    if reason == CONVERGED and state.gap is not None:
        reason = "the residual is within tol"
    converged = bool(worst <= FEASIBILITY and state.residual <= tol)
    return Certificate(checks, worst, float(state.residual), converged, reason, gap=state.gap)


def duals(split: Split, multipliers: Multipliers) -> Multipliers:
    """−∂objective/∂bound for each constraint, as the program states it."""
    found: Multipliers = {}
    for name, constraint in split.constraints.items():
        blank = 0.0 if constraint.size == 1 else np.zeros(constraint.shape)
        found[name], limit = multipliers.get(name, blank), split.limit(name)
        if limit is not None and limit.equality:
            found[name] = math.inf if np.any(found[name]) else 0.0
        elif limit is not None and limit.rooted:
            found[name] *= 2 * math.sqrt(limit.bound)
        elif isinstance(found[name], np.generic):
            found[name] = float(found[name])
    return found
