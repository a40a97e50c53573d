"""Whether a point is a solution of a form. None of the user's solver options has a part in this."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import SolverFailure
from ..form import GAP_WEIGHT, Form, Point
from ..kkt import Stationarity, has_kink, stationarity
from ..solvers import tight_solver
from ..steps import WholeProblem
from ._blocks import (
    UNKNOWN,
    by_gap,
    examine_coefficients,
    examine_weights,
    gap_in_weights,
    resolution_at,
)
from ._curvature import check_curvature


def examine(form: Form, point: Point, tol: float) -> Stationarity:
    """Check both blocks, and then the curvature."""
    objective = form.objective(point).value
    if form.is_perfect(point):
        return Stationarity(0.0, objective=objective, is_global=True)
    if form.convex:
        return replace(_examine_convex(form, point, tol), objective=objective, is_global=True)
    state = with_coefficients(examine_weights(form, point, tol), form, point)
    return with_curvature(state, form, replace(point, multipliers=state.multipliers), tol)


def with_coefficients(weights: Stationarity, form: Form, point: Point) -> Stationarity:
    """The verdict on the weights, joined with that on the other block."""
    other = examine_coefficients(form, point)
    return replace(
        weights,
        residual=float(np.max([weights.residual, other.residual])),
        multipliers=weights.multipliers | other.multipliers,
        gap=max((each.gap for each in (weights, other) if each.gap is not None), default=None),
        objective=form.objective(point).value,
    )


def with_curvature(state: Stationarity, form: Form, point: Point, tol: float) -> Stationarity:
    """A point that meets the KKT conditions is no solution if it is a saddle."""
    if not state.residual <= tol:
        return state
    is_minimum, lower = check_curvature(form, point)
    residual = state.residual if lower is None else math.inf
    return replace(state, residual=residual, second_order=is_minimum, lower_point=lower)


def _examine_convex(form: Form, point: Point, tol: float) -> Stationarity:
    """A point is certified only by a lower bound: 0, the Lagrangian's, or a conic dual's."""
    scale = form.convex_scale(point)
    above_zero = max(form.objective(point).value - resolution_at(form, point), 0.0) / scale
    if form.scales.objective.is_nonneg() and GAP_WEIGHT * above_zero <= tol:
        return Stationarity(GAP_WEIGHT * above_zero, gap=above_zero)
    if form.coefficients.size:
        return _gap_in_both(form, point, scale)
    if has_kink(form, point):
        return gap_in_weights(form, point, scale)
    state = stationarity(form, point, tol)
    state = replace(state, residual=max(state.residual, state.duality_gap / scale))
    if state.residual <= tol:
        return state
    return min(state, gap_in_weights(form, point, scale), key=lambda each: each.residual)


def _gap_in_both(form: Form, point: Point, scale: float) -> Stationarity:
    try:
        tight_solver().solve(problem := WholeProblem(form, scale))
    except SolverFailure:
        return UNKNOWN
    best = problem.answer()
    return replace(by_gap(form, point, best, best.multipliers, scale), has_own_duals=True)
