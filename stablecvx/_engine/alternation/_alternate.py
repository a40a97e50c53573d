"""The public way into the engine, which leaves its answer on the problem as CVXPY would."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ..._common import Array, check_finite, warn
from ...errors import InfeasibleBoundsError, SolverFailure
from ..boundary import PSD, SOC, SolverStats, set_value, write_answer, write_dual, write_failure
from ..certificate import Certificate
from ..form import Joined, name_constraints
from ..solvers import DEFAULT_ACCURACY, SolverLike
from ._contradictions import ContradictionError
from ._descent import MAX_ITER, STOPPED
from ._engine import Engine, Start
from ._result import AlternationResult, as_given
from ._settings import Settings

#: CVXPY's keywords that ask for another kind of problem.
_OTHER_KINDS = "gp", "qcp", "nlp", "requires_grad"
#: Those that only say how to compile. They are ignored, because each step is compiled as it needs.
_COMPILING = "canon_backend", "enforce_dpp", "ignore_dpp"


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
    callback: Callable[[int], Any] | None = None,
) -> AlternationResult:
    """Find a local solution by alternating between the weights and all the other variables.

    The objective must be convex in the weights with the other variables fixed, and convex in those
    with the weights fixed. Each constraint must be on one of the two blocks, and be DCP in that
    block or in smooth functions of the weights. A variable that constraints tie only to the weights
    is in their block. Both convex steps are derived from the problem's own expressions. A problem
    that is convex as a whole is solved as one.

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
    callback : callable, optional
        It is called after each round with the round's number, which counts from 1 in each start.
        The variables then hold that round's point, which is feasible. If it returns True, the solve
        stops there without a warning.

    Raises
    ------
    ValueError
        Before any solve, if the problem is outside the family or is too large for the memory.
    InfeasibleBoundsError
        If the constraints contradict one another, or no weights are found that meet them.
    """
    settings = Settings(
        scheme=scheme,
        solver=solver,
        beta_solver=beta_solver,
        solver_options=solver_options,
        accuracy=accuracy,
        tol=tol,
        max_iter=max_iter,
        n_restarts=n_restarts,
        random_state=random_state,
        verbose=verbose,
        accelerate=accelerate,
    )
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function of the round's number; got {callback!r}.")
    started = time.perf_counter()
    try:
        joined = Joined(problem, weights)
        values = {variable.id: variable.value for variable in problem.variables() if warm_start}
        if start is not None:
            values[weights.id] = _checked_start(start, weights.size)
        first = Start(joined.to_engine(values), guides_search=start is not None)
        stop_at = callback and partial(_call_back, callback, joined)
        result = Engine(joined.reader).solve(joined.problem, settings, first, stop_at=stop_at)
    except Exception as error:
        if isinstance(problem, cp.Problem):
            write_failure(problem, _status_after(error), None)
        raise
    result = as_given(result, joined)
    _write_back(problem, result, time.perf_counter() - started)
    if message := _warning_for(result.certificate):
        warn(message, ConvergenceWarning, stacklevel=2)
    return replace(result, objective=float(problem.value))


def _call_back(
    callback: Callable[[int], Any], joined: Joined, number: int, values: Any, residual: float
) -> bool:
    values = joined.to_user(values)
    for variable in joined.given.variables():
        set_value(variable, values[variable.id])
    # A callback that only draws or logs may return anything, so only True itself stops the solve.
    answer = callback(number)
    return answer is True or answer is np.True_


def _warning_for(certificate: Certificate) -> str | None:
    if certificate.scope == "partial":
        return (
            f"Both blocks together may improve. {certificate} A smooth stand-in for the kink often "
            "finds a better point, and sooner. For cp.max(z), try cp.log_sum_exp(t * z) / t with a "
            "large t, and for cp.abs or a norm, try cp.huber."
        )
    if certificate.converged or certificate.stop_reason == STOPPED:
        return None
    return f"alternate did not converge. {certificate}"


def solve_as_method(
    problem: cp.Problem, solver: Any = None, weights: cp.Variable | None = None, **keywords: Any
) -> float:
    """``problem.solve(method="ALTERNATE")``. As in CVXPY, other keywords are the solver's."""
    if weights is None:
        raise ValueError(
            'Say which variable the weights are: solve(method="ALTERNATE", weights=W).'
        )
    for name in _OTHER_KINDS:
        if keywords.pop(name, False):
            raise ValueError(f'solve(method="ALTERNATE") does not take {name}=True.')
    ours = {
        name: keywords.pop(name) for name in signature(alternate).parameters if name in keywords
    }
    if theirs := {name: value for name, value in keywords.items() if name not in _COMPILING}:
        ours["solver_options"] = {**(ours.get("solver_options") or {}), **theirs}
    return alternate(problem, weights, "auto" if solver is None else solver, **ours).objective


def _checked_start(start: ArrayLike, n: int) -> Array:
    weights = check_finite("start", start, 1)
    if weights.shape != (n,) or weights.min() < 0 or not weights.any():
        raise ValueError(f"start must hold {n} weights that are not negative, and not all zero.")
    return weights


def _write_back(problem: cp.Problem, result: AlternationResult, seconds: float) -> None:
    certificate, compiling = result.certificate, float(result.history["compile_time"].sum())
    was_cut_short = certificate.stop_reason in (MAX_ITER, STOPPED)
    status = cp.USER_LIMIT if was_cut_short else cp.OPTIMAL_INACCURATE
    if certificate.converged and certificate.scope != "partial":
        status = cp.OPTIMAL
    for variable in problem.variables():
        set_value(variable, result.value(variable))
    statistics = SolverStats(
        solver_name=result.solver,
        solve_time=seconds - compiling,
        setup_time=compiling,
        num_iters=result.rounds,
        extra_stats=certificate,
    )
    write_answer(problem, status, statistics, certificate=certificate)
    for name, constraint in name_constraints(problem.constraints).items():
        # A cone on non-convex terms was solved as an inequality, whose multiplier is not its dual.
        was_rewritten = isinstance(constraint, SOC | PSD) and not constraint.is_dcp()
        write_dual(constraint, math.nan if was_rewritten else result.duals[name])


def _status_after(error: Exception) -> str | None:
    """An error that says nothing about the problem leaves it as it was before any solve."""
    if isinstance(error, InfeasibleBoundsError):
        return cp.INFEASIBLE if isinstance(error, ContradictionError) else cp.INFEASIBLE_INACCURATE
    if isinstance(error, SolverFailure) and error.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        return cp.UNBOUNDED
    return None
