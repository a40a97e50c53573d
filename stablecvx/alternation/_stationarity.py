"""The KKT conditions in W, checked at a point without trusting any solver.

The multipliers are those that fit the conditions best. The residual is how far a projected gradient
step on the Lagrangian, scaled by its curvature, would still move the weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..common import Array
from ..steps import (
    NEAR_LINEAR,
    Conditions,
    Multipliers,
    Point,
    Split,
    box_multipliers,
    fit_multipliers,
)
from ..terms import ConvexTerm

#: A constraint that is slack by less than the first fraction may take a multiplier, and by less
#: than the second is reported as active.
_CANDIDATE, ACTIVE = 0.05, 1e-5
#: The narrowest such window. A term that cannot move has only rounding error for a gradient.
_NARROWEST = 1e-9
#: A weight this close to a group's floor, relatively, may be held there. With many rows the window
#: narrows, so that one seldom falls in it by chance.
_AT_FLOOR = 1e-3
_FEW_NORMALS = 3
#: The relative gain from using up a slack counts as this many times its size in the residual.
_SLACK_WEIGHT = 100.0
#: A relative gain in the objective counts as this many times its size in the residual. So at the
#: default tolerance it must be below 1e-8, which a tight solve can still resolve.
GAP_WEIGHT = 1000.0
#: The curvature makes a difference if it brings the residual below this fraction.
_SHARP = 0.5


@dataclass(frozen=True)
class Stationarity:
    """``multipliers`` are for the limits as a split has them, and for other constraints as stated.

    ``amplification`` is how much a narrow feasible set magnifies a step's error. ``gap`` is set if
    a block was judged by what its convex step still gains, and not by the KKT conditions.
    ``sharp`` says that the non-convex terms' curvature made a difference to the residual.
    """

    residual: float
    multipliers: Multipliers = field(default_factory=dict)
    amplification: float = 1.0
    gap: float | None = None
    sharp: bool = False
    slack: bool = False  # whether the residual is the charge for a bound that is not quite reached
    objective: float = math.nan  # by the program's own expressions; set by `judge`
    globally: bool = False  # whether no other point at all is better
    as_stated: bool = False  # whether every multiplier is the constraint's own dual value


def has_kink(split: Split, point: Point) -> bool:
    """Whether something that has no gradient matters at these weights."""
    for limit in (x for x in split.limits if not x.has_normals):
        if limit.penalty or point.value(limit.term) > limit.bound - ACTIVE * limit.size(point):
            return True
    if point.loss is not None and not point.loss.smooth:
        return True
    return split.scales.excess(split.others.values(), [point.W]) > -ACTIVE


def stationarity(split: Split, point: Point, tol: float, refine: bool = True) -> Stationarity:
    """Refinements that can only lower the residual are skipped within ``tol``, or on request."""
    state, charge = _fitted(split, point, tol, refine, _CANDIDATE)
    # A slack constraint may have been given a needless multiplier.
    for window in (ACTIVE, _NARROWEST):
        if charge > max(state.residual, tol) and (refine or state.residual <= tol):
            strict, strict_charge = _fitted(split, point, tol, refine, window)
            if max(strict.residual, strict_charge) < charge:
                state, charge = strict, strict_charge
    return state if state.residual >= charge else replace(state, residual=charge, slack=True)


def _fitted(
    split: Split, point: Point, tol: float, refine: bool, window: float
) -> tuple[Stationarity, float]:
    """With multipliers for limits within ``window`` of their bounds; and the charge for slack."""
    W, scale = point.W, split.scale(point)
    gradient = split.gradient(point)
    conditions = Conditions(split, point)
    slack, signed = -conditions.values / conditions.size, ~conditions.equality
    candidates = slack <= window
    # There may be very many linear inequalities, so their window is narrow.
    candidates[conditions.first_linear :] = slack[conditions.first_linear :] <= NEAR_LINEAR
    candidates |= conditions.equality
    normals, found = conditions.normals(candidates), np.zeros(len(slack))
    if not math.isfinite(normals.sum() + gradient.sum()):
        return Stationarity(math.inf), 0.0
    room = room_below(split, W), split.room_above(W)
    # With a few normals and many free weights, the multipliers are nearly always unique. Under an
    # entropy no weight is at 0, so the small ones have no say in them.
    search = (refine or len(normals) > _FEW_NORMALS) and not split.entropic
    enough = tol * scale / split.total / 10 if search else math.inf
    found[candidates], gradient = fit_multipliers(
        gradient, normals, signed[candidates], *room, enough, split.counts.mass
    )
    del normals
    multipliers = conditions.named(found)
    state = _length_of_step(split, point, multipliers, gradient, *room, tol if refine else math.inf)
    # A multiplier on a slack constraint is charged with what it would gain, and is reported as 0.
    gain = float((found * signed) @ np.abs(conditions.values))
    idle = signed & (slack > ACTIVE) & (np.arange(len(slack)) < conditions.first_linear)
    state.multipliers.update(conditions.named(found * ~idle) if idle.any() else multipliers)
    state.multipliers.update(box_multipliers(split, W, gradient))
    return state, _SLACK_WEIGHT * gain / scale


def room_below(split: Split, W: Array) -> Array:
    """How far each weight may fall, in mean weights."""
    below = W - split.box[0]
    for _, term in split.non_convex:
        floor = split.counts.times(term.least_weight)
        if term.divides and np.any(np.abs(W - floor) < min(_AT_FLOOR, 1 / split.n) * floor):
            kept = term.kept_rows(W)[0]
            below[kept] = np.minimum(below[kept], (W - floor)[kept])
    return np.maximum(below, 0, out=below) / split.unit


def _length_of_step(
    split: Split,
    point: Point,
    multipliers: Multipliers,
    gradient: Array,
    below: Array,
    above: Array | None,
    tol: float,
) -> Stationarity:
    """The root mean square of the projected step, over all copies of the rows."""
    counts, mean_loss = split.counts, split.scale(point) / split.total
    on_bounds = {x: multipliers.get(x.name, 0.0) for x in split.limits}
    on_bounds = {x: value if isinstance(value, float) else 0.0 for x, value in on_bounds.items()}
    zero: Any = np.float64(0)
    squares = from_bounds = entropies = zero  # each is a curvature in every weight
    for limit in filter(lambda limit: limit.term.convex, split.limits):
        term, weight = limit.term, on_bounds[limit] + limit.penalty
        if weight and term.divergence and term.divergence.entropic:
            entropies += weight * term.divergence.weights
        elif weight:
            squares += weight * split.unit * term.curvature
            from_bounds += on_bounds[limit] * split.unit * term.curvature
    if entropies.any():
        # Under an entropy alone, a weight would be multiplied by exp(-gradient / its multiplier).
        with np.errstate(all="ignore"):
            growth = np.abs(np.expm1(-gradient / entropies))
            furthest = ConvexTerm.inside(point.W) / split.unit * growth
        below = np.fmin(below, furthest)
        above = np.fmin(math.inf if above is None else above, furthest)

    def length(curvature: Any) -> float:
        move = np.minimum(below, gradient / curvature)
        move = move if above is None else np.maximum(move, -above)
        return math.sqrt(float(move @ counts.over(move)) / split.n)

    base = np.maximum(counts.over(mean_loss), squares)
    residual = plain = length(base)
    # A row of a rare group has a steep but sharply curved term, and a step on it is short.
    for limit, norm in split.non_convex:
        weight = (on_bounds[limit] + limit.penalty) * split.unit
        if residual > tol and norm.smooth and weight:
            copies = 1.0 if counts.values is None else np.maximum(counts.values, 1.0)
            for own in norm.curvatures(point.moments(norm)):
                if (residual := length(curved := base + weight * own / copies)) <= tol:
                    break
            base = curved
    amplification = max(1.0, float(counts.times(from_bounds).max()) / mean_loss)
    return Stationarity(residual, {}, amplification, sharp=residual < _SHARP * plain)
