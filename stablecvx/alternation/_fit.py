"""A whole fit: from a program and settings to a certified solution."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..programs import Program
from ..programs._design import Array, row_threads
from ._bounds import printed_bounds, refuse_impossible
from ._certificate import Certificate, certify
from ._history import History
from ._loop import CONVERGED, MAX_ITER, STALLED, Descent
from ._schemes import INACCURATE, Runs, Scheme, Start
from ._settings import Settings
from ._task import Point, Task

_REASONS = {
    CONVERGED: "the KKT residual is within tol",
    MAX_ITER: "max_iter was reached",
    STALLED: "the solver found no lower point",
}


@dataclass(frozen=True)
class Solution:
    """Everything is in the paper's units."""

    W: Array
    beta: Array
    intercept: float
    objective: float
    bounds: dict[str, float]
    duals: dict[str, float]
    certificate: Certificate
    history: pd.DataFrame
    restarts: pd.DataFrame | None
    solver: str
    rounds: int
    claimed: bool
    uniform_balance: float
    balance_by_feature: Array
    column_scale: Array


def solve(
    program: Program,
    settings: Settings,
    automatic: frozenset[str] = frozenset(),
    penalties: Mapping[str, float] | None = None,
    start: Start | None = None,
    weights_only: bool = False,
) -> Solution:
    """Solve within the program's bounds, choosing those named in ``automatic``.

    With ``penalties``, keyed like the bounds, this solves the penalised form.
    """
    if penalties is None:
        refuse_impossible(program)
        if str(settings.solver).upper() == "GRADIENT":
            raise ValueError("GRADIENT solves only the penalised forms, such as PenalizedDWR.")
    roles = {program._roles[name] for name in automatic}
    with row_threads(), closing(History(program, settings.verbose)) as history:
        limits = program._limits(program.bounds, penalties)
        task, solver = settings.task(program, limits, limits.balance.present or "balance" in roles)
        if weights_only:
            task = replace(task, regression=None)
        scheme = Scheme(program, settings, solver, history)
        if penalties is None:
            return _conclude(scheme, roles, *scheme.constrained(task, roles, start))
        return _conclude(scheme, roles, *scheme.penalised(task, start))


def _conclude(scheme: Scheme, automatic: set[str], task: Task, runs: Runs) -> Solution:
    """Put the best run in the paper's units, and have CVXPY judge it."""
    program, settings, balance = scheme.program, scheme.settings, scheme.program._balance
    best, record = min(runs, key=lambda run: _rank(task, run[0]))
    point, state = best.point, best.stationarity
    W, beta, intercept = point.w * program._weight_unit, np.zeros(program.p), 0.0
    if point.coefficients is not None:
        beta = point.coefficients.beta
        intercept = program._regression.intercept(point.coefficients)
    program.W.value, program.beta.value = W, beta
    if program.fit_intercept:
        program.intercept.value = intercept
    bounds = printed_bounds(program, task.limits, automatic)
    squares = (balance.residual(balance.uniform_moments) * balance.unit) ** 2
    reason = _REASONS.get(best.reason, best.reason)
    return Solution(
        W=W,
        beta=beta,
        intercept=intercept,
        objective=task.objective(point) * program._objective_unit,
        bounds=bounds,
        duals={
            name: state.prices.get(role, 0.0) * scheme.price_unit(role) / program._unit(role)
            for name, role in program._roles.items()
        },
        certificate=certify(program, bounds, state.residual, settings.tol, reason),
        history=record,
        restarts=_restart_table(program, task, runs, point) if settings.n_restarts else None,
        solver=scheme.solver,
        rounds=max(best.rounds, 1),
        claimed=best.reason not in (MAX_ITER, INACCURATE) and task.weight_solver.claimed,
        uniform_balance=float(squares.sum()),
        balance_by_feature=balance.by_feature(squares),
        column_scale=balance.design.scale,
    )


def _rank(task: Task, descent: Descent) -> tuple[bool, float]:
    return descent.reason in (MAX_ITER, STALLED), task.objective(descent.point)


def _restart_table(program: Program, task: Task, runs: Runs, best: Point) -> pd.DataFrame:
    least = task.objective(best)
    rows = []
    for descent, rounds in runs:
        assert descent.point.coefficients is not None and best.coefficients is not None
        objective = task.objective(descent.point)
        rows.append(
            {
                "objective": objective * program._objective_unit,
                "gap": objective / least - 1 if least else 0.0,
                "coef_distance": np.linalg.norm(
                    descent.point.coefficients.beta - best.coefficients.beta
                ),
                "kkt_residual": descent.stationarity.residual,
                "n_iter": len(rounds),
            }
        )
    return pd.DataFrame(rows).rename_axis("start")
