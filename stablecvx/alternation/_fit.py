"""A whole fit: bounds, start, alternation, restarts and certificate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..programs import Program
from ..programs._design import Array, row_threads
from ..programs._limits import Limit
from . import _stationarity
from ._bounds import printed_bounds, refuse_impossible, settle
from ._certificate import Certificate, certify
from ._gradient import gradient_descent
from ._history import History
from ._ipopt import solve_whole
from ._loop import CONVERGED, MAX_ITER, STALLED, Descent, descend, refit, reweight
from ._polish import polish
from ._settings import Rule, Settings
from ._start import uniform
from ._stationarity import Stationarity, stationarity
from ._task import Point, Task

_START_TOL = 1e-3  # leaves an error of about its square in the least dispersion
_START_ROUNDS = 100
_INACCURATE = "IPOPT reported an inaccurate solution"
_REASONS = {
    CONVERGED: "the KKT residual is within tol",
    MAX_ITER: "max_iter was reached",
    STALLED: "the solver found no lower point",
}


@dataclass(frozen=True)
class Start:
    """Printed weights to start from, with their coefficients if these are known."""

    W: Array
    beta: Array | None = None
    intercept: float = 0.0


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
        run = _Run(program, settings, solver, history)
        task, runs = run.constrained(task, roles, start) if penalties is None else run.penalised(
            task, start
        )
        best, record = min(runs, key=lambda each: _rank(task, each[0]))
        point, prices = best.point, best.stationarity.prices
        bounds = printed_bounds(program, task.limits, roles)
        units = {name: program._unit(role) for name, role in program._roles.items()}
        balance = program._balance
        squares = balance.residual(balance.uniform_moments) ** 2 * balance.unit**2
        at, beta, intercept = point.coefficients, np.zeros(program.p), 0.0
        if at is not None:
            beta, intercept = at.beta, program._regression.intercept(at)
        result = {
            "W": point.w * program._weight_unit,
            "objective": task.objective(point) * program._objective_unit,
            "duals": {
                name: prices.get(role, 0.0) * run.price_unit(role) / units[name]
                for name, role in program._roles.items()
            },
            "restarts": _restart_table(program, task, runs) if settings.n_restarts else None,
            "rounds": max(best.rounds, 1),
            "claimed": best.reason not in (MAX_ITER, _INACCURATE) and task.weight_solver.claimed,
            "uniform_balance": float(squares.sum()),
            "balance_by_feature": balance.by_feature(squares),
            "column_scale": balance.design.scale,
        }
        verdict = best.stationarity.residual, settings.tol, _REASONS.get(best.reason, best.reason)
        # CVXPY's evaluation needs memory of its own, so let go of the solvers' first.
        del task, runs, best, point, balance, run
        program._release()
        program.W.value, program.beta.value = result["W"], beta
        if program.fit_intercept:
            program.intercept.value = intercept
        certificate = certify(program, bounds, units, *verdict)
    return Solution(
        beta=beta,
        intercept=intercept,
        bounds=bounds,
        certificate=certificate,
        history=record,
        solver=solver,
        **result,  # type: ignore[arg-type]
    )


Runs = list[tuple[Descent, pd.DataFrame]]


@dataclass(frozen=True)
class _Run:
    program: Program
    settings: Settings
    solver: str
    history: History

    def price_unit(self, role: str) -> float:
        """The unit of the objective in which a role's bound is priced."""
        if self.settings.scheme == "two_stage" and role not in ("l1", "l2"):
            return self.program._dispersion_unit
        return self.program._objective_unit

    def constrained(self, task: Task, roles: set[str], start: Start | None) -> tuple[Task, Runs]:
        settings = self.settings
        if settings.scheme == "two_stage":
            limits, first = settle(
                self.program, task, roles, settings.rule, settings.tol, settings.max_iter, self.history.tick
            )
            task = replace(task, limits=limits)
            return task, [self._single(task, first)]
        # The less room an automatic bound leaves, the more the least dispersion's error matters.
        start_tol = min(_START_TOL, 0.01 * math.sqrt(self.program._room - 1))
        point = None if roles else self._resume(task, start)
        if point is None:
            limits, first = settle(
                self.program, task, roles, settings.rule, start_tol, _START_ROUNDS, self.history.tick
            )
            task = replace(task, limits=limits)
            if limits.dispersion.bound <= task.terms(first.point)["dispersion"] * (1 + 1e-9):
                # The feasible set is this one point, and any room would be worth taking.
                prices = dict.fromkeys(["dispersion", *first.stationarity.prices], math.inf)
                first = replace(first, stationarity=Stationarity(0.0, prices), reason=CONVERGED)
                return task, [self._single(task, first)]
            point = (self._resume(task, start) if roles else None) or first.point
            del first
        return task, self._with_restarts(task, point)

    def penalised(self, task: Task, start: Start | None) -> tuple[Task, Runs]:
        point = self._resume(task, start) or uniform(task)
        if task.limits.balance.bound == 0 or not task.meets_extra(point.w):
            limits = task.limits.but(dispersion=Limit(), mean=Limit(0.0))
            limits = limits.but(balance=Limit(limits.balance.bound))
            if polish(task, point) is None or point.coefficients is None:
                inner = replace(task, limits=limits)
                point = settle(self.program, inner, set(), Rule(), _START_TOL, _START_ROUNDS)[1].point
        return task, self._with_restarts(task, point)

    def _resume(self, task: Task, start: Start | None) -> Point | None:
        """The given start, moved within the bounds; None if it is of no use."""
        program = self.program
        if start is None or start.W.shape != (program.n,):
            return None
        point = task.point(start.W / program._weight_unit)
        guarded = task.balance.guards(point.w)[0]
        if np.any(point.w[guarded] <= 0):
            return None
        point = polish(task, replace(point, guarded=guarded))  # type: ignore[assignment]
        if point is None or start.beta is None or start.beta.shape != (program.p,):
            return point
        at = program._regression.coefficients(start.beta, start.intercept * program.fit_intercept)
        inside = all(value <= task.limits[role].bound * (1 + 1e-12) for role, value in at.terms.items())
        return replace(point, coefficients=at) if inside and not program._own["beta"] else point

    def _single(self, task: Task, first: Descent) -> tuple[Descent, pd.DataFrame]:
        """Keep the weights of the first stage, and take one beta-step."""
        point, state = refit(task, first.point), first.stationarity
        if task.regression is not None:
            second = _stationarity.of_beta_block(task, point)
            state = Stationarity(max(state.residual, second.residual), state.prices | second.prices)
        self.history.record(task, point, state.residual)
        return replace(first, point=point, stationarity=state), self.history.take()

    def _with_restarts(self, task: Task, point: Point) -> Runs:
        runs = [self._descend(task, point)]
        random = check_random_state(self.settings.random_state)
        for _ in range(self.settings.n_restarts):
            # The feasible weights that are best for a random loss lie all over the boundary.
            size = task.objective(runs[0][0].point)
            losses = random.exponential(size, len(point.w))
            moved = reweight(task, point, losses, point.moments, 0.0)
            runs.append(self._descend(task, moved))
        return runs

    def _descend(self, task: Task, point: Point) -> tuple[Descent, pd.DataFrame]:
        settings, history = self.settings, self.history
        point = refit(task, point)

        def watch(point: Point, residual: float) -> None:
            history.record(task, point, residual)

        if self.solver == "IPOPT":
            options = settings.solver_options or {}
            point, claimed, seconds = solve_whole(self.program, task, point, settings.accuracy, options)
            task.weight_solver.compile_time += seconds
            state = stationarity(task, point, None)
            watch(point, state.residual)
            reason = "IPOPT reported success" if claimed else _INACCURATE
            return Descent(point, state, reason, 1), history.take()
        method = gradient_descent if self.solver == "GRADIENT" else descend
        return method(task, point, settings.tol, settings.max_iter - 1, watch), history.take()


def _rank(task: Task, descent: Descent) -> tuple[bool, float]:
    return descent.reason in (MAX_ITER, STALLED), task.objective(descent.point)


def _restart_table(program: Program, task: Task, runs: Runs) -> pd.DataFrame:
    best = min(runs, key=lambda each: _rank(task, each[0]))[0].point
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
