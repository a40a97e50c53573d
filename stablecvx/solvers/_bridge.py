"""Solve a program's stated steps with any of our routes, writing the answer back to CVXPY."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp

from .._engine import (
    DEFAULT_ACCURACY,
    FEASIBILITY,
    BetaProblem,
    SolverLike,
    SolverStats,
    WeightProblem,
    choose,
    make,
    row_threads,
    split_options,
)
from ..errors import SolverFailure


@dataclass(frozen=True)
class StepReport:
    """How a step went.

    Attributes
    ----------
    value : float
        The step's objective at the answer.
    claimed : bool
        Whether the solver itself reported success.
    compile_time, solve_time, cpu_time : float
        In seconds. The last covers both, on all threads.
    iterations, qps, retries : int
        The solver's own iterations, the QPs that stood for the step, and the fresh starts.
    primal_residual, dual_residual : float
        The largest that the solver reported, in its own scaling; NaN if it reports none.
    settings : dict
        The options that the solver was really given.
    """

    value: float
    claimed: bool
    compile_time: float
    solve_time: float
    cpu_time: float = math.nan
    iterations: int = 0
    qps: int = 0
    retries: int = 0
    primal_residual: float = math.nan
    dual_residual: float = math.nan
    settings: dict[str, Any] = field(default_factory=dict, hash=False)


def solve_step(
    problem: cp.Problem,
    solver: SolverLike = "DUAL",
    *,
    accuracy: float = DEFAULT_ACCURACY,
    **options: Any,
) -> StepReport:
    """Solve a problem from ``beta_step`` or ``weight_step``, as a fit would.

    QP solvers, which ``problem.solve`` would refuse, work here. The variables, the status, the
    value, ``solver_stats`` and every dual value are written to the problem. The status is
    ``"optimal"`` only if the solver says so and the step's constraints hold; under DUAL, its
    optimality conditions must hold too. A step that is not
    solved raises `SolverFailure`. ``problem.solve(method="DUAL")`` is short for this function with
    its default solver.

    Parameters
    ----------
    problem
        The step.
    solver
        A solver's name, or a solver of your own.
    accuracy
        The tolerance that is asked of the solver.
    **options
        The solver's own options, which are merged over those that ``accuracy`` implies.
    """
    if not isinstance(problem, WeightProblem | BetaProblem):
        raise ValueError(
            "Only an unchanged problem from beta_step() or weight_step() has the structure that "
            "this needs. Solve a changed one with problem.solve(solver='CLARABEL')."
        )
    keyed, bare = split_options(options, solver)
    is_weights = isinstance(problem, WeightProblem)
    chosen = choose(solver, problem.form, is_weights, bare, problem.edited)[0]
    method = make(chosen, accuracy, keyed, bare)
    started, used = time.perf_counter(), time.process_time()
    try:
        with row_threads():
            method.solve(problem)
    except SolverFailure as failure:
        problem.record_failure(failure.status, SolverStats(chosen.name))
        raise
    compiling = method.work.compile_time
    solve_time = time.perf_counter() - started - compiling
    cpu_time = time.process_time() - used
    holds = problem.violation() <= FEASIBILITY
    statistics = replace(problem.solver_stats, solve_time=solve_time, setup_time=compiling)
    problem.record(problem.status if holds else cp.OPTIMAL_INACCURATE, {}, statistics)
    work = {
        name: value
        for name, value in vars(method.work).items()
        if name in StepReport.__annotations__
    }
    work |= {"solve_time": solve_time, "cpu_time": cpu_time}
    return StepReport(float(problem.value), method.claimed, **work)
