"""Put a step's answer exactly on the program's constraints.

A solver leaves a small error, and a linearisation a second-order one. Newton's method along the
normals of the active constraints removes both, and changes the objective only to second order. So
every iterate is feasible, and the objectives of two rounds can be compared without noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ..common import Array
from ..solvers import solve_normal_equations
from ..steps import AffineNorm, Limit, Point, Rows, SquaredNorm, Task, dense, excess

#: The relative error that is aimed for, the least that can be asked, and the most that may be left
#: once rounding stops Newton's method from making progress.
_EXACT, _FINEST, _ROUNDING = 1e-11, 2e-15, 1e-8
#: A bound with a multiplier that is slack by less than this is meant to be active. After a rough
#: step, so is one that is slack by this multiple of its precision, which the next would not see.
_SNAP, _UNSEEN = 1e-5, 2.0
#: The violation allowed where there is no normal to polish along, a tenth of the certificate's.
_UNPOLISHED = 1e-7
#: An error in the weights' total reaches every other term, so it is held this much more tightly.
_TOTAL = 1e-2
#: A bound is not resolved more finely than a residual of this fraction of its natural size allows.
_SMALL_RESIDUAL = 1e-3
#: A move that takes this fraction of the slack of a weight that matters is not a small correction.
_TOO_FAR, _MATTERS = 0.9, 1e-6
#: After correcting an error this small, the normals are as good as unchanged.
_SAME_NORMALS = 1e-4
_MOST_ITERATIONS = 8
#: The same two limits under exact balance. That often holds only once every row of a rare flag is
#: dropped, and Newton's method converges slowly to such a point.
_EXACT_BALANCE = 3.0, 25

#: Rows that a step has kept, and their least weights.
Floors = tuple[Array, Array]


@dataclass(frozen=True)
class _Gap:
    """How far a constraint is from where it is held, and the size which that is relative to."""

    distance: Array
    size: Any
    normals: Callable[[], Array]


def polish(
    task: Task, point: Point, floors: Floors | None = None, precision: float = 0.0
) -> Point | None:
    """The nearby feasible point, or None if Newton's method does not find one.

    After a rough step, of the given ``precision``, an error of about its square may be left.
    """
    lower, upper = task.box
    held: dict[str, Any] = {}
    worst, normals = math.inf, np.empty(0)
    target, most = _targets(task, point, precision)
    exact = any(limit.exact for limit, _ in task.non_convex)
    reach, iterations = _EXACT_BALANCE if exact else (_TOO_FAR, _MOST_ITERATIONS)
    snap = max(_SNAP, _UNSEEN * precision)
    for _ in range(iterations):
        found = [_of_limit(limit, point, held, snap) for limit in task.limits if limit.bounded]
        found += [_of_rows(task, rows, point, held) for rows in task.rows if not rows.box]
        gaps = [gap for gap in found if gap is not None and gap.distance.size]
        error = sum(float((np.abs(gap.distance) / gap.size).max()) for gap in gaps)
        if error <= target or (error <= most and error > worst / 2):
            return point if _meets_the_rest(task, point) else None
        if not error < 2 * worst:
            return None
        distances = np.concatenate([gap.distance for gap in gaps])
        if len(normals) != len(distances) or worst > _SAME_NORMALS or error > worst / 100:
            normals = np.empty((len(distances), task.n))
            for gap, end in zip(gaps, accumulate(len(gap.distance) for gap in gaps)):
                normals[end - len(gap.distance) : end] = gap.normals()
            if not math.isfinite(normals.sum()):
                return None
        worst, W = error, point.W
        slack = W - lower
        if floors is not None:
            slack[floors[0]] = np.minimum(slack[floors[0]], W[floors[0]] - floors[1])
        if isinstance(upper, np.ndarray):
            slack = np.minimum(slack, upper - W)
        # Each weight moves in proportion to its slack, so zeros stay zeros.
        factor = solve_normal_equations(normals, slack, distances) @ normals
        if not max(factor.max(), -factor.min()) < min(reach, 1.0):
            if not np.abs(factor[slack > _MATTERS * task.unit]).max(initial=0) < reach:
                return None
            factor = factor.clip(-1.0, 1.0)
        factor *= slack
        del slack
        point = point.at(np.subtract(W, factor, out=factor))
    return None


def is_feasible(task: Task, point: Point) -> bool:
    """Whether the weights meet the task's constraints as they are."""
    lower, upper = task.box
    if not (np.all(point.W >= lower) and np.all(point.W <= upper)):
        return False
    plain = Point(point.W, known=point.known, values=point.values)
    found = [_of_limit(limit, plain, {}) for limit in task.limits if limit.bounded]
    found += [_of_rows(task, rows, plain, {}) for rows in task.rows if not rows.box]
    errors = (np.abs(gap.distance) / gap.size for gap in found if gap is not None)
    return all(np.all(error <= 10 * _EXACT) for error in errors) and _meets_the_rest(task, point)


