"""Whether either block of a point could still improve, within a form's constraints."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..._common import SAME_FORMULA
from ...errors import SolverFailure
from ..form import GAP_WEIGHT, Form, Multipliers, Point
from ..kkt import ACTIVE, Stationarity, has_kink, stationarity, within_balls
from ..moments import Passes
from ..solvers import tight_solver
from ..steps import BetaProblem, WeightStep, WholeProblem
from ..terms import ConvexTerm, GeneralBalance, WrittenNorm
from ._curvature import leave_saddle

#: A tight solve that ends above the point that it checks is evidence only of its own error. It
#: counts for this fraction of the difference.
_WORSE = 0.01
_UNKNOWN = Stationarity(math.inf, gap=math.inf)


def examine(form: Form, point: Point, tol: float) -> Stationarity:
    """Both blocks, and then the curvature. None of the user's solver options has a part in this."""
    objective = form.objective(point)
    if form.is_perfect(point):
        return Stationarity(0.0, objective=objective, globally=True)
    if form.convex:
        return replace(_of_convex(form, point, tol), objective=objective, globally=True)
    state = with_coefficients(_of_weights(form, point, tol), form, point)
    if not state.residual <= tol:
        return state
    second_order, lower = leave_saddle(
        form,
        replace(point, multipliers=state.multipliers),
        lambda moved: _of_coefficients(form, moved).residual,
    )
    residual = state.residual if lower is None else math.inf
    return replace(state, residual=residual, second_order=second_order, lower=lower)


def with_coefficients(weights: Stationarity, form: Form, point: Point) -> Stationarity:
    """The verdict on the weights, joined with that on the other block."""
    other = _of_coefficients(form, point)
    return replace(
        weights,
        residual=float(np.max([weights.residual, other.residual])),
        multipliers=weights.multipliers | other.multipliers,
        gap=max((each.gap for each in (weights, other) if each.gap is not None), default=None),
        objective=form.objective(point),
    )


def _of_convex(form: Form, point: Point, tol: float) -> Stationarity:
    """A point is certified only by a lower bound: 0, the Lagrangian's, or a conic dual's."""
    scale = form.convex_scale(point)
    above_zero = (form.objective(point) - _resolution(form, point)) / scale
    if form.scales.objective.is_nonneg() and GAP_WEIGHT * above_zero <= tol:
        return Stationarity(GAP_WEIGHT * max(above_zero, 0.0), gap=max(above_zero, 0.0))
    if form.coefficients is not None:
        return _gap_in_all(form, point, scale)
    if has_kink(form, point):
        return _gap_in_weights(form, point, scale)
    state = stationarity(form, point, tol)
    state = replace(state, residual=max(state.residual, state.duality_gap / scale))
    if state.residual <= tol:
        return state
    return min(state, _gap_in_weights(form, point, scale), key=lambda each: each.residual)


def _of_weights(form: Form, point: Point, tol: float) -> Stationarity:
    if has_kink(form, point):
        return _gap_in_weights(form, point, form.scale(point))
    state = stationarity(form, point, tol)
    terms = [point.loss, *(limit.term for limit in form.limits)]
    if state.residual > tol and any(isinstance(x, ConvexTerm) and not x.separable for x in terms):
        # Near W = 0 such a term's gradient may be too steep for any solver's answer to pass.
        by_gap = _gap_in_weights(form, point, form.scale(point))
        return min(state, by_gap, key=lambda each: each.residual)
    return state


def _gap_in_weights(form: Form, point: Point, scale: float) -> Stationarity:
    """What the convex weight step still gains. Each non-convex term is linearised in full."""
    passes, limits = Passes(), list(form.limits)
    for at, limit in enumerate(limits):
        if isinstance(written := limit.term, WrittenNorm):
            limits[at] = replace(limit, term=(general := GeneralBalance(written, passes)))
            W = written.random_weights()
            error = general.residual(general.moments(W)) - written.residual(written.moments(W))
            if not np.nanmax(np.abs(error)) <= math.sqrt(SAME_FORMULA) * written.natural_size:
                return _UNKNOWN
    try:
        step = WeightStep.around(replace(form, limits=tuple(limits)), point)
        found = tight_solver().weights(replace(step, scale=max(step.scale, scale)))
    except SolverFailure:
        return _UNKNOWN
    multipliers = dict(found.multipliers)
    for limit in filter(lambda limit: limit.bounded and not limit.equality, form.limits):
        if point.value(limit.term) < limit.bound - ACTIVE * limit.size(point):
            multipliers[limit.name] = 0.0
    return _by_gap(form, point, point.at(found.x), multipliers, scale)


def _gap_in_all(form: Form, point: Point, scale: float) -> Stationarity:
    try:
        tight_solver().solve(problem := WholeProblem(form, scale))
    except SolverFailure:
        return _UNKNOWN
    best = problem.answer()
    return replace(_by_gap(form, point, best, best.multipliers, scale), has_own_duals=True)


def _resolution(form: Form, point: Point) -> float:
    """The effect on the objective of rounding, and of a tight solve's error."""
    if form.coefficients is None and not form.convex:
        return form.noise(point)  # its objective need not be the problem's own
    return form.noise(point) + form.scales.resolution.of_solver(form.inputs(point)[1])


def _by_gap(
    form: Form, point: Point, best: Point, multipliers: Multipliers, scale: float
) -> Stationarity:
    gain, resolution = form.objective(point) - form.objective(best), _resolution(form, point)
    gap = max(gain - resolution, -_WORSE * (gain + resolution), 0.0) / scale
    gap = gap if math.isfinite(gain) else math.inf
    return Stationarity(GAP_WEIGHT * gap, multipliers, gap=gap)


def _of_coefficients(form: Form, point: Point) -> Stationarity:
    """For a smooth loss, the length of Newton's step within the constraints; else the gap."""
    block, theta = form.coefficients, point.theta
    if block is None or theta is None or form.is_perfect(point):
        return Stationarity(0.0)
    if block.has_small_models and block.excess(theta) < -ACTIVE:
        length, gain, multipliers = within_balls(form, point)
        return Stationarity(float(np.max([length, GAP_WEIGHT * gain])), multipliers)
    try:
        state = _by_tight_solve(form, point)
    except SolverFailure:
        return Stationarity(math.inf)
    # An interior-point solver leaves a tiny multiplier on every slack constraint.
    multipliers, values = dict(state.multipliers), form.inputs(point)[1]
    for name in block.constraints:
        if isinstance(multipliers.get(name), float) and 0 < multipliers[name] < math.inf:
            multipliers[name] *= form.gauge(name, point).excess(values) > -ACTIVE
    return replace(state, multipliers=multipliers)


def _by_tight_solve(form: Form, point: Point) -> Stationarity:
    """Minimise the loss, or Newton's model of it, within the constraints as they are stated."""
    block, theta, scale = form.coefficients, point.theta, form.scale(point)
    assert block is not None and theta is not None
    model = block.expand(point.W, theta).model if block.has_small_models else None
    model = model if model is not None and model.holds(scale) else None
    problem = BetaProblem(form, point.W, model)
    problem.load(point.W, scale)
    tight_solver().solve(problem)
    found = problem.answer()
    best = form.with_theta(point, found.x)
    if model is None:
        return _by_gap(form, point, best, found.multipliers, scale)
    step = float(np.linalg.norm(model.image(found.x - theta)))
    length = max(step - model.resolution, 0.0) / math.sqrt(2 * scale)
    gain = form.objective(point) - form.objective(best) - _resolution(form, point)
    return Stationarity(max(length, GAP_WEIGHT * gain / scale), found.multipliers)
