"""Any solver that CVXPY can call with cones. It is handed the steps just as they are stated."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from ..errors import SolverFailure
from ..steps import (
    BetaProblem,
    Coefficients,
    Model,
    ModelProblem,
    Point,
    StepProblem,
    StepSolution,
    Task,
    WeightProblem,
    WeightStep,
)
from ._interrupts import hearing_ctrl_c
from ._rescaled import Rescaled
from ._settings import Profile, profile_of
from .core import StepSolver, exactly, newton, onto_balls, with_theta

#: The roughest tolerance that a solver is given, in early rounds or ahead of Newton's method.
_ROUGHEST = 1e-6
#: An interior-point solver's last weight steps are solved this much more finely than ``accuracy``.
_SHARPER = 100


class ConicSolver(StepSolver):
    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        self._profile: Profile = profile_of(name)
        self._finest, self._sharpen = accuracy, self._profile.interior_point
        self._problems: dict[Any, Any] = {}
        self._rescaled: dict[WeightProblem, Rescaled] = {}
        self.iterations = 0

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        source = step.task.source

        def state() -> cp.Problem:
            if source is None:
                return WeightProblem(step)
            return source.weight_step(np.zeros(source.p), step.centre, 0.0)

        problem = self._problem((WeightProblem.form_of(step), source), WeightProblem, state, step)
        # An error e in the objective allows one of about sqrt(e) in the weights.
        if 0 < precision**2 < self.accuracy and self._sharpen:
            self._finest = self.accuracy / _SHARPER
        accuracy = max(self._finest, min(precision**2, _ROUGHEST))
        try:
            self._solve(problem, accuracy)
        except SolverFailure as failure:
            if accuracy >= self.accuracy or "infeasible" in failure.status:
                raise
            self._finest, self._sharpen = self.accuracy, False  # that was more than it can do here
            self._solve(problem, self.accuracy)
        return problem.answer()

    def coefficients(self, task: Task, point: Point, precision: float = 0.0) -> Point:
        """The stated step. If the loss is smooth, Newton's method then removes the last error."""
        block = task.coefficients
        assert block is not None
        if not block.loss.smooth:
            return self._stated_coefficients(task, point, self.accuracy)
        try:
            point = self._stated_coefficients(task, point, max(self.accuracy, _ROUGHEST))
        except SolverFailure as failure:
            # Badly scaled columns can defeat a solver that the models, being scaled, do not.
            if "unbounded" in failure.status and not block.nonnegative:
                raise
            point = self._by_own_models(task, point)
        point = newton(task, point, exactly(self.minimise), precision)
        if isinstance(point.model, Model) and not point.model.holds(task.scale(point)):
            point = self._stated_coefficients(task, point, self.accuracy)
        return point

    def _by_own_models(self, task: Task, point: Point, precision: float = 0.0) -> Point:
        """Newton's method with this solver on each model. The direct method follows it."""
        try:
            return newton(task, point, self.minimise, precision)
        except SolverFailure:
            if self.options and not self.succeeded:
                raise
            return point  # nearly dependent columns can defeat it, but not the direct method

    def _stated_coefficients(self, task: Task, point: Point, accuracy: float) -> Point:
        block, source = task.coefficients, task.source
        assert block is not None

        def state() -> cp.Problem:
            return BetaProblem(task, point.W) if source is None else source.beta_step(point.W)

        theta = np.zeros(block.size) if point.theta is None else point.theta
        known = point if point.loss is not None else with_theta(task, point, theta)
        scale = task.scale(known)
        scale = scale if np.isfinite(scale) else task.total
        problem = self._problem((BetaProblem, block), BetaProblem, state, point.W, scale)
        self._solve(problem, accuracy)
        found = problem.answer()
        theta = np.r_[found.x[: block.free], onto_balls(block, found.x[block.free :])]
        moved = with_theta(task, point, theta)
        if point.loss is not None and not task.objective(moved) <= task.objective(point):
            moved = point  # the solver's error exceeds what was left to gain
        return replace(moved, multipliers=point.multipliers | found.multipliers)

    def minimise(self, block: Coefficients, model: Model, scale: float) -> StepSolution:
        """Newton's model, within the block's constraints."""
        key = ModelProblem, block
        problem = self._problem(
            key, ModelProblem, lambda: ModelProblem(block, model, scale), model, scale
        )
        self._solve(problem, self.accuracy)
        return problem.answer()

    def _problem(self, key: Any, kind: type, state: Callable[[], cp.Problem], *numbers: Any) -> Any:
        """The problem of this form, stated and compiled only once, with these numbers in it."""
        started = time.perf_counter()
        if key not in self._problems:
            self._problems[key] = state()
            if not isinstance(self._problems[key], kind):
                raise ValueError(
                    "A fit cannot reuse the problem that an overridden weight_step or beta_step "
                    "returns. Change the program's constraints instead."
                )
        self._problems[key].load(*numbers)
        self.compile_time += time.perf_counter() - started
        return self._problems[key]

    def solve(self, problem: StepProblem) -> None:
        self._solve(problem, self.accuracy)

    def _solve(self, problem: StepProblem, accuracy: float) -> None:
        with problem.equilibrated():
            rescale = self._profile.rescale
            if rescale and isinstance(problem, WeightProblem) and problem.task.unit != 1:
                if problem not in self._rescaled:
                    self._rescaled[problem] = Rescaled(problem)
                self._run(self._rescaled[problem].begin(), accuracy)
                self._rescaled[problem].finish()
            else:
                self._run(problem, accuracy)
        self.succeeded = True

    def _run(self, problem: StepProblem, accuracy: float) -> None:
        options = {"warm_start": True, **self._profile.options(accuracy), **self.options}
        self._call(problem, options)
        for change in self._profile.retries:
            if problem.status == cp.USER_LIMIT:
                self._call(problem, {**options, "warm_start": False, **change, **self.options})
        if accuracy >= self.accuracy:  # falling short of more than the user asked is no failure
            self.claimed = problem.status == cp.OPTIMAL
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise SolverFailure(self.name, problem.kind, problem.status)
        if not all(np.isfinite(variable.value).all() for variable in problem.variables()):
            raise SolverFailure(self.name, problem.kind, "its answer is not finite")

    def _call(self, problem: StepProblem, options: Mapping[str, Any]) -> None:
        def solve() -> None:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                # The loop judges every answer itself, and the certificate reports on the last.
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                warnings.filterwarnings("ignore", "(?s).*not DPP")
                problem.solve(solver=self.name, **options)

        problem.raw_result, interrupted = None, self._profile.interrupted
        try:
            if interrupted is None:
                solve()
            else:
                hearing_ctrl_c(solve)
        except cp.SolverError as error:
            raise SolverFailure(self.name, problem.kind, str(error).split(". Try")[0]) from error
        except TypeError as error:
            if not self.options:
                raise
            raise ValueError(f"{self.name} refused solver_options: {error}") from error
        finally:
            if interrupted and problem.raw_result is not None and interrupted(problem.raw_result):
                raise KeyboardInterrupt from None
        self.compile_time += problem.compilation_time or 0.0
        self.iterations += problem.solver_stats.num_iters or 0