def _targets(task: Task, point: Point, precision: float) -> tuple[float, float]:
    """The error to aim for, and the most to leave if Newton's method stalls.

    A large multiplier magnifies a constraint's error in the objective, and no exact point would
    then seem as low. So a rough step that stalls there is refused, and taken again more precisely.
    """
    worth = sum(
        abs(point.multipliers.get(limit.name, 0.0) * limit.bound)
        for limit in task.limits
        if limit.bounded and not limit.exact
    ) / task.scale(point)
    target = min(max(_EXACT, precision**2), _ROUNDING) / max(1.0, 20 * worth)
    return max(target, _FINEST), _ROUNDING / max(1.0, worth if precision else 0.0)


def size_of(limit: Limit, point: Point) -> float:
    """What a bounded term's distance from its bound is relative to."""
    if isinstance(limit.term, SquaredNorm):
        return limit.bound
    return max(abs(limit.bound), float(np.abs(limit.term.gradient(point.W)) @ point.W)) or 1.0


def _of_limit(limit: Limit, point: Point, held: dict[str, Any], snap: float = _SNAP) -> _Gap | None:
    term, name = limit.term, limit.name
    if not (term.smooth or limit.exact):
        return None
    moments, size = point.moments(term), size_of(limit, point)
    if not (limit.exact or name in held):
        margin = -snap if point.multipliers.get(name, 0.0) > 0 else _EXACT
        if point.value(term) <= limit.bound + margin * size:
            return None
        held[name] = True
    if isinstance(term, SquaredNorm):
        scalar = isinstance(term, AffineNorm) and len(term.offset) == 1
        if limit.exact or scalar:
            residual = term.residual(moments)
            distance = residual - np.copysign(math.sqrt(limit.bound), residual)
            size = term.natural_size * (_TOTAL if scalar else 1.0)
            return _Gap(distance, size, lambda: term.jacobian(moments))
        size = max(size, _SMALL_RESIDUAL * math.sqrt(size) * term.natural_size)
    return _Gap(np.array([point.value(term) - limit.bound]), size, lambda: term.gradient(moments))


def _of_rows(task: Task, rows: Rows, point: Point, held: dict[str, Any]) -> _Gap:
    distance, size = rows.matrix @ point.W + rows.offset, rows.lengths * task.unit
    active = np.full(len(distance), rows.equality) | held.get(rows.name, False)
    snaps = np.ravel(point.multipliers.get(rows.name, 0.0), order="F") > 0
    held[rows.name] = active = active | (distance > np.where(snaps, -_UNPOLISHED, _EXACT) * size)
    return _Gap(distance[active], size[active], lambda: dense(rows.matrix[active]))


def _meets_the_rest(task: Task, point: Point) -> bool:
    kinked = (x for x in task.limits if x.bounded and not (x.term.smooth or x.exact))
    return all(
        point.value(limit.term) <= limit.bound + _UNPOLISHED * (abs(limit.bound) or task.total)
        for limit in kinked
    ) and all(excess(each, [task.W], [point.W]) <= _UNPOLISHED for each in task.others.values())
