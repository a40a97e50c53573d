"""The KKT conditions in W, checked at a point without trusting any solver.

The multipliers are those that fit the conditions best. The residual is how far a projected gradient
step on the Lagrangian, scaled by its curvature, would still move the weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._common import Array
from ..form import Form, Limit, Multipliers, Point
from ..terms import ConvexTerm
from ._conditions import Conditions
from ._multipliers import NEAR_LINEAR, box_multipliers, fit_multipliers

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
#: The curvature makes a difference if it brings the residual below this fraction.
_SHARP = 0.5
#: The least and the greatest change in a weight's logarithm that are tried. After this many
#: bisections between them, the change is overestimated by at most 15%.
_LEAST_GROWTH, _MOST_GROWTH, _BISECTIONS = 1e-13, 64.0, 8


@dataclass(frozen=True)
class Stationarity:
    """``multipliers`` are for the limits as a form has them, and for other constraints as stated.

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
    duality_gap: float = math.inf  # of a convex problem: how far above a lower bound it is
    objective: float = math.nan  # set by `examine`, like all that follow
    second_order: bool = False  # whether the curvature is known not to be negative
    lower: Point | None = None  # a lower point along negative curvature
    globally: bool = False  # whether no other point at all is better
    has_own_duals: bool = False  # whether every multiplier is the constraint's own dual value


def has_kink(form: Form, point: Point) -> bool:
    """Whether something that has no gradient matters at these weights."""
    for limit in (x for x in form.limits if not x.has_normals):
        if limit.penalty or point.value(limit.term) > limit.bound - ACTIVE * limit.size(point):
            return True
    if point.loss is not None and not point.loss.smooth:
        return True
    return form.scales.excess(form.others.values(), [point.W]) > -ACTIVE


def stationarity(form: Form, point: Point, tol: float, refine: bool = True) -> Stationarity:
    """Refinements that can only lower the residual are skipped within ``tol``, or on request."""
    state, charge = _fitted(form, point, tol, refine, _CANDIDATE)
    # A slack constraint may have been given a needless multiplier.
    for window in (ACTIVE, _NARROWEST):
        if charge > max(state.residual, tol) and (refine or state.residual <= tol):
            strict, strict_charge = _fitted(form, point, tol, refine, window)
            if max(strict.residual, strict_charge) < charge:
                state, charge = strict, strict_charge
    return state if state.residual >= charge else replace(state, residual=charge, slack=True)


def _fitted(
    form: Form, point: Point, tol: float, refine: bool, window: float
) -> tuple[Stationarity, float]:
    """With multipliers for limits within ``window`` of their bounds; and the charge for slack."""
    W, scale = point.W, form.scale(point)
    gradient = form.gradient(point)
    conditions = Conditions(form, point)
    slack, signed = -conditions.values / conditions.size, ~conditions.equality
    candidates = slack <= window
    # There may be very many linear inequalities, so their window is narrow.
    candidates[conditions.first_linear :] = slack[conditions.first_linear :] <= NEAR_LINEAR
    candidates |= conditions.equality
    normals, found = conditions.normals(candidates), np.zeros(len(slack))
    if not math.isfinite(normals.sum() + gradient.sum()):
        return Stationarity(math.inf), 0.0
    room = room_below(form, W), form.room_above(W)
    # With a few normals and many free weights, the multipliers are nearly always unique. Under an
    # entropy no weight is at 0, so the small ones have no say in them.
    search = (refine or len(normals) > _FEW_NORMALS) and not form.entropic
    enough = tol * scale / form.total / 10 if search else math.inf
    found[candidates], gradient = fit_multipliers(
        gradient, normals, signed[candidates], *room, enough, form.counts.mass
    )
    del normals
    multipliers = conditions.named(found)
    weights = _weights_of(form, multipliers)
    rooms = _narrowed(form, point, weights, gradient, *room)
    state = _length_of_step(form, point, weights, gradient, *rooms, tol if refine else math.inf)
    # A multiplier on a slack constraint is charged with what it would gain, and is reported as 0.
    gain = float((found * signed) @ np.abs(conditions.values))
    idle = signed & (slack > ACTIVE) & (np.arange(len(slack)) < conditions.first_linear)
    state.multipliers.update(conditions.named(found * ~idle) if idle.any() else multipliers)
    state.multipliers.update(box_multipliers(form, W, gradient))
    if form.convex and form.coefficients is None:
        state = replace(state, duality_gap=gain + _most_gain(form, gradient, *rooms))
    return state, _SLACK_WEIGHT * gain / scale


def _weights_of(form: Form, multipliers: Multipliers) -> dict[Limit, float]:
    """Each limit's multiplier, or 0 if it has one for each entry."""
    found = {limit: multipliers.get(limit.name, 0.0) for limit in form.limits}
    return {limit: value if isinstance(value, float) else 0.0 for limit, value in found.items()}


