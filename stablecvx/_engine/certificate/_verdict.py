"""The one entry to the certificate: from a problem and a point to the verdict on that point.

It reads the problem again, without shortcuts, and measures it afresh around the point. Of the solve
it sees only the variables' values, and for a two-stage fit which expression the weights are claimed
to minimise. So an error in the solve can lose a certificate, but cannot earn one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import Tape
from ..boundary import Inequality, Node, variable_ids
from ..form import (
    FEASIBILITY,
    Form,
    Gauge,
    Multipliers,
    Point,
    Reader,
    Resolution,
    name_constraints,
)
from ..kkt import Stationarity
from ._certificate import Certificate, ConstraintCheck, check
from ._duals import duals_of, with_dual_of_total
from ._optimality import examine, with_coefficients

SADDLE = "it is a saddle point or a maximum"

#: A multiplier of a first stage below this, relatively, is a solver's zero.
_BINDS = 1e-6
#: If the multipliers of slack constraints would gain this much of the objective, one was misread.
_MISREAD = 1e-3


@dataclass(frozen=True)
class FirstStage:
    """The claim that the weights minimise a measure of dispersion, and θ the loss for them."""

    dispersion: Node
    #: The name of the constraint that bounds that measure.
    bound: str
    #: Whether no other weights meet that bound. The point then solves the whole problem too.
    is_only_point: bool = False


@dataclass(frozen=True, kw_only=True)
class Verdict(Stationarity):
    certificate: Certificate
    #: −∂objective/∂bound for each constraint, as the user wrote it.
    duals: Multipliers


def certify(
    problem: cp.Problem,
    reader: Reader,
    values: Mapping[int, Array],
    tol: float,
    terms: Mapping[str, Node] | None = None,
    stage: FirstStage | None = None,
) -> Verdict:
    """``values`` has each variable's, by its id. The ``terms`` are listed first, bounded or not.

    The ``reader`` says which variable the weights are, and how many rows each stands for.
    """
    form = reader.plain.read_problem(problem)
    given = [values[variable.id] for variable in form.variables]
    point = form.point_at(given)
    form = form.around(point)

    # Is the point optimal?
    if stage is None:
        state = examine(form, point, tol)
    else:
        of_weights = _examine_first_stage(problem, reader.plain, stage, form, point, tol)
        state = with_coefficients(of_weights, form, point)

    # The multipliers were either fitted by least squares to this problem's KKT conditions, or come
    # from a solver or from a first stage. Fitted ones are for the terms as they were read. If the
    # weights' total was read as a number in those, its own dual value must make up for that.
    duals = duals_of(form, state)
    are_fitted = stage is None and not state.has_own_duals
    if form.uncentred or (form.rewritten_terms and are_fitted):
        duals = with_dual_of_total(form, point, state, duals)

    # Is it feasible, and do the user's own expressions agree with what was read from them?
    measured = {name: _measure(form, name, point, given) for name in form.constraints}
    violation = _largest_violation(point, measured.values())
    agrees = _has_same_objective(problem, form, point, given)
    agrees = agrees and not (are_fitted and _has_dual_on_slack(form, point, measured, duals))
    if math.isnan(state.residual) or not agrees:
        state = replace(state, residual=math.inf)

    converged = bool(violation <= FEASIBILITY and state.residual <= tol)
    certificate = Certificate(
        constraints=_checks(form, given, measured, terms or {}),
        max_violation=violation,
        kkt_residual=float(state.residual),
        converged=converged,
        stop_reason=_reason(state, violation, tol),
        scope=_scope(form, state) if converged else "none",
        gap=state.gap,
    )
    return Verdict(**vars(state), certificate=certificate, duals=duals)


def _examine_first_stage(
    problem: cp.Problem, reader: Reader, stage: FirstStage, form: Form, point: Point, tol: float
) -> Stationarity:
    """Whether the weights minimise the dispersion, within the other constraints on them."""
    constraints = name_constraints(problem.constraints)
    held = {name: x for name, x in constraints.items() if variable_ids(x) == {reader.W.id}}
    held.pop(stage.bound, None)
    first, weights = reader.read(cp.Minimize(stage.dispersion), held), Point(point.w)
    state = examine(first, weights, tol)
    if stage.is_only_point:
        # Loosening a bound that holds these weights by ε frees them to move by about √ε. So the
        # objective falls at an infinite rate.
        least = _BINDS * first.objective(weights).value
        multipliers: Multipliers = {stage.bound: math.inf}
        for name, value in state.multipliers.items():
            binds = np.abs(value) * _size_of(first, name, weights) > least
            multipliers[name] = np.where(binds, math.inf, 0.0)[()]
        leaves_room = form.gauge(stage.bound, point).excess(form.values(point)) < -FEASIBILITY
        residual = math.inf if leaves_room else state.residual
        state = replace(state, residual=residual, multipliers=multipliers)
    # The weights may be the global minimum of their own stage. That leaves no negative curvature to
    # look for, but says nothing of the whole problem unless that has no other variables.
    is_global = state.is_global and form.convex and not form.coefficients.size
    return replace(state, is_global=is_global, second_order=state.second_order or state.is_global)


def _size_of(form: Form, name: str, point: Point) -> float:
    if (limit := form.limit(name)) is not None:
        return limit.size(point) or limit.natural_size
    return float(np.max(form.gauge(name, point).size))


class _Measured(NamedTuple):
    """One constraint, by its own expressions."""

    sides: list[Array]
    check: ConstraintCheck
    violation: float


def _measure(form: Form, name: str, point: Point, values: Sequence[Array]) -> _Measured:
    gauge, limit = form.gauge(name, point), form.limit(name)
    if form.uncentred:
        gauge = Gauge(form.uncentred[name], form.variables, gauge.size)
    sides = gauge.sides(values)
    figures, violation = check(gauge, sides)
    if limit and limit.equality and limit.to_dual is None:  # a bound of 0 has no size of its own
        violation = math.sqrt(point.value(limit.term)) / limit.natural_size
    return _Measured(sides, figures, violation)


def _largest_violation(point: Point, measured: Iterable[_Measured]) -> float:
    violations = [0.0, -float(point.w.min()), *(each.violation for each in measured)]
    return math.inf if any(map(math.isnan, violations)) else max(violations)


def _checks(
    form: Form,
    values: Sequence[Array],
    measured: Mapping[str, _Measured],
    terms: Mapping[str, Node],
) -> dict[str, ConstraintCheck]:
    """A term that has no constraint is listed with an infinite bound."""
    checks = {}
    for name in {**terms, **measured}:
        if name in measured:
            checks[name] = measured[name].check
        else:
            value = Tape(terms[name], form.variables).value(values).item()
            checks[name] = ConstraintCheck(value, math.inf, math.inf - value)
    return checks


def _has_same_objective(
    problem: cp.Problem, form: Form, point: Point, values: Sequence[Array]
) -> bool:
    written, read = problem.objective.expr, form.objective(point)
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    error = sign * Tape(written, form.variables).value(values).item() - read.value - form.constant
    allowed = FEASIBILITY * (read.magnitude + abs(form.constant))
    if form.uncentred:  # the written sums have a rounding error that the centred ones do not
        resolution = Resolution(written, form.variables, values[0], form.scales.of_theta)
        allowed += 10 * resolution.of_spread(values, 0.0)
    return abs(error) <= allowed


@np.errstate(invalid="ignore")
def _has_dual_on_slack(
    form: Form, point: Point, measured: Mapping[str, _Measured], duals: Multipliers
) -> bool:
    """Whether a constraint that was read as active is slack by its own expressions.

    An infinite dual value belongs to a bound of 0, which cannot be slack, so it is left out.
    """
    gain = 0.0
    for name, dual in duals.items():
        if isinstance(form.constraints[name], Inequality) and np.any(dual):
            left, right = measured[name].sides
            gain += float(np.sum(np.nan_to_num(dual * (right - left), posinf=0.0, neginf=0.0)))
    return gain > _MISREAD * form.objective(point).scale


def _reason(state: Stationarity, violation: float, tol: float) -> str:
    if not violation <= FEASIBILITY:
        return "a constraint is violated"
    if state.lower_point is not None:
        return SADDLE
    residual = "the KKT residual" if state.gap is None else "the residual"
    return f"{residual} is {'within' if state.residual <= tol else 'above'} tol"


def _scope(form: Form, state: Stationarity) -> str:
    if state.is_global:
        return "global"
    if state.gap is not None and form.coefficients.loss.kink_in_both:
        return "partial"
    return "local" if state.second_order else "stationary"
