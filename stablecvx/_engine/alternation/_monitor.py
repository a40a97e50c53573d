"""Measure each point of a descent, and say how precise the next step must be."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...errors import SolverFailure
from ..certificate import leave_saddle
from ..form import GAP_WEIGHT, Form, Point
from ..kkt import Stationarity, has_kink, stationarity

CONVERGED = "the KKT residual is within tol"
MAX_ITER = "max_iter was reached"
STALLED = "the solver found no lower point"
REACHED = "its goal was reached"
SADDLE = "it is a saddle point or a maximum"

#: The loop gives up after this many rounds in which neither the residual falls by the first
#: fraction nor the objective by the second.
_PATIENCE, _RESIDUAL_FALLS, _OBJECTIVE_FALLS = 15, 0.1, 1e-10
#: The curvature of the non-convex terms is costly. While it makes no difference to the residual,
#: it is worked out only once in this many rounds.
_REFINE_EVERY = 8
#: A start with less slack than this is on the dispersion bound, which says nothing of the set.
_LEAST_SLACK = 1e-7
#: A step's relative error may be this fraction of the residual, up to the second number. It may be
#: up to the third where the non-convex terms are only penalised and there is no loss.
_ROUGH_STEP, _ROUGHEST_STEP, _ROUGHEST_SEARCH = 0.05, 3e-3, 1e-2
#: After each round that gains nothing, the step is this much more precise.
_TIGHTER = 100.0

#: Gives the full verdict on a point that seems to be a solution, or at which a descent ends.
Judge = Callable[[Point], Stationarity]


@dataclass(frozen=True)
class Descent:
    """``failure`` is set if a solver failed."""

    point: Point
    state: Stationarity
    reason: str
    rounds: int
    failure: SolverFailure | None = None


class Monitor:
    """Measures each point. Unless it is ``patient``, it notices when they stop getting better."""

    def __init__(self, form: Form, tol: float, judge: Judge | None, patient: bool) -> None:
        self._form, self._tol, self._judge, self.patient = form, tol, judge, patient
        self.rounds, self._last_gain, self._state = -1, 0, Stationarity(math.inf)
        self._tightening, self._judged = 1.0, False
        self._amplification = 1.0  # as foretold by the slack that the start leaves
        self._objective = self._best_residual = self._best_objective = math.inf

    @property
    def stalled(self) -> bool:
        return not self.patient and self.rounds > self._last_gain + _PATIENCE

    def measure(self, point: Point) -> float:
        """The residual. θ has just been solved for, so it is checked only once the weights pass."""
        form = self._form
        objective, scale = form.objective(point), form.scale(point)
        if form.is_perfect(point):
            state = Stationarity(0.0)
        elif has_kink(form, point):  # the last round's gain foretells the gap
            state = Stationarity(GAP_WEIGHT * max(self._objective - objective, 0) / scale)
        else:
            refine = self._state.sharp or self.rounds % _REFINE_EVERY == 1
            state = stationarity(form, point, self._tol, refine)
        self._judged = state.residual <= self._tol
        if self._judged:
            state = self._judge(point) if self._judge else self._with_curvature(point, state)
        self._state = state
        if self.rounds < 0 and (limit := form.dispersion) and form.coefficients is not None:
            slack = limit.bound / point.value(limit.term) - 1
            self._amplification = slack**-0.5 if _LEAST_SLACK < slack < 1 else 1.0
        idle = objective > self._objective - _OBJECTIVE_FALLS * scale
        stuck = (idle or state.slack) and state.residual > (
            1 - _RESIDUAL_FALLS
        ) * self._best_residual
        self._tightening = self._tightening * _TIGHTER if stuck else 1.0
        self.rounds, self._objective = self.rounds + 1, objective
        lower = objective < self._best_objective - _OBJECTIVE_FALLS * scale
        if lower or state.residual < (1 - _RESIDUAL_FALLS) * self._best_residual:
            self._best_residual = min(state.residual, self._best_residual)
            self._best_objective, self._last_gain = objective, self.rounds
        return state.residual

    def end(self, point: Point, reason: str, failure: SolverFailure | None = None) -> Descent:
        state = self._state
        if self._judge and not self._judged:
            state = self._judge(point)
        if state.residual <= self._tol:
            reason, failure = CONVERGED, None
        return Descent(point, state, reason, self.rounds, failure)

    def _with_curvature(self, point: Point, state: Stationarity) -> Stationarity:
        """A search that has come to rest with imbalance left may be at a saddle."""
        if not any(limit.penalty for limit, _ in self._form.non_convex):
            return state
        lower = leave_saddle(self._form, point)[1]
        return state if lower is None else replace(state, residual=math.inf, lower=lower)

    def lower_nearby(self, point: Point) -> Point | None:
        """If the point that was last measured is a saddle: a lower one, as this form has it."""
        if (lower := self._state.lower) is None:
            return None
        point = point.at(lower.W)
        return point if lower.theta is None else self._form.with_theta(point, lower.theta)

    def precision(self) -> float:
        """Early steps may be rough, but less so where a narrow feasible set magnifies errors."""
        form, residual = self._form, self._state.residual
        if form.coefficients is None and any(limit.penalty for limit, _ in form.non_convex):
            return min(_ROUGH_STEP * residual, _ROUGHEST_SEARCH) / self._tightening
        factor = self._state.amplification
        factor = self._amplification if factor == 1 else factor
        return min(_ROUGH_STEP * residual / factor, _ROUGHEST_STEP / factor**2) / self._tightening
