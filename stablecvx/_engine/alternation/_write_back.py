"""Leave on a problem what CVXPY's own solve would: its status, values, duals and statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
from cvxpy import settings
from cvxpy.reductions.solution import Solution

from ...errors import InfeasibleBoundsError, SolverFailure
from ..form import name_constraints
from ..steps import write_dual
from ._contradiction import ContradictionError
from ._result import AlternationResult


def write_back(
    problem: cp.Problem, result: AlternationResult, status: str, seconds: float
) -> AlternationResult:
    """Returns the result with the objective that CVXPY itself gives at the answer."""
    primal = {variable.id: result.value(variable) for variable in problem.variables()}
    compiling = float(result.history["compile_time"].sum())
    facts = {"certificate": result.certificate, settings.EXTRA_STATS: result.certificate}
    facts |= {settings.SETUP_TIME: compiling, settings.SOLVE_TIME: seconds - compiling}
    solution = Solution(
        cp.OPTIMAL, math.nan, primal, {}, facts | {settings.NUM_ITERS: result.rounds}
    )
    # CVXPY takes statistics only from a chain of reductions, and would warn of another status.
    solver = SimpleNamespace(name=lambda: result.solver)
    problem.unpack_results(solution, SimpleNamespace(invert=lambda x, _: x, solver=solver), None)
    solution.status, solution.opt_val = status, problem.value
    problem.unpack(solution)
    for name, constraint in name_constraints(problem.constraints).items():
        # A cone on non-convex terms was solved as an inequality, whose multiplier is not its dual.
        restated = isinstance(constraint, cp.SOC | cp.PSD) and not constraint.is_dcp()
        write_dual(constraint, math.nan if restated else result.duals[name])
    return replace(result, objective=float(problem.value))


@contextmanager
def clearing(problem: cp.Problem) -> Iterator[None]:
    """If the solve raises, remove the last answer and any values that its steps have left."""
    try:
        yield
    except Exception as error:
        if isinstance(problem, cp.Problem):
            status, worst = _status_of(error), math.inf
            worst = -worst if isinstance(problem.objective, cp.Maximize) else worst
            value = -worst if status == cp.UNBOUNDED else worst
            problem.unpack(Solution(status or cp.INFEASIBLE, value, {}, {}, {}))
            if status is None:  # as it was before any solve
                cp.Problem.__init__(problem, problem.objective, problem.constraints)
        raise


def _status_of(error: Exception) -> str | None:
    if isinstance(error, InfeasibleBoundsError):
        return cp.INFEASIBLE if isinstance(error, ContradictionError) else cp.INFEASIBLE_INACCURATE
    if isinstance(error, SolverFailure) and error.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        return cp.UNBOUNDED
    return None
