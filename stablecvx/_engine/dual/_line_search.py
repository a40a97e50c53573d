"""Searches along one direction of the dual function."""

from __future__ import annotations

import math

from ..._common import Array
from ._dual_function import DualFunction, DualPoint

#: A step is accepted once the slope has shrunk to the first fraction of what it was, or has
#: turned round by at most the second.
_SHORT, _LONG = 0.6, 0.3
#: A secant step stays between these fractions of the bracket, so that the bracket shrinks.
_SAFEGUARD = 0.1, 0.7
#: The search gives up at this step size, at a bracket this narrow, or after this many trials.
_LONGEST, _LEAST_BRACKET, _MOST_TRIALS = 1e5, 1e-6, 60
#: All the multipliers are scaled by the first to learn the curvature, and by at most the second.
_PROBE, _MOST_SCALED = 1.05, 3.0


def line_search(
    dual: DualFunction, start: DualPoint, direction: Array, change: Array, slope: float
) -> DualPoint | None:
    """A lower point on a ray, or None. The gains are linear there, so no trial needs a pass."""
    if not slope < 0:
        return None
    offset = float(direction @ dual.step.offset)
    noise = start.noise
    low, low_slope, high, high_slope = 0.0, slope, math.inf, math.inf
    best, size = None, 1.0
    for _ in range(_MOST_TRIALS):
        gain = start.gain + change if size == 1 else start.gain + size * change
        point = dual.evaluate(start.y + size * direction, gain)
        now = float(direction @ point.target) - offset + float(change @ point.w) / dual.n
        lower = point.value <= start.value + noise
        if lower and _SHORT * slope <= now <= -_LONG * slope:
            return point
        if lower and now < 0:
            low, low_slope, best = size, now, point
        else:
            high, high_slope = size, now
        if high == math.inf:
            if size > _LONGEST:
                break
            size *= 4
        elif high - low <= _LEAST_BRACKET * high:
            break
        else:
            secant = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.5
            size = low + min(max(secant, _SAFEGUARD[0]), _SAFEGUARD[1]) * (high - low)
    return best


def rescaled(dual: DualFunction, start: DualPoint) -> DualPoint:
    """The point with all its multipliers scaled by about the best factor s.

    Where the bounds leave little room, the dual function is nearly flat along y, like
    ``a s + b / s``. Curvature that is learned from the other directions is no guide to that.
    """
    change, offset = start.gain - dual.base_gain(), float(start.y @ dual.step.offset)

    def at(s: float) -> tuple[DualPoint, float]:
        point = start if s == 1 else dual.evaluate(s * start.y, start.gain + (s - 1) * change)
        return point, float(start.y @ point.target) - offset + float(change @ point.w) / dual.n

    slope = at(1.0)[1]
    b = (at(_PROBE)[1] - slope) / (1 - _PROBE**-2)
    if not b > 0:
        return start
    squared = b / (slope + b) if slope + b > 0 else math.inf
    point, now = at(min(max(math.sqrt(squared), 1 / _MOST_SCALED), _MOST_SCALED))
    lower = point.value <= start.value + start.noise
    return point if abs(now) < abs(slope) and lower else start
