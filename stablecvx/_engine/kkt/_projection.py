"""Put a step's answer exactly on the problem's constraints.

A solver leaves a small error, and a linearisation leaves one of second order. Newton's method along
the normals of the active constraints removes both. The correction is far shorter than the step.
So every point of the loop is feasible, and the objectives of two rounds can be compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._common import SUM_ERROR
from ..form import NEARLY_FEASIBLE, Form, Point
from ._active_set import ActiveSet, Room

#: The relative error in a constraint that is aimed for, and the least that is ever asked.
_EXACT, _FINEST = 1e-11, 2e-15
#: An error of up to this may be left, once rounding stops Newton's method from making progress.
_MOST_LEFT = 1e-8
#: The error's effect on the objective is kept this many times below what is asked.
_SAFETY = 20
#: An inequality that has a multiplier and is slack by less than this is meant to be active.
_NEARLY_ACTIVE = 1e-5
#: So is one that is slack by less than this multiple of the step's own error.
_STEP_ERRORS = 2.0
#: A weight with less room than this has no say in whether a correction is too large.
_LITTLE_ROOM = 1e-6
#: The same normals serve again after a correction that leaves at most this fraction of the error.
_CONVERGING = 0.01


class _Effort(NamedTuple):
    #: A correction that would use this multiple of a weight's room shows that Newton has failed.
    largest_move: float
    iterations: int


_USUAL = _Effort(0.9, 8)
#: Exact balance often holds only once every row of a rare flag is dropped, and Newton's method
#: converges slowly to such a point.
_FOR_EXACT_BALANCE = _Effort(3.0, 25)


def project(
    form: Form,
    point: Point,
    lower: Any = None,
    precision: float = 0.0,
    count: Callable[[], None] = lambda: None,
) -> Point | None:
    """The nearby feasible point, or None if Newton's method does not find one.

    ``lower`` has the least weights that a step allowed, and ``precision`` is that step's relative
    error. ``count`` is called for each correction.
    """
    conditions, lower = form.conditions, form.box[0] if lower is None else lower
    values, size, resolution = conditions.at(point)
    multipliers = conditions.as_vector(point.multipliers)

    # A point that is slightly infeasible has a lower objective than its feasible neighbours, so the
    # next round would be rejected. The difference is the error times the multiplier, and so a
    # large multiplier calls for a smaller error.
    sensitivity = float(np.abs(multipliers) @ size) / form.objective(point).scale
    wanted = min(max(_EXACT, precision**2), _MOST_LEFT) / max(1.0, _SAFETY * sensitivity)
    wanted = max(wanted, _FINEST)
    bearable = _MOST_LEFT / max(1.0, sensitivity) if precision else _MOST_LEFT

    # A rough step may stop short of a bound that it means to reach, by about its own error.
    step_errors = precision * np.maximum(conditions.step_sizes / size, 1.0)
    nearly_active = np.maximum(_NEARLY_ACTIVE, _STEP_ERRORS * step_errors)
    # An inequality is held on its bound once its relative value is above this threshold.
    # Moving onto a bound would break the constraints that have no normals, so with those it stays.
    threshold = np.where((multipliers > 0) & (not form.others), -nearly_active, _EXACT)
    is_exact = any(limit.equality for limit, _ in form.non_convex)
    effort = _FOR_EXACT_BALANCE if is_exact else _USUAL

    held, last_error, active = conditions.is_equality, math.inf, None
    for _ in range(effort.iterations):
        held = held | ~(values <= threshold * size)
        error = float((np.abs(values) / resolution)[held].max(initial=0.0))
        if error <= wanted or last_error / 2 < error <= bearable:
            return form.on_total(point) if _meets_the_rest(form, point) else None
        if not error < 2 * last_error:
            return None
        if active is None or error > _CONVERGING * last_error or (held != active.mask).any():
            active = None  # on long data, the old normals must go before the new ones come
            active = ActiveSet(form, point, held)
            if not active.is_finite:
                return None

        # Each weight moves in proportion to its room, so a weight on its bound stays there.
        room = Room(point.w - lower, form.room_above(point.w)).either_way
        fractions = active.least_move(room, values[held])
        largest = max(fractions.max(), -fractions.min())
        if largest < SUM_ERROR and all(is_feasible(x, point) for x in (form, form.as_written())):
            return point  # the move is lost in rounding error, and the point is inside the bounds
        if not largest < min(effort.largest_move, 1.0):
            if not np.abs(fractions[room > _LITTLE_ROOM]).max(initial=0) < effort.largest_move:
                return None
            fractions = fractions.clip(-1.0, 1.0)  # a weight that would cross its bound stops there
        fractions *= room
        del room
        point, last_error = point.moved_to(np.subtract(point.w, fractions, out=fractions)), error
        count()
        values, size, resolution = conditions.at(point)
    return None


def is_feasible(form: Form, point: Point) -> bool:
    """Whether the weights meet the form's constraints as they are."""
    lower, upper = form.box
    if not (np.all(point.w >= lower) and np.all(point.w <= upper)):
        return False
    (values, size, resolution), is_equality = form.conditions.at(point), form.conditions.is_equality
    errors = np.where(is_equality, np.abs(values), values)
    allowed = _EXACT * np.maximum(10 * resolution, size * ~is_equality)
    return bool(np.all(errors <= allowed)) and _meets_the_rest(form, point)


def _meets_the_rest(form: Form, point: Point) -> bool:
    """Whether it meets the constraints that have no normal to move along."""
    excesses = [limit.excess(point) for limit in form.kinked if limit.bounded]
    return all(x <= NEARLY_FEASIBLE for x in [*excesses, form.excess_of_others(point.w)])
