"""Solve any CVXPY problem of the family."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from cvxpy.reductions.solution import Solution
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ..common import check_finite, showing_progress, warn
from ..solvers import DEFAULT_ACCURACY, SolverLike, row_threads
from ..steps import Point, Reader, Task, write_dual
from ._certificate import Certificate, certify, duals
from ._contradiction import refuse_contradictions
from ._history import COLUMNS, History
from ._loop import MAX_ITER, Descent
from ._refusal import refuse
from ._schemes import Run, Scheme, best_of, restart_table
from ._settings import Settings
from ._start import Search

_RESERVED = (*COLUMNS, "groups", "change")


@dataclass(frozen=True)
class AlternationResult:
    """What `alternate` found. The variables' values and the dual values are on the problem.

    Attributes
    ----------
    objective : float
        The problem's objective at the answer.
    certificate : Certificate
        The checks of the answer against the problem's own expressions.
    history : DataFrame
        For each round: the objective, each constraint's value, the residual, the times, and
        what the solvers did.
    duals : dict
        Each constraint's dual value, under its label or else ``"constraint0"``, ... by position.
    solver : str
        The solver of the weight step, and after a ``+`` that of the other step if it differs.
    restarts : DataFrame or None
        For each start: the objective, and its gap and distance from the best.
    """

    objective: float
    certificate: Certificate
    history: pd.DataFrame
    duals: dict[str, Any]
    solver: str
    restarts: pd.DataFrame | None


def alternate(
    problem: cp.Problem,
    weights: cp.Variable,
    solver: SolverLike = "auto",
    start: ArrayLike | None = None,
    *,
    beta_solver: SolverLike | None = None,
    solver_options: Mapping[str, Any] | None = None,
    accuracy: float = DEFAULT_ACCURACY,
    tol: float = 1e-5,
    max_iter: int = 500,
    n_restarts: int = 0,
    random_state: Any = None,
    verbose: bool = False,
) -> AlternationResult:
    """Find a local solution by alternating between the weights and all the other variables.

    The objective must be convex in the weights with the other variables fixed, and convex in those
    with the weights fixed. Each constraint must be on one of the two blocks. It must be DCP, or
    bound the ``sum_squares`` or the norm of a smooth function of the weights. Both convex steps
    are derived from the problem's own expressions.

    This sets every ``value`` and ``dual_value``, and the problem's status: ``"optimal"`` for a
    certified point, and otherwise ``"user_limit"`` or ``"optimal_inaccurate"`` with a
    ``ConvergenceWarning``. ``problem.solve(method="ALTERNATE", weights=W)`` does the same and
    returns the objective.

    Parameters
    ----------
    problem : cvxpy.Problem
        The problem to solve.
    weights : cvxpy.Variable of shape (n,)
        They must be declared or constrained to be non-negative.
    solver : str
        ``"auto"`` gives each step to DUAL if DUAL recognises it, and else to Clarabel.
    start : array of shape (n,), optional
        Weights to start from; they need not be feasible. The default is the least dispersed
        feasible weights.
    beta_solver, solver_options, accuracy, tol, max_iter, n_restarts, random_state, verbose
        As in `stablecvx.DWR`.

    Raises
    ------
    ValueError
        Before any solve, if the problem is outside the family.
    InfeasibleBoundsError
        If the constraints contradict one another, or no weights are found that meet them.
    """
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem; got a {type(problem).__name__}.")
    options = solver_options, accuracy, tol, max_iter, n_restarts, random_state, verbose
    settings = Settings("joint", solver, beta_solver, *options)
    constraints = _named(problem.constraints)
    stated = Reader(weights).read(problem.objective, constraints)
    initial = None if start is None else _check_start(start, stated.n)
    solvers = settings.solvers(stated)
    with row_threads(), showing_progress(verbose):
        task, history = solvers.accelerate(stated), History(solvers, {})
        runs = run_within_bounds(task, Scheme(settings, solvers, history), initial)
    best = best_of(task, runs, tol)
    descent = best.descent
    certificate, found = certify(task, descent, tol, {}), duals(task, descent.state.multipliers)
    _write(problem, task, descent, certificate)
    for name, constraint in constraints.items():
        write_dual(constraint, found[name])
    if not certificate.converged:
        warn(f"alternate did not converge. {certificate}", ConvergenceWarning, stacklevel=2)
    restarts = restart_table(task, runs, descent.point) if n_restarts else None
    if isinstance(problem.objective, cp.Maximize):
        for table in (best.history, restarts):
            if table is not None:
                table["objective"] *= -1
    objective = float(problem.value)
    return AlternationResult(objective, certificate, best.history, found, solvers.name, restarts)


def run_within_bounds(task: Task, scheme: Scheme, start: Any = None) -> list[Run]:
    """Find a feasible start, and solve from it."""
    if task.coefficients is not None and task.coefficients.others:
        refuse_contradictions(task, weights=False)
    if start is not None and (point := scheme.resume(task, start)):
        return scheme.joint(task, point)
    search = Search(task, scheme.solvers)
    aim = scheme.aim(search.cap)
    found = search.find(search.bounds, aim, None if start is None else search.near(Point(start)))
    if isinstance(found, Point):
        refuse(search, aim, found)
    return scheme.from_start(task, search, found)


def _named(constraints: list[cp.Constraint]) -> dict[str, cp.Constraint]:
    named: dict[str, cp.Constraint] = {}
    for index, constraint in enumerate(constraints):
        taken = constraint.label in named or constraint.label in _RESERVED
        named[f"constraint{index}" if taken or not constraint.label else constraint.label] = (
            constraint
        )
    return named


def _check_start(start: ArrayLike, n: int) -> Any:
    weights = check_finite("start", start, 1)
    if weights.shape != (n,) or weights.min() < 0 or not weights.any():
        raise ValueError(f"start must hold {n} weights that are not negative, and not all zero.")
    return weights


def _write(problem: cp.Problem, task: Task, descent: Descent, certificate: Certificate) -> None:
    status = cp.USER_LIMIT if descent.reason == MAX_ITER else cp.OPTIMAL_INACCURATE
    primal = {x.id: value for x, value in zip(*task.inputs(descent.point))}
    status = cp.OPTIMAL if certificate.converged else status
    problem.unpack(solution := Solution(status, np.nan, primal, {}, {"certificate": certificate}))
    solution.opt_val = problem.value
