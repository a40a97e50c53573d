"""The ways from a feasible start to a solution: joint with restarts, or two-stage."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..errors import SolverFailure
from ..solvers import Solvers
from ..steps import Point, Split
from ..terms import LinearTerm
from ._history import History
from ._loop import descend
from ._monitor import CONVERGED, MAX_ITER, STALLED, Descent, Monitor
from ._optimality import with_coefficients
from ._projection import project
from ._rounds import Rounds
from ._settings import Settings

#: A lone β-step that stops short of ``tol`` is resumed, up to this many times in all.
_BETA_STEPS = 4


@dataclass(frozen=True)
class Run:
    descent: Descent
    history: pd.DataFrame


def joint(
    split: Split, solvers: Solvers, settings: Settings, history: History, start: Point
) -> list[Run]:
    """Alternate from feasible weights, and again from as many random ones as there are restarts."""
    runs = [_run(split, solvers, settings, history, start)]
    random = check_random_state(settings.random_state)
    for _ in range(settings.n_restarts):
        # The feasible weights that are best for a random loss lie all over the boundary.
        size = split.scale(runs[0].descent.point) / split.total
        tilted = Point(start.W, loss=LinearTerm(random.exponential(size, split.n)))
        try:
            moved = Rounds(split, solvers, 1.0).weight_step(tilted)
        except SolverFailure:
            moved = start
        runs.append(_run(split, solvers, settings, history, replace(moved, theta=None, loss=None)))
    return runs


def _run(split: Split, solvers: Solvers, settings: Settings, history: History, start: Point) -> Run:
    def watch(point: Point, residual: float) -> None:
        history.record(split, point, residual)

    point, stop = Rounds(split, solvers).beta_step(start), (settings.tol, settings.max_iter - 1)
    if solvers.whole is None:
        descent = descend(split, solvers, point, *stop, watch, True, settings.accelerate)
    else:
        descent = _follow_whole(split, solvers, point, *stop, history)
    return Run(descent, history.take(split, descent.state))


def _follow_whole(
    split: Split, solvers: Solvers, point: Point, tol: float, max_iter: int, history: History
) -> Descent:
    """Follow a method that does not alternate, and judge its points like any others."""
    method, monitor = solvers.whole, Monitor(split, tol, final=True)
    assert method is not None
    iterates = method.iterates(split, point)
    while True:
        history.record(split, point, residual := monitor.measure(point))
        if residual <= tol or monitor.rounds >= max_iter:
            return monitor.end(point, MAX_ITER)
        try:
            if (found := next(iterates, None)) is None:
                return monitor.end(point, STALLED)
            if (projected := project(split, found)) is None:
                status = "its answer breaks the printed constraints"
                raise SolverFailure(method.name, "whole program", status)
        except SolverFailure as failure:
            if method.options and not method.succeeded:
                raise
            return monitor.end(point, str(failure), failure)
        point = projected


def fixed_weights(
    split: Split, solvers: Solvers, settings: Settings, history: History, first: Descent
) -> list[Run]:
    """Keep the weights of the first stage, and take one β-step."""
    point, state, reason = first.point, first.state, first.reason
    for _ in range(_BETA_STEPS if split.coefficients else 0):
        point = Rounds(split, solvers).beta_step(point)
        state = with_coefficients(first.state, split.stated(), point)
        if state.residual <= max(settings.tol, first.state.residual):
            break
    if state.residual <= settings.tol:
        reason = CONVERGED
    elif reason == CONVERGED:
        reason = STALLED
    history.record(split, point, state.residual)
    descent = replace(first, point=point, state=state, reason=reason)
    return [Run(descent, history.take(split, state))]


def least_of(
    split: Split, solvers: Solvers, settings: Settings, name: str, start: Point
) -> Descent:
    """Minimise the term that the named constraint bounds, within the other constraints on W."""
    held = [replace(x, bound=math.inf, penalty=1.0) if x.name == name else x for x in split.limits]
    stop = settings.tol, settings.max_iter
    return descend(split.weights_only(held), solvers, start, *stop, None, True, settings.accelerate)


def best_of(split: Split, runs: list[Run], tol: float) -> Run:
    def rank(run: Run) -> tuple[bool, float]:
        return not run.descent.state.residual <= tol, split.objective(run.descent.point)

    return min(runs, key=rank)


def restart_table(split: Split, runs: list[Run], best: Point) -> pd.DataFrame:
    least, rows = split.objective(best), []
    for run in runs:
        point, distance = run.descent.point, 0.0
        if split.coefficients is not None and point.theta is not None:
            distance = float(np.linalg.norm((point.theta - best.theta)[split.coefficients.free :]))
        rows.append(
            {
                "objective": run.descent.state.objective + split.constant,
                "gap": (split.objective(point) - least) / abs(least) if least else 0.0,
                "coef_distance": distance,
                "kkt_residual": run.descent.state.residual,
                "n_iter": len(run.history),
            }
        )
    return pd.DataFrame(rows).rename_axis("start")
