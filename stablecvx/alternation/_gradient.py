"""The way the papers were solved: proximal gradient on the penalised form, with W = omega^2."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..programs._regression import Coefficients
from ._loop import CONVERGED, MAX_ITER, STALLED, Descent, Watcher
from ._stationarity import stationarity
from ._task import Point, Task

_STEPS_PER_ROUND = 10
Trial = Callable[[float], Point]


def gradient_descent(
    task: Task, point: Point, tol: float, max_iter: int, watch: Watcher
) -> Descent:
    """Alternate one backtracking step in beta with one in omega; ten of each make a round."""
    limits = task.limits
    if 0 in (limits.balance.bound, limits.l1.bound, limits.l2.bound):
        raise ValueError("GRADIENT takes an infinite multiplier only on the weights' total.")
    if task.extra or len(task.balance.equalities) or (task.regression and task.regression.extra):
        raise ValueError("GRADIENT cannot take extra constraints or keep_class_share.")
    sizes = {_move_beta: 1.0, _move_omega: 1.0 / task.objective(point)}
    rounds, moving = 0, True
    while True:
        state = stationarity(task, point, None)
        watch(point, state.residual)
        if state.residual <= tol:
            return Descent(point, state, CONVERGED, rounds)
        if rounds >= max_iter or not moving:
            return Descent(point, state, MAX_ITER if moving else STALLED, rounds)
        before = objective = task.objective(point)
        for _ in range(_STEPS_PER_ROUND):
            for move in sizes:
                trial_at = move(task, point)
                for size in 1.5 * sizes[move] * 0.5 ** np.arange(40):
                    trial = trial_at(size)
                    if (value := task.objective(trial)) < objective:
                        point, objective, sizes[move] = trial, value, size
                        break
        rounds, moving = rounds + 1, objective < before


def _move_beta(task: Task, point: Point) -> Trial:
    regression, at, limits = task.regression, point.coefficients, task.limits
    assert regression is not None and at is not None
    gradient, level_gradient = regression.gradient(point.w, regression.predict(at))
    gradient += 2 * limits.l2.penalty * at.beta

    def trial(size: float) -> Point:
        beta = at.beta - size * gradient
        beta = np.sign(beta) * np.maximum(np.abs(beta) - size * limits.l1.penalty, 0)
        moved = Coefficients(beta, at.level - size * level_gradient)
        if not regression.fit_intercept:
            moved = regression.coefficients(beta, 0.0)
        losses = regression.loss.values(regression.predict(moved))
        return replace(point, coefficients=moved, losses=losses)

    return trial


def _move_omega(task: Task, point: Point) -> Trial:
    limits, w = task.limits, point.w
    assert point.losses is not None
    gradient = point.losses + 2 * limits.dispersion.penalty * w
    gradient += 2 * limits.mean.penalty * (w.mean() - 1)
    gradient += limits.balance.penalty * task.balance.gradient(point.moments)
    fixed = limits.mean.bound == 0
    if fixed:  # omega stays on a sphere
        gradient -= w @ gradient / len(w)

    def trial(size: float) -> Point:
        moved = w * (1 - 2 * size * gradient) ** 2
        moved /= moved.mean() if fixed else 1.0
        return replace(point, w=moved, moments=task.balance.moments(moved))

    return trial
