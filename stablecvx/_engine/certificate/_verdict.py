"""The one entry to the certificate: from a problem and a point to the verdict on that point.

It reads the problem again, without shortcuts, and measures it afresh around the point. Of the solve
it sees only the variables' values. So an error in the solve can lose a certificate, but cannot earn
one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import Tape, flatten
from ..boundary import Inequality, Node, variable_ids
from ..form import (
    FEASIBILITY,
    Form,
    Gauge,
    Limit,
    Multipliers,
    Point,
    Reader,
    Resolution,
    fold,
    name_constraints,
    slope_in_total,
)
from ..kkt import Stationarity
from ._certificate import Certificate, ConstraintCheck, check
from ._optimality import examine, with_coefficients

#: A multiplier of a first stage below this, relatively, is a solver's zero.
_BINDS = 1e-6
#: If multipliers on slack constraints are worth this much of the objective, one has been misread.
_MISREAD = 1e-3


@dataclass(frozen=True)
class Stage:
    """The claim that the weights minimise a measure of their dispersion, and θ the loss for them.

    The constraint named ``bound`` is on that measure. If the weights are the ``only`` ones that
    meet it, the point also solves the problem itself.
    """

    objective: Node
    bound: str
    only: bool = False


@dataclass(frozen=True)
class Verdict:
    """``duals`` are −∂objective/∂bound for each constraint, as the program states it."""

    certificate: Certificate
    duals: Multipliers
    state: Stationarity


def certify(
    problem: cp.Problem,
    reader: Reader,
    values: Mapping[int, Array],
    tol: float,
    terms: Mapping[str, Node] | None = None,
    stage: Stage | None = None,
) -> Verdict:
    """``values`` has each variable's, by its id. The ``terms`` are listed first, bounded or not.

    The ``reader`` says which variable the weights are, and how many rows each stands for.
    """
    constraints = name_constraints(problem.constraints)
    form, point = reader.plain.read(problem.objective, constraints), Point(values[reader.W.id])
    if (block := form.coefficients) is not None:
        point = form.with_theta(point, flatten(values[x.id] for x in block.variables))
        form = form.around(point)
    if stage is None:
        state = examine(form, point, tol)
    else:
        state = _in_stages(reader.plain, constraints, stage, form, point, tol)
    duals = _duals(form, state)
    if form.uncentred or (form.rewritten_terms and stage is None and not state.has_own_duals):
        _restore_total(form, point, state, duals)
    checks, violation = _checks(form, point, terms or {})
    as_fitted = {} if stage or state.has_own_duals else duals
    if math.isnan(state.residual) or not _is_well_read(problem, form, point, as_fitted):
        state = replace(state, residual=math.inf)
    converged = bool(violation <= FEASIBILITY and state.residual <= tol)
    certificate = Certificate(
        constraints=checks,
        max_violation=violation,
        kkt_residual=float(state.residual),
        converged=converged,
        stop_reason=_reason(state, violation, tol),
        scope=_scope(form, state) if converged else "none",
        gap=state.gap,
    )
    return Verdict(certificate, duals, state)


def _in_stages(
    reader: Reader,
    constraints: Mapping[str, Node],
    stage: Stage,
    form: Form,
    point: Point,
    tol: float,
) -> Stationarity:
    on_weights = {name: x for name, x in constraints.items() if variable_ids(x) == {form.W.id}}
    on_weights.pop(stage.bound, None)
    first, weights = reader.read(cp.Minimize(stage.objective), on_weights), Point(point.W)
    state = examine(first, weights, tol)
    if stage.only:
        # The first slack in any bound that holds these weights would gain at an infinite rate.
        least = _BINDS * first.objective(weights)
        multipliers: Multipliers = {stage.bound: math.inf}
        for name, value in state.multipliers.items():
            binds = np.abs(value) * _size_of(first, name, weights) > least
            multipliers[name] = np.where(binds, math.inf, 0.0)[()]
        leaves_room = form.gauge(stage.bound, point).excess(form.inputs(point)[1]) < -FEASIBILITY
        residual = math.inf if leaves_room else state.residual
        state = replace(state, residual=residual, multipliers=multipliers)
    globally = state.globally and form.convex and form.coefficients is None
    state = replace(state, globally=globally, second_order=state.second_order or state.globally)
    return with_coefficients(state, form, point)


def _size_of(form: Form, name: str, point: Point) -> float:
    if (limit := form.limit(name)) is not None:
        return limit.size(point) or limit.natural_size
    return float(np.max(form.gauge(name, point).size))


def _checks(
    form: Form, point: Point, terms: Mapping[str, Node]
) -> tuple[dict[str, ConstraintCheck], float]:
    """Each constraint's figures by its own expressions, and the largest relative violation."""
    variables, values = form.inputs(point)
    checks, violations = {}, [0.0, -float(point.W.min()) / form.unit]
    for name in {**terms, **form.constraints}:
        if name not in form.constraints:
            value = Tape(terms[name], variables).value(values).item()
            checks[name] = ConstraintCheck(value, math.inf, math.inf - value)
            continue
        gauge, limit = form.gauge(name, point), form.limit(name)
        if form.uncentred:
            gauge = Gauge(form.uncentred[name], variables, gauge.size)
        checks[name], violation = check(gauge, gauge.sides(values))
        if limit and limit.equality and limit.to_dual is None:
            violation = math.sqrt(point.value(limit.term)) / limit.natural_size
        violations.append(violation)
    return checks, math.inf if any(map(math.isnan, violations)) else max(violations)


