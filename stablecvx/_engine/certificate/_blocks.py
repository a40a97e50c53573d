"""Whether one block of a point could improve, with the other block fixed."""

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
from ..steps import BetaProblem, WeightStep
from ..terms import ConvexTerm, GeneralBalance, WrittenNorm

#: A tight solve that ends above the point that it checks is evidence only of its own error. It
#: counts for this fraction of the difference.
_WORSE = 0.01
UNKNOWN = Stationarity(math.inf, gap=math.inf)


def examine_weights(form: Form, point: Point, tol: float) -> Stationarity:
    """By the KKT conditions, or where those do not apply by what the convex step still gains."""
    scale = form.objective(point).scale
    if has_kink(form, point):
        return gap_in_weights(form, point, scale)
    state = stationarity(form, point, tol)
    terms = [point.loss, *(limit.term for limit in form.limits)]
    if state.residual > tol and any(isinstance(x, ConvexTerm) and not x.separable for x in terms):
        # Near w = 0 such a term's gradient may be too steep for any solver's answer to pass.
        return min(state, gap_in_weights(form, point, scale), key=lambda each: each.residual)
    return state


def gap_in_weights(form: Form, point: Point, scale: float) -> Stationarity:
    """What the convex weight step still gains. Each non-convex term is linearised in full."""
    passes, limits = Passes(), list(form.limits)
    for at, limit in enumerate(limits):
        if isinstance(written := limit.term, WrittenNorm):
            limits[at] = replace(limit, term=(general := GeneralBalance(written, passes)))
            w = written.random_weights()
            error = general.residual(general.moments(w)) - written.residual(written.moments(w))
            if not np.nanmax(np.abs(error)) <= math.sqrt(SAME_FORMULA) * written.natural_size:
                return UNKNOWN
    try:
        step = WeightStep(replace(form, limits=tuple(limits)), point)
        step.scale = max(step.scale, scale)
        found = tight_solver().weights(step)
    except SolverFailure:
        return UNKNOWN
    inequalities = (limit for limit in form.limits if limit.bounded and not limit.equality)
    slack = {limit.name: 0.0 for limit in inequalities if limit.excess(point) < -ACTIVE}
    return by_gap(form, point, point.moved_to(found.x), found.multipliers | slack, scale)


def examine_coefficients(form: Form, point: Point) -> Stationarity:
    """For a smooth loss, the length of Newton's step within the constraints; else the gap."""
    block = form.coefficients
    if not block.size or form.is_perfect(point):
        return Stationarity(0.0)
    if block.suits_newton and block.excess(point.theta) < -ACTIVE:
        length, gain, multipliers = within_balls(form, point)
        return Stationarity(float(np.max([length, GAP_WEIGHT * gain])), multipliers)
    try:
        state = _by_tight_solve(form, point)
    except SolverFailure:
        return Stationarity(math.inf)
    # An interior-point solver leaves a tiny multiplier on every slack constraint.
    multipliers, values = dict(state.multipliers), form.values(point)
    for name in block.constraints:
        if isinstance(multipliers.get(name), float) and 0 < multipliers[name] < math.inf:
            multipliers[name] *= form.gauge(name, point).excess(values) > -ACTIVE
    return replace(state, multipliers=multipliers)


def _by_tight_solve(form: Form, point: Point) -> Stationarity:
    """Minimise the loss, or Newton's model of it, within the constraints as they are written."""
    block, scale = form.coefficients, form.objective(point).scale
    model = block.expand(point.w, point.theta).model if block.suits_newton else None
    model = model if model is not None and model.explains_gradient(scale) else None
    problem = BetaProblem(form, point.w, model)
    problem.load(point.w, scale)
    tight_solver().solve(problem)
    found = problem.answer()
    best = form.with_theta(point, found.x)
    if model is None:
        return by_gap(form, point, best, found.multipliers, scale)
    step = float(np.linalg.norm(model.image(found.x - point.theta)))
    length = max(step - model.resolution, 0.0) / math.sqrt(2 * scale)
    gain = form.objective(point).value - form.objective(best).value - resolution_at(form, point)
    return Stationarity(max(length, GAP_WEIGHT * gain / scale), found.multipliers)


def resolution_at(form: Form, point: Point) -> float:
    """The effect on the objective of rounding, and of a tight solve's error."""
    if not (form.coefficients.size or form.convex):  # its objective need not be the user's own
        return form.rounding_error(point)
    return form.rounding_error(point) + form.scales.resolution.of_solver(form.values(point))


def by_gap(
    form: Form, point: Point, best: Point, multipliers: Multipliers, scale: float
) -> Stationarity:
    """Judge a point by how much lower the ``best`` one is."""
    gain = form.objective(point).value - form.objective(best).value
    resolution = resolution_at(form, point)
    gap = max(gain - resolution, -_WORSE * (gain + resolution), 0.0) / scale
    gap = gap if math.isfinite(gain) else math.inf
    return Stationarity(GAP_WEIGHT * gap, multipliers, gap=gap)
