"""From the multipliers of a form to the dual values of the constraints as the user wrote them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..boundary import Node
from ..form import Form, Limit, Multipliers, Point, fold, slope_in_total
from ..kkt import Stationarity


def duals_of(form: Form, state: Stationarity) -> Multipliers:
    """For each constraint, −∂objective/∂bound."""
    duals, linear = Multipliers(), {each.name for each in form.linear}
    for name, constraint in form.constraints.items():
        limit, value = form.limit(name), state.multipliers.get(name, 0.0)
        if isinstance(value, float) and value in (0, math.inf):
            value = np.full(constraint.shape, value) if constraint.size > 1 else value
        elif not state.has_own_duals and limit is not None:
            value = _dual_of(limit, constraint, value)
        elif not state.has_own_duals and name in linear:
            value = fold(value, constraint)
        duals[name] = float(value) if isinstance(value, np.generic) else value
    return duals


def _dual_of(limit: Limit, constraint: Node, multipliers: Any) -> Any:
    if limit.to_dual is not None:
        return fold(limit.to_dual @ np.ravel(multipliers), constraint)
    if limit.equality:  # the objective falls like the square root of a bound that leaves 0
        return math.inf if np.any(multipliers) else 0.0
    return np.sum(multipliers) * (2 * math.sqrt(limit.bound) if limit.rooted else 1.0)


def with_dual_of_total(
    form: Form, point: Point, state: Stationarity, duals: Multipliers
) -> Multipliers:
    """The dual value of the total also answers for the terms in which it was read as a number."""
    total = next((each for each in form.linear if each.equality and each.affine.is_total), None)
    if total is None:
        return duals
    linear, space = {each.name for each in form.linear}, form.space
    # Where sums were centred, that value would be rounding error times the distance to the origin.
    slope = math.nan if form.uncentred else 0.0
    for name, written, read in form.rewritten_terms:
        factors = (
            1.0 if name is None else (state.multipliers if name in linear else duals).get(name, 0.0)
        )
        if np.any(factors):
            slope += slope_in_total(written, read, factors, space.W, space.to_user(point.w))
    return duals | {total.name: duals[total.name] - space.unit * slope / total.affine.matrix[0, 0]}
