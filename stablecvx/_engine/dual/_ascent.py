"""The weight step through its dual, whose size does not depend on n."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._common import Array
from ...errors import SolverFailure
from ._dual_function import DualFunction, DualPoint
from ._line_search import line_search, rescaled
from ._preconditioners import Preconditioners
from ._rule import DIVERGED
from ._step import DualSolution, DualStep

#: A mu below this suggests that no bound on the dispersion binds.
_FLAT = 3e-3
#: The factor of the proximal term on the weights: at first, after a stall, and at the least.
_FIRST_PROXIMAL, _AFTER_STALL, _LEAST_PROXIMAL = 0.3, 30.0, 1e-5
#: That factor is divided by this after each solve.
_DECAY = 5
#: A cold start takes mu, and the slack under the dispersion bound, to be at least these.
_COLD_MU, _COLD_SLACK = 0.1, 1e-6
#: The residuals' error is relative to their ball's radius, or to this if it is more.
_LEAST_RADIUS = 1e-3
#: An iteration makes progress if it leaves less than the first fraction of the best error, and is
#: slow if it leaves more than the second fraction of the last.
_PROGRESS, _SLOW = 0.9, 0.1
#: An error below this may be all that rounding allows, and the loop's projection removes it.
_SMALL_ERROR = 1e-7
#: After this many iterations without progress, a small error is accepted.
_UNTIL_ACCEPTED = 5
#: After this many, any other error is a stall.
_UNTIL_STALLED = 200
#: Where there is little room, errors across y may be up to this many times the tolerance.
_MOST_EASED = 100.0


class _Iterate(NamedTuple):
    y: Array
    gradient: Array
    w: Array


class _Flat(Exception):
    """The dual is heading for its kink at mu = 0."""


class _Stalled(Exception):
    """The gradient has stopped falling."""


def _failure(status: str) -> SolverFailure:
    return SolverFailure("DUAL", "weight step", status)


class DualAscent:
    """Semismooth Newton, or L-BFGS where the Hessian is too dear, from the last multipliers.

    The dual has a kink wherever a bound is slack, and proximal terms smooth all of those. A rough
    step keeps them, as the loop will take another step anyway. An exact step moves their anchors to
    its answer and solves again, which is the proximal point method.
    """

    def __init__(self, max_iter: int) -> None:
        self.max_iter, self.iterations = max_iter, 0
        self._preconditioners: Preconditioners | None = None
        self._direction: Array | None = None  # the last multipliers, divided by mu
        self._kind: object = None
        self._mu = self._proximal = 0.0

    def solve(self, step: DualStep, tolerance: float, exact: bool) -> DualSolution:
        if self._preconditioners is None or not self._preconditioners.suit(step):
            self._preconditioners, self._direction = Preconditioners(step), None
        self._preconditioners.begin_step()
        self.iterations, self._tolerance, self._exact = 0, tolerance, exact
        step.rule.tolerance = min(tolerance / 100, _SMALL_ERROR)
        dual = DualFunction(step)
        try:
            with np.errstate(all="ignore"):  # a diverging dual is caught by its value
                return self._solve(dual)
        except SolverFailure:
            self._forget()
            raise

    def _solve(self, dual: DualFunction) -> DualSolution:
        y, mu = self._start(dual)
        has_stalled, last_error = False, math.inf
        while True:
            dual.smooth(self._proximal, max(mu, self._proximal))
            try:
                point, moments, residual = self._minimise(dual, dual.at(y))
            except _Flat:
                self._proximal = _FIRST_PROXIMAL
                y, mu = self._cold_start(dual)
                continue
            except _Stalled as stall:
                if has_stalled or self._proximal >= _AFTER_STALL:
                    raise _failure(f"stalled at a residual of {stall.args[0]:.1e}") from None
                self._proximal, has_stalled = _AFTER_STALL, True
                y, mu = self._cold_start(dual)
                continue

            # The step is solved once the proximal terms no longer change its answer. A small error
            # that has stopped falling is rounding error.
            y, mu = dual.multipliers(point), point.mu
            error = dual.smoothing_error(point) / max(mu, 1)
            is_solved = error <= self._tolerance or _SMALL_ERROR > error > last_error / 2
            if dual.proximal:
                moved = math.sqrt(np.mean(dual.step.counts.over((point.w - dual.anchor) ** 2)))
                is_solved = is_solved and dual.proximal * moved <= self._tolerance
                is_needed = mu - dual.proximal <= max(dual.proximal, _FLAT)
                self._proximal = max(dual.proximal / _DECAY, _LEAST_PROXIMAL) if is_needed else 0.0
            if is_solved or not self._exact:
                self._direction, self._mu = y / mu, mu * dual.step.scale
                return self._answer(dual, point, moments, residual)

            self._count()
            if dual.proximal:
                self._forget()
            dual.move_anchors(point)
            last_error = error

    def _answer(
        self, dual: DualFunction, point: DualPoint, moments: Array, error: float
    ) -> DualSolution:
        on_sets = [each.multiplier(point.y[each.rows]) for each in dual.sets]
        on_divergences, lower_bound = point.weights.multipliers - dual.rule.penalties, -math.inf
        if self._exact and not dual.proximal:
            # With the anchors at the answer, the function there is the one without proximal terms.
            y = dual.multipliers(point)
            dual.move_anchors(point)
            lower_bound = -dual.at(y).value
        return DualSolution(point.w, moments, on_sets, on_divergences, lower_bound, error)

    def _start(self, dual: DualFunction) -> tuple[Array, float]:
        """Multipliers to start from, and about the mu that they will give."""
        step = dual.step
        is_like_last, self._kind = step.kind == self._kind, step.kind
        if self._direction is not None and is_like_last:
            mu = self._mu / step.scale
            return self._direction * mu, mu
        # Costs push the weights against a bound on their dispersion, which gives it a multiplier.
        # Without that or a penalty, mu would be about 0, and so the proximal term is needed.
        will_bind = step.has_costs and step.rule.budgets.min() < math.inf
        is_curved = will_bind or step.rule.penalties.sum() > 10 * _FLAT
        self._proximal = 0.0 if is_curved else _FIRST_PROXIMAL
        is_reusable = not any(limit.penalty for limit in step.shape.balances)
        return self._cold_start(dual, self._direction if is_reusable else None)

    def _cold_start(
        self, dual: DualFunction, direction: Array | None = None
    ) -> tuple[Array, float]:
        """``direction`` is from a step of another kind, such as the last of the first stage."""
        self._forget()
        step, rule, w = dual.step, dual.rule, dual.step.centre
        penalty = dual.ridge + float(rule.penalties[1:].sum())
        mean_cost, mu = 0.0, max(penalty, _COLD_MU)
        if (costs := step.costs()) is not None:
            # The weights move by about costs / mu, so this mu uses up the slack in the dispersion.
            used = np.array([each.above_least(w) / step.n for each in rule.divergences])
            slack = float(np.clip(2 * (rule.budgets - used).min(), _COLD_SLACK, 1.0))
            mean_cost = float(w @ costs) / step.n
            mu = max(mu, min(float(np.std(costs)), 2.0) / math.sqrt(slack))
        # The gains are raised until the weights average about 1.
        raising = step.raising_multipliers()
        if direction is not None and (not self._proximal or direction[raising == 0].any()):
            return direction * mu + raising * mean_cost, mu
        return raising * (mean_cost + (penalty if self._proximal else mu)), mu

    def _minimise(self, dual: DualFunction, point: DualPoint) -> tuple[DualPoint, Array, float]:
        """The minimiser, its moments, and the error that is left."""
        step, preconditioners = dual.step, self._preconditioners
        assert preconditioners is not None
        units = np.ones(len(point.y))
        for ball in dual.balls:
            units[ball.rows][: ball.residuals] = 1 / max(ball.radius, _LEAST_RADIUS)
        last_error, best, stuck = math.inf, math.inf, 0
        previous: _Iterate | None = None
        while True:
            little_room = dual.has_little_room(point)
            if (
                little_room
                and not preconditioners.current.is_whole_hessian
                and previous is not None
            ):
                point = rescaled(dual, point)
            moments = step.moments.of(point.w)
            gradient = point.target - step.rows_at(moments)
            error = math.sqrt((gradient * units) @ (gradient * units))
            if little_room and not self._exact:
                # Little room magnifies only the error along y, so the rest may be larger.
                error = error / min(point.mu, _MOST_EASED) + abs(gradient @ point.y) / point.mu
            stuck = 0 if error < _PROGRESS * best else stuck + 1
            best = min(best, error)
            if error <= self._tolerance or (stuck >= _UNTIL_ACCEPTED and error <= _SMALL_ERROR):
                return point, moments, error
            if stuck >= _UNTIL_STALLED:
                raise _Stalled(best)
            if previous is not None:
                move, change = point.y - previous.y, gradient - previous.gradient
                preconditioners.current.learn(move, change, previous.w, point.w)
            previous = _Iterate(point.y, gradient, point.w)
            lower = self._descend(dual, point, gradient, slow=error > _SLOW * last_error)
            if lower is None:
                if error <= 10 * max(_SMALL_ERROR, self._tolerance):
                    return point, moments, error
                raise _Stalled(error)
            point, last_error = lower, error
            self._count()
            if not -point.value <= dual.ceiling or not np.abs(point.y).max() < DIVERGED:
                raise _failure("infeasible")
            if not dual.proximal and point.mu < _FLAT:
                raise _Flat

    def _descend(
        self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool
    ) -> DualPoint | None:
        """A lower point. If the direction gives none, it is worked out once more from scratch."""
        assert self._preconditioners is not None
        for _ in range(2):
            direction = self._preconditioners.direction(dual, point, gradient, slow)
            change = dual.step.pull_back(-direction)
            if lower := line_search(dual, point, direction, change, float(direction @ gradient)):
                return lower
            self._forget()
        if not dual.proximal and point.mu < _FLAT:
            raise _Flat
        return None

    def _forget(self) -> None:
        if self._preconditioners is not None:
            self._preconditioners.current.forget()

    def _count(self) -> None:
        self.iterations += 1
        if self.iterations > self.max_iter:
            raise _failure("iteration limit reached")
