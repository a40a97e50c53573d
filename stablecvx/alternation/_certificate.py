"""The certificate: the printed constraints, evaluated by CVXPY at the returned point."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ..programs import Program
from ._task import excess

FEASIBILITY = 1e-6  # the largest relative violation that a certified point may have


@dataclass(frozen=True)
class ConstraintCheck:
    """One printed constraint, ``value <= bound``, with ``slack = bound - value``."""

    value: float
    bound: float
    slack: float


@dataclass(frozen=True)
class Certificate:
    """Evidence that a point is a local solution. It does not rule out a better one elsewhere.

    Attributes
    ----------
    constraints : dict of ConstraintCheck
        Keyed ``"lambda1"``, ...; ``certificate["lambda1"]`` is short for the same.
    max_violation : float
        The largest excess, relative to its bound, of any constraint, the user's own included. For
        a bound of 0 it is the square root of the term, relative to the term's natural size.
    kkt_residual : float
        How far a projected gradient step on the Lagrangian would move the point, relatively.
    converged : bool
        Whether ``kkt_residual <= tol`` and ``max_violation <= 1e-6``.
    stop_reason : str
    scope : str
        Always ``"local"``.
    """

    constraints: dict[str, ConstraintCheck]
    max_violation: float
    kkt_residual: float
    converged: bool
    stop_reason: str
    scope: str = "local"

    def __getitem__(self, name: str) -> ConstraintCheck:
        return self.constraints[name]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        verdict = "Certified local solution" if self.converged else "NOT certified"
        return (
            f"{verdict}: largest violation {self.max_violation:.1e}, KKT residual "
            f"{self.kkt_residual:.1e} ({self.stop_reason})."
        )


def certify(
    program: Program,
    bounds: Mapping[str, float],
    kkt_residual: float,
    tol: float,
    reason: str,
) -> Certificate:
    """Judge the values that the program's variables hold."""
    checks, violations = {}, [0.0]
    terms = program._terms(cp.Constant(program.W.value), cp.Constant(program.beta.value))
    for name, bound in bounds.items():
        with np.errstate(invalid="ignore", divide="ignore"):  # a dropped term may be undefined
            value = float(terms[name].value)
        checks[name] = ConstraintCheck(value, bound, bound - value)
        if bound < math.inf:
            unit = program._unit(program._roles[name])
            violations.append(value / bound - 1 if bound > 0 else math.sqrt(value / unit))
    others = [*program._additions().values(), *program._own["W"], *program._own["beta"]]
    violations += [excess(constraint) for constraint in others]
    worst = math.inf if any(map(math.isnan, violations)) else max(violations)
    if worst > FEASIBILITY:
        reason = "a printed constraint is violated"
    converged = bool(worst <= FEASIBILITY and kkt_residual <= tol)
    return Certificate(checks, worst, float(kkt_residual), converged, reason)
