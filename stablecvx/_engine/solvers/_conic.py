"""Any solver that CVXPY can call with cones. It is handed the steps just as they are stated."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import dense, quietly
from ...errors import SolverFailure, StableCVXError, UnsupportedError
from ..form import NEARLY_FEASIBLE, Coefficients, Form, Point
from ..losses import Model
from ..steps import (
    BetaProblem,
    ModelProblem,
    StepProblem,
    StepSolution,
    StepSolver,
    WeightProblem,
    WeightStep,
    newton,
    record_newton,
    record_weights,
)
from ._interrupts import hearing_ctrl_c
from ._normalised import Normalised
from ._profiles import Profile

#: The roughest tolerance that a solver is given, in early rounds or ahead of Newton's method.
_ROUGHEST = 1e-6
#: An interior-point solver's last weight steps are solved this much more finely than ``accuracy``,
#: and a first-order solver's steps than the error that the loop can bear.
_SHARPER = 100
#: An unknown that only one row's loss holds, as in an epigraph, needs this much weight on that row.
_LEAST_WEIGHT = 1e-6
#: An objective that is nearly 0 may be magnified beyond what a solver can take. A step that fails
#: is tried again with these fractions of that factor.
_MAGNIFICATIONS = 1.0, 1e-4, 1e-8
#: A checked answer's relative duality gap is below this. A sound solve leaves far less.
_CHECKED = 1e-6


class ConicSolver(StepSolver):
    lifts = True
    #: Under "auto" its steps are restated, and it gets only the models of a smooth β-step.
    automatic = False

    def __init__(
        self, name: str, profile: Profile, accuracy: float, options: Mapping[str, Any]
    ) -> None:
        super().__init__(name, accuracy, options)
        self._profile = profile
        self._finest, self._sharpen = accuracy, self._profile.interior_point
        self._unsettled = {cp.USER_LIMIT}  # the statuses that call for a retry
        self._problems: dict[Any, Any] = {}
        self._normalised: dict[Any, Normalised] = {}

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        problem = self._problem(
            WeightProblem.signature_of(step), partial(WeightProblem, step), step
        )
        # An error e in the objective allows one of about sqrt(e) in the weights.
        if 0 < precision**2 < self.accuracy and self._sharpen:
            self._finest = self.accuracy / _SHARPER
        needed = min(precision**2, _ROUGHEST)
        if self._profile.first_order:
            needed = min(precision / _SHARPER, 10 * _ROUGHEST)
        accuracy = max(self._finest, needed)
        try:
            self._solve(problem, accuracy)
        except SolverFailure as failure:
            if accuracy >= self.accuracy or "infeasible" in failure.status:
                raise
            self._finest, self._sharpen = self.accuracy, False  # that was more than it can do here
            self.work.retries += 1
            self._solve(problem, self.accuracy)
        return problem.answer()

    def coefficients(self, form: Form, point: Point, precision: float = 0.0) -> Point:
        """The stated step. If the loss is smooth, Newton's method then removes the last error."""
        block = form.coefficients
        by_models = partial(newton, form, precision=precision, general=self.minimise)
        finish = partial(by_models, count=self.work.count_newton_step)
        if not block.suits_newton:
            return self._stated_coefficients(form, point, self.accuracy)
        if self._by_models(form):
            return finish(by_models(point, direct=False))
        try:
            if not self.automatic or block.loss.restricted is not None:
                point = self._stated_coefficients(form, point, max(self.accuracy, _ROUGHEST))
        except (SolverFailure, UnsupportedError) as failure:
            # Badly scaled columns can defeat a solver that the models, being scaled, do not.
            if block.loss.restricted or ("unbounded" in str(failure) and not block.nonnegative):
                raise
            self.work.retries += 1
            point = by_models(point, direct=False)
        point = finish(point)
        if point.metric is not None and not point.metric.explains_gradient(
            form.objective(point).scale
        ):
            with suppress(SolverFailure):  # the certificate will judge what there is
                point = self._stated_coefficients(form, point, self.accuracy)
        return point

    def _by_models(self, form: Form) -> bool:
        """Whether the β-step needs Newton's method, for want of exponential cones."""
        loss = form.coefficients.loss
        if self._profile.exponential or not loss.smooth:
            return False
        return not loss.with_weights_fixed()[0].is_qpwa()

    def _stated_coefficients(self, form: Form, point: Point, accuracy: float) -> Point:
        block = form.coefficients
        scale, w = form.objective(point).scale, point.w
        if point.loss is None:
            theta = point.theta if point.theta.size else form.scales.sizes.theta
            scale = form.objective(form.with_theta(point, theta)).magnitude
        if block.size > form.n:
            w = np.maximum(w, _LEAST_WEIGHT * form.counts.mass)
        problem = self._problem((BetaProblem, block), partial(BetaProblem, form, w), w, scale)
        self._solve(problem, accuracy)
        found = problem.answer()
        moved, unmoved = (form.with_theta(point, x) for x in (block.cleaned(found.x), found.x))
        # Where the columns are far from the origin, even that tiny change moves every prediction.
        is_costly = form.objective(moved).value - form.objective(unmoved).value > accuracy * scale
        if is_costly and block.beyond_balls(found.x[block.n_intercepts :]) <= NEARLY_FEASIBLE:
            moved = unmoved
        was_feasible = point.loss is not None and block.excess(point.theta) <= NEARLY_FEASIBLE
        if was_feasible and not form.objective(moved).value <= form.objective(point).value:
            moved = point  # the solver's error exceeds what was left to gain
        return replace(moved, multipliers=point.multipliers | found.multipliers)

    def minimise(self, block: Coefficients, model: Model, scale: float) -> StepSolution:
        """Newton's model, within the block's constraints."""
        state = partial(ModelProblem, block, model, scale)
        problem = self._problem((ModelProblem, block), state, model, scale)
        self._solve(problem, self.accuracy)
        return problem.answer()

    def _problem(self, key: Any, state: Callable[[], cp.Problem], *numbers: Any) -> Any:
        """The problem of this form, stated only once, with these numbers in it."""
        started = time.perf_counter()
        if key not in self._problems:
            self._problems[key] = state()
        self._problems[key].load(*numbers)
        self.work.compile_time += time.perf_counter() - started
        return self._problems[key]

    def solve(self, problem: StepProblem) -> None:
        if not self.automatic:  # no loop follows, which could mend an inaccurate answer
            self._unsettled.add(cp.OPTIMAL_INACCURATE)
        unedited = isinstance(problem, BetaProblem) and not problem.edited
        if unedited and self._by_models(problem.form):
            point = newton(problem.form, Point(problem.w), general=self.minimise, direct=False)
            record_newton(problem, self, point)
        else:
            self._solve(problem, self.accuracy)

    def _solve(self, problem: StepProblem, accuracy: float) -> None:
        self.work.steps += 1
        with problem.equilibrated():
            self._solve_equilibrated(problem, accuracy)
        if isinstance(problem, WeightProblem) and not problem.has_duals:  # as under SCIP
            space = problem.form.space
            record_weights(
                problem,
                space.from_user(np.maximum(space.W.value, 0)),
                problem.solver_stats,
                problem.status,
            )
        self.succeeded = True

    def _solve_equilibrated(self, problem: StepProblem, accuracy: float) -> None:
        if isinstance(problem, ModelProblem):
            return self._run(problem, accuracy)  # it is stated in unknowns of order 1
        if not self.automatic:
            has_small_weights = isinstance(problem, WeightProblem) and problem.form.space.unit != 1
            if has_small_weights and self._profile.needs_unit_weights:
                return self._solve_normalised(problem, accuracy, 1.0)
            return self._run(problem, accuracy)
        for fraction in _MAGNIFICATIONS[:-1]:
            try:
                return self._solve_normalised(problem, accuracy, fraction)
            except SolverFailure as failure:
                if failure.status == cp.INFEASIBLE and isinstance(problem, WeightProblem):
                    raise  # the search for a start often tries steps that are infeasible
            self.work.retries += 1
        return self._solve_normalised(problem, accuracy, _MAGNIFICATIONS[-1])

    def _solve_normalised(self, problem: StepProblem, accuracy: float, fraction: float) -> None:
        key = problem, Normalised.factor_for(problem), fraction
        if key not in self._normalised:
            self._normalised[key] = Normalised(problem, fraction)
        self._run(self._normalised[key].begin(), accuracy)
        self._normalised[key].finish()

    def _run(self, problem: StepProblem, accuracy: float) -> None:
        options = _merged({"warm_start": True, **self._profile.options(accuracy)}, self.options)
        for change in self._profile.retries:
            with suppress(SolverFailure):
                self._call(problem, options)
                if problem.status not in self._unsettled:
                    break
            self.work.retries += 1
            options = _merged(self._profile.options(accuracy) | change, self.options)
            options["warm_start"] = False
        else:
            self._call(problem, options)
        if accuracy >= self.accuracy:  # falling short of more than the user asked is no failure
            self.claimed = problem.status == cp.OPTIMAL
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise SolverFailure(self.name, problem.kind, problem.status)
        if not all(np.isfinite(dense(x.value)).all() for x in problem.variables()):
            raise SolverFailure(self.name, problem.kind, "its answer is not finite")
        self.work.report(*self._profile.residuals(problem.raw_result))

    def _call(self, problem: StepProblem, options: Mapping[str, Any]) -> None:
        def solve() -> None:
            given = deepcopy(dict(options))
            if self._profile.same_pattern and not problem.compiles_once:
                given["warm_start"] = False
            # The loop judges every answer itself, and the certificate reports on the last.
            with quietly(), np.errstate(all="ignore"):
                problem.solve(solver=self._profile.interface or self.name, **given)

        if problem.kind == WeightProblem.kind or not self.work.settings:
            self.work.settings = dict(options)
        problem.raw_result = problem.data = None
        interrupted = self._profile.interrupted
        try:
            if interrupted is None:
                solve()
            else:
                hearing_ctrl_c(solve)
        except cp.SolverError as error:
            if problem.data is None:  # CVXPY would not even compile it for this solver
                raise UnsupportedError(
                    f"{self.name} lacks a cone that this {problem.kind} needs. Use a conic solver "
                    "such as CLARABEL."
                ) from error
            raise SolverFailure(self.name, problem.kind, str(error).split(". Try")[0]) from error
        except Exception as error:
            if isinstance(error, TypeError) and self.options:
                raise ValueError(f"{self.name} refused solver_options: {error}") from error
            if self._profile.interface or isinstance(error, MemoryError | Warning):
                raise  # the author of a solver needs its own error
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            if self.succeeded or isinstance(error, ArithmeticError | ValueError):
                raise SolverFailure(self.name, problem.kind, cause) from error
            raise StableCVXError(f"{self.name} cannot run. {cause}") from error  # as if unlicensed
        finally:
            if interrupted and problem.raw_result is not None and interrupted(problem.raw_result):
                raise KeyboardInterrupt from None
        self.work.compile_time += problem.compilation_time or 0.0
        self.work.iterations += problem.solver_stats.num_iters or 0


