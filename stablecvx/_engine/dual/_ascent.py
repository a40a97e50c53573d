"""The weight step through its dual, whose size does not depend on n."""

from __future__ import annotations

import math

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
#: The proximal term on the weights: at first, after a stall and at the least; and its decay.
_FIRST_RIDGE, _LAST_RESORT, _LEAST_RIDGE, _RIDGE_DECAY = 0.3, 30.0, 1e-5, 5
#: A cold start takes mu, and the slack under the dispersion bound, to be at least these.
_COLD_MU, _COLD_SLACK = 0.1, 1e-6
#: The residuals' error is relative to their ball's radius, or to this if it is more.
_LEAST_RADIUS = 1e-3
#: An iteration makes progress if it leaves less than the first fraction of the best error, and is
#: slow if it leaves more than the second fraction of the last.
_PROGRESS, _SLOW = 0.9, 0.1
#: An error below this may be all that rounding allows, and the loop's projection removes it.
_SMALL_ERROR = 1e-7
#: The iterations without progress after which a small error is accepted, and any other is a stall.
_SHORT_PATIENCE, _STALL = 5, 200
#: Where there is little room, errors across y may be up to this many times the tolerance.
_MOST_EASED = 100.0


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
        (y, mu), retried, last_bias = self._start(dual), False, math.inf
        while True:
            dual.smooth(self._proximal, max(mu, self._proximal))
            try:
                point, moments, error = self._minimise(dual, dual.at(y))
            except _Flat:
                self._proximal = _FIRST_RIDGE
                y, mu = self._cold_start(dual)
                continue
            except _Stalled as stall:
                if retried or self._proximal >= _LAST_RESORT:
                    raise _failure(f"stalled at a residual of {stall.args[0]:.1e}") from None
                self._proximal, retried = _LAST_RESORT, True
                y, mu = self._cold_start(dual)
                continue
            y, mu, bias = dual.multipliers(point), point.mu, dual.bias(point) / max(point.mu, 1)
            # A bias that has stopped falling is rounding error.
            settled = bias <= self._tolerance or _SMALL_ERROR > bias > last_bias / 2
            if dual.proximal:
                moved = math.sqrt(np.mean(dual.step.counts.over((point.w - dual.anchor) ** 2)))
                settled = settled and dual.proximal * moved <= self._tolerance
                needed = mu - dual.proximal <= max(dual.proximal, _FLAT)
                self._proximal = max(dual.proximal / _RIDGE_DECAY, _LEAST_RIDGE) * needed
            if settled or not self._exact:
                self._direction, self._mu = y / mu, mu * dual.step.scale
                return self._answer(dual, point, moments, error)
            self._count()
            if dual.proximal:
                self._forget()
            dual.move_anchors(point)
            last_bias = bias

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
        step, same_kind, self._kind = dual.step, dual.step.kind == self._kind, dual.step.kind
        if self._direction is not None and same_kind:
            return self._direction * (mu := self._mu / step.scale), mu
        # Without costs to tilt the weights, or a bound on them, mu is likely to be tiny.
        steep = step.has_costs and step.rule.budgets.min() < math.inf
        self._proximal = 0.0 if steep or step.rule.penalties.sum() > 10 * _FLAT else _FIRST_RIDGE
        reusable = not any(limit.penalty for limit in step.shape.balances)
        return self._cold_start(dual, self._direction if reusable else None)

    def _cold_start(
        self, dual: DualFunction, direction: Array | None = None
    ) -> tuple[Array, float]:
        """``direction`` is from a step of another kind, such as the last of the first stage."""
        self._forget()
        step, rule, w = dual.step, dual.rule, dual.step.centre
        mean_cost, mu = 0.0, (penalty := dual.ridge + float(rule.penalties[1:].sum()))
        if (costs := step.costs()) is not None:
            # Spend the slack under the bounds on dispersion on tilting the weights by their costs.
            used = np.array([each.above_least(w) / step.n for each in rule.divergences])
            slack = float(np.clip(2 * (rule.budgets - used).min(), _COLD_SLACK, 1.0))
            mean_cost = float(w @ costs) / step.n
            mu = max(mu, min(float(np.std(costs)), 2.0) / math.sqrt(slack))
        mu, level = max(mu, _COLD_MU), step.level()
        if direction is not None and (not self._proximal or direction[level == 0].any()):
            return direction * mu + level * mean_cost, mu
        return level * (mean_cost + (penalty if self._proximal else mu)), mu

    def _minimise(self, dual: DualFunction, point: DualPoint) -> tuple[DualPoint, Array, float]:
        """The minimiser, its moments, and the error that is left."""
        step, preconditioners = dual.step, self._preconditioners
        assert preconditioners is not None
        units = np.ones(len(point.y))
        for ball in dual.balls:
            units[ball.rows][: ball.residuals] = 1 / max(ball.radius, _LEAST_RADIUS)
        last_error, best, stuck = math.inf, math.inf, 0
        previous: tuple[Array, Array, Array] | None = None
        while True:
            little_room = dual.has_little_room(point)
            if little_room and not preconditioners.current.complete and previous is not None:
                point = rescaled(dual, point)
            moments = step.moments.of(point.w)
            gradient = point.target - step.rows_at(moments)
            error = math.sqrt((gradient * units) @ (gradient * units))
            if little_room and not self._exact:
                # Little room magnifies only the error along y, so the rest may be larger.
                error = error / min(point.mu, _MOST_EASED) + abs(gradient @ point.y) / point.mu
            stuck, best = 0 if error < _PROGRESS * best else stuck + 1, min(best, error)
            if error <= self._tolerance or (stuck >= _SHORT_PATIENCE and error <= _SMALL_ERROR):
                return point, moments, error
            if stuck >= _STALL:
                raise _Stalled(best)
            if previous is not None:
                moves = point.y - previous[0], gradient - previous[1]
                preconditioners.current.learn(*moves, previous[2], point.w)
            previous = point.y, gradient, point.w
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
