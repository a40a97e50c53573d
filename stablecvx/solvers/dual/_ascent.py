"""The weight step through its dual, whose size does not depend on n."""

from __future__ import annotations

import math

import numpy as np

from ...common import Array
from ...errors import SolverFailure
from ._curvature import Curvature
from ._dual_function import DualFunction, DualPoint
from ._line_search import line_search, rescaled
from ._units import ScaledSolution, ScaledStep

_FLAT = 3e-3  # a mu below this suggests that the dispersion bound is slack
#: The proximal weight at first, after a stall, and at the least; and what divides it each time.
_FIRST_PROXIMAL, _LAST_RESORT, _LEAST_PROXIMAL, _PROXIMAL_DECAY = 0.3, 30.0, 1e-5, 5
#: A cold start takes mu, and the slack under the dispersion bound, to be at least these.
_COLD_MU, _COLD_SLACK = 0.1, 1e-6
#: Without the balance rows the problem is tiny, so it is always solved to this accuracy. Its
#: Hessian is regularised by as much, and a smaller mu counts as 0.
_TINY_PROBLEM = 1e-9
#: That Hessian is divided by mu, or by this if it is more.
_LEAST_MU = 1e-6
#: The residuals' error is relative to the cone's radius, or to this if it is more.
_LEAST_RADIUS = 1e-3
#: An iteration makes progress if it leaves less than the first fraction of the best error, and is
#: slow if it leaves more than the second fraction of the last.
_PROGRESS, _SLOW = 0.9, 0.1
#: After this many iterations without progress: an error this small is rounding, and any is a stall.
_ROUNDING_PATIENCE, _ROUNDING, _PATIENCE = 5, 1e-7, 200
#: Where no step lowers the dual, an error this small is left to the loop's polish.
_POLISHABLE = 1e-6
#: The balance bound looks slack once its multiplier has fallen to this fraction.
_NEAR_APEX = 0.02
#: Multipliers this large are running away, as they do for an infeasible step.
_DIVERGED = 1e30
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

    The dual has a kink wherever a bound is slack. Each kink is tested separately: the balance
    bound by solving without it, the mean bound by trying its sides in turn, and the dispersion
    bound by the proximal point method.
    """

    def __init__(self, max_iter: int) -> None:
        self.max_iter, self._budget, self._exact = max_iter, max_iter, True
        self._curvature: Curvature | None = None
        self._direction: Array | None = None  # the last multipliers, divided by mu
        self._key: object = None
        self._mu, self._proximal, self._side = 0.0, 0.0, -1

    @property
    def iterations(self) -> int:
        """Of the last step."""
        return self.max_iter - self._budget

    def solve(self, step: ScaledStep, tolerance: float, exact: bool) -> ScaledSolution:
        dual = DualFunction(step)
        if self._curvature is None or self._curvature.balance is not dual.balance:
            self._curvature, self._direction = Curvature(dual.balance, step.counts), None
        elif self._curvature.counts is not step.counts:
            self._curvature = Curvature(dual.balance, step.counts)
        self._curvature.begin_step()
        self._error = math.nan
        self._budget, self._tolerance, self._exact = self.max_iter, tolerance, exact
        try:
            with np.errstate(all="ignore"):  # a diverging dual is caught by its value
                point, moments = self._solve(dual, exact)
        except SolverFailure:
            self._forget()
            raise
        self._direction, self._mu = point.y / point.mu, point.mu * step.scale
        multipliers = {"dispersion": (point.mu - dual.ridge - dual.proximal) / 2}
        if dual.cone:
            multipliers["balance"] = point.t / (2 * dual.radius)
        if 0 < step.limits.mean.bound < math.inf:
            slack = math.sqrt(step.limits.mean.bound)
            multipliers["mean"] = abs(point.y[dual.balance.mean_row]) / (2 * slack)
        return ScaledSolution(
            point.w,
            {role: float(value * step.scale) for role, value in multipliers.items()},
            point.y * step.scale,
            moments,
            -math.inf if dual.proximal else -point.value * step.scale,
            self._error,
        )

    def _start(self, dual: DualFunction, cold: bool = False) -> Array:
        step, mean_row = dual.step, dual.balance.mean_row
        changed, self._key = step.kind != self._key, step.kind
        if self._direction is not None and not (changed or cold):
            return self._direction * (self._mu / step.scale)
        self._forget()
        if not cold:
            # Without a loss to tilt the weights, or a bound on them, mu is likely to be tiny.
            steep = step.loss is not None and dual.dispersion < math.inf
            self._proximal = 0.0 if steep or dual.ridge > 10 * _FLAT else _FIRST_PROXIMAL
        w, mean_loss, mu = step.centre, 0.0, dual.ridge
        if step.loss is not None:
            # Spend the slack under the dispersion bound on tilting the weights against the loss.
            mean_loss = float(w @ step.loss) / dual.n / step.scale
            spread = min(float(np.std(step.loss)) / step.scale, 2.0)
            slack = min(
                max(dual.dispersion - float(w @ step.counts.over(w)) / dual.n, _COLD_SLACK), 1.0
            )
            mu = max(mu, spread / math.sqrt(slack))
        mu = max(mu, _COLD_MU)
        y = np.zeros(len(dual.free))
        y[mean_row] = -mu
        if self._direction is not None and not (step.limits.balance.penalty or cold):
            y = self._direction * mu
        y[mean_row] -= mean_loss
        if self._proximal and not y[dual.coupled].any():
            y[mean_row] = -mean_loss - dual.ridge
        return y

    def _solve(self, dual: DualFunction, exact: bool) -> tuple[DualPoint, Array]:
        """A rough step keeps its proximal term, which shrinks from one step to the next."""
        y, retried = self._start(dual), False
        while True:
            dual.proximal = self._proximal
            try:
                point, moments = self._mean_sides(dual, y)
            except _Flat:
                self._proximal = _FIRST_PROXIMAL
                y = self._start(dual, cold=True)
                continue
            except _Stalled as stall:
                if self._proximal >= _LAST_RESORT or retried:
                    status = f"stalled at a residual of {stall.args[0]:.1e}"
                    raise _failure(status) from None
                self._proximal, retried = _LAST_RESORT, True
                y = self._start(dual, cold=True)
                continue
            if not dual.proximal:
                return point, moments
            rest = point.mu - dual.proximal
            self._proximal = (
                0.0
                if rest > max(dual.proximal, _FLAT)
                else max(dual.proximal / _PROXIMAL_DECAY, _LEAST_PROXIMAL)
            )
            moved = math.sqrt(float(np.mean(dual.step.counts.over((point.w - dual.anchor) ** 2))))
            if not exact or dual.proximal * moved <= self._tolerance:
                return point, moments
            self._spend()
            self._forget()
            y, dual.anchor = point.y, point.w

    def _mean_sides(self, dual: DualFunction, y: Array) -> tuple[DualPoint, Array]:
        limit, row = dual.step.limits.mean, dual.balance.mean_row
        if not 0 < limit.bound < math.inf:
            dual.free[row] = limit.present
            return self._balance_cases(dual, y * dual.free)
        slack, tried = math.sqrt(limit.bound), set()
        while True:
            side = self._side
            tried.add(side)
            dual.wanted[row], dual.free[row] = side * slack, side != 0
            try:
                point, moments = self._balance_cases(dual, y * dual.free)
            except (SolverFailure, _Stalled):
                if side == 0 or 0 in tried or self._budget < 0:
                    raise
                self._side = 0  # the other bounds may rule this side out
            else:
                gap = moments[dual.balance.total_at] - 1
                if side == 0 and abs(gap) > slack + self._tolerance:
                    self._side = int(np.sign(gap))
                elif side * point.y[row] < 0:
                    self._side = 0
                if self._side in tried:
                    return point, moments
            self._forget()

    def _balance_cases(self, dual: DualFunction, y: Array) -> tuple[DualPoint, Array]:
        if not dual.cone:
            return self._minimise(dual, dual.at(y))
        if y[dual.coupled].any():
            point, moments = self._minimise(dual, dual.at(y), watch_apex=True)
            if moments.size:
                return point, moments
        y = y.copy()
        y[dual.coupled], dual.free[dual.coupled] = 0.0, False
        try:
            point, moments = self._without_balance(dual, y)
        finally:
            dual.free[dual.coupled] = True
        rows = dual.linearisation.at(moments)
        residual, drift = rows[dual.balance.residuals], rows[dual.balance.drifts]
        length = math.sqrt(residual @ residual)
        excess = length + drift @ drift - dual.radius
        if excess <= self._tolerance * dual.radius:
            return point, moments
        # Leave the apex along the steepest edge. Descent never returns to it.
        edge = np.zeros(len(y))
        edge[dual.balance.residuals] = residual / max(length, 1e-300)
        edge[dual.balance.drifts] = 2 * drift
        change = dual.linearisation.pull_back(-edge)
        size = excess * point.mu / max(float(np.mean(dual.step.counts.times(change**2))), 1e-300)
        point = line_search(dual, point, size * edge, size * change, -size * excess)[0]
        self._forget()
        return self._minimise(dual, point)

    def _without_balance(self, dual: DualFunction, y: Array) -> tuple[DualPoint, Array]:
        """Newton's method on the mean and the equalities alone, which needs no pass over X."""
        balance, tail = dual.balance, slice(dual.balance.mean_row, None)
        normals = balance.linear_rows() * dual.free[tail, None]
        point = dual.at(y)
        while True:
            rows = normals @ point.w / dual.n
            gradient = (point.target - dual.linearisation.offset)[tail] * dual.free[tail] - rows
            if np.abs(gradient).max() <= min(self._tolerance, _TINY_PROBLEM):
                return point, balance.moments(point.w)
            free = dual.support(point)
            counts, moving = dual.step.counts, point.w * free
            hessian = (normals * counts.times(free)) @ normals.T / dual.n
            if dual.binds(point) and free.any():
                along = normals @ moving
                hessian -= np.outer(along, along) / (dual.n * moving @ counts.over(moving))
            hessian = hessian / max(point.mu, _LEAST_MU) + np.diag(
                dual.compliance[tail] + _TINY_PROBLEM
            )
            direction = np.zeros(len(y))
            direction[tail] = -np.linalg.solve(hessian, gradient)
            slope = float(direction[tail] @ gradient)
            point, size = line_search(dual, point, direction, -direction[tail] @ normals, slope)
            self._check(dual, point, flat_matters=False)
            if size == 0 or (not dual.proximal and point.mu < _TINY_PROBLEM):
                if dual.proximal or dual.ridge:
                    return point, balance.moments(point.w)
                raise _Flat

    def _minimise(
        self, dual: DualFunction, point: DualPoint, watch_apex: bool = False
    ) -> tuple[DualPoint, Array]:
        """Returns no moments if it gave up because the balance bound looks slack."""
        curvature, balance = self._curvature, dual.balance
        assert curvature is not None
        weights = np.ones(len(point.y))
        if dual.cone:
            weights[balance.residuals] = 1 / max(dual.radius, _LEAST_RADIUS)
        first_t, last_error, best, stuck = point.t, math.inf, math.inf, 0
        previous: tuple[Array, Array, Array] | None = None
        while True:
            if not curvature.rung.complete and dual.is_thin(point) and last_error < math.inf:
                point = rescaled(dual, point)
            moments = balance.moments(point.w)
            rows = dual.linearisation.at(moments)
            gradient = (point.target - rows) * dual.free
            error = math.sqrt((gradient * weights) @ (gradient * weights))
            if not self._exact and dual.is_thin(point):
                # Little room magnifies only the error along y, so the rest may be larger.
                error = error / min(point.mu, _MOST_EASED) + abs(gradient @ point.y) / point.mu
            self._error = error
            stuck = 0 if error < _PROGRESS * best else stuck + 1
            best = min(best, error)
            # Rounding error sets a floor under the gradient, which the loop's polish removes.
            if error <= self._tolerance or (stuck >= _ROUNDING_PATIENCE and error <= _ROUNDING):
                return point, moments
            if stuck >= _PATIENCE:
                raise _Stalled(best)
            if previous is not None:
                curvature.rung.learn(
                    point.y - previous[0], gradient - previous[1], previous[2], point.w
                )
            previous = point.y, gradient, point.w
            for _ in range(2):
                slow = error > _SLOW * last_error
                direction = curvature.direction(dual, point, gradient, rows, slow)
                change = dual.linearisation.pull_back(-direction)
                point, size = line_search(dual, point, direction, change, direction @ gradient)
                if size > 0:
                    break
                curvature.rung.forget()
            else:
                if watch_apex:
                    return point, np.empty(0)
                if error <= max(_POLISHABLE, 10 * self._tolerance):
                    return point, moments
                raise _Stalled(error)
            last_error = error
            if watch_apex and point.t < _NEAR_APEX * first_t:
                return point, np.empty(0)
            self._check(dual, point)

    def _check(self, dual: DualFunction, point: DualPoint, flat_matters: bool = True) -> None:
        self._spend()
        ceiling = math.inf if dual.proximal else dual.ceiling
        if not -point.value <= ceiling or not np.abs(point.y).max() < _DIVERGED:
            raise _failure("infeasible")
        if flat_matters and not dual.proximal and point.mu < _FLAT:
            raise _Flat

    def _forget(self) -> None:
        if self._curvature is not None:
            self._curvature.rung.forget()

    def _spend(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise _failure("iteration limit reached")
