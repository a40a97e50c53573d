"""Write to a problem what CVXPY's own solve would: values, dual values and a status."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import warn
from ._internals import CvxpySolution, SolverStats, cvxpy_settings


def set_value(leaf: cp.Variable | cp.Parameter, value: Any) -> None:
    """Skip CVXPY's check of the value, which is slow and refuses a solver's tiny violations."""
    leaf.save_value(value)


@contextmanager
def keeping_values(problem: cp.Problem) -> Iterator[None]:
    """Afterwards its variables, its parameters and its dual values are as they were before."""
    duals = [dual for each in problem.constraints for dual in each.dual_variables]
    saved = [(leaf, leaf.value) for leaf in (*problem.variables(), *problem.parameters(), *duals)]
    try:
        yield
    finally:
        for leaf, value in saved:
            set_value(leaf, value)


def read_dual(constraint: cp.Constraint, factor: Any = 1.0) -> Any:
    """A number for a scalar constraint, else an array; a list of those for a cone with parts."""
    parts = []
    for dual in constraint.dual_variables:
        value = factor * (np.full(dual.shape, np.nan) if dual.value is None else dual.value)
        parts.append(np.asarray(value).item() if np.size(value) == 1 else value)
    return parts[0] if len(parts) == 1 else parts


def write_dual(constraint: cp.Constraint, dual: Any) -> None:
    """The inverse of `read_dual`. One number may stand for all the entries."""
    parts = dual if isinstance(dual, list) else [dual] * len(constraint.dual_variables)
    for variable, part in zip(constraint.dual_variables, parts):
        value = np.asarray(part, dtype=float)
        if value.size == 1:
            value = np.full(variable.shape, value.item())
        set_value(
            variable, value.reshape(variable.shape, order="F") if variable.shape else value.item()
        )


def write_answer(problem: cp.Problem, status: str, statistics: SolverStats, **facts: Any) -> None:
    """Make the variables' present values the answer. The ``facts`` go to ``solution.attr``."""
    values = {variable.id: variable.value for variable in problem.variables()}
    solution = CvxpySolution(status, math.nan, values, {}, facts)
    problem.unpack(solution)
    solution.opt_val = problem.value
    problem._solver_stats = statistics


def write_failure(problem: cp.Problem, status: str | None, statistics: SolverStats | None) -> None:
    """Remove any earlier answer, so that it cannot be mistaken for that of a solve which failed."""
    worst = -math.inf if isinstance(problem.objective, cp.Maximize) else math.inf
    value = {cp.INFEASIBLE: worst, cp.INFEASIBLE_INACCURATE: worst, cp.UNBOUNDED: -worst}.get(
        status
    )
    solution = CvxpySolution(cp.INFEASIBLE, value, {}, {}, {})
    problem.unpack(solution)  # this removes the values, but accepts only a few statuses
    problem._status = solution.status = status
    problem._solver_stats = statistics


class QuietProblem(cp.Problem):
    """It keeps its solver's own result, and its warning can be silenced on one thread alone."""

    raw_result: Any = None

    def unpack_results(self, solution: Any, chain: Any, inverse_data: Any) -> None:
        self.raw_result = solution
        found, name = chain.invert(solution, inverse_data), chain.solver.name()
        self._solver_stats = SolverStats.from_dict(found.attr, name)
        if found.status in cvxpy_settings.ERROR:
            raise cp.SolverError(f"Solver '{name}' failed. Try another solver.")
        if found.status in (*cvxpy_settings.INACCURATE, cvxpy_settings.INFEASIBLE_OR_UNBOUNDED):
            warn(f"Solution may be inaccurate: {name} reports {found.status}.", UserWarning, 4)
        self.unpack(found)
