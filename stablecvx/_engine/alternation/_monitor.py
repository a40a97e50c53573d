"""Measure each point of a descent, notice when it stalls, and say how precise a step must be."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..certificate import with_curvature
from ..form import GAP_WEIGHT, Form, Objective, Point
from ..kkt import Stationarity, has_kink, stationarity

#: A descent has stalled after this many rounds in which neither the residual falls by the first
#: fraction nor the objective by the second.
_STALL_ROUNDS, _RESIDUAL_FALLS, _OBJECTIVE_FALLS = 15, 0.1, 1e-10
#: The curvature of the non-convex terms is costly. While it makes no difference to the residual,
#: it is worked out only once in this many rounds.
_REFINE_EVERY = 8
#: A start with less slack than this is on the dispersion bound, and does not show the set's width.
_LEAST_SLACK = 1e-7
#: A step's relative error may be this fraction of the residual, up to the second number. It may be
#: up to the third where the only aim is to lower the imbalance.
_ROUGH_STEP, _ROUGHEST_STEP, _ROUGHEST_SEARCH = 0.05, 3e-3, 1e-2
#: After each round that gains nothing, the step is this much more precise.
_TIGHTER = 100.0

#: Gives the full verdict on a point. That is costly, so it is asked only if the point may pass.
Judge = Callable[[Point], Stationarity]


class Monitor:
    def __init__(self, form: Form, start: Point, tol: float, judge: Judge | None) -> None:
        self._form, self._tol, self._judge = form, tol, judge
        #: That of the last point, and the rounds that led to it.
        self.state, self.rounds = Stationarity(math.inf), -1
        self._is_judged, self._last_progress, self._tightening = False, 0, 1.0
        self._objective = self._best_residual = self._best_objective = math.inf
        self._lowers_imbalance = any(limit.penalty for limit, _ in form.non_convex)
        # Until there are multipliers, the start's slack shows how narrow the feasible set is.
        self._first_amplification = 1.0
        if (limit := form.dispersion) and form.coefficients.size:
            slack = limit.bound / start.value(limit.term) - 1
            self._first_amplification = slack**-0.5 if _LEAST_SLACK < slack < 1 else 1.0

    @property
    def has_stalled(self) -> bool:
        return self.rounds > self._last_progress + _STALL_ROUNDS

    def measure(self, point: Point) -> None:
        """θ has just been solved for, so it is checked only once the weights pass."""
        self.state = self._estimate(point)
        self._is_judged = self.state.residual <= self._tol
        if self._is_judged and self._judge:
            self.state = self._judge(point)
        elif self._lowers_imbalance:  # it may have come to rest at a saddle, with imbalance left
            self.state = with_curvature(self.state, self._form, point, self._tol)
        self.rounds += 1
        self._note_progress(self._form.objective(point))

    def verdict(self, point: Point) -> Stationarity:
        """On the point that was last measured."""
        return self._judge(point) if self._judge and not self._is_judged else self.state

    def _estimate(self, point: Point) -> Stationarity:
        form, objective = self._form, self._form.objective(point)
        if form.is_perfect(point):
            return Stationarity(0.0)
        if has_kink(form, point):  # the last round's gain is a guess at what is left to gain
            return Stationarity(
                GAP_WEIGHT * max(self._objective - objective.value, 0) / objective.scale
            )
        refine = self.state.needs_curvature or self.rounds % _REFINE_EVERY == 1
        return stationarity(form, point, self._tol, refine)

    def _note_progress(self, objective: Objective) -> None:
        residual, negligible = self.state.residual, _OBJECTIVE_FALLS * objective.scale
        residual_fell = residual < (1 - _RESIDUAL_FALLS) * self._best_residual
        objective_fell = objective.value <= self._objective - negligible
        # A step that is too rough leaves the objective where it was, or a bound not quite reached.
        is_too_rough = not objective_fell or residual > self.state.step_length
        is_stuck = is_too_rough and residual > (1 - _RESIDUAL_FALLS) * self._best_residual
        self._tightening = self._tightening * _TIGHTER if is_stuck else 1.0
        self._objective = objective.value
        if residual_fell or objective.value < self._best_objective - negligible:
            self._best_residual = min(residual, self._best_residual)
            self._best_objective, self._last_progress = objective.value, self.rounds

    def precision(self) -> float:
        """Early steps may be rough, but less so where a narrow feasible set magnifies errors."""
        rough = _ROUGH_STEP * self.state.residual
        if self._lowers_imbalance and not self._form.coefficients.size:
            return min(rough, _ROUGHEST_SEARCH) / self._tightening
        factor = self.state.amplification
        factor = self._first_amplification if factor == 1 else factor
        return min(rough / factor, _ROUGHEST_STEP / factor**2) / self._tightening
