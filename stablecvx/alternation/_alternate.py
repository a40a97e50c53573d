"""Solve any CVXPY problem of the family."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ..common import Array, check_finite, showing_progress, warn
from ..moments import row_threads
from ..solvers import DEFAULT_ACCURACY, SolverLike, Solvers
from ..steps import Point, Reader, Split, name_constraints, write_dual
from ._certificate import certify, duals
from ._contradiction import refuse_contradictions
from ._history import History
from ._monitor import MAX_ITER
from ._projection import project
from ._result import AlternationResult
from ._runs import Run, best_of, fixed_weights, joint, restart_table
from ._settings import Settings
from ._start import Aim
from ._workspace import Workspace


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
    scheme: str = "joint",
    warm_start: bool = False,
    accelerate: bool = True,
    _workspace: Workspace | None = None,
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
        ``"auto"`` gives each step to DUAL if DUAL takes its shape, and else to Clarabel. The
        result's ``fallbacks`` then quotes the expression that was the cause.
    start : array of shape (n,), optional
        Weights to start from; they need not be feasible. The default is the least dispersed
        feasible weights.
    beta_solver, solver_options, accuracy, tol, max_iter, n_restarts, random_state, verbose, scheme
        As in `stablecvx.DWR`.
    warm_start : bool
        Start from the variables' present values, if those can be brought within the constraints.
    accelerate : bool
        Whether Anderson acceleration wraps the plain loop. It changes only the number of rounds.

    Raises
    ------
    ValueError
        Before any solve, if the problem is outside the family or is too large for the memory.
    InfeasibleBoundsError
        If the constraints contradict one another, or no weights are found that meet them.
    """
    options = solver_options, accuracy, tol, max_iter, n_restarts, random_state, verbose, accelerate
    settings = Settings(scheme, solver, beta_solver, *options)
    workspace = _workspace or Workspace(Reader(weights))
    with row_threads(), showing_progress(verbose), _refusing_too_large(weights):
        split, solvers = workspace.read(problem, settings)
        initial = None if start is None else _check_start(start, split.n)
        runs = _solve(split, solvers, settings, workspace, initial, warm_start)
        result = _conclude(problem, split, solvers, settings, workspace, runs)
    if not result.certificate.converged:
        warn(f"alternate did not converge. {result.certificate}", ConvergenceWarning, stacklevel=2)
    return result


def _solve(
    split: Split,
    solvers: Solvers,
    settings: Settings,
    workspace: Workspace,
    start: Array | None,
    warm_start: bool,
) -> list[Run]:
    """Find feasible weights, and go on from them."""
    context = split, solvers, settings, History(solvers, workspace.terms, workspace.stopwatch)
    if split.coefficients is not None and split.coefficients.others:
        refuse_contradictions(split, weights=False)
    theta = split.coefficients.stored() if warm_start and split.coefficients else None
    given = split.W.value if warm_start and start is None else start
    if settings.scheme == "joint" and given is not None and (point := _projected(split, given)):
        return joint(*context, replace(point, theta=theta))

    search = workspace.search(split, solvers, settings)
    aim = Aim.of(settings, search.cap)
    first = search.find(search.bounds, aim, None if start is None else search.near(Point(start)))
    if isinstance(first, Point):
        workspace.refuse(search, aim, first)
    if settings.scheme == "joint":
        first, is_only_point = search.conclude(first, aim)
        if not is_only_point:
            return joint(*context, replace(first.point, theta=theta))
    elif (own := split.limit(workspace.dispersion)) and own is not split.dispersion:
        first = search.least_of(own, first.point, aim)
    return fixed_weights(*context, replace(first, point=replace(first.point, theta=theta)))


def _projected(split: Split, W: Array) -> Point | None:
    """The weights, moved onto the constraints; None if they are too far from them."""
    W = np.clip(W, *split.box)
    emptied = any(np.any(W[term.kept_rows(W)[0]] <= 0) for _, term in split.non_convex)
    return None if emptied else project(split, Point(W))


def _conclude(
    problem: cp.Problem,
    split: Split,
    solvers: Solvers,
    settings: Settings,
    workspace: Workspace,
    runs: list[Run],
) -> AlternationResult:
    """Certify the best run, and give its figures as the problem states them."""
    best = best_of(split, runs, settings.tol)
    descent, sign = best.descent, -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    restarts = restart_table(split, runs, descent.point) if settings.n_restarts else None
    for table in (best.history, restarts):
        if table is not None and sign < 0:
            table["objective"] *= sign
    result = AlternationResult(
        objective=sign * (descent.state.objective + split.constant),
        certificate=certify(split, descent, settings.tol, workspace.terms),
        history=best.history,
        duals=duals(split, descent.state.multipliers),
        solver=solvers.name,
        restarts=restarts,
        fallbacks=dict(solvers.fallbacks),
        rounds=max(descent.rounds, 1),
        claimed=descent.reason != MAX_ITER and not descent.failure and solvers.claimed,
        _split=split,
        _point=descent.point,
    )
    if not workspace.write_back:
        return result
    status = cp.USER_LIMIT if descent.reason == MAX_ITER else cp.OPTIMAL_INACCURATE
    status = cp.OPTIMAL if result.certificate.converged else status
    primal = {variable.id: value for variable, value in zip(*split.inputs(descent.point))}
    solution = Solution(status, np.nan, primal, {}, {"certificate": result.certificate})
    problem.unpack(solution)
    solution.opt_val = problem.value
    for name, constraint in name_constraints(problem.constraints).items():
        write_dual(constraint, result.duals[name])
    return replace(result, objective=float(problem.value))


def _check_start(start: ArrayLike, n: int) -> Array:
    weights = check_finite("start", start, 1)
    if weights.shape != (n,) or weights.min() < 0 or not weights.any():
        raise ValueError(f"start must hold {n} weights that are not negative, and not all zero.")
    return weights


@contextmanager
def _refusing_too_large(weights: cp.Variable) -> Iterator[None]:
    """The sizes that are known in advance are checked before any work. This covers the rest."""
    try:
        yield
    except MemoryError as error:
        message = f"This problem, with {weights.size:,} weights, is too large for the memory."
        raise ValueError(f"{message} {error}") from None
