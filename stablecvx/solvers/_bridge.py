"""Solve a program's step problems with any of our routes, writing the answer back to CVXPY."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution

from ..programs._design import row_threads
from ..programs._steps import StepProblem, WeightStep
from ._newton import fit_coefficients
from ._registry import DEFAULT_ACCURACY, choose, make_solver


@dataclass(frozen=True)
class StepReport:
    """How a step went. ``claimed`` is the solver's own word; times are in seconds."""

    value: float
    claimed: bool
    compile_time: float
    solve_time: float


def solve_step(
    problem: cp.Problem,
    solver: str = "DUAL",
    *,
    accuracy: float = DEFAULT_ACCURACY,
    **options: Any,
) -> StepReport:
    """Solve a problem from ``beta_step`` or ``weight_step``, as a fit would.

    QP solvers, which ``problem.solve`` would refuse, work here. The variables, the status and the
    dual values of the bounds are written to the problem. ``problem.solve(method="DUAL")`` is short
    for this function with its default solver.
    """
    if not isinstance(problem, StepProblem):
        raise ValueError(
            "Only an unchanged problem from beta_step() or weight_step() has the structure that "
            "this needs. Solve a changed one with problem.solve(solver='CLARABEL')."
        )
    program, given = problem.program, problem.given
    weights = isinstance(given, WeightStep)
    own = bool(program._own["W" if weights else "beta"])
    name = choose(solver, program.n, program._balance.m if weights else 0, own)
    method, limits = make_solver(name, accuracy, options), program._limits(program.bounds)
    started = time.perf_counter()
    with row_threads():
        if isinstance(given, WeightStep):
            solution = method.weights(given)
            primal, prices = {program.W.id: solution.x * program._weight_unit}, solution.prices
            # The step states the square root of each printed bound.
            duals: dict[str, Any] = {
                role: 2 * math.sqrt(limits[role].bound) * price for role, price in prices.items()
            }
            equalities = {"balance": solution.pull, "mean": solution.mean_pull}
            duals |= {role: pull for role, pull in equalities.items() if limits[role].bound == 0}
        else:
            found, _, duals = fit_coefficients(program._regression, given, limits, method)
            primal = {program.beta.id: found.beta}
            if program.fit_intercept:
                primal[program.intercept.id] = np.array(program._regression.intercept(found))
    elapsed = time.perf_counter() - started
    dual = {
        bound.id: np.asarray(duals.get(role, 0.0)) * program._objective_unit
        for role, bound in problem.bounds.items()
    }
    problem.unpack(Solution(cp.OPTIMAL, math.nan, primal, dual, {}))
    return StepReport(
        float(problem.value), method.claimed, method.compile_time, elapsed - method.compile_time
    )


cp.Problem.register_solve("DUAL", lambda problem, **options: solve_step(problem, **options).value)
