"""DUAL as a step solver."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from cvxpy.problems.problem import SolverStats

from ..autodiff import quote
from ..common import EPS, check_count
from ..moments import Stacked
from ..steps import (
    BetaProblem,
    Point,
    Split,
    StepProblem,
    StepSolution,
    StepSolver,
    WeightProblem,
    WeightStep,
    newton,
    record_newton,
    record_weights,
)
from ..terms import Balance
from ._scaled import ScaledStep, parts_of
from ._shape import Shape, Unrecognised, shape_of
from ._sides import Sides

_MAX_ITER = 3000
#: The means of a group with less of the weight than this need double precision.
_SMALL_GROUP = 0.02


class DualSolver(StepSolver):
    """The weight step through its dual, and the β-step by Newton's method."""

    _OPTIONS = ("max_iter", "warm_start")

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        if unknown := sorted(set(options) - set(self._OPTIONS)):
            raise ValueError(
                f"DUAL has no option {unknown[0]!r}; it takes max_iter and warm_start."
            )
        check_count("max_iter", options.get("max_iter", _MAX_ITER), 0)
        self._sides = Sides(options.get("max_iter", _MAX_ITER))
        self._last: tuple[Split, Shape, Stacked] | None = None

    @staticmethod
    def objection(split: Split, weights: bool) -> str | None:
        if weights:
            try:
                shape_of(split)
            except Unrecognised as reason:
                return str(reason)
        elif (block := split.coefficients) is not None:
            if block.loss.kink is not None:
                return f"{quote(block.loss.kink)} is not smooth"
            if not block.loss.smooth:
                return f"{quote(block.loss.expression)} has too many or structured variables"
            if block.loss.restricted is not None:
                return f"{quote(block.loss.restricted)} is not defined everywhere"
            for constraint in block.others.values():
                return f"{quote(constraint)} is not a bound on the L1 or the L2 norm of beta"
        return None

    def reset(self) -> None:
        self._sides = Sides(self._sides.max_iter)

    def coefficients(self, split: Split, point: Point, precision: float = 0.0) -> Point:
        self.work.steps += 1
        return newton(split, point, precision, work=self.work)

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        if not self.options.get("warm_start", True):
            self.reset()
        scaled = ScaledStep(step, *self._read(step.split))
        # The loop asks for full precision only if it is stuck, or for a step on its own.
        if precision < EPS or _has_small_group(step):
            scaled.moments.use_double_precision()
        tolerance = max(self.accuracy / 10, precision)
        self.work.steps += 1
        self.work.settings = {"tolerance": tolerance, "max_iter": self._sides.max_iter}
        self.work.settings |= self.options
        try:
            found = self._sides.solve(scaled, tolerance, exact=precision == 0)
        finally:
            self.work.iterations += self._sides.iterations
        self.succeeded = True
        self.work.report(found.error, math.nan)
        return scaled.unscaled(found)

    def _read(self, split: Split) -> tuple[Shape, Stacked]:
        """The moments stay the same object while they can, and so does all that is kept for them."""
        if self._last is None or self._last[0] is not split:
            parts = parts_of(shape := shape_of(split))
            same = self._last is not None and self._last[2].parts == parts
            self._last = split, shape, self._last[2] if self._last and same else Stacked(parts)
        return self._last[1:]

    def solve(self, problem: StepProblem) -> None:
        if isinstance(problem, BetaProblem):
            record_newton(problem, self, self.coefficients(problem.split, Point(problem.W)))
            return
        assert isinstance(problem, WeightProblem)
        problem.split.reset()
        found = self.weights(problem.step)
        problem.lower_bound = found.lower_bound
        record_weights(problem, found.x, SolverStats(self.name, num_iters=self.work.iterations))


def _has_small_group(step: WeightStep) -> bool:
    return any(
        term.denominators(step.own_moments[limit.name]).min(initial=1.0) < _SMALL_GROUP
        for limit, term in step.split.non_convex
        if isinstance(term, Balance)
    )
