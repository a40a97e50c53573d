"""Find the convex constraints that contradict one another, so that an error can name them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from ..autodiff import quote, swap
from ..errors import InfeasibleBoundsError, SolverFailure
from ..solvers import tight_solver
from ..steps import FEASIBILITY, Split, StepProblem
from ..terms import SquaredNorm

#: A constraint as ``expression <= 0``, scaled to be of order 1; or a cone, which is kept as it is.
Scaled = Any


def refuse_contradictions(split: Split, weights: bool) -> None:
    """Raise if no point meets the convex constraints on the weights, or else on the other block."""
    scaled = _on_weights(split) if weights else _on_coefficients(split)
    if not _contradict(scaled):
        return
    for name in list(scaled):  # drop each constraint that the contradiction does not need
        if _contradict(rest := {key: each for key, each in scaled.items() if key != name}):
            scaled = rest
    listed = " and ".join(f"{name} ({quote(split.constraints[name])})" for name in scaled)
    what = "non-negative weights meet" if weights else "coefficients meet"
    reason = "The constraints contradict one another" if len(scaled) > 1 else "It is infeasible"
    raise InfeasibleBoundsError(f"No {what} {listed}. {reason}.", {})


def _on_weights(split: Split) -> dict[str, Scaled]:
    scaled = {name: _relative(constraint) for name, constraint in split.others.items()}
    for limit in split.limits:
        term = limit.term
        if limit.bounded and term.convex and limit.name in split.constraints:
            if isinstance(term, SquaredNorm):
                length = cp.norm(cp.vec(term.inner, order="F") / term.natural_size)
                scaled[limit.name] = length - limit.bound**0.5 / term.natural_size
            else:
                expression = term.expression  # type: ignore[attr-defined]
                scaled[limit.name] = (expression - limit.bound) / (abs(limit.bound) or split.total)
    for rows in split.linear:
        values = cp.vec(rows.constraint.expr, order="F") / (rows.affine.lengths * split.unit)
        scaled[rows.name] = cp.abs(values) if rows.equality else values
    weights = split.unit * cp.Variable(split.n, nonneg=True)
    return {
        name: swap(scaled[name], [split.W], [weights])
        for name in split.constraints
        if name in scaled
    }


def _on_coefficients(split: Split) -> dict[str, Scaled]:
    assert split.coefficients is not None
    variables = split.coefficients.variables
    fresh = [cp.Variable(variable.shape) for variable in variables]
    constraints = split.coefficients.constraints.items()
    return {name: swap(_relative(each), variables, fresh) for name, each in constraints}


def _relative(constraint: cp.Constraint) -> Scaled:
    if not isinstance(constraint, Inequality | Equality):
        return constraint
    sizes = [np.abs(side.value).max() for side in constraint.args if not side.variables()]
    values = constraint.expr / (max(sizes, default=1.0) or 1.0)
    return cp.abs(values) if isinstance(constraint, Equality) else values


def _contradict(scaled: Mapping[str, Scaled]) -> bool:
    """Whether the least violation that any point has is more than a certificate allows.

    That problem is always feasible, so the answer does not rest on a solver's word "infeasible".
    """
    violation = cp.Variable(nonneg=True)
    cones = {name: each for name, each in scaled.items() if isinstance(each, cp.Constraint)}
    relaxed = {name: each <= violation for name, each in scaled.items() if name not in cones}
    try:
        tight_solver().solve(StepProblem(violation, relaxed | cones))
    except SolverFailure as failure:
        return bool(cones) and "infeasible" in failure.status
    return bool(violation.value > FEASIBILITY)
