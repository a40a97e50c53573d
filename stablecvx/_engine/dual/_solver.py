"""DUAL as a step solver, and its choice between the two sides of a weight step."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from ..._common import EPS, check_count
from ..autodiff import quote
from ..boundary import SolverStats
from ..form import STEP_TOL, Form, Point
from ..steps import (
    BetaProblem,
    StepProblem,
    StepSolution,
    StepSolver,
    WeightProblem,
    WeightStep,
    newton,
    record_newton,
    record_weights,
)
from ._ascent import DualAscent
from ._row_side import RowSide, break_even
from ._shape import Shape, Unrecognised
from ._step import DualSolution, DualStep

_MAX_ITER = 3000
#: The dual method is expected to take this many iterations for a step, until it has taken more.
_EXPECTED_ITERATIONS = 40
#: The means of a group with less of the weight than this need double precision.
_SMALL_GROUP = 0.02


class DualSolver(StepSolver):
    """The weight step through its dual, and the β-step by Newton's method."""

    OPTIONS = frozenset({"max_iter", "warm_start"})

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        if unknown := sorted(set(options) - self.OPTIONS):
            raise ValueError(f"DUAL has no option {unknown[0]!r}, only max_iter and warm_start.")
        self._max_iter = options.get("max_iter", _MAX_ITER)
        check_count("max_iter", self._max_iter, 0)
        self._shape: Shape | None = None
        self.reset()

    @staticmethod
    def objection(form: Form, weights: bool) -> str | None:
        if weights:
            try:
                Shape(form)
            except Unrecognised as reason:
                return str(reason)
        else:
            block = form.coefficients
            if block.loss.kink is not None:
                return f"{quote(block.loss.kink)} is not smooth"
            if not block.loss.smooth:
                return f"{quote(block.loss.expression)} has too many or structured variables"
            if block.loss.flat is not None:
                return f"the loss has no curvature in {quote(block.loss.flat)}"
            if block.loss.restricted is not None:
                return f"{quote(block.loss.restricted)} is not defined everywhere"
            for constraint in block.others.values():
                return f"{quote(constraint)} is not a bound on the L1 or the L2 norm of beta"
        return None

    def reset(self) -> None:
        self._ascent, self._rows = DualAscent(self._max_iter), RowSide()
        self._most_iterations = _EXPECTED_ITERATIONS

    def coefficients(self, form: Form, point: Point, precision: float = 0.0) -> Point:
        self.work.steps += 1
        return newton(form, point, precision, count=self.work.count_iteration)

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        if not self.options.get("warm_start", True):
            self.reset()
        if self._shape is None or self._shape.form is not step.form:
            self._shape = Shape(step.form, self._shape)
        scaled = DualStep(step, self._shape)
        # The loop asks for full precision only if it is stuck, or for a step on its own.
        if precision < EPS or _has_small_group(step):
            scaled.moments.use_double_precision()
        tolerance = max(self.accuracy / 10, precision)
        self.work.steps += 1
        self.work.settings = {"tolerance": tolerance, "max_iter": self._max_iter, **self.options}
        found = self._on_either_side(scaled, tolerance, exact=precision == 0)
        self.succeeded = True
        self.work.report(found.error, math.nan)
        return scaled.as_solution(found)

    def _on_either_side(self, step: DualStep, tolerance: float, exact: bool) -> DualSolution:
        """The side of the weights is taken once the dual method's iterations would cost more."""
        self._rows.iterations = self._ascent.iterations = 0
        try:
            wide = break_even(step) <= self._most_iterations
            found = self._rows.solve(step, tolerance, exact, self._max_iter) if wide else None
            return found or self._ascent.solve(step, tolerance, exact)
        finally:
            self.work.iterations += self._rows.iterations + self._ascent.iterations
            self._most_iterations = max(self._most_iterations, self._ascent.iterations)

    def solve(self, problem: StepProblem) -> None:
        if isinstance(problem, BetaProblem):
            record_newton(problem, self, self.coefficients(problem.form, Point(problem.w)))
            return
        assert isinstance(problem, WeightProblem)
        problem.form.reset()
        found = self.weights(problem.step)
        statistics = SolverStats(self.name, num_iters=self.work.iterations)
        # DUAL works on closed forms, so only the step's own expressions can confirm its answer.
        if record_weights(problem, found.x, statistics) <= max(STEP_TOL, self.accuracy**0.5):
            problem.lower_bound = found.lower_bound
        else:
            problem.record(cp.OPTIMAL_INACCURATE, {}, statistics)


def _has_small_group(step: WeightStep) -> bool:
    sizes = (term.denominators(step.own_moments[x.name]) for x, term in step.form.balances)
    return any((each < _SMALL_GROUP).any() for each in sizes)
