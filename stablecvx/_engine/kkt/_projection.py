"""Put a step's answer exactly on the program's constraints.

A solver leaves a small error, and a linearisation a second-order one. Newton's method along the
normals of the active constraints removes both, and changes the objective only to second order. So
every iterate is feasible, and the objectives of two rounds can be compared without noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..._common import SUM_ERROR, Array
from ..form import NEARLY_FEASIBLE, Form, Point
from ._conditions import Conditions
from ._multipliers import solve_normal_equations

#: The relative error that is aimed for, the least that can be asked, and the most that may be left
#: once rounding stops Newton's method from making progress.
_EXACT, _FINEST, _MOST_LEFT = 1e-11, 2e-15, 1e-8
#: A bound with a multiplier that is slack by less than this is meant to be active. After a rough
#: step, so is one that is slack by this multiple of its precision, which the next would not see.
_SNAP, _UNSEEN = 1e-5, 2.0
#: A move that takes this fraction of the slack of a weight that matters is not a small correction.
_TOO_FAR, _MATTERS = 0.9, 1e-6
#: The same normals serve again after a correction that leaves at most this fraction of the error.
_CONVERGING = 0.01
_MOST_ITERATIONS = 8
#: The same two limits under exact balance. That often holds only once every row of a rare flag is
#: dropped, and Newton's method converges slowly to such a point.
_EXACT_BALANCE = 3.0, 25

#: Rows that a step has kept, and their least weights.
Floors = tuple[Array, Array]


def project(
    form: Form,
    point: Point,
    floors: Floors | None = None,
    precision: float = 0.0,
    count: Callable[[], None] = lambda: None,
) -> Point | None:
    """The nearby feasible point, or None if Newton's method does not find one.

    After a rough step, of the given ``precision``, an error of about its square may be left.
    """
    (lower, upper), conditions = form.box, Conditions(form, point)
    multipliers, held = conditions.gathered(point.multipliers), conditions.equality
    # A large multiplier magnifies a constraint's error in the objective, and no exact point would
    # then seem as low. So a rough step that stalls there is refused, and is taken more precisely.
    worth = float(np.abs(multipliers) @ conditions.size) / form.scale(point)
    target = max(min(max(_EXACT, precision**2), _MOST_LEFT) / max(1.0, 20 * worth), _FINEST)
    most = _MOST_LEFT / max(1.0, worth if precision else 0.0)
    unseen = np.maximum(_SNAP, _UNSEEN * precision * conditions.reach / conditions.size)
    slack_below = np.where(multipliers > 0, -unseen, _EXACT)
    exact = any(limit.equality for limit, _ in form.non_convex)
    reach, iterations = _EXACT_BALANCE if exact else (_TOO_FAR, _MOST_ITERATIONS)
    worst, normals = math.inf, np.empty(0)
    for _ in range(iterations):
        held = held | ~(conditions.values <= slack_below * conditions.size)
        distances = conditions.values[held]
        error = float((np.abs(distances) / conditions.resolution[held]).max(initial=0.0))
        if error <= target or (error <= most and error > worst / 2):
            return form.on_total(point) if _meets_the_rest(form, point) else None
        if not error < 2 * worst:
            return None
        if len(normals) != len(distances) or error > _CONVERGING * worst:
            normals = conditions.normals(held)
            if not math.isfinite(normals.sum()):
                return None
        worst, W = error, point.W
        slack = W - lower
        if floors is not None and floors[0].size:
            slack[floors[0]] = np.minimum(slack[floors[0]], W[floors[0]] - floors[1])
        if isinstance(upper, np.ndarray):
            slack = np.minimum(slack, upper - W)
        # Each weight moves in proportion to its slack, so zeros stay zeros.
        factor = solve_normal_equations(normals, slack, distances) @ normals
        largest = max(factor.max(), -factor.min())
        if largest < SUM_ERROR and all(is_feasible(x, point) for x in (form, form.as_written())):
            return point  # rounding error hides the bound itself, and this is inside it
        if not largest < min(reach, 1.0):
            if not np.abs(factor[slack > _MATTERS * form.unit]).max(initial=0) < reach:
                return None
            factor = factor.clip(-1.0, 1.0)
        factor *= slack
        del slack
        point = point.at(np.subtract(W, factor, out=factor))
        count()
        conditions = Conditions(form, point)
    return None


def is_feasible(form: Form, point: Point) -> bool:
    """Whether the weights meet the form's constraints as they are."""
    lower, upper = form.box
    if not (np.all(point.W >= lower) and np.all(point.W <= upper)):
        return False
    conditions = Conditions(form, point)
    errors = np.where(conditions.equality, np.abs(conditions.values), conditions.values)
    allowed = _EXACT * np.maximum(
        10 * conditions.resolution, conditions.size * ~conditions.equality
    )
    return bool(np.all(errors <= allowed)) and _meets_the_rest(form, point)


def _meets_the_rest(form: Form, point: Point) -> bool:
    """The constraints that have no normal to move along."""
    kinked = (x for x in form.limits if x.bounded and not x.has_normals)
    excesses = [(point.value(x.term) - x.bound) / x.size(point) for x in kinked]
    excesses.append(form.scales.excess(form.others.values(), [point.W]))
    return all(excess <= NEARLY_FEASIBLE for excess in excesses)
