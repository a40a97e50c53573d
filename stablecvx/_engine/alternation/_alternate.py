"""Solve any CVXPY problem of the family."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ..._common import Array, check_finite, showing_progress, warn
from ...errors import SolverFailure
from ..autodiff import quote
from ..certificate import certify
from ..form import FEASIBILITY, Form, Point, Reader
from ..kkt import project
from ..moments import row_threads
from ..solvers import DEFAULT_ACCURACY, SolverLike, Solvers
from ._contradiction import refuse_contradictions
from ._history import History
from ._loop import PlainRounds
from ._monitor import MAX_ITER
from ._result import AlternationResult
from ._runs import Job, Run, as_one, best_of, convex, fixed_weights, joint, restart_table
from ._settings import Settings
from ._start import ROUGH, Aim
from ._workspace import Workspace
from ._write_back import clearing, write_back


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
    with the weights fixed. Each constraint must be on one of the two blocks, and be DCP in that
    block or in smooth functions of the weights. Both convex steps are derived from the problem's
    own expressions. A problem that is convex as a whole is solved as one.

    This sets every ``value`` and ``dual_value``, ``solver_stats``, and the problem's status. That
    is ``"optimal"`` for a certified point whose scope is not ``"partial"``, and otherwise
    ``"user_limit"`` or ``"optimal_inaccurate"`` with a ``ConvergenceWarning``. An error leaves no
    values, and sets the status if the problem is infeasible or unbounded.
    ``problem.solve(method="ALTERNATE", weights=W)`` does the same and returns the objective.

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
    started = time.perf_counter()
    with row_threads(), showing_progress(verbose), clearing(problem), _refusing_too_large(weights):
        form, solvers = workspace.read(problem, settings)
        initial = None if start is None else _check_start(start, form.n)
        history = History(solvers, workspace.terms, workspace.stopwatch)
        verdict_on = partial(certify, problem, workspace.reader, tol=tol, terms=workspace.terms)
        job = Job(form, solvers, settings, history, verdict_on)
        runs = _solve(job, workspace, initial, warm_start)
        result, status = _conclude(problem, job, runs)
    if workspace.write_back:
        result = write_back(problem, result, status, time.perf_counter() - started)
    if not result.certificate.converged:
        warn(f"alternate did not converge. {result.certificate}", ConvergenceWarning, stacklevel=2)
    elif status != cp.OPTIMAL:
        warn(f"Both blocks together may improve. {result.certificate}", ConvergenceWarning, 2)
    return result


def _solve(job: Job, workspace: Workspace, start: Array | None, warm_start: bool) -> list[Run]:
    """Find feasible weights, and go on from them."""
    form, solvers, settings = job.form, job.solvers, job.settings
    is_joint, block = settings.scheme == "joint", form.coefficients
    one_solve = form.convex and is_joint and solvers.conic
    if one_solve and block is not None:
        return convex(job)
    if form.coupled:
        raise ValueError(
            f"{quote(next(iter(form.coupled.values())))} couples the weights with the other "
            "variables, so the problem must be solved as one, by 'auto' or by a conic solver."
        )
    if block is not None and block.others:
        refuse_contradictions(form, block.constraints)
    theta = block.stored() if warm_start and block else None
    given = form.W.value if warm_start and start is None else start
    given = as_one(form, solvers).W if one_solve else given
    if is_joint and given is not None and (point := _entered(form, solvers, given, theta)):
        return joint(job, replace(point, theta=theta, loss=None))

    search = workspace.search(form, solvers, settings)
    aim = Aim.of(settings, search.cap)
    first = search.find(search.bounds, aim, None if start is None else search.near(Point(start)))
    if isinstance(first, Point):
        workspace.refuse(search, aim, first)
    stage = search.stage(only=is_joint)
    if is_joint:
        first, is_only_point = search.conclude(first, aim)
        if not is_only_point:
            return joint(job, replace(first.point, theta=theta))
    elif (own := form.limit(workspace.dispersion)) and own is not form.dispersion:
        first, stage = search.least_of(own, first.point, aim), search.stage(own)
    return fixed_weights(job, replace(first, point=replace(first.point, theta=theta)), stage)


def _entered(form: Form, solvers: Solvers, W: Array, theta: Array | None) -> Point | None:
    """The weights, moved onto the constraints; None if they are too far from them."""
    point = Point(np.clip(W, *form.box))
    if any(np.any(point.W[term.kept_rows(point.W)[0]] <= 0) for _, term in form.non_convex):
        return None
    if (near := project(form, point)) or theta is None:
        return near
    with suppress(SolverFailure):  # as after a bound has been tightened along a path
        return PlainRounds(form, solvers).weight_step(form.with_theta(point, theta), ROUGH)
    return None


def _conclude(problem: cp.Problem, job: Job, runs: list[Run]) -> tuple[AlternationResult, str]:
    """The best run's figures as the problem states them, and its status."""
    form, solvers, settings, best = job.form, job.solvers, job.settings, best_of(job.form, runs)
    descent, sign = best.descent, -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    restarts = restart_table(form, runs, best) if settings.n_restarts else None
    for table in (best.history, restarts):
        if table is not None and sign < 0:
            table["objective"] *= sign
    certificate = best.verdict.certificate
    if certificate.max_violation <= FEASIBILITY and not certificate.converged:
        certificate = replace(certificate, stop_reason=descent.reason)
    result = AlternationResult(
        objective=sign * (descent.state.objective + form.constant),
        certificate=certificate,
        history=best.history,
        duals=best.verdict.duals,
        solver=solvers.name,
        restarts=restarts,
        fallbacks=dict(solvers.fallbacks),
        rounds=max(descent.rounds, 1),
        claimed=descent.reason != MAX_ITER and not descent.failure and solvers.claimed,
        _form=form,
        _point=descent.point,
    )
    status = cp.USER_LIMIT if descent.reason == MAX_ITER else cp.OPTIMAL_INACCURATE
    is_optimal = result.certificate.converged and result.certificate.scope != "partial"
    return result, cp.OPTIMAL if is_optimal else status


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
