"""The whole non-convex program in one call to IPOPT, with no alternation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..errors import SolverFailure
from ..programs import Program
from ..programs._regression import Coefficients
from ..programs._steps import weight_penalties
from ..solvers._newton import onto_balls
from ._polish import polish
from ._task import Point, Task

_STEP = "whole program"


def solve_whole(
    program: Program, task: Task, start: Point, accuracy: float, options: Mapping[str, Any]
) -> tuple[Point, bool, float]:
    """Returns the point, whether IPOPT claimed success, and the time that CVXPY spent compiling.

    The moments and the linear predictor get variables of their own. Otherwise the Hessian of the
    Lagrangian would be a dense n x n matrix.
    """
    balance, limits, regression = task.balance, task.limits, task.regression
    assert regression is not None and start.coefficients is not None
    design, n, total = balance.design, len(start.w), balance.total_at
    guarded, lower = balance.guards(start.w)[0], np.zeros(n)
    lower[guarded] = balance.FLOOR
    w = _variable(start.w, bounds=[lower, None])
    moments = _variable(start.moments)
    units = np.append(design.scale, 1.0)
    theta = _variable(np.append(start.coefficients.beta, start.coefficients.level) * units)
    beta = cp.multiply(1 / design.scale, theta[:-1])
    eta = _variable(regression.predict(start.coefficients))
    constraints = [
        moments == sparse.csr_array(balance.lift(slice(None)) / n) @ w,
        eta == design.F.T @ theta,
    ]
    if not regression.fit_intercept:
        constraints.append(theta[-1] == design.mean @ beta)
    if len(balance.equalities):
        constraints.append(moments[total + 1 :] == 0)
    residual = None
    if balance.m:
        residual = _variable(balance.residual(start.moments))
        constraints.append(residual == balance.residual_expression(moments))
        if limits.balance.bound == 0:
            constraints.append(residual == 0)
        elif limits.balance.bounded:
            constraints.append(cp.sum_squares(residual) / limits.balance.bound <= 1)
    if limits.dispersion.bounded:
        constraints.append(cp.sum(cp.square(w)) / n <= limits.dispersion.bound)
    if limits.mean.bound == 0:
        constraints.append(moments[total] == 1)
    elif limits.mean.bounded:
        slack = math.sqrt(limits.mean.bound)
        constraints += [moments[total] >= 1 - slack, moments[total] <= 1 + slack]
    if limits.l1.bound == 0 or limits.l2.bound == 0:
        constraints.append(beta == 0)
    else:
        constraints += [cp.norm1(beta) <= limits.l1.bound] if limits.l1.bounded else []
        constraints += [cp.sum_squares(beta) <= limits.l2.bound] if limits.l2.bounded else []
    objective = cp.sum(cp.multiply(w, program._row_losses(eta))) / n
    objective += sum(weight_penalties(limits, w, residual))
    for limit, term in ((limits.l1, cp.norm1(beta)), (limits.l2, cp.sum_squares(beta))):
        objective += limit.penalty * term if limit.penalty else 0

    problem = cp.Problem(cp.Minimize(objective * (n / task.objective(start))), constraints)
    settings = {"tol": accuracy, "bound_relax_factor": 0.0, "print_level": 0, "sb": "yes"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        # The guarded rows keep the groups' weights, which are the denominators, positive.
        warnings.filterwarnings("ignore", ".*could not verify that the denominator")
        try:
            problem.solve(solver="IPOPT", nlp=True, **{**settings, **options})
        except cp.SolverError as error:
            raise SolverFailure("IPOPT", _STEP, str(error).split(". Try")[0]) from error
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverFailure("IPOPT", _STEP, problem.status)

    raw = theta.value / units
    found = Coefficients(raw[:-1], float(raw[-1]))
    if limits.l1.bound > 0 and limits.l2.bound > 0:
        found = Coefficients(onto_balls(found.beta, limits), found.level)
    else:
        found = Coefficients(0 * found.beta, found.level)
    weights = np.maximum(w.value, lower)
    losses = regression.loss.values(regression.predict(found))
    point = polish(task, Point(weights, balance.moments(weights), found, losses, guarded=guarded))
    if point is None:
        raise SolverFailure("IPOPT", _STEP, "its answer breaks the printed constraints")
    return point, problem.status == cp.OPTIMAL, problem.compilation_time or 0.0


def _variable(value: Any, **attributes: Any) -> cp.Variable:
    variable = cp.Variable(len(value), **attributes)
    variable.value = variable.project(value)
    return variable
