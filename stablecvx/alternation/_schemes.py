"""The ways from a task to a solution: joint, two-stage and penalised, with restarts."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..programs import Program
from ..programs._design import Array
from ..programs._limits import Limit, Limits
from . import _stationarity
from ._bounds import settle
from ._gradient import gradient_descent
from ._history import History
from ._ipopt import solve_whole
from ._loop import Descent, descend, refit, reweight
from ._polish import polish
from ._settings import Rule, Settings
from ._stationarity import Stationarity, stationarity
from ._task import Point, Task

_START_TOL = 1e-3  # leaves an error of about its square in the least dispersion
_START_ROUNDS = 100
INACCURATE = "IPOPT reported an inaccurate solution"

Runs = list[tuple[Descent, pd.DataFrame]]


@dataclass(frozen=True)
class Start:
    """Printed weights to start from, with their coefficients if these are known."""

    W: Array
    beta: Array | None = None
    intercept: float = 0.0


@dataclass(frozen=True)
class Scheme:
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
        if not roles and settings.scheme == "joint" and (point := self._resume(task, start)):
            return task, self._with_restarts(task, point)
        stop = settings.tol, settings.max_iter
        if settings.scheme == "joint":
            # The less room an automatic bound leaves, the more the start's error matters.
            stop = min(_START_TOL, 0.01 * math.sqrt(self.program._room - 1)), _START_ROUNDS
        limits, first = settle(self.program, task, roles, settings.rule, *stop, self.history.tick)
        if settings.scheme == "joint" and _no_room(task, limits, first):  # or a rough start hid it
            stop = settings.tol / 10, settings.max_iter
            limits, first = settle(self.program, task, roles, settings.rule, *stop)
        task = replace(task, limits=limits)
        if settings.scheme == "two_stage":
            return task, [self._single(task, first)]
        if _no_room(task, limits, first):
            # The least dispersed weights are the only feasible ones, so room is priceless.
            binding = [role for role, price in first.stationarity.prices.items() if price > 1e-6]
            prices = dict.fromkeys(["dispersion", *binding], math.inf)
            state = Stationarity(first.stationarity.residual, prices)
            return task, [self._single(task, replace(first, stationarity=state))]
        point = (self._resume(task, start) if roles else None) or first.point
        return task, self._with_restarts(task, point)

    def penalised(self, task: Task, start: Start | None) -> tuple[Task, Runs]:
        if (point := self._resume(task, start)) is None:
            # Uniform weights, unless a term is held at 0 or the user has constraints.
            held = Limits(balance=Limit(task.limits.balance.bound))
            stop = _START_TOL, _START_ROUNDS
            point = settle(self.program, replace(task, limits=held), set(), Rule(), *stop)[1].point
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
        inside = all(
            value <= task.limits[role].bound * (1 + 1e-12) for role, value in at.terms.items()
        )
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
            point, claimed, seconds = solve_whole(
                self.program, task, point, settings.accuracy, options
            )
            task.weight_solver.compile_time += seconds
            state = stationarity(task, point, None)
            watch(point, state.residual)
            reason = "IPOPT reported success" if claimed else INACCURATE
            return Descent(point, state, reason, 1), history.take()
        method = gradient_descent if self.solver == "GRADIENT" else descend
        return method(task, point, settings.tol, settings.max_iter - 1, watch), history.take()


def _no_room(task: Task, limits: Limits, first: Descent) -> bool:
    return limits.dispersion.bound <= task.terms(first.point)["dispersion"] * (1 + 1e-9)
