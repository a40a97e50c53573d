"""Any solver that CVXPY can call: conic ones directly, QP ones by a short sequence of QPs."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from ..errors import SolverFailure
from ..programs._steps import BetaStep, StepSolution, WeightStep
from ._base import BETA_STEP, WEIGHT_STEP, StepSolver
from ._models import BetaModel, Model, WeightModel, scalar_dual
from ._settings import INTERIOR_POINT, RETRIES, translate


class ConicSolver(StepSolver):
    """Hands each step to the solver with its cones as they are."""

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        self._finest, self._sharpen = accuracy, name in INTERIOR_POINT
        self._models: dict[str, Any] = {}
        self._compiled: dict[str, Any] = {}

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        # An error e in the objective allows one of about sqrt(e) in the weights.
        if 0 < precision**2 < self.accuracy and self._sharpen:
            self._finest = self.accuracy / 100
        accuracy = max(self._finest, min(precision**2, 1e-6))
        try:
            return self._step(WEIGHT_STEP, WeightModel, step, accuracy)
        except SolverFailure as failure:
            if accuracy >= self.accuracy or "infeasible" in failure.status:
                raise
        self._finest, self._sharpen = self.accuracy, False  # that was more than it can do here
        return self._step(WEIGHT_STEP, WeightModel, step, self.accuracy)

    def beta(self, step: BetaStep) -> StepSolution:
        return self._step(BETA_STEP, BetaModel, step, self.accuracy)

    def _step(self, kind: str, build: Any, step: Any, accuracy: float) -> StepSolution:
        started = time.perf_counter()
        if kind not in self._models or not self._models[kind].serves(step):
            self._models[kind] = build(step)
            self._compiled[kind] = self._compile(self._models[kind])
        model = self._models[kind]
        model.load(step)
        self.compile_time += time.perf_counter() - started
        multipliers = self._solve(kind, self._compiled[kind], accuracy)
        for role, constraint in model.bounds.items():
            if role not in multipliers and model.limits[role].bound > 0:
                multipliers[role] = scalar_dual(constraint)
        return model.solution(multipliers)

    def _compile(self, model: Model) -> Any:
        return cp.Problem(cp.Minimize(model.objective), [*model.linear, *model.bounds.values()])

    def _solve(self, kind: str, compiled: Any, accuracy: float) -> dict[str, float]:
        """Solve, and return the multipliers of any bounds that the solver did not see."""
        self._run(kind, compiled, accuracy)
        return {}

    def _run(self, kind: str, problem: cp.Problem, accuracy: float) -> None:
        options = {"warm_start": True, **translate(self.name, accuracy), **self.options}
        with warnings.catch_warnings():
            # The loop judges every answer itself, and the certificate reports on the last.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            try:
                problem.solve(solver=self.name, **options)
                for change in RETRIES.get(self.name, ()):
                    if problem.status == cp.USER_LIMIT:
                        afresh = {**options, "warm_start": False, **change, **self.options}
                        problem.solve(solver=self.name, **afresh)
            except cp.SolverError as error:
                raise SolverFailure(self.name, kind, str(error).split(". Try")[0]) from error
            except TypeError as error:
                if not self.options:
                    raise
                raise ValueError(f"{self.name} refused solver_options: {error}") from error
        with contextlib.suppress(TypeError):
            self.compile_time += problem.compilation_time
        if accuracy >= self.accuracy:  # falling short of more than the user asked is no failure
            self.claimed = problem.status == cp.OPTIMAL
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise SolverFailure(self.name, kind, problem.status)