@np.errstate(invalid="ignore")
def _is_well_read(problem: cp.Problem, form: Form, point: Point, duals: Multipliers) -> bool:
    """Whether the problem's own expressions give the same objective, and the same active bounds."""
    variables, values = form.inputs(point)
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    objective = sign * Tape(problem.objective.expr, variables).value(values).item()
    error = abs(objective - form.objective(point) - form.constant)
    allowed = FEASIBILITY * (form.magnitude(point) + abs(form.constant))
    if form.uncentred:
        written = Resolution(problem.objective.expr, variables, point.W, form.scales.of_theta)
        allowed += 10 * written.of_spread(values, 0.0)
    if not error <= allowed:
        return False
    unused = 0.0
    for name, dual in duals.items():
        if isinstance(form.constraints[name], Inequality) and np.any(dual):
            left, right = form.gauge(name, point).sides(values)
            unused += float(np.sum(np.nan_to_num(dual * (right - left), posinf=0.0, neginf=0.0)))
    return unused <= _MISREAD * form.scale(point)


def _reason(state: Stationarity, violation: float, tol: float) -> str:
    if not violation <= FEASIBILITY:
        return "a printed constraint is violated"
    if state.lower is not None:
        return "it is a saddle point or a maximum"
    residual = "the KKT residual" if state.gap is None else "the residual"
    return f"{residual} is {'within' if state.residual <= tol else 'above'} tol"


def _scope(form: Form, state: Stationarity) -> str:
    if state.globally:
        return "global"
    if form.coefficients and state.gap is not None and form.coefficients.loss.kink_in_both:
        return "partial"
    return "local" if state.second_order else "stationary"


def _duals(form: Form, state: Stationarity) -> Multipliers:
    found, rows = Multipliers(), {each.name for each in form.linear}
    for name, constraint in form.constraints.items():
        limit, value = form.limit(name), state.multipliers.get(name, 0.0)
        if isinstance(value, float) and value in (0, math.inf):
            value = np.full(constraint.shape, value) if constraint.size > 1 else value
        elif not state.has_own_duals and limit is not None:
            value = _dual_of(limit, constraint, value)
        elif not state.has_own_duals and name in rows:
            value = fold(value, constraint)
        found[name] = float(value) if isinstance(value, np.generic) else value
    return found


def _restore_total(form: Form, point: Point, state: Stationarity, duals: Multipliers) -> None:
    """The dual value of the total also answers for the terms in which it was read as a number."""
    rows = {each.name for each in form.linear}
    slope = math.nan if form.uncentred else 0.0  # that would be rounding error times the origin
    for name, written, plain in form.rewritten_terms:
        found = (
            1.0 if name is None else (state.multipliers if name in rows else duals).get(name, 0.0)
        )
        if np.any(found):
            slope += slope_in_total(written, plain, found, form.W, point.W)
    for total in (each for each in form.linear if each.equality and each.affine.is_total):
        duals[total.name] -= slope / total.affine.matrix[0, 0]
        return


def _dual_of(limit: Limit, constraint: Any, multipliers: Any) -> Any:
    if limit.to_dual is not None:
        return fold(limit.to_dual @ np.ravel(multipliers), constraint)
    if limit.equality:
        return math.inf if np.any(multipliers) else 0.0
    return np.sum(multipliers) * (2 * math.sqrt(limit.bound) if limit.rooted else 1.0)
