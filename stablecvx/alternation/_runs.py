"""The ways from a feasible start to a solution: joint with restarts, or two-stage."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from ..autodiff import flatten
from ..errors import SolverFailure
from ..solvers import Solvers
from ..steps import NEARLY_FEASIBLE, Point, Split, WholeProblem, WholeSolver, unused_name
from ..terms import LinearTerm
from ._anderson import Anderson
from ._contradiction import refuse_contradictions
from ._history import History
from ._loop import INFEASIBLE_ANSWER, PlainRounds, Rounds, descend
from ._monitor import CONVERGED, STALLED, Descent
from ._optimality import judge, with_coefficients
from ._projection import project
from ._settings import Settings

#: A lone β-step that stops short of ``tol`` is resumed, up to this many times in all.
_BETA_STEPS = 12
#: An objective's scale is far off if its optimum's is below this fraction of it.
_FAR_OFF = 1e-2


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
            moved = PlainRounds(split, solvers, 1.0).weight_step(tilted)
        except SolverFailure:
            moved = start
        runs.append(_run(split, solvers, settings, history, replace(moved, theta=None, loss=None)))
    return runs


def _run(split: Split, solvers: Solvers, settings: Settings, history: History, start: Point) -> Run:
    def watch(point: Point, residual: float) -> None:
        history.record(split, point, residual)

    plain = PlainRounds(split, solvers)
    point = plain.beta_step(start)
    rounds: Rounds = Anderson(plain, point) if settings.accelerate else plain
    if solvers.whole is not None:
        rounds = _WholeRounds(split, solvers.whole, point)
    descent = descend(rounds, point, settings.tol, settings.max_iter - 1, watch, final=True)
    return Run(descent, history.take(split, descent.state))


class _WholeRounds(Rounds):
    """The points of a method that does not alternate, which are judged like any others."""

    def __init__(self, split: Split, method: WholeSolver, start: Point) -> None:
        self.split, self.solver, self._points = split, method, method.iterates(split, start)

    def take(self, point: Point, precision: float) -> Point | None:
        if (found := next(self._points, None)) is None:
            return None
        projected = project(self.split, found, work=self.solver.work)
        block = self.split.coefficients
        if projected is None or (block and not block.excess(found.theta) <= NEARLY_FEASIBLE):
            raise SolverFailure(self.solver.name, "whole program", INFEASIBLE_ANSWER)
        return projected


def as_one(split: Split, solvers: Solvers) -> Point:
    """The solver's answer to a convex problem. It is solved again if its scale was far off."""
    values = [(sample[0], flatten(sample[1:])) for sample in split.scales.samples]
    points = [split.with_theta(Point(W), theta) if theta.size else Point(W) for W, theta in values]
    scale = float(np.median([split.scale(point) for point in points]))
    for _ in range(2):
        problem = WholeProblem(split, scale)
        try:
            solvers.weights.solve(problem)
        except SolverFailure:
            refuse_contradictions(split, split.constraints)
            raise
        point = problem.answer()
        if split.scale(point) > _FAR_OFF * scale or split.is_perfect(point):
            break
        scale = max(split.scale(point), _FAR_OFF**2 * scale)
    return point


def convex(split: Split, solvers: Solvers, settings: Settings, history: History) -> list[Run]:
    """Solve both blocks together, which leaves nothing to alternate."""
    point = as_one(split, solvers)
    state = judge(split, point, settings.tol)
    history.record(split, point, state.residual)
    reason = CONVERGED if state.residual <= settings.tol else STALLED
    return [Run(Descent(point, state, reason, 1), history.take(split, state))]


def fixed_weights(
    split: Split, solvers: Solvers, settings: Settings, history: History, first: Descent
) -> list[Run]:
    """Keep the weights of the first stage, and take one β-step."""
    point, state, reason = first.point, first.state, first.reason
    for _ in range(_BETA_STEPS if split.coefficients else 0):
        point = PlainRounds(split, solvers).beta_step(point)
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


def best_of(split: Split, runs: list[Run], tol: float) -> Run:
    """The lowest run. Every run's point is feasible. A certified one wins a tie."""
    lowest = min(runs, key=lambda run: run.descent.state.objective)
    tie = lowest.descent.state.objective + split.noise(lowest.descent.point)
    tied = [run for run in runs if run.descent.state.objective <= tie]
    return min([lowest, *tied], key=lambda run: not run.descent.state.residual <= tol)


def restart_table(split: Split, runs: list[Run], best: Run) -> pd.DataFrame:
    """A row for each run. Each variable but the weights has a column, under its own name."""
    least, block, rows = best.descent.state.objective, split.coefficients, []
    for run in runs:
        point, objective, distance = run.descent.point, run.descent.state.objective, 0.0
        if block is not None and point.theta is not None:
            distance = float(np.linalg.norm((point.theta - best.descent.point.theta)[block.free :]))
        row: dict[str, Any] = {
            "objective": objective + split.constant,
            "gap": (objective - least) / abs(least) if least else 0.0,
            "coef_distance": distance,
            "kkt_residual": run.descent.state.residual,
            "n_iter": len(run.history),
        }
        variables, values = split.inputs(point)
        for variable, value in zip(variables[1:], values[1:]):
            row[unused_name(variable.name(), row)] = value if variable.shape else value.item()
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("start")
