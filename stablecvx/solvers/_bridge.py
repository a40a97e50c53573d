"""Solve a program's stated steps with any of our routes, writing the answer back to CVXPY."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
from cvxpy.problems.problem import SolverStats

from ..errors import SolverFailure
from ..steps import FEASIBILITY, BetaProblem, WeightProblem, violation_of
from ._registry import DEFAULT_ACCURACY, choose, make_solver, split_options
from .dual import row_threads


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

    QP solvers, which ``problem.solve`` would refuse, work here. The variables, the status, the
    value, ``solver_stats`` and every dual value are written to the problem. The status is
    ``"optimal"`` only if the solver says so and the step's constraints hold. A step that is not
    solved raises `SolverFailure`. ``problem.solve(method="DUAL")`` is short for this function with
    its default solver.
    """
    if not isinstance(problem, WeightProblem | BetaProblem):
        raise ValueError(
            "Only an unchanged problem from beta_step() or weight_step() has the structure that "
            "this needs. Solve a changed one with problem.solve(solver='CLARABEL')."
        )
    keyed, bare = split_options(options)
    name = choose(solver, problem.task, isinstance(problem, WeightProblem), bare, problem.edited)
    method = make_solver(name, accuracy, {**keyed.get(name, {}), **bare})
    started = time.perf_counter()
    try:
        with row_threads():
            method.solve(problem)
    except SolverFailure as failure:
        problem.record_failure(failure.status, SolverStats(name))
        raise
    solve_time = time.perf_counter() - started - method.compile_time
    holds = violation_of(problem) <= FEASIBILITY
    statistics = replace(
        problem.solver_stats, solve_time=solve_time, setup_time=method.compile_time
    )
    problem.record(problem.status if holds else cp.OPTIMAL_INACCURATE, {}, statistics)
    return StepReport(float(problem.value), method.claimed, method.compile_time, solve_time)


cp.Problem.register_solve("DUAL", lambda problem, **options: solve_step(problem, **options).value)
