"""The one alternating loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SolverFailure
from ..programs._design import Array
from ..programs._regression import Coefficients
from ..programs._steps import WeightStep
from ..solvers._base import WEIGHT_STEP
from ..solvers._newton import fit_coefficients
from ._anderson import Anderson
from ._polish import polish
from ._stationarity import Stationarity, stationarity
from ._task import Point, Task

CONVERGED, MAX_ITER, STALLED, REACHED = "converged", "max_iter", "stalled", "reached"
_PATIENCE = 15  # rounds without progress
_NOISE = 1e-12  # relative; a smaller rise in the objective is rounding error

#: Called after each round with the point and its KKT residual; returns True to stop.
Watcher = Callable[[Point, float], bool | None]


@dataclass(frozen=True)
class Descent:
    point: Point
    stationarity: Stationarity
    reason: str
    rounds: int


def refit(task: Task, point: Point) -> Point:
    """The beta-step."""
    if task.regression is None:
        return point
    found, losses, prices = fit_coefficients(
        task.regression, point.w, task.limits, task.beta_solver, point.coefficients
    )
    return replace(point, coefficients=found, losses=losses, prices=point.prices | prices)


def reweight(
    task: Task,
    point: Point,
    losses: Array | None,
    moments: Array,
    precision: float,
    caution: float = 1.0,
    attempts: int = 4,
) -> Point:
    """The weight step, linearised at ``moments``. What it returns meets the printed constraints.

    An answer too far from them to be polished becomes the centre of another step.
    """
    balance, limit = task.balance, task.limits.balance
    scale = task.objective(point if losses is None else replace(point, losses=losses))
    if losses is not None:  # the weights may have found rows with next to no loss
        scale = max(scale, 1e-3 * float(np.median(losses[:: len(losses) // 200 + 1])))
    for _ in range(attempts):
        damping, direction = 0.0, None
        if limit.bound == 0 and balance.m:
            direction = point.pull
            damping = 0.0 if direction is None else float(np.linalg.norm(direction))
            damping = max(damping, 1e-3 * scale)
        elif limit.penalty and balance.m:
            damping = 2 * limit.penalty * max(math.sqrt(balance.value(moments)), 1e-3)
        linearisation = balance.linearise(moments, point.w, caution, direction)
        guarded, minima = balance.guards(point.w)
        step = WeightStep(
            losses, task.limits, linearisation, point.w, guarded, minima, scale, damping, task.extra
        )
        found = task.weight_solver.weights(step, precision)
        moments = balance.moments(found.x) if found.moments is None else found.moments
        point = replace(
            point, w=found.x, moments=moments, prices=found.prices, pull=found.pull, guarded=guarded
        )
        if polished := polish(task, point, step.lower if guarded.size else 0.0):
            return polished
        precision /= 30
    raise SolverFailure(
        task.weight_solver.name, WEIGHT_STEP, "its answer breaks the printed constraints"
    )


def descend(
    task: Task, point: Point, tol: float, max_iter: int, watch: Watcher | None = None
) -> Descent:
    """Alternate from a feasible point. Only a round that lowers the objective is kept.

    Each round first tries the step from an extrapolated beta and centre. If that does not pay, it
    takes the plain step, more cautiously each time, until one does.
    """
    metric = _Metric(task, point)
    history, caution, wait = Anderson(metric.image), 1.0, 0
    previous, objective = None, task.objective(point)
    rounds, record = 0, (math.inf, math.inf, 0)  # residual, objective and round, at the last gain
    while True:
        state = stationarity(task, point, previous)
        if watch is not None and watch(point, state.residual):
            return Descent(point, state, REACHED, rounds)
        if state.residual <= tol or rounds >= max_iter:
            return Descent(point, state, CONVERGED if state.residual <= tol else MAX_ITER, rounds)
        if state.residual < 0.9 * record[0] or objective < record[1] * (1 - 1e-10):
            record = min(state.residual, record[0]), objective, rounds
        elif rounds > record[2] + _PATIENCE:
            return Descent(point, state, STALLED, rounds)
        precision = _precision(task, state, objective)
        origin = metric.pack(point)
        better, source = None, history.propose() if wait <= 0 else None
        wait -= 1
        if source is not None:
            better = _extrapolated(task, point, *metric.unpack(source), precision, caution)
            if better is None or not task.objective(better) <= objective * (1 + _NOISE):
                better, wait = None, 1
                history.clear()
        if better is None:
            source = origin
            better, caution = _plain(task, point, objective, precision, caution)
        if better is None:
            if task.extra is not None:  # the step finds nothing lower, so this is its fixed point
                state = stationarity(task, point, point)
            return Descent(point, state, CONVERGED if state.residual <= tol else STALLED, rounds)
        assert source is not None
        history.record(source, metric.pack(better))
        previous = point if task.extra is not None else None
        point, objective, rounds = better, task.objective(better), rounds + 1


def _precision(task: Task, state: Stationarity, objective: float) -> float:
    """Early steps may be rough. A thin feasible set, seen in a high price, magnifies errors."""
    if task.regression is None and task.limits.balance.penalty:
        return min(0.05 * state.residual, 0.01)  # the balance term is not a constraint here
    thinness = max(1.0, 2 * state.prices.get("dispersion", 0.0) / objective)
    return min(0.02 * state.residual / thinness, 1e-3 / thinness**2)


def _extrapolated(
    task: Task,
    point: Point,
    moments: Array,
    coefficients: Coefficients | None,
    precision: float,
    caution: float,
) -> Point | None:
    if not task.balance.near(point.moments, moments):
        return None
    losses = None
    if task.regression is not None and coefficients is not None:
        losses = task.regression.loss.values(task.regression.predict(coefficients))
    try:
        moved = reweight(task, point, losses, moments, precision, caution, attempts=1)
    except SolverFailure:
        return None  # a step around a guess may well be infeasible
    del losses
    return refit(task, moved)


def _plain(
    task: Task, point: Point, objective: float, precision: float, caution: float
) -> tuple[Point | None, float]:
    failures = []
    for attempt in range(5):
        try:
            moved = reweight(task, point, point.losses, point.moments, precision, caution)
        except SolverFailure as failure:
            failures.append(failure)
        else:
            moved = refit(task, moved)
            rise = task.objective(moved) / objective - 1
            if rise <= _NOISE:
                return moved, caution if attempt else max(caution / 2, 1.0)
        caution, precision = 4 * caution, precision / 100 if attempt == 0 else 0.0
    if len(failures) == 5:
        raise failures[0]
    return None, caution


class _Metric:
    """The loop's state as one vector: the moments, then coefficients scaled to the loss."""

    def __init__(self, task: Task, point: Point) -> None:
        self.task, self.size = task, task.balance.size
        if task.regression is not None:
            spread = math.sqrt(max(task.objective(point), task.regression.loss.negligible))
            self.units = np.append(task.regression.column_scale, 1.0) / spread

    def pack(self, point: Point) -> Array:
        if point.coefficients is None:
            return point.moments
        raw = np.append(point.coefficients.beta, point.coefficients.level)
        return np.concatenate([point.moments, raw * self.units])

    def unpack(self, state: Array) -> tuple[Array, Coefficients | None]:
        if len(state) == self.size:
            return state, None
        raw = state[self.size :] / self.units
        return state[: self.size], Coefficients(raw[:-1], float(raw[-1]))

    def image(self, change: Array) -> Array:
        moments = self.task.balance.nonlinear(change[: self.size])
        return np.concatenate([moments, change[self.size :]])
