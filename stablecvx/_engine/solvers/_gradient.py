"""Proximal gradient on a penalised form, with W = ω²."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..form import Form, Point
from ..steps import WholeSolver
from ..terms import AffineNorm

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

    def check(self, form: Form) -> None:
        block, held = form.coefficients, [limit for limit in form.limits if limit.bounded]
        if not block.size or any(not limit.equality for limit in held):
            raise UnsupportedError(
                "GRADIENT solves only the penalised forms, such as PenalizedDWR."
            )
        if form.linear or form.others or block.others:
            raise UnsupportedError("GRADIENT cannot take extra constraints or keep_class_share.")
        totals = [x for x in held if isinstance(x.term, AffineNorm) and x.term.affine.is_total]
        if block.constraints or len(totals) < len(held):
            raise UnsupportedError(
                "GRADIENT takes an infinite multiplier only on the weights' total."
            )
        if not block.loss.smooth:
            raise UnsupportedError("GRADIENT needs a smooth loss.")

    def iterates(self, form: Form, start: Point, whole: Any) -> Iterator[Point]:
        point, objective = start, form.objective(start).value
        sizes = {
            _move_beta: 1 / form.space.total,
            _move_omega: form.n / form.objective(start).scale,
        }
        while True:
            before = objective
            self.work.iterations += _STEPS_PER_ROUND
            for _ in range(_STEPS_PER_ROUND):
                for move in sizes:
                    trial_at = move(form, point)
                    for size in _GROWTH * sizes[move] * 0.5 ** np.arange(40):
                        trial = trial_at(size)
                        if (value := form.objective(trial).value) < objective:
                            point, objective, sizes[move] = trial, value, size
                            break
            if not objective < before:
                return
            yield point


def _move_beta(form: Form, point: Point) -> Trial:
    block = form.coefficients
    model = block.expand(point.w, point.theta).model
    gradient = model.target @ model.root + 2 * block.l2.penalty * model.centre

    def trial(size: float) -> Point:
        beta = model.centre - size * gradient
        beta = np.sign(beta) * np.maximum(np.abs(beta) - size * block.l1.penalty, 0)
        return form.with_theta(point, model.complete(beta))

    return trial


def _move_omega(form: Form, point: Point) -> Trial:
    w, gradient = point.w, form.gradient(point)
    fixed = any(limit.equality for limit in form.limits)
    if fixed:  # ω stays on a sphere
        gradient = gradient - w @ gradient / form.n

    def trial(size: float) -> Point:
        moved = w * (1 - 2 * size * gradient) ** 2
        return point.moved_to(moved * (form.n / moved.sum()) if fixed else moved)

    return trial
