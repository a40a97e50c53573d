"""Leave on a problem what CVXPY's own solve would: its status, values, duals and statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import cvxpy as cp

from ...errors import InfeasibleBoundsError, SolverFailure
from ..boundary import SolverStats, set_value, write_answer, write_dual, write_failure
from ..form import name_constraints
from ._contradiction import ContradictionError
from ._result import AlternationResult


def write_back(
    problem: cp.Problem, result: AlternationResult, status: str, seconds: float
) -> AlternationResult:
    """Returns the result with the objective that CVXPY itself gives at the answer."""
    for variable in problem.variables():
        set_value(variable, result.value(variable))
    compiling = float(result.history["compile_time"].sum())
    statistics = SolverStats(
        result.solver, seconds - compiling, compiling, result.rounds, result.certificate
    )
    write_answer(problem, status, statistics, certificate=result.certificate)
    for name, constraint in name_constraints(problem.constraints).items():
        # A cone on non-convex terms was solved as an inequality, whose multiplier is not its dual.
        normalised = isinstance(constraint, cp.SOC | cp.PSD) and not constraint.is_dcp()
        write_dual(constraint, math.nan if normalised else result.duals[name])
    return replace(result, objective=float(problem.value))


@contextmanager
def clearing(problem: cp.Problem) -> Iterator[None]:
    """If the solve raises, remove the last answer and any values that its steps have left."""
    try:
        yield
    except Exception as error:
        if isinstance(problem, cp.Problem):
            write_failure(problem, _status_of(error), None)
        raise


def _status_of(error: Exception) -> str | None:
    if isinstance(error, InfeasibleBoundsError):
        return cp.INFEASIBLE if isinstance(error, ContradictionError) else cp.INFEASIBLE_INACCURATE
    if isinstance(error, SolverFailure) and error.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        return cp.UNBOUNDED
    return None
