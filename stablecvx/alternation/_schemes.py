"""The ways from a feasible start to a solution: joint with restarts, or two-stage."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..common import Array
from ..errors import SolverFailure
from ..solvers import Solvers, with_theta
from ..steps import LinearTerm, Point, Task
from ._history import History
from ._loop import CONVERGED, MAX_ITER, STALLED, Descent, Progress, descend
from ._optimality import with_coefficients
from ._polish import polish
from ._rounds import Rounds
from ._settings import Settings
from ._start import SAME, Aim, Search

#: A multiplier of the least dispersed weights below this, relatively, is a solver's zero.
_BINDS = 1e-6
#: A start is refined to this fraction of ``tol`` before it is taken to be infeasible or unique.
_FINER = 0.1
#: Coefficients that were on a ball may be outside it by this fraction after a change of units.
_ROUNDING = 1e-12
#: A lone β-step that stops short of ``tol`` is resumed, up to this many times in all.
_BETA_STEPS = 4


@dataclass(frozen=True)
class Run:
    descent: Descent
    history: pd.DataFrame


@dataclass(frozen=True)
class Scheme:
    settings: Settings
    solvers: Solvers
    history: History

    def aim(self, cap: float, ratio: float | None = None) -> Aim:
        tol, max_iter = self.settings.tol, self.settings.max_iter
        if self.settings.scheme == "two_stage":
            return Aim(tol, max_iter, False, cap, ratio)
        return Aim(
            min(tol, Settings.tol) * _FINER, max(max_iter, Settings.max_iter), True, cap, ratio
        )

    def resume(self, task: Task, W: Array, theta: Array | None = None) -> Point | None:
        """The given start, moved within the constraints; None if it is of no use."""
        if W.shape != (task.n,):
            return None
        point = Point(np.clip(W, *task.box))
        if any(np.any(point.W[term.kept_rows(point.W)[0]] <= 0) for _, term in task.non_convex):
            return None
        moved, block = polish(task, point), task.coefficients
        if moved is None or block is None or theta is None or block.others:
            return moved
        beta = theta[block.free :]
        sizes = (np.abs(beta).sum(), block.l1.bound), (beta @ beta, block.l2.bound)
        inside = len(theta) == block.size and all(
            x <= bound * (1 + _ROUNDING) for x, bound in sizes
        )
        return with_theta(task, moved, theta) if inside else moved

    def from_start(self, task: Task, search: Search, first: Descent) -> list[Run]:
        """``first`` has the least dispersed weights within the task's constraints."""
        if self.settings.scheme == "two_stage":
            return [self._single(task, first)]
        limit = task.dispersion
        if limit is None or limit.bound > first.point.value(limit.term) * (1 + SAME):
            return self.joint(task, first.point)
        # These are the only feasible weights, so the first slack would gain at an infinite rate.
        bounds = {each.name: each.bound for each, _ in task.non_convex if each.bounded}
        aim = replace(self.aim(math.inf), rough=False)
        exact = search.least_dispersion(bounds, aim, start=Point(first.point.W))
        assert isinstance(exact, Descent)
        if limit.bound > exact.point.value(limit.term) * (1 + SAME):
            return self.joint(task, exact.point)
        least = _BINDS * limit.bound
        multipliers = {
            name: np.where(np.abs(value) * (bounds.get(name) or 1) > least, math.inf, 0.0)[()]
            for name, value in exact.state.multipliers.items()
        }
        state = replace(exact.state, multipliers=multipliers | {limit.name: math.inf})
        return [self._single(task, replace(exact, state=state))]

    def _single(self, task: Task, first: Descent) -> Run:
        """Keep the weights of the first stage, and take one β-step."""
        point, state, reason, stated = first.point, first.state, first.reason, task.stated()
        for _ in range(_BETA_STEPS if task.coefficients else 0):
            point = Rounds(task, self.solvers).beta_step(point)
            assert point.theta is not None
            state = with_coefficients(first.state, stated, with_theta(stated, point, point.theta))
            if state.residual <= max(self.settings.tol, first.state.residual):
                break
        if state.residual <= self.settings.tol:
            reason = CONVERGED
        elif reason == CONVERGED:
            reason = STALLED
        self.history.record(task, point, state.residual)
        descent = replace(first, point=point, state=state, reason=reason)
        return Run(descent, self.history.take(task, state))

    def joint(self, task: Task, start: Point) -> list[Run]:
        runs = [self._descend(task, start)]
        random = check_random_state(self.settings.random_state)
        for _ in range(self.settings.n_restarts):
            # The feasible weights that are best for a random loss lie all over the boundary.
            size = task.scale(runs[0].descent.point) / task.total
            tilted = Point(start.W, loss=LinearTerm(random.exponential(size, task.n)))
            try:
                moved = Rounds(task, self.solvers, 1.0).weight_step(tilted)
            except SolverFailure:
                moved = start
            runs.append(self._descend(task, replace(moved, theta=None, loss=None)))
        return runs

    def _descend(self, task: Task, point: Point) -> Run:
        tol, rounds = self.settings.tol, self.settings.max_iter - 1
        point = Rounds(task, self.solvers).beta_step(point)

        def watch(point: Point, residual: float) -> None:
            self.history.record(task, point, residual)

        if self.solvers.whole is None:
            descent = descend(task, self.solvers, point, tol, rounds, watch, final=True)
        else:
            descent = self._whole(task, point)
        return Run(descent, self.history.take(task, descent.state))

    def _whole(self, task: Task, point: Point) -> Descent:
        """Follow a method that does not alternate, and judge its points like any others."""
        method, progress = self.solvers.whole, Progress(task, self.settings.tol, final=True)
        assert method is not None
        iterates = method.iterates(task, point)
        while True:
            self.history.record(task, point, (residual := progress.measure(point).residual))
            if residual <= self.settings.tol or progress.rounds >= self.settings.max_iter - 1:
                return progress.end(point, MAX_ITER)
            try:
                if (found := next(iterates, None)) is None:
                    return progress.end(point, STALLED)
                if (polished := polish(task, found)) is None:
                    status = "its answer breaks the printed constraints"
                    raise SolverFailure(method.name, "whole program", status)
            except SolverFailure as failure:
                if method.options and not method.succeeded:
                    raise
                return progress.end(point, str(failure), failure)
            point = polished


def best_of(task: Task, runs: list[Run], tol: float) -> Run:
    def rank(run: Run) -> tuple[bool, float]:
        return not run.descent.state.residual <= tol, task.objective(run.descent.point)

    return min(runs, key=rank)


def restart_table(task: Task, runs: list[Run], best: Point) -> pd.DataFrame:
    least, rows = task.objective(best), []
    for run in runs:
        point, distance = run.descent.point, 0.0
        if task.coefficients is not None and point.theta is not None:
            distance = float(np.linalg.norm((point.theta - best.theta)[task.coefficients.free :]))
        rows.append(
            {
                "objective": run.descent.state.objective + task.constant,
                "gap": (task.objective(point) - least) / abs(least) if least else 0.0,
                "coef_distance": distance,
                "kkt_residual": run.descent.state.residual,
                "n_iter": len(run.history),
            }
        )
    return pd.DataFrame(rows).rename_axis("start")
