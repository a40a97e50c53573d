"""The KKT conditions in w, checked at a point without trusting any solver.

The multipliers are those that fit the conditions best. The residual is how far a projected gradient
step on the Lagrangian, scaled by its curvature, would still move the weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._common import Array
from ..form import Form, Limit, Multipliers, Point
from ..terms import GROUP_FLOOR, ConvexTerm, positive
from ._active_set import NEAR_LINEAR, ActiveSet, Room, box_multipliers

#: A constraint that is slack by less than this fraction is reported as active.
ACTIVE = 1e-5
#: A constraint may take a multiplier if it is slack by less than a *window*. The wide one comes
#: first. The narrowest leaves out a term that cannot move, whose gradient is only rounding error.
_WIDE_WINDOW, _NARROWER_WINDOWS = 0.05, (ACTIVE, 1e-9)
#: A weight this close to its group's floor, relatively, may be held there. With many rows the
#: distance is smaller, so that a weight seldom falls within it by chance.
_AT_FLOOR = 1e-3
#: With this few normals, least squares nearly always leaves no choice of multipliers.
_FEW_NORMALS = 3
#: The relative gain from using up a slack counts as this many times its size in the residual.
_SLACK_WEIGHT = 100.0
#: The least and the greatest change in a weight's logarithm that are tried. After this many
#: bisections between them, the change is overestimated by at most 15%.
_LEAST_GROWTH, _MOST_GROWTH, _BISECTIONS = 1e-13, 64.0, 8


@dataclass(frozen=True)
class Stationarity:
    """How far a point is from a solution. It is one if the ``residual`` is within the tolerance."""

    residual: float
    #: For the limits as the form has them, and for other constraints as they are written.
    multipliers: Multipliers = field(default_factory=dict)
    #: The projected step's length. The residual is more if a slack constraint has a multiplier.
    step_length: float = math.inf
    #: How much a narrow feasible set magnifies the error of a step.
    amplification: float = 1.0
    #: Whether the curvature of the non-convex terms halved the step's length.
    needs_curvature: bool = False
    #: For a convex problem: how far the objective is above a lower bound.
    duality_gap: float = math.inf

    # Only the certificate sets the rest.
    objective: float = math.nan
    #: Set if a block was judged by what its convex step still gains, and not by the KKT conditions.
    gap: float | None = None
    #: Whether the curvature is known not to be negative; and a lower point, if it is negative.
    second_order: bool = False
    lower_point: Point | None = None
    #: Whether no other point at all is better.
    is_global: bool = False
    #: Whether every multiplier is already the dual value of the constraint as it is written.
    has_own_duals: bool = False


def has_kink(form: Form, point: Point) -> bool:
    """Whether something that has no gradient matters at these weights."""
    if form.space.extras:  # their sizes are a guess, so a small gradient in them proves nothing
        return True
    if any(limit.penalty or limit.excess(point) > -ACTIVE for limit in form.kinked):
        return True
    if point.loss is not None and not point.loss.smooth:
        return True
    return form.excess_of_others(point.w) > -ACTIVE


def room_at(form: Form, w: Array) -> Room:
    """Within the box, and above the floor that keeps each group from being emptied."""
    below, floor = w - form.box[0], form.counts.times(GROUP_FLOOR)
    for _, term in form.non_convex:
        if term.divides and np.any(np.abs(w - floor) < min(_AT_FLOOR, 1 / form.n) * floor):
            kept = term.kept_rows(w)[0]
            below[kept] = np.minimum(below[kept], (w - floor)[kept])
    return Room(np.maximum(below, 0, out=below), form.room_above(w))


def stationarity(form: Form, point: Point, tol: float, refine: bool = True) -> Stationarity:
    """Some refinements are costly, and can only lower the residual. They stop within ``tol``."""
    best = _with_window(form, point, tol, refine, _WIDE_WINDOW)
    for window in _NARROWER_WINDOWS:
        # If slack sets the residual, a slack constraint may have been given a needless multiplier.
        if best.residual > max(best.step_length, tol) and (refine or best.step_length <= tol):
            narrower = _with_window(form, point, tol, refine, window)
            best = narrower if narrower.residual < best.residual else best
    return best


def _with_window(form: Form, point: Point, tol: float, refine: bool, window: float) -> Stationarity:
    conditions, scale = form.conditions, form.objective(point).scale
    values, size, _ = conditions.at(point)
    slack, is_inequality = -values / size, ~conditions.is_equality
    # There may be very many linear inequalities, so their window is always narrow.
    is_near = slack <= np.where(conditions.is_linear, NEAR_LINEAR, window)
    active = ActiveSet(form, point, is_near | conditions.is_equality)
    gradient = form.gradient(point)
    if not (active.is_finite and math.isfinite(gradient.sum())):
        return Stationarity(math.inf)

    # Under an entropy no weight is on its bound, so the bounds cannot choose among multipliers.
    chooses = (refine or len(active.normals) > _FEW_NORMALS) and not form.entropic
    room = room_at(form, point.w)
    found, gradient = active.fit(gradient, room, tol * scale / form.n / 10 if chooses else math.inf)
    del active
    multipliers = conditions.by_name(found)
    lagrangian = _Lagrangian(form, point, multipliers, gradient, room)
    plain_length, length = lagrangian.step_lengths(tol if refine else math.inf)

    # A multiplier on a slack constraint is charged with what it would gain, and is reported as 0.
    gain = float((found * is_inequality) @ np.abs(values))
    if (is_idle := is_inequality & (slack > ACTIVE) & ~conditions.is_linear).any():
        multipliers = conditions.by_name(found * ~is_idle)
    is_convex = form.convex and not form.coefficients.size
    return Stationarity(
        residual=max(length, _SLACK_WEIGHT * gain / scale),
        multipliers=multipliers | box_multipliers(form, point.w, gradient),
        step_length=length,
        amplification=lagrangian.amplification,
        needs_curvature=length < plain_length / 2,
        duality_gap=gain + lagrangian.most_gain() if is_convex else math.inf,
    )


class _Lagrangian:
    """The Lagrangian near a point: its ``gradient``, and its curvature in each weight alone."""

    def __init__(
        self, form: Form, point: Point, multipliers: Multipliers, gradient: Array, room: Room
    ) -> None:
        self._form, self._point, self._gradient = form, point, gradient
        #: Each term's factor in the Lagrangian. A bound on each entry of a term adds nothing to it.
        self._factors: dict[Limit, float] = {}
        self._curvature: Any = 0.0
        from_bounds: Any = np.float64(0)
        for limit in form.limits:
            multiplier = multipliers.get(limit.name)
            multiplier = multiplier if isinstance(multiplier, float) else 0.0
            self._factors[limit] = factor = multiplier + limit.penalty
            if factor and limit.term.convex:
                self._curvature += factor * limit.term.curvature
                from_bounds += multiplier * limit.term.curvature
        # Far out on an unbounded objective, the scale is large only because the weights are.
        self._mean_loss = form.objective(point).scale / max(form.n, float(point.w.sum()))
        self.amplification = max(1.0, float(form.counts.times(from_bounds).max()) / self._mean_loss)
        self._room = self._narrowed(room)

    def step_lengths(self, tol: float) -> tuple[float, float]:
        """The projected step's length, without the non-convex terms' curvature and with it."""
        counts = self._form.counts
        curvature = np.maximum(counts.over(self._mean_loss), self._curvature)
        length = plain_length = self._length(curvature)
        # A row of a rare group has a steep but sharply curved term, so the step on it is short.
        for limit, term in self._form.non_convex:
            if length > tol and term.smooth and self._factors[limit]:
                copies = 1.0 if counts.values is None else np.maximum(counts.values, 1.0)
                before = curvature
                for own in term.curvatures(self._point.moments(term)):
                    curvature = before + self._factors[limit] * own / copies
                    if (length := self._length(curvature)) <= tol:
                        break
        return plain_length, length

    def _length(self, curvature: Any) -> float:
        """The root mean square of the step, over all copies of the rows."""
        move = np.minimum(self._room.below, self._gradient / curvature)
        if self._room.above is not None:
            move = np.maximum(move, -self._room.above)
        return math.sqrt(float(move @ self._form.counts.over(move)) / self._form.n)

    def most_gain(self) -> float:
        """The most that a convex Lagrangian can fall, since it lies above its tangent."""
        below, above = self._room
        distances = np.where(self._gradient > 0, below, math.inf if above is None else above)
        slopes, is_endless = np.abs(self._gradient), np.isinf(distances)
        gain = float(slopes[~is_endless] @ distances[~is_endless])
        if steepest := float(slopes[is_endless].max(initial=0.0)):
            # The weights that have no cap can together rise by no more than the total.
            gain += steepest * self._form.n if self._form.fixed_total else math.inf
        return gain

    def _narrowed(self, room: Room) -> Room:
        """Each weight's room, cut to where the separable terms make the Lagrangian rise again.

        That place is found by bisection on a logarithmic scale, since under an entropy a weight may
        be tiny and its gradient steep. Squares need none of this, unless a lower bound is wanted.
        """
        parts = [(limit.term, factor) for limit, factor in self._factors.items() if factor > 0]
        parts = [(term, factor) for term, factor in parts if term.separable and term.smooth]
        if not any(self._form.convex or isinstance(term, ConvexTerm) for term, _ in parts):
            return room

        def slopes(w: Array) -> Any:
            return sum(factor * term.gradient(term.moments(w)) for term, factor in parts)

        w, downhill = positive(self._point.w), -np.sign(self._gradient)
        rest = self._gradient - slopes(w)

        def has_turned(growth: Any) -> Array:
            return downhill * (rest + slopes(w * np.exp(downhill * growth))) >= 0

        short, long = np.full(len(w), _LEAST_GROWTH), np.full(len(w), _MOST_GROWTH)
        with np.errstate(all="ignore"):
            turns = has_turned(long)
            for _ in range(_BISECTIONS):
                middle = np.sqrt(short * long)
                turned = has_turned(middle)
                short, long = np.where(turned, short, middle), np.where(turned, middle, long)
                turns |= turned
        furthest = np.where(turns, w * np.abs(np.expm1(downhill * long)), math.inf)
        above = furthest if room.above is None else np.minimum(room.above, furthest)
        return Room(np.minimum(room.below, furthest), above)