def _narrowed(
    form: Form,
    point: Point,
    on_bounds: dict[Limit, float],
    gradient: Array,
    below: Array,
    above: Array | None,
) -> tuple[Array, Array | None]:
    """Each weight's room, cut to where the separable terms make the Lagrangian rise again.

    That place is found by bisection, on a logarithmic scale, since under an entropy a weight may
    be tiny and its gradient steep. Squares alone need none, unless a lower bound is wanted.
    """
    parts = [(x.term, on_bounds[x] + x.penalty) for x in form.limits if x.term.separable]
    parts = [(term, weight) for term, weight in parts if weight > 0 and term.smooth]
    if not any(form.convex or isinstance(term, ConvexTerm) for term, _ in parts):
        return below, above

    def slopes(W: Array) -> Any:
        return sum(weight * term.gradient(term.moments(W)) for term, weight in parts)

    W, downhill = ConvexTerm.inside(point.W), -np.sign(gradient)
    rest = gradient - slopes(W)

    def has_turned(growth: Any) -> Array:
        return downhill * (rest + slopes(W * np.exp(downhill * growth))) >= 0

    short, long = np.full(form.n, _LEAST_GROWTH), np.full(form.n, _MOST_GROWTH)
    with np.errstate(all="ignore"):
        turns = has_turned(long)
        for _ in range(_BISECTIONS):
            middle = np.sqrt(short * long)
            turned = has_turned(middle)
            short, long = np.where(turned, short, middle), np.where(turned, middle, long)
            turns |= turned
    furthest = np.where(turns, W / form.unit * np.abs(np.expm1(downhill * long)), math.inf)
    return np.minimum(below, furthest), np.minimum(math.inf if above is None else above, furthest)


def _most_gain(form: Form, gradient: Array, below: Array, above: Array | None) -> float:
    """The most that a convex Lagrangian can fall, since it lies above its tangent."""
    rooms = np.where(gradient > 0, below, math.inf if above is None else above)
    slopes, endless = np.abs(gradient), np.isinf(rooms)
    gain = form.unit * float(slopes[~endless] @ rooms[~endless])
    steepest = float(slopes[endless].max(initial=0.0))
    # The weights that have no cap can together rise by no more than the total.
    return gain + (steepest and steepest * (form.total if form.fixed_total else math.inf))


def room_below(form: Form, W: Array) -> Array:
    """How far each weight may fall, in mean weights."""
    below = W - form.box[0]
    for _, term in form.non_convex:
        floor = form.counts.times(term.least_weight)
        if term.divides and np.any(np.abs(W - floor) < min(_AT_FLOOR, 1 / form.n) * floor):
            kept = term.kept_rows(W)[0]
            below[kept] = np.minimum(below[kept], (W - floor)[kept])
    return np.maximum(below, 0, out=below) / form.unit


def _length_of_step(
    form: Form,
    point: Point,
    on_bounds: dict[Limit, float],
    gradient: Array,
    below: Array,
    above: Array | None,
    tol: float,
) -> Stationarity:
    """The root mean square of the projected step, over all copies of the rows."""
    counts = form.counts
    # Far out on an unbounded objective, the scale is large only because the weights are.
    mean_loss = form.scale(point) / max(form.total, float(point.W.sum()))
    zero: Any = np.float64(0)
    squares = from_bounds = zero  # each is a curvature in every weight
    for limit in filter(lambda limit: limit.term.convex, form.limits):
        if weight := on_bounds[limit] + limit.penalty:
            squares += weight * form.unit * limit.term.curvature
            from_bounds += on_bounds[limit] * form.unit * limit.term.curvature

    def length(curvature: Any) -> float:
        move = np.minimum(below, gradient / curvature)
        move = move if above is None else np.maximum(move, -above)
        return math.sqrt(float(move @ counts.over(move)) / form.n)

    base = np.maximum(counts.over(mean_loss), squares)
    residual = plain = length(base)
    # A row of a rare group has a steep but sharply curved term, and a step on it is short.
    for limit, norm in form.non_convex:
        weight = (on_bounds[limit] + limit.penalty) * form.unit
        if residual > tol and norm.smooth and weight:
            copies = 1.0 if counts.values is None else np.maximum(counts.values, 1.0)
            for own in norm.curvatures(point.moments(norm)):
                if (residual := length(curved := base + weight * own / copies)) <= tol:
                    break
            base = curved
    amplification = max(1.0, float(counts.times(from_bounds).max()) / mean_loss)
    return Stationarity(residual, {}, amplification, sharp=residual < _SHARP * plain)
