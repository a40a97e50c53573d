"""Proximal gradient on a penalised form, with W = ω²."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..steps import AffineNorm, Point, Task
from .core import WholeSolver, with_theta

_STEPS_PER_ROUND = 10
#: Each backtracking search starts from the last step size times this.
_GROWTH = 1.5
Trial = Callable[[float], Point]


class GradientSolver(WholeSolver):
    """Alternates one backtracking step in β with one in ω; ten of each make a round."""

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        if options:
            raise ValueError("GRADIENT has no solver_options.")

    def check(self, task: Task) -> None:
        block, held = task.coefficients, [limit for limit in task.limits if limit.bounded]
        if block is None or task.source is not None or any(not limit.exact for limit in held):
            raise ValueError("GRADIENT solves only the penalised forms, such as PenalizedDWR.")
        if task.rows or task.others or block.others:
            raise ValueError("GRADIENT cannot take extra constraints or keep_class_share.")
        totals = [x for x in held if isinstance(x.term, AffineNorm) and np.ptp(x.term.matrix) == 0]
        if block.constraints or len(totals) < len(held):
            raise ValueError("GRADIENT takes an infinite multiplier only on the weights' total.")
        if not block.loss.smooth:
            raise ValueError("GRADIENT needs a smooth loss.")

    def iterates(self, task: Task, start: Point) -> Iterator[Point]:
        point, objective = start, task.objective(start)
        sizes = {_move_beta: 1 / task.total, _move_omega: task.total / task.scale(start)}
        while True:
            before = objective
            self.work.iterations += _STEPS_PER_ROUND
            for _ in range(_STEPS_PER_ROUND):
                for move in sizes:
                    trial_at = move(task, point)
                    for size in _GROWTH * sizes[move] * 0.5 ** np.arange(40):
                        trial = trial_at(size)
                        if (value := task.objective(trial)) < objective:
                            point, objective, sizes[move] = trial, value, size
                            break
            if not objective < before:
                return
            yield point


def _move_beta(task: Task, point: Point) -> Trial:
    block = task.coefficients
    assert block is not None and point.theta is not None
    model = block.loss.model(point.W, point.theta)
    gradient = model.target @ model.root + 2 * block.l2.penalty * model.centre

    def trial(size: float) -> Point:
        beta = model.centre - size * gradient
        beta = np.sign(beta) * np.maximum(np.abs(beta) - size * block.l1.penalty, 0)
        return with_theta(task, point, model.complete(beta))

    return trial


def _move_omega(task: Task, point: Point) -> Trial:
    assert point.loss is not None
    W, gradient = point.W, point.loss.gradient(point.W)
    for limit in filter(lambda limit: limit.penalty, task.limits):
        gradient = gradient + limit.penalty * limit.term.gradient(point.moments(limit.term))
    fixed = any(limit.exact for limit in task.limits)
    if fixed:  # ω stays on a sphere
        gradient = gradient - W @ gradient / task.total

    def trial(size: float) -> Point:
        moved = W * (1 - 2 * size * gradient) ** 2
        return point.at(moved * (task.total / moved.sum()) if fixed else moved)

    return trial