class CheckingSolver(ConicSolver):
    """Clarabel, for what a certificate or a refusal rests on. Weak duality checks its answers."""

    automatic = True

    def run(self, problem: StepProblem) -> None:
        """Solve a problem that is already well scaled."""
        self._run(problem, self.accuracy)

    def _run(self, problem: StepProblem, accuracy: float) -> None:
        super()._run(problem, accuracy)
        data, x, y = problem.data, np.array(problem.raw_result.x), np.array(problem.raw_result.z)
        gradient = data["c"] + (0.0 if data.get("P") is None else data["P"] @ x)
        sizes = np.maximum(np.abs(x), 1.0)
        gap = abs(gradient @ x + data["b"] @ y) + np.abs(gradient + data["A"].T @ y) @ sizes
        # The bound is for the solver's form of the objective, which must agree with the real one.
        gap += max(problem.objective.value - problem.solution.opt_val, 0.0)
        if not gap <= _CHECKED * min(1 + np.abs(gradient) @ sizes, 10 * problem.magnitude):
            raise SolverFailure(self.name, problem.kind, "its duality gap is not closed")


def _merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options over ours, also within a dictionary such as ``scip_params``."""
    nested = [key for key in theirs if all(isinstance(x.get(key), Mapping) for x in (ours, theirs))]
    return {**ours, **theirs, **{key: {**ours[key], **theirs[key]} for key in nested}}
